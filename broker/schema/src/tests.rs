use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tailrace_filter::Verdict::{Match, NoMatch, Unreadable};
use tailrace_filter::{Filter, Record};

use crate::{Answer, Cache, Decoder, Format, Lookup, MAX_SOURCE_BYTES, Schema, SchemaId, Source};

const ONE: SchemaId = SchemaId::Number(1);

fn compiled(format: Format, texts: &[&str]) -> Schema {
    let references = texts[1..].iter().map(|it| it.to_string()).collect();
    Schema::compile(Source::Text { format, schema: texts[0].into(), references })
}

fn framed(id: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, id], payload].concat()
}

/// The JSON, or the error.
fn shown(format: Format, texts: &[&str], payload: &[u8]) -> String {
    let (schema, value) = (Arc::new(compiled(format, texts)), framed(1, payload));
    let record = Record { key: None, value: Some(&value), timestamp_ms: 0, header: &|_| None };
    let decoded =
        Decoder::default().decode(&record, |_| Lookup::Found(schema.clone())).0.decoded_value.unwrap();
    decoded.error.unwrap_or_else(|| decoded.value.unwrap().get().into())
}

fn avro(schema: Value, payload: &[u8]) -> String {
    shown(Format::Avro, &[&schema.to_string()], payload)
}

fn protobuf(text: &str, payload: &[u8]) -> String {
    shown(Format::Protobuf, &[text], payload)
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn long(number: i64) -> Vec<u8> {
    varint(((number << 1) ^ (number >> 63)) as u64)
}

#[test]
fn avros_logical_types_are_shown_as_people_write_them() {
    let decimal = |scale| json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": scale});
    let of = |logical| json!({"type": "long", "logicalType": logical});
    let fixed = |logical, size| json!({"type": "fixed", "name": "F", "size": size, "logicalType": logical});
    for (schema, payload, expected) in [
        (decimal(2), vec![4, 0x04, 0xe2], "12.50"),
        (decimal(3), vec![2, 0xfb], "-0.005"),
        (decimal(0), [vec![32, 0x7f], vec![0xff; 15]].concat(), "170141183460469231731687303715884105727"),
        (decimal(2_000_000_000), vec![2, 1], "1e-2000000000"),
        (json!({"type": "bytes", "logicalType": "big-decimal"}), vec![6, 2, 15, 2], "1.5"),
        (of("date"), long(-1), r#""1969-12-31""#),
        (of("time-micros"), long(3_600_000_001), r#""01:00:00.000001""#),
        (of("timestamp-millis"), long(-1), r#""1969-12-31T23:59:59.999Z""#),
        (of("timestamp-millis"), long(253_402_300_799_000), r#""9999-12-31T23:59:59.000Z""#),
        (of("timestamp-millis"), long(i64::MIN), "-9223372036854775808"),
        (of("local-timestamp-nanos"), long(1), r#""1970-01-01T00:00:00.000000001""#),
        (of("unheard-of"), long(7), "7"),
        (fixed("uuid", 16), vec![0xab; 16], r#""abababab-abab-abab-abab-abababababab""#),
        (
            fixed("duration", 12),
            vec![1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0],
            r#"{"months":1,"days":2,"milliseconds":3}"#,
        ),
        (json!("float"), 0.1_f32.to_le_bytes().into(), "0.1"),
        (json!("double"), f64::NAN.to_le_bytes().into(), r#""NaN""#),
        (json!("bytes"), b"raw".into(), r#""cmF3""#),
        (
            json!({"type": "array", "items": ["null", "string"]}),
            b"\x03\x08\x00\x02\x02\"\x00".into(),
            r#"[null,"\""]"#,
        ),
    ] {
        assert_eq!(avro(schema, &payload), expected);
    }
}

#[test]
fn avros_references_may_come_in_any_order() {
    let outer = r#"{"type":"record","name":"a.Outer","fields":[{"name":"in","type":"Inner"},{"name":"b","type":"Bare"}]}"#;
    let inner = r#"{"type":"enum","name":"Inner","namespace":"a","symbols":["X","Y"]}"#;
    let bare = r#"{"type":"record","name":"Bare","fields":[]}"#;
    assert_eq!(shown(Format::Avro, &[r#"["a.Outer"]"#, outer, bare, inner], &[0, 2]), r#"{"in":"Y","b":{}}"#);
    assert!(shown(Format::Avro, &[outer, bare], &[2]).contains(r#"does not define the type "a.Inner""#));
}

#[test]
fn protobuf_has_defaults_only_where_absence_cannot_be_told() {
    let fields = "int32 a = 1; repeated string c = 3; M d = 4; oneof o { bool e = 5; string f = 6; }";
    let implicit = "[features.field_presence = IMPLICIT]";
    for (text, expected) in [
        (format!("syntax = \"proto3\"; message M {{ {fields} optional int32 g = 7; }}"), r#"{"a":0,"c":[]}"#),
        ("message M { optional int32 a = 1 [default = 5]; }".into(), "{}"),
        (format!("edition = '2023'; message M {{ {fields} bytes h = 8 {implicit}; }}"), r#"{"c":[],"h":""}"#),
    ] {
        assert_eq!(protobuf(&text, &[0]), expected);
    }
}

#[test]
fn protobufs_rules_of_merging_hold() {
    let text = r#"
        syntax = "proto3"; // message Commented {}
        package a.b;
        import public "other;{.proto";
        option (custom) = { text: "}\"" nested { a: 1 } };
        service S { rpc Call (M) returns (M) { option (x).y = 1; } }
        message M {
            reserved 9, 20 to max;
            repeated sint32 list = 1 [packed = false, (v) = { in: [1, 2] }];
            b.M
              .Part part = 2;
            oneof choice { option (z) = true; uint64 number = 3; string message = 4; }
            map<int64, E> by_id = 0x5;
            absent.Type foreign = 06;
            message Part { int32 x = 1; int32 y = 2; };
            enum E { option allow_alias = true; ZERO = 0; MINUS = -1 [deprecated = true]; NAUGHT = 0; }
        }"#;
    let payload = [
        &b"\x00\x08\x01\x12\x02\x08\x01\x0a\x02\x04\x06\x22\x01m\x12\x02\x10\x02\x78\x01\x18"[..],
        &varint(u64::MAX),
        b"\x2a\x00\x2a\x0d\x08\x07\x10",
        &varint(u64::MAX),
        b"\x32\x01\xff",
    ];
    let expected = r#"{"list":[-1,2,3],"part":{"x":1,"y":2},"number":18446744073709551615,"by_id":{"0":"ZERO","7":"MINUS"},"foreign":"/w=="}"#;
    assert_eq!(protobuf(text, &payload.concat()), expected);
}

#[test]
fn protobufs_well_known_types_need_no_reference() {
    for (kind, payload, expected) in [
        ("google.protobuf.Timestamp", &b"\x08\x3c"[..], r#""1970-01-01T00:01:00Z""#),
        (".google.protobuf.Duration", b"\x08\x01\x10\xe8\x07", r#""1.000001s""#),
        ("google.protobuf.Int64Value", b"", "0"),
        ("google.protobuf.ListValue", b"\x0a\x02\x08\x00\x0a\x03\x1a\x01a", r#"[null,"a"]"#),
        ("google.type.Money", b"\x0a\x03EUR\x10\x05", r#"{"currency_code":"EUR","units":5,"nanos":0}"#),
        ("confluent.type.Decimal", b"\x0a\x02\x04\xe2\x18\x02", "12.50"),
    ] {
        let record = [&[0, 0x0a, payload.len() as u8], payload].concat();
        assert_eq!(
            protobuf(&format!("message M {{ {kind} f = 1; }}"), &record),
            format!(r#"{{"f":{expected}}}"#)
        );
    }
}

#[test]
fn message_indexes_are_found_whether_or_not_they_count_maps() {
    let text =
        "syntax = 'proto3'; message A {} message B { map<string, A> m = 1; message C { bool c = 1; } }";
    assert_eq!([&[0][..], &[2, 0], &[2, 2]].map(|it| protobuf(text, it)), ["{}", "{}", r#"{"m":{}}"#]);
    assert_eq!([[4, 2, 0], [4, 2, 2]].map(|it| protobuf(text, &it)), [r#"{"c":false}"#; 2]);
    for indexes in [&[2, 4][..], &[4, 2, 4], &[2, 1], &[1], &long(i64::MAX)] {
        assert_eq!(protobuf(text, indexes), "its message indexes name no message of its schema");
    }
}

#[test]
fn a_json_document_is_shown_on_one_line_with_its_numbers_as_written() {
    assert_eq!(shown(Format::Json, &[""], b"{\r\n  \"a b\": 1.10\n}\n"), r#"{"a b": 1.10}"#);
    assert!(shown(Format::Json, &[""], b"{\"a\": 1} x").starts_with("it is not JSON"));
}

#[test]
fn hostile_schemas_and_records_are_refused_with_the_cause() {
    let endless = json!({"type": "record", "name": "R", "fields": [{"name": "r", "type": ["R"]}]});
    let nulls = json!({"type": "array", "items": "null"});
    let doubling = (0..25).fold(json!({"type": "record", "name": "R0", "fields": []}), |inner, level| {
        let fields = json!([{"name": "a", "type": inner}, {"name": "b", "type": format!("R{level}")}]);
        json!({"type": "record", "name": format!("R{}", level + 1), "fields": fields})
    });
    let nested = |tag: u8, depth| {
        (0..depth).fold(vec![], |inner: Vec<u8>, _| [vec![tag], varint(inner.len() as u64), inner].concat())
    };
    let recursive = "message M { M m = 1; }";
    let wide = (1..20_000).map(|number| format!("optional bool f = {number};")).collect::<String>();
    let wide = format!("message M {{ repeated W w = 1; }} message W {{ {wide} }}");
    let decimal = json!({"type": "bytes", "logicalType": "decimal"});
    for (outcome, cause) in [
        (avro(endless, &[0; 1000]), "more than 100 deep"),
        (avro(nulls, &long(i64::MAX)), "would take more than"),
        (avro(doubling, &[]), "would take more than"),
        (avro(json!("string"), &long(i64::MAX)), "ends before"),
        (avro(json!("string"), &long(-1)), "ends before"),
        (avro(json!("long"), &[0xff; 11]), "more than 64 bits"),
        (avro(json!(["null"]), &[2]), "choice 1"),
        (avro(json!([["null"]]), &[0, 0]), "union directly inside"),
        (avro(decimal, &[long(100_000), vec![1; 100_000]].concat()), "decimal of more than"),
        (avro(json!(vec!["int"; 100_000]), &[]), "too many"),
        (shown(Format::Avro, &[&"[".repeat(100_000)], &[]), "not JSON"),
        (shown(Format::Avro, &[&" ".repeat(MAX_SOURCE_BYTES), "1"], &[]), "more than 2097152 bytes"),
        (protobuf(recursive, &[vec![0], nested(0x0a, 2000)].concat()), "more than 100 deep"),
        (protobuf(recursive, &[vec![0], vec![0x0b; 100_000]].concat()), "nested too deeply"),
        (protobuf(recursive, &[vec![0, 0x0a], varint(u64::MAX)].concat()), "ends before"),
        (protobuf(&wide, &[vec![0], [0x0a, 0].repeat(100)].concat()), "would take more than"),
        (protobuf(&"message M {".repeat(100_000), &[0]), "nested too deeply"),
        (protobuf(&"message M {}".repeat(100_000), &[0]), "too many"),
        (protobuf(&format!("package {}; message M {{}}", "a.".repeat(1000)), &[0]), "too long"),
    ] {
        assert!(outcome.contains(cause), "{cause}: {outcome:.200}");
    }
}

#[test]
fn a_verdict_waits_only_for_a_schema_that_it_depends_on() {
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"n","type":"int"}]}"#;
    let look_up = |id| match id {
        ONE => Lookup::Found(Arc::new(compiled(Format::Avro, &[schema]))),
        SchemaId::Number(2) => Lookup::Unknown,
        _ => Lookup::Lacking,
    };
    let lacks = Err(SchemaId::Number(3));
    let [known, unknown, lacking] = [1, 2, 3].map(|id| framed(id, &[10]));
    for (filter, key, value, expected) in [
        ("key.n = 5 AND value.n = 5", &known, &known, Ok(Match)),
        ("value = '{\"n\":5}'", &lacking, &known, Ok(Match)),
        ("key.n = 6 AND value.n = 5", &known, &lacking, Ok(NoMatch)),
        ("key.n = 5 AND value.n = 5", &known, &lacking, lacks),
        ("timestamp = 1 AND value.n = 5", &lacking, &lacking, Ok(NoMatch)),
        ("value IS NOT NULL", &lacking, &lacking, Ok(Match)),
        ("value.n = 5", &known, &framed(1, &[]), Ok(Unreadable)),
        ("key = 'a'", &unknown, &known, Ok(Unreadable)),
        ("value LIKE '%abc'", &known, &framed(2, b"abc"), Ok(Match)),
        ("value.n = 6", &known, &framed(2, b"{\"n\":5}"), Ok(NoMatch)),
        ("key = 'a'", &7_u64.to_be_bytes().into(), &known, Ok(NoMatch)),
    ] {
        let record = Record { key: Some(key), value: Some(value), timestamp_ms: 0, header: &|_| None };
        assert_eq!(
            Decoder::default().judge(&Filter::parse(filter).unwrap(), &record, look_up),
            expected,
            "{filter}"
        );
    }
}

#[test]
fn a_denial_counts_only_once_it_is_steady_and_only_for_records_well_before_it() {
    let (mut cache, start) = (Cache::new(1 << 20), Instant::now());
    let at = |seconds| start + Duration::from_secs(seconds);
    let is_final = |cache: &mut Cache, age, now| {
        matches!(cache.look_up(ONE, Duration::from_secs(age), at(now)), Lookup::Unknown)
    };
    cache.answered(ONE, Answer::Unknown, at(0), at(0));
    assert!(!is_final(&mut cache, 3600, 0));
    assert!(cache.want(ONE, at(0)) && cache.next(at(0)) == Some((ONE, at(1))));
    cache.answered(ONE, Answer::Failed("restarting".into()), at(5), at(5));
    assert_eq!(cache.fault(at(7)).map(|it| it.lasted.as_secs()), Some(7));
    cache.answered(ONE, Answer::Unknown, at(10), at(10));
    assert!(!is_final(&mut cache, 3600, 10) && cache.fault(at(10)).is_none());
    cache.answered(ONE, Answer::Unknown, at(20), at(20));
    assert_eq!(
        [(10, 20), (9, 20), (10, 21), (3600, 319), (3600, 320)]
            .map(|(age, now)| is_final(&mut cache, age, now)),
        [true, false, false, true, false]
    );
}

#[test]
fn the_cache_keeps_what_is_in_use_and_stops_asking_for_what_nobody_wants() {
    let (mut cache, start) = (Cache::new(8 << 10), Instant::now());
    for number in 1..100 {
        let now = start + Duration::from_secs(number.into());
        cache.answered(SchemaId::Number(number), Answer::Found(compiled(Format::Json, &[""])), now, now);
        assert!(matches!(cache.glance(ONE, now), Lookup::Found(_)) && cache.bytes() <= 8 << 10);
    }
    assert!(matches!(cache.glance(SchemaId::Number(2), start), Lookup::Lacking));
    assert_eq!((1000..10_000).filter(|it| cache.want(SchemaId::Number(*it), start)).count(), 4096);
    assert_eq!(cache.next(start + Duration::from_secs(60)), None);
}

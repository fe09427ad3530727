//! An Avro or a Protobuf schema with a record for it, which is shown and filtered.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use tailrace_filter::{Filter, Record};
use tailrace_schema::{Decoder, Format, Lookup, Schema, Source};

use crate::Target;

/// A record's text is there twice when it is shown, and has grown by doubling.
pub const TARGET: Target = Target { name: "schemas", run, seeds, max_heap_bytes: |_| 96 << 20 };

const AVRO: u8 = 0;
const PROTOBUF: u8 = 1;
const DESCRIPTOR: u8 = 2;
const SEPARATOR: u8 = 0xfe;

static FILTER: LazyLock<Filter> =
    LazyLock::new(|| Filter::parse("value.next.id > 1 OR key LIKE '%a'").expect("it is valid"));

/// The first byte chooses the format, and the separator ends the schema.
fn run(input: &[u8]) -> bool {
    let Some((form, rest)) = input.split_first() else { return false };
    let mut parts = rest.splitn(2, |byte| *byte == SEPARATOR);
    let text = parts.next().unwrap_or_default();
    let (format, schema) = match form % 3 {
        AVRO => (Format::Avro, String::from_utf8_lossy(text).into()),
        PROTOBUF => (Format::Protobuf, String::from_utf8_lossy(text).into()),
        _ => (Format::Protobuf, BASE64_STANDARD.encode(text)),
    };
    let schema = Arc::new(Schema::compile(Source::Text { format, schema, references: Vec::new() }));
    let bytes = [&[0, 0, 0, 0, 1], parts.next().unwrap_or_default()].concat();
    let record = Record { key: None, value: Some(&bytes), timestamp_ms: 0, header: &|_| None };
    let (mut decoder, look_up) = (Decoder::default(), |_| Lookup::Found(schema.clone()));
    decoder.judge(&FILTER, &record, look_up).expect("no schema is lacking");
    let shown = decoder.decode(&record, look_up).0.decoded_value.expect("it is framed");
    assert!(!shown.error.as_ref().is_some_and(|why| why.starts_with("it is not JSON")), "{shown:?}");
    shown.value.is_some()
}

fn seeds() -> Vec<Vec<u8>> {
    const NODE: &str = r#"{"type":"record","name":"a.Node","fields":[{"name":"id","type":"long"},
        {"name":"next","type":["null","Node"]},{"name":"all","type":{"type":"array","items":"null"}}]}"#;
    const LOGICAL: &str = r#"{"type":"map","values":[{"type":"bytes","logicalType":"decimal","scale":2},
        {"type":"long","logicalType":"timestamp-micros"},{"type":"int","logicalType":"date"},"double",
        {"type":"fixed","name":"F","size":12,"logicalType":"duration"},{"type":"enum","name":"E","symbols":["A"]}]}"#;
    const PROTO3: &str = "syntax = 'proto3'; package a; /* b */ message Node { sint64 id = 1; Node next = 2;
        repeated float all = 3 [(x) = {y: 1}]; map<int32, E> m = 4; enum E { A = 0; B = -0x1; }
        oneof o { google.protobuf.Timestamp t = 5; google.protobuf.Struct s = 6; google.protobuf.Duration d = 7; } }";
    const PROTO2: &str =
        "message A {} message B { message C { repeated group G = 1 { optional string s = 2; } } }";
    const NODE_DESCRIPTOR: &[u8] =
        b"\x22\x1c\x0a\x01N\x12\x08\x0a\x02id\x18\x01\x28\x03\x12\x0d\x0a\x01n\x18\x02\x20\x03\x28\x0b\x32\x02.N\x62\x06proto3";
    let seeds: [(u8, &[u8], &[u8]); 6] = [
        (AVRO, NODE.as_bytes(), b"\x02\x02\x04\x00\x06\x00\x03\x00\x00"),
        (
            AVRO,
            LOGICAL.as_bytes(),
            b"\x08\x02a\x00\x04\x01\x02\x02b\x02\x80\x01\x02c\x04\x02\x02d\x0a\x00\x00",
        ),
        (
            PROTOBUF,
            PROTO3.as_bytes(),
            b"\x00\x08\x03\x12\x04\x3a\x02\x10\x01\x1a\x04\0\0\x80\x3f\x22\x02\x08\x01\x2a\x02\x08\x01",
        ),
        (PROTOBUF, PROTO3.as_bytes(), b"\x00\x32\x09\x0a\x07\x0a\x01k\x12\x02\x20\x01"),
        (PROTOBUF, PROTO2.as_bytes(), b"\x04\x02\x00\x0b\x12\x01a\x0c"),
        (DESCRIPTOR, NODE_DESCRIPTOR, b"\x00\x08\x01\x12\x02\x08\x02"),
    ];
    seeds.map(|(form, schema, record)| [&[form], schema, &[SEPARATOR], record].concat()).into()
}

use super::*;

const ORDER: &str = r#"{"total": 120.5, "id": 9007199254740993, "order": {"by": "Zoë"}, "paid": true, "note": null, "items": []}"#;

/// `None` if neither the filter nor its negation matches.
fn truth(filter: &str, value: Option<&str>) -> Option<bool> {
    let headers = [("region", "eu"), ("content-type", "a/b"), ("try.count", "10"), ("urgent", "True")];
    let header = |name: &str| headers.iter().find(|(own, _)| *own == name).map(|(_, value)| value.as_bytes());
    let record = Record {
        key: Some(b"50%_off"),
        value: value.map(str::as_bytes),
        timestamp_ms: 1000,
        header: &header,
    };
    let matches = |text: &str| {
        Filter::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).judge(&record) == Verdict::Match
    };
    (matches(filter) != matches(&format!("NOT ({filter}\n)"))).then(|| matches(filter))
}

#[test]
fn conditions_mean_what_they_do_in_sql() {
    let hold = [
        "headers.region = 'eu' AND value.total > 100",
        "Headers.region in ('us', 'eu') and TIMESTAMP between 1000 and 2e3",
        "headers.try.count > 9 AND headers.try.count < '9' AND headers.urgent = TRUE",
        r#"headers."content-type" <> 'a' AND -1.5 < value.total AND value.paid == true"#,
        "value.id = 9007199254740993 AND value.id != 9007199254740992",
        "value.order.by LIKE 'Zo_' AND value LIKE '%paid%' AND key LIKE '50!%!_%' ESCAPE '!' AND key NOT LIKE '5.%'",
        "value.note IS NULL AND value.total.cents IS NULL AND value.items IS NOT NULL AND headers.Region IS NULL",
        "key = 'x' AND key = 'y' OR NOT key = 'z'",
        "headers.absent = 1\r\n\tOR timestamp NOT IN (1, 2) -- a remark",
    ];
    hold.into_iter().for_each(|filter| assert_eq!(truth(filter, Some(ORDER)), Some(true), "{filter}"));
    for filter in ["headers.absent = 1 AND key = ''", "value.total NOT BETWEEN 1 AND 200", "key LIKE '50'"] {
        assert_eq!(truth(filter, Some(ORDER)), Some(false), "{filter}");
    }
    for filter in [
        "headers.absent <> 'x'",
        "headers.region > 1",
        "value.items = 1",
        "value.note NOT IN (1)",
        "value.total LIKE '1%'",
    ] {
        assert_eq!(truth(filter, Some(ORDER)), None, "{filter}");
    }
}

#[test]
fn a_value_that_is_not_json_has_no_fields_that_are_known() {
    assert_eq!(truth("value.total IS NULL", Some("{broken")), None);
    assert_eq!(truth("value.total IS NULL", Some(&"[".repeat(100_000))), None);
    assert_eq!(truth("value.total IS NULL", None), Some(true));
    assert_eq!(truth("value.total = 1 OR headers.region = 'eu'", Some("{broken")), Some(true));
}

fn verdict(filter: &str, value: &[u8]) -> Verdict {
    let record = Record { key: None, value: Some(value), timestamp_ms: 0, header: &|_| None };
    Filter::parse(filter).unwrap().judge(&record)
}

#[test]
fn what_lies_in_other_fields_does_not_matter() {
    let (deep, large) = ("[".repeat(5000) + &"]".repeat(5000), format!("\"{}\"", "x".repeat(9 << 20)));
    let others: [&[u8]; 11] = [
        br#""gift \ud83d""#,
        br#""\udc00 \x \" } \\""#,
        b"\"caf\xe9\"",
        b"\"two\nlines\t\0\"",
        b"NaN",
        b"-Infinity",
        b"1e999999",
        br#"{"\ud83d": {"region": "us"}, "a": ["]", {}]}"#,
        b"007",
        deep.as_bytes(),
        large.as_bytes(),
    ];
    for other in others {
        let before = [br#"{"note":"#, other, br#","\ud83d":0,"region":"eu"}"#].concat();
        for value in [before, [br#" { "r\u0065gion" : "eu" , "note" : "#, other, b" }\n"].concat()] {
            let shown = String::from_utf8_lossy(other);
            assert_eq!(
                verdict("value.region = 'eu' AND value.x IS NULL", &value),
                Verdict::Match,
                "{shown:.40}"
            );
            assert_eq!(verdict("value.region <> 'eu'", &value), Verdict::NoMatch, "{shown:.40}");
        }
    }
    assert_eq!(verdict("value.note LIKE 'gift %'", br#"{"note":"gift \ud83d"}"#), Verdict::Match);
    assert_eq!(verdict("value.a.b = 2", br#"{"a":{"b":1},"a":{"c":NaN,"b":2}}"#), Verdict::Match);
}

#[test]
fn json_is_read_behind_a_schemas_id_or_a_byte_order_mark() {
    for prefix in [&[0, 0, 0, 0, 7][..], &[0, 0, 1, 0x86, 0xa1], &[0, 0, 0, 0, b'{'], b"\xef\xbb\xbf"] {
        let value = [prefix, br#"{"region":"eu"}"#].concat();
        assert_eq!(
            verdict("value.region = 'eu' AND value LIKE '%eu%'", &value),
            Verdict::Match,
            "{prefix:?}"
        );
    }
}

#[test]
fn a_record_is_unreadable_only_if_that_leaves_the_answer_open() {
    let values: [&[u8]; 9] = [
        b"",
        b"plain",
        b"\0\0\0\0\x07\x04eu",
        br#"{"total":1,"note":"cut sho"#,
        br#"{"total":1,"note":"\"#,
        br#"{"total":1} {}"#,
        br#"{"total" 1}"#,
        br#"{"total":}"#,
        br#"{"total":NaN}"#,
    ];
    for value in values {
        assert_eq!(verdict("value.total > 0", value), Verdict::Unreadable, "{}", value.escape_ascii());
        assert_eq!(verdict("value.total > 0 AND timestamp = 5", value), Verdict::NoMatch);
        assert_eq!(verdict("headers.format = 'json' AND value.total > 0", value), Verdict::NoMatch);
        assert_eq!(verdict("NOT (headers.format = 'json' AND value.total > 0)", value), Verdict::Unreadable);
    }
    assert_eq!(verdict("value LIKE 'a%'", b"\xff"), Verdict::Unreadable);
    for value in [&b"{}"[..], br#"{"total":"many"}"#, b"[1]", b"5"] {
        assert_eq!(verdict("value.total > 0", value), Verdict::NoMatch);
    }
}

#[test]
fn whole_numbers_compare_exactly_at_any_size() {
    let rising = [
        "-1e40",
        "-18446744073709551617",
        "-18446744073709551616",
        "-0.5",
        "0",
        "0.001",
        "1",
        "10",
        "9007199254740992.0",
        "9007199254740992.5",
        "9007199254740993",
        "18446744073709551616",
        "18446744073709551617",
        "340282366920938463463374607431768211456",
        "340282366920938463463374607431768211457",
        "1e400",
    ];
    for (place, field) in rising.iter().enumerate() {
        for (other, literal) in rising.iter().enumerate() {
            let sign = ["<", "=", ">"][(place.cmp(&other) as i8 + 1) as usize];
            for value in [format!(r#"{{"id":{field}}}"#), format!(r#"{{"id":"{field}"}}"#)] {
                let filter = format!("value.id {sign} {literal}");
                assert_eq!(verdict(&filter, value.as_bytes()), Verdict::Match, "{filter} for {value}");
            }
        }
    }
    for (field, literal) in
        [("1.50e2", "150"), ("-0.0", "0"), ("0.015e3", "15"), ("19.989999999999998", "19.99")]
    {
        let value = format!(r#"{{"id":{field}}}"#);
        assert_eq!(verdict(&format!("value.id = {literal}"), value.as_bytes()), Verdict::Match, "{field}");
    }
}

#[test]
fn a_bad_filter_is_refused_with_its_place() {
    let cases = [
        ("", "column 1"),
        ("region = 'eu'", "column 1: expected key"),
        ("key = \"eu\"", "column 7: text takes single quotes"),
        ("key = ‘eu’", "column 7"),
        ("key = 'eu", "column 7"),
        ("key = 'a' AND\nkey =", "line 2, column 6"),
        ("key = 'a' key", "Column: 11"),
        ("key", "column 1: expected a comparison"),
        ("key = NULL", "column 7: nothing equals NULL"),
        ("headers = 1", "column 1: expected key"),
        ("timestamp + 1 > 2", "column 11"),
        ("key LIKE key", "column 10"),
        ("key IN (SELECT 1)", "column 9"),
        ("key = 1; DROP", "column 8"),
        (&format!("key = '{}'", "é".repeat(3000)), "at most 4096 bytes"),
        (&format!("{}key = 1", "key=1 OR ".repeat(200)), "at most 512"),
        (&format!("{}key = 1{}", "(".repeat(200), ")".repeat(200)), "nested too deeply"),
        (&format!("{}1 = 1", "1-".repeat(250)), "no arithmetic"),
        (&format!("{}1", "1=".repeat(250)), "expected key"),
    ];
    for (filter, expected) in cases {
        let error = Filter::parse(filter).expect_err(filter).to_string();
        assert!(error.contains(expected), "{filter:.40}: {error}");
    }
}

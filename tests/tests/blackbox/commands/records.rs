//! Searching with `consume`, and copying with `produce --input json`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::*;

use super::{consume, first_lines, produce};

fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

fn load(client: &Client, arguments: &str, input: &str) -> Result<()> {
    let ran = produce(client, &format!("{arguments} --input json"), input)?;
    ensure!(ran.status == 0, "{}", ran.stderr);
    Ok(())
}

#[test]
fn a_search_gives_what_reading_and_sorting_everything_would() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("cli-search", 4).config("retention.ms", "-1"))?;
    // One partition is empty, one is far ahead of the clock, and each has timestamps out of order.
    let stamp = |n: i64| if n == 10 { 90_000 } else { 1_000 + n * 7 + n * n % 101 + n % 3 / 2 * 20_000 };
    let record = |n: i64| {
        let value = if n % 1000 == 500 { "not JSON".into() } else { json!({"n": n}).to_string() };
        json!({"key": format!("k{}", n % 700), "value": value, "partition": n % 3, "timestamp": stamp(n)})
    };
    load(&client, "cli-search --keep-partitions --keep-timestamps", &lines((0..6000).map(record)))?;
    let latest = |count: usize, matches: &dyn Fn(i64) -> bool| {
        let mut all = Vec::from_iter((0..6000).filter(|n| matches(*n)));
        all.sort_by_key(|n| (stamp(*n), *n));
        let values = all[all.len().saturating_sub(count)..].iter().map(|n| record(*n)["value"].clone());
        String::from_iter(values.map(|value| format!("{}\n", value.as_str().unwrap_or_default())))
    };
    let search = |arguments: &str| consume(&client, &format!("cli-search {arguments}"));
    assert_eq!(search("--last 1")?, "{\"n\":10}\n");
    assert_eq!(search("--last 1500")?, latest(1500, &|_| true));
    assert_eq!(search("--last 9999")?, latest(9999, &|_| true));
    assert_eq!(search("--last 4 --key k7")?, latest(4, &|n| n % 700 == 7));
    assert_eq!(search("--last 3 --partition 0")?, latest(3, &|n| n % 3 == 0));
    assert_eq!(search("--last 5 --filter value.n<40")?, latest(5, &|n| n < 40));
    assert_eq!(search("--last 5 --until 1970-01-01T00:00:09Z")?, latest(5, &|n| stamp(n) < 9_000));
    assert_eq!(search("--last 5 --key absent")?, "");
    assert_eq!(search("--key k7 --filter value.n>5000")?, "{\"n\":5607}\n");
    let early = (0..6000).filter(|n| stamp(*n) < 9_000).count();
    assert_eq!(search("--until 1970-01-01T00:00:09Z")?.lines().count(), early);
    assert_eq!(search("--until 1970-01-01T00:00:09Z --follow")?.lines().count(), early);

    assert_eq!(
        warnings(&client, "consume cli-search --filter value.n=1")?,
        "warning: the filter could not read 6 records, which might otherwise have matched\n"
    );
    assert_eq!(warnings(&client, "consume cli-search --key k1")?, "");
    fails(&client, "consume cli-search --filter value.n=", 2, "--filter")?;
    fails(&client, "consume cli-search --last 0", 2, "--last")
}

#[test]
fn the_last_records_are_committed_ones_and_following_goes_on_from_them() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("cli-last", 1))?;
    client.append("cli-last", 0, Batch::of(["a", "b", "c"]))?;
    let mut session = Session::start(&client, "cli-last", Protocol::Old, 60_000)?;
    for sequence in [0, 300] {
        session.write("cli-last", Batch::of(["aborted"; 300]), sequence)?;
    }
    session.end(false)?;
    assert_eq!(consume(&client, "cli-last --last 2")?, "b\nc\n");
    let more = || client.append("cli-last", 0, Batch::of(["new"])).map(drop);
    assert_eq!(first_lines(&client, "consume cli-last --last 1 --follow", 3, more)?, ["c", "new", "new"]);
    Ok(())
}

#[test]
fn a_copy_has_the_same_keys_values_and_headers_and_outlives_retention() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("cli-original", 3).config("retention.ms", "-1"))?;
    client.create(NewTopic::new("cli-copy", 1))?;
    let binary = json!({"base64": "AP/+"});
    let headers = json!([
        {"key": "h", "value": "1"}, {"key": "h", "value": binary}, {"key": "", "value": null}, {"key": "h", "value": ""},
    ]);
    let contents = [
        json!([null, "two\nlines \u{1b}\u{202e} é", headers]),
        json!(["gone", null, []]),
        json!(["", "", []]),
        json!([binary, binary, []]),
        json!([null, r#"{"base64": "AA=="}"#, []]),
    ];
    let records = contents.iter().zip([5_000, 1, 900_000_000_000_i64, 64, 4_999]).map(|(it, timestamp)| {
        json!({"key": it[0], "value": it[1], "headers": it[2], "partition": 2, "timestamp": timestamp, "other": {}})
    });
    let records = Vec::from_iter(records);
    load(&client, "cli-original --keep-partitions --keep-timestamps", &lines(records.clone()))?;
    let fields = ["key", "value", "headers", "partition", "timestamp"];
    assert_eq!(columns(&rows(&client, "consume cli-original")?, &fields), columns(&records, &fields));

    let (printed, began) = (consume(&client, "cli-original -o json")?, batch::now_ms());
    for (flag, cause) in
        [("--keep-timestamps", "retention.ms"), ("--keep-partitions", "only partitions 0 to 0")]
    {
        let refused = produce(&client, &format!("cli-copy --input json {flag}"), &printed)?;
        assert!(refused.status == 1 && refused.stderr.contains(cause));
    }
    load(&client, "cli-copy", &printed)?;
    let copied = rows(&client, "consume cli-copy")?;
    assert_eq!(columns(&copied, &fields[..3]), json!(contents));
    assert!(copied.iter().all(|it| it["timestamp"].as_i64() >= Some(began)));
    Ok(())
}

#[test]
fn json_is_taken_as_editors_and_jq_leave_it_and_a_bad_record_is_named() -> Result<()> {
    let client = shared()?;
    let pretty = format!("{:#}", json!({"headers": [{"key": "a", "value": "}"}], "value": "pretty"}));
    load(&client, "cli-json --header b=2", &format!("\u{feff}{{\"value\":\"1\"}}\r\n \r\n{pretty}"))?;
    let added = json!({"key": "b", "value": "2"});
    assert_eq!(
        columns(&rows(&client, "consume cli-json")?, &["value", "headers"]),
        json!([["1", [added]], ["pretty", [{"key": "a", "value": "}"}, added]]])
    );
    for (bad, cause) in [
        (r#"{"id": 1}"#, r#"no "value""#),
        (r#"{"value": {"id": 1}}"#, "must be a string"),
        (r#"{"value": {"base64": "?"}}"#, "not base64"),
        (r#"{"value": "a", "value": "b"}"#, "duplicate field"),
        (r#"{"value": "a", "headers": [{"key": null}]}"#, "key is null"),
        (r#"{"value": "cut"#, "EOF"),
        (r#"[{"value": "a"}]"#, "array"),
        ("plain", "no JSON object"),
    ] {
        let ran = produce(&client, "cli-json --input json", format!("{{\"value\":\"good\"}}\n{bad}"))?;
        assert!(ran.status == 1 && ran.stderr.contains("after 1 acknowledged records: line 2"));
        assert!(ran.stderr.contains(cause), "{bad}");
    }
    fails(&client, "produce cli-json --input json --key k", 2, "its own key")?;
    fails(&client, "produce cli-json --keep-timestamps", 2, "--input json")
}

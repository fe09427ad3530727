//! Browsing, searching, following, writing and exporting records.

use std::time::{Duration, Instant};

use tailrace_tests::registry::{Health, Registry, framed};

use super::*;

const RECORDS: &str = "topics/orders/records";

fn cursor(page: &Value) -> &str {
    page["next"].as_str().expect("there is more")
}

#[test]
fn records_are_written_and_found_through_any_broker_as_consume_shows_them() -> Result<()> {
    let cluster = running(3, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 6))?;
    let order = |number: usize| {
        let headers = json!([{"key": "message-id", "value": format!("m{number}")}, {"key": "raw", "value": {"base64": "/w=="}}]);
        json!({"key": format!("k{}", number % 100), "value": json!({"total": number}).to_string(), "headers": headers})
    };
    let written =
        api.call(&format!("POST {RECORDS}"), json!({"records": Vec::from_iter((0..300).map(order))}))?;
    let sorted = |mut all: Vec<Value>| {
        all.sort_by_key(|it| (it["partition"].as_i64(), it["offset"].as_i64()));
        all
    };
    let consumed = sorted(rows(&client, "consume orders")?);
    assert_eq!(consumed.len(), 300);
    for (id, order) in [(0, "oldest"), (1, "newest"), (2, "oldest")] {
        assert_eq!(sorted(cluster[id].api().all(&format!("{RECORDS}?limit=37&order={order}"))?), consumed);
    }
    let totals =
        |numbers: &[i32]| Value::from_iter(numbers.iter().map(|it| json!({"total": it}).to_string()));
    for (query, expected) in [
        ("key=k7&filter=&limit=", totals(&[7, 107, 207])),
        ("key=k7&order=newest&limit=1", totals(&[207, 107, 7])),
        ("key=k7&filter=value.total > 100", totals(&[107, 207])),
        ("key_base64=azc=&message_id=m107", totals(&[107])),
        ("key=none", totals(&[])),
    ] {
        assert_eq!(each(&cluster[1].api(), &format!("{RECORDS}?{query}"), "value")?, expected, "{query}");
    }
    let searched = &api.get(&format!("{RECORDS}?key=none"))?["searched"];
    assert_eq!([&searched["records"], &searched["total"]], [300, 300]);
    let place = &written["items"][42];
    assert_eq!(
        api.get(&format!("topics/orders/partitions/{}/records/{}", place["partition"], place["offset"]))?["key"],
        "k42"
    );
    api.refuses("GET topics/orders/partitions/0/records/9999", NONE, 404, "no committed record")?;

    // What a search shows can be written as it is.
    client.create(NewTopic::new("copy", 6))?;
    api.call("POST topics/copy/records", json!({"records": consumed}))?;
    let content = |all: &[Value]| columns(all, &["partition", "offset", "key", "value", "headers"]);
    assert_eq!(content(&sorted(api.all("topics/copy/records")?)), content(&consumed));
    Ok(())
}

#[test]
fn a_search_goes_by_offsets_and_times_in_both_directions_across_large_batches() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api, start) = (cluster.client(), cluster[0].api(), batch::now_ms() - 100_000);
    client.create(NewTopic::new("orders", 1))?;
    let mut offsets = 0..;
    for (count, bytes) in [(500, 10), (1, 900_000), (3, 250_000), (400, 2000), (1, 1), (2, 400_000)] {
        client.append(
            "orders",
            0,
            Batch::timed(offsets.by_ref().take(count).map(|it| (start + it, "x".repeat(bytes)))),
        )?;
    }
    for (query, expected) in [
        (String::new(), 0..907),
        ("from_offset=499&before_offset=505".into(), 499..505),
        (format!("from_time={}&before_time={}", start + 502, start + 906), 502..906),
        ("from_offset=5000".into(), 0..0),
    ] {
        let found = |order| each(&api, &format!("{RECORDS}?limit=90&order={order}&{query}"), "offset");
        assert_eq!(
            [found("oldest")?, found("newest")?],
            [expected.clone().collect::<Value>(), expected.rev().collect()],
            "{query}"
        );
    }
    let page = api.get(&format!("{RECORDS}?limit=10"))?;
    client.delete_records("orders", 0, 100)?;
    let next = api.get(&format!("{RECORDS}?limit=1&cursor={}", cursor(&page)))?;
    assert_eq!([&next["items"][0]["offset"], &next["searched"]["expired"]], [100, 90]);
    Ok(())
}

#[test]
fn only_committed_records_are_shown_and_a_view_keeps_to_its_filter() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1))?;
    client.create(NewTopic::view("large", "orders", "value.total > 10"))?;
    let [small, large, aborted] = [1, 20, 30].map(|total| json!({"total": total}).to_string());
    client.append("orders", 0, Batch::of([&small, &large, "not JSON"]))?;
    let mut session = Session::start(&client, "open", Protocol::New, 600_000)?;
    session.write("orders", Batch::of([&aborted]), 0)?;
    client.append("orders", 0, Batch::of([&large]))?;
    let page = api.get(RECORDS)?;
    assert_eq!((items(&page["items"]).count(), &page["held_back"]), (3, &json!([0])));
    session.end(false)?;
    wait_for_each(&api, RECORDS, "offset", json!([0, 1, 2, 4]))?;
    assert_eq!(each(&api, "topics/large/records", "offset")?, json!([1, 4]));
    api.refuses("GET topics/large/partitions/0/records/0", NONE, 404, "no committed record")?;
    api.refuses("POST topics/large/records", json!({"records": [{"value": "x"}]}), 422, "view")
}

#[test]
fn a_tail_misses_and_repeats_nothing_through_its_leaders_death() -> Result<()> {
    let mut cluster = running(3, &[])?;
    cluster.client().create(NewTopic::on("orders", &[0, 1, 2]))?;
    cluster.client().append("orders", 0, Batch::of(["before"]))?;
    cluster.wait_for_voters()?;
    let mut page = cluster[1].api().get(&format!("{RECORDS}?follow=true&wait_ms=0"))?;
    for (round, broker) in [(1, 2), (2, 1)] {
        cluster.client().append("orders", 0, Batch::of([format!("round {round}")]))?;
        if round == 1 {
            cluster[0].kill()?;
        }
        page = wait::until("the tail", || {
            cluster[broker].api().get(&format!("{RECORDS}?follow=true&cursor={}", cursor(&page)))
        })?;
        assert_eq!(
            columns(&Vec::from_iter(items(&page["items"]).cloned()), &["value"]),
            json!([[format!("round {round}")]])
        );
    }
    Ok(())
}

#[test]
fn an_export_holds_every_page_and_stays_text_in_a_spreadsheet() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1))?;
    client.append("orders", 0, Batch::keyed(0, [("007", Some("=cmd|'/c calc'!A0")), ("é\"", None)]))?;
    client.append("orders", 0, Batch::of(vec!["filler"; 2500]))?;
    let lines = api.send("GET topics/orders/export", b"")?;
    assert_eq!(lines.header("content-disposition"), r#"attachment; filename="orders.jsonl""#);
    let exported: Vec<Value> = lines.text().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert_eq!(exported, rows(&client, "consume orders")?);
    assert_eq!(api.send("GET topics/orders/export?limit=1200", b"")?.text().lines().count(), 1200);
    let rows = [
        "\u{feff}partition,offset,time,key,value,headers",
        r#""0","0","1970-01-01T00:00:00.000Z","'007","'=cmd|'/c calc'!A0","""#,
        r#""0","1","1970-01-01T00:00:00.000Z","é""","","""#,
    ];
    assert_eq!(
        api.send("GET topics/orders/export?format=csv&before_offset=2", b"")?.text(),
        rows.join("\r\n") + "\r\n"
    );
    api.refuses("GET topics/orders/export?filter=value >", NONE, 422, "filter")
}

#[test]
fn records_are_decoded_and_a_search_waits_for_a_schema_that_it_lacks() -> Result<()> {
    let registry = Registry::default();
    let served = registry.on_loopback(None)?;
    let cluster = running(1, &[&format!("tailrace.schema.registry.url=http://{}", served.address)])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1))?;
    let order = |name: &str, total: u8| {
        let schema = json!({"type": "record", "name": name, "fields": [{"name": "total", "type": "int"}]});
        framed(registry.register("orders-value", json!({"schema": schema.to_string()})), &[total * 2])
    };
    client.append("orders", 0, Batch::of([order("First", 5), order("Second", 20)]))?;
    let large = format!("{RECORDS}?filter=value.total > 10");
    let decoded = json!({"format": "avro", "schema": "2", "value": {"total": 20}});
    assert_eq!(each(&api, &large, "decoded_value")?, json!([decoded]));

    registry.set_health(Health::Away);
    client.append("orders", 0, Batch::of([order("Third", 30)]))?;
    api.refuses(&format!("GET {large}"), NONE, 503, "schema")?;
    let last = api.get("topics/orders/partitions/0/records/2")?;
    assert!(last["decoded_value"]["error"].is_string() && !last["value"].is_null(), "{last}");
    assert!(api.get("overview")?["problems"].to_string().contains("schema-lacking"));
    registry.set_health(Health::Well);
    wait_for_each(&api, &large, "offset", json!([1, 2]))
}

#[test]
fn searches_and_writes_count_against_quotas() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1))?;
    (0..40).try_for_each(|_| client.append("orders", 0, Batch::of(["x".repeat(100_000)])).map(drop))?;
    let quota = json!({"client_id": {"name": "tailrace-http"}, "fetch_bytes_per_second": 100_000, "produce_bytes_per_second": 100_000});
    api.call("PATCH quotas", quota)?;
    let page = api.get(&format!("{RECORDS}?key=none&wait_ms=1000"))?;
    assert!(page["next"].is_string() && page["searched"]["bytes"].as_u64() < Some(2_000_000), "{page}");
    let began = Instant::now();
    api.call(&format!("POST {RECORDS}"), json!({"records": [{"value": "x".repeat(300_000)}]}))?;
    assert!(began.elapsed() >= Duration::from_secs(1));
    api.call(
        "PATCH quotas",
        json!({"client_id": {"name": "tailrace-http"}, "fetch_bytes_per_second": null}),
    )?;
    assert_eq!(
        columns(&api.all("quotas")?, &["produce_bytes_per_second", "fetch_bytes_per_second"]),
        json!([[100_000, null]])
    );
    Ok(())
}

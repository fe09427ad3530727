//! Browsing, searching, following, writing and exporting records.

use std::io::{BufRead, Read, Write};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_tests::api::Reply;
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
    let rest = api.get(&format!("{RECORDS}?cursor={}", cursor(&api.get(&format!("{RECORDS}?limit=1"))?)))?;
    assert_eq!((&rest["next"], &rest["held_back"]), (&NONE, &json!([0])));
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

    let text = registry.register("orders-key", json!({"schema": "\"string\""}));
    let key = json!({"base64": BASE64_STANDARD.encode(framed(text, b"\x04k1"))});
    client.create(NewTopic::new("keyed", 1))?;
    api.call("POST topics/keyed/records", json!({"records": [{"key": key, "value": "found"}]}))?;
    assert_eq!(each(&api, "topics/keyed/records?key=k1", "value")?, json!(["found"]));
    assert_eq!(each(&api, "topics/keyed/records?key=k2", "value")?, json!([]));

    // Binary values that only look framed, with more ids than are fetched at once.
    let (lookalikes, plain) = ((1000..1150).map(|id| framed(id, b"abc")), br#"{"total": 11}"#.to_vec());
    client.append("keyed", 0, Batch::of([plain.clone()].into_iter().chain(lookalikes).chain([plain])))?;
    for (order, offsets) in [("oldest", [1, 152]), ("newest", [152, 1])] {
        assert_eq!(
            each(&api, &format!("topics/keyed/records?filter=value.total > 10&order={order}"), "offset")?,
            json!(offsets)
        );
    }

    // Those, and the first, which is no JSON.
    let exported = api.send("GET topics/keyed/export?filter=value.total > 10", b"")?.text();
    assert!(exported.contains("could not read 151 records"), "{exported}");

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
    let (began, large) = (Instant::now(), json!({"records": [{"value": "x".repeat(300_000)}]}));
    let write = || api.call(&format!("POST {RECORDS}"), large.clone());
    std::thread::scope(|scope| {
        [scope.spawn(write), scope.spawn(write)]
            .into_iter()
            .try_for_each(|it| it.join().expect("it panicked").map(drop))
    })?;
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

#[test]
fn a_record_from_a_fast_clock_hides_no_older_one_behind_it() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, now) = (cluster.client(), batch::now_ms());
    client.create(NewTopic::new("orders", 1))?;
    client.append("orders", 0, Batch::timed([100, 5, 80, 1].map(|seconds| (now - seconds * 1000, "x"))))?;
    assert_eq!(
        each(&cluster[0].api(), &format!("{RECORDS}?before_time={}", now - 30_000), "offset")?,
        json!([0, 2])
    );
    Ok(())
}

#[test]
fn an_export_waits_for_an_open_transaction_and_one_that_fails_says_so() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1))?;
    client.append("orders", 0, Batch::of(["before"]))?;
    let begin = |id| {
        let session = Session::start(&client, id, Protocol::New, 600_000)?;
        session.write("orders", Batch::of(["open"]), 0)?;
        client.append("orders", 0, Batch::of(["behind"]))?;
        let mut socket = api.connect()?;
        socket
            .get_mut()
            .write_all(&api.with("Connection", "close").request("GET topics/orders/export", b""))?;
        socket.fill_buf()?;
        anyhow::Ok((session, socket))
    };
    let (mut session, mut socket) = begin("ends")?;
    session.end(true)?;
    assert_eq!(Reply::read(&mut socket)?.text().lines().count(), 3);

    let ((_session, mut socket), mut sent) = (begin("hangs")?, String::new());
    client.delete("orders")?;
    socket.read_to_string(&mut sent)?;
    assert!(
        sent.contains("this export is incomplete") && Reply::read(&mut sent.as_bytes()).is_err(),
        "{sent}"
    );
    let mut socket = api.connect()?;
    socket.get_mut().write_all(b"GET /api/v1/topics/orders/export HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
    Reply::read(&mut socket)?.is_problem(400, "HTTP/1.1")
}

#[test]
fn under_a_quota_a_busy_partition_keeps_no_other_from_being_searched() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 2))?;
    (0..300).try_for_each(|_| client.append("orders", 0, Batch::of(["x".repeat(30_000)])).map(drop))?;
    client.append("orders", 1, Batch::keyed(batch::now_ms(), [("wanted", Some("x"))]))?;
    api.call("PATCH quotas", json!({"user": {"name": "User:ANONYMOUS"}, "fetch_bytes_per_second": 30_000}))?;
    assert_eq!(each(&api, "quotas", "user")?, json!([{"name": "ANONYMOUS"}]));
    let mut next = String::new();
    wait::until("the record", || {
        let page = api.get(&format!("{RECORDS}?key=wanted&wait_ms=0&cursor={next}"))?;
        assert_eq!(page["searched"]["total"], 301);
        next = cursor(&page).into();
        ensure!(page["items"][0]["partition"] == 1);
        Ok(())
    })
}

#[test]
fn a_record_that_would_take_too_much_memory_is_named_and_not_shown() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1).config("max.message.bytes", "20000000"))?;
    client.append("orders", 0, Batch::of([vec![0; 1 << 20], vec![0; 8 << 20], b"small".into()]))?;
    assert_eq!(each(&api, RECORDS, "offset")?, json!([0, 2]));
    assert_eq!(
        api.get(&format!("{RECORDS}?from_offset=1"))?["too_large"],
        json!([{"partition": 0, "offset": 1}])
    );
    api.refuses("GET topics/orders/partitions/0/records/1", NONE, 422, "too large")?;
    api.refuses("GET topics/orders/export?from_offset=1", NONE, 422, "offset 1 of partition 0")
}

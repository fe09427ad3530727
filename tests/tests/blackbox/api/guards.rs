//! Other sites' pages, bad input, and limits.

use std::io::Write;
use std::net::TcpListener;

use tailrace_tests::api::Reply;

use super::*;

#[test]
fn another_sites_page_can_neither_read_nor_change_anything() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster.use_api();
    cluster[0].flags.push("--http-advertise=mq.example.com:443".into());
    cluster.start()?;
    let (api, address) = (cluster[0].api(), &cluster[0].ports.api);
    let port = address.rsplit(':').next().unwrap_or_default();
    for (name, value, cause) in [
        ("Host", &*format!("rebound.example:{port}"), "--http-advertise"),
        ("Host", "localhost.example", "--http-advertise"),
        ("Origin", "https://evil.example", "another site"),
        ("Origin", "http://127.0.0.1:1", "another site"),
        ("Origin", "http://mq.example.com", "another site"),
        ("Origin", "null", "another site"),
        ("Sec-Fetch-Site", "cross-site", "another site"),
        ("Sec-Fetch-Site", "same-site", "another site"),
    ] {
        for (line, body) in
            [("GET topics", NONE), ("POST topics", json!({"name": "planted"})), ("OPTIONS topics", NONE)]
        {
            api.with(name, value).refuses(line, body, 403, cause)?;
        }
    }
    api.with("Content-Type", "text/plain").refuses(
        "POST topics",
        json!({"name": "planted"}),
        415,
        "application/json",
    )?;
    for own in [
        api.with("Origin", &format!("http://{address}")).with("Sec-Fetch-Site", "same-origin"),
        api.with("Host", "localhost:1234").with("Origin", "http://localhost:1234"),
        api.with("Host", "[::1]:9380"),
        api.with("Host", "MQ.example.com").with("Origin", "https://mq.example.com"),
        api.with("Origin", "https://mq.example.com"),
    ] {
        assert_eq!(each(&own, "topics", "name")?, json!([]));
    }

    // A link from elsewhere may open a page, which no other page can frame or script.
    let page = api.with("Sec-Fetch-Site", "cross-site").send("GET /topics/orders.js", b"")?;
    assert!(page.status == 200 && page.header("content-type").starts_with("text/html"));
    for reply in [&page, &api.send("GET topics/%3Cscript%3E", b"")?] {
        let policy = reply.header("content-security-policy");
        assert!(
            policy.contains("default-src 'none'")
                && policy.contains("frame-ancestors 'none'")
                && !policy.contains("unsafe")
        );
        assert_eq!(
            [reply.header("x-content-type-options"), reply.header("access-control-allow-origin")],
            ["nosniff", ""]
        );
    }
    assert_eq!(api.with("If-None-Match", &page.header("etag")).send("GET /", b"")?.status, 304);
    api.refuses("GET /assets/../../etc/passwd", NONE, 404, "no such file")
}

#[test]
fn bad_input_is_refused_with_its_cause_and_changes_nothing() -> Result<()> {
    let cluster = running(1, &[])?;
    let api = cluster[0].api();
    api.send("POST topics", "\u{feff}{\"name\": \"t\"}\r\n".as_bytes())?.json()?;
    let write = |record| json!({"records": [{"value": "good"}, record]});
    for (line, body, status, cause) in [
        ("GET nothing", NONE, 404, "openapi.json"),
        ("PUT topics", NONE, 405, "Allow"),
        ("GET topics?limit=0", NONE, 400, "from 1 to 1000"),
        ("GET topics?limit=many", NONE, 400, "limit"),
        ("GET topics?sort=size", NONE, 400, "bytes"),
        ("GET topics?cursor=zz", NONE, 422, "cursor"),
        ("GET topics?search=%FF", NONE, 400, "UTF-8"),
        ("GET topics/%FF", NONE, 400, "UTF-8"),
        ("DELETE groups/g?topics=t", NONE, 400, "there is no \"topics\""),
        ("GET topics/t/records?key=a&key=b", NONE, 400, "duplicate"),
        ("GET topics/t/records?filter=value.a = ", NONE, 422, "filter"),
        ("GET topics/t/records?partition=7", NONE, 404, "partitions 0 to 0"),
        ("GET topics/t/records?from_time=2027-01-04", NONE, 422, "from_time"),
        ("GET topics/t/records?follow=true&order=newest", NONE, 422, "following"),
        ("GET topics/t/records?wait_ms=99999999", NONE, 400, "wait_ms"),
        ("GET topics/t/partitions/x/records/0", NONE, 400, "partition"),
        ("POST topics", json!({"name": "a b"}), 422, "name"),
        ("POST topics", json!({"name": "u", "partition": 3}), 400, "unknown field `partition`"),
        ("POST topics", json!({"name": "u", "partitions": "3"}), 400, "partitions"),
        ("POST topics", json!({"name": "u", "replicas": 2}), 422, "broker"),
        ("POST topics", json!(["u"]), 400, "JSON object"),
        ("POST topics", json!({"name": "x".repeat(300_000)}), 413, "at most"),
        ("POST topics/t/records", write(json!({"key": "x"})), 400, "missing field `value`"),
        ("POST topics/t/records", write(json!({"kye": "k", "value": "x"})), 400, "unknown field `kye`"),
        ("DELETE topics/t?id=", NONE, 409, "another id"),
        ("POST topics/t/records", write(json!({"value": {"total": 1}})), 400, "records[1].value"),
        ("POST topics/t/records", write(json!({"value": {"base64": "*"}})), 422, "records[1]"),
        ("POST topics/t/records", write(json!({"value": "x", "partition": 1})), 404, "no partition 1"),
        ("POST topics/t/records", write(json!({"value": "x".repeat(1_100_000)})), 413, "max.message.bytes"),
        ("POST topics/t/records", write(json!({"value": "x".repeat(5_000_000)})), 413, "at most"),
        ("GET acls", NONE, 409, "no authentication"),
    ] {
        api.refuses(line, body, status, cause)?;
    }
    assert_eq!(columns(&api.all("topics")?, &["name", "records"]), json!([["t", 0]]));
    assert_eq!(
        metrics::values(
            &cluster[0].get("/metrics")?,
            "tailrace_http_request_errors_total",
            &[("status", "413")]
        )?,
        [3.0]
    );
    Ok(())
}

#[test]
fn tails_past_the_limit_are_refused_at_once_and_end_with_their_clients() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster.use_api();
    cluster[0].flags.push(format!("--memory-bytes={}", 256 << 20));
    cluster.start()?;
    cluster.client().create(NewTopic::new("t", 1))?;
    let api = cluster[0].api();
    let mut tails = Vec::new();
    wait::until("the tails to take every turn", || {
        let mut tail = api.connect()?;
        tail.get_mut().write_all(&api.request("GET topics/t/records?follow=true&wait_ms=30000", b""))?;
        tails.push(tail);
        api.refuses("GET topics/t/records", NONE, 429, "this broker takes 8")
    })?;
    assert_eq!(each(&api, "topics", "name")?, json!(["t"]));
    drop(tails);
    wait::within(std::time::Duration::from_secs(20), "a free turn", || api.get("topics/t/records"))?;

    let mut socket = api.connect()?;
    socket.get_mut().write_all(&api.request(&format!("GET topics?search={}", "x".repeat(200_000)), b""))?;
    assert_eq!(Reply::read(&mut socket)?.status / 100, 4);
    Ok(())
}

#[test]
fn a_named_port_must_be_free_and_its_address_is_printed() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster.use_api();
    let taken = TcpListener::bind(&cluster[0].ports.api)?;
    let refused = cluster[0].command().output()?;
    assert!(
        !refused.status.success()
            && String::from_utf8(refused.stderr)?.contains("choose another --http-listen")
    );
    drop(taken);
    cluster.start()?;
    assert!(std::fs::read_to_string(&cluster[0].log)?.contains(&format!("http://{}", cluster[0].ports.api)));
    Ok(())
}

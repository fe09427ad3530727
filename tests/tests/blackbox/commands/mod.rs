//! The `tailrace` commands that show a cluster, and write and read its records.

mod access;
mod changes;
mod moves;
mod records;
mod transactions;

pub use changes::claim_for_shop;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::*;

fn produce(client: &Client, arguments: &str, input: impl AsRef<[u8]>) -> Result<Ran> {
    tailrace_reading(&format!("produce {arguments} -b {}", client.bootstrap()), input.as_ref())
}

fn consume(client: &Client, arguments: &str) -> Result<String> {
    let ran = tailrace(&format!("consume {arguments} -b {}", client.bootstrap()))?;
    ensure!(ran.status == 0, "{}", ran.stderr);
    Ok(ran.stdout)
}

/// The first lines of a command that does not end by itself. Closing its output must end it.
fn first_lines(
    client: &Client,
    arguments: &str,
    count: usize,
    mut after_each: impl FnMut() -> Result<()>,
) -> Result<Vec<String>> {
    let mut command = Command::new(program()?);
    let mut child = command
        .args(arguments.split(' '))
        .args(["-b", &client.bootstrap()])
        .stdout(Stdio::piped())
        .spawn()?;
    let lines = BufReader::new(child.stdout.take().context("no output")?).lines().take(count);
    let lines = lines.map(|line| after_each().and(Ok(line?))).collect();
    let ended = wait::until("the command to end", || after_each().and(child.try_wait()?.context("it runs")));
    child.kill()?;
    ensure!(ended?.success());
    lines
}

#[test]
fn topics_and_brokers_are_shown_with_a_broker_down() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]))?;
    client.append("t", 0, Batch::of(["a", "b"]))?;
    cluster[2].kill()?;
    let client = cluster.client();
    client.wait_for("t", "the follower to leave", |it| it.isr == [0, 1])?;
    client.append("t", 0, Batch::of(["c"]))?;

    let described = rows(&client, "topics describe t")?;
    let shown =
        columns(&described, &["leader", "replicas", "in_sync", "out_of_sync", "high_watermark", "log_ends"]);
    assert_eq!(shown, json!([[0, [0, 1, 2], [0, 1], [2], 3, {"0": 3, "1": 3}]]));
    let table = tailrace(&format!("topics describe t -b {}", client.bootstrap()))?.stdout;
    assert_eq!(
        table,
        "TOPIC  PARTITION  LEADER  REPLICAS  IN-SYNC  OUT-OF-SYNC  LOG-START  HIGH-WATERMARK  LOG-ENDS\n\
         t      0          0       0,1,2     0,1      2            0          3               3,3,-\n"
    );
    assert_eq!(
        columns(&rows(&client, "topics")?, &["topic", "under_replicated", "offsets"]),
        json!([["t", 1, 3]])
    );
    let brokers = rows(&client, "cluster")?;
    assert_eq!(
        columns(&brokers, &["state", "leaders", "out_of_sync"]),
        json!([["live", 1, 0], ["live", 0, 0], ["fenced", 0, 1]])
    );
    assert_eq!(brokers.iter().filter(|it| it["controller"] == true).count(), 1);

    rows(&client, "topics create made --partitions 2 --replicas 2 --config retention.ms=5000000")?;
    assert_eq!(client.wait_for("made", "leaders", Partition::is_whole)?.len(), 2);
    assert_eq!(client.config("made", "retention.ms")?, "5000000");
    fails(&client, "topics create made", 1, "already exists")?;
    fails(&client, "topics create other --config retention.sm=1", 1, "retention.ms")?;
    rows(&client, "topics delete made")?;
    wait::until("the topic to go", || fails(&client, "topics describe made", 1, "topic made does not exist"))
}

#[test]
fn keys_land_where_the_java_clients_partitioner_puts_them_and_the_rest_go_round() -> Result<()> {
    let client = shared()?;
    for topic in ["cli-theirs", "cli-keyed", "cli-round"] {
        client.create(NewTopic::new(topic, 7))?;
    }
    let writer = Writer::new(
        &client.bootstrap(),
        "cli-theirs",
        &[("partitioner", "murmur2_random"), ("compression.type", "lz4")],
    )?;
    writer.write(5_000)?;
    let lines = consume(&client, "cli-theirs --key-separator =")?;
    assert_eq!(produce(&client, "cli-keyed --key-separator =", lines)?.status, 0);
    let placed = |topic| -> Result<BTreeSet<_>> {
        Ok(read_all(&client, topic)?.iter().map(|it| (it.key, it.number, it.partition, it.offset)).collect())
    };
    assert_eq!(placed("cli-keyed")?.len(), 5_000);
    assert!(placed("cli-keyed")? == placed("cli-theirs")?);

    assert_eq!(produce(&client, "cli-round", "x\n".repeat(14))?.status, 0);
    assert_eq!(produce(&client, "cli-round --partition 6", "y")?.status, 0);
    let ends = (0..7).map(|partition| client.offset_at("cli-round", partition, LATEST));
    assert_eq!(ends.collect::<Result<Vec<_>>>()?, [2, 2, 2, 2, 2, 2, 3]);
    fails(&client, "produce cli-round --partition 7", 1, "only partitions 0 to 6")
}

#[test]
fn lines_are_taken_as_editors_save_them_and_a_bad_one_is_named() -> Result<()> {
    let client = shared()?;
    assert_eq!(
        produce(
            &client,
            "cli-lines --key-separator : --header from=here",
            "\u{feff}\na:1\r\n\r\né:\r\n \t\nc:3:4"
        )?
        .status,
        0
    );
    let read = rows(&client, "consume cli-lines")?;
    assert_eq!(columns(&read, &["key", "value"]), json!([["a", "1"], ["é", ""], ["c", "3:4"]]));
    assert_eq!(read[2]["headers"], json!([{"key": "from", "value": "here"}]));
    let bad = produce(&client, "cli-lines --key-separator :", b"d:\xff\nno key\nf:6\n")?;
    assert!(bad.status == 1 && bad.stderr.contains("after 1 acknowledged records: line 2"));
    assert_eq!(
        columns(&rows(&client, "consume cli-lines --offset 3")?, &["value"]),
        json!([[{"base64": "/w=="}]])
    );
    assert!(produce(&client, "cli-lines", b"\xff\xfea\0\n\0")?.stderr.contains("UTF-16"));
    assert!(produce(&client, "cli-lines", "x".repeat(2 << 20))?.stderr.contains("max.message.bytes"));
    Ok(())
}

#[test]
fn consume_begins_at_an_offset_or_a_time_and_shows_only_what_is_committed() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("cli-read", 1).config("retention.ms", "-1"))?;
    client.append("cli-read", 0, Batch::timed([(1_000, "a"), (2_000, "b"), (batch::now_ms(), "c")]))?;
    let mut session = Session::start(&client, "cli-read", Protocol::Old, 60_000)?;
    for (sequence, (value, commit)) in [("aborted", false), ("d", true)].into_iter().enumerate() {
        session.write("cli-read", Batch::of([value]), sequence as i32)?;
        session.end(commit)?;
    }
    session.write("cli-read", Batch::of(["open"]), 2)?;
    assert_eq!(consume(&client, "cli-read")?, "a\nb\nc\nd\n");
    assert_eq!(consume(&client, "cli-read --offset 1 -n 2")?, "b\nc\n");
    assert_eq!(consume(&client, "cli-read --time 1970-01-01T01:00:01.5+01:00")?, "b\nc\nd\n");
    assert_eq!(consume(&client, "cli-read --ago 1h")?, "c\nd\n");
    assert_eq!(consume(&client, "cli-read --time 2999-01-01T00:00Z")?, "");
    fails(&client, "consume cli-read --offset 99", 1, "runs from 0 to 8")?;
    fails(&client, "consume cli-read --time 2026-01-01", 2, "with its zone")?;
    fails(&client, "consume cli-absent", 1, "does not exist")?;

    session.end(false)?;
    let more = || client.append("cli-read", 0, Batch::of(["new"])).map(drop);
    assert_eq!(first_lines(&client, "consume cli-read --offset 5 --follow", 3, more)?, ["d", "new", "new"]);
    Ok(())
}

#[test]
fn produce_and_consume_ride_out_a_failover() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]))?;
    let lines: String = (0..200_000).map(|number| format!("{number}\n")).collect();
    let (written, read) = std::thread::scope(|scope| {
        let producer = scope.spawn(|| produce(&client, "t", &lines));
        let consumer = scope.spawn(|| consume(&client, "t --follow -n 200000"));
        wait::until("the first records", || {
            (client.offset_at("t", 0, LATEST)? > 0).then_some(()).context("none")
        })?;
        cluster[0].kill()?;
        anyhow::Ok((producer.join().expect("no panic")?, consumer.join().expect("no panic")?))
    })?;
    assert!(written.status == 0 && read == lines);
    Ok(())
}

#[test]
fn lag_names_the_cause_and_follows_the_group() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    Writer::new(&client.bootstrap(), "t", &[])?.write(10)?;
    let name = "g\x1b[31m";
    Group::find(&client, name, "t")?.commit(&Membership::outsider(), 0, 4)?;
    assert_eq!(
        columns(&rows(&client, "lag")?, &["group", "topic", "lag", "catch_up_seconds", "cause"]),
        json!([[name, "t", 6, null, {"kind": "no-members"}]])
    );
    let table = tailrace(&format!("lag -b {}", client.bootstrap()))?.stdout;
    assert!(table.contains(r"g\u{1b}[31m") && !table.contains('\x1b'));
    assert!(table.contains("never     0       no members"));
    fails(&client, "lag absent", 1, "does not exist")?;

    let join = || Member::join(&client.bootstrap(), name, "t", &[("client.id", "reader")]);
    let members = [join()?, join()?];
    wait::until("a member to be idle", || {
        members.iter().try_for_each(|member| member.poll().map(drop))?;
        let found = rows(&client, "lag")?;
        ensure!(
            found[0]["cause"]["idle"] == 1 && found[0]["cause"]["kind"] == "more-consumers-than-partitions"
        );
        Ok(())
    })?;
    assert_eq!(rows(&client, &format!("groups describe {name}"))?[0]["member"]["client_id"], "reader");
    assert_eq!(
        columns(&rows(&client, "groups")?, &["state", "members", "topics"]),
        json!([["Stable", 2, ["t"]]])
    );

    let more = || client.append("t", 0, Batch::of(["new"])).map(drop);
    let lag = |line: &String| serde_json::from_str::<Value>(line).ok()?[0]["lag"].as_i64();
    let watched: Vec<_> =
        first_lines(&client, "lag --watch -o json", 2, more)?.iter().filter_map(lag).collect();
    assert!(watched.len() == 2 && watched[0] <= watched[1], "{watched:?}");
    Ok(())
}

#[test]
fn completions_name_the_commands_and_no_broker_is_a_clear_error() -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        assert!(tailrace(&format!("completions {shell}"))?.stdout.contains("to-earliest"));
    }
    let unused = Ports::reserve()?;
    fails(&Client::new([unused.http.as_str()]), "topics", 1, "cannot reach a broker")
}

//! Watching timers: `tailrace timers`, the warning of `topics delete`, and the metrics.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_tests::batch::now_ms;
use tailrace_tests::*;

use super::delivery::written_out;
use super::schedule::TIMERS;
use super::{HOUR_MS, Schedule, Scheduler, TARGET, Timer};

/// The cells of each line, which at least two spaces separate.
fn table(client: &Client, arguments: &str) -> Result<Vec<Vec<String>>> {
    let ran = tailrace(&format!("{arguments} -b {}", client.bootstrap()))?;
    ensure!(ran.status == 0, "{}", ran.stderr);
    let cells =
        |line: &str| line.split("  ").map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect();
    Ok(ran.stdout.lines().map(cells).collect())
}

#[test]
fn the_command_counts_and_lists_by_topic_target_and_key() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    assert!(rows(&client, "timers")?.is_empty());
    let orders = Schedule::new(&client, "orders")?;
    assert_eq!(orders.counts()?, [0; 3], "before the cluster has a topic for timers");
    let lost = Schedule::without_target(&client, NewTopic::new("lost", 1))?;
    client.create(NewTopic::new("refunds", 1).config(TARGET, &orders.target))?;
    client.create(NewTopic::new("plain", 1))?;
    let due = [1, 2, 3, 4].map(|days| now_ms() + days * 24 * HOUR_MS + HOUR_MS / 2);
    orders.write([
        Timer::new("a", "late").at(due[3]),
        Timer::new("b", "").at(due[2]),
        Timer::new("a", "soon").at(due[0]),
        Timer::new("now", ""),
        Timer::new("paid", "").distant(),
        Timer::cancel("paid"),
    ])?;
    Scheduler::new(&client, "refunds", &[])?.write([Timer::new("", "").keyless().at(due[1])])?;
    lost.write([Timer::new("k", "v")])?;
    lost.wait_for_problem(1, "does not exist")?;
    orders.wait_for_counts([3, 1, 1])?;

    let heading = "TOPIC TARGET PENDING OVERDUE OVERDUE-FOR UNDECIDED PARKED DELIVERED CANCELLED PROBLEM";
    let all = table(&client, "timers")?;
    assert_eq!(all[1][..4], ["lost", "lost-due", "1", "1"]);
    assert_eq!(all[1][9], "the target, lost-due, does not exist; create it");
    assert_eq!(all[0].join(" "), heading);
    assert_eq!(
        all[2..],
        [
            ["orders", "orders-due", "3", "0", "-", "0", "0", "1", "1", "-"],
            ["refunds", "orders-due", "1", "0", "-", "0", "0", "0", "0", "-"]
        ]
    );
    let without_age = |row: &[String]| [&row[..3], &row[4..]].concat();
    assert_eq!(without_age(&table(&client, "timers lost")?[4])[2..], ["overdue", "k", "-", "5"]);
    let (one, when) = (table(&client, "timers refunds")?, written_out(due[1], "UTC0")?);
    assert_eq!([&one[0], &one[1]], [&all[0], &all[3]]);
    assert_eq!(one[3], ["TOPIC", "DUE", "IN", "AGE", "KEY", "MESSAGE-ID", "BYTES"]);
    assert_eq!(
        Vec::from_iter(one[4..].iter().map(|row| without_age(row))),
        [["refunds", &when, "2d0h", "-", "-", "37"]]
    );

    let listed = |arguments| {
        anyhow::Ok(columns(&rows(&client, &format!("timers {arguments}"))?, &["topic", "key", "due_ms"]))
    };
    let [soon, refund, b, late] = [
        json!(["orders", "a", due[0]]),
        json!(["refunds", null, due[1]]),
        json!(["orders", "b", due[2]]),
        json!(["orders", "a", due[3]]),
    ];
    assert_eq!(listed("orders")?, json!([soon, b, late]));
    assert_eq!(listed("orders-due")?, json!([soon, refund, b, late]));
    assert_eq!(listed("orders-due --limit 2")?, json!([soon, refund]));
    assert_eq!(listed("orders --key a")?, json!([soon, late]));
    assert_eq!(listed("orders --key a --limit 1")?, json!([soon]));
    assert_eq!(listed("orders --key paid")?, json!([]));
    assert_eq!(listed("lost-due")?[0][1], "k", "a target may be named before it exists");
    assert!(warnings(&client, "timers orders --limit 2")?.contains("--limit shows more"));
    assert_eq!(
        [warnings(&client, "timers orders --limit 3")?, warnings(&client, "timers orders --key a")?],
        ["", ""]
    );

    let kinds = columns(&rows(&client, "topics")?, &["topic", "target"]);
    for row in [json!(["orders", "orders-due"]), json!(["plain", null])] {
        assert!(kinds.as_array().is_some_and(|all| all.contains(&row)), "{kinds}");
    }
    let create =
        |name, target| warnings(&client, &format!("topics create {name} --config {TARGET}={target}"));
    assert_eq!(create("aimed", "plain")?, "");
    assert!(create("aimless", "plian")?.contains("plian does not exist"));
    ["aimed", "aimless"].iter().try_for_each(|topic| client.delete(topic))?;

    fails(&client, "timers absent", 1, "does not exist")?;
    // Any topic may get a delayed message, so a script that watches one must not fail before the first.
    assert!(warnings(&client, "timers plain")?.contains("neither a schedule topic"));
    fails(&client, "timers --key a", 2, "<TOPIC>")?;
    fails(&client, "timers orders --limit 0", 2, "--limit")?;
    fails(&client, "timers orders --limit 10001", 2, "--limit")?;

    fails(&client, "topics delete orders-due", 1, "has pending timers")?;
    assert!(
        warnings(&client, "topics delete orders")?
            .contains("3 pending timers, which will never be delivered")
    );
    lost.write([Timer::cancel("k")])?;
    assert_eq!(warnings(&client, "topics delete lost")?, "");
    assert_eq!(columns(&rows(&client, "timers")?, &["topic"]), json!([["refunds"]]));
    Ok(())
}

#[test]
fn the_metrics_count_what_is_pending_overdue_and_late_and_none_of_it_is_lag() -> Result<()> {
    let cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    let schedule = Schedule::without_target(&client, NewTopic::new("watched", 1))?;
    let (began, value) = (now_ms(), "x".repeat(1000));
    schedule.write([
        Timer::new("late", &value).at(began),
        // It is late only from when it was written.
        Timer::new("late", &value).at(0),
        Timer::new("distant", &value).distant(),
        Timer::new("paid", &value).distant(),
        Timer::cancel("paid"),
    ])?;
    // Every broker has the whole cluster's.
    let expect = |expected: [(&str, std::ops::RangeInclusive<f64>); 7]| {
        cluster.brokers().iter().try_for_each(|broker| {
            wait::until("the series", || {
                let page = broker.get("/metrics/cluster")?;
                expected.iter().try_for_each(|(name, range)| {
                    let found =
                        metrics::values(&page, &format!("tailrace_timers_{name}"), &[("topic", "watched")])?;
                    ensure!(matches!(found[..], [value] if range.contains(&value)), "{name} is {found:?}");
                    Ok(())
                })
            })
        })
    };
    expect([
        ("up", 1.0..=1.0),
        ("pending", 3.0..=3.0),
        ("pending_bytes", 3000.0..=3200.0),
        ("overdue", 2.0..=2.0),
        ("overdue_seconds", 1.0..=300.0),
        ("delivered_total", 0.0..=0.0),
        ("cancelled_total", 1.0..=1.0),
    ])?;
    schedule.create_target(1, &[])?;
    expect([
        ("up", 1.0..=1.0),
        ("pending", 1.0..=1.0),
        ("pending_bytes", 1000.0..=1100.0),
        ("overdue", 0.0..=0.0),
        ("overdue_seconds", 0.0..=0.0),
        ("delivered_total", 2.0..=2.0),
        ("cancelled_total", 1.0..=1.0),
    ])?;
    let lateness = |part| {
        let name = format!("tailrace_timers_lateness_seconds_{part}");
        cluster.brokers().iter().map(|broker| broker.metric(&name)).sum::<Result<f64>>()
    };
    assert_eq!(lateness("count")?, 2.0);
    assert!((2.0..=2.0 * (now_ms() - began) as f64 / 1000.0).contains(&lateness("sum")?));

    Group::find(&client, "g", &schedule.target)?.commit(&Membership::outsider(), 0, 2)?;
    wait::until("one series of lag, which is 0", || {
        let lags = metrics::values(&cluster[0].get("/metrics/cluster")?, "kafka_consumergroup_lag", &[])?;
        ensure!(lags == [0.0], "there are {lags:?}");
        Ok(())
    })?;
    assert_eq!(columns(&rows(&client, "lag")?, &["group", "lag"]), json!([["g", 0]]));
    Ok(())
}

#[test]
fn timers_that_cannot_be_reached_are_not_taken_for_none() -> Result<()> {
    let settings = ["tailrace.timers.topic.num.partitions=1", "tailrace.timers.topic.replication.factor=1"];
    let mut cluster = TestCluster::running(3, &settings)?;
    cluster.wait_for_voters()?;
    let schedule = Schedule::new(&cluster.client(), "unseen")?;
    schedule.write([Timer::new("k", "").distant()])?;
    let holder = schedule.client.wait_for(TIMERS, "a leader", Partition::is_whole)?[0].leader;
    cluster[holder].terminate()?;
    let client = cluster.client();
    client.wait_for(TIMERS, "no leader", |it| it.leader < 0)?;

    let why = "__tailrace_timers-0 has no leader";
    assert_eq!(table(&client, "timers")?[1][2..], ["-", "-", "-", "-", "-", "-", "-", why]);
    fails(&client, "timers unseen", 1, why)?;
    fails(&client, "topics delete unseen-due", 1, "cannot be counted now")?;
    let page = cluster[(holder + 1) % 3].get("/metrics/cluster")?;
    assert_eq!(metrics::values(&page, "tailrace_timers_up", &[])?, [0.0]);
    assert!(metrics::values(&page, "tailrace_timers_pending", &[])?.is_empty());
    cluster.start()?;
    schedule.wait_for_counts([1, 0, 0])
}

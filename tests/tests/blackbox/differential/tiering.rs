//! Tiered topics beside Kafka's own, which tiers to a folder with the plugin from its tests.

use std::env;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::CreateTopicsRequest;
use tailrace_tests::*;

use crate::backups::{Bucket, EARLIEST_LOCAL, EARLIEST_PENDING, LATEST_TIERED, offset_of, wait_until_tiered};

const ON: (&str, &str) = ("remote.storage.enable", "true");
const PAUSED: (&str, &str) = ("remote.log.copy.disable", "true");
const RECORDS: i64 = 50;

#[test]
#[ignore = "needs Apache Kafka; run `cargo xtask clients`"]
fn configs_offsets_and_reads_agree_with_kafkas() -> Result<()> {
    let classpath = env::var("KAFKA_CLASSPATH").context("KAFKA_CLASSPATH is not set")?;
    let (bucket, folder, time) = (Bucket::new()?, tempfile::tempdir()?, batch::now_ms() - 60_000);
    let ours = play(&bucket.cluster(1, &[])?.client(), time)?;
    let settings = [
        "remote.log.storage.system.enable=true",
        "remote.log.storage.manager.class.name=org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
        "remote.log.metadata.manager.listener.name=PLAINTEXT",
        &format!("rsm.config.dir={}", folder.path().display()),
        "rlmm.config.remote.log.metadata.topic.replication.factor=1",
        "rlmm.config.remote.log.metadata.topic.min.isr=1",
        "rlmm.config.remote.log.metadata.topic.num.partitions=1",
        "remote.log.manager.task.interval.ms=500",
        "log.retention.check.interval.ms=500",
        "transaction.state.log.replication.factor=1",
        "transaction.state.log.min.isr=1",
        "transaction.state.log.num.partitions=1",
    ];
    let kafka = Kafka::start(&classpath, "512m", &log_dir()?, vec![Ports::reserve()?], &settings)?;
    wait::within(3 * wait::DEADLINE, "Kafka", || kafka.client().wait_for_brokers(1))?;
    let theirs = play(&kafka.client(), time).inspect_err(|_| print!("{}", kafka.log_tails()))?;

    assert_eq!(ours.len(), theirs.len());
    let differences = Vec::from_iter(ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs));
    // Kafka looks for the greatest timestamp, the third offset here, only on its disk.
    let expected = [
        ["compacted: Ok", "compacted: InvalidConfig"],
        ["all tiered: [0, 50, 1, 50, 49, -1, 1, -1]", "all tiered: [0, 50, -1, 50, 49, -1, 1, -1]"],
        ["some deleted: [20, 50, 49, 50, 49, -1, 20, -1]", "some deleted: [20, 50, -1, 50, 49, -1, 20, -1]"],
    ];
    assert_eq!(Vec::from_iter(differences.into_iter().map(|(ours, theirs)| [ours, theirs])), expected);
    Ok(())
}

fn play(client: &Client, time: i64) -> Result<Vec<String>> {
    let mut said = Vec::new();
    let outcome = |result: Result<()>| match result {
        Ok(()) => "Ok".into(),
        Err(error) => {
            error.downcast_ref::<ResponseError>().map_or(format!("{error:#}"), |code| format!("{code:?}"))
        }
    };
    let topic = |name: &str, configs: &[(&str, &str)]| {
        configs.iter().fold(NewTopic::new(name, 1), |topic, (name, value)| topic.config(name, value))
    };
    let cases: [(&str, &[(&str, &str)]); 10] = [
        ("compacted", &[ON, ("cleanup.policy", "compact")]),
        ("local-within", &[ON, ("local.retention.ms", "5"), ("retention.ms", "5")]),
        ("local-longer", &[ON, ("local.retention.ms", "6"), ("retention.ms", "5")]),
        ("local-larger", &[ON, ("local.retention.bytes", "6"), ("retention.bytes", "5")]),
        ("local-endless", &[ON, ("local.retention.ms", "-1")]),
        ("both-endless", &[ON, ("local.retention.ms", "-1"), ("retention.ms", "-1")]),
        ("local-negative", &[ON, ("local.retention.ms", "-3")]),
        ("untiered", &[("local.retention.ms", "6"), ("retention.ms", "5")]),
        ("paused", &[ON, PAUSED]),
        ("paused-apart", &[ON, PAUSED, ("local.retention.ms", "5")]),
    ];
    for (name, configs) in cases {
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic(name, configs).0]).with_timeout_ms(30_000);
        said.push(format!(
            "{name}: {}",
            outcome(check(client.connect()?.call(7, &request)?.topics[0].error_code))
        ));
    }
    let specs =
        [EARLIEST, LATEST, -3, EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING, time + 7, time + 3_000_000];
    let offsets = |label: &str, name| {
        let found = specs.map(|spec| wait::until("an offset", || offset_of(client, name, spec)));
        anyhow::Ok(format!("{label}: {:?}", found.into_iter().collect::<Result<Vec<_>>>()?))
    };
    client.create(topic("plain", &[]))?;
    client.append("plain", 0, Batch::timed([(time, "one")]))?;
    client.create(topic("t", &[ON, ("local.retention.ms", "1000"), ("segment.ms", "1000")]))?;
    said.extend([offsets("not tiered", "plain")?, offsets("empty", "t")?]);

    let mut session = Session::start(client, "id", Protocol::Old, 60_000)?;
    session.write("t", Batch::timed([(time, "aborted")]), 0)?;
    session.end(false)?;
    session.wait_for_state("CompleteAbort")?;
    for offset in 2..RECORDS {
        client.append("t", 0, Batch::timed([(time + offset, offset.to_string())]))?;
    }
    wait_until_tiered(client, "t", RECORDS)?;
    let read = || anyhow::Ok(format!("{:?}", wait::until("a read", || client.committed("t", 0))?));
    said.extend([offsets("all tiered", "t")?, read()?]);
    client.delete_records("t", 0, 20)?;
    said.extend([offsets("some deleted", "t")?, read()?]);
    said.push(format!("below the start: {}", outcome(client.leader("t", 0)?.fetch("t", 0, 19).map(drop))));
    for (name, value) in [(ON.0, "false"), PAUSED, ("remote.log.delete.on.disable", "true"), (ON.0, "false")]
    {
        said.push(format!("{name}={value}: {}", outcome(client.set_config("t", name, Some(value)))));
    }
    wait::until("the remote records to go", || {
        anyhow::ensure!(client.offset_at("t", 0, EARLIEST)? == RECORDS);
        Ok(())
    })?;
    Ok(said)
}

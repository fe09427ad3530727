//! Upgrading, rolling back and finalizing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use serde_json::{Value, json};
use tailrace_tests::*;

use crate::storage::{segments, wait_for_copy};
use crate::stored;
use crate::timers::{Schedule, Timer};

fn finalize(cluster: &Cluster) -> Result<Ran> {
    tailrace(&format!("cluster finalize -o json -b {}", cluster[0].ports.kafka))
}

#[test]
fn an_older_folder_keeps_its_format_until_it_is_finalized() -> Result<()> {
    let mut cluster = stored::start_on(&workspace().join("tests/stored/0.5.0"))?;
    let compress =
        |cluster: &Cluster| cluster.client().set_config("history", "compression.type", Some("lz4"));
    assert!(format!("{:#}", compress(&cluster).unwrap_err()).contains("finalize the upgrade first"));
    for before in [4, 5] {
        cluster[0].kill()?;
        cluster.start()?;
        let formats: Value = serde_json::from_str(&finalize(&cluster)?.stdout)?;
        assert_eq!(formats, json!([{"before": before, "now": 5}]));
    }
    compress(&cluster)
}

#[test]
fn schedule_topics_wait_until_the_upgrade_is_finalized() -> Result<()> {
    let cluster = stored::start_on(&workspace().join("tests/stored/0.5.0"))?;
    let create = || Schedule::new(&cluster.client(), "timeouts");
    let refused = create().err().context("it was created")?;
    assert!(format!("{refused:#}").contains("finalize the upgrade first"), "{refused:#}");
    finalize(&cluster)?;
    let schedule = create()?;
    schedule.write([Timer::new("k", "due"), Timer::new("k", "distant").distant()])?;
    schedule.wait_for_counts([1, 1, 0])?;
    assert_eq!(schedule.values()?, ["due"]);
    Ok(())
}

fn roll(cluster: &mut Cluster, ids: &[i32], program: &Path) -> Result<()> {
    for &id in ids {
        cluster[id].terminate()?;
        cluster[id].program = program.into();
        cluster.start()?;
        cluster.client().wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    }
    Ok(())
}

/// Three running brokers of the earlier release, and their program.
fn earlier_cluster(settings: &[&str]) -> Result<(TestCluster, PathBuf)> {
    let old = PathBuf::from(std::env::var_os("TAILRACE_OLD_BIN").context("TAILRACE_OLD_BIN is not set")?);
    let mut cluster = TestCluster::plan(3, settings)?;
    cluster.brokers_mut().iter_mut().for_each(|broker| broker.program = old.clone());
    cluster.start()?;
    Ok((cluster, old))
}

#[test]
#[ignore = "needs an earlier broker; run `cargo xtask upgrade --from COMMIT`"]
fn a_folder_that_goes_in_the_middle_of_an_upgrade_stops_no_writer_and_is_refilled() -> Result<()> {
    let (mut cluster, _) = earlier_cluster(&["leader.imbalance.check.interval.seconds=1"])?;
    cluster.wait_for_voters()?;
    let controller = cluster.controller()?;
    let [new, other] = [1, 2].map(|step| (controller + step) % 3);
    let client = cluster.client();
    client.create(NewTopic::on("t", &[other, new, controller]))?;
    client.create(NewTopic::on("led", &[new, other, controller]))?;
    ["t", "led"].iter().try_for_each(|topic| client.append(topic, 0, Batch::of(["first"])).map(drop))?;
    roll(&mut cluster, &[new], program()?)?;
    let delete_folder = |broker: &Broker, topic| {
        anyhow::Ok(std::fs::remove_dir_all(
            segments(broker, topic)?[0].parent().context("it has no folder")?,
        )?)
    };

    // That controller hears of a follower's loss only from a start.
    delete_folder(&cluster[new], "t")?;
    wait::until("the follower to exit", || {
        cluster[new].process()?.has_exited().then_some(()).context("it runs")
    })?;
    assert!(cluster[new].wait_stopped().is_err());
    cluster.start()?;
    client.wait_for("t", "every replica to be in sync", Partition::is_whole)?;

    client.wait_for("led", "the upgraded broker to lead", |state| state.leader == new && state.is_whole())?;
    delete_folder(&cluster[new], "led")?;
    client.wait_for("led", "another leader", |state| [other, controller].contains(&state.leader))?;
    assert_eq!(client.append("led", 0, Batch::of(["next"]))?, 1);

    roll(&mut cluster, &[other, controller], program()?)?;
    client.wait_for("led", "every replica to be in sync", Partition::is_whole)?;
    assert_eq!(client.values("led", 0)?, ["first", "next"]);
    ["t", "led"].iter().try_for_each(|topic| wait_for_copy(&cluster[other], &cluster[new], topic))
}

#[test]
#[ignore = "needs an earlier broker; run `cargo xtask upgrade --from COMMIT`"]
fn a_running_cluster_is_upgraded_rolled_back_and_finalized() -> Result<()> {
    let (mut cluster, old) = earlier_cluster(&["log.cleaner.backoff.ms=100"])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 3).config("segment.bytes", "1048576"))?;
    let writer = Writer::new(&client.bootstrap(), "t", &[])?;
    writer.write(100_000)?;
    let witness = Witness::start(&client.bootstrap(), "t", 3, &[])?;
    witness.wait_for_progress(1)?;
    // Work for compaction, which the earlier release must be able to read.
    client.set_config("__consumer_offsets", "segment.ms", Some("200"))?;
    let roll = |cluster: &mut Cluster, ids: &[i32], program: &Path| {
        witness.wait_for_progress(writer.acknowledged())?;
        roll(cluster, ids, program)
    };
    let is_new_format = writer.during(|| {
        roll(&mut cluster, &[0, 1, 2], program()?)?;
        client.create(NewTopic::new("made-by-the-new", 1))?;
        client.append("made-by-the-new", 0, Batch::of(["written by the new"]))?;
        roll(&mut cluster, &[0, 1, 2], &old)?;
        client.append("made-by-the-new", 0, Batch::of(["written by the old"]))?;
        roll(&mut cluster, &[0], program()?)?;
        let too_early = finalize(&cluster)?.status;
        roll(&mut cluster, &[1, 2], program()?)?;
        let formats: Value = serde_json::from_str(&finalize(&cluster)?.stdout)?;
        let is_new_format = formats[0]["before"] != formats[0]["now"];
        assert_eq!(too_early, i32::from(is_new_format), "{formats}");
        println!("{formats}");
        Ok(is_new_format)
    })?;
    witness.wait_for_progress(writer.acknowledged())?;
    let stored = read_all(&client, "t")?;
    writer.written().check(&stored).and(witness.seen().check(&stored))?;
    assert_eq!(client.values("made-by-the-new", 0)?, ["written by the new", "written by the old"]);
    println!("{} records; the slowest write took {:.1?}", stored.len(), writer.take_longest_wait());

    // What the earlier release may have lacked.
    let (transactor, workers) = (Transactor::start(&client, "pay", &[])?, Workers::start(&client, "jobs")?);
    transactor.wait_for_progress()?;
    wait::until("a dead letter", || client.committed("dlq.jobs", 0)?.pop().context("there is none"))?;
    println!("{}\n{}", transactor.finish(&client)?, workers.finish()?);

    if !is_new_format {
        return roll(&mut cluster, &[2], &old);
    }
    cluster[2].terminate()?;
    cluster[2].program = old;
    let refused = cluster[2].command().output()?;
    let said = String::from_utf8(refused.stderr)?;
    assert!(refused.status.code() == Some(1) && said.contains("reads up to"), "{said}");
    Ok(())
}

#[test]
#[ignore = "needs an earlier broker; run `cargo xtask upgrade --from COMMIT`"]
fn dead_letters_keep_their_states_and_queues_their_losses_through_an_upgrade() -> Result<()> {
    use share::{ACCEPT, Consumer, REJECT};
    let (mut cluster, old) = earlier_cluster(&[])?;
    let (client, name) = (cluster.client(), "t");
    client.create(NewTopic::new("dlq.t", 1).config("errors.deadletterqueue.group.enable", "true"))?;
    let configs = [
        ("errors.deadletterqueue.topic.name", "dlq.t"),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    drop(crate::queues::queue(&client, name, &configs)?);
    // A restarted broker may take its partition back, which ends a session.
    let work = |verdict| {
        let mut values = Vec::new();
        wait::until("the queue to run empty", || {
            let mut consumer = Consumer::join(&client, name, "worker", name, 0)?;
            while client.queue_offsets(name)?.first().is_none_or(|(_, lag)| *lag != 0) {
                let records = consumer.fetch(200)?;
                consumer.settle_all(&records, verdict)?;
                values.extend(records.into_iter().filter_map(|it| it.value));
            }
            Ok(())
        })?;
        values.sort();
        anyhow::Ok(values)
    };
    let letters = |flags| {
        rows(&client, &format!("groups dead-letters t {flags}")).map(|it| columns(&it, &["value", "status"]))
    };
    client.append(name, 0, Batch::of(["a", "b", "c"]))?;
    work(REJECT)?;
    let resend = ["groups", "dead-letters", name, "--resend", "-n", "1", "-b", &client.bootstrap()];
    assert!(std::process::Command::new(&old).args(resend).output()?.status.success());
    assert_eq!(work(ACCEPT)?, ["a"]);

    roll(&mut cluster, &[0, 1, 2], program()?)?;
    client.append(name, 0, Batch::of(["d"]))?;
    work(REJECT)?;
    client.delete_records(name, 0, 2)?;
    fails(&client, "groups dead-letters t --resend", 1, "finalize the upgrade first")?;
    // The earlier release can still load all that was stored.
    roll(&mut cluster, &[0, 1, 2], &old)?;
    crate::queues::wait_for_offsets(&client, name, (4, 0))?;
    roll(&mut cluster, &[0, 1, 2], program()?)?;
    finalize(&cluster)?;

    assert_eq!(
        letters("--all")?,
        json!([["a", "resent"], ["b", "gone"], ["c", "waiting"], ["d", "waiting"]])
    );
    rows(&client, "groups rewind t --to-offset 3")?;
    assert_eq!(work(ACCEPT)?, ["d"]);
    assert_eq!(letters("--resend")?, json!([["b", "resent"], ["c", "resent"]]));
    assert_eq!((work(ACCEPT)?, letters("--resend")?), (vec!["b".into(), "c".into()], json!([])));
    crate::missed::wait_for_missed(&cluster[0], name, "expired", 0.0)
}

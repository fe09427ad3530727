//! Replicas that cannot be mended in place: they yield, and refill by themselves.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tailrace_tests::*;

use crate::administration::delete_records;
use crate::compaction::entry;
use crate::damage::{batches_on_disk, counted, flip_at, set_aside_bytes};
use crate::storage::{segments, wait_for_copy};

fn wait_for_refill(cluster: &Cluster, id: i32, topic: &str) -> Result<()> {
    wait::until("a refill", || {
        (counted(&cluster[id], "refills_total")? == 1.0).then_some(()).context("none")
    })?;
    cluster.client().wait_for(topic, "every replica to be in sync", Partition::is_whole)?;
    cluster[id].wait_ready()
}

/// Each has one batch.
fn create_with_three_segments(client: &Client, topic: &str) -> Result<()> {
    client.create(NewTopic::new(topic, 1).config("segment.bytes", "1048576"))?;
    (0..3).try_for_each(|_| client.append(topic, 0, Batch::of([vec![b'x'; 600_000]])).map(drop))
}

fn shorten(segment: &Path) -> std::io::Result<()> {
    File::options().write(true).open(segment)?.set_len(100)
}

#[test]
fn a_leader_whose_files_go_yields_and_refills() -> Result<()> {
    type Harm = fn(&[std::path::PathBuf]) -> std::io::Result<()>;
    let harms: [(&str, Harm); 5] = [
        ("folder", |segments| fs::remove_dir_all(segments[0].parent().unwrap())),
        ("closed", |segments| fs::remove_file(&segments[0])),
        ("active", |segments| fs::remove_file(&segments[1])),
        ("short-closed", |segments| shorten(&segments[0])),
        ("short-active", |segments| shorten(&segments[1])),
    ];
    let settings = ["tailrace.scrub.bytes.per.second=0", "auto.leader.rebalance.enable=false"];
    let cluster = TestCluster::running(3, &settings)?;
    let (client, values) = (cluster.client(), ["a", "b", "c"].map(|it| it.repeat(400_000)));
    for (topic, harm) in harms {
        client.create(NewTopic::on(topic, &[0, 1, 2]).config("segment.bytes", "1048576"))?;
        values.iter().try_for_each(|value| client.append(topic, 0, Batch::of([value])).map(drop))?;
        harm(&segments(&cluster[0], topic)?)?;
    }
    for (topic, _) in harms {
        client.wait_for(topic, "another leader", |state| state.leader > 0 && state.is_whole())?;
        assert_eq!(client.append(topic, 0, Batch::of(["next"]))?, 3);
        assert!(client.values(topic, 0)?[..3] == values, "{topic}");
        wait_for_copy(&cluster[1], &cluster[0], topic)?;
    }
    assert_eq!(counted(&cluster[0], "refills_total")?, 5.0);
    assert!(set_aside_bytes(&cluster[0])?.len() > 1_000_000, "what was left is kept");
    cluster[0].wait_ready()
}

#[test]
fn a_segment_that_is_shortened_under_load_stops_no_writer_and_loses_nothing() -> Result<()> {
    let cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]))?;
    let writer = Writer::new(&client.bootstrap(), "t", &[("linger.ms", "0")])?;
    writer.during(|| {
        for _ in 0..3 {
            writer.wait_for_progress()?;
            let leader = client.wait_for("t", "a whole partition", Partition::is_whole)?[0].leader;
            shorten(&wait::until("a segment", || segments(&cluster[leader], "t")?.pop().context("none"))?)?;
            writer.wait_for_progress()?;
            wait::until("all to be readable", || client.batches("t", 0))?;
            wait::until("the replica to be whole", || {
                let end = client.offset_at("t", 0, LATEST)?;
                writer.wait_for_progress()?;
                let stored = batches_on_disk(&cluster[leader], "t", 0)?;
                ensure!(
                    stored.last().is_some_and(|it| it.2.base_offset + it.2.count >= end),
                    "it has a hole"
                );
                Ok(())
            })?;
        }
        Ok(())
    })?;
    writer.written().check(&read_all(&client, "t")?)
}

#[test]
fn a_replica_without_a_whole_peer_keeps_its_log_and_serves_the_rest() -> Result<()> {
    let cluster = TestCluster::running(3, &["tailrace.scrub.bytes.per.second=1073741824"])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1, 2]).config("segment.bytes", "1048576"))?;
    (0..4).try_for_each(|_| client.append("t", 0, Batch::of([vec![b'x'; 600_000]])).map(drop))?;
    let files = Vec::from_iter(cluster.brokers().iter().map(|broker| segments(broker, "t")));
    for (number, files) in files.into_iter().enumerate() {
        shorten(&files?[number])?;
    }
    wait::until("all to be readable", || {
        ensure!(client.batches("t", 0)?.len() == 4, "some are missing");
        cluster.brokers().iter().try_for_each(|broker| {
            ensure!(batches_on_disk(broker, "t", 0)?.len() == 4, "broker {} lacks some", broker.id);
            Ok(())
        })
    })
}

#[test]
fn offsets_that_the_others_have_compacted_away_are_refilled() -> Result<()> {
    const OFFSETS: &str = "__consumer_offsets";
    let settings = ["offsets.topic.num.partitions=1", "leader.imbalance.check.interval.seconds=1"];
    let mut cluster = TestCluster::running(3, &settings)?;
    let commit = |cluster: &Cluster, offset| {
        let client = cluster.client();
        wait::until("a commit", || Group::find(&client, "g", "t")?.commit(&Membership::outsider(), 0, offset))
    };
    cluster.client().create(NewTopic::new("t", 1))?;
    (1..=3).try_for_each(|offset| commit(&cluster, offset))?;
    let victim = cluster.client().wait_for(OFFSETS, "a whole partition", Partition::is_whole)?[0].replicas[0];
    let (path, position, batch) = batches_on_disk(&cluster[victim], OFFSETS, 0)?.swap_remove(1);
    cluster[victim].terminate()?;
    flip_at(&path, position + batch.bytes.len() as u64 - 2, 1)?;

    cluster.client().set_config(OFFSETS, "segment.ms", Some("1"))?;
    cluster.client().set_config(OFFSETS, "min.cleanable.dirty.ratio", Some("0"))?;
    let is_compacted = |broker: &Broker| {
        let stored = batches_on_disk(broker, OFFSETS, 0)?;
        // The empty batch that stands for the gap may begin at the same offset.
        ensure!(stored.iter().all(|it| it.2.crc != batch.crc), "broker {} has it", broker.id);
        Ok(())
    };
    wait::until("the others to compact", || {
        commit(&cluster, 4)?;
        cluster.brokers().iter().filter(|broker| broker.id != victim).try_for_each(is_compacted)
    })?;
    cluster.start()?;
    wait_for_refill(&cluster, victim, OFFSETS)?;
    cluster.client().wait_for(OFFSETS, "the victim to lead", |state| state.leader == victim)?;
    let offsets = wait::until("the offsets", || Group::find(&cluster.client(), "g", "t")?.offsets())?;
    assert_eq!(offsets, [(0, 4)].into());
    commit(&cluster, 5)?;
    is_compacted(&cluster[victim])?;
    assert_eq!(counted(&cluster[victim], "unrepaired")?, 0.0);
    Ok(())
}

#[test]
fn a_leader_that_cannot_tell_a_follower_its_open_transactions_yields_and_refills() -> Result<()> {
    let mut cluster = TestCluster::running(3, &["transaction.state.log.num.partitions=1"])?;
    cluster.client().create(NewTopic::on("t", &[0, 1, 2]).config("segment.bytes", "1048576"))?;
    let mut session = Session::start(&cluster.client(), "id", Protocol::New, 600_000)?;
    cluster[2].terminate()?;
    (0..2)
        .try_for_each(|sequence| session.write("t", Batch::of([vec![b'x'; 600_000]]), sequence).map(drop))?;
    session.end(false)?;
    let client = cluster.client();
    delete_records(&client, "t", 1)?;
    let snapshot = wait::until("the first segment to go", || {
        let [only] = &segments(&cluster[0], "t")?[..] else { bail!("it is still there") };
        Some(only.with_extension("producers")).filter(|it| it.exists()).context("there is no snapshot")
    })?;
    flip_at(&snapshot, 20, 1)?;

    cluster.start()?;
    wait_for_refill(&cluster, 0, "t")?;
    client.append("t", 0, Batch::of(["next"]))?;
    [0, 2].into_iter().try_for_each(|id| wait_for_copy(&cluster[1], &cluster[id], "t"))
}

#[test]
fn a_compacted_log_that_shares_nothing_with_a_stale_leader_is_set_aside() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let topic = NewTopic::on("t", &[0, 1]).config("cleanup.policy", "compact");
    cluster.client().create(topic.config("unclean.leader.election.enable", "true"))?;
    for (leader, other, value) in [(0, 1, "the only copy"), (1, 0, "later")] {
        cluster[other].terminate()?;
        if cluster[leader].process().is_err() {
            cluster[leader].spawn()?;
            cluster[leader].wait_ready()?;
        }
        cluster.client().wait_for("t", "one replica in sync", |state| state.isr == [leader])?;
        assert_eq!(cluster.client().append("t", 0, entry("key", Some(value)))?, 0);
    }
    cluster.start()?;
    cluster.client().wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    assert_eq!(cluster.client().values("t", 0)?, ["later"]);
    assert!(set_aside_bytes(&cluster[0])?.windows(13).any(|bytes| bytes == b"the only copy"));
    Ok(())
}

#[test]
fn a_lone_replica_that_loses_its_checkpoint_or_a_segment_goes_on_at_its_offsets() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    let mut files = Vec::new();
    for topic in ["checkpoint", "segment"] {
        create_with_three_segments(&client, topic)?;
        files.push(segments(&cluster[0], topic)?.swap_remove(1));
    }
    cluster[0].terminate()?;
    flip_at(&files[0].with_file_name("checkpoint"), 30, 1)?;
    fs::remove_file(&files[1])?;
    cluster.start()?;
    for topic in ["checkpoint", "segment"] {
        assert_eq!(client.append(topic, 0, Batch::of(["next"]))?, 3);
    }
    assert_eq!(client.batches("checkpoint", 0)?.len(), 4);
    let read = |offset| client.leader("segment", 0)?.fetch("segment", 0, offset);
    assert_eq!(refusal(read(1)), kafka_protocol::ResponseError::KafkaStorageError);
    assert_eq!((read(0)?.len(), read(2)?.len()), (1, 2));
    Ok(())
}

#[test]
fn a_lone_replica_comes_back_without_its_newest_file_and_waits_for_its_folder() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    for topic in ["file", "folder"] {
        create_with_three_segments(&client, topic)?;
    }
    let folder = segments(&cluster[0], "folder")?[0].parent().context("it has none")?.to_owned();
    let elsewhere = cluster[0].data_dir.join("moved");
    fs::rename(&folder, &elsewhere)?;
    client.wait_for("folder", "no leader", |state| state.leader < 0)?;
    let epoch = client.wait_for("file", "a leader", Partition::is_whole)?[0].epoch;
    fs::remove_file(&segments(&cluster[0], "file")?[2])?;

    client.wait_for("file", "a new term", |state| state.leader == 0 && state.epoch > epoch)?;
    assert_eq!(client.append("file", 0, Batch::of(["next"]))?, 3);
    assert_eq!(client.batches("file", 0)?.len(), 4);
    client.wait_for("folder", "still no leader", |state| state.leader < 0)?;
    fs::rename(&elsewhere, &folder)?;
    client.wait_for("folder", "a leader", Partition::is_whole)?;
    assert_eq!(client.append("folder", 0, Batch::of(["next"]))?, 3);
    assert_eq!(client.batches("folder", 0)?.len(), 4);
    Ok(())
}

#[test]
fn a_lone_replica_writes_a_deleted_segment_again_while_it_has_it_open() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    create_with_three_segments(&client, "t")?;
    fs::remove_file(&segments(&cluster[0], "t")?[1])?;
    wait::until("a repair", || {
        (counted(&cluster[0], "repaired_total")? == 1.0).then_some(()).context("none")
    })?;
    cluster[0].terminate()?;
    cluster.start()?;
    assert_eq!(client.batches("t", 0)?.len(), 3);
    Ok(())
}

#[test]
fn a_leader_sets_aside_a_damaged_end_that_was_never_committed() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1]).config("min.insync.replicas", "2"))?;
    client.append("t", 0, Batch::of(["first"]))?;
    cluster[1].kill()?;
    cluster.client().wait_for("t", "the leader to be alone", |state| state.isr == [0])?;
    for value in ["damaged", "behind it"] {
        cluster.client().leader("t", 0)?.produce("t", 0, Acks::Leader, &Batch::of([value]))?;
    }
    let (path, position, batch) = batches_on_disk(&cluster[0], "t", 0)?.swap_remove(1);
    // In a new epoch, the follower counts as in sync only behind the damage.
    cluster[0].terminate()?;
    flip_at(&path, position + batch.bytes.len() as u64 - 2, 1)?;
    cluster.start()?;

    client.wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    assert_eq!(client.append("t", 0, Batch::of(["next"]))?, 1);
    assert_eq!(client.values("t", 0)?, ["first", "next"]);
    assert!(set_aside_bytes(&cluster[0])?.windows(9).any(|bytes| bytes == b"behind it"));
    Ok(())
}

#[test]
fn a_leader_keeps_what_follows_damage_if_the_others_may_have_lost_it() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    client.create(NewTopic::on("t", &[0, 1]).config("min.insync.replicas", "2"))?;
    ["first", "damaged", "last"]
        .iter()
        .try_for_each(|it| client.append("t", 0, Batch::of([it])).map(drop))?;
    let (path, position, batch) = batches_on_disk(&cluster[0], "t", 0)?.swap_remove(1);
    let others = segments(&cluster[1], "t")?.remove(0);
    cluster.kill_together(&[0, 1])?;
    flip_at(&path, position + batch.bytes.len() as u64 - 2, 1)?;
    fs::remove_dir_all(others.parent().context("it has no folder")?)?;
    [0, 1].into_iter().try_for_each(|id| cluster[id].spawn())?;

    let damage = |words: &str| tailrace(&format!("damage {words} -b {}", cluster[2].ports.kafka));
    wait::until("several rounds of repairs to fail", || {
        let log = fs::read_to_string(&cluster[0].log)?;
        let refusals = fs::read_to_string(&cluster[1].log)?.matches("refused the leader's batches").count();
        ensure!(log.contains("cannot repair the damage") && refusals > 6, "it has not");
        Ok(())
    })?;
    let ran = damage("drop t --partition 0 --yes")?;
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    client.wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    assert_eq!(client.append("t", 0, Batch::of(["next"]))?, 3);
    assert_eq!(client.leader("t", 0)?.fetch("t", 0, 2)?[0].values()?, ["last"]);
    Ok(())
}

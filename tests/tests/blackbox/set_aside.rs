//! Metadata that knows less than the logs: nothing is deleted, and `tailrace set-aside` brings it back.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::*;

use crate::storage::{segments, wait_for_start};

const SETTINGS: &[&str] = &["offsets.topic.num.partitions=2", "log.retention.check.interval.ms=50"];
const DAY_MS: i64 = 86_400_000;

/// The files of a broker's `quorum/`.
pub struct Backup(Vec<(PathBuf, Vec<u8>)>);

impl Backup {
    pub fn of(broker: &Broker) -> Result<Backup> {
        let files = fs::read_dir(broker.data_dir.join("quorum"))?.map(|entry| {
            let path = entry?.path();
            Ok((path.clone(), fs::read(path)?))
        });
        Ok(Backup(files.collect::<Result<_>>()?))
    }

    pub fn restore(&self, broker: &Broker) -> Result<()> {
        let dir = broker.data_dir.join("quorum");
        fs::remove_dir_all(&dir).and_then(|()| fs::create_dir(&dir))?;
        self.0.iter().try_for_each(|(path, bytes)| Ok(fs::write(path, bytes)?))
    }
}

/// Flips bits in the byte of the quorum's log that `choose` picks among those in use.
pub fn damage_quorum_log(broker: &Broker, mask: u8, choose: impl FnOnce(&[u8]) -> usize) -> Result<()> {
    let path = broker.data_dir.join("quorum/log");
    let mut bytes = fs::read(&path)?;
    let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let at = choose(&bytes[..used]);
    bytes[at] ^= mask;
    Ok(fs::write(path, bytes)?)
}

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

/// Kills the broker once its catalog, which it writes in the background, has this text.
pub fn kill_when_noted(broker: &mut Broker, text: &str) -> Result<()> {
    wait::until("the catalog", || {
        ensure!(find(&fs::read(broker.data_dir.join("logs/catalog"))?, text).is_some(), "it lacks {text}");
        Ok(())
    })?;
    broker.kill()
}

fn listed(client: &Client, names: &[&str]) -> Result<Value> {
    Ok(columns(&rows(client, "set-aside list")?, names))
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for file in fs::read_dir(from)? {
        let file = file?;
        fs::copy(file.path(), to.join(file.file_name()))?;
    }
    Ok(())
}

#[test]
fn an_older_quorum_loses_no_record_and_no_offset_of_a_later_topic() -> Result<()> {
    let mut cluster = TestCluster::running(1, SETTINGS)?;
    let (client, backup) = (cluster.client(), Backup::of(&cluster[0])?);
    client.create(NewTopic::new("orders", 3).config("max.message.bytes", "4096"))?;
    client.append("orders", 0, Batch::of(["a", "b"]))?;
    client.append("orders", 1, Batch::of(["c"]))?;
    Group::find(&client, "g", "orders")?.commit(&Membership::outsider(), 0, 1)?;
    kill_when_noted(&mut cluster[0], "__consumer_offsets")?;
    backup.restore(&cluster[0])?;
    cluster.start()?;

    // The internal topic returns by itself, and keeps the offsets of a topic that is merely unknown.
    client.wait_for("__consumer_offsets", "a leader", Partition::is_whole)?;
    let fields = ["topic", "partition", "start_offset", "end_offset", "reason"];
    let expected = json!([["orders", 0, 0, 2, "unknown"], ["orders", 1, 0, 1, "unknown"]]);
    assert_eq!(listed(&client, &fields)?, expected);
    assert_eq!(cluster[0].metric("tailrace_set_aside_entries")?, 2.0);
    assert!(cluster[0].metric("tailrace_set_aside_bytes")? > 100.0);
    fails(&client, "set-aside take-back ordres", 1, "no log of ordres")?;
    fails(&client, "set-aside take-back orders --config retention.ms=soon", 1, "retention.ms")?;
    assert_eq!(rows(&client, "set-aside take-back orders --dry-run")?.len(), 3);
    assert_eq!(listed(&client, &fields)?, expected);

    let taken = rows(&client, "set-aside take-back orders")?;
    assert_eq!(columns(&taken, &["partition", "end_offset"]), json!([[0, 2], [1, 1], [2, 0]]));
    assert!(rows(&client, "set-aside take-back orders")?.is_empty());
    assert_eq!(client.append("orders", 0, Batch::of(["d"]))?, 2);
    for _ in 0..2 {
        assert_eq!(client.values("orders", 0)?, ["a", "b", "d"]);
        assert_eq!(client.values("orders", 1)?, ["c"]);
        assert_eq!(
            wait::until("offsets", || Group::find(&client, "g", "orders")?.offsets())?,
            [(0, 1)].into()
        );
        cluster[0].kill()?;
        cluster.start()?;
    }
    assert_eq!(client.config("orders", "max.message.bytes")?, "4096");
    assert_eq!(client.config("orders", "retention.ms")?, "-1");
    assert_eq!(cluster[0].metric("tailrace_set_aside_entries")?, 0.0);
    Ok(())
}

#[test]
fn an_older_quorum_repeats_no_epoch_or_producer_id_and_shortens_no_retention() -> Result<()> {
    let mut cluster = TestCluster::running(1, SETTINGS)?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1).config("retention.ms", "1"))?;
    let backup = Backup::of(&cluster[0])?;
    for _ in 0..2 {
        cluster[0].terminate()?;
        cluster.start()?;
    }
    client.set_config("t", "retention.ms", Some(&(30 * DAY_MS).to_string()))?;
    client.grow("t", 2)?;
    client.append("t", 0, Batch::of(["old"]))?;
    client.append("t", 1, Batch::of(["grown"]))?;
    let epoch = client.partitions("t")?[0].epoch;
    kill_when_noted(&mut cluster[0], r#""partitions":2"#)?;
    backup.restore(&cluster[0])?;
    cluster.start()?;

    assert!(client.wait_for("t", "a leader", Partition::is_whole)?[0].epoch > epoch);
    assert_eq!(client.config("t", "retention.ms")?, (30 * DAY_MS).to_string());
    // Under the first producer's id, this would pass for a retry.
    assert_eq!(client.append("t", 0, Batch::of(["new"]))?, 1);
    assert_eq!(client.values("t", 0)?, ["old", "new"]);
    assert_eq!(columns(&rows(&client, "set-aside take-back t")?, &["partition"]), json!([[1]]));
    assert_eq!(client.values("t", 1)?, ["grown"]);
    Ok(())
}

#[test]
fn old_records_whose_append_times_a_crash_took_get_their_hour_after_a_take_back() -> Result<()> {
    let mut cluster = TestCluster::running(1, SETTINGS)?;
    let client = cluster.client();
    client.create(NewTopic::new("control", 1).config("retention.ms", "1"))?;
    let backup = Backup::of(&cluster[0])?;
    client.create(NewTopic::new("backfill", 1))?;
    client.append("backfill", 0, Batch::timed([(batch::now_ms() - 8 * DAY_MS, "old")]))?;
    let journal = segments(&cluster[0], "backfill")?[0].with_file_name("marks");
    kill_when_noted(&mut cluster[0], "backfill")?;
    fs::remove_file(journal)?;
    backup.restore(&cluster[0])?;
    cluster.start()?;

    rows(&client, &format!("set-aside take-back backfill --config retention.ms={DAY_MS}"))?;
    // The second is taken by a round of retention that began after the take-back.
    for _ in 0..2 {
        wait_for_start(&client, "control", client.append("control", 0, Batch::of(["brief"]))? + 1)?;
    }
    assert_eq!(client.values("backfill", 0)?, ["old"]);
    Ok(())
}

#[test]
fn a_flipped_bit_in_the_quorums_log_loses_nothing_and_worse_damage_no_record() -> Result<()> {
    let mut cluster = TestCluster::running(1, SETTINGS)?;
    let client = cluster.client();
    client.create(NewTopic::new("precious", 1))?;
    client.on_leader("precious", 0, |mut it| it.produce("precious", 0, Acks::All, &Batch::of(["kept"])))?;
    kill_when_noted(&mut cluster[0], "precious")?;
    damage_quorum_log(&cluster[0], 0x04, |bytes| bytes.len() - 40)?;
    cluster.start()?;
    assert_eq!(client.values("precious", 0)?, ["kept"]);
    assert_eq!(listed(&client, &["entry"])?, json!([]));

    cluster[0].kill()?;
    damage_quorum_log(&cluster[0], 0xff, |bytes| find(bytes, "precious").unwrap())?;
    cluster.start()?;
    assert_eq!(listed(&client, &["topic", "reason"])?, json!([[null, "quorum"], ["precious", "unknown"]]));
    rows(&client, "set-aside take-back precious")?;
    assert_eq!(client.values("precious", 0)?, ["kept"]);
    Ok(())
}

#[test]
fn of_three_copies_the_best_is_taken_back_and_the_rest_are_discarded() -> Result<()> {
    let mut cluster = TestCluster::running(3, SETTINGS)?;
    cluster.wait_for_voters()?;
    cluster.kill_together(&[0, 1, 2])?;
    let backups = cluster.brokers().iter().map(Backup::of).collect::<Result<Vec<_>>>()?;
    cluster.start()?;
    let client = cluster.client();
    client.create(NewTopic::on("orders", &[0, 1, 2]).config("min.insync.replicas", "1"))?;
    client.append("orders", 0, Batch::of(["everywhere"]))?;
    kill_when_noted(&mut cluster[0], "orders")?;
    cluster.client().append("orders", 0, Batch::of(["not on 0"]))?;
    [1, 2].into_iter().try_for_each(|id| kill_when_noted(&mut cluster[id], "orders"))?;
    backups.iter().zip(cluster.brokers()).try_for_each(|(backup, broker)| backup.restore(broker))?;
    cluster.start()?;
    // All but the most complete voter have joined anew, and kept their old metadata.
    cluster.brokers().iter().flat_map(crate::restores::former_disks).try_for_each(fs::remove_dir_all)?;
    cluster.wait_for_voters()?;
    assert_eq!(listed(&client, &["broker", "end_offset"])?, json!([[0, 1], [1, 2], [2, 2]]));

    cluster[1].terminate()?;
    fails(&cluster.client(), "set-aside take-back orders", 1, "broker 1 may hold the best copy")?;
    fails(&cluster.client(), "set-aside discard --all --broker 1 --yes", 1, "broker 1 does not answer")?;
    cluster.start()?;
    client.create(NewTopic::new("orders", 1))?;
    fails(&client, "set-aside take-back orders", 1, "--as")?;
    assert_eq!(rows(&client, "set-aside take-back orders --as saved")?.len(), 1);
    assert!(rows(&client, "set-aside take-back orders --as saved")?.is_empty());
    assert_eq!(client.wait_for("saved", "every replica", Partition::is_whole)?[0].isr, [0, 1, 2]);
    assert_eq!(client.values("saved", 0)?, ["everywhere", "not on 0"]);

    fails(&client, "set-aside discard --topic orders", 1, "give --yes")?;
    assert_eq!(rows(&client, "set-aside discard --topic orders --broker 0 --yes")?.len(), 1);
    assert!(rows(&client, "set-aside discard --all --broker 0 --yes")?.is_empty());
    fails(&client, "set-aside discard --all --broker 7 --yes", 1, "no broker 7")?;
    assert_eq!(rows(&client, "set-aside discard --all --yes")?.len(), 1);
    assert_eq!(listed(&client, &["entry"])?, json!([]));
    assert_eq!(client.values("saved", 0)?.len(), 2);
    Ok(())
}

/// Makes commits until brokers 0 and 1 have only snapshots of those with this text.
fn push_out_of_quorum_logs(cluster: &Cluster, text: &str) -> Result<()> {
    const GROUP_RESOURCE: i8 = 32;
    const COMMITS_PER_SNAPSHOT: i32 = 2000;
    let mut connection = cluster.client().connect()?;
    for ms in (0..COMMITS_PER_SNAPSHOT).map(|number| (50_000 + number).to_string()) {
        connection
            .call(1, &alter_request(GROUP_RESOURCE, "g", [("consumer.session.timeout.ms", Some(&*ms))]))?;
    }
    wait::until("the logs to be purged", || {
        [0, 1].into_iter().try_for_each(|id| {
            ensure!(find(&fs::read(cluster[id].data_dir.join("quorum/log"))?, text).is_none(), "one is not");
            Ok(())
        })
    })
}

#[test]
fn a_topic_deleted_while_a_broker_was_away_frees_its_disk_and_a_copied_folder_is_kept() -> Result<()> {
    let mut cluster = TestCluster::running(3, SETTINGS)?;
    cluster.wait_for_voters()?;
    let client = cluster.client();
    client.create(NewTopic::on("doomed", &[0, 1, 2]))?;
    client.append("doomed", 0, Batch::of(["copied"]))?;
    let log = segments(&cluster[2], "doomed")?[0].with_file_name("");
    cluster[2].terminate()?;
    let [stranger, on_old_disk] = [1, 2].map(|bits| tailrace_types::TopicId::from_random(bits << 100));
    let dir = cluster[2].data_dir.clone();
    copy_folder(&log, &dir.join(format!("logs/{stranger}-0")))?;
    copy_folder(&log, &dir.join(format!("set-aside/disk-old/logs/{on_old_disk}-0")))?;
    fs::write(dir.join("set-aside/notes.txt"), "mine")?;
    cluster.client().delete("doomed")?;
    push_out_of_quorum_logs(&cluster, "RemoveTopic")?;
    cluster.start()?;

    let expected = json!([[null, "replaced"], [null, "notes"], [1, "unknown"], [1, "replaced"]]);
    assert_eq!(listed(&client, &["end_offset", "reason"])?, expected);
    assert!(!log.exists());
    for (id, name) in [(stranger, "one"), (on_old_disk, "two")] {
        fails(&client, &format!("set-aside take-back {id}"), 1, "--as")?;
        rows(&client, &format!("set-aside take-back {id} --as {name}"))?;
        assert_eq!(client.values(name, 0)?, ["copied"]);
    }
    fails(&client, "set-aside discard ../logs --yes", 1, "no entry is called")?;
    assert_eq!(rows(&client, "set-aside discard notes.txt disk-old --yes")?.len(), 2);
    assert_eq!(fs::read_dir(dir.join("set-aside"))?.count(), 0);
    Ok(())
}

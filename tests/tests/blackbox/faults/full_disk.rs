//! A full disk. Kafka halts on one, and then cannot start because its recovery writes files.

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use tailrace_tests::*;

use super::stage::mount_volumes;
use crate::timers::{Schedule, Timer};

const VOLUME_BYTES: u64 = 64 << 20;
/// What a broker keeps back on a volume of that size.
const RESERVE_BYTES: usize = 8 << 20;
const BATCH_BYTES: usize = 600_000;
/// Enough to leave room beyond the reserve when they are deleted.
const DOOMED_BATCHES: usize = 25;

fn big_batch() -> Batch {
    Batch::of([vec![b'x'; BATCH_BYTES]])
}

/// A cluster on small volumes, with a topic to keep, one to delete and one for retention.
struct Scene {
    cluster: TestCluster,
    volumes: Vec<Volume>,
    client: Client,
}

impl Scene {
    fn set_up(brokers: usize) -> Result<Scene> {
        Sandbox::enter()?;
        let mut cluster = TestCluster::plan(brokers, &["offsets.topic.num.partitions=3"])?;
        let volumes = mount_volumes(&mut cluster, VOLUME_BYTES)?;
        cluster.start()?;
        let client = cluster.client();
        for topic in ["kept", "doomed", "aging"] {
            client.create(NewTopic::new(topic, 1).config("segment.bytes", "1048576"))?;
        }
        client.append("kept", 0, Batch::of(["before"]))?;
        for topic in ["doomed", "aging"] {
            (0..DOOMED_BATCHES).try_for_each(|_| client.append(topic, 0, big_batch()).map(drop))?;
        }
        let scene = Scene { cluster, volumes, client };
        scene.commit(1)?;
        Ok(scene)
    }

    /// Whether a write is refused, which must come with the right code and its cause.
    fn is_refused(&self) -> Result<bool> {
        let request = produce_request("aging", 0, Acks::All, &big_batch());
        let reply = self.client.leader("aging", 0)?.call(Connection::BY_NAME, &request)?;
        let answer = &reply.responses[0].partition_responses[0];
        if answer.error_code == ResponseError::KafkaStorageError.code() {
            let message = answer.error_message.as_ref().context("the refusal has no message")?;
            assert!(message.contains("is nearly full"), "the refusal says {message:?}");
            return Ok(true);
        }
        check(answer.error_code).map(|()| false)
    }

    fn check_free_bytes(&self, holds: impl Fn(usize) -> bool) -> Result<()> {
        self.cluster.brokers().iter().try_for_each(|broker| {
            let free = broker.metric("tailrace_disk_free_bytes")? as usize;
            ensure!(holds(free), "broker {} has {free} bytes free", broker.id);
            Ok(())
        })
    }

    /// A broker measures its room now and then, so a first refusal may be lifted.
    fn fill_by_writing(&self) -> Result<()> {
        wait::until("producers to fill the disks", || {
            while !self.is_refused()? {}
            self.check_free_bytes(|free| free < RESERVE_BYTES + BATCH_BYTES)
        })?;
        self.check_free_bytes(|free| free > RESERVE_BYTES / 2)
    }

    fn fill_from_outside(&self) -> Result<()> {
        self.volumes.iter().try_for_each(|volume| volume.fill(0))?;
        for broker in self.cluster.brokers() {
            wait::until("a broker to notice", || {
                (broker.metric("tailrace_disk_full")? == 1.0).then_some(()).context("it has not")
            })?;
        }
        assert!(wait::until("an answer", || self.is_refused())?);
        Ok(())
    }

    /// Writes must resume at `offset`.
    fn wait_for_room(&self, offset: i64) -> Result<()> {
        wait::until("room on every disk", || {
            self.check_free_bytes(|free| free >= DOOMED_BATCHES * BATCH_BYTES * 9 / 10)
        })?;
        assert_eq!(self.client.append("kept", 0, big_batch())?, offset);
        Ok(())
    }

    fn commit(&self, offset: i64) -> Result<()> {
        wait::until("a commit", || {
            Group::find(&self.client, "g", "kept")?.commit(&Membership::outsider(), 0, offset)
        })
    }

    fn check_reads(&self, committed: i64) -> Result<()> {
        assert_eq!(self.client.values("kept", 0)?[0], "before");
        assert!(self.client.batches("aging", 0)?.len() >= DOOMED_BATCHES);
        let offsets = wait::until("the offsets", || Group::find(&self.client, "g", "kept")?.offsets())?;
        assert_eq!(offsets, [(0, committed)].into());
        Ok(())
    }

    fn restart(&mut self, stop: fn(&mut Broker) -> Result<()>) -> Result<()> {
        self.cluster.brokers_mut().iter_mut().try_for_each(stop)?;
        self.cluster.start()
    }

    /// Deletes a topic and shortens a retention, each on a full disk, and each time writes resume.
    fn make_room_both_ways(&self, fill: impl Fn(&Scene) -> Result<()>) -> Result<()> {
        fill(self)?;
        self.client.delete("doomed")?;
        self.wait_for_room(1)?;

        fill(self)?;
        self.client.set_config("aging", "retention.bytes", Some("1048576"))?;
        wait::until("retention to take records", || {
            ensure!(self.client.offset_at("aging", 0, EARLIEST)? > 0, "the log starts at 0");
            Ok(())
        })?;
        self.wait_for_room(2)?;

        self.client.wait_for("kept", "every replica to be in sync", Partition::is_whole)?;
        assert_eq!(self.client.values("kept", 0)?.len(), 3);
        Ok(())
    }
}

#[test]
#[ignore = "needs Linux and root; run `cargo xtask faults`"]
fn a_disk_that_producers_fill_refuses_them_and_all_else_works() -> Result<()> {
    for brokers in [1, 3] {
        let mut scene = Scene::set_up(brokers)?;
        scene.fill_by_writing()?;
        for (offset, stop) in (2..).zip([Broker::terminate, Broker::kill]) {
            scene.commit(offset)?;
            scene.check_reads(offset)?;
            scene.restart(stop)?;
            scene.check_reads(offset)?;
            scene.fill_by_writing()?;
        }
        scene.make_room_both_ways(Scene::fill_by_writing)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs Linux and root; run `cargo xtask faults`"]
fn a_disk_without_one_free_byte_still_reads_restarts_and_deletes() -> Result<()> {
    for brokers in [1, 3] {
        let mut scene = Scene::set_up(brokers)?;
        for stop in [Broker::terminate, Broker::kill] {
            scene.fill_from_outside()?;
            scene.check_reads(1)?;
            scene.restart(stop)?;
            scene.check_reads(1)?;
        }
        scene.make_room_both_ways(Scene::fill_from_outside)?;
        scene.commit(2)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs Linux and root; run `cargo xtask faults`"]
fn timers_wait_for_a_full_target_and_a_full_shard_refuses_new_ones() -> Result<()> {
    Sandbox::enter()?;
    let mut cluster = TestCluster::plan(3, &[])?;
    let volumes = mount_volumes(&mut cluster, VOLUME_BYTES)?;
    cluster.start()?;
    let client = cluster.client();
    client.create(NewTopic::on("__tailrace_timers", &[1]))?;
    let schedule = Schedule::without_target(&client, NewTopic::on("later", &[0]))?;
    client.create(NewTopic::on(&schedule.target, &[2]))?;
    let fill = |id: i32, spare_bytes: usize| {
        let probe = format!("probe-{id}");
        client.create(NewTopic::on(&probe, &[id]))?;
        wait::until("the broker to notice", || {
            // Anew each time, since a batch that gets in takes from what is spare.
            volumes[id as usize].fill(spare_bytes as u64)?;
            let produced = client.leader(&probe, 0)?.produce(&probe, 0, Acks::All, &big_batch());
            produced.err().context("it has not")
        })
    };

    fill(2, RESERVE_BYTES / 2)?;
    schedule.write([Timer::new("a", "held")])?;
    schedule.wait_for_problem(1, "the disk of broker 2 is nearly full")?;
    volumes[2].make_room()?;
    schedule.wait_for_counts([0, 1, 0])?;

    // Questions still fit on this disk, and only the batch does not.
    fill(1, RESERVE_BYTES + BATCH_BYTES / 2)?;
    let batch = big_batch().sequenced(client.new_producer()?, 0);
    let request = produce_request("later", 0, Acks::All, &batch).with_timeout_ms(200);
    wait::until("a refusal that names the cause", || {
        let reply = client.leader("later", 0)?.call(Connection::BY_NAME, &request)?;
        let answer = &reply.responses[0].partition_responses[0];
        assert_ne!(answer.error_code, 0, "it was acknowledged");
        let names_it = answer.error_message.as_ref().is_some_and(|it| it.contains("the disk of broker 1"));
        ensure!(answer.error_code == ResponseError::NotEnoughReplicas.code() && names_it, "{answer:?}");
        Ok(())
    })?;
    volumes[1].make_room()?;
    client.on_leader("later", 0, |mut leader| leader.produce("later", 0, Acks::All, &batch))?;
    schedule.wait_for_counts([0, 2, 0])?;
    assert_eq!(Vec::from_iter(schedule.values()?.iter().map(String::len)), ["held".len(), BATCH_BYTES]);
    Ok(())
}

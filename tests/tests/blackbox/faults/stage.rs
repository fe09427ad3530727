//! Three brokers, each with a network namespace and a volume of its own: [`Stage`].

use std::fs;

use anyhow::{Result, ensure};
use tailrace_tests::*;

pub const BROKERS: i32 = 3;
pub const TOPIC: &str = "faults";
pub const TRANSACTED: &str = "transacted";
pub const QUEUED: &str = "queued";
pub const PARTITIONS: i32 = 6;
/// It leaves 349 connections for each of the two protocols, so that a new one has most of a second to speak in a flood.
pub const FILE_LIMIT: usize = 1792;

/// Short timeouts, so that a fault takes seconds.
const SETTINGS: &[&str] = &[
    "broker.session.timeout.ms=1200",
    "broker.heartbeat.interval.ms=150",
    "replica.lag.time.max.ms=1200",
    "leader.imbalance.check.interval.seconds=1",
    "log.cleaner.backoff.ms=200",
    "tailrace.scrub.bytes.per.second=134217728",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "tailrace.timers.topic.num.partitions=1",
    "tailrace.timers.topic.segment.bytes=1048576",
    "log.retention.check.interval.ms=2000",
];

pub struct Stage {
    pub cluster: Cluster,
    pub network: Network,
    pub volumes: Vec<Volume>,
}

/// Gives each broker of a planned cluster a volume.
pub fn mount_volumes(cluster: &mut Cluster, size_bytes: u64) -> Result<Vec<Volume>> {
    let mount = |broker: &mut Broker| {
        let volume = Volume::mount(Sandbox::enter()?, size_bytes)?;
        broker.data_dir = volume.data_dir();
        Ok(volume)
    };
    cluster.brokers_mut().iter_mut().map(mount).collect()
}

impl Stage {
    pub fn set_up(volume_bytes: u64) -> Result<Stage> {
        let network = Network::new(Sandbox::enter()?, BROKERS)?;
        let more = messages::SETTINGS.map(|(name, value)| format!("{name}={value}"));
        let settings = [SETTINGS, &more.each_ref().map(String::as_str)].concat();
        let mut cluster = Cluster::plan_at(program()?, &log_dir()?, network.ports(), &settings)?;
        cluster.use_rocketmq();
        println!("The brokers' logs are in {}", log_dir()?.display());
        let volumes = mount_volumes(&mut cluster, volume_bytes)?;
        cluster.brokers_mut().iter_mut().for_each(|broker| broker.file_limit = Some(FILE_LIMIT));
        cluster.start()?;
        cluster.client().create(NewTopic::new(TOPIC, PARTITIONS).config("segment.bytes", "1048576"))?;
        Ok(Stage { cluster, network, volumes })
    }

    /// The promise holds while few replicas lose data "before catching up", so no fault begins until
    /// all have: with the records, the coordinators' state and the metadata.
    pub fn wait_until_whole(&self) -> Result<()> {
        self.cluster.check_alive()?;
        for topic in [
            TOPIC,
            TRANSACTED,
            QUEUED,
            super::backfill::BACKFILLED,
            &Workers::letters(QUEUED),
            super::timers::SCHEDULE,
            super::timers::TARGET,
            messages::TOPIC,
            &messages::GROUPS[0].dead_letter_topic(),
            &messages::GROUPS[1].dead_letter_topic(),
            "__tailrace_timers",
            "__consumer_offsets",
            "__transaction_state",
        ] {
            self.cluster.client().wait_for(topic, "every replica to be in sync", Partition::is_whole)?;
        }
        self.cluster.wait_for_voters()
    }

    /// Waits until a broker both leads and follows, so that a fault meets it in both roles.
    pub fn wait_for_both_roles(&self, id: i32) -> Result<Vec<Partition>> {
        self.wait_as_seen_by(id, "the victim to lead and to follow", |partitions| {
            let leads = |partition: &Partition| partition.leader == id;
            partitions.iter().all(Partition::is_whole)
                && partitions.iter().any(leads)
                && !partitions.iter().all(leads)
        })
    }

    pub fn wait_as_seen_by(
        &self,
        id: i32,
        what: &str,
        holds: impl Fn(&[Partition]) -> bool,
    ) -> Result<Vec<Partition>> {
        wait::until(what, || {
            let partitions = self.view_of(id)?;
            ensure!(holds(&partitions), "broker {id} sees {partitions:?}");
            Ok(partitions)
        })
    }

    pub fn view_of(&self, id: i32) -> Result<Vec<Partition>> {
        Client::new([self.cluster[id].ports.kafka.as_str()]).partitions(TOPIC)
    }

    /// The volumes are small.
    pub fn discard_what_is_set_aside(&self) -> Result<()> {
        let has_some = |broker: &Broker| {
            fs::read_dir(broker.data_dir.join("set-aside")).is_ok_and(|mut it| it.next().is_some())
        };
        wait::until("what is set aside to be discarded", || {
            if self.cluster.brokers().iter().any(has_some) {
                rows(&self.cluster.client(), "set-aside discard --all --yes")?;
            }
            Ok(())
        })
    }

    /// A debug build survives the panic of a task.
    pub fn check_no_panics(&self) -> Result<()> {
        self.cluster.brokers().iter().try_for_each(|broker| {
            ensure!(
                !fs::read_to_string(&broker.log)?.contains("panicked at"),
                "broker {} panicked",
                broker.id
            );
            Ok(())
        })
    }
}

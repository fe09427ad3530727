//! Brokers that go away, for a restart or for good.

use super::*;
use crate::restart::{Outage, check};

#[test]
fn a_broker_is_forgotten_only_without_replicas_vote_and_process() {
    let (mut cluster, last) = (Cluster::with_partition(), BrokerId(2));
    cluster.votes.any = [DiskId(0), DiskId(2)].into();
    let release = || Command::SetLeaving(last, Some(Leaving::Released));
    cluster.drain(&[2]);
    assert_eq!(cluster.image.default_replication_factor(), 2);
    cluster.refuses(release(), "holds 1 replicas");
    let reassign = |to| Command::Reassign { partition: PARTITION, replicas: Some(ids(to)) };
    cluster.submit(reassign(&[0, 1])).unwrap();
    cluster.refuses(release(), "may still vote");
    cluster.votes.any.remove(&DiskId(2));
    cluster.refuses(Command::ForgetBroker(last), "must first be released");
    cluster.submit(release()).unwrap();

    cluster.start(2, true);
    cluster.refuses(reassign(&[0, 2]), "is leaving");
    cluster.refuses(Command::ForgetBroker(last), "and stop");
    let epoch = cluster.epoch(2);
    cluster.fence(2);
    cluster.submit(Command::ForgetBroker(last)).unwrap();
    cluster.start(2, false);
    assert!(cluster.epoch(2) > epoch && cluster.image.brokers[&last].takes_replicas());

    cluster.drain(&[1, 2]);
    cluster.refuses(Command::SetLeaving(BrokerId(0), Some(Leaving::Draining)), "the last that stays");
}

#[test]
fn a_restart_waits_for_the_quorum_and_for_each_partitions_minimum() {
    let mut cluster = Cluster::with_partition();
    cluster.votes.settled = [0, 1, 2].map(DiskId).into();
    let restart = || Command::CheckRestart(BrokerId(0));
    cluster.submit(restart()).unwrap();
    cluster.fence(2);
    cluster.refuses(restart(), "quorum");
    cluster.submit(Command::CheckRestart(BrokerId(2))).unwrap();
    cluster.start(2, true);
    cluster.refuses(restart(), "partition orders-0 needs 2 replicas in sync, and waits for broker 2");
}

#[test]
fn what_can_never_spare_a_broker_does_not_block_it() {
    let mut cluster = Cluster::of(2);
    cluster.create("lonely", Layout::Assigned(vec![ids(&[0])])).unwrap();
    cluster.configure("min.insync.replicas", "2").unwrap();
    cluster.create("paired", Layout::Assigned(vec![ids(&[0, 1])])).unwrap();
    let outage = |id| check(&cluster.image, &ids(&[0]), BrokerId(id)).unwrap();
    assert_eq!(outage(0), Outage { topics: vec!["lonely".into()], quorum: true });
    assert_eq!(outage(1), Outage::default());
}

//! Proofs of removal, and going on from metadata that has gone back.

use tailrace_settings::BrokerSettings;
use tailrace_types::{LeaderEpoch, ProducerId};

use super::*;
use crate::removals::MAX_REMOVALS;

#[test]
fn only_a_deletion_that_was_committed_is_proven_and_the_proofs_are_bounded() {
    let mut cluster = Cluster::with_partition();
    assert!(!Cluster::of(3).image.orders_removal(PARTITION, BrokerId(0), None));
    cluster.submit(Command::DeleteTopic(PARTITION.topic)).unwrap();
    let snapshot: Image = decode(&encode(&cluster.image)).unwrap();
    assert!(snapshot.orders_removal(PARTITION, BrokerId(0), Some(LeaderEpoch(9))));

    let mut image = snapshot;
    for id in (100..).take(MAX_REMOVALS).map(TopicId) {
        assert!(id.0 % 1000 > 0 || image.was_deleted(PARTITION.topic));
        image.replay(Record::Topic { id, name: "t".into(), configs: BTreeMap::new() }).unwrap();
        image.replay(Record::RemoveTopic(id)).unwrap();
    }
    assert!(!image.was_deleted(PARTITION.topic) && image.was_deleted(TopicId(100)));
}

#[test]
fn a_move_is_proven_only_to_its_broker_and_for_the_log_that_it_had_then() {
    let mut cluster = Cluster::with_partition();
    let before = cluster.partition().leader_epoch;
    cluster.submit(Command::Reassign { partition: PARTITION, replicas: Some(ids(&[0, 1])) }).unwrap();
    let orders = |id, broker, held_in| cluster.image.orders_removal(id, BrokerId(broker), Some(held_in));
    assert!(orders(PARTITION, 2, before));
    assert!(!orders(PARTITION, 1, before));
    assert!(!orders(PartitionId { index: 1, ..PARTITION }, 2, before));
    assert!(!orders(PARTITION, 2, cluster.partition().leader_epoch), "it was moved back since");
}

#[test]
fn an_image_contradicts_only_those_that_it_cannot_follow() {
    let changes: [fn(&mut Cluster); 4] = [
        |cluster| cluster.fence(0),
        |cluster| drop(cluster.configure("retention.ms", "5")),
        |cluster| drop(cluster.submit(Command::AllocateProducerIds)),
        |it| drop(it.submit(Command::AddPartitions { topic: PARTITION.topic, total: 2, assignments: None })),
    ];
    for change in changes {
        let (mut cluster, mut fork) = (Cluster::with_partition(), Cluster::with_partition());
        change(&mut cluster);
        assert!(!cluster.image.contradicts(&fork.image));
        (3..6).for_each(|id| fork.start(id, false));
        assert!(fork.image.version > cluster.image.version && fork.image.contradicts(&cluster.image));
    }
}

#[test]
fn outrunning_passes_every_epoch_and_producer_id_but_an_absurd_one() {
    let mut cluster = Cluster::with_partition();
    let epochs = [5000, 40, i32::MAX].map(|epoch| (PARTITION, LeaderEpoch(epoch))).into();
    cluster.submit(Command::Outrun { epochs, producer: Some(ProducerId(7_000_000_000)) }).unwrap();
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(6000));
    assert_eq!((cluster.partition().leader, cluster.partition().isr.len()), (Some(BrokerId(0)), 3));
    assert_eq!(cluster.image.next_producer_id, ProducerId(8_000_000_000));
}

#[test]
fn a_label_sets_again_only_what_keeps_more() {
    let cluster = Cluster::with_partition();
    let settings = |pairs: &[(&str, &str)]| {
        BrokerSettings::default().topic(&pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect())
    };
    let changes = |then, now| {
        let label = Label::of(&cluster.image, cluster.image.topic(PARTITION.topic).unwrap(), &settings(then));
        let changes = label.changes_to_keep(&settings(now), label.revision).into_iter();
        Vec::from_iter(changes.map(|(name, value)| format!("{name}={}", value.unwrap())))
    };
    assert_eq!(changes(&[("retention.ms", "-1")], &[]), ["retention.ms=-1"]);
    assert_eq!(changes(&[("retention.ms", "5")], &[("retention.bytes", "9")]), ["retention.bytes=-1"]);
    assert_eq!(changes(&[("cleanup.policy", "compact")], &[]), ["cleanup.policy=compact"]);
    assert!(changes(&[], &[("retention.ms", "-1")]).is_empty());
    assert_eq!(
        changes(&[], &[("cleanup.policy", "compact")]),
        ["cleanup.policy=delete", "retention.bytes=-1", "retention.ms=-1"]
    );
    assert!(changes(&[("cleanup.policy", "compact,delete")], &[("cleanup.policy", "compact")]).is_empty());
    assert_eq!(changes(&[], &[("cleanup.policy", "compact,delete")]), ["cleanup.policy=delete"]);

    let topic = cluster.image.topic(PARTITION.topic).unwrap();
    let mut label = Label::of(&cluster.image, topic, &settings(&[("cleanup.policy", "compact")]));
    label.revision = 5;
    assert_eq!([4, 5, 6].map(|revision| label.changes_to_keep(&settings(&[]), revision).len()), [1, 1, 0]);
}

#[test]
fn a_log_that_is_taken_back_leads_alone_and_a_repeat_changes_nothing() {
    let mut cluster = Cluster::of(3);
    let holder = Holder { broker: BrokerId(2), run: cluster.epoch(2), leader_epoch: LeaderEpoch(1007) };
    let order = TakeBack {
        id: PARTITION.topic,
        name: "orders".into(),
        configs: BTreeMap::new(),
        partitions: 2,
        replicas: 5,
        logs: [(0, holder)].into(),
        last_producer: Some(ProducerId(12)),
    };
    let stale = Holder { run: cluster.epoch(1), ..holder };
    cluster.refuses(Command::TakeBack(TakeBack { logs: [(0, stale)].into(), ..order.clone() }), "not live");
    cluster.submit(Command::TakeBack(order.clone())).unwrap();
    let state = cluster.partition();
    assert_eq!((&state.replicas, &state.isr), (&ids(&[2, 0, 1]), &ids(&[2])));
    assert_eq!(state.leader_epoch, holder.leader_epoch);
    assert!(cluster.image.next_producer_id > ProducerId(12));

    let version = cluster.image.version;
    cluster.submit(Command::TakeBack(order.clone())).unwrap();
    assert_eq!(cluster.image.version, version);
    cluster.submit(Command::DeleteTopic(order.id)).unwrap();
    cluster.refuses(Command::TakeBack(order), "another topic");
}

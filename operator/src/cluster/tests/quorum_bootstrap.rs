//! Bootstrapping, joining and racks.

use tailrace_metadata::Command;

use super::*;
use crate::cluster::quorum_bootstrap::Order;

const OTHER: ClusterId = ClusterId(9 << 64);

#[test]
fn a_cluster_is_founded_only_when_every_broker_answers_blank() {
    let mut world = World::started(json!({}));
    assert_eq!(world.plan().quorum_bootstrap.orders, [Order::Bootstrap(vec![blank(0), blank(1), blank(2)])]);

    world.observed.identities.insert(BrokerId(1), Err("connection refused".into()));
    assert_eq!(world.plan().quorum_bootstrap.orders, []);
    world.expect("Ready", "False", "WaitingForBrokers", "demo-1 (connection refused)");
    world.observed.identities.remove(&BrokerId(1));
    assert_eq!(world.plan().quorum_bootstrap.orders, []);
}

#[test]
fn an_interrupted_founding_is_recorded_and_completed() {
    let mut world = World::started(json!({}));
    world.set_disk(0, Some(ID));
    let offer = |id| Order::Offer(BrokerId(id), founding(ID));
    assert_eq!(world.plan().quorum_bootstrap.orders, [Order::Record(BrokerId(0), ID), offer(1), offer(2)]);
    assert_eq!(world.status().cluster_id, Some(ID.into()));
}

#[test]
fn either_record_alone_prevents_a_second_founding() {
    let forgetful: [fn(&mut World); 2] =
        [|world| world.cluster.status = None, |world| world.observed.claims.clear()];
    for forget in forgetful {
        let mut world = World::running(json!({}));
        (0..3).for_each(|id| world.set_disk(id, None));
        forget(&mut world);
        assert_eq!(world.plan().quorum_bootstrap.orders, []);
        world.expect("Ready", "False", "DisksBlank", &ID.to_string());
    }
}

#[test]
fn a_wiped_broker_waits_for_a_member_and_then_joins() {
    let mut world = World::running(json!({}));
    world.set_disk(0, None);
    world.observed.identities.retain(|id, _| id.0 == 0);
    assert_eq!(world.plan().quorum_bootstrap.orders, []);
    world.set_disk(2, Some(ID));
    assert_eq!(world.plan().quorum_bootstrap.orders, [Order::Offer(BrokerId(0), founding(ID))]);
}

#[test]
fn another_clusters_disk_is_named_and_its_founding_is_never_passed_on() {
    let mut world = World::running(json!({}));
    world.set_disk(0, Some(OTHER));
    world.set_disk(1, None);
    assert_eq!(world.plan().quorum_bootstrap.orders, [Order::Offer(BrokerId(1), founding(ID))]);
    world.expect("Ready", "False", "ForeignDisk", "data-demo-0");

    world.cluster.status = None;
    world.observed.claims.clear();
    assert_eq!(world.plan().quorum_bootstrap.orders, []);
    assert_eq!(world.status().cluster_id, None);
}

#[test]
fn records_that_disagree_stop_everything() {
    let mut world = World::running(json!({}));
    world.set_disk(1, None);
    world.observed.claims.get_mut(&BrokerId(2)).unwrap().cluster_id = Some(OTHER.into());
    assert_eq!(world.plan().quorum_bootstrap.orders, []);
    world.expect("Ready", "False", "ClusterIdConflict", &OTHER.to_string());
}

#[test]
fn racks_follow_nodes_and_none_counts() {
    let mut world = World::running(json!({}));
    let mut brokers = Brokers::default();
    (0..3).for_each(|id| brokers.start(id, Rack::Awaited));
    world.observed.last_poll = Some(Ok(brokers.metadata()));
    world.pod(1).node = Some(Host::default());
    world.pod(2).node = None;
    let commands = world.plan().commands;
    let set = |id, rack: Option<&str>| Command::SetRack { broker: BrokerId(id), rack: rack.map(Into::into) };
    assert_eq!(commands, [set(0, Some("zone-0")), set(1, None)]);

    for command in &commands {
        brokers.submit(command).unwrap();
    }
    world.observed.last_poll = Some(Ok(brokers.metadata()));
    assert_eq!(world.plan().commands, []);
    world.expect("Ready", "False", "WaitingForBrokers", "demo-2 (its rack is not known)");
}

#[test]
fn an_order_to_recover_the_quorum_holds_only_until_there_is_a_controller() {
    let mut world = World::running(json!({}));
    let recovers = |world: &mut World| {
        world.observed.last_poll = Some(Err("no answer".into()));
        world.plan().recovers_quorum
    };
    assert!(!recovers(&mut world));
    world.annotate("recover-quorum", "1");
    assert!(recovers(&mut world));
    world.look();
    world.settle();
    assert!(!recovers(&mut world));
}

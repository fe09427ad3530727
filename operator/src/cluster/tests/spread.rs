//! Brokers that share a node or a rack.

use k8s_openapi::jiff::SignedDuration;
use tailrace_metadata::Command;

use super::*;
use crate::cluster::scheduling::Destination;

impl World {
    fn share_a_node(&mut self) {
        self.pod(2).node = self.pod(1).node.clone();
        (0..3).for_each(|id| self.claim(id).is_made_on_demand = true);
    }

    fn free(&mut self, node: &str, takes_volume: bool) {
        let destinations = vec![Destination { node: node.into(), takes_volume }];
        self.observed.destinations = [1, 2].map(|id| (BrokerId(id), destinations.clone())).into();
    }
}

fn crowded(spec: Value, replicas: i16) -> World {
    let mut world = World::running(spec);
    world.brokers.create("orders", 3, replicas);
    world.share_a_node();
    // The change of rack moves replicas.
    world.settle();
    world.catch_up();
    world.settle();
    world
}

#[test]
fn a_shared_node_is_reported_and_left_once_another_is_free() {
    for (takes_volume, expected) in [(true, &["Evict 2"][..]), (false, &["discard 2", "Delete 2!"])] {
        let mut world = crowded(json!({}), 3);
        world.expect("Spread", "False", "SharedNode", "demo-1, demo-2 share node node-1");
        world.expect("Ready", "True", "Running", "");
        world.free("node-2", takes_volume);
        assert_eq!(world.settle(), expected);
        world.start_broker(2);
        world.catch_up();
        world.settle();
        world.expect("Spread", "True", "Apart", "");
        assert_eq!(world.status().spread_attempt, None);
    }
}

#[test]
fn no_volume_goes_unasked_unless_two_copies_stay_and_all_is_well() {
    let held = |mut world: World, phrase| {
        world.free("node-2", false);
        assert_eq!(world.settle(), NOTHING);
        world.expect("Spread", "False", "SharedNode", phrase);
    };
    held(crowded(json!({}), 2), "fewer than 2 other replicas");
    held(crowded(json!({"autoSpread": false}), 3), "autoSpread is false");
    let mut lagging = crowded(json!({}), 3);
    lagging.brokers.fence(0);
    lagging.start_broker(0);
    held(lagging, "at rest");
    let mut strict = crowded(json!({}), 3);
    let (topic, changes) =
        (strict.brokers.create("strict", 1, 3), [("min.insync.replicas".into(), Some("3".into()))].into());
    strict.brokers.submit(&Command::AlterTopicConfigs { topic, changes, replace: false }).unwrap();
    strict.look();
    held(strict, "no writes meanwhile: strict");
    let mut by_hand = crowded(json!({}), 3);
    (0..3).for_each(|id| by_hand.claim(id).is_made_on_demand = false);
    held(by_hand, "annotate claim data-demo-2");
}

#[test]
fn a_move_that_ends_where_it_began_is_not_repeated_for_the_same_nodes() {
    let mut world = crowded(json!({}), 3);
    world.free("node-2", true);
    assert_eq!(world.settle(), ["Evict 2"]);
    world.start_broker(2);
    world.share_a_node();
    world.catch_up();
    world.now += SignedDuration::from_hours(2);
    world.observed.destinations.clear();
    world.settle();
    world.free("node-2", true);
    assert_eq!(world.settle(), NOTHING);
    world.expect("Spread", "False", "SharedNode", "did not take a free node");
    world.free("node-3", true);
    assert_eq!(world.settle(), ["Evict 2"]);
}

#[test]
fn a_volume_that_the_operator_has_discarded_stays_while_only_one_other_copy_is_left() {
    let mut world = crowded(json!({}), 3);
    world.free("node-2", false);
    assert_eq!(world.apply(), ["discard 2"]);
    world.brokers.create("pair", 3, 2);
    world.look();
    assert_eq!(world.settle(), ["PodDisruptionBudget demo"]);
    world.expect("Applied", "False", "VolumeNeeded", "fewer than 2");
}

#[test]
fn a_shared_rack_counts_unless_there_is_no_other() {
    let mut world = World::running(json!({}));
    let mut move_to_zone_1 = |id| {
        world.pod(id).node.as_mut().unwrap().rack = Some("zone-1".into());
        world.settle();
        find(&world.status().conditions, "Spread").unwrap().reason.clone()
    };
    assert_eq!([move_to_zone_1(2), move_to_zone_1(0)], ["SharedRack", "Apart"]);
    world.free("node-9", true);
    world.expect("Spread", "False", "SharedRack", "rack zone-1");
}

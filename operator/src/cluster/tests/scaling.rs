//! Brokers that come and go, and the moves that follow.

use tailrace_metadata::{Command, internal};

use super::*;

impl World {
    fn with_five_brokers() -> World {
        let mut world = World::running(json!({}));
        world.brokers.create("orders", 10, 3);
        world.edit(json!({"brokers": 5}));
        world.settle();
        (3..5).for_each(|id| world.start_broker(id));
        world.settle();
        world
    }

    fn finish_moves(&mut self) -> Vec<String> {
        let mut done = self.settle();
        while self.status().moves.is_some() {
            self.catch_up();
            done.extend(self.settle());
        }
        done
    }

    fn replicas(&self) -> Vec<usize> {
        let image = &self.brokers.image;
        image.brokers.keys().map(|id| image.replicas_on(*id)).collect()
    }
}

#[test]
fn scaling_up_leaves_the_template_alone() {
    let mut world = World::running(json!({}));
    let template = world.stateful_set()["spec"]["template"].clone();
    world.edit(json!({"brokers": 4}));
    assert_eq!(world.apply(), ["Service demo-3", "StatefulSet demo"]);
    assert_eq!(world.stateful_set()["spec"]["template"], template);
    world.expect("Ready", "False", "WaitingForBrokers", "demo-3 (no pod");
    world.expect("Available", "True", "Serving", "");
}

#[test]
fn brokers_that_never_joined_go_once_the_controller_confirms_it() {
    let mut world = World::running(json!({}));
    world.edit(json!({"brokers": 4}));
    world.apply();
    world.edit(json!({}));
    let last_poll = world.observed.last_poll.replace(Err("no answer".into()));
    assert_eq!(world.apply(), NOTHING);
    world.observed.last_poll = last_poll;
    assert_eq!(world.apply(), ["delete demo-3", "StatefulSet demo"]);
}

#[test]
fn new_brokers_get_replicas_once_and_a_placement_by_hand_then_stays() {
    let mut world = World::with_five_brokers();
    world.expect("Ready", "False", "WaitingForMoves", "partitions are moving");
    assert!(world.status().moves.unwrap().partitions[0].starts_with("orders-"));
    // As after a restart of the operator that lost the status.
    world.cluster.status = None;
    world.finish_moves();
    assert_eq!(world.replicas(), [5, 5, 10, 5, 5]);
    world.expect("Ready", "True", "Running", "5 of 5");

    for (partition, _) in world.brokers.image.clone().partitions() {
        let replicas = Some([0, 1, 2].map(BrokerId).into());
        world.brokers.submit(&Command::Reassign { partition, replicas }).unwrap();
    }
    world.catch_up();
    world.finish_moves();
    assert_eq!(world.replicas(), [10, 10, 10, 0, 0]);
    world.annotate("rebalance", "again");
    world.finish_moves();
    assert_eq!(world.replicas(), [5, 5, 10, 5, 5]);
}

#[test]
fn moves_are_cancelled_and_taken_up_again() {
    let mut world = World::with_five_brokers();
    world.edit(json!({"brokers": 5, "moves": {"cancel": true}}));
    world.settle();
    assert_eq!(world.replicas(), [10, 10, 10, 0, 0]);
    world.expect("Ready", "False", "MovesCancelled", "spec.moves.cancel");
    world.edit(json!({"brokers": 5, "moves": {"maxPartitions": 2}}));
    world.settle();
    assert_eq!(world.status().moves.unwrap().active, 2);
}

#[test]
fn a_pod_goes_only_after_its_broker_is_drained_and_released() {
    let mut world = World::with_five_brokers();
    world.finish_moves();
    world.edit(json!({"brokers": 3}));
    assert_eq!(world.settle(), NOTHING);
    world.expect("Ready", "False", "WaitingForDrain", "demo-3 holds 5 replicas");

    // A change of mind cancels what was under way.
    world.edit(json!({"brokers": 5}));
    world.settle();
    assert_eq!(world.replicas(), [5, 5, 10, 5, 5]);

    world.edit(json!({"brokers": 3}));
    assert_eq!((world.finish_moves(), world.plan().size), (vec!["StatefulSet demo".into()], 3));
    (3..5).for_each(|id| world.stop_broker(id));
    assert_eq!(world.settle(), ["delete demo-3", "delete demo-4", "unmark 3", "unmark 4"]);
    assert_eq!(world.replicas(), [10; 3]);
    world.expect("Ready", "True", "Running", "3 of 3");
}

#[test]
fn no_broker_goes_while_a_topic_needs_it_or_nobody_can_tell() {
    let mut world = World::running(json!({}));
    let orders = world.brokers.create("orders", 1, 3);
    world.brokers.create(internal::OFFSETS.name, 2, 3);
    world.edit(json!({"brokers": 1}));
    world.look();
    assert_eq!((world.settle().len(), world.replicas()), (0, vec![3; 3]));
    world.expect("Ready", "False", "TopicsNeedBrokers", "hold: orders (3).");

    // The Cluster is deleted and applied again, and only the claims are left.
    let observed = Observed { claims: world.observed.claims.clone(), ..Observed::default() };
    assert_eq!(World { observed, ..World::new(json!({"brokers": 1})) }.plan().size, 3);

    world.observed.asked_replicas.insert(orders, 1);
    world.finish_moves();
    assert_eq!((world.replicas(), world.plan().size), (vec![3, 0, 0], 1));
    world.expect("Replicated", "False", "SingleReplicas", "__consumer_offsets, orders");
}

#[test]
fn the_timers_topic_gets_three_replicas_or_as_many_as_its_setting_says() {
    for (config, replicas) in [(json!({}), 3), (json!({"tailrace.timers.topic.replication.factor": 2}), 2)] {
        let mut world = World::running(json!({"config": config}));
        let timers = world.brokers.create(internal::TIMERS.name, 2, 1);
        world.look();
        world.finish_moves();
        assert_eq!(world.brokers.image.topic(timers).unwrap().replication_factor(), replicas);
    }
}

//! Restarts: their order, what they wait for, and finalizing an upgrade.

use k8s_openapi::jiff::SignedDuration;

use super::*;

fn with_a_new_image() -> World {
    let mut world = World::running(json!({}));
    world.brokers.create("orders", 3, 3);
    world.look();
    world.edit(json!({"image": "tailrace:next"}));
    assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2"]);
    world
}

#[test]
fn each_restart_waits_for_the_last_to_be_in_sync_and_the_controller_is_last() {
    let mut world = with_a_new_image();
    world.expect("Applied", "False", "WaitingForRestart", "waiting for demo-2");
    for (back, next) in [(2, "Evict 1"), (1, "Evict 0")] {
        world.start_broker(back);
        assert_eq!(world.settle(), NOTHING);
        world.expect("Applied", "False", "WaitingForRestart", "partition orders-0 needs 2");
        world.catch_up();
        assert_eq!(world.settle(), [next]);
    }
    world.start_broker(0);
    world.expect("Ready", "True", "Running", "");
}

#[test]
fn a_bad_image_stops_after_one_pod_and_its_revert_heals() {
    let mut world = with_a_new_image();
    world.start_pod(2);
    (world.pod(2).running_since, world.pod(2).trouble) = (None, Some("ImagePullBackOff".into()));
    assert_eq!(world.settle(), NOTHING);
    world.expect("Ready", "False", "WaitingForBrokers", "demo-2 (ImagePullBackOff)");
    world.pod(1).running_since = None;
    assert_eq!(world.settle(), NOTHING, "a second pod would get the bad image");
    world.pod(1).running_since = Some(NOW);
    world.edit(json!({}));
    assert_eq!(world.settle(), ["StatefulSet demo", "Delete 2"]);
    world.start_broker(2);
    assert_eq!(world.settle(), NOTHING);
}

#[test]
fn a_broker_that_recovers_its_logs_is_not_interrupted() {
    let mut world = with_a_new_image();
    world.start_pod(2);
    world.pod(2).running_since = Some(NOW - SignedDuration::from_hours(1));
    world.brokers.down_for = SignedDuration::from_hours(1);
    assert_eq!(world.settle(), NOTHING);

    // With an earlier spec it gets time too, though not for ever.
    world.edit(json!({}));
    world.pod(2).running_since = Some(NOW);
    assert_eq!(world.settle(), ["StatefulSet demo"]);
    world.pod(2).running_since = Some(NOW - SignedDuration::from_hours(1));
    world.observed.identities.insert(BrokerId(2), Ok(Identity { is_opening_logs: true, ..blank(2) }));
    assert_eq!(world.apply(), NOTHING);
    world.set_disk(2, Some(ID));
    assert_eq!(world.settle(), ["Delete 2"]);
}

#[test]
fn a_broker_that_lags_or_is_fenced_goes_first() {
    for (is_live, expected) in [(true, "Evict 1"), (false, "Delete 1")] {
        let mut world = World::running(json!({}));
        world.brokers.create("orders", 3, 3);
        world.brokers.fence(1);
        world.brokers.down_for = SignedDuration::from_hours(1);
        if is_live {
            world.start_broker(1);
        }
        world.look();
        world.pod(1).running_since = Some(NOW - SignedDuration::from_hours(1));
        world.edit(json!({"image": "tailrace:next"}));
        assert_eq!(world.settle(), ["StatefulSet demo", expected]);
    }
}

#[test]
fn a_restart_and_a_volumes_replacement_never_coincide() {
    let mut world = World::running(json!({}));
    world.edit(json!({"image": "tailrace:next"}));
    assert_eq!(world.apply(), ["StatefulSet demo"]);
    world.claim(1).replace = Some("true".into());
    world.pod(2).leaving = true;
    assert_eq!(world.apply(), NOTHING);
    world.pod(2).leaving = false;
    assert_eq!(world.settle(), ["discard 1", "Delete 1!"]);
}

#[test]
fn pods_that_work_but_are_never_ready_go_one_at_a_time() {
    let mut world = World::running(json!({}));
    (0..3).for_each(|id| world.pod(id).ready = false);
    world.edit(json!({"image": "tailrace:next"}));
    assert_eq!(world.settle(), ["StatefulSet demo", "Delete 2"]);
}

#[test]
fn an_annotation_restarts_once_and_a_topic_without_a_spare_replica_only_warns() {
    let mut world = World::running(json!({}));
    world.brokers.create("lonely", 3, 1);
    world.annotate("restart", "now");
    assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2!"]);
    (0..3).for_each(|id| world.start_broker(id));
    world.cluster.annotations_mut().clear();
    assert_eq!(world.settle(), NOTHING);
}

#[test]
fn an_upgrade_is_finalized_only_on_request_and_once_every_broker_has_it() {
    let mut world = World::started(json!({"format": 5}));
    world.brokers.old_format = Some(4);
    (0..3).for_each(|id| world.start_broker(id));
    world.brokers.old_format = None;
    (0..2).for_each(|id| world.start_broker(id));
    world.settle();
    world.expect("Ready", "False", "WaitingForUpgrade", "read up to 4");

    world.edit(json!({}));
    world.start_broker(2);
    world.settle();
    world.expect("Finalized", "False", "CanRollBack", "spec.format to 5");
    world.edit(json!({"format": 5}));
    world.settle();
    assert_eq!(world.status().format, Some(5));
}

#[test]
fn patience_counts_from_when_a_broker_was_last_live() {
    let mut world = World::running(json!({}));
    world.pod(1).running_since = Some(NOW - SignedDuration::from_hours(1));
    world.brokers.fence(1);
    world.look();
    world.edit(json!({"image": "tailrace:next"}));
    assert_eq!(world.settle(), ["StatefulSet demo"]);
    world.expect("Applied", "False", "WaitingForRestart", "waiting for demo-1");

    world.observed.last_poll = Some(Err("an election".into()));
    (world.pod(1).ready, world.pod(1).unready_since) = (false, Some(NOW));
    assert_eq!(world.apply(), NOTHING);
    world.now += SignedDuration::from_mins(3);
    assert_eq!(world.apply(), ["Delete 1"]);
}

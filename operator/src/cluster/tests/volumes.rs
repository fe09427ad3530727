//! Growing and replacing volumes.

use super::*;

#[test]
fn volumes_grow_with_no_restart_and_later_ones_start_large() {
    let mut world = World::running(json!({}));
    world.edit(json!({"storage": {"size": "1.5Ti"}}));
    assert_eq!(world.settle(), ["orphan", "grow 0", "grow 1", "grow 2", "StatefulSet demo"]);
    assert!(world.stateful_set()["spec"]["volumeClaimTemplates"].to_string().contains("1.5Ti"));
    world.expect("Ready", "False", "WaitingForResize", "data-demo-0 (10Gi)");
    (0..3).for_each(|id| world.claim(id).capacity = Some("1536G".into()));
    world.expect("Ready", "False", "WaitingForResize", "1536G");
    (0..3).for_each(|id| world.claim(id).capacity = Some("1536Gi".into()));
    world.expect("Ready", "True", "Running", "");
}

#[test]
fn a_volume_on_a_dead_node_goes_on_one_annotation_and_never_unasked() {
    let mut world = World::running(json!({}));
    world.brokers.create("orders", 3, 3);
    world.brokers.fence(1);
    world.look();
    (world.pod(1).node, world.pod(1).trouble) = (None, Some("node b is not ready".into()));
    assert_eq!(world.settle(), NOTHING);
    world.expect("Ready", "False", "WaitingForBrokers", "annotate claim data-demo-1");
    (1..3).for_each(|id| world.claim(id).replace = Some("true".into()));
    assert_eq!(world.settle(), ["discard 1", "Force 1!"]);
    world.expect("Applied", "False", "VolumeNeeded", "data-demo-2 is not replaced: the metadata quorum");
}

#[test]
fn the_only_copy_of_a_partition_goes_only_if_the_loss_is_accepted() {
    let mut world = World::running(json!({}));
    world.brokers.create("lonely", 1, 1);
    world.look();
    for (value, phrase) in [("true", "in sync for lonely-0"), ("yes", "must be true or accept-loss")] {
        world.claim(0).replace = Some(value.into());
        assert_eq!(world.settle(), NOTHING);
        world.expect("Ready", "False", "VolumeNeeded", phrase);
    }
    world.claim(0).replace = Some("accept-loss".into());
    assert_eq!(world.settle(), ["discard 0", "Delete 0!"]);
}

fn with_deleted_claims(replicas: i16) -> World {
    let mut world = World::running(json!({}));
    world.brokers.create("orders", 3, replicas);
    world.look();
    (0..3).for_each(|id| world.delete_claim(id));
    world
}

#[test]
fn deleted_claims_hold_every_restart_and_drain_that_would_lose_records() {
    let mut world = with_deleted_claims(1);
    world.edit(json!({"image": "tailrace:next"}));
    assert_eq!(world.settle(), ["PodDisruptionBudget demo", "StatefulSet demo"]);
    assert_eq!(world.object(Kind::PodDisruptionBudget, "demo")["spec"]["maxUnavailable"], 0);
    world.expect("Ready", "False", "VolumesTerminating", "data-demo-0, data-demo-1, data-demo-2");
    world.expect("Applied", "False", "WaitingForRestart", "would lose its volume, and no other replica");

    world.observed.terminating_claims.values_mut().for_each(|claim| claim.replace = Some("true".into()));
    assert_eq!(world.settle(), NOTHING, "an order that has to wait lifts nothing");
    world.expect("Ready", "False", "VolumesTerminating", "no other replica");
    world.observed.terminating_claims.values_mut().for_each(|claim| claim.replace = None);

    world.pod(1).running_since = None;
    world.brokers.fence(1);
    world.look();
    assert_eq!(world.settle(), NOTHING, "a pod that has crashed still holds its volume");
}

#[test]
fn deleted_claims_whose_records_others_hold_go_one_at_a_time() {
    let mut world = with_deleted_claims(3);
    world.observed.terminating_claims.values_mut().for_each(|claim| claim.replace = Some("true".into()));
    let restarts =
        |world: &mut World| Vec::from_iter(world.settle().into_iter().filter(|it| it.starts_with("Delete")));
    assert_eq!(restarts(&mut world), ["Delete 0!"]);
    world.start_broker(0);
    assert_eq!(restarts(&mut world), NOTHING);
    world.catch_up();
    assert_eq!(restarts(&mut world), ["Delete 1!"]);
}

#[test]
fn deleted_claims_stop_drains_in_a_pause_too() {
    let mut world = with_deleted_claims(1);
    world.edit(json!({"paused": true}));
    assert_eq!(world.settle(), ["PodDisruptionBudget demo"]);
}

#[test]
fn a_broker_that_has_gone_unnoticed_is_no_copy() {
    let mut world = World::running(json!({}));
    world.observed.pods.remove(&BrokerId(0));
    world.claim(1).replace = Some("true".into());
    assert_eq!(world.settle(), NOTHING);
    world.expect("Applied", "False", "VolumeNeeded", "goes first");
}

//! Deletions that were planned on a copy of the metadata that has fallen behind.

use super::*;
use crate::cluster::recheck::Check;
use crate::mock_broker::MockBroker;

/// Whether the check holds for broker 0, if `change` has not reached the operator.
async fn holds_after(check: Check, change: impl FnOnce(&mut Brokers)) -> bool {
    let mut controller = Brokers::racked(3);
    controller.create("orders", 3, 3);
    let shown = controller.image.clone();
    change(&mut controller);
    let (_, admin) = MockBroker { controller, shown, ..MockBroker::default() }.connect().await;
    check.holds(BrokerId(0), Some(&admin)).await.unwrap()
}

#[tokio::test]
async fn a_volume_stays_for_a_lone_replica_that_the_operator_has_not_heard_of() {
    let add_topic = |replicas| {
        move |brokers: &mut Brokers| {
            brokers.create("new", 3, replicas);
        }
    };
    assert!(holds_after(Check::Wipe(1), add_topic(2)).await);
    assert!(!holds_after(Check::Wipe(1), add_topic(1)).await);
    assert!(!holds_after(Check::Wipe(2), add_topic(2)).await);
    assert!(holds_after(Check::Restart, add_topic(1)).await, "a restart loses nothing");
}

#[tokio::test]
async fn nothing_goes_beside_a_failure_that_the_operator_has_not_heard_of() {
    for check in [Check::Restart, Check::Wipe(1)] {
        assert!(holds_after(check, |_| {}).await);
        assert!(!holds_after(check, |brokers| brokers.fence(1)).await);
    }
}

//! Reassignments.

use super::*;

impl Cluster {
    /// Four brokers, and [`PARTITION`] on these.
    fn holding(replicas: &[i32]) -> Cluster {
        let mut cluster = Cluster::of(4);
        cluster.create("orders", Layout::Assigned(vec![ids(replicas)])).unwrap();
        cluster
    }

    fn reassign(&mut self, replicas: Option<&[i32]>) -> Result<Outcome, RefusalKind> {
        self.submit(Command::Reassign { partition: PARTITION, replicas: replicas.map(ids) })
            .map_err(|refusal| refusal.kind)
    }

    fn catch_up(&mut self, id: i32) {
        let (partition_epoch, add) = (self.partition().partition_epoch, vec![(BrokerId(id), self.epoch(id))]);
        let change = IsrChange {
            partition: PARTITION,
            partition_epoch,
            remove: Vec::new(),
            add,
            yield_to: None,
            distrust: None,
        };
        self.submit(Command::ChangeIsr(vec![change])).unwrap();
    }

    /// The replicas, the leader, the minimum and whether it is moving.
    fn placement(&self) -> (Vec<BrokerId>, i32, u16, bool) {
        let state = self.partition();
        (state.replicas.clone(), BrokerId::to_wire(state.leader), state.min_isr, state.moving.is_some())
    }
}

#[test]
fn old_replicas_go_and_the_minimum_rises_only_once_all_new_ones_are_in_sync() {
    let mut cluster = Cluster::holding(&[0]);
    cluster.reassign(Some(&[1, 2, 3])).unwrap();
    cluster.catch_up(1);
    cluster.catch_up(2);
    assert_eq!(cluster.placement(), (ids(&[1, 2, 3, 0]), 0, 1, true));
    cluster.catch_up(3);
    assert_eq!(cluster.placement(), (ids(&[1, 2, 3]), 1, 2, false));
    assert_eq!(cluster.partition().leader_epoch.0, 1);
}

#[test]
fn a_new_order_takes_effect_at_once_and_fewer_replicas_wait_for_one_that_is_in_sync() {
    let mut cluster = Cluster::holding(&[0, 1, 2]);
    cluster.fence(2);
    cluster.reassign(Some(&[1, 0, 2])).unwrap();
    assert_eq!(cluster.placement(), (ids(&[1, 0, 2]), 0, 2, false));
    cluster.reassign(Some(&[2])).unwrap();
    assert_eq!(cluster.placement(), (ids(&[2, 1, 0]), 0, 2, true));
    cluster.start(2, true);
    cluster.catch_up(2);
    assert_eq!(cluster.placement(), (ids(&[2]), 2, 1, false));
}

#[test]
fn a_move_can_be_cancelled_unless_that_could_lose_records() {
    let mut cluster = Cluster::holding(&[0]);
    assert_eq!(cluster.reassign(None), Err(RefusalKind::NotMoving));
    for wrong in [&[][..], &[1, 1], &[9]] {
        assert_eq!(cluster.reassign(Some(wrong)), Err(RefusalKind::InvalidAssignment));
    }
    cluster.reassign(Some(&[1, 2])).unwrap();
    cluster.catch_up(1);
    cluster.fence(0);
    assert_eq!(cluster.reassign(None), Err(RefusalKind::InvalidAssignment));
    cluster.start(0, true);
    cluster.catch_up(0);
    cluster.reassign(None).unwrap();
    assert_eq!(cluster.placement(), (ids(&[0]), 0, 1, false));
}

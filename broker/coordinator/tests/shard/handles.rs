//! Records that are out under receipt handles, and members with filters.

use std::time::Duration;

use tailrace_coordinator::GroupError;
use tailrace_coordinator::queue::{Holder, Key, Settlement};
use tailrace_types::Offset;

use crate::queues::{HOUR, Leader, SECOND, heartbeat, rules};

impl Leader {
    fn receive(&mut self, token: u64, records: usize, invisible: Duration) -> Vec<(i64, u8)> {
        self.scan(records);
        let now = self.driver.now.instant;
        let taken = self.queue.offer(Holder(token), records, true, now).records;
        assert!(taken.iter().all(|(offset, _)| self.queue.hide(Holder(token), *offset, invisible, now)));
        self.save();
        taken.into_iter().map(|(offset, delivery)| (offset.0, delivery)).collect()
    }

    fn settle_handle(&mut self, token: u64, offset: i64, settlement: Settlement) -> bool {
        let was_held =
            self.queue.settle_handle(Holder(token), Offset(offset), settlement, self.driver.now.instant);
        self.save();
        was_held
    }
}

#[test]
fn a_handle_lasts_its_own_time_through_a_failover() {
    let mut leader = Leader::new(3, rules(5, &[]), |_| None);
    assert_eq!(leader.receive(7, 3, HOUR), [(0, 1), (1, 1), (2, 1)]);
    leader.advance(HOUR - SECOND);
    leader.fail_over();
    assert!(leader.settle_handle(7, 0, Settlement::Accept), "even before the log has been read again");
    assert_eq!(leader.receive(8, 3, HOUR), []);
    assert!(
        !leader.settle_handle(8, 1, Settlement::Accept) && !leader.settle_handle(7, 0, Settlement::Accept)
    );
    assert!(leader.settle_handle(7, 1, Settlement::Accept));
    leader.advance(2 * SECOND);
    assert!(!leader.settle_handle(7, 2, Settlement::Accept), "it has run out");
    assert_eq!((leader.receive(9, 3, HOUR), leader.start()), (vec![(2, 2)], 2));
}

#[test]
fn a_postponed_record_has_a_new_handle_and_comes_back_at_its_own_time() {
    let mut leader = Leader::new(1, rules(3, &[HOUR]), |_| None);
    let postpone = |next| Settlement::Postpone { by: 5 * SECOND, next: Holder(next), has_failed: true };
    assert_eq!(leader.receive(1, 1, HOUR), [(0, 1)]);
    assert!(leader.settle_handle(1, 0, postpone(2)) && leader.settle_handle(1, 0, postpone(2)));
    assert!(!leader.settle_handle(1, 0, Settlement::Accept));
    leader.advance(4 * SECOND);
    assert_eq!(leader.receive(3, 1, HOUR), []);
    leader.advance(2 * SECOND);
    assert_eq!(leader.receive(3, 1, HOUR), [(0, 2)]);
    assert!(leader.settle_handle(3, 0, Settlement::Unsent));
    assert_eq!(leader.receive(4, 1, HOUR), [(0, 2)], "what nobody got is no delivery");
    assert!(leader.settle_handle(4, 0, postpone(5)));
    leader.advance(6 * SECOND);
    assert_eq!(leader.receive(6, 1, HOUR), [(0, 3)]);
    assert!(leader.settle_handle(6, 0, postpone(7)));
    assert_eq!(leader.queue.dead().count(), 1, "the last failure does not wait");
}

#[test]
fn a_key_waits_for_its_invisible_record_through_a_failover() {
    let mut leader = Leader::new(4, rules(5, &[]), |offset| Some(Key(offset as u64 % 2)));
    assert_eq!(leader.receive(1, 1, HOUR), [(0, 1)]);
    leader.fail_over();
    assert_eq!(leader.receive(2, 1, HOUR), [(1, 1)]);
    assert_eq!(leader.receive(3, 4, HOUR), []);
    assert!(leader.settle_handle(1, 0, Settlement::Accept));
    assert_eq!(leader.receive(3, 4, HOUR), [(2, 1)]);
}

#[test]
fn a_groups_members_have_one_filter_for_a_topic() {
    let mut leader = Leader::new(0, rules(5, &[]), |_| None);
    let mut join = |member, epoch, filter: Option<&str>| {
        let mut heartbeat = heartbeat(member, epoch);
        heartbeat.filters.extend(filter.map(|filter| ("jobs".into(), filter.into())));
        leader.driver.fail_over();
        leader
            .driver
            .step(|shard, cluster, now, effects| shard.share_heartbeat(&heartbeat, cluster, now, effects))
            .map(drop)
    };
    let conflict = |member: &str, filter: &str| {
        Err(GroupError::OtherFilter { topic: "jobs".into(), member: member.into(), filter: filter.into() })
    };
    assert_eq!(join("b", 0, Some("paid")), conflict("a", "*"));
    assert_eq!(
        (join("a", -1, None), join("b", 0, Some("paid")), join("c", 0, Some("paid"))),
        (Ok(()), Ok(()), Ok(()))
    );
    assert_eq!(
        (join("a", 0, None), join("c", 0, Some("new"))),
        (conflict("b", "paid"), conflict("b", "paid"))
    );
    assert_eq!((join("b", -1, None), join("c", 0, Some("new"))), (Ok(()), Ok(())));
}

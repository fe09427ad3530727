//! Delayed and half messages.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use tailrace_log::batch;
use tailrace_types::{Offset, Timestamp};

use super::{ORDERS, Rig, SEGMENT_BYTES, timer};
use crate::Objection::{self, Already, IdTaken, TooLate, Unknown};
use crate::{MESSAGE_ID, Order, Outcome, REMEMBERED_MS, State, Store};

const NOTHING: [&str; 0] = [];

fn content(id: &str, value: &str) -> Bytes {
    let mut content = Vec::new();
    batch::put_content(
        &mut content,
        Some(b"a"),
        Some(value.as_bytes()),
        &[(MESSAGE_ID.as_bytes(), Some(id.as_bytes()))],
    );
    content.into()
}

fn hold(id: &str, due: i64, first_check: i64) -> Order {
    Order::Hold { content: content(id, id), due: Timestamp(due), first_check: Timestamp(first_check) }
}

fn delay(id: &str, due: i64) -> Order {
    Order::Delay { content: content(id, id), due: Timestamp(due) }
}

fn decide(id: &str, commit: bool) -> Order {
    Order::Decide { id: id.to_owned().into(), commit }
}

fn recall(id: &str) -> Order {
    Order::Recall { id: id.to_owned().into() }
}

impl Rig {
    /// After a failure of the store, its producer repeats it.
    fn obey(&mut self, order: Order) -> Result<(), Objection> {
        loop {
            let answers = self.engine.obey(ORDERS, std::slice::from_ref(&order), Timestamp(self.now));
            if let Some(answers) = self.survive(answers) {
                return answers[0];
            }
        }
    }

    /// The ids that producers are asked about at this time.
    fn check(&mut self, now: i64, max_checks: u8) -> Vec<String> {
        self.now = now;
        let checks = self.engine.due_checks(ORDERS, max_checks, Timestamp(now));
        let ids = Vec::from_iter(self.survive(checks).into_iter().flat_map(|it| it.messages).map(|it| it.id));
        ids.iter()
            .for_each(|id| _ = self.obey(Order::Checked { id: id.clone(), next: Timestamp(now + 1000) }));
        ids.into_iter().map(|id| String::from_utf8(id.into()).unwrap()).collect()
    }
}

#[test]
fn a_half_message_waits_for_its_decision_and_holds_back_nothing() {
    let mut rig = Rig::new(1);
    [("now", 0), ("never", 0), ("later", 9000)]
        .into_iter()
        .for_each(|(id, due)| rig.obey(hold(id, due, 50_000)).unwrap());
    for number in 0..300 {
        rig.write(0, timer("a", "passing", 0));
        assert_eq!(rig.at(2000 + number), ["passing"]);
        rig.maintain(usize::MAX);
    }
    rig.reload(false);
    assert!(rig.store.range().start > Offset(3), "they have been copied");
    assert_eq!((rig.summary().pending, rig.summary().undecided, rig.drain(ORDERS).next), (3, 3, None));
    let listed = rig.engine.list(ORDERS, Some(b"a"), 10).unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.state)), [State::Undecided { checks: 0 }; 3]);

    [("now", true), ("never", false), ("later", true)]
        .into_iter()
        .for_each(|(id, commit)| rig.obey(decide(id, commit)).unwrap());
    rig.reload(false);
    assert_eq!((rig.at(8999), rig.at(9000)), (vec!["now".into()], vec!["later".into()]));
    assert_eq!((rig.summary().pending, rig.check(60_000, 3)), (0, vec![]));
}

#[test]
fn for_an_hour_a_decision_can_be_repeated_but_not_contradicted() {
    let mut rig = Rig::new(1);
    let orders =
        [hold("yes", 0, 0), hold("yes", 0, 0), hold("no", 0, 0), decide("yes", true), decide("no", false)];
    assert_eq!(rig.engine.obey(ORDERS, &orders, Timestamp(1000)).unwrap(), [Ok(()); 5]);
    assert_eq!(rig.at(1000 + REMEMBERED_MS - 1), ["yes"]);
    rig.maintain(usize::MAX);
    rig.reload(true);
    assert_eq!([decide("yes", true), decide("no", false)].map(|it| rig.obey(it)), [Ok(()); 2]);
    assert_eq!(rig.obey(decide("yes", false)), Err(Already(Outcome::Committed)));
    assert_eq!(rig.obey(decide("no", true)), Err(Already(Outcome::RolledBack)));
    assert_eq!(
        rig.obey(hold("no", 0, 0)),
        Err(Already(Outcome::RolledBack)),
        "a send that was stuck on its way"
    );
    assert_eq!(rig.obey(decide("other", true)), Err(Unknown));
    assert_eq!(rig.at(1001 + REMEMBERED_MS), NOTHING);
    rig.maintain(usize::MAX);
    assert_eq!(rig.obey(decide("yes", true)), Err(Unknown));
}

#[test]
fn after_its_last_check_a_message_is_parked_and_can_still_be_decided() {
    let mut rig = Rig::new(1);
    rig.obey(hold("one", 0, 7000)).unwrap();
    assert_eq!([6999, 7000, 7999, 8000].map(|now| rig.check(now, 2).len()), [0, 1, 0, 1]);
    rig.reload(true);
    assert_eq!((rig.check(8999, 2), rig.summary().parked), (vec![], 0), "the last check may yet be answered");
    assert_eq!((rig.check(9000, 2), rig.check(9 * REMEMBERED_MS, 2)), (vec![], vec![]));
    rig.maintain(usize::MAX);
    rig.reload(false);
    assert_eq!((rig.summary().parked, rig.summary().undecided, rig.summary().unchecked_since), (1, 0, None));
    let listed = rig.engine.list(ORDERS, None, 10).unwrap().remove(0);
    assert_eq!((listed.state, listed.message_id.unwrap()), (State::Parked, b"one".into()));
    rig.obey(decide("one", true)).unwrap();
    assert_eq!((rig.at(rig.now), rig.summary().parked), (vec!["one".into()], 0));
}

#[test]
fn a_delayed_message_is_sent_once_and_recalled_only_in_time() {
    let mut rig = Rig::new(1);
    assert_eq!(["kept", "kept", "recalled"].map(|id| rig.obey(delay(id, 5000))), [Ok(()); 3]);
    assert_eq!(
        rig.obey(Order::Delay { content: content("kept", "other"), due: Timestamp(5000) }),
        Err(IdTaken)
    );
    assert_eq!(
        ["recalled", "recalled", "other"].map(|id| rig.obey(recall(id))),
        [Ok(()), Ok(()), Err(Unknown)]
    );
    assert_eq!(rig.obey(delay("recalled", 5000)), Err(Already(Outcome::Recalled)));
    assert_eq!((rig.at(4999), rig.at(5000)), (vec![], vec!["kept".into()]));
    assert_eq!((rig.obey(recall("kept")), rig.obey(delay("kept", 5000))), (Err(TooLate), Ok(())));
    assert_eq!(rig.at(6000), NOTHING);
}

#[test]
fn exactly_the_committed_and_unrecalled_messages_are_delivered_and_their_room_is_freed() {
    for seed in 0..16 {
        let (mut rig, mut rng) = (Rig::new(2), Rng::with_seed(seed));
        let (mut halves, mut delayed, mut expected, mut delivered) =
            (Vec::new(), Vec::new(), BTreeMap::new(), Vec::new());
        for step in 0..1200 {
            let id = step.to_string();
            match rng.u8(..12) {
                0..=2 => {
                    rig.obey(hold(&id, 0, rig.now + 300)).unwrap();
                    halves.push(id);
                }
                3 | 4 => {
                    let due = rig.now + rng.i64(0..3000);
                    rig.obey(delay(&id, due)).unwrap();
                    expected.insert(id.clone(), due);
                    delayed.push(id);
                }
                5 | 6 if !halves.is_empty() => {
                    let (id, commit) = (halves.swap_remove(rng.usize(..halves.len())), rng.bool());
                    rig.obey(decide(&id, commit)).unwrap();
                    expected.extend(commit.then_some((id, rig.now)));
                }
                7 if !delayed.is_empty() => {
                    let id = delayed.swap_remove(rng.usize(..delayed.len()));
                    match rig.obey(recall(&id)) {
                        Ok(()) => drop(expected.remove(&id)),
                        Err(objection) => {
                            assert_eq!((objection, expected[&id] <= rig.now), (TooLate, true), "seed {seed}")
                        }
                    }
                }
                8 => assert!(rig.check(rig.now, 2).iter().all(|id| halves.contains(id)), "seed {seed}"),
                9 => rig.maintain(rng.usize(..30)),
                10 if rng.u8(..8) == 0 => rig.store.0.lock().fails_after = Some(rng.usize(..20)),
                _ => {
                    let values = rig.at(rig.now + rng.i64(0..200));
                    assert!(values.iter().all(|id| expected[id] <= rig.now), "seed {seed}: one is early");
                    delivered.extend(values);
                }
            }
        }
        rig.store.0.lock().fails_after = None;
        rig.reload(seed % 2 == 0);
        delivered.extend(rig.at(rig.now + 3000));
        delivered.sort();
        assert!(delivered.iter().eq(expected.keys()), "seed {seed}");
        let summary = rig.summary();
        assert_eq!(summary.undecided + summary.parked, halves.len() as u64, "seed {seed}");

        halves.iter().for_each(|id| rig.obey(decide(id, false)).unwrap());
        rig.now += 2 * REMEMBERED_MS;
        (0..4).for_each(|_| rig.maintain(usize::MAX));
        assert!(rig.log_bytes() < 4 * SEGMENT_BYTES, "seed {seed}: {} bytes stay", rig.log_bytes());
    }
}

#[test]
fn a_denial_writes_a_page_so_that_a_replaced_leader_cannot_give_it() {
    let mut rig = Rig::new(1);
    rig.obey(hold("known", 0, 7000)).unwrap();
    for order in [decide("other", true), recall("other")] {
        let end = rig.store.range().end;
        assert_eq!(rig.obey(order), Err(Unknown));
        assert!(rig.store.range().end > end);
    }
    rig.reload(true);
    assert_eq!(rig.summary().undecided, 1);
}

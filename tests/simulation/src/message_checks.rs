//! Shows that the checks of [`tailrace_rig::messages`] can fail, each on a history that breaks one promise.

use tailrace_rig::messages::*;
use tailrace_rig::scheduled::{Clocks, Delivered, Jump, java_partition};

const KEY: &str = "key";
/// Only the group that is not FIFO takes it, and only the other one [`FOR_FIFO`].
const TAG: &str = "new";
const FOR_FIFO: &str = "sent";
const DELAYED: Kind = Kind::Delayed { due: 500, recall: Recall::NotAsked };

fn half(local: Local) -> Kind {
    Kind::Half { local, is_orphan: true }
}

#[derive(Default)]
struct Story {
    history: History,
    outcome: Outcome,
    clocks: Clocks,
    lost_until: Option<i64>,
}

impl Story {
    /// One message, which was sent at 100 and acknowledged, and is not in the log.
    fn sent(kind: Kind) -> Story {
        let mut story = Story::default();
        story.history.send(kind, TAG, None, 100);
        story.history.sent[0].acknowledged = Some(0);
        story
    }

    fn of(kind: Kind) -> Story {
        Story::sent(kind).stored(0)
    }

    /// Two of one message group.
    fn in_order(tag: &'static str) -> Story {
        (0..2).fold(Story::default(), |mut story, number| {
            story.history.send(Kind::Plain, tag, Some(KEY.into()), 100);
            story.history.sent[number].acknowledged = Some(number as i64);
            story.stored(number)
        })
    }

    /// It is stamped 500, and a second for each earlier record later its group gets it and acknowledges it.
    fn stored(mut self, number: usize) -> Story {
        let (sent, offset) = (&self.history.sent[number], self.outcome.log.len() as i64);
        let (place, at) = ((java_partition(KEY, PARTITIONS as usize) as i32, offset), 1000 * (offset + 1));
        let headers = vec![("tag".into(), sent.tag.into()), ("message-id".into(), sent.id())];
        let record =
            Delivered { timestamp: 500, key: sent.message_group.clone(), value: sent.body(), headers };
        self.outcome.log.insert(place, record);
        self.history.deliveries.push(Delivery {
            group: usize::from(sent.tag == FOR_FIFO),
            place,
            body: sent.body(),
            attempt: 1,
            asked: at - 10,
            arrived: at,
            invisible_until: at + 10_000,
            ending: Some((Ending::Acknowledged, at + 10)),
            is_confirmed: true,
            took_old_handle: false,
        });
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Story)) -> Story {
        change(&mut self);
        self
    }

    fn record(self, change: impl FnOnce(&mut Delivered)) -> Story {
        self.with(|it| change(it.outcome.log.values_mut().next().unwrap()))
    }

    fn delivery(self, index: usize, change: impl FnOnce(&mut Delivery)) -> Story {
        self.with(|it| change(&mut it.history.deliveries[index]))
    }

    fn unsettled(self) -> Story {
        self.delivery(0, |it| (it.ending, it.is_confirmed) = (None, false))
    }

    /// The first record comes once more, and is acknowledged.
    fn again(mut self, attempt: i32, at: i64) -> Story {
        let (first, ending) = (self.history.deliveries[0].clone(), Some((Ending::Acknowledged, at)));
        self.history.deliveries.push(Delivery {
            attempt,
            asked: at,
            arrived: at,
            ending,
            is_confirmed: true,
            ..first
        });
        self
    }

    /// The first record has a dead letter.
    fn dead(mut self, deliveries: i32) -> Story {
        let Delivery { group, place, body, .. } = self.history.deliveries[0].clone();
        self.outcome.letters.push(Letter { group, place, body, deliveries });
        self
    }

    #[track_caller]
    fn passes(self) -> Tally {
        self.history.check(&self.outcome, &self.clocks, self.lost_until).unwrap()
    }

    #[track_caller]
    fn fails(self, complaint: &str) {
        let why = self.history.check(&self.outcome, &self.clocks, self.lost_until).expect_err(complaint);
        assert!(format!("{why:#}").contains(complaint), "{why:#}");
    }
}

#[test]
fn an_acknowledged_message_is_where_its_receipt_says_and_unchanged() {
    let story = || Story::of(Kind::Plain);
    assert_eq!(story().stored(0).passes(), Tally { plain: 1, consumed: 2, ..Tally::default() });
    Story::sent(Kind::Plain).with(|it| it.history.sent[0].acknowledged = None).passes();
    Story::sent(Kind::Plain).fails("was lost");
    story().with(|it| it.history.sent[0].acknowledged = Some(1)).fails("moved");
    story().record(|it| it.value.push('!')).fails("nobody sent");
    story().record(|it| it.headers.truncate(1)).fails("was changed");
    story().with(|it| it.history.surprise = Some("50000".into())).fails("no fault explains");
}

#[test]
fn a_half_message_is_there_once_if_and_only_if_its_local_transaction_committed() {
    let committed = half(Local::Committed(400));
    assert_eq!(Story::of(committed).passes().committed_by_check, 1);
    assert_eq!(Story::sent(half(Local::RolledBack)).passes().rolled_back_by_check, 1);
    Story::sent(committed).fails("was lost");
    Story::of(committed).stored(0).fails("twice");
    Story::of(half(Local::RolledBack))
        .with(|it| it.history.deliveries.clear())
        .fails("though it was rolled back");
    Story::sent(half(Local::Open)).fails("still open");
    Story::of(committed).with(|it| it.history.sent[0].refusal = Some("40008".into())).fails("forgotten");
}

#[test]
fn nothing_is_visible_before_its_commit_or_its_time() {
    for kind in [half(Local::Committed(500)), DELAYED] {
        Story::of(kind).delivery(0, |it| it.arrived = 500).passes();
        Story::of(kind).delivery(0, |it| it.arrived = 499).fails("visible before");
        Story::of(kind).record(|it| it.timestamp = 499).fails("stamped 1 ms early");
    }
    let jump = Jump { from: 0, until: 600, by_ms: 1 };
    Story::of(DELAYED).delivery(0, |it| it.arrived = 499).with(|it| it.clocks.jumps.push(jump)).passes();
}

#[test]
fn a_delayed_message_comes_once_unless_it_is_recalled() {
    let recalled = |recall| Kind::Delayed { due: 500, recall };
    Story::sent(DELAYED).fails("was lost");
    Story::of(DELAYED).stored(0).fails("twice");
    assert_eq!(Story::sent(recalled(Recall::Done)).passes().recalled, 1);
    Story::of(recalled(Recall::Done)).fails("though it was recalled");
    Story::of(recalled(Recall::InDoubt)).passes();
    Story::sent(recalled(Recall::InDoubt)).passes();
    Story::of(recalled(Recall::TooLate(500))).passes();
    Story::of(recalled(Recall::TooLate(499))).fails("before it was due");
    Story::sent(recalled(Recall::TooLate(500))).fails("was lost");
}

#[test]
fn a_group_gets_what_its_filter_takes_until_that_is_settled() {
    let story = || Story::of(Kind::Plain);
    story().with(|it| it.history.deliveries.clear()).fails("vanished");
    story().unsettled().fails("vanished");
    story().delivery(0, |it| it.group = 1).fails("the filter has let through");
    story().delivery(0, |it| it.place.1 = 7).fails("the log does not have");
    story().again(2, 20_000).fails("again after it was settled");
    assert_eq!(story().delivery(0, |it| it.is_confirmed = false).again(2, 20_000).passes().redelivered, 1);
    story().unsettled().again(1, 20_000).fails("miscounted");
    story().unsettled().again(MAX_DELIVERIES + 1, 20_000).fails("too often");
    story().delivery(0, |it| it.took_old_handle = true).fails("had been replaced");
}

#[test]
fn a_message_stays_invisible_for_its_time() {
    let back_at = |at| Story::of(Kind::Plain).unsettled().again(2, at);
    back_at(11_000).passes();
    back_at(10_999).fails("1 ms too few");
    back_at(10_999).with(|it| it.clocks.skew_ms = 1).passes();
}

#[test]
fn a_dead_letter_needs_a_cause() {
    let given_up = || Story::of(Kind::Plain).delivery(0, |it| it.ending = Some((Ending::GivenUp, 1010)));
    assert_eq!(given_up().dead(1).passes().dead, 1);
    given_up().fails("vanished");
    given_up().dead(1).with(|it| it.outcome.letters[0].body.clear()).fails("the log does not have");
    Story::of(Kind::Plain).unsettled().dead(MAX_DELIVERIES).passes();
    Story::of(Kind::Plain).unsettled().dead(MAX_DELIVERIES - 1).fails("too soon");
    Story::of(Kind::Plain).dead(MAX_DELIVERIES).fails("acknowledged, and has a dead letter");
}

#[test]
fn a_fifo_group_gets_a_message_only_once_the_one_before_is_settled() {
    assert_eq!(Story::in_order(FOR_FIFO).passes().ordered, 1);
    let hasty = |tag| Story::in_order(tag).delivery(1, |it| it.arrived = 1009);
    hasty(TAG).passes();
    hasty(FOR_FIFO).fails("overtook");
    Story::in_order(FOR_FIFO).unsettled().again(2, 20_000).fails("overtook");
    Story::in_order(FOR_FIFO).unsettled().dead(MAX_DELIVERIES).passes();
    Story::in_order(FOR_FIFO)
        .unsettled()
        .dead(MAX_DELIVERIES)
        .delivery(0, |it| it.asked = 2001)
        .fails("overtook");

    let swapped = Story::in_order(TAG).stored(0).with(|it| it.history.sent[0].acknowledged = Some(2));
    swapped.fails("stored before an earlier one");
    let strayed = Story::in_order(TAG).with(|it| {
        let (place, record) = it.outcome.log.pop_first().unwrap();
        it.outcome.log.insert((1 - place.0, 0), record);
    });
    strayed.fails("wrong partition");
}

#[test]
fn a_loss_excuses_only_what_was_sent_before_it_and_nothing_early_or_rolled_back() {
    let lost_until = |story: Story, until| story.with(|it| it.lost_until = Some(until));
    lost_until(Story::sent(half(Local::Committed(400))), 100).passes();
    lost_until(Story::of(DELAYED).stored(0), 100).passes();
    lost_until(Story::sent(half(Local::Committed(400))), 99).fails("was lost");
    lost_until(Story::of(half(Local::RolledBack)), 100).fails("visible before");
    lost_until(Story::of(DELAYED).record(|it| it.timestamp = 499), 100).fails("early");
}

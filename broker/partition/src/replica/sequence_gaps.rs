//! Tells a batch that has overtaken another from a gap that will never be filled: [`SequenceGaps`].
//!
//! Told that a batch is out of order, a client takes a new epoch, and what it had in doubt in any
//! partition is stored a second time. Yet the missing batch is usually on its way: another broker or
//! another connection has turned it away, and the client will send it again.
//!
//! After a retriable error a client goes back to its earliest unanswered batch. So a gap is real only
//! if the batch behind it keeps coming, and no earlier one does.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_log::batch::Sender;
use tailrace_log::{ProducerState, precedes};
use tailrace_types::{LeaderEpoch, PartitionId, ProducerId};
use tokio::time::Instant;

/// A gap is told once the batch behind it has come this often, over this long.
const TRIES: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(5);
/// A refused batch that has not come again for this long holds back no others.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
/// How long clients retry, and so may still hold a batch that was meant for the leader before.
const NEW_LEADER_FOR: Duration = Duration::from_secs(300);
/// Twice this many producers are followed, in about 2 MiB. To lose one only starts its wait again.
const GENERATION: usize = 5000;

type Key = (PartitionId, ProducerId);

/// Only batches that are not stored come here.
#[derive(Default)]
pub struct SequenceGaps {
    newer: BTreeMap<Key, Earliest>,
    older: BTreeMap<Key, Earliest>,
}

/// A batch as its partition's leader meets it.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub leading_since: Instant,
    pub sender: Sender,
    pub known: Option<ProducerState>,
    pub now: Instant,
}

/// The earliest of a producer's batches that has come, and was not stored.
struct Earliest {
    context: Context,
    sequence: i32,
    /// How often it has met a gap, and when it first did.
    tries: u32,
    since: Instant,
    last_seen: Instant,
}

/// The leader's epoch, the sender's, and the epoch and sequence of its last stored batch. Once any
/// of them changes, what was noted is void.
type Context = (LeaderEpoch, i16, Option<(i16, Option<i32>)>);

impl Arrival {
    fn key(&self) -> Key {
        (self.partition, self.sender.producer)
    }

    fn context(&self) -> Context {
        (self.leader_epoch, self.sender.epoch, self.known.map(|it| (it.epoch, it.last_sequence)))
    }

    fn follows_a_change_within(&self, time: Duration) -> bool {
        self.leader_epoch > LeaderEpoch(0) && self.now - self.leading_since < time
    }
}

impl SequenceGaps {
    /// Notes a batch that its client will send again.
    pub(super) fn note_refusal(&mut self, arrival: Arrival) {
        if !arrival.known.is_some_and(|known| known.has_passed(arrival.sender)) {
            self.earliest(arrival);
        }
    }

    /// Whether a batch that skips sequences is to be told so. It `is_in_turn` if its connection can
    /// account for all that the producer sent before it.
    pub(super) fn is_real(&mut self, arrival: Arrival, is_in_turn: bool) -> bool {
        (is_in_turn && !arrival.follows_a_change_within(NEW_LEADER_FOR))
            || self.count_try(arrival).is_some_and(|(tries, waited)| tries >= TRIES && waited >= PATIENCE)
    }

    /// Whether a producer that the log does not know may begin in mid-sequence. It may have been
    /// forgotten, but if its first batch was merely overtaken, that one could never be stored.
    pub(super) fn may_resume(&mut self, arrival: Arrival) -> bool {
        let Some((tries, _)) = self.count_try(arrival) else { return false };
        arrival.leader_epoch == LeaderEpoch(0) || (tries > 1 && !arrival.follows_a_change_within(PATIENCE))
    }

    /// `None` if an earlier batch is awaited.
    fn count_try(&mut self, arrival: Arrival) -> Option<(u32, Duration)> {
        let earliest = self.earliest(arrival)?;
        if earliest.tries == 0 {
            earliest.since = arrival.now;
        }
        earliest.tries = earliest.tries.saturating_add(1);
        Some((earliest.tries, arrival.now - earliest.since))
    }

    /// The note on this batch, unless an earlier one is awaited.
    fn earliest(&mut self, arrival: Arrival) -> Option<&mut Earliest> {
        let Arrival { sender: Sender { sequence, .. }, now, .. } = arrival;
        let (key, context) = (arrival.key(), arrival.context());
        let stands = |noted: &Earliest| {
            let is_awaited = precedes(noted.sequence, sequence) && now - noted.last_seen < ABANDONED_AFTER;
            noted.context == context && (noted.sequence == sequence || is_awaited)
        };
        let noted = self.newer.remove(&key).or_else(|| self.older.remove(&key)).filter(stands);
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        let fresh = Earliest { context, sequence, tries: 0, since: now, last_seen: now };
        let earliest = self.newer.entry(key).or_insert(noted.unwrap_or(fresh));
        (earliest.sequence == sequence).then(|| {
            earliest.last_seen = now;
            earliest
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_types::{Timestamp, TopicId};

    use super::*;

    /// A leader, and a producer whose last stored sequence is `stored`.
    struct Leader {
        gaps: SequenceGaps,
        epoch: i32,
        since: Instant,
        stored: Option<i32>,
    }

    impl Leader {
        fn new(epoch: i32, stored: Option<i32>) -> Leader {
            Leader { gaps: SequenceGaps::default(), epoch, since: Instant::now(), stored }
        }

        fn arrival(&self, second: u64, sequence: i32) -> Arrival {
            let id = ProducerId(7);
            let known = self.stored.map(|last| ProducerState {
                id,
                epoch: 0,
                last_sequence: Some(last),
                last_append: Timestamp(0),
                open_since: None,
                coordinator_epoch: None,
                last_decided: None,
            });
            Arrival {
                partition: PartitionId { topic: TopicId(1), index: 0 },
                leader_epoch: LeaderEpoch(self.epoch),
                leading_since: self.since,
                sender: Sender { producer: id, epoch: 0, sequence, transactional: false },
                known,
                now: self.since + Duration::from_secs(second),
            }
        }

        fn tells(&mut self, second: u64, sequence: i32) -> bool {
            self.gaps.is_real(self.arrival(second, sequence), false)
        }

        fn resumes(&mut self, second: u64, sequence: i32) -> bool {
            self.gaps.may_resume(self.arrival(second, sequence))
        }

        fn refuses(&mut self, second: u64, sequence: i32) {
            self.gaps.note_refusal(self.arrival(second, sequence));
        }
    }

    #[test]
    fn a_gap_is_told_when_the_batch_behind_it_has_kept_coming() {
        let mut eager = Leader::new(1, Some(0));
        assert_eq!([0, 1, 2, 4, 5].map(|second| eager.tells(second, 2)), [false, false, false, false, true]);
        assert!(!eager.tells(6, 3), "those behind it are sent again");
        let mut slow = Leader::new(1, Some(0));
        assert_eq!([0, 600, 1200].map(|second| slow.tells(second, 2)), [false, false, true]);
    }

    #[test]
    fn no_gap_is_told_while_the_missing_batch_keeps_coming_or_the_log_moves() {
        let mut leader = Leader::new(0, Some(i32::MAX - 1));
        for second in 0..100 {
            leader.refuses(second, i32::MAX);
            assert!(!leader.tells(second, 0));
        }
        for stored in 0..100 {
            leader.stored = Some(stored);
            assert!(!leader.tells(100 + stored as u64, 200));
        }
    }

    #[test]
    fn a_batch_that_was_given_up_hides_a_gap_only_for_a_while() {
        let mut leader = Leader::new(0, Some(0));
        leader.refuses(0, 1);
        assert_eq!((1..100).find(|second| leader.tells(*second, 2)), Some(35));
    }

    #[test]
    fn a_batch_in_turn_is_told_at_once_unless_the_leader_is_new() {
        let told = [(0, 0), (1, 299), (1, 300)].map(|(epoch, second)| {
            let mut leader = Leader::new(epoch, Some(0));
            leader.gaps.is_real(leader.arrival(second, 2), true)
        });
        assert_eq!(told, [true, false, true]);
    }

    #[test]
    fn an_unknown_producer_resumes_unless_its_earlier_batch_may_be_on_its_way() {
        assert!(Leader::new(0, None).resumes(0, 5));
        let mut new = Leader::new(1, None);
        assert_eq!([0, 1, 5].map(|second| new.resumes(second, 5)), [false, false, true]);
        let mut settled = Leader::new(1, None);
        assert_eq!([60, 60].map(|second| settled.resumes(second, 5)), [false, true]);
        let mut refusing = Leader::new(0, None);
        refusing.refuses(0, 0);
        assert_eq!([1, 20].map(|second| refusing.resumes(second, 5)), [false, false]);
    }

    #[test]
    fn a_flood_of_producers_is_bounded_and_leaves_one_that_keeps_trying_its_place() {
        let mut leader = Leader::new(1, Some(0));
        for round in 0..6 {
            assert_eq!(leader.tells(round, 2), round == 5);
            for id in 0..GENERATION as i64 - 1 {
                let mut other = leader.arrival(round, 9);
                other.sender.producer = ProducerId((round as i64 + 1) * 100_000 + id);
                leader.gaps.note_refusal(other);
            }
        }
        assert!(leader.gaps.newer.len() + leader.gaps.older.len() <= 2 * GENERATION);
    }
}

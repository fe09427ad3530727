//! Bounds the producers that all of a broker's logs remember together: [`ProducerBudget`].
//!
//! A producer that is forgotten while it retries has its records stored twice. So room is made only
//! from those that have long been idle, and when that is not enough, new ones wait.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_log::{LEAST_PRODUCER_IDLE_MS, MAX_PRODUCERS};
use tailrace_types::TopicId;
use tokio::time::sleep;

use super::manager::{Phase, ReplicaManager};

const PRODUCER_BYTES: u64 = 320;
const SHARE_OF_MEMORY: u64 = 8;
/// A topic takes new producers while it holds less than this many times the room that is left. So
/// one that is flooded stops at four fifths, and leaves the rest to the others.
const HELD_PER_FREE: usize = 4;
/// The rest of a partition's limit is for producers that are already at work in others.
const MAX_FOR_NEWCOMERS: usize = MAX_PRODUCERS / 10 * 9;
/// A leader of 0.5.0 admits 300,000 whatever its memory, and its followers must keep up during an upgrade.
const LEAST_OVERDRAWN: usize = 330_000;
const FIRST_IDLE_MS: i64 = 12 * 3_600_000;
const COUNT_EVERY: Duration = Duration::from_millis(500);

/// It counts a producer once for each replica that remembers it.
pub struct ProducerBudget {
    limit: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    total: usize,
    by_topic: BTreeMap<TopicId, usize>,
}

/// How a topic stands on this broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Room {
    #[default]
    Enough,
    /// New producers wait. A follower asks its leader for that.
    Crowded,
    /// Far past the limit, as after a move to this broker. A follower takes no more records.
    Overdrawn,
}

impl Held {
    fn add(&mut self, topic: TopicId, producers: usize) {
        self.total += producers;
        *self.by_topic.entry(topic).or_default() += producers;
    }

    fn room(&self, topic: TopicId, limit: usize) -> Room {
        let own = self.by_topic.get(&topic).copied().unwrap_or_default();
        if self.total >= LEAST_OVERDRAWN.max(2 * limit) && own * self.by_topic.len() >= self.total {
            Room::Overdrawn
        } else if own > 0 && own >= HELD_PER_FREE * limit.saturating_sub(self.total) {
            Room::Crowded
        } else {
            Room::Enough
        }
    }
}

impl ProducerBudget {
    pub fn new(memory_bytes: u64) -> Self {
        Self { limit: (memory_bytes / SHARE_OF_MEMORY / PRODUCER_BYTES) as usize, held: Mutex::default() }
    }

    /// Counts in a producer that a partition of `in_partition` producers does not know, if it has
    /// room. One that `is_at_work` elsewhere may use the room that newcomers must leave.
    pub(super) fn admit(&self, topic: TopicId, in_partition: usize, is_at_work: bool) -> bool {
        let mut held = self.held.lock();
        let fits = match is_at_work {
            true => in_partition < MAX_PRODUCERS && held.total < self.limit,
            false => in_partition < MAX_FOR_NEWCOMERS && held.room(topic, self.limit) == Room::Enough,
        };
        if fits {
            held.add(topic, 1);
        }
        fits
    }

    /// How long a producer may be idle. That halves with each round from before any topic is crowded.
    fn next_idle_ms(&self, idle_ms: i64, total: usize) -> i64 {
        match total > self.limit / 4 * 3 {
            true => (idle_ms / 2).clamp(LEAST_PRODUCER_IDLE_MS, FIRST_IDLE_MS),
            false => idle_ms.saturating_mul(2),
        }
    }
}

/// Makes room, counts what is held, and lets followers tell their leaders. It never waits for the disk.
pub(super) async fn run(manager: Arc<ReplicaManager>) {
    let (budget, metrics) = (&manager.context.producers, &manager.env.metrics.producers);
    metrics.limit.set(budget.limit as i64);
    let (mut idle_ms, mut was_crowded) = (i64::MAX, false);
    while *manager.phase.borrow() < Phase::Closing {
        sleep(COUNT_EVERY).await;
        let (metadata, now, mut held) = (manager.metadata(), manager.env.now(), Held::default());
        for replica in metadata.replicas() {
            let Some(mut inner) = replica.lock_unless_busy() else { continue };
            metrics.evicted.inc_by(inner.log.evict_producers(now, idle_ms));
            if inner.log.producer_count() > 0 {
                held.add(replica.id.topic, inner.log.producer_count());
            }
        }
        idle_ms = budget.next_idle_ms(idle_ms, held.total);
        let is_crowded = held.by_topic.keys().any(|topic| held.room(*topic, budget.limit) > Room::Enough);
        if is_crowded || was_crowded {
            was_crowded = is_crowded;
            for replica in metadata.replicas().filter(|replica| !replica.internal) {
                match replica.lock_unless_busy() {
                    Some(mut inner) => {
                        replica.note_room(&mut inner, held.room(replica.id.topic, budget.limit))
                    }
                    None => was_crowded = true,
                }
            }
        }
        metrics.remembered.set(held.total as i64);
        *budget.held.lock() = held;
    }
}

impl super::Replica {
    fn note_room(&self, inner: &mut super::Inner, room: Room) {
        if std::mem::replace(&mut inner.room, room) != room {
            self.speak_soon(inner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn flood(budget: &ProducerBudget, topic: u128, is_at_work: bool) -> usize {
        (0..).take_while(|_| budget.admit(TopicId(topic), 0, is_at_work)).count()
    }

    #[test]
    fn the_limit_grows_with_memory_and_a_gibibyte_takes_300_producers_on_1000_replicas() {
        let [small, large] = [GIB / 4, GIB].map(|bytes| flood(&ProducerBudget::new(bytes), 1, false));
        assert!(large >= 300_000 && large.abs_diff(4 * small) < 10, "{small} and {large}");
    }

    #[test]
    fn a_flood_leaves_room_for_other_topics_and_for_producers_at_work() {
        let budget = ProducerBudget::new(GIB / 16);
        let admitted = [flood(&budget, 1, false), flood(&budget, 2, false), flood(&budget, 1, true)];
        assert_eq!(admitted.map(|count| (count * 100 + budget.limit / 2) / budget.limit), [80, 16, 4]);
        assert_eq!(admitted.iter().sum::<usize>(), budget.limit);
    }

    #[test]
    fn a_partition_has_a_limit_of_its_own() {
        let budget = ProducerBudget::new(GIB);
        let admits = |held| [false, true].map(|is_at_work| budget.admit(TopicId(1), held, is_at_work));
        assert_eq!([44_999, 45_000, 50_000].map(admits), [[true, true], [false, true], [false, false]]);
    }

    #[test]
    fn only_the_larger_topics_are_overdrawn() {
        let mut held = Held::default();
        [(1, 380_000), (2, 20_000)].into_iter().for_each(|(topic, count)| held.add(TopicId(topic), count));
        let rooms = [1, 2, 3].map(|topic| held.room(TopicId(topic), 200_000));
        assert_eq!(rooms, [Room::Overdrawn, Room::Crowded, Room::Enough]);
        assert_eq!(held.room(TopicId(1), 200_001), Room::Crowded);
    }

    #[test]
    fn a_small_follower_copies_all_that_a_leader_of_the_last_release_admits() {
        let (mut held, limit) = (Held::default(), ProducerBudget::new(GIB / 4).limit);
        held.add(TopicId(1), 300_000);
        assert_eq!(held.room(TopicId(1), limit), Room::Crowded);
        held.add(TopicId(1), 30_000);
        assert_eq!(held.room(TopicId(1), limit), Room::Overdrawn);
    }

    #[test]
    fn pressure_shortens_the_idle_time_to_its_floor_and_no_longer_than_it_lasts() {
        let budget = ProducerBudget::new(GIB);
        let pressed = (0..10).fold(i64::MAX, |idle_ms, _| budget.next_idle_ms(idle_ms, budget.limit));
        assert_eq!(pressed, LEAST_PRODUCER_IDLE_MS);
        assert_eq!((0..64).fold(pressed, |idle_ms, _| budget.next_idle_ms(idle_ms, 0)), i64::MAX);
    }
}

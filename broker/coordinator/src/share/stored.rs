//! What a coordinator keeps of one partition's queue: [`StoredQueue`].
//!
//! From the frontier on, no record has been looked at. Below it, a record is finished unless a page
//! lists it. So the state grows with the unfinished records, not with how far apart they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_types::{LeaderEpoch, Offset, PartitionId, Timestamp};

use crate::queue::{Cause, Holder};
use crate::record::ENTRY_BYTES;
use crate::{Committed, Letter, Letters, Missed, Position, Record, Run, Status};

/// Offsets share a few pages in turn, so that a busy queue does not leave ever new keys to compaction.
pub const PAGES: u8 = 128;
const OFFSETS_IN_A_ROW: i64 = 1024;

pub fn page_of(offset: Offset) -> u8 {
    (offset.0 / OFFSETS_IN_A_ROW).rem_euclid(PAGES.into()) as u8
}

/// Unfinished records that follow one another, and are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    pub first: Offset,
    pub count: u16,
    /// Those that have ended.
    pub deliveries: u8,
    /// Its last consumer went silent with it, so it may be the cause.
    pub is_suspect: bool,
    pub state: DeliveryState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    Available,
    Locked,
    WaitingUntil(Timestamp),
    /// It is out under a receipt handle. Once its consumer has postponed it, it counts as waiting.
    Invisible {
        until: Timestamp,
        holder: Holder,
        is_postponed: bool,
    },
    /// It waits for its dead letter.
    Dead(Cause),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub frontier: Offset,
    /// Deliveries that failed, and that another was to follow.
    pub retried: u64,
    pub dead_lettered: u64,
    /// Given up without a dead-letter topic.
    pub dropped: u64,
    pub trace: Trace,
}

/// It stays at its default until [`crate::TRACES_FORMAT`] is finalized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub missed: Missed,
    /// What is below this had left the log before the frontier was put where it is.
    pub expired_to: Offset,
    /// The unreadable records below this are counted.
    pub unreadable_to: Offset,
    /// The earliest target of a rewind. The letters from there on that the queue does not know were resent by it.
    pub replayed_from: Option<Offset>,
}

/// A whole queue, or the pages of it that have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Rises with each that one owner sends.
    pub sequence: u64,
    pub progress: Progress,
    pub pages: Vec<(u8, Vec<Pending>)>,
    pub letters: Vec<(Offset, Vec<Run>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// Chosen by the partition's leader when it opened the queue. Nobody else may write. 0 is nobody.
    pub owner: u64,
    pub leader_epoch: LeaderEpoch,
    pub sequence: u64,
    pub progress: Progress,
    /// The topic's when the queue began. Those added later are read from their start.
    pub partitions: i32,
    pub at: Timestamp,
}

#[derive(Debug, Default)]
pub struct StoredQueue {
    /// Without one there is no queue, though a deletion that was cut short may have left pages.
    pub(crate) head: Option<Head>,
    pages: BTreeMap<u8, Vec<Pending>>,
    ranges: usize,
    unfinished: u64,
    /// The ranges that await their dead letters.
    dead: u64,
    pub(crate) letters: Letters,
    /// Moves by one with each offset that is finished.
    finished: Option<Position>,
}

/// Unfinished records below the frontier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub all: u64,
    pub locked: u64,
    pub waiting: u64,
    pub dead: u64,
}

pub struct Backlog<'a> {
    pub progress: Progress,
    /// The oldest unfinished offset.
    pub start: Offset,
    /// Likewise, of those that are not waiting out a backoff.
    pub due: Offset,
    pub tally: Tally,
    /// Those that are neither settled nor back in the queue.
    pub waiting_letters: u64,
    pub finished: &'a Position,
}

impl StoredQueue {
    pub fn backlog(&self) -> Option<Backlog<'_>> {
        let progress = self.head?.progress;
        let (mut start, mut due, mut tally) = (progress.frontier, progress.frontier, Tally::default());
        let mut resent = self.letters.waiting_in(progress.frontier..Offset(i64::MAX));
        for pending in self.pending().filter(|it| it.first < progress.frontier) {
            let count = u64::from(pending.count);
            resent += self.letters.waiting_in(pending.first..pending.first + i64::from(pending.count));
            (start, tally.all) = (start.min(pending.first), tally.all + count);
            match pending.state {
                DeliveryState::Available => {}
                DeliveryState::Locked | DeliveryState::Invisible { is_postponed: false, .. } => {
                    tally.locked += count
                }
                DeliveryState::Dead(_) => tally.dead += count,
                DeliveryState::WaitingUntil(_) | DeliveryState::Invisible { is_postponed: true, .. } => {
                    tally.waiting += count;
                    continue;
                }
            }
            due = due.min(pending.first);
        }
        let waiting_letters = self.letters.waiting().saturating_sub(resent);
        Some(Backlog { progress, start, due, tally, waiting_letters, finished: self.finished.as_ref()? })
    }

    pub fn missed(&self) -> Missed {
        self.head.unwrap_or_default().progress.trace.missed
    }

    /// Whether it has waiting letters, and has ever written one to a dead-letter topic.
    pub fn may_have_copies(&self) -> bool {
        self.letters.waiting() > 0 && self.head.is_some_and(|head| head.progress.dead_lettered > 0)
    }

    /// Whether records wait for their dead letters.
    pub fn has_dead(&self) -> bool {
        self.dead > 0
    }

    /// A letter whose record is back in the queue, or ahead of it after a rewind, is shown as resent.
    pub fn letters_from(&self, start: Offset) -> impl Iterator<Item = (Offset, Letter)> {
        let frontier = self.head.unwrap_or_default().progress.frontier;
        self.letters.from(start).map(move |(offset, letter)| {
            let is_queued = letter.status != Status::Gone && (offset >= frontier || self.is_pending(offset));
            (offset, if is_queued { letter.with(Status::Resent) } else { letter })
        })
    }

    fn is_pending(&self, offset: Offset) -> bool {
        self.pending_at(offset).is_some()
    }

    /// The unfinished records that this one is among.
    pub fn pending_at(&self, offset: Offset) -> Option<&Pending> {
        let ranges = self.pages.get(&page_of(offset)).map_or(&[][..], Vec::as_slice);
        let earlier = ranges[..ranges.partition_point(|it| it.first <= offset)].last();
        earlier.filter(|it| offset - it.first < it.count.into())
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = &Pending> {
        self.pages.values().flatten()
    }

    /// Of its head, its unfinished records and its letters.
    pub(crate) fn bytes(&self) -> [usize; 3] {
        let backlog = ENTRY_BYTES * self.pages.len() + self.ranges * size_of::<Pending>();
        [size_of::<StoredQueue>() * usize::from(self.head.is_some()), backlog, self.letters.bytes()]
    }

    pub(crate) fn has_page(&self, page: u8) -> bool {
        self.pages.contains_key(&page)
    }

    pub(crate) fn pages(&self) -> Vec<(u8, Vec<Pending>)> {
        self.pages.iter().map(|(page, pending)| (*page, pending.clone())).collect()
    }

    /// Replaces the queue with an empty one, or with none. If that is cut short after the head,
    /// records are delivered again, but none is lost.
    pub(crate) fn replace(
        &self,
        group: &Arc<str>,
        partition: PartitionId,
        head: Option<Head>,
        records: &mut Vec<Record>,
    ) {
        records.push(Record::QueueHead { group: group.clone(), partition, value: head });
        records.extend(self.pages.keys().map(|&page| Record::QueuePage {
            group: group.clone(),
            partition,
            page,
            value: None,
        }));
        records.extend(self.letters.pages().map(|(page, _)| Record::LetterPage {
            group: group.clone(),
            partition,
            page,
            value: None,
        }));
    }

    pub(crate) fn replay_page(&mut self, page: u8, value: Option<Vec<Pending>>) {
        let records = |ranges: &[Pending]| ranges.iter().map(|it| u64::from(it.count)).sum::<u64>();
        let dead = |ranges: &[Pending]| {
            ranges.iter().filter(|it| matches!(it.state, DeliveryState::Dead(_))).count() as u64
        };
        let old = self.pages.remove(&page).unwrap_or_default();
        self.dead = self.dead + value.as_deref().map_or(0, dead) - dead(&old);
        (self.ranges, self.unfinished) = (self.ranges - old.len(), self.unfinished - records(&old));
        if let Some(new) = value {
            (self.ranges, self.unfinished) = (self.ranges + new.len(), self.unfinished + records(&new));
            self.pages.insert(page, new);
        }
    }

    pub(crate) fn replay_head(&mut self, id: PartitionId, head: Option<Head>) {
        let is_continued =
            self.head.is_some_and(|old| old.owner != 0) && head.is_some_and(|new| new.owner != 0);
        self.head = head;
        let committed = head.map(|head| {
            let finished = head.progress.frontier.0.saturating_sub_unsigned(self.unfinished).max(0);
            Committed::bare(id.topic, Offset(finished), head.at)
        });
        match (&mut self.finished, committed) {
            (Some(finished), Some(committed)) if is_continued => finished.advance(committed),
            (_, committed) => self.finished = committed.map(Position::new),
        }
    }
}

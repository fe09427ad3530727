//! One share group's unfinished records in one partition, at the partition's leader: [`Queue`].
//!
//! The driver looks ahead in the log when the queue asks, hands records out, and stores the queue's
//! changes with the group's coordinator. A consumer hears of nothing until that is committed.
//!
//! ```text
//!  behind its key ─► ready ─► locked ─┬─► finished
//!                      ▲              ├─► dead ─► finished, once its dead letter is committed
//!                      └── waiting ◄──┘
//! ```

mod dead_letter;
mod delivery;
mod invisibility;
mod scan;
mod unfinished;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use dead_letter::{Action, Chosen, DeadLetterOutcome, SettleError};
pub use delivery::{AcknowledgeError, AcknowledgeType, Acknowledgement, Holding, Taken, Want};
pub use invisibility::{Passed, Settlement};
pub use scan::{Scan, Seen};
use tailrace_types::{Offset, Timestamp};
use unfinished::{Entry, State, UnfinishedRecords};

use crate::dead_letters::MAX_LETTER_BYTES;
use crate::{DeliveryState, Letters, Missed, Now, Place, Progress, Snapshot, Status};

/// A queue with this many unfinished records takes on no more.
pub const MAX_UNFINISHED: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// At least 2, for the last is made alone.
    pub max_deliveries: u8,
    /// The pause after each failed delivery. The last repeats.
    pub backoff: Vec<Duration>,
    pub lock: Duration,
    pub max_locks: usize,
    pub may_renew: bool,
    /// A record that is given up waits for its dead letter.
    pub has_dead_letters: bool,
    /// Whether [`crate::TRACES_FORMAT`] is finalized.
    pub keeps_traces: bool,
}

/// A consumer, as the driver numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder(pub u64);

/// A hash of a record's key. Keys that collide are ordered as one, which is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rejected,
    Exhausted,
    /// Retention took it between two deliveries.
    Expired,
}

/// A record that waits for its dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dead {
    pub offset: Offset,
    pub deliveries: u8,
    pub cause: Cause,
    /// In an earlier letter, for a record that the log may no longer have.
    pub copy: Option<Place>,
}

/// Milliseconds since the queue was opened.
type Moment = u64;

/// What may happen only once the change before it is committed.
#[derive(Debug)]
enum AfterCommit {
    NextOfKey(Key),
    DeadLetter(Offset),
}

#[derive(Debug)]
pub struct Queue {
    pub rules: Rules,
    opened: Now,
    /// The latest that it has been told.
    clock: Moment,
    unfinished: UnfinishedRecords,
    letters: Letters,
    /// What the letters may take, and what they took when some were last forgotten.
    letter_limit: usize,
    shed_to: usize,
    progress: Progress,
    /// These know only their offset, until the log is read for their key.
    unread: BTreeSet<Offset>,
    /// The same for records that were resent and have left the log, until their letter's copy is read.
    uncopied: BTreeSet<Offset>,
    /// Keys with a record that is out or due, and the records behind those.
    busy_keys: BTreeSet<Key>,
    behind: BTreeSet<(Key, Offset)>,
    ready: BTreeSet<Offset>,
    ready_alone: BTreeSet<Offset>,
    ready_copies: BTreeSet<Offset>,
    waiting: BTreeSet<(Moment, Offset)>,
    locks: delivery::Locks,
    dead: BTreeSet<Offset>,
    log_start: Offset,
    /// Each with the sequence of the snapshot that must be committed first.
    after_commit: Vec<(u64, AfterCommit)>,
    sent: u64,
    saved: u64,
    /// The sequence that covers all changes so far.
    needed: u64,
}

impl Queue {
    /// Locks end with their leader, and those deliveries do not count. Receipt handles go on.
    pub fn restore(snapshot: &Snapshot, log_end: Offset, rules: Rules, now: Now) -> Queue {
        // The log may have been cut by an unclean election, or a tool may have named any offset.
        let progress = Progress { frontier: snapshot.progress.frontier.min(log_end), ..snapshot.progress };
        let (mut unfinished, mut unread) = (UnfinishedRecords::default(), BTreeSet::new());
        for pending in snapshot.pages.iter().flat_map(|(_, pending)| pending) {
            let moment = |time: Timestamp| time.0.saturating_sub(now.wall.0).max(0) as u64;
            let state = match pending.state {
                DeliveryState::Available | DeliveryState::Locked => State::Available,
                DeliveryState::WaitingUntil(time) => State::Waiting(moment(time)),
                DeliveryState::Invisible { until, holder, is_postponed } => {
                    State::Invisible { until: moment(until), holder, is_postponed }
                }
                DeliveryState::Dead(cause) => State::Dead(cause),
            };
            unfinished.touch(pending.first);
            let entry =
                Entry { state, deliveries: pending.deliveries, is_suspect: pending.is_suspect, ..Entry::NEW };
            let offsets = (0..pending.count).map(|step| pending.first + i64::from(step));
            for offset in offsets.filter(|offset| *offset < progress.frontier) {
                unfinished.insert(offset, entry);
                unread.insert(offset);
            }
        }
        let mut letters = Letters::default();
        snapshot.letters.iter().for_each(|(page, runs)| letters.replay_page(*page, runs.clone()));
        let (
            uncopied,
            busy_keys,
            behind,
            ready,
            ready_alone,
            ready_copies,
            waiting,
            locks,
            dead,
            after_commit,
        ) = Default::default();
        Queue {
            rules,
            opened: now,
            clock: 0,
            unfinished,
            letters,
            letter_limit: MAX_LETTER_BYTES,
            shed_to: 0,
            progress,
            unread,
            uncopied,
            busy_keys,
            behind,
            ready,
            ready_alone,
            ready_copies,
            waiting,
            locks,
            dead,
            log_start: Offset(0),
            after_commit,
            sent: 0,
            saved: 0,
            needed: 1,
        }
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    /// Whether dropping it would lose nothing, and leave nothing undone.
    pub fn is_at_rest(&self) -> bool {
        self.is_saved(self.needed) && self.locks.is_empty() && self.dead.is_empty()
    }

    /// What [`Queue::is_saved`] must say before anyone is told of the changes so far.
    pub fn sequence(&self) -> u64 {
        self.needed
    }

    pub fn is_saved(&self, sequence: u64) -> bool {
        self.saved >= sequence
    }

    /// Asks for a snapshot even if nothing has changed, which shows whether the queue is still ours.
    pub fn touch(&mut self) {
        self.needed = self.sent + 1;
    }

    /// All that has changed since the last snapshot that was saved. Only one may be under way.
    pub fn changes(&mut self, now: Now) -> Option<Snapshot> {
        if self.is_saved(self.needed) {
            return None;
        }
        self.sent += 1;
        let opened = Timestamp(now.wall.0.saturating_sub_unsigned(self.moment(now.instant)));
        Some(Snapshot {
            sequence: self.sent,
            progress: self.progress,
            pages: self.unfinished.changed_pages(opened),
            letters: self.letters.changed_pages(),
        })
    }

    /// The last snapshot is committed.
    pub fn saved(&mut self) {
        self.saved = self.sent;
        self.unfinished.saved();
        self.letters.saved();
        let due = self.after_commit.partition_point(|(sequence, _)| *sequence <= self.saved);
        for (_, action) in self.after_commit.drain(..due).collect::<Vec<_>>() {
            match action {
                AfterCommit::NextOfKey(key) => self.advance_key(key),
                AfterCommit::DeadLetter(offset) => _ = self.dead.insert(offset),
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let next = self.waiting.first().map(|(at, _)| *at).into_iter().chain(self.locks.earliest()).min()?;
        self.opened.instant.checked_add(Duration::from_millis(next))
    }

    /// Ends the locks, the pauses and the invisibilities that have run out.
    pub fn expire(&mut self, now: Instant) {
        let now = self.moment(now);
        self.clock = now;
        self.expire_locks(now);
        while let Some(&(at, offset)) = self.waiting.first().filter(|(at, _)| *at <= now) {
            self.waiting.remove(&(at, offset));
            if let State::Invisible { .. } = self.unfinished.change(offset).state {
                // That time was its pause.
                self.fail(offset, false, None);
                continue;
            }
            self.unfinished.change(offset).state = State::Available;
            self.schedule(offset);
            self.touch();
        }
    }

    fn moment(&self, now: Instant) -> Moment {
        now.saturating_duration_since(self.opened.instant).as_millis() as u64
    }

    /// Since 1970.
    fn seconds(&self) -> u32 {
        (self.opened.wall.0.saturating_add_unsigned(self.clock) / 1000).try_into().unwrap_or_default()
    }

    fn miss(&mut self, more: Missed) {
        if self.rules.keeps_traces {
            self.progress.trace.missed.add(more);
        }
    }

    /// Puts a record whose key allows it where its state belongs.
    fn schedule(&mut self, offset: Offset) {
        let Some(entry) = self.unfinished.get(offset) else { return };
        // A crash can then cost no other record its last delivery.
        let is_last = entry.deliveries >= self.rules.max_deliveries - 1;
        match entry.state {
            State::Available if entry.is_copy => self.ready_copies.insert(offset),
            State::Available if entry.is_suspect || is_last => self.ready_alone.insert(offset),
            State::Available => self.ready.insert(offset),
            State::Waiting(until) | State::Invisible { until, .. } => self.waiting.insert((until, offset)),
            State::Dead(_) => self.dead.insert(offset),
            State::Locked => unreachable!("a locked record is in no line"),
        };
    }

    fn advance_key(&mut self, key: Key) {
        match self.behind.range((key, Offset(0))..=(key, Offset(i64::MAX))).next().copied() {
            Some(next) => {
                self.behind.remove(&next);
                self.schedule(next.1);
            }
            None => _ = self.busy_keys.remove(&key),
        }
    }

    /// Like [`Queue::leave`], and settles the letter that the record may have from an earlier round.
    fn finish(&mut self, offset: Offset, status: Status) {
        if let Some(letter) = self.letters.get(offset)
            && (letter.status == Status::Waiting || status == Status::Resent)
        {
            self.letters.set(offset, letter.with(status));
        }
        self.leave(offset);
    }

    /// For a record that is in no line, and whose key it was the turn of.
    fn leave(&mut self, offset: Offset) {
        self.touch();
        let key = self.unfinished.remove(offset).and_then(|entry| entry.key);
        self.after_commit.extend(key.map(|key| (self.needed, AfterCommit::NextOfKey(key))));
    }
}

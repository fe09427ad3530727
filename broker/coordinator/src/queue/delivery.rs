//! Handing records out under a lock, and what becomes of them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use tailrace_types::Offset;

use super::unfinished::State;
use super::{Cause, Holder, Moment, Queue};
use crate::{Place, Status};

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub records: usize,
    /// It may get more, up to the end of a batch.
    pub whole_batches: bool,
    /// It gets at most one in this many of the ready records.
    pub sharers: usize,
    /// Its fetch has nothing yet, and so can take a record that must travel alone.
    pub is_empty_handed: bool,
    /// It has records of earlier fetches.
    pub holds_others: bool,
    /// The dead-letter topic can be read now.
    pub takes_copies: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Taken {
    /// In order, each with the number of this delivery.
    pub records: Vec<(Offset, u8)>,
    /// The consumer must get nothing else until it has settled this one.
    pub is_alone: bool,
    /// Where the one record is to be read instead of the log.
    pub copy: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcknowledgeType {
    /// The consumer found no record at the offset.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Acknowledgement {
    pub offsets: RangeInclusive<i64>,
    /// One for all, or one for each.
    pub types: Vec<AcknowledgeType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AcknowledgeError {
    #[error("acknowledgements must be in order, with one type for all their offsets or one for each")]
    Malformed,
    #[error(
        "the member does not hold offset {0}; its lock may have run out, or the partition's leader changed"
    )]
    NotHeld(Offset),
    #[error("share.renew.acknowledge.enable is off for this group")]
    NoRenewals,
}

/// What one consumer holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holding {
    pub records: usize,
    pub alone: usize,
}

#[derive(Clone, Copy, Debug)]
struct Lock {
    holder: Holder,
    until: Moment,
    is_alone: bool,
    holds_others: bool,
    /// The record is not sent before this snapshot is saved.
    sequence: u64,
}

#[derive(Debug, Default)]
pub(super) struct Locks {
    by_offset: BTreeMap<Offset, Lock>,
    holdings: BTreeMap<Holder, Holding>,
    /// No lock ends before this.
    earliest: Option<Moment>,
}

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.by_offset.is_empty()
    }

    pub fn earliest(&self) -> Option<Moment> {
        self.earliest
    }

    fn insert(&mut self, offset: Offset, lock: Lock) {
        let holding = self.holdings.entry(lock.holder).or_default();
        (holding.records, holding.alone) = (holding.records + 1, holding.alone + usize::from(lock.is_alone));
        self.earliest = Some(self.earliest.map_or(lock.until, |other| other.min(lock.until)));
        self.by_offset.insert(offset, lock);
    }

    fn remove(&mut self, offset: Offset) -> Option<Lock> {
        let lock = self.by_offset.remove(&offset)?;
        let holding = self.holdings.get_mut(&lock.holder)?;
        (holding.records, holding.alone) = (holding.records - 1, holding.alone - usize::from(lock.is_alone));
        if holding.records == 0 {
            self.holdings.remove(&lock.holder);
        }
        Some(lock)
    }

    fn is_held(&self, offset: Offset, holder: Holder) -> bool {
        self.by_offset.get(&offset).is_some_and(|lock| lock.holder == holder)
    }

    fn those(&self, pick: impl Fn(&Lock) -> bool) -> Vec<Offset> {
        self.by_offset.iter().filter(|(_, lock)| pick(lock)).map(|(offset, _)| *offset).collect()
    }
}

impl Queue {
    pub fn holding(&self, holder: Holder) -> Holding {
        self.locks.holdings.get(&holder).copied().unwrap_or_default()
    }

    pub fn acquire(&mut self, holder: Holder, want: Want, now: Instant) -> Taken {
        let free = self.rules.max_locks.saturating_sub(self.locks.by_offset.len());
        let may_be_alone = want.is_empty_handed && free > 0;
        let copy = self.ready_copies.first().filter(|_| may_be_alone && want.takes_copies);
        let copy = copy.and_then(|offset| self.copy_of(*offset));
        let is_alone = copy.is_some() || (may_be_alone && !self.ready_alone.is_empty());
        let lock = Lock {
            holder,
            until: self.lock_end(now),
            is_alone,
            holds_others: want.holds_others,
            sequence: self.sent + 1,
        };
        let share = if is_alone { 1 } else { free.min(self.ready.len().div_ceil(want.sharers.max(1))) };
        let mut records = Vec::<(Offset, u8)>::new();
        while records.len() < share {
            let line = match (copy, is_alone) {
                (Some(_), _) => &mut self.ready_copies,
                (None, true) => &mut self.ready_alone,
                (None, false) => &mut self.ready,
            };
            let Some(&offset) = line.first() else { break };
            let ends_batch = || {
                records.last().is_none_or(|(last, _)| *last + 1 != offset)
                    || self.unfinished.get(offset).is_none_or(|entry| !entry.continues_batch)
            };
            if records.len() >= want.records && (!want.whole_batches || ends_batch()) {
                break;
            }
            line.pop_first();
            let entry = self.unfinished.change(offset);
            entry.state = State::Locked;
            records.push((offset, entry.deliveries.saturating_add(1)));
            self.locks.insert(offset, lock);
            self.touch();
        }
        Taken { is_alone: is_alone && !records.is_empty(), records, copy }
    }

    /// For records that were never sent.
    pub fn put_back(&mut self, holder: Holder, offsets: impl IntoIterator<Item = Offset>) {
        for offset in offsets {
            if self.unlock(holder, offset) {
                self.offer_again(offset, State::Available);
            }
        }
    }

    /// For a record that was never sent, because its letter no longer holds it.
    pub fn lose_copy(&mut self, holder: Holder, offset: Offset) {
        if self.unlock(holder, offset) {
            self.lose(offset);
        }
    }

    /// Returns whether the holder had the lock.
    pub(super) fn unlock(&mut self, holder: Holder, offset: Offset) -> bool {
        self.locks.is_held(offset, holder) && self.locks.remove(offset).is_some()
    }

    pub(super) fn has_free_locks(&self) -> bool {
        self.locks.by_offset.len() < self.rules.max_locks
    }

    /// Takes all of them, or none.
    pub fn acknowledge(
        &mut self,
        holder: Holder,
        all: &[Acknowledgement],
        now: Instant,
    ) -> Result<(), AcknowledgeError> {
        if !Acknowledgement::are_sound(all) {
            return Err(AcknowledgeError::Malformed);
        }
        let each =
            || all.iter().flat_map(|it| it.offsets.clone().map(Offset).zip(it.types.iter().copied().cycle()));
        // This ends within as many steps as there are locks, however wide a range is.
        if let Some((offset, _)) = each().find(|(offset, _)| !self.locks.is_held(*offset, holder)) {
            return Err(AcknowledgeError::NotHeld(offset));
        }
        if !self.rules.may_renew && all.iter().any(|it| it.types.contains(&AcknowledgeType::Renew)) {
            return Err(AcknowledgeError::NoRenewals);
        }
        let (moment, until) = (self.moment(now), self.lock_end(now));
        self.clock = moment;
        for (offset, ack_type) in each() {
            let Some(lock) = self.locks.remove(offset) else { continue };
            match ack_type {
                AcknowledgeType::Gap => self.lose_to_compaction(offset),
                AcknowledgeType::Accept => self.finish(offset, Status::Resent),
                AcknowledgeType::Renew => self.locks.insert(offset, Lock { until, ..lock }),
                AcknowledgeType::Release => self.fail(offset, false, Some(moment)),
                AcknowledgeType::Reject => self.give_up(offset, Cause::Rejected),
            }
        }
        Ok(())
    }

    /// The consumer has gone. A record that was in company is due at once: it may never have been looked at.
    pub fn abandon(&mut self, holder: Holder, now: Instant) {
        if self.holding(holder).records == 0 {
            return;
        }
        for offset in self.locks.those(|lock| lock.holder == holder) {
            match self.locks.remove(offset) {
                Some(lock) if self.is_saved(lock.sequence) => {
                    self.lose_lock(offset, lock, lock.is_alone.then(|| self.moment(now)))
                }
                _ => self.offer_again(offset, State::Available),
            }
        }
    }

    pub(super) fn expire_locks(&mut self, now: Moment) {
        if self.locks.earliest.is_none_or(|earliest| earliest > now) {
            return;
        }
        for offset in self.locks.those(|lock| lock.until <= now) {
            let Some(lock) = self.locks.remove(offset) else { continue };
            if self.is_saved(lock.sequence) {
                self.lose_lock(offset, lock, Some(now));
            } else {
                self.locks.insert(offset, Lock { until: now + self.rules.lock.as_millis() as u64, ..lock });
            }
        }
        self.locks.earliest = self.locks.by_offset.values().map(|lock| lock.until).min();
    }

    fn lose_lock(&mut self, offset: Offset, lock: Lock, paused_from: Option<Moment>) {
        let entry = self.unfinished.change(offset);
        // Its last delivery was not alone after all, so it gets that once more.
        if lock.is_alone && lock.holds_others && !entry.is_suspect {
            entry.is_suspect = true;
            return self.offer_again(offset, State::Available);
        }
        self.fail(offset, true, paused_from);
    }

    fn lock_end(&self, now: Instant) -> Moment {
        self.moment(now + self.rules.lock) + 1
    }

    /// Ends a delivery that another may follow, after a pause that counts from `paused_from`.
    pub(super) fn fail(&mut self, offset: Offset, is_suspect: bool, paused_from: Option<Moment>) {
        let entry = self.unfinished.change(offset);
        if entry.deliveries >= self.rules.max_deliveries - 1 {
            return self.give_up(offset, Cause::Exhausted);
        }
        let pause = self.rules.backoff.get(usize::from(entry.deliveries)).or(self.rules.backoff.last());
        (entry.deliveries, entry.is_suspect) = (entry.deliveries + 1, is_suspect);
        self.progress.retried += 1;
        // A moment is rounded down, and a pause must not come out short.
        let until = paused_from
            .zip(pause.filter(|it| !it.is_zero()))
            .map(|(from, pause)| from + pause.as_millis() as u64 + 1);
        self.offer_again(offset, until.map_or(State::Available, State::Waiting));
    }

    pub(super) fn offer_again(&mut self, offset: Offset, state: State) {
        if offset < self.log_start && self.copy_of(offset).is_none() {
            return self.lose_to_retention(offset);
        }
        let entry = self.unfinished.change(offset);
        (entry.state, entry.is_copy) = (state, entry.is_copy || offset < self.log_start);
        self.schedule(offset);
        self.touch();
    }
}

impl Acknowledgement {
    pub fn are_sound(all: &[Acknowledgement]) -> bool {
        let is_sound = |it: &Acknowledgement| {
            let more =
                it.offsets.end().checked_sub(*it.offsets.start()).and_then(|it| usize::try_from(it).ok());
            more.is_some_and(|more| it.types.len() == 1 || it.types.len().checked_sub(1) == Some(more))
        };
        all.iter().all(is_sound) && all.is_sorted_by(|a, b| a.offsets.end() < b.offsets.start())
    }
}

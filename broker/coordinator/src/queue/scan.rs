//! How records come into a queue from its log, and how they leave with the log's start.

use tailrace_types::Offset;

use super::unfinished::{Entry, State};
use super::{Cause, Key, MAX_UNFINISHED, Queue};
use crate::{Missed, Place, Status};

/// With this many behind their keys, the queue looks further only when it has nothing to give.
const USUAL_LOOK_AHEAD: usize = 10_000;
/// Keeps one step short.
const MAX_SCANNED: usize = 4096;

/// What the driver should read of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    pub from: Offset,
    pub max_records: usize,
    /// It is for records that the queue has already, which may lie far apart.
    pub is_again: bool,
}

/// A record that the group should get.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub offset: Offset,
    /// `None` if it is under no order.
    pub key: Option<Key>,
    pub continues_batch: bool,
}

impl Queue {
    /// `None` if `wanted` records are ready, or the queue holds `at_most`.
    pub fn next_scan(&self, wanted: usize, at_most: usize) -> Option<Scan> {
        // A dead record must not wait for a consumer to want more.
        if let Some(&from) = self.unread.first() {
            return Some(Scan { from, max_records: MAX_SCANNED, is_again: true });
        }
        let ready = self.ready.len() + self.ready_alone.len();
        let room = at_most.min(MAX_UNFINISHED).saturating_sub(self.unfinished());
        let is_short =
            ready == 0 || (ready < wanted.min(self.rules.max_locks) && self.behind.len() < USUAL_LOOK_AHEAD);
        (is_short && room > 0).then_some(Scan {
            from: self.progress.frontier,
            max_records: room.min(MAX_SCANNED),
            is_again: false,
        })
    }

    /// Takes in all that the log has for the group from `scan.from` up to `reached`, and the records there that a
    /// view's filter could not read.
    pub fn scanned(&mut self, scan: Scan, records: &[Seen], unreadable: &[Offset], reached: Offset) {
        if scan.is_again == self.unread.is_empty()
            || scan.from != self.unread.first().copied().unwrap_or(self.progress.frontier)
        {
            return;
        }
        let reached = if scan.is_again { reached.min(self.progress.frontier) } else { reached };
        for &Seen { offset, key, continues_batch } in records.iter().take_while(|it| it.offset < reached) {
            if !scan.is_again {
                self.unfinished.insert(offset, Entry { key, continues_batch, ..Entry::NEW });
            } else if self.unread.remove(&offset) {
                let entry = self.unfinished.change(offset);
                (entry.key, entry.continues_batch) = (key, continues_batch);
            } else {
                continue;
            }
            self.line_up(offset, key);
        }
        // Compaction has taken these, or they no longer match a view.
        while let Some(offset) = self.unread.first().copied().filter(|offset| *offset < reached) {
            self.lose_unread(offset, Queue::lose_to_compaction);
        }
        // A rewind passes them again.
        let news =
            &unreadable[unreadable.partition_point(|offset| *offset < self.progress.trace.unreadable_to)..];
        if let Some(last) = news.last().filter(|_| !scan.is_again && self.rules.keeps_traces) {
            self.progress.trace.unreadable_to = last.next();
            self.miss(Missed { unreadable: news.len() as u64, ..Missed::default() });
        }
        self.progress.frontier = self.progress.frontier.max(reached);
        self.touch();
    }

    fn line_up(&mut self, offset: Offset, key: Option<Key>) {
        match key {
            Some(key) if !self.busy_keys.insert(key) => _ = self.behind.insert((key, offset)),
            _ => self.schedule(offset),
        }
    }

    fn lose_unread(&mut self, offset: Offset, lose: fn(&mut Queue, Offset)) {
        self.unread.remove(&offset);
        if self.awaits_letter(offset) {
            self.schedule(offset);
        } else if self.copy_of(offset).is_some() {
            self.uncopied.insert(offset);
        } else {
            lose(self, offset);
        }
    }

    /// The next record whose key must be read from its dead letter.
    pub fn next_copy(&self) -> Option<(Offset, Place)> {
        self.uncopied.iter().find_map(|offset| Some((*offset, self.copy_of(*offset)?)))
    }

    /// `found` is `None` if the letter no longer holds the record, and otherwise has its key.
    pub fn copied(&mut self, offset: Offset, found: Option<Option<Key>>) {
        if !self.uncopied.remove(&offset) {
            return;
        }
        let Some(key) = found else { return self.lose(offset) };
        let entry = self.unfinished.change(offset);
        (entry.key, entry.is_copy) = (key, true);
        self.line_up(offset, key);
        self.touch();
    }

    /// Where the records begin that the queue has neither looked at nor counted as missed.
    pub fn uncounted_from(&self) -> Offset {
        self.progress.frontier.max(self.progress.trace.expired_to)
    }

    /// Lets go of what retention takes, unless a consumer or a dead letter will finish it. `unseen` counts
    /// the group's records from [`Queue::uncounted_from`] to the new start.
    pub fn trim(&mut self, log_start: Offset, unseen: u64) {
        if log_start <= self.log_start {
            return;
        }
        self.log_start = log_start;
        if log_start > self.progress.frontier {
            // Letters that a rewind was to resend count when they can no longer be.
            let expired = unseen.saturating_sub(self.letters.waiting_in(self.uncounted_from()..log_start));
            self.progress.frontier = log_start;
            self.miss(Missed { expired, ..Missed::default() });
            self.touch();
        }
        for (offset, entry) in self.unfinished.below(log_start) {
            match entry.state {
                _ if self.unread.contains(&offset) => self.lose_unread(offset, Queue::lose_to_retention),
                State::Locked | State::Invisible { .. } | State::Dead(_) => {}
                _ if self.copy_of(offset).is_some() => {
                    self.unfinished.change(offset).is_copy = true;
                    if self.ready.remove(&offset) || self.ready_alone.remove(&offset) {
                        self.schedule(offset);
                    }
                }
                State::Available | State::Waiting(_) => {
                    self.leave_lines(offset, entry);
                    self.lose_to_retention(offset);
                }
            }
        }
        self.expire_letters(|_, _| false);
    }

    /// One that was never delivered is lost as any unread record is.
    pub(super) fn lose_to_retention(&mut self, offset: Offset) {
        match self.was_delivered(offset) {
            true => self.give_up(offset, Cause::Expired),
            false => self.lose(offset),
        }
    }

    /// A later record of its key has replaced it, which is a loss only if the group had begun on it.
    pub(super) fn lose_to_compaction(&mut self, offset: Offset) {
        if self.copy_of(offset).is_some() && self.unfinished.get(offset).is_some_and(|entry| !entry.is_copy) {
            self.unfinished.change(offset).is_copy = true;
            self.offer_again(offset, State::Available);
        } else if self.was_delivered(offset) || self.letters.get(offset).is_some() {
            self.lose(offset);
        } else {
            self.leave(offset);
        }
    }

    pub(super) fn lose(&mut self, offset: Offset) {
        self.miss(Missed { expired: 1, ..Missed::default() });
        self.finish(offset, Status::Gone);
    }

    pub(super) fn was_delivered(&self, offset: Offset) -> bool {
        self.unfinished.get(offset).is_some_and(|entry| entry.deliveries > 0)
    }

    pub(super) fn leave_lines(&mut self, offset: Offset, entry: Entry) {
        if entry.key.is_some_and(|key| self.behind.remove(&(key, offset))) {
            // It was not its turn, so its end must not pass the key on.
            self.unfinished.change(offset).key = None;
        }
        if let State::Waiting(until) = entry.state {
            self.waiting.remove(&(until, offset));
        }
        [&mut self.ready, &mut self.ready_alone].into_iter().for_each(|line| _ = line.remove(&offset));
    }
}

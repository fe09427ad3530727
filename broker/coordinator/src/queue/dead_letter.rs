//! Records that are given up: their dead letters, and what an operator makes of those.

use tailrace_types::Offset;

use super::unfinished::{Entry, State};
use super::{AfterCommit, Cause, Dead, MAX_UNFINISHED, Queue};
use crate::dead_letters::MAX_LETTER_BYTES;
use crate::{Letter, Missed, Place, Status};

/// What a queue's letters may take, however short memory is.
const LEAST_LETTER_BYTES: usize = 64 << 10;
/// What the letters may grow by before another attempt to forget some.
const SHED_AGAIN_BYTES: usize = 4 << 10;

/// What ends a record's wait for its dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterOutcome {
    /// The letter is committed. A broker of an earlier release does not say where.
    Written(Option<Place>),
    /// The group wants none any more.
    Unwritten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Resend,
    /// Also one that was resent or discarded before.
    ResendAgain,
    Discard,
}

/// A letter that an operator has chosen.
#[derive(Clone, Copy, Debug)]
pub struct Chosen {
    pub offset: Offset,
    pub is_in_log: bool,
    /// What the dead-letter topic says of it, if that still has it. What the queue knows goes first.
    pub written: Option<Letter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettleError {
    #[error("the queue has {MAX_UNFINISHED} unfinished records; let the consumers catch up")]
    QueueFull,
    #[error(
        "the queue remembers as many settled letters as it can; they make way once the dead-letter topic's \
         retention has taken them"
    )]
    TooManyLetters,
}

impl Queue {
    pub(super) fn give_up(&mut self, offset: Offset, cause: Cause) {
        let entry = self.unfinished.change(offset);
        (entry.state, entry.deliveries) =
            (State::Dead(cause), entry.deliveries.saturating_add((cause != Cause::Expired).into()));
        if !self.rules.has_dead_letters {
            return self.archive(offset, DeadLetterOutcome::Unwritten);
        }
        self.touch();
        self.after_commit.push((self.needed, AfterCommit::DeadLetter(offset)));
    }

    /// The oldest that wait for their dead letter.
    pub fn dead(&self) -> impl Iterator<Item = Dead> {
        self.dead.iter().filter_map(|&offset| match *self.unfinished.get(offset)? {
            Entry { state: State::Dead(cause), deliveries, .. } => {
                Some(Dead { offset, deliveries, cause, copy: self.copy_of(offset) })
            }
            _ => None,
        })
    }

    pub fn awaits_letter(&self, offset: Offset) -> bool {
        self.unfinished.get(offset).is_some_and(|entry| matches!(entry.state, State::Dead(_)))
    }

    pub fn dead_letter(&mut self, offset: Offset, outcome: DeadLetterOutcome) {
        if self.dead.remove(&offset) {
            self.archive(offset, outcome);
        }
    }

    fn archive(&mut self, offset: Offset, outcome: DeadLetterOutcome) {
        let Some(&Entry { state: State::Dead(cause), deliveries, .. }) = self.unfinished.get(offset) else {
            return;
        };
        let (count, place) = match outcome {
            DeadLetterOutcome::Written(place) => (&mut self.progress.dead_lettered, place),
            DeadLetterOutcome::Unwritten => (&mut self.progress.dropped, None),
        };
        *count += 1;
        self.leave(offset);
        if !self.rules.keeps_traces || outcome == DeadLetterOutcome::Written(None) {
            return;
        }
        // An earlier letter may hold the only copy.
        let place = place.or(self.letters.get(offset).and_then(|earlier| earlier.place));
        let mut letter =
            Letter { status: Status::Waiting, cause, deliveries, at_seconds: self.seconds(), place };
        if (cause == Cause::Expired || offset < self.log_start) && letter.copy().is_none() {
            letter.status = Status::Gone;
            let expired = u64::from(cause == Cause::Expired);
            self.miss(Missed { expired, given_up: 1 - expired, ..Missed::default() });
        }
        self.letters.set(offset, letter);
    }

    /// Where a waiting letter holds the record.
    pub(super) fn copy_of(&self, offset: Offset) -> Option<Place> {
        self.letters.get(offset).filter(|letter| letter.status == Status::Waiting)?.copy()
    }

    /// What the letter is afterwards. `None` if the record has none.
    pub fn settle(&mut self, chosen: Chosen, action: Action) -> Result<Option<Status>, SettleError> {
        let Chosen { offset, is_in_log, written } = chosen;
        let is_in_log = is_in_log && offset >= self.log_start;
        if self.awaits_letter(offset) {
            return Ok(Some(Status::Waiting));
        }
        let known = self.letters.get(offset);
        let is_replayed = self.progress.trace.replayed_from.is_some_and(|from| from <= offset);
        let Some(letter) = known.or(written.map(|it| if is_replayed { it.with(Status::Resent) } else { it }))
        else {
            return Ok(None);
        };
        let is_ahead = offset >= self.progress.frontier;
        if self.unfinished.get(offset).is_some() || (is_ahead && is_in_log) {
            return Ok(Some(Status::Resent));
        }
        // Only a client says that there is such a letter.
        if is_ahead && known.is_none() {
            return Ok(None);
        }
        let has_copy = letter.copy().is_some() && written.is_some_and(|it| it.copy().is_some());
        let status = match (action, letter.status) {
            (Action::Discard, Status::Waiting | Status::Gone) => Status::Discarded,
            (Action::Discard, status) | (Action::Resend, status @ (Status::Resent | Status::Discarded)) => {
                return Ok(Some(status));
            }
            // Compaction has taken the record.
            (_, Status::Waiting) if !is_in_log && letter.copy().is_none() && known.is_some() => Status::Gone,
            _ if is_ahead || !(is_in_log || has_copy) => return Ok(Some(Status::Gone)),
            _ if self.unfinished() >= MAX_UNFINISHED => return Err(SettleError::QueueFull),
            _ => Status::Waiting,
        };
        // A letter that is known takes more room only by parting from its neighbours.
        if self.letters.bytes() > self.letter_limit + known.map_or(0, |_| self.letter_limit / 2) {
            return Err(SettleError::TooManyLetters);
        }
        self.letters.set(offset, letter.with(status));
        self.touch();
        if status != Status::Waiting {
            self.miss(Missed { given_up: (letter.status == Status::Waiting).into(), ..Missed::default() });
            return Ok(Some(status));
        }
        self.unfinished.insert(offset, Entry::NEW);
        if is_in_log { &mut self.unread } else { &mut self.uncopied }.insert(offset);
        Ok(Some(Status::Resent))
    }

    pub fn letter_bytes(&self) -> usize {
        self.letters.bytes()
    }

    /// `has_expired` says whether the dead-letter topic has lost the letter at a place, which is so many seconds old.
    pub fn expire_letters(&mut self, has_expired: impl Fn(Place, u32) -> bool) {
        let (now, is_queued) = (self.seconds(), |offset| self.unfinished.get(offset).is_some());
        if let Some(given_up) = self.letters.expire(self.log_start, has_expired, is_queued, now) {
            self.miss(Missed { given_up, ..Missed::default() });
            self.touch();
        }
    }

    /// Keeps the letters within their limit, or within what they take now unless they `may_grow`. It
    /// never forgets that a letter of the dead-letter topic is settled.
    pub fn limit_letters(&mut self, may_grow: bool) {
        let bytes = self.letters.bytes();
        self.letter_limit = match may_grow {
            true => MAX_LETTER_BYTES,
            false => self.letter_limit.min(bytes.max(LEAST_LETTER_BYTES)),
        };
        if bytes <= self.letter_limit.max(self.shed_to + SHED_AGAIN_BYTES) {
            self.shed_to = self.shed_to.min(bytes);
            return;
        }
        let (target, unfinished, trace) =
            (self.letter_limit / 8 * 7, &self.unfinished, &mut self.progress.trace);
        let is_waiting =
            |offset, letter: Letter| letter.status == Status::Waiting && unfinished.get(offset).is_none();
        // These are no loss: a written letter that the queue does not know counts as waiting.
        self.letters.shed(target, |offset, letter| match letter.place {
            Some(_) if is_waiting(offset, letter) => {
                trace.replayed_from = trace.replayed_from.map(|from| from.max(offset.next()));
                true
            }
            place => place.is_none() && letter.status != Status::Waiting,
        });
        self.letters.shed(target, |offset, letter| {
            trace.missed.add(Missed { given_up: is_waiting(offset, letter).into(), ..Missed::default() });
            is_waiting(offset, letter)
        });
        self.shed_to = self.letters.bytes();
        self.touch();
    }
}

//! The records that a group will never get: [`Missed`], and for a group that commits offsets, [`Losses`].

use std::iter::Sum;

use bytes::BufMut;
use tailrace_types::{Offset, Timestamp};

use crate::DecodeError;
use crate::fields::{Reader, put_all};

/// The format that stores these counts, dead letters' states, and since when a group reads a topic.
pub const TRACES_FORMAT: u16 = 5;

/// Three of the commits that clients make by default.
const GRACE_MS: i64 = 15_000;
const MAX_OVERTAKEN: usize = 16;
const VERSION: i16 = 0;

/// Each count only rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missed {
    /// Deleted from the log first.
    pub expired: u64,
    /// Passed over by a rewind.
    pub skipped: u64,
    /// Dead letters that were discarded, or can no longer be resent.
    pub given_up: u64,
    /// A view's filter could not read them.
    pub unreadable: u64,
}

/// One partition's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub(crate) missed: Missed,
    /// Below these, the expired and the unreadable records are counted.
    pub expired_to: Offset,
    pub unreadable_to: Offset,
    /// The last commit, once that has expired or was deleted. What lies before it is no backlog.
    pub read_to: Offset,
    /// Deleted stretches that a consumer may have fetched before: where each ends, and its records that
    /// no commit has passed. They count once a commit leaves them behind, or none comes.
    overtaken: Vec<(Offset, u64)>,
    overtaken_at: Timestamp,
    /// The latest rewind, if the consumers were no members and so could not be told.
    pub(crate) untold: Option<Untold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Untold {
    pub at: Timestamp,
    /// The consumers' last commit before it.
    pub from: Option<Offset>,
}

impl Sum for Missed {
    fn sum<I: Iterator<Item = Missed>>(all: I) -> Missed {
        all.fold(Missed::default(), |sum, it| Missed {
            expired: sum.expired.saturating_add(it.expired),
            skipped: sum.skipped.saturating_add(it.skipped),
            given_up: sum.given_up.saturating_add(it.given_up),
            unreadable: sum.unreadable.saturating_add(it.unreadable),
        })
    }
}

impl Missed {
    pub(crate) fn add(&mut self, more: Missed) {
        *self = [*self, more].into_iter().sum();
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        [self.expired, self.skipped, self.given_up, self.unreadable]
            .into_iter()
            .for_each(|it| out.put_u64(it));
    }

    pub(crate) fn decode(value: &mut Reader) -> Result<Missed, DecodeError> {
        let (expired, skipped) = (value.u64()?, value.u64()?);
        Ok(Missed { expired, skipped, given_up: value.u64()?, unreadable: value.u64()? })
    }
}

impl Losses {
    pub fn missed(&self, now: Timestamp) -> Missed {
        self.as_of(now).missed
    }

    /// With the stretches counted whose time is up.
    pub(crate) fn as_of(&self, now: Timestamp) -> Losses {
        let mut losses = self.clone();
        if now.0.saturating_sub(self.overtaken_at.0) >= GRACE_MS {
            losses.settle();
        }
        losses
    }

    pub(crate) fn settle(&mut self) {
        self.count_first(self.overtaken.len());
    }

    fn count_first(&mut self, stretches: usize) {
        for (_, expired) in self.overtaken.drain(..stretches) {
            self.missed.add(Missed { expired, ..Missed::default() });
        }
    }

    pub(crate) fn overtake(&mut self, end: Offset, records: u64, now: Timestamp) {
        if self.overtaken.is_empty() {
            self.overtaken_at = now;
        }
        self.expired_to = end;
        self.overtaken.extend((records > 0).then_some((end, records)));
        self.count_first(self.overtaken.len().saturating_sub(MAX_OVERTAKEN));
    }

    pub(crate) fn is_overtaken(&self) -> bool {
        !self.overtaken.is_empty()
    }

    /// A commit inside a deleted stretch shows that the consumer had fetched that far. One that finds
    /// its offset gone can only land at the end of a stretch, or later.
    pub(crate) fn note_commit(&mut self, offset: Offset, now: Timestamp) {
        self.count_first(self.overtaken.partition_point(|(end, _)| *end <= offset));
        if let Some((end, records)) = self.overtaken.first_mut() {
            *records = end.0.abs_diff(offset.0).min(*records);
            self.overtaken_at = now;
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Losses>() + size_of_val(&self.overtaken[..])
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(VERSION);
        self.missed.encode(out);
        [self.expired_to.0, self.unreadable_to.0, self.read_to.0, self.overtaken_at.0]
            .into_iter()
            .for_each(|it| out.put_i64(it));
        put_all(out, &self.overtaken, |out, (end, records)| {
            out.put_i64(end.0);
            out.put_u64(*records);
        });
        out.put_i64(Timestamp::to_wire(self.untold.map(|it| it.at)));
        out.put_i64(Offset::to_wire(self.untold.and_then(|it| it.from)));
    }

    pub(crate) fn decode(mut value: Reader) -> Result<Losses, DecodeError> {
        value.version("a group's losses", VERSION)?;
        Ok(Losses {
            missed: Missed::decode(&mut value)?,
            expired_to: Offset(value.i64()?),
            unreadable_to: Offset(value.i64()?),
            read_to: Offset(value.i64()?),
            overtaken_at: Timestamp(value.i64()?),
            overtaken: value.all(|it| Ok((Offset(it.i64()?), it.u64()?)))?,
            untold: {
                let (at, from) = (Timestamp::from_wire(value.i64()?), Offset::from_wire(value.i64()?));
                at.map(|at| Untold { at, from })
            },
        })
    }
}

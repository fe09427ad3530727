//! Checking stored batches for damage: [`Scrub`]. What it finds goes to `repair.rs`.

use std::io;

use tailrace_types::Offset;

use crate::Log;
use crate::batch::Header;
use crate::epochs::Epochs;
use crate::error::{damage, is_damage};
use crate::index::Entry;
use crate::segment::Segment;
use crate::walk::{Access, Walk};

pub struct Scrub {
    pub(crate) segment: Segment,
    pub(crate) epochs: Epochs,
    pub(crate) from: Offset,
    pub(crate) max_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scrubbed {
    /// Where to go on. After damage, that is the next batch that the index knows.
    pub next: Offset,
    pub bytes: u64,
    pub damage: Option<Damage>,
}

/// The batch that should begin at `offset` is wrong or missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub offset: Offset,
    pub why: String,
}

/// How far a check got: the batches from `first` to `reached` are intact.
pub(crate) struct Progress {
    pub first: Entry,
    pub reached: Entry,
    /// Includes what a damaged batch claimed as its size.
    bytes: u64,
    /// What is wrong at `reached`.
    pub damage: Option<io::Error>,
}

impl Log {
    /// A job that checks about `max_bytes` of one segment, and at least the batch that holds
    /// `from`, or else the first. `None` from the log's end on.
    pub fn scrub(&self, from: Offset, max_bytes: usize) -> Option<Scrub> {
        let from = from.max(self.readable_start());
        (from < self.end()).then(|| Scrub {
            segment: self.state.segments[self.state.segments_below(from)].clone(),
            epochs: self.state.epochs.clone(),
            from,
            max_bytes: max_bytes as u64,
        })
    }
}

impl Scrub {
    /// If the segment was truncated or deleted meanwhile, it finds nothing and makes no progress.
    pub fn run(self) -> io::Result<Scrubbed> {
        let scrubbed = self.check().and_then(|Progress { reached, bytes, damage, .. }| {
            let Some(error) = damage else {
                return Ok(Scrubbed { next: reached.offset, bytes, damage: None });
            };
            let why =
                format!("{}, byte {}: {error}", self.segment.files.log.path.display(), reached.position);
            let next = self.segment.place_after(reached.offset.max(self.from))?.offset;
            Ok(Scrubbed { next, bytes, damage: Some(Damage { offset: reached.offset, why }) })
        });
        match self.segment.files.is_retired() {
            true => Ok(Scrubbed { next: self.from, bytes: 0, damage: None }),
            false => scrubbed,
        }
    }

    pub(crate) fn check(&self) -> io::Result<Progress> {
        let first = self.segment.place_before(self.from)?;
        let mut progress = Progress { first, reached: first, bytes: 0, damage: None };
        match self.advance(&mut progress) {
            Err(error) if is_damage(&error) => progress.damage = Some(error),
            result => result?,
        }
        Ok(progress)
    }

    fn advance(&self, progress: &mut Progress) -> io::Result<()> {
        let mut walk = self.segment.walk_at(progress.first, Access::Waiting)?;
        // A wrong length shows only at the header after it, so then each batch on the way is suspect.
        match walk.pass_while(|_, header| header.end() <= self.from) {
            Ok(Some(_)) => (progress.first, progress.reached) = (walk.at, walk.at),
            _ => walk.at = progress.first,
        }
        while walk.at.offset <= self.from || progress.bytes < self.max_bytes {
            let Some(header) = walk.peek()? else {
                let is_whole = walk.at.offset == self.segment.end;
                return if is_whole { Ok(()) } else { Err(damage("the segment ends at the wrong offset")) };
            };
            progress.bytes += header.size as u64;
            self.verify(&mut walk, &header)?;
            walk.pass(&header);
            progress.reached = walk.at;
        }
        Ok(())
    }

    fn verify(&self, walk: &mut Walk, header: &Header) -> io::Result<()> {
        walk.verify(header)?;
        self.epochs.check(header)
    }
}

//! Finding the bytes that answer a fetch: [`Read`].

use std::io;

use tailrace_host::FileRange;
use tailrace_types::{Offset, Timestamp};

use crate::Log;
use crate::batch::Header;
use crate::epochs::Epochs;
use crate::error::{damage_at, damage_near, is_damage};
use crate::index::Entry;
use crate::recent::Place;
use crate::segment::Segment;
use crate::walk::{Access, Walk};

/// To check this much takes about as long as a request does.
const QUICK_CHECK_BYTES: u64 = 5 << 18;

pub enum Read {
    Nothing,
    Ready(Slice),
    Cold(ColdRead),
}

/// Whole batches, ending at `next`.
#[derive(Clone, Debug)]
pub struct Slice {
    pub range: FileRange,
    pub next: Offset,
    /// How many lie at or after the offset that was asked for, markers among them. This and the rest
    /// allow for gaps only in a slice from [`Log::read_checked`].
    pub records: u64,
    /// Where the empty batches end, if it begins with some.
    pub gap_end: Option<Offset>,
    pub has_empty_in_a_row: bool,
    /// All its records may lie before the offset that was asked for.
    pub may_be_spent: bool,
}

impl Slice {
    pub(crate) fn without_gaps(range: FileRange, from: Offset, next: Offset) -> Slice {
        let records = (next - from).max(0) as u64;
        Slice { range, next, records, gap_end: None, has_empty_in_a_row: false, may_be_spent: false }
    }

    /// Takes in the next batch, for a reader at `from`.
    pub(crate) fn grow(&mut self, header: &Header, from: Offset, follows_empty: bool) {
        let is_empty = header.record_count == 0;
        if is_empty && (self.range.len == 0 || self.gap_end == Some(header.base)) {
            self.gap_end = Some(header.end());
        }
        self.has_empty_in_a_row |= is_empty && follows_empty;
        if !is_empty {
            self.may_be_spent = header.base < from && header.has_gaps();
        }
        self.records += i64::from(header.record_count).min(header.end() - from).max(0) as u64;
        (self.range.len, self.next) = (self.range.len + header.size, header.end());
    }
}

/// A read that may wait for the disk, or that has batches to check.
#[derive(Clone)]
pub struct ColdRead {
    segment: Segment,
    wanted: Wanted,
    /// Present if the batches are to be checked.
    epochs: Option<Epochs>,
}

/// Whole batches from the one that holds `from`, that end at or before `until` and fit in `max_bytes`.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub from: Offset,
    pub until: Offset,
    pub max_bytes: usize,
    /// The first need not fit.
    pub at_least_one: bool,
}

impl Wanted {
    /// Whether a batch may follow the `len` bytes taken so far.
    pub(crate) fn takes(&self, len: usize, size: usize, end: Offset) -> bool {
        end <= self.until && (len + size <= self.max_bytes || (len == 0 && self.at_least_one))
    }
}

impl Log {
    /// Whole batches of one segment, from the one that holds `from`, that end at or before `until`
    /// and fit in `max_bytes`. With `at_least_one` the first need not fit. Below
    /// [`Log::readable_start`] there is nothing.
    ///
    /// Unless they were appended within the last second, the read checks each batch's checksum, offset and
    /// epoch. It ends before damage, and fails if it begins there.
    pub fn read_checked(
        &self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
        at_least_one: bool,
        now: Timestamp,
    ) -> Read {
        if self.recent.is_fresh(from, now) {
            return self.read(from, until, max_bytes, at_least_one);
        }
        self.checking_read(Wanted { from, until, max_bytes, at_least_one }).map_or(Read::Nothing, Read::Cold)
    }

    pub(crate) fn checking_read(&self, wanted: Wanted) -> Option<ColdRead> {
        let (segment, wanted) = self.place(wanted)?;
        let epochs = Some(self.state.epochs.between(wanted.from, wanted.until));
        Some(ColdRead { segment: segment.clone(), wanted, epochs })
    }

    fn place(&self, wanted: Wanted) -> Option<(&Segment, Wanted)> {
        let Wanted { from, until, max_bytes, at_least_one } = wanted;
        let segment = &self.state.segments[self.state.segments_below(from)];
        ((self.readable_start()..until.min(self.end())).contains(&from) && (max_bytes > 0 || at_least_one))
            .then(|| (segment, Wanted { until: until.min(segment.end), ..wanted }))
    }

    /// Like [`Log::read_checked`], for a reader that checks the batches itself, as a follower does.
    pub fn read(&self, from: Offset, until: Offset, max_bytes: usize, at_least_one: bool) -> Read {
        let Some((segment, wanted)) = self.place(Wanted { from, until, max_bytes, at_least_one }) else {
            return Read::Nothing;
        };
        let found = match self.recent.starting_with(from) {
            Some(places) => locate_recent(segment, wanted, places),
            None => locate(segment, wanted, Access::Cached),
        };
        match found {
            Ok(found) if !segment.files.is_retired() => found.map_or(Read::Nothing, Read::Ready),
            // Any real error comes up again there, where it can be reported.
            _ => Read::Cold(ColdRead { segment: segment.clone(), wanted, epochs: None }),
        }
    }
}

impl ColdRead {
    /// Finds the batches and brings them into the page cache. `None` if none fits, or if their
    /// segment was truncated or deleted meanwhile.
    pub fn run(self) -> io::Result<Option<Slice>> {
        let found = match &self.epochs {
            Some(epochs) => verify(&self.segment, self.wanted, epochs, Access::Waiting),
            None => locate(&self.segment, self.wanted, Access::Waiting).and_then(|found| {
                if let Some(Slice { range, .. }) = &found
                    && !range.file.is_cached(range.position, range.len)
                {
                    range.file.prefetch(range.position, range.len)?;
                }
                Ok(found)
            }),
        };
        if self.segment.files.is_retired() {
            return Ok(None);
        }
        found.map_err(|error| match is_damage(&error) && damage_near(&error).is_none() {
            true => damage_at(self.wanted.from, error),
            false => error,
        })
    }

    /// Does a short check of cached batches at once, which saves the way to another thread. It is not
    /// for a caller that holds the log's lock.
    pub fn try_quickly(self) -> Read {
        let Some(epochs) = &self.epochs else { return Read::Cold(self) };
        match verify(&self.segment, self.wanted, epochs, Access::Cached) {
            Ok(found) if !self.segment.files.is_retired() => found.map_or(Read::Nothing, Read::Ready),
            _ => Read::Cold(self),
        }
    }
}

/// The batch that holds `from`, and a walk that stands before it.
fn find_first(segment: &Segment, from: Offset, access: Access) -> io::Result<(Walk, Header)> {
    let mut walk = segment.walk(access, |entry| entry.offset <= from)?;
    let first = walk.pass_while(|_, header| header.end() <= from)?;
    Ok((walk, first.ok_or_else(|| damage_at(from, format!("the segment ends before offset {from}")))?))
}

fn verify(segment: &Segment, wanted: Wanted, epochs: &Epochs, access: Access) -> io::Result<Option<Slice>> {
    let (mut walk, first) = find_first(segment, wanted.from, access)?;
    let position = walk.at.position;
    if !wanted.takes(0, first.size, first.end()) {
        // A wrong length or count must not keep a reader waiting for a batch that will never fit.
        let may_never_fit = wanted.at_least_one || first.end() > wanted.until;
        return if may_never_fit { walk.verify(&first).map(|()| None) } else { Ok(None) };
    }
    let bytes = (segment.size - position).min(wanted.max_bytes.max(first.size) as u64);
    if access == Access::Cached && bytes > QUICK_CHECK_BYTES {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    walk.expect_bytes(bytes as usize);
    let range = FileRange { file: walk.file.clone(), position, len: 0 };
    let (mut slice, mut follows_empty) = (Slice::without_gaps(range, first.base, first.base), false);
    let mut pass_wanted = || {
        while walk.at.offset < wanted.until
            && let Some(header) = walk.peek()?
            && wanted.takes(slice.range.len, header.size, header.end())
        {
            walk.verify(&header)?;
            epochs.check(&header)?;
            walk.pass(&header);
            slice.grow(&header, wanted.from, follows_empty);
            follows_empty = header.record_count == 0;
        }
        io::Result::Ok(())
    };
    match pass_wanted() {
        Err(error) if !is_damage(&error) || slice.range.len == 0 => Err(error),
        _ => Ok(Some(slice)),
    }
}

fn locate_recent<'a>(
    segment: &Segment,
    wanted: Wanted,
    places: impl Iterator<Item = &'a Place>,
) -> io::Result<Option<Slice>> {
    let (mut first, mut len, mut next) = (None, 0, wanted.from);
    for place in places {
        if !wanted.takes(len, place.size, place.end) {
            break;
        }
        first.get_or_insert(place);
        (len, next) = (len + place.size, place.end);
    }
    let Some(first) = first else { return Ok(None) };
    let file = segment.files.log.if_open().ok_or(io::ErrorKind::WouldBlock)?;
    Ok(Some(Slice::without_gaps(FileRange { file, position: first.position, len }, wanted.from, next)))
}

fn locate(segment: &Segment, wanted: Wanted, access: Access) -> io::Result<Option<Slice>> {
    let (mut walk, first) = find_first(segment, wanted.from, access)?;
    if !wanted.takes(0, first.size, first.end()) {
        return Ok(None);
    }
    let position = walk.at.position;
    walk.pass(&first);

    let limit = position.saturating_add(wanted.max_bytes as u64);
    let fits = |at: &Entry| at.offset <= wanted.until && at.position <= limit;
    if fits(&segment.tail()) {
        walk.at = segment.tail();
    } else if walk.at.offset < wanted.until && walk.at.position < limit {
        let further = segment.walk(access, fits)?;
        if further.at.position > walk.at.position {
            walk = further;
        }
        walk.pass_while(|at, header| {
            wanted.takes((at.position - position) as usize, header.size, header.end())
        })?;
    }
    let len = (walk.at.position - position) as usize;
    access.allows(&*walk.file, position, len)?;
    Ok(Some(Slice::without_gaps(FileRange { file: walk.file, position, len }, wanted.from, walk.at.offset)))
}

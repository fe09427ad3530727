//! Finding a record by its timestamp: [`TimeSearch`].

use std::io;
use std::ops::Range;

use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use crate::Log;
use crate::batch::{Header, NO_TIMESTAMP, for_each_time};
use crate::epochs::Epochs;
use crate::error::{damage, overtaken};
use crate::segment::Segment;
use crate::walk::{Access, Walk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeQuery {
    /// The first record whose timestamp is at least this.
    AtOrAfter(Timestamp),
    /// The first record with the greatest timestamp.
    Greatest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

pub struct TimeSearch {
    query: TimeQuery,
    offsets: Range<Offset>,
    segments: Vec<Segment>,
    epochs: Epochs,
}

impl Log {
    /// Searches the records from the log's start to `until`.
    pub fn search_time(&self, query: TimeQuery, until: Offset) -> TimeSearch {
        self.search_time_in(query, self.start()..until.min(self.end()))
    }

    pub(crate) fn search_time_in(&self, query: TimeQuery, offsets: Range<Offset>) -> TimeSearch {
        let least = match query {
            TimeQuery::AtOrAfter(time) => time,
            TimeQuery::Greatest => Timestamp(0),
        };
        let may_match = |segment: &&Segment| {
            segment.base.max(offsets.start) < segment.end.min(offsets.end) && segment.max_timestamp >= least
        };
        let segments = self.state.segments.iter().filter(may_match).cloned().collect();
        TimeSearch { query, offsets, segments, epochs: self.state.epochs.clone() }
    }
}

impl TimeSearch {
    /// Fails with `Interrupted` if a segment that it needs was truncated or deleted meanwhile.
    pub fn run(self) -> io::Result<Option<TimedOffset>> {
        let mut time = NO_TIMESTAMP;
        if let TimeQuery::AtOrAfter(asked) = self.query {
            time = asked;
        } else {
            for segment in &self.segments {
                time = time.max(unless_retired(segment, self.greatest_in(segment))?);
            }
            if time == NO_TIMESTAMP {
                return Ok(None);
            }
        }
        for segment in self.segments.iter().filter(|segment| segment.max_timestamp >= time) {
            if let Some(found) = unless_retired(segment, self.first_in(segment, time))? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn first_in(&self, segment: &Segment, time: Timestamp) -> io::Result<Option<TimedOffset>> {
        let Range { start, end } = self.offsets;
        let mut walk =
            segment.walk(Access::Waiting, |entry| entry.max_before < time || entry.offset <= start)?;
        let mut found = None;
        while found.is_none()
            && let Some(header) = walk.peek()?.filter(|header| header.base < end)
        {
            if header.max_timestamp >= time && header.end() > start {
                self.epochs.check(&header)?;
                self.visit(&mut walk, &header, |offset, timestamp| {
                    if timestamp >= time {
                        found.get_or_insert(TimedOffset { offset, timestamp, epoch: header.epoch });
                    }
                })?;
            } else {
                walk.verify(&header)?;
            }
            walk.pass(&header);
        }
        Ok(found)
    }

    fn greatest_in(&self, segment: &Segment) -> io::Result<Timestamp> {
        let Range { start, end } = self.offsets;
        if start <= segment.base && segment.end <= end {
            return Ok(segment.max_timestamp);
        }
        // An index entry's timestamp helps only if every record before the entry counts.
        let from_base = start <= segment.base;
        let mut walk =
            segment.walk(Access::Waiting, |entry| entry.offset <= if from_base { end } else { start })?;
        let mut greatest = if from_base { walk.at.max_before } else { NO_TIMESTAMP };
        while let Some(header) = walk.peek()?.filter(|header| header.base < end) {
            if start <= header.base && header.end() <= end {
                walk.verify(&header)?;
                greatest = greatest.max(header.max_timestamp);
            } else if header.end() > start {
                self.visit(&mut walk, &header, |_, timestamp| greatest = greatest.max(timestamp))?;
            }
            walk.pass(&header);
        }
        Ok(greatest)
    }

    /// Visits those records of a batch that the search covers.
    fn visit(
        &self,
        walk: &mut Walk,
        header: &Header,
        mut visit: impl FnMut(Offset, Timestamp),
    ) -> io::Result<()> {
        for_each_time(header, &walk.records(header)?, |offset, timestamp| {
            if self.offsets.contains(&offset) {
                visit(offset, timestamp);
            }
        })
        .map_err(damage)
    }
}

fn unless_retired<T>(segment: &Segment, result: io::Result<T>) -> io::Result<T> {
    if segment.files.is_retired() { Err(overtaken()) } else { result }
}

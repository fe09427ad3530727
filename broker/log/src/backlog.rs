//! What a log can tell about a reader that is behind: since when, and for how much longer.

use std::io;
use std::ops::Range;

use tailrace_types::{Offset, Timestamp};

use crate::error::overtaken;
use crate::segment::Segment;
use crate::walk::Access;
use crate::{Ages, Log, TimeQuery, TimeSearch};

/// A reader this near the end may have only markers left, even those of producers long forgotten.
const NEAR_THE_END: i64 = 16;
/// Append times that are younger have never been thinned.
const THINNED_AFTER_MS: i64 = 30_000;
const ROUGH_MS: i64 = 1500;
const MAX_PASSED_BATCHES: usize = 1000;
const RATE_WINDOW_MS: i64 = 30_000;

/// Looks for the first batch that holds a record.
pub struct RecordSearch {
    from: Offset,
    until: Offset,
    segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FirstRecord {
    /// The high watermark if there is none.
    pub offset: Offset,
    /// The newest timestamp in its batch.
    pub stamped: Option<Timestamp>,
}

/// Looks for the first record that arrived at or after a time.
pub struct ArrivalSearch {
    /// All from here on did.
    pub certain: Offset,
    /// Those of the doubtful offsets that are in the remote prefix.
    pub remote: Option<Range<Offset>>,
    /// Of those under the index entry before, the records' own timestamps must tell.
    doubtful: Option<TimeSearch>,
}

impl ArrivalSearch {
    pub fn reads(&self) -> bool {
        self.doubtful.is_some()
    }

    /// May wait for the disk.
    pub fn run(self) -> Offset {
        self.doubtful.and_then(|search| search.run().ok()?).map_or(self.certain, |found| found.offset)
    }
}

impl Log {
    pub fn search_arrival(&self, time: Timestamp, now: Timestamp) -> ArrivalSearch {
        let ((older, newer), end) = (self.state.append_times.around(time), self.high_watermark());
        let certain = newer.map_or(end, |entry| entry.offset).clamp(self.start(), end);
        let older = older.filter(|entry| entry.latest_arrival(now) >= time && self.start() < certain);
        let offsets = older.map(|entry| entry.offset.max(self.start())..certain);
        let remote = offsets.clone().map(|it| it.start..it.end.min(self.readable_start()));
        ArrivalSearch {
            certain,
            remote: remote.filter(|offsets| !offsets.is_empty()),
            doubtful: offsets.map(|offsets| self.search_time_in(TimeQuery::AtOrAfter(time), offsets)),
        }
    }

    pub fn ages(&self, now: Timestamp) -> Ages {
        Ages { index: self.state.append_times.clone(), now_ms: now.0 }
    }

    /// Whether batches without a record may lie anywhere in it. It looks at every producer.
    pub fn has_gaps(&self) -> bool {
        self.config.compaction.is_some()
            || self.state.segments.iter().any(|segment| !segment.aborts.is_empty())
            || self.producers().any(|it| it.coordinator_epoch.is_some())
    }

    /// `None` where reading the log would tell no more than its memory does.
    pub fn search_record(&self, from: Offset, has_gaps: bool, now: Timestamp) -> Option<RecordSearch> {
        let until = self.high_watermark();
        let (earliest, latest) =
            self.state.append_times.span_of(from).filter(|_| (self.local_start()..until).contains(&from))?;
        let is_rough = latest.is_some_and(|latest| may_be_thinned(earliest, latest, now));
        (has_gaps || is_rough || self.is_near_the_end(from)).then(|| {
            let segments = self.state.segments[self.state.segments_below(from)..].iter().take(2);
            RecordSearch { from, until, segments: segments.cloned().collect() }
        })
    }

    pub fn is_near_the_end(&self, offset: Offset) -> bool {
        self.high_watermark() - offset <= NEAR_THE_END
    }

    /// When a record was appended. Its own timestamp counts only between index entries that thinning may have left.
    pub fn appended(&self, record: FirstRecord, now: Timestamp) -> Option<Timestamp> {
        let (earliest, latest) = self.state.append_times.span_of(record.offset)?;
        let latest = latest.filter(|latest| may_be_thinned(earliest, *latest, now));
        Some(
            record
                .stamped
                .filter(|it| latest.is_some_and(|latest| (earliest..=latest).contains(it)))
                .unwrap_or(earliest),
        )
    }

    /// Records a second, over the last half minute.
    pub fn append_rate(&self, now: Timestamp) -> f64 {
        let since = Timestamp(now.0.saturating_sub(RATE_WINDOW_MS));
        self.state.append_times.first_since(since).map_or(0.0, |entry| {
            let is_young = entry.offset == Offset(0);
            let window_ms =
                if is_young { now.0.saturating_sub(entry.time.0).max(1000) } else { RATE_WINDOW_MS };
            (self.end() - entry.offset) as f64 * 1000.0 / window_ms as f64
        })
    }

    /// Until retention takes the record at `offset`, if writes go on at `records_per_second`.
    pub fn headroom_ms(&self, offset: Offset, records_per_second: f64, now: Timestamp) -> Option<u64> {
        let (segment, later) = self.state.segments[self.state.segments_below(offset)..].split_first()?;
        let by_age = self.config.retention_ms.map(|ms| segment.time_left_ms(ms, now).max(0) as u64);
        let by_size = self.config.retention_bytes.filter(|_| records_per_second > 0.0).map(|limit| {
            let to_fill =
                if later.is_empty() { self.config.segment_bytes.saturating_sub(segment.size) } else { 0 };
            let room = to_fill.saturating_add(limit.saturating_sub(later.iter().map(|it| it.size).sum()));
            let record_bytes = segment.size as f64 / (segment.end - segment.base).max(1) as f64;
            (room as f64 * 1000.0 / (records_per_second * record_bytes)) as u64
        });
        by_age.into_iter().chain(by_size).min()
    }
}

/// Otherwise the earlier entry is right to a second, whatever a producer's clock says.
fn may_be_thinned(earliest: Timestamp, latest: Timestamp, now: Timestamp) -> bool {
    let (span, age) = (latest.0.saturating_sub(earliest.0), now.0.saturating_sub(latest.0));
    span > ROUGH_MS && age > THINNED_AFTER_MS && span <= age / 4
}

impl RecordSearch {
    /// May wait for the disk.
    pub fn run(self) -> io::Result<FirstRecord> {
        let (mut found, mut passed) = (FirstRecord { offset: self.from, stamped: None }, 0);
        for segment in self.segments.iter().filter(|segment| segment.size > 0) {
            let mut walk = segment.walk(Access::Waiting, |entry| entry.offset <= self.from)?;
            walk.pass_while(|_, header| header.end() <= self.from)?;
            let first = walk.pass_while(|_, header| {
                passed += 1;
                let is_empty = header.is_control() || header.record_count == 0;
                is_empty && header.end() <= self.until && passed <= MAX_PASSED_BATCHES
            })?;
            if segment.files.is_retired() {
                return Err(overtaken());
            }
            found = FirstRecord {
                offset: walk.at.offset.max(self.from),
                stamped: first.map(|it| it.max_timestamp),
            };
            if first.is_some() {
                break;
            }
        }
        Ok(found)
    }
}

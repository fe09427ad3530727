//! A leader's search through its partitions of one topic: [`Scan`].
//!
//! It takes a step in each partition in turn, so that a record near either end is found soon wherever it is. Steps
//! begin small, since most scans only want the first few records.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tailrace_filter::Verdict;
use tailrace_log::TimeQuery;
use tailrace_log::batch::RecordView;
use tailrace_partition::{ApiError, OffsetQuery, Replica, Schemas};
use tailrace_types::{BrokerId, Offset, PartitionId, Timestamp, TopicId};
use tokio::time::Instant;

use super::criteria::{Criteria, Matcher};
use super::decoding::Decoding;
use super::merge::{Lane, Page, merge};
use super::{Found, PATIENCE, STEP_BYTES, SearchService, obstacle, open};
use crate::services::relay::{Relayed, relay};

/// A call ends after this long, so that a search whose client has gone soon stops.
const SLICE: Duration = Duration::from_millis(400);
/// It may take this long for a first step in every partition, without which a page would be out of order.
const FIRST_ROUND: Duration = Duration::from_secs(2);
const FIRST_STEP_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub struct Scan {
    pub topic: TopicId,
    pub criteria: Criteria,
    pub scope: Scope,
    pub page: Page,
    /// It stops once it has read so much.
    pub read_bytes: usize,
    pub lanes: Vec<Lane>,
}

/// Which offsets of each partition are searched. Each bound that is given applies.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Scope {
    pub from_offset: Option<i64>,
    pub from_ms: Option<i64>,
    pub before_offset: Option<i64>,
    /// It has no end, and without a start it begins with the next record.
    pub follows: bool,
    /// It does not end at an open transaction, but waits for what lies behind it.
    pub is_whole: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Scanned {
    pub lanes: Vec<Lane>,
    pub read_bytes: usize,
    /// Set if the page is full: records of a higher rank may be missing.
    pub horizon: Option<i64>,
}

impl Relayed for Scan {
    const NAME: &str = "scan";
    type Answer = Scanned;
}

/// How a lane is read.
struct Reader {
    replica: Arc<Replica>,
    matcher: Arc<Matcher>,
    schemas: Arc<Schemas>,
    step_bytes: usize,
    /// How many offsets the next step backwards tries to cover.
    width: i64,
    /// The rank of the last record that it has seen.
    reached: Option<i64>,
}

/// What one step has seen, in the order of the log.
#[derive(Default)]
struct Seen {
    found: VecDeque<Found>,
    found_bytes: usize,
    unreadable: u64,
    /// The offset and the timestamp of the first record, and the timestamp of the last.
    first: Option<(i64, i64)>,
    last_ms: Option<i64>,
    /// It found more than a page, and so has left some out.
    is_full: bool,
    /// The record whose schema is lacking. What lies beyond it, in the order of the search, is left out.
    lacking_at: Option<i64>,
}

impl SearchService {
    pub async fn scan_at(&self, leader: BrokerId, scan: Scan) -> Result<Scanned, ApiError> {
        relay(&self.broker, leader, scan, PATIENCE, |scan| self.scan_here(scan)).await
    }

    pub async fn scan_here(&self, scan: Scan) -> Result<Scanned, ApiError> {
        let (matcher, _turn) =
            (scan.criteria.compile(self.max_shown_bytes)?, self.take_turn(scan.page.bytes).await?);
        let (began, metadata, page) = (Instant::now(), self.broker.metadata(), scan.page);
        let mut scanned = Scanned { lanes: scan.lanes, read_bytes: 0, horizon: None };
        let mut readers: Vec<Option<Reader>> = scanned.lanes.iter().map(|_| None).collect();
        let is_over =
            |scanned: &Scanned, time| scanned.read_bytes >= scan.read_bytes || began.elapsed() >= time;
        // Under a quota a call may end after one step, which must not always be in the same lane.
        let (count, first) =
            (readers.len(), self.broker.env.host.system.random() as usize % readers.len().max(1));
        let places = (first..count).chain(0..first);
        for place in places.clone() {
            if began.elapsed() >= FIRST_ROUND {
                break;
            }
            let lane = &mut scanned.lanes[place];
            let opened = async {
                let id = PartitionId { topic: scan.topic, index: lane.partition };
                let (replica, matcher) = open(&metadata, id, &matcher)?;
                bound(&replica, scan.scope, lane).await?;
                let width = page.limit as i64 + 1;
                let schemas = self.broker.env.schemas.clone();
                Ok(Reader { replica, matcher, schemas, step_bytes: FIRST_STEP_BYTES, width, reached: None })
            };
            match opened.await {
                Ok(reader) => readers[place] = Some(reader),
                Err(error) => scanned.lanes[place].obstacle = Some(obstacle(error)),
            }
            if !is_over(&scanned, FIRST_ROUND) {
                scanned.advance(&mut readers, place, page).await;
            }
        }
        while readers.iter().any(Option::is_some) && !is_over(&scanned, SLICE) {
            for place in places.clone() {
                if !is_over(&scanned, SLICE) {
                    scanned.advance(&mut readers, place, page).await;
                }
            }
        }
        self.searched_bytes.inc_by(scanned.read_bytes as u64);
        Ok(scanned)
    }
}

impl Scanned {
    /// Takes a step in one lane, and drops the readers that can add nothing more to the page.
    async fn advance(&mut self, readers: &mut [Option<Reader>], place: usize, page: Page) {
        let (lane, horizon) = (&mut self.lanes[place], self.horizon);
        let is_past =
            |reader: &mut Reader| reader.reached.zip(horizon).is_some_and(|(own, last)| own >= last);
        readers[place].take_if(|reader| lane.remaining() == 0 || is_past(reader));
        let (Some(reader), had) = (&mut readers[place], lane.found.len()) else { return };
        match reader.step(lane, page).await {
            Ok(bytes) => self.read_bytes += bytes,
            Err(why) => (readers[place], lane.obstacle) = (None, Some(why)),
        }
        if lane.found.len() > had
            && let Some((cut, horizon)) = merge(&mut self.lanes, page, None).cut
        {
            cut.into_iter().for_each(|place| readers[place] = None);
            self.horizon = Some(horizon);
        }
    }
}

/// Fits the lane's offsets to what the log has now.
async fn bound(replica: &Replica, scope: Scope, lane: &mut Lane) -> Result<(), ResponseError> {
    let bounds = replica.bounds()?;
    let (start, end) =
        (bounds.start.0, if scope.is_whole { bounds.high_watermark } else { bounds.last_stable }.0);
    let (had, is_new) = (lane.remaining(), lane.rest.is_none());
    let asked = match lane.rest.clone() {
        Some(rest) if scope.follows => rest.start..end,
        Some(rest) => rest,
        None => {
            let at_time = match scope.from_ms {
                Some(ms) => {
                    let found = replica
                        .look_up(OffsetQuery::Time(TimeQuery::AtOrAfter(Timestamp(ms))), None, true)
                        .await?;
                    Some(found.map_or(bounds.last_stable.0, |found| found.offset.0))
                }
                None => None,
            };
            let (from, before) =
                (scope.from_offset.max(at_time), scope.before_offset.unwrap_or(end).min(end));
            from.unwrap_or(if scope.follows { end } else { start }).max(start)..before
        }
    };
    lane.rest = Some(asked.start.max(0)..asked.end.min(end));
    let before_deletions = lane.remaining();
    lane.added = before_deletions.saturating_sub(had);
    if is_new || scope.follows {
        lane.is_held_back = asked.end == end && bounds.high_watermark.0 > end;
    }
    lane.rest = Some(asked.start.max(start)..asked.end.min(end));
    lane.expired = before_deletions - lane.remaining();
    Ok(())
}

impl Reader {
    /// Returns the bytes that it read, or why it cannot go on.
    async fn step(&mut self, lane: &mut Lane, page: Page) -> Result<usize, String> {
        let Some(rest) = &mut lane.rest else { return Ok(0) };
        let from = if page.newest_first { rest.start.max(rest.end - self.width) } else { rest.start };
        let stable = self.replica.bounds().map_err(obstacle)?.last_stable.0;
        if stable < if page.newest_first { rest.end } else { from + 1 } {
            return Err(format!("an open transaction holds back its records from offset {stable} on"));
        }
        let stretch = self.replica.stretch_at(Offset(from), self.step_bytes).await.map_err(obstacle)?;
        let stretch = stretch.ok_or("its log has just changed")?;
        let (step_bytes, mut end, mut bytes) = (self.step_bytes, stretch.end().0, stretch.bytes());
        self.step_bytes = STEP_BYTES.min(4 * step_bytes);
        if !page.newest_first || end >= rest.end {
            let (matcher, wanted) = (self.matcher.clone(), rest.clone());
            let see = move |(seen, decoding): &mut (Seen, Decoding), record: &RecordView| {
                if !wanted.contains(&record.offset.0) || (seen.is_full && !page.newest_first) {
                    return;
                }
                let verdict = matcher.judge(record, decoding);
                match (decoding.has_lacked(), page.newest_first) {
                    (true, true) => *seen = Seen { lacking_at: Some(record.offset.0), ..Seen::default() },
                    (true, false) => _ = seen.lacking_at.get_or_insert(record.offset.0),
                    (false, false) if seen.lacking_at.is_some() => {}
                    (false, _) => seen.see(record, verdict, page, matcher.max_shown_bytes),
                }
            };
            let blank = (Seen::default(), Decoding::new(&self.schemas, page.newest_first));
            let visited = self.replica.visit(stretch, Offset(rest.end), blank, see).await;
            let ((seen, decoding), visited) = visited.map_err(obstacle)?;
            (end, bytes) = (visited.end.0, visited.bytes);
            decoding.fetch_lacking(&self.schemas).await?;
            if !page.newest_first {
                self.reached = seen.last_ms.or(self.reached);
                seen.add_forwards(lane, end);
                return Ok(bytes);
            } else if end >= rest.end {
                let fits = (rest.end - from) as f64 * self.step_bytes as f64 * 0.8 / bytes.max(1) as f64;
                self.width = (fits as i64).clamp(1, self.width.saturating_mul(16));
                self.reached = seen.first.map(|(_, ms)| page.rank(ms)).or(self.reached);
                seen.add_backwards(lane, from);
                return Ok(bytes);
            }
        }
        // A log is read only forwards, so a step backwards must reach the records that the last one began with.
        self.width = (end - from).clamp(1, (rest.end - from - 1).max(1));
        Ok(bytes)
    }
}

impl Seen {
    fn see(&mut self, record: &RecordView, verdict: Verdict, page: Page, max_shown_bytes: usize) {
        self.first.get_or_insert((record.offset.0, record.timestamp.0));
        self.last_ms = Some(record.timestamp.0);
        match verdict {
            Verdict::NoMatch => {}
            Verdict::Unreadable => self.unreadable += 1,
            Verdict::Match => self.keep(Found::of(record, self.unreadable, max_shown_bytes), page),
        }
    }

    /// It keeps one more than a page holds, which shows where the next page begins.
    fn keep(&mut self, found: Found, page: Page) {
        self.found_bytes += found.bytes();
        self.found.push_back(found);
        let is_over = |count: usize, bytes: usize| count > page.limit || (count > 1 && bytes > page.bytes);
        while let Some(oldest) = self.found.front().map(Found::bytes)
            && page.newest_first
            && is_over(self.found.len() - 1, self.found_bytes - oldest)
        {
            self.found.pop_front();
            self.found_bytes -= oldest;
        }
        self.is_full = is_over(self.found.len(), self.found_bytes);
    }

    fn add_forwards(self, lane: &mut Lane, end: i64) {
        let end = self.lacking_at.unwrap_or(end);
        let end = self.found.back().filter(|_| self.is_full).map_or(end, |last| last.offset + 1);
        lane.rest.iter_mut().for_each(|rest| rest.start = end.min(rest.end));
        let before = lane.unreadable;
        lane.found.extend(
            self.found.into_iter().map(|it| Found { unreadable_before: before + it.unreadable_before, ..it }),
        );
        lane.unreadable += self.unreadable;
    }

    /// The batch that holds `from` may have had earlier records too.
    fn add_backwards(self, lane: &mut Lane, from: i64) {
        let from = self.lacking_at.map_or(from, |offset| offset + 1);
        let (start, unseen) = match self.found.front().filter(|_| self.is_full) {
            Some(oldest) => (oldest.offset, oldest.unreadable_before),
            None => (self.first.map_or(from, |(offset, _)| offset.min(from)), 0),
        };
        lane.rest.iter_mut().for_each(|rest| rest.end = start);
        let all = lane.unreadable + self.unreadable;
        lane.found.extend(
            self.found
                .into_iter()
                .rev()
                .map(|it| Found { unreadable_before: all - it.unreadable_before, ..it }),
        );
        lane.unreadable = all - unseen;
    }
}

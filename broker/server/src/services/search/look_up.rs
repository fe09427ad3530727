//! Reading the records at some offsets of one partition: [`LookUp`].

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, LeaderNotAvailable};
use serde::{Deserialize, Serialize};
use tailrace_filter::Verdict;
use tailrace_log::batch::RecordView;
use tailrace_partition::{ApiError, Replica, refuse};
use tailrace_types::{Offset, PartitionId};
use tokio::time::Instant;

use super::criteria::{Criteria, Matcher};
use super::decoding::Decoding;
use super::{Found, PATIENCE, STEP_BYTES, SearchService, leader_of, obstacle, open};
use crate::services::relay::{Relayed, relay, through_failover};

/// Of the records in one answer, unless the first is larger.
const MAX_FOUND_BYTES: usize = 1 << 20;
const SLICE: Duration = Duration::from_secs(1);
/// What is read for each record that is wanted, at a guess.
const BYTES_PER_OFFSET: usize = 4 << 10;
/// How long a look-up waits for a new leader.
const FAILOVER: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
pub struct LookUp {
    pub partition: PartitionId,
    /// Rising.
    pub offsets: Vec<i64>,
    pub criteria: Criteria,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum AtOffset {
    Match(Found),
    NoMatch,
    /// The filter cannot read it, or an open transaction holds it back.
    Unreadable,
    Absent,
}

impl Relayed for LookUp {
    const NAME: &str = "look-up";
    /// For the first of the offsets, and for at least one.
    type Answer = Vec<AtOffset>;
}

struct Seen {
    offsets: Arc<[i64]>,
    answers: Vec<AtOffset>,
    bytes: usize,
    /// Those two, as they were at the first record whose schema is lacking.
    lacking_at: Option<(usize, usize)>,
}

impl SearchService {
    /// It answers for the first of the offsets: for at least one, and for as many as fit.
    pub async fn look_up(&self, asked: LookUp) -> Result<Vec<AtOffset>, ApiError> {
        let attempt = || async {
            let leader = leader_of(&self.broker.env.image(), asked.partition)?;
            relay(&self.broker, leader, asked.clone(), PATIENCE, |asked| self.look_up_here(asked)).await
        };
        match through_failover(FAILOVER, |error| *error != ResponseError::InvalidRequest, attempt).await? {
            answers if (1..=asked.offsets.len()).contains(&answers.len()) => Ok(answers),
            _ => refuse(ResponseError::UnknownServerError, "the leader's answer does not fit"),
        }
    }

    pub async fn look_up_here(&self, asked: LookUp) -> Result<Vec<AtOffset>, ApiError> {
        let (matcher, _turn) =
            (asked.criteria.compile(self.max_shown_bytes)?, self.take_turn(MAX_FOUND_BYTES).await?);
        let read = async {
            let (replica, matcher) =
                open(&self.broker.metadata(), asked.partition, &matcher).map_err(obstacle)?;
            self.read(&replica, matcher, asked.offsets.into()).await
        };
        let unread = |why| format!("partition {} cannot be read now: {why}", asked.partition.index);
        read.await.or_else(|why| refuse(LeaderNotAvailable, unread(why)))
    }

    async fn read(
        &self,
        replica: &Arc<Replica>,
        matcher: Arc<Matcher>,
        offsets: Arc<[i64]>,
    ) -> Result<Vec<AtOffset>, String> {
        let (began, mut seen) =
            (Instant::now(), Seen { offsets, answers: Vec::new(), bytes: 0, lacking_at: None });
        while let Some(offset) = seen.next().map(Offset)
            && (seen.answers.is_empty() || began.elapsed() < SLICE)
        {
            let bounds = replica.bounds().map_err(obstacle)?;
            if !(bounds.start..bounds.last_stable).contains(&offset) {
                let is_held_back = (bounds.last_stable..bounds.high_watermark).contains(&offset);
                seen.answers.push(if is_held_back { AtOffset::Unreadable } else { AtOffset::Absent });
                continue;
            }
            let step_bytes = STEP_BYTES.min(BYTES_PER_OFFSET * (seen.offsets.len() - seen.answers.len()));
            let stretch = replica.stretch_at(offset, step_bytes).await.map_err(obstacle)?;
            let (stretch, matcher) = (stretch.ok_or("its log has just changed")?, matcher.clone());
            let until = Offset(seen.offsets[seen.offsets.len() - 1].max(offset.0).saturating_add(1));
            let see = move |(seen, decoding): &mut (Seen, _), record: &RecordView| {
                seen.see(record, &matcher, decoding)
            };
            let schemas = &self.broker.env.schemas;
            let (decoding, visited);
            ((seen, decoding), visited) = replica
                .visit(stretch, until, (seen, Decoding::new(schemas, false)), see)
                .await
                .map_err(obstacle)?;
            decoding.fetch_lacking(schemas).await?;
            match seen.lacking_at.take() {
                Some((answers, bytes)) => {
                    seen.answers.truncate(answers);
                    seen.bytes = bytes;
                }
                None => seen.pass(visited.end.max(offset.next())),
            }
            self.searched_bytes.inc_by(visited.bytes as u64);
        }
        Ok(seen.answers)
    }
}

impl Seen {
    fn next(&self) -> Option<i64> {
        self.offsets.get(self.answers.len()).copied().filter(|_| self.bytes < MAX_FOUND_BYTES)
    }

    /// The log has no more records before this offset.
    fn pass(&mut self, end: Offset) {
        while self.next().is_some_and(|next| next < end.0) {
            self.answers.push(AtOffset::Absent);
        }
    }

    fn see(&mut self, record: &RecordView, matcher: &Matcher, decoding: &mut Decoding) {
        self.pass(record.offset);
        if self.next() == Some(record.offset.0) {
            let verdict = matcher.judge(record, decoding);
            if decoding.has_lacked() {
                self.lacking_at.get_or_insert((self.answers.len(), self.bytes));
            }
            self.answers.push(match verdict {
                Verdict::Match => {
                    let found = Found::of(record, 0, matcher.max_shown_bytes);
                    self.bytes += found.bytes();
                    AtOffset::Match(found)
                }
                Verdict::NoMatch => AtOffset::NoMatch,
                Verdict::Unreadable => AtOffset::Unreadable,
            });
        }
    }
}

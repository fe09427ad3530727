//! Browsing, following and searching a topic's records through any one broker: [`Search`].
//!
//! Each request is whole by itself. Its cursor holds the offsets that are left in every partition, so the next may go
//! to another broker, and a search that nobody continues costs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{
    LeaderNotAvailable, OffsetOutOfRange, RequestTimedOut, UnknownTopicOrPartition,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_metadata::Topic;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Read;
use tailrace_metadata::quotas::Flow;
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::record::Record;
use tailrace_types::{BrokerId, PartitionId, TopicId};
use tailrace_wire::Lease;
use tokio::time::{Instant, sleep};

use super::changes::topic_named;
use super::{Client, Ops, Placed, invalid};
use crate::services::quotas::Allowance;
use crate::services::search::{AtOffset, Criteria, Found, Lane, LookUp, Page, Scan, Scope, leader_of, merge};

/// So that a cursor fits in a URL.
const MAX_PARTITIONS: usize = 2000;
/// Of the records of one page, unless its first is larger.
const PAGE_BYTES: usize = 2 << 20;
const MIN_LEADER_BYTES: usize = 256 << 10;
/// How long a request waits for a partition that cannot be read, once the others are done.
const FAILOVER: Duration = Duration::from_secs(3);
/// Between two rounds that have read nothing.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Search {
    pub topic: String,
    /// `None` for all.
    pub partitions: Option<RangeInclusive<i32>>,
    pub criteria: Criteria,
    pub scope: Scope,
    pub newest_first: bool,
    pub limit: usize,
    /// After this it answers with what it has.
    pub time: Duration,
    pub cursor: Option<SearchCursor>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SearchCursor {
    topic: TopicId,
    searched: Searched,
    /// How many partitions the topic had.
    partitions: i32,
    /// Each unfinished partition, and what is left of it as a start and a length.
    lanes: Vec<(i32, Option<(i64, u64)>)>,
    held_back: Vec<i32>,
}

/// Since the search's first request.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Searched {
    /// The offsets that it has been through. Those that compaction or a transaction left empty count too.
    pub records: u64,
    /// The offsets that it is to go through in all, in the partitions that have answered.
    pub total: u64,
    /// Read from the logs, as stored.
    pub bytes: u64,
    /// Records that the filter could not read, and so has left out.
    pub unreadable: u64,
    /// Offsets that were deleted before it came to them.
    pub expired: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Unavailable {
    pub partition: i32,
    pub why: String,
}

pub struct Results {
    pub records: Vec<Record>,
    /// `None` once all is searched.
    pub next: Option<SearchCursor>,
    pub searched: Searched,
    /// The cursor keeps their place.
    pub unavailable: Vec<Unavailable>,
    /// The partitions whose newest records are behind an open transaction.
    pub held_back: Vec<i32>,
    /// Those that match, and are left out.
    pub too_large: Vec<Placed>,
    /// To be kept until the records are encoded.
    pub memory: Lease,
}

/// One request's progress.
struct Progress {
    lanes: Vec<Lane>,
    searched: Searched,
    found: Vec<(i32, Found)>,
    page: Page,
    is_full: bool,
}

impl Ops {
    pub async fn search(&self, client: Client<'_>, asked: Search) -> Result<Results, ApiError> {
        let topic = self.readable_topic(client, &asked.topic)?;
        asked.criteria.check()?;
        let count = self.broker.brief_metadata().image.backing(&topic).partitions.len() as i32;
        let page = Page { limit: asked.limit, bytes: PAGE_BYTES, newest_first: asked.newest_first };
        let searched = asked.cursor.as_ref().map(|it| it.searched).unwrap_or_default();
        let mut progress = Progress {
            lanes: asked.lanes(&topic, count)?,
            searched,
            found: Vec::new(),
            page,
            is_full: false,
        };
        let (began, mut has_moved, mut moved_at) = (Instant::now(), false, Instant::now());
        while !progress.lanes.is_empty() {
            let round = async {
                let quota = self.wait_for_quota(client, Flow::Fetch, 0).await?;
                let _turn = self.searches.take(client.principal).await?;
                let read_bytes = self.search_round(&asked, topic.id, &mut progress, quota.as_ref()).await?;
                quota.inspect(|quota| _ = self.services.quotas.clients.charge(quota, read_bytes));
                Ok::<_, ApiError>(read_bytes)
            };
            let read_bytes = match round.await {
                // The next request meets it again, if it lasts.
                Err(_) if has_moved => break,
                read_bytes => read_bytes?,
            };
            if read_bytes > 0 {
                (has_moved, moved_at) = (true, Instant::now());
            }
            let is_blocked = progress.lanes.iter().any(|lane| lane.obstacle.is_some());
            let is_done = match asked.scope.follows {
                true => !progress.found.is_empty(),
                false => {
                    progress.lanes.iter().all(is_finished) || (is_blocked && moved_at.elapsed() >= FAILOVER)
                }
            };
            if is_done || progress.is_full || began.elapsed() >= asked.time {
                break;
            } else if read_bytes == 0 {
                sleep(PAUSE).await;
            }
        }
        let Progress { mut lanes, mut searched, found, .. } = progress;
        let earlier = asked
            .cursor
            .iter()
            .flat_map(|it| &it.held_back)
            .filter(|index| !asked.scope.follows && (0..count).contains(index));
        let held_back =
            lanes.iter().filter(|lane| lane.is_held_back).map(|lane| lane.partition).chain(earlier.copied());
        let held_back = Vec::from_iter(BTreeSet::from_iter(held_back));
        lanes.retain(|lane| asked.scope.follows || !is_finished(lane));
        let unavailable: Vec<_> = lanes
            .iter()
            .filter_map(|lane| Some(Unavailable { partition: lane.partition, why: lane.obstacle.clone()? }))
            .collect();
        // Whoever follows the cursors must not go round for ever.
        if let Some(Unavailable { partition, why }) =
            unavailable.first().filter(|_| !has_moved && unavailable.len() == lanes.len())
        {
            return refuse(LeaderNotAvailable, format!("partition {partition} cannot be read now: {why}"));
        }
        let left = lanes.iter().map(Lane::remaining).fold(searched.expired, u64::saturating_add);
        searched.records = searched.total.saturating_sub(left);
        let place =
            |lane: &Lane| (lane.partition, lane.rest.as_ref().map(|rest| (rest.start, lane.remaining())));
        let next = SearchCursor {
            topic: topic.id,
            searched,
            partitions: count,
            lanes: lanes.iter().map(place).collect(),
            held_back: held_back.clone(),
        };
        let (bytes, mut memory) = (found.iter().map(|(_, it)| it.bytes()).sum::<usize>(), Lease::default());
        // It is held as found, as shown and as JSON.
        if bytes > PAGE_BYTES && !memory.grow(&self.broker.env.replies, 3 * bytes, false).await {
            return refuse(RequestTimedOut, "the broker has no memory for so large a record now; try again");
        }
        let too_large = found.iter().filter(|(_, it)| it.is_too_large());
        let too_large =
            too_large.map(|(partition, it)| Placed { partition: *partition, offset: it.offset }).collect();
        let records = self.show_records(topic.name.clone(), found).await;
        Ok(Results {
            records,
            next: (!lanes.is_empty()).then_some(next),
            searched,
            unavailable,
            held_back,
            too_large,
            memory,
        })
    }

    /// Has every leader search for a moment, and returns the bytes that they read.
    async fn search_round(
        &self,
        asked: &Search,
        topic: TopicId,
        progress: &mut Progress,
        quota: Option<&Allowance>,
    ) -> Result<usize, ApiError> {
        let image = self.broker.env.image();
        topic_named(&image, &asked.topic)?;
        let (mut by_leader, mut lanes) = (BTreeMap::<BrokerId, Vec<Lane>>::new(), Vec::new());
        for lane in progress.lanes.drain(..) {
            let fresh = Lane::new(lane.partition, lane.rest.clone());
            match leader_of(&image, PartitionId { topic, index: lane.partition }) {
                _ if is_finished(&lane) && !asked.scope.follows => {
                    lanes.push(Lane { is_held_back: lane.is_held_back, ..fresh })
                }
                Ok(leader) => by_leader
                    .entry(leader)
                    .or_default()
                    .push(Lane { is_held_back: lane.is_held_back, ..fresh }),
                Err(_) => lanes.push(Lane { obstacle: Some("it has no leader".into()), ..fresh }),
            }
        }
        let (page, leaders) = (progress.page, by_leader.len().max(1));
        let bytes = page.bytes.min((2 * PAGE_BYTES / leaders).max(MIN_LEADER_BYTES));
        let read_bytes =
            quota.map_or(usize::MAX, |quota| (quota.bytes_per_second() as usize / leaders).max(1));
        let ask = async |(leader, lanes): (BrokerId, Vec<Lane>)| {
            let (criteria, scope, page) = (asked.criteria.clone(), asked.scope, Page { bytes, ..page });
            let scan = Scan { topic, criteria, scope, page, read_bytes, lanes: lanes.clone() };
            (lanes, self.services.search.scan_at(leader, scan).await)
        };
        let (mut horizon, mut read_bytes) = (None::<i64>, 0usize);
        for (unscanned, answer) in join_all(by_leader.into_iter().map(ask)).await {
            match answer {
                Ok(scanned) => {
                    horizon = horizon.into_iter().chain(scanned.horizon).min();
                    read_bytes = read_bytes.saturating_add(scanned.read_bytes);
                    lanes.extend(scanned.lanes);
                }
                Err(why) => lanes
                    .extend(unscanned.into_iter().map(|it| Lane { obstacle: Some(why.to_string()), ..it })),
            }
        }
        lanes.sort_by_key(|lane| lane.partition);
        progress.add(lanes, horizon, read_bytes);
        Ok(read_bytes)
    }

    /// The record at an offset.
    pub async fn read_record(
        &self,
        client: Client<'_>,
        topic: &str,
        index: i32,
        offset: i64,
    ) -> Result<Record, ApiError> {
        let topic = self.readable_topic(client, topic)?;
        let quota = self.wait_for_quota(client, Flow::Fetch, 0).await?;
        let (_turn, partition) =
            (self.searches.take(client.principal).await?, self.partition_of(&topic, index)?);
        let asked = LookUp { partition, offsets: vec![offset], criteria: Criteria::default() };
        let Some(AtOffset::Match(found)) = self.services.search.look_up(asked).await?.pop() else {
            let why =
                format!("partition {index} of {} shows no committed record at offset {offset}", topic.name);
            return refuse(OffsetOutOfRange, why);
        };
        if found.is_too_large() {
            return Err(invalid("the record is too large to show here; `tailrace consume` reads it"));
        }
        quota.inspect(|quota| _ = self.services.quotas.clients.charge(quota, found.bytes()));
        let shown = self.show_records(topic.name.clone(), vec![(index, found)]).await;
        shown.into_iter().next().ok_or_else(|| invalid("the leader's answer is not a record"))
    }

    pub(super) fn readable_topic(&self, client: Client, name: &str) -> Result<Arc<Topic>, ApiError> {
        self.authorizer(client.principal).need(Read, Kind::Topic, [name])?;
        topic_named(&self.broker.brief_metadata().image, name).cloned()
    }

    pub(super) fn partition_of(&self, topic: &Topic, index: i32) -> Result<PartitionId, ApiError> {
        let id = PartitionId { topic: topic.id, index };
        match self.broker.brief_metadata().image.shown_partition(id) {
            Some(_) => Ok(id),
            None => refuse(UnknownTopicOrPartition, format!("topic {} has no partition {index}", topic.name)),
        }
    }

    async fn show_records(&self, topic: Arc<str>, found: Vec<(i32, Found)>) -> Vec<Record> {
        let (partitions, found): (Vec<_>, _) = found.into_iter().unzip();
        self.services
            .search
            .show(found, move |place, record, decoded| Record::of(&topic, partitions[place], record, decoded))
            .await
    }
}

fn is_finished(lane: &Lane) -> bool {
    lane.rest.as_ref().is_some_and(Range::is_empty)
}

impl Search {
    fn lanes(&self, topic: &Topic, count: i32) -> Result<Vec<Lane>, ApiError> {
        let wanted = self.partitions.clone().unwrap_or(0..=count - 1);
        if self.scope.follows
            && (self.newest_first || self.scope.before_offset.or(self.criteria.before_ms).is_some())
        {
            return Err(invalid("following a topic goes from older records to newer ones, and has no end"));
        } else if wanted.is_empty() || *wanted.start() < 0 || *wanted.end() >= count {
            return refuse(
                UnknownTopicOrPartition,
                format!("topic {} has partitions 0 to {}", topic.name, count - 1),
            );
        } else if wanted.clone().count() > MAX_PARTITIONS {
            return Err(invalid(format!(
                "one search reads at most {MAX_PARTITIONS} partitions; name a range of them"
            )));
        }
        let Some(cursor) = &self.cursor else {
            return Ok(wanted.map(|index| Lane::new(index, None)).collect());
        };
        if cursor.topic != topic.id {
            return Err(invalid(
                "the cursor is of another topic, or this one has been deleted and created again",
            ));
        }
        let rest = |(start, length): (i64, u64)| start..start.saturating_add_unsigned(length);
        let mut lanes: BTreeMap<_, _> =
            cursor.lanes.iter().map(|(index, left)| (*index, left.map(rest))).collect();
        // All the records of a partition that has been added meanwhile are new.
        let added = wanted.clone().filter(|index| self.scope.follows && *index >= cursor.partitions);
        lanes.extend(added.map(|index| (index, Some(0..0))));
        Ok(lanes
            .into_iter()
            .filter(|(index, _)| wanted.contains(index))
            .map(|(index, rest)| Lane::new(index, rest))
            .collect())
    }
}

impl Progress {
    fn add(&mut self, mut lanes: Vec<Lane>, horizon: Option<i64>, read_bytes: usize) {
        let (searched, page) = (&mut self.searched, &mut self.page);
        let order = merge(&mut lanes, *page, horizon).order;
        let mut found: Vec<_> =
            lanes.iter_mut().map(|lane| std::mem::take(&mut lane.found).into_iter()).collect();
        for (place, it) in order.into_iter().filter_map(|place| Some((place, found[place].next()?))) {
            (page.limit, page.bytes) = (page.limit - 1, page.bytes.saturating_sub(it.bytes()));
            self.found.push((lanes[place].partition, it));
        }
        self.is_full = page.limit == 0 || page.bytes < PAGE_BYTES / 2;
        searched.bytes = searched.bytes.saturating_add(read_bytes as u64);
        for lane in &lanes {
            searched.total = searched.total.saturating_add(lane.added);
            searched.expired = searched.expired.saturating_add(lane.expired);
            searched.unreadable = searched.unreadable.saturating_add(lane.unreadable);
        }
        self.lanes = lanes;
    }
}

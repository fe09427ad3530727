//! Asks the brokers for their parts of a [`LagSnapshot`].
//!
//! There are two rounds of one call to each broker. Commits are read first and log ends second, so
//! a consumer that keeps up is never seen ahead of its log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_metadata::{Image, internal};
use tailrace_rpc::peer::{
    Arrival, GroupOffsets, GroupOffsetsRequest, GroupOffsetsResponse, PartitionOffsets,
    PartitionOffsetsRequest, PartitionOffsetsResponse, PartitionQuery, QueueCounts, TopicRead,
};
use tailrace_types::{BrokerId, PartitionId, TopicId};
use tokio::time::timeout;

use super::{LagService, local};
use crate::services::groups::coordinator_of;

/// Both rounds and a wait for a turn fit in Prometheus's default of ten seconds.
pub const ROUND_TIMEOUT: Duration = Duration::from_secs(2);
/// Of all groups together. A group that has one commit in a large topic has one for each other partition.
const MAX_UNCOMMITTED: usize = 200_000;

/// What to ask about. `None` is all of them.
#[derive(Clone, Default)]
pub struct LagScope {
    pub groups: Option<Vec<String>>,
    /// Beside those that the groups read.
    pub topics: Option<BTreeSet<TopicId>>,
    /// Also find each log's offset at this time.
    pub time_ms: Option<i64>,
    /// Leave out all other partitions, and the groups that read none of these.
    pub only: Option<BTreeSet<PartitionId>>,
}

impl LagScope {
    /// These groups, and the topics that they read.
    pub fn groups(names: Option<Vec<String>>) -> LagScope {
        LagScope { groups: names, topics: Some(BTreeSet::new()), ..LagScope::default() }
    }

    pub fn readers_of(partitions: BTreeSet<PartitionId>) -> LagScope {
        LagScope { only: Some(partitions), ..LagScope::groups(None) }
    }

    fn has(&self, id: PartitionId) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&id))
    }

    fn request(&self) -> GroupOffsetsRequest {
        let partitions = self.only.iter().flatten().map(|id| (*id).into()).collect();
        GroupOffsetsRequest { groups: self.groups.clone().unwrap_or_default(), partitions }
    }
}

/// Keyed by what the series are labelled with, so that none can appear twice.
#[derive(Default)]
pub struct LagSnapshot {
    pub image: Arc<Image>,
    pub scope: LagScope,
    /// Those that were asked, and gave no answer.
    pub silent: BTreeSet<BrokerId>,
    /// Partitions of the offsets topic whose groups are missing, wholly or in part.
    pub missing_shards: usize,
    pub groups: BTreeMap<String, GroupPositions>,
    pub logs: BTreeMap<PartitionId, LogOffsets>,
    /// How many positions stand for partitions without a commit.
    pub uncommitted: usize,
}

pub struct GroupPositions {
    /// Without its offsets.
    pub reported: GroupOffsets,
    /// Sorted. A topic that the group reads has all its partitions here, with a commit or without.
    pub positions: Vec<(PartitionId, Option<CommittedPosition>)>,
    /// Those without a commit that a member holds.
    pub held: BTreeSet<PartitionId>,
    pub topics: BTreeMap<TopicId, TopicRead>,
}

impl GroupPositions {
    /// Where a backlog begins in a partition without a commit: a time, and an offset that it is not before.
    pub fn arrival(&self, id: PartitionId) -> Option<(i64, i64)> {
        let topic = self.topics.get(&id.topic)?;
        Some((topic.since_ms?, topic.counted.get(&id.index).map_or(0, |it| it.expired_to.max(it.read_to))))
    }
}

pub struct CommittedPosition {
    pub offset: i64,
    pub still_ms: u64,
    pub records_per_second: f32,
    /// The oldest commit that is remembered, and how long ago that was.
    pub oldest: (i64, u64),
    /// In a share group.
    pub queue: Option<Box<QueueCounts>>,
}

pub struct LogOffsets {
    pub reported: PartitionOffsets,
    /// What its lists are about, both sorted: these offsets, and then the arrivals.
    pub committed: Vec<i64>,
    pub arrivals: Vec<(i64, i64)>,
}

type LogAnswer = (BrokerId, PartitionOffsetsRequest, Option<PartitionOffsetsResponse>);

impl LagService {
    pub async fn snapshot(self: &Arc<Self>, scope: LagScope) -> LagSnapshot {
        let mut snapshot = LagSnapshot { image: self.broker.env.image(), scope, ..LagSnapshot::default() };
        let (image, request) = (snapshot.image.clone(), snapshot.scope.request());
        let asking = snapshot.coordinators().into_iter().filter_map(|id| image.brokers.get(&id));
        let answers = join_all(
            asking.map(|peer| async { (peer.id, ask_for_groups(self, peer, request.clone()).await) }),
        )
        .await;

        // A silent broker may have been fenced during the wait, and its partitions taken over.
        let image = self.broker.env.image();
        let newer = image.clone();
        // Sorting many groups takes too long for a thread that serves sockets.
        let sorted = self.broker.env.host.blocking(move || {
            snapshot.add_groups(answers);
            snapshot.image = newer;
            (snapshot.queries(), snapshot)
        });
        let (queries, mut snapshot) = sorted.await;
        let asking = queries.into_iter().filter_map(|(id, request)| {
            let peer = image.brokers.get(&id)?;
            Some(async move { (id, request.clone(), ask_for_logs(self, peer, request).await) })
        });
        join_all(asking).await.into_iter().for_each(|answer| snapshot.add_logs(answer));
        snapshot
    }
}

async fn ask_for_groups(
    lag: &Arc<LagService>,
    peer: &tailrace_metadata::Broker,
    request: GroupOffsetsRequest,
) -> Option<GroupOffsetsResponse> {
    if peer.id == lag.broker.id {
        return Some(local::group_offsets(lag, request).await);
    }
    let client = lag.broker.env.peer(&peer.peer_address);
    client
        .call(request, ROUND_TIMEOUT, |mut stub, request| async move { stub.group_offsets(request).await })
        .await
        .ok()
}

async fn ask_for_logs(
    lag: &Arc<LagService>,
    peer: &tailrace_metadata::Broker,
    request: PartitionOffsetsRequest,
) -> Option<PartitionOffsetsResponse> {
    // A search by time reads every log, and is no part of a scrape.
    let patience = ROUND_TIMEOUT * if request.time_ms.is_some() { 4 } else { 1 };
    if peer.id == lag.broker.id {
        return timeout(patience, local::partition_offsets(lag, request)).await.ok();
    }
    let client = lag.broker.env.peer(&peer.peer_address);
    client
        .call(request, patience, |mut stub, request| async move { stub.partition_offsets(request).await })
        .await
        .ok()
}

impl LagSnapshot {
    /// Whom to ask first.
    fn coordinators(&self) -> BTreeSet<BrokerId> {
        match &self.scope.groups {
            Some(names) => names.iter().filter_map(|name| coordinator_of(&self.image, name)).collect(),
            None => self.image.live_brokers().map(|broker| broker.id).collect(),
        }
    }

    pub fn add_groups(&mut self, answers: Vec<(BrokerId, Option<GroupOffsetsResponse>)>) {
        let shards =
            self.image.topic_named(internal::OFFSETS.name).into_iter().flat_map(|topic| &topic.partitions);
        let is_asked = |leader| answers.iter().any(|(id, _)| *id == leader);
        self.missing_shards = shards.filter(|shard| shard.leader.is_none_or(is_asked)).count();
        for (broker, answer) in answers {
            let Some(answer) = answer else {
                self.silent.insert(broker);
                continue;
            };
            self.missing_shards = self.missing_shards.saturating_sub(answer.complete_shards as usize);
            answer.groups.into_iter().for_each(|group| self.add_group(group));
        }
    }

    fn add_group(&mut self, mut reported: GroupOffsets) {
        // An earlier release sends all its groups.
        let is_wanted = self.scope.groups.as_ref().is_none_or(|names| names.contains(&reported.group_id));
        // While a shard moves, its old and its new coordinator may both answer for it.
        let is_newest = self
            .groups
            .get(&reported.group_id)
            .is_none_or(|other| other.reported.coordinator_epoch < reported.coordinator_epoch);
        if !is_wanted || !is_newest {
            return;
        }
        // Clients commit -1 to say that they have no position.
        let committed =
            std::mem::take(&mut reported.offsets).into_iter().filter(|it| it.offset >= 0).filter_map(|it| {
                let commit = CommittedPosition {
                    offset: it.offset,
                    still_ms: it.still_ms,
                    records_per_second: it.records_per_second,
                    oldest: (it.oldest_offset, it.oldest_ms),
                    queue: it.queue.map(Box::new),
                };
                Some((it.partition?.id()?, Some(commit)))
            });
        let held: BTreeSet<_> =
            std::mem::take(&mut reported.uncommitted).iter().filter_map(|it| it.id()).collect();
        let topics = std::mem::take(&mut reported.topics).into_iter();
        let topics: BTreeMap<_, _> =
            topics.filter_map(|it| Some((TopicId::from_slice(&it.topic_id)?, it))).collect();
        let mut positions: BTreeMap<_, _> = held.iter().map(|id| (*id, None)).chain(committed).collect();
        positions.retain(|id, _| self.image.shown_partition(*id).is_some() && self.scope.has(*id));
        let read =
            topics.iter().filter(|(_, it)| it.since_ms.is_some()).filter_map(|(id, _)| self.image.topic(*id));
        for (id, _) in read.flat_map(|topic| self.image.shown_partitions(topic)) {
            if self.uncommitted == MAX_UNCOMMITTED {
                break;
            }
            if self.scope.has(id) && !positions.contains_key(&id) {
                positions.insert(id, None);
                self.uncommitted += 1;
            }
        }
        let positions = positions.into_iter().collect();
        self.groups.insert(reported.group_id.clone(), GroupPositions { reported, positions, held, topics });
    }

    /// The topics that the groups have a position in, or subscribe to.
    pub fn topics_read(&self) -> BTreeSet<TopicId> {
        let subscribed = self.groups.values().flat_map(|group| &group.reported.subscribed_topics);
        let subscribed = subscribed.filter_map(|name| Some(self.image.topic_named(name)?.id));
        self.groups
            .values()
            .flat_map(|group| &group.positions)
            .map(|(id, _)| id.topic)
            .chain(subscribed)
            .collect()
    }

    /// What to ask each leader that was not silent in the first round.
    pub fn queries(&self) -> BTreeMap<BrokerId, PartitionOffsetsRequest> {
        let mut asked = BTreeMap::<PartitionId, (BTreeSet<i64>, BTreeSet<(i64, i64)>)>::new();
        for group in self.groups.values() {
            for (id, commit) in &group.positions {
                let (offsets, arrivals) = asked.entry(*id).or_default();
                match commit {
                    Some(it) => {
                        offsets.extend(it.queue.iter().map(|queue| queue.frontier).chain([it.offset]))
                    }
                    None => arrivals.extend(group.arrival(*id)),
                }
            }
        }
        let topics = self.scope.topics.as_ref().map(|named| named | &self.topics_read());
        let wanted = self
            .image
            .topics()
            .filter(|topic| topics.as_ref().is_none_or(|topics| topics.contains(&topic.id)));
        let mut queries = BTreeMap::<BrokerId, PartitionOffsetsRequest>::new();
        for (id, partition) in wanted.flat_map(|topic| self.image.shown_partitions(topic)) {
            let Some(leader) = partition.leader.filter(|it| !self.silent.contains(it) && self.scope.has(id))
            else {
                continue;
            };
            let (committed, arrivals) = asked.remove(&id).unwrap_or_default();
            let request = queries.entry(leader).or_default();
            request.time_ms = self.scope.time_ms;
            request.partitions.push(PartitionQuery {
                partition: Some(id.into()),
                committed: committed.into_iter().collect(),
                arrivals: arrivals.into_iter().map(|(since_ms, floor)| Arrival { since_ms, floor }).collect(),
            });
        }
        queries
    }

    pub fn add_logs(&mut self, (broker, request, response): LogAnswer) {
        let Some(response) = response else {
            self.silent.insert(broker);
            return;
        };
        let asked = request
            .partitions
            .into_iter()
            .map(|query| (query.partition.as_ref().and_then(|it| it.id()), query));
        let mut asked: BTreeMap<_, _> = asked.collect();
        for reported in response.partitions {
            if let Some((Some(id), PartitionQuery { committed, arrivals, .. })) =
                asked.remove_entry(&reported.partition.as_ref().and_then(|it| it.id()))
            {
                let arrivals = arrivals.into_iter().map(|it| (it.since_ms, it.floor)).collect();
                self.logs.insert(id, LogOffsets { reported, committed, arrivals });
            }
        }
    }
}

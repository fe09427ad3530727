//! One broker's part of a snapshot: the groups that it coordinates and the logs that it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use tailrace_coordinator::{Backlog, Group, GroupState, Missed, ShareGroup, Topics};
use tailrace_metadata::{Topic, TopicKind, internal};
use tailrace_partition::{ReadBudget, RemoteTimes, ViewSearch};
use tailrace_rpc::peer::{
    CommittedOffset, Counted, GroupMember, GroupOffsets, GroupOffsetsRequest, GroupOffsetsResponse,
    PartitionOffsetsRequest, PartitionOffsetsResponse, PartitionQuery, QueueCounts, TopicRead,
};
use tailrace_types::{Offset, PartitionId, Timestamp, TopicId};
use tailrace_wire::TopicRef;
use tokio::time::Instant;

use super::LagService;
use super::snapshot::ROUND_TIMEOUT;
use crate::services::coordinator::{Context, shard_in};

/// About 100,000 committed offsets.
const MAX_GROUP_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 40;
const RECENT_MS: i64 = 120_000;
/// Reads of the logs for one answer. Past them, an old backlog's age is rougher.
const MAX_READS: usize = 2000;
/// Shared evenly by views' partitions. Past it, the next answer goes on with the search, and a view's lag
/// is too high meanwhile.
const MAX_FILTERED_BYTES: usize = 64 << 20;
/// Of batches' headers for one answer, in at most 2,000 reads. Past it a lag counts markers, until later
/// answers have read on.
const MAX_GAP_COUNT_BYTES: usize = 16 << 20;

pub async fn group_offsets(lag: &Arc<LagService>, request: GroupOffsetsRequest) -> GroupOffsetsResponse {
    let mut response = GroupOffsetsResponse::default();
    let Some(shards) = lag.broker.metadata().image.topic_named(internal::OFFSETS.name).cloned() else {
        return response;
    };
    // A shard that is loading or cannot commit must not cost the caller all the others.
    let deadline = Instant::now() + ROUND_TIMEOUT / 2;
    let (mut bytes, wants_all) = (0, request.groups.is_empty());
    let only: BTreeSet<_> = request.partitions.iter().filter_map(|it| it.id()).collect();
    let topics: BTreeSet<_> = only.iter().map(|id| id.topic).collect();
    let read = lag.coordinator.read_all(deadline, |shard, context| {
        let mut groups = Vec::new();
        let named = request.groups.iter().filter_map(|name| shard.group(name));
        for group in shard.groups().take_while(|_| wants_all).chain(named) {
            if bytes >= MAX_GROUP_BYTES {
                return (groups, false);
            }
            if !only.is_empty() && !group.topics().any(|topic| topics.contains(&topic)) {
                continue;
            }
            let mut group = report(group, &shards, context, !wants_all);
            if !only.is_empty() {
                keep_only(&mut group, &only, &topics);
            }
            let counted: usize = group.topics.iter().map(|it| 1 + it.counted.len()).sum();
            bytes += group.group_id.len()
                + ENTRY_BYTES * (1 + group.offsets.len() + group.uncommitted.len() + counted);
            groups.push(group);
        }
        (groups, true)
    });
    for (groups, is_complete) in read.await.into_iter().flatten() {
        response.groups.extend(groups);
        response.complete_shards += u32::from(is_complete);
    }
    response
}

fn keep_only(group: &mut GroupOffsets, only: &BTreeSet<PartitionId>, topics: &BTreeSet<TopicId>) {
    let is_wanted = |id: Option<PartitionId>| id.is_some_and(|id| only.contains(&id));
    group.offsets.retain(|it| is_wanted(it.partition.as_ref().and_then(|it| it.id())));
    group.uncommitted.retain(|it| is_wanted(it.id()));
    group.topics.retain_mut(|read| {
        let topic = TopicId::from_slice(&read.topic_id).unwrap_or_default();
        read.counted.retain(|&index, _| only.contains(&PartitionId { topic, index }));
        topics.contains(&topic)
    });
}

fn report(group: &Group, shards: &Topic, context: &Context, in_detail: bool) -> GroupOffsets {
    let (shard, now) = (shards.partition(shard_in(shards, group.id()).index), context.now.wall);
    let offsets = group.offsets(context).map(|(_, index, position)| CommittedOffset {
        partition: Some(PartitionId { topic: position.topic_id, index }.into()),
        offset: position.offset.0,
        still_ms: position.still_ms(now),
        records_per_second: position.records_per_second(now) as f32,
        queue: None,
        oldest_offset: position.oldest().0.0,
        oldest_ms: now.0.saturating_sub(position.oldest().1.0).max(0) as u64,
    });
    let members = group.assignments(context);
    let lacks_commit = |id: &&PartitionId| {
        let committed = context.name(id.topic).and_then(|topic| group.offset(topic, id.index, context));
        committed.is_none_or(|committed| committed.offset.0 < 0)
    };
    let is_settled = group.state() == GroupState::Stable && group.protocol_type() == "consumer";
    let mut report = GroupOffsets {
        group_id: group.id().into(),
        coordinator_epoch: shard.map_or(0, |shard| shard.leader_epoch.0),
        members: group.member_count() as u32,
        offsets: group.share().map_or_else(|| offsets.collect(), |share| queues(share, now)),
        state: group.state().name().into(),
        protocol: group.kind().into(),
        generation: group.generation().0,
        recent_rebalances: group.rebalances_since(Timestamp(now.0.saturating_sub(RECENT_MS))) as u32,
        idle_members: members.iter().filter(|(.., held)| is_settled && held.is_empty()).count() as u32,
        uncommitted: members
            .iter()
            .flat_map(|(.., held)| held)
            .filter(lacks_commit)
            .map(|id| (*id).into())
            .collect(),
        topics: topics_read(group, context),
        is_self_assigned: group.is_self_assigned(context),
        awaits_restart: group.awaits_restart(context),
        ..GroupOffsets::default()
    };
    if in_detail {
        report.rewind_ids = group.rewind_ids().to_vec();
        report.subscribed_topics = group.subscribed_topics(context).into_iter().flatten().collect();
        report.member_details.extend(members.into_iter().map(|(id, profile, held)| GroupMember {
            member_id: id.into(),
            instance_id: profile.instance_id.clone(),
            client_id: profile.client_id.clone(),
            host: profile.client_host.clone(),
            partitions: held.into_iter().map(Into::into).collect(),
        }));
    }
    report
}

fn topics_read(group: &Group, context: &Context) -> Vec<TopicRead> {
    let (mut all, mut missed) =
        (BTreeMap::<TopicId, TopicRead>::new(), BTreeMap::<TopicId, Vec<Missed>>::new());
    for (name, _, position) in group.offsets(context).filter(|_| group.share().is_none()) {
        let since_ms = || group.oldest_commit(name).map(|time| time.0);
        all.entry(position.topic_id).or_insert_with(|| TopicRead {
            since_ms: since_ms(),
            has_commits: true,
            ..TopicRead::default()
        });
    }
    group.traces().since().iter().for_each(|(id, time)| all.entry(*id).or_default().since_ms = Some(time.0));
    for (id, losses) in group.traces().losses() {
        let (own, Offset(expired_to), Offset(unreadable_to)) =
            (losses.missed(context.now.wall), losses.expired_to, losses.unreadable_to);
        let counted = Counted { expired_to, unreadable_to, expired: own.expired, read_to: losses.read_to.0 };
        all.entry(id.topic).or_default().counted.insert(id.index, counted);
        missed.entry(id.topic).or_default().push(own);
    }
    for (id, queue) in group.share().into_iter().flat_map(ShareGroup::queues) {
        all.entry(id.topic).or_default().has_commits = true;
        missed.entry(id.topic).or_default().push(queue.missed());
    }
    let complete = |(id, read): (TopicId, TopicRead)| {
        let Missed { expired, skipped, given_up, unreadable } =
            missed.remove(&id).into_iter().flatten().sum();
        TopicRead { topic_id: id.to_bytes().to_vec().into(), expired, skipped, given_up, unreadable, ..read }
    };
    all.into_iter().map(complete).collect()
}

fn queues(group: &ShareGroup, now: Timestamp) -> Vec<CommittedOffset> {
    let backlogs = group.queues().iter().filter_map(|(id, queue)| Some((*id, queue.backlog()?)));
    let report =
        |(id, Backlog { progress, due, tally, waiting_letters, finished, .. }): (PartitionId, Backlog)| {
            CommittedOffset {
                partition: Some(id.into()),
                offset: due.0,
                still_ms: finished.still_ms(now),
                records_per_second: finished.records_per_second(now) as f32,
                queue: Some(QueueCounts {
                    frontier: progress.frontier.0,
                    unfinished: tally.all,
                    // Locks that ended with their leader stay on record until a consumer comes back.
                    in_flight: if group.members().is_empty() { 0 } else { tally.locked },
                    waiting: tally.waiting,
                    dead: tally.dead,
                    retried: progress.retried,
                    dead_lettered: progress.dead_lettered,
                    dropped: progress.dropped,
                    waiting_letters,
                }),
                ..CommittedOffset::default()
            }
        };
    backlogs.map(report).collect()
}

pub async fn partition_offsets(
    lag: &Arc<LagService>,
    request: PartitionOffsetsRequest,
) -> PartitionOffsetsResponse {
    let (this, metadata, time) = (lag.clone(), lag.broker.metadata(), request.time_ms.map(Timestamp));
    let mut budget = ReadBudget { reads: MAX_READS, filtered_bytes: 0, gap_count_bytes: MAX_GAP_COUNT_BYTES };
    let has_readers = |query: &PartitionQuery| !query.committed.is_empty() || !query.arrivals.is_empty();
    let searches_view = |query: &&PartitionQuery| {
        let topic = query.partition.as_ref().and_then(|it| metadata.image.topic(it.id()?.topic));
        has_readers(query) && topic.is_some_and(|topic| matches!(topic.kind(), TopicKind::View { .. }))
    };
    let share = MAX_FILTERED_BYTES / request.partitions.iter().filter(searches_view).count().max(1);
    let ask_bucket = async |query: &PartitionQuery| {
        let id = query.partition.as_ref()?.id()?;
        let (replica, _) = metadata.readable(&TopicRef::Id(id.topic), id.index).ok()?;
        replica.remote_times(query, time, ROUND_TIMEOUT / 2).await
    };
    let remote_times = join_all(request.partitions.iter().map(ask_bucket)).await;
    let answer_one = move |(query, remote): (PartitionQuery, Option<RemoteTimes>)| {
        let id = query.partition.as_ref()?.id()?;
        let (replica, filter) = metadata.readable(&TopicRef::Id(id.topic), id.index).ok()?;
        let through = filter.map(|filter| ViewSearch { view: id, filter, searches: &this.searches });
        if through.is_some() && has_readers(&query) {
            budget.filtered_bytes += share;
        }
        let mut answer = replica.lag(&query, (time, remote?), through, &mut budget)?;
        answer.partition = Some(id.into());
        answer.slowed = this.quotas.backpressure.slows(replica.id.topic);
        Some(answer)
    };
    let queries = request.partitions.into_iter().zip(remote_times);
    let answered = lag.broker.env.host.blocking(move || queries.filter_map(answer_one).collect());
    PartitionOffsetsResponse { partitions: answered.await }
}

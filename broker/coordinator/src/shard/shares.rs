//! The requests of share groups' members, of their queues' leaders, and of tools.

use std::sync::Arc;

use tailrace_types::{LeaderEpoch, Offset, PartitionId, TopicId};

use super::{GroupShard, check_group_id};
use crate::share::{MAX_OFFSET, ShareGroupRecord};
use crate::{
    Effects, Group, GroupError, Head, Machine, Move, Moved, Now, Pressure, Progress, Record, ShareGroup,
    ShareHeartbeat, ShareHeartbeatReply, Snapshot, StoredQueue, Topics,
};

const OTHER_KIND: GroupError =
    GroupError::NotFound("the group is not a share group; choose another group id, or delete it");
const NO_SUCH_GROUP: GroupError = GroupError::NotFound("there is no such share group");

/// A deposed leader has heard of it long before. The fence must end, since recovering a lost quorum can lower epochs.
const DEPOSED_FOR_MS: i64 = 60_000;

/// A leader's claim to a queue.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub owner: u64,
    pub leader_epoch: LeaderEpoch,
    /// Where a new queue begins.
    pub start: Offset,
}

impl GroupShard {
    pub fn share_group(&self, id: &str) -> Result<&ShareGroup, GroupError> {
        self.groups.get(id).ok_or(NO_SUCH_GROUP)?.share().ok_or(OTHER_KIND)
    }

    /// Whether a member that joins now would be a share group's first ever.
    pub fn awaits_first_share_member(&self, id: &str) -> bool {
        match self.groups.get(id) {
            Some(group) => group.share().map_or(group.is_only_rewound(), |share| share.epoch() == 0),
            None => self.check_new_group(id).is_ok(),
        }
    }

    /// `None` if there is no group of that name, and room for one.
    fn share_group_or_room(&self, id: &str) -> Result<Option<&ShareGroup>, GroupError> {
        check_group_id(id)?;
        match self.groups.contains_key(id) {
            true => self.share_group(id).map(Some),
            false => self.check_new_group(id).map(|()| None),
        }
    }

    pub fn share_heartbeat(
        &mut self,
        heartbeat: &ShareHeartbeat,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<ShareHeartbeatReply, GroupError> {
        heartbeat.check()?;
        if heartbeat.epoch == 0 {
            self.turn_into_queues(heartbeat.group, topics, now, effects);
        }
        let (new, mut records) = (ShareGroup::default(), Vec::new());
        let group = self.share_group_or_room(heartbeat.group)?.unwrap_or(&new);
        let reply = group.heartbeat(heartbeat, topics, (&self.settings, self.room()), now, &mut records)?;
        if self.pressure == Pressure::None {
            self.begin_awaited(heartbeat, topics, now, &mut records);
        }
        // A session needs its member, and replaying these twice does no harm.
        records.iter().for_each(|record| self.replay(record.clone()));
        effects.records.extend(records);
        self.hear_share_member(heartbeat, now);
        Ok(reply)
    }

    /// A topic that was created while the member waited for it is read from its start. Only until this heartbeat does
    /// the member show that, so the queues begin now.
    fn begin_awaited(
        &self,
        heartbeat: &ShareHeartbeat,
        topics: &impl Topics,
        now: Now,
        records: &mut Vec<Record>,
    ) {
        let Ok(share) = self.share_group(heartbeat.group) else { return };
        let awaited = share.members().get(heartbeat.member_id).into_iter().flat_map(|it| it.awaited(topics));
        let partitions =
            awaited.flat_map(|(topic, count)| (0..count).map(move |index| PartitionId { topic, index }));
        let unopened =
            partitions.filter(|id| share.queues().get(id).is_none_or(|queue| queue.head.is_none()));
        for partition in unopened.take(self.room() / size_of::<StoredQueue>()) {
            let head = fresh_head(self.groups.get(heartbeat.group), partition, Offset(0), topics, now).ok();
            let queue = share.queues().get(&partition);
            queue.unwrap_or(&StoredQueue::default()).replace(
                &heartbeat.group.into(),
                partition,
                head,
                records,
            );
        }
    }

    /// A rewind before the first consumer cannot know the group's kind. Its offsets become the queues' starts.
    fn turn_into_queues(&mut self, id: &str, topics: &impl Topics, now: Now, effects: &mut Effects<Self>) {
        let Some(group) = self.groups.get(id).filter(|group| group.is_only_rewound()) else { return };
        let name = || group.id.clone();
        let heads = group.offsets(topics).filter_map(|(_, index, committed)| {
            let partition = PartitionId { topic: committed.topic_id, index };
            let head = fresh_head(Some(group), partition, committed.offset, topics, now).ok()?;
            Some(Record::QueueHead { group: name(), partition, value: Some(head) })
        });
        let tombstones = group.offsets.topics().flat_map(|(topic, offsets)| {
            offsets.keys().map(|&partition| Record::Offset {
                group: name(),
                topic: topic.clone(),
                partition,
                value: None,
            })
        });
        let kind =
            Record::ShareGroup { group: name(), value: Some(ShareGroupRecord { epoch: 0, at: now.wall }) };
        let records: Vec<_> = heads.chain([kind]).chain(tombstones).collect();
        records.iter().for_each(|record| self.replay(record.clone()));
        effects.records.extend(records);
    }

    /// Also for a heartbeat that came while nothing could be stored, which is not the member's fault.
    pub fn hear_share_member(&mut self, heartbeat: &ShareHeartbeat, now: Now) {
        self.change(heartbeat.group, |group, _| {
            group
                .share
                .as_mut()
                .map(|it| it.hear(heartbeat.member_id, heartbeat.profile.session_timeout, now.instant))
        });
    }

    /// Makes a leader the queue's only writer, and tells it the queue.
    pub fn open_queue(
        &self,
        id: &str,
        partition: PartitionId,
        Opening { owner, leader_epoch, start }: Opening,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<Snapshot, GroupError> {
        let (share, group) = (self.share_group(id)?, id.into());
        let queues = share.queues();
        if let Some(queue) = queues.get(&partition)
            && let Some(head) = queue.head
        {
            if leader_epoch < head.leader_epoch && now.wall.0.saturating_sub(head.at.0) < DEPOSED_FOR_MS {
                return Err(GroupError::FencedQueue);
            }
            let value = Some(Head { owner, leader_epoch, sequence: 0, at: now.wall, ..head });
            effects.records.push(Record::QueueHead { group, partition, value });
            let letters = queue.letters.pages().map(|(page, runs)| (page, runs.clone())).collect();
            return Ok(Snapshot { sequence: 0, progress: head.progress, pages: queue.pages(), letters });
        }
        if self.room() == 0 || self.pressure != Pressure::None {
            return Err(GroupError::ShardFull(self.settings.max_shard_bytes));
        }
        let mut siblings = queues.range(PartitionId { index: 0, ..partition }..partition);
        let is_added = siblings.any(|(_, it)| it.head.is_some_and(|head| head.partitions <= partition.index));
        let is_awaited = share.members().values().any(|member| member.awaits(partition.topic, topics));
        let start = if is_added || is_awaited { Offset(0) } else { start };
        let head =
            Head { owner, leader_epoch, ..fresh_head(self.groups.get(id), partition, start, topics, now)? };
        queues.get(&partition).unwrap_or(&StoredQueue::default()).replace(
            &group,
            partition,
            Some(head),
            &mut effects.records,
        );
        Ok(Snapshot { progress: head.progress, ..Snapshot::default() })
    }

    /// A full shard takes it too: it tells of records that are out already.
    pub fn save_queue(
        &self,
        id: &str,
        partition: PartitionId,
        owner: u64,
        Snapshot { sequence, progress, pages, letters }: Snapshot,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<(), GroupError> {
        let queue = self.share_group(id)?.queues().get(&partition).ok_or(GroupError::FencedQueue)?;
        let head = queue.head.filter(|head| head.owner == owner).ok_or(GroupError::FencedQueue)?;
        // A later snapshot includes all of an earlier one that was delayed.
        if sequence <= head.sequence || (pages.is_empty() && letters.is_empty() && progress == head.progress)
        {
            return Ok(());
        }
        let group: Arc<str> = id.into();
        // First, so that no record leaves the queue before its letter is there.
        effects.records.extend(letters.into_iter().map(|(page, runs)| Record::LetterPage {
            group: group.clone(),
            partition,
            page,
            value: Some(runs).filter(|it| !it.is_empty()),
        }));
        for (page, pending) in pages.into_iter().filter(|(page, it)| !it.is_empty() || queue.has_page(*page))
        {
            let value = Some(pending).filter(|it| !it.is_empty());
            effects.records.push(Record::QueuePage { group: group.clone(), partition, page, value });
        }
        // Last, so that the frontier never passes a record that no page lists yet.
        let value = Some(Head { sequence, progress, at: now.wall, ..head });
        effects.records.push(Record::QueueHead { group, partition, value });
        Ok(())
    }

    /// Moves queues, in a group without members, which need not exist. Gives an outcome for each.
    pub fn reset_queues(
        &self,
        id: &str,
        moves: &[Move],
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<Vec<Result<Moved, GroupError>>, GroupError> {
        let group = self.share_group_or_room(id)?;
        if group.is_some_and(|group| !group.members().is_empty()) {
            return Err(GroupError::NotEmpty);
        }
        let is_new = |order: &&Move| group.is_none_or(|it| !it.queues().contains_key(&order.partition));
        if moves.iter().filter(is_new).count() * size_of::<StoredQueue>() > self.room() {
            return Err(GroupError::ShardFull(self.settings.max_shard_bytes));
        }
        Ok(self.move_queues(&id.into(), moves, topics, now, &mut effects.records))
    }

    /// Creates the group if need be.
    pub(super) fn move_queues(
        &self,
        id: &Arc<str>,
        moves: &[Move],
        topics: &impl Topics,
        now: Now,
        records: &mut Vec<Record>,
    ) -> Vec<Result<Moved, GroupError>> {
        let (group, none) = (self.share_group(id).ok(), StoredQueue::default());
        if group.is_none() {
            let value = Some(ShareGroupRecord { epoch: 0, at: now.wall });
            records.push(Record::ShareGroup { group: id.clone(), value });
        }
        let one = |order: &Move| {
            let head = fresh_head(self.groups.get(id), order.partition, order.to, topics, now)?;
            let queue = group.and_then(|group| group.queues().get(&order.partition)).unwrap_or(&none);
            Ok(queue.moved(id, order, head, topics.keeps_traces(), records))
        };
        moves.iter().map(one).collect()
    }

    /// In a group without members. Says of each topic whether it had queues.
    pub fn delete_queues(
        &self,
        id: &str,
        topics: &[TopicId],
        effects: &mut Effects<Self>,
    ) -> Result<Vec<bool>, GroupError> {
        check_group_id(id)?;
        let (group, name) = (self.share_group(id)?, id.into());
        if !group.members().is_empty() {
            return Err(GroupError::NotEmpty);
        }
        let unwanted: std::collections::BTreeSet<_> = topics.iter().collect();
        group.delete_queues(&name, |topic| unwanted.contains(&topic), &mut effects.records);
        effects.records.extend(self.groups[id].traces.tombstones(&name, |topic| unwanted.contains(&topic)));
        let has_queues = |&topic| {
            group
                .queues()
                .range(PartitionId { topic, index: 0 }..)
                .next()
                .is_some_and(|(id, _)| id.topic == topic)
        };
        Ok(topics.iter().map(has_queues).collect())
    }
}

fn fresh_head(
    group: Option<&Group>,
    partition: PartitionId,
    start: Offset,
    topics: &impl Topics,
    now: Now,
) -> Result<Head, GroupError> {
    let found = topics.name(partition.topic).and_then(|name| topics.find(name));
    let (_, partitions) = found
        .filter(|(_, count)| (0..*count).contains(&partition.index))
        .ok_or(GroupError::UnknownPartition)?;
    let storable = |offset: Offset| Offset(offset.0.clamp(0, MAX_OFFSET));
    let mut progress = Progress { frontier: storable(start), ..Progress::default() };
    // What expired before there was a queue is counted already.
    let losses = group.and_then(|group| group.traces.losses().get(&partition));
    progress.trace.expired_to = losses.map_or(Offset(0), |losses| storable(losses.expired_to));
    Ok(Head { progress, partitions, at: now.wall, ..Head::default() })
}

impl ShareGroup {
    pub(super) fn delete_queues(
        &self,
        group: &Arc<str>,
        unwanted: impl Fn(TopicId) -> bool,
        records: &mut Vec<Record>,
    ) {
        for (partition, queue) in self.queues().iter().filter(|(id, _)| unwanted(id.topic)) {
            queue.replace(group, *partition, None, records);
        }
    }
}

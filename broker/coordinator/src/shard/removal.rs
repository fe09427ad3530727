//! How offsets and groups go: on request, with their topic, or with age. None of these steps
//! changes the shard but through its records.

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_types::PartitionId;

use super::{GroupShard, SHARED, check_group_id};
use crate::{Effects, Group, GroupError, Now, Record, ShareGroup, Topics};

const NO_SUCH_GROUP: GroupError = GroupError::NotFound("the group has no members and no offsets");

fn tombstone(group: &Group, topic: &Arc<str>, partition: i32) -> Record {
    Record::Offset { group: group.id.clone(), topic: topic.clone(), partition, value: None }
}

/// Removes offsets, and the traces of the topics that the group then has nothing to do with.
fn remove(
    group: &Group,
    removed: &BTreeSet<(Arc<str>, i32)>,
    is_read: impl Fn(&str) -> bool,
    topics: &impl Topics,
    records: &mut Vec<Record>,
) {
    records.extend(removed.iter().map(|(topic, index)| tombstone(group, topic, *index)));
    let committed =
        group.offsets.topics().flat_map(|(topic, all)| all.keys().map(|index| (topic.clone(), *index)));
    let kept = committed.chain(group.offsets.pending().cloned()).filter(|it| !removed.contains(it));
    let kept: BTreeSet<_> = kept.map(|(topic, _)| topic).collect();
    let stays = |topic: &str| is_read(topic) || kept.contains(topic);
    records
        .extend(group.traces.tombstones(&group.id, |id| topics.name(id).is_some_and(|topic| !stays(topic))));
    // What the group had read there must not come back as lag.
    for (topic, index) in removed.iter().filter(|(topic, _)| topics.keeps_traces() && stays(topic)) {
        let Some(committed) = group.offset(topic, *index, topics) else { continue };
        let partition = PartitionId { topic: committed.topic_id, index: *index };
        let mut losses = group.traces.losses().get(&partition).cloned().unwrap_or_default();
        losses.read_to = committed.offset;
        records.push(group.losses_record(partition, losses));
    }
}

fn warn_of_letters(group: &Group, share: &ShareGroup, goes: impl Fn(PartitionId) -> bool) {
    let going = share.queues().iter().filter(|(id, _)| goes(**id));
    let letters: u64 = going.filter_map(|(_, queue)| Some(queue.backlog()?.waiting_letters)).sum();
    if letters > 0 {
        tracing::warn!(group = group.id(), letters, "waiting dead letters go with their topic or group");
    }
}

impl GroupShard {
    pub fn delete_group(&self, id: &str, effects: &mut Effects<Self>) -> Result<(), GroupError> {
        let group = self.groups.get(id).ok_or(NO_SUCH_GROUP)?;
        if !group.is_vacant() {
            return Err(GroupError::NotEmpty);
        }
        let committed = group
            .offsets
            .topics()
            .flat_map(|(topic, offsets)| offsets.keys().map(move |index| (topic, *index)));
        let all = committed.chain(group.offsets.pending().map(|(topic, index)| (topic, *index)));
        effects.records.extend(all.map(|(topic, index)| tombstone(group, topic, index)));
        if let Some(share) = group.share() {
            warn_of_letters(group, share, |_| true);
            share.delete_queues(&group.id, |_| true, &mut effects.records);
        }
        effects.records.extend(group.traces.tombstones(&group.id, |_| true));
        effects.records.extend(group.last_tombstones());
        Ok(())
    }

    /// Gives an outcome for each partition.
    pub fn delete_offsets(
        &self,
        id: &str,
        partitions: &[(&str, i32)],
        topics: &impl Topics,
        effects: &mut Effects<Self>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_group_id(id)?;
        let group = self.groups.get(id).ok_or(NO_SUCH_GROUP)?;
        if group.share.is_some() {
            return Err(SHARED);
        }
        let subscribed = group.subscribed_topics(topics).ok_or(GroupError::NotEmpty)?;
        let mut deleted = BTreeSet::new();
        let delete = |&(topic, index): &(&str, i32)| {
            topics
                .find(topic)
                .filter(|(_, count)| (0..*count).contains(&index))
                .ok_or(GroupError::UnknownPartition)?;
            if subscribed.contains(topic) {
                return Err(GroupError::Subscribed);
            }
            if group.offsets.get(topic, index).is_some() || group.is_unstable(topic, index) {
                deleted.insert((topic.into(), index));
            }
            Ok(())
        };
        let outcomes = partitions.iter().map(delete).collect();
        remove(group, &deleted, |topic| subscribed.contains(topic), topics, &mut effects.records);
        Ok(outcomes)
    }

    /// Tombstones the offsets of deleted or recreated topics. `topics` must be no older than any
    /// view that a commit was checked against.
    pub fn forget_deleted_topics(&self, topics: &impl Topics, effects: &mut Effects<Self>) {
        for group in self.groups.values() {
            let is_gone = |topic| topics.was_deleted(topic);
            if let Some(share) = group.share() {
                warn_of_letters(group, share, |id| is_gone(id.topic));
                share.delete_queues(&group.id, is_gone, &mut effects.records);
            }
            effects.records.extend(group.traces.tombstones(&group.id, is_gone));
            for (topic, offsets) in group.offsets.topics() {
                // A tombstone would also drop an open transaction's offset in the new topic.
                let stale = offsets
                    .iter()
                    .filter(|(index, it)| is_gone(it.topic_id) && !group.is_unstable(topic, **index));
                effects.records.extend(stale.map(|(index, _)| tombstone(group, topic, *index)));
            }
        }
    }

    /// Tombstones old offsets that no member reads (KIP-211, KIP-496), and empty groups without any.
    pub fn expire_offsets(&self, topics: &impl Topics, now: Now, effects: &mut Effects<Self>) {
        let retention_ms = self.settings.offsets_retention.as_millis().try_into().unwrap_or(i64::MAX);
        // As in Kafka, a queue lasts until it is deleted.
        for group in
            self.groups.values().filter(|group| group.share().is_none_or(|it| it.queues().is_empty()))
        {
            let Some(subscribed) = group.subscribed_topics(topics) else { continue };
            let emptied = group.changed_at().filter(|_| group.member_count() == 0);
            let (mut keeps_offsets, mut expired) =
                (group.offsets.pending().next().is_some(), BTreeSet::new());
            for (topic, offsets) in group.offsets.topics() {
                for (&index, committed) in offsets {
                    let idle_ms = now.wall.0.saturating_sub(committed.at.max(emptied.unwrap_or_default()).0);
                    if committed.expires.map_or(idle_ms < retention_ms, |time| now.wall < time)
                        || subscribed.contains(&**topic)
                        || group.is_unstable(topic, index)
                    {
                        keeps_offsets = true;
                    } else {
                        expired.insert((topic.clone(), index));
                    }
                }
            }
            remove(group, &expired, |topic| subscribed.contains(topic), topics, &mut effects.records);
            if !keeps_offsets && group.is_vacant() {
                effects.records.extend(group.last_tombstones());
            }
        }
    }
}

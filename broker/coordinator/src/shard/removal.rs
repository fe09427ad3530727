//! How offsets and groups go: on request, with their topic, or with age. None of these steps
//! changes the shard but through its records.

use std::sync::Arc;

use super::{GroupShard, SHARED, check_group_id};
use crate::{Effects, Group, GroupError, Now, Record, Topics};

const NO_SUCH_GROUP: GroupError = GroupError::NotFound("the group has no members and no offsets");

fn tombstone(group: &Group, topic: &Arc<str>, partition: i32) -> Record {
    Record::Offset { group: group.id.clone(), topic: topic.clone(), partition, value: None }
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
        group.share().inspect(|share| share.delete_queues(&group.id, |_| true, &mut effects.records));
        effects.records.extend(group.tombstones().chain(group.rewind_tombstone()));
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
        let mut deleted = std::collections::BTreeSet::new();
        let delete = |&(topic, index): &(&str, i32)| {
            topics
                .find(topic)
                .filter(|(_, count)| (0..*count).contains(&index))
                .ok_or(GroupError::UnknownPartition)?;
            if subscribed.contains(topic) {
                return Err(GroupError::Subscribed);
            }
            let exists = group.offsets.get(topic, index).is_some() || group.is_unstable(topic, index);
            if exists && deleted.insert((topic.to_owned(), index)) {
                effects.records.push(tombstone(group, &topic.into(), index));
            }
            Ok(())
        };
        Ok(partitions.iter().map(delete).collect())
    }

    /// Tombstones the offsets of deleted or recreated topics. `topics` must be no older than any
    /// view that a commit was checked against.
    pub fn forget_deleted_topics(&self, topics: &impl Topics, effects: &mut Effects<Self>) {
        for group in self.groups.values() {
            let is_gone = |topic| topics.was_deleted(topic);
            group.share().inspect(|share| share.delete_queues(&group.id, is_gone, &mut effects.records));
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
            let mut keeps_offsets = group.offsets.pending().next().is_some();
            for (topic, offsets) in group.offsets.topics() {
                for (&index, committed) in offsets {
                    let idle_ms = now.wall.0.saturating_sub(committed.at.max(emptied.unwrap_or_default()).0);
                    if idle_ms < retention_ms
                        || subscribed.contains(&**topic)
                        || group.is_unstable(topic, index)
                    {
                        keeps_offsets = true;
                    } else {
                        effects.records.push(tombstone(group, topic, index));
                    }
                }
            }
            if !keeps_offsets && group.is_vacant() {
                effects.records.extend(group.tombstones().chain(group.rewind_tombstone()));
            }
        }
    }
}

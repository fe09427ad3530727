//! Committing offsets.

use tailrace_types::{PartitionId, Timestamp};

use super::{GroupShard, SHARED};
use crate::offsets::Offsets;
use crate::record::ENTRY_BYTES;
use crate::settings::MAX_NAME_BYTES;
use crate::{
    Commit, Committed, Effects, Group, GroupError, GroupSettings, Now, PartitionCommit, Record, Topics,
};

impl GroupShard {
    /// Gives an outcome for each partition. The shard stays sound if the records are not appended.
    pub fn commit(
        &mut self,
        commit: &Commit,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        // Kafka lets old clients commit under the empty group id.
        if commit.group.len() > MAX_NAME_BYTES {
            return Err(GroupError::InvalidGroupId);
        }
        let admit = |group: &mut Group, _: &GroupSettings| {
            let admitted = match &group.consumers {
                _ if group.share.is_some() => Err(SHARED),
                // It may come from a member that was removed, and would undo the rewind.
                _ if group.awaits_members(now.wall) => Err(GroupError::UnknownMember),
                Some(consumers) => consumers.admit_commit(commit, topics),
                None => group.live.admit_commit(commit, now.instant),
            };
            admitted.map(|()| group.id.clone())
        };
        let group = match self.change(commit.group, admit) {
            Some(admitted) => admitted?,
            // Its group may have gone when it stalled. Clients know to join again on this error.
            None if commit.caller.generation.is_some() => return Err(GroupError::IllegalGeneration),
            None => self.check_new_group(commit.group).map(|()| commit.group.into())?,
        };
        self.check_commit_size(commit)?;

        // A transaction's batch holds nothing but offsets.
        let traced = self
            .groups
            .get(commit.group)
            .filter(|it| !commit.transactional && !it.traces.losses().is_empty());
        let expires = commit.retention_ms.map(|ms| Timestamp(now.wall.0.saturating_add(ms)));
        let store = |request: &PartitionCommit| {
            let &PartitionCommit { topic, partition, offset, leader_epoch, metadata } = request;
            let found = topics.find(topic).filter(|&(_, partitions)| (0..partitions).contains(&partition));
            let (topic_id, _) = found.ok_or(GroupError::UnknownPartition)?;
            if !self.takes_metadata(metadata) {
                return Err(GroupError::OffsetMetadataTooLarge);
            }
            let id = PartitionId { topic: topic_id, index: partition };
            if let Some(group) = traced
                && let Some(losses) = group.traces.losses().get(&id).filter(|it| it.is_overtaken())
                && group.offsets.get(topic, partition).is_none_or(|old| old.offset < offset)
            {
                let mut losses = losses.as_of(now.wall);
                losses.note_commit(offset, now.wall);
                effects.records.push(group.losses_record(id, losses));
            }
            let (metadata, at) = (metadata.into(), now.wall);
            let value = Some(Committed { offset, leader_epoch, metadata, at, topic_id, expires });
            effects.records.push(Record::Offset {
                group: group.clone(),
                topic: topic.into(),
                partition,
                value,
            });
            Ok(())
        };
        Ok(commit.partitions.iter().map(store).collect())
    }

    /// Kafka's limit counts the characters of a Java string, whatever its name says.
    fn takes_metadata(&self, metadata: &str) -> bool {
        let limit = self.settings.max_offset_metadata_bytes;
        metadata.len() <= limit
            || (metadata.len() <= MAX_NAME_BYTES && metadata.encode_utf16().count() <= limit)
    }

    /// A full shard still takes commits that only replace offsets.
    fn check_commit_size(&self, commit: &Commit) -> Result<(), GroupError> {
        // Metadata over its own limit is refused for its partition alone.
        let fitting = commit.partitions.iter().filter(|request| self.takes_metadata(request.metadata));
        let record_bytes = |request: &PartitionCommit| {
            ENTRY_BYTES + commit.group.len() + request.topic.len() + request.metadata.len()
        };
        let bytes: usize = fitting.clone().map(record_bytes).sum();
        if bytes > self.settings.max_group_bytes {
            return Err(GroupError::CommitTooLarge(self.settings.max_group_bytes));
        }
        if bytes > self.room() {
            let none = Offsets::default();
            let offsets = self.groups.get(commit.group).map_or(&none, |group| &group.offsets);
            let growth =
                fitting.map(|request| offsets.growth(request.topic, request.partition, request.metadata));
            if commit.transactional || growth.sum::<usize>() > self.room() {
                return Err(GroupError::ShardFull(self.settings.max_shard_bytes));
            }
        }
        Ok(())
    }
}

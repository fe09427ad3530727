//! Moving a group's offsets while its members run.

use std::sync::Arc;

use tailrace_types::Timestamp;

use super::{GroupShard, check_group_id};
use crate::classic::ClassicGroup;
use crate::missed::Untold;
use crate::record::ENTRY_BYTES;
use crate::{
    Committed, ConsumerGroup, Effects, Generation, Group, GroupError, Missed, Moved, Now, Record, Rewind,
    RewindRecord, Topics,
};

const REMEMBERED_IDS: usize = 100;
const MAX_ID_BYTES: usize = 256;
/// The driver gives this much one batch, and so one fate.
const MAX_WRITE_BYTES: usize = 1 << 20;
/// What a record takes beyond its names.
const RECORD_BYTES: usize = 64;

impl GroupShard {
    /// Removes the members and stores the offsets, or moves a share group's queues. Tells what each move
    /// comes to. Returns `None`, and does nothing, for an id that the group has had.
    pub fn rewind(
        &mut self,
        rewind: &Rewind,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<Option<Vec<Moved>>, GroupError> {
        check_group_id(rewind.group)?;
        if rewind.id.is_some_and(|id| !(1..=MAX_ID_BYTES).contains(&id.len())) {
            return Err(GroupError::InvalidRequest("a rewind's id has 1 to 256 bytes"));
        }
        let group = self.groups.get(rewind.group);
        let mut record = group.and_then(|group| group.rewind.clone()).unwrap_or_default();
        if record.ids.iter().any(|id| Some(id.as_str()) == rewind.id) {
            return Ok(None);
        }
        if !rewind.dry_run && group.is_some_and(|group| group.offsets.pending().next().is_some()) {
            return Err(GroupError::OpenTransaction);
        }
        record.ids.extend(rewind.id.map(String::from));
        record.ids.drain(..record.ids.len().saturating_sub(REMEMBERED_IDS));
        self.check_rewind_size(rewind, &record, topics)?;

        let (name, mut records): (Arc<str>, _) = (rewind.group.into(), Vec::new());
        let is_queue = group.map_or(rewind.is_queue, |group| group.share.is_some());
        let moved = match is_queue {
            true => self.move_queues(&name, &rewind.moves, topics, now, &mut records).into_iter().collect(),
            false => {
                move_offsets(group.unwrap_or(&Group::new(name.clone())), rewind, topics, now, &mut records)
            }
        }?;
        if rewind.dry_run {
            return Ok(Some(moved));
        }
        let mut generation = group.filter(|_| !is_queue).map(|group| group.generation().0);
        if !is_queue && group.is_some_and(|group| group.member_count() > 0) {
            generation = self.remove_members(&name, now, effects);
        }
        // A group that has never had members would never form again.
        (record.emptied, record.at) =
            (generation.filter(|number| *number > 0).map(Generation), Some(now.wall));
        // The counts go last, so that they cannot push the rest out of the batch that gives it one fate.
        let counts: Vec<_> = records.extract_if(.., |it| matches!(it, Record::Losses { .. })).collect();
        effects.records.extend(records);
        effects.records.push(Record::Rewind { group: name, value: Some(record) });
        effects.records.extend(counts);
        Ok(Some(moved))
    }

    /// A restore rewinds every group. Members from before it would commit offsets that the logs no longer have.
    pub fn remove_members_before(&mut self, restored: Timestamp, now: Now, effects: &mut Effects<Self>) {
        let is_stale = |group: &&Group| {
            group.share.is_none() && group.member_count() > 0 && group.changed_at() <= Some(restored)
        };
        for id in Vec::from_iter(self.groups.values().filter(is_stale).map(|group| group.id.clone())) {
            self.remove_members(&id, now, effects);
        }
    }

    /// Returns the generation that the group is left in.
    fn remove_members(&mut self, id: &str, now: Now, effects: &mut Effects<Self>) -> Option<i32> {
        (self.consumer_step(id, now, effects, ConsumerGroup::remove_all))
            .or_else(|| self.step(id, now, effects, ClassicGroup::remove_all))
    }

    fn check_rewind_size(
        &self,
        rewind: &Rewind,
        record: &RewindRecord,
        topics: &impl Topics,
    ) -> Result<(), GroupError> {
        let group = self.groups.get(rewind.group);
        if group.is_none() {
            self.check_new_group(rewind.group)?;
        }
        let named = || {
            rewind.moves.iter().filter_map(|it| Some((topics.name(it.partition.topic)?, it.partition.index)))
        };
        let members =
            group.and_then(|group| group.consumers()).into_iter().flat_map(|it| it.members().keys());
        let names = named()
            .map(|(topic, _)| topic)
            .chain(members.map(|id| &**id))
            .chain(record.ids.iter().map(String::as_str));
        if names.map(|name| RECORD_BYTES + rewind.group.len() + name.len()).sum::<usize>()
            > MAX_WRITE_BYTES / 10 * 9
        {
            return Err(GroupError::CommitTooLarge(MAX_WRITE_BYTES));
        }
        let growth =
            |(topic, index)| group.map_or(ENTRY_BYTES, |group| group.offsets.growth(topic, index, ""));
        match named().map(growth).sum::<usize>() + rewind.id.map_or(0, str::len) > self.room() {
            true => Err(GroupError::ShardFull(self.settings.max_shard_bytes)),
            false => Ok(()),
        }
    }
}

fn move_offsets(
    group: &Group,
    rewind: &Rewind,
    topics: &impl Topics,
    now: Now,
    records: &mut Vec<Record>,
) -> Result<Vec<Moved>, GroupError> {
    let (mut all, is_self_assigned) = (Vec::new(), group.is_self_assigned(topics));
    for order in &rewind.moves {
        let id = order.partition;
        let topic = topics.name(id.topic).ok_or(GroupError::UnknownPartition)?;
        let committed = group.offset(topic, id.index, topics).map(|it| it.offset);
        let skipped = order.unread_from(committed);
        let value = Some(Committed::bare(id.topic, order.to, now.wall));
        records.push(Record::Offset {
            group: group.id.clone(),
            topic: topic.into(),
            partition: id.index,
            value,
        });
        let mut losses = group.traces.losses_as_of(id, now.wall);
        if topics.keeps_traces() && (skipped > 0 || losses.is_overtaken() || is_self_assigned) {
            let from = group.untold(id, topics).map_or(committed, |(earlier, _)| earlier.from);
            losses.untold = is_self_assigned.then_some(Untold { at: now.wall, from });
            losses.settle();
            losses.missed.add(Missed { skipped, ..Missed::default() });
            records.push(group.losses_record(id, losses));
        }
        all.push(Moved { skipped, kept: 0 });
    }
    Ok(all)
}

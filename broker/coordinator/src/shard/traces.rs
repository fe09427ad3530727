//! Noting since when a group reads a topic, and the records that it will never get.

use std::collections::BTreeSet;
use std::ops::Range;

use tailrace_types::{Offset, PartitionId, Timestamp, TopicId};

use super::GroupShard;
use crate::consumer::{PROTOCOL_TYPE, parse_assignment};
use crate::{Effects, Group, Losses, Missed, Now, Record, Topics};

/// Stands for those without a commit, while the shard is short of room.
const OTHER_PARTITIONS: i32 = -1;

/// What a partition's leader has counted.
#[derive(Clone, Debug)]
pub struct Loss {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    pub records: u64,
    /// Otherwise they expire.
    pub is_unreadable: bool,
}

impl Group {
    pub(crate) fn losses_record(&self, partition: PartitionId, losses: Losses) -> Record {
        Record::Losses { group: self.id.clone(), partition, value: Some(Box::new(losses)) }
    }

    /// For a group from before such times were stored.
    pub fn oldest_commit(&self, topic: &str) -> Option<Timestamp> {
        self.offsets.of_topic(topic).filter(|_| self.share.is_none())?.values().map(|it| it.at).min()
    }
}

impl GroupShard {
    /// Adds to a step's records the time for each topic that they show a group to read for the first time.
    pub fn note_new_topics(&self, topics: &impl Topics, now: Now, effects: &mut Effects<Self>) {
        if !topics.keeps_traces() || self.room() == 0 {
            return;
        }
        let mut new = BTreeSet::new();
        for record in &effects.records {
            let known = self.groups.get(record.group());
            for_each_topic(record, topics, |topic| {
                if known.is_none_or(|group| !group.traces.since().contains_key(&topic)) {
                    new.insert((record.group().clone(), topic));
                }
            });
        }
        effects.records.extend(new.into_iter().map(|(group, topic)| {
            let earlier = self.groups.get(&group).and_then(|it| it.oldest_commit(topics.name(topic)?));
            Record::Since { group, topic, value: Some(earlier.unwrap_or(now.wall)) }
        }));
    }

    /// What has been counted before is not counted again, so a leader may repeat itself.
    pub fn note_loss(
        &self,
        id: &str,
        loss: &Loss,
        topics: &impl Topics,
        now: Now,
        effects: &mut Effects<Self>,
    ) {
        let Loss { partition, offsets: Range { start, end }, records, is_unreadable } = *loss;
        let (Some(group), Some(topic)) = (self.groups.get(id), topics.name(partition.topic)) else { return };
        // A queue counts for itself.
        if group.share().is_some_and(|it| it.queues().contains_key(&partition)) || start < Offset(0) {
            return;
        }
        let mut losses = group.traces.losses_as_of(partition, now.wall);
        let counted_to = if is_unreadable { losses.unreadable_to } else { losses.expired_to };
        let position = group.offsets.of_topic(topic).and_then(|all| all.get(&partition.index));
        let position = position.filter(|it| it.topic_id == partition.topic);
        let from =
            position.filter(|_| !is_unreadable).map_or(start, |it| it.offset).max(start).max(counted_to);
        if from >= end {
            return;
        }
        let (records, mut key) = (records.min((end - from) as u64), partition);
        if is_unreadable {
            losses.missed.add(Missed { unreadable: records, ..Missed::default() });
            losses.unreadable_to = end;
        } else if position.is_none() && self.room() < self.settings.max_shard_bytes / 2 {
            // One commit in a large topic must not grow into an entry for each of its partitions.
            key.index = OTHER_PARTITIONS;
            losses = group.traces.losses_as_of(key, now.wall);
            losses.missed.add(Missed { expired: records, ..Missed::default() });
        } else {
            losses.overtake(end, records, now.wall);
            if group.member_count() == 0 && position.is_none_or(|it| it.records_per_second(now.wall) == 0.0) {
                losses.settle();
            }
        }
        effects.records.push(group.losses_record(key, losses));
    }
}

fn for_each_topic(record: &Record, topics: &impl Topics, mut visit: impl FnMut(TopicId)) {
    match record {
        Record::Offset { value: Some(committed), .. } => visit(committed.topic_id),
        Record::ConsumerMember { value: Some(member), .. } => {
            member.assigned.keys().for_each(|id| visit(id.topic))
        }
        Record::ShareMember { value: Some(member), .. } => member.assigned.keys().copied().for_each(visit),
        Record::Group { value: Some(group), .. } if group.protocol_type == PROTOCOL_TYPE => {
            let assigned = group.members.iter().flat_map(|it| parse_assignment(&it.assignment, topics));
            assigned.flat_map(|(partitions, _)| partitions).for_each(|id| visit(id.topic));
        }
        _ => {}
    }
}

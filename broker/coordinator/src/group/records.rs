//! The records of a [`Group`]: replaying them, and those that follow from what it holds.

use crate::{Group, GroupRecord, Record};

impl Group {
    /// The records that delete it, once it has no offsets, queues or members.
    pub(crate) fn last_tombstones(&self) -> impl Iterator<Item = Record> {
        self.tombstones()
            .chain(self.rewind.as_ref().map(|_| Record::Rewind { group: self.id.clone(), value: None }))
    }

    /// The records that delete it, but for its offsets, queues, members, traces and rewinds.
    pub(crate) fn tombstones(&self) -> impl Iterator<Item = Record> {
        let classic = self.recorded.as_ref().map(|_| Record::Group { group: self.id.clone(), value: None });
        classic
            .into_iter()
            .chain(self.consumers().map(|_| Record::ConsumerGroup { group: self.id.clone(), value: None }))
            .chain(self.share().map(|_| Record::ShareGroup { group: self.id.clone(), value: None }))
    }

    pub(crate) fn replay(&mut self, record: Record) {
        self.note_rebalance(&record);
        match record {
            Record::Rewind { value, .. } => {
                self.rewind = value;
                self.offsets.forget_movement();
            }
            Record::Offset { topic, partition, value, .. } => self.offsets.set(topic, partition, value),
            Record::Group { value, .. } => {
                self.recorded_bytes = value.as_ref().map_or(0, GroupRecord::bytes);
                self.recorded = value;
            }
            Record::ConsumerGroup { value, .. } => self.consumers.get_or_insert_default().replay(value),
            Record::ConsumerMember { member, value, .. } => {
                self.consumers.get_or_insert_default().replay_member(member, value.map(|value| *value));
            }
            Record::ShareGroup { value, .. } => self.share.get_or_insert_default().record = value,
            Record::ShareMember { member, value, .. } => {
                self.share.get_or_insert_default().replay_member(member, value.map(|value| *value));
            }
            Record::QueueHead { partition, value, .. } => {
                self.share
                    .get_or_insert_default()
                    .replay_queue(partition, |it| it.replay_head(partition, value));
            }
            Record::QueuePage { partition, page, value, .. } => {
                self.share.get_or_insert_default().replay_queue(partition, |it| it.replay_page(page, value));
            }
            Record::LetterPage { partition, page, value, .. } => {
                self.share
                    .get_or_insert_default()
                    .replay_queue(partition, |it| it.letters.replay_page(page, value.unwrap_or_default()));
            }
            Record::Since { topic, value, .. } => self.traces.replay_since(topic, value),
            Record::Losses { partition, value, .. } => {
                self.traces.replay_losses(partition, value.map(|it| *it))
            }
        }
        self.share.take_if(|group| group.holds_nothing());
        self.consumers.take_if(|group| group.holds_nothing());
    }

    fn note_rebalance(&mut self, record: &Record) {
        let (before, after, at, size) = match record {
            Record::Group { value: Some(new), .. } => (
                self.recorded.as_ref().map(|old| old.generation.0),
                new.generation.0,
                new.at,
                new.members.len(),
            ),
            Record::ConsumerGroup { value: Some(new), .. } => {
                (self.consumers().map(|old| old.record().epoch), new.epoch, new.at, self.member_count())
            }
            _ => return,
        };
        if before != Some(after) {
            self.rebalances.note(size, at);
        }
    }

    /// The last record, with a restarted static member under its new id. Without this, a failover
    /// in the middle of a rebalance would fence that member, which clients take as fatal.
    pub(crate) fn record_with_current_holder(&self, instance_id: &str) -> Option<GroupRecord> {
        let (recorded, holder) = (self.recorded.as_ref()?, self.live.holder_of(instance_id)?);
        let index = (recorded.members.iter())
            .position(|old| old.profile.instance_id.as_deref() == Some(instance_id) && old.id != holder)?;
        let mut record = recorded.clone();
        let old_id = std::mem::replace(&mut record.members[index].id, holder.into());
        if record.leader == Some(old_id) {
            record.leader = Some(holder.into());
        }
        Some(record)
    }
}

//! A partition's id, and offsets in it, as the peer protocol carries them.

use std::ops::Range;

use tailrace_types::{Offset, PartitionId, TopicId};

use crate::peer::{PartitionRef, Stretch};

impl From<PartitionId> for PartitionRef {
    fn from(id: PartitionId) -> PartitionRef {
        PartitionRef { topic_id: id.topic.to_bytes().to_vec().into(), index: id.index }
    }
}

impl PartitionRef {
    /// `None` if the topic's id is malformed.
    pub fn id(&self) -> Option<PartitionId> {
        Some(PartitionId { topic: TopicId::from_slice(&self.topic_id)?, index: self.index })
    }
}

impl Stretch {
    pub fn of(partition: PartitionId, offsets: Range<Offset>) -> Stretch {
        Stretch { partition: Some(partition.into()), start: offsets.start.0, end: offsets.end.0 }
    }

    /// `None` if it is malformed.
    pub fn parts(&self) -> Option<(PartitionId, Range<Offset>)> {
        Some((self.partition.as_ref()?.id()?, Offset::from_wire(self.start)?..Offset::from_wire(self.end)?))
    }
}

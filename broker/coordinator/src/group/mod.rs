//! One group, of any kind, with its offsets: [`Group`].

mod rebalances;
mod records;
mod rewound;
mod state;
mod traces;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use rebalances::Rebalances;
pub use state::GroupState;
use tailrace_types::{Timestamp, TopicId};
pub use traces::Traces;

use crate::classic::ClassicGroup;
use crate::consumer::{ClassicSubscription, PROTOCOL_TYPE, parse_assignment};
use crate::offsets::Offsets;
use crate::record::ENTRY_BYTES;
use crate::{
    Committed, ConsumerGroup, Description, Generation, GroupRecord, Partitions, Position, Profile,
    RewindRecord, ShareGroup, Topics, share,
};

#[derive(Debug)]
pub struct Group {
    pub(crate) id: Arc<str>,
    pub(crate) offsets: Offsets,
    pub(crate) recorded: Option<GroupRecord>,
    pub(crate) recorded_bytes: usize,
    pub(crate) live: ClassicGroup,
    /// While it is there, the group is under the new protocol, and `live` has no members.
    pub(crate) consumers: Option<Box<ConsumerGroup>>,
    /// While it is there, the group has no other members. Any offsets are from 0.5.0, which marked with them how
    /// far it had resent the dead-letter topic.
    pub(crate) share: Option<Box<ShareGroup>>,
    pub(crate) rewind: Option<RewindRecord>,
    pub(crate) traces: Traces,
    rebalances: Rebalances,
}

impl Group {
    pub(crate) fn new(id: Arc<str>) -> Group {
        let (offsets, live, traces, rebalances) = Default::default();
        Group {
            id,
            offsets,
            recorded: None,
            recorded_bytes: 0,
            live,
            consumers: None,
            share: None,
            rewind: None,
            traces,
            rebalances,
        }
    }

    /// `None` under the classic protocol.
    pub fn consumers(&self) -> Option<&ConsumerGroup> {
        self.consumers.as_deref()
    }

    pub fn share(&self) -> Option<&ShareGroup> {
        self.share.as_deref()
    }

    /// As Kafka's clients spell it.
    pub fn kind(&self) -> &'static str {
        match (&self.share, &self.consumers) {
            (Some(_), _) => share::PROTOCOL_TYPE,
            (None, Some(_)) => PROTOCOL_TYPE,
            (None, None) => "classic",
        }
    }

    pub fn is_classic(&self) -> bool {
        self.share.is_none() && self.consumers.is_none()
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn state(&self) -> GroupState {
        self.share()
            .map(ShareGroup::state)
            .or(self.consumers().map(ConsumerGroup::state))
            .unwrap_or(self.live.state())
    }

    /// Empty for a group that only stores offsets.
    pub fn protocol_type(&self) -> &str {
        if self.is_classic() { self.live.protocol_type() } else { self.kind() }
    }

    pub fn member_count(&self) -> usize {
        let sharing = self.share().map(|group| group.members().len());
        sharing.or(self.consumers().map(|group| group.members().len())).unwrap_or(self.live.member_count())
    }

    /// Under the new protocol, the group's epoch.
    pub fn generation(&self) -> Generation {
        let epoch =
            self.share().map(ShareGroup::epoch).or(self.consumers().map(|group| group.record().epoch));
        epoch.map_or(self.live.generation(), Generation)
    }

    pub fn rebalances_since(&self, time: Timestamp) -> usize {
        self.rebalances.since(time)
    }

    /// Those that it has offsets, queues or traces in. One may come more than once.
    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        let committed = self.offsets.topics().flat_map(|(_, all)| all.values().map(|it| it.topic_id));
        let queued = self.share().into_iter().flat_map(|share| share.queues().keys().map(|id| id.topic));
        self.traces.since().keys().copied().chain(committed).chain(queued)
    }

    pub fn traces(&self) -> &Traces {
        &self.traces
    }

    /// Oldest first.
    pub fn rewind_ids(&self) -> &[String] {
        self.rewind.as_ref().map_or(&[], |rewind| &rewind.ids)
    }

    /// Each member's id, profile and partitions. A share group's members hold none, nor do those that are not
    /// consumers.
    pub fn assignments(&self, topics: &dyn Topics) -> Vec<(&str, &Profile, Partitions)> {
        if let Some(group) = self.consumers() {
            let members = group.members().iter();
            return members
                .map(|(id, it)| (&**id, &it.profile, it.assigned.keys().copied().collect()))
                .collect();
        }
        let members = self.live.members().map(|(id, profile, _, assignment)| {
            let parsed =
                parse_assignment(assignment, topics).ok().filter(|_| self.protocol_type() == PROTOCOL_TYPE);
            (id, profile, parsed.unwrap_or_default().0)
        });
        members.collect()
    }

    pub fn describe(&self) -> Description {
        self.live.describe()
    }

    /// The generation that another coordinator would carry on from.
    pub fn recorded(&self) -> Option<&GroupRecord> {
        self.recorded.as_ref()
    }

    pub fn offset(&self, topic: &str, partition: i32, topics: &impl Topics) -> Option<&Committed> {
        let (topic_id, _) = topics.find(topic)?;
        self.offsets.get(topic, partition).filter(|committed| committed.topic_id == topic_id)
    }

    /// Every offset of a current topic, by topic and then by partition.
    pub fn offsets(&self, topics: &impl Topics) -> impl Iterator<Item = (&Arc<str>, i32, &Position)> {
        self.offsets.topics().flat_map(|(topic, partitions)| {
            let current = topics.find(topic).map(|(topic_id, _)| topic_id);
            let valid = partitions.iter().filter(move |(_, committed)| Some(committed.topic_id) == current);
            valid.map(move |(&partition, committed)| (topic, partition, committed))
        })
    }

    /// Whether a transaction that has not ended has an offset for the partition.
    pub fn is_unstable(&self, topic: &str, partition: i32) -> bool {
        self.offsets.is_pending(topic, partition)
    }

    pub(crate) fn bytes(&self) -> usize {
        let members =
            self.recorded_bytes + self.live.bytes() + self.consumers().map_or(0, ConsumerGroup::bytes);
        let rewinds: usize = self.rewind_ids().iter().map(|id| size_of::<String>() + id.len()).sum();
        ENTRY_BYTES
            + self.id.len()
            + self.offsets.bytes()
            + members
            + rewinds
            + self.traces.bytes()
            + self.share().map_or(0, ShareGroup::bytes)
    }

    /// Whether it has no member, nor any on the way.
    pub(crate) fn is_vacant(&self) -> bool {
        self.live.is_vacant() && self.member_count() == 0
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.recorded.is_none()
            && self.is_classic()
            && self.rewind.is_none()
            && self.offsets.is_empty()
            && self.traces.is_empty()
            && self.live.is_vacant()
    }

    pub(crate) fn wake_at(&self) -> Option<Instant> {
        let own = self.share().map(ShareGroup::wake_at).or(self.consumers().map(ConsumerGroup::wake_at));
        own.unwrap_or(self.live.wake_at())
    }

    /// When its membership last changed, if it ever had members.
    pub(crate) fn changed_at(&self) -> Option<Timestamp> {
        self.consumers().map(|group| group.record().at).or(self.recorded.as_ref().map(|record| record.at))
    }

    /// `None` if the members are not consumers, so that nobody knows what they read.
    pub fn subscribed_topics(&self, topics: &dyn Topics) -> Option<BTreeSet<String>> {
        if let Some(group) = self.consumers() {
            return Some(group.subscribed_topics(topics));
        }
        if let Some(group) = self.share() {
            return Some(group.members().values().flat_map(|member| member.topics.iter().cloned()).collect());
        }
        let mut names = BTreeSet::new();
        for (_, _, offers, _) in self.live.members() {
            let offer = offers.first().filter(|_| self.protocol_type() == PROTOCOL_TYPE)?;
            names.extend(ClassicSubscription::parse(&offer.metadata, topics).ok()?.topics);
        }
        Some(names)
    }
}

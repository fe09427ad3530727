//! The requests that a shard takes and the replies that it gives, free of wire versions.

use std::time::Duration;

use bytes::Bytes;
use tailrace_types::{LeaderEpoch, Offset, PartitionId, TopicId};

use crate::record::ENTRY_BYTES;

/// Rises with every rebalance, and fences the members that missed one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub i32);

/// The cluster's topics as they are now. Offsets count only while their topic id is current.
pub trait Topics {
    /// The topic's id and its number of partitions.
    fn find(&self, name: &str) -> Option<(TopicId, i32)>;

    fn name(&self, id: TopicId) -> Option<&str>;

    /// Whether a commit has deleted the topic. Metadata that went back may lack one that returns.
    fn was_deleted(&self, id: TopicId) -> bool {
        self.name(id).is_none()
    }

    /// A view begins with the records that its source has already.
    fn begins_empty(&self, _id: TopicId) -> bool {
        true
    }

    /// Those that a regular expression may subscribe to.
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;

    /// Those of the topics that the ACLs let this user see, from a host as members' profiles give it.
    fn describable<'a>(&self, _user: &str, _host: &str, topics: &[&'a str]) -> Vec<&'a str> {
        topics.into()
    }

    /// Whether what the user may describe depends on the host.
    fn minds_host(&self, _user: &str) -> bool {
        false
    }

    /// Differs after any change, of the ACLs too.
    fn version(&self) -> u64;

    /// Whether [`crate::TRACES_FORMAT`] is finalized.
    fn keeps_traces(&self) -> bool {
        true
    }
}

/// Who a request says it comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller<'a> {
    /// Empty when the caller is no member.
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: Option<Generation>,
}

impl<'a> Caller<'a> {
    /// Takes the generation from the wire, where a negative one means "none".
    pub fn new(member_id: &'a str, instance_id: Option<&'a str>, generation: i32) -> Self {
        Self { member_id, instance_id, generation: (generation >= 0).then_some(Generation(generation)) }
    }
}

/// An assignment strategy that a member offers, with the member's subscription under it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

impl Protocol {
    pub(crate) fn bytes(&self) -> usize {
        ENTRY_BYTES + self.name.len() + self.metadata.len()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Join<'a> {
    pub group: &'a str,
    /// Empty on a first join.
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: &'a str,
    /// Names and metadata, the favourite first.
    pub protocols: Vec<(&'a str, &'a [u8])>,
    /// The client understands `MEMBER_ID_REQUIRED` (KIP-394).
    pub can_learn_member_id: bool,
    /// The client can lead without assigning (KIP-814).
    pub can_skip_assignment: bool,
    /// Random bits, for a new member id.
    pub nonce: u128,
}

#[derive(Clone, Debug)]
pub struct SyncGroup<'a> {
    pub group: &'a str,
    pub caller: Caller<'a>,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// Member ids and their assignments. Only the leader's count.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

#[derive(Clone, Debug)]
pub struct Commit<'a> {
    pub group: &'a str,
    pub caller: Caller<'a>,
    pub partitions: Vec<PartitionCommit<'a>>,
    /// The driver appends its records as part of a producer's transaction.
    pub transactional: bool,
    /// The request's version is one that members of the new protocol may use.
    pub may_name_epoch: bool,
    /// In place of `offsets.retention.minutes`.
    pub retention_ms: Option<i64>,
}

impl Commit<'_> {
    /// Producers from before KIP-447 know nothing of the consumer's membership.
    pub(crate) fn names_no_member(&self) -> bool {
        self.transactional
            && matches!(self.caller, Caller { member_id: "", instance_id: None, generation: None })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PartitionCommit<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: &'a str,
}

#[derive(Clone, Debug)]
pub struct Rewind<'a> {
    pub group: &'a str,
    /// A group takes each only once.
    pub id: Option<&'a str>,
    pub moves: Vec<Move>,
    /// A group that does not exist yet is to be a share group.
    pub is_queue: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub partition: PartitionId,
    pub to: Offset,
    pub keep: Keep,
    /// What the partition's leader has told: the group had `unread` records between `from` and `to`.
    pub log_start: Offset,
    pub from: Offset,
    pub unread: u64,
}

/// Which of a queue's unfinished records before the target stay. Those that await their dead letter always do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Nothing,
    /// Those that have been delivered or resent.
    Begun,
    /// Those, and the ones that may wait behind them.
    Ordered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    pub skipped: u64,
    pub kept: u64,
}

impl Move {
    /// The group may have read on since the leader counted. Its records are taken to lie evenly.
    pub(crate) fn unread_from(&self, position: Option<Offset>) -> u64 {
        let left = |from: Offset| self.to.0.saturating_sub(from.0).max(0) as u128;
        let position = position.map_or(self.from, |position| position.max(self.from));
        (u128::from(self.unread) * left(position) / left(self.from).max(1)) as u64
    }
}

/// The successful end of a join or of a sync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Joined(Joined),
    Assigned(Assigned),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub generation: Generation,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub member_id: String,
    pub skip_assignment: bool,
    /// Filled for the leader alone.
    pub members: Vec<JoinedMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assigned {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

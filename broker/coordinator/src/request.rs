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

    /// Those that a regular expression may subscribe to.
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;

    /// Differs after any change.
    fn version(&self) -> u64;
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

#[derive(Clone, Debug)]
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
    pub offsets: Vec<(PartitionId, Offset)>,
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

//! Why a group refuses a request: [`GroupError`].

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("the group id is empty or longer than 32767 bytes")]
    InvalidGroupId,
    #[error("a client, instance or protocol name is longer than 32767 bytes")]
    NameTooLong,
    #[error("the session timeout is outside group.min.session.timeout.ms and group.max.session.timeout.ms")]
    InvalidSessionTimeout,
    #[error(
        "the group's member {member:?} reads {topic} with another filter, {filter:?}, and each would pass over the \
         other's messages; use that filter or another group, or wait until such members have left"
    )]
    OtherFilter { topic: String, member: String, filter: String },
    #[error("the member is not in the group; it must join again")]
    UnknownMember,
    #[error("the member must join again as {0:?}")]
    MemberIdRequired(String),
    #[error("another member has taken over this group.instance.id")]
    FencedInstance,
    #[error("the group is in another generation; the member must join again")]
    IllegalGeneration,
    #[error("the group is rebalancing; the member must join again")]
    RebalanceInProgress,
    #[error("the member shares no protocol with the rest of the group")]
    InconsistentProtocol,
    #[error("{0}")]
    InvalidRequest(&'static str),
    #[error("{0}")]
    NotFound(&'static str),
    #[error(
        "the member's epoch is not the one that the group knows; it must give up its partitions and join again"
    )]
    FencedEpoch,
    #[error("the member's epoch is out of date; it must try again after its next heartbeat")]
    StaleEpoch,
    #[error("a member of the new consumer protocol must use version 9 of OffsetCommit or later")]
    CommitTooOld,
    #[error("another member holds this group.instance.id, and has not left")]
    UnreleasedInstance,
    #[error("group.consumer.assignors does not list that assignor")]
    UnsupportedAssignor,
    #[error("the regular expression is not valid: {0}")]
    InvalidPattern(String),
    #[error("the group has members")]
    NotEmpty,
    #[error("a transaction that commits offsets for the group is still open")]
    OpenTransaction,
    #[error("a member subscribes to the topic")]
    Subscribed,
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    #[error("the offset's metadata has more characters than offset.metadata.max.bytes")]
    OffsetMetadataTooLarge,
    #[error("the group has its limit of {0} members; raise group.max.size or run fewer consumers")]
    GroupFull(usize),
    #[error("the group has its limit of {0} members; raise group.share.max.size or run fewer consumers")]
    ShareGroupFull(usize),
    #[error("the queue has been moved, deleted or opened by another leader")]
    FencedQueue,
    #[error("{0} members began to join and never finished; look for a consumer that keeps restarting")]
    TooManyPendingMembers(usize),
    #[error("the group's subscriptions or assignments would pass {0} bytes; split the group")]
    GroupTooLarge(usize),
    #[error("the commit is larger than {0} bytes; commit fewer partitions at once")]
    CommitTooLarge(usize),
    #[error("this partition of the offsets topic has its limit of {0} groups; reuse group ids")]
    TooManyGroups(usize),
    #[error(
        "groups fill their share of the broker's memory, or their limit of {0} bytes in this partition of the \
         offsets topic; delete unused groups, or add memory"
    )]
    ShardFull(usize),
}

impl GroupError {
    /// Whether a bound was reached. Replies carry only a code, so these belong in the broker's log.
    pub fn is_limit(&self) -> bool {
        matches!(
            self,
            Self::GroupFull(_)
                | Self::ShareGroupFull(_)
                | Self::TooManyPendingMembers(_)
                | Self::GroupTooLarge(_)
                | Self::CommitTooLarge(_)
                | Self::TooManyGroups(_)
                | Self::ShardFull(_)
        )
    }
}

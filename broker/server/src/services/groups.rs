//! Groups of every kind on the coordinator runtime: [`GroupCoordinator`], with its settings and its error codes.

use kafka_protocol::ResponseError;
use tailrace_coordinator::{Assignor, Effects, GroupError, GroupSettings, GroupShard};
use tailrace_metadata::Image;
use tailrace_metadata::internal::{self, InternalTopic};
use tailrace_partition::ApiError;
use tailrace_settings::BrokerSettings;
use tailrace_types::{BrokerId, Timestamp};

use super::coordinator::{Context, Hosted, Runtime, leader_in};

pub type GroupCoordinator = Runtime<GroupShard>;

impl Hosted for GroupShard {
    const TOPIC: InternalTopic = internal::OFFSETS;
    type Dependencies = ();

    fn empty(settings: &BrokerSettings) -> Self {
        GroupShard::new(GroupSettings {
            min_session_timeout: settings.group_min_session_timeout,
            max_session_timeout: settings.group_max_session_timeout,
            initial_rebalance_delay: settings.group_initial_rebalance_delay,
            max_members: settings.group_max_size,
            max_consumer_members: settings.consumer_max_size,
            max_share_members: settings.share_max_size,
            assignors: settings.consumer_assignors.iter().filter_map(|name| Assignor::named(name)).collect(),
            offsets_retention: settings.offsets_retention,
            max_offset_metadata_bytes: settings.offset_metadata_max_bytes,
            ..GroupSettings::default()
        })
    }

    fn end_restore(&mut self, restored: Timestamp, context: &Context, effects: &mut Effects<Self>) {
        self.remove_members_before(restored, context.now, effects);
    }

    fn complete(&self, context: &Context, effects: &mut Effects<Self>) {
        self.note_new_topics(context, context.now, effects);
    }

    fn sweep(&self, context: &Context, effects: &mut Effects<Self>) {
        self.forget_deleted_topics(context, effects);
    }

    fn drop_expired(&self, context: &Context, effects: &mut Effects<Self>) {
        self.expire_offsets(context, context.now, effects);
    }
}

pub fn coordinator_of(image: &Image, group: &str) -> Option<BrokerId> {
    leader_in(image.topic_named(internal::OFFSETS.name)?, group)
}

impl GroupCoordinator {
    /// For replies that have room for words.
    pub fn refused(&self, group: &str, error: &GroupError) -> ApiError {
        ApiError { error: self.refusal(group, error), message: error.to_string() }
    }

    /// The code that tells a client of `error`.
    pub fn refusal(&self, group: &str, error: &GroupError) -> ResponseError {
        if error.is_limit() {
            self.warn_of_limit(group, error);
        }
        match error {
            GroupError::InvalidGroupId => ResponseError::InvalidGroupId,
            GroupError::NameTooLong | GroupError::InvalidRequest(_) | GroupError::OtherFilter { .. } => {
                ResponseError::InvalidRequest
            }
            GroupError::NotFound(_) => ResponseError::GroupIdNotFound,
            GroupError::FencedEpoch => ResponseError::FencedMemberEpoch,
            GroupError::StaleEpoch => ResponseError::StaleMemberEpoch,
            GroupError::CommitTooOld => ResponseError::UnsupportedVersion,
            GroupError::UnreleasedInstance => ResponseError::UnreleasedInstanceId,
            GroupError::UnsupportedAssignor => ResponseError::UnsupportedAssignor,
            GroupError::InvalidPattern(_) => ResponseError::InvalidRegularExpression,
            GroupError::NotEmpty => ResponseError::NonEmptyGroup,
            GroupError::OpenTransaction => ResponseError::UnstableOffsetCommit,
            GroupError::Subscribed => ResponseError::GroupSubscribedToTopic,
            GroupError::InvalidSessionTimeout => ResponseError::InvalidSessionTimeout,
            GroupError::UnknownMember => ResponseError::UnknownMemberId,
            GroupError::MemberIdRequired(_) => ResponseError::MemberIdRequired,
            GroupError::FencedInstance => ResponseError::FencedInstanceId,
            GroupError::IllegalGeneration => ResponseError::IllegalGeneration,
            GroupError::RebalanceInProgress => ResponseError::RebalanceInProgress,
            GroupError::InconsistentProtocol => ResponseError::InconsistentGroupProtocol,
            GroupError::UnknownPartition => ResponseError::UnknownTopicOrPartition,
            GroupError::OffsetMetadataTooLarge => ResponseError::OffsetMetadataTooLarge,
            GroupError::FencedQueue => ResponseError::FencedStateEpoch,
            GroupError::GroupFull(_)
            | GroupError::ShareGroupFull(_)
            | GroupError::TooManyPendingMembers(_) => ResponseError::GroupMaxSizeReached,
            GroupError::GroupTooLarge(_) => ResponseError::MessageTooLarge,
            GroupError::CommitTooLarge(_) => ResponseError::InvalidCommitOffsetSize,
            GroupError::TooManyGroups(_) | GroupError::ShardFull(_) => ResponseError::PolicyViolation,
        }
    }
}

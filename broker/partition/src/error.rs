//! Why a request was refused: [`ApiError`].

use kafka_protocol::ResponseError;
use tailrace_metadata::{Refusal, RefusalKind};

/// One of Kafka's error codes, which every front end can translate, with words, which are empty where the
/// code says it all.
#[derive(Clone, Debug)]
pub struct ApiError {
    pub error: ResponseError,
    pub message: String,
}

impl From<Refusal> for ApiError {
    fn from(Refusal { kind, message }: Refusal) -> ApiError {
        let error = match kind {
            RefusalKind::InvalidTopicName => ResponseError::InvalidTopicException,
            RefusalKind::TopicExists => ResponseError::TopicAlreadyExists,
            RefusalKind::UnknownTopic => ResponseError::UnknownTopicOrPartition,
            RefusalKind::InvalidPartitions => ResponseError::InvalidPartitions,
            RefusalKind::InvalidReplicationFactor => ResponseError::InvalidReplicationFactor,
            RefusalKind::InvalidAssignment => ResponseError::InvalidReplicaAssignment,
            RefusalKind::InvalidConfig => ResponseError::InvalidConfig,
            RefusalKind::InvalidRequest | RefusalKind::NotSafe | RefusalKind::NotFinalized => {
                ResponseError::InvalidRequest
            }
            RefusalKind::BadCredential => ResponseError::UnacceptableCredential,
            RefusalKind::OverLimit => ResponseError::PolicyViolation,
            RefusalKind::StaleBroker | RefusalKind::RetiredDisk => ResponseError::StaleBrokerEpoch,
            RefusalKind::BrokerIdTaken => ResponseError::DuplicateBrokerRegistration,
            RefusalKind::NotMoving => ResponseError::NoReassignmentInProgress,
            RefusalKind::NoLeaderToElect => ResponseError::EligibleLeadersNotAvailable,
        };
        ApiError { error, message }
    }
}

impl From<ResponseError> for ApiError {
    fn from(error: ResponseError) -> ApiError {
        ApiError { error, message: String::new() }
    }
}

/// For the answers that are only words.
impl From<ApiError> for String {
    fn from(refused: ApiError) -> String {
        refused.to_string()
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.message.is_empty() { self.error.fmt(f) } else { f.write_str(&self.message) }
    }
}

impl ApiError {
    pub fn coded(code: i16, why: &impl ToString) -> ApiError {
        let error = ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError);
        ApiError { error, message: why.to_string() }
    }
}

pub fn refuse<T>(error: ResponseError, message: impl Into<String>) -> Result<T, ApiError> {
    Err(ApiError { error, message: message.into() })
}

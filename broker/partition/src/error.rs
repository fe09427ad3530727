//! A refusal, as a Kafka client is told it: [`Refused`].

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tailrace_metadata::{Refusal, RefusalKind};

/// An error code with words, which are empty where the code says it all.
#[derive(Clone, Debug)]
pub struct Refused {
    pub error: ResponseError,
    pub message: String,
}

impl From<Refusal> for Refused {
    fn from(Refusal { kind, message }: Refusal) -> Refused {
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
        Refused { error, message }
    }
}

impl From<ResponseError> for Refused {
    fn from(error: ResponseError) -> Refused {
        Refused { error, message: String::new() }
    }
}

impl Refused {
    pub fn coded(code: i16, why: &impl ToString) -> Refused {
        let error = ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError);
        Refused { error, message: why.to_string() }
    }
}

pub fn refuse<T>(error: ResponseError, message: impl Into<String>) -> Result<T, Refused> {
    Err(Refused { error, message: message.into() })
}

/// A result as replies carry it.
pub fn code_and_message<T>(result: &Result<T, Refused>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(_) => (0, None),
        Err(Refused { error, message }) => {
            (error.code(), (!message.is_empty()).then(|| message.clone().into()))
        }
    }
}

pub fn code_of(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}

//! What a step of a shard comes to: [`Answer`].

use kafka_protocol::ResponseError;
use tailrace_partition::Commit;
use tokio::time::{Instant, sleep_until};

/// A step's outcome, which nobody may learn before the log that it rests on is committed.
#[must_use]
pub struct Answer<T> {
    pub(super) value: Result<T, ResponseError>,
    pub(super) commit: Option<Commit>,
}

impl<T> Answer<T> {
    pub fn refused(error: ResponseError) -> Self {
        Self { value: Err(error), commit: None }
    }

    pub fn is_refused(&self) -> bool {
        self.value.is_err()
    }

    pub async fn committed(self, deadline: Instant) -> Result<T, ResponseError> {
        self.committed_before(sleep_until(deadline)).await
    }

    pub async fn committed_before(self, alarm: impl Future<Output = ()>) -> Result<T, ResponseError> {
        if let Some(commit) = self.commit {
            let outcome = tokio::select! {
                biased;
                outcome = commit => outcome,
                () = alarm => Err(ResponseError::RequestTimedOut),
            };
            outcome.map_err(as_coordinator)?;
        }
        self.value
    }
}

/// Says a partition's error in the codes that make a client look for its coordinator again.
pub(super) fn as_coordinator(error: ResponseError) -> ResponseError {
    match error {
        ResponseError::NotEnoughReplicas
        | ResponseError::NotEnoughReplicasAfterAppend
        | ResponseError::RequestTimedOut => ResponseError::CoordinatorNotAvailable,
        ResponseError::NotLeaderOrFollower | ResponseError::KafkaStorageError => {
            ResponseError::NotCoordinator
        }
        ResponseError::InvalidProducerEpoch | ResponseError::PolicyViolation => error,
        _ => ResponseError::UnknownServerError,
    }
}

//! Why a call failed: [`Error`]. The remedy depends on the program, which adds it.

use std::io;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use tailrace_log::batch::BatchError;
use tailrace_metadata::Endpoint;
use tailrace_metadata::encoding::DecodeError;
use tailrace_security::scram;
use tailrace_wire::WireError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Those with a boxed `source` say what was being done. [`Error::root_cause`] looks through them.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no reply came in time")]
    TimedOut,
    #[error("the connection was closed")]
    Closed,
    #[error("what answers there does not speak Kafka's protocol, or needs TLS")]
    NotKafka,
    #[error("the reply is to another request")]
    WrongCorrelationId,
    #[error("{0}")]
    Encode(String),
    #[error("{0}")]
    Malformed(String),
    #[error("cannot decode the reply")]
    Decode(#[source] WireError),
    #[error("the broker's answer leaves {0} out")]
    Incomplete(&'static str),
    #[error("{address} does not serve {} in a version that this client can use", api_name(*api_key))]
    UnsupportedVersion { address: String, api_key: i16 },
    #[error("{address} did not answer {}", api_name(*api_key))]
    NoAnswer { address: String, api_key: i16, source: Box<Error> },
    /// An error code, with the broker's own words if it sent any.
    #[error("{}{code}", message.as_ref().map_or(String::new(), |message| format!("{message}: ")))]
    Refused { code: ResponseError, message: Option<String> },

    #[error(transparent)]
    LoadSecurity(Box<dyn std::error::Error + Send + Sync>),
    #[error("TLS failed")]
    Tls(#[source] Box<Error>),
    #[error("cannot log in at {address} as {user:?}")]
    Login { address: Endpoint, user: String, source: Box<Error> },
    #[error("the port offers {offered:?}")]
    SaslHandshake { offered: Vec<StrBytes>, source: Box<Error> },
    #[error(transparent)]
    Scram(#[from] scram::Error),

    #[error("{address} did not answer")]
    NoAdminAnswer { address: String, source: Box<Error> },
    #[error(transparent)]
    DecodeAdminAnswer(DecodeError),
    #[error("{0}")]
    AdminRefused(String),

    /// Each bootstrap address, and why it failed.
    #[error("cannot reach a broker ({})", list(.0))]
    NoBroker(Vec<(Endpoint, Error)>),
    #[error("there is no coordinator")]
    NoCoordinator(#[source] Box<Error>),
    #[error("cannot reach the coordinator at {address}")]
    CoordinatorUnreachable { address: Endpoint, source: Box<Error> },
    #[error("topic {0} does not exist")]
    NoSuchTopic(String),
    #[error("the cluster did not create topic {topic}")]
    TopicNotCreated { topic: String, source: Box<Error> },
    #[error("cannot look up topic {topic}")]
    TopicLookup { topic: String, source: Box<Error> },
    #[error("topic {topic} has only partitions 0 to {}", count - 1)]
    NoSuchPartition { topic: String, count: i32 },
    #[error("partition {partition} of {topic}")]
    Partition { topic: String, partition: i32, source: Box<Error> },
    #[error("it has no leader")]
    NoLeader,
    #[error("cannot reach its leader at {address}")]
    LeaderUnreachable { address: Endpoint, source: Box<Error> },
    #[error("cannot read partition {partition}")]
    BadBatch { partition: i32, source: BatchError },
}

impl Error {
    /// The innermost of this client's errors.
    pub fn root_cause(&self) -> &Error {
        let source = std::error::Error::source(self).and_then(|source| source.downcast_ref::<Box<Error>>());
        source.map_or(self, |source| source.root_cause())
    }

    /// The error code, if a broker refused.
    pub fn code(&self) -> Option<ResponseError> {
        if let Error::Refused { code, .. } = self.root_cause() { Some(*code) } else { None }
    }
}

/// Turns an error code into an error.
pub fn check(code: i16) -> Result<()> {
    check_explained(code, None)
}

/// Like [`check`], for a reply that has an error message.
pub fn check_explained(code: i16, message: Option<StrBytes>) -> Result<()> {
    let Some(code) = ResponseError::try_from_code(code) else { return Ok(()) };
    Err(Error::Refused { code, message: message.filter(|it| !it.is_empty()).map(|it| it.to_string()) })
}

fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|_| key.to_string(), |key| format!("{key:?}"))
}

fn list(failures: &[(Endpoint, Error)]) -> String {
    let failures = failures.iter().map(|(address, error)| format!("{address}: {}", error.root_cause()));
    failures.collect::<Vec<_>>().join("; ")
}

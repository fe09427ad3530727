//! What brokers ask one another about backups. A round's calls come in the order in which they stand here.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tailrace_partition::{ApiError, Proposal};
use tailrace_remote::Fault;
use tailrace_rpc::admin::{Verified, VerifyBackup};
use tailrace_types::{Offset, PartitionId, ProducerId, Timestamp};

use super::BackupService;
use super::status::BrokerStatus;
use crate::services::relay::{Relayed, base64_bytes};

/// Of the partitions that stand in a point's way, this many are named.
const MAX_NAMED: usize = 3;

pub trait Call: Relayed {
    fn answer(
        self,
        service: &Arc<BackupService>,
    ) -> impl Future<Output = Result<Self::Answer, ApiError>> + Send;
}

macro_rules! calls {
    ($($call:ident $name:literal -> $answer:ty = $method:ident,)*) => {
        $(impl Relayed for $call {
            const NAME: &str = $name;
            type Answer = $answer;
        }

        impl Call for $call {
            async fn answer(self, service: &Arc<BackupService>) -> Result<$answer, ApiError> {
                service.$method(self).await
            }
        })*

        impl BackupService {
            /// `None` for a call that is not about backups.
            pub async fn answer_relayed(self: &Arc<Self>, call: &str, request: bytes::Bytes) -> Option<Vec<u8>> {
                let host = &self.broker.env.host;
                Some(match call {
                    $($name => crate::services::relay::answer(host, request, |call: $call| call.answer(self)).await,)*
                    _ => return None,
                })
            }
        }
    };
}

calls! {
    Prepare "backup-prepare" -> Prepared = prepare,
    Hold "backup-hold" -> Held = hold,
    Cut "backup-cut" -> WasCut = cut,
    Upload "backup-upload" -> Uploads = upload,
    Advance "backup-advance" -> () = advance,
    AskNeeds "backup-needs" -> Needs = needs,
    Mend "backup-mend" -> () = mend,
    AskStatus "backup-status" -> BrokerStatus = status_here,
    VerifyBackup "backup-verify" -> Verified = verify_here,
}

/// Begins a round on top of a point.
#[derive(Clone, Serialize, Deserialize)]
pub struct Prepare {
    pub round: u64,
    pub url: String,
    pub point: u64,
    /// Of the metadata that the broker must have acted on.
    pub version: u64,
    /// The bucket has lost objects, so nothing there is relied on.
    pub afresh: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Prepared {
    /// A point on the way to this one is bad, so the broker takes no part until there is a snapshot.
    pub needs_snapshot: bool,
    pub has_changes: bool,
    pub has_chores: bool,
    /// When the oldest record arrived that the bucket lacks.
    pub since: Option<Timestamp>,
    /// Partitions that have left the backup, and still read from it.
    pub still_read: Vec<PartitionId>,
}

/// Closes the broker's gate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hold {
    pub round: u64,
    pub longest: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    /// The producers whose commits are decided, and may be marked in only some of their partitions.
    pub committed: Vec<ProducerId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cut {
    pub round: u64,
    pub version: u64,
    /// The internal topics, or else the rest.
    pub internal: bool,
    pub committed: Vec<ProducerId>,
}

#[derive(Serialize, Deserialize)]
pub struct WasCut {
    /// Of the metadata that the logs may refer to.
    pub version: u64,
    pub obstacles: Obstacles,
}

/// Opens the gate, and writes what was cut.
#[derive(Clone, Serialize, Deserialize)]
pub struct Upload {
    pub round: u64,
    /// No piece is begun later.
    pub within: Duration,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Uploads {
    pub was_held: bool,
    /// Tidying's come before the cut's.
    #[serde(with = "compact")]
    pub chores: Vec<Proposal>,
    #[serde(with = "compact")]
    pub changes: Vec<Proposal>,
    pub holes: Vec<(PartitionId, Range<Offset>)>,
    pub obstacles: Obstacles,
    pub ran_out_of_time: bool,
}

/// Tells of a new point, or with `None` that the bucket must be looked at anew.
#[derive(Clone, Serialize, Deserialize)]
pub struct Advance {
    pub point: Option<u64>,
    /// For the partitions' leaders to repair.
    pub faults: Vec<(PartitionId, Fault)>,
}

/// Has a broker write a snapshot, since a point that the others would need is bad.
#[derive(Serialize, Deserialize)]
pub struct Mend {
    /// Where the remote prefixes end. The snapshot must list them all.
    pub needed: Vec<(PartitionId, Offset)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AskStatus {}

#[derive(Clone, Serialize, Deserialize)]
pub struct AskNeeds {}

#[derive(Serialize, Deserialize)]
pub struct Needs {
    /// The newest that the broker has read.
    pub point: Option<u64>,
    /// Where the remote prefixes end that its replicas have in the cluster's own bucket.
    pub prefixes: Vec<(PartitionId, Offset)>,
}

/// Why a point is not whole, for people.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Obstacles {
    named: Vec<String>,
    more: usize,
}

impl Obstacles {
    pub fn add(&mut self, why: impl FnOnce() -> String) {
        if self.named.len() < MAX_NAMED { self.named.push(why()) } else { self.more += 1 }
    }

    pub fn merge(&mut self, other: Obstacles) {
        self.more += other.more;
        other.named.into_iter().for_each(|why| self.add(|| why));
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
    }
}

impl std::fmt::Display for Obstacles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.named.join("; "))?;
        if self.more > 0 { write!(f, "; and {} more", self.more) } else { Ok(()) }
    }
}

/// A large cluster's edits would be tens of megabytes of JSON.
mod compact {
    use super::*;

    pub fn serialize<T: Serialize, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        base64_bytes::serialize(&postcard::to_allocvec(value).map_err(S::Error::custom)?, to)
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        postcard::from_bytes(&base64_bytes::deserialize(from)?).map_err(D::Error::custom)
    }
}

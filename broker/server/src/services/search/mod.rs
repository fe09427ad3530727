//! Finding records for people, at the partitions' leaders: [`SearchService`].
//!
//! A `scan` goes through ranges of offsets for a bounded time, and says how far it came, so nothing is kept between
//! two calls. `look_up` reads the records at given offsets. Both read only what is committed.

mod criteria;
mod decoding;
mod look_up;
mod merge;
mod scan;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, LeaderNotAvailable, RequestTimedOut};
use prometheus::IntCounter;
use serde::{Deserialize, Serialize};
use tailrace_log::batch::RecordView;
use tailrace_metadata::Image;
use tailrace_partition::{ApiError, LocalMetadata, Replica, refuse, registered};
use tailrace_types::{BrokerId, Offset, PartitionId, Timestamp};
use tailrace_wire::{Lease, TopicRef};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::relay::base64_bytes;
use crate::cluster::Broker;
use criteria::Matcher;

pub use criteria::Criteria;
pub use look_up::{AtOffset, LookUp};
pub use merge::{Lane, Page, merge};
pub use scan::{Scan, Scope};

/// At one broker. More wait for their turn.
const MAX_SEARCHES: usize = 2;
const TURN_TIME: Duration = Duration::from_secs(3);
/// For a leader's answer, with its wait for a turn.
const PATIENCE: Duration = Duration::from_secs(8);
/// The most of a log that is in memory at a time, unless one batch is larger.
const STEP_BYTES: usize = 1 << 20;
/// What a header takes once it is shown, however short it is.
const HEADER_BYTES: usize = 128;
/// One record may take this part of the broker's memory once it is shown. Any text of 1 MiB fits.
const MEMORY_SHARE: u64 = 64;
const MIN_SHOWN_BYTES: usize = 8 << 20;

pub struct SearchService {
    max_shown_bytes: usize,
    broker: Arc<Broker>,
    turns: Semaphore,
    searched_bytes: IntCounter,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Found {
    pub offset: i64,
    pub timestamp: i64,
    /// Its key, value and headers, as a batch holds them.
    #[serde(with = "base64_bytes")]
    content: Vec<u8>,
    /// What it takes as JSON, roughly. Past a limit, its content is left out.
    shown_bytes: usize,
    /// The records that its scan could not read before it came to this one.
    unreadable_before: u64,
}

impl Found {
    fn of(record: &RecordView, unreadable_before: u64, max_shown_bytes: usize) -> Found {
        let size = |bytes: Option<&[u8]>| {
            let bytes = bytes.unwrap_or_default();
            let escaped = || bytes.iter().filter(|it| **it < b' ').count();
            bytes.len() + if str::from_utf8(bytes).is_ok() { 5 * escaped() } else { bytes.len() / 3 }
        };
        let headers = record.headers().map(|(name, value)| HEADER_BYTES + size(Some(name)) + size(value));
        let (shown_bytes, mut content) =
            (size(record.key) + size(record.value) + headers.sum::<usize>(), Vec::new());
        if shown_bytes <= max_shown_bytes {
            content.reserve_exact(record.content_bytes());
            record.put_content(&mut content);
        }
        Found {
            offset: record.offset.0,
            timestamp: record.timestamp.0,
            content,
            shown_bytes,
            unreadable_before,
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.content.is_empty()
    }

    /// `None` if it is too large, or another broker has sent nonsense.
    pub fn view(&self) -> Option<RecordView<'_>> {
        let mut record = RecordView::of_content(&self.content)?;
        (record.offset, record.timestamp) = (Offset(self.offset), Timestamp(self.timestamp));
        Some(record)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Found>() + if self.is_too_large() { 0 } else { self.shown_bytes }
    }
}

impl SearchService {
    pub fn new(broker: Arc<Broker>) -> SearchService {
        let searched =
            IntCounter::new("tailrace_searched_bytes_total", "Bytes of logs that searches have read here.");
        SearchService {
            searched_bytes: registered(&broker.env.registry, searched),
            max_shown_bytes: ((broker.env.memory_bytes / MEMORY_SHARE) as usize).max(MIN_SHOWN_BYTES),
            turns: Semaphore::new(MAX_SEARCHES),
            broker,
        }
    }

    /// With the memory for a step, and for what is found in it and before it.
    async fn take_turn(&self, found_bytes: usize) -> Result<(SemaphorePermit<'_>, Lease), ApiError> {
        let (me, mut lease) = (self.broker.id, Lease::default());
        let Ok(Ok(turn)) = timeout(TURN_TIME, self.turns.acquire()).await else {
            return refuse(RequestTimedOut, format!("broker {me} is busy with other searches"));
        };
        match lease.grow(&self.broker.env.replies, STEP_BYTES + 2 * found_bytes, true).await {
            true => Ok((turn, lease)),
            false => refuse(RequestTimedOut, format!("broker {me} has no memory for replies now")),
        }
    }
}

pub fn leader_of(image: &Image, id: PartitionId) -> Result<BrokerId, ApiError> {
    let leader = image.shown_partition(id).and_then(|state| state.leader);
    leader.map_or_else(|| refuse(LeaderNotAvailable, format!("partition {} has no leader", id.index)), Ok)
}

/// The replica that holds the partition's records, and what they must match, with a view's own filter.
fn open(
    metadata: &LocalMetadata,
    id: PartitionId,
    matcher: &Matcher,
) -> Result<(Arc<Replica>, Arc<Matcher>), ResponseError> {
    let (replica, view) = metadata.readable(&TopicRef::Id(id.topic), id.index)?;
    Ok((replica.clone(), Arc::new(matcher.within(id, view))))
}

/// Why a partition cannot be read now, for people.
fn obstacle(error: ResponseError) -> String {
    match error {
        ResponseError::KafkaStorageError => {
            "its log cannot be read here; `tailrace damage` lists what is damaged".into()
        }
        ResponseError::InvalidConfig => "the view's filter is not valid".into(),
        ResponseError::UnknownTopicId | ResponseError::UnknownTopicOrPartition => {
            "its leader does not know it".into()
        }
        _ => "its leader is changing".into(),
    }
}

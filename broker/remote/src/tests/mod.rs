//! The bucket's layout, driven as brokers drive it, over a bucket in memory.

mod backup;
mod cache;
mod compaction;
mod damage;
mod forged;
mod history;
mod host;
mod model;
mod sweep;
mod tidy;

use std::sync::Arc;

use backup::{Backup, read_all};
use fastrand::Rng;
use history::{Content, History, Seen};
use tailrace_types::{ClusterId, Offset, PartitionId, Timestamp, TopicId};

use crate::*;

const FIRST: PartitionId = partition(0);
const PACKED: Kind = Kind::Packed { level: 0 };
const ROOMY: PieceLimits = PieceLimits { bytes: PIECE_BYTES as u64, span_ms: i64::MAX };
const PLAIN: Option<SnapshotKind> = Some(SnapshotKind::Plain);

const fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TopicId(7), index }
}

/// Pieces of one record each.
fn singles(count: usize) -> Vec<Vec<Content>> {
    (0..count).map(|key| vec![Content::put(key as u8)]).collect()
}

#[track_caller]
fn fault_of<T>(result: Result<T>) -> Fault {
    match result {
        Err(Error::Object(fault)) => fault,
        other => panic!("no object is named: {:?}", other.err()),
    }
}

//! One step of the catalog's history: a [`Point`]. One that is *whole* is a consistent cut of the cluster, and can be
//! restored.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_types::{ClusterId, LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp, TopicId};

use crate::{Archive, Edit, Error, Place, Result};

/// It stands for everything in the bucket.
const VERSION: u16 = 1;
const MAX_DECODED_BYTES: u64 = 1 << 30;
/// A few stored bytes must not fill the memory. What packs better than this is padded.
const MAX_PACKING: usize = 32;
/// Well above what the level that is written needs.
const MAX_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub number: u64,
    /// It never falls from one point to the next.
    pub time: Timestamp,
}

/// What every point says in full.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub at: Moment,
    /// Only this cluster may write the next point, unless another takes the bucket over.
    pub owner: ClusterId,
    /// The owner before, and its last point.
    pub taken_from: Option<(ClusterId, u64)>,
    /// The newest whole point, which may be this one.
    pub whole: Option<Moment>,
    /// Unless this one is whole, when the oldest change was made that no whole point has.
    pub behind_since: Option<Timestamp>,
    /// The oldest point that can still be read. It has a snapshot.
    pub horizon: Moment,
    /// The oldest whole point from there on.
    pub oldest_whole: Option<Moment>,
    /// All that only the points before this one needed has been deleted.
    pub swept: u64,
    /// The newest point that has a snapshot.
    pub snapshot: u64,
    /// When a point after that one first had a change.
    pub changed_at: Option<Timestamp>,
    /// For the objects of the next point.
    pub era: u32,
    pub metadata: Option<Metadata>,
    /// The greatest that the cluster had used.
    pub leader_epoch: LeaderEpoch,
    pub next_producer: ProducerId,
}

/// The topics, configs, users and all else that is no record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub place: Place,
    pub digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SnapshotKind {
    Plain,
    /// It lists objects again that earlier points have dropped.
    Revives,
    /// Likewise, and it has a new owner. It is never deleted, so that the old owner can never go on.
    TakesOver,
}

/// A point that holds the whole catalog.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Moment,
    pub era: u32,
    pub kind: SnapshotKind,
    pub is_whole: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeletedTopic {
    pub id: TopicId,
    pub name: String,
    /// The last whole point that has it.
    pub last: Moment,
}

/// Records that left their log before any point had them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hole {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    pub time: Timestamp,
}

/// Edits of one archive that hold together or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub partition: PartitionId,
    /// The archive's, so that the point alone names its objects.
    pub home: PartitionId,
    pub edits: Vec<Edit>,
}

/// What a snapshot holds beside its header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub archives: BTreeMap<PartitionId, Arc<Archive>>,
    /// From the one that the sweep has reached on.
    pub snapshots: Vec<Snapshot>,
    pub deleted: Vec<DeletedTopic>,
    pub holes: Vec<Hole>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub header: Header,
    pub edits: Vec<Change>,
    pub deleted: Vec<DeletedTopic>,
    pub holes: Vec<Hole>,
    pub has_new_metadata: bool,
    /// With all of the above in it.
    pub contents: Option<Contents>,
}

impl Header {
    pub fn is_whole(&self) -> bool {
        self.whole == Some(self.at)
    }
}

/// A tag, the version, the value in postcard's encoding under zstd, and a CRC-32C of all that.
pub(crate) fn seal(tag: &[u8; 4], value: &impl Serialize) -> Bytes {
    let plain = postcard::to_allocvec(value).expect("the types can be encoded");
    let mut packed = zstd::bulk::compress(&plain, 1).expect("compressing in memory succeeds");
    packed.resize(packed.len().max(plain.len().div_ceil(MAX_PACKING)), 0);
    let mut bytes = [&tag[..], &VERSION.to_be_bytes(), &packed].concat();
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_be_bytes());
    bytes.into()
}

pub(crate) fn unseal<T: DeserializeOwned>(tag: &[u8; 4], key: &str, bytes: &[u8]) -> Result<T> {
    let checked = bytes
        .split_last_chunk()
        .filter(|(rest, crc)| crc_fast::crc32_iscsi(rest) == u32::from_be_bytes(**crc));
    let (bytes, _) = checked.ok_or_else(|| Error::damaged(key, "its checksum does not match"))?;
    let tagged = bytes.strip_prefix(tag).and_then(|rest| rest.split_first_chunk());
    let (version, packed) =
        tagged.ok_or_else(|| Error::damaged(key, "it does not begin with its format's tag"))?;
    let version = u16::from_be_bytes(*version);
    if version > VERSION {
        return Err(Error::Refused(format!(
            "the object {key} has format version {version}, and this release reads up to {VERSION}; run the release that wrote it"
        )));
    }
    let (mut plain, limit) = (Vec::new(), MAX_DECODED_BYTES.min((packed.len() * MAX_PACKING) as u64));
    zstd::Decoder::with_buffer(packed)
        .and_then(|mut decoder| {
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            decoder.single_frame().take(limit).read_to_end(&mut plain)
        })
        .map_err(|why| Error::damaged(key, why))?;
    postcard::from_bytes(&plain).map_err(|why| Error::damaged(key, why))
}

//! The objects that hold data, their keys, and the [`Place`]s in them.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tailrace_types::{Offset, PartitionId, TopicId};

/// A folder has at most this many points, so that two short listings find the newest.
pub const POINTS_PER_FOLDER: u64 = 1000;
pub const POINTS: &str = "points";
pub const DATA: &str = "data";
/// A folder's number has nine digits.
pub const FOLDERS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectId {
    /// How many snapshots the bucket had seen when it was written.
    pub era: u32,
    /// Since 1970.
    pub second: u32,
    /// Random, so that nobody ever writes over it.
    pub nonce: u64,
    pub bytes: u32,
    pub crc: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub object: ObjectId,
    pub position: u32,
    pub len: u32,
    pub crc: u32,
}

impl ObjectId {
    /// Of an object that several partitions may share.
    pub fn key(&self) -> String {
        format!("{}/{:016x}.pack", era_folder(self.era), self.nonce)
    }

    /// Of one that holds one partition's records from `base` on.
    pub fn own_key(&self, PartitionId { topic, index }: PartitionId, base: Offset) -> String {
        format!("{}/{:016x}.{:032x}.{index}.{base}.log", era_folder(self.era), self.nonce, topic.0)
    }
}

impl Place {
    pub fn range(&self) -> Range<u64> {
        u64::from(self.position)..u64::from(self.position) + u64::from(self.len)
    }
}

/// What a key of [`ObjectId`] tells.
pub struct Name {
    pub nonce: u64,
    pub own: Option<(PartitionId, Offset)>,
}

impl Name {
    /// `None` for what someone else has put there.
    pub fn parse(key: &str) -> Option<Name> {
        let parts = Vec::from_iter(key.rsplit('/').next()?.split('.'));
        let own = match parts[..] {
            [_, "pack"] => None,
            [_, topic, index, base, "log"] => {
                let topic = TopicId(u128::from_str_radix(topic, 16).ok()?);
                Some((PartitionId { topic, index: index.parse().ok()? }, Offset(base.parse().ok()?)))
            }
            _ => return None,
        };
        Some(Name { nonce: u64::from_str_radix(parts[0], 16).ok().filter(|_| parts[0].len() == 16)?, own })
    }
}

pub fn era_folder(era: u32) -> String {
    format!("{DATA}/{era:010}")
}

pub fn point_folder(folder: u64) -> String {
    format!("{POINTS}/{folder:09}")
}

pub fn point_key(number: u64) -> String {
    format!("{}/{number:012}", point_folder(number / POINTS_PER_FOLDER))
}

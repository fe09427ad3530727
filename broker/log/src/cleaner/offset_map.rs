//! The latest offset of each key, in bounded memory: [`OffsetMap`].

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use tailrace_types::Offset;

/// An entry has 25 bytes, in a table that may be half empty and is copied as it grows.
const BYTES_PER_KEY: usize = 80;

pub struct OffsetMap {
    /// Two secret keys give 128 bits, so nobody can make one record's key pass for another's.
    hashers: [RandomState; 2],
    latest: HashMap<[u64; 2], Offset>,
    limit: usize,
}

impl OffsetMap {
    pub fn new(max_bytes: usize) -> OffsetMap {
        OffsetMap {
            hashers: Default::default(),
            latest: HashMap::new(),
            limit: (max_bytes / BYTES_PER_KEY).max(1),
        }
    }

    pub fn is_full(&self) -> bool {
        self.latest.len() >= self.limit
    }

    pub fn insert(&mut self, key: &[u8], offset: Offset) {
        self.latest.insert(self.digest(key), offset);
    }

    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(&self.digest(key)).is_some_and(|latest| *latest > offset)
    }

    fn digest(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }
}

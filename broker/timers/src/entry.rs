//! What the indexes know of one record: [`Entry`].

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use tailrace_types::{Offset, Timestamp};

/// The time of a record that waits for a person. No clock reaches it.
pub const NEVER: Timestamp = Timestamp(i64::MAX);

/// Where an item lies: its page, and its position in that page's body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(pub u64);

impl Place {
    /// For a record that is not worth copying, since it has been cancelled or lost.
    pub const NOWHERE: Place = Place(u64::MAX);

    pub fn new(page: Offset, position: usize) -> Place {
        Place((page.0 as u64) << 16 | position as u64)
    }

    pub fn page(self) -> Offset {
        Offset((self.0 >> 16) as i64)
    }

    pub fn position(self) -> usize {
        (self.0 & 0xffff) as usize
    }
}

/// Stands for a key. The last 32 bits are the Java client's hash, and the first is set unless there is no key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyHash(pub u128);

impl KeyHash {
    pub const NONE: KeyHash = KeyHash(0);

    pub fn of(key: Option<&[u8]>) -> KeyHash {
        key.map_or(KeyHash::NONE, |key| {
            let java = murmur2::murmur2(key, murmur2::KAFKA_SEED);
            KeyHash(1 << 127 | twox_hash::XxHash3_128::oneshot(key) << 32 | u128::from(java))
        })
    }

    pub fn is_key(self) -> bool {
        self != KeyHash::NONE
    }

    pub fn partition(self, partitions: usize) -> Option<usize> {
        self.is_key().then(|| (self.0 & 0x7fff_ffff) as usize % partitions)
    }
}

/// Where the Java client would put the key.
pub fn partition_of(key: &[u8], partitions: usize) -> Option<usize> {
    KeyHash::of(Some(key)).partition(partitions)
}

/// A record's place in the order of delivery: by time, and then by writing. No two records share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Turn {
    pub due: Timestamp,
    /// Where it was first written.
    pub written: Place,
}

impl Turn {
    pub const BEFORE_ALL: Turn = Turn { due: Timestamp(i64::MIN), written: Place(0) };

    /// So that a search after it finds this one.
    pub fn previous(self) -> Turn {
        match self.written.0.checked_sub(1) {
            Some(written) => Turn { written: Place(written), ..self },
            None => Turn::last_at(Timestamp(self.due.0.saturating_sub(1))),
        }
    }

    pub fn last_at(due: Timestamp) -> Turn {
        Turn { due, written: Place(u64::MAX) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub turn: Turn,
    pub key: KeyHash,
    pub place: Place,
    /// Of the record's key, value and headers.
    pub content_bytes: u32,
    /// It undoes the entry with the same turn in another run.
    pub is_tombstone: bool,
}

impl Entry {
    pub const BYTES: usize = 44;
    const TOMBSTONE: u32 = 1 << 31;

    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_u128(self.key.0);
        out.put_i64(self.turn.due.0);
        out.put_u64(self.turn.written.0);
        out.put_u64(self.place.0);
        out.put_u32(self.content_bytes | if self.is_tombstone { Entry::TOMBSTONE } else { 0 });
    }

    pub fn parse(bytes: &[u8; Entry::BYTES]) -> Entry {
        let mut bytes = &bytes[..];
        let key = KeyHash(bytes.get_u128());
        let turn = Turn { due: Timestamp(bytes.get_i64()), written: Place(bytes.get_u64()) };
        let (place, size) = (Place(bytes.get_u64()), bytes.get_u32());
        Entry {
            turn,
            key,
            place,
            content_bytes: size & !Entry::TOMBSTONE,
            is_tombstone: size >= Entry::TOMBSTONE,
        }
    }

    pub fn tombstone(self) -> Entry {
        Entry { place: Place::NOWHERE, is_tombstone: true, ..self }
    }
}

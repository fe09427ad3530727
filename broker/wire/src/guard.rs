//! Decodes `kafka-protocol`'s types from bytes that anyone may have written: [`decode`].
//!
//! That crate reserves memory for as many elements as an array claims, and refuses a string that is not
//! UTF-8. The guard knows no schema. It stands between the decoder and the bytes, never lets a number
//! through that could be a length beyond the end of the frame, and repairs strings.

use std::collections::BTreeSet;
use std::ops::Range;
use std::str::Utf8Error;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Request};

use crate::{WireError, lossy};

/// An element of two bytes can decode to a hundred, so the reads are counted too. This allows
/// about 100,000 topics or partitions in a request, and keeps the worst to some tens of megabytes.
const READ_BUDGET: usize = 1 << 20;

/// What a string, a blob or a tagged field counts as: they decode to more than numbers do.
const BYTES_COST: usize = 6;

/// When a message is decoded again, this many of its bytes count as one read.
const BYTES_PER_READ: usize = 64;

/// The requests that have blobs, which look like strings from here and must keep their bytes.
const WITH_BLOBS: [ApiKey; 9] = [
    ApiKey::Produce,
    ApiKey::JoinGroup,
    ApiKey::SyncGroup,
    ApiKey::SaslAuthenticate,
    ApiKey::AlterUserScramCredentials,
    ApiKey::RenewDelegationToken,
    ApiKey::ExpireDelegationToken,
    ApiKey::PushTelemetry,
    ApiKey::Envelope,
];

/// Decodes a request, a reply or an embedded message, and ignores what follows it, because some
/// clients pad. Strings and blobs in the result point into `body` and keep all of it alive. Each
/// string that is not UTF-8 takes another attempt, so some hundreds of them are too many.
pub fn decode<T: Decodable>(body: Bytes, version: i16) -> Result<T, WireError> {
    decode_repairing(body, version, true)
}

/// Like [`decode`]. In a request without blobs, any number of strings may be other than UTF-8.
pub fn decode_request<T: Request>(body: Bytes, version: i16) -> Result<T, WireError> {
    decode_repairing(body, version, WITH_BLOBS.iter().any(|key| *key as i16 == T::KEY))
}

fn decode_repairing<T: Decodable>(body: Bytes, version: i16, has_blobs: bool) -> Result<T, WireError> {
    let (mut repairs, mut spent) = (Repairs::At(BTreeSet::new()), 0);
    loop {
        let mut guard = Guard { bytes: body.clone(), spent, masks: true, masked: false, repairs: &repairs };
        let error = match T::decode(&mut guard, version) {
            Err(_) if guard.spent > READ_BUDGET => return Err(WireError::TooManyElements),
            // The masked numbers were plain fields and every length is proven, so read their true values.
            Ok(draft) if guard.masked => {
                drop(draft);
                let mut guard = Guard { bytes: body, spent: 0, masks: false, ..guard };
                return T::decode(&mut guard, version)
                    .map_err(|error| WireError::Malformed(error.to_string()));
            }
            Ok(decoded) => return Ok(decoded),
            Err(error) => error,
        };
        if !error.is::<Utf8Error>() {
            return Err(match error.to_string() {
                // The decoder saw the mask, not the length that was sent.
                message if guard.masked && message.ends_with("(-2)") => WireError::Truncated,
                message => WireError::Malformed(message.trim_end().to_owned()),
            });
        }
        // The decoder has stopped at the end of the string.
        let left = guard.bytes.len();
        spent = guard.spent + (body.len() - left) / BYTES_PER_READ;
        match &mut repairs {
            Repairs::At(strings) if has_blobs => _ = strings.insert(left),
            Repairs::At(_) => (repairs, spent) = (Repairs::All, 0),
            Repairs::All => return Err(WireError::Malformed(error.to_string())),
        }
    }
}

/// Which runs of bytes are taken for strings, and made UTF-8.
enum Repairs {
    /// Each is known by how many bytes follow it.
    At(BTreeSet<usize>),
    All,
}

struct Guard<'a> {
    bytes: Bytes,
    spent: usize,
    masks: bool,
    masked: bool,
    repairs: &'a Repairs,
}

impl Guard<'_> {
    fn spend(&mut self, cost: usize) -> Result<(), TryGetError> {
        self.spent += cost;
        if self.spent > READ_BUDGET { Err(TryGetError { requested: cost, available: 0 }) } else { Ok(()) }
    }
}

impl Buf for Guard<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.spend(1)?;
        let value = self.bytes.try_get_i32()?;
        if self.masks && usize::try_from(value).is_ok_and(|len| len > self.bytes.len()) {
            // This is an error as a length, and harmless as a plain field.
            self.masked = true;
            return Ok(-2);
        }
        Ok(value)
    }

    /// Varints arrive through here, a byte at a time, and all long ones are lengths. The exception
    /// is a tag above 127, which Kafka does not have.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.spend(1)?;
        let mut value = 0u64;
        for (index, byte) in self.bytes.iter().take(5).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if *byte < 0x80 {
                break;
            }
        }
        if value > 127 && value > self.bytes.len() as u64 {
            return Err(TryGetError { requested: value as usize, available: self.bytes.len() });
        }
        self.bytes.try_get_u8()
    }
}

impl ByteBuf for Guard<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.spend(BYTES_COST).map_err(|_| NotEnoughBytesError)?;
        let bytes = self.bytes.try_get_bytes(size)?;
        Ok(match self.repairs {
            Repairs::At(strings) if !strings.contains(&self.bytes.len()) => bytes,
            _ => lossy(&bytes).into_owned().into(),
        })
    }
}

//! How a key or a value names its schema: [`Frame`].

use std::fmt;

use serde::{Deserialize, Serialize};
use tailrace_filter::Record;

/// The header that may name a key's schema, in place of its first bytes.
pub const KEY_SCHEMA: &str = "__key_schema_id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SchemaId::Number(number) => number.fmt(f),
            SchemaId::Guid(bytes) => uuid::Uuid::from_bytes(*bytes).fmt(f),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub id: SchemaId,
    /// What follows the id in a header. Without one, Protobuf's message indexes begin the payload.
    pub indexes: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Of the key, and of the value.
    pub fn both(record: &Record<'a>, wanted: [bool; 2]) -> [Option<Frame<'a>>; 2] {
        let of = |bytes: Option<&'a [u8]>, header, is_wanted: bool| {
            Frame::of(bytes.filter(|_| is_wanted)?, (record.header)(header))
        };
        [of(record.key, KEY_SCHEMA, wanted[0]), of(record.value, "__value_schema_id", wanted[1])]
    }

    fn of(bytes: &'a [u8], header: Option<&'a [u8]>) -> Option<Frame<'a>> {
        match header.and_then(|header| numbered(header).or_else(|| with_guid(header))) {
            Some((id, indexes)) => Some(Frame { id, indexes: Some(indexes), payload: bytes }),
            None => numbered(bytes).map(|(id, payload)| Frame { id, indexes: None, payload }),
        }
    }
}

/// Ids are positive, which tells most binary numbers from frames.
fn numbered(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    let (number, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    (i32::from_be_bytes(*number) > 0).then(|| (SchemaId::Number(u32::from_be_bytes(*number)), rest))
}

fn with_guid(header: &[u8]) -> Option<(SchemaId, &[u8])> {
    header.strip_prefix(&[1])?.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(*guid), rest))
}

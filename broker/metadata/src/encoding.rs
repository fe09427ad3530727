//! How commits, images and commands are written, on disk and between peers: a two-byte format
//! version, then JSON. A field added with a default is no new format.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The newest format that can be read. `docs/storage.md` says what each adds.
pub const FORMAT: u16 = 5;
/// The oldest format that a cluster may have, which is that of the first release.
pub const FIRST_FORMAT: u16 = 4;
/// What messages are stamped with, whatever the cluster's format.
const MESSAGE_FORMAT: u16 = 1;
/// The name under which Kafka's protocol shows and raises the finalized format.
pub const FORMAT_FEATURE: &str = "tailrace.format";

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "the metadata has format version {0}, and this release reads up to {FORMAT}; run a newer release"
    )]
    Newer(u16),
    #[error("the metadata is cut short")]
    Short,
    #[error("the metadata is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

/// For what brokers and the operator send each other, whichever is the newer.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_as(MESSAGE_FORMAT, value)
}

/// For what the quorum stores. `format` is the cluster's finalized one, so that a release which is
/// too old for it stops instead of overlooking what it does not know.
pub fn encode_as(format: u16, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = format.to_be_bytes().to_vec();
    serde_json::to_writer(&mut bytes, value).expect("metadata has only string and number keys");
    bytes
}

/// No stamp is too low: messages have 1, and so do the commits that 0.5.0 makes before a broker registers.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let (format, json) = bytes.split_first_chunk().ok_or(DecodeError::Short)?;
    match u16::from_be_bytes(*format) {
        newer if newer > FORMAT => Err(DecodeError::Newer(newer)),
        _ => Ok(serde_json::from_slice(json)?),
    }
}

pub(crate) fn stamp(bytes: &[u8]) -> Option<u16> {
    bytes.first_chunk().copied().map(u16::from_be_bytes)
}

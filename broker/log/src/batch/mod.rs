//! Kafka's v2 record batches: checking a client's, building our own, and reading stored ones.

mod build;
mod check;
mod codec;
pub(crate) mod header;
mod list;
mod lz4;
mod marker;
mod recompress;
mod records;
mod rewrite;
mod select;

pub use build::{Builder, build, build_with_headers, put_content};
pub use check::{CheckedBatch, Packing, Rules, Sender, check, check_one_of_many, sender_of};
pub use codec::{Codec, MAX_DECOMPRESSED_BYTES, max_decompressed_batch_bytes};
pub(crate) use header::{CHECKSUMMED_FROM, HEADER_BYTES, Header, NO_TIMESTAMP, split_first};
pub use list::{Listed, Listing, are_uncompressed, list};
pub(crate) use marker::MARKER_BYTES;
pub use marker::{Marker, Outcome};
pub use recompress::{Compression, recompress};
pub use records::{Item, RecordView, decompressed, for_each_item, split_batch};
pub(crate) use records::{for_each_record, for_each_time};
pub(crate) use rewrite::rewrite;
pub use select::{Reader, Skip, count_selected, for_each_committed, select, select_until};
use tailrace_types::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("expected exactly one whole record batch")]
    NotOneBatch,
    #[error("the batch has message format {0}, and only format 2 is supported")]
    Format(i8),
    #[error("the batch claims a length of {0} bytes, which is less than its header")]
    Length(i32),
    #[error("the batch's checksum does not match its content")]
    Checksum,
    #[error("the batch has {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("in the topic's compression.type the batch has more than {0} bytes, which is max.message.bytes")]
    TooLargeRecompressed(usize),
    #[error("a record decompresses to {size} bytes, and max.decompressed.message.bytes is {limit}")]
    RecordTooLarge { size: usize, limit: usize },
    #[error(
        "the request's batches decompress to more than {MAX_DECOMPRESSED_BYTES} bytes; send less at once"
    )]
    TooLargeDecompressed,
    #[error("the batch decompresses to more than {0} bytes; send smaller batches")]
    BatchTooLargeDecompressed(usize),
    #[error("the batch names compression type {0}, which does not exist")]
    UnknownCodec(i16),
    #[error("zstd needs version 7 of Produce or later")]
    ZstdNotAllowed,
    #[error("the batch cannot be decompressed: {0}")]
    Decompression(String),
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("record {index} has no key, and a compacted topic needs one")]
    MissingKey { index: i32 },
    #[error("record {index} has timestamp {found}, outside the accepted {earliest} to {latest}")]
    TimestampOutOfRange { index: i32, found: Timestamp, earliest: Timestamp, latest: Timestamp },
    #[error("a producer may not set the timestamp type to LogAppendTime")]
    TimestampType,
}

impl BatchError {
    pub fn kafka_code(&self) -> i16 {
        match self {
            // INVALID_RECORD
            Self::NotOneBatch
            | Self::Format(0 | 1)
            | Self::Decompression(_)
            | Self::Invalid(_)
            | Self::RecordTooLarge { .. }
            | Self::MissingKey { .. } => 87,
            Self::Format(_) | Self::Length(_) | Self::Checksum => 2, // CORRUPT_MESSAGE
            // MESSAGE_TOO_LARGE
            Self::TooLarge { .. }
            | Self::TooLargeRecompressed(_)
            | Self::TooLargeDecompressed
            | Self::BatchTooLargeDecompressed(_) => 10,
            Self::UnknownCodec(_) | Self::ZstdNotAllowed => 76, // UNSUPPORTED_COMPRESSION_TYPE
            Self::TimestampOutOfRange { .. } | Self::TimestampType => 32, // INVALID_TIMESTAMP
        }
    }
}

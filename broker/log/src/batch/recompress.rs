//! A checked batch in the codec that its topic asks for: [`recompress`].

use std::cell::Cell;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use lz4::liblz4::BlockChecksum;
use lz4::{BlockMode, BlockSize, ContentChecksum};

use super::codec::{Blocks, Codec, Limit, XERIAL_TAG, decompress};
use super::header::{CODEC, HEADER_BYTES, Header};
use super::{BatchError, CheckedBatch, Packing};

/// As snappy-java cuts its input.
const SNAPPY_BLOCK_BYTES: usize = 32 << 10;
/// The version of its framing, and the oldest that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
/// Kafka takes this level for LZ4's fast compressor, and all others for its thorough one.
const LZ4_FAST_LEVEL: i32 = 9;
/// A window of 1 MiB keeps zstd's highest levels to some 20 MiB, where they would take 700.
const ZSTD_WINDOW_LOG: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    /// As Kafka's `compression.*.level` gives it, or `None` for the codec's default.
    pub level: Option<i32>,
}

/// Only the codec, the size and the checksum change. The records pass through a block at a time, and
/// the work stops as soon as the batch outgrows `max_batch_bytes`.
pub fn recompress(
    batch: &CheckedBatch,
    packing: Packing,
    to: Compression,
    max_batch_bytes: usize,
) -> Result<CheckedBatch, BatchError> {
    let mut out =
        Bounded { bytes: Vec::new(), limit: max_batch_bytes.saturating_sub(HEADER_BYTES), is_full: false };
    match write(batch, packing, to, &mut out) {
        _ if out.is_full => return Err(BatchError::TooLargeRecompressed(max_batch_bytes)),
        written => written.map_err(|error| BatchError::Decompression(error.to_string()))?,
    }
    let attributes = batch.header.attributes & !CODEC | to.codec as i16;
    let mut header = Header { attributes, size: HEADER_BYTES + out.bytes.len(), ..batch.header };
    header.seal(&out.bytes);
    Ok(CheckedBatch { header, records: out.bytes.into() })
}

fn write(batch: &CheckedBatch, packing: Packing, to: Compression, out: &mut Bounded) -> io::Result<()> {
    let copy_to = |encoder: &mut dyn Write| {
        if packing.codec == Codec::None {
            return encoder.write_all(&batch.records);
        }
        let copied =
            decompress(packing.codec, &batch.records, Limit::for_stored(&Cell::new(0)), |mut blocks| {
                while blocks.advance()? {
                    encoder
                        .write_all(blocks.current())
                        .map_err(|error| BatchError::Decompression(error.to_string()))?;
                }
                Ok(())
            });
        copied.map(drop).map_err(io::Error::other)
    };
    match to.codec {
        Codec::None => copy_to(out),
        Codec::Gzip => {
            let level = to.level.and_then(|level| level.try_into().ok()).map(flate2::Compression::new);
            let mut gzip = GzEncoder::new(out, level.unwrap_or_default());
            copy_to(&mut gzip)?;
            gzip.try_finish()
        }
        Codec::Snappy => {
            out.write_all(&[XERIAL_TAG, &XERIAL_VERSIONS].concat())?;
            copy_to(&mut SnappyBlocks { out, encoder: snap::raw::Encoder::new() })
        }
        Codec::Lz4 => {
            let mut lz4 = lz4::EncoderBuilder::new()
                .level(to.level.filter(|level| *level != LZ4_FAST_LEVEL).unwrap_or(0) as u32)
                .block_size(BlockSize::Max64KB)
                .block_mode(BlockMode::Independent)
                .block_checksum(BlockChecksum::NoBlockChecksum)
                .checksum(ContentChecksum::NoChecksum)
                .build(out)?;
            copy_to(&mut lz4)?;
            lz4.finish().1
        }
        Codec::Zstd => {
            let mut zstd = zstd::Encoder::new(out, to.level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))?;
            zstd.window_log(ZSTD_WINDOW_LOG)?;
            // Its tables then fit a small batch, and some consumers want the size in the frame.
            zstd.set_pledged_src_size(Some(packing.plain_bytes as u64))?;
            copy_to(&mut zstd)?;
            zstd.finish().map(drop)
        }
    }
}

struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
    is_full: bool,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_full |= bytes.len() > self.limit - self.bytes.len();
        if self.is_full { Err(io::ErrorKind::FileTooLarge.into()) } else { self.bytes.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each write becomes a block of snappy-java's framing.
struct SnappyBlocks<'a> {
    out: &'a mut Bounded,
    encoder: snap::raw::Encoder,
}

impl Write for SnappyBlocks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let plain = &bytes[..bytes.len().min(SNAPPY_BLOCK_BYTES)];
        let block = self.encoder.compress_vec(plain)?;
        self.out.write_all(&(block.len() as u32).to_be_bytes())?;
        self.out.write_all(&block).map(|()| plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Decompression, a block at a time and up to a limit: [`decompress`].

use std::cell::Cell;
use std::io::{self, Read};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use zstd::zstd_safe::{DCtx, ResetDirective, find_frame_compressed_size};

use super::header::{CODEC, Header};
use super::{BatchError, lz4};
use crate::error::damage;

/// More than the largest request could carry uncompressed. It bounds the time that a check takes.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// What a client's batch may decompress to on a broker with so much memory. Compaction and views
/// hold a few copies of a whole batch, and zstd's window can grow to its size on every thread.
pub fn max_decompressed_batch_bytes(memory_bytes: u64) -> usize {
    (memory_bytes / 16).min(MAX_DECOMPRESSED_BYTES as u64) as usize
}

#[derive(Clone, Copy)]
pub struct Limit<'a> {
    pub batch_bytes: usize,
    /// Counts against [`MAX_DECOMPRESSED_BYTES`], and may be shared with other batches.
    pub decompressed: &'a Cell<usize>,
}

impl<'a> Limit<'a> {
    /// A broker with more memory may have accepted the batch.
    pub fn for_stored(decompressed: &'a Cell<usize>) -> Self {
        Self { batch_bytes: MAX_DECOMPRESSED_BYTES, decompressed }
    }
}

/// What gzip and zstd decompress at a time: it stays in the processor's cache.
const STREAM_BLOCK_BYTES: usize = 64 << 10;
/// A thread keeps buffers up to this size, which covers LZ4's largest block and zstd's usual windows.
const KEPT_BYTES: usize = 5 << 20;

/// The framing of snappy-java: this tag, two version numbers, and blocks that follow their lengths.
pub(super) const XERIAL_TAG: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;
const GZIP_TAG: &[u8] = b"\x1f\x8b\x08";
/// What a further gzip member counts as, since even an empty one takes time.
const GZIP_MEMBER_BYTES: usize = 1 << 10;
/// Snappy's densest element makes 64 bytes of 3.
const SNAPPY_MAX_RATIO: usize = 22;

/// In the order of Kafka's numbers for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub(crate) fn of(header: &Header) -> Result<Self, BatchError> {
        let id = header.attributes & CODEC;
        let all = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        all.get(id as usize).copied().ok_or(BatchError::UnknownCodec(id))
    }
}

/// Where compressed records differ from one plain stream in ways that Kafka takes, and some consumers do not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Framing {
    /// Several gzip members, snappy streams or zstd frames hold them.
    pub is_joined: bool,
    /// What follows the last gzip member or the LZ4 frame. Kafka does not look at it.
    pub padding_bytes: usize,
}

/// Bytes that arrive in blocks.
pub trait Blocks {
    fn current(&self) -> &[u8];

    /// Moves to the next block, which is not empty; `false` at the end.
    fn advance(&mut self) -> Result<bool, BatchError>;
}

/// Decompresses the next block to the start of the buffer, and returns its length.
type Fill<'a> = dyn FnMut(&mut Vec<u8>) -> io::Result<Option<usize>> + 'a;

pub struct Decompressed<'a> {
    fill: &'a mut Fill<'a>,
    buffer: &'a mut Vec<u8>,
    len: usize,
    batch_bytes: usize,
    limit: Limit<'a>,
}

impl Blocks for Decompressed<'_> {
    #[inline]
    fn current(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    fn advance(&mut self) -> Result<bool, BatchError> {
        let (total, limit) = (self.limit.decompressed, self.limit.batch_bytes);
        self.len = 0;
        while self.len == 0 && total.get() <= MAX_DECOMPRESSED_BYTES {
            match (self.fill)(self.buffer) {
                Ok(Some(len)) => self.len = len,
                Ok(None) => return Ok(false),
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    return Err(BatchError::BatchTooLargeDecompressed(limit));
                }
                Err(error) => return Err(BatchError::Decompression(error.to_string())),
            }
        }
        total.update(|total| total + self.len);
        self.batch_bytes += self.len;
        if total.get() > MAX_DECOMPRESSED_BYTES {
            Err(BatchError::TooLargeDecompressed)
        } else if self.batch_bytes > limit {
            Err(BatchError::BatchTooLargeDecompressed(limit))
        } else {
            Ok(true)
        }
    }
}

/// What a thread reuses from batch to batch. Nothing in it affects a result.
#[derive(Default)]
struct Scratch {
    buffer: Vec<u8>,
    gzip: Option<Box<GzDecoder<Reader<Bytes>>>>,
    zstd: Option<DCtx<'static>>,
}

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

/// Lets `read` go through the decompressed `input`, beginning before the first block.
pub fn decompress(
    codec: Codec,
    input: &Bytes,
    limit: Limit<'_>,
    read: impl FnOnce(Decompressed<'_>) -> Result<(), BatchError>,
) -> Result<Framing, BatchError> {
    let (mut scratch, mut framing) = (SCRATCH.take(), Framing::default());
    let buffer = &mut scratch.buffer;
    let run = |fill: &mut Fill<'_>| {
        let mut fill = |buffer: &mut Vec<u8>| fill(buffer);
        read(Decompressed { fill: &mut fill, buffer, len: 0, batch_bytes: 0, limit })
    };
    let result = match codec {
        Codec::None => {
            let mut input = &input[..];
            run(&mut |buffer| stream_block(&mut input, buffer))
        }
        Codec::Gzip => {
            let gzip = scratch.gzip.get_or_insert_with(|| Box::new(GzDecoder::new(Bytes::new().reader())));
            gzip.reset(input.clone().reader());
            let result = run(&mut |buffer| match stream_block(gzip, buffer)? {
                None if gzip.get_ref().get_ref().starts_with(GZIP_TAG) => {
                    let rest = gzip.get_ref().get_ref().clone();
                    gzip.reset(rest.reader());
                    limit.decompressed.update(|total| total + GZIP_MEMBER_BYTES);
                    framing.is_joined = true;
                    Ok(Some(0))
                }
                block => Ok(block),
            });
            framing.padding_bytes = gzip.get_ref().get_ref().len();
            // The input is part of a request, whose memory must not be held.
            *gzip.get_mut() = Bytes::new().reader();
            result
        }
        Codec::Snappy => {
            let framed = input.starts_with(XERIAL_TAG);
            let mut rest = if framed { input.get(XERIAL_HEADER_BYTES..).unwrap_or_default() } else { input };
            run(&mut |buffer| {
                while framed
                    && rest.starts_with(XERIAL_TAG)
                    && rest.split_off(..XERIAL_HEADER_BYTES).is_some()
                {
                    framing.is_joined = true;
                }
                snappy_block(&mut rest, framed, limit.batch_bytes, buffer)
            })
        }
        Codec::Lz4 => match lz4::Frame::open(input) {
            Ok(mut frame) => run(&mut |buffer| frame.next_block(buffer))
                .map(|()| framing.padding_bytes = frame.unread_bytes()),
            Err(error) => Err(BatchError::Decompression(error.to_string())),
        },
        Codec::Zstd => {
            let context = scratch.zstd.get_or_insert_with(DCtx::create);
            context.reset(ResetDirective::SessionOnly).expect("a zstd session can always be reset");
            framing.is_joined = find_frame_compressed_size(input).is_ok_and(|first| first < input.len());
            let mut zstd = zstd::stream::read::Decoder::with_context(&input[..], context);
            run(&mut |buffer| stream_block(&mut zstd, buffer))
        }
    };
    scratch.zstd.take_if(|context| context.sizeof() > KEPT_BYTES);
    if scratch.buffer.len() > KEPT_BYTES {
        scratch.buffer = Vec::new();
    }
    SCRATCH.set(scratch);
    result.map(|()| framing)
}

/// The first `len` bytes of a buffer that only grows, so that it is zeroed once.
pub fn room(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}

fn stream_block(stream: &mut impl Read, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
    Ok(Some(stream.read(room(buffer, STREAM_BLOCK_BYTES))?).filter(|len| *len > 0))
}

fn snappy_block(
    rest: &mut &[u8],
    framed: bool,
    max_bytes: usize,
    buffer: &mut Vec<u8>,
) -> io::Result<Option<usize>> {
    if rest.is_empty() {
        return Ok(None);
    }
    let len = if framed { rest.try_get_u32()? as usize } else { rest.len() };
    let block = rest.split_off(..len).ok_or_else(|| damage("a snappy block is cut short"))?;
    let claimed = snap::raw::decompress_len(block)?;
    if claimed > block.len() * SNAPPY_MAX_RATIO {
        return Err(damage("a snappy block claims more bytes than it can hold"));
    }
    if claimed > max_bytes.min(MAX_DECOMPRESSED_BYTES) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(Some(snap::raw::Decoder::new().decompress(block, room(buffer, claimed))?))
}

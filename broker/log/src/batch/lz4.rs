//! The LZ4 frame around a batch's blocks: [`Frame`].
//!
//! `lz4_flex` has a frame decoder, but it accepts a frame with no end mark, on which consumers
//! fail, and it zeroes up to 4 MiB for every frame.

use std::hash::Hasher;
use std::io;

use bytes::Buf;
use twox_hash::XxHash32;

use super::codec::room;
use crate::error::damage;

const TAG: u32 = 0x184d_2204;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
/// Version 1, independent blocks and no dictionary: all that Java's clients can read.
const REQUIRED_FLAGS: u8 = 0x60;
const UNCOMPRESSED: u32 = 1 << 31;

pub struct Frame<'a> {
    rest: &'a [u8],
    block_checksums: bool,
    max_block_bytes: usize,
    claimed_bytes: Option<u64>,
    content_bytes: u64,
    content_hash: Option<XxHash32>,
}

fn require(sound: bool, why: &str) -> io::Result<()> {
    if sound { Ok(()) } else { Err(damage(why)) }
}

impl<'a> Frame<'a> {
    pub fn open(mut rest: &'a [u8]) -> io::Result<Self> {
        require(rest.try_get_u32_le()? == TAG, "it is not an LZ4 frame")?;
        let descriptor = rest;
        let (flags, block_size) = (rest.try_get_u8()?, rest.try_get_u8()?);
        require(
            flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS,
            "the LZ4 frame must have version 1, independent blocks and no dictionary",
        )?;
        require(block_size & 0xcf == 0x40, "the LZ4 frame has an unknown block size")?;
        let claimed_bytes = (flags & CONTENT_SIZE != 0).then(|| rest.try_get_u64_le()).transpose()?;
        let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - rest.len()]);
        require(rest.try_get_u8()? == (hash >> 8) as u8, "the LZ4 header's checksum does not match")?;
        Ok(Self {
            rest,
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            max_block_bytes: 1 << (8 + 2 * (block_size >> 4)),
            claimed_bytes,
            content_bytes: 0,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
        })
    }

    /// Decompresses a block to the start of `buffer`, and returns its length.
    pub fn next_block(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let word = self.rest.try_get_u32_le()?;
        if word == 0 {
            return self.finish().map(|()| None);
        }
        let stored = (word & !UNCOMPRESSED) as usize;
        require(stored <= self.max_block_bytes, "an LZ4 block is larger than its frame allows")?;
        let block = self.rest.split_off(..stored).ok_or_else(|| damage("an LZ4 block is cut short"))?;
        if self.block_checksums {
            let matches = self.rest.try_get_u32_le()? == XxHash32::oneshot(0, block);
            require(matches, "an LZ4 block's checksum does not match")?;
        }
        let out = room(buffer, self.max_block_bytes);
        let len = if word & UNCOMPRESSED == 0 {
            lz4_flex::block::decompress_into(block, out).map_err(damage)?
        } else {
            out[..stored].copy_from_slice(block);
            stored
        };
        self.content_bytes += len as u64;
        if let Some(hash) = &mut self.content_hash {
            hash.write(&out[..len]);
        }
        Ok(Some(len))
    }

    fn finish(&mut self) -> io::Result<()> {
        if let Some(hash) = &self.content_hash {
            require(self.rest.try_get_u32_le()? == hash.finish_32(), "the LZ4 checksum does not match")?;
        }
        let as_claimed = self.claimed_bytes.is_none_or(|claimed| claimed == self.content_bytes);
        require(as_claimed, "the LZ4 frame does not have the size that it claims")
    }

    pub fn unread_bytes(&self) -> usize {
        self.rest.len()
    }
}

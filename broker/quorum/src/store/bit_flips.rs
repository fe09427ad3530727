//! Finding a single flipped bit by the CRC-32C that it spoils.
//!
//! Each bit changes the checksum in a way of its own, which no two flipped bits can imitate. Heavier
//! damage imitates one with a chance of its bits in 2^32.

use std::io::{self, IoSlice};

use crc_fast::crc32_iscsi;
use tailrace_host::File;

/// Castagnoli's, with its bits reversed.
const POLYNOMIAL: u32 = 0x82f6_3b78;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flip {
    pub byte: usize,
    pub mask: u8,
}

impl Flip {
    /// The bit without which `content` would have this checksum.
    pub fn in_content(content: &[u8], checksum: u32) -> Option<Flip> {
        let (difference, mut effect) = (crc32_iscsi(content) ^ checksum, 1u32);
        let bit = (0..content.len() * 8).rev().find(|_| {
            effect = (effect >> 1) ^ ((effect & 1) * POLYNOMIAL);
            effect == difference
        })?;
        Some(Flip { byte: bit / 8, mask: 1 << (bit % 8) })
    }

    /// The same for bytes that end in their own checksum.
    pub fn in_sealed(bytes: &[u8]) -> Option<Flip> {
        let (content, checksum) = bytes.split_last_chunk()?;
        let checksum = u32::from_be_bytes(*checksum);
        let difference = crc32_iscsi(content) ^ checksum;
        match difference.count_ones() {
            0 => None,
            1 => {
                let bit = difference.trailing_zeros() as usize;
                Some(Flip { byte: bytes.len() - 1 - bit / 8, mask: 1 << (bit % 8) })
            }
            _ => Flip::in_content(content, checksum),
        }
    }

    /// Durably flips it back, in a file and in the copy of its bytes.
    pub fn undo(self, file: &dyn File, bytes: &mut [u8]) -> io::Result<()> {
        bytes[self.byte] ^= self.mask;
        file.write_all_at(&mut [IoSlice::new(&bytes[self.byte..=self.byte])], self.byte as u64)?;
        file.sync()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bit_is_found_and_two_are_never_taken_for_one() {
        let mut whole = b"a vote and an entry".to_vec();
        whole.extend(crc32_iscsi(&whole).to_be_bytes());
        assert_eq!(Flip::in_sealed(&whole), None);
        let flips: Vec<_> =
            (0..whole.len() * 8).map(|bit| Flip { byte: bit / 8, mask: 1 << (bit % 8) }).collect();
        for (number, first) in flips.iter().enumerate() {
            let mut once = whole.clone();
            once[first.byte] ^= first.mask;
            assert_eq!(Flip::in_sealed(&once), Some(*first));
            for second in &flips[..number] {
                let mut twice = once.clone();
                twice[second.byte] ^= second.mask;
                assert_eq!(Flip::in_sealed(&twice), None);
            }
        }
    }
}

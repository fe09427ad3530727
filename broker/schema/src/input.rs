//! The bytes of a record that are still to be read: [`Input`].

use crate::{Result, fault};

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: impl TryInto<usize>) -> Result<&'a [u8]> {
        let taken = length.try_into().ok().and_then(|length| self.0.split_off(..length));
        taken.map_or_else(|| fault("it ends before its schema does"), Ok)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        fault("it has a number of more than 64 bits")
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(zigzag)
    }
}

pub fn zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

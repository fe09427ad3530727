//! Kafka's primitive types, which the records of the internal topics are made of.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use tailrace_types::{PartitionId, TopicId};

use crate::DecodeError;

pub fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len().try_into().expect("names are bounded when they arrive"));
    out.put_slice(text.as_bytes());
}

pub fn put_nullable(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => put_string(out, text),
        None => out.put_i16(-1),
    }
}

pub fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_i32(length.try_into().expect("a group's size is bounded when it grows"));
}

pub fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.put_u8(number as u8 | 0x80);
        number >>= 7;
    }
    out.put_u8(number as u8);
}

/// With a 32-bit count.
pub fn put_all<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    put: impl Fn(&mut Vec<u8>, T),
) {
    let items = items.into_iter();
    put_length(out, items.len());
    items.for_each(|item| put(out, item));
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.put_slice(bytes);
}

pub fn put_partition(out: &mut Vec<u8>, partition: &PartitionId) {
    out.put_slice(&partition.topic.to_bytes());
    out.put_i32(partition.index);
}

pub fn put_compact_string(out: &mut Vec<u8>, text: &str) {
    put_varint(out, text.len() + 1);
    out.put_slice(text.as_bytes());
}

/// The tagged fields that end a flexible structure, in the order of their tags.
pub fn put_tagged(out: &mut Vec<u8>, fields: &[(usize, &[u8])]) {
    put_varint(out, fields.len());
    for (tag, field) in fields {
        put_varint(out, *tag);
        put_varint(out, field.len());
        out.put_slice(field);
    }
}

pub struct Reader<'a>(pub &'a [u8]);

const TRUNCATED: DecodeError = DecodeError::Damaged("it ends early");
pub const NEGATIVE: DecodeError = DecodeError::Damaged("a length or a timeout is negative");

impl<'a> Reader<'a> {
    pub fn version(&mut self, schema: &'static str, known: i16) -> Result<(), DecodeError> {
        let found = self.i16()?;
        if found == known { Ok(()) } else { Err(DecodeError::Version { schema, found }) }
    }

    /// As [`put_all`] writes them.
    pub fn all<T, C: FromIterator<T>>(
        &mut self,
        read: impl Fn(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<C, DecodeError> {
        (0..self.unsigned()?).map(|_| read(self)).collect()
    }

    pub fn topic_id(&mut self) -> Result<TopicId, DecodeError> {
        self.array().map(|bytes| TopicId(u128::from_be_bytes(bytes)))
    }

    pub fn partition(&mut self) -> Result<PartitionId, DecodeError> {
        Ok(PartitionId { topic: self.topic_id()?, index: self.i32()? })
    }

    pub fn compact_length(&mut self) -> Result<usize, DecodeError> {
        self.varint()?.checked_sub(1).ok_or(NEGATIVE)
    }

    pub fn compact_string(&mut self) -> Result<&'a str, DecodeError> {
        let length = self.compact_length()?;
        self.text(length)
    }

    pub fn tagged(&mut self) -> Result<BTreeMap<usize, Reader<'a>>, DecodeError> {
        let field = |reader: &mut Self| {
            let (tag, length) = (reader.varint()?, reader.varint()?);
            Ok((tag, Reader(reader.take(length)?)))
        };
        (0..self.varint()?).map(|_| field(self)).collect()
    }

    pub fn bytes(&mut self) -> Result<Bytes, DecodeError> {
        let length = self.unsigned()? as usize;
        self.take(length).map(Bytes::copy_from_slice)
    }

    pub fn string(&mut self) -> Result<&'a str, DecodeError> {
        self.nullable()?.ok_or(NEGATIVE)
    }

    pub fn nullable(&mut self) -> Result<Option<&'a str>, DecodeError> {
        usize::try_from(self.i16()?).ok().map(|length| self.text(length)).transpose()
    }

    pub fn text(&mut self, length: usize) -> Result<&'a str, DecodeError> {
        str::from_utf8(self.take(length)?).map_err(|_| DecodeError::Damaged("a string is not UTF-8"))
    }

    pub fn varint(&mut self) -> Result<usize, DecodeError> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            let [byte] = self.array()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(DecodeError::Damaged("a length is too large"))
    }

    pub fn unsigned(&mut self) -> Result<u32, DecodeError> {
        self.i32()?.try_into().map_err(|_| NEGATIVE)
    }

    pub fn i16(&mut self) -> Result<i16, DecodeError> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, DecodeError> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, DecodeError> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        self.take(N)?.try_into().map_err(|_| TRUNCATED)
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..length).ok_or(TRUNCATED)
    }
}

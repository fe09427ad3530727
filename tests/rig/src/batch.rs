//! Kafka's v2 record batches, written apart from the broker's own code: [`Batch`].

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::records::RecordBatchDecoder;

pub const LENGTH_AT: usize = 8;
pub const MAGIC_AT: usize = 16;
pub const CRC_AT: usize = 17;
pub const ATTRIBUTES_AT: usize = 21;
pub const PRODUCER_AT: usize = 43;
pub const COUNT_AT: usize = 57;
pub const HEADER_BYTES: usize = 61;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(pub Vec<u8>);

impl Batch {
    /// Uncompressed records without keys, stamped now.
    pub fn of<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Batch {
        let now = now_ms();
        Batch::timed(values.into_iter().map(|value| (now, value)))
    }

    pub fn timed<V: AsRef<[u8]>>(records: impl IntoIterator<Item = (i64, V)>) -> Batch {
        let records: Vec<_> = records.into_iter().collect();
        Batch::encode(
            &records.iter().map(|(time, value)| (*time, [None, Some(value.as_ref())])).collect::<Vec<_>>(),
        )
    }

    /// Keys with their values, or with none for a tombstone.
    pub fn keyed<'a>(time_ms: i64, records: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Batch {
        let fields = |(key, value): (&'a str, Option<&'a str>)| {
            (time_ms, [Some(key.as_bytes()), value.map(str::as_bytes)])
        };
        Batch::encode(&records.into_iter().map(fields).collect::<Vec<_>>())
    }

    fn encode(records: &[(i64, [Option<&[u8]>; 2])]) -> Batch {
        let first_ms = records[0].0;
        let mut bytes = vec![0; MAGIC_AT - 4];
        bytes.put_i32(-1); // leader epoch
        bytes.put_u8(2);
        bytes.put_u32(0); // CRC
        bytes.put_i16(0); // attributes
        bytes.put_i32(records.len() as i32 - 1);
        bytes.put_i64(first_ms);
        bytes.put_i64(records.iter().map(|record| record.0).fold(first_ms, i64::max));
        bytes.put_bytes(0xff, COUNT_AT - PRODUCER_AT);
        bytes.put_i32(records.len() as i32);
        for (index, (timestamp_ms, key_and_value)) in records.iter().enumerate() {
            let mut record = vec![0];
            put_varint(&mut record, timestamp_ms - first_ms);
            put_varint(&mut record, index as i64);
            for field in key_and_value {
                put_varint(&mut record, field.map_or(-1, |bytes| bytes.len() as i64));
                record.put_slice(field.unwrap_or_default());
            }
            put_varint(&mut record, 0); // headers
            put_varint(&mut bytes, record.len() as i64);
            bytes.put_slice(&record);
        }
        let length = (bytes.len() - LENGTH_AT - 4) as i32;
        Batch(bytes).patched(LENGTH_AT, &length.to_be_bytes())
    }

    pub fn sequenced(mut self, producer: Producer, sequence: i32) -> Batch {
        stamp(&mut self.0, producer, sequence);
        self
    }

    pub fn transactional(self, producer: Producer, sequence: i32) -> Batch {
        let flags = self.0[ATTRIBUTES_AT + 1] | 0x10;
        self.sequenced(producer, sequence).patched(ATTRIBUTES_AT, &[0, flags])
    }

    /// In gzip members that each hold so many of the records' bytes as they are, followed by `padding`.
    pub fn gzipped(self, member_bytes: u16, padding: &[u8]) -> Batch {
        let mut bytes = self.0[..HEADER_BYTES].to_vec();
        for plain in self.0[HEADER_BYTES..].chunks(member_bytes.into()) {
            bytes.put_slice(b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01");
            bytes.put_u16_le(plain.len() as u16);
            bytes.put_u16_le(!(plain.len() as u16));
            bytes.put_slice(plain);
            bytes.put_u32_le(crc_fast::crc32_iso_hdlc(plain));
            bytes.put_u32_le(plain.len() as u32);
        }
        bytes.put_slice(padding);
        bytes[ATTRIBUTES_AT + 1] |= 1;
        let length = (bytes.len() - LENGTH_AT - 4) as i32;
        Batch(bytes).patched(LENGTH_AT, &length.to_be_bytes())
    }

    /// Overwrites some bytes, and makes the CRC fit them.
    pub fn patched(mut self, at: usize, bytes: &[u8]) -> Batch {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
        seal(&mut self.0);
        self
    }
}

/// Gives an encoded batch its producer and sequence. Returns its new CRC.
pub fn stamp(batch: &mut [u8], producer: Producer, sequence: i32) -> u32 {
    let mut fields = &mut batch[PRODUCER_AT..];
    fields.put_i64(producer.id);
    fields.put_i16(producer.epoch);
    fields.put_i32(sequence);
    seal(batch)
}

fn seal(batch: &mut [u8]) -> u32 {
    let crc = crc_fast::crc32_iscsi(&batch[ATTRIBUTES_AT..]);
    (&mut batch[CRC_AT..]).put_u32(crc);
    crc
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// A batch from a fetch, whose CRC has been checked.
#[derive(Clone, Debug)]
pub struct Stored {
    pub base_offset: i64,
    pub count: i64,
    pub crc: u32,
    /// 0 for none, then gzip, snappy, lz4 and zstd.
    pub codec: u8,
    pub bytes: Bytes,
}

impl Stored {
    /// The values of an uncompressed batch, as text.
    pub fn values(&self) -> Result<Vec<String>> {
        let records = RecordBatchDecoder::decode(&mut self.bytes.clone())?.records;
        records
            .into_iter()
            .map(|record| Ok(String::from_utf8(record.value.unwrap_or_default().into())?))
            .collect()
    }
}

/// The whole batches in a fetch's records. A broker may cut the last one short.
pub fn split(mut records: Bytes) -> Result<Vec<Stored>> {
    let mut batches = Vec::new();
    while records.len() >= HEADER_BYTES {
        let size = (&records[LENGTH_AT..]).get_u32() as usize + LENGTH_AT + 4;
        ensure!(size >= HEADER_BYTES, "a batch claims to be {size} bytes long");
        if size > records.len() {
            break;
        }
        let bytes = records.split_to(size);
        let (base_offset, crc) = ((&bytes[..]).get_i64(), (&bytes[CRC_AT..]).get_u32());
        ensure!(
            crc == crc_fast::crc32_iscsi(&bytes[ATTRIBUTES_AT..]),
            "the batch at {base_offset} is damaged"
        );
        let count = (&bytes[COUNT_AT..]).get_i32().into();
        batches.push(Stored { base_offset, count, crc, codec: bytes[ATTRIBUTES_AT + 1] & 7, bytes });
    }
    Ok(batches)
}

//! The records inside a batch, parsed as they stream by: [`Fields`] and [`for_each_item`].

use std::cell::Cell;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use tailrace_types::{Offset, ProducerId, Timestamp};

use super::BatchError::{self, Invalid};
use super::codec::{Blocks, Codec, Framing, Limit, decompress};
use super::header::{CODEC, HEADER_BYTES, Header, NO_TIMESTAMP, split_first};
use super::marker::Marker;

const CUT_SHORT: BatchError = Invalid("it ends in the middle of its records");

/// Few batches decompress to more than this. Those take turns, so that memory holds one at a time.
const LARGE_BYTES: usize = 4 << 20;
static LARGE_TURN: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordView<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Their count, and then each name and value.
    pub(super) headers: &'a [u8],
}

impl<'a> RecordView<'a> {
    /// Reads what [`RecordView::put_content`] wrote, which has no offset and no timestamp.
    pub fn of_content(content: &'a [u8]) -> Option<RecordView<'a>> {
        let mut parser = Parser::new(Whole(content));
        let mut field = || Some(parser.field().ok()?.map(|range| &content[range]));
        let (key, value, headers) = (field()?, field()?, &content[parser.position()..]);
        Some(RecordView { offset: Offset(0), timestamp: NO_TIMESTAMP, key, value, headers })
    }

    /// Roughly what it takes, decompressed.
    pub fn size(&self) -> usize {
        8 + [self.key, self.value, Some(self.headers)].into_iter().flatten().map(<[u8]>::len).sum::<usize>()
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().filter(|(own, _)| *own == name.as_bytes()).last()?.1
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let (bytes, mut parser) = (self.headers, Parser::new(Whole(self.headers)));
        let count = parser.length().ok().flatten().unwrap_or(0);
        (0..count).map_while(move |_| {
            Some((&bytes[parser.field().ok()??], parser.field().ok()?.map(|range| &bytes[range])))
        })
    }
}

/// What a reader of a log meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// With the producer whose transaction it is part of.
    Record(RecordView<'a>, Option<ProducerId>),
    Marker(Marker, Offset),
}

/// Visits what stored batches hold, checking their checksums. A last batch that is cut short is
/// left out. Returns the offset after the last whole batch.
pub fn for_each_item(
    mut batches: &[u8],
    mut visit: impl FnMut(Item<'_>),
) -> Result<Option<Offset>, BatchError> {
    let mut end = None;
    while let Some((header, batch)) = split_first(&mut batches)? {
        header.verify(batch)?;
        end = Some(header.end());
        if header.is_control() {
            header.marker().map(|marker| Item::Marker(marker, header.base)).into_iter().for_each(&mut visit);
            continue;
        }
        let producer = header.producer.filter(|_| header.is_transactional());
        for_each_record(&header, &batch[HEADER_BYTES..], |record, _| visit(Item::Record(record, producer)))?;
    }
    Ok(end)
}

/// Takes the first whole batch off stored ones.
pub fn split_batch<'a>(batches: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    Ok(split_first(batches)?.map(|(_, batch)| batch))
}

/// The same stored batch without its compression, if it has any.
pub fn decompressed(mut batch: &[u8]) -> Result<Option<Vec<u8>>, BatchError> {
    let (mut header, batch) = split_first(&mut batch)?.ok_or(BatchError::NotOneBatch)?;
    if Codec::of(&header)? == Codec::None {
        return Ok(None);
    }
    header.verify(batch)?;
    let mut plain = vec![0; HEADER_BYTES];
    for_each_record(&header, &batch[HEADER_BYTES..], |_, encoded| plain.extend_from_slice(encoded))?;
    (header.attributes, header.size) = (header.attributes & !CODEC, plain.len());
    header.seal(&plain[HEADER_BYTES..]);
    plain[..HEADER_BYTES].copy_from_slice(&header.encode());
    Ok(Some(plain))
}

/// Visits each record of one batch, together with its encoding. `visit` must not read another batch.
pub fn for_each_record(
    header: &Header,
    records: &[u8],
    mut visit: impl FnMut(RecordView<'_>, &[u8]),
) -> Result<(), BatchError> {
    let mut turn = None;
    let (codec, mut plain) = (Codec::of(header)?, Vec::new());
    if codec != Codec::None {
        decompress(
            codec,
            &Bytes::copy_from_slice(records),
            Limit::for_stored(&Cell::new(0)),
            |mut blocks| {
                while blocks.advance()? {
                    if plain.len() + blocks.current().len() > LARGE_BYTES {
                        turn.get_or_insert_with(|| LARGE_TURN.lock());
                    }
                    plain.extend_from_slice(blocks.current());
                }
                Ok(())
            },
        )?;
    }
    let records = if codec == Codec::None { records } else { &plain };
    let mut start = 0;
    Parser::new(Whole(records)).parse(header.record_count, |fields| {
        let record = RecordView {
            offset: fields.offset(header),
            timestamp: fields.timestamp(header),
            key: fields.key.map(|range| &records[range]),
            value: fields.value.map(|range| &records[range]),
            headers: &records[fields.headers..fields.end],
        };
        visit(record, &records[std::mem::replace(&mut start, fields.end)..fields.end]);
        Ok(())
    })
}

/// Visits each record's offset and timestamp, without holding the decompressed records.
pub fn for_each_time(
    header: &Header,
    records: &Bytes,
    mut visit: impl FnMut(Offset, Timestamp),
) -> Result<(), BatchError> {
    for_each_fields(header, records, Limit::for_stored(&Cell::new(0)), |fields| {
        visit(fields.offset(header), fields.timestamp(header));
        Ok(())
    })
    .map(drop)
}

pub(super) fn for_each_fields(
    header: &Header,
    records: &Bytes,
    limit: Limit<'_>,
    visit: impl FnMut(Fields) -> Result<(), BatchError>,
) -> Result<Framing, BatchError> {
    match Codec::of(header)? {
        Codec::None => {
            Parser::new(Whole(records)).parse(header.record_count, visit).map(|()| Framing::default())
        }
        codec => {
            decompress(codec, records, limit, |blocks| Parser::new(blocks).parse(header.record_count, visit))
        }
    }
}

/// One record. Its key and value are ranges of the batch's decompressed records.
pub(super) struct Fields {
    pub offset_delta: i32,
    timestamp_delta: i64,
    pub key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: usize,
    /// Without the number that says so.
    pub size: usize,
    pub end: usize,
}

impl Fields {
    /// The producer's timestamp. It wraps as it does in Java's clients.
    pub fn created(&self, header: &Header) -> Timestamp {
        Timestamp(header.base_timestamp.0.wrapping_add(self.timestamp_delta))
    }

    fn timestamp(&self, header: &Header) -> Timestamp {
        if header.has_log_append_time() { header.max_timestamp } else { self.created(header) }
    }

    fn offset(&self, header: &Header) -> Offset {
        Offset(header.base.0.saturating_add(self.offset_delta.into()))
    }
}

struct Whole<'a>(&'a [u8]);

impl Blocks for Whole<'_> {
    fn current(&self) -> &[u8] {
        self.0
    }

    fn advance(&mut self) -> Result<bool, BatchError> {
        Ok(false)
    }
}

struct Parser<B> {
    blocks: B,
    /// The bytes in earlier blocks, and those read of the current one.
    before: usize,
    at: usize,
}

impl<B: Blocks> Parser<B> {
    fn new(blocks: B) -> Self {
        Self { blocks, before: 0, at: 0 }
    }

    fn parse(
        mut self,
        count: i32,
        mut visit: impl FnMut(Fields) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        for _ in 0..count {
            visit(self.record()?)?;
        }
        if self.at < self.blocks.current().len() || self.blocks.advance()? {
            return Err(Invalid("it holds more than its record count says"));
        }
        Ok(())
    }

    fn record(&mut self) -> Result<Fields, BatchError> {
        let size = self.length()?.ok_or(Invalid("a record has a negative size"))?;
        let end = self.position() + size;
        self.byte()?; // The attributes, of which none is defined.
        let fields = Fields {
            timestamp_delta: self.varint(64)?,
            offset_delta: self.varint(32)? as i32,
            key: self.field()?,
            value: self.field()?,
            headers: self.position(),
            size,
            end,
        };
        for _ in 0..self.length()?.ok_or(Invalid("a record has a negative header count"))? {
            self.field()?.ok_or(Invalid("a record header has no key"))?;
            self.field()?;
        }
        if self.position() != end {
            return Err(Invalid("a record's size does not match its content"));
        }
        Ok(fields)
    }

    fn position(&self) -> usize {
        self.before + self.at
    }

    /// Skips a length and that many bytes.
    #[inline]
    fn field(&mut self) -> Result<Option<Range<usize>>, BatchError> {
        let Some(len) = self.length()? else { return Ok(None) };
        let start = self.position();
        self.at += len;
        while self.at > self.blocks.current().len() {
            self.next_block()?;
        }
        Ok(Some(start..start + len))
    }

    #[inline]
    fn length(&mut self) -> Result<Option<usize>, BatchError> {
        match self.varint(32)? {
            -1 => Ok(None),
            ..-1 => Err(Invalid("a record holds a negative length")),
            len => Ok(Some(len as usize)),
        }
    }

    /// Reads a zigzag-encoded number of at most `bits` bits.
    #[inline]
    fn varint(&mut self, bits: u32) -> Result<i64, BatchError> {
        let (mut value, mut shift) = (0u64, 0);
        loop {
            let byte = u64::from(self.byte()?);
            if bits - shift < 7 && byte >> (bits - shift) != 0 {
                return Err(Invalid("a record holds a number that is too large"));
            }
            value |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
            }
            shift += 7;
        }
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        loop {
            if let Some(&byte) = self.blocks.current().get(self.at) {
                self.at += 1;
                return Ok(byte);
            }
            self.next_block()?;
        }
    }

    #[cold]
    fn next_block(&mut self) -> Result<(), BatchError> {
        let len = self.blocks.current().len();
        self.before += len;
        self.at -= len;
        if self.blocks.advance()? { Ok(()) } else { Err(CUT_SHORT) }
    }
}

//! Writes Kafka's primitive types into a send buffer, in the old encoding or the flexible one (KIP-482).

use std::collections::BTreeMap;
use std::io;

use crate::fetch::Records;
use crate::{LeaderHint, SendBuffer, TopicRef};

pub(crate) struct Writer<'a> {
    pub out: &'a mut SendBuffer,
    pub flexible: bool,
}

impl Writer<'_> {
    pub fn put(&mut self, bytes: &[u8]) {
        self.out.buffer().extend_from_slice(bytes);
    }

    pub fn i16(&mut self, value: i16) {
        self.put(&value.to_be_bytes());
    }

    pub fn i32(&mut self, value: i32) {
        self.put(&value.to_be_bytes());
    }

    pub fn i64(&mut self, value: i64) {
        self.put(&value.to_be_bytes());
    }

    fn varint(&mut self, mut value: usize) {
        let buffer = self.out.buffer();
        while value >= 0x80 {
            buffer.push(value as u8 | 0x80);
            value >>= 7;
        }
        buffer.push(value as u8);
    }

    /// The length of an array, or of bytes that follow.
    pub fn length(&mut self, len: usize) {
        if self.flexible { self.varint(len + 1) } else { self.i32(len as i32) }
    }

    pub fn null_array(&mut self) {
        if self.flexible { self.varint(0) } else { self.i32(-1) }
    }

    /// Cuts text that is too long for the protocol.
    pub fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        if self.flexible {
            self.varint(text.map_or(0, |text| text.len() + 1));
        } else {
            self.i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.put(text.unwrap_or_default().as_bytes());
    }

    /// A topic in the form that the version asks for, which is the form that the request used.
    pub fn topic(&mut self, topic: &TopicRef, by_id: bool) {
        match (topic, by_id) {
            (TopicRef::Name(name), false) => self.string(Some(name)),
            (TopicRef::Id(id), true) => self.put(&id.to_bytes()),
            (TopicRef::Id(_), false) => self.string(Some("")),
            (TopicRef::Name(_), true) => self.put(&[0; 16]),
        }
    }

    /// Ends a structure, or begins the `count` tagged fields that end it.
    pub fn tags(&mut self, count: usize) {
        if self.flexible {
            self.varint(count);
        }
    }

    /// One tagged field. Its size comes first, and is known last.
    pub fn tagged(&mut self, tag: usize, content: impl FnOnce(&mut Self)) {
        self.varint(tag);
        let start = self.out.buffer().len();
        content(self);
        let size = self.out.buffer().len() - start;
        self.varint(size);
        self.out.buffer()[start..].rotate_left(size);
    }

    pub fn current_leader(&mut self, tag: usize, leader: &LeaderHint) {
        self.tagged(tag, |writer| {
            writer.i32(leader.id.0);
            writer.i32(leader.epoch.0);
            writer.tags(0);
        });
    }

    /// Never null, which would break librdkafka.
    pub fn records(&mut self, pieces: &[Records]) -> io::Result<()> {
        self.length(pieces.iter().map(Records::bytes).sum());
        for piece in pieces {
            match piece {
                Records::Stored(range) => self.out.push_file(range.clone())?,
                Records::Rebuilt(batches) => self.put(batches),
            }
        }
        Ok(())
    }

    /// Ends a reply with the address of each leader that it names.
    pub fn node_endpoints<'h>(&mut self, leaders: impl Iterator<Item = &'h LeaderHint>) {
        let mut leaders = leaders.peekable();
        if leaders.peek().is_none() {
            return self.tags(0);
        }
        self.tags(1);
        self.tagged(0, |writer| writer.endpoints(leaders));
    }

    pub fn endpoints<'h>(&mut self, leaders: impl Iterator<Item = &'h LeaderHint>) {
        let distinct: BTreeMap<_, _> = leaders.map(|leader| (leader.id, leader)).collect();
        self.length(distinct.len());
        for leader in distinct.values() {
            self.i32(leader.id.0);
            self.string(Some(&leader.host));
            self.i32(leader.port.into());
            self.string(leader.rack.as_deref());
            self.tags(0);
        }
    }
}

//! Bytes and file ranges that wait for one socket: [`SendBuffer`].

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use kafka_protocol::protocol::{Encodable, HeaderVersion};
use tailrace_host::{File, FileRange, Stream};
use tokio::time::Instant;

use crate::{Lease, WireError};

/// Below this, copying a range costs less than the system calls that `sendfile` would add.
const COPY_BELOW_BYTES: usize = 16 << 10;

/// With this much waiting in memory, even small ranges stay in their files.
const COPY_UNTIL_BYTES: usize = 1 << 20;

/// An empty send buffer keeps no more than this. Nothing counts it, so it must fit in what each connection is allowed.
const KEEP_BYTES: usize = 4 << 10;
const KEEP_RANGES: usize = 64;
/// Less that has been sent is not worth moving the rest for.
const DRAIN_BYTES: usize = 64 << 10;

/// It has no bound of its own: its owner stops adding while [`SendBuffer::len`] is high.
#[derive(Default)]
pub struct SendBuffer {
    bytes: Vec<u8>,
    /// How much of `bytes` is on the socket.
    sent: usize,
    /// Each range goes out after that much of `bytes`.
    files: VecDeque<(usize, FileRange)>,
    file_bytes: usize,
    /// The size of a buffer that was given back, so that the next need not grow in steps.
    last_size: usize,
    /// An encrypting stream has taken bytes that the socket has not.
    unflushed: bool,
    /// Since it was made.
    sent_bytes: u64,
    /// Each ends once that much has been sent, and began at that time.
    leases: VecDeque<(u64, Instant, Lease)>,
}

/// Where a frame began.
pub(crate) struct Frame {
    bytes: usize,
    files: usize,
    file_bytes: usize,
}

impl SendBuffer {
    /// Append bytes here. What it already holds must stay, and positions in it are good only until
    /// the next flush.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.last_size > 0 {
            self.bytes.reserve(std::mem::take(&mut self.last_size));
        }
        &mut self.bytes
    }

    /// Appends a file's bytes. A small range is read now, so that it shares a write with its
    /// neighbours; a larger one is sent from the file. After an error nothing has been added.
    pub fn push_file(&mut self, range: FileRange) -> io::Result<()> {
        if range.len == 0 {
            return Ok(());
        }
        if range.len < COPY_BELOW_BYTES && self.bytes.len() - self.sent < COPY_UNTIL_BYTES {
            return range.read_into(self.buffer());
        }
        self.file_bytes += range.len;
        self.files.push_back((self.bytes.len(), range));
        Ok(())
    }

    /// The bytes that are still to be sent, from memory and from files.
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent + self.file_bytes
    }

    /// What the unsent replies take in memory, beyond what their leases pay for.
    pub fn memory_bytes(&self) -> usize {
        let leased: usize = self.leases.iter().map(|(.., lease)| lease.bytes()).sum();
        self.bytes.len().saturating_sub(leased) + self.files.len() * size_of::<(usize, FileRange)>()
    }

    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// The files that the unsent replies keep open.
    pub fn files(&self) -> impl Iterator<Item = &dyn File> {
        self.files.iter().map(|(_, range)| &*range.file)
    }

    /// Keeps the lease until everything that was added so far has been sent.
    pub fn keep_until_sent(&mut self, lease: Lease) {
        if lease.bytes() > 0 {
            self.leases.push_back((self.sent_bytes + self.len() as u64, Instant::now(), lease));
        }
    }

    /// When the oldest of its leases came.
    pub fn leased_since(&self) -> Option<Instant> {
        self.leases.front().map(|(_, since, _)| *since)
    }

    /// Whether everything has reached the socket.
    pub fn is_empty(&self) -> bool {
        self.len() == 0 && !self.unflushed
    }

    /// Appends a whole reply: length, header and body. After an error nothing has been added.
    pub fn push_reply<R: Encodable + HeaderVersion>(
        &mut self,
        correlation_id: i32,
        version: i16,
        reply: &R,
    ) -> Result<(), WireError> {
        let frame = self.begin_reply(correlation_id, R::header_version(version) >= 1);
        let encoded = reply.encode(&mut self.bytes, version).map_err(io::Error::other);
        self.end_reply(frame, encoded).map_err(|error| WireError::Encode(error.to_string()))
    }

    /// Like [`SendBuffer::push_reply`], for a body that is encoded already.
    pub fn push_encoded(&mut self, correlation_id: i32, body: &[u8]) -> io::Result<()> {
        let frame = self.begin_reply(correlation_id, false);
        self.bytes.extend_from_slice(body);
        self.end_reply(frame, Ok(()))
    }

    pub(crate) fn begin_reply(&mut self, correlation_id: i32, flexible: bool) -> Frame {
        let frame = Frame { bytes: self.bytes.len(), files: self.files.len(), file_bytes: self.file_bytes };
        let buffer = self.buffer();
        buffer.extend([0; 4]);
        buffer.extend(correlation_id.to_be_bytes());
        if flexible {
            buffer.push(0);
        }
        frame
    }

    /// Fills in the frame's length, or takes the frame out again if its body failed.
    pub(crate) fn end_reply(&mut self, frame: Frame, body: io::Result<()>) -> io::Result<()> {
        let len = self.bytes.len() - frame.bytes - 4 + self.file_bytes - frame.file_bytes;
        match body.and_then(|()| i32::try_from(len).map_err(|_| io::Error::other("the reply exceeds 2 GiB")))
        {
            Ok(len) => {
                self.bytes[frame.bytes..][..4].copy_from_slice(&len.to_be_bytes());
                Ok(())
            }
            Err(error) => {
                self.bytes.truncate(frame.bytes);
                self.files.truncate(frame.files);
                self.file_bytes = frame.file_bytes;
                Err(error)
            }
        }
    }

    /// Sends everything. More may be added between polls. After an error the stream has been cut
    /// in the middle of a frame, and must be closed.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>, stream: &mut dyn Stream) -> Poll<io::Result<()>> {
        let before = self.len();
        let sent = self.poll_send(cx, stream);
        self.sent_bytes += (before - self.len()) as u64;
        self.forget_sent();
        while self.leases.front().is_some_and(|(until, ..)| *until <= self.sent_bytes) {
            self.leases.pop_front();
        }
        ready!(sent)?;
        let flushed = Pin::new(stream).poll_flush(cx);
        self.unflushed = flushed.is_pending();
        flushed
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, stream: &mut dyn Stream) -> Poll<io::Result<()>> {
        while let Some((after, range)) = self.files.front_mut() {
            if self.sent < *after {
                self.sent += progress(ready!(stream.poll_write_more(cx, &self.bytes[self.sent..*after]))?)?;
                continue;
            }
            let sent = ready!(stream.poll_send_file(cx, range))?;
            if sent == 0 {
                let message = format!("the file ended before {range:?} could be sent");
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, message)));
            }
            range.position += sent as u64;
            range.len -= sent;
            self.file_bytes -= sent;
            if range.len == 0 {
                self.files.pop_front();
            }
        }
        while self.sent < self.bytes.len() {
            self.sent += progress(ready!(Pin::new(&mut *stream).poll_write(cx, &self.bytes[self.sent..]))?)?;
        }
        Poll::Ready(Ok(()))
    }

    fn forget_sent(&mut self) {
        if self.sent == self.bytes.len() && self.files.is_empty() {
            if self.bytes.capacity() > KEEP_BYTES {
                self.last_size = std::mem::take(&mut self.bytes).len().min(COPY_UNTIL_BYTES);
            }
            self.bytes.clear();
            self.sent = 0;
            self.files.shrink_to(KEEP_RANGES);
        } else if self.sent >= DRAIN_BYTES.max(self.bytes.len() / 2) {
            // A busy send buffer may never run empty. Moving less than was sent keeps this linear.
            self.bytes.drain(..self.sent);
            self.files.iter_mut().for_each(|(after, _)| *after -= self.sent);
            self.sent = 0;
        }
    }

    #[cfg(test)]
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }
}

fn progress(written: usize) -> io::Result<usize> {
    if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) }
}

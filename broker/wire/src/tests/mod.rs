//! What the tests share: a file of known bytes, and a stream that takes what it likes.

mod codecs;
mod hostile;
mod send_buffer;
mod text;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::protocol::Encodable;
use tailrace_host::os::OsDisk;
use tailrace_host::{Disk, File, FileRange, Open, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::SendBuffer;

fn encoded(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes.into()
}

struct Sample {
    file: Arc<dyn File>,
    bytes: Bytes,
}

impl Sample {
    fn new(len: usize) -> Self {
        let mut bytes = vec![0; len];
        Rng::with_seed(1).fill(&mut bytes);
        let dir = tempfile::tempdir().unwrap();
        let file = OsDisk.open(&dir.path().join("sample"), Open::OrCreate).unwrap();
        file.write_all_at(&mut [IoSlice::new(&bytes)], 0).unwrap();
        Self { file, bytes: bytes.into() }
    }

    fn range(&self, position: usize, len: usize) -> FileRange {
        FileRange { file: self.file.clone(), position: position as u64, len }
    }

    fn content(&self, range: &FileRange) -> Bytes {
        self.bytes.slice(range.position as usize..range.position as usize + range.len)
    }
}

/// Accepts `room` bytes, then is full.
#[derive(Default)]
struct Sink {
    room: usize,
    received: Vec<u8>,
    calls: Vec<&'static str>,
}

impl Sink {
    fn accept(&mut self, call: &'static str, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.room == 0 {
            return Poll::Pending;
        }
        let len = bytes.len().min(self.room);
        self.room -= len;
        self.received.extend(&bytes[..len]);
        self.calls.push(call);
        Poll::Ready(Ok(len))
    }

    fn flush(&mut self, out: &mut SendBuffer, room: usize) -> Poll<()> {
        self.room = room;
        out.poll_flush(&mut Context::from_waker(Waker::noop()), self).map(Result::unwrap)
    }
}

fn drained(out: &mut SendBuffer) -> Sink {
    let mut sink = Sink::default();
    assert!(sink.flush(out, usize::MAX).is_ready());
    sink
}

impl Stream for Sink {
    fn poll_send_file(&mut self, _: &mut Context<'_>, range: &FileRange) -> Poll<io::Result<usize>> {
        let mut bytes = Vec::new();
        range.read_into(&mut bytes)?;
        self.accept("file", &bytes)
    }

    fn poll_write_more(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.accept("more", bytes)
    }

    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self)
    }
}

impl AsyncWrite for Sink {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.accept("write", bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Sink {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Poll::Pending
    }
}

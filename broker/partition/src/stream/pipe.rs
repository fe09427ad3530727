//! Frames in and out of one replication connection: [`Pipe`].

use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use prost::Message;
use tailrace_host::Stream;
use tailrace_wire::SendBuffer;
use tokio::io::AsyncReadExt;

/// A connection's memory is its own, apart from the clients' budget, so that two brokers that are
/// full of client requests can still replicate to each other.
pub struct Pipe {
    stream: Box<dyn Stream>,
    pub received: BytesMut,
    pub unsent: SendBuffer,
    /// How much one read may take.
    read_bytes: usize,
    /// Raised by every read.
    pub heard: bool,
}

impl Pipe {
    pub fn new(stream: Box<dyn Stream>, read_bytes: usize) -> Pipe {
        Pipe { stream, received: BytesMut::new(), unsent: SendBuffer::default(), read_bytes, heard: false }
    }

    pub fn push(&mut self, message: &impl Message) {
        let buffer = self.unsent.buffer();
        buffer.extend((message.encoded_len() as u32).to_be_bytes());
        message.encode(buffer).expect("a vector has room");
    }

    /// The next message, if all of it has arrived.
    pub fn take<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        tailrace_wire::peer::take_message(&mut self.received, |encoded| M::decode(encoded))
    }

    /// Sends and receives. Resolves when bytes have arrived, or the send buffer has become empty.
    pub fn exchange(&mut self) -> impl Future<Output = io::Result<()>> {
        std::future::poll_fn(|cx| self.poll_exchange(cx))
    }

    fn poll_exchange(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = !self.unsent.is_empty() && self.unsent.poll_flush(cx, &mut *self.stream)?.is_ready();
        // The buffer grows with what arrives, never by what a length claims.
        if self.received.is_empty() || self.received.capacity() - self.received.len() < self.read_bytes / 4 {
            self.received.reserve(self.read_bytes);
        }
        match pin!(self.stream.read_buf(&mut self.received)).poll(cx)? {
            Poll::Ready(0) => {
                Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed the stream")))
            }
            Poll::Ready(_) => {
                self.heard = true;
                Poll::Ready(Ok(()))
            }
            Poll::Pending if flushed => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        }
    }
}

//! TCP: [`Network`], [`Listener`] and [`Stream`].

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite};

use crate::os::Buffers;
use crate::{BoxFuture, FileRange};

pub trait Network: Send + Sync {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;

    /// Connects to `HOST:PORT`, resolving the name afresh. The caller sets the deadline.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;
}

pub trait Listener: Send + Sync {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>>;

    fn local_address(&self) -> io::Result<SocketAddr>;
}

/// What a copying stream reads from a file at a time: about one socket buffer.
const COPY_BYTES: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// Writes a prefix of the range, as `poll_write` does for a buffer.
    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &FileRange) -> Poll<io::Result<usize>> {
        copy_from_file(self, cx, range)
    }

    /// Like `poll_write`, for bytes that more will follow at once, so that both share a packet.
    fn poll_write_more(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write(cx, bytes)
    }

    /// `None` where no kernel buffers for it.
    fn buffers(&self) -> Option<Buffers<'_>> {
        None
    }

    /// Hands the stream over to the runtime of the calling task.
    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Stream>>;
}

/// [`Stream::poll_send_file`] for a stream that must see the bytes.
pub fn copy_from_file<S: AsyncWrite + Unpin + ?Sized>(
    stream: &mut S,
    cx: &mut Context<'_>,
    range: &FileRange,
) -> Poll<io::Result<usize>> {
    let in_memory =
        range.file.as_bytes().and_then(|all| all.get(range.position as usize..)?.get(..range.len));
    if let Some(bytes) = in_memory {
        return Pin::new(stream).poll_write(cx, bytes);
    }
    let mut buffer = vec![0; range.len.min(COPY_BYTES)];
    range.file.read_exact_at(&mut buffer, range.position)?;
    Pin::new(stream).poll_write(cx, &buffer)
}

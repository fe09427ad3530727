//! A TLS connection as a [`Stream`]: [`Encrypted`].

use std::io::{self, IoSlice, Write};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tailrace_host::os::Buffers;
use tailrace_host::{FileRange, Stream, copy_from_file};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_rustls::TlsStream;

const READ_BYTES: usize = 64 << 10;
/// What may wait encrypted for the socket: one piece of a file, and the header before it.
const UNSENT_BYTES: usize = 80 << 10;
/// The most that a connection holds beside its own buffers, while its peer does not read.
pub const BUFFERED_BYTES: usize = READ_BYTES + UNSENT_BYTES;
/// Room for a hello and a usual chain of certificates.
const SMALL_HANDSHAKE_BYTES: usize = 8 << 10;
/// rustls keeps up to 64 KiB of an unfinished handshake, for anyone who connects.
static LARGE_HANDSHAKES: Semaphore = Semaphore::const_new(128);

pub struct Encrypted {
    tls: TlsStream<ReadAhead>,
    /// What waits for the socket is only a header, which the next write will take along.
    corked: bool,
}

/// Saves system calls, since rustls asks for 4 KiB at a time. An idle one holds no memory.
pub struct ReadAhead {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
    /// Until it has ended, for a connection that we accepted.
    handshake: Option<Handshake>,
}

#[derive(Default)]
struct Handshake {
    bytes: usize,
    permit: Option<SemaphorePermit<'static>>,
}

impl Encrypted {
    pub fn new(mut tls: TlsStream<ReadAhead>) -> Encrypted {
        match &mut tls {
            TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(Some(UNSENT_BYTES)),
            TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(Some(UNSENT_BYTES)),
        }
        tls.get_mut().0.handshake = None;
        Encrypted { tls, corked: false }
    }
}

impl Stream for Encrypted {
    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &FileRange) -> Poll<io::Result<usize>> {
        // The file is read only when there is room for what it gives.
        if !std::mem::take(&mut self.corked) {
            ready!(Pin::new(&mut self.tls).poll_flush(cx))?;
        }
        copy_from_file(&mut self.tls, cx, range)
    }

    fn poll_write_more(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(Pin::new(&mut self.tls).poll_flush(cx))?;
        self.corked = true;
        Poll::Ready(match &mut self.tls {
            TlsStream::Client(tls) => tls.get_mut().1.writer().write(bytes),
            TlsStream::Server(tls) => tls.get_mut().1.writer().write(bytes),
        })
    }

    fn buffers(&self) -> Option<Buffers<'_>> {
        self.tls.get_ref().0.stream.buffers()
    }

    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Err(io::Error::other("an encrypted stream stays on the runtime of its handshake"))
    }
}

impl AsyncRead for Encrypted {
    /// Gives all that has arrived, so that requests that came together are served together.
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = out.filled().len();
        loop {
            let before = out.filled().len();
            match Pin::new(&mut self.tls).poll_read(cx, out) {
                Poll::Ready(Ok(())) if out.filled().len() > before && out.remaining() > 0 => {}
                // Few clients say goodbye, and a frame's length shows whether it was cut short.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Poll::Ready(Ok(()));
                }
                Poll::Pending if before > start => return Poll::Ready(Ok(())),
                ended => return ended,
            }
        }
    }
}

impl AsyncWrite for Encrypted {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_shutdown(cx)
    }
}

impl ReadAhead {
    pub fn dialled(stream: Box<dyn Stream>) -> ReadAhead {
        ReadAhead { stream, buffer: BytesMut::new(), handshake: None }
    }

    /// `first` has been read from the stream already.
    pub fn accepted(first: &[u8], stream: Box<dyn Stream>) -> ReadAhead {
        ReadAhead { stream, buffer: first.into(), handshake: Some(Handshake::default()) }
    }
}

impl Handshake {
    fn count(&mut self, bytes: usize) -> io::Result<()> {
        self.bytes += bytes;
        if self.bytes > SMALL_HANDSHAKE_BYTES && self.permit.is_none() {
            let busy = |_| io::Error::other("too many large handshakes are under way");
            self.permit = Some(LARGE_HANDSHAKES.try_acquire().map_err(busy)?);
        }
        Ok(())
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            let mut buffer = std::mem::take(&mut self.buffer);
            let wanted = if self.handshake.is_some() { out.remaining() } else { READ_BYTES };
            buffer.reserve(wanted);
            let read = ready!(pin!(self.stream.read_buf(&mut (&mut buffer).limit(wanted))).poll(cx))?;
            self.handshake.iter_mut().try_for_each(|handshake| handshake.count(read))?;
            self.buffer = buffer;
        }
        let taken = self.buffer.len().min(out.remaining());
        out.put_slice(&self.buffer[..taken]);
        self.buffer.advance(taken);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

//! A blocking socket with or without TLS, as a stream for the client: [`Transport`].
//!
//! Its polls block, and are never pending. So a connection needs no runtime, can move between threads, and costs
//! the benchmark one system call for each write or read.

use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tailrace_host::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// rustls reads a few KiB at a time, and so many system calls would slow the benchmark's client.
const TLS_READ_BYTES: usize = 128 << 10;
/// Together they stay short of the deadline for waits.
const DIALS: usize = 6;
const DIAL_TIME: Duration = Duration::from_secs(5);

pub enum Transport {
    Plain(Socket),
    Tls(Box<StreamOwned<ClientConnection, Socket>>),
}

/// Buffers only what it reads.
pub struct Socket(BufReader<Shared>);

/// The connection holds the socket too, to set its timeout and to close one direction.
struct Shared(Arc<TcpStream>);

/// A Service may hand a connection to a pod that has just gone, where the kernel would go on sending it for two
/// minutes. Each new socket is routed anew.
pub fn dial(address: &str) -> Result<TcpStream> {
    let mut outcome = dial_once(address);
    for _ in 1..DIALS {
        match &outcome {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => outcome = dial_once(address),
            _ => break,
        }
    }
    outcome.with_context(|| format!("cannot reach {address}"))
}

/// `TcpStream::connect`, with a time limit for each of the name's addresses.
fn dial_once(address: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for resolved in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&resolved, DIAL_TIME));
    }
    outcome
}

impl Transport {
    /// The certificate must name `host`, which may be an IP address.
    pub fn new(stream: Arc<TcpStream>, host: &str, tls: Option<&Arc<ClientConfig>>) -> Result<Transport> {
        let stream = Shared(stream);
        let Some(config) = tls else { return Ok(Transport::Plain(Socket(BufReader::new(stream)))) };
        let mut session = ClientConnection::new(config.clone(), host.to_owned().try_into()?)?;
        let mut socket = Socket(BufReader::with_capacity(TLS_READ_BYTES, stream));
        session.complete_io(&mut socket)?;
        Ok(Transport::Tls(StreamOwned::new(session, socket).into()))
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Transport::Plain(socket) => socket.write_all(bytes),
            Transport::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        }
    }

    pub fn cipher_suite(&self) -> Option<&'static str> {
        let Transport::Tls(stream) = self else { return None };
        stream.conn.negotiated_cipher_suite()?.suite().as_str()
    }
}

impl Stream for Transport {
    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self)
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let read = match &mut *self {
                Transport::Plain(socket) => socket.read(out.initialize_unfilled()),
                Transport::Tls(stream) => stream.read(out.initialize_unfilled()),
            };
            if !read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
                return Poll::Ready(read.map(|count| out.advance(count)));
            }
        }
    }
}

impl AsyncWrite for Transport {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.send(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

impl Read for Shared {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(into)
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0.get_ref().0).write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        (&*self.0.get_ref().0).write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! The machine's TCP: [`OsNetwork`].

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
#[cfg(target_os = "linux")]
use std::task::{Context, Poll, ready};

use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

use super::Buffers;
#[cfg(target_os = "linux")]
use super::sys;
use crate::{BoxFuture, Listener, Network, Stream};

/// Connections that wait to be accepted. A client that finds no room waits a second or more to try
/// again, and after a failover all of them come at once. The kernel may allow fewer.
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub struct OsNetwork;

impl Network for OsNetwork {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let mut outcome = Err(io::Error::other("the name has no address"));
            for address in lookup_host(address).await? {
                outcome = outcome.or_else(|_| listen_at(address));
            }
            Ok(Box::new(outcome?) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { without_delay(TcpStream::connect(address).await?) })
    }
}

fn listen_at(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener for TcpListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, peer) = TcpListener::accept(self).await?;
            Ok((without_delay(stream)?, peer))
        })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

impl Stream for TcpStream {
    #[cfg(target_os = "linux")]
    fn poll_send_file(&mut self, cx: &mut Context<'_>, range: &crate::FileRange) -> Poll<io::Result<usize>> {
        match range.file.as_os_file() {
            Some(file) => when_writable(self, cx, || sys::send_file(self, file, range.position, range.len)),
            None => crate::net::copy_from_file(self, cx, range),
        }
    }

    #[cfg(target_os = "linux")]
    fn poll_write_more(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        when_writable(self, cx, || sys::send_more(self, bytes))
    }

    fn buffers(&self) -> Option<Buffers<'_>> {
        Some(Buffers(self.as_fd()))
    }

    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(TcpStream::from_std(self.into_std()?)?))
    }
}

#[cfg(target_os = "linux")]
fn when_writable(
    stream: &TcpStream,
    cx: &mut Context<'_>,
    write: impl Fn() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(stream.poll_write_ready(cx))?;
        match stream.try_io(tokio::io::Interest::WRITABLE, &write) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            result => return Poll::Ready(result),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn hundreds_of_connections_can_wait_to_be_accepted() -> io::Result<()> {
        let listener = OsNetwork.listen("127.0.0.1:0").await?;
        let address = listener.local_address()?;
        let connect = |_| std::net::TcpStream::connect_timeout(&address, Duration::from_secs(10));
        (0..500).map(connect).collect::<io::Result<Vec<_>>>().map(drop)
    }
}

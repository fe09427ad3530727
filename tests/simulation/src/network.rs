//! The broker's network traits on turmoil's TCP: [`Network`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tailrace_host::{BoxFuture, Listener, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

/// The directions, from one host to another, in which packets are dropped.
pub type Cuts = Arc<Mutex<BTreeSet<(String, String)>>>;

/// Whatever passes it stands still while it is shut.
#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<Option<Vec<Waker>>>>);

impl Gate {
    pub fn shut(&self) {
        self.0.lock().get_or_insert_default();
    }

    pub fn open(&self) {
        let waiting = self.0.lock().take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }

    fn poll_pass(&self, cx: &Context<'_>) -> Poll<()> {
        let Some(waiting) = &mut *self.0.lock() else { return Poll::Ready(()) };
        waiting.push(cx.waker().clone());
        Poll::Pending
    }

    pub async fn guard<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|cx| {
            ready!(self.poll_pass(cx));
            work.as_mut().poll(cx)
        })
        .await
    }
}

#[derive(Clone)]
pub struct Network {
    pub host: String,
    pub cuts: Cuts,
    /// Shut while the process is paused. It also stops the tasks that libraries spawn themselves.
    pub awake: Gate,
    pub sockets: Arc<Sockets>,
}

impl tailrace_host::Network for Network {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(
            async move { Ok(Box::new(self.own(TcpListener::bind(address).await?)) as Box<dyn Listener>) },
        )
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(self.awake.clone().guard(async move {
            let (me, peer) = (self.host.clone(), address.split(':').next().unwrap_or_default().to_string());
            let is_cut = || {
                [(me.clone(), peer.clone()), (peer.clone(), me.clone())]
                    .iter()
                    .any(|way| self.cuts.lock().contains(way))
            };
            let connected = if is_cut() { None } else { Some(TcpStream::connect(address).await) };
            // Turmoil reports a dropped SYN as a refusal, where a real network says nothing.
            match connected.filter(|_| !is_cut()) {
                Some(stream) => Ok(Box::new(self.own(stream?)) as Box<dyn Stream>),
                None => std::future::pending().await,
            }
        }))
    }
}

impl Network {
    fn own<T: Send>(&self, socket: T) -> Socket<T> {
        let number = self.sockets.opened.fetch_add(1, Relaxed);
        Socket { socket: Some(socket), number, network: self.clone() }
    }
}

/// A runtime that ends drops its tasks in an order that depends on other threads' task ids. A
/// machine's sockets outlive that, and close in the order of their opening.
#[derive(Default)]
pub struct Sockets {
    opened: AtomicU64,
    kept: Mutex<Option<BTreeMap<u64, Box<dyn Send>>>>,
    /// The clients to which nothing can be written.
    clogged: Mutex<BTreeSet<SocketAddr>>,
}

pub struct Clog(Arc<Sockets>, SocketAddr);

impl Drop for Clog {
    fn drop(&mut self) {
        self.0.clogged.lock().remove(&self.1);
    }
}

impl Sockets {
    /// As if the client's buffers were full, which turmoil counts in writes and not in bytes.
    pub fn clog(self: &Arc<Self>, client: SocketAddr) -> Clog {
        self.clogged.lock().insert(client);
        Clog(self.clone(), client)
    }

    pub fn keep_open(&self) {
        self.kept.lock().get_or_insert_default();
    }

    pub fn close_kept(&self) {
        self.kept.lock().take();
    }
}

struct Socket<T: Send + 'static> {
    socket: Option<T>,
    number: u64,
    network: Network,
}

impl<T: Send + Unpin> Socket<T> {
    fn socket(&self) -> &T {
        self.socket.as_ref().expect("it is taken only when dropped")
    }

    fn pinned(&mut self) -> Pin<&mut T> {
        Pin::new(self.socket.as_mut().expect("it is taken only when dropped"))
    }
}

impl<T: Send> Drop for Socket<T> {
    fn drop(&mut self) {
        if let Some(kept) = &mut *self.network.sockets.kept.lock() {
            kept.insert(self.number, Box::new(self.socket.take()));
        }
    }
}

impl Listener for Socket<TcpListener> {
    fn accept(&self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, peer) = self.socket().accept().await?;
            Ok((Box::new(self.network.own(stream)) as Box<dyn Stream>, peer))
        })
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket().local_addr()
    }
}

impl Stream for Socket<TcpStream> {
    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self)
    }
}

impl AsyncRead for Socket<TcpStream> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.network.awake.poll_pass(cx));
        self.pinned().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket<TcpStream> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.network.awake.poll_pass(cx));
        if self.network.sockets.clogged.lock().contains(&self.socket().peer_addr()?) {
            return Poll::Pending;
        }
        self.pinned().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pinned().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pinned().poll_shutdown(cx)
    }
}

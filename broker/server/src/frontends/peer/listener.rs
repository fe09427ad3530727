//! Accepting peers' connections, and telling replication streams from gRPC by their first bytes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tailrace_host::{Listener, Stream};
use tailrace_partition::{ENCRYPTED_MAGIC, MAGIC};
use tailrace_rpc::peer::peer_server::PeerServer;
use tailrace_rpc::{BULK_MAGIC, MAX_MESSAGE_BYTES};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::{Connected, Server};

use super::service::Service;
use crate::frontends::context::FrontendContext;
use crate::frontends::limits::{self, Accepted, Activity, Slot, accept};

/// How HTTP/2 begins.
const PREFACE: [u8; 24] = *b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends the connections of peers that vanished without closing them.
const KEEPALIVE: Duration = Duration::from_secs(20);

const BULK_FRAME_BYTES: u32 = 1 << 20;
const BULK_WINDOW_BYTES: u32 = 4 << 20;

/// Where gRPC connections go: to the control thread, or for bulk calls to the threads that serve clients.
#[derive(Clone)]
struct Servers {
    control: mpsc::Sender<io::Result<Connection>>,
    bulk: mpsc::Sender<io::Result<Connection>>,
}

/// Runs on the control thread.
pub async fn serve(context: Arc<FrontendContext>, listener: Box<dyn Listener>) {
    let node = &context.node;
    let service =
        || PeerServer::new(Service::new(context.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (grpc, connections) = mpsc::channel(1);
    let server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .add_service(service())
        .add_service(node.raft.service())
        .serve_with_incoming(ReceiverStream::new(connections));
    let (bulk, connections) = mpsc::channel(1);
    let bulk_server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .max_frame_size(BULK_FRAME_BYTES)
        .initial_stream_window_size(BULK_WINDOW_BYTES)
        .initial_connection_window_size(BULK_WINDOW_BYTES)
        .add_service(service());
    node.env.spawn(async { drop(bulk_server.serve_with_incoming(ReceiverStream::new(connections)).await) });
    let servers = Servers { control: grpc, bulk };
    let accepting = async {
        loop {
            let Accepted { stream, peer: from, slot, eviction } =
                accept(&context.limits, &*listener, limits::Service::Peers).await;
            let sorted = timeout(HANDSHAKE_TIMEOUT, sort(context.clone(), stream, slot, servers.clone()));
            node.env.spawn_control(eviction.or(async move {
                match sorted.await {
                    // The task ends with the stream, so that an eviction reaches it.
                    Ok(Ok(Some(mut streaming))) => drop(streaming.recv().await),
                    Ok(Err(error)) => tracing::debug!(%from, %error, "refused a peer connection"),
                    Ok(Ok(None)) | Err(_) => {}
                }
            }));
        }
    };
    tokio::select! {
        biased;
        stopped = server => node.env.fail(format!("the peer port has stopped: {stopped:?}")),
        () = accepting => {}
    }
}

/// For a replication stream, it returns a channel whose closing ends that stream.
async fn sort(
    context: Arc<FrontendContext>,
    mut stream: Box<dyn Stream>,
    mut slot: Slot,
    servers: Servers,
) -> io::Result<Option<mpsc::Receiver<()>>> {
    let (node, mut first) = (&context.node, [0; 4]);
    stream.read_exact(&mut first).await?;
    if [MAGIC, ENCRYPTED_MAGIC].contains(&first) {
        let streams = context.running().ok_or(io::ErrorKind::NotConnected)?.services.broker.streams.clone();
        let (wanted, streaming) = mpsc::channel(1);
        node.env.spawn(async move {
            tokio::select! {
                biased;
                () = streams.serve(stream, first == ENCRYPTED_MAGIC, || slot.set(Activity::Busy)) => {}
                () = wanted.closed() => {}
            }
        });
        return Ok(Some(streaming));
    }
    let mut grpc = servers.control;
    if first == BULK_MAGIC {
        stream.read_exact(&mut first).await?;
        let (adopted, moved) = oneshot::channel();
        node.env.spawn(async move { drop(adopted.send(stream.adopt())) });
        (grpc, stream) = (servers.bulk, moved.await.map_err(io::Error::other)??);
    }
    let io: Box<dyn Duplex> = match &node.options.peer_tls {
        Some(tls) => Box::new(tls.server.accept(&first, stream).await?.0),
        None => {
            let mut rest = [0; PREFACE.len() - 4];
            if !PREFACE.starts_with(&first)
                || stream.read_exact(&mut rest).await.map(|_| !PREFACE.ends_with(&rest))?
            {
                return Err(io::Error::other("it speaks neither gRPC nor replication"));
            }
            let (reader, writer) = tokio::io::split(stream);
            Box::new(tokio::io::join(io::Cursor::new(PREFACE).chain(reader), writer))
        }
    };
    slot.set(Activity::Busy);
    grpc.send(Ok(Connection { io, _slot: slot })).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
    Ok(None)
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// What tonic asks of a connection.
struct Connection {
    io: Box<dyn Duplex>,
    _slot: Slot,
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

//! Accepts connections, reads their requests, and sends each where it belongs.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tailrace_host::{Listener, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::connection::{Connection, HANDSHAKE_TIME, TICK};
use super::login::{Call, challenge};
use super::problem::Problem;
use super::routes::OperationName;
use super::server::HttpServer;
use super::{api, assets, guard, openapi};
use crate::frontends::limits::{Accepted, Refusal, Service, Slot, accept};
use crate::services::auth::Visitor;

/// A URL may hold a filter and a cursor.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// Of a refused request's body. Left unread, it would reset the connection before the client has the refusal.
const MAX_DRAINED_BYTES: u64 = 16 << 20;
const TLS_HANDSHAKE: u8 = 22;

impl HttpServer {
    pub async fn serve(self: Arc<Self>, listener: Box<dyn Listener>) {
        loop {
            let Accepted { stream, peer, slot, eviction } =
                accept(&self.context.limits, &*listener, Service::Http).await;
            self.context.node.env.spawn(eviction.or(serve(self.clone(), stream, peer, slot)));
        }
    }
}

impl Connection {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let began = Instant::now();
        self.note_request();
        let mut response = self.route(request).await.unwrap_or_else(IntoResponse::into_response);
        guard::protect(response.headers_mut());
        let operation = response.extensions().get().map_or("other", |OperationName(name)| name);
        self.server.metrics.answered(operation, response.status(), began.elapsed());
        response
    }

    async fn route(self: &Arc<Self>, mut request: Request) -> Result<Response, Problem> {
        if self.server.context.node.options.tls.is_some() && !self.visitor.is_encrypted {
            return Err(Problem::malformed("this port takes only TLS; use https://"));
        }
        self.server.guard.check_host(request.headers())?;
        if request.uri().path().split('/').nth(1) != Some("api") {
            return Ok(assets::answer(&request));
        }
        self.server.guard.check_origin(request.headers())?;
        if request.uri().path() == openapi::PATH {
            return Ok(api::describe(&self.env().host, request.method().clone()).await);
        }
        match Call::begin(self, request.headers()).await {
            Ok(call) => _ = request.extensions_mut().insert(call),
            Err(problem) => return Ok(challenge(problem, request.headers())),
        }
        Ok(api::answer(request).await)
    }
}

async fn serve(server: Arc<HttpServer>, stream: Box<dyn Stream>, peer: SocketAddr, slot: Slot) {
    let limits = &server.context.limits;
    stream.buffers().inspect(|buffers| buffers.limit_unsent(limits.socket_bytes));
    let opened = Box::pin(timeout(HANDSHAKE_TIME, open(&server, stream, peer))).await;
    let ended = match opened.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok((first, stream, visitor)) => {
            run(Arc::new(Connection::new(server, visitor, slot)), &first, stream).await
        }
        Err(error) => {
            // Browsers open connections that they never use.
            if error.kind() == ErrorKind::InvalidData {
                limits.refusals.count(Refusal::Handshake);
            }
            Err(error)
        }
    };
    ended.unwrap_or_else(|error| tracing::debug!(%peer, %error, "an HTTP connection ended"));
}

/// Also returns what it has read ahead.
async fn open(
    server: &HttpServer,
    mut stream: Box<dyn Stream>,
    address: SocketAddr,
) -> io::Result<(Vec<u8>, Box<dyn Stream>, Visitor)> {
    let first = stream.read_u8().await?;
    match &server.context.node.options.tls {
        Some(tls) if first == TLS_HANDSHAKE => {
            let (stream, subject) = tls.server.accept(&[first], stream).await?;
            Ok((Vec::new(), stream, Visitor { address, is_encrypted: true, subject }))
        }
        _ => Ok((vec![first], stream, Visitor { address, is_encrypted: false, subject: None })),
    }
}

async fn run(connection: Arc<Connection>, first: &[u8], stream: Box<dyn Stream>) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    let (mut io, this) = (tokio::io::join(first.chain(reader), writer), connection.clone());
    let service = hyper::service::service_fn(move |request: Request<_>| {
        this.clone().answer(request.map(Body::new)).map(Ok::<_, Infallible>).boxed()
    });
    // Hyper's own deadline and its Date header would read the machine's clock. With `writev` it copies no reply.
    let mut builder = http1::Builder::new();
    builder.auto_date_header(false).header_read_timeout(None).writev(true).max_buf_size(MAX_HEAD_BYTES);
    let ended = {
        let mut serving = pin!(builder.serve_connection(TokioIo::new(&mut io), service));
        tokio::select! {
            biased;
            ended = &mut serving => ended,
            watched = connection.watch() => {
                watched?;
                serving.as_mut().graceful_shutdown();
                return timeout(TICK, serving).await?.map_err(io::Error::other);
            }
        }
    };
    let drain = async {
        io.shutdown().await.ok();
        tokio::io::copy(&mut io.take(MAX_DRAINED_BYTES), &mut tokio::io::sink()).await
    };
    tokio::select! {
        biased;
        _ = drain => {}
        () = sleep(TICK) => {}
    }
    ended.map_err(io::Error::other)
}

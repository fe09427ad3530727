//! The client's connection in a blocking form, which sends exactly what it is given: [`Connection`].

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_client::{Config, Decoding, Error, Timeouts};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Access;
use crate::transport::{Transport, dial};

/// Short of the deadline for waits, so that a hung call leaves time for another attempt.
const TIMEOUT: Duration = Duration::from_secs(30);
const CLIENT_ID: &str = "rig";

pub struct Connection {
    pub(crate) inner: tailrace_client::Connection,
    socket: Arc<TcpStream>,
    cipher_suite: Option<&'static str>,
}

impl Connection {
    pub fn open(address: &str) -> Result<Connection> {
        Connection::open_with(address, &Access::default())
    }

    /// It does not ask for the broker's versions: a test names each, and may want to send the first byte.
    pub fn open_with(address: &str, access: &Access) -> Result<Connection> {
        let socket = Arc::new(dial(address)?);
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let stream = Transport::new(socket.clone(), host, access.tls.as_ref())?;
        let cipher_suite = stream.cipher_suite();
        let config = Config { decoding: Decoding::Exact, ..Config::new(CLIENT_ID, Timeouts::default()) };
        let inner = tailrace_client::Connection::new(Box::new(stream), address.into(), &config);
        let mut connection = Connection { inner, socket, cipher_suite };
        access.login.iter().try_for_each(|login| connection.log_in(login))?;
        Ok(connection)
    }

    pub fn cipher_suite(&self) -> Option<&'static str> {
        self.cipher_suite
    }

    /// For a broker that may be cut off.
    pub fn set_timeout(&self, timeout: Duration) -> Result<()> {
        Ok(self.socket.set_read_timeout(Some(timeout))?)
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(version, request)?;
        self.receive::<R>(version)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        block_on(self.inner.send(version, request))
    }

    /// Gives an encoded request the next correlation id, and sends it.
    pub fn send_frame(&mut self, frame: &mut [u8]) -> Result<()> {
        block_on(self.inner.send_frame(frame))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(poll_once(self.inner.stream().write_all(bytes))?)
    }

    /// The next reply, which must answer the oldest open request and hold nothing more.
    pub fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        block_on(self.inner.receive::<R>(version))
            .with_context(|| format!("no good reply to API {} v{version}", R::KEY))
    }

    pub fn read_frame(&mut self) -> Result<Bytes> {
        block_on(self.inner.read_frame())
    }

    /// Notes that the oldest open request gets no reply.
    pub fn skip_reply(&mut self) {
        self.inner.skip_reply();
    }

    pub fn finish_writing(&self) -> Result<()> {
        Ok(self.socket.shutdown(Shutdown::Write)?)
    }

    /// Waits for the broker to hang up without a word.
    pub fn wait_closed(&mut self) -> Result<()> {
        match poll_once(self.inner.stream().read(&mut [0])) {
            Ok(0) => Ok(()),
            Ok(_) => bail!("the broker replied instead of closing the connection"),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => {
                Ok(())
            }
            Err(error) => Err(error).context("the broker left the connection open"),
        }
    }
}

pub(crate) fn block_on<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T> {
    poll_once(call).map_err(downcastable)
}

/// A [`Transport`] blocks and the client sets no timer, so a call needs no runtime.
fn poll_once<T>(call: impl Future<Output = T>) -> T {
    match pin!(call).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("the client waits for nothing but its stream"),
    }
}

/// Tests look for a `ResponseError` or an `io::Error` in what a call returns.
pub(crate) fn downcastable(error: Error) -> anyhow::Error {
    let cause = match error.root_cause() {
        Error::Refused { code, .. } => anyhow::Error::new(*code),
        Error::Closed => io::Error::from(ErrorKind::UnexpectedEof).into(),
        Error::Io(cause) => io::Error::from(cause.kind()).into(),
        _ => return error.into(),
    };
    cause.context(format!("{:#}", anyhow::Error::new(error)))
}

/// A request as it travels, with its length and header, for a test to damage or to send again and again.
pub fn frame<R: Request>(version: i16, request: &R) -> Result<Vec<u8>> {
    Ok(tailrace_client::encode_request(CLIENT_ID, version, request)?)
}

/// Like [`frame`], with two letters of Latin-1 in place of each `é`.
pub fn frame_in_latin1<R: Request>(version: i16, request: &R) -> Result<Vec<u8>> {
    let mut frame = frame(version, request)?;
    for at in 0..frame.len() {
        if frame[at..].starts_with("é".as_bytes()) {
            frame[at..][..2].copy_from_slice(b"\xe9\xe8");
        }
    }
    Ok(frame)
}

/// Turns an error code into an error, which [`refusal`] can take back out.
pub fn check(code: i16) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(error.into()))
}

/// The error code that a call must have been answered with.
#[track_caller]
pub fn refusal<T: Debug>(result: Result<T>) -> ResponseError {
    match result.map_err(anyhow::Error::downcast) {
        Err(Ok(code)) => code,
        other => panic!("expected an error code from the broker, but got {other:?}"),
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

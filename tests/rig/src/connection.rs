//! One blocking connection that sends exactly what it is given: [`Connection`].

use std::fmt::Debug;
use std::io::{ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::Access;
use crate::transport::Transport;

/// Short of the deadline for waits, so that a hung call leaves time for another attempt.
const TIMEOUT: Duration = Duration::from_secs(30);
const CORRELATION_ID_AT: usize = 8;

pub struct Connection {
    stream: Transport,
    buffer: BytesMut,
    sent: i32,
    received: i32,
}

impl Connection {
    pub fn open(address: &str) -> Result<Connection> {
        Connection::open_with(address, &Access::default())
    }

    pub fn open_with(address: &str, access: &Access) -> Result<Connection> {
        let stream = TcpStream::connect(address).with_context(|| format!("cannot reach {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let stream = Transport::new(stream, host, access.tls.as_ref())?;
        let mut connection = Connection { stream, buffer: BytesMut::new(), sent: 0, received: 0 };
        access.login.iter().try_for_each(|login| connection.log_in(login))?;
        Ok(connection)
    }

    pub fn cipher_suite(&self) -> Option<&'static str> {
        self.stream.cipher_suite()
    }

    /// For a broker that may be cut off.
    pub fn set_timeout(&self, timeout: Duration) -> Result<()> {
        Ok(self.stream.tcp().set_read_timeout(Some(timeout))?)
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(version, request)?;
        self.receive::<R>(version)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        self.send_frame(&mut frame(version, request)?)
    }

    /// Gives an encoded request the next correlation id, and sends it.
    pub fn send_frame(&mut self, frame: &mut [u8]) -> Result<()> {
        self.sent += 1;
        frame[CORRELATION_ID_AT..][..4].copy_from_slice(&self.sent.to_be_bytes());
        self.write(frame)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.send(bytes)?)
    }

    /// The next reply, which must answer the oldest open request and hold nothing more.
    pub fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let mut frame =
            self.read_frame().with_context(|| format!("no reply to API {} v{version}", R::KEY))?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        self.received += 1;
        ensure!(header.correlation_id == self.received, "reply {} came out of turn", header.correlation_id);
        let reply = R::Response::decode(&mut frame, version)?;
        ensure!(frame.is_empty(), "{} bytes follow the reply to API {} v{version}", frame.len(), R::KEY);
        Ok(reply)
    }

    pub fn read_frame(&mut self) -> Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        self.buffer.resize(usize::try_from(i32::from_be_bytes(length))?, 0);
        self.stream.read_exact(&mut self.buffer)?;
        Ok(self.buffer.split().freeze())
    }

    /// Notes that the oldest open request gets no reply.
    pub fn skip_reply(&mut self) {
        self.received += 1;
    }

    pub fn finish_writing(&self) -> Result<()> {
        Ok(self.stream.tcp().shutdown(Shutdown::Write)?)
    }

    /// Waits for the broker to hang up without a word.
    pub fn wait_closed(&mut self) -> Result<()> {
        match self.stream.read(&mut [0]) {
            Ok(0) => Ok(()),
            Ok(_) => bail!("the broker replied instead of closing the connection"),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => {
                Ok(())
            }
            Err(error) => Err(error).context("the broker left the connection open"),
        }
    }
}

/// A request as it travels, with its length and header.
pub fn frame<R: Request>(version: i16, request: &R) -> Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(StrBytes::from_static_str("rig")))
        .encode(&mut frame, R::header_version(version))?;
    request.encode(&mut frame, version)?;
    let length = i32::try_from(frame.len() - 4)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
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

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

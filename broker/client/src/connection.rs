//! One connection, to one broker: [`Connection`].

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::protocol::{HeaderVersion, Request};
use tailrace_host::Stream;

use crate::transport::Transport;
use crate::{Config, Decoding, Error, Result, Versions, check, frame};

/// Requests may be pipelined, and their replies come in order. After a call that failed without an answer or
/// was cancelled, part of a frame may be under way, so the connection must be dropped.
pub struct Connection {
    pub(crate) address: String,
    pub(crate) client_id: &'static str,
    transport: Transport,
    decoding: Decoding,
    /// `None` unless the broker has been asked.
    served: Option<Vec<ApiVersion>>,
    /// The correlation ids of the last request and of the last reply.
    sent: i32,
    received: i32,
}

impl Connection {
    /// On a stream that the caller has opened, and secured if need be. `address` names the broker in errors.
    pub fn new(stream: Box<dyn Stream>, address: String, config: &Config) -> Connection {
        Connection {
            address,
            client_id: config.client_id,
            transport: Transport { stream, timeout: config.timeouts.request, buffer: BytesMut::new() },
            decoding: config.decoding,
            served: None,
            sent: 0,
            received: 0,
        }
    }

    /// Learns which versions the broker serves. Every broker answers version 0, even before a login.
    pub(crate) async fn negotiate_versions(&mut self, timeout: Option<Duration>) -> Result<()> {
        let usual = std::mem::replace(&mut self.transport.timeout, timeout);
        let reply = self.round_trip(0, &ApiVersionsRequest::default()).await;
        self.transport.timeout = usual;
        let reply = reply?;
        check(reply.error_code)?;
        self.served = Some(reply.api_keys);
        Ok(())
    }

    /// Sends the request at the newest of these versions that the broker serves, and waits for its reply.
    pub async fn call<R: Request>(
        &mut self,
        versions: impl Into<Versions>,
        request: &R,
    ) -> Result<R::Response> {
        let Some(version) = versions.into().choose(R::KEY, self.served.as_deref()) else {
            return Err(Error::UnsupportedVersion { address: self.address.clone(), api_key: R::KEY });
        };
        let reply = self.round_trip(version, request).await;
        reply.map_err(|error| Error::NoAnswer {
            address: self.address.clone(),
            api_key: R::KEY,
            source: error.into(),
        })
    }

    async fn round_trip<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    /// Does not wait for the reply.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        self.send_frame(&mut frame::encode_request(self.client_id, version, request)?).await
    }

    /// Gives a frame from [`encode_request`](crate::encode_request) the next correlation id, and sends it.
    pub async fn send_frame(&mut self, frame: &mut [u8]) -> Result<()> {
        self.sent = self.sent.wrapping_add(1);
        frame::set_correlation_id(frame, self.sent);
        self.transport.write(frame).await
    }

    /// The reply to the oldest request in flight.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let body = self.receive_body(R::Response::header_version(version)).await?;
        frame::decode_reply(body, version, self.decoding)
    }

    pub(crate) async fn receive_body(&mut self, header_version: i16) -> Result<Bytes> {
        let mut reply = self.read_frame().await?;
        self.skip_reply();
        let answers = frame::take_reply_header(&mut reply, header_version)?;
        if answers == self.received { Ok(reply) } else { Err(Error::WrongCorrelationId) }
    }

    /// Notes that the oldest request in flight gets no reply, as with `acks=0`.
    pub fn skip_reply(&mut self) {
        self.received = self.received.wrapping_add(1);
    }

    /// The next frame as it is, without its length.
    pub async fn read_frame(&mut self) -> Result<Bytes> {
        self.transport.read_frame().await
    }

    /// For bytes that are no request. Nothing is read ahead of the last frame.
    pub fn stream(&mut self) -> &mut dyn Stream {
        &mut *self.transport.stream
    }
}

//! One call, from its headers until its reply has left: who is asking, by when, and the memory that it holds. See [`Call`].

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::poll_immediate;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tailrace_rocketmq::login::{AUTHORIZATION, CLIENT_ID, DATE, NAMESPACE, Signature};
use tailrace_rocketmq::{Code, MAX_CALL_BYTES, MAX_SEND_BYTES, Refusal, check_send};
use tailrace_wire::Lease;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::body::Body;

use super::connection::Connection;
use super::service::{self, Method, Reply};
use crate::frontends::limits::Grant;
use crate::frontends::limits::Unsent;
use crate::ops::{MessageClient, Ops};
use crate::services::auth::Principal;

/// What a call takes, with a small request and its reply.
pub const TURN_BYTES: usize = 8 << 10;
const SMALL_REQUEST_BYTES: usize = 2 << 10;
/// Of a message on a client's stream.
pub const MAX_COMMAND_BYTES: usize = 64 << 10;
/// A connection always has the first, and no more than the second while the broker is short of them.
const OWN_TURNS: usize = 12;
const CROWDED_TURNS: usize = 64;
/// A request is held as it came, as it is decoded, and as a batch.
const COPIES: usize = 3;
/// A flag and a length.
pub const PREFIX_BYTES: usize = 5;
const MAX_NAME_BYTES: usize = 255;

/// Unless the client says how long it waits.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// The broker gives up this much sooner, so that the client learns why.
const RETURN_TRIP: Duration = Duration::from_millis(300);
const READ_TIME: Duration = Duration::from_secs(10);
const MEMORY_WAIT: Duration = Duration::from_secs(1);

/// It lasts until the socket has taken the reply.
pub struct Call {
    pub connection: Arc<Connection>,
    pub method: Method,
    pub namespace: String,
    /// Node's client up to 1.0.8 knows only exponential ones, and takes their seconds for milliseconds.
    pub misreads_backoffs: bool,
    /// When the client gives up, and for all but a long poll, when the broker does.
    pub expires: Instant,
    pub deadline: Instant,
    pub held: Mutex<Held>,
    principal: Principal,
    access_key: Option<String>,
    client_id: String,
    _turns: Turns,
}

#[derive(Default)]
pub struct Held {
    pub request: Option<Grant>,
    pub reply: Lease,
    _more_turns: Option<Turns>,
}

struct Turns {
    connection: Arc<Connection>,
    count: usize,
    _shared: Option<OwnedSemaphorePermit>,
}

impl Turns {
    fn take(connection: &Arc<Connection>, count: usize) -> Result<Turns, Refusal> {
        let (server, held) = (&connection.server, connection.turns.fetch_add(count, Relaxed) + count);
        let mut turns = Turns { connection: connection.clone(), count, _shared: None };
        if held > OWN_TURNS {
            let is_fair = held <= CROWDED_TURNS || server.turns.available_permits() > server.all_turns / 4;
            let shared =
                is_fair.then(|| server.turns.clone().try_acquire_many_owned(count as u32).ok()).flatten();
            let refusal = || Code::TooManyRequests.refusal("the broker has no memory for more calls at once");
            turns._shared = Some(shared.ok_or_else(refusal)?);
        }
        Ok(turns)
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        self.connection.turns.fetch_sub(self.count, Relaxed);
    }
}

impl Call {
    pub fn ops(&self) -> &Ops {
        &self.connection.running.ops
    }

    pub fn client(&self) -> MessageClient<'_> {
        MessageClient { principal: &self.principal, id: &self.client_id }
    }

    /// For a call that lasts.
    pub fn check_login(&self) -> Result<(), Refusal> {
        self.access_key.iter().try_for_each(|id| self.connection.running.services.auth.check_access_key(id))
    }

    fn admit(connection: &Arc<Connection>, method: Method, headers: &HeaderMap) -> Result<Call, Refusal> {
        let header = |name| headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        let (auth, peer) = (&connection.running.services.auth, connection.peer);
        let signature = Signature::parse(header(AUTHORIZATION), header(DATE));
        let (principal, access_key) = auth.admit_signed(signature, peer, connection.is_encrypted)?;
        let Some(client_id) = header(CLIENT_ID).filter(|id| (1..=MAX_NAME_BYTES).contains(&id.len())) else {
            return Code::ClientIdRequired
                .because(format!("a call needs an {CLIENT_ID} of 1 to {MAX_NAME_BYTES} bytes"));
        };
        connection.is_active.store(true, Relaxed);
        let (now, patience) = (Instant::now(), header("grpc-timeout").and_then(parse_timeout));
        let own = patience.map(|it| it - RETURN_TRIP.min(it / 4));
        Ok(Call {
            _turns: Turns::take(
                connection,
                if method == Method::Telemetry { MAX_COMMAND_BYTES / TURN_BYTES } else { 1 },
            )?,
            connection: connection.clone(),
            method,
            namespace: header(NAMESPACE).filter(|it| it.len() <= MAX_NAME_BYTES).unwrap_or_default().into(),
            // That is how it names its language.
            misreads_backoffs: header("x-mq-language") == Some("HTTP")
                && header("x-mq-client-version")
                    .and_then(|version| version.strip_prefix("1.0.")?.parse::<u32>().ok())
                    .is_some_and(|patch| patch <= 8),
            expires: now + own.unwrap_or(Duration::from_secs(3600)),
            deadline: now + own.unwrap_or(USUAL_TIMEOUT).min(USUAL_TIMEOUT),
            held: Mutex::default(),
            principal,
            access_key,
            client_id: client_id.into(),
        })
    }

    pub async fn read<T: prost::Message + Default>(&self, body: Incoming) -> Result<T, Refusal> {
        let mut reading = pin!(self.read_bytes(body));
        // Nearly every request has come with its headers, and needs no timer.
        let bytes = match poll_immediate(&mut reading).await {
            Some(read) => read?,
            None => timeout_at(self.deadline.min(Instant::now() + READ_TIME), reading)
                .await
                .or_else(|_| Code::RequestTimeout.because("the request has not arrived in time"))??,
        };
        T::decode(bytes).or_else(|error| Code::BadRequest.because(error.to_string()))
    }

    /// Its memory is counted before it is taken.
    async fn read_bytes(&self, mut body: Incoming) -> Result<Bytes, Refusal> {
        let (mut bytes, mut expected) = (BytesMut::new(), None);
        let malformed = || Code::BadRequest.refusal("the call does not hold one whole, uncompressed request");
        while let Some(frame) = body.frame().await {
            bytes.extend_from_slice(frame.map_err(|_| malformed())?.data_ref().map_or(&[], |data| data));
            if let (None, Some([_, length @ ..])) = (expected, bytes.first_chunk::<PREFIX_BYTES>()) {
                let length = u32::from_be_bytes(*length) as usize;
                self.make_room(length).await?;
                bytes.reserve((PREFIX_BYTES + length).saturating_sub(bytes.len()));
                expected = Some(PREFIX_BYTES + length);
            }
            if expected.is_some_and(|expected| bytes.len() > expected) {
                break;
            }
        }
        if expected != Some(bytes.len()) || bytes[0] != 0 {
            return Err(malformed());
        } else if self.method == Method::SendMessage {
            check_send(&bytes[PREFIX_BYTES..])?;
        }
        bytes.advance(PREFIX_BYTES);
        Ok(bytes.freeze())
    }

    async fn make_room(&self, bytes: usize) -> Result<(), Refusal> {
        let limit = if self.method == Method::SendMessage { MAX_SEND_BYTES } else { MAX_CALL_BYTES };
        if bytes > limit {
            return Code::PayloadTooLarge
                .because(format!("the request has {bytes} bytes, and may have {limit}"));
        } else if bytes > SMALL_REQUEST_BYTES {
            Box::pin(self.reserve(COPIES * bytes)).await?;
        }
        Ok(())
    }

    /// For a long poll, which must not hold the memory that other requests wait for.
    pub fn keep_only(&self, bytes: usize) -> Result<(), Refusal> {
        let count = bytes.saturating_sub(SMALL_REQUEST_BYTES).div_ceil(TURN_BYTES);
        let _more_turns = (count > 0).then(|| Turns::take(&self.connection, count)).transpose()?;
        *self.held.lock() = Held { _more_turns, ..Held::default() };
        Ok(())
    }

    /// In place of what it holds for its request, so that no holder waits.
    pub async fn reserve(&self, bytes: usize) -> Result<(), Refusal> {
        self.held.lock().request = None;
        match timeout(MEMORY_WAIT, self.connection.server.context.budget.grant(bytes)).await {
            Ok(Ok(grant)) => {
                self.held.lock().request = Some(grant);
                Ok(())
            }
            _ => Code::TooManyRequests.because("the broker has no memory for requests now"),
        }
    }
}

/// gRPC's way: up to eight digits, and a unit.
fn parse_timeout(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1).filter(|digits| *digits <= 8)?)?;
    let nanos = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1000,
        "n" => 1,
        _ => return None,
    };
    Some((Duration::from_nanos(nanos) * count.parse::<u32>().ok()?).min(Duration::from_secs(3600)))
}

pub async fn answer(connection: Arc<Connection>, request: Request<Incoming>) -> Response<Body> {
    let (began, method, server) = (Instant::now(), Method::of(request.uri().path()), &connection.server);
    let (head, body) = request.into_parts();
    let admitted = Call::admit(&connection, method, &head.headers).map(Arc::new);
    drop(head);
    let (reply, call) = match admitted {
        Ok(call) => (service::answer(&call, body).await, Some(call)),
        Err(refusal) => (Err(refusal), None),
    };
    let reply = reply.unwrap_or_else(|refusal| {
        server.metrics.refused(method, refusal.code);
        Reply::refusal(method, refusal)
    });
    server.metrics.answered(method, began.elapsed());
    // A stream's commands wait one by one.
    let whole = (method != Method::Telemetry).then(|| Arc::new(connection.unsent.add()));
    let keep = move |bytes| {
        let _unsent = whole.clone().unwrap_or_else(|| Arc::new(connection.unsent.add()));
        Bytes::from_owner(Kept { bytes, _unsent, _call: call.clone() })
    };
    reply.into_http(keep)
}

/// Part of a reply. HTTP/2 takes it long before the client has room for it.
struct Kept {
    bytes: Bytes,
    _unsent: Arc<Unsent>,
    _call: Option<Arc<Call>>,
}

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_every_unit_and_bounded() {
        let read = ["2999999u", "3S", "1500m", "2M", "7n", "99999999H"]
            .map(|it| parse_timeout(it).unwrap().as_nanos());
        assert_eq!(
            read,
            [2_999_999_000, 3_000_000_000, 1_500_000_000, 120_000_000_000, 7, 3_600_000_000_000]
        );
        for text in ["", "S", "3", "3s", "-3S", "123456789S", "3é", "é"] {
            assert_eq!(parse_timeout(text), None, "{text}");
        }
    }
}

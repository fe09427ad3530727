//! Reading a connection's requests within the memory that all clients share: [`ReceiveBuffer`].

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tailrace_host::{BoxFuture, Stream};
use tokio::io::AsyncReadExt;
use tokio::sync::{AcquireError, OwnedSemaphorePermit};
use tokio::time::{Instant, Sleep, sleep};

use crate::frontends::limits::budget::{Budget, Grant, ORDINARY_BYTES, price};

/// Every connection has this much without asking, so small requests never wait behind large ones.
const FREE_BYTES: usize = 4 << 10;
/// A busy connection's buffer doubles up to this, so that one read brings several requests.
const READ_AHEAD_BYTES: usize = 256 << 10;
/// While others wait for its memory, a request must arrive at a sixteenth of its size a second.
const PACE_STEP: Duration = Duration::from_secs(1);
const PACE_STEPS: usize = 16;
/// Roughly what a byte of any request but Produce takes once it is decoded and waits.
const DECODED_BYTES: usize = 8;
const LENGTH_BYTES: usize = 4;
/// The largest request before a login. It needs no memory from the budget.
pub const STRANGERS_REQUEST_BYTES: usize = FREE_BYTES - LENGTH_BYTES;
/// An API key, a version and a correlation id.
const MIN_FRAME_BYTES: usize = 8;

/// A request's own memory.
struct Reserved {
    grant: Grant,
    /// When the request's pace is next checked, and how much of it had arrived a step before.
    step: Option<(Pin<Box<Sleep>>, usize)>,
}

pub struct ReceiveBuffer {
    buffer: BytesMut,
    /// How much the buffer may hold. Beyond what is free, `spare` or `grant` pays for it.
    allowance: usize,
    spare: Option<OwnedSemaphorePermit>,
    grant: Option<Reserved>,
    asking: Option<BoxFuture<'static, Result<Grant, AcquireError>>>,
    budget: Budget,
    pub max_request_bytes: usize,
    last_request_bytes: usize,
}

impl ReceiveBuffer {
    pub fn new(budget: Budget, max_request_bytes: usize) -> ReceiveBuffer {
        ReceiveBuffer {
            buffer: BytesMut::new(),
            allowance: FREE_BYTES,
            spare: None,
            grant: None,
            asking: None,
            budget,
            max_request_bytes,
            last_request_bytes: 0,
        }
    }

    /// The size of the first frame with its length, once that and its API are known.
    fn first_frame_bytes(&self) -> io::Result<Option<usize>> {
        let Some((length, rest)) = self.buffer.split_first_chunk() else { return Ok(None) };
        let claimed = i32::from_be_bytes(*length);
        let api_key = rest.first_chunk().copied().map(i16::from_be_bytes);
        let limit = api_key.map_or(self.max_request_bytes, |key| {
            tailrace_wire::max_frame_bytes(key, self.max_request_bytes)
        });
        match usize::try_from(claimed) {
            Ok(length) if (MIN_FRAME_BYTES..=limit).contains(&length) => {
                Ok(api_key.map(|_| LENGTH_BYTES + length))
            }
            // How HTTP/2 begins.
            _ if claimed.to_be_bytes() == *b"PRI " => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it speaks gRPC. This port is for Kafka's clients, and RocketMQ's need --rocketmq-listen",
            )),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!(
                    "a request of {claimed} bytes is not within {MIN_FRAME_BYTES} to {limit}; is the \
                     client speaking plain Kafka?"
                ),
            )),
        }
    }

    /// The size of the first frame with its length, once all of it has arrived.
    pub fn whole_frame_bytes(&self) -> io::Result<Option<usize>> {
        Ok(self.first_frame_bytes()?.filter(|bytes| *bytes <= self.buffer.len()))
    }

    pub fn has_frame(&self) -> bool {
        matches!(self.whole_frame_bytes(), Ok(Some(_)))
    }

    /// Whether the client has begun a request that we are ready to read the rest of.
    pub fn is_half_sent(&self) -> bool {
        (1..self.allowance).contains(&self.buffer.len()) && !self.has_frame() && self.asking.is_none()
    }

    /// The request of [`Self::whole_frame_bytes`], without its length. It may share the buffer, so drop
    /// it soon.
    pub fn take_frame(&mut self, bytes: usize) -> Bytes {
        self.buffer.advance(LENGTH_BYTES);
        let frame = self.buffer.split_to(bytes - LENGTH_BYTES).freeze();
        let is_produce = frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes());
        self.last_request_bytes = if is_produce { bytes } else { bytes * DECODED_BYTES };
        if self.grant.is_some() {
            self.shrink();
        } else if self.spare.is_some() && !is_produce {
            // It may wait for minutes, and must not keep a large buffer alive that long.
            return Bytes::copy_from_slice(&frame);
        }
        frame
    }

    /// Roughly the memory that the request last taken needs for as long as it waits.
    pub fn last_request_bytes(&self) -> usize {
        self.last_request_bytes
    }

    /// Gives back the memory of a buffer that is empty.
    pub fn shrink(&mut self) {
        if self.buffer.is_empty() {
            (self.buffer, self.allowance, self.spare, self.grant) = (BytesMut::new(), FREE_BYTES, None, None);
        }
    }

    /// Keeps only the memory that is in use, for a client that will not be read for a while.
    pub fn park(&mut self) {
        let used = self.buffer.len().max(FREE_BYTES);
        self.asking = None;
        if self.allowance > used && self.grant.is_none() {
            let kept = self.spare.as_mut().filter(|_| used > FREE_BYTES);
            self.spare = kept.and_then(|all| all.split(price(used) as usize));
            (self.buffer, self.allowance) = (BytesMut::from(&self.buffer[..]), used);
        }
    }

    pub fn waits_for_budget(&self) -> bool {
        self.asking.is_some()
    }

    pub fn holds_budget(&self) -> bool {
        self.spare.is_some() || self.grant.is_some()
    }

    /// Reads once; `0` is the end of the stream. While the buffer is full it stays pending with no
    /// wake-up, since starting a request is what makes room. It takes no more memory unless the
    /// connection `may_start` one.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Box<dyn Stream>,
        may_start: bool,
    ) -> Poll<io::Result<usize>> {
        let needed = self.first_frame_bytes()?.unwrap_or(FREE_BYTES);
        // A length alone reserves nothing.
        if may_start && needed > self.allowance && self.buffer.len() >= FREE_BYTES {
            ready!(self.poll_reserve(cx, needed))?;
        }
        self.asking = None;
        let read = self.poll_read(cx, stream, needed, may_start);
        if read.is_pending() {
            self.check_pace(cx)?;
        }
        read
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Box<dyn Stream>,
        needed: usize,
        may_grow: bool,
    ) -> Poll<io::Result<usize>> {
        if self.allowance <= self.buffer.len() {
            return Poll::Pending;
        }
        if self.buffer.is_empty()
            || needed > self.buffer.capacity()
            || self.buffer.len() == self.buffer.capacity()
        {
            self.make_room();
        }
        let room = self.allowance.min(self.buffer.capacity()) - self.buffer.len();
        let read = ready!(pin!(stream.read_buf(&mut (&mut self.buffer).limit(room))).poll(cx))?;
        if may_grow
            && read == room
            && self.allowance < READ_AHEAD_BYTES
            && self.grant.is_none()
            && !self.budget.is_spare_tight()
        {
            self.try_grow((self.allowance * 2).min(READ_AHEAD_BYTES));
        }
        Poll::Ready(Ok(read))
    }

    fn make_room(&mut self) {
        // `reserve` would double the buffer whenever a request in progress still shares it.
        if !self.buffer.try_reclaim(self.allowance - self.buffer.len()) {
            let mut fresh = BytesMut::with_capacity(self.allowance);
            fresh.extend_from_slice(&self.buffer);
            self.buffer = fresh;
        }
    }

    /// A request reserves its whole size before it is read.
    fn poll_reserve(&mut self, cx: &mut Context<'_>, bytes: usize) -> Poll<io::Result<()>> {
        if self.asking.is_none() {
            // A little more saves asking again for a request that is slightly larger.
            if bytes <= ORDINARY_BYTES && self.try_grow(bytes.next_multiple_of(FREE_BYTES)) {
                return Poll::Ready(Ok(()));
            }
            self.park();
        }
        let asking = self.asking.get_or_insert_with(|| self.budget.grant(bytes));
        let grant = ready!(asking.as_mut().poll(cx)).map_err(io::Error::other)?;
        (self.spare, self.grant, self.allowance) = (None, Some(Reserved { grant, step: None }), bytes);
        Poll::Ready(Ok(()))
    }

    fn try_grow(&mut self, bytes: usize) -> bool {
        let paid = self.spare.as_ref().map_or(0, OwnedSemaphorePermit::num_permits) as u32;
        let Some(mut permit) = self.budget.try_spare(price(bytes) - paid) else { return false };
        self.spare.take().into_iter().for_each(|earlier| permit.merge(earlier));
        (self.spare, self.allowance) = (Some(permit), bytes);
        true
    }

    /// Fails if the request is not getting anywhere, and others wait for its memory.
    fn check_pace(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let Some(Reserved { grant, step }) = &mut self.grant else { return Ok(()) };
        let (arrived, size) = (self.buffer.len(), self.allowance);
        let (timer, before) = step.get_or_insert_with(|| (Box::pin(sleep(PACE_STEP)), arrived));
        while timer.as_mut().poll(cx).is_ready() {
            let is_slow = arrived - std::mem::replace(before, arrived) < size / PACE_STEPS;
            // A broker that was too busy to look has not read either.
            let is_fair = timer.deadline().elapsed() < PACE_STEP;
            if is_slow && is_fair && grant.is_wanted_by_others() {
                let why = format!(
                    "a request stalled at {arrived} of its {size} bytes while others waited for memory"
                );
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
            timer.as_mut().reset(Instant::now() + PACE_STEP);
        }
        Ok(())
    }
}

//! Just enough of gRPC to keep calls in flight on one connection: [`Pipeline`]. A general client costs as much as the
//! broker does, and would be half of what is measured.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;

// HTTP/2's frames and flags.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const FIRST_WINDOW: usize = 65_535;
const OWN_WINDOW: u32 = 1 << 30;
const MAX_FRAME_BYTES: usize = 16_384;
/// A flag and a length, before each message.
const PREFIX_BYTES: usize = 5;

/// Each call carries a `T`, which comes back with its reply.
pub struct Pipeline<T> {
    reader: BufReader<TcpStream>,
    unsent: Vec<u8>,
    /// What follows the path: in full for the first call, and then as references to that.
    headers: Vec<u8>,
    references: Vec<u8>,
    calls: HashMap<u32, (T, Vec<u8>)>,
    next_stream: u32,
    window: usize,
    consumed: u32,
}

pub struct Reply(Vec<u8>);

impl Reply {
    pub fn messages<M: Message + Default>(&self) -> Result<Vec<M>> {
        let (mut all, mut rest) = (Vec::new(), &self.0[..]);
        while let Some(([_, length @ ..], after)) = rest.split_first_chunk::<PREFIX_BYTES>() {
            let message;
            (message, rest) =
                after.split_at_checked(u32::from_be_bytes(*length) as usize).context("a short reply")?;
            all.push(M::decode(message)?);
        }
        Ok(all)
    }

    pub fn message<M: Message + Default>(&self) -> Result<M> {
        self.messages()?.pop().context("the call has failed without a reply")
    }
}

/// HPACK's, of less than 127 bytes.
fn put_string(block: &mut Vec<u8>, text: &str) {
    block.push(text.len() as u8);
    block.extend(text.as_bytes());
}

impl<T> Pipeline<T> {
    pub fn connect(address: &str, client_id: &str) -> Result<Pipeline<T>> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let fields = [
            (":authority", address),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("grpc-timeout", "30S"),
            ("x-mq-client-id", client_id),
            ("x-mq-language", "RUST"),
            ("x-mq-client-version", "5.0.0"),
        ];
        let mut headers = Vec::new();
        for (name, value) in fields {
            headers.push(0x40);
            [name, value].iter().for_each(|text| put_string(&mut headers, text));
        }
        let mut this = Pipeline {
            reader: BufReader::with_capacity(256 << 10, socket),
            unsent: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
            headers,
            references: (0..fields.len() as u8).rev().map(|age| 0x80 | (62 + age)).collect(),
            calls: HashMap::new(),
            next_stream: 1,
            window: FIRST_WINDOW,
            consumed: 0,
        };
        this.put(SETTINGS, 0, 0, &[&[0, 4][..], &OWN_WINDOW.to_be_bytes()].concat());
        this.put(WINDOW_UPDATE, 0, 0, &OWN_WINDOW.to_be_bytes());
        Ok(this)
    }

    fn put(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.unsent.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.unsent.extend([kind, flags].into_iter().chain(stream.to_be_bytes()));
        self.unsent.extend(payload);
    }

    pub fn in_flight(&self) -> usize {
        self.calls.len()
    }

    /// It leaves with the next flush, or when a reply is waited for.
    pub fn call(&mut self, method: &str, request: &impl Message, tag: T) -> Result<()> {
        // POST, http, and a path that is not remembered.
        let mut block = vec![0x83, 0x86, 0x04];
        put_string(&mut block, &format!("/apache.rocketmq.v2.MessagingService/{method}"));
        block.extend(if self.next_stream == 1 { &self.headers } else { &self.references });
        let length = request.encoded_len();
        let mut body = Vec::with_capacity(PREFIX_BYTES + length);
        body.extend([0].into_iter().chain((length as u32).to_be_bytes()));
        request.encode(&mut body)?;
        ensure!(body.len() <= MAX_FRAME_BYTES, "a request must fit one frame");
        self.window = self.window.checked_sub(body.len()).context("too much is in flight for the window")?;
        self.put(HEADERS, END_HEADERS, self.next_stream, &block);
        self.put(DATA, END_STREAM, self.next_stream, &body);
        self.calls.insert(self.next_stream, (tag, Vec::new()));
        self.next_stream += 2;
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.reader.get_mut().write_all(&self.unsent)?;
        self.unsent.clear();
        Ok(())
    }

    /// Waits for whichever call ends next. Headers are not decoded: RocketMQ's status is in the reply itself.
    pub fn reply(&mut self) -> Result<(T, Reply)> {
        let (mut head, mut payload) = ([0; 9], Vec::new());
        loop {
            if self.reader.buffer().is_empty() {
                self.flush()?;
                self.reader.fill_buf().context("no reply has come")?;
            }
            self.reader.read_exact(&mut head).context("the connection has ended")?;
            let [a, b, c, kind, flags, stream @ ..] = head;
            let stream = u32::from_be_bytes(stream);
            payload.resize(u32::from_be_bytes([0, a, b, c]) as usize, 0);
            self.reader.read_exact(&mut payload)?;
            match kind {
                DATA => {
                    self.calls.get_mut(&stream).context("a reply to no call")?.1.extend(&payload);
                    self.consumed += payload.len() as u32;
                    if self.consumed > OWN_WINDOW / 2 {
                        let consumed = std::mem::take(&mut self.consumed);
                        self.put(WINDOW_UPDATE, 0, 0, &consumed.to_be_bytes());
                    }
                }
                SETTINGS if flags & ACK == 0 => self.put(SETTINGS, ACK, 0, &[]),
                PING if flags & ACK == 0 => self.put(PING, ACK, 0, &payload),
                WINDOW_UPDATE if stream == 0 => {
                    self.window += u32::from_be_bytes(payload[..].try_into()?) as usize
                }
                RST_STREAM if self.calls.contains_key(&stream) => bail!("a call was reset: {payload:?}"),
                GOAWAY => bail!("the broker closes the connection: {}", String::from_utf8_lossy(&payload)),
                _ => {}
            }
            if [DATA, HEADERS].contains(&kind) && flags & END_STREAM != 0 {
                let (tag, reply) = self.calls.remove(&stream).context("a reply to no call")?;
                return Ok((tag, Reply(reply)));
            }
        }
    }
}

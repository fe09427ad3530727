//! Writes and reads whole frames on a stream, within a timeout and a size: [`Transport`].

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tailrace_host::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Error, Result};

/// More than a broker sends, and less than the first letters of any text protocol claim.
const MAX_REPLY_BYTES: usize = 256 << 20;
/// What is allocated on a length's word alone. Beyond it, the buffer doubles only once it is full.
const FIRST_READ_BYTES: usize = 64 << 10;

pub struct Transport {
    pub stream: Box<dyn Stream>,
    /// For each write and each read.
    pub timeout: Option<Duration>,
    /// Its memory is used again once the earlier replies have been dropped.
    pub buffer: BytesMut,
}

impl Transport {
    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match within(self.timeout, self.stream.write(bytes)).await? {
                0 => return Err(Error::Io(ErrorKind::WriteZero.into())),
                written => bytes = &bytes[written..],
            }
        }
        Ok(within(self.timeout, self.stream.flush()).await?)
    }

    /// The next frame, without its length.
    pub async fn read_frame(&mut self) -> Result<Bytes> {
        let Transport { stream, timeout, buffer } = self;
        let mut length = [0; 4];
        read_exact(&mut **stream, *timeout, &mut length).await?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_REPLY_BYTES {
            return Err(Error::NotKafka);
        }
        buffer.clear();
        let mut room = if buffer.try_reclaim(length) { length } else { FIRST_READ_BYTES };
        while buffer.len() < length {
            let filled = buffer.len();
            buffer.resize(room.min(length), 0);
            read_exact(&mut **stream, *timeout, &mut buffer[filled..]).await?;
            room *= 2;
        }
        Ok(buffer.split().freeze())
    }
}

async fn read_exact(
    stream: &mut dyn Stream,
    timeout: Option<Duration>,
    mut unfilled: &mut [u8],
) -> Result<()> {
    while !unfilled.is_empty() {
        match within(timeout, stream.read(unfilled)).await {
            Ok(0) => return Err(Error::Closed),
            Ok(read) => unfilled = &mut unfilled[read..],
            Err(error) => {
                return Err(match error.kind() {
                    ErrorKind::TimedOut | ErrorKind::WouldBlock => Error::TimedOut,
                    ErrorKind::UnexpectedEof => Error::Closed,
                    _ => Error::Io(error),
                });
            }
        }
    }
    Ok(())
}

pub async fn within<T>(
    timeout: Option<Duration>,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    match timeout {
        Some(timeout) => tokio::time::timeout(timeout, work).await?,
        None => work.await,
    }
}

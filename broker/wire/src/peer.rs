//! The frames of the replication stream: a four-byte length, and one message.

use std::io;

use bytes::{Buf, BytesMut};

/// Room for a statement about every partition of the largest cluster, or a log's producer state.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Takes the next message off `received`, if all of it has arrived.
pub fn take_message<M, E: Into<io::Error>>(
    received: &mut BytesMut,
    decode: impl FnOnce(&[u8]) -> Result<M, E>,
) -> io::Result<Option<M>> {
    let Some((length, rest)) = received.split_first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other(format!("a frame of {length} bytes is over the limit")));
    }
    let Some(encoded) = rest.get(..length) else { return Ok(None) };
    let message = decode(encoded).map_err(Into::into)?;
    received.advance(4 + length);
    Ok(Some(message))
}

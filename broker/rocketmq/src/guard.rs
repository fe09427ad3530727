//! Bounds what decoding a request may allocate. Two bytes on the wire can stand for a message of several hundred.

use bytes::Buf;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::{Code, MAX_BODY_BYTES, Refusal};

/// Of any request but a send.
pub const MAX_CALL_BYTES: usize = 128 << 10;
pub const MAX_SEND_BYTES: usize = MAX_BODY_BYTES + (1 << 20);
/// In one send, receive or acknowledgement.
pub const MAX_BATCH_MESSAGES: usize = 1024;
/// What a message may have beside its body, and all of one request together.
const MAX_ENVELOPE_BYTES: usize = 64 << 10;
const MAX_ENVELOPES_BYTES: usize = 1 << 20;

const MESSAGES_FIELD: u32 = 1;
const BODY_FIELD: u32 = 4;

/// For an encoded `SendMessageRequest`.
pub fn check_send(request: &[u8]) -> Result<(), Refusal> {
    let (mut messages, mut envelopes) = (0, 0);
    for_each_field(request, MESSAGES_FIELD, |message| {
        let mut envelope = message.len();
        for_each_field(message, BODY_FIELD, |body| {
            envelope -= body.len();
            Ok(())
        })?;
        (messages, envelopes) = (messages + 1, envelopes + envelope);
        if messages > MAX_BATCH_MESSAGES {
            Code::PayloadTooLarge.because(format!("a batch has at most {MAX_BATCH_MESSAGES} messages"))
        } else if envelope > MAX_ENVELOPE_BYTES || envelopes > MAX_ENVELOPES_BYTES {
            Code::MessagePropertiesTooLarge.because(format!(
                "beside its body a message has at most {MAX_ENVELOPE_BYTES} bytes, and a batch {MAX_ENVELOPES_BYTES}"
            ))
        } else {
            Ok(())
        }
    })
}

fn for_each_field(
    mut encoded: &[u8],
    number: u32,
    mut visit: impl FnMut(&[u8]) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let malformed = || Code::MessageCorrupted.refusal("the request is not protobuf");
    while encoded.has_remaining() {
        let (field, wire_type) = decode_key(&mut encoded).map_err(|_| malformed())?;
        if (field, wire_type) == (number, WireType::LengthDelimited) {
            let len = decode_varint(&mut encoded).ok().and_then(|len| usize::try_from(len).ok());
            visit(len.and_then(|len| encoded.split_off(..len)).ok_or_else(malformed)?)?;
        } else {
            skip_field(wire_type, field, &mut encoded, DecodeContext::default()).map_err(|_| malformed())?;
        }
    }
    Ok(())
}

//! Requests and replies as they travel: a length, a header and a body.

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};

use crate::{Decoding, Error, Result};

const LENGTH_BYTES: usize = 4;
const CORRELATION_ID_AT: usize = 8;

/// A whole frame for [`Connection::send_frame`](crate::Connection::send_frame), which can send it many times.
pub fn encode_request<R: Request>(client_id: &'static str, version: i16, request: &R) -> Result<Vec<u8>> {
    let mut frame = begin(client_id, R::KEY, version, R::header_version(version))?;
    request.encode(&mut frame, version).map_err(unencodable)?;
    finish(frame)
}

/// All that comes before the body.
pub fn begin(client_id: &'static str, api_key: i16, version: i16, header_version: i16) -> Result<Vec<u8>> {
    let mut frame = vec![0; LENGTH_BYTES];
    RequestHeader::default()
        .with_request_api_key(api_key)
        .with_request_api_version(version)
        .with_client_id(Some(StrBytes::from_static_str(client_id)))
        .encode(&mut frame, header_version)
        .map_err(unencodable)?;
    Ok(frame)
}

/// Fills in the length.
pub fn finish(mut frame: Vec<u8>) -> Result<Vec<u8>> {
    let length = i32::try_from(frame.len() - LENGTH_BYTES).map_err(unencodable)?;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

pub fn set_correlation_id(frame: &mut [u8], id: i32) {
    frame[CORRELATION_ID_AT..][..4].copy_from_slice(&id.to_be_bytes());
}

/// Takes the header off a reply that has lost its length, and returns its correlation id.
pub fn take_reply_header(frame: &mut Bytes, header_version: i16) -> Result<i32> {
    Ok(ResponseHeader::decode(frame, header_version).map_err(malformed)?.correlation_id)
}

pub fn decode_reply<T: Decodable>(mut body: Bytes, version: i16, decoding: Decoding) -> Result<T> {
    if decoding == Decoding::Guarded {
        return tailrace_wire::decode(body, version).map_err(Error::Decode);
    }
    let reply = T::decode(&mut body, version).map_err(malformed)?;
    if body.is_empty() { Ok(reply) } else { Err(malformed(format!("{} bytes follow the reply", body.len()))) }
}

fn unencodable(why: impl std::fmt::Display) -> Error {
    Error::Encode(format!("{why:#}"))
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("{why:#}"))
}

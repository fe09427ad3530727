//! What comes before a request's body: [`Header`].

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::Message;

use crate::WireError;
use crate::reader::Reader;

/// Enough to fetch from or commit to 100,000 partitions. Decoded requests are many times the size
/// of their frames, so only Produce, which is mostly records, may be larger.
const SMALL_FRAME_BYTES: usize = 4 << 20;

/// The API of the `tailrace` command. It lies far beyond Kafka's, and ApiVersions leaves it out.
pub const ADMIN_KEY: i16 = 21586;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    /// Empty if the client sent none. It points into the frame, and may not be UTF-8.
    pub client_id: Bytes,
}

/// Takes the header off a frame that has lost its length, and leaves the body.
pub fn read_header(frame: &mut Bytes) -> Result<Header, WireError> {
    // The client id keeps its old encoding in flexible headers.
    let mut reader = Reader::new(frame, false);
    let (api_key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
    let key = ApiKey::try_from(api_key).ok();
    if key.is_none() && api_key != ADMIN_KEY {
        return Err(WireError::UnknownApi(api_key));
    }
    if key == Some(ApiKey::ApiVersions) && version > ApiVersionsRequest::VERSIONS.max {
        // The rest may be laid out in a way that we do not know, and the reply needs none of it.
        frame.clear();
        return Ok(Header { api_key, version, correlation_id, client_id: Bytes::new() });
    }
    let client_id = frame.slice_ref(reader.string()?.unwrap_or_default());
    let mut reader =
        Reader::new(reader.rest(), key.is_some_and(|key| key.request_header_version(version) >= 2));
    reader.skip_tags()?;
    frame.advance(frame.len() - reader.rest().len());
    Ok(Header { api_key, version, correlation_id, client_id })
}

/// The largest frame to accept for an API.
pub fn max_frame_bytes(api_key: i16, socket_request_max_bytes: usize) -> usize {
    if api_key == ApiKey::Produce as i16 {
        socket_request_max_bytes
    } else {
        socket_request_max_bytes.min(SMALL_FRAME_BYTES)
    }
}

//! Tailrace's own API as a call like Kafka's: [`AdminCall`]. Both ways it is a format number and JSON.

use anyhow::{Result, bail};
use kafka_protocol::ResponseError::ClusterAuthorizationFailed;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, VersionRange};
use serde_json::Value;
use tailrace_rpc::admin::AdminRequest;

pub const ADMIN_KEY: i16 = 21586;

pub struct AdminCall(pub AdminRequest);

#[derive(Debug)]
#[expect(dead_code, reason = "the table reads a reply through `Debug`")]
pub struct Answer {
    /// That of the cluster's ACLs, for any refusal.
    error_code: i16,
    json: String,
}

impl Request for AdminCall {
    const KEY: i16 = ADMIN_KEY;
    type Response = Answer;
}

macro_rules! message {
    ($type:ty, $header:expr, $encode:expr, $decode:expr) => {
        impl Message for $type {
            const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };
            const DEPRECATED_VERSIONS: Option<VersionRange> = None;
        }
        impl HeaderVersion for $type {
            fn header_version(_: i16) -> i16 {
                $header
            }
        }
        impl Encodable for $type {
            fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> Result<()> {
                $encode(self).map(|bytes: Vec<u8>| out.put_slice(&bytes))
            }
            fn compute_size(&self, _: i16) -> Result<usize> {
                $encode(self).map(|bytes: Vec<u8>| bytes.len())
            }
        }
        impl Decodable for $type {
            fn decode<B: ByteBuf>(input: &mut B, _: i16) -> Result<Self> {
                $decode(&input.copy_to_bytes(input.remaining())[..])
            }
        }
    };
}

message!(AdminCall, 1, encode, |_| bail!("a client reads no request"));
message!(Answer, 0, |_| bail!("a client writes no reply"), decode);

fn encode(question: &AdminCall) -> Result<Vec<u8>> {
    Ok([vec![0, 1], serde_json::to_vec(&question.0)?].concat())
}

fn decode(bytes: &[u8]) -> Result<Answer> {
    Ok(match serde_json::from_slice::<Result<Value, String>>(&bytes[2..])? {
        Ok(json) => Answer { error_code: 0, json: json.to_string() },
        // The table's cluster has no bucket, and only a principal that is let through hears of that.
        Err(why) if why.starts_with("the cluster has no backup") => Answer { error_code: 0, json: why },
        Err(why) => {
            println!("refused: {why}");
            Answer { error_code: ClusterAuthorizationFailed.code(), json: String::new() }
        }
    })
}

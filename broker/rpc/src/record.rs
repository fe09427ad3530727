//! A record as JSON, the same in the commands and the HTTP API: [`Record`].

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_log::batch::RecordView;
use tailrace_schema::{Decoded, DecodedRecord};

/// A key, a value, or a header's name or value: as text if it is UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected text, or {\"base64\": \"...\"}")]
pub enum Field {
    Text(String),
    Binary { base64: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub key: Field,
    pub value: Option<Field>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    pub key: Option<Field>,
    pub value: Option<Field>,
    pub headers: Vec<Header>,
    /// Only with a schema registry, and for a part that names a schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_key: Option<Decoded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_value: Option<Decoded>,
}

impl Record {
    pub fn of(topic: &str, partition: i32, record: &RecordView, decoded: DecodedRecord) -> Record {
        Record {
            topic: topic.into(),
            partition,
            offset: record.offset.0,
            timestamp: record.timestamp.0,
            key: record.key.map(Field::of),
            value: record.value.map(Field::of),
            headers: record.headers().map(Header::of).collect(),
            decoded_key: decoded.decoded_key,
            decoded_value: decoded.decoded_value,
        }
    }
}

impl Field {
    pub fn of(bytes: &[u8]) -> Field {
        match str::from_utf8(bytes) {
            Ok(text) => Field::Text(text.into()),
            Err(_) => Field::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, String> {
        match self {
            Field::Text(text) => Ok(text.into()),
            Field::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map_err(|error| format!("it is not base64: {error}"))
            }
        }
    }
}

impl Header {
    pub fn of((key, value): (&[u8], Option<&[u8]>)) -> Header {
        Header { key: Field::of(key), value: value.map(Field::of) }
    }
}

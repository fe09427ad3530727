//! Records in Confluent's framing, read as JSON by their schemas: [`Decoder`]. `docs/schemas.md` has the rules.
//!
//! A registry's [`Source`] is compiled into a [`Schema`], and a broker keeps those in a [`Cache`].
//!
//! Schemas and records come from anyone, and a panic ends a broker. The usual crates build a tree of values as large
//! and as deep as their input claims, so the formats are read here, straight into text of a bounded size.

mod avro;
mod cache;
mod decoder;
mod frame;
mod input;
mod json;
mod protobuf;
mod schema;
#[cfg(test)]
mod tests;

pub use cache::{Answer, Cache, Fault};
pub use decoder::{Decoded, DecodedRecord, Decoder, Lookup, present};
pub use frame::{KEY_SCHEMA, SchemaId};
pub use schema::{Format, MAX_REFERENCES, MAX_SOURCE_BYTES, Schema, Source};

/// Why a schema or a record cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

/// What a message may have of a schema's own text.
const MAX_ERROR_BYTES: usize = 300;

fn fault<T>(why: impl Into<String>) -> Result<T> {
    let why = why.into();
    Err(Error(why[..why.floor_char_boundary(MAX_ERROR_BYTES)].into()))
}

//! What a registry has under an id, as text and compiled: [`Source`] and [`Schema`].

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::avro::Avro;
use crate::frame::Frame;
use crate::json::Json;
use crate::protobuf::Protobuf;
use crate::{Error, Result, fault};

/// Of a schema together with all that it refers to.
pub const MAX_SOURCE_BYTES: usize = 2 << 20;
pub const MAX_REFERENCES: usize = 200;
const MAX_COMPILED_BYTES: usize = 6 << 20;
/// What a type, a field or a symbol counts for, beside its name.
const DEFINITION_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "SchemaFormat")]
pub enum Format {
    Avro,
    Protobuf,
    Json,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Text {
        format: Format,
        /// Protobuf's may be a descriptor in base64.
        schema: String,
        /// All that it refers to, directly or not, in any order.
        references: Vec<String>,
    },
    /// The registry has it, but it is too large, or of another format.
    Unusable(String),
}

pub struct Schema {
    source: Source,
    compiled: Result<Compiled>,
    bytes: usize,
}

enum Compiled {
    Avro(Avro),
    Protobuf(Protobuf),
    Json,
}

/// What compiling has allocated so far.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    pub fn define(&mut self, name: &str) -> Result<String> {
        self.0 += DEFINITION_BYTES + name.len();
        if self.0 > MAX_COMPILED_BYTES { fault("it has too many types and fields") } else { Ok(name.into()) }
    }
}

impl Source {
    pub fn too_large() -> Source {
        Source::Unusable(format!("it has more than {MAX_SOURCE_BYTES} bytes or {MAX_REFERENCES} references"))
    }

    fn bytes(&self) -> usize {
        match self {
            Source::Text { schema, references, .. } => {
                references.iter().chain([schema]).map(String::len).sum()
            }
            Source::Unusable(why) => why.len(),
        }
    }
}

impl Schema {
    /// One that is not valid decodes nothing, and says why.
    pub fn compile(source: Source) -> Schema {
        let source = if source.bytes() > MAX_SOURCE_BYTES { Source::too_large() } else { source };
        let mut budget = Budget::default();
        let compiled = match &source {
            Source::Text { format, schema, references } => match format {
                Format::Avro => Avro::compile(schema, references, &mut budget).map(Compiled::Avro),
                Format::Protobuf => {
                    Protobuf::compile(schema, references, &mut budget).map(Compiled::Protobuf)
                }
                Format::Json => Ok(Compiled::Json),
            },
            Source::Unusable(why) => fault(why),
        };
        Schema { bytes: source.bytes() + compiled.as_ref().map_or(0, |_| budget.0), source, compiled }
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn format(&self) -> Option<Format> {
        if let Source::Text { format, .. } = self.source { Some(format) } else { None }
    }

    pub fn fault(&self) -> Option<&Error> {
        self.compiled.as_ref().err()
    }

    /// Roughly its memory.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// It adds what that took to `spent`. A JSON Schema's document is passed on unchecked.
    pub(crate) fn decode<'a>(&self, frame: Frame<'a>, spent: &mut usize) -> Result<Cow<'a, [u8]>> {
        let new = || Json::for_record_of(frame.payload.len());
        let mut json;
        let outcome = match &self.compiled {
            Ok(Compiled::Avro(avro)) => {
                json = new();
                avro.decode(frame.payload, &mut json)
            }
            Ok(Compiled::Protobuf(protobuf)) => {
                json = new();
                protobuf.decode(frame, &mut json)
            }
            Ok(Compiled::Json) => return Ok(frame.payload.into()),
            Err(why) => return fault(format!("its schema cannot be used: {why}")),
        };
        *spent = spent.saturating_add(json.spent());
        outcome.map(|()| json.into_text().into())
    }
}

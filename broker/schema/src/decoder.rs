//! Judging and showing records by the schemas that are at hand: [`Decoder`].

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tailrace_filter::{Filter, Reading, Record, Verdict, is_framed_json};

use crate::frame::Frame;
use crate::{Format, Schema, SchemaId};

/// A topic has few schemas at a time, so most records need no lookup.
const REMEMBERED: usize = 4;

#[derive(Clone)]
pub enum Lookup {
    Found(Arc<Schema>),
    /// The registry has none, so the bytes only look framed.
    Unknown,
    /// The registry must be asked.
    Lacking,
}

/// A key or a value as users are shown it. It has either `value` or `error`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decoded {
    /// Absent only with an error that kept the schema from being read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// Its id or GUID.
    pub schema: String,
    /// On one line, with numbers as exact as the record has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    #[serde(default, deserialize_with = "present")]
    pub value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Deserializes a field whose null differs from its absence.
pub fn present<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[derive(Clone, Debug, Default)]
pub struct DecodedRecord {
    pub decoded_key: Option<Decoded>,
    pub decoded_value: Option<Decoded>,
}

/// For one stretch of reading.
#[derive(Default)]
pub struct Decoder {
    recent: Vec<(SchemaId, Arc<Schema>)>,
    spent: usize,
}

/// What became of a key or a value.
enum Outcome<'a> {
    Plain,
    Json(Cow<'a, [u8]>),
    Undecodable,
    Unknown,
    Lacks(SchemaId),
}

impl Decoder {
    /// The bytes of text that it has made, which may be far more than it has read.
    pub fn spent(&self) -> usize {
        self.spent
    }

    /// It fails with a schema that is lacking, and only if the verdict may depend on that.
    pub fn judge(
        &mut self,
        filter: &Filter,
        record: &Record<'_>,
        mut look_up: impl FnMut(SchemaId) -> Lookup,
    ) -> Result<Verdict, SchemaId> {
        let frames = Frame::both(record, filter.reads());
        let verdict =
            filter.judge_as(record, frames.map(|it| it.map_or(Reading::Plain, |_| Reading::Sealed)));
        if verdict != Verdict::Unreadable || frames.iter().all(Option::is_none) {
            return Ok(verdict);
        }
        let mut outcome = |frame: Option<Frame<'_>>| frame.map(|it| self.schema(it.id, &mut look_up));
        let [key, value] = frames.map(&mut outcome);
        let parts = [(frames[0].zip(key), record.key), (frames[1].zip(value), record.value)];
        let outcomes = parts.map(|part| match part {
            (None, _) => Outcome::Plain,
            (Some((frame, Lookup::Found(schema))), _) => {
                schema.decode(frame, &mut self.spent).map_or(Outcome::Undecodable, Outcome::Json)
            }
            (Some((_, Lookup::Unknown)), Some(bytes)) if is_framed_json(bytes) => Outcome::Plain,
            (Some((_, Lookup::Unknown)), _) => Outcome::Unknown,
            (Some((frame, Lookup::Lacking)), _) => Outcome::Lacks(frame.id),
        });
        let judge = |unknown| {
            let readings = outcomes.each_ref().map(|outcome| match outcome {
                Outcome::Plain => Reading::Plain,
                Outcome::Json(json) => Reading::Json(json),
                Outcome::Unknown => unknown,
                Outcome::Undecodable | Outcome::Lacks(_) => Reading::Sealed,
            });
            filter.judge_as(record, readings)
        };
        match (judge(Reading::Sealed), &outcomes) {
            (Verdict::Unreadable, [Outcome::Lacks(id), _] | [_, Outcome::Lacks(id)]) => Err(*id),
            // They may be plain bytes. But they may have lost their schema, so only a match is believed.
            (Verdict::Unreadable, _) if judge(Reading::Plain) == Verdict::Match => Ok(Verdict::Match),
            (verdict, _) => Ok(verdict),
        }
    }

    /// Also names a schema that is lacking. The part that needs it has an error in place of its value.
    pub fn decode(
        &mut self,
        record: &Record<'_>,
        mut look_up: impl FnMut(SchemaId) -> Lookup,
    ) -> (DecodedRecord, Option<SchemaId>) {
        let mut lacking = None;
        let [decoded_key, decoded_value] = Frame::both(record, [true; 2]).map(|frame| {
            let frame = frame?;
            let (format, value) = match self.schema(frame.id, &mut look_up) {
                Lookup::Found(schema) => (schema.format(), self.shown(&schema, frame)),
                Lookup::Unknown => return None,
                Lookup::Lacking => {
                    lacking.get_or_insert(frame.id);
                    (None, Err("the schema registry has not given its schema".into()))
                }
            };
            let error = value.as_ref().err().cloned();
            Some(Decoded { format, schema: frame.id.to_string(), value: value.ok(), error })
        });
        (DecodedRecord { decoded_key, decoded_value }, lacking)
    }

    fn shown(&mut self, schema: &Schema, frame: Frame<'_>) -> Result<Box<RawValue>, String> {
        let json = schema.decode(frame, &mut self.spent).map_err(|why| why.0)?;
        let text = String::from_utf8_lossy(&json);
        let checked: &RawValue = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|why| format!("it is not JSON: {why}"))?;
        // In valid JSON, the ends of lines lie only between tokens.
        let line = checked.get().split(['\n', '\r']).map(str::trim_ascii).collect();
        RawValue::from_string(line).map_err(|why| why.to_string())
    }

    fn schema(&mut self, id: SchemaId, look_up: &mut impl FnMut(SchemaId) -> Lookup) -> Lookup {
        if let Some((_, schema)) = self.recent.iter().find(|(own, _)| *own == id) {
            return Lookup::Found(schema.clone());
        }
        let lookup = look_up(id);
        if let Lookup::Found(schema) = &lookup {
            self.recent.truncate(REMEMBERED - 1);
            self.recent.insert(0, (id, schema.clone()));
        }
        lookup
    }
}

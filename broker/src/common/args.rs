//! Parsers for the values that several commands take.

use clap::builder::RangedI64ValueParser;
use tailrace_rpc::admin::parse_duration;

use super::now_ms;

/// Parses a topic's name.
pub fn topic(name: &str) -> Result<String, tailrace_metadata::Refusal> {
    tailrace_metadata::check_topic_name(name).map(|()| name.into())
}

pub fn partition() -> RangedI64ValueParser<i32> {
    RangedI64ValueParser::new().range(0..=i32::MAX.into())
}

pub fn broker() -> RangedI64ValueParser<i32> {
    partition()
}

pub fn offset() -> RangedI64ValueParser<i64> {
    RangedI64ValueParser::new().range(0..)
}

/// Parses a length of time, as the moment that long ago.
pub fn ago(text: &str) -> Result<i64, String> {
    let length_ms = i64::try_from(parse_duration(text)?.as_millis()).unwrap_or(i64::MAX);
    Ok(now_ms().saturating_sub(length_ms).max(0))
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

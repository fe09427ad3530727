//! A view's condition on records, in a subset of SQL-92: [`Filter`]. `docs/views.md` has the language.

mod compile;
mod evaluate;
mod json;
mod number;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use regex::Regex;

#[derive(Debug)]
pub struct Filter {
    condition: Condition,
    wanted: json::Wanted,
}

/// What a filter sees of a record.
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp_ms: i64,
    /// The value of the last header of a name.
    pub header: &'a dyn Fn(&str) -> Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Match,
    NoMatch,
    /// It does not match, and might if its key, header or value could be read as the filter needs.
    Unreadable,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

#[derive(Debug)]
enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Compare(Operand, fn(Ordering) -> bool, Operand),
    Like(Operand, Regex),
    IsNull(Operand),
}

#[derive(Clone, Debug)]
enum Operand {
    Key,
    Timestamp,
    Header(String),
    Value,
    /// A path into the value's JSON.
    Field(Vec<String>),
    Text(String),
    Number(String),
    Boolean(bool),
}

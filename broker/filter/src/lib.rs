//! A view's condition on records, in a subset of SQL-92: [`Filter`]. `docs/views.md` has the language.

mod compile;
mod evaluate;
mod json;
mod number;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use regex::Regex;

pub use json::is_framed_json;

#[derive(Debug)]
pub struct Filter {
    condition: Condition,
    /// Of the key, and of the value.
    wanted: [json::Wanted; 2],
    reads: [bool; 2],
}

/// How a filter is to take a key or a value.
#[derive(Clone, Copy)]
pub enum Reading<'a> {
    Plain,
    /// As it was decoded by its schema.
    Json(&'a [u8]),
    /// It is there, and cannot be read.
    Sealed,
}

impl Filter {
    /// Whether it looks at the key, and at the value.
    pub fn reads(&self) -> [bool; 2] {
        self.reads
    }

    pub fn names_fields_of_key(&self) -> bool {
        !self.wanted[Part::Key as usize].is_empty()
    }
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

impl Condition {
    fn each_operand(&self, visit: &mut impl FnMut(&Operand)) {
        match self {
            Condition::All(parts) | Condition::Any(parts) => {
                parts.iter().for_each(|it| it.each_operand(visit))
            }
            Condition::Not(inner) => inner.each_operand(visit),
            Condition::Compare(left, _, right) => [left, right].into_iter().for_each(visit),
            Condition::Like(operand, _) | Condition::IsNull(operand) => visit(operand),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Key,
    Value,
}

#[derive(Clone, Debug)]
enum Operand {
    Timestamp,
    Header(String),
    /// With a path into its JSON, which is empty for the whole.
    Part(Part, Vec<String>),
    Text(String),
    Number(String),
    Boolean(bool),
}

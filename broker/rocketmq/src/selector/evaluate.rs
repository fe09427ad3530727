//! Whether a record meets a condition. As in SQL, a missing property makes most conditions unknown.

use std::cmp::Ordering;

use tailrace_log::batch::RecordView;

use super::{Expression, Holds, Literal};
use crate::headers;

#[derive(Clone, Copy, PartialEq)]
enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(&'a str),
}

/// `None` if a property cannot be read as the condition needs.
pub fn holds(condition: &Expression, record: &RecordView<'_>) -> Option<bool> {
    Some(truth(condition, record)? == Some(true))
}

pub fn order_of_literals(left: &Literal, right: &Literal) -> Option<Ordering> {
    order(left.into(), right.into())
}

impl<'a> From<&'a Literal> for Value<'a> {
    fn from(literal: &'a Literal) -> Value<'a> {
        match literal {
            Literal::Null => Value::Null,
            Literal::Boolean(truth) => Value::Boolean(*truth),
            Literal::Integer(number) => Value::Integer(*number),
            Literal::Float(number) => Value::Float(*number),
            Literal::Text(text) => Value::Text(text),
        }
    }
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Value::Null, Value::Boolean)
    }
}

/// The inner `None` is unknown. A property is text, and so never true by itself.
fn truth(condition: &Expression, record: &RecordView<'_>) -> Option<Option<bool>> {
    let value = value(condition, record)?;
    Some((value != Value::Null).then_some(value == Value::Boolean(true)))
}

fn value<'a>(expression: &'a Expression, record: &RecordView<'a>) -> Option<Value<'a>> {
    let of = |inner| value(inner, record);
    Some(match expression {
        Expression::Literal(literal) => literal.into(),
        Expression::Property(header) => match headers::find(record, header) {
            Some(bytes) => Value::Text(str::from_utf8(bytes).ok()?),
            None => Value::Null,
        },
        Expression::Negative(inner) => match of(inner)? {
            Value::Integer(number) => Value::Integer(number.wrapping_neg()),
            Value::Float(number) => Value::Float(-number),
            _ => Value::Null,
        },
        Expression::Not(inner) => truth(inner, record)?.map(|truth| !truth).into(),
        Expression::All(parts) => seek(parts.iter().map(|part| truth(part, record)), false)?.into(),
        Expression::Any(parts) => seek(parts.iter().map(|part| truth(part, record)), true)?.into(),
        Expression::IsNull(inner) => Value::Boolean(of(inner)? == Value::Null),
        Expression::Equal(sides) => match (of(&sides[0])?, of(&sides[1])?) {
            (left, Value::Null) => Value::Boolean(left == Value::Null),
            (Value::Null, _) => Value::Null,
            (Value::Text(left), Value::Text(right)) => Value::Boolean(left == right),
            (left, right) => Value::Boolean(order(left, right)?.is_eq()),
        },
        Expression::Order(sides, holds) => compare(of(&sides[0])?, of(&sides[1])?, *holds)?.into(),
        Expression::Between(all) => {
            let bounds: [(_, Holds); 2] = [(&all[1], Ordering::is_ge), (&all[2], Ordering::is_le)];
            let subject = of(&all[0])?;
            seek(bounds.into_iter().map(|(bound, holds)| compare(subject, of(bound)?, holds)), false)?.into()
        }
        Expression::In(subject, texts) => match of(subject)? {
            Value::Text(text) => Value::Boolean(texts.contains(text)),
            _ => Value::Null,
        },
        Expression::Search { subject, text, finds, is_negated } => Value::Boolean(match of(subject)? {
            Value::Text(subject) if !text.is_empty() => finds(subject, text) != *is_negated,
            _ => false,
        }),
    })
}

/// The first part that is `decisive` decides, and those after it are not looked at.
fn seek(parts: impl Iterator<Item = Option<Option<bool>>>, decisive: bool) -> Option<Option<bool>> {
    let mut all = Some(!decisive);
    for part in parts {
        match part? {
            Some(truth) if truth == decisive => return Some(Some(decisive)),
            truth => all = all.and(truth),
        }
    }
    Some(all)
}

fn compare(left: Value<'_>, right: Value<'_>, holds: Holds) -> Option<Option<bool>> {
    match (left, right) {
        (Value::Null, _) | (_, Value::Null) => Some(None),
        _ => Some(Some(holds(order(left, right)?))),
    }
}

/// Text is read as what it is compared with, so against 3 it must be a whole number of 32 bits, and against 3.0 not.
fn order(left: Value<'_>, right: Value<'_>) -> Option<Ordering> {
    let float = |text: &str| text.trim().parse().ok().map(Value::Float);
    match (left, right) {
        (Value::Integer(left), Value::Integer(right)) => Some(left.cmp(&right)),
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(&right),
        (Value::Integer(left), Value::Float(_)) => order(Value::Float(left as f64), right),
        (Value::Boolean(left), Value::Boolean(right)) => Some(left.cmp(&right)),
        (Value::Text(left), Value::Text(right)) => order(float(left)?, float(right)?),
        (Value::Text(text), Value::Float(_)) => order(float(text)?, right),
        (Value::Text(text), Value::Integer(right)) => match i32::try_from(right) {
            Ok(right) => Some(text.parse::<i32>().ok()?.cmp(&right)),
            Err(_) => Some(text.parse::<i64>().ok()?.cmp(&right)),
        },
        (Value::Text(text), Value::Boolean(right)) => Some(text.eq_ignore_ascii_case("true").cmp(&right)),
        (Value::Float(_), Value::Integer(_)) | (Value::Integer(_) | Value::Float(_), Value::Text(_)) => {
            order(right, left).map(Ordering::reverse)
        }
        _ => None,
    }
}

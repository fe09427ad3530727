//! Whether a record matches. As in SQL, a condition may be unknown.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Ordering;

use crate::json::{self, Content, Found, Wanted, unframed};
use crate::number::Number;
use crate::{Condition, Filter, Operand, Part, Reading, Record, Verdict};

#[derive(Clone, Copy)]
enum Datum<'a> {
    Null,
    /// It cannot be read, so not even whether it is null is known.
    Unreadable,
    /// It is there, and compares with nothing.
    Opaque,
    /// Likewise, since it is not what it should be.
    Malformed,
    Text(&'a str),
    Number(Number<'a>),
    Boolean(bool),
}

struct Subject<'a, 'r> {
    record: &'a Record<'r>,
    parts: [Bytes<'a>; 2],
    timestamp: OnceCell<String>,
}

/// The key or the value.
struct Bytes<'a> {
    stored: Option<&'a [u8]>,
    reading: Reading<'a>,
    wanted: &'a Wanted,
    json: OnceCell<Option<Found<'a>>>,
    unquoted: OnceCell<Option<Cow<'a, str>>>,
}

/// In the order in which AND takes the least, and OR the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    False,
    Unknown,
    True,
}

/// The least and the most that a condition could be, if all could be read.
#[derive(Clone, Copy, PartialEq)]
struct Answer(Truth, Truth);

const EITHER: Answer = Answer(Truth::False, Truth::True);

impl Answer {
    fn of(holds: Option<bool>) -> Answer {
        let truth = holds.map_or(Truth::Unknown, |holds| if holds { Truth::True } else { Truth::False });
        Answer(truth, truth)
    }

    fn negated(self) -> Answer {
        let not = |truth| [Truth::True, Truth::Unknown, Truth::False][truth as usize];
        Answer(not(self.1), not(self.0))
    }
}

impl Filter {
    pub fn judge(&self, record: &Record<'_>) -> Verdict {
        self.judge_as(record, [Reading::Plain; 2])
    }

    /// With its key and its value read in these ways.
    pub fn judge_as(&self, record: &Record<'_>, readings: [Reading<'_>; 2]) -> Verdict {
        let part = |stored, part: Part| Bytes {
            stored,
            reading: readings[part as usize],
            wanted: &self.wanted[part as usize],
            json: OnceCell::new(),
            unquoted: OnceCell::new(),
        };
        let parts = [part(record.key, Part::Key), part(record.value, Part::Value)];
        let subject = Subject { record, parts, timestamp: OnceCell::new() };
        match subject.test(&self.condition) {
            Answer(Truth::True, _) => Verdict::Match,
            Answer(_, Truth::True) => Verdict::Unreadable,
            _ => Verdict::NoMatch,
        }
    }
}

impl Subject<'_, '_> {
    fn test(&self, condition: &Condition) -> Answer {
        use Datum::{Malformed, Null, Unreadable};
        match condition {
            Condition::All(parts) => self.seek(parts, false, Truth::min),
            Condition::Any(parts) => self.seek(parts, true, Truth::max),
            Condition::Not(inner) => self.test(inner).negated(),
            Condition::Compare(left, holds, right) => match (self.read(left), self.read(right)) {
                (Null, _) | (_, Null) => Answer::of(None),
                (Unreadable | Malformed, _) | (_, Unreadable | Malformed) => EITHER,
                (left, right) => Answer::of(compare(left, right).map(holds)),
            },
            Condition::Like(operand, pattern) => match self.read(operand) {
                Datum::Text(text) => Answer::of(Some(pattern.is_match(text))),
                Unreadable | Malformed => EITHER,
                _ => Answer::of(None),
            },
            Condition::IsNull(operand) => match self.read(operand) {
                Unreadable => EITHER,
                datum => Answer::of(Some(matches!(datum, Null))),
            },
        }
    }

    /// One part that is `decisive` decides.
    fn seek(&self, parts: &[Condition], decisive: bool, join: fn(Truth, Truth) -> Truth) -> Answer {
        let mut all = Answer::of(Some(!decisive));
        for part in parts {
            let Answer(least, most) = self.test(part);
            all = Answer(join(all.0, least), join(all.1, most));
            if all == Answer::of(Some(decisive)) {
                break;
            }
        }
        all
    }

    fn read<'s>(&'s self, operand: &'s Operand) -> Datum<'s> {
        match operand {
            Operand::Part(part, path) if path.is_empty() => self.parts[*part as usize].whole(*part),
            Operand::Part(part, path) => self.parts[*part as usize].field(path),
            Operand::Header(name) => (self.record.header)(name).map_or(Datum::Null, text),
            Operand::Timestamp => number(self.timestamp.get_or_init(|| self.record.timestamp_ms.to_string())),
            Operand::Text(text) => Datum::Text(text),
            Operand::Number(text) => number(text),
            Operand::Boolean(truth) => Datum::Boolean(*truth),
        }
    }
}

impl Bytes<'_> {
    fn whole(&self, part: Part) -> Datum<'_> {
        match (self.stored, self.reading, part) {
            (None, ..) => Datum::Null,
            (Some(key), Reading::Plain, Part::Key) => text(key),
            (Some(value), Reading::Plain, Part::Value) => text(unframed(value)),
            (_, Reading::Json(quoted @ [b'"', ..]), _) => self
                .unquoted
                .get_or_init(|| json::text(quoted))
                .as_deref()
                .map_or(Datum::Malformed, Datum::Text),
            (_, Reading::Json(document), _) => text(document),
            (_, Reading::Sealed, _) => Datum::Malformed,
        }
    }

    fn field(&self, path: &[String]) -> Datum<'_> {
        let value = match (self.stored, self.reading) {
            (None, _) => return Datum::Null,
            (Some(value), Reading::Plain) | (_, Reading::Json(value)) => value,
            (_, Reading::Sealed) => return Datum::Unreadable,
        };
        let Some(json) = self.json.get_or_init(|| self.wanted.parse(value)) else { return Datum::Unreadable };
        match path.iter().try_fold(json, |object, name| object.fields.get(&**name)).map(|it| &it.content) {
            None | Some(Content::Word(b"null")) => Datum::Null,
            Some(Content::Word(b"true")) => Datum::Boolean(true),
            Some(Content::Word(b"false")) => Datum::Boolean(false),
            Some(Content::Word(word)) => str::from_utf8(word).map_or(Datum::Malformed, number),
            Some(Content::Text(text)) => Datum::Text(text),
            Some(Content::Nested) => Datum::Opaque,
            Some(Content::Malformed) => Datum::Malformed,
        }
    }
}

fn text(bytes: &[u8]) -> Datum<'_> {
    str::from_utf8(bytes).map_or(Datum::Malformed, Datum::Text)
}

fn number(text: &str) -> Datum<'_> {
    Number::parse(text).map_or(Datum::Malformed, Datum::Number)
}

/// Headers are text, so text takes the type of what it is compared with.
fn compare(left: Datum<'_>, right: Datum<'_>) -> Option<Ordering> {
    match (left, right) {
        (Datum::Text(a), Datum::Text(b)) => Some(a.cmp(b)),
        (Datum::Number(a), Datum::Number(b)) => a.compare(b),
        (Datum::Boolean(a), Datum::Boolean(b)) => Some(a.cmp(&b)),
        (Datum::Text(a), Datum::Number(b)) => Number::parse(a)?.compare(b),
        (Datum::Text(a), Datum::Boolean(b)) => Some(a.to_ascii_lowercase().parse::<bool>().ok()?.cmp(&b)),
        (Datum::Number(_) | Datum::Boolean(_), Datum::Text(_)) => compare(right, left).map(Ordering::reverse),
        _ => None,
    }
}

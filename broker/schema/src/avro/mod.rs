//! Avro's binary encoding, read by the writer's schema: [`Avro`].

mod compile;

use crate::input::Input;
use crate::json::{ARRAY, Json, OBJECT, since_1970};
use crate::{Result, fault};

const SECONDS_PER_DAY: i64 = 86_400;

pub struct Avro {
    /// They refer to each other by their places here, since a type may contain itself.
    types: Vec<Type>,
    root: usize,
}

#[derive(Clone)]
enum Type {
    Null,
    Boolean,
    Integer(Meaning),
    Float,
    Double,
    String,
    /// With the size of a `fixed`.
    Bytes(Option<u64>, Content),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<(String, usize)>),
    /// Another name for a record, an enum or a `fixed`.
    Alias(usize),
    Undefined,
}

/// An integer's logical type. Times count units of so many decimal places of a second.
#[derive(Clone, Copy)]
enum Meaning {
    Number,
    Date,
    Time(usize),
    Timestamp(usize),
    LocalTimestamp(usize),
}

/// The logical type of bytes.
#[derive(Clone, Copy)]
enum Content {
    Opaque,
    Decimal { scale: i64 },
    BigDecimal,
    Uuid,
    Duration,
}

impl Avro {
    /// Bytes after the value are passed over, as Avro's own readers do.
    pub fn decode(&self, payload: &[u8], json: &mut Json) -> Result<()> {
        match self.types[self.root] {
            // Confluent's serializers write these without their length.
            Type::Bytes(None, Content::Opaque) => json.bytes(payload),
            _ => self.value(self.root, &mut Input(payload), json),
        }
    }

    /// Each value writes something, so the bound on the text is one on the work too, whatever counts are claimed.
    fn value(&self, place: usize, input: &mut Input<'_>, json: &mut Json) -> Result<()> {
        match &self.types[place] {
            Type::Null | Type::Undefined => json.raw("null"),
            Type::Boolean => json.value(input.array()? != [0]),
            Type::Integer(meaning) => meaning.write(input.signed()?, json),
            Type::Float => json.float(f32::from_le_bytes(input.array()?)),
            Type::Double => json.float(f64::from_le_bytes(input.array()?)),
            Type::String => json.string(sized(input)?),
            Type::Bytes(None, content) => content.write(sized(input)?, json),
            Type::Bytes(Some(size), content) => content.write(input.take(*size)?, json),
            Type::Enum(symbols) => json.value(chosen(symbols, input)?),
            Type::Union(branches) => self.value(*chosen(branches, input)?, input, json),
            Type::Alias(other) => self.value(*other, input, json),
            Type::Array(items) => json.nested(ARRAY, |json| {
                each_item(input, |input| json.item().and_then(|()| self.value(*items, input, json)))
            }),
            Type::Map(values) => json.nested(OBJECT, |json| {
                each_item(input, |input| {
                    json.name(&String::from_utf8_lossy(sized(input)?))?;
                    self.value(*values, input, json)
                })
            }),
            Type::Record(fields) => json.nested(OBJECT, |json| {
                fields.iter().try_for_each(|(name, place)| {
                    json.name(name)?;
                    self.value(*place, input, json)
                })
            }),
        }
    }
}

fn sized<'a>(input: &mut Input<'a>) -> Result<&'a [u8]> {
    let length = input.signed()?;
    input.take(length)
}

fn chosen<'a, T>(choices: &'a [T], input: &mut Input<'_>) -> Result<&'a T> {
    let index = input.signed()?;
    let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
    choice.map_or_else(|| fault(format!("it takes choice {index} of a union or an enum that lacks it")), Ok)
}

fn each_item<'a>(input: &mut Input<'a>, mut read: impl FnMut(&mut Input<'a>) -> Result<()>) -> Result<()> {
    loop {
        let count = input.signed()?;
        match count {
            0 => return Ok(()),
            // The block's size follows, for readers that skip it.
            ..0 => _ = input.signed()?,
            _ => {}
        }
        (0..count.unsigned_abs()).try_for_each(|_| read(input))?;
    }
}

impl Meaning {
    /// One that no calendar has stays a number.
    fn write(self, number: i64, json: &mut Json) -> Result<()> {
        let time = |places: usize| {
            let per_second = 10_i64.pow(places as u32);
            since_1970(number / per_second, number % per_second * (1_000_000_000 / per_second))
        };
        let text = match self {
            Meaning::Number => None,
            Meaning::Date => {
                since_1970(number.saturating_mul(SECONDS_PER_DAY), 0).map(|it| it.date().to_string())
            }
            Meaning::Time(places) => time(places)
                .filter(|it| it.date() == jiff::civil::date(1970, 1, 1))
                .map(|it| format!("{:.places$}", it.time())),
            Meaning::Timestamp(places) => time(places).map(|it| format!("{it:.places$}Z")),
            Meaning::LocalTimestamp(places) => time(places).map(|it| format!("{it:.places$}")),
        };
        match text {
            Some(text) => json.quoted(text),
            None => json.value(number),
        }
    }
}

impl Content {
    fn write(self, bytes: &[u8], json: &mut Json) -> Result<()> {
        let mut input = Input(bytes);
        match self {
            Content::Opaque => json.bytes(bytes),
            Content::Decimal { scale } => json.decimal(bytes, scale),
            Content::BigDecimal => json.decimal(sized(&mut input)?, input.signed()?),
            Content::Uuid => json.quoted(uuid::Uuid::from_bytes(input.array()?)),
            Content::Duration => json.nested(OBJECT, |json| {
                ["months", "days", "milliseconds"].into_iter().try_for_each(|name| {
                    json.name(name)?;
                    json.value(u32::from_le_bytes(input.array()?))
                })
            }),
        }
    }
}

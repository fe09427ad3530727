//! From a record to JSON, with the fields' own names, and the defaults that proto3 leaves off the wire.

use std::collections::BTreeMap;

use super::well_known::Form;
use super::wire::{Wire, each_field};
use super::{Field, Kind, MAX_NESTING, Message, Protobuf};
use crate::frame::Frame;
use crate::input::{Input, zigzag};
use crate::json::{ARRAY, Json, OBJECT, since_1970};
use crate::{Result, fault};

/// A value on the wire, with its field's place in the message.
type Entry<'a> = (usize, Wire<'a>);

impl Protobuf {
    pub fn decode(&self, frame: Frame<'_>, json: &mut Json) -> Result<()> {
        let mut payload = Input(frame.payload);
        let message = match frame.indexes {
            Some(indexes) => self.indexed(&mut Input(indexes))?,
            None => self.indexed(&mut payload)?,
        };
        self.message(message, &[(0, Wire::Bytes(payload.0))], json)
    }

    /// The message that a record's indexes name. None at all stand for the first.
    fn indexed(&self, input: &mut Input<'_>) -> Result<&Message> {
        let found = match input.signed()? {
            0 => self.nth(&self.top, 0),
            count if (1..=MAX_NESTING as i64).contains(&count) => {
                let mut found = self.nth(&self.top, input.signed()?);
                for _ in 1..count {
                    let index = input.signed()?;
                    found = found.and_then(|outer| self.nth(&outer.nested, index));
                }
                found
            }
            _ => None,
        };
        found.map_or_else(|| fault("its message indexes name no message of its schema"), Ok)
    }

    /// Serializers differ in whether they count maps' entries. The way that fits the schema's form comes first.
    fn nth(&self, places: &[usize], index: i64) -> Option<&Message> {
        let (all, index) = (places.iter().map(|place| &self.messages[*place]), usize::try_from(index).ok()?);
        let is_record = |message: &&Message| message.form != Form::MapEntry;
        (all.clone().filter(|message| !message.is_implied).nth(index).filter(is_record))
            .or_else(|| all.clone().nth(index).filter(is_record))
            .or_else(|| all.clone().filter(is_record).nth(index))
    }

    /// A message that comes in several parts is their merger.
    fn message(&self, message: &Message, parts: &[Entry<'_>], json: &mut Json) -> Result<()> {
        if matches!(message.form, Form::Timestamp | Form::Duration | Form::Decimal) {
            return well_known(message.form, parts, json);
        }
        let entries = entries(message, parts, json)?;
        let mut shown = message.fields.iter().enumerate().filter_map(|(place, field)| {
            let own = entries_of(&entries, place);
            let has_presence = field.has_presence == Some(true)
                || field.oneof.is_some()
                || matches!(field.kind, Kind::Message(_) | Kind::Unknown);
            (field.is_repeated || !has_presence || !own.is_empty()).then_some((field, own))
        });
        match message.form {
            Form::Transparent | Form::Value => match shown.next() {
                Some((field, own)) if message.form == Form::Transparent || field.number != 1 => {
                    json.deeper(|json| self.field(field, own, json))
                }
                _ => json.raw("null"),
            },
            _ => json.nested(OBJECT, |json| {
                shown.try_for_each(|(field, own)| {
                    json.name(&field.name)?;
                    self.field(field, own, json)
                })
            }),
        }
    }

    fn field(&self, field: &Field, own: &[Entry<'_>], json: &mut Json) -> Result<()> {
        match field.kind {
            Kind::Message(place) if field.is_repeated && self.messages[place].form == Form::MapEntry => {
                let each = |json: &mut Json, it| self.map_entry(&self.messages[place], it, json);
                json.nested(OBJECT, |json| own.chunks(1).try_for_each(|it| each(json, it)))
            }
            kind if field.is_repeated => {
                json.nested(ARRAY, |json| own.iter().try_for_each(|entry| self.items(kind, *entry, json)))
            }
            kind => self.value(kind, own, json),
        }
    }

    /// One, or as many as are packed.
    fn items(&self, kind: Kind, (place, wire): Entry<'_>, json: &mut Json) -> Result<()> {
        let mut item = |wire| json.item().and_then(|()| self.value(kind, &[(place, wire)], json));
        let Some(packed) = wire_type(kind).filter(|own| *own != wire.wire_type()) else { return item(wire) };
        let mut input = Input(wire.bytes());
        while !input.0.is_empty() {
            item(Wire::read(packed, &mut input)?)?;
        }
        Ok(())
    }

    fn map_entry(&self, entry: &Message, parts: &[Entry<'_>], json: &mut Json) -> Result<()> {
        let [key, value] = &entry.fields[..] else { return fault("a map's entry has not two fields") };
        let entries = entries(entry, parts, json)?;
        let own = entries_of(&entries, 0);
        json.item()?;
        match key.kind {
            Kind::String => self.value(key.kind, own, json)?,
            Kind::Bytes | Kind::Double | Kind::Float | Kind::Enum(_) | Kind::Message(_) | Kind::Unknown => {
                return fault("a map's key is of a type that no key can have");
            }
            number => json.nested(["\""; 2], |json| self.value(number, own, json))?,
        }
        json.raw(":")?;
        self.value(value.kind, entries_of(&entries, 1), json)
    }

    /// The last of a scalar's values counts, and with none its default.
    fn value(&self, kind: Kind, own: &[Entry<'_>], json: &mut Json) -> Result<()> {
        let wire = own.last().map_or(Wire::Varint(0), |(_, wire)| *wire);
        let number = wire.number();
        match kind {
            Kind::Message(place) => self.message(&self.messages[place], own, json),
            Kind::Enum(place) => match self.enums[place].get(&(number as i32)) {
                Some(symbol) => json.value(symbol),
                None => json.value(number as i32),
            },
            Kind::Double => json.float(f64::from_bits(number)),
            Kind::Float => json.float(f32::from_bits(number as u32)),
            Kind::Int32 | Kind::Sfixed32 => json.value(number as i32),
            Kind::Int64 | Kind::Sfixed64 => json.value(number as i64),
            Kind::Uint32 | Kind::Fixed32 => json.value(number as u32),
            Kind::Uint64 | Kind::Fixed64 => json.value(number),
            Kind::Sint32 => json.value(zigzag((number as u32).into())),
            Kind::Sint64 => json.value(zigzag(number)),
            Kind::Bool => json.value(number != 0),
            Kind::String => json.string(wire.bytes()),
            Kind::Bytes => json.bytes(wire.bytes()),
            Kind::Unknown if matches!(wire, Wire::Bytes(_)) => json.bytes(wire.bytes()),
            Kind::Unknown => json.value(number as i64),
        }
    }
}

/// By field, and for each in the wire's order. It leaves out what the schema does not know, and what a later
/// field of a oneof has replaced.
fn entries<'a>(message: &Message, parts: &[Entry<'a>], json: &mut Json) -> Result<Vec<Entry<'a>>> {
    let (mut entries, mut chosen) = (Vec::new(), BTreeMap::new());
    json.spend(message.fields.len())?;
    for (_, part) in parts {
        each_field(part.bytes(), |number, wire| {
            let Some(&place) = message.by_number.get(&number) else { return Ok(()) };
            let Field { kind, is_repeated, oneof, .. } = message.fields[place];
            let is_packed = is_repeated && matches!(wire, Wire::Bytes(_));
            if is_packed || wire_type(kind).is_none_or(|own| own == wire.wire_type()) {
                json.spend(size_of::<Entry<'_>>())?;
                chosen.extend(oneof.map(|oneof| (oneof, place)));
                entries.push((place, wire));
            }
            Ok(())
        })?;
    }
    entries.retain(|(place, _)| message.fields[*place].oneof.is_none_or(|it| chosen.get(&it) == Some(place)));
    entries.sort_by_key(|(place, _)| *place);
    Ok(entries)
}

fn entries_of<'e, 'a>(entries: &'e [Entry<'a>], place: usize) -> &'e [Entry<'a>] {
    let later = &entries[entries.partition_point(|it| it.0 < place)..];
    &later[..later.partition_point(|it| it.0 == place)]
}

fn wire_type(kind: Kind) -> Option<u64> {
    let example = match kind {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => Wire::Fixed64(0),
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => Wire::Fixed32(0),
        Kind::String | Kind::Bytes | Kind::Message(_) => Wire::Bytes(&[]),
        Kind::Unknown => return None,
        _ => Wire::Varint(0),
    };
    Some(example.wire_type())
}

fn well_known(form: Form, parts: &[Entry<'_>], json: &mut Json) -> Result<()> {
    let mut fields = [Wire::Varint(0); 4];
    for (_, part) in parts {
        each_field(part.bytes(), |number, wire| {
            fields.get_mut(number as usize).into_iter().for_each(|field| *field = wire);
            Ok(())
        })?;
    }
    let (seconds, nanos) = (fields[1].number() as i64, i64::from(fields[2].number() as i32));
    // Protobuf's own JSON has 0, 3, 6 or 9 places.
    let places = [0, 3, 6].into_iter().find(|it| nanos % 10_i64.pow(9 - *it as u32) == 0).unwrap_or(9);
    match (form, since_1970(seconds, nanos)) {
        (Form::Decimal, _) => json.decimal(fields[1].bytes(), (fields[3].number() as i32).into()),
        (Form::Timestamp, Some(time)) => json.quoted(format_args!("{time:.places$}Z")),
        (Form::Timestamp, None) => json.value(seconds),
        _ => {
            let (sign, fraction) =
                (if seconds < 0 || nanos < 0 { "-" } else { "" }, format!(".{:09}", nanos.abs()));
            let fraction = &fraction[..places + usize::from(places > 0)];
            json.quoted(format_args!("{sign}{}{fraction}s", seconds.unsigned_abs()))
        }
    }
}

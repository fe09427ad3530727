//! Reading a `FileDescriptorProto`. The numbers are those of `google/protobuf/descriptor.proto`.

use super::wire::{Wire, each_field};
use super::{Declared, Field, File, Kind, SCALARS, Symbols, inside};
use crate::Result;
use crate::schema::Budget;

const LABEL_REPEATED: u64 = 3;
const PRESENCE_IMPLICIT: u64 = 2;

pub fn file(bytes: &[u8], budget: &mut Budget) -> Result<File> {
    let mut file = File::default();
    each_field(bytes, |number, wire| {
        match number {
            2 => file.root.name = name(wire, budget)?,
            4 => file.root.messages.push(message(wire, 1, budget)?),
            5 => file.root.enums.push(enumeration(wire, budget)?),
            8 => file.is_presence_implicit |= option(wire, &[50, 1])? == Some(PRESENCE_IMPLICIT),
            12 => file.is_presence_implicit |= wire.bytes() == b"proto3",
            _ => {}
        }
        Ok(())
    })?;
    Ok(file)
}

fn message(descriptor: Wire<'_>, depth: usize, budget: &mut Budget) -> Result<Declared> {
    let mut declared = Declared { name: budget.define("")?, ..Declared::default() };
    each_field(descriptor.bytes(), |number, wire| {
        match number {
            1 => declared.name = name(wire, budget)?,
            2 => declared.fields.push(field(wire, budget)?),
            3 => declared.messages.push(message(wire, inside(depth)?, budget)?),
            4 => declared.enums.push(enumeration(wire, budget)?),
            7 => declared.is_map_entry = option(wire, &[7])? == Some(1),
            _ => {}
        }
        Ok(())
    })?;
    Ok(declared)
}

fn field(descriptor: Wire<'_>, budget: &mut Budget) -> Result<Field> {
    let (mut field, mut own_name) = (Field::default(), Wire::Bytes(&[]));
    each_field(descriptor.bytes(), |number, wire| {
        match number {
            1 => own_name = wire,
            3 => field.number = wire.number() as u32,
            4 => field.is_repeated = wire.number() == LABEL_REPEATED,
            5 => {
                field.kind = SCALARS.iter().find(|it| it.2 == wire.number()).map_or(Kind::Unknown, |it| it.0)
            }
            6 => field.type_name = name(wire, budget)?,
            8 => field.has_presence = option(wire, &[21, 1])?.map(|it| it != PRESENCE_IMPLICIT),
            // proto3's `optional` is a oneof of one field.
            9 => field.oneof = Some(wire.number() as usize),
            _ => {}
        }
        Ok(())
    })?;
    Ok(Field { name: name(own_name, budget)?, ..field })
}

fn enumeration(descriptor: Wire<'_>, budget: &mut Budget) -> Result<(String, Symbols)> {
    let mut symbols = Symbols::new();
    each_field(descriptor.bytes(), |number, value| {
        if number == 2 {
            let symbol = name(last(value, 1)?.unwrap_or(Wire::Bytes(&[])), budget)?;
            symbols.entry(option(value, &[2])?.unwrap_or(0) as i32).or_insert(symbol);
        }
        Ok(())
    })?;
    Ok((name(last(descriptor, 1)?.unwrap_or(Wire::Bytes(&[])), budget)?, symbols))
}

fn name(wire: Wire<'_>, budget: &mut Budget) -> Result<String> {
    budget.define(&String::from_utf8_lossy(wire.bytes()))
}

/// The number at the end of a path of fields.
fn option(message: Wire<'_>, path: &[u32]) -> Result<Option<u64>> {
    let step = |at: Option<_>, number: &u32| at.map_or(Ok(None), |at| last(at, *number));
    Ok(path.iter().try_fold(Some(message), step)?.map(Wire::number))
}

fn last(message: Wire<'_>, wanted: u32) -> Result<Option<Wire<'_>>> {
    let mut found = None;
    each_field(message.bytes(), |number, wire| {
        found = if number == wanted { Some(wire) } else { found };
        Ok(())
    })?;
    Ok(found)
}

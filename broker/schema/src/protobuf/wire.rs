//! Protobuf's encoding, without a schema: [`Wire`].

use crate::input::Input;
use crate::json::MAX_DEPTH;
use crate::{Result, fault};

const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;

#[derive(Clone, Copy)]
pub enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    /// Also what a group holds.
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    pub fn read(wire_type: u64, input: &mut Input<'a>) -> Result<Wire<'a>> {
        Ok(match wire_type {
            0 => Wire::Varint(input.varint()?),
            1 => Wire::Fixed64(u64::from_le_bytes(input.array()?)),
            2 => Wire::Bytes(input.varint().and_then(|length| input.take(length))?),
            5 => Wire::Fixed32(u32::from_le_bytes(input.array()?)),
            _ => return fault(format!("it has the wire type {wire_type} where none belongs")),
        })
    }

    pub fn wire_type(self) -> u64 {
        match self {
            Wire::Varint(_) => 0,
            Wire::Fixed64(_) => 1,
            Wire::Bytes(_) => 2,
            Wire::Fixed32(_) => 5,
        }
    }

    pub fn number(self) -> u64 {
        match self {
            Wire::Varint(number) | Wire::Fixed64(number) => number,
            Wire::Fixed32(number) => number.into(),
            Wire::Bytes(_) => 0,
        }
    }

    pub fn bytes(self) -> &'a [u8] {
        if let Wire::Bytes(bytes) = self { bytes } else { &[] }
    }
}

/// Visits a message's fields with their numbers.
pub fn each_field<'a>(message: &'a [u8], mut visit: impl FnMut(u32, Wire<'a>) -> Result<()>) -> Result<()> {
    let mut input = Input(message);
    while !input.0.is_empty() {
        let tag = input.varint()?;
        let Ok(number @ 1..) = u32::try_from(tag >> 3) else {
            return fault("it has a field without a number");
        };
        let wire = match tag & 7 {
            GROUP_START => Wire::Bytes(group(&mut input)?),
            wire_type => Wire::read(wire_type, &mut input)?,
        };
        visit(number, wire)?;
    }
    Ok(())
}

fn group<'a>(input: &mut Input<'a>) -> Result<&'a [u8]> {
    let (all, mut depth) = (input.0, 1);
    while depth <= MAX_DEPTH {
        let length = all.len() - input.0.len();
        match input.varint()? & 7 {
            GROUP_END if depth == 1 => return Ok(&all[..length]),
            GROUP_END => depth -= 1,
            GROUP_START => depth += 1,
            wire_type => _ = Wire::read(wire_type, input)?,
        }
    }
    fault("its groups are nested too deeply")
}

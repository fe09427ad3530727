//! The text that a record is decoded to, within its bounds: [`Json`].

use std::fmt::Display;
use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use num_bigint::BigInt;
use serde::Serialize;

use crate::{Result, fault};

/// Names and defaults take no bytes in a record, so a small one may still give much.
const LEAST_ROOM: usize = 256 << 10;
const ROOM_PER_BYTE: usize = 1024;
const MOST_ROOM: usize = 16 << 20;
/// As in Protobuf's own libraries.
pub const MAX_DEPTH: usize = 100;
/// 600 digits. Converting them takes quadratic time.
const MAX_DECIMAL_BYTES: usize = 256;
const MAX_WRITTEN_SCALE: i64 = 100;

pub struct Json {
    text: Vec<u8>,
    /// For the text, and for the work and memory that leave none.
    limit: usize,
    spent: usize,
    depth: usize,
}

impl Write for Json {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.spend(bytes.len()).map_err(|_| io::ErrorKind::OutOfMemory)?;
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Json {
    pub fn for_record_of(bytes: usize) -> Json {
        let limit = bytes.saturating_mul(ROOM_PER_BYTE).saturating_add(LEAST_ROOM).min(MOST_ROOM);
        Json { text: Vec::with_capacity(limit.min(bytes.saturating_mul(4))), limit, spent: 0, depth: 0 }
    }

    pub fn spent(&self) -> usize {
        self.spent.min(self.limit)
    }

    pub fn into_text(self) -> Vec<u8> {
        self.text
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.limit { self.too_large() } else { Ok(()) }
    }

    fn too_large(&self) -> Result<()> {
        fault(format!("decoded, it would take more than {} bytes", self.limit))
    }

    pub fn raw(&mut self, text: &str) -> Result<()> {
        self.spend(text.len())?;
        self.text.extend_from_slice(text.as_bytes());
        Ok(())
    }

    pub fn value(&mut self, value: impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut *self, &value).or_else(|_| self.too_large())
    }

    /// It must need no escapes.
    pub fn quoted(&mut self, text: impl Display) -> Result<()> {
        write!(self, "\"{text}\"").or_else(|_| self.too_large())
    }

    pub fn string(&mut self, bytes: &[u8]) -> Result<()> {
        self.value(&*String::from_utf8_lossy(bytes))
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.quoted(Base64Display::new(bytes, &BASE64_STANDARD))
    }

    pub fn float(&mut self, number: impl Serialize + Into<f64> + Copy) -> Result<()> {
        match number.into() {
            f64::INFINITY => self.quoted("Infinity"),
            f64::NEG_INFINITY => self.quoted("-Infinity"),
            wide if wide.is_nan() => self.quoted("NaN"),
            _ => self.value(number),
        }
    }

    /// From a big-endian two's complement, with every digit.
    pub fn decimal(&mut self, unscaled: &[u8], scale: i64) -> Result<()> {
        if unscaled.len() > MAX_DECIMAL_BYTES {
            return fault(format!("it has a decimal of more than {MAX_DECIMAL_BYTES} bytes"));
        }
        let number = BigInt::from_signed_bytes_be(unscaled).to_string();
        let (sign, digits) = number.split_at(number.starts_with('-').into());
        self.raw(&match scale {
            0 => format!("{sign}{digits}"),
            1..=MAX_WRITTEN_SCALE => {
                let digits = format!("{digits:0>width$}", width = scale as usize + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
                format!("{sign}{whole}.{fraction}")
            }
            _ => format!("{sign}{digits}e{}", scale.saturating_neg()),
        })
    }

    /// An object or an array.
    pub fn nested(
        &mut self,
        [open, close]: [&str; 2],
        fill: impl FnOnce(&mut Json) -> Result<()>,
    ) -> Result<()> {
        self.raw(open)?;
        self.deeper(fill)?;
        self.raw(close)
    }

    pub fn deeper(&mut self, fill: impl FnOnce(&mut Json) -> Result<()>) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return fault(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        fill(self)?;
        self.depth -= 1;
        Ok(())
    }

    /// Comes before each of an array's items.
    pub fn item(&mut self) -> Result<()> {
        if matches!(self.text.last(), Some(b'[' | b'{')) { Ok(()) } else { self.raw(",") }
    }

    /// Comes before each of an object's values.
    pub fn name(&mut self, name: &str) -> Result<()> {
        self.item()?;
        self.value(name)?;
        self.raw(":")
    }
}

pub const OBJECT: [&str; 2] = ["{", "}"];
pub const ARRAY: [&str; 2] = ["[", "]"];

/// `None` outside the years -9999 to 9999.
pub fn since_1970(seconds: i64, nanos: i64) -> Option<DateTime> {
    let time = SignedDuration::from_secs(seconds).checked_add(SignedDuration::from_nanos(nanos))?;
    date(1970, 1, 1).at(0, 0, 0, 0).checked_add(time).ok()
}

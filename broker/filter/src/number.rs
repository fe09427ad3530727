//! Numbers as they are written: [`Number`].

use std::cmp::Ordering;

/// Whole numbers compare exactly at any size, as ids must. Two fractions compare as the floats that most
/// programs mean by them.
#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    text: &'a str,
    is_negative: bool,
    /// The significant digits, before and after the written point.
    digits: [&'a str; 2],
    /// How many digits come before the real point.
    point: i64,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Number<'a>> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) || whole.len() + fraction.len() == 0 {
            return None;
        }
        let whole = whole.trim_start_matches('0');
        let after = if whole.is_empty() { fraction.trim_start_matches('0') } else { fraction };
        let point = whole.len() as i64 - (fraction.len() - after.len()) as i64;
        let after = after.trim_end_matches('0');
        Some(Number {
            text,
            is_negative: text.starts_with('-'),
            digits: [if after.is_empty() { whole.trim_end_matches('0') } else { whole }, after],
            point: point.saturating_add(exponent.parse().ok()?),
        })
    }

    pub fn compare(self, other: Number<'_>) -> Option<Ordering> {
        if !self.is_whole() && !other.is_whole() {
            return self.text.parse::<f64>().ok()?.partial_cmp(&other.text.parse().ok()?);
        }
        let size = self.point.cmp(&other.point).then_with(|| self.each_digit().cmp(other.each_digit()));
        Some(self.sign().cmp(&other.sign()).then(match self.sign() {
            0 => Ordering::Equal,
            1 => size,
            _ => size.reverse(),
        }))
    }

    fn each_digit(self) -> impl Iterator<Item = u8> {
        self.digits.into_iter().flat_map(str::bytes)
    }

    fn sign(self) -> i8 {
        match (self.digits, self.is_negative) {
            (["", ""], _) => 0,
            (_, true) => -1,
            (_, false) => 1,
        }
    }

    fn is_whole(self) -> bool {
        self.sign() == 0 || (self.digits[0].len() + self.digits[1].len()) as i64 <= self.point
    }
}

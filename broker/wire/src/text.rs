//! Strings that are not UTF-8: [`lossy`].

use std::borrow::Cow;

const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// Reads a request's string as Kafka does, with U+FFFD for what is not UTF-8. That can triple its size,
/// so it is then cut to what a reply and a record can hold.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    // Repairing never shortens, and a character that this cuts in two lies past the end.
    let read = &bytes[..bytes.len().min(MAX_STRING_BYTES + 3)];
    let mut repaired = String::from_utf8_lossy(read).into_owned();
    repaired.truncate(repaired.floor_char_boundary(MAX_STRING_BYTES));
    Cow::Owned(repaired)
}

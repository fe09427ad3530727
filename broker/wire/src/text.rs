//! Strings that are not UTF-8: [`lossy`].

use std::borrow::Cow;

const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// Reads a request's string as Kafka does, with U+FFFD for what is not UTF-8. That can triple its size,
/// so it is then cut to what a reply and a record can hold.
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    let mut text = String::from_utf8_lossy(bytes);
    if let Cow::Owned(mended) = &mut text {
        mended.truncate(mended.floor_char_boundary(MAX_STRING_BYTES));
    }
    text
}

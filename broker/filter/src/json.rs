//! Finding the fields of a key's or a value's JSON that a filter names: [`Wanted`].
//!
//! Only those are decoded. Of the others it finds just where they end, so that nothing in them matters: not
//! half a surrogate pair, Python's `NaN`, a stray byte, or their depth or size. No JSON parser offers that.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, Visitor};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A tree of names.
#[derive(Debug, Default)]
pub struct Wanted(BTreeMap<String, Wanted>);

/// A field that is wanted, and those inside it that are.
#[derive(Default)]
pub struct Found<'a> {
    pub content: Content<'a>,
    pub fields: BTreeMap<&'a str, Found<'a>>,
}

#[derive(Default)]
pub enum Content<'a> {
    /// An object or an array.
    #[default]
    Nested,
    Text(Cow<'a, str>),
    /// A number, `true`, `false` or `null`, if it is valid.
    Word(&'a [u8]),
    Malformed,
}

/// Confluent's serializers put a zero and a schema's id before the document.
pub fn unframed(value: &[u8]) -> &[u8] {
    match value {
        [0, _, _, _, _, document @ ..] if document.trim_ascii_start().starts_with(b"{") => document,
        _ => value,
    }
}

/// Whether a filter reads it as JSON even without its schema.
pub fn is_framed_json(value: &[u8]) -> bool {
    unframed(value).len() < value.len()
}

impl Wanted {
    pub fn add(&mut self, path: &[String]) {
        path.iter().fold(self, |wanted, name| wanted.0.entry(name.clone()).or_default());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` unless the value is one JSON document.
    pub fn parse<'a>(&'a self, value: &'a [u8]) -> Option<Found<'a>> {
        let document = unframed(value);
        let mut rest = document.strip_prefix(BYTE_ORDER_MARK).unwrap_or(document).trim_ascii();
        if !rest.starts_with(b"{") {
            return serde_json::from_slice::<IgnoredAny>(rest).ok().map(|_| Found::default());
        }
        self.object(&mut rest).filter(|_| rest.is_empty())
    }

    /// It recurses no deeper than the filter's longest path.
    fn object<'a>(&'a self, rest: &mut &'a [u8]) -> Option<Found<'a>> {
        let mut found = Found::default();
        take(rest, b'{')?;
        if take(rest, b'}').is_some() {
            return Some(found);
        }
        loop {
            let name = Some(skip(rest)?).filter(|name| name.starts_with(b"\""))?;
            take(rest, b':')?;
            match text(name).and_then(|name| self.0.get_key_value(&*name)) {
                Some((name, inner)) => _ = found.fields.insert(name, inner.field(rest)?),
                None => _ = skip(rest)?,
            }
            if take(rest, b',').is_none() {
                return take(rest, b'}').map(|()| found);
            }
        }
    }

    fn field<'a>(&'a self, rest: &mut &'a [u8]) -> Option<Found<'a>> {
        if !self.0.is_empty() && rest.trim_ascii_start().starts_with(b"{") {
            return self.object(rest);
        }
        let content = match skip(rest)? {
            [b'{' | b'[', ..] => Content::Nested,
            quoted @ [b'"', ..] => text(quoted).map_or(Content::Malformed, Content::Text),
            word => Content::Word(word),
        };
        Some(Found { content, fields: BTreeMap::new() })
    }
}

fn take(rest: &mut &[u8], sign: u8) -> Option<()> {
    *rest = rest.trim_ascii_start().strip_prefix(&[sign])?;
    Some(())
}

/// Passes one value, and returns it as it is written.
fn skip<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (all, mut at, mut depth) = (rest.trim_ascii_start(), 0, 0usize);
    loop {
        match *all.get(at)? {
            b'"' => loop {
                at += 1 + all.get(at + 1..)?.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
                if all[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            _ if depth > 0 => {}
            _ => {
                let ends = |byte: &u8| byte.is_ascii_whitespace() || b",:\"{}[]".contains(byte);
                at = all.iter().position(ends)?.checked_sub(1)?;
            }
        }
        at += 1;
        if depth == 0 {
            *rest = &all[at..];
            return Some(&all[..at]);
        }
    }
}

/// What is not Unicode becomes U+FFFD. `None` if it has an escape that JSON lacks.
pub fn text(quoted: &[u8]) -> Option<Cow<'_, str>> {
    struct Lossy;

    impl<'de> Visitor<'de> for Lossy {
        type Value = Cow<'de, str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
            Ok(String::from_utf8_lossy(bytes))
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned().into())
        }
    }

    serde_json::Deserializer::from_slice(quoted).deserialize_bytes(Lossy).ok()
}

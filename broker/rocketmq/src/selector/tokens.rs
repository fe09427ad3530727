//! From the text of an SQL filter to its [`Token`]s.

use std::borrow::Cow;

use super::Literal;
use crate::refusal::quoted;

/// It bounds the work for one message.
const MAX_TOKENS: usize = 2048;
/// A sign comes before any that it begins with.
const SIGNS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];
const KEYWORDS: [&str; 9] = ["NOT", "AND", "OR", "BETWEEN", "IN", "IS", "CONTAINS", "STARTSWITH", "ENDSWITH"];

#[derive(Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    /// A sign, or a keyword in upper case.
    Fixed(&'static str),
    Name,
    Literal(Literal),
}

impl Token<'_> {
    pub fn spelling(&self) -> Cow<'_, str> {
        match &self.kind {
            Kind::Fixed(fixed) => (*fixed).into(),
            Kind::Name | Kind::Literal(Literal::Text(_)) => self.text.into(),
            Kind::Literal(_) => self.text.to_ascii_uppercase().into(),
        }
    }
}

pub fn of(text: &str) -> Result<Vec<Token<'_>>, String> {
    let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        let len = if rest.starts_with("--") {
            rest.find(['\n', '\r']).unwrap_or(rest.len())
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.find("*/").ok_or("a comment has no end")? + 4
        } else {
            let (kind, len) = first(rest)?;
            tokens.push(Token { kind, text: &rest[..len] });
            len
        };
        if tokens.len() > MAX_TOKENS {
            return Err(format!("it has more than {MAX_TOKENS} words and signs"));
        }
        rest = rest[len..].trim_start();
    }
    Ok(tokens)
}

/// With its length.
fn first(text: &str) -> Result<(Kind, usize), String> {
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || "_$".contains(it);
    if let Some(sign) = SIGNS.into_iter().find(|sign| text.starts_with(sign)) {
        Ok((Kind::Fixed(sign), sign.len()))
    } else if text.starts_with('\'') {
        string(text)
    } else if text.trim_start_matches('.').starts_with(|it: char| it.is_ascii_digit()) {
        number(text)
    } else if text.starts_with(is_in_name) {
        let len = text.find(|it| !is_in_name(it)).unwrap_or(text.len());
        Ok((word(&text[..len]), len))
    } else if text.starts_with("!=") {
        Err("write <> for !=".into())
    } else if text.starts_with('"') {
        Err("text takes single quotes".into())
    } else {
        Err(format!("it cannot be read from {}; a name has only letters, digits, _ and $", quoted(text)))
    }
}

fn word(word: &str) -> Kind {
    match &*word.to_ascii_uppercase() {
        "TRUE" => Kind::Literal(Literal::Boolean(true)),
        "FALSE" => Kind::Literal(Literal::Boolean(false)),
        "NULL" => Kind::Literal(Literal::Null),
        upper => KEYWORDS.into_iter().find(|it| *it == upper).map_or(Kind::Name, Kind::Fixed),
    }
}

fn string(text: &str) -> Result<(Kind, usize), String> {
    let mut len = 0;
    // A doubled quote reads as two strings that touch.
    while let Some(rest) = text[len..].strip_prefix('\'') {
        len += rest.find('\'').ok_or("a text has no closing quote")? + 2;
    }
    Ok((Kind::Literal(Literal::Text(text[1..len - 1].replace("''", "'"))), len))
}

fn number(text: &str) -> Result<(Kind, usize), String> {
    let bytes = text.as_bytes();
    let belongs = |at: &usize| {
        let is_exponents_sign = b"+-".contains(&bytes[*at]) && b"eE".contains(&bytes[at - 1]);
        is_exponents_sign || b"0123456789.eElL".contains(&bytes[*at])
    };
    let digits = &text[..1 + (1..bytes.len()).take_while(belongs).count()];
    let literal = match digits.contains(['.', 'e', 'E']) {
        true => digits.parse().ok().filter(|it: &f64| it.is_finite()).map(Literal::Float),
        false => digits.strip_suffix(['l', 'L']).unwrap_or(digits).parse().ok().map(Literal::Integer),
    };
    let literal = literal.ok_or_else(|| format!("{} is no number, or too large", quoted(digits)))?;
    Ok((Kind::Literal(literal), digits.len()))
}

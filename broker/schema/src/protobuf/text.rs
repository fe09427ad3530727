//! Reading a `.proto` file of any syntax or edition. A registry has checked it, so this looks only for what
//! decoding needs, and passes over imports, services, extensions and other options.

use super::{Declared, Field, File, Kind, SCALARS, Symbols, inside};
use crate::schema::Budget;
use crate::{Result, fault};

const MAX_STATEMENT_TOKENS: usize = 50_000;
const PRESENCE: &str = "features.field_presence";

struct Parser<'a> {
    rest: &'a str,
    budget: &'a mut Budget,
    is_presence_implicit: bool,
}

/// What comes after a statement's tokens.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Semicolon,
    Open,
    Close,
    File,
}

pub fn file(text: &str, budget: &mut Budget) -> Result<File> {
    let mut parser =
        Parser { rest: text.trim_start_matches('\u{feff}'), budget, is_presence_implicit: false };
    let mut root = Declared::default();
    parser.block(&mut root, None, 0)?;
    Ok(File { root, is_presence_implicit: parser.is_presence_implicit })
}

impl<'a> Parser<'a> {
    /// The file itself at depth 0, and otherwise a message or a oneof up to its closing brace.
    fn block(&mut self, owner: &mut Declared, oneof: Option<usize>, depth: usize) -> Result<()> {
        loop {
            let (tokens, end) = self.statement()?;
            match (&tokens[..], end) {
                ([], End::File) if depth == 0 => return Ok(()),
                ([], End::Close) if depth > 0 => return Ok(()),
                (_, End::File | End::Close) => return fault("it lacks a semicolon or a brace"),
                ([.., "message", name], End::Open) => owner.messages.push(self.message(name, depth)?),
                ([.., "enum", name], End::Open) => {
                    owner.enums.push((self.budget.define(name)?, self.symbols()?))
                }
                (["oneof", _], End::Open) => self.block(owner, Some(owner.fields.len()), inside(depth)?)?,
                (["group", name, "=", ..] | [_, "group", name, "=", ..], End::Open) => {
                    let field = self.field(&tokens, owner)?;
                    owner.fields.push(Field {
                        name: name.to_lowercase(),
                        type_name: (*name).into(),
                        oneof,
                        ..field
                    });
                    owner.messages.push(self.message(name, depth)?);
                }
                (_, End::Open) => self.skip_block()?,
                (["syntax", "=", syntax], _) => self.is_presence_implicit = syntax.contains("proto3"),
                (["package", name @ ..], _) if depth == 0 => {
                    owner.name = self.budget.define(&name.concat())?
                }
                (["option", PRESENCE, "=", value], _) => self.is_presence_implicit = *value == "IMPLICIT",
                (["option", "map_entry", "=", value], _) => owner.is_map_entry = *value == "true",
                ([] | ["option" | "reserved" | "extensions", ..], _) => {}
                (["import" | "edition", ..], _) if depth == 0 => {}
                _ => {
                    let field = self.field(&tokens, owner)?;
                    owner.fields.push(Field { oneof, ..field });
                }
            }
        }
    }

    fn message(&mut self, name: &str, depth: usize) -> Result<Declared> {
        let mut message = Declared { name: self.budget.define(name)?, ..Declared::default() };
        self.block(&mut message, None, inside(depth)?)?;
        Ok(message)
    }

    /// A map also declares its entry in `owner`.
    fn field(&mut self, tokens: &[&str], owner: &mut Declared) -> Result<Field> {
        let (head, tail) = tokens.split_at(tokens.iter().position(|it| *it == "=").unwrap_or(0));
        let ([kind @ .., name], ["=", number, options @ ..]) = (head, tail) else {
            return fault(format!("{:?} is not a field", tokens.join(" ")));
        };
        let (label, kind) = match kind {
            [label @ ("optional" | "required" | "repeated"), kind @ ..] if !kind.is_empty() => (*label, kind),
            kind => ("", kind),
        };
        let presence = options.windows(3).find(|it| it[0] == PRESENCE).map(|it| it[2] != "IMPLICIT");
        let (number, has_presence) =
            (integer(number)? as u32, presence.or((!label.is_empty()).then_some(true)));
        let ["map", "<", key, ",", value @ .., ">"] = kind else {
            let field = self.typed(name, number, &kind.concat())?;
            return Ok(Field { is_repeated: label == "repeated", has_presence, ..field });
        };
        // No declared message can have this name.
        let entry = self.budget.define(&format!("{name} entry"))?;
        let fields = vec![self.typed("key", 1, key)?, self.typed("value", 2, &value.concat())?];
        let field = Field { is_repeated: true, ..self.typed(name, number, &entry)? };
        owner.messages.push(Declared {
            name: entry,
            fields,
            is_map_entry: true,
            is_implied: true,
            ..Declared::default()
        });
        Ok(field)
    }

    fn typed(&mut self, name: &str, number: u32, type_name: &str) -> Result<Field> {
        let (kind, type_name) = match SCALARS.iter().find(|it| it.1 == type_name) {
            Some((kind, ..)) => (*kind, String::new()),
            None => (Kind::Unknown, self.budget.define(type_name)?),
        };
        Ok(Field { name: self.budget.define(name)?, number, kind, type_name, ..Field::default() })
    }

    fn symbols(&mut self) -> Result<Symbols> {
        let mut symbols = Symbols::new();
        loop {
            let (tokens, end) = self.statement()?;
            let (name, number) = match (&tokens[..], end) {
                ([], End::Close) => return Ok(symbols),
                ([name, "=", "-", number, ..], End::Semicolon) => (name, integer(number)?.wrapping_neg()),
                ([name, "=", number, ..], End::Semicolon) => (name, integer(number)?),
                (_, End::Semicolon) => continue,
                _ => return fault("an enum lacks a semicolon or a brace"),
            };
            symbols.entry(number as i32).or_insert(self.budget.define(name)?);
        }
    }

    fn skip_block(&mut self) -> Result<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            match self.token()? {
                Some("{") => depth += 1,
                Some("}") => depth -= 1,
                Some(_) => {}
                None => return fault("it lacks a closing brace"),
            }
        }
        Ok(())
    }

    fn statement(&mut self) -> Result<(Vec<&'a str>, End)> {
        let mut tokens = Vec::new();
        while tokens.len() < MAX_STATEMENT_TOKENS {
            let end = match self.token()? {
                // An option's value.
                Some("{") if tokens.last() == Some(&"=") => {
                    self.skip_block()?;
                    tokens.push("{}");
                    continue;
                }
                Some(";") => End::Semicolon,
                Some("{") => End::Open,
                Some("}") => End::Close,
                None => End::File,
                Some(token) => {
                    tokens.push(token);
                    continue;
                }
            };
            return Ok((tokens, end));
        }
        fault("it has a statement that is too long")
    }

    /// A word with its dots, a string with its quotes, or one sign.
    fn token(&mut self) -> Result<Option<&'a str>> {
        loop {
            self.rest = self.rest.trim_start();
            let (comment, end) = match self.rest.split_at_checked(2) {
                Some(("//", comment)) => (comment, "\n"),
                Some(("/*", comment)) => (comment, "*/"),
                _ => break,
            };
            self.rest = comment.split_once(end).unwrap_or_default().1;
        }
        let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_' || it == '.';
        let length = match self.rest.chars().next() {
            None => return Ok(None),
            Some(quote @ ('"' | '\'')) => {
                let mut is_escaped = false;
                let closes = |it: char| {
                    let was_escaped = is_escaped;
                    is_escaped = it == '\\' && !was_escaped;
                    it == quote && !was_escaped
                };
                let Some(inner) = self.rest[1..].find(closes) else { return fault("a string has no end") };
                inner + 2
            }
            Some(first) if is_word(first) => self.rest.find(|it| !is_word(it)).unwrap_or(self.rest.len()),
            Some(sign) => sign.len_utf8(),
        };
        let token;
        (token, self.rest) = self.rest.split_at(length);
        Ok(Some(token))
    }
}

fn integer(text: &str) -> Result<i64> {
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => i64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    };
    parsed.or_else(|_| fault(format!("{text:?} is not a number")))
}

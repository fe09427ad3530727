//! What commands print: [`Row`]s, as a table for people or as JSON for programs.

use std::fmt::Display;
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// How to print the result
    #[arg(short, long, global = true, value_enum, default_value_t = Format::Table, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
}

/// One line of a table, or one object of a JSON array.
pub trait Row: Serialize {
    const COLUMNS: &[&str];

    fn cells(&self) -> Vec<String>;
}

/// A reader such as `head` has seen enough, which ends a command without being a failure.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct Closed;

impl Flags {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    pub fn print<R: Row>(&self, rows: &[R]) -> anyhow::Result<()> {
        write(match self.output {
            Format::Table => table(rows),
            Format::Json => harmless_json(&serde_json::to_string_pretty(rows)?) + "\n",
        })
    }

    /// For an answer that is no table.
    pub fn print_one(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        write(match self.output {
            Format::Table => text(),
            Format::Json => harmless_json(&serde_json::to_string_pretty(value)?) + "\n",
        })
    }
}

pub fn write(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => Ok(written?),
    }
}

pub fn table<R: Row>(rows: &[R]) -> String {
    let heading = R::COLUMNS.iter().map(|column| column.to_string()).collect();
    let cells = |row: &R| row.cells().iter().map(|cell| harmless(cell)).collect();
    let lines: Vec<Vec<String>> = std::iter::once(heading).chain(rows.iter().map(cells)).collect();
    let width = |column: usize| lines.iter().map(|cells| cells[column].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..R::COLUMNS.len()).map(width).collect();
    let line = |cells: &Vec<String>| {
        let padded: Vec<_> = cells
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width())))
            .collect();
        padded.join("  ").trim_end().to_owned() + "\n"
    };
    lines.iter().map(line).collect()
}

/// Clients choose the names of groups and members, so those must not steer a terminal.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|it| if steers(it) { shown.extend(it.escape_default()) } else { shown.push(it) });
    shown
}

/// Control characters, and those that break a line or reverse the text after them.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same document. JSON itself escapes only the first 32 characters.
pub fn harmless_json(document: &str) -> String {
    let mut shown = String::with_capacity(document.len());
    for character in document.chars() {
        match character > '~' && steers(character) {
            true => shown += &format!("\\u{:04x}", u32::from(character)),
            false => shown.push(character),
        }
    }
    shown
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// For a noun whose plural takes an s.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash((!items.is_empty()).then(|| items.join(",")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_cannot_steer_a_terminal() {
        let name = "é\x1b\u{9b}\u{202e}\n";
        assert_eq!(harmless(name), r"é\u{1b}\u{9b}\u{202e}\n");
        let document = harmless_json(&json!(name).to_string());
        assert_eq!(document, r#""é\u001b\u009b\u202e\n""#);
        assert_eq!(serde_json::from_str::<String>(&document).unwrap(), name);
    }
}

//! A whole search as one file, sent while it runs. One that fails midway breaks off, and so never looks complete.

use std::io;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use http::{StatusCode, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tailrace_rpc::record::{Field, Record};
use tailrace_schema::Decoded;
use tokio::time::{Instant, sleep};

use super::OfTopic;
use super::records::Choice;
use crate::frontends::http::input::{Path, Query};
use crate::frontends::http::login::Call;
use crate::frontends::http::openapi::Operation;
use crate::frontends::http::output::{Output, encode};
use crate::frontends::http::paging::MAX_LIMIT;
use crate::frontends::http::problem::Problem;
use crate::frontends::http::routes::Routes;
use crate::frontends::http::turns::Turn;
use crate::ops::{Placed, Search, Searched};

const JSON_LINES: &str = "application/x-ndjson";
const CSV: &str = "text/csv; charset=utf-8";
/// Without its byte order mark, Excel would not read it as UTF-8.
const CSV_HEAD: &str = "\u{feff}partition,offset,time,key,value,headers\r\n";
/// How long a page that cannot be read is tried, and how often. A transaction may be open for a minute by default.
const FAILOVER: Duration = Duration::from_secs(90);
const RETRY: Duration = Duration::from_millis(500);
/// A spreadsheet rounds longer numbers.
const EXACT_DIGITS: usize = 15;

pub fn add(routes: &mut Routes) {
    routes.add("GET /topics/{topic}/export", export_records, "All that a search finds, as a file");
}

#[derive(Deserialize, JsonSchema)]
struct Shape {
    /// `jsonl` is exact, and `tailrace produce --input json` reads it. `csv` is for spreadsheets.
    #[serde(default)]
    format: Format,
    /// The most records; all.
    #[schemars(range(min = 1))]
    limit: Option<std::num::NonZeroUsize>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Jsonl,
    Csv,
}

struct Export {
    call: Call,
    format: Format,
    search: Search,
    /// How many more records it may have.
    room: usize,
    failure: Option<String>,
    _turn: Turn,
}

/// An export whose first page is read, so that a refusal still has its status.
struct File(Export, Bytes);

async fn export_records(
    call: Call,
    version: Version,
    Path(OfTopic { topic }): Path<OfTopic>,
    Query(choice): Query<Choice>,
    Query(shape): Query<Shape>,
) -> Result<File, Problem> {
    if version < Version::HTTP_11 {
        return Err(Problem::malformed(
            "an export needs HTTP/1.1, which tells a whole file from one that broke off",
        ));
    }
    let (mut search, room) =
        (choice.into_search(topic, MAX_LIMIT)?, shape.limit.map_or(usize::MAX, usize::from));
    search.scope.is_whole = true;
    let mut export =
        Export { _turn: call.take_turn()?, call, format: shape.format, search, room, failure: None };
    let first = export.page().await?;
    Ok(File(export, first))
}

impl Export {
    async fn page(&mut self) -> Result<Bytes, Problem> {
        let Export { call, format, .. } = self;
        if !call.running.services.auth.still_admits(&call.admitted) {
            return Err(Problem::new(StatusCode::UNAUTHORIZED, "the login has ended"));
        }
        let found = call
            .ops()
            .search(call.client(), Search { limit: self.room.min(MAX_LIMIT), ..self.search.clone() })
            .await?;
        if let Some(Placed { partition, offset }) = found.too_large.first() {
            let why = format!(
                "the record at offset {offset} of partition {partition} is too large; `tailrace consume` reads it"
            );
            return Err(Problem::refused(why));
        }
        let (count, format) = (found.records.len(), *format);
        let mut text = call.connection.env().host.blocking(move || format.write(&found.records)).await;
        let Searched { unreadable, expired, .. } = found.searched;
        if (found.next.is_none() || count == self.room) && (unreadable, expired) != (0, 0) {
            let why = format!(
                "the filter could not read {unreadable} records, and {expired} offsets were deleted meanwhile"
            );
            text.extend(format.write_omission(&why));
        }
        let text = call.hold(text).await?;
        self.room = if found.next.is_some() { self.room - count } else { 0 };
        self.search.cursor = found.next;
        Ok(text)
    }

    /// After a failure come a last line that says why, and then the break.
    async fn next(mut self) -> io::Result<Option<(Bytes, Export)>> {
        if let Some(why) = self.failure {
            // The line is sent only while the body has nothing further.
            sleep(RETRY).await;
            return Err(io::Error::other(why));
        }
        let deadline = Instant::now() + FAILOVER;
        while self.room > 0 {
            match self.page().await {
                Ok(text) => return Ok(Some((text, self))),
                Err(problem) if problem.is_passing() && Instant::now() < deadline => sleep(RETRY).await,
                Err(Problem { detail, .. }) => {
                    let line = self.format.write_omission(&detail);
                    return Ok(Some((line.into(), Export { failure: Some(detail), ..self })));
                }
            }
        }
        Ok(None)
    }
}

impl IntoResponse for File {
    fn into_response(self) -> Response {
        let File(export, first) = self;
        let (media_type, ending, head) = match export.format {
            Format::Jsonl => (JSON_LINES, "jsonl", ""),
            Format::Csv => (CSV, "csv", CSV_HEAD),
        };
        // A topic's name needs no quoting.
        let name = format!("attachment; filename=\"{}.{ending}\"", export.search.topic);
        let pages =
            stream::iter([Ok(head.into()), Ok(first)]).chain(stream::try_unfold(export, Export::next));
        ([(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, &name)], axum::body::Body::from_stream(pages))
            .into_response()
    }
}

impl Output for File {
    fn describe(operation: &mut Operation) {
        operation.add_response(StatusCode::OK, "A record on each line.", json!({JSON_LINES: {}, CSV: {}}));
    }
}

impl Format {
    fn write_omission(self, why: &str) -> Vec<u8> {
        let why = format!("this export is incomplete: {why}");
        match self {
            Format::Jsonl => encode(&json!({"error": why})),
            Format::Csv => csv_rows([[why]]),
        }
    }

    fn write(self, records: &[Record]) -> Vec<u8> {
        if self == Format::Jsonl {
            return records.iter().flat_map(encode).collect();
        }
        csv_rows(records.iter().map(|record| {
            let time = jiff::Timestamp::from_millisecond(record.timestamp)
                .map_or(String::new(), |time| format!("{time:.3}"));
            let headers = Some(json!(record.headers).to_string()).filter(|_| !record.headers.is_empty());
            let [key, value] =
                [cell(&record.key, &record.decoded_key), cell(&record.value, &record.decoded_value)];
            [
                record.partition.to_string(),
                record.offset.to_string(),
                time,
                key,
                value,
                headers.unwrap_or_default(),
            ]
        }))
    }
}

fn csv_rows<const CELLS: usize>(rows: impl IntoIterator<Item = [String; CELLS]>) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new());
    rows.into_iter().for_each(|row| writer.write_record(row).expect("it writes to memory"));
    writer.into_inner().expect("it writes to memory")
}

fn cell(field: &Option<Field>, decoded: &Option<Decoded>) -> String {
    match (decoded.as_ref().and_then(|it| it.value.as_ref()), field) {
        (Some(json), _) => as_text(json.get()),
        (None, Some(Field::Text(text))) => as_text(text),
        (None, Some(binary)) => json!(binary).to_string(),
        (None, None) => String::new(),
    }
}

/// Puts an apostrophe before what a spreadsheet would run as a formula, or would change as a number or a date.
fn as_text(text: &str) -> String {
    let start = text.trim_start_matches(|it: char| it.is_whitespace() || it.is_control());
    let is_formula = text.starts_with(['\t', '\r', '\n', '\''])
        || start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_numeric = text.contains(|it: char| it.is_ascii_digit())
        && text.chars().all(|it| it.is_ascii_digit() || " .,:/-+%$()eE".contains(it));
    let is_exact =
        text.len() <= EXACT_DIGITS && text.parse::<u64>().is_ok_and(|number| number.to_string() == text);
    format!("{}{text}", if is_formula || (is_numeric && !is_exact) { "'" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::{Format, as_text};

    #[test]
    fn an_omission_is_one_quoted_cell() {
        let line = Format::Csv.write_omission(r#"topic "a", partition 1"#);
        assert_eq!(line, b"\"this export is incomplete: topic \"\"a\"\", partition 1\"\r\n");
    }

    #[test]
    fn a_spreadsheet_neither_runs_nor_changes_a_cell() {
        for text in [
            "=1+1",
            " @SUM(A1)",
            "\0-2+3",
            "\tx",
            "＝1",
            "'quoted",
            "007",
            "1e5",
            "1-2",
            "1234567890123456",
            "+49",
        ] {
            assert_eq!(as_text(text), format!("'{text}"));
        }
        for text in ["", "0", "1042", "order-7", "3f2a-11", "a=b", r#"{"total": -1}"#] {
            assert_eq!(as_text(text), text);
        }
    }
}

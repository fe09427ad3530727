//! A RocketMQ consumer's filter, by tags or in SQL-92, with a record for it.

use tailrace_log::batch::{self, RecordView};
use tailrace_rocketmq::Selector;
use tailrace_rocketmq::proto::{FilterExpression, FilterType};

use crate::Target;

/// A sign of one byte becomes a token, its spelling and a node, each in a vector that doubles.
pub const TARGET: Target =
    Target { name: "selectors", run, seeds, max_heap_bytes: |input| (16 << 10) + 256 * input };

/// The record has these headers, and lacks any other that a filter names.
const HEADERS: [&str; 6] = ["tag", "keys", "a", "b", "c", "property.tag"];

/// The first byte is the filter's type. Zeros part its text and the headers' values.
fn run(input: &[u8]) -> bool {
    let Some((kind, rest)) = input.split_first() else { return false };
    let mut parts = rest.split(|byte| *byte == 0);
    let expression = String::from_utf8_lossy(parts.next().unwrap_or_default()).into();
    let Ok(selector) = Selector::of(Some(&FilterExpression { r#type: (kind % 4).into(), expression })) else {
        return false;
    };
    let (headers, mut content) = (HEADERS.iter().zip(parts), Vec::new());
    let headers = Vec::from_iter(headers.map(|(name, value)| (name.as_bytes(), Some(value))));
    batch::put_content(&mut content, None, Some(b"body"), &headers);
    let record = RecordView::of_content(&content).expect("a record");

    // A leader gets only the canonical form, and must come to the same verdict.
    let again = Selector::from_canonical(selector.canonical()).expect("a canonical filter is valid");
    assert_eq!(again.canonical(), selector.canonical());
    assert_eq!((again.takes_all(), again.judge(&record)), (selector.takes_all(), selector.judge(&record)));
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let tags = ["*", "paid", " sent || paid||new ", "TAG a||SQL b"].map(|text| (FilterType::Tag, text));
    let sql = [
        "TAGS IS NOT NULL and (TAGS in ('paid', 'it''s') OR NOT (a <> 3))",
        "a BETWEEN -1 AND 9007199254740993L AND b NOT BETWEEN .5 AND 1.5e+2 -- a remark",
        "a >= - - 2 OR +b < a /* or */ OR c = TRUE OR d IS NULL OR NOT FALSE",
        "KEYS CONTAINS 'k2' AND tag NOT STARTSWITH 'é' AND UNIQ_KEY ENDSWITH '' OR $x_1 NOT IN ('1')",
    ];
    let seed = |(kind, text): (FilterType, &str)| {
        [&[kind as u8], [text, "paid", "k1 k2", "3", "2.5", "true", "own"].join("\0").as_bytes()].concat()
    };
    tags.into_iter().chain(sql.map(|text| (FilterType::Sql, text))).map(seed).collect()
}

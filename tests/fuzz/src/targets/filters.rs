//! A view's filter with a record for it, and a consumer's regular expression with a topic's name.

use tailrace_coordinator::Pattern;
use tailrace_filter::{Filter, Record};

use crate::Target;

/// What grows with the input is the filter's own patterns, of which it has few.
pub const TARGET: Target =
    Target { name: "filters", run, seeds, max_heap_bytes: |input| (16 << 20) + 4 * input };

const FILTER: u8 = 0;
const PATTERN: u8 = 1;

/// The first byte chooses the language, and a zero ends the text.
fn run(input: &[u8]) -> bool {
    let Some((language, rest)) = input.split_first() else { return false };
    let mut parts = rest.splitn(2, |byte| *byte == 0);
    let (text, subject) = (String::from_utf8_lossy(parts.next().unwrap_or_default()), parts.next());
    if language & 1 == PATTERN {
        let name = String::from_utf8_lossy(subject.unwrap_or_default());
        return Pattern::new(&text).map(|pattern| pattern.matches(&name)).is_ok();
    }
    let header = |name: &str| subject.filter(|_| name.len().is_multiple_of(2));
    let record = Record { key: subject, value: subject, timestamp_ms: 1000, header: &header };
    Filter::parse(&text).map(|filter| filter.judge(&record)).is_ok()
}

fn seeds() -> Vec<Vec<u8>> {
    const ORDER: &str =
        r#"{"total": 1.5e2, "id": -7, "by": {"name": "Zo\u00eb"}, "paid": true, "items": [null]}"#;
    let filters = [
        "headers.region = 'eu' AND value.total > 100 OR NOT (timestamp <= -2e3)",
        r#"headers."content-type" <> 'a''b' OR value.paid == TRUE -- a remark"#,
        "value.id NOT IN (1, 'two', FALSE) AND value.total BETWEEN 1 AND 9007199254740993",
        "value.by.name LIKE 'Zo_%' AND key NOT LIKE '50!%' ESCAPE '!'",
        "value.items IS NOT NULL AND /* or */ value IS NULL",
    ];
    let patterns = [r"orders-(eu|us)\.[a-z]{1,3}\d*", r"(?i)\Qa.b\E.+?"];
    let seed = |language, text: &str, subject: &str| {
        [&[language], text.as_bytes(), &[0], subject.as_bytes()].concat()
    };
    let filters = filters.map(|text| seed(FILTER, text, ORDER));
    filters.into_iter().chain(patterns.map(|text| seed(PATTERN, text, "orders-eu.a1"))).collect()
}

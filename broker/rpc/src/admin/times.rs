//! Times as people write and read them in commands and resources.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Reads a length of time such as `90s`, `1h30m` or `2d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration
        .ok()
        .and_then(|it| it.try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a length of time such as 90s, 10m, 1h30m or 2d"))
}

/// Reads a moment with its offset from UTC, as milliseconds since 1970.
pub fn parse_time(text: &str) -> Result<i64, String> {
    let time = text.parse().map(|time: jiff::Timestamp| time.as_millisecond().max(0));
    time.map_err(|_| {
        format!(
            "{text:?} is not a time with its zone, such as 2026-01-31T09:30:00Z or 2026-01-31T10:30+01:00"
        )
    })
}

/// As [`parse_time`] reads it.
pub fn show_time(ms: i64) -> String {
    jiff::Timestamp::from_millisecond(ms).map_or_else(|_| ms.to_string(), |time| time.to_string())
}

/// In its two largest units.
pub fn show_seconds(seconds: f64) -> String {
    match seconds.round() as u64 {
        all @ ..60 => format!("{all}s"),
        all @ ..3600 => format!("{}m{}s", all / 60, all % 60),
        all @ ..86_400 => format!("{}h{}m", all / 3600, all / 60 % 60),
        all => format!("{}d{}h", all / 86_400, all / 3600 % 24),
    }
}

//! What a record's headers ask for, and the [`check`] of a batch as it is produced.

use tailrace_log::batch::{Builder, CheckedBatch, RecordView};
use tailrace_settings::{MAX_SCHEDULE_DELAY_MS, TopicSettings};
use tailrace_types::Timestamp;

pub const DELIVER_AT: &str = "tailrace-deliver-at";
pub const CANCEL: &str = "tailrace-cancel";
/// What a delayed or half message is known by.
pub const MESSAGE_ID: &str = "message-id";

/// No other header may begin so, in any case: a record with a misspelt one would be delivered at the wrong time.
const RESERVED: &[u8] = b"tailrace";
/// Of a batch as it is sent, compressed or not, and as it is delivered. Each must fit in a call between brokers.
pub const MAX_BATCH_BYTES: usize = 16 << 20;
const QUOTED_BYTES: usize = 64;
const DAY_MS: i64 = 86_400_000;

#[derive(Debug, PartialEq)]
pub(crate) enum Request {
    At(Timestamp),
    AfterDelay,
    Cancel,
}

/// Why a record cannot be scheduled.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "{DELIVER_AT} is {0:?}; give milliseconds since 1970 as decimal text, or a time with its zone such as \
         2027-01-31T09:30:00Z"
    )]
    Malformed(String),
    #[error("{DELIVER_AT} is {0}, which looks like seconds since 1970; give milliseconds")]
    Seconds(i64),
    #[error("{DELIVER_AT} is {0:?}, which is more than {days} days ahead", days = MAX_SCHEDULE_DELAY_MS / DAY_MS)]
    TooDistant(String),
    #[error("the header {0:?} is not known; write {DELIVER_AT} or {CANCEL}")]
    UnknownHeader(String),
    #[error("{CANCEL} needs a key, that of the records to cancel")]
    CancelWithoutKey,
    #[error("a delayed or half message cannot have {CANCEL}")]
    HeldCancel,
    #[error("it has no key, and the target is compacted")]
    MissingKey,
    #[error("uncompressed it takes {bytes} bytes, and the target takes at most {limit} (max.message.bytes)")]
    TooLarge { bytes: usize, limit: usize },
}

/// Which records a target takes.
#[derive(Clone, Copy, Debug)]
pub struct TargetRules {
    pub max_batch_bytes: usize,
    pub needs_keys: bool,
}

impl TargetRules {
    pub fn of(target: &TopicSettings) -> TargetRules {
        TargetRules {
            max_batch_bytes: target.max_message_bytes.min(MAX_BATCH_BYTES),
            needs_keys: target.compact,
        }
    }

    pub(crate) fn check(&self, has_key: bool, content_bytes: usize) -> Result<(), Refusal> {
        match Builder::EMPTY_BYTES + Builder::record_bytes(0, content_bytes) {
            _ if self.needs_keys && !has_key => Err(Refusal::MissingKey),
            bytes if bytes > self.max_batch_bytes => {
                Err(Refusal::TooLarge { bytes, limit: self.max_batch_bytes })
            }
            _ => Ok(()),
        }
    }
}

/// The first record that cannot be scheduled, by its index in the batch.
pub fn check(batch: &CheckedBatch, rules: TargetRules, now: Timestamp) -> Option<(i32, Refusal)> {
    let mut first = None;
    let check = |record: &RecordView| {
        if let Some((name, _)) = record.headers().find(|(name, _)| is_misspelt(name)) {
            return Err(Refusal::UnknownHeader(quoted(name)));
        }
        match request_of(record)? {
            Request::Cancel => return Ok(()),
            Request::At(time) => check_time(record, time, now),
            Request::AfterDelay => Ok(()),
        }
        .and_then(|()| rules.check(record.key.is_some(), record.content_bytes()))
    };
    // A batch that has been checked can be read.
    _ = batch.for_each_record(|record| {
        if first.is_none() {
            first = check(&record).err().map(|refusal| (record.offset.0 as i32, refusal));
        }
    });
    first
}

/// For a delayed or half message, whose headers order nothing. In a schedule topic, some would seem to.
pub fn check_message(content: &[u8], rules: TargetRules, is_scheduled: bool) -> Result<(), Refusal> {
    let record = RecordView::of_content(content);
    let mut names =
        record.iter().flat_map(RecordView::headers).map(|(name, _)| name).filter(|_| is_scheduled);
    match names.find(|name| is_misspelt(name) || *name == CANCEL.as_bytes()) {
        Some(name) if name == CANCEL.as_bytes() => Err(Refusal::HeldCancel),
        Some(name) => Err(Refusal::UnknownHeader(quoted(name))),
        None => rules.check(record.is_some_and(|record| record.key.is_some()), content.len()),
    }
}

pub(crate) fn message_id(content: &[u8]) -> Option<&[u8]> {
    RecordView::of_content(content)?.headers().find(|(name, _)| *name == MESSAGE_ID.as_bytes())?.1
}

fn is_misspelt(name: &[u8]) -> bool {
    name.trim_ascii_start().get(..RESERVED.len()).is_some_and(|start| start.eq_ignore_ascii_case(RESERVED))
        && ![DELIVER_AT, CANCEL].map(str::as_bytes).contains(&name)
}

fn check_time(record: &RecordView, time: Timestamp, now: Timestamp) -> Result<(), Refusal> {
    let horizon = now.0.saturating_add(MAX_SCHEDULE_DELAY_MS);
    if time.0 > horizon {
        Err(Refusal::TooDistant(quoted(time_header(record).unwrap_or_default())))
    } else if (now.0.saturating_sub(DAY_MS).max(DAY_MS * 365)..=horizon)
        .contains(&time.0.saturating_mul(1000))
    {
        // As milliseconds it is in 1970, and the record would be delivered at once.
        Err(Refusal::Seconds(time.0))
    } else {
        Ok(())
    }
}

pub(crate) fn request_of(record: &RecordView) -> Result<Request, Refusal> {
    if record.headers().any(|(name, _)| name == CANCEL.as_bytes()) {
        return record.key.map(|_| Request::Cancel).ok_or(Refusal::CancelWithoutKey);
    }
    match time_header(record) {
        None => Ok(Request::AfterDelay),
        Some(text) => parse_time(text).map(Request::At).ok_or_else(|| Refusal::Malformed(quoted(text))),
    }
}

/// The last of that name, as for Kafka's clients.
fn time_header<'a>(record: &RecordView<'a>) -> Option<&'a [u8]> {
    let named = record.headers().filter(|(name, _)| *name == DELIVER_AT.as_bytes());
    named.last().map(|(_, value)| value.unwrap_or_default())
}

pub fn parse_time(text: &[u8]) -> Option<Timestamp> {
    let text = str::from_utf8(text).ok()?.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Timestamp(text.parse().unwrap_or(i64::MAX)));
    }
    // Rounded up, so that it is never early.
    let nanoseconds = text.parse::<jiff::Timestamp>().ok()?.as_nanosecond();
    Some(Timestamp((nanoseconds + 999_999).div_euclid(1_000_000) as i64))
}

fn quoted(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]).into_owned()
}

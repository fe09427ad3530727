//! One record that a group gave up, as the command shows it: [`Letter`].

use serde::Serialize;
use serde_json::Value;
use tailrace_log::batch::RecordView;
use tailrace_rpc::admin::{LetterRun, LetterStatus, QueueLetters, Written};
use tailrace_rpc::dead_letter;
use tailrace_types::TopicId;

use crate::common::output::{Row, field, or_dash};

const SHOWN_CHARACTERS: usize = 40;

#[derive(Serialize)]
pub struct Letter {
    pub topic: String,
    #[serde(skip)]
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub offset: i64,
    deliveries: Option<u8>,
    cause: String,
    /// When it was given up.
    time: String,
    pub key: Value,
    pub value: Value,
    pub status: LetterStatus,
    /// Whether the dead-letter topic holds the whole record.
    pub has_copy: bool,
    #[serde(skip)]
    pub written: Option<Written>,
    /// Its topic has been deleted, and its state with it.
    #[serde(skip)]
    pub is_orphan: bool,
    /// Whether the record has the key and matches the filter. `None` while that is not known.
    #[serde(skip)]
    pub is_chosen: Option<bool>,
}

impl Letter {
    /// `None` unless the record, of a partition of the dead-letter topic, is one of the group's letters.
    pub fn open(group: &str, partition: i32, record: &RecordView<'_>) -> Option<Letter> {
        let header = |name: &str| {
            str::from_utf8(record.headers().filter(|(own, _)| *own == name.as_bytes()).last()?.1?).ok()
        };
        let deliveries = header(dead_letter::DELIVERIES).and_then(|count| count.parse().ok());
        let has_copy = record.key.or(record.value).is_some()
            || record.headers().any(|(name, _)| !dead_letter::is_own(name));
        let written =
            Written { partition, offset: record.offset.0, has_copy, deliveries: deliveries.unwrap_or(0) };
        Some(Letter {
            topic: header(dead_letter::TOPIC).filter(|_| header(dead_letter::GROUP) == Some(group))?.into(),
            topic_id: header(dead_letter::TOPIC_ID).and_then(|id| id.parse().ok()),
            partition: header(dead_letter::PARTITION)?.parse().ok().filter(|it| *it >= 0)?,
            offset: header(dead_letter::OFFSET)?.parse().ok().filter(|it| (0..i64::MAX / 2).contains(it))?,
            deliveries,
            cause: header(dead_letter::MESSAGE).unwrap_or_default().into(),
            time: or_dash(jiff::Timestamp::from_millisecond(record.timestamp.0).ok()),
            key: field(record.key),
            value: field(record.value),
            status: LetterStatus::Waiting,
            has_copy,
            written: Some(written),
            is_orphan: false,
            is_chosen: None,
        })
    }

    /// One that only its queue knows.
    pub fn of(queue: &QueueLetters, run: &LetterRun, offset: i64) -> Letter {
        Letter {
            topic: queue.topic.clone(),
            topic_id: Some(queue.partition.topic),
            partition: queue.partition.index,
            offset,
            deliveries: Some(run.deliveries),
            cause: run.cause.clone(),
            time: or_dash(jiff::Timestamp::from_second(run.at_seconds.into()).ok()),
            key: Value::Null,
            value: Value::Null,
            status: run.status,
            has_copy: false,
            written: None,
            is_orphan: false,
            is_chosen: None,
        }
    }

    pub fn record(&self) -> (String, Option<TopicId>, i32, i64) {
        (self.topic.clone(), self.topic_id, self.partition, self.offset)
    }

    pub fn shares_topic(&self, other: &Letter) -> bool {
        (&self.topic, self.topic_id) == (&other.topic, other.topic_id)
    }

    /// Its topic no longer has the record.
    pub fn lose_record(&mut self) {
        if self.status == LetterStatus::Waiting {
            self.status = LetterStatus::Gone;
        }
    }
}

impl Row for Letter {
    const COLUMNS: &[&str] =
        &["TOPIC", "PARTITION", "OFFSET", "DELIVERIES", "CAUSE", "TIME", "STATUS", "COPY", "KEY", "VALUE"];

    fn cells(&self) -> Vec<String> {
        let short = |field: &Value| match field {
            Value::Null => "-".into(),
            Value::String(text) => text.chars().take(SHOWN_CHARACTERS).collect(),
            _ => "(binary)".into(),
        };
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            self.offset.to_string(),
            or_dash(self.deliveries),
            match &*self.cause {
                dead_letter::REJECTED => "rejected",
                dead_letter::EXHAUSTED => "exhausted",
                dead_letter::EXPIRED => "expired",
                other => other,
            }
            .into(),
            self.time.clone(),
            format!("{:?}", self.status).to_lowercase(),
            if self.has_copy { "yes" } else { "no" }.into(),
            short(&self.key),
            short(&self.value),
        ]
    }
}

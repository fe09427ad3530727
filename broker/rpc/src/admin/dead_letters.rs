//! The questions about dead letters. Any broker answers [`Letters`] and [`SettleLetters`], by asking the
//! coordinator for [`DeadLetters`] and the leaders to [`Settle`].

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_schema::Decoded;
use tailrace_types::{PartitionId, TopicId};

use crate::record::{Field, Header};

/// In one page, and in one order to settle.
pub const MAX_LETTERS: usize = 1000;

/// A page of a share group's dead letters, with their records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Letters {
    pub group: String,
    pub choice: LetterChoice,
    pub limit: usize,
    /// The `next` of the page before.
    pub from: Option<LetterCursor>,
}

/// `None` is any.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LetterChoice {
    /// Also those that have been resent or discarded.
    pub all: bool,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub key: Option<String>,
    pub filter: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LetterCursor {
    /// First come those that the group's queues know, from this record on.
    Known(PartitionId, i64),
    /// Then those that only the dead-letter topic has, from this partition and offset of it on.
    Written(i32, i64),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LetterPage {
    /// It may be short or empty although there is more.
    pub letters: Vec<Letter>,
    pub next: Option<LetterCursor>,
    /// Left out, since their records cannot be compared with the key or the filter.
    pub unreadable: u64,
    /// Why no letter can be written to the dead-letter topic.
    pub fault: Option<String>,
    /// The records that wait for their letters.
    pub held_up: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Letter {
    pub id: LetterId,
    pub deliveries: Option<u8>,
    /// One of the messages of [`crate::dead_letter`].
    pub cause: String,
    pub given_up_ms: i64,
    pub status: LetterStatus,
    /// The record's, or else its copy's, if either can be read.
    pub content: Option<LetterContent>,
    /// Whether the dead-letter topic holds the whole record.
    pub has_copy: bool,
    /// Its topic has been deleted, and its state with it.
    pub is_orphan: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LetterContent {
    pub key: Option<Field>,
    pub value: Option<Field>,
    pub headers: Vec<Header>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_key: Option<Decoded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded_value: Option<Decoded>,
}

/// The record that was given up, and its letter in the dead-letter topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LetterId {
    pub topic: String,
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub offset: i64,
    pub written: Option<Written>,
}

impl LetterId {
    pub fn record(&self) -> (&str, Option<TopicId>, i32, i64) {
        (&self.topic, self.topic_id, self.partition, self.offset)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettleLetters {
    pub group: String,
    pub action: Action,
    pub letters: Vec<LetterId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettledLetters {
    /// What each is now. `None` if it is untouched, or that is not known.
    pub statuses: Vec<Option<LetterStatus>>,
    /// Why some are. It is safe to ask again, for a letter is resent only once.
    pub why_not: Option<String>,
}

/// For a share group's coordinator: the state of its letters, a part at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeadLetters {
    pub group: String,
    /// The `next` of the answer before.
    pub from: Option<(PartitionId, i64)>,
    /// Only those of these records, which are sorted.
    pub only: Option<Vec<(PartitionId, i64)>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeadLetterReport {
    /// The dead-letter topic, if the group has one.
    pub topic: Option<String>,
    /// Why no letter can be written there.
    pub fault: Option<String>,
    /// In each of its partitions, 0.5.0 has resent the letters below this offset.
    pub marks: BTreeMap<i32, i64>,
    pub queues: Vec<QueueLetters>,
    pub next: Option<(PartitionId, i64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueLetters {
    pub topic: String,
    pub partition: PartitionId,
    /// A rewind has resent the letters from this offset on that are in no run.
    pub replayed_from: Option<i64>,
    pub awaiting_dead_letter: u64,
    pub runs: Vec<LetterRun>,
}

/// The letters of records that follow one another, and that are alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LetterRun {
    pub first: i64,
    pub count: i64,
    pub status: LetterStatus,
    /// One of the messages of [`crate::dead_letter`].
    pub cause: String,
    pub deliveries: u8,
    pub at_seconds: u32,
    /// Where the first lies in the group's present dead-letter topic. The others follow it.
    pub written: Option<Written>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LetterStatus {
    Waiting,
    Resent,
    Discarded,
    /// It is not settled, and its topic no longer has the record.
    Gone,
}

/// For the leader of the records' partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settle {
    pub group: String,
    pub topic: String,
    /// If the letters name one, it must still be the topic's.
    pub topic_id: Option<TopicId>,
    pub partition: i32,
    pub action: Action,
    /// By their records' offsets, rising, each with its letter in the dead-letter topic.
    pub letters: Vec<(i64, Option<Written>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Resend,
    /// Also those that were resent or discarded before.
    ResendAgain,
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub partition: i32,
    pub offset: i64,
    pub has_copy: bool,
    pub deliveries: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Settled {
    /// What the first letters are now, and why the others are untouched, if there are any.
    Done(Vec<LetterStatus>, Option<String>),
    /// It is safe to ask again, for a letter is resent only once.
    NotNow(String),
}

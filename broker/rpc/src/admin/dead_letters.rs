//! The questions behind `tailrace groups dead-letters`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_types::{PartitionId, TopicId};

/// For a share group's coordinator: the state of its letters, a part at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetters {
    pub group: String,
    /// The `next` of the answer before.
    pub from: Option<(PartitionId, i64)>,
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
    /// One of the messages of [`crate::letter`].
    pub cause: String,
    pub deliveries: u8,
    pub at_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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

//! Finding open transactions, and aborting them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transactions {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TransactionReports {
    /// Those that their coordinators know.
    pub open: Vec<OpenTransaction>,
    /// Those that no coordinator knows, and so none will end. One broker's own answer has all that are open in its logs.
    pub hanging: Vec<OpenInLog>,
    /// How many of the coordinators' shards have answered in full.
    pub shards: usize,
    /// Otherwise some may be missing, and none is called hanging.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub transactional_id: String,
    pub producer_id: i64,
    pub state: String,
    pub started_ms: Option<i64>,
    pub timeout_ms: i32,
    pub partitions: Vec<(String, i32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OpenInLog {
    pub topic: String,
    pub partition: i32,
    pub producer_id: i64,
    pub first_offset: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AbortTransaction {
    /// By its transactional id. Its producer is fenced.
    Open(String),
    Hanging(Vec<OpenInLog>),
}

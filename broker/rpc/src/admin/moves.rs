//! Moving replicas: those of one topic, off one broker, or until the brokers are even.

use serde::{Deserialize, Serialize};

/// Lists those under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moves {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct MoveReport {
    pub topic: String,
    pub partition: i32,
    pub from: Vec<i32>,
    pub to: Vec<i32>,
    /// What the new replicas hold, and will hold. Only [`Moves`] measures them.
    pub copied_bytes: Option<u64>,
    pub total_bytes: Option<u64>,
}

/// Starts the moves that give each of a topic's partitions this many replicas.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetReplicas {
    pub topic: String,
    pub count: usize,
    pub validate_only: bool,
}

/// One partition gets exactly these brokers. A whole topic is spread over them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveTopic {
    pub topic: String,
    pub partition: Option<i32>,
    pub brokers: Vec<i32>,
}

/// Starts the next moves that even the brokers out. It is repeated until they are even.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rebalance {
    /// How many partitions may be copied at a time.
    pub at_once: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MoveStep {
    pub started: Vec<MoveReport>,
    /// Why more cannot be done now. It may pass.
    pub obstacle: Option<String>,
    pub is_done: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveBroker {
    pub id: i32,
    pub action: RemovalAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RemovalAction {
    /// Changes nothing, and is refused if the removal would be.
    Check,
    /// Takes the next step. It is repeated until the broker is released or forgotten.
    Advance {
        at_once: usize,
    },
    Cancel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    pub state: RemovalState,
    /// That it still holds.
    pub replicas: usize,
    /// The other brokers that are not leaving.
    pub staying: usize,
    /// Why more cannot be done now. It may pass.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RemovalState {
    Staying,
    Draining,
    /// It holds nothing, and is forgotten once it has stopped.
    Released,
    Removed,
}

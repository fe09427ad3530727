//! Questions about damaged batches that no copy has repaired.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerId, Offset};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Damage {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DamageReport {
    pub places: Vec<DamagedPlace>,
    /// Why each broker that is left out did not answer.
    pub silent: BTreeMap<BrokerId, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DamagedPlace {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    pub broker: BrokerId,
    pub is_leader: bool,
}

/// Empties the damaged batches of a partition's leader. The answer is their offsets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropDamage {
    pub topic: String,
    pub partition: i32,
    /// Go on although a replica does not answer.
    pub force: bool,
}

pub type Dropped = Vec<Range<Offset>>;

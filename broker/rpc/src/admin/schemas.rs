//! The question by which `tailrace consume` decodes records, with no way to the registry of its own.

use serde::{Deserialize, Serialize};
use tailrace_schema::{SchemaId, Source};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schema {
    /// Where the record is that needs it.
    pub topic: String,
    pub id: SchemaId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FoundSchema {
    Source(Source),
    /// The registry has none with this id.
    Unknown,
    NoRegistry,
    /// The registry fails, for this reason.
    NotNow(String),
}

//! Records that a reply carries itself, so that it keeps no file open.

use kafka_protocol::ResponseError;
use tailrace_host::FileRange;
use tailrace_wire::fetch::Records;

use super::Replica;

impl Replica {
    /// The range must come from a read of this log, which has brought it into the page cache.
    pub fn copied(&self, range: &FileRange) -> Result<Records, ResponseError> {
        let mut batches = Vec::new();
        range.read_into(&mut batches).map_err(|error| self.unreadable(&error))?;
        Ok(Records::Rebuilt(batches))
    }
}

//! What is known of a log that was set aside: [`Note`].

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tailrace_host::Disk;
use tailrace_host::sealed::Format;
use tailrace_metadata::Label;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_types::{LeaderEpoch, PartitionId};

const NOTE_FORMAT: Format = Format { tag: *b"TRSA", version: 1 };
pub const NOTE: &str = "note";

/// A file in a log's folder, with what the folder's name cannot hold.
#[derive(Default, Serialize, Deserialize)]
pub struct Note {
    pub label: Option<Label>,
    /// The partition that the log is to become once the metadata has it, and that one's first epoch.
    pub claim: Option<(PartitionId, LeaderEpoch)>,
}

impl Note {
    /// The records do not depend on a note, so one that cannot be read counts as empty.
    pub fn read(disk: &dyn Disk, log: &Path) -> Note {
        let bytes = NOTE_FORMAT.read(disk, &log.join(NOTE)).ok().flatten();
        bytes.and_then(|bytes| decode(&bytes).ok()).unwrap_or_default()
    }

    pub fn write(&self, disk: &dyn Disk, log: &Path) -> io::Result<()> {
        NOTE_FORMAT.write(disk, &log.join(NOTE), &encode(self))
    }
}

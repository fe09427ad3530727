//! The little of the metadata that is also kept beside the logs: [`Catalog`].
//!
//! It names the logs that the metadata has lost, and shows that the metadata has gone back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tailrace_host::Disk;
use tailrace_host::sealed::Format;
use tailrace_metadata::Label;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_types::{BrokerEpoch, LeaderEpoch, PartitionId, ProducerId, TopicId};

use super::data_dir::DataDir;

const FORMAT: Format = Format { tag: *b"TRCT", version: 1 };
/// In `logs/`, so that it goes wherever they go.
const CATALOG: &str = "catalog";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// Of the image that it was made from.
    pub version: u64,
    pub run: Option<BrokerEpoch>,
    pub next_producer_id: ProducerId,
    /// How many the cluster had.
    pub brokers: usize,
    pub topics: BTreeMap<TopicId, Listed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub label: Label,
    /// This broker's partitions, each with a leader epoch in which it was one.
    pub held: BTreeMap<i32, LeaderEpoch>,
}

impl Catalog {
    /// A damaged one counts as empty, like that of a folder which 0.5.0 wrote.
    pub(super) fn read(disk: &dyn Disk, logs: &Path) -> io::Result<Catalog> {
        let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        let read = FORMAT.read(disk, &logs.join(CATALOG));
        match read.and_then(|bytes| bytes.map(|bytes| decode(&bytes).map_err(invalid)).transpose()) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(%error, "going on without the catalog of the logs");
                Ok(Catalog::default())
            }
            read => Ok(read?.unwrap_or_default()),
        }
    }

    pub fn held_in(&self, id: PartitionId) -> Option<LeaderEpoch> {
        self.topics.get(&id.topic)?.held.get(&id.index).copied()
    }

    pub fn label(&self, topic: TopicId) -> Option<&Label> {
        Some(&self.topics.get(&topic)?.label)
    }

    /// Elections alone are not worth a write.
    pub fn says_the_same(&self, other: &Catalog) -> bool {
        let same = |((id, one), (other_id, other)): ((_, &Listed), (_, &Listed))| {
            id == other_id && one.label == other.label && one.held.keys().eq(other.held.keys())
        };
        (self.run, self.brokers, self.next_producer_id, self.topics.len())
            == (other.run, other.brokers, other.next_producer_id, other.topics.len())
            && self.topics.iter().zip(&other.topics).all(same)
    }
}

impl DataDir {
    pub fn catalog(&self) -> io::Result<Catalog> {
        Catalog::read(&*self.disk, &self.logs_dir())
    }

    /// Replaces `stored`. A topic stays in it for as long as it has a log, which may yet be set aside.
    pub fn store_catalog(&self, stored: &mut Catalog, mut next: Catalog) -> io::Result<()> {
        let gone = stored.topics.iter().filter(|(id, _)| !next.topics.contains_key(id));
        let gone: Vec<_> = gone.map(|(id, listed)| (*id, listed.clone())).collect();
        if !gone.is_empty() {
            let names = self.disk.list(&self.logs_dir())?;
            let left: BTreeSet<_> = names.iter().filter_map(|name| Some(name.rsplit_once('-')?.0)).collect();
            next.topics.extend(gone.into_iter().filter(|(id, _)| left.contains(&*id.to_string())));
        }
        if !next.says_the_same(stored) {
            FORMAT.write(&*self.disk, &self.logs_dir().join(CATALOG), &encode(&next))?;
            *stored = next;
        }
        Ok(())
    }
}

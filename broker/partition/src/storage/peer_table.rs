//! What a disk remembers of its cluster's disks: [`PeerTable`].
//!
//! It lies beside the quorum's folder, so that it also tells when that alone is put back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};
use tailrace_host::sealed::Format;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_rpc::{Founding, History, KnownDisk};
use tailrace_types::{BrokerId, ClusterId, DiskId};

use super::data_dir::DataDir;

const FORMAT: Format = Format { tag: *b"TRPT", version: 1 };
const FILE: &str = "peers";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerTable {
    cluster: ClusterId,
    disk: DiskId,
    /// The `--peers` that this folder was last found to fit.
    pub listed: Option<Vec<String>>,
    /// This disk too.
    pub disks: BTreeMap<DiskId, KnownDisk>,
    pub history: History,
    /// Brokers whose history conflicts with this one, and their disks.
    pub forks: BTreeMap<BrokerId, DiskId>,
    /// Disks whose history was given up in favour of this one.
    pub abandoned: BTreeSet<DiskId>,
}

impl DataDir {
    /// Without a table of its own, a disk knows only where to ask.
    pub fn peer_table(&self, founding: &Founding) -> io::Result<PeerTable> {
        let stored = match FORMAT.read(&*self.disk, &self.root.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(%error, "learning anew where the other brokers are, and how far");
                None
            }
            read => read?.and_then(|bytes| decode::<PeerTable>(&bytes).ok()),
        };
        let (listed, addresses): (_, Vec<_>) = match stored.filter(|table| table.cluster == founding.cluster)
        {
            Some(table) if table.disk == self.disk_id => return Ok(table),
            Some(table) => {
                (table.listed, table.disks.into_iter().map(|(disk, it)| (disk, it.address)).collect())
            }
            None => (None, founding.founders.iter().map(|it| (it.disk, it.address.clone())).collect()),
        };
        let disks = addresses.into_iter().map(|(disk, address)| (disk, KnownDisk { address, reached: None }));
        let (cluster, disk) = (founding.cluster, self.disk_id);
        Ok(PeerTable { cluster, disk, listed, disks: disks.collect(), ..PeerTable::default() })
    }

    pub fn store_peer_table(&self, table: &PeerTable) -> io::Result<()> {
        FORMAT.write(&*self.disk, &self.root.join(FILE), &encode(table))
    }
}

//! [`Snapshots`]: the newest snapshot, in its file and in memory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tailrace_host::sealed::Format;
use tailrace_host::{Disk, Host, Open};

use super::bit_flips::Flip;
use super::{damaged, naming};
use crate::codec::Codec;
use crate::proto;
use crate::raft::{Snapshot, SnapshotMeta};

const FORMAT: Format = Format { tag: *b"TRQS", version: 1 };
/// More than the file needs besides the state.
const SLACK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Snapshots(Arc<Shared>);

struct Shared {
    host: Host,
    path: PathBuf,
    /// Only ever a snapshot that is durable.
    current: Mutex<Option<Snapshot>>,
    /// Held during a write, because one snapshot may arrive while another is being taken.
    is_open: tokio::sync::Mutex<bool>,
}

pub(super) fn read(disk: &dyn Disk, path: &Path) -> io::Result<Option<Snapshot>> {
    let content = match FORMAT.read(disk, path) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            repair(disk, path).and_then(|()| FORMAT.read(disk, path))
        }
        read => read,
    };
    let content = content.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::Unsupported => error,
        _ => naming(path)(error),
    });
    let Some(content) = content? else { return Ok(None) };
    let stored = proto::StoredSnapshot::decode(Bytes::from(content)).map_err(|why| damaged(path, why))?;
    let meta = SnapshotMeta::required(stored.meta).map_err(|why| damaged(path, why))?;
    Ok(Some(Snapshot { meta, snapshot: stored.state }))
}

/// The state in the file, if there is a file. Unlike [`read`], it repairs nothing.
pub(super) fn peek(disk: &dyn Disk, path: &Path) -> io::Result<Option<Bytes>> {
    let Some(content) = FORMAT.read(disk, path)? else { return Ok(None) };
    Ok(Some(proto::StoredSnapshot::decode(Bytes::from(content)).map_err(|why| damaged(path, why))?.state))
}

/// Puts a single flipped bit right, and leaves any other damage as it is.
fn repair(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let file = disk.open(path, Open::Existing)?;
    let mut bytes = vec![0; file.size()? as usize];
    file.read_exact_at(&mut bytes, 0)?;
    let Some(flip) = Flip::in_sealed(&bytes) else { return Ok(()) };
    tracing::error!(path = %path.display(), byte = flip.byte, "repairing a flipped bit in the metadata snapshot");
    flip.undo(&*file, &mut bytes)
}

impl Snapshots {
    pub(super) fn new(host: Host, path: PathBuf, current: Option<Snapshot>) -> Self {
        Self(Arc::new(Shared { host, path, current: Mutex::new(current), is_open: true.into() }))
    }

    pub fn current(&self) -> Option<Snapshot> {
        self.0.current.lock().clone()
    }

    /// Makes `snapshot` the current one, unless that is newer. An error leaves the current one.
    pub async fn save(&self, snapshot: Snapshot) -> io::Result<()> {
        let is_open = self.0.is_open.lock().await;
        if !*is_open {
            return Err(io::Error::other("the metadata quorum was shut down"));
        }
        if self.current().is_some_and(|current| current.meta.last_log_id >= snapshot.meta.last_log_id) {
            return Ok(());
        }
        let stored =
            proto::StoredSnapshot { meta: Some(snapshot.meta.encode()), state: snapshot.snapshot.clone() };
        let (disk, path) = (self.0.host.disk.clone(), self.0.path.clone());
        let writing = self.0.host.blocking(move || {
            FORMAT.write(&*disk, &path, &stored.encode_to_vec()).map_err(naming(&path)).inspect_err(|_| {
                // Half a file would hold on to the last of the space.
                let _ = disk.remove_file(&path.with_added_extension("tmp"));
            })
        });
        writing.await?;
        *self.0.current.lock() = Some(snapshot);
        Ok(())
    }

    /// Whether the volume has space for a snapshot of this size.
    pub async fn fits(&self, bytes: u64) -> io::Result<bool> {
        let (disk, path) = (self.0.host.disk.clone(), self.0.path.clone());
        let space = self.0.host.blocking(move || disk.space(path.parent().unwrap_or(Path::new(".")))).await?;
        Ok(space.free_bytes >= bytes + SLACK_BYTES)
    }

    /// Waits for a write in progress, and refuses later ones.
    pub async fn close(&self) {
        *self.0.is_open.lock().await = false;
    }
}

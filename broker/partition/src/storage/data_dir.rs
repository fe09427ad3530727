//! The data folder's lock, identity and layout: [`DataDir`].

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tailrace_host::sealed::Format;
use tailrace_host::{Disk, Host, Open};
use tailrace_metadata::encoding::{decode, encode};
use tailrace_rpc::Founding;
use tailrace_types::{BrokerId, DiskId, PartitionId};
use tokio::sync::watch;

const IDENTITY_FORMAT: Format = Format { tag: *b"TRID", version: 1 };
const IDENTITY: &str = "identity";
const QUORUM: &str = "quorum";
const LOGS: &str = "logs";
const SET_ASIDE: &str = "set-aside";
pub const CLEAN_SHUTDOWN: &str = "clean-shutdown";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    disk: DiskId,
    broker: BrokerId,
    founding: Option<Founding>,
    /// The quorum's files have been made, so without them this disk has forgotten what it promised.
    in_quorum: bool,
    /// Another disk has replaced this one, so the next start sets its data aside.
    retired: bool,
    /// With `retired`: the new disk stays in the cluster, and goes on using these logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    renewal: Option<KeptLogs>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum KeptLogs {
    All,
    Only(Vec<PartitionId>),
}

/// All methods that return a `Result` wait for the disk.
pub struct DataDir {
    pub disk_id: DiskId,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) root: PathBuf,
    identity: Mutex<Identity>,
    founding: watch::Sender<Option<Founding>>,
    _lock: Box<dyn Send + Sync>,
}

impl DataDir {
    /// Locks the folder, and formats it if it is new.
    pub fn open(host: &Host, root: &Path, broker: BrokerId) -> anyhow::Result<DataDir> {
        let (disk, name) = (&*host.disk, root.display());
        disk.create_dir_all(root).with_context(|| format!("cannot create the data folder {name}"))?;
        let lock = match disk.lock(&root.join("lock")) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("{name} is locked by another broker; stop it or choose a different --data-dir")
            }
            locked => locked.with_context(|| format!("cannot lock the data folder {name}"))?,
        };
        if let Some((snapshot, commits)) = tailrace_quorum::peek(disk, &root.join(QUORUM)) {
            tailrace_metadata::check_stored_format(snapshot.as_ref(), &commits)
                .with_context(|| format!("cannot use the data folder {name}"))?;
        }
        let stored = IDENTITY_FORMAT.read(disk, &root.join(IDENTITY))?;
        let identity = match stored.map(|bytes| decode::<Identity>(&bytes)).transpose()? {
            Some(identity) if identity.broker != broker => {
                bail!(
                    "{name} belongs to broker {0}, not {broker}; use --id {0} or another --data-dir",
                    identity.broker
                )
            }
            Some(identity) if identity.retired => {
                set_disk_aside(disk, root, &identity)
                    .with_context(|| format!("cannot set aside the data in {name}"))?;
                match identity.renewal {
                    Some(_) => new_identity(host, root, broker, identity.founding)?,
                    None => format(host, root, broker)?,
                }
            }
            Some(identity) => identity,
            None => format(host, root, broker)?,
        };
        // A voter that forgot its votes could undo commits, and a lone one would forget every topic.
        let quorum_log = root.join(QUORUM).join(tailrace_quorum::LOG_FILE);
        if identity.in_quorum {
            disk.open(&quorum_log, Open::Existing).with_context(|| {
                format!(
                    "cannot open {}; restore it, or empty {name} to join as a new disk",
                    quorum_log.display()
                )
            })?;
        }
        disk.create_dir_all(&root.join(LOGS))?;
        Ok(DataDir {
            disk_id: identity.disk,
            disk: host.disk.clone(),
            root: root.into(),
            founding: watch::Sender::new(identity.founding.clone()),
            identity: Mutex::new(identity),
            _lock: lock,
        })
    }

    pub fn founding(&self) -> &watch::Sender<Option<Founding>> {
        &self.founding
    }

    /// Binds a blank disk to the cluster for good. Any later offer changes nothing.
    pub fn accept(&self, founding: Founding) -> io::Result<()> {
        self.change_identity(|identity| identity.founding = identity.founding.take().or(Some(founding)))
    }

    pub fn note_quorum_opened(&self) -> io::Result<()> {
        self.change_identity(|identity| identity.in_quorum = true)
    }

    pub fn retire(&self) -> io::Result<()> {
        self.change_identity(|identity| identity.retired = true)
    }

    /// Makes this a new disk of the same cluster at the next start. What the old one promised the quorum is
    /// then void, and the controller trusts none of its logs until they have caught up.
    pub fn renew(&self, kept: KeptLogs) -> io::Result<()> {
        self.change_identity(|identity| (identity.retired, identity.renewal) = (true, Some(kept)))
    }

    fn change_identity(&self, change: impl FnOnce(&mut Identity)) -> io::Result<()> {
        let mut identity = self.identity.lock();
        let mut changed = identity.clone();
        change(&mut changed);
        if changed != *identity {
            store(&*self.disk, &self.root, &changed)?;
            self.founding.send_replace(changed.founding.clone());
            *identity = changed;
        }
        Ok(())
    }

    pub fn quorum_dir(&self) -> PathBuf {
        self.root.join(QUORUM)
    }

    pub(crate) fn aside_dir(&self) -> PathBuf {
        self.root.join(SET_ASIDE)
    }

    pub fn logs_dir(&self) -> PathBuf {
        self.root.join(LOGS)
    }

    /// Named by topic id, so that a recreated topic never meets the old one's files.
    pub fn log_dir(&self, id: PartitionId) -> PathBuf {
        self.logs_dir().join(id.to_string())
    }

    /// What cannot be deleted now is found again at the next start.
    pub fn delete_log(&self, id: PartitionId) {
        if let Err(error) = unless_missing(self.disk.remove_dir_all(&self.log_dir(id))) {
            tracing::warn!(partition = %id, %error, "cannot delete the log of a deleted topic");
        }
    }
}

fn format(host: &Host, root: &Path, broker: BrokerId) -> anyhow::Result<Identity> {
    let disk = &*host.disk;
    for dir in [QUORUM, LOGS].map(|name| root.join(name)) {
        disk.create_dir_all(&dir)?;
        if !disk.list(&dir)?.is_empty() {
            let (dir, root) = (dir.display(), root.display());
            bail!(
                "{dir} holds data, but {root} has no {IDENTITY} file; restore that, or use an empty \
                 --data-dir"
            );
        }
    }
    disk.sync_dir(root)?;
    // The folder may be new itself. Its parent need not be ours to read.
    root.parent().map(|parent| disk.sync_dir(if parent == Path::new("") { Path::new(".") } else { parent }));
    new_identity(host, root, broker, None)
}

fn new_identity(
    host: &Host,
    root: &Path,
    broker: BrokerId,
    founding: Option<Founding>,
) -> anyhow::Result<Identity> {
    let disk = DiskId::from_random(host.system.random());
    let identity = Identity { disk, broker, founding, in_quorum: false, retired: false, renewal: None };
    store(&*host.disk, root, &identity)
        .with_context(|| format!("cannot write to the data folder {}", root.display()))?;
    Ok(identity)
}

fn store(disk: &dyn Disk, root: &Path, identity: &Identity) -> io::Result<()> {
    IDENTITY_FORMAT.write(disk, &root.join(IDENTITY), &encode(identity))
}

/// Safe to repeat after a crash, since the identity that asks for it is replaced last.
fn set_disk_aside(disk: &dyn Disk, root: &Path, retired: &Identity) -> io::Result<()> {
    let kept = root.join(SET_ASIDE).join(format!("disk-{}", retired.disk));
    disk.create_dir_all(&kept)?;
    let moved = disk.list(&kept)?;
    let whole = [QUORUM, CLEAN_SHUTDOWN].into_iter().chain(retired.renewal.is_none().then_some(LOGS));
    for name in whole.filter(|name| !moved.iter().any(|done| done == name)) {
        unless_missing(disk.rename(&root.join(name), &kept.join(name)))?;
    }
    if let Some(KeptLogs::Only(staying)) = &retired.renewal {
        let staying: BTreeSet<_> = staying.iter().map(PartitionId::to_string).collect();
        let (from, to) = (root.join(LOGS), kept.join(LOGS));
        disk.create_dir_all(&to)?;
        [&kept, &root.join(SET_ASIDE), root].into_iter().try_for_each(|dir| disk.sync_dir(dir))?;
        for name in disk.list(&from)?.into_iter().filter(|name| !staying.contains(name)) {
            disk.rename(&from.join(&name), &to.join(&name))?;
        }
        [&to, &from].into_iter().try_for_each(|dir| disk.sync_dir(dir))?;
    }
    let what = match retired.renewal {
        None => "this disk was replaced; its data is set aside, and it joins anew",
        Some(KeptLogs::All) => "this disk's old metadata is set aside; it joins anew, and its logs catch up",
        Some(KeptLogs::Only(_)) => "the abandoned history is set aside; this disk joins anew, and refills",
    };
    tracing::warn!(kept = %kept.display(), "{what}");
    [&kept, &root.join(SET_ASIDE), root].into_iter().try_for_each(|dir| disk.sync_dir(dir))
}

pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

//! Logs under `set-aside/` that are promised to partitions which the metadata may be about to have: [`Claims`].
//!
//! A take-back first notes a claim in each log, and then commits the topic. A log moves only once an image
//! shows that commit, so a crash at any step leaves it either set aside or in its partition.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tailrace_log::{Log, LogConfig, OpenError, Store};
use tailrace_metadata::Image;
use tailrace_types::{BrokerId, LeaderEpoch, PartitionId};

use super::exists;
use crate::environment::Environment;
use crate::storage::{DataDir, NOTE, Note, StoredLog};

#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<PartitionId, (String, LeaderEpoch)>>);

impl Claims {
    /// Slow. Finds the claims of earlier runs, and returns how many entries there are.
    pub fn load(&self, data: &DataDir) -> io::Result<usize> {
        let names = data.entry_names()?;
        let count = names.len();
        for name in names {
            if let Some((id, epoch)) = Note::read(&*data.disk, &data.aside_dir().join(&name)).claim {
                self.0.lock().insert(id, (name, epoch));
            }
        }
        Ok(count)
    }

    /// Slow. Each log loses any earlier claim, and so does each partition.
    pub fn make(
        &self,
        env: &Environment,
        store: &Arc<Store>,
        logs: Vec<(String, PartitionId, LeaderEpoch)>,
    ) -> anyhow::Result<()> {
        let data = &env.data;
        let (disk, present) = (&*data.disk, data.entry_names()?);
        for (name, id, epoch) in logs {
            ensure!(present.binary_search(&name).is_ok(), "{name} is no longer set aside");
            let note = |name: &str, claim| {
                let path = data.aside_dir().join(name);
                Note { claim, ..Note::read(disk, &path) }.write(disk, &path)
            };
            let rival = self.0.lock().get(&id).map(|(rival, _)| rival.clone());
            if let Some(rival) = rival.filter(|rival| *rival != name && present.binary_search(rival).is_ok())
            {
                note(&rival, None)?;
            }
            let mut log =
                Log::open_what_is_left(store.clone(), data.aside_dir().join(&name), LogConfig::default())?;
            log.date_recovered(env.now());
            // A checkpoint now keeps its next opening, which holds up other partitions, short.
            log.close()?;
            note(&name, Some((id, epoch)))?;
            let mut claims = self.0.lock();
            claims.retain(|_, (claimed, _)| *claimed != name);
            claims.insert(id, (name, epoch));
        }
        Ok(())
    }

    /// Takes out the claims whose partitions now exist, and returns those that were made this broker's.
    pub fn settle(&self, image: &Image, me: BrokerId) -> Vec<(PartitionId, String)> {
        let mut claims = self.0.lock();
        let settled = claims.extract_if(.., |id, _| image.partition(*id).is_some());
        let is_granted = |id, epoch| {
            image
                .partition(id)
                .is_some_and(|it| it.original().first() == Some(&me) && it.leader_epoch >= epoch)
        };
        settled.filter(|(id, (_, epoch))| is_granted(*id, *epoch)).map(|(id, (name, _))| (id, name)).collect()
    }
}

/// Slow. Moves an entry into its partition's place. `None` if it has been discarded, or the place is taken.
pub fn put_back(
    env: &Environment,
    store: Arc<Store>,
    id: PartitionId,
    name: &str,
) -> anyhow::Result<Option<StoredLog>> {
    let (data, disk) = (&env.data, &*env.data.disk);
    let (from, to) = (data.aside_dir().join(name), data.log_dir(id));
    if !exists(disk, &from)? || exists(disk, &to)? {
        return Ok(None);
    }
    disk.rename(&from, &to).with_context(|| format!("cannot move {}", from.display()))?;
    disk.sync_dir(&data.logs_dir())?;
    disk.sync_dir(from.parent().unwrap_or(&from))?;
    // One that stays is replaced if the log is ever set aside again.
    let _ = disk.remove_file(&to.join(NOTE));
    env.inventory.forget_sizes();
    tracing::info!(entry = name, log = %id, "took a log back");
    match Log::open(store, to, LogConfig::default()) {
        Err(OpenError::Damaged { .. }) => Ok(Some(StoredLog::Damaged)),
        log => Ok(Some(StoredLog::Log(Box::new(log?)))),
    }
}

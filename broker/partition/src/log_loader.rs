//! Opening the logs at a start, and the marker of a clean shutdown.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tailrace_host::sealed::Format;
use tailrace_log::{Log, LogConfig, OpenError, Store};
use tailrace_metadata::encoding::{decode, encode};
use tailrace_types::{BrokerEpoch, Offset, PartitionId};

use crate::environment::Environment;
use crate::set_aside::make_place_for_cut;
use crate::storage::{CLEAN_SHUTDOWN, DataDir, StoredLog, inventory, unless_missing};

const MARKER_FORMAT: Format = Format { tag: *b"TRCS", version: 1 };
const OPENED_AT_ONCE: usize = 8;

/// Says that a run of the broker synced all it had, and what that was.
#[derive(Serialize, Deserialize)]
pub struct CleanShutdown {
    pub epoch: BrokerEpoch,
    pub log_ends: Vec<(PartitionId, Offset)>,
}

pub struct Recovered {
    pub logs: BTreeMap<PartitionId, StoredLog>,
    pub clean_epoch: Option<BrokerEpoch>,
    /// Logs that hold less than the controller has reason to believe.
    pub damaged: Vec<PartitionId>,
}

impl DataDir {
    pub fn mark_clean(&self, marker: &CleanShutdown) -> io::Result<()> {
        MARKER_FORMAT.write(&*self.disk, &self.root.join(CLEAN_SHUTDOWN), &encode(marker))
    }

    /// Must be durable before the first write of a run.
    pub fn unmark_clean(&self) -> io::Result<()> {
        unless_missing(self.disk.remove_file(&self.root.join(CLEAN_SHUTDOWN)))?;
        self.disk.sync_dir(&self.root)
    }

    fn clean_marker(&self) -> anyhow::Result<Option<CleanShutdown>> {
        match MARKER_FORMAT.read(&*self.disk, &self.root.join(CLEAN_SHUTDOWN)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(%error, "treating the last shutdown as a crash");
                Ok(None)
            }
            read => Ok(read?.map(|bytes| decode(&bytes)).transpose()?),
        }
    }
}

pub async fn open_logs(env: &Arc<Environment>, store: &Arc<Store>) -> anyhow::Result<Recovered> {
    let this = env.clone();
    store.set_cuts_aside_with(Box::new(move |log, why| {
        let id = log.file_name().and_then(|name| inventory::parse(name.to_str()?).0);
        let kept = make_place_for_cut(&this, id.ok_or(io::ErrorKind::InvalidInput)?)?;
        tracing::warn!(log = %log.display(), kept = %kept.display(), why, "setting the end of a log aside");
        Ok(kept)
    }));
    let this = env.clone();
    let list = move || anyhow::Ok((this.data.clean_marker()?, this.data.disk.list(&this.data.logs_dir())?));
    let (marker, names) = env.host.blocking(list).await?;
    let ids: Vec<_> = names.iter().filter_map(|name| parse_name(name)).collect();
    let open = |id| {
        let (store, dir) = (store.clone(), env.data.log_dir(id));
        env.host.blocking(move || (id, Log::open(store, dir, LogConfig::default())))
    };
    let mut opened = stream::iter(ids).map(open).buffered(OPENED_AT_ONCE);
    let (mut logs, mut damaged) = (BTreeMap::new(), Vec::new());
    while let Some((id, log)) = opened.next().await {
        let stored = match log {
            Err(error @ OpenError::Damaged { .. }) => {
                tracing::error!(%error, "this replica is offline until it is refilled or salvaged");
                damaged.push(id);
                StoredLog::Damaged
            }
            log => {
                let mut log =
                    log.with_context(|| format!("cannot open {}", env.data.log_dir(id).display()))?;
                log.date_recovered(env.now());
                damaged.extend(log.is_interrupted().then_some(id));
                StoredLog::Log(Box::new(log))
            }
        };
        logs.insert(id, stored);
    }
    for &(id, end) in marker.iter().flat_map(|marker| &marker.log_ends) {
        let is_whole = match logs.get(&id) {
            Some(StoredLog::Log(log)) if log.is_interrupted() => continue,
            Some(StoredLog::Log(log)) => log.end() >= end,
            Some(StoredLog::Damaged) => continue,
            None => false,
        };
        if !is_whole {
            tracing::error!(
                log = %env.data.log_dir(id).display(),
                "records were removed while the broker was stopped"
            );
            damaged.push(id);
        }
    }
    Ok(Recovered { logs, clean_epoch: marker.map(|marker| marker.epoch), damaged })
}

/// `None` for whatever else people put there.
fn parse_name(name: &str) -> Option<PartitionId> {
    let (topic, index) = name.rsplit_once('-')?;
    Some(PartitionId { topic: topic.parse().ok()?, index: index.parse().ok()? })
        .filter(|id| id.to_string() == name)
}

//! The views' readers that stand before a record whose schema is lacking: [`SchemaWaits`].

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_filter::Filter;
use tailrace_schema::SchemaId;
use tailrace_types::{Offset, PartitionId};
use tokio::time::{Instant, sleep};

use super::ReplicaContext;
use super::delayed_fetch::{FOR_SCHEMAS, FetchWatcher, Watchers};

/// Past these they are forgotten, and each costs one more read.
const MAX_STALLS: usize = 10_000;
/// A reader that is woken reads its batches again, so answers that come in a row share a wake.
const WAKE_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct SchemaWaits {
    watchers: Mutex<Watchers<FOR_SCHEMAS>>,
    /// By the source's partition, the record, and the filter's address, which the `Weak` keeps from being reused.
    stalls: Mutex<BTreeMap<(PartitionId, Offset, usize), Stall>>,
}

type Stall = (SchemaId, Weak<Filter>);

impl ReplicaContext {
    /// Whether reading through the filter may have to wait for the registry.
    pub(super) fn decodes_for(&self, filter: &Filter) -> bool {
        self.env.schemas.is_enabled() && filter.reads().contains(&true)
    }

    /// It must come before the read, so that no answer is missed.
    pub(super) fn watch_schemas(&self, filter: &Filter, watcher: &Arc<FetchWatcher>) {
        if self.decodes_for(filter) {
            self.schema_waits.watchers.lock().add(watcher);
        }
    }

    pub(super) fn note_stall(&self, source: PartitionId, at: Offset, filter: &Arc<Filter>, lacks: SchemaId) {
        self.env.schemas.want(lacks);
        let mut stalls = self.schema_waits.stalls.lock();
        if stalls.len() >= MAX_STALLS {
            stalls.clear();
        }
        stalls.insert((source, at, Arc::as_ptr(filter).addr()), (lacks, Arc::downgrade(filter)));
    }

    /// The schema for want of which a read from here would get nowhere.
    pub(super) fn stall(&self, source: PartitionId, at: Offset, filter: &Arc<Filter>) -> Option<SchemaId> {
        self.decodes_for(filter).then_some(())?;
        let (mut stalls, key) = (self.schema_waits.stalls.lock(), (source, at, Arc::as_ptr(filter).addr()));
        let (lacks, _) = stalls.get(&key)?;
        let lacks = Some(*lacks).filter(|it| self.env.schemas.still_want(*it));
        if lacks.is_none() {
            stalls.remove(&key);
        }
        lacks
    }

    pub(super) async fn wake_for_schemas(self: Arc<Self>) {
        let (mut answers, mut woken) = (self.env.schemas.answers.subscribe(), Instant::now());
        while answers.changed().await.is_ok() {
            while self.env.schemas.is_busy() && woken.elapsed() < WAKE_EVERY {
                sleep(WAKE_EVERY / 10).await;
            }
            answers.mark_unchanged();
            woken = Instant::now();
            // Another reader may want the same schema anew before these have looked.
            self.schema_waits.stalls.lock().retain(|_, (lacks, _)| self.env.schemas.is_failing(*lacks));
            self.schema_waits.watchers.lock().wake();
        }
    }
}

//! The broker's one task that notices files which were deleted, shortened or replaced under it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tailrace_log::{FileCheck, Missing, Rescue};
use tailrace_types::{Offset, PartitionId};
use tokio::time::sleep;

use super::Replica;
use super::local_metadata::LocalMetadata;
use super::manager::{Phase, ReplicaManager};

const ROUND: Duration = Duration::from_secs(1);
/// Each round looks at the newest file of every log that has grown, and in turn at this many others.
const FILES_IN_TURN: usize = 200;

#[derive(Default)]
struct Rounds {
    ends: BTreeMap<PartitionId, Offset>,
    turns: VecDeque<PartitionId>,
}

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    let (mut rounds, mut reported) = (Rounds::default(), BTreeSet::new());
    while *manager.phase.borrow() < Phase::HandingOver {
        sleep(ROUND).await;
        let (metadata, suspects);
        metadata = manager.metadata();
        reported.retain(|id| metadata.replica(*id).is_some());
        (suspects, rounds) = manager.env.host.blocking(move || (rounds.look(&metadata), rounds)).await;
        for replica in suspects {
            let Some(Missing { offset, loses_appends, why }) = replica.find_missing().await else { continue };
            if loses_appends {
                replica.give_up(&mut replica.inner.lock(), &why, false);
                continue;
            }
            if reported.insert(replica.id) {
                tracing::error!(partition = replica.name, why, "a log's file has changed under the broker");
            }
            replica.refill_if_vouched_for(&replica.others(), offset, &why).await;
            replica.make_do(offset).await;
        }
    }
}

impl Rounds {
    /// Slow. The replicas that seem to lack something.
    fn look(&mut self, metadata: &LocalMetadata) -> Vec<Arc<Replica>> {
        let mut due = BTreeMap::new();
        let ends = metadata.replicas().map(|replica| (replica.id, replica.with_log(|log| log.end())));
        let before = std::mem::replace(&mut self.ends, ends.collect());
        for (id, end) in &self.ends {
            let replica = metadata.replica(*id).expect("the ends are this metadata's");
            let has_failed = replica.context.disk.has_just_failed(&replica.name);
            if has_failed || before.get(id).is_some_and(|before| before != end) {
                due.extend(replica.check_files(1).map(|check| (*id, (replica, check))));
            }
        }
        if self.turns.is_empty() {
            self.turns.extend(self.ends.keys());
        }
        let mut files = 0;
        while files < FILES_IN_TURN
            && let Some(id) = self.turns.pop_front()
        {
            let Some(replica) = metadata.replica(id) else { continue };
            let Some(check) = replica.check_files(usize::MAX) else { continue };
            files += check.file_count();
            due.insert(id, (replica, check));
        }
        let lacking = due.into_values().filter_map(|(replica, check)| check.run().ok()?.map(|_| replica));
        lacking.cloned().collect()
    }
}

impl Replica {
    fn check_files(&self, segments: usize) -> Option<FileCheck> {
        let inner = self.inner.lock();
        inner.is_in_use().then(|| inner.log.check_files(segments))
    }

    /// Unless the log has been given up, it is repaired in place as far as that is possible.
    async fn make_do(self: &Arc<Self>, offset: Offset) {
        let (_exclusive, this) = (self.exclusive.lock().await, self.clone());
        let accept = move || {
            let rescue = this.with_log(|log| log.begin_rescue(offset));
            if let Some(rescue) = rescue.filter(|_| this.inner.lock().is_in_use()) {
                this.rescue(rescue);
            }
            let inner = &mut *this.inner.lock();
            if inner.is_in_use() {
                inner
                    .log
                    .accept_shortening()
                    .unwrap_or_else(|error| this.report_storage_error(inner, &error));
                this.suspect(offset);
            }
        };
        self.context.env.host.blocking(accept).await;
    }

    /// Slow.
    pub(super) fn rescue(&self, rescue: Rescue) {
        match rescue.run(|bytes| self.context.disk.admits_replica(bytes)) {
            Ok(true) => {
                tracing::warn!(partition = self.name, "wrote a deleted segment again");
                self.context.env.metrics.found_damage(1);
                self.context.env.metrics.repaired_damage(1);
            }
            Ok(false) => {}
            Err(error) => self.context.disk.note_write_error(&self.name, &error),
        }
    }

    /// Looks again while nothing of the broker's own can move a file.
    async fn find_missing(self: &Arc<Self>) -> Option<Missing> {
        let (_exclusive, this) = (self.exclusive.lock().await, self.clone());
        self.context.env.host.blocking(move || this.check_files(usize::MAX)?.run().ok()?).await
    }
}

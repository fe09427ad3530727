//! The broker's one task that brings back the logs which a start could not open to their end, or which
//! have lost a file and have no leader to refill from.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tailrace_host::{Disk, Open};
use tailrace_log::{Damage, Interruption, Log, OpenError, RepairError};
use tailrace_types::{BrokerId, Offset, PartitionId};
use tokio::time::{Instant, sleep};

use super::manager::{Phase, ReplicaManager};
use super::repair::{NoCopy, Unrepaired};
use super::{Inner, Replica, Role, log_config};

const RETRY_EVERY: Duration = Duration::from_millis(200);
const IDLE_EVERY: Duration = Duration::from_secs(5);
/// How long the other replicas get to come up, before a log makes do without them.
const PATIENCE: Duration = Duration::from_secs(15);
/// A folder that has changed more recently may be in the middle of being copied back.
const AT_REST: Duration = Duration::from_secs(5);

/// What has been done for one log.
struct Attempts {
    since: Instant,
    /// The place that was last reported.
    reported: Option<Offset>,
    has_complained: bool,
    has_salvaged: bool,
    /// Those of the folder's files, and since when.
    sizes: Option<(Vec<u64>, Instant)>,
}

enum Way {
    Wait,
    Pass,
    Cut,
}

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    let mut waiting = BTreeMap::<PartitionId, Attempts>::new();
    while *manager.phase.borrow() < Phase::HandingOver {
        let (metadata, mut before) = (manager.metadata(), std::mem::take(&mut waiting));
        let mut is_any_busy = false;
        for replica in metadata.replicas() {
            match replica.lock_unless_busy().map(|inner| replica.needs_reopening(&inner)) {
                Some(true) => {}
                Some(false) => continue,
                None => {
                    waiting.extend(before.remove_entry(&replica.id));
                    is_any_busy = true;
                    continue;
                }
            }
            let fresh = || Attempts {
                since: Instant::now(),
                reported: None,
                has_complained: false,
                has_salvaged: false,
                sizes: None,
            };
            let mut attempts = before.remove(&replica.id).unwrap_or_else(fresh);
            replica.salvage_if_needed(&mut attempts).await;
            let mut reached = None;
            // A disk that forgets a repair must not keep this task to itself.
            while let Some(interruption) = replica.with_log(Log::interruption)
                && reached.replace(interruption.damage().offset) != reached
                && replica.get_past(interruption, &mut attempts).await
            {}
            waiting.insert(replica.id, attempts);
        }
        drop(metadata);
        sleep(if waiting.is_empty() && !is_any_busy { IDLE_EVERY } else { RETRY_EVERY }).await;
    }
}

fn sizes_in(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<u64>> {
    let size = |name: &String| disk.open(&dir.join(name), Open::Existing).and_then(|file| file.size());
    Ok(disk.list(dir)?.iter().map(|name| size(name).unwrap_or_default()).collect())
}

impl Replica {
    fn needs_reopening(&self, inner: &Inner) -> bool {
        inner.damaged || inner.log.is_interrupted() || inner.is_stranded(self.context.env.id)
    }

    /// A log that did not open, or has lost its newest file, is refilled if another replica leads. This is for
    /// when none does.
    async fn salvage_if_needed(self: &Arc<Self>, attempts: &mut Attempts) {
        let (config, is_stranded) = {
            let inner = self.inner.lock();
            let has_waited = inner.state.replicas.len() == 1 || attempts.since.elapsed() >= PATIENCE;
            let is_stranded = inner.is_stranded(self.context.env.id);
            let is_lost = inner.damaged || is_stranded;
            if !is_lost || self.is_led_by_another(&inner) || !has_waited || attempts.has_salvaged {
                return;
            }
            (log_config(&inner.settings), is_stranded)
        };
        let env = &self.context.env;
        let (store, dir) = (self.context.store.clone(), env.data.log_dir(self.id));
        // A folder that was moved away can still be put back, as long as the partition does not begin anew.
        let (disk, folder) = (env.host.disk.clone(), dir.clone());
        let Ok(sizes) = env.host.blocking(move || sizes_in(&*disk, &folder)).await else { return };
        if attempts.sizes.as_ref().is_none_or(|(before, _)| *before != sizes) {
            attempts.sizes = Some((sizes, Instant::now()));
        }
        if is_stranded && attempts.sizes.as_ref().is_some_and(|(_, since)| since.elapsed() < AT_REST) {
            return;
        }
        tracing::warn!(partition = self.name, "no other replica leads, so this one goes on with what it has");
        let this = self.clone();
        let salvage = move || {
            this.with_log(Log::begin_rescues).into_iter().for_each(|rescue| this.rescue(rescue));
            Log::salvage(store, dir, config)
        };
        attempts.has_salvaged = self.reopen(salvage).await;
    }

    fn is_led_by_another(&self, inner: &Inner) -> bool {
        inner.state.leader.is_some_and(|leader| leader != self.context.env.id)
    }

    /// Returns whether the log got any further.
    async fn get_past(self: &Arc<Self>, interruption: Interruption, attempts: &mut Attempts) -> bool {
        let (Damage { offset, why }, metrics) = (interruption.damage(), &self.context.env.metrics);
        if attempts.reported.replace(offset) != Some(offset) {
            tracing::error!(partition = self.name, %offset, why, "the start found a damaged batch");
        }
        let mut answers = Vec::new();
        let is_repaired = 'repairing: {
            for source in self.others() {
                let repaired = async {
                    let copy = self.ask(source, offset, interruption.epoch()).await?;
                    self.write_into(&interruption, move |it| it.repair(&copy)).await
                };
                match repaired.await {
                    Ok(until) => {
                        tracing::warn!(partition = self.name, %offset, %until, %source, "repaired the damage from another replica");
                        break 'repairing true;
                    }
                    Err((answer, why)) => answers.push((source, answer, why)),
                }
            }
            self.write_into(&interruption, |it| Ok(it.repair_marker()?)).await == Ok(true)
        };
        if is_repaired {
            metrics.found_damage(1);
            metrics.repaired_damage(1);
            return self.reopen(move || interruption.reopen()).await;
        }
        let why = Unrepaired::of(&answers).why;
        match self.way_on(&interruption, &answers, attempts.since.elapsed() >= PATIENCE) {
            Way::Wait => {
                if attempts.since.elapsed() >= PATIENCE
                    && !std::mem::replace(&mut attempts.has_complained, true)
                {
                    tracing::error!(partition = self.name, %offset, why, "waiting for a copy of the damaged batch");
                }
                false
            }
            Way::Pass => {
                tracing::error!(partition = self.name, %offset, why, "no copy mends the damage; going on behind it");
                let has_passed = self.reopen(|| interruption.pass()).await;
                self.suspect(offset);
                has_passed
            }
            Way::Cut => {
                tracing::error!(partition = self.name, %offset, why, "no copy mends the damage; setting the rest aside");
                let is_cut = self.reopen(|| interruption.cut()).await;
                metrics.found_damage(is_cut.into());
                is_cut
            }
        }
    }

    fn way_on(
        &self,
        interruption: &Interruption,
        answers: &[(BrokerId, NoCopy, String)],
        has_waited: bool,
    ) -> Way {
        let leader = self.inner.lock().state.leader;
        let any = |wanted| answers.iter().any(|(_, answer, _)| *answer == wanted);
        let may_drop_records = || self.context.env.image().allows_unclean_election(self.id);
        match answers.iter().find(|(id, ..)| Some(*id) == leader).map(|(_, answer, _)| *answer) {
            // The leader has all that was committed, and sends it again.
            Some(NoCopy::Useless) => Way::Cut,
            Some(NoCopy::Down) => Way::Wait,
            _ if any(NoCopy::Unknown) || any(NoCopy::Unwritten) || (any(NoCopy::Down) && !has_waited) => {
                Way::Wait
            }
            _ if interruption.is_passable() => Way::Pass,
            _ if any(NoCopy::Down) && !may_drop_records() => Way::Wait,
            _ => Way::Cut,
        }
    }

    async fn write_into<T: Send + 'static>(
        &self,
        interruption: &Interruption,
        write: impl FnOnce(&Interruption) -> Result<T, RepairError> + Send + 'static,
    ) -> Result<T, (NoCopy, String)> {
        let (_exclusive, interruption) = (self.exclusive.lock().await, interruption.clone());
        if matches!(self.inner.lock().role, Role::Closed) {
            return Err((NoCopy::Unknown, "the replica is closed".into()));
        }
        self.context
            .env
            .host
            .blocking(move || write(&interruption))
            .await
            .map_err(|error| self.report_repair_error(error))
    }

    /// Puts another opening of the same folder in the log's place. Returns whether that is settled, or else
    /// worth trying again.
    async fn reopen(
        self: &Arc<Self>,
        open: impl FnOnce() -> Result<Log, OpenError> + Send + 'static,
    ) -> bool {
        let _exclusive = self.exclusive.lock().await;
        let is_wanted = {
            let inner = self.inner.lock();
            !matches!(inner.role, Role::Closed) && self.needs_reopening(&inner)
        };
        if !is_wanted {
            return false;
        }
        let opened = self.context.env.host.blocking(open).await;
        let inner = &mut *self.inner.lock();
        match opened {
            Ok(mut log) => {
                log.set_config(log_config(&inner.settings));
                log.date_recovered(self.context.env.now());
                (inner.log, inner.damaged, inner.unfit) = (log, false, None);
                self.stop_following(inner);
                // A log that is taken back is made the leader as it is.
                if inner.is_sound()
                    && matches!(inner.role, Role::Idle)
                    && !self.is_led_by_another(inner)
                    && inner.state.leader.is_some()
                {
                    self.begin_leading(inner);
                    self.settle(inner);
                }
            }
            Err(error @ OpenError::Damaged { .. }) => {
                tracing::error!(%error, "this replica stays offline until another one leads");
                inner.log.start_afresh();
                (inner.damaged, inner.unfit) = (true, None);
            }
            Err(OpenError::Io(error)) if error.kind() == io::ErrorKind::StorageFull => {
                self.context.disk.note_write_error(&self.name, &error);
                return false;
            }
            // As at a start, for it may have been a sync that failed.
            Err(error) => {
                self.context.env.fail(format!("partition {}: {error}", self.name));
                return false;
            }
        }
        true
    }
}

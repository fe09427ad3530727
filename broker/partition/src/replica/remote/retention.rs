//! What may leave a disk once there is a bucket: by retention, by compaction, and by tiering.

use std::sync::Arc;
use std::time::Duration;

use tailrace_log::Retention;
use tailrace_metadata::tiering::REMOTE_FORMAT;
use tailrace_remote::Reader;
use tailrace_settings::remote::Tiering;
use tailrace_types::{Offset, Timestamp};
use tokio::time::sleep;

use crate::remote_storage::Ownership;
use crate::replica::{Inner, Phase, Replica, ReplicaManager, Role};

const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// Restored records stand as they did at their point for this long, or for their retention if that is shorter.
const RESTORED_STAY_MS: i64 = 86_400_000;
const NO_LIMIT: Offset = Offset(i64::MAX);

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    while *manager.phase.borrow() < Phase::Closing {
        sleep(REVIEW_EVERY.min(manager.env.settings().retention_check_interval)).await;
        manager.env.remote.cache.expire();
        if manager.env.remote.own.is_some() {
            for replica in manager.metadata().replicas() {
                if let Some(mut inner) = replica.lock_unless_busy().filter(|inner| inner.is_in_use()) {
                    replica.review_tiering(&mut inner, manager.env.now());
                }
            }
        }
    }
}

impl Replica {
    /// A copy that has no bucket of its own keeps every topic on its disks.
    pub(super) fn tiering(&self, inner: &Inner) -> Option<Tiering> {
        inner.settings.tiering.filter(|_| self.storage().own.is_some())
    }

    /// How far the bucket has the records of a tiered topic.
    pub(in crate::replica) fn tiered_until(&self, inner: &Inner) -> Option<Offset> {
        self.tiering(inner).map(|_| self.own_reader(&inner.log).map_or(Offset(0), |(_, agreed)| agreed))
    }

    /// Below where a replica that begins anew leaves the records to a bucket.
    pub(in crate::replica) fn left_to_bucket(&self, inner: &Inner) -> Option<Offset> {
        let log = &inner.log;
        let is_tiering = self.tiering(inner).is_some_and(|it| !it.is_paused)
            && self.storage().ownership() == Ownership::Ours;
        // Only the leader's own appends tell which transactions are open, and backfilled segments do not.
        let restored_until = log.remote_prefix().map(|_| log.rewritten_until());
        let tiered_until =
            self.tiered_until(inner).filter(|until| is_tiering && *until >= log.tombstone_horizon());
        restored_until.max(tiered_until).map(|until| until.min(log.high_watermark()))
    }

    /// The records from here on stay on the disk until they are backed up. `None` if they never will be.
    fn unsaved_from(&self, inner: &Inner) -> Option<Offset> {
        let storage = self.storage();
        let is_backed_up = storage.own.is_some() && self.has_backup && inner.settings.is_backed_up;
        let can_be = !matches!(storage.ownership(), Ownership::Other { .. })
            && self.context.env.images.borrow().format() >= REMOTE_FORMAT;
        (is_backed_up && can_be).then(|| self.own_reader(&inner.log).map_or(Offset(0), |(_, agreed)| agreed))
    }

    /// How far the log's start may move for the backup's sake. A disk that is nearly full comes first.
    pub fn backed_up_until(&self) -> Offset {
        self.releasable_until(&self.inner.lock())
    }

    fn releasable_until(&self, inner: &Inner) -> Offset {
        let follower_is_short =
            matches!(&inner.role, Role::Leader(it) if it.links.iter().any(|link| link.lacks_room()));
        self.unsaved_from(inner)
            .filter(|_| !self.context.disk.is_short() && !follower_is_short)
            .unwrap_or(NO_LIMIT)
    }

    pub(in crate::replica) fn start_by_retention(&self, inner: &Inner, now: Timestamp) -> Offset {
        let (log, limits) = (&inner.log, inner.log.retention());
        let now = self.retention_clock(limits, now);
        if let Some(offsets) = log.remote_prefix() {
            let Some((reader, _)) = self.prefix(log).reader else { return offsets.start };
            let start = reader.archive.expired_until(offsets.clone(), log.size_bytes(), limits, now);
            if start < offsets.end {
                return start;
            }
        }
        log.expired_until(limits, now).min(self.releasable_until(inner)).max(log.start())
    }

    /// Otherwise a restore to an earlier time would lose its records to retention at once.
    fn retention_clock(&self, limits: Retention, now: Timestamp) -> Timestamp {
        let stay_ms = limits.ms.unwrap_or(0).min(RESTORED_STAY_MS);
        let origin = self.context.env.images.borrow().origin(self.id.topic).cloned();
        origin.filter(|it| now.0.saturating_sub(it.restored.0) < stay_ms).map_or(now, |it| it.as_of.min(now))
    }

    /// Below where compaction may drop records, and below where also tombstones and markers.
    pub(in crate::replica) fn compactable(&self, inner: &Inner) -> (Offset, Offset) {
        let (log, own) = (&inner.log, self.own_reader(&inner.log));
        // A replica that copied this one would not know that a transaction which the bucket has open was aborted.
        let settled =
            own.as_ref().map_or(Offset(0), |(reader, agreed)| reader.archive.last_stable().min(*agreed));
        if self.tiering(inner).is_none() {
            return match self.releasable_until(inner) {
                // The prefix may have records of the aborts and tombstones here.
                _ if log.remote_prefix().is_some() => (Offset(0), NO_LIMIT),
                NO_LIMIT => (NO_LIMIT, NO_LIMIT),
                _ => (settled, NO_LIMIT),
            };
        }
        // A tombstone stays for as long as the bucket may have what it deletes.
        let own = own.filter(|(_, agreed)| *agreed >= log.readable_start());
        own.map_or((Offset(0), Offset(0)), |(reader, _)| (settled, reader.archive.cleaner.tombstone_horizon))
    }

    fn review_tiering(&self, inner: &mut Inner, now: Timestamp) {
        inner.remote.is_overdue = false;
        let tiering = self.tiering(inner);
        if tiering.is_none() && inner.log.remote_prefix().is_none() {
            return;
        }
        let own = self.own_reader(&inner.log);
        // A crash or a lost checkpoint may have set the start back.
        let known = own.as_ref().map_or(Offset(0), |(reader, agreed)| reader.archive.start.min(*agreed));
        let is_turned_off =
            tiering.is_none() && inner.log.was_tiered() && inner.settings.deletes_remote_on_disable;
        let start = match &inner.role {
            Role::Leader(_) if is_turned_off => inner.log.readable_start(),
            _ => known.min(inner.log.readable_start()),
        };
        if start > inner.log.start() {
            inner.log.advance_start(start);
            inner.role.wake_readers();
            if let Role::Leader(leading) = &mut inner.role {
                leading.links.iter_mut().for_each(|link| link.tell_later(self.id));
            }
        }
        let Some(tiering) = tiering else { return };
        inner.log.note_tiered();
        if tiering.is_paused {
            return;
        }
        let limits = Retention { ms: tiering.local_retention_ms, bytes: tiering.local_retention_bytes };
        // A disk that is nearly full keeps nothing that the bucket has.
        let due =
            if self.context.disk.is_short() { inner.log.end() } else { inner.log.expired_until(limits, now) };
        let is_ours = self.storage().ownership() == Ownership::Ours;
        let holds_start =
            |(reader, _): &(Reader, Offset)| is_ours && reader.archive.start <= inner.log.local_start();
        let uploaded = own
            .filter(holds_start)
            .map_or(Offset(0), |(reader, agreed)| agreed.min(reader.archive.last_stable()));
        inner.remote.is_overdue =
            due > uploaded.max(inner.log.local_start()) && self.is_backup_late(inner, uploaded, now);
        // Of a bad object's records, the disk has the only copy.
        let faults = self.storage().faults_of(self.id);
        let bad = faults
            .iter()
            .filter_map(|fault| fault.offsets.clone())
            .filter(|it| it.end > inner.log.readable_start());
        let until = bad.fold(due.min(uploaded), |until, offsets| until.min(offsets.start));
        inner.log.evict_to(until);
    }

    fn is_backup_late(&self, inner: &Inner, uploaded: Offset, now: Timestamp) -> bool {
        let waited_ms = inner
            .log
            .append_time(uploaded.max(inner.log.local_start()))
            .map_or(0, |it| now.0.saturating_sub(it.0));
        waited_ms.max(0) as u128 > 3 * self.context.env.settings().remote.backup_interval.as_millis() + 1000
    }
}

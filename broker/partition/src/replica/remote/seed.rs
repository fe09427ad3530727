//! Giving a blank log its start from a bucket before it leads: after a restore, or when all replicas were lost.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tailrace_log::{AppendTime, Seed};
use tailrace_metadata::restore::Source;
use tailrace_remote::{Error, Reader};
use tailrace_types::{LeaderEpoch, Offset};
use tokio::time::timeout;

use crate::remote_storage::{Ownership, Work};
use crate::replica::{Inner, Replica, ReplicaManager, Role};

const AT_ONCE: usize = 16;
/// Those that are done begin to serve after this many.
const PER_ANNOUNCEMENT: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    let mut standings = manager.env.remote.standing.subscribe();
    loop {
        standings.mark_unchanged();
        let waits = |replica: &&Arc<Replica>| replica.awaits_restored_records(&replica.inner.lock());
        let waiting = Vec::from_iter(manager.metadata().replicas().filter(waits).cloned());
        let count = waiting.len();
        let seeding = stream::iter(waiting).map(|replica| replica.restore()).buffer_unordered(AT_ONCE);
        let (mut seeding, mut outcomes) = (seeding.ready_chunks(PER_ANNOUNCEMENT), Vec::new());
        while let Some(done) = seeding.next().await {
            outcomes.extend(done);
            // Coordinators and followers' streams look again at who leads.
            manager.updates.send_modify(|_| {});
        }
        let leading = outcomes.iter().filter(|outcome| **outcome == Ok(true)).count();
        manager
            .env
            .remote
            .note_outcome(Work::Seed, &outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)));
        if leading < count {
            _ = timeout(RETRY_AFTER, standings.changed()).await;
        } else {
            manager.context.to_seed.notified().await;
        }
    }
}

impl Replica {
    pub(in crate::replica) fn lacks_restored_records(&self, inner: &Inner) -> bool {
        if inner.log.end() > Offset(0) {
            // Coordinators and timers read their logs without waiting.
            return self.internal && inner.log.remote_prefix().is_some();
        } else if inner.remote.has_no_seed_in == Some(inner.state.leader_epoch) {
            return false;
        }
        let storage = self.storage();
        let may_have_archive =
            || storage.ownership() == Ownership::Unknown || self.seed_in_own_bucket().is_some();
        self.has_origin()
            || (inner.state.possible_loss_at.is_some()
                && self.has_backup
                && storage.own.is_some()
                && may_have_archive())
    }

    /// Whether it was restored with records.
    fn has_origin(&self) -> bool {
        let images = self.context.env.images.borrow();
        images.origin(self.id.topic).is_some_and(|origin| origin.partitions.contains(&self.id.index))
    }

    /// Whether it would lead if it had them.
    pub(in crate::replica) fn awaits_restored_records(&self, inner: &Inner) -> bool {
        matches!(inner.role, Role::Idle)
            && inner.state.leader == Some(self.context.env.id)
            && inner.is_sound()
    }

    pub fn is_being_restored(&self) -> bool {
        self.awaits_restored_records(&self.inner.lock())
    }

    fn seed_in_own_bucket(&self) -> Option<Reader> {
        self.storage().own_reader(self.id).filter(|reader| reader.archive.end > Offset(0))
    }

    /// Returns whether it no longer waits. The error is for people.
    async fn restore(self: Arc<Self>) -> Result<bool, String> {
        let (epoch, is_blank) = {
            let inner = self.inner.lock();
            (inner.state.leader_epoch, inner.log.end() == Offset(0) && self.lacks_restored_records(&inner))
        };
        let restored = async {
            if is_blank {
                self.seed(epoch).await?;
            }
            while self.internal && self.backfill_segment().await? {}
            Ok(())
        };
        let outcome = restored.await;
        if let Err(Error::Object(fault)) = &outcome {
            self.storage().note_fault(self.id, fault);
        }
        let inner = &mut *self.inner.lock();
        if self.awaits_restored_records(inner) && !self.lacks_restored_records(inner) {
            self.begin_leading(inner);
            self.settle(inner);
        }
        outcome
            .map(|()| !self.awaits_restored_records(inner))
            .map_err(|error: Error| format!("{}: {error}", self.name))
    }

    async fn seed(self: &Arc<Self>, epoch: LeaderEpoch) -> Result<(), Error> {
        let (env, source) = (&self.context.env, self.source());
        let was_lost = self.inner.lock().state.possible_loss_at.is_some();
        if was_lost && env.remote.own.is_some() && env.remote.ownership() == Ownership::Unknown {
            return Ok(());
        }
        let mut reader = self.seed_in_own_bucket();
        if source == Some(Source::Other) {
            match env.remote.read_source(&env.image()).await {
                // The backup that this cluster was once a copy of need not exist any more.
                Err(error) if was_lost && error.is_missing() => {}
                read => read?,
            }
            reader =
                reader.into_iter().chain(env.remote.source_reader(self.id)).max_by_key(|it| it.archive.end);
        }
        let Some(Reader { repository, archive, .. }) = reader else {
            // Otherwise the catalog has yet to be read, or to list the partition.
            let is_promised = source != Some(Source::Other) && self.has_origin();
            if was_lost && (env.remote.own.is_none() || !is_promised) {
                self.inner.lock().remote.has_no_seed_in = Some(epoch);
            }
            return Ok(());
        };
        let producers = match archive.ending.producers {
            Some(place) => {
                env.host.remote(async move { repository.read(&place.object.key(), &place).await }).await?
            }
            None => Default::default(),
        };
        let seed = Seed {
            offsets: archive.start..archive.end,
            epochs: archive.epochs.clone(),
            append_times: archive
                .extents
                .iter()
                .map(|it| AppendTime { offset: it.base, time: it.first_append })
                .collect(),
            producers,
            committed: archive.ending.committed.clone(),
            is_copy: matches!(source, Some(Source::Copy { .. })),
        };
        let (this, _exclusive) = (self.clone(), self.exclusive.lock().await);
        let job = move || {
            let inner = &mut *this.inner.lock();
            if !this.awaits_restored_records(inner)
                || inner.state.leader_epoch != epoch
                || inner.log.end() > Offset(0)
            {
                return Ok(());
            }
            tracing::debug!(partition = this.name, offsets = ?seed.offsets, "starting from the backup");
            if was_lost {
                tracing::warn!(partition = this.name, end = %seed.offsets.end, "no replica has the log, so it goes on from the backup");
            }
            inner
                .log
                .seed(seed, epoch, this.context.env.now())
                .inspect_err(|error| this.report_storage_error(inner, error))
        };
        env.host.blocking(job).await.map_err(|error| Error::Unavailable(error.to_string()))
    }
}

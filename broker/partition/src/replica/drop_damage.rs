//! Giving up the damaged batches of a leader's log, on a person's order.

use std::ops::Range;
use std::sync::Arc;

use tailrace_log::Markers;
use tailrace_types::Offset;

use super::{Replica, Role};

impl Replica {
    /// Returns the offsets that are empty from now on. The other replicas then refill from this one.
    pub async fn drop_damage(self: &Arc<Self>, force: bool) -> Result<Vec<Range<Offset>>, String> {
        if !matches!(self.inner.lock().role, Role::Leader(_)) {
            return Err("the partition's leader has changed; try again".into());
        }
        let (_rewriting, damage, mut dropped) =
            (self.rewriting.lock().await, &self.context.damage, Vec::new());
        while let Some(offset) = damage.first_in(self.id) {
            match self.repair(offset).await {
                Ok((_, repaired)) => {
                    self.context.env.metrics.repaired_damage(damage.forget(self.id, repaired))
                }
                // Not even by force: a replica that came back with the records would differ from the others.
                Err(failure) if !failure.is_final => {
                    return Err(format!(
                        "a copy of offset {offset} may yet turn up ({}); start that broker, on a blank disk if \
                         need be, or move the replica away from it",
                        failure.why
                    ));
                }
                Err(_) => {
                    let offsets =
                        self.drop_batches(offset, force).await.map_err(|error| error.to_string())?;
                    tracing::error!(partition = self.name, ?offsets, "gave up damaged records, as ordered");
                    damage.forget(self.id, offset..offset.next());
                    offsets.iter().for_each(|offsets| _ = damage.forget(self.id, offsets.clone()));
                    dropped.extend(offsets);
                }
            }
        }
        Ok(dropped)
    }

    async fn drop_batches(
        self: &Arc<Self>,
        offset: Offset,
        force: bool,
    ) -> std::io::Result<Vec<Range<Offset>>> {
        let env = &self.context.env;
        let markers = match (!self.internal && self.inner.lock().settings.delete, force) {
            (true, _) => Markers::KeepUntilDeleted,
            (false, false) => Markers::KeepUntilForced,
            (false, true) => Markers::Drop,
        };
        self.inner.lock().log.prepare_drop_damage(offset);
        self.maintain(env.now()).await;
        let exclusive = self.exclusive.lock().await;
        let this = self.clone();
        let job = move || {
            let job = match &*this.inner.lock() {
                inner if inner.is_in_use() => inner.log.begin_drop_damage(offset),
                _ => None,
            };
            let done = job
                .ok_or_else(|| std::io::Error::other("its segment cannot be closed now; try again"))?
                .run(markers)?;
            let inner = &mut *this.inner.lock();
            inner.role.wake_readers();
            inner.log.finish_drop_damage(done)
        };
        let dropped = env.host.blocking(job).await;
        drop(exclusive);
        self.maintain(env.now()).await;
        dropped
    }
}

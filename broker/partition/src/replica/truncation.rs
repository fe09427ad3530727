//! Changing a follower's log until it agrees with its leader's: truncating it, or setting it aside.

use std::io;
use std::sync::Arc;

use tailrace_replication::divergence::cut;
use tailrace_rpc::stream::Term;
use tailrace_types::{LeaderEpoch, Offset};

use super::follower::{Statement, Step};
use super::{Inner, Replica};
use crate::set_aside::{Reason, set_log_aside};

impl Replica {
    /// Changes the log off the socket threads, unless the stream has been replaced by then.
    pub(super) fn change_log(
        self: &Arc<Self>,
        term: Term,
        change: impl FnOnce(&Replica, &mut Inner) -> io::Result<Statement> + Send + 'static,
    ) {
        let replica = self.clone();
        self.context.env.spawn(async move {
            let exclusive = replica.exclusive.lock().await;
            // The change syncs under the lock, so the bulk of that is done first without it.
            let sync = replica.inner.lock().log.begin_sync();
            if let Some(sync) = sync {
                replica.run_sync(sync).await;
            }
            let this = replica.clone();
            let job = move || {
                let mut inner = this.inner.lock();
                inner.following(&term)?;
                let (step, error) = match change(&this, &mut inner) {
                    Ok(statement) => (Step::Unstated(statement), None),
                    Err(error) => {
                        this.report_storage_error(&inner, &error);
                        (Step::Resting { declining: true }, Some(error))
                    }
                };
                this.step_to(&mut inner, step);
                error
            };
            let error = replica.context.env.host.blocking(job).await;
            drop(exclusive);
            if let Some(error) = error {
                replica.refill_if_damage_caused(&error).await;
            }
        });
    }

    pub(super) fn truncate(
        &self,
        inner: &mut Inner,
        epoch: LeaderEpoch,
        leaders_end: Offset,
    ) -> io::Result<Statement> {
        let (before, to) =
            (inner.log.position(), cut(epoch, leaders_end, |epoch| inner.log.end_of_epoch(epoch)));
        if to < inner.log.high_watermark() || inner.missed_a_doubtful_election() {
            tracing::error!(
                partition = self.name,
                from = %to,
                to = %before.end,
                "setting aside records that the new leader lacks, and that may have been committed"
            );
            match to < inner.log.readable_start() {
                true => self.start_afresh(inner, Reason::Cut)?,
                false => inner.log.truncate_keeping(to, "the new leader lacks it")?,
            }
        } else {
            tracing::info!(
                partition = self.name,
                from = %to,
                to = %before.end,
                "dropping records that were never committed"
            );
            inner.log.truncate(to)?;
        }
        Ok(if inner.log.position() == before { Statement::Lost } else { Statement::Plain })
    }

    pub(super) fn restart(&self, inner: &mut Inner, offset: Offset, state: &[u8]) -> io::Result<Statement> {
        tracing::info!(partition = self.name, %offset, "refilling from where the leader says");
        let may_be_the_only_copy = match inner.missed_a_doubtful_election() {
            true => inner.log.end() > offset,
            // A compacted log starts again because it has missed deletes, which is no loss.
            false => inner.log.high_watermark() > offset && !inner.settings.compact,
        };
        if may_be_the_only_copy {
            self.start_afresh(inner, Reason::Cut)?;
        }
        inner.log.restart_at(offset, state).map(|()| Statement::Restarted)
    }

    /// Another replica leads, so this one can be rebuilt from it.
    pub(super) fn set_damaged_log_aside(&self, inner: &mut Inner) -> io::Result<Statement> {
        self.start_afresh(inner, Reason::Damaged)?;
        (inner.damaged, inner.unfit) = (false, None);
        self.context.damage.forget(self.id, Offset(0)..Offset(i64::MAX));
        self.context.env.metrics.refilled();
        Ok(Statement::Plain)
    }

    fn start_afresh(&self, inner: &mut Inner, reason: Reason) -> io::Result<()> {
        let kept = set_log_aside(&self.context.env, self.id, reason)?;
        tracing::warn!(partition = self.name, ?kept, "set the log aside, to refill it from the leader");
        inner.log.start_afresh();
        Ok(())
    }
}

impl Inner {
    /// Then the watermark, which a crash sets back, does not show all that was committed.
    fn missed_a_doubtful_election(&self) -> bool {
        self.state.possible_loss_at > self.log.position().last_epoch
    }
}

//! Giving up a log that cannot be repaired in place, so that it is refilled from another replica.
//!
//! The replica stops serving, has the controller take away its place among those that may lead, and
//! only then sets its log aside (`truncation.rs`).

use std::io;
use std::sync::Arc;

use tailrace_log::{Scrubbed, damage_near};
use tailrace_metadata::IsrChange;
use tailrace_rpc::peer::CheckLogRequest;
use tailrace_types::{BrokerId, LeaderEpoch, Offset};

use super::repair::CALL_TIMEOUT;
use super::{Inner, Replica, Role};

/// What a replica reads of its log before it vouches for it: all of most compacted logs, and little
/// enough for one call.
const VOUCHED_BYTES: u64 = 128 << 20;
const STEP_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Unfit {
    /// The last under which the replica may have told a leader what it holds.
    since: LeaderEpoch,
    /// Whether the log is better than none, should no other replica be left to lead.
    can_serve: bool,
}

impl Inner {
    /// Whether the log is given up, and nobody counts on it any more.
    pub(super) fn may_refill(&self, me: BrokerId) -> bool {
        // The registration has told the controller of a log that did not open.
        self.damaged
            || self.unfit.is_some_and(|it| self.state.leader_epoch > it.since && !self.state.trusts(me))
    }

    /// Whether the log cannot serve as it is, and there is no leader to refill it from.
    pub(super) fn is_stranded(&self, me: BrokerId) -> bool {
        self.unfit.is_some_and(|it| !it.can_serve) && self.may_refill(me) && self.state.leader.is_none()
    }

    fn leads_uncommitted(&self, offset: Offset) -> bool {
        matches!(self.role, Role::Leader(_)) && (self.log.high_watermark()..self.log.end()).contains(&offset)
    }

    /// A crash sets the watermark back, and the others may have lost what was committed.
    fn may_have_committed(&self, offset: Offset) -> bool {
        self.state.possible_loss_at > self.log.epoch_at(offset)
    }
}

impl Replica {
    /// Gives the log up if one of these replicas holds every committed record, and finds its own log whole.
    /// Otherwise this one may have the only good copy of something.
    pub(super) async fn refill_if_vouched_for(&self, sources: &[BrokerId], offset: Offset, why: &str) {
        if !self.can_refill() {
            return;
        }
        for &source in sources {
            let is_wanted = |inner: &Inner| {
                inner.is_sound() && inner.state.trusts(source) && offset >= inner.log.readable_start()
            };
            let Some(peer) = self.peer(source).filter(|_| is_wanted(&self.inner.lock())) else { continue };
            let request = CheckLogRequest { partition: Some(self.id.into()), offset: offset.0 };
            let call =
                peer.call(
                    request,
                    CALL_TIMEOUT,
                    |mut stub, request| async move { stub.check_log(request).await },
                );
            if call.await.is_ok_and(|answer| answer.damage.is_empty()) && is_wanted(&self.inner.lock()) {
                return self.give_up(&mut self.inner.lock(), why, true);
            }
        }
    }

    /// For an error from a file beside the batches, which no repair in place covers.
    pub async fn refill_if_damage_caused(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData && damage_near(error).is_none() {
            let start = self.with_log(|log| log.local_start());
            self.refill_if_vouched_for(&self.others(), start, &error.to_string()).await;
        }
    }

    /// Slow. The other end of [`Replica::refill_if_vouched_for`].
    pub fn vouch(&self, offset: Offset) -> Result<(), String> {
        let (files, start_state, start, end) = match &*self.inner.lock() {
            inner if inner.is_sound() => (
                inner.log.check_files(usize::MAX),
                inner.log.start_state(),
                inner.log.local_start(),
                inner.log.end(),
            ),
            _ => return Err("it cannot serve its log".into()),
        };
        if let Some(damaged) = self.context.damage.first_in(self.id) {
            return Err(format!("it has damage at offset {damaged}"));
        }
        if let Some(missing) = files.run().map_err(|error| error.to_string())? {
            return Err(missing.why);
        }
        // A refill begins with it.
        start_state.run().map_err(|error| error.to_string())?;
        for (mut from, limit) in [(offset.max(start), 1), (start, VOUCHED_BYTES)] {
            let mut read = 0;
            while read < limit
                && from < end
                && let Some(scrub) = self.scrub(from, STEP_BYTES)
            {
                let Scrubbed { next, bytes, damage } = scrub.run().map_err(|error| error.to_string())?;
                if let Some(damage) = damage {
                    self.suspect(damage.offset);
                    return Err(damage.why);
                }
                (from, read) = (next, read + bytes.max(1));
            }
        }
        Ok(())
    }

    /// For damage that no other replica has got as far as. No follower can pass it, so nothing would ever commit.
    pub(super) async fn cut_if_uncommitted(self: &Arc<Self>, offset: Offset, why: &str) {
        if !self.can_refill() || !self.inner.lock().leads_uncommitted(offset) {
            return;
        }
        let (_exclusive, this, why) = (self.exclusive.lock().await, self.clone(), why.to_owned());
        let cut = move || {
            let (end, rest) = {
                let inner = this.inner.lock();
                (inner.log.end(), inner.may_have_committed(offset).then(|| inner.log.check_rest(offset)))
            };
            let is_all_damaged = rest.flatten().is_some_and(|rest| rest.is_all_damaged().unwrap_or(false));
            let inner = &mut *this.inner.lock();
            let loses_nothing =
                !inner.may_have_committed(offset) || (is_all_damaged && end == inner.log.end());
            if !inner.leads_uncommitted(offset) || !loses_nothing {
                return;
            }
            match inner.log.truncate_keeping(offset, "it is damaged, and no other replica has it") {
                // These offsets must not be given out again in this leader epoch.
                Ok(()) => this.give_up(inner, &why, true),
                Err(error) => this.report_storage_error(inner, &error),
            }
        };
        self.context.env.host.blocking(cut).await;
    }

    /// An older controller would never let a refill begin, and the upgrade would wait for this broker.
    fn can_refill(&self) -> bool {
        self.context.env.image().available_format() >= 5
    }

    pub(super) fn give_up(&self, inner: &mut Inner, why: &str, can_serve: bool) {
        if !inner.is_in_use() {
            return;
        }
        if !self.can_refill() && !matches!(inner.role, Role::Leader(_)) {
            // It has nothing to yield, and that controller hears of damage only from a start.
            return self.context.env.fail(format!("partition {}: {why}", self.name));
        }
        tracing::error!(
            partition = self.name,
            why,
            "this replica yields, and refills once another one leads"
        );
        inner.unfit = Some(Unfit { since: inner.state.leader_epoch, can_serve });
        self.context.damage.note_refilling(self.id);
        match inner.role {
            Role::Leader(_) => inner.role = Role::Idle,
            _ => self.stop_following(inner),
        }
        self.pursue_refill(inner);
    }

    pub(super) fn pursue_refill(&self, inner: &mut Inner) {
        let (me, state) = (self.context.env.id, &inner.state);
        let Some(unfit) = inner.unfit.filter(|_| !matches!(inner.role, Role::Closed)) else { return };
        if !inner.may_refill(me) {
            // A controller that is not upgraded yet heeds only the yield.
            let successor = state.isr.iter().copied().find(|id| *id != me && state.leader == Some(me));
            self.context.propose(IsrChange {
                partition: self.id,
                partition_epoch: state.partition_epoch,
                remove: Vec::new(),
                add: Vec::new(),
                yield_to: successor,
                distrust: Some(me),
            });
        } else if unfit.can_serve && state.leader.is_none() {
            inner.unfit = None;
        }
    }
}

//! A partition's leader for one leader epoch: [`Leader`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_metadata::{Image, IsrChange, Partition};
use tailrace_types::{BrokerEpoch, BrokerId, Offset, PartitionId};

use crate::progress::{Link, Progress};

/// How long appends may be held for a hand-over that does not get going.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// `replica.lag.time.max.ms`.
    pub lag_max: Duration,
    /// How long a leader below its minimum waits to hear from a follower before it yields.
    pub patience: Duration,
    /// How long the preferred leader is in sync before it gets the partition back, if ever.
    pub return_after: Option<Duration>,
}

/// Events are methods rather than values because they run for every append. After any of them the
/// driver reads [`Leader::high_watermark`], and calls [`Leader::review`] if that is wanted.
pub struct Leader {
    id: PartitionId,
    me: BrokerId,
    state: Arc<Partition>,
    /// The log's end when this epoch began.
    epoch_start: Offset,
    log_end: Offset,
    /// What the leader itself counts as holding: the log's end, or what of it is synced.
    stored: Offset,
    high_watermark: Offset,
    followers: Vec<Progress>,
    /// Sent to the controller, and binding until the partition's epoch moves.
    proposal: Option<IsrChange>,
    /// Since when appends have been held, to hand over.
    draining_since: Option<Instant>,
    /// Since when the ISR has been below its minimum with no follower heard.
    alone_since: Option<Instant>,
    /// Whether the leader's own disk refuses appends.
    cannot_write: bool,
}

impl Leader {
    pub fn new(
        id: PartitionId,
        me: BrokerId,
        state: Arc<Partition>,
        high_watermark: Offset,
        log_end: Offset,
        now: Instant,
    ) -> Leader {
        let mut leader = Leader {
            id,
            me,
            state: state.clone(),
            epoch_start: log_end,
            log_end,
            stored: high_watermark,
            high_watermark,
            followers: Vec::new(),
            proposal: None,
            draining_since: None,
            alone_since: None,
            cannot_write: false,
        };
        leader.adopt(state, now);
        leader
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Until then an earlier leader may have shown a higher watermark (KIP-207).
    pub fn watermark_is_current(&self) -> bool {
        self.high_watermark >= self.epoch_start
    }

    /// Whether appends are held because the partition is about to change hands.
    pub fn is_handing_over(&self) -> bool {
        self.draining_since.is_some()
    }

    /// What the follower has acknowledged under this epoch.
    pub fn acked_by(&self, follower: BrokerId) -> Option<Offset> {
        self.followers.iter().find(|progress| progress.id == follower)?.acked
    }

    /// Takes the controller's newer state, which must have the same leader epoch.
    pub fn adopt(&mut self, state: Arc<Partition>, now: Instant) {
        assert_eq!(state.leader_epoch, self.state.leader_epoch, "a new epoch needs a new leader");
        if state.partition_epoch != self.state.partition_epoch && self.proposal.take().is_some() {
            self.draining_since = None;
        }
        self.followers.retain(|progress| state.replicas.contains(&progress.id));
        for &id in &state.replicas {
            if id != self.me && self.follower(id).is_none() {
                self.followers.push(Progress::new(id));
            }
        }
        for progress in &mut self.followers {
            progress.set_in_sync(state.isr.contains(&progress.id), self.log_end, now);
        }
        self.state = state;
        self.advance();
    }

    pub fn appended(&mut self, log_end: Offset, now: Instant) {
        self.log_end = log_end;
        self.followers.iter_mut().for_each(|progress| progress.expect(log_end, now));
    }

    /// The leader's own copy is as safe as the topic asks, up to `end`.
    pub fn stored(&mut self, end: Offset) {
        self.stored = self.stored.max(end);
        self.advance();
    }

    /// A follower's log was found to agree. Whatever it said before no longer counts.
    pub fn followed(&mut self, follower: BrokerId, run: BrokerEpoch) {
        self.relink(follower, Link::Following(run));
    }

    pub fn set_cannot_write(&mut self, cannot_write: bool) {
        self.cannot_write = cannot_write;
    }

    /// A follower without room is never handed the partition.
    pub fn set_lacks_room(&mut self, follower: BrokerId, lacks_room: bool) {
        if let Some(progress) = self.follower(follower) {
            progress.lacks_room = lacks_room;
        }
    }

    pub fn declined(&mut self, follower: BrokerId) {
        self.relink(follower, Link::Declined);
    }

    pub fn lost(&mut self, follower: BrokerId) {
        self.relink(follower, Link::Absent);
    }

    fn relink(&mut self, follower: BrokerId, link: Link) {
        if let Some(progress) = self.follower(follower) {
            (progress.link, progress.acked) = (link, None);
        }
    }

    /// Returns whether the acknowledgement may allow a proposal, so that a review is due now.
    pub fn acknowledged(&mut self, follower: BrokerId, end: Offset) -> bool {
        let possible = end <= self.log_end;
        let Some(progress) = self.follower(follower) else { return false };
        if !possible || !matches!(progress.link, Link::Following(_)) {
            return false;
        }
        progress.acknowledge(end);
        let outside = progress.in_sync_since.is_none();
        self.advance();
        self.proposal.is_none() && (self.is_handing_over() || (outside && end >= self.high_watermark))
    }

    /// The change to ask of the controller now, if any. It must be sent until it is answered.
    pub fn review(&mut self, image: &Image, rules: &Rules, now: Instant) -> Option<IsrChange> {
        if self.proposal.is_some() {
            return None;
        }
        let remove: Vec<_> = self.laggards(rules, now).collect();
        let add: Vec<_> = self.newcomers(image).collect();
        let yield_to = match remove.is_empty() && add.is_empty() {
            true => self.reachable_successor(image, rules, now).or_else(|| self.better_successor(rules, now)),
            false => None,
        };
        if remove.is_empty() && add.is_empty() && yield_to.is_none() {
            return None;
        }
        let partition_epoch = self.state.partition_epoch;
        self.proposal =
            Some(IsrChange { partition: self.id, partition_epoch, remove, add, yield_to, distrust: None });
        self.proposal.clone()
    }

    fn laggards(&self, rules: &Rules, now: Instant) -> impl Iterator<Item = BrokerId> {
        let in_sync = self.followers.iter().filter(|progress| progress.in_sync_since.is_some());
        in_sync
            .filter(move |progress| progress.link == Link::Declined || progress.lag(now) > rules.lag_max)
            .map(|progress| progress.id)
    }

    fn newcomers(&self, image: &Image) -> impl Iterator<Item = (BrokerId, BrokerEpoch)> {
        // A new leader's watermark may be stale, so reaching it is not enough (KAFKA-7128).
        let needed = Some(self.high_watermark.max(self.epoch_start));
        self.followers.iter().filter_map(move |progress| match progress.link {
            Link::Following(run) if progress.in_sync_since.is_none() && progress.acked >= needed => {
                image.is_live_at(progress.id, run).then_some((progress.id, run))
            }
            _ => None,
        })
    }

    /// An eligible replica that the controller can reach, when this leader cannot reach its minimum.
    fn reachable_successor(&mut self, image: &Image, rules: &Rules, now: Instant) -> Option<BrokerId> {
        let mut heard = false;
        for progress in self.followers.iter_mut().filter(|progress| progress.in_sync_since.is_none()) {
            heard |= std::mem::take(&mut progress.heard);
        }
        let is_absent =
            |id| self.followers.iter().any(|progress| progress.id == id && progress.link != Link::Declined);
        let successor = self.state.eligible.iter().copied().find(|id| image.is_live(*id) && is_absent(*id));
        if heard || successor.is_none() {
            self.alone_since = None;
            return None;
        }
        let since = *self.alone_since.get_or_insert(now);
        successor.filter(|_| now.duration_since(since) >= rules.patience)
    }

    /// A follower with room if this leader cannot write, or else the preferred leader. It gets the partition
    /// once appends have been held and it has them all, so that no write in flight is left in doubt.
    fn better_successor(&mut self, rules: &Rules, now: Instant) -> Option<BrokerId> {
        let draining_since = self.draining_since.take();
        let (log_end, committed) = (self.log_end, self.high_watermark == self.log_end);
        let (cannot_write, preferred) = (self.cannot_write, *self.state.replicas.first()?);
        let is_better = |progress: &&mut Progress| {
            let wait = match cannot_write {
                true => Some(DRAIN_LIMIT),
                false => rules.return_after.filter(|_| progress.id == preferred),
            };
            let settled = progress
                .in_sync_since
                .zip(wait)
                .is_some_and(|(since, wait)| now.duration_since(since) >= wait);
            settled && progress.acked.is_some() && !progress.lacks_room
        };
        let better = self.followers.iter_mut().find(is_better).filter(|_| self.state.has_min_isr())?;
        let since = draining_since.unwrap_or(now);
        if now.duration_since(since) > DRAIN_LIMIT {
            better.in_sync_since = Some(now);
            return None;
        }
        let successor = (committed && better.acked == Some(log_end)).then_some(better.id);
        self.draining_since = Some(since);
        successor
    }

    fn advance(&mut self) {
        // Below the minimum, replicas outside the ISR stay eligible only if nothing commits (KIP-966).
        if !self.state.has_min_isr() {
            return;
        }
        // A proposed member counts at once, and a laggard until its removal commits (KIP-497).
        let is_proposed =
            |id| self.proposal.iter().flat_map(|change| &change.add).any(|(added, _)| *added == id);
        let awaited = self
            .followers
            .iter()
            .filter(|progress| progress.in_sync_since.is_some() || is_proposed(progress.id));
        let least = awaited.map(|progress| progress.acked.unwrap_or_default()).fold(self.stored, Offset::min);
        self.high_watermark = self.high_watermark.max(least);
        assert!(self.high_watermark <= self.log_end, "the watermark is past the log end");
    }

    fn follower(&mut self, id: BrokerId) -> Option<&mut Progress> {
        self.followers.iter_mut().find(|progress| progress.id == id)
    }
}

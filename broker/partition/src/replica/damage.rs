//! What a broker suspects and knows of damage in its logs: [`DamageTracker`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::{Bound, Range};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_log::damage_near;
use tailrace_types::{Offset, PartitionId};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::Replica;
use super::local_metadata::LocalMetadata;

/// Further places in one log are still repaired where that is possible, and otherwise not reported.
const MAX_PLACES_PER_LOG: usize = 100;
/// A reader's other partitions wait with it.
const READER_PATIENCE: Duration = Duration::from_secs(2);
/// A truncation or retention that was about to take the damage has done so by then.
const LASTING: Duration = Duration::from_millis(900);

pub type Place = (PartitionId, Offset);

#[derive(Default)]
pub struct DamageTracker {
    /// At most one for each partition. Readers wait until its sender is dropped.
    suspects: Mutex<BTreeMap<PartitionId, (Offset, watch::Sender<()>)>>,
    suspected: Notify,
    /// With the time of the first repair that failed.
    unrepaired: Mutex<BTreeMap<Place, Option<Instant>>>,
    /// Replicas that were given up, until they are in sync again.
    refilling: Mutex<BTreeSet<PartitionId>>,
}

impl DamageTracker {
    pub fn unrepaired(&self) -> usize {
        self.unrepaired.lock().len()
    }

    pub fn places(&self, most: usize) -> Vec<Place> {
        self.unrepaired.lock().keys().take(most).copied().collect()
    }

    /// Whether a replica was given up, and has yet to catch up with a leader.
    pub fn is_refilling(&self, metadata: &LocalMetadata) -> bool {
        let has_leader =
            |id: &PartitionId| metadata.image.partition(*id).is_some_and(|it| it.leader.is_some());
        self.refilling.lock().iter().any(has_leader)
    }

    pub(super) fn note_refilling(&self, id: PartitionId) {
        self.refilling.lock().insert(id);
    }

    pub(super) fn forget_refilled(&self, metadata: &LocalMetadata) {
        // A replica's lock comes before this one.
        let ids = self.refilling.lock().clone();
        for id in ids {
            let replica = metadata.replica(id);
            match replica.map(|replica| replica.lock_unless_busy()) {
                Some(Some(inner)) if !inner.is_sound() || !inner.state.isr.contains(&metadata.me) => {}
                Some(None) => {}
                _ => _ = self.refilling.lock().remove(&id),
            }
        }
    }

    /// The result changes once the place has been checked.
    pub(super) fn suspect(&self, id: PartitionId, offset: Offset) -> watch::Receiver<()> {
        let mut suspects = self.suspects.lock();
        let (place, checked) = suspects.entry(id).or_default();
        *place = offset.max(Offset(0));
        self.suspected.notify_one();
        checked.subscribe()
    }

    pub(super) async fn until_suspected(&self) {
        self.suspected.notified().await;
    }

    pub(super) fn take_suspects(&self) -> impl Iterator<Item = (PartitionId, Offset, watch::Sender<()>)> {
        std::mem::take(&mut *self.suspects.lock())
            .into_iter()
            .map(|(id, (offset, readers))| (id, offset, readers))
    }

    /// Returns whether the place is new, and there was room for it.
    pub(super) fn remember(&self, (id, offset): Place) -> bool {
        let mut places = self.unrepaired.lock();
        let is_new =
            !places.contains_key(&(id, offset)) && places.range(all_of(id)).count() < MAX_PLACES_PER_LOG;
        places.extend(is_new.then_some(((id, offset), None)));
        is_new
    }

    /// Returns whether repairs of the place have been failing for a while.
    pub(super) fn note_failure(&self, place: Place) -> bool {
        let mut places = self.unrepaired.lock();
        places
            .get_mut(&place)
            .is_some_and(|failed| failed.get_or_insert_with(Instant::now).elapsed() >= LASTING)
    }

    pub(super) fn first_in(&self, id: PartitionId) -> Option<Offset> {
        self.unrepaired.lock().range(all_of(id)).next().map(|((_, offset), _)| *offset)
    }

    /// Returns how many places were among these offsets.
    pub(super) fn forget(&self, id: PartitionId, offsets: Range<Offset>) -> u64 {
        let places = (id, offsets.start)..(id, offsets.end.max(offsets.start));
        self.unrepaired.lock().extract_if(places, |_, _| true).count() as u64
    }

    /// The places take turns.
    pub(super) fn after(&self, last: Option<Place>) -> Option<Place> {
        let places = self.unrepaired.lock();
        let later = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        places.range(later).next().or(places.first_key_value()).map(|(place, _)| *place)
    }

    fn has_failed_up_to(&self, id: PartitionId, offset: Offset) -> bool {
        let places = self.unrepaired.lock();
        places.range((id, Offset(0))..=(id, offset.max(Offset(0)))).any(|(_, failed)| failed.is_some())
    }
}

fn all_of(id: PartitionId) -> Range<Place> {
    (id, Offset(0))..(id, Offset(i64::MAX))
}

impl Replica {
    /// Has the batches from `offset` on checked at once.
    pub fn suspect(&self, offset: Offset) {
        self.context.damage.suspect(self.id, offset);
    }

    /// Has the place checked at once, if this error came from a damaged batch.
    pub fn suspect_cause_of(&self, error: &io::Error) {
        damage_near(error).inspect(|offset| self.suspect(*offset));
    }

    /// Has the place checked, and returns whether it is worth reading again.
    pub(super) async fn await_repair(&self, offset: Offset) -> bool {
        let damage = &self.context.damage;
        !damage.has_failed_up_to(self.id, offset)
            && timeout(READER_PATIENCE, damage.suspect(self.id, offset).changed()).await.is_ok()
    }
}

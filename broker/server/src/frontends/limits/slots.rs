//! One port's open connections, and which of them makes way when there are too many: [`Slots`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep_until};

use super::metrics::Refusal;

/// The time that a new connection has for its first request, and the same in a flood of them.
const GRACE: Duration = Duration::from_secs(1);
const FLOOD_GRACE: Duration = Duration::from_millis(10);
/// Evicted connections keep their descriptors until their tasks run. Past this, accepting waits.
const MAX_LEAVING: usize = 8;
/// How long a port stays smaller after the process has run out of files.
const SQUEEZE_FOR: Duration = Duration::from_secs(60);
const MIN_SQUEEZED: usize = 16;

/// In the order in which connections make way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It has not asked for anything, or not logged in.
    New,
    /// It is quiet, and has only ever asked for metadata.
    Idle,
    /// It is quiet, and has done more.
    Resting,
    /// It never makes way.
    Busy,
}

#[derive(Clone, Copy)]
pub struct Caps {
    pub total: usize,
    pub per_address: usize,
    /// How long a connection must have been idle or resting to make way.
    pub min_idle: Duration,
}

/// When a connection took up its activity, and its number.
type Place = (Instant, u64);

/// All connections, or those from one address.
#[derive(Default)]
struct Crowd([BTreeSet<Place>; 4]);

enum Victim {
    Now(u64),
    NotBefore(Instant),
    None,
}

impl Crowd {
    fn len(&self) -> usize {
        self.0.iter().map(BTreeSet::len).sum()
    }

    /// A few new connections are ordinary clients in their first moments, and are spared.
    fn victim(&self, min_idle: Duration, now: Instant) -> Victim {
        let [new, idle, resting, _] = &self.0;
        let is_flood = new.len() > self.len() / 8;
        let grace = if is_flood { FLOOD_GRACE } else { GRACE };
        match new.first() {
            Some(&(since, number)) if now >= since + grace => Victim::Now(number),
            Some(&(since, _)) if is_flood => Victim::NotBefore(since + grace),
            _ => (idle.first().into_iter().chain(resting.first()))
                .find(|(since, _)| now >= *since + min_idle)
                .map_or(Victim::None, |(_, number)| Victim::Now(*number)),
        }
    }
}

struct Entry {
    address: IpAddr,
    activity: Activity,
    since: Instant,
    evict: oneshot::Sender<Option<OwnedSemaphorePermit>>,
}

#[derive(Default)]
struct Ledger {
    admitted: u64,
    entries: BTreeMap<u64, Entry>,
    all: Crowd,
    by_address: BTreeMap<IpAddr, Crowd>,
    /// A lower total, and when it ends.
    squeezed: Option<(usize, Instant)>,
}

impl Ledger {
    fn insert(&mut self, number: u64, entry: Entry) {
        for crowd in [&mut self.all, self.by_address.entry(entry.address).or_default()] {
            crowd.0[entry.activity as usize].insert((entry.since, number));
        }
        self.entries.insert(number, entry);
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.remove(&number)?;
        let neighbours = self.by_address.get_mut(&entry.address)?;
        for crowd in [&mut self.all, &mut *neighbours] {
            crowd.0[entry.activity as usize].remove(&(entry.since, number));
        }
        if neighbours.len() == 0 {
            self.by_address.remove(&entry.address);
        }
        Some(entry)
    }

    fn evict(&mut self, number: u64, leaving: Option<OwnedSemaphorePermit>) {
        if let Some(entry) = self.remove(number) {
            entry.evict.send(leaving).ok();
        }
    }

    /// Those among whom a newcomer must find its place, if there is no free one.
    fn full_crowd(&self, address: IpAddr, caps: Caps, now: Instant) -> Option<(&Crowd, Refusal)> {
        let squeezed = self.squeezed.filter(|(_, until)| now < *until);
        let total = squeezed.map_or(caps.total, |(total, _)| total.min(caps.total));
        match self.by_address.get(&address) {
            Some(crowd) if caps.per_address < total && crowd.len() >= caps.per_address => {
                Some((crowd, Refusal::TooManyFromAddress))
            }
            _ => (self.all.len() >= total).then_some((&self.all, Refusal::TooMany)),
        }
    }
}

pub struct Slots {
    ledger: Mutex<Ledger>,
    leaving: Arc<Semaphore>,
    emptied: Notify,
}

impl Default for Slots {
    fn default() -> Slots {
        let leaving = Arc::new(Semaphore::new(MAX_LEAVING));
        Slots { ledger: Mutex::default(), leaving, emptied: Notify::new() }
    }
}

impl Slots {
    /// Also tells whether another connection had to make way.
    pub async fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        caps: Caps,
    ) -> Result<(Slot, Eviction, bool), Refusal> {
        if caps.per_address == 0 {
            return Err(Refusal::TooManyFromAddress);
        }
        let address = address.to_canonical();
        loop {
            let leaving = self.leaving.clone().acquire_owned().await.ok();
            let retry_at = {
                let (mut ledger, now) = (self.ledger.lock(), Instant::now());
                let full = ledger.full_crowd(address, caps, now);
                match full.map(|(crowd, refusal)| (crowd.victim(caps.min_idle, now), refusal)) {
                    None => return Ok(self.add_slot(&mut ledger, address, false)),
                    Some((Victim::Now(number), _)) => {
                        ledger.evict(number, leaving);
                        return Ok(self.add_slot(&mut ledger, address, true));
                    }
                    Some((Victim::NotBefore(then), _)) => then,
                    Some((Victim::None, refusal)) => return Err(refusal),
                }
            };
            sleep_until(retry_at).await;
        }
    }

    fn add_slot(
        self: &Arc<Self>,
        ledger: &mut Ledger,
        address: IpAddr,
        has_evicted: bool,
    ) -> (Slot, Eviction, bool) {
        ledger.admitted += 1;
        let (number, activity, (evict, evicted)) = (ledger.admitted, Activity::New, oneshot::channel());
        ledger.insert(number, Entry { address, activity, since: Instant::now(), evict });
        (Slot { slots: self.clone(), number, activity }, Eviction(evicted), has_evicted)
    }

    /// Makes the port a quarter smaller for a while, so that the files that this frees stay free.
    /// Returns how many connections it has evicted.
    pub fn squeeze(&self) -> usize {
        let (mut ledger, now) = (self.ledger.lock(), Instant::now());
        let before = ledger.all.len();
        let target = (before - before / 4).max(MIN_SQUEEZED);
        while ledger.all.len() > target
            && let Victim::Now(number) = ledger.all.victim(Duration::ZERO, now)
        {
            ledger.evict(number, None);
        }
        let after = ledger.all.len();
        if after < before {
            ledger.squeezed = Some((after, now + SQUEEZE_FOR));
        }
        before - after
    }

    pub async fn all_free(&self) {
        let emptied = self.emptied.notified();
        if !self.ledger.lock().entries.is_empty() {
            emptied.await;
        }
    }
}

/// One connection's place, until it is dropped.
pub struct Slot {
    slots: Arc<Slots>,
    number: u64,
    activity: Activity,
}

impl Slot {
    pub fn activity(&self) -> Activity {
        self.activity
    }

    /// Only a change takes the lock.
    pub fn set(&mut self, activity: Activity) {
        if std::mem::replace(&mut self.activity, activity) != activity {
            let mut ledger = self.slots.ledger.lock();
            if let Some(entry) = ledger.remove(self.number) {
                ledger.insert(self.number, Entry { activity, since: Instant::now(), ..entry });
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut ledger = self.slots.ledger.lock();
        ledger.remove(self.number);
        if ledger.entries.is_empty() {
            self.slots.emptied.notify_waiters();
        }
    }
}

/// The order to make way.
pub struct Eviction(oneshot::Receiver<Option<OwnedSemaphorePermit>>);

impl Eviction {
    /// Runs a connection until it ends or is evicted. `serve` must own the stream.
    pub fn or(self, serve: impl Future<Output = ()>) -> impl Future<Output = ()> {
        let serve = Box::pin(serve);
        async move {
            tokio::select! {
                biased;
                Ok(_leaving) = self.0 => {}
                () = serve => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPS: Caps = Caps { total: 4, per_address: 4, min_idle: Duration::ZERO };

    async fn admit(slots: &Arc<Slots>, host: u8, caps: Caps, activity: Activity) -> Option<(Slot, Eviction)> {
        let (mut slot, eviction, _) = slots.admit([10, 0, 0, host].into(), caps).await.ok()?;
        slot.set(activity);
        Some((slot, eviction))
    }

    #[tokio::test(start_paused = true)]
    async fn the_least_useful_makes_way_and_a_busy_one_never_does() {
        let (slots, mut first, mut later) = (Arc::default(), Vec::new(), Vec::new());
        for activity in [Activity::Busy, Activity::Resting, Activity::Idle, Activity::New] {
            first.push(admit(&slots, 1, CAPS, activity).await.unwrap());
        }
        for expected in [3, 2, 1] {
            later.push(admit(&slots, 2, CAPS, Activity::Busy).await.unwrap());
            assert_eq!(first.iter_mut().position(|(_, it)| it.0.try_recv().is_ok()), Some(expected));
        }
        assert!(admit(&slots, 2, CAPS, Activity::Busy).await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_at_its_limit_evicts_only_its_own() {
        let (slots, caps) = (Arc::default(), Caps { per_address: 1, ..CAPS });
        let _other = admit(&slots, 1, caps, Activity::Idle).await.unwrap();
        let (mut own, _eviction) = admit(&slots, 2, caps, Activity::Busy).await.unwrap();
        assert!(admit(&slots, 2, caps, Activity::Busy).await.is_none());
        own.set(Activity::Resting);
        assert!(admit(&slots, 2, caps, Activity::Busy).await.is_some());
    }
}

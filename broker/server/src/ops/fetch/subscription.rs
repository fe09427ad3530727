//! The partitions that a consumer reads, which may be kept from one fetch to the next: [`Subscription`].

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_partition::{DelayedFetch, FetchWatcher};
use tailrace_types::{LeaderEpoch, Offset, PartitionId};
use tailrace_wire::TopicRef;
use tailrace_wire::fetch::{Outcome, Records};

/// The records of one partition's outcome, which count only once a reply takes them.
#[derive(Clone, Copy)]
pub struct Carried {
    pub replica: PartitionId,
    pub records: u64,
    pub bytes: usize,
}

/// One partition that a client reads.
pub struct Entry {
    pub topic: TopicRef,
    pub index: i32,
    pub from: Offset,
    pub epoch: Option<LeaderEpoch>,
    pub last_fetched_epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
    pub watcher: Arc<FetchWatcher>,
    /// The watermark, last stable offset and log start that the client has been told.
    told: Option<[i64; 3]>,
    /// What the last look found, unless the client knows it already.
    news: Option<Outcome>,
    carried: Option<Carried>,
    is_due: bool,
}

/// The partitions of one fetch or one session. Only those that are due are ever looked at.
#[derive(Default)]
pub struct Subscription {
    pub(super) delayed: Arc<DelayedFetch>,
    /// An entry's number is its place here.
    entries: Vec<Option<Entry>>,
    vacant: Vec<usize>,
    numbers: BTreeMap<(TopicRef, i32), usize>,
    /// In the order of their turns. Those that were last served come last, so none starves.
    due: VecDeque<usize>,
    with_news: Vec<usize>,
}

impl Subscription {
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// How many partitions it has had at once, which is what its memory goes by.
    pub fn capacity(&self) -> usize {
        self.entries.len()
    }

    pub fn forget(&mut self, partitions: impl Iterator<Item = (TopicRef, i32)>) {
        let before = self.vacant.len();
        for number in partitions.filter_map(|partition| self.numbers.remove(&partition)) {
            self.entries[number] = None;
            self.vacant.push(number);
        }
        if self.vacant.len() > before {
            self.due.retain(|number| self.entries[*number].is_some());
        }
    }

    /// Adds it if need be, and makes it due.
    pub fn entry(&mut self, topic: &TopicRef, index: i32) -> &mut Entry {
        let number = *self.numbers.entry((topic.clone(), index)).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() - 1
            })
        });
        let entry = self.entries[number].get_or_insert_with(|| Entry {
            topic: topic.clone(),
            index,
            from: Offset(0),
            epoch: None,
            last_fetched_epoch: None,
            max_bytes: 0,
            watcher: self.delayed.watcher(number),
            told: None,
            news: None,
            carried: None,
            is_due: false,
        });
        if !std::mem::replace(&mut entry.is_due, true) {
            self.due.push_back(number);
        }
        entry
    }

    /// Begins a pass, and returns how many turns it has.
    pub(super) fn gather_due(&mut self) -> usize {
        for number in self.delayed.take_ready() {
            if self.entries[number].as_mut().is_some_and(|entry| !std::mem::replace(&mut entry.is_due, true))
            {
                self.due.push_back(number);
            }
        }
        self.due.len()
    }

    /// Whose turn it is.
    pub(super) fn next(&self) -> Option<&Entry> {
        self.entries[*self.due.front()?].as_ref()
    }

    /// Ends the turn. A partition with nothing to read rests until its leader wakes it.
    pub(super) fn found(&mut self, outcome: Outcome, carried: Option<Carried>) {
        let Some(number) = self.due.pop_front() else { return };
        let Some(entry) = &mut self.entries[number] else { return };
        let is_remarkable = outcome.error != 0
            || outcome.diverging.is_some()
            || outcome.nearer.is_some()
            || outcome.records.is_some();
        entry.carried = carried;
        entry.is_due = is_remarkable || entry.from.0 < outcome.high_watermark;
        if entry.is_due {
            self.due.push_back(number);
        }
        if entry.news.is_some() || is_remarkable || entry.told != Some(bounds(&outcome)) {
            self.with_news.extend(entry.news.replace(outcome).is_none().then_some(number));
        }
    }

    /// Whether records that were found for the reply lie in a segment that has since been deleted.
    pub(super) fn holds_deleted(&self) -> bool {
        let news = self.with_news.iter().filter_map(|number| self.entries[*number].as_ref()?.news.as_ref());
        news.filter_map(|news| news.records.as_ref())
            .any(|records| matches!(records, Records::Stored(range) if range.file.is_deleted()))
    }

    /// What the reply holds: for a session's first, or a fetch without one, every partition.
    pub(super) fn take_news(&mut self, mut count: impl FnMut(Carried)) -> Vec<Outcome> {
        let entries = &mut self.entries;
        let was_served = |number: &usize| {
            entries[*number]
                .as_ref()
                .and_then(|entry| entry.news.as_ref())
                .is_some_and(|news| news.records.is_some())
        };
        self.due.make_contiguous().sort_by_key(was_served);
        let news = self.with_news.drain(..).filter_map(|number| {
            let entry = entries[number].as_mut()?;
            entry.carried.take().into_iter().for_each(&mut count);
            entry.news.take().inspect(|news| entry.told = Some(bounds(news)))
        });
        news.collect()
    }
}

fn bounds(outcome: &Outcome) -> [i64; 3] {
    [outcome.high_watermark, outcome.last_stable, outcome.log_start]
}

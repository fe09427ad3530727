//! Where views' filters have lately met records that they could not read: [`Unreadable`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tailrace_filter::Filter;
use tailrace_types::{Offset, PartitionId, Timestamp};

use super::local_metadata::LocalMetadata;

/// Longer than a consumer waits with its commit. A group that comes later meets them again.
const REMEMBERED_MS: i64 = 600_000;
/// Past these, in a partition of a view and in all, neighbours are joined, which keeps their count.
const MAX_STRETCHES: usize = 4096;
const MAX_IN_ALL: usize = 100_000;

/// By the source's partition, and then for each filter.
#[derive(Default)]
pub struct Unreadable(Mutex<BTreeMap<PartitionId, ByFilter>>);

type ByFilter = Vec<(Weak<Filter>, Met)>;

#[derive(Clone, Default)]
pub struct Met(Vec<Stretch>);

#[derive(Clone)]
struct Stretch {
    offsets: Range<Offset>,
    records: u64,
    first_met: Timestamp,
    last_met: Timestamp,
}

impl Unreadable {
    /// Returns how many of the rising offsets are news.
    pub(super) fn note(
        &self,
        source: PartitionId,
        filter: &Arc<Filter>,
        offsets: &[Offset],
        now: Timestamp,
    ) -> u64 {
        let mut all = self.0.lock();
        let limit = (MAX_IN_ALL / all.values().map(Vec::len).sum::<usize>().max(1)).clamp(2, MAX_STRETCHES);
        let (views, filter) = (all.entry(source).or_default(), Arc::downgrade(filter));
        let place = views.iter().position(|(own, _)| own.ptr_eq(&filter)).unwrap_or_else(|| {
            views.push((filter, Met::default()));
            views.len() - 1
        });
        offsets.iter().filter(|offset| views[place].1.note(**offset, now, limit)).count() as u64
    }

    /// By the views' own partitions. It forgets what is old.
    pub fn recent(&self, metadata: &LocalMetadata, now: Timestamp) -> BTreeMap<PartitionId, Met> {
        let mut recent = BTreeMap::new();
        self.0.lock().retain(|source, views| {
            views.retain_mut(|(filter, met)| {
                met.0.retain(|it| now.0.saturating_sub(it.last_met.0) < REMEMBERED_MS);
                let topic =
                    filter.upgrade().and_then(|it| metadata.view_with(&it)).filter(|_| !met.0.is_empty());
                topic
                    .inspect(|&topic| _ = recent.insert(PartitionId { topic, ..*source }, met.clone()))
                    .is_some()
            });
            !views.is_empty()
        });
        recent
    }
}

impl Met {
    fn note(&mut self, offset: Offset, now: Timestamp, limit: usize) -> bool {
        let place = self.0.partition_point(|it| it.offsets.end <= offset);
        if let Some(known) = self.0.get_mut(place).filter(|it| it.offsets.contains(&offset)) {
            known.last_met = now;
            return false;
        }
        match self.0[..place].last_mut().filter(|it| it.offsets.end == offset) {
            Some(last) => {
                (last.offsets.end, last.records, last.last_met) = (offset.next(), last.records + 1, now)
            }
            None => self.0.insert(
                place,
                Stretch { offsets: offset..offset.next(), records: 1, first_met: now, last_met: now },
            ),
        }
        if self.0.len() > limit {
            let join = |pair: &[Stretch]| Stretch {
                offsets: pair[0].offsets.start..pair[pair.len() - 1].offsets.end,
                records: pair.iter().map(|it| it.records).sum(),
                first_met: pair[0].first_met.min(pair[pair.len() - 1].first_met),
                last_met: pair[0].last_met.max(pair[pair.len() - 1].last_met),
            };
            self.0 = self.0.chunks(2).map(join).collect();
        }
        true
    }

    /// Where the records end that were first met only after a reader had committed past them, and so by another.
    pub fn passed_before(&self, commit: Offset, at: Timestamp) -> Offset {
        let others = self.0.iter().rfind(|it| it.offsets.start < commit && it.first_met > at);
        others.map_or(Offset(0), |it| it.offsets.end.min(commit))
    }

    /// Those among the offsets that were met at or after a time: where they lie, and how many they are.
    pub fn within(
        &self,
        Range { start, end }: Range<Offset>,
        since: Timestamp,
    ) -> Option<(Range<Offset>, u64)> {
        let parts = self.0.iter().filter(|it| it.last_met >= since).filter_map(|it| {
            let part = it.offsets.start.max(start)..it.offsets.end.min(end);
            // In proportion, where neighbours were joined.
            let before = |offset: Offset| {
                let (done, whole) = (offset - it.offsets.start, it.offsets.end - it.offsets.start);
                (u128::from(it.records) * done as u128 / whole as u128) as u64
            };
            (!part.is_empty()).then(|| (part.clone(), before(part.end) - before(part.start)))
        });
        parts.reduce(|(first, sum), (last, records)| (first.start..last.end, sum + records))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_counts_once_however_often_it_is_met_and_however_little_is_kept() {
        let mut met = Met::default();
        let mut meet = |time| (0..1000).filter(|it| met.note(Offset(it * 3), Timestamp(time), 16)).count();
        assert_eq!((meet(1), meet(2)), (1000, 0));
        let count = |from, to, since| met.within(Offset(from)..Offset(to), Timestamp(since)).map(|it| it.1);
        assert!(met.0.len() <= 16);
        assert_eq!(count(0, 1234, 2).zip(count(1234, 5000, 2)).map(|(first, rest)| first + rest), Some(1000));
        assert_eq!(count(0, 5000, 3), None);
    }
}

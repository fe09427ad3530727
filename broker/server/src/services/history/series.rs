//! Each group's lag and rates in each of its topics, within a bounded memory: [`LagSeries`].
//!
//! Only changes are kept, so an idle group costs one. If the busy ones would not fit, they are sampled less often.

use std::collections::{BTreeMap, VecDeque};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_types::TopicId;

use super::KEPT_MS;
use crate::services::lag::{LagSnapshot, PartitionLag};

/// What a series takes beside its changes and its group's name.
const SERIES_BYTES: usize = 128;
/// With less room for each, no more series are begun.
const MIN_CHANGES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LagPoint {
    pub time_ms: i64,
    /// Null while a leader or the coordinator gave no answer.
    pub lag: Option<f64>,
    pub written_per_second: f32,
    pub read_per_second: f32,
}

pub struct LagSeries {
    max_bytes: usize,
    /// Of the samples. The last has the number `taken - 1`.
    times_ms: VecDeque<i64>,
    taken: u32,
    series: BTreeMap<(Box<str>, TopicId), Series>,
}

#[derive(Default)]
struct Series {
    /// Each holds from the sample with its number until the next.
    changes: VecDeque<(u32, Figures)>,
    seen: u32,
}

/// A lag below zero is unknown.
#[derive(Clone, Copy, PartialEq)]
struct Figures {
    lag: f32,
    written: f32,
    read: f32,
}

const UNKNOWN: Figures = Figures { lag: -1.0, written: 0.0, read: 0.0 };

impl LagSeries {
    pub fn new(max_bytes: usize) -> LagSeries {
        LagSeries { max_bytes, times_ms: VecDeque::new(), taken: 0, series: BTreeMap::new() }
    }

    pub fn began_ms(&self) -> Option<i64> {
        self.times_ms.front().copied()
    }

    pub fn add(&mut self, snapshot: &LagSnapshot, now_ms: i64) {
        let figures = snapshot.topic_lags().map(|it| {
            // Rates fade for ever, and each step would be a change.
            let rate = |of: fn(&PartitionLag) -> f64| {
                (it.positions.iter().map(of).sum::<f64>() * 100.0).round() as f32 / 100.0
            };
            let lag = it.sum(PartitionLag::lag).map_or(UNKNOWN.lag, |lag| lag as f32);
            (
                it.name,
                it.topic.id,
                Figures {
                    lag,
                    written: rate(|it| it.written_per_second()),
                    read: rate(|it| it.read_per_second()),
                },
            )
        });
        self.add_figures(figures, snapshot.missing_shards == 0, now_ms);
    }

    fn add_figures<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a str, TopicId, Figures)>,
        is_complete: bool,
        now_ms: i64,
    ) {
        let number = self.taken;
        self.taken += 1;
        // The clock may have been set back.
        let time_ms = self.times_ms.back().map_or(now_ms, |last| now_ms.max(last + 1));
        self.times_ms.push_back(time_ms);
        while self.times_ms.len() > 1
            && (self.times_ms[0] < time_ms - KEPT_MS || self.times_ms.len() > super::MAX_SAMPLES)
        {
            self.times_ms.pop_front();
        }
        let oldest = self.taken - self.times_ms.len() as u32;
        let cost = |name: &str| name.len() + SERIES_BYTES + MIN_CHANGES * size_of::<(u32, Figures)>();
        let mut reserved: usize = self.series.keys().map(|(name, _)| cost(name)).sum();
        let mut changed = Vec::new();
        for (group, topic, figures) in all {
            let key = (group.into(), topic);
            if !self.series.contains_key(&key) {
                if reserved + cost(group) > self.max_bytes {
                    continue;
                }
                reserved += cost(group);
            }
            let series = self.series.entry(key).or_default();
            series.seen = number;
            if series.changes.back().is_none_or(|(_, last)| *last != figures) {
                series.changes.push_back((number, figures));
            }
        }
        self.series.retain(|_, series| series.seen == number || (!is_complete && series.seen >= oldest));
        for series in self.series.values_mut() {
            if series.seen != number && series.changes.back().is_some_and(|(_, last)| *last != UNKNOWN) {
                series.changes.push_back((number, UNKNOWN));
            }
            while series.changes.get(1).is_some_and(|(from, _)| *from <= oldest) {
                series.changes.pop_front();
            }
            changed.extend((series.changes.len() > MIN_CHANGES).then_some(series));
        }
        // A queue grows by doubling, so it may hold half as much as it takes.
        let spare = self.max_bytes.saturating_sub(reserved) / size_of::<(u32, Figures)>() / 2;
        let room = MIN_CHANGES + spare / changed.len().max(1);
        changed.into_iter().for_each(|series| series.thin(room));
    }

    /// Summed over the topics, from when the first of them was seen.
    pub fn points(&self, group: &str, topics: &[TopicId]) -> Vec<LagPoint> {
        let own: Vec<_> =
            topics.iter().filter_map(|topic| self.series.get(&(group.into(), *topic))).collect();
        let point = |(number, &time_ms): (u32, &i64)| {
            let all: Vec<_> = own.iter().filter_map(|series| series.at(number)).collect();
            (!all.is_empty()).then(|| LagPoint {
                time_ms,
                lag: all.iter().map(|it| (it.lag >= 0.0).then_some(f64::from(it.lag))).sum(),
                written_per_second: all.iter().map(|it| it.written).sum(),
                read_per_second: all.iter().map(|it| it.read).sum(),
            })
        };
        (self.taken - self.times_ms.len() as u32..).zip(&self.times_ms).filter_map(point).collect()
    }
}

impl Series {
    fn at(&self, number: u32) -> Option<Figures> {
        Some(self.changes[self.changes.partition_point(|(from, _)| *from <= number).checked_sub(1)?].1)
    }

    /// Drops the changes whose neighbours are nearest to each other. The first and the last stay.
    fn thin(&mut self, room: usize) {
        while self.changes.len() > room {
            let gap = |place: &usize| self.changes[place + 1].0 - self.changes[place - 1].0;
            let Some(place) = (1..self.changes.len() - 1).min_by_key(gap) else { return };
            self.changes.remove(place);
        }
        if self.changes.capacity() > 2 * room {
            self.changes.shrink_to(room);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: TopicId = TopicId(1);

    fn lag(lag: f32) -> Figures {
        Figures { lag, written: 1.0, read: 2.0 }
    }

    fn lags(series: &LagSeries, group: &str) -> Vec<Option<f64>> {
        series.points(group, &[TOPIC, TopicId(2)]).iter().map(|it| it.lag).collect()
    }

    #[test]
    fn a_silent_coordinator_leaves_a_gap_and_a_deleted_group_leaves_nothing() {
        let mut series = LagSeries::new(1 << 20);
        series.add_figures([("g", TOPIC, lag(5.0))].into_iter(), true, 0);
        series.add_figures([("g", TOPIC, lag(5.0)), ("g", TopicId(2), lag(1.0))].into_iter(), true, 10);
        series.add_figures([].into_iter(), false, 20);
        series.add_figures([("g", TOPIC, lag(7.0)), ("g", TopicId(2), lag(1.0))].into_iter(), true, 30);
        assert_eq!(lags(&series, "g"), [Some(5.0), Some(6.0), None, Some(8.0)]);
        assert_eq!(series.points("g", &[TOPIC])[3].lag, Some(7.0), "a hidden topic is left out");
        series.add_figures([].into_iter(), true, 40);
        assert_eq!(lags(&series, "g"), []);
    }

    #[test]
    fn busy_groups_keep_their_whole_hour_within_the_memory() {
        let (names, mut series) =
            (Vec::from_iter((0..100).map(|it| it.to_string())), LagSeries::new(64 << 10));
        for sample in 0..500 {
            series.add_figures(
                names.iter().map(|it| (&**it, TOPIC, lag(sample as f32))),
                true,
                sample * 10_000,
            );
            let bytes = |it: &Series| SERIES_BYTES + it.changes.capacity() * size_of::<(u32, Figures)>();
            assert!(series.series.values().map(bytes).sum::<usize>() <= 72 << 10);
        }
        let points = series.points("42", &[TOPIC]);
        assert_eq!((points.len(), points[360].lag), (361, Some(499.0)));
        assert!(points.iter().all(|it| it.time_ms as f64 / 10_000.0 - it.lag.unwrap() < 60.0));
    }
}

//! What clients were told, and the promises that it must keep: [`History`].

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use tailrace_metadata::{Image, internal};
use tailrace_rig::scheduled;

use crate::clients::{FLUSHED, Place};
use crate::machine::time_ms;
use crate::timeline::Timeline;

#[derive(Default)]
pub struct History {
    /// The value that a producer or a consumer was told is at each offset.
    claims: BTreeMap<(Place, i64), Claim>,
    /// When each acknowledged batch was made, by its first offset.
    pub sent: BTreeMap<(Place, i64), Duration>,
    /// The first broken promise.
    pub violation: Option<String>,
    /// When power was cut to all brokers though they do not flush, and the metadata before that.
    pub blackouts: Vec<(Duration, Image)>,
    /// Where one of those cost something, which the cluster must then report.
    pub excused: BTreeSet<(Place, Era)>,
    /// What was written to the schedule topic, and how the brokers' clocks were set.
    pub timers: scheduled::History,
    /// A promise about timers that a blackout broke, which the cluster must then report.
    pub excused_timers: Option<String>,
    /// The same for RocketMQ's messages.
    pub excused_messages: Option<String>,
    /// Each partition's high watermark when the run ended.
    pub final_ends: BTreeMap<String, i64>,
    pub timeline: Timeline,
    /// How often each client has succeeded.
    pub progress: BTreeMap<String, u64>,
    pub counts: BTreeMap<&'static str, u64>,
    trace: DefaultHasher,
}

/// How many blackouts came before a promise. Only a later one can excuse breaking it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Era(pub usize);

/// For a client to read the replies that had arrived before a blackout.
const LAST_WORDS: Duration = Duration::from_millis(20);

struct Claim {
    era: Era,
    value: String,
    acknowledged: bool,
}

impl History {
    /// Any difference between two runs, in what happened or when, shows here.
    pub fn trace(&self) -> u64 {
        self.trace.finish()
    }

    pub fn note(&mut self, event: impl Hash) {
        (turmoil::sim_elapsed(), event).hash(&mut self.trace);
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn progressed(&mut self, client: &str) {
        self.note(client);
        *self.progress.entry(client.into()).or_default() += 1;
    }

    pub fn violated(&mut self, why: String) {
        tracing::error!("{why}");
        self.violation.get_or_insert(why);
    }

    pub fn era(&self) -> Era {
        let now = turmoil::sim_elapsed().unwrap_or(Duration::MAX);
        Era(self.blackouts.partition_point(|(time, _)| *time + LAST_WORDS <= now))
    }

    /// Until when a client may have sent something that a blackout took.
    pub fn last_blackout_ms(&self) -> Option<i64> {
        self.blackouts.last().map(|(time, _)| time_ms(*time + LAST_WORDS))
    }

    /// Something that was promised is gone. That is a violation unless the promise no longer held.
    pub fn lost(&mut self, place: Place, promised: Era, why: String) {
        if promised.0 < self.blackouts.len() && place.topic != FLUSHED {
            self.excused.insert((place, promised));
        } else {
            self.violated(format!("{place}: {why}"));
        }
    }

    pub fn acknowledged(&mut self, place: Place, offset: i64, value: &str) {
        self.count("records acknowledged");
        self.claim(place, offset, value, true);
    }

    /// Half of the time one of the latest, which no checkpoint covers yet.
    pub fn any_acknowledged(&self, rng: &mut Rng) -> Option<(Place, i64)> {
        let acknowledged: Vec<_> = self.claims.iter().filter(|(_, claim)| claim.acknowledged).collect();
        let (place, offset) = *rng.choice(acknowledged)?.0;
        Some((place, if rng.bool() { offset } else { self.acknowledged_end(place.topic, place.index) - 1 }))
    }

    pub fn acknowledged_end(&self, topic: &str, index: i32) -> i64 {
        let is_there = |place: &Place| (place.topic, place.index) == (topic, index);
        let last = self.claims.iter().rfind(|((place, _), claim)| is_there(place) && claim.acknowledged);
        last.map_or(0, |((_, offset), _)| offset + 1)
    }

    pub fn read(&mut self, place: Place, offset: i64, value: &str) {
        self.claim(place, offset, value, false);
    }

    pub fn claimed(&self, place: Place, offset: i64) -> Option<&str> {
        self.claims.get(&(place, offset)).map(|claim| &*claim.value)
    }

    fn claim(&mut self, place: Place, offset: i64, value: &str, acknowledged: bool) {
        self.timeline.reached(place, offset + 1);
        self.note((place, offset, value, acknowledged));
        let mut claim = Claim { era: self.era(), value: value.into(), acknowledged };
        match self.claims.remove(&(place, offset)) {
            Some(earlier) if earlier.value == value => claim.acknowledged |= earlier.acknowledged,
            Some(earlier) => self.lost(place, earlier.era, earlier.broken(offset, Some(value))),
            None => {}
        }
        self.claims.insert((place, offset), claim);
    }

    /// Checks a partition's final content, from its log start on.
    pub fn check_log(&mut self, place: Place, start: i64, values: &[String]) {
        self.final_ends.insert(place.to_string(), start + values.len() as i64);
        let claims = self.claims.range((place, start)..=(place, i64::MAX));
        let broken = claims.filter_map(|((_, offset), claim)| {
            let value = values.get((offset - start) as usize).map(String::as_str);
            (value != Some(&claim.value)).then(|| (claim.era, claim.broken(*offset, value)))
        });
        for (era, why) in broken.collect::<Vec<_>>() {
            self.lost(place, era, why);
        }
        let mut latest = BTreeMap::new();
        for (offset, value) in (start..).zip(values) {
            let (producer, number) = value.split_once('#').unwrap_or((value, ""));
            if let Some(before) = latest.insert(producer, number).filter(|before| *before >= number) {
                let fault = if before == number { "is duplicated" } else { "is duplicated or out of order" };
                self.violated(format!("{place}: {} at offset {offset} {fault}", value.trim_end()));
            }
        }
    }

    /// Retention must leave what was sent less than `stay` ago, but for what clocks have jumped by since.
    pub fn check_start(&mut self, place: Place, start: i64, stay: Duration) {
        let now = turmoil::sim_elapsed().unwrap_or_default();
        let gone = self.sent.range((place, 0)..(place, start.max(0))).next_back();
        let jumped =
            |sent| Duration::from_millis(self.timers.clocks.spread_ms(time_ms(sent), time_ms(now)) as u64);
        if let Some((&(_, offset), &sent)) = gone.filter(|(_, sent)| now + jumped(**sent) < **sent + stay) {
            let era = self.claims.get(&(place, offset)).map_or_else(Era::default, |claim| claim.era);
            self.lost(place, era, format!("retention took offset {offset} after only {:?}", now - sent));
        }
    }

    pub fn offset_went_back(&mut self, promised: Era, why: String) {
        self.lost(
            Place { topic: internal::OFFSETS.name, index: 0 },
            promised,
            format!("a committed offset went backwards: {why}"),
        );
    }
}

impl Claim {
    fn broken(&self, offset: i64, found: Option<&str>) -> String {
        let promise = if self.acknowledged {
            "an acknowledged record was lost"
        } else {
            "a record that was read was taken back"
        };
        format!(
            "{promise}: offset {offset} held {}, and now {}",
            self.value.trim_end(),
            found.map_or("nothing", str::trim_end)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Place = Place { topic: "plain", index: 0 };

    fn verdict(log: &[&str]) -> Option<String> {
        let mut history = History::default();
        history.acknowledged(PLACE, 0, "a#1");
        history.read(PLACE, 1, "a#2");
        history.check_log(PLACE, 0, &log.iter().map(|value| value.to_string()).collect::<Vec<_>>());
        history.violation
    }

    #[test]
    fn a_blackout_excuses_only_what_was_promised_before_it() {
        let mut history = History::default();
        history.acknowledged(PLACE, 0, "a#1");
        history.blackouts.push(Default::default());
        history.acknowledged(PLACE, 0, "b#1");
        assert_eq!((history.excused.len(), &history.violation), (1, &None));
        history.check_log(PLACE, 0, &[]);
        assert!(history.violation.is_some_and(|violation| violation.contains("held b#1")));
    }

    #[test]
    fn each_kind_of_broken_promise_is_caught() {
        assert_eq!(verdict(&["a#1", "a#2", "b#1", "a#3"]), None);
        for (log, complaint) in [
            (&["b#1", "a#2"][..], "was lost"),
            (&["a#1"], "taken back"),
            (&["a#1", "a#2", "a#2"], "is duplicated"),
            (&["a#1", "a#2", "a#4", "a#3"], "out of order"),
        ] {
            let violation = verdict(log).expect(complaint);
            assert!(violation.contains(complaint), "{violation}");
        }
    }
}

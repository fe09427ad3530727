//! When clients did and learnt what, so that a backup point can be held to it: [`Timeline`].
//!
//! Times are true milliseconds since 1970.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_rig::messages;
use tailrace_rig::scheduled::{self, Clocks, End, Jump, Route, Write};

use crate::clients::Place;
use crate::machine::wall_clock_ms;

/// A point has all that was known before `from`, and nothing that was sent after `until`.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub from: i64,
    pub until: i64,
}

#[derive(Default)]
pub struct Timeline {
    /// Offsets below which a partition's records were committed.
    pub ends: BTreeMap<Place, Series<i64>>,
    pub offsets_sent: Series<i64>,
    pub offsets_committed: Series<i64>,
    pub transactions_asked: Series<i64>,
    pub transactions_committed: Series<i64>,
    pub timers: Series<TimerEvent>,
    /// RocketMQ's messages as they ended, and the numbers of those that were acknowledged and recalled.
    pub messages: Vec<messages::Sent>,
    pub messages_acknowledged: Series<usize>,
    pub messages_recalled: Series<usize>,
    /// The oldest and the newest point that a status has shown, by the brokers' clocks.
    pub points: Series<(i64, i64)>,
}

pub enum TimerEvent {
    Sent(Write, Route),
    Acknowledged(usize),
    Began,
    Ended(usize, End),
}

pub struct Series<T>(Vec<(i64, T)>);

impl<T> Default for Series<T> {
    fn default() -> Self {
        Series(Vec::new())
    }
}

impl<T> Series<T> {
    pub fn note(&mut self, event: T) {
        self.0.push((wall_clock_ms(), event));
    }

    pub fn before(&self, ms: i64) -> impl Iterator<Item = &T> {
        self.0.iter().take_while(move |(at, _)| *at < ms).map(|(_, event)| event)
    }
}

impl Timeline {
    pub fn reached(&mut self, place: Place, end: i64) {
        let ends = self.ends.entry(place).or_default();
        if ends.0.last().is_none_or(|(_, last)| *last != end) {
            ends.note(end);
        }
    }

    pub fn end_within(&self, place: Place, times: Range<i64>) -> i64 {
        let ends = self.ends.get(&place).into_iter().flat_map(|ends| &ends.0);
        ends.filter(|(at, _)| times.contains(at)).map(|(_, end)| *end).max().unwrap_or(0)
    }

    /// As if every producer had died during the cut, with all that was then under way in doubt.
    pub fn timers_at(&self, cut: Cut, clocks: &Clocks) -> scheduled::History {
        let mut history = scheduled::History::default();
        history.clocks = copy_of(clocks);
        for (at, event) in self.timers.0.iter().take_while(|(at, _)| *at <= cut.until) {
            match event {
                TimerEvent::Sent(Write { key, ask, padding, .. }, route) => {
                    history.send(key.clone(), *ask, *padding, *route, *at);
                }
                TimerEvent::Began => _ = history.begin(*at),
                TimerEvent::Acknowledged(_) | TimerEvent::Ended(_, End::Committed(_)) if *at >= cut.from => {}
                TimerEvent::Acknowledged(number) => history.acknowledged(*number, *at),
                TimerEvent::Ended(transaction, end) => history.end(*transaction, *end),
            }
        }
        history
    }

    /// Likewise, but the producers' own transactions have ended as they really did.
    pub fn messages_at(&self, cut: Cut) -> Vec<messages::Sent> {
        let had = |series: &Series<usize>, number| series.before(cut.from).any(|it| *it == number);
        let mut all = Vec::from_iter(self.messages.iter().take_while(|it| it.at <= cut.until).cloned());
        for sent in &mut all {
            sent.acknowledged = sent.acknowledged.filter(|_| had(&self.messages_acknowledged, sent.number));
            if let messages::Kind::Delayed { recall: recall @ messages::Recall::Done, .. } = &mut sent.kind
                && !had(&self.messages_recalled, sent.number)
            {
                *recall = messages::Recall::InDoubt;
            }
        }
        all
    }
}

pub fn copy_of(clocks: &Clocks) -> Clocks {
    Clocks { skew_ms: clocks.skew_ms, jumps: clocks.jumps.iter().map(|jump| Jump { ..*jump }).collect() }
}

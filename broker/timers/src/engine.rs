//! The schedules that share one log: [`Engine`].

use std::collections::BTreeMap;

use tailrace_types::{Offset, TopicId};

use crate::checkpoint::Retained;
use crate::event::{Change, Event};
use crate::pages::{Error, Kind, Page, Pages, Store};
use crate::schedule::{Context, Schedule};

/// They bound an engine's memory, the length of one call, and what the next leader has to replay.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Index entries that are in memory alone.
    pub recent_entries: usize,
    pub node_entries: usize,
    pub cached_node_bytes: usize,
    /// Keys that open transactions hold one by one.
    pub holds: usize,
    /// Of one step of merging, cleaning or searching.
    pub step_entries: usize,
    pub step_bytes: usize,
    /// Of one flight.
    pub flight_records: usize,
    pub flight_bytes: usize,
    /// Due records that a flight passes over, since they must wait. Past it, all behind them wait too.
    pub passed_over: usize,
    /// A checkpoint is due after any of these.
    pub tail_bytes: usize,
    pub tail_pages: usize,
    pub tail_searches: usize,
}

impl Limits {
    /// For an engine that may use about this much memory.
    pub fn within(bytes: usize) -> Limits {
        let recent_entries = (bytes / 4 / 256).clamp(1 << 10, 1 << 15);
        Limits {
            recent_entries,
            node_entries: 128,
            cached_node_bytes: (bytes / 8 * 5).clamp(256 << 10, 64 << 20),
            holds: (bytes / 8 / 128).clamp(1 << 10, 1 << 16),
            step_entries: 4096,
            step_bytes: 1 << 20,
            flight_records: 1024,
            flight_bytes: 1 << 20,
            // They stay in memory, and must not call for a checkpoint after each flight.
            passed_over: recent_entries / 8,
            tail_bytes: 64 << 20,
            tail_pages: 10_000,
            tail_searches: 2000,
        }
    }
}

/// A call may append to the log. What it returns counts only once the log is committed up to its end.
pub struct Engine {
    pub(crate) pages: Pages,
    pub(crate) limits: Limits,
    pub(crate) schedules: BTreeMap<TopicId, Schedule>,
    pub(crate) retained: Retained,
    /// The log before this is being freed.
    pub(crate) cleaning: Option<Offset>,
    /// What was pending when it last looked for room to free.
    pub(crate) live_bytes: u64,
    /// Added to each schedule's sequence at its first flight. If the log has lost its end, a target then does not
    /// take a new flight for one that it has had.
    pub(crate) sequence_step: u64,
    is_sound: bool,
}

impl Engine {
    /// With `rebuild`, it first reads all of its indexes, and makes anew those that have lost a page.
    pub fn load(store: Box<dyn Store>, limits: Limits, random: u64, rebuild: bool) -> Result<Engine, Error> {
        let range = store.range();
        let mut engine = Engine {
            pages: Pages::new(store, limits.cached_node_bytes),
            limits,
            schedules: BTreeMap::new(),
            retained: Retained::from(range.start),
            cleaning: None,
            live_bytes: 0,
            sequence_step: 1 + random % (1 << 20),
            is_sound: true,
        };
        let first = engine.restore(range.clone())?;
        for (id, schedule) in engine.schedules.iter_mut().filter(|_| rebuild) {
            let rebuilt = schedule.indexes_mut().map(|index| index.rebuild(&mut engine.pages, &limits));
            let lost = rebuilt.into_iter().sum::<Result<u64, _>>()?;
            if lost > 0 {
                tracing::error!(schedule = %id, lost, "timers were lost with damage that was given up");
            }
        }
        for offset in (first.0..range.end.0).map(Offset) {
            let Some(page) = engine.pages.read(offset)? else { continue };
            engine.pages.tail.add(&page);
            if page.kind == Kind::Event {
                engine.apply(&page, page.trailer()?)?;
            }
        }
        if rebuild {
            engine.checkpoint()?;
        }
        Ok(engine)
    }

    /// False once an error has left it at odds with its log. It must then be loaded again.
    pub fn is_sound(&self) -> bool {
        self.is_sound
    }

    pub fn schedules(&self) -> impl Iterator<Item = TopicId> {
        self.schedules.keys().copied()
    }

    /// Forgets all of a topic that has been deleted.
    pub fn remove(&mut self, id: TopicId) {
        self.schedules.remove(&id);
    }

    pub(crate) fn record(&mut self, items: &[u8], event: Event) -> Result<(), Error> {
        self.is_sound = false;
        let page = self.pages.append(Kind::Event, items, &event)?;
        self.apply(&page, event)?;
        self.is_sound = true;
        Ok(())
    }

    fn apply(&mut self, page: &Page, event: Event) -> Result<(), Error> {
        let may_hold = matches!(event.change, Change::Items { transaction: Some(_), .. });
        let max_holds = if may_hold { self.max_holds(event.schedule) } else { 0 };
        let context = &mut Context { pages: &mut self.pages, limits: &self.limits, max_holds };
        self.schedules.entry(event.schedule).or_default().apply(context, page, event)
    }

    /// Each schedule has a share of its own, and may also take what the others leave.
    fn max_holds(&self, id: TopicId) -> usize {
        let others = self.schedules.iter().filter(|(other, _)| **other != id);
        let held: usize = others.map(|(_, schedule)| schedule.transactions.holds()).sum();
        (self.limits.holds / self.schedules.len().max(1)).max(self.limits.holds.saturating_sub(held))
    }
}

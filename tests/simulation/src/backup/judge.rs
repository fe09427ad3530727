//! Holding restored logs to what the first cluster's clients did and were told: [`Past`].

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tailrace_rig::{Entry, messages, table_of};

use super::{PATIENCE, TIERABLE, URL};
use crate::bucket::SharedStore;
use crate::clients::{self, Log, Logs, Place, Stage, TABLE, TARGET, TopicCopy};
use crate::machine::time_ms;
use crate::timeline::Cut;
use crate::world::{TICK, World};

pub const COPIES: &str = "restores: of a topic";
/// A point's time is read once all brokers have been cut, which they may take this long for.
const CUT_MS: i64 = 500;

pub struct Past {
    pub stage: Arc<Stage>,
    store: SharedStore,
    /// As the run has left them, which the other checks have found to be right.
    pub logs: Logs,
}

/// A whole backup point.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub cut: Cut,
    /// By the brokers' clocks.
    pub as_of_ms: i64,
}

impl Past {
    pub fn of(world: &mut World) -> Result<Past> {
        let logs = world.attempt("reading the logs", PATIENCE, async |stage| {
            let mut logs = Logs::new();
            for topic in TIERABLE {
                logs.insert(topic.into(), clients::read_topic(stage, topic).await.context(topic)?);
            }
            Ok(logs)
        })?;
        Ok(Past { stage: world.stage.clone(), store: world.store.clone(), logs })
    }

    /// A point is cut after the one before it exists, whatever the clocks say, and close to the time that it names.
    pub fn point(&self, number: u64, as_of_ms: i64) -> Result<Point> {
        let created =
            |number| self.store.lock().point_created_ms(URL, number).context("nobody has created its point");
        let (earliest, until) = (created(number - 1)?, created(number)? + TICK.as_millis() as i64);
        let clocks = &self.stage.history.lock().timers.clocks;
        let named =
            (earliest..until).step_by(10).take_while(|at| clocks.latest(at + CUT_MS) < as_of_ms).last();
        Ok(Point { cut: Cut { from: named.unwrap_or(earliest), until }, as_of_ms })
    }

    /// Whether no power cut to all has since taken what the point has.
    pub fn stands(&self, point: Point) -> bool {
        self.stage.history.lock().last_blackout_ms().is_none_or(|blackout| blackout < point.cut.from)
    }

    pub fn check_topic(&self, topic: &'static str, logs: &[Log], point: Point) -> Result<()> {
        let originals = &self.logs[topic];
        ensure!(logs.is_empty() || logs.len() == originals.len(), "{topic} has {} partitions", logs.len());
        for (index, original) in originals.iter().enumerate() {
            let (place, blank) = (Place { topic, index: index as i32 }, Log::default());
            let log = logs.get(index).unwrap_or(&blank);
            self.check_log(place, log, original, point).with_context(|| format!("{place} at {point:?}"))?;
        }
        Ok(())
    }

    fn check_log(&self, place: Place, log: &Log, original: &Log, point: Point) -> Result<()> {
        let history = self.stage.history.lock();
        // A power cut to all may have taken what was known before it.
        let known =
            history.timeline.end_within(place, history.last_blackout_ms().unwrap_or(0)..point.cut.from);
        ensure!(log.end >= known, "it ends at {}, though it had reached {known}", log.end);
        ensure!(
            log.start == 0 || original.start > 0,
            "it starts at {}, though nothing has expired",
            log.start
        );
        if let Some((&(_, offset), &made)) = history.sent.range((place, 0)..(place, log.end)).next_back() {
            let shown = history.timers.clocks.earliest(time_ms(made), point.cut.until);
            ensure!(
                shown <= point.as_of_ms,
                "it has offset {offset}, written {} ms later",
                shown - point.as_of_ms
            );
        }
        if place.topic == TABLE {
            return Ok(());
        }
        // Timers that were pending follow, in an order of their own.
        let end = if [TARGET, messages::TOPIC].contains(&place.topic) { known } else { log.end };
        let end = if original.stable_end < original.end { end.min(original.stable_end) } else { end };
        let (restored, original) = (within(log, original.start..end), within(original, log.start..end));
        // A transaction that was open at the point is absent, though it was later committed.
        let is_cut_short = place.topic == clients::LEDGER
            && restored.len() + 1 == original.len()
            && original[restored.len()].offset >= known;
        let original = &original[..original.len() - usize::from(is_cut_short)];
        same_records(restored, original)?;
        for Entry { offset, value, .. } in &log.entries {
            let claimed = history.claimed(place, *offset).filter(|_| history.blackouts.is_empty());
            ensure!(
                claimed.is_none_or(|it| Some(it) == value.as_deref()),
                "offset {offset} held {claimed:?}, and now {value:?}"
            );
        }
        Ok(())
    }

    /// For a topic by itself, which has no ledger beside it.
    fn check_table(&self, log: &Log, point: Point) -> Result<()> {
        let timeline = &self.stage.history.lock().timeline;
        let least = timeline.transactions_committed.before(point.cut.from).max().map_or(0, |it| *it);
        let most = timeline.transactions_asked.before(point.cut.until + 1).max().map_or(0, |it| *it);
        let (ledger, table) =
            (clients::numbers(&self.logs[clients::LEDGER][0].entries), table_of(log.entries.clone()));
        let after = |last| table_of(ledger.iter().copied().take_while(|it| *it <= last).map(clients::row_of));
        ensure!(
            (least..=most).any(|last| after(last) == table),
            "{table:?} is no state of the table from transaction {least} to {most}"
        );
        Ok(())
    }
}

fn within(log: &Log, offsets: std::ops::Range<i64>) -> &[Entry] {
    let until = |offset| log.entries.partition_point(|entry| entry.offset < offset);
    &log.entries[until(offsets.start.min(offsets.end))..until(offsets.end)]
}

fn same_records(restored: &[Entry], original: &[Entry]) -> Result<()> {
    let differs = (0..restored.len().max(original.len())).find(|at| restored.get(*at) != original.get(*at));
    match differs {
        Some(at) => anyhow::bail!("it has {:?} in place of {:?}", restored.get(at), original.get(at)),
        None => Ok(()),
    }
}

pub fn check_copies(past: &Past, copies: &[TopicCopy]) -> Result<()> {
    for copy in copies {
        let check = || {
            if let Some(deleted) = copies.iter().find(|it| it.name == copy.of) {
                past.stage.history.lock().count("restores: of a deleted topic");
                let is_table = std::iter::successors(Some(deleted), |it| {
                    copies.iter().find(|other| other.name == it.of)
                })
                .any(|it| it.of == TABLE);
                ensure!(copy.logs.len() == deleted.logs.len(), "it has {} partitions", copy.logs.len());
                return copy.logs.iter().zip(&deleted.logs).try_for_each(|(log, original)| {
                    if !is_table {
                        return same_records(&log.entries, &original.entries);
                    }
                    let [table, expected] = [log, original].map(|it| table_of(it.entries.clone()));
                    ensure!(table == expected, "it holds {table:?}, and held {expected:?}");
                    Ok(())
                });
            }
            let point = past.point(copy.point, copy.as_of_ms)?;
            let topic = TIERABLE.into_iter().find(|it| *it == copy.of).context("it has no original")?;
            if past.stands(point) {
                past.stage.history.lock().count(COPIES);
                past.check_topic(topic, &copy.logs, point)?;
            }
            let is_whole = past.stage.history.lock().blackouts.is_empty();
            if topic == TABLE && is_whole { past.check_table(&copy.logs[0], point) } else { Ok(()) }
        };
        check().with_context(|| format!("{}, restored from {}", copy.name, copy.of))?;
    }
    Ok(())
}

#[test]
fn a_record_that_is_missing_moved_or_changed_is_caught() {
    let entry = |offset, value: &str| Entry { offset, key: String::new(), value: Some(value.into()) };
    let original = [entry(0, "a"), entry(1, "b")];
    assert!(same_records(&original, &original).is_ok());
    for restored in [&original[..1], &[entry(0, "a"), entry(2, "b")], &[entry(0, "a"), entry(1, "c")]] {
        assert!(same_records(restored, &original).is_err());
    }
}

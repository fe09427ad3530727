//! What is pending, for metrics and for people.

use tailrace_log::batch::RecordView;
use tailrace_types::{Timestamp, TopicId};

use crate::delivery::Flight;
use crate::engine::Engine;
use crate::entry::{KeyHash, Ticket, Turn, UNDECIDED};
use crate::item::visit_items;
use crate::pages::Error;

/// Of a key in a listing.
const SHOWN_KEY_BYTES: usize = 1024;
/// So many tell how long records have been overdue.
const FIRST_OVERDUE: u64 = 64;
/// Cancelled records that a listing looks past, in steps of the engine's.
const MAX_LISTING_STEPS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    /// Committed records that have not reached the target. The next two are among them.
    pub pending: u64,
    pub undecided: u64,
    pub overdue: u64,
    /// Of the first that is overdue.
    pub overdue_since: Option<Timestamp>,
    /// Of their keys, values and headers.
    pub bytes: u64,
    pub delivered: u64,
    pub cancelled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Due(Timestamp),
    Undecided(Ticket),
}

#[derive(Debug, PartialEq)]
pub struct Listed {
    pub state: State,
    /// Its beginning, if it is long.
    pub key: Option<Vec<u8>>,
    pub bytes: u32,
}

impl Engine {
    /// A record that was due by `overdue` is that.
    pub fn summary(&mut self, id: TopicId, overdue: Timestamp) -> Result<Summary, Error> {
        let Some(schedule) = self.schedules.get(&id) else { return Ok(Summary::default()) };
        let mut after = |turn| schedule.index.tally_after(&mut self.pages, turn);
        let (all, on_time) = (after(Turn::BEFORE_ALL)?, after(Turn::last_at(overdue))?);
        let undecided = after(Turn::last_at(Timestamp(UNDECIDED.0 - 1)))?.records.max(0) as u64;
        let mut summary = Summary {
            pending: all.records.max(0) as u64,
            undecided,
            overdue: (all - on_time).records.max(0) as u64,
            overdue_since: None,
            bytes: all.bytes.max(0) as u64,
            delivered: schedule.delivered,
            cancelled: schedule.cancelled,
        };
        let mut first: Vec<_> = schedule.flight.iter().flat_map(Flight::entries).copied().collect();
        summary.pending += first.len() as u64;
        summary.bytes += first.iter().map(|entry| u64::from(entry.content_bytes)).sum::<u64>();
        let reader = &mut schedule.index.by_time(&mut self.pages, Turn::BEFORE_ALL)?;
        let (flying, indexed) = (first.len(), summary.overdue.min(FIRST_OVERDUE));
        for _ in 0..indexed {
            first.extend(reader.next_pending(&mut self.pages)?);
        }
        summary.overdue += first[..flying].iter().filter(|entry| entry.turn.due <= overdue).count() as u64;
        first.retain(|entry| entry.turn.due <= overdue);
        let mut since = None;
        visit_items(&mut self.pages, &first, |index, item| {
            since = since.into_iter().chain([item.late_from(&first[index])]).min();
        })?;
        // Records that have just come with a time in the past are not late.
        Ok(match since.filter(|since| *since <= overdue) {
            Some(since) => Summary { overdue_since: Some(since), ..summary },
            None => Summary { overdue: 0, ..summary },
        })
    }

    /// The next pending records, of one key or of all. It may stop short behind very many that were cancelled.
    pub fn list(&mut self, id: TopicId, key: Option<&[u8]>, limit: usize) -> Result<Vec<Listed>, Error> {
        let Some(schedule) = self.schedules.get(&id) else { return Ok(Vec::new()) };
        let (pages, key) = (&mut self.pages, KeyHash::of(key));
        let mut reader = match key.is_key() {
            true => schedule.index.of_key(pages, key, Turn::BEFORE_ALL)?,
            false => schedule.index.by_time(pages, Turn::BEFORE_ALL)?,
        };
        let (mut entries, mut steps) = (Vec::new(), 0..MAX_LISTING_STEPS * self.limits.step_entries);
        while entries.len() < limit
            && steps.next().is_some()
            && let Some((_, found)) = reader.next(pages)?
        {
            entries.extend(found.pending());
        }
        let flying = schedule.flight.iter().flat_map(Flight::entries);
        entries.extend(flying.filter(|entry| !key.is_key() || entry.key == key));
        entries.sort_unstable_by_key(|entry| entry.turn);
        entries.truncate(limit);
        let mut keys = vec![None; entries.len()];
        visit_items(pages, &entries, |index, item| {
            let key = RecordView::of_content(item.content).and_then(|record| record.key);
            keys[index] = key.map(|key| key[..key.len().min(SHOWN_KEY_BYTES)].to_vec());
        })?;
        let listed = entries.into_iter().zip(keys).map(|(entry, key)| {
            let Turn { due, written } = entry.turn;
            let state = if due == UNDECIDED { State::Undecided(Ticket(written)) } else { State::Due(due) };
            Listed { state, key, bytes: entry.content_bytes }
        });
        Ok(listed.collect())
    }
}

//! What is pending, for metrics and for people.

use tailrace_log::batch::RecordView;
use tailrace_types::{Timestamp, TopicId};

use crate::checks::Check;
use crate::delivery::Flight;
use crate::engine::Engine;
use crate::entry::{Entry, KeyHash, NEVER, Place, Turn};
use crate::headers::message_id;
use crate::index::Reader;
use crate::item::visit_items;
use crate::pages::{Error, Pages};

/// Of a key in a listing.
const SHOWN_KEY_BYTES: usize = 1024;
/// So many tell how long records have been overdue.
const FIRST_OVERDUE: u64 = 64;
/// Cancelled records that a listing looks past, in steps of the engine's.
const MAX_LISTING_STEPS: usize = 256;
/// They are indexed by their ids, so finding a key means reading them.
const MAX_SEARCHED_HALVES: usize = 10_000;
const BEFORE_PARKED: Turn = Turn { due: Timestamp(Check::PARKED.0 - 1), written: Place(u64::MAX) };

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    /// Records that have not reached the target, but for those of open transactions. The next three are among them.
    pub pending: u64,
    /// Half messages that are still being checked, and those that no longer are.
    pub undecided: u64,
    pub parked: u64,
    pub overdue: u64,
    /// Of the first that is overdue.
    pub overdue_since: Option<Timestamp>,
    /// When the first check was due that has not been made.
    pub unchecked_since: Option<Timestamp>,
    /// Of their keys, values and headers.
    pub bytes: u64,
    pub delivered: u64,
    pub cancelled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Due(Timestamp),
    /// Its time could not be read.
    Malformed,
    Undecided {
        checks: u8,
    },
    Parked,
}

#[derive(Debug, PartialEq)]
pub struct Listed {
    pub state: State,
    /// Its beginning, if it is long.
    pub key: Option<Vec<u8>>,
    pub message_id: Option<Vec<u8>>,
    pub arrived: Option<Timestamp>,
    pub bytes: u32,
}

impl Engine {
    /// A record that was due by `overdue` is that.
    pub fn summary(&mut self, id: TopicId, overdue: Timestamp) -> Result<Summary, Error> {
        let Some(schedule) = self.schedules.get(&id) else { return Ok(Summary::default()) };
        let mut after = |turn| schedule.index.tally_after(&mut self.pages, turn);
        let (all, on_time) = (after(Turn::BEFORE_ALL)?, after(Turn::last_at(overdue))?);
        let halves = schedule.undecided.tally_after(&mut self.pages, Turn::BEFORE_ALL)?;
        let parked = schedule.undecided.tally_after(&mut self.pages, BEFORE_PARKED)?;
        let reader = schedule.undecided.by_time(&mut self.pages, Turn::BEFORE_ALL)?;
        let next = first_pending(&mut self.pages, reader, 1, self.limits.step_entries)?;
        let mut summary = Summary {
            pending: (all + halves).records.max(0) as u64,
            undecided: (halves - parked).records.max(0) as u64,
            parked: parked.records.max(0) as u64,
            unchecked_since: next.first().map(|entry| Check::of(entry).at).filter(|at| *at <= overdue),
            overdue: (all - on_time).records.max(0) as u64,
            overdue_since: None,
            bytes: (all + halves).bytes.max(0) as u64,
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

    /// Parked messages, then the other half messages, then the next records that are due: of one key or of all. It
    /// may stop short behind very many that were cancelled, and looks for a key among the first half messages only.
    pub fn list(&mut self, id: TopicId, key: Option<&[u8]>, limit: usize) -> Result<Vec<Listed>, Error> {
        let Some(schedule) = self.schedules.get(&id) else { return Ok(Vec::new()) };
        let (pages, hash, steps) =
            (&mut self.pages, KeyHash::of(key), MAX_LISTING_STEPS * self.limits.step_entries);
        let (mut listed, halves) =
            (Vec::new(), if hash.is_key() { limit.max(MAX_SEARCHED_HALVES) } else { limit });
        for after in [BEFORE_PARKED, Turn::BEFORE_ALL] {
            let reader = schedule.undecided.by_time(pages, after)?;
            let mut entries = first_pending(pages, reader, halves, steps)?;
            entries.retain(|entry| (entry.turn > BEFORE_PARKED) == (after == BEFORE_PARKED));
            listed.extend(describe(pages, &entries, key, |entry| match entry.turn.due {
                Check::PARKED => State::Parked,
                _ => State::Undecided { checks: Check::of(entry).made },
            })?);
        }
        let reader = match hash.is_key() {
            true => schedule.index.of_key(pages, hash, Turn::BEFORE_ALL)?,
            false => schedule.index.by_time(pages, Turn::BEFORE_ALL)?,
        };
        let mut entries = first_pending(pages, reader, limit, steps)?;
        let flying = schedule.flight.iter().flat_map(Flight::entries);
        entries.extend(flying.filter(|entry| !hash.is_key() || entry.key == hash));
        entries.sort_unstable_by_key(|entry| entry.turn);
        entries.truncate(limit);
        let state = |entry: &Entry| {
            if entry.turn.due == NEVER { State::Malformed } else { State::Due(entry.turn.due) }
        };
        listed.extend(describe(pages, &entries, None, state)?);
        listed.truncate(limit);
        Ok(listed)
    }
}

fn first_pending(
    pages: &mut Pages,
    mut reader: Reader,
    limit: usize,
    steps: usize,
) -> Result<Vec<Entry>, Error> {
    let (mut entries, mut steps) = (Vec::new(), 0..steps);
    while entries.len() < limit
        && steps.next().is_some()
        && let Some((_, found)) = reader.next(pages)?
    {
        entries.extend(found.pending());
    }
    Ok(entries)
}

/// With a `key`, only those that have it.
fn describe(
    pages: &mut Pages,
    entries: &[Entry],
    key: Option<&[u8]>,
    state: impl Fn(&Entry) -> State,
) -> Result<Vec<Listed>, Error> {
    let lost = |entry: &Entry| Listed {
        state: state(entry),
        key: None,
        message_id: None,
        arrived: None,
        bytes: entry.content_bytes,
    };
    let mut all: Vec<_> = entries.iter().map(|entry| key.is_none().then(|| lost(entry))).collect();
    visit_items(pages, entries, |index, item| {
        let shown = |bytes: &[u8]| bytes[..bytes.len().min(SHOWN_KEY_BYTES)].to_vec();
        let own = RecordView::of_content(item.content).and_then(|record| record.key);
        all[index] = (key.is_none() || key == own).then(|| Listed {
            key: own.map(shown),
            message_id: message_id(item.content).map(shown),
            arrived: Some(item.arrived),
            ..lost(&entries[index])
        });
    })?;
    Ok(all.into_iter().flatten().collect())
}

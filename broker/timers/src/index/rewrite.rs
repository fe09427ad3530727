//! Writing runs anew: to free the old part of the log, or because they have lost a page.

use tailrace_types::Offset;

use super::Index;
use super::run::{Cursor, Order, Run, salvage};
use super::scan::{START, Scan};
use crate::engine::Limits;
use crate::entry::{Entry, KeyHash, Place, Turn};
use crate::item::{PAGE_BYTES, visit_items};
use crate::pages::{Error, Kind, Pages};

impl Index {
    /// Moves the first entries of the runs that reach before `cutoff` into a new run, with copies of their records.
    /// Returns whether there were any.
    pub fn rewrite(&mut self, pages: &mut Pages, cutoff: Offset, limits: &Limits) -> Result<bool, Error> {
        let old: Vec<_> = self.idle_runs().filter(|run| run.oldest < cutoff).cloned().collect();
        if old.is_empty() {
            return Ok(false);
        }
        let (mut scan, mut through) = (Scan::after(pages, &old, Order::ByTime, START)?, Turn::BEFORE_ALL);
        let (mut entries, mut copied_bytes, mut steps) = (Vec::new(), 0, 0..limits.step_entries);
        while copied_bytes < limits.step_bytes
            && steps.next().is_some()
            && let Some(found) = scan.next(pages)?
        {
            through = found.rank(Order::ByTime).1;
            let Some(mut entry) = found.entry() else { continue };
            if entry.place.page() < cutoff {
                match self.has_tombstone(pages, entry.turn)? {
                    true => entry.place = Place::NOWHERE,
                    false => copied_bytes += entry.content_bytes as usize,
                }
            }
            entries.push(entry);
        }
        relocate(pages, &mut entries, cutoff)?;
        let moved = Run::write(pages, entries, limits.node_entries)?;
        for run in self.runs.iter_mut().filter(|run| old.iter().any(|old| old.roots == run.roots)) {
            run.floor = if scan.peek().is_some() { run.floor.max(through) } else { run.last };
        }
        self.runs.retain(|run| !run.is_spent() || self.merges.iter().any(|merge| merge.reads(run)));
        self.runs.extend(moved);
        self.catch_up(pages, limits).map(|()| true)
    }

    fn has_tombstone(&self, pages: &mut Pages, turn: Turn) -> Result<bool, Error> {
        let is_it =
            |entry: Option<Entry>| entry.is_some_and(|entry| entry.turn == turn && entry.is_tombstone);
        for run in self.runs.iter().filter(|run| run.has_tombstones() && run.floor < turn && turn <= run.last)
        {
            if is_it(Cursor::after(pages, run, Order::ByTime, (KeyHash::NONE, turn.previous()))?.entry()) {
                return Ok(true);
            }
        }
        Ok(is_it(self.recent.get(&turn).copied()))
    }

    /// Makes each run that has lost a page anew from its other tree, which has the same entries. Returns how many
    /// entries neither could give.
    pub fn rebuild(&mut self, pages: &mut Pages, limits: &Limits) -> Result<u64, Error> {
        let mut lost = 0;
        for run in std::mem::take(&mut self.runs) {
            let mut counts = [0; 2];
            for (root, count) in run.roots.into_iter().zip(&mut counts) {
                salvage(pages, root, &mut |_, _| {
                    *count += 1;
                    Ok(())
                })?;
            }
            if counts == [run.len; 2] {
                self.runs.push(run);
                continue;
            }
            let (better, mut entries) = (usize::from(counts[1] > counts[0]), Vec::new());
            lost += run.len.saturating_sub(counts[better]);
            let mut write = |pages: &mut Pages, mut entries: Vec<Entry>| {
                entries.sort_unstable_by_key(|entry| entry.turn);
                Run::write(pages, entries, limits.node_entries).map(|new| self.runs.extend(new))
            };
            salvage(pages, run.roots[better], &mut |pages, entry| {
                entries.extend((entry.turn > run.floor).then_some(entry));
                if entries.len() < limits.recent_entries {
                    Ok(())
                } else {
                    write(pages, std::mem::take(&mut entries))
                }
            })?;
            write(pages, entries)?;
        }
        Ok(lost)
    }
}

/// Copies the records that lie before `cutoff` to the log's end.
pub fn relocate(pages: &mut Pages, entries: &mut [Entry], cutoff: Offset) -> Result<(), Error> {
    let old: Vec<_> = entries.iter().copied().filter(|entry| entry.place.page() < cutoff).collect();
    let mut items = vec![None; old.len()];
    visit_items(pages, &old, |index, item| items[index] = Some(item.bytes.to_vec()))?;
    // In the order of delivery, which then reads few pages.
    let (mut body, mut positions, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (index, item) in items.iter().enumerate() {
        positions.push(item.as_ref().map(|_| body.len()));
        body.extend_from_slice(item.as_deref().unwrap_or_default());
        if body.len() >= PAGE_BYTES || index + 1 == items.len() {
            let page = pages.append(Kind::Copies, &std::mem::take(&mut body), &())?.offset;
            places.extend(positions.drain(..).map(|at| at.map_or(Place::NOWHERE, |at| Place::new(page, at))));
        }
    }
    let moved = entries.iter_mut().filter(|entry| entry.place.page() < cutoff);
    moved.zip(places).for_each(|(entry, place)| entry.place = place);
    Ok(())
}

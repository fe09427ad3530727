//! Joining runs of a like size into one, a step at a time: [`Merge`].

use std::collections::BTreeMap;

use tailrace_types::Offset;

use super::Index;
use super::run::{Order, Run, TreeWriter};
use super::scan::{START, Scan};
use crate::engine::Limits;
use crate::entry::{Entry, Turn};
use crate::pages::{Error, Pages};

/// So many runs of a like size are joined. With more, entries are rewritten less often and a cancel reads more.
const RUNS_AT_ONCE: usize = 6;
/// Past this, writers wait for the merges.
const MAX_RUNS: usize = 48;

pub struct Merge {
    /// As they were when it began, so that both trees get the same entries.
    inputs: Vec<Run>,
    /// What has been delivered since.
    floor: Turn,
    by_time: TreeWriter,
    by_key: TreeWriter,
    order: Order,
    scan: Scan,
}

impl Merge {
    pub fn pass(&mut self, through: Turn) {
        self.floor = self.floor.max(through);
    }

    pub fn reads(&self, run: &Run) -> bool {
        self.inputs.iter().any(|input| input.roots == run.roots)
    }

    pub fn oldest(&self) -> Offset {
        self.by_time.oldest
    }

    fn len(&self) -> u64 {
        self.inputs.iter().map(|run| run.len).sum()
    }

    /// Returns whether it has read everything.
    fn step(&mut self, pages: &mut Pages, entries: usize) -> Result<bool, Error> {
        for _ in 0..entries {
            match (self.scan.next(pages)?.map(|found| found.entry()), self.order) {
                (Some(None), _) => {}
                (Some(Some(entry)), Order::ByTime) => self.by_time.push(pages, &entry)?,
                (Some(Some(entry)), Order::ByKey) => self.by_key.push(pages, &entry)?,
                (None, Order::ByTime) => {
                    (self.order, self.scan) =
                        (Order::ByKey, Scan::after(pages, &self.inputs, Order::ByKey, START)?)
                }
                (None, Order::ByKey) => return Ok(true),
            }
        }
        Ok(false)
    }
}

impl Index {
    pub(super) fn idle_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| !self.merges.iter().any(|merge| merge.reads(run)))
    }

    /// The smallest runs that are due to be joined.
    fn mergeable(&self, limits: &Limits) -> Option<Vec<Run>> {
        let mut tiers = BTreeMap::<u32, Vec<&Run>>::new();
        for run in self.idle_runs() {
            let nodes = run.len.div_ceil(limits.node_entries as u64).max(1);
            tiers.entry(nodes.ilog(RUNS_AT_ONCE as u64)).or_default().push(run);
        }
        let tier = tiers.into_values().find(|tier| tier.len() >= RUNS_AT_ONCE)?;
        Some(tier.into_iter().cloned().collect())
    }

    pub fn needs_merging(&self, limits: &Limits) -> bool {
        !self.merges.is_empty() || (self.runs.len() >= RUNS_AT_ONCE && self.mergeable(limits).is_some())
    }

    /// Works on the smallest merge, so that a large one does not let small runs pile up. Returns whether there
    /// was one that the disk has room for.
    pub fn merge(&mut self, pages: &mut Pages, limits: &Limits) -> Result<bool, Error> {
        let bytes = |runs: &Vec<Run>| runs.iter().map(|run| run.len).sum::<u64>() * 2 * Entry::BYTES as u64;
        if let Some(inputs) = self.mergeable(limits).filter(|runs| bytes(runs) <= pages.store.room_bytes()) {
            let (by_time, by_key) = TreeWriter::pair(pages, limits.node_entries);
            let scan = Scan::after(pages, &inputs, Order::ByTime, START)?;
            self.merges.push(Merge {
                inputs,
                floor: Turn::BEFORE_ALL,
                by_time,
                by_key,
                order: Order::ByTime,
                scan,
            });
        }
        let Some(smallest) = (0..self.merges.len()).min_by_key(|at| self.merges[*at].len()) else {
            return Ok(false);
        };
        // After an error it is dropped, and its inputs stay.
        let mut merge = self.merges.swap_remove(smallest);
        if !merge.step(pages, limits.step_entries)? {
            self.merges.push(merge);
            return Ok(true);
        }
        let Merge { inputs, floor, by_time, by_key, .. } = merge;
        let joined = Run::of(pages, by_time, by_key)?.map(|run| Run { floor, ..run });
        self.runs.retain(|run| inputs.iter().all(|input| input.roots != run.roots));
        self.runs.extend(joined.filter(|run| !run.is_spent()));
        Ok(true)
    }

    pub(super) fn catch_up(&mut self, pages: &mut Pages, limits: &Limits) -> Result<(), Error> {
        while self.runs.len() > MAX_RUNS && self.merge(pages, limits)? {}
        Ok(())
    }
}

//! What has become of each record that a queue gave up: [`Letters`].
//!
//! A letter goes by its record's offset, so a record has one state however often it was given up, and
//! however often a failover wrote it to the dead-letter topic. It stays `Waiting` while its record is
//! back in the queue, and becomes `Resent` when that is finished. A rewind or a write that is cut short
//! can thus never leave a letter that is marked as sent and was not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tailrace_types::{Offset, TopicId};

use crate::queue::Cause;
use crate::record::ENTRY_BYTES;

/// The offsets of one page. A change rewrites the page.
pub const PAGE_OFFSETS: i64 = 8192;
/// About 250,000 letters that lie apart. Those that follow one another count as one.
pub const MAX_LETTER_BYTES: usize = 8 << 20;
/// Letters that are this near in time share a run.
const SAME_TIME_SECONDS: u32 = 60;
/// How long a letter that can no longer be resent is still listed.
const LISTED_SECONDS: u32 = 7 * 24 * 60 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Waiting,
    Resent,
    Discarded,
    /// Neither the record nor a copy is left, and it has been counted as missed.
    Gone,
}

/// Where a letter lies in the dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Tells the topic from one that took its place. A whole id would make each letter half as large again.
    pub topic_tag: u16,
    pub partition: i32,
    pub offset: Offset,
    pub has_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Letter {
    pub status: Status,
    pub cause: Cause,
    pub deliveries: u8,
    /// When it was given up, since 1970.
    pub at_seconds: u32,
    /// `None` if the group had no dead-letter topic.
    pub place: Option<Place>,
}

/// Letters of records that follow one another, and that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Within its page.
    pub start: u16,
    pub count: u16,
    /// The first. The places of the others follow its own.
    pub letter: Letter,
}

#[derive(Debug, Default)]
pub struct Letters {
    /// By their first offset.
    pages: BTreeMap<Offset, Vec<Run>>,
    runs: usize,
    waiting: u64,
    /// Since the last snapshot, and in snapshots that are not known to be saved.
    changed: BTreeSet<Offset>,
    unsaved: BTreeSet<Offset>,
}

fn split(offset: Offset) -> (Offset, u16) {
    let within = offset.0.rem_euclid(PAGE_OFFSETS);
    (Offset(offset.0 - within), within as u16)
}

impl Place {
    pub fn tag_of(topic: TopicId) -> u16 {
        topic.0 as u16
    }
}

impl Letter {
    pub fn with(self, status: Status) -> Letter {
        Letter { status, ..self }
    }

    pub fn copy(&self) -> Option<Place> {
        self.place.filter(|place| place.has_copy)
    }

    fn after(self, steps: u16) -> Letter {
        let place = self.place.map(|place| Place { offset: place.offset + i64::from(steps), ..place });
        Letter { place, ..self }
    }
}

impl Run {
    pub(crate) fn end(&self) -> u16 {
        self.start + self.count
    }

    fn part(&self, within: Range<u16>) -> Option<Run> {
        let (start, end) = (self.start.max(within.start), self.end().min(within.end));
        (start < end).then(|| Run {
            start,
            count: end - start,
            letter: self.letter.after(start - self.start),
        })
    }

    fn each(self) -> impl Iterator<Item = (u16, Letter)> {
        (0..self.count).map(move |step| (self.start + step, self.letter.after(step)))
    }

    fn is_continued_by(&self, next: &Run) -> bool {
        let at_seconds = self.letter.at_seconds;
        next.start == self.end()
            && next.letter.at_seconds.abs_diff(at_seconds) < SAME_TIME_SECONDS
            && self.letter.after(self.count) == Letter { at_seconds, ..next.letter }
    }
}

fn joined(runs: impl IntoIterator<Item = Run>) -> Vec<Run> {
    let mut all = Vec::<Run>::new();
    for run in runs {
        match all.last_mut() {
            Some(last) if last.is_continued_by(&run) => last.count += run.count,
            _ => all.push(run),
        }
    }
    all
}

fn waiting_among(runs: &[Run]) -> u64 {
    runs.iter().filter(|run| run.letter.status == Status::Waiting).map(|run| u64::from(run.count)).sum()
}

impl Letters {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn bytes(&self) -> usize {
        ENTRY_BYTES * self.pages.len() + size_of::<Run>() * self.runs
    }

    pub fn get(&self, offset: Offset) -> Option<Letter> {
        let (page, within) = split(offset);
        let runs = self.pages.get(&page)?;
        let run = runs.get(runs.partition_point(|run| run.end() <= within))?;
        Some(run.letter.after(within.checked_sub(run.start)?))
    }

    /// The parts of the runs that lie in the range, each with its first offset.
    fn runs_in(&self, Range { start, end }: Range<Offset>) -> impl Iterator<Item = (Offset, Run)> {
        self.pages.range(split(start).0..end.max(start)).flat_map(move |(&page, runs)| {
            let [from, to] = [start, end].map(|offset| (offset - page).clamp(0, PAGE_OFFSETS) as u16);
            let later = runs[runs.partition_point(|run| run.end() <= from)..].iter();
            later.map_while(move |run| run.part(from..to)).map(move |run| (page + i64::from(run.start), run))
        })
    }

    pub fn from(&self, start: Offset) -> impl Iterator<Item = (Offset, Letter)> {
        self.runs_in(start..Offset(i64::MAX)).flat_map(|(first, run)| {
            (0..run.count).map(move |step| (first + i64::from(step), run.letter.after(step)))
        })
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.waiting
    }

    pub(crate) fn waiting_in(&self, offsets: Range<Offset>) -> u64 {
        self.runs_in(offsets).map(|(_, run)| waiting_among(&[run])).sum()
    }

    pub(crate) fn set(&mut self, offset: Offset, letter: Letter) {
        let (page, start) = split(offset);
        let runs = self.pages.entry(page).or_default();
        // With its neighbours, which it may join.
        let at = runs.partition_point(|run| run.end() <= start);
        let near = at.saturating_sub(1)..runs.len().min(at + 2);
        let old = &runs[near.clone()];
        let before = old.iter().filter_map(|run| run.part(0..start));
        let after = old.iter().filter_map(|run| run.part(start + 1..u16::MAX));
        let new = joined(before.chain([Run { start, count: 1, letter }]).chain(after));
        self.waiting = self.waiting + waiting_among(&new) - waiting_among(old);
        self.runs = self.runs + new.len() - old.len();
        runs.splice(near, new);
        self.changed.insert(page);
    }

    /// An empty page is none.
    pub(crate) fn replay_page(&mut self, page: Offset, runs: Vec<Run>) {
        let old = self.pages.remove(&page).unwrap_or_default();
        self.waiting = self.waiting + waiting_among(&runs) - waiting_among(&old);
        self.runs = self.runs + runs.len() - old.len();
        if !runs.is_empty() {
            self.pages.insert(page, runs);
        }
    }

    pub(crate) fn pages(&self) -> impl Iterator<Item = (Offset, &Vec<Run>)> {
        self.pages.iter().map(|(page, runs)| (*page, runs))
    }

    pub(crate) fn changed_pages(&mut self) -> Vec<(Offset, Vec<Run>)> {
        self.unsaved.append(&mut self.changed);
        self.unsaved.iter().map(|page| (*page, self.pages.get(page).cloned().unwrap_or_default())).collect()
    }

    pub(crate) fn saved(&mut self) {
        self.unsaved.clear();
    }

    /// Replaces or removes each letter of a page. Says whether that changed anything.
    fn edit(&mut self, page: Offset, mut change: impl FnMut(Offset, Letter) -> Option<Letter>) -> bool {
        let mut is_changed = false;
        let letters = self.pages[&page].iter().flat_map(|run| run.each()).filter_map(|(start, old)| {
            let new = change(page + i64::from(start), old);
            is_changed |= new != Some(old);
            Some(Run { start, count: 1, letter: new? })
        });
        let runs = joined(letters);
        if is_changed {
            self.replay_page(page, runs);
            self.changed.insert(page);
        }
        is_changed
    }

    /// Marks the waiting letters that nothing can be resent from, and forgets what need not be listed any
    /// more. Returns how many it marked, or `None` if nothing changed.
    pub(crate) fn expire(
        &mut self,
        log_start: Offset,
        has_expired: impl Fn(Place, u32) -> bool,
        is_queued: impl Fn(Offset) -> bool,
        now_seconds: u32,
    ) -> Option<u64> {
        let fate = |offset: Offset, letter: Letter| {
            let age_seconds = now_seconds.saturating_sub(letter.at_seconds);
            let (is_old, has_expired) =
                (age_seconds > LISTED_SECONDS, |place| has_expired(place, age_seconds));
            match letter.status {
                Status::Waiting if offset < log_start && letter.copy().is_none_or(has_expired) => {
                    Some(letter.with(Status::Gone))
                }
                Status::Waiting => Some(letter),
                // Without its state, a letter that is still in the dead-letter topic would wait again.
                _ if is_old && letter.place.map_or(offset < log_start, has_expired) => None,
                _ => Some(letter),
            }
        };
        // What befalls a run befalls its first letter first.
        let is_due =
            |page: Offset, run: &Run| fate(page + i64::from(run.start), run.letter) != Some(run.letter);
        let due = self.pages().filter(|(page, runs)| runs.iter().any(|run| is_due(*page, run)));
        let (mut gone, mut is_changed) = (0, false);
        for page in due.map(|(page, _)| page).collect::<Vec<_>>() {
            is_changed |= self.edit(page, |offset, old| {
                let new = if is_queued(offset) { Some(old) } else { fate(offset, old) };
                gone += u64::from(new.is_some_and(|new| new.status != old.status));
                new
            });
        }
        is_changed.then_some(gone)
    }

    /// Forgets the oldest of the letters that `may_go` chooses, until all take at most `bytes`.
    pub(crate) fn shed(&mut self, bytes: usize, mut may_go: impl FnMut(Offset, Letter) -> bool) {
        for page in self.pages.keys().copied().collect::<Vec<_>>() {
            if self.bytes() <= bytes {
                return;
            }
            self.edit(page, |offset, letter| Some(letter).filter(|_| !may_go(offset, letter)));
        }
    }
}

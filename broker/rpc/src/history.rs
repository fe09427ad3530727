//! A sample of the committed metadata entries, by which two brokers find that they have forked: [`History`].

use serde::{Deserialize, Serialize};
use tailrace_types::{EntryId, EntryStamp};

/// A controller begins its term with a random entry, which is among these.
const FIRST_OF_TERM: usize = 4;
/// About the last hundred terms.
const MAX_STAMPS: usize = 512;

/// The first few entries and the last of each term, in order. A fork begins with an election on one of its
/// sides, so it shows there, however far each side has gone since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(Vec<EntryStamp>);

impl History {
    pub fn extend(&mut self, stamps: Vec<EntryStamp>) {
        let all = merged(&self.0, &stamps);
        let terms = all.chunk_by(|one, next| one.0.term == next.0.term);
        let sampled = terms.flat_map(|term| {
            let (first, rest) = term.split_at(term.len().min(FIRST_OF_TERM));
            first.iter().chain(rest.last())
        });
        self.0 = sampled.copied().collect();
        self.0.drain(..self.0.len().saturating_sub(MAX_STAMPS));
    }

    /// Whether no one log can hold both. Logs that are only of different lengths never conflict.
    pub fn conflicts_with(&self, other: &History) -> bool {
        merged(&self.0, &other.0).windows(2).any(|pair| pair[0].0.index >= pair[1].0.index)
    }

    pub fn last(&self) -> Option<EntryId> {
        self.0.last().map(|stamp| stamp.0)
    }

    pub fn retain(&mut self, keep: impl Fn(EntryId) -> bool) {
        self.0.retain(|stamp| keep(stamp.0));
    }
}

impl FromIterator<EntryStamp> for History {
    fn from_iter<I: IntoIterator<Item = EntryStamp>>(stamps: I) -> History {
        let mut history = History::default();
        history.extend(stamps.into_iter().collect());
        history
    }
}

fn merged(one: &[EntryStamp], other: &[EntryStamp]) -> Vec<EntryStamp> {
    let mut all = [one, other].concat();
    all.sort();
    all.dedup();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of a term, a number of entries and their checksum.
    fn history(runs: &[(u64, usize, u32)]) -> History {
        let entries = runs.iter().flat_map(|&(term, count, sum)| std::iter::repeat_n((term, sum), count));
        (0..).zip(entries).map(|(index, (term, sum))| EntryStamp(EntryId { term, index }, sum)).collect()
    }

    #[test]
    fn a_prefix_never_conflicts() {
        let whole = history(&[(1, 50, 0), (2, 1, 0), (4, 9000, 7)]);
        for length in 0..20 {
            for prefix in [history(&[(1, length, 0)]), history(&[(1, 50, 0), (2, 1, 0), (4, length, 7)])] {
                assert!(!whole.conflicts_with(&prefix) && !prefix.conflicts_with(&whole), "{prefix:?}");
            }
        }
    }

    #[test]
    fn a_fork_shows_whatever_terms_its_sides_took_and_however_far_they_went() {
        let fork = history(&[(1, 50, 0), (2, 9000, 7), (3, 9000, 7)]);
        for whole in [
            history(&[(1, 51, 0)]),
            history(&[(1, 70, 0), (2, 20, 7)]),
            history(&[(1, 50, 0), (2, 20, 8)]),
            history(&[(1, 50, 0), (3, 20, 7)]),
            history(&[(1, 40, 0), (2, 20, 7)]),
        ] {
            assert!(whole.conflicts_with(&fork) && fork.conflicts_with(&whole), "{whole:?}");
        }
    }

    #[test]
    fn the_sample_is_bounded() {
        let long = history(&Vec::from_iter((1..1000).map(|term| (term, 10, 0))));
        assert_eq!((long.0.len(), long.last().map(|id| id.term)), (MAX_STAMPS, Some(999)));
    }
}

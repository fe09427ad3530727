//! Tells a group that is restless from one that only grows or shrinks: [`Rebalances`].

use std::cmp::Ordering;
use std::collections::VecDeque;

use tailrace_types::Timestamp;

const REMEMBERED: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Rebalances {
    /// Those in which members came back after others had left, or that repeated one of the same size.
    restless: VecDeque<Timestamp>,
    size: usize,
    has_shrunk: bool,
    /// A cooperative rebalance takes two rounds, so one of the same size is no news.
    kept_its_size: bool,
}

impl Rebalances {
    pub fn note(&mut self, size: usize, at: Timestamp) {
        let change = size.cmp(&std::mem::replace(&mut self.size, size));
        let is_restless = match change {
            Ordering::Less => false,
            Ordering::Equal => self.kept_its_size,
            Ordering::Greater => self.has_shrunk,
        };
        self.has_shrunk = change.is_lt() || (change.is_eq() && self.has_shrunk);
        self.kept_its_size = change.is_eq();
        if is_restless {
            self.restless.truncate(REMEMBERED - 1);
            self.restless.push_front(at);
        }
    }

    pub fn since(&self, time: Timestamp) -> usize {
        self.restless.iter().filter(|at| **at >= time).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restless(sizes: &[usize]) -> usize {
        let mut rebalances = Rebalances::default();
        sizes.iter().for_each(|size| rebalances.note(*size, Timestamp(1)));
        rebalances.since(Timestamp(0))
    }

    #[test]
    fn starting_and_closing_consumers_is_not_restless() {
        assert_eq!(restless(&[1, 2, 3, 4, 5, 6, 5, 4, 3, 2, 1, 0]), 0);
        assert_eq!(restless(&[1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 5, 5, 4, 4, 0]), 0);
    }

    #[test]
    fn each_return_and_each_needless_round_is() {
        assert_eq!(restless(&[1, 0, 1, 0, 1, 0, 1]), 3);
        assert_eq!(restless(&[3, 2, 2, 3, 3, 2, 2, 3, 3]), 2);
        assert_eq!(restless(&[3; 7]), 5);
    }
}

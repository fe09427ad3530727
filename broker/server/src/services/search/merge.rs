//! Choosing one page from what several partitions have found: [`merge`]. A leader does it for its partitions, and the
//! broker that was asked does it again for the leaders.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Found;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Page {
    pub limit: usize,
    /// It takes one record, however large.
    pub bytes: usize,
    pub newest_first: bool,
}

/// One partition's part in a scan.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lane {
    pub partition: i32,
    /// The offsets that are still to be searched. `None` until a leader has said which those are.
    pub rest: Option<Range<i64>>,
    /// The remaining fields tell of one call. These are in the order of the scan.
    pub found: Vec<Found>,
    /// The offsets that have come into `rest`, and those that were deleted out of it.
    pub added: u64,
    pub expired: u64,
    pub unreadable: u64,
    /// An open transaction begins where `rest` ends.
    pub is_held_back: bool,
    pub obstacle: Option<String>,
}

pub struct Merged {
    /// The lane of each record of the page, in order.
    pub order: Vec<usize>,
    /// If some did not fit: their lanes, and the rank past which another broker's records must wait for them.
    pub cut: Option<(Vec<usize>, i64)>,
}

impl Page {
    /// Records of a lower rank come first.
    pub(super) fn rank(self, timestamp: i64) -> i64 {
        if self.newest_first { timestamp.saturating_neg() } else { timestamp }
    }
}

impl Lane {
    pub fn new(partition: i32, rest: Option<Range<i64>>) -> Lane {
        Lane { partition, rest, ..Lane::default() }
    }

    pub fn remaining(&self) -> u64 {
        self.rest.as_ref().map_or(0, |rest| rest.end.saturating_sub(rest.start).max(0) as u64)
    }

    /// Keeps so many of its records, and goes back to search for the others again.
    fn cut(&mut self, kept: usize, newest_first: bool) -> bool {
        let (Some(first), Some(rest)) = (self.found.get(kept), &mut self.rest) else { return false };
        match newest_first {
            true => rest.end = first.offset.saturating_add(1),
            false => rest.start = first.offset,
        }
        self.unreadable = first.unreadable_before;
        self.found.truncate(kept);
        true
    }
}

/// Takes records by their timestamps, each lane's in its own order, and gives the rest back to their lanes.
pub fn merge(lanes: &mut [Lane], page: Page, horizon: Option<i64>) -> Merged {
    let head = |lane: usize, place: usize| {
        lanes[lane].found.get(place).map(|it| Reverse((page.rank(it.timestamp), lane, place)))
    };
    let mut heads: BinaryHeap<_> = (0..lanes.len()).filter_map(|lane| head(lane, 0)).collect();
    let (mut order, mut bytes, mut highest) = (Vec::new(), 0, i64::MIN);
    while let Some(&Reverse((rank, lane, place))) = heads.peek() {
        (bytes, highest) = (bytes + lanes[lane].found[place].bytes(), highest.max(rank));
        let is_over = bytes > page.bytes || horizon.is_some_and(|horizon| rank > horizon);
        if order.len() >= page.limit || (is_over && !order.is_empty()) {
            break;
        }
        heads.pop();
        heads.extend(head(lane, place + 1));
        order.push(lane);
    }
    let left = heads.into_iter().map(|Reverse((_, lane, place))| (lane, place));
    let cut: Vec<_> = left
        .filter(|&(lane, place)| lanes[lane].cut(place, page.newest_first))
        .map(|(lane, _)| lane)
        .collect();
    Merged { order, cut: (!cut.is_empty()).then_some((cut, highest)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has been searched to its end, and has a record with each of these timestamps.
    fn lane(timestamps: &[i64]) -> Lane {
        let found = |(offset, &timestamp)| Found {
            shown_bytes: 100,
            offset,
            timestamp,
            content: vec![0; 100],
            unreadable_before: offset as u64,
        };
        let end = timestamps.len() as i64;
        Lane {
            found: (0..).zip(timestamps).map(found).collect(),
            unreadable: 9,
            ..Lane::new(0, Some(end..end))
        }
    }

    const PAGE: Page = Page { limit: 3, bytes: usize::MAX, newest_first: false };

    #[test]
    fn what_does_not_fit_is_searched_again_and_counted_once() {
        let mut lanes = [lane(&[1, 4, 5]), lane(&[2, 3]), lane(&[7])];
        let merged = merge(&mut lanes, PAGE, None);
        assert_eq!(merged.order, [0, 1, 1]);
        assert_eq!(merged.cut.unwrap().1, 4);
        assert_eq!(lanes.map(|it| (it.rest.unwrap(), it.unreadable)), [(1..3, 1), (2..2, 9), (0..1, 0)]);
    }

    #[test]
    fn a_partition_keeps_its_order_whatever_its_timestamps() {
        let mut lanes = [lane(&[9, 1, 2, 3]), lane(&[5])];
        let merged = merge(&mut lanes, PAGE, None);
        assert_eq!((merged.order, merged.cut.unwrap().1), (vec![1, 0, 0], 9));
    }

    #[test]
    fn a_page_ends_at_its_bytes_or_the_horizon_but_is_never_empty() {
        let taken =
            |bytes, horizon| merge(&mut [lane(&[5, 6, 7])], Page { bytes, ..PAGE }, horizon).order.len();
        assert_eq!(
            [taken(1, None), taken(400, None), taken(999, Some(6)), taken(999, Some(0))],
            [1, 2, 2, 1]
        );
    }
}

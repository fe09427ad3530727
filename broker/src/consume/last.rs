//! `consume --last`: searches all partitions backwards for the records with the latest timestamps.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tailrace_client::Leaders;
use tailrace_client::list_offsets::EARLIEST;
use tailrace_log::batch::RecordView;
use tailrace_schema::DecodedRecord;

use super::search::Search;
use super::{Unread, offsets_in};

/// Offsets of each partition in one step back. Each step doubles the last.
const FIRST_STEP: i64 = 256;
const LONGEST_STEP: i64 = 1 << 20;
const MAX_HELD_BYTES: usize = 512 << 20;
/// What holding a record takes beside its text.
const OVERHEAD_BYTES: usize = 96;

/// The latest records so far as they will be printed, by timestamp, offset and partition.
struct Latest {
    count: usize,
    held: BTreeMap<(i64, i64, i32), Vec<u8>>,
    bytes: usize,
}

/// Returns them as `show` puts them, the oldest first.
pub async fn find(
    leaders: &mut Leaders,
    mut unread: Unread,
    count: usize,
    search: &mut Search<'_>,
    show: impl Fn(i32, &RecordView<'_>, &DecodedRecord, &mut Vec<u8>),
) -> Result<impl Iterator<Item = Vec<u8>>> {
    let mut latest = Latest { count, held: BTreeMap::new(), bytes: 0 };
    let (total, mut step) = (offsets_in(&unread), FIRST_STEP);
    while !unread.is_empty() {
        let mut window = Unread::new();
        for (&partition, range) in &mut unread {
            // Timestamps may be out of order, but nothing before this offset is late enough to count.
            let first =
                leaders.offset_at(partition, latest.cutoff().map_or(EARLIEST, |ms| ms.max(0))).await?;
            range.start = if first < 0 { range.end } else { range.start.max(first) };
            let from = range.start.max(range.end - step);
            window.insert(partition, from..range.end);
            range.end = from;
        }
        unread.retain(|_, range| !range.is_empty());
        while !window.is_empty() {
            let found = |partition, record: &RecordView<'_>, decoded: &DecodedRecord| {
                let place = (record.timestamp.0, record.offset.0, partition);
                latest.offer(place, |text| show(partition, record, decoded, text));
            };
            search.poll(leaders, &mut window, u64::MAX, found).await?;
            ensure!(
                latest.bytes <= MAX_HELD_BYTES,
                "--last {count} would hold more than {} MiB; ask for fewer, or begin with --time or --ago",
                MAX_HELD_BYTES >> 20
            );
            search.show_progress(offsets_in(&unread) + offsets_in(&window), total);
        }
        step = LONGEST_STEP.min(step * 2);
    }
    Ok(latest.held.into_values())
}

impl Latest {
    /// Once there are enough, the timestamp that a record needs at least.
    fn cutoff(&self) -> Option<i64> {
        self.oldest_if_full().map(|(timestamp, ..)| timestamp)
    }

    fn oldest_if_full(&self) -> Option<(i64, i64, i32)> {
        self.held.keys().next().copied().filter(|_| self.held.len() == self.count)
    }

    fn offer(&mut self, place: (i64, i64, i32), show: impl FnOnce(&mut Vec<u8>)) {
        match self.oldest_if_full() {
            Some(oldest) if place < oldest => return,
            Some(oldest) => self.bytes -= self.held.remove(&oldest).map_or(0, |it| OVERHEAD_BYTES + it.len()),
            None => {}
        }
        let mut text = Vec::new();
        show(&mut text);
        self.bytes += OVERHEAD_BYTES + text.len();
        self.held.insert(place, text);
    }
}

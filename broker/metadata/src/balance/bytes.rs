//! Evening out the brokers' bytes, by swapping a large replica for a small one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tailrace_types::{BrokerId, PartitionId};

use super::model::ClusterModel;

/// Smaller gaps come and go with retention: a tenth of the fuller broker, and at least this.
const LEAST_GAP_BYTES: u64 = 64 << 20;
/// Of a broker's largest replicas, this many are tried.
const CANDIDATES: usize = 32;

/// A broker's rows with their sizes, the largest first.
struct Disk {
    id: BrokerId,
    bytes: u64,
    rows: Vec<(usize, u64)>,
}

pub fn even_out(model: &mut ClusterModel<'_>, sizes: &BTreeMap<PartitionId, u64>) {
    while model.has_room() {
        let disks = disks(model, sizes);
        let mut pairs = disks.iter().flat_map(|full| disks.iter().rev().map(move |empty| (full, empty)));
        let Some(swap) = pairs.find_map(|(full, empty)| best_swap(model, full, empty)) else { return };
        swap.into_iter().for_each(|(index, target)| model.set(index, target));
    }
}

/// The fullest first.
fn disks(model: &ClusterModel<'_>, sizes: &BTreeMap<PartitionId, u64>) -> Vec<Disk> {
    let mut held: BTreeMap<_, Vec<_>> = model.brokers.keys().map(|id| (*id, Vec::new())).collect();
    for (index, row) in model.rows.iter().enumerate() {
        let size = sizes.get(&row.id).copied().unwrap_or(0);
        row.target.iter().for_each(|id| held.entry(*id).or_default().push((index, size)));
    }
    let disks = held.into_iter().map(|(id, mut rows)| {
        rows.sort_by_key(|(_, size)| Reverse(*size));
        Disk { id, bytes: rows.iter().fold(0, |sum, (_, size)| size.saturating_add(sum)), rows }
    });
    let mut disks: Vec<_> = disks.filter(|disk| model.brokers.contains_key(&disk.id)).collect();
    disks.sort_by_key(|disk| Reverse(disk.bytes));
    disks
}

fn best_swap(model: &ClusterModel<'_>, full: &Disk, empty: &Disk) -> Option<[(usize, Vec<BrokerId>); 2]> {
    let gap =
        full.bytes.checked_sub(empty.bytes).filter(|gap| *gap > LEAST_GAP_BYTES.max(full.bytes / 10))?;
    let movable = |from: &Disk, to: &Disk, most: usize| -> Vec<(usize, u64)> {
        let is_movable = |(index, _): &(usize, u64)| {
            let row = &model.rows[*index];
            !row.is_changed() && model.may_move(row, from.id, to.id)
        };
        from.rows.iter().copied().filter(is_movable).take(most).collect()
    };
    let (large, small) = (movable(full, empty, CANDIDATES), movable(empty, full, usize::MAX));
    let swaps = large.iter().flat_map(|large| small.iter().map(move |small| (*large, *small)));
    let rated = swaps.filter_map(|((large, more), (small, less))| {
        let (one, other) = (model.rows[large].id.topic, model.rows[small].id.topic);
        let keeps_even = one == other
            || (model.replicas.keeps_even(one, full.id, empty.id)
                && model.replicas.keeps_even(other, empty.id, full.id));
        let left = gap.abs_diff(more.checked_sub(less)?.saturating_mul(2));
        // Copying is worth it only if a good part of the gap goes.
        (keeps_even && left < gap - gap / 5).then_some((left, less, large, small))
    });
    let (.., large, small) = rated.min()?;
    Some([
        (large, model.rows[large].with(full.id, empty.id)),
        (small, model.rows[small].with(empty.id, full.id)),
    ])
}

//! The moves that must happen: off brokers that leave, and to a prescribed number of replicas.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_types::{BrokerId, TopicId};

use super::model::{ClusterModel, Row};

/// Returns how many partitions have to wait.
pub fn meet(
    model: &mut ClusterModel<'_>,
    rows: Range<usize>,
    prescribed: &BTreeMap<TopicId, usize>,
) -> usize {
    let mut waiting = 0;
    for index in rows {
        let row = &model.rows[index];
        let possible = prescribed.get(&row.id.topic).filter(|count| **count <= model.brokers.len());
        let count = possible.copied().unwrap_or(row.target.len());
        if row.target.len() == count && row.target.iter().all(|id| model.brokers.contains_key(id)) {
            continue;
        }
        let may_start = row.state.leader.is_some() && (row.state.moving.is_some() || model.has_room());
        match may_start.then(|| target(model, row, count)).flatten() {
            Some(target) => model.set(index, target),
            None => waiting += 1,
        }
    }
    waiting
}

/// `None` if a broker that it needs is missing or down.
fn target(model: &ClusterModel<'_>, row: &Row<'_>, count: usize) -> Option<Vec<BrokerId>> {
    let load = |id: BrokerId| model.replicas.load(Some(row.id.topic), id);
    let mut kept: Vec<_> = row.target.iter().copied().filter(|id| model.brokers.contains_key(id)).collect();
    while kept.len() > count {
        let without = |id: &BrokerId| kept.iter().copied().filter(|other| other != id).collect::<Vec<_>>();
        let dropped = kept.iter().min_by_key(|id| {
            // Dropping what is still being added undoes the move that adds it.
            let is_there = row.state.original().contains(id);
            let (in_sync, is_preferred) = (row.state.isr.contains(id), **id == row.target[0]);
            (is_there, in_sync, model.crowding(&without(id)), is_preferred, Reverse(load(**id)))
        });
        kept = without(dropped?);
    }
    while kept.len() < count {
        let added = model.brokers.values().filter(|it| !kept.contains(&it.id)).min_by_key(|it| {
            let crowding = model.crowding(&[&kept[..], &[it.id]].concat());
            (crowding, !it.is_live(), !row.state.replicas.contains(&it.id), load(it.id))
        });
        kept.push(added.filter(|it| it.is_live())?.id);
    }
    Some(kept)
}

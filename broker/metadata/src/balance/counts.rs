//! Spreading each partition over racks, and then evening out how many replicas each broker holds.

use std::ops::Range;

use tailrace_types::{BrokerId, TopicId};

use super::model::ClusterModel;

pub fn spread_over_racks(model: &mut ClusterModel<'_>) {
    for index in 0..model.rows.len() {
        while model.has_room()
            && let Some(target) = less_crowded(model, index)
        {
            model.set(index, target);
        }
    }
}

fn less_crowded(model: &ClusterModel<'_>, index: usize) -> Option<Vec<BrokerId>> {
    let row = &model.rows[index];
    let crowding = Some(model.crowding(&row.target)).filter(|crowding| *crowding > 0 && row.is_free())?;
    let load = |id| model.replicas.load(Some(row.id.topic), id);
    let outsiders = model.brokers.keys().filter(|id| !row.target.contains(id));
    let swaps = outsiders.flat_map(|to| row.target.iter().map(move |from| (*from, *to)));
    let rated = swaps.map(|(from, to)| {
        (model.crowding(&row.with(from, to)), load(to), std::cmp::Reverse(load(from)), from, to)
    });
    rated.min().filter(|best| best.0 < crowding).map(|(.., from, to)| row.with(from, to))
}

/// Within each topic first, or the many idle partitions of one would hide the few busy ones of another.
pub fn even_out(model: &mut ClusterModel<'_>) {
    for (topic, rows) in model.scopes() {
        while model.has_room()
            && let Some((index, target)) = next_move(model, topic, rows.clone())
        {
            model.set(index, target);
        }
    }
}

fn next_move(
    model: &ClusterModel<'_>,
    topic: Option<TopicId>,
    rows: Range<usize>,
) -> Option<(usize, Vec<BrokerId>)> {
    let mut brokers: Vec<_> = model.brokers.keys().map(|id| (model.replicas.load(topic, *id), *id)).collect();
    brokers.sort();
    let least = brokers.first()?.0.0;
    brokers.iter().rev().take_while(|(load, _)| load.0 - least > 1).find_map(|&((most, _), from)| {
        let held: Vec<_> = rows.clone().filter(|index| model.rows[*index].target.contains(&from)).collect();
        brokers.iter().take_while(|(load, _)| most - load.0 > 1).find_map(|&(_, to)| {
            let movable = held.iter().map(|index| (*index, &model.rows[*index])).filter(|(_, row)| {
                model.replicas.keeps_even(row.id.topic, from, to) && model.may_move(row, from, to)
            });
            // A follower moves without an election.
            let (index, row) = movable.min_by_key(|(_, row)| row.state.leader == Some(from))?;
            Some((index, row.with(from, to)))
        })
    })
}

//! Evening out preferred leaders. That reorders replicas, and copies nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use tailrace_types::{BrokerId, TopicId};

use super::model::ClusterModel;

/// Bounds the work of one call, and the elections that follow it.
const MAX_CHAINS: usize = 100;

pub fn even_out(model: &mut ClusterModel<'_>) {
    let mut left = MAX_CHAINS;
    for (topic, rows) in model.scopes() {
        while left > 0
            && let Some(chain) = shortest_chain(model, topic, rows.clone())
        {
            left -= 1;
            for (index, leader) in chain {
                let mut target = model.rows[index].target.clone();
                target.sort_by_key(|id| *id != leader);
                model.set(index, target);
            }
        }
    }
}

/// Rows with their new leaders, which take one from a busy broker and give one to an idle one.
/// Brokers of one rack may share no partition, so it can take several steps.
fn shortest_chain(
    model: &ClusterModel<'_>,
    topic: Option<TopicId>,
    rows: Range<usize>,
) -> Option<Vec<(usize, BrokerId)>> {
    let leads = |id: BrokerId| model.leaders.of(topic, id);
    let least = model.brokers.keys().map(|id| leads(*id)).min()?;
    let mut busy: Vec<_> = model.brokers.keys().copied().filter(|id| leads(*id) - least > 1).collect();
    busy.sort_by_key(|id| Reverse(model.leaders.load(topic, *id)));
    busy.first()?;

    let mut steps: BTreeMap<BrokerId, BTreeMap<BrokerId, usize>> = BTreeMap::new();
    for (index, row) in rows.map(|index| (index, &model.rows[index])).filter(|(_, row)| row.is_free()) {
        let (leader, followers) = row.target.split_first()?;
        let is_fit =
            |to: &&BrokerId| topic.is_some() || model.leaders.keeps_even(row.id.topic, *leader, **to);
        for follower in followers.iter().filter(is_fit) {
            steps.entry(*leader).or_default().entry(*follower).or_insert(index);
        }
    }
    busy.into_iter().find_map(|start| {
        let mut chains = BTreeMap::from([(start, Vec::new())]);
        let mut next = VecDeque::from([start]);
        while let Some(from) = next.pop_front() {
            for (to, index) in steps.get(&from).into_iter().flatten() {
                if !chains.contains_key(to) {
                    chains.insert(*to, [&chains[&from][..], &[(*index, *to)]].concat());
                    next.push_back(*to);
                }
            }
        }
        let idle = chains.into_iter().filter(|(end, _)| leads(start) - leads(*end) > 1);
        idle.min_by_key(|(end, chain)| (model.leaders.load(topic, *end), chain.len())).map(|(_, chain)| chain)
    })
}

//! The assignment as it will be, with its sums: [`ClusterModel`].

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_types::{BrokerId, PartitionId, TopicId};

use crate::{Broker, Image, Partition};

pub struct ClusterModel<'a> {
    /// Those that take replicas.
    pub brokers: BTreeMap<BrokerId, &'a Broker>,
    pub rows: Vec<Row<'a>>,
    /// Each topic's rows.
    pub topics: Vec<Range<usize>>,
    pub replicas: Tally,
    pub leaders: Tally,
    /// How many more partitions may start to move.
    room: usize,
}

pub struct Row<'a> {
    pub id: PartitionId,
    pub state: &'a Partition,
    pub target: Vec<BrokerId>,
}

#[derive(Default)]
pub struct Tally(BTreeMap<(Option<TopicId>, BrokerId), isize>);

impl Tally {
    /// In one topic, or in all.
    pub fn of(&self, topic: Option<TopicId>, broker: BrokerId) -> isize {
        self.0.get(&(topic, broker)).copied().unwrap_or(0)
    }

    /// Orders brokers by their share of one topic, and then of all.
    pub fn load(&self, topic: Option<TopicId>, broker: BrokerId) -> (isize, isize) {
        (self.of(topic, broker), self.of(None, broker))
    }

    /// Whether handing one over leaves the topic no less even.
    pub fn keeps_even(&self, topic: TopicId, from: BrokerId, to: BrokerId) -> bool {
        self.of(Some(topic), from) > self.of(Some(topic), to)
    }

    fn add(&mut self, topic: TopicId, brokers: &[BrokerId], change: isize) {
        for key in brokers.iter().flat_map(|broker| [(None, *broker), (Some(topic), *broker)]) {
            *self.0.entry(key).or_default() += change;
        }
    }
}

impl Row<'_> {
    pub fn is_changed(&self) -> bool {
        self.target != self.state.target()
    }

    /// Whether a move that is not needed may start.
    pub fn is_free(&self) -> bool {
        self.state.moving.is_none() && self.state.leader.is_some()
    }

    pub fn with(&self, leaving: BrokerId, joining: BrokerId) -> Vec<BrokerId> {
        self.target.iter().map(|broker| if *broker == leaving { joining } else { *broker }).collect()
    }
}

impl<'a> ClusterModel<'a> {
    pub fn new(image: &'a Image, at_once: usize) -> ClusterModel<'a> {
        let brokers = image.brokers.values().filter(|it| it.takes_replicas()).map(|it| (it.id, it)).collect();
        let (rows, topics, replicas, leaders) = Default::default();
        let mut model = ClusterModel { brokers, rows, topics, replicas, leaders, room: at_once };
        for topic in image.topics() {
            model.topics.push(model.rows.len()..model.rows.len() + topic.partitions.len());
            for (id, state) in topic.partitions() {
                model.rows.push(Row { id, state, target: state.target().to_vec() });
                model.count(model.rows.len() - 1, 1);
                model.room = model.room.saturating_sub(state.moving.is_some().into());
            }
        }
        model
    }

    pub fn has_room(&self) -> bool {
        self.room > 0
    }

    /// Whether no move is under way or planned.
    pub fn is_still(&self) -> bool {
        self.rows.iter().all(|row| row.state.moving.is_none() && !row.is_changed())
    }

    pub fn set(&mut self, index: usize, target: Vec<BrokerId>) {
        let row = &self.rows[index];
        if row.state.moving.is_none() && !row.is_changed() {
            self.room = self.room.saturating_sub(1);
        }
        self.count(index, -1);
        self.rows[index].target = target;
        self.count(index, 1);
    }

    fn count(&mut self, index: usize, change: isize) {
        let Row { id, target, .. } = &self.rows[index];
        self.replicas.add(id.topic, target, change);
        self.leaders.add(id.topic, &target[..target.len().min(1)], change);
    }

    /// Each topic with its rows, and last the whole cluster.
    pub fn scopes(&self) -> Vec<(Option<TopicId>, Range<usize>)> {
        let topics = self.topics.iter().filter(|rows| rows.len() > 1);
        let topics = topics.map(|rows| (Some(self.rows[rows.start].id.topic), rows.clone()));
        topics.chain([(None, 0..self.rows.len())]).collect()
    }

    /// How many pairs of these brokers share a rack.
    pub fn crowding(&self, replicas: &[BrokerId]) -> usize {
        let racks: Vec<_> = replicas.iter().filter_map(|id| self.brokers.get(id)?.rack.name()).collect();
        racks.iter().enumerate().map(|(n, rack)| racks[..n].iter().filter(|it| *it == rack).count()).sum()
    }

    pub fn may_move(&self, row: &Row<'_>, from: BrokerId, to: BrokerId) -> bool {
        row.is_free()
            && row.target.contains(&from)
            && !row.target.contains(&to)
            && self.crowding(&row.with(from, to)) <= self.crowding(&row.target)
    }

    pub fn into_moves(self) -> Vec<(PartitionId, Vec<BrokerId>)> {
        self.rows.into_iter().filter(Row::is_changed).map(|row| (row.id, row.target)).collect()
    }
}

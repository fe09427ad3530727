//! One group's committed offsets: [`Offsets`].

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use tailrace_types::ProducerId;

use crate::record::ENTRY_BYTES;
use crate::{Committed, Position};

type Pending = Vec<(ProducerId, Committed)>;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets {
    /// Keyed by name, as the records are, so that a compacted log replays to the same state.
    topics: BTreeMap<Arc<str>, BTreeMap<i32, Position>>,
    /// Offsets of open transactions, in the log's order. One that a later record has replaced is
    /// dropped, as compaction would drop it.
    pending: BTreeMap<(Arc<str>, i32), Pending>,
    bytes: usize,
}

fn bytes_of(committed: &Committed) -> usize {
    ENTRY_BYTES + committed.metadata.len()
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&partition).map(|position| &**position)
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Arc<str>, &BTreeMap<i32, Position>)> {
        self.topics.iter()
    }

    pub fn of_topic(&self, topic: &str) -> Option<&BTreeMap<i32, Position>> {
        self.topics.get(topic)
    }

    /// How many more bytes an offset with this metadata would take than the one that it replaces.
    pub fn growth(&self, topic: &str, partition: i32, metadata: &str) -> usize {
        match self.get(topic, partition) {
            Some(old) => metadata.len().saturating_sub(old.metadata.len()),
            None => ENTRY_BYTES + metadata.len(),
        }
    }

    pub fn is_pending(&self, topic: &str, partition: i32) -> bool {
        !self.pending.is_empty() && self.pending.contains_key(&(topic.into(), partition))
    }

    pub fn pending(&self) -> impl Iterator<Item = &(Arc<str>, i32)> {
        self.pending.keys()
    }

    pub fn set(&mut self, topic: Arc<str>, partition: i32, value: Option<Committed>) {
        let replaced = self.pending.remove(&(topic.clone(), partition)).into_iter().flatten();
        self.bytes -= replaced.map(|(_, old)| bytes_of(&old)).sum::<usize>();
        self.store(topic, partition, value);
    }

    pub fn set_pending(&mut self, topic: Arc<str>, partition: i32, producer: ProducerId, value: Committed) {
        let queue = self.pending.entry((topic, partition)).or_default();
        self.bytes += bytes_of(&value);
        self.bytes -= queue
            .extract_if(.., |(other, _)| *other == producer)
            .map(|(_, old)| bytes_of(&old))
            .sum::<usize>();
        queue.push((producer, value));
    }

    pub fn end_transaction(&mut self, producer: ProducerId, committed: bool) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|(topic, partition), queue| {
            if let Some(own) = queue.iter().position(|(other, _)| *other == producer) {
                let mut ended: Vec<_> = queue.drain(if committed { 0 } else { own }..=own).collect();
                self.bytes -= ended.iter().map(|(_, old)| bytes_of(old)).sum::<usize>();
                if let Some((_, value)) = ended.pop().filter(|_| committed) {
                    self.store(topic.clone(), *partition, Some(value));
                }
            }
            !queue.is_empty()
        });
        self.pending = pending;
    }

    /// A jump is no reading, and must not show as a rate.
    pub fn forget_movement(&mut self) {
        for position in self.topics.values_mut().flat_map(BTreeMap::values_mut) {
            *position = Position::new(Committed::clone(position));
        }
    }

    fn store(&mut self, topic: Arc<str>, partition: i32, value: Option<Committed>) {
        let Some(committed) = value else {
            self.bytes -= self.remove(&topic, partition).map_or(0, |old| bytes_of(&old));
            return;
        };
        self.bytes += bytes_of(&committed);
        match self.topics.entry(topic).or_default().entry(partition) {
            Entry::Vacant(place) => drop(place.insert(Position::new(committed))),
            Entry::Occupied(mut old) => {
                self.bytes -= bytes_of(old.get());
                old.get_mut().advance(committed);
            }
        }
    }

    fn remove(&mut self, topic: &str, partition: i32) -> Option<Position> {
        let partitions = self.topics.get_mut(topic)?;
        let old = partitions.remove(&partition);
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
        old
    }
}

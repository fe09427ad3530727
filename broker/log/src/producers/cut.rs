//! The part of [`Producers`] that a backup keeps.

use std::collections::BTreeMap;

use tailrace_types::{Offset, ProducerId, Timestamp};

use super::{CompletedTxn, LEAST_PRODUCER_IDLE_MS, Producer, Producers};
use crate::batch::Header;

/// One of the brokers' own producers, as it was before a batch. Their sequences leap, and so each batch may make the
/// log forget the one before.
#[derive(Clone)]
pub struct Displaced {
    pub by: Offset,
    id: ProducerId,
    producer: Producer,
}

impl Producers {
    pub fn displaced_by(&self, header: &Header) -> Option<Displaced> {
        let id = header.producer.filter(|id| id.is_brokers() && header.base_sequence >= 0)?;
        Some(Displaced { by: header.base, id, producer: Producer::clone(self.by_id.get(&id)?) })
    }

    /// Each open transaction's producer, and where it begins.
    pub fn open(&self) -> impl Iterator<Item = (ProducerId, Offset)> {
        self.open.iter().map(|(first, id)| (*id, *first))
    }

    /// Without those that can have no retry under way, and as they were before they were `displaced`.
    pub fn recent<'a>(
        &self,
        now: Timestamp,
        displaced: impl DoubleEndedIterator<Item = &'a Displaced>,
    ) -> Producers {
        let earliest = BTreeMap::from_iter(displaced.rev().map(|it| (it.id, &it.producer)));
        let is_recent =
            |id: &&ProducerId| now.0.saturating_sub(self.by_id[id].last_append.0) < LEAST_PRODUCER_IDLE_MS;
        let ids = self.by_idleness.values().rev().take_while(is_recent);
        let ids = ids.chain(self.open.values()).chain(self.of_brokers.values());
        ids.map(|id| (*id, earliest.get(id).copied().unwrap_or(&self.by_id[id]).clone())).collect()
    }

    /// As far as their remembered batches tell how they stood at `end`. `spanning` were open there, and are no more.
    pub fn before<'a>(&self, end: Offset, spanning: impl Iterator<Item = &'a CompletedTxn>) -> Producers {
        let mut by_id = self.by_id.clone();
        by_id.values_mut().for_each(|producer| producer.open = producer.open.filter(|first| *first < end));
        spanning.for_each(|txn| by_id.entry(txn.producer).or_default().open = Some(txn.first));
        let rewound = by_id.into_iter().filter_map(|(id, mut producer)| {
            let later = producer.batches().iter().take_while(|batch| batch.end() > end).count();
            producer.batches.rotate_left(later);
            (producer.count, producer.ended) = (producer.count - later as u8, None);
            producer.last = producer.batches().first().map(|batch| batch.base).max(producer.open)?;
            Some((id, *producer))
        });
        rewound.collect()
    }

    /// For another topic, to which the same producers may write from their first sequence on.
    pub fn without_sequences(self) -> Producers {
        let open = self.by_id.into_iter().filter(|(_, producer)| producer.open.is_some());
        open.map(|(id, producer)| (id, Producer { count: 0, ..*producer })).collect()
    }
}

impl FromIterator<(ProducerId, Producer)> for Producers {
    fn from_iter<I: IntoIterator<Item = (ProducerId, Producer)>>(producers: I) -> Self {
        let mut all = Producers::default();
        for (id, producer) in producers {
            match producer.open {
                Some(first) => all.open.insert(first, id),
                None if id.is_brokers() => all.of_brokers.insert(producer.last, id),
                None => all.by_idleness.insert(producer.last, id),
            };
            all.by_id.insert(id, Box::new(producer));
        }
        all
    }
}

//! All that was written to a partition, and what a reader must find of it: [`History`].

use std::collections::{BTreeMap, BTreeSet};

use tailrace_log::batch::{Marker, Outcome, build};
use tailrace_log::{Aborted, Chunk, CompletedTxn};
use tailrace_types::{LeaderEpoch, ProducerId};

use super::*;

#[derive(Clone)]
pub enum Content {
    /// Keys and the sizes of their values, perhaps in a producer's transaction.
    Records(Vec<(u8, Option<usize>)>, Option<i64>),
    Marker {
        producer: i64,
        committed: bool,
    },
}

impl Content {
    pub fn put(key: u8) -> Content {
        Content::Records(vec![(key, Some(10))], None)
    }

    pub fn delete(key: u8) -> Content {
        Content::Records(vec![(key, None)], None)
    }

    pub fn put_by(producer: i64, key: u8) -> Content {
        Content::Records(vec![(key, Some(10))], Some(producer))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub offset: Offset,
    pub time: Timestamp,
    /// `None` for a marker.
    pub record: Option<(u8, Option<usize>)>,
    pub is_aborted: bool,
}

impl Seen {
    pub fn is_wanted(&self) -> bool {
        self.record.is_some() && !self.is_aborted
    }

    /// Where each live key has its value.
    pub fn table(all: &[Seen]) -> BTreeMap<u8, Offset> {
        let wanted = all.iter().filter(|it| it.is_wanted()).filter_map(|it| Some((it.record?, it.offset)));
        let latest = BTreeMap::from_iter(wanted.map(|((key, value), offset)| (key, value.map(|_| offset))));
        latest.into_iter().filter_map(|(key, offset)| Some((key, offset?))).collect()
    }
}

#[derive(Clone, Default)]
pub struct History {
    pub start: Offset,
    pub end: Offset,
    pub epoch: LeaderEpoch,
    pub batches: Vec<(Offset, Timestamp, Content)>,
    /// By compaction.
    pub dropped: BTreeSet<Offset>,
    /// Extents may count records that were truncated or aborted after them.
    pub has_stale_counts: bool,
}

impl History {
    /// Where each open transaction begins, and the aborted ones.
    pub fn transactions(&self) -> (BTreeMap<i64, Offset>, Vec<CompletedTxn>) {
        let (mut open, mut aborted) = (BTreeMap::new(), Vec::new());
        for (base, _, content) in &self.batches {
            match *content {
                Content::Records(_, producer) => {
                    producer.into_iter().for_each(|it| _ = open.entry(it).or_insert(*base))
                }
                Content::Marker { producer, committed } => {
                    let txn = |first| CompletedTxn { producer: ProducerId(producer), first, marker: *base };
                    aborted.extend(open.remove(&producer).filter(|_| !committed).map(txn));
                }
            }
        }
        (open, aborted)
    }

    /// The records' timestamps lie around `now`, in no order.
    pub fn write(&mut self, contents: Vec<Content>, now: Timestamp, rng: &mut Rng) -> Piece {
        let (base, mut bytes) = (self.end, Vec::new());
        for content in contents {
            let time = Timestamp(now.0 + rng.i64(-3000..3000));
            let (batch, count) = match &content {
                Content::Records(records, producer) => {
                    let values =
                        Vec::from_iter(records.iter().map(|(_, size)| size.map(|size| vec![b'v'; size])));
                    let keys = records.iter().map(|(key, _)| Some(std::slice::from_ref(key)));
                    let batch = build(keys.zip(values.iter().map(Option::as_deref)), time);
                    (
                        producer.iter().fold(batch, |it, id| it.in_transaction(ProducerId(*id), 0)),
                        records.len(),
                    )
                }
                &Content::Marker { producer, committed } => {
                    let outcome = Outcome { committed, coordinator_epoch: 0 };
                    (
                        Marker { producer: ProducerId(producer), producer_epoch: 0, outcome, decided: time }
                            .to_batch(),
                        1,
                    )
                }
            };
            bytes.extend(batch.to_vec_at(self.end, self.epoch));
            self.batches.push((self.end, time, content));
            self.end = self.end + count as i64;
        }
        let (_, aborted) = self.transactions();
        self.has_stale_counts |= aborted.iter().any(|txn| txn.first < base && base <= txn.marker);
        let chunk = Chunk::new(bytes.into(), aborted.clone()).unwrap();
        Piece { records: chunk.count_records(base, &Aborted::of(aborted)), chunk, appended: (now, now) }
    }

    pub fn truncate(&mut self, end: Offset) {
        self.batches.retain(|(base, ..)| *base < end);
        (self.end, self.epoch, self.has_stale_counts) = (end, self.epoch.next(), true);
    }

    pub fn expected(&self) -> Vec<Seen> {
        let ((_, aborted), mut all) = (self.transactions(), Vec::new());
        for (base, time, content) in &self.batches {
            let (records, producer) = match content {
                Content::Records(records, producer) => {
                    (records.iter().copied().map(Some).collect(), *producer)
                }
                Content::Marker { .. } => (vec![None], None),
            };
            let is_aborted = is_among(&aborted, producer.map(ProducerId), *base);
            all.extend((0..).zip(records).map(|(at, record)| Seen {
                offset: *base + at,
                time: *time,
                record,
                is_aborted,
            }));
        }
        all.retain(|it| it.offset >= self.start && !self.dropped.contains(&it.offset));
        all
    }

    /// Takes in what a compaction has left, which must be the same to a reader that keeps a table.
    pub fn note_survivors(&mut self, survivors: &[Seen]) {
        let before = self.expected();
        assert_eq!(Seen::table(survivors), Seen::table(&before));
        let kept = BTreeSet::from_iter(survivors.iter().map(|it| it.offset));
        self.dropped.extend(before.iter().map(|it| it.offset).filter(|it| !kept.contains(it)));
        assert_eq!(survivors, self.expected());
    }
}

pub fn is_among(aborted: &[CompletedTxn], producer: Option<ProducerId>, offset: Offset) -> bool {
    aborted.iter().any(|txn| Some(txn.producer) == producer && (txn.first..txn.marker).contains(&offset))
}

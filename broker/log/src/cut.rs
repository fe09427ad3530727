//! A log's committed part at one moment, for a backup point: [`Cut`].

use std::collections::BTreeSet;

use tailrace_types::{Offset, ProducerId, Timestamp};

use crate::producers::Producers;
use crate::{CompletedTxn, Log};

pub struct Cut {
    pub end: Offset,
    producers: Producers,
    /// Transactions whose markers were not committed yet.
    ending: Vec<CompletedTxn>,
}

/// What a log that ends at some offset must know of its producers.
pub struct CutState {
    /// For [`crate::Seed`]. Empty if there are none.
    pub producers: Vec<u8>,
    /// The open transactions, each with where it begins.
    pub open: Vec<(ProducerId, Offset)>,
}

impl Log {
    /// `None` for the moments in which the log cannot tell how its producers stand at its high watermark.
    pub fn cut(&self, now: Timestamp) -> Option<Cut> {
        (self.state.exact_from <= self.high_watermark()).then(|| Cut {
            end: self.high_watermark(),
            producers: self.state.producers.recent(now, self.state.displaced.iter()),
            ending: self.state.ending.iter().copied().collect(),
        })
    }
}

impl Cut {
    /// The producers that have a transaction open at its end, in order.
    pub fn open(&self) -> impl Iterator<Item = ProducerId> {
        let ending = self.ending.iter().map(|txn| (txn.producer, txn.first));
        let open = self.producers.open().chain(ending).filter(|(_, first)| *first < self.end);
        BTreeSet::from_iter(open.map(|(producer, _)| producer)).into_iter()
    }

    /// Before the cut's end it needs the transactions that abort later. Those that commit later count as ended.
    pub fn state_at(&self, end: Offset, aborted: &[CompletedTxn]) -> CutState {
        let spanning = self.ending.iter().chain(aborted).filter(|txn| txn.first < end && end <= txn.marker);
        let (producers, mut encoded) = (self.producers.before(end, spanning), Vec::new());
        if producers.len() > 0 {
            producers.encode(&mut encoded, true);
        }
        CutState { producers: encoded, open: producers.open().collect() }
    }
}

//! The aborted transactions whose markers lie in a segment ([`Aborts`]), and finding those that a
//! `read_committed` consumer must skip ([`AbortSearch`]).

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use tailrace_host::sealed::Format;
use tailrace_types::{Offset, ProducerId};

use crate::batch::Header;
use crate::checkpoint::Snapshot;
use crate::error::{Malformed, damage, is_damage, overtaken};
use crate::folder::{ABORTS, Folder};
use crate::segment::Segment;
use crate::walk::Access;
use crate::{CompletedTxn, Log};

/// A segment closes when it has this many, which bounds what is held in memory to 200 KiB.
const MAX_ABORTS: usize = 8192;
const FORMAT: Format = Format { tag: *b"TRLA", version: 1 };

#[derive(Clone, Default)]
pub struct Aborts {
    /// Where the earliest of them begins.
    earliest: Option<Offset>,
    /// In the order of their markers. A closed segment's go to a file at the next checkpoint.
    held: Option<Arc<Vec<CompletedTxn>>>,
}

impl Aborts {
    pub fn is_empty(&self) -> bool {
        self.earliest.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.len() >= MAX_ABORTS)
    }

    pub fn push(&mut self, txn: CompletedTxn) {
        self.earliest = Some(self.earliest.map_or(txn.first, |earliest| earliest.min(txn.first)));
        Arc::make_mut(self.held.get_or_insert_default()).push(txn);
    }

    /// Writes a closed segment's file, unless it is there already.
    pub fn store(&self, folder: &Folder, base: Offset) -> io::Result<()> {
        let Some(held) = &self.held else { return Ok(()) };
        let mut bytes = Vec::new();
        put_txns(&mut bytes, held);
        FORMAT.write(folder.disk(), &folder.segment_path(base, ABORTS), &bytes)
    }

    pub fn note_stored(&mut self) {
        self.held = None;
    }

    /// A checkpoint holds the active segment's whole, and of the others only where they begin.
    pub fn encode(&self, out: &mut Vec<u8>, is_active: bool) {
        match is_active {
            true => put_txns(out, self.held.as_deref().map_or(&[], Vec::as_slice)),
            false => out.put_i64(Offset::to_wire(self.earliest)),
        }
    }

    pub fn decode(bytes: &mut &[u8], is_active: bool) -> Result<Self, Malformed> {
        match is_active {
            true => take_txns(bytes).map(Self::from_iter),
            false => Ok(Self { earliest: Offset::from_wire(bytes.try_get_i64()?), held: None }),
        }
    }
}

impl FromIterator<CompletedTxn> for Aborts {
    fn from_iter<I: IntoIterator<Item = CompletedTxn>>(txns: I) -> Self {
        let mut aborts = Self::default();
        txns.into_iter().for_each(|txn| aborts.push(txn));
        aborts
    }
}

impl Segment {
    /// Slow, unless they are held.
    pub fn load_aborts(&self) -> io::Result<Arc<Vec<CompletedTxn>>> {
        if self.aborts.held.is_some() || self.aborts.is_empty() {
            return Ok(self.aborts.held.clone().unwrap_or_default());
        }
        let folder = &self.files.folder;
        let path = folder.segment_path(self.base, ABORTS);
        let stored = FORMAT.read(folder.disk(), &path);
        let loaded = match stored.and_then(|bytes| Ok(take_txns(&mut &bytes.ok_or(Malformed)?[..])?)) {
            Err(error) if is_damage(&error) && !self.files.is_retired() => {
                tracing::warn!(?path, %error, "finding a segment's aborted transactions by reading it");
                self.find_aborts()
            }
            loaded => loaded,
        };
        if self.files.is_retired() { Err(overtaken()) } else { loaded.map(Arc::new) }
    }

    fn find_aborts(&self) -> io::Result<Vec<CompletedTxn>> {
        let (mut producers, mut txns) = (Snapshot::load(self)?, Vec::new());
        self.walk(Access::Waiting, |_| false)?.verify_all(|_, header| {
            let ended = producers.note(header, self.last_append);
            producers.forget_all_idle();
            txns.extend(ended.filter(|_| header.outcome.is_some_and(|outcome| !outcome.committed)));
        })?;
        let earliest = txns.iter().map(|txn| txn.first).min();
        if earliest == self.aborts.earliest { Ok(txns) } else { Err(damage("its aborts cannot be found")) }
    }
}

/// The segments that may hold the aborts for a read. It is taken together with the read, since
/// compaction drops a segment's aborts along with their records.
#[derive(Default)]
pub struct AbortSearch {
    segments: Vec<Segment>,
    /// Those whose markers lie before the segments.
    known: Option<Arc<[CompletedTxn]>>,
}

impl Log {
    /// For a read that begins at `from`.
    pub fn search_aborts(&self, from: Offset) -> AbortSearch {
        AbortSearch::for_first_of(&self.state.segments[self.state.segments_below(from)..])
    }
}

impl AbortSearch {
    pub(crate) fn for_first_of(segments: &[Segment]) -> Self {
        let reaches_back =
            |segment: &&Segment| segment.aborts.earliest.is_some_and(|first| first < segments[0].end);
        Self { segments: segments.iter().filter(reaches_back).cloned().collect(), known: None }
    }

    /// For a read in the remote prefix, with the aborts that the bucket has for it.
    pub fn with_known(self, known: Arc<[CompletedTxn]>) -> Self {
        Self { known: Some(known), ..self }
    }

    /// Whether [`AbortSearch::run`] may wait for the disk.
    pub fn is_cold(&self) -> bool {
        self.segments.iter().any(|segment| segment.aborts.held.is_none())
    }

    /// Those that overlap `from..to`, by where they begin. Fails with `Interrupted` if a segment
    /// was replaced or deleted meanwhile.
    pub fn run(self, from: Offset, to: Offset) -> io::Result<Vec<CompletedTxn>> {
        let overlaps = |txn: &&CompletedTxn| txn.marker >= from && txn.first < to;
        let mut found =
            Vec::from_iter(self.known.iter().flat_map(|known| known.iter()).filter(overlaps).copied());
        for segment in self.segments.iter().filter(|segment| segment.aborts.earliest < Some(to)) {
            let txns = segment.load_aborts()?;
            let later = &txns[txns.partition_point(|txn| txn.marker < from)..];
            found.extend(later.iter().filter(|txn| txn.first < to));
        }
        found.sort_by_key(|txn| txn.first);
        found.dedup();
        Ok(found)
    }
}

/// Each aborted transaction's marker, by its producer and first offset.
#[derive(Default)]
pub struct Aborted(BTreeMap<(ProducerId, Offset), Offset>);

impl Aborted {
    pub fn of(txns: Vec<CompletedTxn>) -> Aborted {
        Aborted(txns.into_iter().map(|txn| ((txn.producer, txn.first), txn.marker)).collect())
    }

    pub(crate) fn contains(&self, header: &Header) -> bool {
        let Some(producer) = header.producer.filter(|_| header.is_transactional()) else { return false };
        let last_begun = self.0.range((producer, Offset(0))..=(producer, header.base)).next_back();
        last_begun.is_some_and(|(_, marker)| *marker > header.base)
    }
}

fn put_txns(out: &mut Vec<u8>, txns: &[CompletedTxn]) {
    out.put_u32(txns.len() as u32);
    for txn in txns {
        [txn.producer.0, txn.first.0, txn.marker.0].into_iter().for_each(|number| out.put_i64(number));
    }
}

fn take_txns(bytes: &mut &[u8]) -> Result<Vec<CompletedTxn>, Malformed> {
    let take = |bytes: &mut &[u8]| {
        let producer = ProducerId(bytes.try_get_i64()?);
        Ok(CompletedTxn {
            producer,
            first: Offset(bytes.try_get_i64()?),
            marker: Offset(bytes.try_get_i64()?),
        })
    };
    (0..bytes.try_get_u32()?).map(|_| take(bytes)).collect()
}

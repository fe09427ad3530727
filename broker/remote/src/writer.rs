//! Storing pieces, the small ones in shared objects: [`Writer`].

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use tailrace_host::BoxFuture;
use tailrace_types::PartitionId;

use crate::extent::encode;
use crate::point::seal;
use crate::repository::{METADATA, PAGE};
use crate::{Edit, Error, Extent, Kind, Metadata, ObjectId, PIECE_BYTES, Piece, Place, Repository, Result};

const MAX_REQUESTS: usize = 16;

/// The places that it returns are incomplete until [`Written::complete`] has seen them.
pub struct Writer {
    repository: Arc<Repository>,
    era: u32,
    max_bytes: usize,
    pack: Option<(ObjectId, Vec<Bytes>)>,
    requests: VecDeque<(ObjectId, BoxFuture<'static, Result<()>>)>,
    written: Written,
}

#[derive(Default)]
pub struct Written {
    /// By nonce.
    objects: BTreeMap<u64, ObjectId>,
    /// Why one was not stored.
    pub failure: Option<Error>,
}

impl Writer {
    /// At most `max_bytes` are on their way at once, or one object.
    pub fn new(repository: Arc<Repository>, era: u32, max_bytes: usize) -> Writer {
        Writer {
            repository,
            era,
            max_bytes,
            pack: None,
            requests: VecDeque::new(),
            written: Written::default(),
        }
    }

    pub fn era(&self) -> u32 {
        self.era
    }

    pub fn has_failed(&self) -> bool {
        self.written.failure.is_some()
    }

    pub async fn add_piece(&mut self, home: PartitionId, piece: &Piece, kind: Kind) -> Extent {
        let place = match kind {
            Kind::Own => {
                self.add_object(encode(&piece.chunk), |id| id.own_key(home, piece.chunk.offsets.start)).await
            }
            _ => self.add_to_pack(encode(&piece.chunk)).await,
        };
        piece.extent(kind, place)
    }

    /// The pieces must be objects of their own, and follow one another.
    pub async fn add_page(&mut self, pieces: &[Extent]) -> Extent {
        Extent::page_of(pieces, self.add_object(vec![seal(PAGE, &pieces)], ObjectId::key).await)
    }

    pub async fn add_metadata(&mut self, encoded: &[u8]) -> Metadata {
        let place = self.add_object(vec![seal(METADATA, &encoded)], ObjectId::key).await;
        Metadata { place, digest: Metadata::digest_of(encoded) }
    }

    pub async fn add_to_pack(&mut self, parts: Vec<Bytes>) -> Place {
        let (len, crc) = measure(&parts);
        if self.pack.as_ref().is_some_and(|(id, _)| id.bytes as usize + len as usize > PIECE_BYTES) {
            self.close_pack().await;
        }
        let fresh = self.pack.take().unwrap_or_else(|| (self.new_id(), Vec::new()));
        let (id, all) = self.pack.insert(fresh);
        let place = Place { object: ObjectId { bytes: 0, ..*id }, position: id.bytes, len, crc };
        id.bytes += len;
        all.extend(parts);
        place
    }

    async fn add_object(&mut self, parts: Vec<Bytes>, key: impl FnOnce(&ObjectId) -> String) -> Place {
        let ((bytes, crc), incomplete) = (measure(&parts), self.new_id());
        self.send(ObjectId { bytes, crc, ..incomplete }, key(&incomplete), parts).await;
        Place { object: incomplete, position: 0, len: bytes, crc }
    }

    async fn close_pack(&mut self) {
        if let Some((id, parts)) = self.pack.take() {
            // Thousands of small parts would be as many writes.
            let parts = vec![Bytes::from(parts.concat())];
            self.send(ObjectId { crc: measure(&parts).1, ..id }, id.key(), parts).await;
        }
    }

    fn new_id(&self) -> ObjectId {
        let system = &self.repository.host.system;
        let second = (system.wall_clock_ms() / 1000).try_into().unwrap_or_default();
        ObjectId { era: self.era, second, nonce: system.random() as u64, bytes: 0, crc: 0 }
    }

    async fn send(&mut self, id: ObjectId, key: String, parts: Vec<Bytes>) {
        while self.requests.len() >= MAX_REQUESTS
            || self.requests.iter().map(|(id, _)| id.bytes as usize).sum::<usize>()
                > self.max_bytes.saturating_sub(id.bytes as usize)
        {
            self.await_oldest().await;
        }
        if !self.has_failed() {
            let repository = self.repository.clone();
            let request = self.repository.host.remote(async move { repository.put(&key, parts).await });
            self.requests.push_back((id, Box::pin(request)));
        }
    }

    async fn await_oldest(&mut self) {
        let Some((id, request)) = self.requests.pop_front() else { return };
        match request.await {
            Ok(()) => drop(self.written.objects.insert(id.nonce, id)),
            Err(error) => self.written.failure = Some(error),
        }
    }

    pub async fn finish(mut self) -> Written {
        self.close_pack().await;
        while !self.requests.is_empty() {
            self.await_oldest().await;
        }
        self.written
    }
}

impl Written {
    /// Returns false if the place's object was not stored.
    pub fn complete_place(&self, place: &mut Place) -> bool {
        // Those of other writers are complete already.
        place.object.bytes > 0 || self.objects.get(&place.object.nonce).map(|id| place.object = *id).is_some()
    }

    /// Returns false unless all that the edits refer to was stored.
    pub fn complete(&self, edits: &mut [Edit]) -> bool {
        edits.iter_mut().flat_map(Edit::places_mut).all(|place| self.complete_place(place))
    }
}

impl Metadata {
    pub fn digest_of(encoded: &[u8]) -> u64 {
        crc_fast::checksum(CrcAlgorithm::Crc64Nvme, encoded)
    }
}

pub(crate) fn measure(parts: &[Bytes]) -> (u32, u32) {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    parts.iter().for_each(|part| digest.update(part));
    (parts.iter().map(Bytes::len).sum::<usize>() as u32, digest.finalize() as u32)
}

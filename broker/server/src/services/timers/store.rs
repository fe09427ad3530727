//! A shard's replica as the log of its engine: [`ReplicaStore`].

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use tailrace_host::File;
use tailrace_log::Read;
use tailrace_log::batch::{self, Item};
use tailrace_partition::{Acks, AppendOptions, Replica, ReplicaContext};
use tailrace_timers::Store;
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

/// Each page is a batch of one record. It works only under one leader epoch.
pub struct ReplicaStore {
    context: Arc<ReplicaContext>,
    replica: Arc<Replica>,
    epoch: LeaderEpoch,
    /// Of pages that were used lately, each in the slot that its offset gives. They keep no file open.
    locations: Vec<Option<Location>>,
    max_locations: usize,
}

#[derive(Clone)]
struct Location {
    offset: Offset,
    file: Weak<dyn File>,
    page: Range<u64>,
}

impl ReplicaStore {
    pub fn new(
        context: Arc<ReplicaContext>,
        replica: Arc<Replica>,
        epoch: LeaderEpoch,
        memory_bytes: usize,
    ) -> Self {
        let max_locations = (memory_bytes / size_of::<Location>()).clamp(1 << 10, 1 << 16);
        ReplicaStore { context, replica, epoch, locations: Vec::new(), max_locations }
    }

    /// As a follower's, the log may have been cut, and have other pages at an offset or none.
    fn is_led(&self) -> bool {
        self.replica.leader_epoch() == Some(self.epoch)
    }

    /// Without `checked` it trusts the batch's place, and checks only its content.
    fn find(&mut self, offset: Offset, checked: bool) -> io::Result<Option<Bytes>> {
        let now = self.context.env.now();
        let read = self.replica.with_log(|log| match checked {
            true => log.read_checked(offset, log.end(), 0, true, now),
            false => log.read(offset, log.end(), 0, true),
        });
        let slice = match read {
            Read::Nothing => return Ok(None),
            Read::Ready(slice) => slice,
            Read::Cold(cold) => {
                cold.run()?.ok_or_else(|| io::Error::other("its segment has been replaced"))?
            }
        };
        let mut stored = Vec::new();
        slice.range.read_into(&mut stored)?;
        let (stored, mut page) = (Bytes::from(stored), None);
        let visit = |item: Item| match item {
            Item::Record(record, _) if record.offset == offset => {
                page = record.value.map(|it| stored.slice_ref(it))
            }
            _ => {}
        };
        batch::for_each_item(&stored, visit).map_err(io::Error::other)?;
        if let Some(page) = &page {
            // Only its record's count of headers follows it.
            let end = slice.range.position + stored.len() as u64 - 1;
            let (file, page) = (Arc::downgrade(&slice.range.file), end - page.len() as u64..end);
            let slot = offset.0 as usize % self.max_locations;
            self.locations.resize(self.locations.len().max(slot + 1), None);
            self.locations[slot] = Some(Location { offset, file, page });
        }
        Ok(page)
    }
}

impl Store for ReplicaStore {
    fn range(&self) -> Range<Offset> {
        self.replica.with_log(|log| log.start()..log.end())
    }

    fn append(&mut self, page: &[u8]) -> io::Result<Offset> {
        let now = self.context.env.now();
        let batch = batch::build([(None, Some(page))], now).sent_by(ProducerId::of_broker(0), 0, -1);
        let options =
            AppendOptions { acks: Acks::Leader, epoch: Some(self.epoch), ..AppendOptions::default() };
        match self.replica.append(&batch, options, now) {
            Ok(appended) if appended.end > appended.base => Ok(appended.base),
            Ok(_) => Err(io::Error::other("its leader is handing it over")),
            Err(refused) => Err(io::Error::other(refused.to_string())),
        }
    }

    fn read(&mut self, offset: Offset) -> io::Result<Option<Bytes>> {
        let page = match self.find(offset, false) {
            Ok(Some(page)) => Some(page),
            _ => self.find(offset, true).inspect_err(|error| self.replica.suspect_cause_of(error))?,
        };
        if self.is_led() { Ok(page) } else { Err(io::Error::other("its leader has changed")) }
    }

    fn read_part(&mut self, offset: Offset, part: Range<usize>, out: &mut Vec<u8>) -> bool {
        // A flight reads a thousand, and threads that serve sockets should not wait that long for this core.
        if offset.0 % 16 == 0 {
            std::thread::yield_now();
        }
        let slot = self.locations.get(offset.0 as usize % self.max_locations);
        let Some(Location { file, page, .. }) =
            slot.and_then(Option::as_ref).filter(|it| it.offset == offset)
        else {
            return false;
        };
        let file = file.upgrade().filter(|_| page.start + part.end as u64 <= page.end);
        file.is_some_and(|file| {
            out.resize(part.len(), 0);
            file.read_exact_at(out, page.start + part.start as u64).is_ok() && self.is_led()
        })
    }

    fn segments(&self) -> Vec<(Offset, u64)> {
        self.replica.with_log(|log| log.segment_sizes().collect())
    }

    fn room_bytes(&self) -> u64 {
        self.context.disk.room_for_compaction()
    }
}

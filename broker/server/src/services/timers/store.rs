//! A shard's replica as the log of its engine: [`ReplicaStore`].

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tailrace_log::Read;
use tailrace_log::batch::{self, Item};
use tailrace_partition::{Acks, AppendOptions, Replica, ReplicaContext};
use tailrace_timers::Store;
use tailrace_types::{LeaderEpoch, Offset, ProducerId};

/// Each page is a batch of one record. It works only under one leader epoch.
pub struct ReplicaStore {
    pub context: Arc<ReplicaContext>,
    pub replica: Arc<Replica>,
    pub epoch: LeaderEpoch,
}

impl ReplicaStore {
    /// Without `checked` it trusts the batch's place, and checks only its content.
    fn find(&self, offset: Offset, checked: bool) -> io::Result<Option<Bytes>> {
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
        // As a follower's, the log may have been cut, and have other pages there or none.
        match self.replica.leader_epoch() == Some(self.epoch) {
            true => Ok(page),
            false => Err(io::Error::other("its leader has changed")),
        }
    }

    fn segments(&self) -> Vec<(Offset, u64)> {
        self.replica.with_log(|log| log.segment_sizes().collect())
    }

    fn room_bytes(&self) -> u64 {
        self.context.disk.room_for_compaction()
    }
}

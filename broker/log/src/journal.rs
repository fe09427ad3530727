//! What a start after a crash needs to know about the batches past the checkpoint: [`Journal`].
//!
//! The file begins with a [`Progress`], and the append times follow. It is synced only along with the first
//! batches of a leader epoch, and a lost entry costs only precision.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::{Buf, BufMut};
use tailrace_host::{File, Open, is_device_error};
use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use crate::append_times::{AppendTime, AppendTimeIndex};
use crate::batch::Header;
use crate::epochs::Epochs;
use crate::folder::{Folder, JOURNAL, MAX_OFFSET, missing_is_fine};

const ENTRY_BYTES: usize = 20;
/// Within one sector, so that it is replaced whole, and a multiple of an entry, so that it reads as
/// entries whose checksums fail.
const PROGRESS_BYTES: usize = 25 * ENTRY_BYTES;
const LISTED_EPOCHS: usize = 40;
/// Hours of append times, while a checkpoint is due within minutes.
const MAX_BYTES: u64 = 16_384 * ENTRY_BYTES as u64;

/// What no batch's checksum covers. The default knows nothing.
#[derive(Clone, Default)]
pub struct Progress {
    /// A bad batch below this was not torn by a power cut. The log may have been synced further.
    pub synced: Offset,
    /// The latest. Every synced batch from the first of these on has the epoch that they say.
    pub epochs: Epochs,
}

impl Progress {
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.covering(offset).map(|start| start.epoch)
    }

    pub fn admits(&self, header: &Header) -> bool {
        self.epoch_at(header.base).is_none_or(|epoch| epoch == header.epoch)
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(PROGRESS_BYTES);
        bytes.put_i64(self.synced.0);
        self.epochs.encode(&mut bytes);
        bytes.resize(PROGRESS_BYTES - 4, 0);
        bytes.put_u32(crc_fast::crc32_iscsi(&bytes));
        bytes
    }

    fn decode(file: &[u8]) -> Option<Progress> {
        let (mut bytes, checksum) = file.get(..PROGRESS_BYTES)?.split_last_chunk()?;
        let is_intact = crc_fast::crc32_iscsi(bytes) == u32::from_be_bytes(*checksum);
        let synced = Some(Offset(bytes.get_i64())).filter(|synced| is_intact && *synced <= MAX_OFFSET)?;
        Some(Progress { synced, epochs: Epochs::decode(&mut bytes, MAX_OFFSET).ok()? })
    }
}

pub struct Journal {
    folder: Arc<Folder>,
    position: u64,
    /// Append times below this offset are written, or in the checkpoint.
    until: Offset,
    synced: Offset,
    /// The epoch whose batches may be appended without a new [`Progress`].
    announced: Option<LeaderEpoch>,
}

impl Journal {
    pub fn new(folder: &Arc<Folder>, recovery_point: Offset) -> Self {
        Self {
            folder: folder.clone(),
            position: PROGRESS_BYTES as u64,
            until: recovery_point,
            synced: recovery_point,
            announced: None,
        }
    }

    /// Also returns the append times that the file holds from the recovery point on, in order.
    pub fn load(&self) -> io::Result<(Progress, Vec<AppendTime>)> {
        let Some(file) = missing_is_fine(self.folder.journal.open(Open::Existing))? else {
            return Ok(Default::default());
        };
        let mut bytes = vec![0; file.size()?.min(MAX_BYTES) as usize];
        match file.read_exact_at(&mut bytes, 0) {
            Err(error) if is_device_error(&error) => return Ok(Default::default()),
            read => read?,
        }
        let parse = |mut bytes: &[u8]| {
            let checksum = crc_fast::crc32_iscsi(&bytes[..ENTRY_BYTES - 4]);
            let entry = AppendTime { offset: Offset(bytes.get_i64()), time: Timestamp(bytes.get_i64()) };
            (bytes.get_u32() == checksum && entry.offset >= self.until).then_some(entry)
        };
        let mut append_times: Vec<_> = bytes.chunks_exact(ENTRY_BYTES).filter_map(parse).collect();
        append_times.sort_by_key(|entry| entry.offset);
        Ok((Progress::decode(&bytes).unwrap_or_default(), append_times))
    }

    /// Comes before batches are written at `end`. `epoch` is `None` if they have several.
    pub fn announce(&mut self, epochs: &Epochs, end: Offset, epoch: Option<LeaderEpoch>) -> io::Result<()> {
        if epoch.is_some() && epoch == self.announced {
            return Ok(());
        }
        let listed = epoch.map_or_else(Epochs::default, |epoch| {
            let mut listed = epochs.latest(LISTED_EPOCHS - 1);
            listed.note(epoch, end);
            listed
        });
        self.announced = None;
        self.replace_progress(listed)?;
        self.announced = epoch;
        Ok(())
    }

    /// Comes after a start has taken in batches, whose epochs the device may not list yet.
    pub fn resume(&mut self, epochs: &Epochs, synced: Offset) -> io::Result<()> {
        self.synced = self.synced.max(synced);
        self.replace_progress(epochs.latest(LISTED_EPOCHS))
    }

    /// The next sync makes it durable. Where it cannot be written, the old one must go, or it would
    /// disown the batches that follow.
    fn replace_progress(&self, epochs: Epochs) -> io::Result<()> {
        let (bytes, file) = (Progress { synced: self.synced, epochs }.encode(), &self.folder.journal);
        file.change(Open::OrCreate, |file| write(file, &bytes, 0)).or_else(|_| {
            self.folder.close_journal();
            self.folder.remove(JOURNAL)?;
            self.folder.names_unsynced.store(true, SeqCst);
            Ok(())
        })
    }

    /// Errors are ignored, and so is a power cut: an earlier offset is true as well.
    pub fn note_synced(&mut self, epochs: &Epochs, synced: Offset) {
        self.synced = synced;
        self.announced.take_if(|announced| Some(*announced) != epochs.last());
        let bytes = Progress { synced, epochs: epochs.latest(LISTED_EPOCHS) }.encode();
        let _ = self.folder.journal.open(Open::Existing).and_then(|file| write(&*file, &bytes, 0));
    }

    /// Writes the append times that are new, which is about once a second.
    pub fn catch_up(&mut self, append_times: &AppendTimeIndex) {
        let Some(last) = append_times.last().filter(|last| last.offset >= self.until) else { return };
        let mut bytes = Vec::new();
        for entry in append_times.between(self.until, last.offset.next()) {
            bytes.put_i64(entry.offset.0);
            bytes.put_i64(entry.time.0);
            bytes.put_u32(crc_fast::crc32_iscsi(&bytes[bytes.len() - 16..]));
        }
        self.until = last.offset.next();
        let end = self.position + bytes.len() as u64;
        let opened = || self.folder.journal.open(Open::OrCreate);
        if end <= MAX_BYTES && opened().and_then(|file| write(&*file, &bytes, self.position)).is_ok() {
            self.position = end;
        }
    }

    /// Lets later append times overwrite those that a checkpoint now holds.
    pub fn rewind(&mut self, recovery_point: Offset) {
        (self.position, self.until) = (PROGRESS_BYTES as u64, recovery_point);
    }

    /// Starts the file anew, without what it said of records that are gone.
    pub fn rewrite(&mut self, recovery_point: Offset, append_times: &AppendTimeIndex) {
        let _ = self.folder.journal.open(Open::Existing).and_then(|file| file.set_size(0));
        *self = Self::new(&self.folder, recovery_point);
        self.catch_up(append_times);
    }
}

fn write(file: &dyn File, bytes: &[u8], position: u64) -> io::Result<()> {
    file.write_all_at(&mut [IoSlice::new(bytes)], position)
}

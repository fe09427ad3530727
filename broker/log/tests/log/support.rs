//! Batches as clients make them, and a log on a simulated disk.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BufMut;
use fastrand::Rng;
use tailrace_host::Disk;
use tailrace_log::batch::{self, BatchError, CheckedBatch, Marker, Outcome, Rules};
use tailrace_log::{AppendError, Appended, Log, LogConfig, OpenError, Read, Slice, Store, SyncError};
use tailrace_memory_disk::MemoryDisk;
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

pub const NOW: Timestamp = Timestamp(1_700_000_000_000);
pub const DAY_MS: i64 = 86_400_000;
pub const DIR: &str = "/log";
const KEPT: &str = "/kept";
pub const NO_LIMIT: Offset = Offset(i64::MAX);

pub const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    max_decompressed_bytes: batch::MAX_DECOMPRESSED_BYTES,
    require_keys: false,
    zstd_allowed: true,
    now: NOW,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
    log_append_time: false,
};

pub fn after(ms: i64) -> Timestamp {
    Timestamp(NOW.0 + ms)
}

pub fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

/// A batch with one record for each timestamp. Like sarama's, it leaves its greatest
/// timestamp unset.
#[derive(Clone)]
pub struct Draft {
    pub timestamps: Vec<i64>,
    pub value: Vec<u8>,
    pub codec: i16,
    /// Id, epoch and first sequence.
    pub producer: (i64, i16, i32),
    /// Each record's key, and whether it is a tombstone. Left empty, the records have none.
    pub keys: Vec<(u8, bool)>,
    pub transactional: bool,
}

impl Draft {
    pub fn of(records: usize, value_bytes: usize) -> Self {
        Self {
            timestamps: vec![NOW.0; records],
            value: vec![b'v'; value_bytes],
            codec: 0,
            producer: (-1, -1, -1),
            keys: Vec::new(),
            transactional: false,
        }
    }

    pub fn by(self, id: i64, epoch: i16, sequence: i32) -> Self {
        Self { producer: (id, epoch, sequence), ..self }
    }

    pub fn in_transaction(self, id: i64, epoch: i16, sequence: i32) -> Self {
        Self { transactional: true, ..self.by(id, epoch, sequence) }
    }

    pub fn records(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for (index, timestamp) in self.timestamps.iter().enumerate() {
            let mut record = vec![0];
            put_varint(&mut record, timestamp - self.timestamps[0]);
            put_varint(&mut record, index as i64);
            let key = self.keys.get(index);
            let value = Some(&self.value[..]).filter(|_| key.is_none_or(|(_, is_tombstone)| !is_tombstone));
            for field in [key.map(|(key, _)| std::slice::from_ref(key)), value] {
                put_varint(&mut record, field.map_or(-1, |bytes| bytes.len() as i64));
                record.extend_from_slice(field.unwrap_or_default());
            }
            record.push(0);
            put_varint(&mut records, record.len() as i64);
            records.extend_from_slice(&record);
        }
        records
    }

    pub fn around(&self, payload: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_i64(0);
        out.put_i32(0);
        out.put_i32(0); // Not -1: sarama sends leader epoch 0.
        out.put_u8(2);
        out.put_u32(0);
        out.put_i16(self.codec | i16::from(self.transactional) << 4);
        out.put_i32(self.timestamps.len() as i32 - 1);
        out.put_i64(self.timestamps[0]);
        out.put_i64(-1);
        out.put_i64(self.producer.0);
        out.put_i16(self.producer.1);
        out.put_i32(self.producer.2);
        out.put_i32(self.timestamps.len() as i32);
        out.put_slice(payload);
        resealed(out)
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.around(&compress(self.codec, &self.records()))
    }

    pub fn checked(&self) -> CheckedBatch {
        check(self.bytes(), &RULES).unwrap()
    }
}

pub fn marker(id: i64, epoch: i16, committed: bool, decided: Timestamp) -> CheckedBatch {
    let outcome = Outcome { committed, coordinator_epoch: 3 };
    Marker { producer: ProducerId(id), producer_epoch: epoch, outcome, decided }.to_batch()
}

pub fn compress(codec: i16, plain: &[u8]) -> Vec<u8> {
    match codec {
        1 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(plain).unwrap();
            gzip.finish().unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        3 => lz4(lz4_flex::frame::FrameInfo::new(), plain),
        4 => zstd::bulk::compress(plain, 1).unwrap(),
        _ => plain.to_vec(),
    }
}

pub fn lz4(info: lz4_flex::frame::FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut lz4 = lz4_flex::frame::FrameEncoder::with_frame_info(info, Vec::new());
    lz4.write_all(plain).unwrap();
    lz4.finish().unwrap()
}

/// Sets a batch's length and checksum to match its content.
pub fn resealed(mut batch: Vec<u8>) -> Vec<u8> {
    let (length, checksum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

pub fn check(bytes: Vec<u8>, rules: &Rules) -> Result<CheckedBatch, BatchError> {
    batch::check(bytes.into(), rules)
}

/// A batch as a log stores it.
pub fn stored(batch: &CheckedBatch, base: i64, epoch: i32) -> Vec<u8> {
    let mut bytes = batch.to_vec();
    bytes[..8].copy_from_slice(&base.to_be_bytes());
    bytes[12..16].copy_from_slice(&epoch.to_be_bytes());
    bytes
}

pub fn resolve(read: Read) -> std::io::Result<Option<Slice>> {
    match read {
        Read::Nothing => Ok(None),
        Read::Ready(slice) => Ok(Some(slice)),
        Read::Cold(cold) => cold.run(),
    }
}

pub fn bytes_of(slice: &Slice) -> Vec<u8> {
    let mut bytes = Vec::new();
    slice.range.read_into(&mut bytes).unwrap();
    bytes
}

pub fn read_from(log: &Log, mut from: Offset) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some(slice) = resolve(log.read(from, NO_LIMIT, usize::MAX, false)).unwrap() {
        bytes.extend_from_slice(&bytes_of(&slice));
        from = slice.next;
    }
    assert_eq!(from, log.end());
    bytes
}

pub fn maintenance(log: &mut Log, now: Timestamp) -> Result<(), SyncError> {
    log.begin_maintenance(now).map_or(Ok(()), |job| log.finish_maintenance(job.run()))
}

pub fn sync(log: &mut Log) -> Result<(), SyncError> {
    log.begin_sync().map_or(Ok(()), |job| log.finish_sync(job.run()))
}

/// Segments of ten batches of `Draft::of(2, 100)`, each indexed.
pub fn small_segments() -> LogConfig {
    let segment_bytes = 10 * Draft::of(2, 100).bytes().len() as u64;
    LogConfig { segment_bytes, index_interval_bytes: 1, ..LogConfig::default() }
}

pub struct Rig {
    pub disk: MemoryDisk,
    pub log: Log,
}

impl Rig {
    pub fn new(config: LogConfig) -> Self {
        Self::seeded(0, config)
    }

    pub fn seeded(seed: u64, config: LogConfig) -> Self {
        let disk = MemoryDisk::new(Rng::with_seed(seed));
        Self { log: Log::create(Store::new(disk.incarnation(), 16), DIR.into(), config), disk }
    }

    pub fn append(&mut self, draft: &Draft) -> Result<Appended, AppendError> {
        self.log.append(&draft.checked(), self.log.position().last_epoch.unwrap_or(LeaderEpoch(0)), NOW)
    }

    /// Appends committed batches of two records.
    pub fn fill(&mut self, batches: usize) {
        let (batch, epoch) =
            (Draft::of(2, 100).checked(), self.log.position().last_epoch.unwrap_or_default());
        for _ in 0..batches {
            self.log.append(&batch, epoch, NOW).unwrap();
        }
        self.log.set_high_watermark(NO_LIMIT);
    }

    /// Kills the process, and opens the log again.
    pub fn reopen(&mut self) -> Result<(), OpenError> {
        self.log = Log::open(self.restart(), DIR.into(), self.log.config().clone())?;
        Ok(())
    }

    /// Kills the process, and returns the next one's store, which keeps what it cuts in `/kept`.
    pub fn restart(&self) -> Arc<Store> {
        self.disk.crash();
        let (store, disk) = (Store::new(self.disk.incarnation(), 16), self.disk.clone());
        store.set_cuts_aside_with(Box::new(move |_, _| {
            disk.create_dir_all(Path::new(KEPT))
                .and_then(|()| disk.sync_dir(Path::new("/")))
                .map(|()| KEPT.into())
        }));
        store
    }

    pub fn kept(&self) -> Vec<u8> {
        let names = self.disk.list(Path::new(KEPT)).unwrap_or_default();
        names
            .iter()
            .filter(|name| name.ends_with(".log"))
            .flat_map(|name| self.disk.peek(&Path::new(KEPT).join(name)).unwrap())
            .collect()
    }

    pub fn follow(&mut self, leader: &Log) {
        self.follow_at(leader, 99 * DAY_MS);
    }

    pub fn follow_at(&mut self, leader: &Log, ms: i64) {
        let first = self.log.end();
        while let Some(slice) = resolve(leader.read(self.log.end(), NO_LIMIT, 1000, true)).unwrap() {
            let append_times = match self.log.end() {
                from if from == first => leader.opening_append_times(from, slice.next),
                from => leader.append_times(from, slice.next),
            };
            self.log
                .append_replicated(&bytes_of(&slice), &append_times, LeaderEpoch(i32::MAX), after(ms))
                .unwrap();
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.disk.list(Path::new(DIR)).unwrap_or_default()
    }
}

pub fn path(base: i64, extension: &str) -> PathBuf {
    format!("{DIR}/{base:020}.{extension}").into()
}

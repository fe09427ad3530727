//! Valid batches and logs, and everything that a broker does with a log.

use std::io;

use bytes::Bytes;
use fastrand::Rng;
use tailrace_log::batch::{self, CheckedBatch, Marker, Outcome, Rules};
use tailrace_log::{
    CompactionConfig, CompactionLimits, Log, LogConfig, OpenError, Progress, Read, Slice, Store, TimeQuery,
};
use tailrace_memory_disk::MemoryDisk;
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use crate::seal;

pub const DIR: &str = "/log";
pub const NOW: Timestamp = Timestamp(1_700_000_000_000);
const LATER: Timestamp = Timestamp(NOW.0 + 3_600_000);
const NO_LIMIT: Offset = Offset(i64::MAX);
/// More than any input's batches or segments take.
const MAX_STEPS: usize = 1000;

/// The limit on decompression is low, so that a bomb does not slow the fuzzer down.
pub const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    max_decompressed_bytes: 1 << 20,
    require_keys: false,
    zstd_allowed: true,
    now: NOW,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
    log_append_time: false,
};

/// Two records, one of them with a header and the other a tombstone.
pub fn plain(key: u8) -> CheckedBatch {
    let (key, headers) = ([key], [(&b"h"[..], Some(&b"1"[..]))]);
    let records = [(Some(&key[..]), Some(&b"value"[..]), &headers[..]), (Some(&b"z"[..]), None, &[][..])];
    batch::build_with_headers(records, NOW)
}

fn sequenced(producer: i64, sequence: i32, is_transactional: bool) -> CheckedBatch {
    const TRANSACTIONAL_AT: usize = 22;
    const PRODUCER: std::ops::Range<usize> = 43..57;
    let mut bytes = plain(producer as u8).to_vec();
    bytes[TRANSACTIONAL_AT] |= u8::from(is_transactional) << 4;
    bytes[PRODUCER]
        .copy_from_slice(&[&producer.to_be_bytes()[..], &[0, 0], &sequence.to_be_bytes()].concat());
    seal::batch(&mut bytes);
    batch::check(bytes.into(), &RULES).expect("the sample is valid")
}

pub fn open(disk: &MemoryDisk) -> Result<Log, OpenError> {
    let compaction = CompactionConfig {
        min_lag_ms: 0,
        max_lag_ms: i64::MAX,
        delete_retention_ms: 0,
        min_dirty_ratio: 0.0,
    };
    let config = LogConfig {
        segment_bytes: 300,
        index_interval_bytes: 1,
        retention_bytes: Some(1000),
        compaction: Some(compaction),
        ..LogConfig::default()
    };
    Log::open(Store::new(disk.incarnation(), 16), DIR.into(), config)
}

pub fn blank_disk() -> MemoryDisk {
    MemoryDisk::new(Rng::with_seed(0))
}

/// Three segments, with two epochs, an idempotent producer, an aborted transaction and an open one.
pub fn history(disk: &MemoryDisk) -> Log {
    let outcome = Outcome { committed: false, coordinator_epoch: 1 };
    let abort = Marker { producer: ProducerId(2), producer_epoch: 0, outcome, decided: NOW }.to_batch();
    let first = [plain(0), sequenced(1, 0, false), sequenced(2, 0, true), abort];
    let second = [plain(0), sequenced(1, 2, false), sequenced(3, 0, true), plain(1)];
    let mut log = open(disk).expect("a blank disk holds an empty log");
    for (epoch, batches) in (0..).zip([first, second]) {
        for batch in batches {
            let now = Timestamp(NOW.0 + 1000 * log.end().0);
            log.append(&batch, LeaderEpoch(epoch), now).expect("the sample is valid");
        }
    }
    log.set_high_watermark(NO_LIMIT);
    log
}

/// The whole batches from `from` on, up to the end of their segment, and the offset after them.
pub fn read(log: &Log, from: Offset, max_bytes: usize) -> io::Result<Option<(Bytes, Offset)>> {
    let slice = match log.read(from, NO_LIMIT, max_bytes, true) {
        Read::Nothing => None,
        Read::Ready(slice) => Some(slice),
        Read::Cold(cold) => cold.run()?,
    };
    let Some(Slice { range, next, .. }) = slice else { return Ok(None) };
    let mut bytes = Vec::new();
    range.read_into(&mut bytes)?;
    Ok(Some((bytes.into(), next)))
}

pub fn compact(log: &mut Log) -> io::Result<()> {
    let limits =
        CompactionLimits { key_bytes: 4096, room_bytes: 1 << 20, followed_until: NO_LIMIT, until: NO_LIMIT };
    let Some(mut job) = log.begin_compaction(LATER, limits) else { return Ok(()) };
    for _ in 0..MAX_STEPS {
        job.step()?;
        if log.advance_compaction(&mut job, LATER)? == Progress::Done {
            return Ok(());
        }
    }
    panic!("a compaction does not end");
}

/// Any of this may fail, as long as it does so with an error.
pub fn exercise(log: &mut Log) {
    look_at(log);
    maintenance(log);
    let _ = compact(log);
    let epoch = log.position().last_epoch.unwrap_or_default();
    for batch in [plain(0), sequenced(1, 4, false), sequenced(3, 2, true)] {
        let _ = log.append(&batch, epoch, LATER);
    }
    let _ = log.truncate(log.start() + (log.end() - log.start()) / 2);
    log.evict_producers(LATER, 1);
    log.apply_retention(LATER);
    maintenance(log);
    let _ = log.close();
}

fn maintenance(log: &mut Log) {
    if let Some(job) = log.begin_maintenance(LATER) {
        let _ = log.finish_maintenance(job.run());
    }
}

fn look_at(log: &Log) {
    let mut from = log.start();
    for _ in 0..MAX_STEPS {
        let Ok(Some((batches, next))) = read(log, from, 200) else { break };
        let _ = batch::for_each_item(&batches, |_| {});
        let _ = log.search_aborts(from).run(from, next);
        let found = log.search_record(from, true, LATER).and_then(|search| search.run().ok());
        found.and_then(|record| log.appended(record, LATER));
        log.headroom_ms(from, log.append_rate(LATER), LATER);
        log.epoch_at(from).map(|epoch| log.end_of_epoch(epoch));
        from = next;
    }
    for query in [TimeQuery::AtOrAfter(NOW), TimeQuery::Greatest] {
        let _ = log.search_time(query, log.last_stable()).run();
    }
    let _ = log.start_state().run();
    from = log.start();
    for _ in 0..MAX_STEPS {
        let Some(Ok(scrubbed)) = log.scrub(from, 200).map(|job| job.run()) else { break };
        let _ = log.scrub(from, 200).map(|job| job.copy(1000));
        from = scrubbed.next;
    }
}

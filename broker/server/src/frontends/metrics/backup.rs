//! The series about backups, restores and the bucket.

use std::sync::atomic::Ordering::Relaxed;

use tailrace_partition::RemoteStorage;
use tailrace_rpc::admin::{BackupReport, BackupState};

use super::page::Page;

const REQUEST_KINDS: [&str; 4] = ["delete", "get", "list", "put"];

pub fn render(page: &mut Page, report: &BackupReport) {
    let mut gauge = |name, help, value: Option<f64>| {
        page.gauges(name, help, [], |series| value.into_iter().for_each(|value| series.add([], value)));
    };
    if report.url.is_none() && report.restore.is_none() {
        return;
    }
    let help = "Restored partitions that do not serve yet.";
    gauge("tailrace_restore_waiting_partitions", help, Some(report.waiting_partitions as f64));
    let help = "What restored replicas have yet to copy to their disks.";
    gauge("tailrace_restore_remaining_bytes", help, Some(report.bytes_to_copy as f64));
    let help = "Objects that a broker needs, and has found missing or damaged.";
    gauge("tailrace_backup_bad_objects", help, Some(report.bad_objects.len() as f64));
    if report.url.is_some() {
        let seconds = |ms: Option<i64>| ms.map(|ms| ms as f64 / 1000.0);
        let help = "The age of the oldest change that is in no backup point; 0 if there is none.";
        gauge("tailrace_backup_age_seconds", help, Some(report.age_seconds));
        gauge(
            "tailrace_backup_interval_seconds",
            "How often a point is made.",
            seconds(Some(report.interval_ms as i64)),
        );
        let help = "Committed records that the bucket lacks.";
        gauge("tailrace_backup_pending_records", help, Some(report.pending_records as f64));
        let help = "How far back a restore can go.";
        gauge("tailrace_backup_oldest_point_timestamp_seconds", help, seconds(report.oldest_point_ms));
        let help = "The time of the newest point that can be restored.";
        gauge("tailrace_backup_newest_point_timestamp_seconds", help, seconds(report.newest_point_ms));
        gauge(
            "tailrace_backup_bytes",
            "The records that the bucket holds for the present topics.",
            Some(report.bytes as f64),
        );
        let help = "Stretches of records that went before any point had them.";
        gauge("tailrace_backup_holes", help, Some(report.holes.len() as f64));
    }
    page.gauges("tailrace_backup_state", "1 for the state that the backup is in.", ["state"], |series| {
        use BackupState::*;
        for state in [Restoring, Starting, Current, Behind, Refused] {
            series.add([&state.name()], (state == report.state).into());
        }
    });
}

pub fn render_own(page: &mut Page, remote: &RemoteStorage) {
    let Some(usage) = remote.own.as_ref().map(|own| own.usage()) else { return };
    let mut by_kind = |name, help, count: fn((u64, u64)) -> u64| {
        page.counters(name, help, ["kind"], |series| {
            for kind in REQUEST_KINDS {
                series.add([&kind], count(usage.requests.get(kind).copied().unwrap_or_default()) as f64);
            }
        });
    };
    by_kind("tailrace_remote_requests_total", "Requests to the cluster's bucket.", |(all, _)| all);
    by_kind("tailrace_remote_failed_requests_total", "Those that failed, retries and all.", |(_, failed)| {
        failed
    });
    let mut counter =
        |name, help, value: u64| page.counters(name, help, [], |series| series.add([], value as f64));
    counter("tailrace_remote_written_bytes_total", "Bytes written to the bucket.", usage.written_bytes);
    counter("tailrace_remote_read_bytes_total", "Bytes read from the bucket.", usage.read_bytes);
    let cache = &remote.cache;
    counter("tailrace_remote_cache_hits_total", "Pieces that had been read ahead.", cache.hits.load(Relaxed));
    counter(
        "tailrace_remote_cache_misses_total",
        "Pieces that a reader waited for.",
        cache.misses.load(Relaxed),
    );
    page.gauge("tailrace_remote_cache_bytes", "Memory that holds records from a bucket.", cache.used_bytes());
}

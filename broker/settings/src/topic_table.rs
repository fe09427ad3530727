//! Kafka 4's topic configs, each with the broker settings that supply its default.

use crate::definition::Kind::{Boolean, Int, ListOf, Long, OneOf, Ratio, Replicas, Text};
use crate::definition::{Definition, INT_MAX};
use crate::remote;

const MAX: i64 = i64::MAX;
const NEVER: &str = "9223372036854775807";
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

const THROTTLE: &str = "leader.replication.throttled.rate applies to every replica that catches up.";
const COPY_LAG: &str = "Records go to the bucket with the next backup.";

#[rustfmt::skip]
pub(crate) static TOPIC: &[Definition] = &[
    Definition::new("cleanup.policy", ListOf(&["compact", "delete"]), "delete",
        "With delete, retention removes old segments. With compact, only each key's latest record is kept.")
        .broker(&[("log.cleanup.policy", 1)]),
    Definition::new("compression.gzip.level", Int(-1, 9), "-1",
        "The level at which the broker compresses under compression.type=gzip. -1 is 6.")
        .broker(&[("compression.gzip.level", 1)]),
    Definition::new("compression.lz4.level", Int(1, 17), "9",
        "The same for lz4. As in Kafka, 9 stands for its fast mode.")
        .broker(&[("compression.lz4.level", 1)]),
    Definition::new("compression.zstd.level", Int(-131_072, 22), "3",
        "The same for zstd.")
        .broker(&[("compression.zstd.level", 1)]),
    Definition::new("compression.type", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer",
        "The codec that batches are stored in. With producer, each keeps its own.")
        .broker(&[("compression.type", 1)]),
    Definition::new("delete.retention.ms", Long(0, MAX), "86400000",
        "How long tombstones and transaction markers stay after they were first compacted.")
        .broker(&[("log.cleaner.delete.retention.ms", 1)]),
    Definition::new(crate::share::TAKES_DEAD_LETTERS, Boolean, "false",
        "Whether share groups may write their dead letters to it."),
    Definition::new("flush.messages", Long(1, MAX), NEVER,
        "Sync the log after this many records. With 1, a write is on disk before it is acknowledged.")
        .broker(&[("log.flush.interval.messages", 1)]),
    Definition::new("flush.ms", Long(0, MAX), NEVER,
        "Sync the log once a write has been unsynced for this long.")
        .broker(&[("log.flush.interval.ms", 1), ("log.flush.scheduler.interval.ms", 1)]),
    Definition::new("index.interval.bytes", Int(0, INT_MAX), "4096",
        "Bytes of log between two entries of the offset index.")
        .broker(&[("log.index.interval.bytes", 1)]),
    Definition::new("local.retention.bytes", Long(-2, MAX), "-2",
        "Like retention.bytes, for what a tiered topic keeps on the disks. -2 follows retention.bytes.")
        .broker(&[("log.local.retention.bytes", 1)]),
    Definition::new("local.retention.ms", Long(-2, MAX), "-2",
        "Like retention.ms, for what a tiered topic keeps on the disks. -2 follows retention.ms.")
        .broker(&[("log.local.retention.ms", 1)]),
    Definition::new("max.compaction.lag.ms", Long(1, MAX), NEVER,
        "Close a segment and compact it once its first record was appended this long ago.")
        .broker(&[("log.cleaner.max.compaction.lag.ms", 1)]),
    Definition::new("max.decompressed.message.bytes", Int(1, 2_147_483_639), "2147483639",
        "The largest record that a producer may write in a compressed batch.")
        .broker(&[("max.decompressed.message.bytes", 1)]),
    Definition::new("max.message.bytes", Int(0, INT_MAX), "1048588",
        "The largest batch that a producer may write, after compression.")
        .broker(&[("message.max.bytes", 1)]),
    Definition::new("message.timestamp.after.max.ms", Long(0, MAX), "3600000",
        "Refuse a record whose timestamp is further ahead of the broker's clock than this.")
        .broker(&[("log.message.timestamp.after.max.ms", 1)]),
    Definition::new("message.timestamp.before.max.ms", Long(0, MAX), NEVER,
        "Refuse a record whose timestamp is further behind the broker's clock than this.")
        .broker(&[("log.message.timestamp.before.max.ms", 1)]),
    Definition::new("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether a record keeps its producer's timestamp or gets the broker's.")
        .broker(&[("log.message.timestamp.type", 1)]),
    Definition::new("min.cleanable.dirty.ratio", Ratio, "0.5",
        "Compact a partition once this share of its closed segments has not been compacted.")
        .broker(&[("log.cleaner.min.cleanable.ratio", 1)]),
    Definition::new("min.compaction.lag.ms", Long(0, MAX), "0",
        "Compaction leaves a record alone for this long after it was appended.")
        .broker(&[("log.cleaner.min.compaction.lag.ms", 1)]),
    Definition::derived("min.insync.replicas", Int(1, INT_MAX),
        "The in-sync replicas that an acks=all write needs, at most all of them. Unset: half the replicas, rounded up.")
        .broker(&[("min.insync.replicas", 1)]),
    Definition::new(remote::COPY_DISABLE, Boolean, "false",
        "Whether a tiered topic's records stop leaving the disks. Those that have left stay readable."),
    Definition::new(remote::DELETE_ON_DISABLE, Boolean, "false",
        "Lets tiering be turned off, which deletes the records that only the bucket has."),
    Definition::new(remote::STORAGE_ENABLE, Boolean, "false",
        "Whether the topic is tiered: past the local retention, only the bucket has its records."),
    Definition::new("retention.bytes", Long(-1, MAX), "-1",
        "Delete a partition's oldest segments while the rest still hold this much. -1 is no limit.")
        .broker(&[("log.retention.bytes", 1)]),
    Definition::new("retention.ms", Long(-1, MAX), "604800000",
        "Delete a segment once its newest record is this old, and has been here for that long or an hour. -1 is no limit.")
        .broker(&[("log.retention.ms", 1), ("log.retention.minutes", MINUTE), ("log.retention.hours", HOUR)]),
    Definition::new("segment.bytes", Int(1 << 20, INT_MAX), "1073741824",
        "Start a new segment at this size. Retention deletes whole segments.")
        .broker(&[("log.segment.bytes", 1)]),
    Definition::new("segment.ms", Long(1, MAX), "604800000",
        "Start a new segment at this age.")
        .broker(&[("log.roll.ms", 1), ("log.roll.hours", HOUR)]),
    Definition::derived("tailrace.view.source", Text,
        "Makes the topic a view of this one. It is set at creation, and cannot change."),
    Definition::derived("tailrace.view.filter", Text,
        "The SQL condition that a view's records meet."),
    Definition::derived(crate::SCHEDULE_TARGET, Text,
        "Makes the topic a schedule topic: its records go to this one when they are due."),
    Definition::new(crate::SCHEDULE_DELAY, Long(0, crate::MAX_SCHEDULE_DELAY_MS), "0",
        "In a schedule topic, the delay of a record that names no time."),
    Definition::new(remote::BACKUP_ENABLE, Boolean, "true",
        "Whether the topic's records are backed up. A tiered topic's always are."),
    Definition::new("tailrace.backpressure.group", Text, "",
        "Slow this topic's producers while this group's backlog in it is too old."),
    Definition::new("tailrace.backpressure.max.age.ms", Long(1, MAX), "600000",
        "How old that backlog may be."),
    Definition::new("tailrace.backpressure.min.bytes.per.second", Long(1, MAX), "1048576",
        "What the topic's producers together may write even then."),
    Definition::new("unclean.leader.election.enable", Boolean, "false",
        "When no safe leader is left, elect a replica that may lack acknowledged records.")
        .broker(&[("unclean.leader.election.enable", 1)]),

    Definition::new("file.delete.delay.ms", Long(0, MAX), "60000",
        "A deleted segment stays readable for as long as a fetch has it open.")
        .no_effect().broker(&[("log.segment.delete.delay.ms", 1)]),
    Definition::new("follower.replication.throttled.replicas", Replicas, "", THROTTLE).no_effect(),
    Definition::new("leader.replication.throttled.replicas", Replicas, "", THROTTLE).no_effect(),
    Definition::new("preallocate", Boolean, "false", "Segments grow as they are written.")
        .no_effect().broker(&[("log.preallocate", 1)]),
    Definition::new("remote.copy.lag.bytes", Long(-1, MAX), "-1", COPY_LAG)
        .no_effect().broker(&[("log.remote.copy.lag.bytes", 1)]),
    Definition::new("remote.copy.lag.ms", Long(-1, MAX), "0", COPY_LAG)
        .no_effect().broker(&[("log.remote.copy.lag.ms", 1)]),
    Definition::new("segment.index.bytes", Int(4, INT_MAX), "10485760", "Indexes grow with their segment.")
        .no_effect().broker(&[("log.index.size.max.bytes", 1)]),
    Definition::new("segment.jitter.ms", Long(0, MAX), "0", "Segments start without jitter.")
        .no_effect().broker(&[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR)]),
];

//! The broker's settings. Those that supply topics' defaults come from `topic_table`.

use crate::definition::Kind::{AddressCounts, Boolean, Int, ListOf, Long, OneOf, Short, Text};
use crate::definition::{BrokerSynonym, Definition, INT_MAX};
use crate::group::{LOCK_MS, LOCKS};
use crate::topic_table::TOPIC;
use crate::{schema_registry, share};

const MAX: i64 = i64::MAX;
const SHORT_MAX: i64 = i16::MAX as i64;
pub(crate) const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const LEADER_ONLY: &str = "org.apache.kafka.common.replica.LeaderSelector";

#[rustfmt::skip]
pub(crate) static BROKER: &[Definition] = &[
    Definition::new("allow.everyone.if.no.acl.found", Boolean, "false",
        "Whether every user may use a resource that no ACL names."),
    Definition::new("auto.create.topics.enable", Boolean, "true",
        "Create a topic when a client that allows it asks for one that does not exist."),
    Definition::new("auto.leader.rebalance.enable", Boolean, "true",
        "Return each partition to its preferred leader once that is in sync."),
    Definition::new("broker.heartbeat.interval.ms", Int(1, INT_MAX), "300",
        "How often a broker reports to the controller. At most half of broker.session.timeout.ms."),
    Definition::new("broker.session.timeout.ms", Int(1, INT_MAX), "3000",
        "A broker that is silent for this long is fenced, and its partitions get other leaders."),
    Definition::new("connection.failed.authentication.delay.ms", Int(0, 5000), "100",
        "How long a failed login waits for its answer."),
    Definition::new("connections.max.idle.ms", Long(-1, MAX), "600000",
        "Close a client's connection after this long without a request. -1 is never."),
    Definition::derived("default.replication.factor", Int(1, SHORT_MAX),
        "Replicas of a topic that names no number. Unset: 3, or the size of a smaller cluster."),
    Definition::new("delete.topic.enable", Boolean, "true",
        "Whether clients may delete topics."),
    Definition::new(share::CREATE_DEAD_LETTER_TOPICS, Boolean, "false",
        "Create a share group's dead-letter topic when it is first needed."),
    Definition::new(share::DEAD_LETTER_PREFIX, Text, "dlq.",
        "What the name of a dead-letter topic must begin with."),
    Definition::new("fetch.max.bytes", Int(1024, INT_MAX), "57671680",
        "The most that one fetch returns, unless its first batch is larger."),
    Definition::new("group.consumer.assignors", ListOf(&["uniform", "range"]), "uniform,range",
        "The assignors that members may ask for under the new consumer protocol. The first is the default."),
    Definition::new("group.consumer.heartbeat.interval.ms", Int(1, INT_MAX), "5000",
        "How often a member sends a heartbeat under the new consumer protocol."),
    Definition::new("group.consumer.max.size", Int(1, INT_MAX), "2147483647",
        "The most members in one group under the new consumer protocol."),
    Definition::new("group.consumer.session.timeout.ms", Int(1, INT_MAX), "45000",
        "A member that is silent for this long loses its partitions, under the new consumer protocol."),
    Definition::new("group.initial.rebalance.delay.ms", Int(0, INT_MAX), "300",
        "How long an empty group's first rebalance waits for more members."),
    Definition::new("group.max.session.timeout.ms", Int(1, INT_MAX), "1800000",
        "The longest session that a group member may ask for."),
    Definition::new("group.max.size", Int(1, INT_MAX), "2147483647",
        "The most members in one group."),
    Definition::new("group.min.session.timeout.ms", Int(0, INT_MAX), "6000",
        "The shortest session that a group member may ask for."),
    Definition::new("group.share.delivery.count.limit", Int(2, share::MAX_DELIVERIES), "5",
        "The default of share.delivery.count.limit."),
    Definition::new("group.share.heartbeat.interval.ms", Int(1, INT_MAX), "5000",
        "The default of share.heartbeat.interval.ms."),
    Definition::new("group.share.max.share.sessions", Int(1, 100_000), "2000",
        "The most share consumers that one broker serves."),
    Definition::new("group.share.max.size", Int(1, 1000), "200",
        "The most members in one share group."),
    Definition::new("group.share.partition.max.record.locks", LOCKS, "2000",
        "The default of share.partition.max.record.locks."),
    Definition::new("group.share.record.lock.duration.ms", LOCK_MS, "30000",
        "The default of share.record.lock.duration.ms."),
    Definition::new("group.share.session.timeout.ms", Int(1, INT_MAX), "45000",
        "The default of share.session.timeout.ms."),
    Definition::new("leader.imbalance.check.interval.seconds", Long(1, MAX), "5",
        "How often the controller looks for partitions to return to their preferred leader."),
    Definition::derived("leader.replication.throttled.rate", Long(0, MAX),
        "Lowers tailrace.replica.catchup.bytes.per.second, as Kafka's reassignment tool does with --throttle."),
    Definition::new("log.cleaner.backoff.ms", Long(0, MAX), "15000",
        "How often compaction looks for work."),
    Definition::new("log.cleaner.dedupe.buffer.size", Long(1, MAX), "67108864",
        "The most memory for compaction's keys, at 80 bytes each. More keys take more passes."),
    Definition::new("log.retention.check.interval.ms", Long(1, MAX), "5000",
        "How often retention looks for segments to delete."),
    Definition::new("max.connection.creation.rate", Int(1, INT_MAX), "2147483647",
        "The most client connections that one broker accepts in a second. Further ones wait."),
    Definition::new("max.connections", Int(1, INT_MAX), "10000",
        "The most client connections to one broker."),
    Definition::derived("max.connections.per.ip", Int(1, INT_MAX),
        "The most client connections to one broker from one address. Unset: nine tenths of max.connections."),
    Definition::new("max.connections.per.ip.overrides", AddressCounts, "",
        "In place of max.connections.per.ip, for these addresses."),
    Definition::derived("num.network.threads", Int(1, 1024),
        "Threads that serve clients and replication. Unset: one per core."),
    Definition::new("num.partitions", Int(1, INT_MAX), "1",
        "Partitions of a topic that names no number."),
    Definition::new("offset.metadata.max.bytes", Int(0, INT_MAX), "4096",
        "The longest text that a consumer may store with a committed offset."),
    Definition::new("offsets.commit.timeout.ms", Int(1, INT_MAX), "5000",
        "How long an offset commit waits to be replicated."),
    Definition::new("offsets.retention.check.interval.ms", Long(1, MAX), "600000",
        "How often expired offsets and transactional ids are looked for."),
    Definition::new("offsets.retention.minutes", Int(1, INT_MAX), "10080",
        "An offset this old expires if its group has been empty for as long, or no longer subscribes to its topic."),
    Definition::new("offsets.topic.num.partitions", Int(1, INT_MAX), "50",
        "Partitions of __consumer_offsets. It counts only when that topic is created."),
    Definition::derived("offsets.topic.replication.factor", Short(1, SHORT_MAX),
        "Replicas of __consumer_offsets. Unset: 3, or the size of a smaller cluster."),
    Definition::new("offsets.topic.segment.bytes", Int(1 << 20, INT_MAX), "33554432",
        "The segment.bytes that __consumer_offsets is created with."),
    Definition::new("producer.id.expiration.ms", Long(1, MAX), "86400000",
        "A partition forgets an idempotent producer that has not written for this long, but none within 15 minutes."),
    Definition::new("queued.max.request.bytes", Long(-1, MAX), "-1",
        "Memory for requests that are being read, at least socket.request.max.bytes. -1 derives it from the memory limit."),
    Definition::new("replica.lag.time.max.ms", Long(1, MAX), "10000",
        "A follower leaves the in-sync set when an append has waited this long for it."),
    Definition::new("replica.selector.class", OneOf(&[RACK_AWARE, LEADER_ONLY, ""]), RACK_AWARE,
        "With the first, a consumer that sets client.rack reads from an in-sync replica in that rack."),
    Definition::new("sasl.enabled.mechanisms", ListOf(&["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"]), "",
        "How clients may log in. With any, they must, and ACLs apply. PLAIN is offered only over TLS."),
    Definition::new("socket.request.max.bytes", Int(1, INT_MAX), "104857600",
        "The largest request. A larger one closes its connection."),
    Definition::new("super.users", Text, "",
        "The principals that no ACL restricts, as in User:admin;User:CN=backup."),
    Definition::derived("tailrace.disk.reserve.bytes", Long(0, MAX),
        "Producers are refused while the volume has less free room. Unset: derived from the volume's size."),
    Definition::new("tailrace.disk.stall.timeout.ms", Long(1, MAX), "15000",
        "A disk that does not answer for this long is reported to the controller as stalled."),
    Definition::new("tailrace.replica.catchup.bytes.per.second", Long(1, MAX), "536870912",
        "The rate at which a broker feeds replicas that are catching up."),
    Definition::new(crate::rocketmq::UTC_OFFSETS, crate::Kind::UtcOffsets, "",
        "The time zones, beside UTC, in which RocketMQ's clients may sign their logins. Most sign their local time."),
    Definition::new("tailrace.rocketmq.transaction.check.interval.ms", Long(1000, 3_600_000), "30000",
        "From one check of an undecided half message to the next."),
    Definition::new("tailrace.rocketmq.transaction.check.max", Int(1, crate::rocketmq::MAX_CHECKS), "15",
        "How often producers are asked about a half message before it is parked."),
    Definition::new("tailrace.rocketmq.transaction.timeout.ms", Long(1000, 3_600_000), "6000",
        "How long a half message may be undecided before its first check."),
    Definition::new(schema_registry::SECRET_DIR, Text, "",
        "A folder with the files username and password for the schema registry, ca.crt for its certificate, or all three."),
    Definition::new(schema_registry::URL, Text, "",
        "The schema registry by which records are decoded, or several of its replicas, separated by commas."),
    Definition::new("tailrace.scrub.bytes.per.second", Long(0, MAX), "4194304",
        "The rate at which stored batches are checked for damage in the background. 0 is off."),
    Definition::new("tailrace.shutdown.timeout.ms", Long(0, MAX), "15000",
        "How long a stopping broker tries to hand its partitions over before it syncs and exits anyway."),
    Definition::new("tailrace.timers.topic.num.partitions", Int(1, 1000), "6",
        "Partitions of __tailrace_timers. It counts only when that topic is created."),
    Definition::derived("tailrace.timers.topic.replication.factor", Short(1, SHORT_MAX),
        "Replicas of __tailrace_timers. Unset: 3, or the size of a smaller cluster."),
    Definition::new("tailrace.timers.topic.segment.bytes", Int(1 << 20, INT_MAX), "16777216",
        "The segment.bytes that __tailrace_timers is created with."),
    Definition::new("transaction.max.timeout.ms", Int(1, INT_MAX), "900000",
        "The longest transaction.timeout.ms that a producer may ask for."),
    Definition::new("transaction.state.log.num.partitions", Int(1, INT_MAX), "50",
        "Partitions of __transaction_state. It counts only when that topic is created."),
    Definition::derived("transaction.state.log.min.isr", Int(1, INT_MAX),
        "The min.insync.replicas that __transaction_state is created with. Unset: as for other topics."),
    Definition::derived("transaction.state.log.replication.factor", Short(1, SHORT_MAX),
        "Replicas of __transaction_state. Unset: 3, or the size of a smaller cluster."),
    Definition::new("transaction.state.log.segment.bytes", Int(1 << 20, INT_MAX), "33554432",
        "The segment.bytes that __transaction_state is created with."),
    Definition::new("transactional.id.expiration.ms", Int(1, INT_MAX), "604800000",
        "A transactional id is forgotten after this long without a transaction."),
];

/// Every setting that a broker takes: its own, then those that supply topics' defaults.
pub(crate) fn definitions() -> impl Iterator<Item = Definition> {
    let for_topics = TOPIC
        .iter()
        .flat_map(|config| config.synonyms.iter().map(move |synonym| as_broker_setting(config, *synonym)));
    BROKER.iter().copied().chain(for_topics)
}

pub(crate) fn broker_definition(name: &str) -> Option<Definition> {
    definitions().find(|definition| definition.name == name)
}

fn as_broker_setting(config: &Definition, (name, unit): BrokerSynonym) -> Definition {
    let (kind, doc) = match config.kind {
        Long(min, _) if unit > 1 => (Int(min, INT_MAX), "A topic default in the unit that its name gives."),
        kind => (kind, config.doc),
    };
    // As in Kafka, only the weakest synonym has a default, or it would hide the others.
    let is_weakest = config.synonyms.last().is_some_and(|(weakest, _)| *weakest == name);
    let default = match name {
        "log.retention.hours" | "log.roll.hours" => Some("168"),
        _ => config.default.filter(|_| is_weakest),
    };
    Definition { name, kind, default, doc, support: config.support, synonyms: &[] }
}

//! Kafka's broker settings that Tailrace does not have, and what becomes of each.

use crate::broker_table::definitions;
use crate::error::{SettingError, shortened};

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    /// Accepted, because neglecting it changes nothing that its user relies on.
    Ignored(#[cfg_attr(not(test), expect(dead_code, reason = "only the docs give the reason"))] &'static str),
    /// Like `Ignored`, for what Kafka 4 lacks too. Some are passwords, so none can be set over the wire.
    Retired(&'static str),
    /// It stands in for this flag, or says whether that is needed.
    Flag(&'static str),
    /// Refused, unless it has one of the `harmless` values, which ask for what happens anyway.
    Unsupported { harmless: &'static [&'static str], why: &'static str },
}

use Verdict::{Flag, Ignored, Retired, Unsupported};

const DEFAULT_PRINCIPALS: &str =
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";

/// A name that ends in `*` stands for all that begin with it. The first match counts.
#[rustfmt::skip]
pub(crate) static FOREIGN: &[(Verdict, &[&str])] = &[
    (Flag("--id"), &["node.id", "broker.id"]),
    (Flag("--rack"), &["broker.rack"]),
    (Flag("--data-dir"), &["log.dirs", "log.dir", "metadata.log.dir"]),
    (Flag("--listen"), &[
        "listeners", "listener.security.protocol.map", "controller.listener.names", "inter.broker.listener.name",
        "control.plane.listener.name",
    ]),
    (Flag("--advertise"), &["advertised.listeners"]),
    (Flag("--peers"), &[
        "controller.quorum.voters", "controller.quorum.bootstrap.servers", "process.roles", "zookeeper.connect",
    ]),

    (Unsupported { harmless: &["", "PLAINTEXT"], why: "brokers secure their own traffic with --peer-cert, --peer-key and --peer-ca" },
        &["security.inter.broker.protocol", "sasl.mechanism.*"]),
    (Unsupported { harmless: &[""], why: "TLS is set up with --tls-cert, --tls-key and --tls-client-ca, or a Cluster's spec.security" }, &["ssl.*"]),
    (Unsupported { harmless: &[""], why: "sasl.enabled.mechanisms alone, or a Cluster's spec.security, sets up logins for every listener and turns ACLs on" }, &[
        "sasl.*", "listener.name.*", "authorizer.class.name",
    ]),
    (Unsupported { harmless: &[""], why: "Tailrace has no delegation tokens, so give each job a user" }, &["delegation.token.secret.key", "delegation.token.master.key"]),
    (Unsupported { harmless: &[""], why: "Tailrace loads no Java plugins, so remove the setting once nothing relies on it" }, &[
        "alter.config.policy.class.name", "create.topic.policy.class.name", "client.quota.callback.class",
        "config.providers*", "security.providers",
    ]),
    (Unsupported { harmless: &["", DEFAULT_PRINCIPALS], why: "a principal is a login's name or a certificate's subject, so write the ACLs for those" },
        &["principal.builder.class"]),
    (Unsupported { harmless: &["true"], why: "a topic's cleanup.policy decides whether it is compacted" }, &["log.cleaner.enable"]),
    (Unsupported { harmless: &["false"], why: "Tailrace has no two-phase commit (KIP-939)" }, &["transaction.two.phase.commit.enable"]),
    (Unsupported { harmless: &["9223372036854775807"], why: "set log.message.timestamp.before.max.ms and log.message.timestamp.after.max.ms in its place" },
        &["log.message.timestamp.difference.max.ms"]),
    (Unsupported { harmless: &[""], why: "a broker has one data folder" }, &["cordoned.log.dirs"]),
    (Unsupported { harmless: &["true"], why: "SIGTERM always hands over, for at most tailrace.shutdown.timeout.ms" },
        &["controlled.shutdown.enable"]),

    (Ignored("Tailrace has no such thread pools, queues or buffers."), &[
        "background.threads", "num.io.threads", "num.recovery.threads.per.data.dir",
        "num.replica.alter.log.dirs.threads", "queued.max.requests", "socket.send.buffer.bytes",
        "socket.receive.buffer.bytes", "socket.listen.backlog.size", "offsets.load.buffer.size",
        "group.coordinator.*", "delete.records.purgatory.purge.interval.requests",
        "fetch.purgatory.purge.interval.requests", "producer.purgatory.purge.interval.requests",
        "max.incremental.fetch.session.cache.slots", "max.request.partition.size.limit",
        "log.cleaner.io.*", "log.cleaner.threads", "transaction.state.log.load.buffer.size",
    ]),
    (Ignored("Leaders stream to their followers, which do not fetch."), &[
        "num.replica.fetchers", "replica.fetch.*", "replica.socket.*", "follower.replication.throttled.rate",
    ]),
    (Ignored("The metadata quorum and the calls between brokers have no settings."), &[
        "controller.*", "metadata.log.*", "metadata.max.*", "initial.broker.registration.timeout.ms",
        "request.timeout.ms", "socket.connection.setup.*", "early.start.listeners", "internal.metadata.*",
        "server.max.startup.time.ms", "unclean.leader.election.interval.ms", "unstable.*",
    ]),
    (Ignored("The broker schedules its own checkpoints and clean-ups."), &[
        "log.flush.offset.checkpoint.interval.ms", "log.flush.start.offset.checkpoint.interval.ms",
        "replica.high.watermark.checkpoint.interval.ms", "log.dir.failure.timeout.ms",
        "producer.id.expiration.check.interval.ms", "offsets.topic.compression.codec",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        "transaction.remove.expired.transaction.cleanup.interval.ms", "add.partitions.to.txn.*",
        "log.initial.task.delay.ms",
    ]),
    (Ignored("A partition always checks with the coordinator before a transaction's first write."), &[
        "transaction.partition.verification.enable",
    ]),
    (Ignored("A group may move to the new protocol at any time, set any timeouts, and is assigned at once."), &[
        "group.consumer.migration.policy", "group.consumer.min.*", "group.consumer.max.*",
        "group.consumer.assignment.*", "group.consumer.assignor.*", "group.consumer.regex.*",
    ]),
    (Ignored("A share group may set any limits, gives every member every partition, and keeps its state in __consumer_offsets."), &[
        "group.share.*", "share.coordinator.*", "share.fetch.*",
    ]),
    (Ignored("A broker has one data folder."), &[
        "alter.log.dirs.replication.quota.*", "replica.alter.log.dirs.io.max.bytes.per.second",
    ]),
    (Ignored("Metrics are served to Prometheus on --metrics-listen."), &[
        "metric.reporters", "metrics.*", "kafka.metrics.*", "telemetry.max.bytes",
    ]),
    (Ignored("A connection ends as soon as its user's credential changes."), &["connections.max.reauth.ms"]),
    (Ignored("These tune features that Tailrace does not have: streams groups, delegation tokens and quota windows."), &[
        "group.streams.*", "delegation.token.*", "quota.window.*", "replication.quota.*",
    ]),
    (Ignored("Tiering needs no plugins, goes on with each backup, and holds up no fetch. A new replica always skips what the bucket has."), &[
        "remote.*", "rsm.config.*", "rlmm.config.*", "follower.fetch.last.tiered.offset.enable",
    ]),
    (Retired("Kafka 4 has no such setting either."), &[
        "zookeeper.*", "broker.id.generation.enable", "reserved.broker.max.id", "inter.broker.protocol.version",
        "log.message.format.version", "log.message.downconversion.enable", "password.encoder.*",
        "controlled.shutdown.max.retries", "controlled.shutdown.retry.backoff.ms",
        "leader.imbalance.per.broker.percentage", "offsets.commit.required.acks", "auto.include.jmx.reporter",
        "eligible.leader.replicas.enable", "host.name", "port", "advertised.host.name", "advertised.port",
        "quota.producer.default", "quota.consumer.default", "replica.lag.max.messages",
    ]),
    (Retired("Tailrace needs no add-ons to report or to balance."), &[
        "confluent.support.*", "confluent.metrics.*", "confluent.reporters.*", "confluent.telemetry.*",
        "confluent.license*", "confluent.balancer.*", "cruise.control.*", "kafka.csv.metrics.*",
    ]),
];

/// `None` for a name that Kafka does not have either.
pub(crate) fn verdict(name: &str) -> Option<Verdict> {
    // A prefix must not swallow a slip in the name of a setting that has an effect.
    let is_mistyped = || {
        let name = shortened(name);
        definitions().any(|known| (1..=2).contains(&strsim::damerau_levenshtein(&name, known.name)))
    };
    let matches = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix) && !is_mistyped(),
        None => name == *pattern,
    };
    FOREIGN.iter().find(|(_, names)| names.iter().any(matches)).map(|(verdict, _)| *verdict)
}

impl Verdict {
    /// `Ok` if the setting may be ignored.
    pub fn check(self, name: &str, value: &str) -> Result<(), SettingError> {
        match self {
            Ignored(_) | Retired(_) => Ok(()),
            Flag(flag) => Err(SettingError::Replaced { name: shortened(name), flag }),
            Unsupported { harmless, .. }
                if harmless.iter().any(|ok| ok.eq_ignore_ascii_case(value.trim())) =>
            {
                Ok(())
            }
            // The value is left out, because it may be a password.
            Unsupported { why, .. } => Err(SettingError::Unsupported { setting: shortened(name), why }),
        }
    }
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    FOREIGN.iter().flat_map(|(_, names)| names.iter().copied()).filter(|name| !name.ends_with('*'))
}

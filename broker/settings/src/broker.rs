//! What one broker was started with: [`BrokerSettings`].

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use crate::broker_table::{BROKER, RACK_AWARE, definitions};
use crate::definition::counts_by_address;
use crate::error::{SettingError, closest, shortened};
use crate::remote::{self, RemoteSettings};
use crate::rocketmq::RocketMqSettings;
use crate::schema_registry::{self, SchemaRegistry};
use crate::{Source, foreign, topic_definition};

/// Stands for "never", and is short enough to add to any instant.
const LONGEST: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// Checked settings. `docs/configuration.md` explains each under its name in Kafka.
#[derive(Clone, Debug)]
pub struct BrokerSettings {
    pub num_partitions: i32,
    /// `None`: 3, or a smaller cluster's size.
    pub default_replication_factor: Option<i16>,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub broker_session_timeout: Duration,
    pub broker_heartbeat_interval: Duration,
    pub replica_lag_time_max: Duration,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_interval: Duration,
    pub retention_check_interval: Duration,
    pub socket_request_max_bytes: usize,
    /// `None`: derived from the container's limit.
    pub queued_max_request_bytes: Option<usize>,
    pub fetch_max_bytes: usize,
    pub max_connections: usize,
    pub max_connections_per_ip: usize,
    pub max_connections_by_ip: BTreeMap<IpAddr, usize>,
    /// A second. `None`: no limit.
    pub max_connection_creation_rate: Option<u32>,
    pub connections_max_idle: Duration,
    pub sasl_mechanisms: Vec<String>,
    pub failed_login_delay: Duration,
    /// Principals, such as `User:admin`.
    pub super_users: Vec<String>,
    pub allow_everyone_without_acl: bool,
    /// `None`: one per core.
    pub num_network_threads: Option<usize>,
    pub producer_id_expiration_ms: i64,
    pub offsets_topic_num_partitions: i32,
    /// `None`: 3, or a smaller cluster's size.
    pub offsets_topic_replication_factor: Option<i16>,
    pub offsets_topic_segment_bytes: u64,
    pub offsets_commit_timeout: Duration,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub offset_metadata_max_bytes: usize,
    pub group_initial_rebalance_delay: Duration,
    pub group_min_session_timeout: Duration,
    pub group_max_session_timeout: Duration,
    pub group_max_size: usize,
    /// The default comes first.
    pub consumer_assignors: Vec<String>,
    pub consumer_max_size: usize,
    pub share_max_size: usize,
    pub max_share_sessions: usize,
    pub transaction_max_timeout: Duration,
    pub transactional_id_expiration: Duration,
    pub transaction_topic_num_partitions: i32,
    pub transaction_topic_replication_factor: Option<i16>,
    pub transaction_topic_min_isr: Option<u32>,
    pub transaction_topic_segment_bytes: u64,
    pub timers_topic_num_partitions: i32,
    pub timers_topic_replication_factor: Option<i16>,
    pub timers_topic_segment_bytes: u64,
    pub remote: RemoteSettings,
    pub rocketmq: RocketMqSettings,
    pub schema_registry: SchemaRegistry,
    pub cleaner_backoff: Duration,
    pub cleaner_key_bytes: usize,
    /// Whether a consumer reads from a replica in its own rack.
    pub rack_aware_reads: bool,
    pub catchup_bytes_per_second: u64,
    pub shutdown_timeout: Duration,
    /// Producers are refused below this much free room. `None`: derived from the volume.
    pub disk_reserve_bytes: Option<u64>,
    pub disk_stall_timeout: Duration,
    /// 0 is off.
    pub scrub_bytes_per_second: u64,
    pub(crate) given: Given,
    /// What was set over the wire, the stronger first.
    pub(crate) dynamic: Vec<(Source, BTreeMap<String, String>)>,
    pub(crate) ignored: Vec<String>,
}

/// The values that were set, in their usual spelling.
#[derive(Clone, Default)]
pub(crate) struct Given(pub BTreeMap<&'static str, String>);

impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.0.keys().map(|name| (name, self.shown(name)))).finish()
    }
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self::typed(Given::default())
    }
}

impl BrokerSettings {
    /// The names that were set but have no effect in Tailrace, sorted.
    pub fn ignored(&self) -> &[String] {
        &self.ignored
    }

    pub(crate) fn typed(given: Given) -> Self {
        let max_connections = given.get("max.connections");
        Self {
            num_partitions: given.get("num.partitions"),
            default_replication_factor: given.optional("default.replication.factor"),
            auto_create_topics: given.get("auto.create.topics.enable"),
            delete_topic_enable: given.get("delete.topic.enable"),
            broker_session_timeout: given.millis("broker.session.timeout.ms"),
            broker_heartbeat_interval: given.millis("broker.heartbeat.interval.ms"),
            replica_lag_time_max: given.millis("replica.lag.time.max.ms"),
            auto_leader_rebalance: given.get("auto.leader.rebalance.enable"),
            leader_imbalance_check_interval: LONGEST
                .min(Duration::from_secs(given.get("leader.imbalance.check.interval.seconds"))),
            retention_check_interval: given.millis("log.retention.check.interval.ms"),
            socket_request_max_bytes: given.get("socket.request.max.bytes"),
            queued_max_request_bytes: given.optional("queued.max.request.bytes").filter(|bytes| *bytes > 0),
            fetch_max_bytes: given.get("fetch.max.bytes"),
            max_connections,
            max_connections_per_ip: given
                .optional("max.connections.per.ip")
                .unwrap_or(max_connections - max_connections / 10),
            max_connections_by_ip: counts_by_address(
                &given.get::<String>("max.connections.per.ip.overrides"),
            )
            .expect("a checked value"),
            max_connection_creation_rate: Some(given.get("max.connection.creation.rate"))
                .filter(|rate| *rate < i32::MAX as u32),
            sasl_mechanisms: given.list("sasl.enabled.mechanisms", ','),
            failed_login_delay: given.millis("connection.failed.authentication.delay.ms"),
            super_users: given.list("super.users", ';'),
            allow_everyone_without_acl: given.get("allow.everyone.if.no.acl.found"),
            connections_max_idle: given.millis("connections.max.idle.ms"),
            num_network_threads: given.optional("num.network.threads"),
            producer_id_expiration_ms: given.get("producer.id.expiration.ms"),
            offsets_topic_num_partitions: given.get("offsets.topic.num.partitions"),
            offsets_topic_replication_factor: given.optional("offsets.topic.replication.factor"),
            offsets_topic_segment_bytes: given.get("offsets.topic.segment.bytes"),
            offsets_commit_timeout: given.millis("offsets.commit.timeout.ms"),
            offsets_retention: given.millis("offsets.retention.minutes") * 60_000,
            offsets_retention_check_interval: given.millis("offsets.retention.check.interval.ms"),
            offset_metadata_max_bytes: given.get("offset.metadata.max.bytes"),
            group_initial_rebalance_delay: given.millis("group.initial.rebalance.delay.ms"),
            group_min_session_timeout: given.millis("group.min.session.timeout.ms"),
            group_max_session_timeout: given.millis("group.max.session.timeout.ms"),
            group_max_size: given.get("group.max.size"),
            consumer_assignors: given.list("group.consumer.assignors", ','),
            consumer_max_size: given.get("group.consumer.max.size"),
            share_max_size: given.get("group.share.max.size"),
            max_share_sessions: given.get("group.share.max.share.sessions"),
            transaction_max_timeout: given.millis("transaction.max.timeout.ms"),
            transactional_id_expiration: given.millis("transactional.id.expiration.ms"),
            transaction_topic_num_partitions: given.get("transaction.state.log.num.partitions"),
            transaction_topic_replication_factor: given.optional("transaction.state.log.replication.factor"),
            transaction_topic_min_isr: given.optional("transaction.state.log.min.isr"),
            transaction_topic_segment_bytes: given.get("transaction.state.log.segment.bytes"),
            timers_topic_num_partitions: given.get("tailrace.timers.topic.num.partitions"),
            timers_topic_replication_factor: given.optional("tailrace.timers.topic.replication.factor"),
            timers_topic_segment_bytes: given.get("tailrace.timers.topic.segment.bytes"),
            remote: RemoteSettings::of(&given),
            rocketmq: RocketMqSettings::of(&given),
            schema_registry: SchemaRegistry::of(&given).unwrap_or_default(),
            cleaner_backoff: given.millis("log.cleaner.backoff.ms"),
            cleaner_key_bytes: given.get("log.cleaner.dedupe.buffer.size"),
            rack_aware_reads: given.get::<String>("replica.selector.class") == RACK_AWARE,
            catchup_bytes_per_second: given.get("tailrace.replica.catchup.bytes.per.second"),
            shutdown_timeout: given.millis("tailrace.shutdown.timeout.ms"),
            disk_reserve_bytes: given.optional("tailrace.disk.reserve.bytes"),
            disk_stall_timeout: given.millis("tailrace.disk.stall.timeout.ms"),
            scrub_bytes_per_second: given.get("tailrace.scrub.bytes.per.second"),
            given,
            dynamic: Vec::new(),
            ignored: Vec::new(),
        }
    }

    /// Where settings that are each valid contradict one another.
    pub(crate) fn conflicts(&self) -> Vec<String> {
        let mut all = Vec::new();
        if self.broker_heartbeat_interval * 2 > self.broker_session_timeout {
            all.push(format!(
                "broker.heartbeat.interval.ms ({}) must be at most half of broker.session.timeout.ms ({}), \
                 or one late heartbeat would fence a healthy broker",
                self.broker_heartbeat_interval.as_millis(),
                self.broker_session_timeout.as_millis()
            ));
        }
        if self.group_min_session_timeout > self.group_max_session_timeout {
            all.push(format!(
                "group.min.session.timeout.ms ({}) must not exceed group.max.session.timeout.ms ({})",
                self.group_min_session_timeout.as_millis(),
                self.group_max_session_timeout.as_millis()
            ));
        }
        if self.consumer_assignors.is_empty() {
            all.push("group.consumer.assignors must name an assignor".into());
        }
        if SchemaRegistry::of(&self.given).is_none() {
            // The value may hold a password, and so is not repeated.
            all.push(format!(
                "{} must be URLs such as http://registry:8081 or https://USER:PASSWORD@registry, separated by commas",
                schema_registry::URL
            ));
        }
        let is_bad = |name: &&String| !name.starts_with("User:") || name.matches("User:").count() > 1;
        if let Some(bad) = self.super_users.iter().find(is_bad) {
            all.push(format!("super.users holds {:?}; write it as User:admin;User:backup", shortened(bad)));
        }
        all.extend(remote::conflicts(&self.given));
        all.extend(self.group_conflicts(&BTreeMap::new(), "group."));
        if let Some(queued) =
            self.queued_max_request_bytes.filter(|bytes| *bytes < self.socket_request_max_bytes)
        {
            all.push(format!(
                "queued.max.request.bytes ({queued}) must be at least socket.request.max.bytes ({}), \
                 or the largest request could never be read",
                self.socket_request_max_bytes
            ));
        }
        if self.topic(&BTreeMap::new()).retention_ms == Some(0) {
            all.push(
                "log.retention.ms, .minutes or .hours of 0 would delete every record at once; use -1 for no limit"
                    .into(),
            );
        }
        all
    }
}

impl Given {
    /// Without its secrets.
    pub fn shown(&self, name: &str) -> Option<String> {
        if name == remote::SYSTEM_ENABLE && self.0.get(remote::URL).is_some_and(|url| !url.is_empty()) {
            return Some("true".into());
        }
        let value = self.0.get(name)?;
        Some(if name == schema_registry::URL {
            schema_registry::without_logins(value)
        } else {
            value.clone()
        })
    }

    /// `None` for a setting without a value, and for a `-1` that is read as an unsigned number.
    pub fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        let definition =
            BROKER.iter().find(|definition| definition.name == name).expect("a name in the table");
        self.0.get(name).map(String::as_str).or(definition.default)?.parse().ok()
    }

    pub fn get<T: FromStr>(&self, name: &str) -> T {
        self.optional(name).expect("the setting has a default, and a range that fits its field")
    }

    fn list(&self, name: &str, separator: char) -> Vec<String> {
        let all = self.get::<String>(name);
        all.split(separator).map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }

    pub fn millis(&self, name: &str) -> Duration {
        self.optional(name).map_or(LONGEST, Duration::from_millis).min(LONGEST)
    }
}

pub(crate) fn unknown(name: &str) -> SettingError {
    if crate::group_definition(name).is_ok() {
        let why = "it is a group's config, for `tailrace groups configure` or a ConsumerGroup";
        return SettingError::Unsupported { setting: shortened(name), why };
    }
    // A topic config's name is the likeliest mistake, and its spelling can be far from the broker's.
    let synonym = topic_definition(name).ok().and_then(|config| config.synonyms.first());
    let known = definitions().map(|definition| definition.name).chain(foreign::names());
    let suggestion = synonym.map(|(name, _)| *name).or_else(|| closest(name, known));
    SettingError::Unknown { scope: "broker setting", name: shortened(name), suggestion }
}

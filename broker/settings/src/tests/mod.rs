mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::broker_table::definitions;
use crate::topic_table::TOPIC;
use crate::*;

fn settings(text: &str) -> Result<BrokerSettings, Faults> {
    BrokerSettings::from_pairs(parse_properties(text.as_bytes())?)
}

fn refusal(text: &str) -> String {
    settings(text).unwrap_err().to_string()
}

fn configs(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn defaults_are_the_documented_ones() {
    let broker = BrokerSettings::default();
    assert_eq!(broker.broker_session_timeout, Duration::from_secs(3));
    assert_eq!(broker.replica_lag_time_max, Duration::from_secs(10));
    assert_eq!((broker.default_replication_factor, broker.queued_max_request_bytes), (None, None));
    assert!(broker.auto_create_topics);
    let week = 7 * 24 * 3_600_000;
    let expected = TopicSettings {
        backpressure: None,
        schedule_delay_ms: 0,
        tiering: None,
        deletes_remote_on_disable: false,
        is_backed_up: true,
        retention_ms: Some(week),
        retention_bytes: None,
        segment_bytes: 1 << 30,
        segment_ms: week,
        index_interval_bytes: 4096,
        max_message_bytes: (1 << 20) + 12,
        max_decompressed_record_bytes: 2_147_483_639,
        compression: CompressionType::Producer,
        producer_id_expiration_ms: 86_400_000,
        min_insync_replicas: None,
        unclean_leader_election: false,
        flush_messages: None,
        flush_ms: None,
        delete: true,
        compact: false,
        min_compaction_lag_ms: 0,
        max_compaction_lag_ms: i64::MAX,
        delete_retention_ms: 86_400_000,
        min_cleanable_dirty_ratio: 0.5,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
    };
    assert_eq!(broker.topic(&configs(&[])), expected);
}

#[test]
fn a_brokers_default_compacts_no_schedule_topic() {
    let broker = settings("log.cleanup.policy=compact").unwrap();
    let [plain, schedule] = [&[][..], &[(SCHEDULE_TARGET, "due")]].map(|own| broker.topic(&configs(own)));
    assert_eq!(
        [(plain.compact, plain.delete), (schedule.compact, schedule.delete)],
        [(true, false), (false, true)]
    );
}

#[test]
fn names_are_unique_and_defaults_pass_their_own_check() {
    for table in [definitions().collect(), TOPIC.to_vec()] {
        assert_eq!(table.iter().map(|d| d.name).collect::<BTreeSet<_>>().len(), table.len());
        for definition in table {
            if let Some(default) = definition.default {
                assert_eq!(definition.check(default).as_deref(), Ok(default));
            }
        }
    }
}

#[test]
fn setting_the_described_defaults_changes_nothing() {
    let defaults = BrokerSettings::default();
    let pairs = defaults.describe().into_iter().filter_map(|d| Some((d.definition.name.into(), d.value?)));
    let explicit = BrokerSettings::from_pairs(pairs).unwrap();
    assert_eq!(explicit.topic(&configs(&[])), defaults.topic(&configs(&[])));
}

#[test]
fn the_ends_of_every_range_are_usable_and_what_lies_beyond_is_refused() {
    for definition in definitions() {
        let (Kind::Short(min, max) | Kind::Int(min, max) | Kind::Long(min, max)) = definition.kind else {
            continue;
        };
        let with = |value: i128| settings(&format!("{}={value}", definition.name));
        for value in [min, max] {
            match with(value.into()) {
                Ok(broker) => assert!(broker.topic(&configs(&[])).segment_ms > 0),
                Err(Faults(all)) if all.iter().all(|it| matches!(it, SettingError::Conflict(_))) => {}
                Err(error) => panic!("{error}"),
            }
        }
        for value in [i128::from(min) - 1, i128::from(max) + 1] {
            let Faults(all) = with(value).unwrap_err();
            assert!(matches!(all[..], [SettingError::Invalid { .. }]), "{}={value}", definition.name);
        }
    }
}

#[test]
fn retention_follows_kafkas_precedence() {
    let retention = |text, own: &[(&str, &str)]| settings(text).unwrap().topic(&configs(own)).retention_ms;
    assert_eq!(retention("log.retention.hours=2", &[]), Some(7_200_000));
    assert_eq!(retention("log.retention.minutes=3\nlog.retention.hours=2", &[]), Some(180_000));
    assert_eq!(retention("log.retention.ms=5\nlog.retention.minutes=3", &[]), Some(5));
    assert_eq!(retention("log.retention.hours=-1", &[]), None);
    assert_eq!(retention("log.retention.ms=5", &[("retention.ms", "-1")]), None);
    assert_eq!(retention("log.retention.ms=oops\nlog.retention.ms=6", &[]), Some(6));
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let text = "\u{feff}# café\r\n\r\n  num.partitions = 4  \r\n! old\r\nlog.retention.ms: 10\\\r\n   00\r\ndelete.topic.enable FALSE";
    let broker = settings(text).unwrap();
    assert_eq!((broker.num_partitions, broker.delete_topic_enable), (4, false));
    assert_eq!(broker.topic(&configs(&[])).retention_ms, Some(1000));
    assert!(refusal("a=1\nb=\\u12").contains("line_number = 2"));
}

#[test]
fn refusals_name_the_cause_and_the_remedy() {
    for (text, expected) in [
        ("num.partition=3", r#"unknown broker setting "num.partition"; did you mean num.partitions?"#),
        ("segment.ms=3", r#"unknown broker setting "segment.ms"; did you mean log.roll.ms?"#),
        ("colour=red", r#"unknown broker setting "colour""#),
        ("num.partitions=0", r#"num.partitions cannot be "0": expected a whole number from 1 to 2147483647"#),
        ("delete.topic.enable=yes", r#"delete.topic.enable cannot be "yes": expected true or false"#),
    ] {
        assert_eq!(refusal(text), expected);
    }
    assert!(
        refusal("broker.heartbeat.interval.ms=2000").contains("half of broker.session.timeout.ms (3000)")
    );
    assert!(refusal("queued.max.request.bytes=1000").contains("at least socket.request.max.bytes"));
    assert!(refusal("group.max.session.timeout.ms=10").contains("group.min.session.timeout.ms (6000)"));
    assert!(refusal("log.retention.hours=0").contains("use -1"));
    assert!(refusal("remote.log.storage.system.enable=true").contains("needs a bucket"));
    let secret = refusal("ssl.key.password=hunter2");
    assert!(secret.contains("not supported") && !secret.contains("hunter2"), "{secret}");
}

#[test]
fn settings_without_effect_are_listed() {
    let text = "num.io.threads=8\nlog.preallocate=true\nnum.partitions=2\ntransaction.state.log.min.isr=1";
    let expected = ["log.preallocate", "num.io.threads"];
    assert_eq!(settings(text).unwrap().ignored(), expected);
}

#[test]
fn topic_configs_are_checked_and_normalised() {
    for (name, value, normal) in [
        ("retention.ms", " +0100 ", "100"),
        ("preallocate", "TRUE", "true"),
        ("cleanup.policy", "delete, delete", "delete"),
        ("cleanup.policy", "delete, compact", "delete,compact"),
        ("min.cleanable.dirty.ratio", ".25", "0.25"),
        ("leader.replication.throttled.replicas", "0:1, 1:2", "0:1,1:2"),
    ] {
        assert_eq!(check_topic_config(name, value).unwrap(), normal);
    }
    for (name, value, expected) in [
        ("retention.ms", "7d", "expected a whole number from -1 up"),
        ("min.cleanable.dirty.ratio", "NaN", "from 0 to 1"),
        ("cleanup.policy", "purge", "list of compact, delete"),
        ("compression.type", "none", "one of producer, uncompressed, gzip"),
        ("log.retention.hours", "1", "did you mean retention.ms?"),
        ("retention_ms", "1", "did you mean retention.ms?"),
    ] {
        let error = check_topic_config(name, value).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let hostile = "é\n".repeat(100_000);
    for error in [check_topic_config(&hostile, ""), check_topic_config("retention.ms", &hostile)] {
        let message = error.unwrap_err().to_string();
        assert!(message.len() < 400 && !message.contains('\n'), "{message}");
    }
}

#[test]
fn stored_configs_never_fail() {
    let own = configs(&[("cleanup.policy", "compact"), ("segment.bytes", "many"), ("from.the.future", "1")]);
    let topic = settings("log.segment.bytes=2000000").unwrap().topic(&own);
    assert_eq!((topic.compact, topic.delete, topic.segment_bytes), (true, false, 2_000_000));
}

#[test]
fn a_description_lists_every_origin_strongest_first() {
    let broker = settings("log.retention.minutes=2").unwrap();
    let retention = |own: &[(&str, &str)]| {
        let all = broker.describe_topic(&configs(own));
        all.into_iter().find(|described| described.definition.name == "retention.ms").unwrap()
    };
    let inherited = retention(&[]);
    assert_eq!((inherited.value.as_deref(), inherited.source), (Some("120000"), Source::Broker));
    let own = retention(&[("retention.ms", "9")]);
    let origins: Vec<_> = own.synonyms.iter().map(|s| (s.name, s.value.as_str(), s.source)).collect();
    let expected = [
        ("retention.ms", "9", Source::Topic),
        ("log.retention.minutes", "2", Source::Broker),
        ("log.retention.hours", "168", Source::Default),
    ];
    assert_eq!(origins, expected);
}

#[test]
fn a_change_over_the_wire_comes_before_the_brokers_own_setting() {
    let broker = settings("log.retention.ms=1").unwrap();
    let (own, for_all) = (configs(&[("log.retention.ms", "3")]), configs(&[("log.retention.ms", "2")]));
    let retention = |broker: BrokerSettings| broker.topic(&configs(&[])).retention_ms;
    assert_eq!(retention(broker.with_dynamic(configs(&[]), for_all.clone())), Some(2));
    assert_eq!(retention(broker.with_dynamic(own, for_all)), Some(3));
    for (name, value, expected) in [
        ("num.partitions", "3", "num.partitions"),
        ("min.insync.replicas", "2", "only for all brokers"),
        ("log.retention.ms", "0", "use -1"),
        ("log.dirs", "/data", "restart it with --data-dir"),
        ("zookeeper.ssl.keystore.password", "secret", "not supported"),
        ("max.connections.per.ip.overrides", "somewhere:5", "IP-ADDRESS:COUNT"),
        ("log.retension.ms", "1", "did you mean log.retention.ms?"),
    ] {
        let error = check_dynamic_config(name, value, false).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_groups_own_config_comes_before_the_brokers_setting() {
    let broker = settings("group.consumer.session.timeout.ms=50000").unwrap();
    let session = |own: &[(&str, &str)]| broker.group(&configs(own)).session_timeout.as_secs();
    assert_eq!((session(&[]), session(&[("consumer.session.timeout.ms", "55000")])), (50, 55));
    let error = check_group_config("consumer.session.timeout", "1").unwrap_err().to_string();
    assert!(error.contains("did you mean consumer.session.timeout.ms?"), "{error}");
}

#[test]
fn a_topics_codec_and_its_level_each_fall_back_on_the_brokers() {
    let broker = settings("compression.type=zstd\ncompression.gzip.level=2").unwrap();
    let compression = |own: &[(&str, &str)]| broker.topic(&configs(own)).compression;
    assert_eq!(compression(&[]), CompressionType::Zstd { level: 3 });
    assert_eq!(compression(&[("compression.zstd.level", "9")]), CompressionType::Zstd { level: 9 });
    assert_eq!(compression(&[("compression.type", "gzip")]), CompressionType::Gzip { level: 2 });
    assert_eq!(compression(&[("compression.type", "producer")]), CompressionType::Producer);
}

#[test]
fn what_kafka_changes_at_run_time_is_in_force_and_goes_when_it_is_removed() {
    let started = settings("max.connections=50\nlog.cleaner.backoff.ms=7").unwrap();
    let for_all = [
        ("log.cleaner.backoff.ms", "1"),
        ("log.cleaner.dedupe.buffer.size", "2"),
        ("max.connection.creation.rate", "3"),
        ("max.connections", "4"),
        ("max.connections.per.ip.overrides", "[::1]:5,10.0.0.1:0"),
        ("producer.id.expiration.ms", "6"),
    ];
    for (name, value) in for_all {
        assert_eq!(check_dynamic_config(name, value, false).as_deref(), Ok(value));
    }
    let live = started.with_dynamic(configs(&[("max.connections", "100")]), configs(&for_all));
    assert_eq!((live.cleaner_backoff.as_millis(), live.cleaner_key_bytes), (1, 2));
    assert_eq!(
        (live.max_connection_creation_rate, live.max_connections, live.max_connections_per_ip),
        (Some(3), 100, 90)
    );
    assert_eq!(live.max_connections_by_ip, [("::1".parse().unwrap(), 5), ([10, 0, 0, 1].into(), 0)].into());
    assert_eq!(live.topic(&configs(&[])).producer_id_expiration_ms, 6);
    let back = live.with_dynamic(configs(&[]), configs(&[]));
    assert_eq!((back.max_connections, back.cleaner_backoff.as_millis()), (50, 7));
}

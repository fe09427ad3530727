//! Kafka's rules for the configs of tiered topics.

use tailrace_settings::remote::{BACKUP_ENABLE, COPY_DISABLE, DELETE_ON_DISABLE, STORAGE_ENABLE};

use super::*;
use crate::tiering::BucketPolicy;

const TIERED: (&str, &str) = (STORAGE_ENABLE, "true");

impl Cluster {
    pub(super) fn give_bucket(&mut self, has_one: bool) {
        let bucket = has_one.then_some(BucketPolicy { retention_ms: 1000, retention_bytes: -1 });
        self.submit(Command::SetPolicy(Policy { bucket, ..self.image.policy.clone() })).unwrap();
    }
}

#[test]
fn local_retention_is_within_the_total_and_equal_to_it_while_copying_is_off() {
    let mut cluster = Cluster::of(1);
    cluster.give_bucket(true);
    let paused = (COPY_DISABLE, "true");
    let cases: [(&[_], _); 11] = [
        (&[("cleanup.policy", "compact")], None),
        (&[("local.retention.ms", "1000")], None),
        (&[("local.retention.ms", "1001")], Some("must not exceed retention.ms (1000)")),
        (&[("local.retention.ms", "-1")], Some("must not exceed")),
        (&[("local.retention.ms", "-1"), ("retention.ms", "-1")], None),
        (&[("local.retention.bytes", "5")], None),
        (
            &[("local.retention.bytes", "5"), ("retention.bytes", "4")],
            Some("must not exceed retention.bytes"),
        ),
        (&[paused, ("local.retention.ms", "-2")], None),
        (&[paused, ("local.retention.ms", "1000")], None),
        (&[paused, ("local.retention.ms", "999")], Some("set local.retention.ms to -2")),
        (&[paused, ("local.retention.bytes", "5")], Some("set local.retention.bytes to -2")),
    ];
    for (number, (configs, why)) in cases.into_iter().enumerate() {
        cluster.make(&format!("untiered-{number}"), configs);
        let outcome = cluster.submit(cluster.creation(&format!("t{number}"), &[configs, &[TIERED]].concat()));
        match (outcome, why) {
            (Err(it), Some(why)) => {
                assert!(it.kind == RefusalKind::InvalidConfig && it.message.contains(why), "{it}")
            }
            (outcome, _) => assert_eq!(outcome.is_ok(), why.is_none(), "{configs:?}"),
        }
    }
    cluster.alter(Scope::AllBrokers, "log.retention.ms", Some("10")).unwrap();
    cluster.refuses(cluster.alteration("t0", "local.retention.ms", Some("11")), "retention.ms (10)");
}

#[test]
fn tiering_begins_only_with_a_bucket_and_ends_only_with_leave_to_delete() {
    let mut cluster = Cluster::of(1);
    cluster.refuses(cluster.creation("a", &[(STORAGE_ENABLE, "TRUE")]), "needs a bucket");
    cluster.give_bucket(true);
    cluster.make("a", &[TIERED]);
    cluster.give_bucket(false);
    cluster.submit(cluster.alteration("a", "retention.ms", Some("5"))).unwrap();
    let replacement =
        Command::AlterTopicConfigs { topic: cluster.id_of("a"), changes: [].into(), replace: true };
    for command in [replacement, cluster.alteration("a", STORAGE_ENABLE, Some("false"))] {
        cluster.refuses(command, DELETE_ON_DISABLE);
    }
    cluster.submit(cluster.alteration("a", DELETE_ON_DISABLE, Some("true"))).unwrap();
    cluster.submit(cluster.alteration("a", STORAGE_ENABLE, None)).unwrap();
}

#[test]
fn views_and_internal_topics_are_not_tiered_and_the_latter_are_always_backed_up() {
    let mut cluster = Cluster::of(1);
    cluster.give_bucket(true);
    cluster.make("source", &[]);
    let view = [(views::SOURCE, "source"), (views::FILTER, "key = 'a'"), TIERED];
    cluster.refuses(cluster.creation("view", &view), "view");
    cluster.refuses(cluster.creation(internal::OFFSETS.name, &[TIERED]), "cannot be tiered");
    cluster.refuses(cluster.creation(internal::TIMERS.name, &[(BACKUP_ENABLE, "false")]), "always backed up");
}

#[test]
fn nothing_is_tiered_until_the_upgrade_is_final() {
    let mut cluster = Cluster::default();
    let registration = Registration { newest_format: 4, ..cluster.registration(0, false) };
    cluster.start_as(registration);
    cluster.give_bucket(true);
    cluster.refuses(cluster.creation("a", &[TIERED]), "needs format 5");
}

//! Backups, and clusters that are founded from one.

use k8s_openapi::jiff::SignedDuration;
use tailrace_metadata::Command;
use tailrace_metadata::restore::{RestoreOrder, Saved};
use tailrace_rpc::admin::{BackupReport, BackupState, BadObject};

use super::*;
use crate::bare_keys::LAST_APPLIED;
use crate::cluster::quorum_bootstrap::Order;
use crate::fixtures::BUCKET;
use crate::secrets;

const COPY: &str = "s3://copies/demo";

fn backed_up() -> Value {
    json!({"objectStorage": {"url": BUCKET, "endpoint": "http://s3:9000", "secretName": "keys"}})
}

fn restored(time: &str) -> Value {
    let mut spec = backed_up();
    spec["restore"] = json!({"url": BUCKET, "time": time});
    spec
}

fn copy() -> Value {
    json!({
        "objectStorage": {"url": COPY, "endpoint": "http://s3:9000", "secretName": "keys"},
        "restore": {"url": BUCKET, "endpoint": "", "secretName": "source"},
    })
}

fn report(state: BackupState) -> BackupReport {
    let newest = NOW.as_millisecond();
    BackupReport {
        state,
        url: Some(BUCKET.into()),
        oldest_point_ms: Some(newest - 3_600_000),
        newest_point_ms: Some(newest),
        interval_ms: 10_000,
        ..BackupReport::default()
    }
}

impl World {
    fn set_secret(&mut self, name: &str, variables: &[(&str, &str)]) {
        let files = secrets::files(variables.iter().map(|(name, value)| (*name, value.as_bytes().to_vec())));
        self.observed
            .secrets
            .insert(name.into(), secrets::holding(files, None, name.into(), Default::default()));
    }

    fn set_keys(&mut self, name: &str, key: &str) {
        self.set_secret(name, &[("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", key)]);
    }

    fn container(&mut self) -> Value {
        self.stateful_set()["spec"]["template"]["spec"]["containers"][0].clone()
    }

    fn arguments(&mut self) -> String {
        serde_json::from_value::<Vec<String>>(self.container()["args"].take()).unwrap().join(" ")
    }

    /// Its broker shows the order that its flags give it.
    fn start_blank(&mut self, id: i32) {
        self.start_pod(id);
        let order = self
            .arguments()
            .contains("--restore-from")
            .then(|| RestoreOrder { url: BUCKET.into(), time: None });
        self.observed.identities.insert(BrokerId(id), Ok(Identity { restore: order, ..blank(id) }));
    }

    fn unfounded(spec: Value) -> World {
        let mut world = World::new(spec);
        ["keys", "source"].into_iter().for_each(|name| world.set_keys(name, "secret"));
        world.apply();
        world.cluster.status = Some(world.status());
        (0..3).for_each(|id| world.start_blank(id));
        world
    }

    fn found(&mut self, brokers: Brokers) {
        let plan = self.plan();
        let [Order::Bootstrap(founders)] = &plan.quorum_bootstrap.orders[..] else { panic!("{plan:?}") };
        let founding = Founding::of(ID, founders).unwrap();
        for id in 0..3 {
            let identity = Identity { founding: Some(founding.clone()), ..blank(id) };
            self.observed.identities.insert(BrokerId(id), Ok(identity));
            self.claim(id).cluster_id = Some(ID.into());
        }
        self.brokers = brokers;
        self.look();
    }

    fn serve(&mut self, report: BackupReport) {
        (0..3).for_each(|id| self.pod(id).ready = true);
        self.observed.backup = Some(report);
        self.look();
    }

    fn with_backup() -> World {
        let mut world = World::unfounded(backed_up());
        world.found(Brokers::racked(3));
        world.brokers.give_bucket();
        world.serve(report(BackupState::Current));
        assert_eq!(world.settle(), NOTHING);
        world
    }

    fn pass(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }
}

#[test]
fn the_brokers_get_the_bucket_and_restart_for_new_keys() {
    let mut world = World::with_backup();
    let arguments = world.arguments();
    assert!(
        arguments
            .ends_with("tailrace.remote.url=s3://backups/demo --set tailrace.remote.endpoint=http://s3:9000")
    );
    assert_eq!(world.container()["envFrom"], json!([{"secretRef": {"name": "keys", "optional": true}}]));
    world.expect("BackedUp", "True", "Current", "every 10s");

    // The new keys may be the cure.
    world.observed.backup = Some(report(BackupState::Behind));
    world.set_keys("keys", "rotated");
    assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2"]);
    assert!(!world.stateful_set().to_string().contains("rotated"));
}

#[test]
fn a_mistake_in_the_bucket_or_its_keys_restarts_no_broker() {
    let with = |field: &str, value: &str| {
        let mut spec = backed_up();
        spec["objectStorage"][field] = value.into();
        spec
    };
    for (spec, reason, cause) in [
        (with("url", "file:///data/backup"), "InvalidSpec", "objectStorage.url: a folder would be lost"),
        (with("url", "s3://minio:9000/backups"), "InvalidSpec", "a host goes into the endpoint"),
        (with("endpoint", "minio:9000"), "InvalidSpec", "objectStorage.endpoint: an endpoint is a URL"),
        (restored("yesterday"), "InvalidSpec", "restore.time: \"yesterday\" is not a time"),
        (with("secretName", "absent"), "WaitingForSecret", "no Secret absent"),
        (with("secretName", "misnamed"), "InvalidSecret", "such as AWS_ACCESS_KEY_ID and"),
        (with("secretName", "half"), "InvalidSecret", "such as AWS_ACCESS_KEY_ID and"),
        (with("secretName", "echoed"), "InvalidSecret", "line break at the end of AWS_SECRET_ACCESS_KEY"),
        (with("url", "gs://backups/demo"), "InvalidSecret", "GOOGLE_SERVICE_ACCOUNT_KEY"),
        (
            json!({"config": {"tailrace.remote.url": "file:///b"}}),
            "InvalidConfig",
            "set spec.objectStorage.url",
        ),
        (json!({"config": {"remote.log.storage.system.enable": true}}), "InvalidConfig", "follows from"),
    ] {
        let mut world = World::running(json!({}));
        world.set_keys("keys", "secret");
        world.set_keys("echoed", "secret\n");
        world.set_secret("misnamed", &[("accessKey", "id"), ("secretKey", "secret")]);
        world.set_secret("half", &[("AWS_ACCESS_KEY_ID", "id")]);
        world.edit(spec);
        assert_eq!(world.settle(), NOTHING, "{cause}");
        world.expect("Applied", "False", reason, cause);
    }
}

#[test]
fn kafkas_switch_for_tiering_may_agree_with_the_spec() {
    let (mut world, mut spec) = (World::with_backup(), backed_up());
    spec["config"] = json!({"remote.log.storage.system.enable": true});
    world.edit(spec);
    assert_eq!(world.settle(), NOTHING);
    world.expect("Ready", "True", "Running", "");
    assert!(world.cluster.settings().is_ok());
}

#[test]
fn a_restore_that_was_applied_with_no_value_founds_no_empty_cluster() {
    let mut world = World::new(json!({}));
    world
        .cluster
        .annotations_mut()
        .insert(LAST_APPLIED.into(), json!({"spec": {"restore": null}}).to_string());
    assert!(!world.apply().contains(&"StatefulSet demo".into()));
    world.expect("Ready", "False", "InvalidSpec", "spec.restore: it was applied with no value");
}

#[test]
fn the_bucket_waits_until_the_upgrade_is_finalized() {
    let mut world = World::started(json!({}));
    world.brokers = Brokers::racked_at(3, Some(4));
    (0..3).for_each(|id| world.start_broker(id));
    world.settle();
    world.set_keys("keys", "secret");
    world.edit(backed_up());
    assert_eq!(world.settle(), NOTHING);
    world.expect("BackedUp", "False", "ImageTooOld", "needs format 5");

    world.brokers.old_format = None;
    (0..3).for_each(|id| world.start_broker(id));
    world.expect("Applied", "False", "NotFinalized", "set spec.format to 5");
    world.brokers.submit(&Command::Finalize(5)).unwrap();
    world.look();
    assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2"]);
}

#[test]
fn a_failing_backup_says_why_and_leaves_the_cluster_ready() {
    let failing =
        |state| BackupReport { age_seconds: 90.0, problems: vec!["403 Forbidden".into()], ..report(state) };
    let bad_objects = vec![BadObject { key: "data/7".into(), damage: None, held: Vec::new() }];
    for (report, status, reason, cause) in [
        (Some(failing(BackupState::Starting)), "False", "WaitingForFirstPoint", "403 Forbidden"),
        (Some(failing(BackupState::Behind)), "False", "BackupBehind", "for the bucket: 403 Forbidden"),
        (Some(failing(BackupState::Refused)), "False", "BucketRefused", "a prefix of its own"),
        (
            Some(BackupReport { bad_objects, ..report(BackupState::Current) }),
            "False",
            "BadObjects",
            "data/7 is missing",
        ),
        (None, "Unknown", "NoAnswer", ""),
    ] {
        let mut world = World::with_backup();
        world.observed.backup = report;
        assert_eq!(world.settle(), NOTHING);
        world.expect("BackedUp", status, reason, cause);
        world.expect("Ready", "True", "Running", "");
        assert_eq!(world.status().backup.unwrap().newest_point.is_none(), reason == "BucketRefused");
    }
}

#[test]
fn new_points_rewrite_the_status_once_a_minute_and_a_backup_at_rest_never() {
    let mut world = World::with_backup();
    let before = world.status();
    assert_eq!(before.backup.as_ref().unwrap().oldest_point.as_deref(), Some("2027-01-15T07:00:00Z"));
    world.pass(10);
    world.observed.backup.as_mut().unwrap().newest_point_ms = Some(NOW.as_millisecond() + 9_500);
    assert_eq!(world.status(), before);
    world.pass(50);
    world.settle();
    let after = world.status();
    assert_eq!(after.backup.as_ref().unwrap().newest_point.as_deref(), Some("2027-01-15T08:00:09.5Z"));
    world.pass(3600);
    assert_eq!(world.status(), after);
}

#[test]
fn tiered_topics_keep_their_bucket() {
    for spec in [json!({}), json!({"objectStorage": {"url": COPY, "secretName": "keys"}})] {
        let mut world = World::with_backup();
        let orders = world.brokers.create_tiered("orders");
        world.look();
        world.edit(spec);
        assert_eq!(world.settle(), NOTHING);
        world.expect("Applied", "False", "TieredTopics", "older records of orders");
        world.observed.last_poll = Some(Err("down".into()));
        assert_eq!(world.apply(), NOTHING);

        world.brokers.submit(&Command::DeleteTopic(orders)).unwrap();
        world.look();
        assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2"]);
    }
}

#[test]
fn a_refused_restore_is_told_and_its_correction_reaches_pods_that_were_never_ready() {
    let mut world = World::unfounded(restored("2020-01-01T00:00:00Z"));
    assert!(
        world.arguments().contains("--restore-from s3://backups/demo --restore-time 2020-01-01T00:00:00Z")
    );
    assert!(!world.arguments().contains("tailrace.restore."));
    assert_eq!(world.container()["envFrom"].as_array().unwrap().len(), 1);
    let refused = |world: &World, why: &str| {
        status(&world.cluster, &world.observed, &world.plan(), Some(why.into()), world.now)
    };
    let told = refused(&world, "the oldest point is later (request 1)");
    for type_ in ["Ready", "Restored"] {
        let found = find(&told.conditions, type_).unwrap();
        assert!(found.reason == "RestoreFailed" && found.message.contains("oldest point"), "{found:?}");
    }
    world.cluster.status = Some(told.clone());
    assert_eq!(refused(&world, "the oldest point is later (request 2)"), told);

    for corrected in [restored("2027-01-01T00:00:00Z"), backed_up()] {
        world.edit(corrected);
        for steps in [&["StatefulSet demo"][..], &["Delete 0", "Delete 1", "Delete 2"]] {
            assert_eq!(world.plan().quorum_bootstrap.orders, []);
            assert_eq!(world.apply(), steps);
        }
        (0..3).for_each(|id| world.start_blank(id));
        assert!(matches!(world.plan().quorum_bootstrap.orders[..], [Order::Bootstrap(_)]));
    }
    assert_eq!(world.status().restore_source, None);
}

#[test]
fn a_cluster_that_is_being_restored_gets_only_its_racks_and_new_keys_at_once() {
    let mut spec = restored("2027-01-01T00:00:00Z");
    spec["config"] = json!({"log.retention.ms": 86_400_000});
    spec["allowedNamespaces"] = json!([{"name": "shop", "prefix": "shop."}]);
    let mut world = World::unfounded(spec);
    world.found(Brokers::restoring());
    world.brokers.submit(&Command::SetRack { broker: BrokerId(0), rack: None }).unwrap();
    world.look();
    // It fails at any command that the controller refuses.
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.brokers.image.brokers[&BrokerId(0)].rack.name(), Some("zone-0"));
    for type_ in ["Ready", "Available", "Restored"] {
        world.expect(type_, "False", "WaitingForRestore", BUCKET);
    }
    world.set_keys("keys", "mended");
    assert_eq!(
        [world.apply(), world.apply()].concat(),
        ["StatefulSet demo", "Delete 0", "Delete 1", "Delete 2"]
    );
}

#[test]
fn a_copy_keeps_the_way_to_its_source_until_it_has_everything() {
    let (mut world, mut source) = (World::unfounded(copy()), Brokers::racked(3));
    assert!(world.arguments().ends_with("--set tailrace.restore.endpoint="));
    let keys = json!({"prefix": "RESTORE_", "secretRef": {"name": "source", "optional": true}});
    assert_eq!(world.container()["envFrom"][1], keys);
    source.give_bucket();
    source.create_tiered("orders");
    world.found(Brokers::restoring());
    world.settle();
    world.edit(json!({"objectStorage": copy()["objectStorage"]}));
    world.brokers.restore(&source.image.saved(), false);

    let starting = BackupReport { url: Some(COPY.into()), ..report(BackupState::Starting) };
    for (report, reason, cause, ready) in [
        (
            BackupReport { waiting_partitions: 2, ..starting.clone() },
            "WaitingForRestore",
            "2 partitions",
            "False",
        ),
        (BackupReport { bytes_to_copy: 3 << 20, ..starting.clone() }, "WaitingForCopy", "3 MiB more", "True"),
        (starting.clone(), "WaitingForCopy", "tiered topics: orders", "True"),
    ] {
        world.pass(10);
        world.serve(report);
        assert_eq!(world.settle(), NOTHING);
        world.expect("Restored", "False", reason, cause);
        assert_eq!(world.status().conditions[0].status, ready);
    }
    let current = BackupReport { state: BackupState::Current, ..starting };
    world.brokers.fence(1);
    world.pass(10);
    world.serve(current.clone());
    world.expect("Restored", "False", "WaitingForCopy", "every replica is in sync");
    world.brokers.start(1, Rack::Named("zone-1".into()));
    world.catch_up();

    assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2"]);
    assert!(!world.arguments().contains("restore") && world.container()["envFrom"][1].is_null());
    world.observed.backup = Some(BackupReport { bytes_to_copy: 1, ..current });
    world.expect("Restored", "True", "Restored", "from s3://backups/demo as of 2027-01-15T08:00:00Z");
}

#[test]
fn a_restore_that_stays_in_the_spec_restarts_nothing_and_needs_its_secret_no_longer() {
    let mut world = World::unfounded(copy());
    world.found(Brokers::restoring());
    world.brokers.restore(&Saved::default(), false);
    world.serve(BackupReport { url: Some(COPY.into()), ..report(BackupState::Current) });
    assert_eq!(world.settle(), NOTHING);
    world.expect("Restored", "True", "Restored", "spec.restore can be removed");
    world.observed.secrets.remove("source");
    assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2"]);
}

#[test]
fn a_restore_does_nothing_to_a_cluster_that_exists() {
    let mut world = World::with_backup();
    world.edit(restored("2027-01-01T00:00:00Z"));
    assert_eq!(world.settle(), NOTHING);
    world.expect("Restored", "False", "NotRestored", "acts only at a founding");
    world.expect("Ready", "True", "Running", "");

    (0..3).for_each(|id| world.set_disk(id, None));
    assert_eq!(world.plan().quorum_bootstrap.orders, []);
    world.expect("Ready", "False", "DisksBlank", "with spec.restore");
}

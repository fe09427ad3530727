//! A ConsumerGroup's plan and status.

use kube::core::cel::validate_cel;
use serde_json::{Value, json};
use tailrace_metadata::owners::{Owned, Owner};
use tailrace_metadata::{Command, Scope};
use tailrace_rpc::admin::{GroupReport, GroupReports, PositionReport, Target};
use tailrace_settings::share;

use super::plan::{Observed, plan};
use super::rewind;
use super::status::{BACKLOG_TOO_OLD, events, status};
use crate::conditions::find;
use crate::fixtures::{Brokers, NOW, cluster, resource};
use crate::resources::{Cluster, ConsumerGroup};

fn group(spec: Value) -> ConsumerGroup {
    resource("billing", spec)
}

fn observe<'a>(cluster: &'a Cluster, brokers: &Brokers) -> Observed<'a> {
    Observed {
        cluster: Some(Ok(cluster)),
        last_poll: Some(Ok(brokers.metadata())),
        rivals: Vec::new(),
        exists: None,
        now: NOW,
        unused_id: brokers.unused_id(),
    }
}

fn behind_by(lag_seconds: Option<f64>) -> Option<GroupReports> {
    let position =
        PositionReport { committed: Some(0), lag: Some(7), lag_seconds, ..PositionReport::default() };
    let report = GroupReport { state: "Empty".into(), positions: vec![position], ..GroupReport::default() };
    Some(GroupReports { groups: vec![report], is_complete: true })
}

/// Reconciles until nothing is left to do, and returns the group's configs.
fn settle(billing: &mut ConsumerGroup, cluster: &Cluster, brokers: &mut Brokers) -> Value {
    for _ in 0..3 {
        let planned = plan(billing, &observe(cluster, brokers));
        for (command, _) in planned.iter().flat_map(|plan| &plan.configure) {
            brokers.submit(command).unwrap();
        }
        billing.status = Some(status(billing, &observe(cluster, brokers), planned.map(drop), None));
    }
    json!(brokers.image.configs(&Scope::Group("billing".into())))
}

#[test]
fn a_rewind_is_planned_until_its_id_is_done() {
    let (cluster, brokers) = (cluster(json!({})), Brokers::racked(3));
    let observed = observe(&cluster, &brokers);
    let mut billing = group(json!({"rewind": {"id": "fix-1", "ago": "1h"}}));
    assert_eq!(
        plan(&billing, &observed).unwrap().rewind.unwrap().to,
        Target::Time(NOW.as_millisecond() - 3_600_000)
    );
    billing.status = Some(status(&billing, &observed, Ok(()), None));
    assert_eq!(plan(&billing, &observed).unwrap().rewind, None);
    billing.spec = group(json!({"rewind": {"id": "fix-2", "time": "yesterday"}})).spec;
    assert!(
        plan(&billing, &observed)
            .unwrap_err()
            .message
            .starts_with("spec.rewind: \"yesterday\" is not a time")
    );
}

#[test]
fn a_rewind_names_exactly_one_target() {
    let is_valid = |rewind: Value| validate_cel(&group(json!({"rewind": rewind}))).is_ok();
    let offsets = json!([{"topic": "t", "partition": 0, "offset": 5}]);
    assert!(is_valid(json!({"id": "a", "position": "Latest", "topics": ["t"], "partition": 1})));
    assert!(is_valid(json!({"id": "a", "offsets": offsets})));
    assert!(!is_valid(json!({"id": "a"})));
    assert!(!is_valid(json!({"id": "a", "ago": "1h", "position": "Latest"})));
    assert!(!is_valid(json!({"id": "a", "ago": "1h", "partition": 1})));
    assert!(!is_valid(json!({"id": "a", "offsets": offsets, "topics": ["t"]})));
}

#[test]
fn only_an_allowed_owner_of_a_running_cluster_rewinds_or_learns_of_the_group() {
    let (open, paused, brokers) = (cluster(json!({})), cluster(json!({"paused": true})), Brokers::racked(3));
    let mut billing = group(json!({"cluster": "data/demo", "rewind": {"id": "a", "position": "Latest"}}));
    assert_eq!(plan(&billing, &observe(&paused, &brokers)).unwrap_err().reason, "Paused");
    let elder: ConsumerGroup = resource("accounts", json!({"groupId": "billing"}));
    let contested = Observed { rivals: vec![&elder], ..observe(&open, &brokers) };
    assert_eq!(plan(&billing, &contested).unwrap_err().reason, "Conflict");
    billing.metadata.namespace = Some("shop".into());
    let observed = observe(&open, &brokers);
    let shown = status(&billing, &observed, plan(&billing, &observed).map(drop), behind_by(Some(1.0)));
    assert_eq!((&*shown.conditions[0].reason, shown.lag, shown.rewind_id), ("NotAllowed", None, None));
}

#[test]
fn the_maximum_age_becomes_a_group_config_and_leaves_with_the_field() {
    let (cluster, mut brokers) = (cluster(json!({})), Brokers::racked(3));
    let mut settle = |billing: &mut ConsumerGroup| settle(billing, &cluster, &mut brokers);
    let mut billing = group(json!({"backlog": {"maxAge": "1m30s"}}));
    assert_eq!(settle(&mut billing), json!({"tailrace.backlog.max.age.ms": "90000"}));
    billing.spec.backlog = None;
    assert_eq!(settle(&mut billing), json!({}));
}

#[test]
fn an_old_backlog_is_a_condition_and_an_event() {
    let (cluster, brokers) = (cluster(json!({})), Brokers::racked(3));
    let mut billing = group(json!({"backlog": {"maxAge": "10m"}}));
    let mut step = |seconds| {
        let next = status(&billing, &observe(&cluster, &brokers), Ok(()), behind_by(seconds));
        let events = events(&billing.status.replace(next.clone()).unwrap_or_default(), &next);
        json!([
            find(&next.conditions, BACKLOG_TOO_OLD).unwrap().status,
            next.lag_age,
            events.first().map(|it| &it.reason)
        ])
    };
    assert_eq!(step(Some(599.0)), json!(["False", "9m59s", null]));
    assert_eq!(step(Some(601.0)), json!(["True", "10m1s", "BacklogTooOld"]));
    assert_eq!(step(Some(700.0)), json!(["True", "11m40s", null]));
    assert_eq!(step(Some(0.0)), json!(["False", "0s", "WithinMaxAge"]));
    assert_eq!(step(None), json!(["Unknown", null, null]));
}

#[test]
fn a_refused_rewind_is_not_tried_again_until_the_spec_changes() {
    let (cluster, brokers) = (cluster(json!({})), Brokers::racked(3));
    let (observed, mut billing) =
        (observe(&cluster, &brokers), group(json!({"rewind": {"id": "a", "ago": "1h"}})));
    billing.status =
        Some(status(&billing, &observed, rewind::outcome("a", Err("no such offset".into())).map(drop), None));
    let cut_off = Observed { last_poll: None, ..observe(&cluster, &brokers) };
    billing.status = Some(status(&billing, &cut_off, plan(&billing, &cut_off).map(drop), None));
    assert_eq!(plan(&billing, &observed).unwrap_err().reason, "RewindRefused");
    billing.metadata.generation = Some(2);
    assert!(plan(&billing, &observed).unwrap().rewind.is_some());
}

#[test]
fn a_queue_becomes_group_configs_and_a_topic_that_takes_dead_letters() {
    let (cluster, mut brokers) = (cluster(json!({})), Brokers::racked(3));
    brokers.create("dlq.older", 1, 3);
    for name in ["dlq.billing", "dlq.older"] {
        let mut billing = group(json!({"queue": {
            "startFrom": "Earliest", "maxDeliveries": 10, "backoff": ["1s", "10s", "1m"], "deadLetterTopic": name, "ordering": "Key",
        }}));
        assert_eq!(
            settle(&mut billing, &cluster, &mut brokers),
            json!({
                "share.auto.offset.reset": "earliest",
                "share.delivery.count.limit": "10",
                "tailrace.share.backoff.ms": "1000,10000,60000",
                "errors.deadletterqueue.topic.name": name,
                "errors.deadletterqueue.copy.record.enable": "true",
                "tailrace.share.ordering": "key",
            })
        );
        assert_eq!(
            json!(brokers.image.topic_named(name).unwrap().configs),
            json!({"errors.deadletterqueue.group.enable": "true"})
        );
        billing.spec.queue = None;
        assert_eq!(settle(&mut billing, &cluster, &mut brokers), json!({}));
    }
}

#[test]
fn a_tenant_steers_a_group_that_the_brokers_have_set_up_for_rocketmq() {
    let (cluster, mut brokers) =
        (cluster(json!({"allowedNamespaces": [{"name": "shop", "prefix": "bill"}]})), Brokers::racked(3));
    let topic = brokers.create("dlq.billing", 1, 3);
    let changes = [(share::TAKES_DEAD_LETTERS.into(), Some("true".into()))].into();
    brokers.submit(&Command::AlterTopicConfigs { topic, changes, replace: false }).unwrap();
    let given = [(share::DELIVERY_LIMIT, "17"), (share::DEAD_LETTER_TOPIC, "dlq.billing")];
    let changes = given.map(|(name, value)| (name.into(), Some(value.into()))).into();
    let scope = Scope::Group("billing".into());
    brokers.submit(&Command::AlterConfigs { scope, changes, replace: false }).unwrap();

    let mut billing = group(json!({"cluster": "data/demo", "queue": {"ordering": "Key"}}));
    billing.metadata.namespace = Some("shop".into());
    assert_eq!(
        settle(&mut billing, &cluster, &mut brokers),
        json!({share::DELIVERY_LIMIT: "17", share::DEAD_LETTER_TOPIC: "dlq.billing", share::ORDERING: "key"})
    );
    billing.spec.queue.as_mut().unwrap().dead_letter_topic = Some("dlq.billing".into());
    settle(&mut billing, &cluster, &mut brokers);
    assert_eq!(plan(&billing, &observe(&cluster, &brokers)), Ok(Default::default()));
    assert_eq!(brokers.image.topic_named("dlq.billing").unwrap().id, topic);
}

#[test]
fn a_queue_that_cannot_work_or_reaches_beyond_its_namespace_is_refused() {
    let (cluster, brokers) =
        (cluster(json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop."}]})), Brokers::racked(3));
    let why = |queue: Value| {
        let mut billing = group(json!({"cluster": "data/demo", "groupId": "shop.billing", "queue": queue}));
        billing.metadata.namespace = Some("shop".into());
        plan(&billing, &observe(&cluster, &brokers)).unwrap_err()
    };
    let rewind = json!({"id": "1", "position": "Earliest", "topics": ["shop.a", "payroll"]});
    let mut prying = group(json!({"cluster": "data/demo", "groupId": "shop.billing", "rewind": rewind}));
    prying.metadata.namespace = Some("shop".into());
    assert!(plan(&prying, &observe(&cluster, &brokers)).unwrap_err().message.contains("topic payroll"));
    assert!(why(json!({"backoff": ["2d"]})).message.starts_with("spec.queue.backoff: "));
    assert!(why(json!({"deadLetterTopic": "shop.failed"})).message.contains("must begin with \"dlq.\""));
    assert_eq!(why(json!({"deadLetterTopic": "dlq.bank.failed"})).reason, "NotAllowed");
    assert_eq!(why(json!({"deadLetterTopic": "dlq.shop.failed"})).reason, crate::configs::NOTING);
}

#[test]
fn a_queue_on_another_kind_of_group_is_a_condition() {
    let (cluster, brokers, billing) = (cluster(json!({})), Brokers::racked(3), group(json!({"queue": {}})));
    for (protocol, expected) in [("classic", "True"), ("share", "False")] {
        let groups = vec![GroupReport { protocol: protocol.into(), ..GroupReport::default() }];
        let shown = status(
            &billing,
            &observe(&cluster, &brokers),
            Ok(()),
            Some(GroupReports { groups, is_complete: true }),
        );
        assert_eq!(find(&shown.conditions, "QueueUnused").unwrap().status, expected);
    }
}

#[test]
fn another_namespace_without_a_prefix_has_only_a_group_that_is_new() {
    let (cluster, mut brokers) =
        (cluster(json!({"allowedNamespaces": [{"name": "shop"}]})), Brokers::racked(3));
    brokers.create("dlq.payroll", 1, 3);
    let mut billing = group(json!({"cluster": "data/demo", "rewind": {"id": "1", "position": "Latest"}}));
    billing.metadata.namespace = Some("shop".into());
    for (exists, owns) in [(None, false), (Some(true), false), (Some(false), true), (Some(true), true)] {
        let observed = Observed { exists, ..observe(&cluster, &brokers) };
        let planned = plan(&billing, &observed).map(drop);
        assert_eq!(planned.is_ok(), owns, "{planned:?}");
        billing.status = Some(status(&billing, &observed, planned, None));
    }
    billing.spec = group(json!({"cluster": "data/demo", "queue": {"deadLetterTopic": "dlq.payroll"}})).spec;
    assert!(plan(&billing, &observe(&cluster, &brokers)).unwrap_err().message.contains("did not make it"));
}

#[test]
fn a_resource_that_cannot_have_a_group_does_not_keep_it_from_one_that_can() {
    let allowing = |guest: Value| cluster(json!({"allowedNamespaces": [guest]}));
    let (brokers, billing) = (Brokers::racked(3), group(json!({})));
    let mut elder = group(json!({"cluster": "data/demo"}));
    elder.metadata.namespace = Some("accounts".into());
    let contest = |cluster: &Cluster| {
        let observed = Observed { rivals: vec![&elder], ..observe(cluster, &brokers) };
        plan(&billing, &observed).map(drop).map_err(|condition| condition.reason)
    };
    assert_eq!(contest(&allowing(json!({"name": "accounts"}))), Ok(()));
    assert_eq!(contest(&allowing(json!({"name": "accounts", "prefix": "bill"}))), Err("Conflict"));
}

#[test]
fn an_unrestricted_namespace_finds_its_group_again_by_the_brokers_record() {
    let (cluster, mut brokers) =
        (cluster(json!({"allowedNamespaces": [{"name": "shop", "unrestricted": true}]})), Brokers::racked(3));
    let mut billing = group(json!({"cluster": "data/demo"}));
    billing.metadata.namespace = Some("shop".into());
    for (namespace, is_own) in [("bank", false), ("shop", true)] {
        let owner = Owner { namespace: namespace.into(), ..Owner::default() };
        brokers.submit(&Command::SetOwner(Owned::Group, "billing".into(), Some(owner))).unwrap();
        assert_eq!(
            plan(&billing, &Observed { exists: Some(true), ..observe(&cluster, &brokers) }).is_ok(),
            is_own
        );
    }
}

#[test]
fn a_group_waits_for_a_restore() {
    let (cluster, mut brokers) = (cluster(json!({})), Brokers::restoring());
    let mut billing = group(json!({"backlog": {"maxAge": "1m"}}));
    assert_eq!(settle(&mut billing, &cluster, &mut brokers), json!({}));
    assert_eq!(billing.status.as_ref().unwrap().conditions[0].reason, "WaitingForRestore");
    brokers.restore(&Default::default(), true);
    assert_eq!(settle(&mut billing, &cluster, &mut brokers), json!({"tailrace.backlog.max.age.ms": "60000"}));
}

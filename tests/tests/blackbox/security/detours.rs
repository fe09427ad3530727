//! Views, timers and dead letters show a user no more than the ACLs allow. `table` has what making them needs.

use anyhow::Result;
use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::*;
use serde_json::json;
use tailrace_tests::acl::Operation::*;
use tailrace_tests::acl::{Kind, allow};
use tailrace_tests::share::{Consumer, REJECT};
use tailrace_tests::*;

use super::USER;
use crate::queues::{queue, wait_for_offsets};
use crate::timers::{TARGET, Timer};

#[test]
fn a_view_is_granted_without_its_source_and_gives_no_hold_on_it() -> Result<()> {
    let cluster = Secured::running(1, &[], &[])?;
    let (admin, user) = (cluster.client(), cluster.client_as(SCRAM_256, USER)?);
    cluster.add_user(USER)?;
    admin.create(NewTopic::new("orders", 1))?;
    admin.append(
        "orders",
        0,
        Batch::keyed(batch::now_ms(), [("eu", Some("ours")), ("us", Some("private"))]),
    )?;
    admin.create(NewTopic::view("eu", "orders", "key = 'eu'"))?;
    admin.configure_group("g", &[("share.auto.offset.reset", "earliest")])?;
    admin.set_acls(&[allow(USER, All, Kind::Topic, "eu"), allow(USER, Read, Kind::Group, "g")])?;

    assert_eq!(table_of(user.committed("eu", 0)?), [("eu".into(), "ours".into())].into());
    let delivered = Consumer::join(&user, "g", "member", "eu", 0)?.poll()?;
    assert_eq!(delivered.into_iter().flat_map(|it| it.value).collect::<Vec<_>>(), ["ours"]);
    let mut broker = user.connect()?;
    assert_eq!(refusal(broker.fetch("orders", 0, 0)), TopicAuthorizationFailed);

    let partitions = vec![new!(delete_records_request::DeleteRecordsPartition { offset: 1 })];
    let topic =
        new!(delete_records_request::DeleteRecordsTopic { name: topic_name("eu"), partitions: partitions });
    let trimmed = broker.call(2, &new!(DeleteRecordsRequest { topics: vec![topic], timeout_ms: 20_000 }))?;
    assert_ne!(trimmed.topics[0].partitions[0].error_code, 0);
    assert!(broker.produce("eu", 0, Acks::All, &Batch::of(["forged"])).is_err());
    assert!(user.grow("eu", 2).is_err() && user.set_config("eu", "retention.ms", Some("1")).is_err());
    user.delete("eu")?;
    assert_eq!(refusal(user.create(NewTopic::view("eu", "orders", "key = 'us'"))), TopicAuthorizationFailed);
    assert_eq!(admin.values("orders", 0)?, ["ours", "private"]);

    // Nor does the source's ACL reach its views.
    admin.create(NewTopic::view("eu", "orders", "key = 'eu'"))?;
    admin.set_acls(&[allow(USER, Read, Kind::Topic, "orders")])?;
    assert_eq!(refusal(broker.fetch("eu", 0, 0)), TopicAuthorizationFailed);

    // With no reply to refuse in, the write is dropped.
    broker.send(12, &produce_request("orders", 0, Acks::None, &Batch::of(["forged"])))?;
    broker.wait_closed()?;
    assert_eq!(admin.offset_at("orders", 0, LATEST)?, 2);
    Ok(())
}

#[test]
fn a_tenants_timers_reach_only_its_own_topics_and_it_sees_no_others() -> Result<()> {
    let cluster = Secured::running(1, &[], &[])?;
    let (admin, user) = (cluster.client(), cluster.client_as(SCRAM_256, USER)?);
    cluster.add_user(USER)?;
    admin.set_acls(&[allow(USER, All, Kind::Topic, "billing.").with_resource_pattern_type(acl::PREFIXED)])?;
    admin.create(NewTopic::new("billing.due", 1))?;
    admin.create(NewTopic::new("private", 1).config(TARGET, "billing.due"))?;
    admin.append("private", 0, Timer::batch(&[Timer::new("secret", "").distant()])?)?;

    let create = |target| user.create(NewTopic::new("billing.timers", 1).config(TARGET, target));
    create(" billing.due ")?;
    for target in ["orders", " orders", "billing"] {
        assert_eq!(
            refusal(user.set_config("billing.timers", TARGET, Some(target))),
            TopicAuthorizationFailed
        );
        let padded = NewTopic::new("billing.more", 1).config(&format!(" {TARGET}"), target);
        assert!(user.create(padded).is_err(), "{target:?}");
    }
    user.append(
        "billing.timers",
        0,
        Timer::batch(&[Timer::new("own", "").distant(), Timer::new("k", "due")])?,
    )?;
    wait::until("the delivery", || {
        anyhow::ensure!(user.values("billing.due", 0)? == ["due"]);
        Ok(())
    })?;
    assert_eq!(refusal(user.connect()?.fetch("__tailrace_timers", 0, 0)), TopicAuthorizationFailed);

    let config = cluster.properties(SCRAM_512, USER)?;
    let timers = |topic| format!("timers {topic}--command-config {}", config.display());
    assert_eq!(columns(&rows(&admin, &timers(""))?, &["topic"]), json!([["billing.timers"]]));
    assert_eq!(columns(&rows(&admin, &timers("billing.due --key own "))?, &["key"]), json!([["own"]]));
    assert!(rows(&admin, &timers("billing.due --key secret "))?.is_empty());
    fails(&admin, &timers("private "), 1, "Describe")?;

    admin.set_acls(&[allow(USER, Describe, Kind::Topic, "private")])?;
    let ran = tailrace(&format!("{} -b {}", timers("private "), admin.bootstrap()))?;
    assert!(ran.status == 1 && ran.stderr.contains("Read"), "{}", ran.stderr);
    assert!(ran.stdout.contains("PENDING") && !ran.stdout.contains("secret"), "{}", ran.stdout);
    Ok(())
}

#[test]
fn dead_letters_show_no_record_to_one_who_cannot_read_its_topic() -> Result<()> {
    let cluster = Secured::running(1, &[], &[])?;
    let admin = cluster.client();
    cluster.add_user(USER)?;
    admin.create(NewTopic::new("dlq.jobs", 1).config("errors.deadletterqueue.group.enable", "true"))?;
    let mut consumer = queue(&admin, "jobs", &[("errors.deadletterqueue.topic.name", "dlq.jobs")])?;
    admin.append("jobs", 0, Batch::of(["private"]))?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, REJECT)])?;
    wait_for_offsets(&admin, "jobs", (1, 0))?;

    let config = cluster.properties(SCRAM_512, USER)?;
    let letters = format!("groups dead-letters jobs --command-config {}", config.display());
    let (resend, shown) = (format!("{letters} --resend"), ["offset", "value", "status"]);
    let acls = [(Kind::Group, "jobs"), (Kind::Topic, "dlq.jobs"), (Kind::Topic, "jobs")]
        .map(|(kind, name)| allow(USER, Read, kind, name));
    for missing in &acls {
        admin.set_acls(&acls.iter().filter(|acl| *acl != missing).cloned().collect::<Vec<_>>())?;
        let ran = tailrace(&format!("{resend} -b {}", admin.bootstrap()))?;
        assert!(ran.status == 1 && !ran.stdout.contains("private"), "without {missing:?}");
    }
    admin.set_acls(&acls[..2])?;
    assert_eq!(columns(&rows(&admin, &letters)?, &shown), json!([[0, null, "waiting"]]));
    assert_eq!(consumer.fetch(0)?, []);
    admin.set_acls(&acls)?;
    assert_eq!(rows(&admin, &resend)?[0]["status"], "resent");
    assert_eq!(consumer.poll()?[0].value.as_deref(), Some("private"));
    Ok(())
}

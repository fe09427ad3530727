//! Delayed and half messages.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_rig::batch::now_ms;
use tailrace_rig::rocketmq::proto::RecoverOrphanedTransactionCommand;
use tailrace_rig::rocketmq::{Ask, Code, MessageExt, Session, run};
use tailrace_rig::{NewTopic, wait};
use tailrace_tests::{columns, fails, rows};

use super::*;

const QUICK: [&str; 3] = [
    "tailrace.rocketmq.transaction.timeout.ms=1000",
    "tailrace.rocketmq.transaction.check.interval.ms=1000",
    "tailrace.rocketmq.transaction.check.max=2",
];

fn next_check(session: &mut Session) -> Result<RecoverOrphanedTransactionCommand> {
    run(async { tokio::time::timeout(wait::DEADLINE, session.check()).await? })
}

#[test]
fn a_delayed_message_comes_once_and_not_early_unless_it_is_recalled() -> Result<()> {
    let scene = Scene::new(3, 3, &[])?;
    let (caller, ask) = (&scene.caller(0), join(&scene.caller(1), Ask::new(GROUP, TOPIC))?);
    let next_year = run(caller.send(message("next-year").due_at(now_ms() + 360 * 86_400_000)))?;
    let due = now_ms() + 2000;
    let soon = run(caller.send(message("soon").due_at(due)))?;
    send(&scene.caller(2), [message("soon").due_at(due), message("past").due_at(5)])?;
    let mut all = receive(caller, &ask, 2)?;
    assert!(now_ms() >= due);
    all.sort_by_key(|it| it.text());
    assert_eq!(texts(&all), ["past", "soon"]);
    assert_eq!(all[1].system().delivery_timestamp.map(|it| it.to_millis().0), Some(due));
    assert_refused(caller.recall(TOPIC, &soon.recall_handle), Code::PreconditionFailed, "too late");

    let listed = rows(&scene.client(), &format!("timers {TOPIC}"))?;
    assert_eq!(columns(&listed, &["state", "message_id"]), json!([["pending", "next-year"]]));
    for broker in [1, 2] {
        assert_eq!(run(scene.caller(broker).recall(TOPIC, &next_year.recall_handle))?, "next-year");
    }
    assert_refused(caller.recall(TOPIC, "next-year"), Code::BadRequest, "no recall handle");
    scene.wait_for(0, "/metrics/cluster", "tailrace_timers_pending", &[("topic", TOPIC)], 0.0)?;
    assert_nothing_comes(caller, &ask);
    Ok(())
}

#[test]
fn a_half_message_is_delivered_once_if_committed_and_holds_nothing_back() -> Result<()> {
    let mut scene = Scene::new(3, 1, &[])?;
    let (caller, ask) = (scene.caller(0), join(&scene.caller(0), Ask::new(GROUP, TOPIC))?);
    let sent = run(caller.send_all(["yes", "no", "open"].map(|id| message(id).half()).into()))?;
    send(&caller, [message("yes").half(), message("plain")])?;
    assert_eq!(texts(&receive(&caller, &ask, 1)?), ["plain"]);
    assert_eq!(
        scene.client().values(TOPIC, 0)?,
        ["plain"],
        "nor do Kafka's clients see them, at any isolation level"
    );

    scene.wait_for_voters()?;
    for broker in 0..3 {
        let caller = scene.caller((broker + 1) % 3);
        scene[broker].kill()?;
        run(caller.decide(TOPIC, "yes", &sent[0].transaction_id, true))?;
        run(caller.decide(TOPIC, "no", &sent[1].transaction_id, false))?;
        assert_refused(
            caller.decide(TOPIC, "yes", "yes", false),
            Code::PreconditionFailed,
            "has been committed",
        );
        assert_refused(
            caller.decide(TOPIC, "no", "no", true),
            Code::PreconditionFailed,
            "has been rolled back",
        );
        scene.start()?;
        for topic in [TOPIC, "__tailrace_timers", "__consumer_offsets"] {
            scene.client().wait_for(topic, "all replicas", |it| it.is_whole())?;
        }
    }
    assert_refused(caller.decide(TOPIC, "other", "other", true), Code::InvalidTransactionId, "60 minutes");
    assert_eq!(texts(&receive(&scene.caller(1), &ask, 1)?), ["yes"]);
    assert_eq!(scene.client().values(TOPIC, 0)?, ["plain", "yes"]);
    scene.wait_for(0, "/metrics/cluster", "tailrace_half_messages_undecided", &[("topic", TOPIC)], 1.0)
}

#[test]
fn by_default_another_producer_on_another_broker_is_asked_after_six_seconds() -> Result<()> {
    let scene = Scene::new(3, 1, &[])?;
    scene.client().create(NewTopic::new("shop.orders", 1))?;
    let (survivor, began) = (scene.caller(2), Instant::now());
    let (mut session, _other) =
        (run(survivor.produce(&["shop%orders"]))?, run(scene.caller(1).produce(&[TOPIC]))?);
    let mut half = Message::new("shop%orders", "a", "42").half().tagged("paid");
    half.user_properties.insert("order".into(), "42".into());
    send(&scene.caller(0), [half.clone()])?;
    let check = next_check(&mut session)?;
    assert!(began.elapsed() >= 6 * SECOND);
    let asked = check.message.unwrap();
    assert_eq!(
        (&asked.topic, &asked.user_properties, asked.system().tag()),
        (&half.topic, &half.user_properties, "paid")
    );
    run(survivor.decide("shop%orders", asked.id(), &check.transaction_id, true))?;
    wait::until("its delivery", || {
        ensure!(scene.client().values("shop.orders", 0)? == ["42"]);
        Ok(())
    })
}

#[test]
fn a_message_waits_for_a_producer_and_is_parked_only_after_its_checks() -> Result<()> {
    let mut scene = Scene::new(1, 1, &QUICK)?;
    let (caller, client, labels) = (&scene.caller(0), &scene.client(), &[("topic", TOPIC)]);
    send(caller, ["yes", "no"].map(|id| message(id).half()))?;
    wait::until("a check to be long overdue", || {
        let waited = metrics::values(
            &scene[0].get("/metrics/cluster")?,
            "tailrace_half_messages_unchecked_seconds",
            labels,
        )?;
        ensure!(waited.iter().any(|seconds| *seconds > 3.0));
        Ok(())
    })?;
    assert_eq!(
        columns(&rows(client, "timers")?, &["undecided", "parked", "problem"]),
        json!([[2, 0, "no producer is connected to answer checks"]])
    );

    let mut session = run(caller.produce(&[TOPIC]))?;
    let asked = (0..4).map(|_| Ok(next_check(&mut session)?.transaction_id)).collect::<Result<Vec<_>>>()?;
    assert_eq!(asked, ["yes", "no", "yes", "no"]);
    scene.wait_for(0, "/metrics/cluster", "tailrace_half_messages_parked", labels, 2.0)?;
    scene.wait_for(0, "/metrics", "tailrace_rocketmq_checks_total", &[], 4.0)?;
    scene[0].kill()?;
    scene.start()?;
    let listed = wait::until("the listing", || rows(client, &format!("timers {TOPIC}")))?;
    assert_eq!(columns(&listed, &["state", "message_id"]), json!([["parked", "yes"], ["parked", "no"]]));

    fails(client, &format!("timers {TOPIC} --commit yes"), 1, "--yes")?;
    rows(client, &format!("timers {TOPIC} --commit yes --yes"))?;
    rows(client, &format!("timers {TOPIC} --rollback no --yes"))?;
    fails(
        client,
        &format!("timers {TOPIC} --commit yes,no,other --yes"),
        1,
        "2 of 3 could not be committed",
    )?;
    scene.wait_for(0, "/metrics/cluster", "tailrace_timers_pending", labels, 0.0)?;
    assert_eq!(client.values(TOPIC, 0)?, ["yes"]);
    Ok(())
}

#[test]
fn in_a_schedule_topic_messages_are_timers_like_any_other() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (caller, client) = (&scene.caller(0), scene.client());
    client.create(
        NewTopic::new("later", 2)
            .config("tailrace.schedule.target", TOPIC)
            .config("tailrace.schedule.delay.ms", "3600000"),
    )?;
    let timer =
        |id: &str, key: &str| Message::new("later", id, id.to_owned()).with(|it| it.keys = vec![key.into()]);
    let cancel = Message {
        user_properties: [("tailrace-cancel".into(), "1".into())].into(),
        ..timer("cancel", "paid")
    };
    send(
        caller,
        [
            timer("plain", "paid"),
            timer("delayed", "paid").due_at(now_ms() + 3_600_000),
            timer("half", "open").half(),
        ],
    )?;
    assert_refused(caller.send(cancel.clone().half()), Code::IllegalMessagePropertyKey, "tailrace-cancel");
    send(caller, [cancel, timer("now", "other").due_at(0)])?;
    run(caller.decide("later", "half", "half", true))?;
    scene.wait_for(0, "/metrics/cluster", "tailrace_timers_pending", &[("topic", "later")], 1.0)?;
    assert_eq!(
        columns(&rows(&client, "timers later")?, &["state", "message_id"]),
        json!([["pending", "half"]])
    );
    assert_eq!(client.values(TOPIC, 0)?, ["now"]);
    Ok(())
}

#[test]
fn deleting_a_topic_warns_of_its_half_messages() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let distant = message("later").due_at(tailrace_rig::batch::now_ms() + 3_600_000);
    send(&scene.caller(0), [message("a").half(), message("b").half(), distant])?;
    let warning = tailrace_tests::warnings(&scene.client(), &format!("topics delete {TOPIC}"))?;
    assert!(warning.contains("1 pending timer and 2 undecided half messages"), "{warning}");
    Ok(())
}

//! Receiving, settling, order and filters.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tailrace_rig::rocketmq::proto::retry_policy::Strategy;
use tailrace_rig::rocketmq::proto::settings::PubSub;
use tailrace_rig::rocketmq::proto::telemetry_command::Command;
use tailrace_rig::rocketmq::proto::{FilterType, Message};
use tailrace_rig::rocketmq::{Ask, Code, MessageExt, run};
use tailrace_rig::wait;
use tailrace_tests::{columns, rows};

use super::*;

const MISSED: &str = "tailrace_consumergroup_missed_records_total";

#[test]
fn any_broker_takes_any_call_and_a_handle_outlasts_its_connection_and_its_leader() -> Result<()> {
    let mut scene = Scene::new(3, 6, &[])?;
    let ask = join(&scene.caller(1), Ask::new(GROUP, TOPIC))?;
    let ids = Vec::from_iter((10..40).map(|number| number.to_string()));
    send(&scene.caller(0), ids.iter().map(|id| message(id).with(|it| it.keys = vec![id.clone()])))?;
    let all = receive(&scene.caller(1), &ask, 30)?;
    assert_eq!(texts(&all), ids);
    assert!(all.iter().all(|it| it.system().delivery_attempt == Some(1)));
    assert!((0..6).all(|partition| all.iter().any(|it| it.system().queue_id == partition)));

    scene.wait_for_voters()?;
    scene[1].kill()?;
    run(scene.caller(2).acknowledge(&ask, &all[1..]))?;
    assert_nothing_comes(&scene.caller(0), &ask);
    run(scene.caller(0).postpone(&ask, &all[0], Duration::ZERO))?;
    let again = receive(&scene.caller(2), &ask, 1)?;
    assert_eq!((texts(&again), again[0].system().delivery_attempt), (texts(&all[..1]), Some(2)));
    run(scene.caller(0).acknowledge(&ask, &again))?;
    scene.wait_for(0, "/metrics/cluster", "kafka_consumergroup_lag", &[("consumergroup", GROUP)], 0.0)
}

#[test]
fn each_message_wakes_one_long_poll_wherever_that_waits() -> Result<()> {
    let scene = Scene::new(3, 3, &[])?;
    let ask = &Ask { messages: 1, wait: 50 * SECOND, ..join(&scene.caller(0), Ask::new(GROUP, TOPIC))? };
    let began = Instant::now();
    let all = thread::scope(|scope| {
        let polls = [0, 0, 1, 1, 2, 2]
            .map(|broker| scene.caller(broker))
            .map(|it| scope.spawn(move || run(it.receive(ask))));
        scene.wait_for(
            0,
            "/metrics/cluster",
            "kafka_consumergroup_members",
            &[("consumergroup", GROUP)],
            7.0,
        )?;
        (0..6).try_for_each(|number| send(&scene.caller(1), [message(&number.to_string())]))?;
        polls.into_iter().map(|poll| poll.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(texts(&all.concat()), ["0", "1", "2", "3", "4", "5"]);
    assert!(began.elapsed() < ask.wait, "they did not wait for their time to run out");
    Ok(())
}

#[test]
fn a_forged_or_stale_handle_does_nothing() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let caller = &scene.caller(0);
    let [ask, other] = [GROUP, "audit"].map(|group| join(caller, Ask::new(group, TOPIC)).unwrap());
    send(caller, ["a", "b"].map(message))?;
    let (mine, theirs) = (receive(caller, &ask, 2)?, receive(caller, &other, 2)?);
    let with_handle = |handle: &str| [mine[0].clone().with(|it| it.receipt_handle = Some(handle.into()))];
    let flipped = (0..mine[0].handle().len()).map(|at| {
        let mut handle = mine[0].handle().to_owned();
        handle.replace_range(at..=at, if &handle[at..=at] == "1" { "0" } else { "1" });
        handle
    });
    for handle in flipped.chain(["", "é", theirs[0].handle()].map(String::from)) {
        assert_refused(
            caller.acknowledge(&ask, &with_handle(&handle)),
            Code::InvalidReceiptHandle,
            "no receipt handle",
        );
    }
    let renewed = run(caller.postpone(&ask, &mine[0], 600 * SECOND))?;
    assert_refused(caller.acknowledge(&ask, &mine[..1]), Code::InvalidReceiptHandle, "stale");
    // It is not refused, for clients would repeat it for ever. The message stays as it is, as the last lines show.
    run(caller.give_up(&ask, &mine[0]))?;
    assert_refused(caller.postpone(&ask, &mine[0], SECOND), Code::InvalidReceiptHandle, "stale");
    assert_refused(caller.acknowledge(&ask, &mine), Code::MultipleResults, "");
    scene.wait_for(0, "/metrics/cluster", "kafka_consumergroup_lag", &[("consumergroup", GROUP)], 1.0)?;
    run(caller.acknowledge(&ask, &[renewed]))?;
    scene.wait_for(0, "/metrics/cluster", "kafka_consumergroup_lag", &[("consumergroup", GROUP)], 0.0)
}

#[test]
fn invisibility_runs_out_unless_a_live_push_consumer_holds_the_message() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    scene.client().configure_group("pushed", &[("share.record.lock.duration.ms", "15000")])?;
    let (caller, successor) = (&scene.caller(0), &scene.caller(0));
    let simple = join(caller, Ask { invisible: Some(18 * SECOND), ..Ask::new(GROUP, TOPIC) })?;
    let pushed = Ask { invisible: None, ..Ask::new("pushed", TOPIC) };
    let session = run(caller.subscribe(&pushed))?;
    send(caller, [message("a")])?;
    let (began, first) =
        (Instant::now(), receive(caller, &pushed, 1).and_then(|_| receive(caller, &simple, 1))?);
    let second = receive(caller, &simple, 1)?;
    assert!(began.elapsed() >= 18 * SECOND);
    assert_eq!(second[0].system().delivery_attempt, Some(2));
    assert_refused(caller.acknowledge(&simple, &first), Code::InvalidReceiptHandle, "stale");
    assert_nothing_comes(successor, &pushed);
    drop(session);
    assert_eq!(receive(successor, &pushed, 1)?[0].system().delivery_attempt, Some(2));
    Ok(())
}

#[test]
fn a_new_group_has_rocketmqs_schedule_and_its_failures_become_dead_letters() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (caller, client, ask) =
        (&scene.caller(0), scene.client(), Ask { invisible: None, ..Ask::new(GROUP, TOPIC) });
    let mut session = run(caller.subscribe(&ask))?;
    let policy = session.settings.backoff_policy.clone().unwrap();
    let Some(Strategy::CustomizedBackoff(pauses)) = policy.strategy else { panic!("{policy:?}") };
    let seconds = Vec::from_iter(pauses.next.iter().map(|pause| pause.seconds));
    assert_eq!((policy.max_attempts, &seconds[..4], seconds.len()), (17, &[1, 5, 10, 30][..], 18));

    client.configure_group(GROUP, &[("share.delivery.count.limit", "3")])?;
    let Command::Settings(newer) = run(session.next())? else { panic!("not settings") };
    assert_eq!(newer.backoff_policy.unwrap().max_attempts, 3);
    let letters = join(caller, Ask::new("undertakers", &format!("%DLQ%{GROUP}")))?;
    send(caller, [message("a").tagged("paid")])?;
    for attempt in 1..=3 {
        let failed = receive(caller, &ask, 1)?.remove(0);
        assert_eq!(failed.system().delivery_attempt, Some(attempt));
        run(caller.postpone(&ask, &failed, if attempt < 3 { SECOND / 10 } else { 3600 * SECOND }))?;
    }
    let letter = receive(caller, &letters, 1)?.remove(0);
    assert_eq!((letter.id(), letter.system().tag(), &*letter.text()), ("a", "paid", "a"));
    assert_eq!(letter.system().dead_letter_queue.as_ref().unwrap().topic, TOPIC);
    assert_eq!(client.values(&format!("dlq.{GROUP}"), 0)?, ["a"]);

    let listed = rows(&client, &format!("groups dead-letters {GROUP}"))?;
    assert_eq!(columns(&listed, &["offset", "status"]), serde_json::json!([[0, "waiting"]]));
    rows(&client, &format!("groups dead-letters {GROUP} --resend"))?;
    let resent = receive(caller, &ask, 1)?.remove(0);
    assert_eq!((resent.id(), resent.system().delivery_attempt), ("a", Some(1)));
    run(caller.give_up(&ask, &resent))?;
    assert_eq!(texts(&receive(caller, &letters, 1)?), ["a"]);
    Ok(())
}

#[test]
fn in_an_ordered_group_a_message_waits_only_for_its_own_message_group() -> Result<()> {
    let scene = Scene::new(3, 3, &[])?;
    scene.client().configure_group(GROUP, &[("tailrace.share.ordering", "key")])?;
    let (caller, ask) = (&scene.caller(0), Ask::new(GROUP, TOPIC));
    let session = run(caller.subscribe(&ask))?;
    let Some(PubSub::Subscription(told)) = &session.settings.pub_sub else {
        panic!("{:?}", session.settings)
    };
    assert_eq!((told.fifo, run(caller.assignments(&ask))?.len()), (Some(true), 3));
    for (turn, id) in ["a1", "b1", "a2", "b2", "b3"].into_iter().enumerate() {
        send(&scene.caller(turn as i32 % 3), [message(id).grouped(&id[..1])])?;
    }
    let mut first = receive(caller, &ask, 2)?;
    first.sort_by_key(Message::text);
    assert_eq!((texts(&first), first[0].system().message_group()), (vec!["a1".into(), "b1".into()], "a"));
    let mut last = first.split_off(1);
    for expected in ["b2", "b3"] {
        run(caller.acknowledge(&ask, &last))?;
        last = receive(&scene.caller(1), &ask, 1)?;
        assert_eq!(texts(&last), [expected]);
    }
    assert_nothing_comes(caller, &ask);
    run(caller.give_up(&ask, &first[0]))?;
    assert_eq!(texts(&receive(caller, &ask, 1)?), ["a2"]);
    Ok(())
}

#[test]
fn filters_run_in_the_broker_and_what_they_pass_over_is_no_lag() -> Result<()> {
    let scene = Scene::new(1, 2, &[])?;
    let caller = &scene.caller(0);
    let by_tag = join(caller, Ask::new("tags", TOPIC).by(FilterType::Tag, "paid || void"))?;
    let by_sql = join(
        caller,
        Ask::new("sql", TOPIC).by(FilterType::Sql, "TAGS <> 'void' AND amount BETWEEN 10 AND 20"),
    )?;
    let order = |id: &str, tag, amount: &str| Message {
        user_properties: [("amount".into(), amount.into())].into(),
        ..message(id).tagged(tag)
    };
    (0..5).try_for_each(|round| {
        send(caller, (0..1000).map(|number| order(&format!("{round}-{number}"), "new", "5")))
    })?;
    send(
        caller,
        [order("a", "paid", "15"), order("b", "void", "15"), order("c", "new", "20"), message("d")],
    )?;
    for (ask, expected) in [(by_tag, ["a", "b"]), (by_sql, ["a", "c"])] {
        let taken = receive(caller, &ask, 2)?;
        assert_eq!(texts(&taken), expected);
        run(caller.acknowledge(&ask, &taken))?;
        assert_nothing_comes(caller, &ask);
        scene.wait_for(
            0,
            "/metrics/cluster",
            "kafka_consumergroup_lag",
            &[("consumergroup", &ask.group)],
            0.0,
        )?;
    }
    assert_eq!(metrics::values(&scene[0].get("/metrics/cluster")?, MISSED, &[])?.iter().sum::<f64>(), 0.0);
    Ok(())
}

#[test]
fn a_second_filter_is_refused_and_what_it_would_have_taken_is_counted() -> Result<()> {
    let scene = Scene::new(3, 3, &[])?;
    let (old, new) = (&scene.caller(0), &scene.caller(1));
    let [paid, void] = ["paid", "void"].map(|tag| Ask::new(GROUP, TOPIC).by(FilterType::Tag, tag));
    let session = run(old.subscribe(&paid))?;
    assert_refused(new.receive(&void), Code::IllegalFilterExpression, "another filter");
    scene.wait_for(1, "/metrics", "tailrace_rocketmq_filter_conflicts_total", &[], 1.0)?;
    send(old, ["void", "new", "paid"].map(|tag| message(tag).tagged(tag).grouped("one")))?;
    assert_eq!(texts(&receive(old, &paid, 1)?), ["paid"]);
    scene.wait_for(2, "/metrics/cluster", MISSED, &[("consumergroup", GROUP)], 1.0)?;

    run(old.leave(&paid))?;
    drop(session);
    send(old, [message("later").tagged("void")])?;
    wait::until("the new filter to take over", || {
        let taken = texts(&run(new.receive(&void))?);
        ensure!(taken == ["later"], "{taken:?}");
        Ok(())
    })
}

#[test]
fn a_topic_that_is_created_under_a_waiting_consumer_is_read_from_its_start() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (caller, client) = (&scene.caller(0), scene.client());
    let ask = join(caller, Ask::new(GROUP, TOPIC))?;
    let _session = run(caller.subscribe(&ask))?;
    // Whether the first receive comes before the member's next heartbeat, or after.
    for waits in [false, true] {
        client.delete(TOPIC)?;
        client.create(NewTopic::new(TOPIC, 2))?;
        send(caller, ["a", "b", "c"].map(|id| message(id).grouped(id)))?;
        if waits {
            let labels = [("consumergroup", GROUP)];
            scene.wait_for(0, "/metrics/cluster", "kafka_consumergroup_lag", &labels, 3.0)?;
        }
        assert_eq!(texts(&receive(caller, &ask, 3)?), ["a", "b", "c"]);
    }
    Ok(())
}

#[test]
fn a_new_group_begins_when_its_consumer_starts_however_long_joining_takes() -> Result<()> {
    let mut scene =
        Scene::new(3, 1, &["offsets.topic.num.partitions=1", "offsets.topic.replication.factor=1"])?;
    scene.wait_for_voters()?;
    join(&scene.caller(0), Ask::new("other", TOPIC))?;
    let coordinator = scene.client().partitions("__consumer_offsets")?[0].leader;
    let (caller, ask) = (&scene.caller((coordinator + 1) % 3), Ask::new(GROUP, TOPIC));
    send(caller, [message("before")])?;
    scene[coordinator].terminate()?;
    let _session = run(caller.subscribe(&ask))?;
    send(caller, [message("after")])?;
    scene.start()?;
    assert_eq!(texts(&receive(caller, &ask, 1)?), ["after"]);
    Ok(())
}

#[test]
fn a_new_group_begins_when_a_running_consumer_asks_for_the_route() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (producer, consumer) = (&scene.caller(0), &scene.caller(0));
    send(producer, [message("before")])?;
    run(consumer.route(TOPIC))?;
    assert_refused(consumer.route("late"), Code::TopicNotFound, "late");
    scene.client().create(NewTopic::new("late", 1))?;
    // A group begins to the millisecond.
    std::thread::sleep(Duration::from_millis(5));
    for topic in [TOPIC, "late"] {
        send(producer, [Message::new(topic, "after", "after")])?;
        // As clients do to refresh it.
        run(consumer.route(topic))?;
        assert_eq!(texts(&receive(consumer, &Ask::new(GROUP, topic), 1)?), ["after"]);
    }
    Ok(())
}

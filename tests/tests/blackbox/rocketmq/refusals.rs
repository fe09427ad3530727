//! Bad input, and the limits.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::Result;
use tailrace_rig::batch::now_ms;
use tailrace_rig::rocketmq::proto::{Encoding, FilterType, Message};
use tailrace_rig::rocketmq::{Ask, Caller, Code, MessageExt, code_of, run};
use tailrace_rig::{NewTopic, wait};

use super::*;

#[test]
fn a_bad_message_is_refused_with_its_whole_batch_and_its_cause() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (caller, client) = (&scene.caller(0), scene.client());
    client.create(NewTopic::new("table", 1).config("cleanup.policy", "compact"))?;
    client.create(NewTopic::new("large", 1).config("max.message.bytes", "5000000"))?;
    let sized = |topic, bytes| Message::new(topic, "a", vec![b'x'; bytes]);
    let with_property = |name: &str, bytes| Message {
        user_properties: [(name.into(), "x".repeat(bytes))].into(),
        ..message("a")
    };
    for (bad, code, cause) in [
        (sized("missing", 1), Code::TopicNotFound, "missing does not exist"),
        (sized("no such", 1), Code::IllegalTopic, "cannot be a topic's name"),
        (sized("__consumer_offsets", 1), Code::IllegalTopic, "internal"),
        (sized("table", 1), Code::IllegalMessageKey, "compacted"),
        (sized("table", 1).half(), Code::IllegalMessageKey, "compacted"),
        (sized(TOPIC, 0), Code::MessageBodyEmpty, "empty"),
        (sized(TOPIC, 2 << 20), Code::MessageBodyTooLarge, "raise its max.message.bytes"),
        (sized(TOPIC, 2 << 20).due_at(0), Code::MessageBodyTooLarge, "raise its max.message.bytes"),
        (sized("large", (4 << 20) + 1), Code::MessageBodyTooLarge, "4194304"),
        (sized("large", 6 << 20), Code::PayloadTooLarge, "may have"),
        (message("a b"), Code::IllegalMessageId, "message id"),
        (message("a").tagged("a|b"), Code::IllegalMessageTag, "'|'"),
        (message("a").grouped(" "), Code::IllegalMessageGroup, "blank"),
        (message("a").due_at(now_ms() + 4000 * 86_400_000), Code::IllegalDeliveryTime, "days ahead"),
        (
            message("a").with(|it| it.body_encoding = Encoding::Gzip.into()),
            Code::MessageCorrupted,
            "not gzip",
        ),
        (message("a").with(|it| it.priority = Some(1)), Code::Unsupported, "priority"),
        (with_property("TAGS", 1), Code::IllegalMessagePropertyKey, "system property"),
        (with_property("note", 20_000), Code::MessagePropertiesTooLarge, "may have"),
    ] {
        wait::until("the internal topic", || client.coordinator(GROUP))?;
        let good = Message { topic: bad.topic.clone(), ..message("good").grouped("key") };
        assert_refused(caller.send_all(vec![good, bad]), code, cause);
    }
    assert_refused(caller.send_all(vec![]), Code::MessageCorrupted, "no message");
    assert_refused(
        caller.send_all(vec![message("a"), sized("large", 1)]),
        Code::MessageCorrupted,
        "one topic",
    );
    assert_refused(caller.send_all(vec![message("a"); 1025]), Code::PayloadTooLarge, "1024");
    assert_refused(
        Caller { client_id: String::new(), ..caller.clone() }.send(message("a")),
        Code::ClientIdRequired,
        "x-mq-client-id",
    );
    assert_refused(caller.route("missing"), Code::TopicNotFound, "create it");
    assert!([TOPIC, "table", "large"].iter().all(|topic| client.values(topic, 0).unwrap().is_empty()));
    scene.wait_for(
        0,
        "/metrics",
        "tailrace_rocketmq_request_errors_total",
        &[("error", "TOPIC_NOT_FOUND")],
        2.0,
    )?;

    let ask = join(caller, Ask::new(GROUP, "large"))?;
    send(caller, [sized("large", 4 << 20)])?;
    send(caller, [sized("large", 4 << 20).due_at(0)])?;
    assert!(receive(caller, &ask, 2)?.iter().all(|it| it.body.len() == 4 << 20));
    Ok(())
}

#[test]
fn a_bad_receive_is_refused_with_its_cause() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (caller, ask) = (&scene.caller(0), || Ask::new(GROUP, TOPIC));
    let mut taken = tailrace_tests::Group::find(&scene.client(), "classic", TOPIC)?;
    taken.commit(&tailrace_tests::Membership::outsider(), 0, 0)?;
    for (bad, code, cause) in [
        (Ask::new(GROUP, "missing"), Code::TopicNotFound, "does not exist"),
        (Ask::new("", TOPIC), Code::IllegalConsumerGroup, "no consumer group"),
        (Ask::new("a b", TOPIC), Code::IllegalConsumerGroup, "cannot be"),
        (Ask::new("classic", TOPIC), Code::IllegalConsumerGroup, "group"),
        (Ask { invisible: Some(9 * SECOND), ..ask() }, Code::IllegalInvisibleTime, "10 s"),
        (Ask { invisible: Some(13 * 3600 * SECOND), ..ask() }, Code::IllegalInvisibleTime, "12 hours"),
        (Ask { messages: 0, ..ask() }, Code::BadRequest, "at least one"),
        (ask().by(FilterType::Sql, "amount >"), Code::IllegalFilterExpression, ""),
        (ask().by(FilterType::Sql, &"(".repeat(100_000)), Code::IllegalFilterExpression, ""),
        (ask().by(FilterType::Tag, &"a".repeat(200_000)), Code::PayloadTooLarge, "may have"),
    ] {
        assert_refused(caller.receive(&bad), code, cause);
    }
    Ok(())
}

#[test]
fn a_request_that_cannot_be_decoded_is_refused_with_its_cause() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let caller = scene.caller(0);
    for method in ["QueryRoute", "EndTransaction", "ReceiveMessage", "AckMessage"] {
        assert_refused(caller.call_with_a_number(method), Code::BadRequest, "invalid wire type");
    }
    assert_refused(
        caller.decide(TOPIC, "a", &"a".repeat(129), true),
        Code::InvalidTransactionId,
        "128 bytes",
    );
    assert_refused(caller.call_with_a_number("PullMessage"), Code::NotImplemented, "does not serve");
    send(&caller, [message("a")])
}

/// Has all under way at once, and returns their outcomes in order.
fn at_once<T: Send + 'static>(calls: impl Iterator<Item: Future<Output = T> + Send + 'static>) -> Vec<T> {
    let tasks = run(async { Vec::from_iter(calls.map(tokio::spawn)) });
    tasks.into_iter().map(|task| run(task).unwrap()).collect()
}

#[test]
fn calls_that_share_a_batch_get_their_own_answers() -> Result<()> {
    const COUNT: usize = 200;
    let scene = Scene::new(3, 1, &[])?;
    let (caller, client) = (&scene.caller(0), scene.client());
    let ask = join(caller, Ask::new(GROUP, TOPIC))?;
    let sending = |message| {
        let caller = caller.clone();
        async move { caller.send(message).await }
    };
    let sent = at_once((0..COUNT).map(|at| sending(message(&at.to_string()))));
    let stored = client.values(TOPIC, 0)?;
    for (at, entry) in sent.into_iter().enumerate() {
        assert_eq!(stored[entry?.offset as usize], at.to_string());
    }
    assert!(stored.len() == COUNT && client.batches(TOPIC, 0)?.len() < COUNT);

    let twice = receive(caller, &ask, COUNT)?.into_iter().flat_map(|it| [it.clone(), it]);
    let acknowledged = at_once(twice.map(|message| {
        let (caller, ask) = (caller.clone(), ask.clone());
        async move { code_of(&caller.acknowledge(&ask, &[message]).await) }
    }));
    let expected = [None, Some(Code::InvalidReceiptHandle)];
    assert!(
        acknowledged.chunks(2).all(|pair| expected.iter().all(|it| pair.contains(it))),
        "{acknowledged:?}"
    );

    client.create(NewTopic::new("later", 1).config("tailrace.schedule.target", TOPIC))?;
    let timer = |at: usize| Message {
        user_properties: (at.is_multiple_of(10))
            .then(|| ("tailrace-cancle".into(), "1".into()))
            .into_iter()
            .collect(),
        ..Message::new("later", &at.to_string(), "timer")
    };
    let refused = at_once((0..COUNT).map(|at| sending(timer(at)))).into_iter().map(|it| it.is_err());
    assert!(refused.eq((0..COUNT).map(|at| at.is_multiple_of(10))));
    Ok(())
}

#[test]
fn other_protocols_are_turned_away_with_a_line_in_the_log() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let mut remoting = TcpStream::connect(&scene[0].ports.rocketmq)?;
    remoting.write_all(&[0, 0, 0, 90])?;
    assert_eq!(remoting.read(&mut [0])?, 0);
    wait::until("the warning", || {
        ensure!(std::fs::read_to_string(&scene[0].log)?.contains("not for RocketMQ 4's"));
        Ok(())
    })
}

#[test]
fn one_clients_long_polls_are_bounded_and_leave_room_for_the_others() -> Result<()> {
    let mut scene = Scene(TestCluster::plan(1, &[])?);
    scene[0].flags.push(format!("--memory-bytes={}", 64 << 20));
    scene.use_rocketmq();
    scene.start()?;
    scene.client().create(NewTopic::new(TOPIC, 1))?;
    let greedy = scene.caller(0);
    let ask =
        Ask { wait: 60 * SECOND, ..join(&greedy, Ask::new("greedy", TOPIC).by(FilterType::Tag, "none"))? };
    let mut polls = tokio::task::JoinSet::new();
    let refused = run(async {
        for (caller, ask) in std::iter::repeat_n((greedy, ask), 1000) {
            polls.spawn(async move { caller.receive(&ask).await });
        }
        polls.join_next().await.unwrap()
    })?;
    assert_eq!(code_of(&refused), Some(Code::TooManyRequests), "{refused:?}");
    let other = &scene.caller(0);
    let ask = join(other, Ask::new(GROUP, TOPIC))?;
    send(other, [message("a")])?;
    run(other.acknowledge(&ask, &receive(other, &ask, 1)?))
}

#[test]
fn new_groups_leave_room_for_the_configs_that_people_set() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster[0].flags.push(format!("--memory-bytes={}", 64 << 20));
    cluster.use_rocketmq();
    cluster.start()?;
    cluster.client().create(NewTopic::new(TOPIC, 1))?;
    let caller = &Caller::new(&cluster[0].ports.rocketmq);
    let ask = |index: usize| Ask { wait: Duration::ZERO, ..Ask::new(&format!("{index:0>240}"), TOPIC) };
    let refused =
        (0..200).find(|index| code_of(&run(caller.receive(&ask(*index)))) == Some(Code::TooManyRequests));
    let ask = ask(refused.expect("a refusal"));
    assert_refused(caller.receive(&ask), Code::TooManyRequests, "no room for a new one");
    tailrace_tests::rows(
        &cluster.client(),
        &format!("groups configure {} share.delivery.count.limit=3", ask.group),
    )?;
    join(caller, ask).map(drop)
}

#[test]
fn kafkas_port_names_the_right_one_in_the_log() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    assert!(run(Caller::new(&scene[0].ports.kafka).route(TOPIC)).is_err());
    wait::until("the cause", || {
        ensure!(std::fs::read_to_string(&scene[0].log)?.contains("RocketMQ's need --rocketmq-listen"));
        Ok(())
    })
}

//! What Kafka's clients and the commands make of RocketMQ's messages and groups, and the reverse.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use tailrace_rig::registry::{Health, Registry, framed};
use tailrace_rig::rocketmq::proto::{FilterType, Message};
use tailrace_rig::rocketmq::{Ask, Code, MessageExt, code_of, run};
use tailrace_rig::{Batch, NewTopic, share, wait};
use tailrace_tests::{columns, rows, tailrace_reading};

use super::*;

#[test]
fn each_kind_of_client_reads_what_the_other_wrote() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (caller, client) = (&scene.caller(0), scene.client());
    client.create(NewTopic::new("shop.orders", 1))?;
    let ask = join(caller, Ask::new("shop%billing", "shop%orders"))?;
    let keyed = |id: &str| {
        Message::new("shop%orders", id, "body")
            .tagged("paid")
            .with(|it| it.keys = vec!["k1".into(), "k2".into()])
    };
    let mut first = keyed("A");
    first.user_properties.insert("region".into(), "eu".into());
    send(caller, [first.clone(), keyed("B").grouped("customer")])?;
    let read = rows(&client, "consume shop.orders")?;
    assert_eq!(columns(&read, &["key", "value"]), json!([["k1", "body"], ["customer", "body"]]));
    let headers = columns(read[0]["headers"].as_array().unwrap(), &["key", "value"]);
    assert_eq!(headers, json!([["tag", "paid"], ["keys", "k1 k2"], ["message-id", "A"], ["region", "eu"]]));

    let produce = format!(
        "produce shop.orders -b {} --key kafka --header tag=void --header region=us",
        client.bootstrap()
    );
    assert_eq!(tailrace_reading(&produce, b"from Kafka\n")?.status, 0);
    client.append("shop.orders", 0, Batch::keyed(tailrace_rig::batch::now_ms(), [("gone", None)]))?;
    let all = receive(caller, &ask, 4)?;
    assert_eq!(
        (&all[0].topic, &all[0].user_properties, &all[0].system().keys),
        (&first.topic, &first.user_properties, &first.system().keys)
    );
    let own = all[2].system();
    assert_eq!(
        (&*all[2].text(), own.tag(), own.message_group(), &*all[2].user_properties["region"]),
        ("from Kafka", "void", "kafka", "us")
    );
    assert_eq!((all[3].body.len(), all[3].system().queue_offset), (0, Some(3)));
    assert!(!own.message_id.is_empty() && own.message_id != all[3].id());
    assert_eq!(columns(&rows(&client, "groups")?, &["group", "lag"]), json!([["shop.billing", 4]]));
    Ok(())
}

#[test]
fn a_group_is_a_share_group_that_is_shared_and_rewound_and_may_read_a_view() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let (caller, client) = (&scene.caller(0), scene.client());
    client.create(NewTopic::view("paid", TOPIC, "headers.tag = 'paid'"))?;
    send(caller, [message("before").tagged("paid")])?;
    let (ask, of_view) = (join(caller, Ask::new(GROUP, TOPIC))?, join(caller, Ask::new("viewers", "paid"))?);
    send(caller, [message("a"), message("b").tagged("paid")])?;
    let mine = receive(caller, &Ask { messages: 1, ..ask.clone() }, 1)?;
    let mut theirs = share::Consumer::join(&client, GROUP, "kafka", TOPIC, 0)?;
    let taken = theirs.poll()?;
    assert_eq!((texts(&mine), taken[0].value.as_deref(), taken.len()), (vec!["a".into()], Some("b"), 1));
    theirs.settle_all(&taken, share::ACCEPT)?;
    run(caller.acknowledge(&ask, &mine))?;
    assert_refused(
        caller.receive(&ask.clone().by(FilterType::Tag, "paid")),
        Code::IllegalFilterExpression,
        "kafka",
    );
    assert_eq!(texts(&receive(caller, &of_view, 1)?), ["b"]);
    assert_refused(caller.send(Message::new("paid", "c", "c")), Code::IllegalTopic, "view");

    rows(&client, &format!("groups rewind {GROUP} --to-earliest"))?;
    assert_eq!(texts(&receive(caller, &ask, 3)?), ["a", "b", "before"]);
    Ok(())
}

#[test]
fn a_quota_slows_a_client_and_refuses_only_what_could_not_wait() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let caller = &Caller { timeout: 3 * SECOND, ..scene.caller(0) };
    let ask = join(caller, Ask::new(GROUP, TOPIC))?;
    for rate in ["producer_byte_rate", "consumer_byte_rate"] {
        scene
            .client()
            .connect()?
            .call(1, &crate::throttling::set_quota(Some(&caller.client_id), rate, Some(100_000.0)))?;
    }
    let (large, began) =
        (|id: usize, bytes| Message::new(TOPIC, &id.to_string(), vec![b'x'; bytes]), Instant::now());
    (0..7).try_for_each(|id| send(caller, [large(id, 50_000)]))?;
    assert!(began.elapsed() >= 2 * SECOND);
    let began = Instant::now();
    receive(caller, &ask, 7)?;
    assert!(began.elapsed() >= SECOND);

    send(caller, [large(7, 900_000)])?;
    let refused = run(caller.send(large(8, 1)));
    assert_eq!(code_of(&refused), Some(Code::TooManyRequests), "{refused:?}");
    send(&scene.caller(0), [large(9, 1)])?;
    assert_eq!(wait::until("the log's end", || scene.client().values(TOPIC, 0))?.len(), 9);
    Ok(())
}

#[test]
fn receives_side_by_side_get_no_more_than_the_quota() -> Result<()> {
    const RATE: usize = 10_000;
    let scene = Scene::new(1, 1, &[])?;
    let caller = &scene.caller(0);
    let ask = &Ask { wait: 2 * SECOND, ..join(caller, Ask::new(GROUP, TOPIC))? };
    send(caller, (0..100).map(|id| Message::new(TOPIC, &id.to_string(), vec![b'x'; RATE])))?;
    let quota =
        crate::throttling::set_quota(Some(&caller.client_id), "consumer_byte_rate", Some(RATE as f64));
    scene.client().connect()?.call(1, &quota)?;
    let began = Instant::now();
    let received = std::thread::scope(|scope| {
        let polls = Vec::from_iter((0..50).map(|_| scope.spawn(|| run(caller.receive(ask)))));
        polls.into_iter().map(|poll| Ok(poll.join().unwrap()?.len())).sum::<Result<usize>>()
    })?;
    // A second's burst, a second's overdraft, and a reply beyond that for each thread of the broker.
    let allowed = began.elapsed().as_secs() as usize + 3 + std::thread::available_parallelism()?.get();
    assert!((1..=allowed).contains(&received), "{received} of {allowed}");
    Ok(())
}

#[test]
fn a_long_poll_on_a_view_waits_for_a_schema_and_ends_when_it_comes() -> Result<()> {
    let registry = Registry::default();
    let served = registry.on_loopback(None)?;
    let scene = Scene::new(1, 1, &[&format!("tailrace.schema.registry.url=http://{}", served.address)])?;
    let (caller, client) = (&scene.caller(0), scene.client());
    client.create(NewTopic::view("sevens", TOPIC, "value = 7"))?;
    let (ask, id) =
        (join(caller, Ask::new(GROUP, "sevens"))?, registry.register("n", json!({"schema": r#""int""#})));
    registry.set_health(Health::Away);
    client.append(TOPIC, 0, Batch::of([framed(id, &[2]), framed(id, &[14])]))?;
    assert_nothing_comes(caller, &ask);
    registry.set_health(Health::Slow(SECOND));
    let messages = run(caller.receive(&Ask { wait: 30 * SECOND, ..ask }))?;
    assert_eq!(Vec::from_iter(messages.iter().map(|it| it.body.to_vec())), [framed(id, &[14])]);
    Ok(())
}

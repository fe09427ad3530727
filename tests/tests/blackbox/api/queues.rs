//! Dead letters, timers and half messages.

use tailrace_rig::rocketmq::proto::Message;
use tailrace_rig::rocketmq::{Caller, MessageExt, run};
use tailrace_tests::share::{ACCEPT, REJECT, RELEASE};

use super::*;
use crate::queues::{queue, shown};

#[test]
fn a_records_fate_follows_it_through_a_queue_and_back_from_its_dead_letter() -> Result<()> {
    let cluster = running(3, &["offsets.topic.num.partitions=3"])?;
    let (client, [a, b, c]) = (cluster.client(), [0, 1, 2].map(|id| cluster[id].api()));
    let mut consumer = queue(&client, "jobs", &[("tailrace.share.backoff.ms", "600000")])?;
    let keys = ["done", "retried", "bad", "worse", "worst", "held"];
    client.append("jobs", 0, Batch::keyed(batch::now_ms(), keys.map(|key| (key, Some(key)))))?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, ACCEPT), (1, 1, RELEASE), (2, 4, REJECT)])?;
    let wait_for_fate = |offset, fate| {
        wait_for_each(&b, &format!("topics/jobs/partitions/0/records/{offset}/groups"), "fate", json!([fate]))
    };
    [(0, "read"), (1, "retrying"), (2, "given-up"), (5, "in-flight")]
        .into_iter()
        .try_for_each(|(offset, fate)| wait_for_fate(offset, fate))?;

    let letters = "groups/jobs/dead-letters";
    wait_for_each(&a, &format!("{letters}?limit=2"), "value", json!(["bad", "worse", "worst"]))?;
    assert_eq!(each(&c, &format!("{letters}?key=worse"), "cause")?, json!(["rejected"]));
    let ids = each(&a, letters, "id")?;
    for api in [&b, &c] {
        assert_eq!(
            api.call(&format!("POST {letters}/resend"), json!({"ids": [ids[0]]}))?["items"][0]["status"],
            "resent"
        );
    }
    a.call(&format!("POST {letters}/discard"), json!({"ids": [ids[1], ids[2]]}))?;
    assert_eq!(shown(&consumer.poll()?), [(2, 1)]);
    wait_for_fate(3, "discarded")?;
    assert_eq!(each(&a, letters, "id")?, json!([]));
    assert_eq!(each(&a, &format!("{letters}?all=true&offset=4"), "status")?, json!(["discarded"]));
    a.refuses(&format!("POST {letters}/resend"), json!({"ids": ["nonsense"]}), 422, "ids[0]")
}

#[test]
fn timers_are_listed_and_cancelled_and_half_messages_decided() -> Result<()> {
    let cluster = running(3, &[])?;
    let (client, api) = (cluster.client(), cluster[1].api());
    client.create(NewTopic::new("orders", 1))?;
    api.call("POST topics", json!({"name": "later", "configs": {"tailrace.schedule.target": "orders", "tailrace.schedule.delay.ms": 3_600_000}}))?;
    for key in ["a", "b"] {
        api.call("POST topics/later/records", json!({"records": [{"key": key, "value": "due"}]}))?;
    }
    let message = |id: &str| Message::new("orders", id, id.to_owned());
    let held = vec![
        message("yes").half(),
        message("no").half(),
        message("delayed").due_at(batch::now_ms() + 86_400_000),
    ];
    held.into_iter().try_for_each(|it| run(Caller::new(&cluster[0].ports.rocketmq).send(it)).map(drop))?;
    let timers = "topics/orders/timers?limit=2";
    wait_for_each(&api, timers, "state", json!(["undecided", "undecided", "pending", "pending", "pending"]))?;
    assert_eq!(each(&api, "timers", "topic")?, json!(["later", "orders"]));

    api.call("POST topics/later/timers/cancel", json!({"key": "a"}))?;
    api.call("POST topics/orders/timers/cancel", json!({"message_id": "delayed"}))?;
    api.refuses("POST topics/orders/timers/cancel", json!({"key": "b"}), 422, "not a schedule topic")?;
    let decided =
        api.call("POST topics/orders/half-messages/commit", json!({"message_ids": ["yes", "unknown"]}))?;
    assert!(decided["items"][0]["error"].is_null() && decided["items"][1]["error"].is_string(), "{decided}");
    api.call("POST topics/orders/half-messages/rollback", json!({"message_ids": ["no"]}))?;
    wait_for_each(&api, timers, "key", json!(["b"]))?;
    wait_for_each(&api, "topics/orders/records", "value", json!(["yes"]))?;
    assert_eq!(each(&api, "topics/orders/records?message_id=yes", "value")?, json!(["yes"]));
    Ok(())
}

#[test]
fn cancelling_each_page_of_timers_skips_none() -> Result<()> {
    let cluster = running(1, &[])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(
        NewTopic::new("later", 1)
            .config("tailrace.schedule.target", "orders")
            .config("tailrace.schedule.delay.ms", "3600000"),
    )?;
    let keys = Vec::from_iter((10..19).map(|number| format!("k{number}")));
    api.call(
        "POST topics/later/records",
        json!({"records": Value::from_iter(keys.iter().map(|key| json!({"key": key, "value": ""})))}),
    )?;
    wait_for_each(&api, "topics/later/timers?limit=2", "key", json!(keys))?;
    let mut cursor = String::new();
    for (left, expected) in [6, 3, 0].into_iter().zip(keys.chunks(3)) {
        let page = api.get(&format!("topics/later/timers?limit=3&cursor={cursor}"))?;
        assert_eq!(Value::from_iter(items(&page["items"]).map(|it| it["key"].clone())), json!(expected));
        expected
            .iter()
            .try_for_each(|key| api.call("POST topics/later/timers/cancel", json!({"key": key})).map(drop))?;
        wait_for_each(&api, "topics/later/timers", "key", json!(keys[9 - left..]))?;
        cursor = page["next"].as_str().unwrap_or_default().into();
    }
    Ok(())
}

//! Dead letters, and sending them back.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::share::*;
use tailrace_tests::*;

use super::{queue, shown, wait_for_offsets};
use crate::missed::wait_for_missed;

const TOPIC: &str = "errors.deadletterqueue.topic.name";
const COPY: (&str, &str) = ("errors.deadletterqueue.copy.record.enable", "true");
const OPT_IN: &str = "errors.deadletterqueue.group.enable";

#[test]
fn a_record_and_its_key_are_held_until_its_whole_copy_is_committed() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    let mut consumer =
        queue(&client, "jobs", &[(TOPIC, "dlq.jobs"), COPY, ("tailrace.share.ordering", "key")])?;
    let produce = format!(
        "produce jobs -b {} --key-separator = --header trace=7 --header __dlq.errors.offset=forged",
        client.bootstrap()
    );
    ensure!(tailrace_reading(&produce, b"k=bad\nk=good\n")?.status == 0);
    assert_eq!(shown(&consumer.poll()?), [(0, 1)]);
    consumer.settle(&[(0, 0, REJECT)])?;
    // It would be too small for any letter.
    client.create(NewTopic::new("dlq.jobs", 2).config("max.message.bytes", "100"))?;
    let count =
        |name| metrics::values(&cluster[0].get("/metrics/cluster")?, name, &[("consumergroup", "jobs")]);
    assert_eq!(
        (consumer.fetch(700)?, count("tailrace_queue_awaiting_dead_letter_records")?),
        (vec![], vec![1.0])
    );

    client.set_config("dlq.jobs", OPT_IN, Some("true"))?;
    assert_eq!(shown(&consumer.poll()?), [(1, 1)]);
    let id = tailrace_types::TopicId(consumer.session.topic.as_u128()).to_string();
    let headers = [
        ("trace", "7"),
        ("__dlq.errors.topic", "jobs"),
        ("__dlq.errors.partition", "0"),
        ("__dlq.errors.offset", "0"),
        ("__dlq.errors.group", "jobs"),
        ("__dlq.errors.delivery.count", "1"),
        ("__dlq.errors.message", "Offset rejected by client."),
        ("__dlq.errors.topic.id", &id),
    ];
    let headers = headers.map(|(key, value)| json!({"key": key, "value": value}));
    let letters = rows(&client, "consume dlq.jobs")?;
    assert_eq!(
        columns(&letters, &["partition", "key", "value", "headers"]),
        json!([[0, "k", "bad", headers]])
    );
    assert_eq!(
        [count("tailrace_queue_dead_letters_total")?, count("tailrace_queue_in_flight_records")?],
        [[1.0]; 2]
    );
    Ok(())
}

#[test]
fn without_a_copy_a_letter_names_its_record_in_a_topic_made_for_it() -> Result<()> {
    let cluster = TestCluster::running(1, &["errors.deadletterqueue.auto.create.topics.enable=true"])?;
    let client = cluster.client();
    let mut consumer = queue(&client, "jobs", &[(TOPIC, "dlq.jobs"), ("share.delivery.count.limit", "2")])?;
    client.append("jobs", 0, Batch::of(["private"]))?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, RELEASE)])?;
    consumer.poll()?;
    drop(consumer);
    wait_for_offsets(&client, "jobs", (1, 0))?;
    let letters =
        columns(&rows(&client, "groups dead-letters jobs")?, &["offset", "deliveries", "cause", "has_copy"]);
    assert_eq!(letters, json!([[0, 2, "Offset delivery count exceeded the threshold.", false]]));
    assert_eq!(columns(&rows(&client, "consume dlq.jobs")?, &["value"]), json!([[null]]));

    client.delete("jobs")?;
    client.create(NewTopic::new("jobs", 1))?;
    client.append("jobs", 0, Batch::of(["a stranger"]))?;
    assert_eq!(rows(&client, "groups dead-letters jobs --resend")?[0]["status"], "gone");
    Ok(())
}

fn letters(client: &Client, group: &str, flags: &str) -> Result<Value> {
    Ok(columns(
        &rows(client, format!("groups dead-letters {group} {flags}").trim_end())?,
        &["value", "status"],
    ))
}

/// A queue that has rejected all its records. Each key is its record's value too.
fn rejected(client: &Client, name: &str, has_topic: bool, keys: &[&str]) -> Result<Consumer> {
    let topic = format!("dlq.{name}");
    if has_topic {
        client.create(NewTopic::new(&topic, 1).config(OPT_IN, "true"))?;
    }
    let mut consumer = queue(client, name, &[(TOPIC, &*topic), COPY][..if has_topic { 2 } else { 0 }])?;
    client.append(name, 0, Batch::keyed(batch::now_ms(), keys.iter().map(|key| (*key, Some(*key)))))?;
    let all = consumer.poll()?;
    consumer.settle_all(&all, REJECT)?;
    wait_for_offsets(client, name, (keys.len() as i64, 0))?;
    Ok(consumer)
}

/// Accepts until the queue is empty, and tells what came.
fn drain(client: &Client, consumer: &mut Consumer) -> Result<Vec<String>> {
    let mut values = Vec::new();
    wait::until("the queue to run empty", || {
        let delivered = consumer.fetch(100)?;
        if !delivered.is_empty() {
            consumer.settle_all(&delivered, ACCEPT)?;
        }
        values.extend(delivered.into_iter().map(|it| it.value.unwrap_or_default()));
        ensure!(client.queue_offsets(&consumer.session.group)?[0].1 == 0);
        Ok(())
    })?;
    values.sort();
    Ok(values)
}

#[test]
fn each_letter_is_resent_or_discarded_once_with_a_dead_letter_topic_or_without() -> Result<()> {
    let client = shared()?;
    for (name, has_topic) in [("settled-written", true), ("settled-unwritten", false)] {
        let mut consumer = rejected(&client, name, has_topic, &["a", "b", "c", "d", "e", "f"])?;
        let letters = |flags| letters(&client, name, flags);
        assert_eq!(letters("--resend --offset 1")?, json!([["b", "resent"]]));
        assert_eq!(letters("--discard --key c")?, json!([["c", "discarded"]]));
        assert_eq!(letters("--resend --filter value>'d' -n 1")?, json!([["e", "resent"]]));
        assert_eq!(drain(&client, &mut consumer)?, ["b", "e"]);
        assert_eq!(letters("")?, json!([["a", "waiting"], ["d", "waiting"], ["f", "waiting"]]));

        rows(&client, &format!("groups rewind {name} --to-offset 5"))?;
        assert_eq!(drain(&client, &mut consumer)?, ["f"]);
        assert_eq!(letters("--resend")?, json!([["a", "resent"], ["d", "resent"]]));
        assert_eq!(shown(&consumer.poll()?), [(0, 1), (3, 1)]);
        consumer.settle(&[(0, 0, ACCEPT), (3, 3, REJECT)])?;
        wait_for_offsets(&client, name, (6, 0))?;
        assert_eq!(letters("--resend")?, json!([["d", "resent"]]));
        assert_eq!((drain(&client, &mut consumer)?, letters("--resend")?), (vec!["d".into()], json!([])));

        let statuses = columns(&rows(&client, &format!("groups dead-letters {name} --all"))?, &["status"]);
        assert_eq!(
            statuses,
            json!([["resent"], ["resent"], ["discarded"], ["resent"], ["resent"], ["resent"]])
        );
        assert_eq!(letters("--all --key c --resend")?, json!([["c", "resent"]]));
        assert_eq!(
            (drain(&client, &mut consumer)?, client.offset_at(name, 0, LATEST)?),
            (vec!["c".into()], 6)
        );
    }
    fails(&client, "groups dead-letters nobody", 1, "does not exist")?;
    fails(&client, "groups dead-letters nobody --filter region=1", 2, "expected key")?;
    fails(&client, "groups dead-letters nobody --resend --discard", 2, "cannot be used with")
}

#[test]
fn a_gone_letter_is_resent_from_its_copy_to_its_own_group_alone() -> Result<()> {
    let (client, name) = (shared()?, "copied");
    let mut consumer = rejected(&client, name, true, &["a", "b", "c"])?;
    client.delete_records(name, 0, 2)?;
    assert_eq!(letters(&client, name, "")?, json!([["a", "gone"], ["b", "gone"], ["c", "waiting"]]));
    assert_eq!(letters(&client, name, "--resend --key a")?, json!([["a", "resent"]]));
    let copy = consumer.poll()?;
    assert_eq!(copy, [Delivered { offset: 0, delivery: 1, key: "a".into(), value: Some("a".into()) }]);

    // Its next letter holds the copy too.
    consumer.settle_all(&copy, REJECT)?;
    wait_for_offsets(&client, name, (3, 0))?;
    client.delete_records("dlq.copied", 0, 1)?;
    assert_eq!(
        letters(&client, name, "--resend")?,
        json!([["a", "resent"], ["b", "resent"], ["c", "resent"]])
    );
    assert_eq!(drain(&client, &mut consumer)?, ["a", "b", "c"]);
    assert_eq!((letters(&client, name, "--resend")?, client.offset_at(name, 0, LATEST)?), (json!([]), 3));
    Ok(())
}

#[test]
fn a_gone_letter_without_a_copy_is_never_marked_as_sent() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let (client, name) = (cluster.client(), "jobs");
    let mut consumer = rejected(&client, name, false, &["a", "b"])?;
    client.delete_records(name, 0, 1)?;
    assert_eq!(letters(&client, name, "--resend -n 1")?, json!([[null, "gone"], ["b", "resent"]]));
    assert_eq!(
        (drain(&client, &mut consumer)?, letters(&client, name, "")?),
        (vec!["b".into()], json!([[null, "gone"]]))
    );
    wait_for_missed(&cluster[0], name, "given_up", 1.0)?;
    assert_eq!(letters(&client, name, "--discard")?, json!([[null, "discarded"]]));
    assert_eq!(letters(&client, name, "")?, json!([]));
    wait_for_missed(&cluster[0], name, "given_up", 1.0)
}

#[test]
fn a_letter_is_missed_when_its_copy_follows_its_record() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    drop(rejected(&client, "jobs", true, &["a", "b"])?);
    client.delete_records("jobs", 0, 2)?;
    wait_for_missed(&cluster[0], "jobs", "given_up", 0.0)?;
    client.delete_records("dlq.jobs", 0, 1)?;
    wait_for_missed(&cluster[0], "jobs", "given_up", 1.0)?;
    assert_eq!(letters(&client, "jobs", "--resend")?, json!([[null, "gone"], ["b", "resent"]]));
    Ok(())
}

#[test]
fn a_mistyped_topic_is_named_and_letters_are_written_after_a_restart_without_a_fetch() -> Result<()> {
    let mut cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    let mut consumer = queue(&client, "jobs", &[COPY])?;
    let configured = tailrace(&format!("groups configure jobs {TOPIC}=dlq.jbos -b {}", client.bootstrap()))?;
    assert!(configured.status == 0 && configured.stderr.contains("dlq.jbos does not exist"));
    client.append("jobs", 0, Batch::of(["bad"]))?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, REJECT)])?;
    let cause = json!({"kind": "dead-letters-blocked", "why": "topic dlq.jbos does not exist"});
    assert_eq!(rows(&client, "lag jobs")?[0]["cause"], cause);

    cluster[0].kill()?;
    cluster.start()?;
    client.create(NewTopic::new("dlq.jbos", 1).config(OPT_IN, "true"))?;
    wait_for_offsets(&client, "jobs", (1, 0))?;
    assert_eq!(letters(&client, "jobs", "")?, json!([["bad", "waiting"]]));
    Ok(())
}

#[test]
fn deleting_a_topic_with_waiting_letters_warns_and_their_records_outlast_the_copies() -> Result<()> {
    let (client, name) = (shared()?, "warned");
    let mut consumer = rejected(&client, name, true, &["a", "b"])?;
    let delete = |topic: &str| warnings(&client, &format!("topics delete {topic}"));
    assert!(delete("dlq.warned")?.contains("of 2 waiting dead letters, of group \"warned\""));
    wait::until("the resend", || {
        ensure!(letters(&client, name, "--resend --key a")? == json!([["a", "resent"]]));
        Ok(())
    })?;
    assert_eq!(drain(&client, &mut consumer)?, ["a"]);
    assert!(delete(name)?.contains("of 1 waiting dead letters"));
    Ok(())
}

#[test]
fn a_choice_that_matches_nothing_or_too_much_says_so() -> Result<()> {
    let (client, name) = (shared()?, "chosen");
    let mut consumer = rejected(&client, name, false, &["a", "b"])?;
    let warning = |flags: &str| warnings(&client, &format!("groups dead-letters {name} {flags}"));
    assert!(warning("--resend --key z")?.contains("matches no letter"));
    assert!(warning("--filter value.total=1")?.contains("leaving out 2 letters"));

    client.create(NewTopic::new("chosen-too", 1))?;
    client.append("chosen-too", 0, Batch::of(["c"]))?;
    let mut other = Consumer::join(&client, name, "second", "chosen-too", 0)?;
    let all = other.poll()?;
    other.settle_all(&all, REJECT)?;
    fails(&client, "groups dead-letters chosen --discard --offset 0", 1, "--topic and --partition")?;
    assert_eq!(letters(&client, name, "--resend --offset 0 --topic chosen")?, json!([["a", "resent"]]));
    assert_eq!(shown(&consumer.poll()?), [(0, 1)]);
    Ok(())
}

//! Making, changing and deleting schedule topics and their targets.

use anyhow::Result;
use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use kafka_protocol::messages::DeleteTopicsRequest;
use tailrace_tests::*;

use super::schedule::TIMERS;
use super::{DELAY, Schedule, Scheduler, TARGET, Timer, assert_refused};

#[test]
fn chains_loops_and_targets_that_are_not_plain_are_refused_at_creation_and_later() -> Result<()> {
    let client = shared()?;
    let Schedule { topic, target, .. } = &Schedule::new(&client, "linked")?;
    let waiting = Schedule::without_target(&client, NewTopic::new("linked-early", 1))?;
    let (plain, source, view, new) = ("linked-plain", "linked-source", "linked-view", "linked-new");
    client.create(NewTopic::new(plain, 1)).and_then(|_| client.create(NewTopic::new(source, 1)))?;
    client.create(NewTopic::view(view, source, "key = 'a'"))?;
    let create = |name, target: &str| client.create(NewTopic::new(name, 1).config(TARGET, target));
    let aim = |name: &str, target: &str| client.set_config(name, TARGET, Some(target));
    for (target, cause) in [
        (&**topic, "is a schedule topic"),
        (view, "is a view"),
        (TIMERS, "is an internal topic"),
        ("__consumer_offsets", "is an internal topic"),
        ("a/b", "must name a topic"),
        ("", "must name a topic"),
    ] {
        assert_refused(create(new, target), InvalidConfig, cause);
        assert_refused(aim(plain, target), InvalidConfig, cause);
        assert_refused(aim(&waiting.topic, target), InvalidConfig, cause);
    }
    let scheduled = || NewTopic::new(new, 1).config(TARGET, target);
    let make = |topic| client.create(topic).map(drop);
    for (outcome, cause) in [
        (create(new, new).map(drop), "the topic itself"),
        (aim(topic, topic), "the topic itself"),
        (aim(target, topic), "is the target of"),
        (aim(target, plain), "is the target of"),
        (create(&waiting.target, plain).map(drop), "is the target of"),
        (make(NewTopic::view(&waiting.target, source, "key = 'a'")), "is the target of"),
        (make(NewTopic::view(new, topic, "key = 'a'")), "cannot be a source"),
        (aim(source, plain), "is the source of the view"),
        (aim(view, plain), "view"),
        (make(scheduled().config("cleanup.policy", "compact")), "cannot be compacted"),
        (client.set_config(topic, "cleanup.policy", Some("compact,delete")), "cannot be compacted"),
        (client.set_config(topic, TARGET, None), "cannot be removed"),
        (client.set_config(plain, DELAY, Some("1000")), "needs tailrace.schedule.target"),
        (make(scheduled().config(DELAY, "-1")), DELAY),
        (make(scheduled().config(DELAY, "63158400001")), DELAY),
    ] {
        assert_refused(outcome, InvalidConfig, cause);
    }
    assert_eq!(client.config(topic, TARGET)?, *target);
    make(scheduled().config(DELAY, "63158400000"))
}

#[test]
fn a_topic_becomes_a_schedule_topic_only_while_it_is_empty() -> Result<()> {
    let (client, topic, target) = (shared()?, "converted", "converted-due");
    client.create(NewTopic::new(topic, 3)).and_then(|_| client.create(NewTopic::new(target, 1)))?;
    // This producer is older than the change.
    let scheduler = Scheduler::new(&client, topic, &[("enable.idempotence", "true")])?;
    scheduler.write([Timer::new("k", "no timer").via(2)])?;
    assert_refused(client.set_config(topic, TARGET, Some(target)), InvalidRequest, "has records");

    client.delete_records(topic, 2, 1)?;
    let schedule = Schedule { client: client.clone(), topic: topic.into(), target: target.into() };
    schedule.configure(topic, TARGET, target)?;
    scheduler.write([Timer::new("k", "a timer").via(2)])?;
    schedule.wait_for_counts([0, 1, 0])?;
    assert_eq!(schedule.values()?, ["a timer"]);
    Ok(())
}

#[test]
fn pending_records_go_to_a_new_target() -> Result<()> {
    let client = shared()?;
    let first = Schedule::new(&client, "redirected")?;
    let second =
        Schedule { target: "redirected-second".into(), topic: first.topic.clone(), client: client.clone() };
    first.write([Timer::new("k", "before"), Timer::new("k", "distant").distant()])?;
    first.wait_for_counts([1, 1, 0])?;
    first.configure(&first.topic, TARGET, "redirected-typo")?;
    first.write([Timer::new("k", "between")])?;
    second.create_target(2, &[])?;
    first.configure(&first.topic, TARGET, &second.target)?;
    first.wait_for_counts([1, 2, 0])?;
    assert_eq!([first.values()?, second.values()?], [["before"], ["between"]]);

    first.configure(&first.topic, TARGET, &first.target)?;
    first.write([Timer::new("k", "back")])?;
    first.wait_for_counts([1, 3, 0])?;
    assert_eq!(first.values()?, ["before", "back"]);
    client.delete(&second.target)
}

#[test]
fn a_target_is_deleted_only_once_nothing_is_pending_or_with_its_schedule_topics() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "doomed-timers")?;
    let (topic, target, other) = (&*schedule.topic, &*schedule.target, "doomed-timers-too");
    schedule.write([Timer::new("k", "").distant(), Timer::new("now", "first")])?;
    schedule.wait_for_counts([1, 1, 0])?;
    assert_refused(client.delete(target), InvalidRequest, "doomed-timers, which has pending timers (1)");
    schedule.write([Timer::cancel("k")])?;
    client.delete(target)?;

    // A new topic of the name is the target.
    schedule.write([Timer::new("k", "").distant(), Timer::new("now", "second")])?;
    schedule.create_target(1, &[])?;
    schedule.wait_for_counts([1, 2, 1])?;
    assert_eq!(schedule.values()?, ["second"]);

    client.create(NewTopic::new(other, 1).config(TARGET, target))?;
    Scheduler::new(&client, other, &[])?.write([Timer::new("k", "").distant()])?;
    let delete = |names: &[&str]| {
        let topic_names = names.iter().map(|name| topic_name(name)).collect();
        let request = new!(DeleteTopicsRequest { topic_names: topic_names, timeout_ms: 20_000 });
        let mut answers = client.connect()?.call(5, &request)?.responses;
        answers.sort_by_key(|it| names.iter().position(|name| it.name == Some(topic_name(name))));
        anyhow::Ok(Vec::from_iter(answers.iter().map(|it| it.error_code)))
    };
    assert_eq!(delete(&[target, other])?, [InvalidRequest.code(), 0]);
    assert_eq!(delete(&[target, topic])?, [0, 0]);
    Ok(())
}

#[test]
fn deleting_a_schedule_topic_drops_its_timers() -> Result<()> {
    let client = shared()?;
    let create = || Schedule::without_target(&client, NewTopic::new("dropped-timers", 1));
    create()?.write([Timer::new("k", "old"), Timer::new("k", "old").distant()])?;
    client.delete("dropped-timers")?;
    let schedule = create()?;
    schedule.create_target(1, &[])?;
    schedule.write([Timer::new("k", "new")])?;
    schedule.wait_for_counts([0, 1, 0])?;
    assert_eq!(schedule.values()?, ["new"]);
    Ok(())
}

//! Scripts of single calls, for what the official clients hide, or refuse themselves.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tailrace_tests::batch::now_ms;
use tailrace_tests::rocketmq::proto::retry_policy::Strategy;
use tailrace_tests::rocketmq::proto::settings::PubSub;
use tailrace_tests::rocketmq::proto::{self, Encoding, FilterType, Message, MessageType, Settings};
use tailrace_tests::rocketmq::{Ask, Caller, Code, MessageExt, code_of, run};
use tailrace_tests::wait;

use super::stage::{Needs, Stage};
use super::{Notes, Script, told};

const SECOND: Duration = Duration::from_secs(1);
const DAY_MS: i64 = 86_400_000;

type Play = fn(&Stage, &mut Notes) -> Result<()>;

pub fn scripts() -> impl Iterator<Item = Script> {
    let all: [(_, _, Play); 10] = [
        ("settings", "NORMAL", settings),
        ("fifo settings", "FIFO", settings),
        ("sends", "NORMAL", sends),
        ("receives", "NORMAL", receives),
        ("fields", "NORMAL", fields),
        ("groups", "NORMAL", groups),
        ("handles", "NORMAL", handles),
        ("order", "FIFO", order),
        ("decisions", "TRANSACTION", decisions),
        ("recalls", "DELAY", recalls),
    ];
    all.into_iter().map(|(name, kind, play)| Script {
        name: name.into(),
        needs: Needs::topic(kind),
        play: Box::new(play),
    })
}

/// Its body is its id.
fn message(stage: &Stage, id: &str) -> Message {
    Message::new(&stage.topic, id, id.to_owned())
}

/// At least so many, sorted.
fn collect(caller: &Caller, ask: &Ask, count: usize) -> Result<Vec<Message>> {
    let mut all = Vec::new();
    wait::until(&format!("{count} messages"), || {
        all.extend(run(caller.receive(ask))?);
        ensure!(all.len() >= count, "there are only {}", listed(&all));
        Ok(())
    })?;
    all.sort_by_key(Message::text);
    Ok(all)
}

/// Everything, until a poll comes back empty.
pub fn drain(caller: &Caller, ask: &Ask) -> Result<Vec<Message>> {
    let mut all = Vec::new();
    loop {
        let poll = || match run(caller.receive(&Ask { wait: 5 * SECOND, ..ask.clone() })) {
            busy if code_of(&busy) == Some(Code::HaNotAvailable) => busy.map(Ok),
            outcome => Ok(outcome),
        };
        match wait::until("a broker that is not busy", poll)?? {
            more if more.is_empty() => return Ok(all),
            more => all.extend(more),
        }
    }
}

/// With their attempts.
fn listed(messages: &[Message]) -> String {
    let mut all =
        Vec::from_iter(messages.iter().map(|it| format!("{}#{}", it.text(), it.system().delivery_attempt())));
    all.sort();
    format!("[{}]", all.join(" "))
}

fn length(time: Option<proto::Duration>) -> String {
    time.and_then(proto::Duration::to_std).map_or("none".into(), |time| format!("{time:?}"))
}

fn settings(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let (caller, ask) = (stage.caller(), stage.ask(0));
    note_settings(notes, "producer", run(caller.produce(&[&stage.topic]))?.settings)?;
    note_settings(notes, "simple", stage.consumer(&ask)?.1.settings)?;
    note_settings(notes, "push", stage.consumer(&Ask { invisible: None, ..stage.ask(1) })?.1.settings)?;

    let queues = run(caller.route(&stage.topic))?;
    let ids = BTreeSet::from_iter(queues.iter().map(|queue| (queue.id, queue.permission())));
    notes.note("route queues", format!("{ids:?}"));
    notes.note("route types", format!("{:?}", Vec::from_iter(queues[0].accept_message_types())));
    let assigned = run(caller.assignments(&ask))?.into_iter().filter_map(|it| Some(it.message_queue?.id));
    notes.note("assigned queues", format!("{:?}", BTreeSet::from_iter(assigned)));
    Ok(())
}

fn note_settings(notes: &mut Notes, client: &str, settings: Settings) -> Result<()> {
    let mut note = |name: &str, value: String| notes.note(&format!("{client} {name}"), value);
    let policy = settings.backoff_policy.context("there is no backoff")?;
    note("attempts", policy.max_attempts.to_string());
    let backoff = match policy.strategy.context("the backoff has no strategy")? {
        Strategy::ExponentialBackoff(it) => {
            format!("{} times {} up to {}", length(it.initial), it.multiplier, length(it.max))
        }
        Strategy::CustomizedBackoff(it) => {
            Vec::from_iter(it.next.into_iter().map(Some).map(length)).join(" ")
        }
    };
    note("backoff", backoff);
    match settings.pub_sub {
        Some(PubSub::Publishing(it)) => {
            note("body bytes", it.max_body_size.to_string());
            note("checks types", it.validate_message_type.to_string());
        }
        Some(PubSub::Subscription(it)) => {
            note("fifo", format!("{:?}", it.fifo));
            note("batch", format!("{:?}", it.receive_batch_size));
            note("long poll", length(it.long_polling_timeout));
        }
        None => bail!("the settings are neither a producer's nor a consumer's"),
    }
    Ok(())
}

fn sends(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let (caller, plain) = (stage.caller(), || message(stage, "a"));
    let sized = |bytes| Message::new(&stage.topic, "a", vec![b'x'; bytes]);
    let with = |name: &str, value: &str| Message {
        user_properties: [(name.into(), value.into())].into(),
        ..plain()
    };
    let many = |count| Message {
        user_properties: (0..count).map(|number: u32| (format!("p{number}"), "v".into())).collect(),
        ..plain()
    };
    let keyed = |key: &str| plain().with(|it| it.keys = vec![key.into()]);
    let typed = |kind: MessageType| plain().with(|it| it.message_type = kind.into());
    for (step, message) in [
        ("a missing topic", Message::new("missing", "a", "a")),
        ("no topic", Message::new("", "a", "a")),
        ("a space in the topic", Message::new("no such", "a", "a")),
        ("a topic of 300 bytes", Message::new(&"t".repeat(300), "a", "a")),
        ("an empty body", sized(0)),
        ("a body of 2 MiB", sized(2 << 20)),
        ("a body over 4 MiB", sized((4 << 20) + 1)),
        ("a body of 6 MiB", sized(6 << 20)),
        ("a body that is not gzip", plain().with(|it| it.body_encoding = Encoding::Gzip.into())),
        ("no id", Message::new(&stage.topic, "", "a")),
        ("a space in the id", message(stage, "a b")),
        ("an empty tag", plain().tagged("")),
        ("a blank tag", plain().tagged(" ")),
        ("a bar in the tag", plain().tagged("a|b")),
        ("a line break in the tag", plain().tagged("a\nb")),
        ("an empty key", keyed("")),
        ("a blank key", keyed(" ")),
        ("a line break in a key", keyed("a\nb")),
        ("a blank message group", plain().grouped(" ")),
        ("a message group of 100 bytes", plain().with(|it| it.message_group = Some("g".repeat(100)))),
        ("the property KEYS", with("KEYS", "a")),
        ("the property DELAY", with("DELAY", "1")),
        ("a property without a name", with("", "a")),
        ("a property without a value", with("a", "")),
        ("a line break in a property", with("a", "a\nb")),
        ("a property of 16000 bytes", with("a", &"v".repeat(16_000))),
        ("a property of 17000 bytes", with("a", &"v".repeat(17_000))),
        ("128 properties", many(128)),
        ("129 properties", many(129)),
        ("no type", typed(MessageType::Unspecified)),
        ("FIFO without a message group", typed(MessageType::Fifo)),
        ("delayed without a time", typed(MessageType::Delay)),
        ("FIFO to a plain topic", plain().grouped("a")),
        ("delayed to a plain topic", message(stage, "delayed").due_at(now_ms() + 1000)),
        ("half to a plain topic", message(stage, "half").half()),
        ("a priority", plain().with(|it| it.priority = Some(1))),
    ] {
        notes.outcome(step, run(caller.send(message)));
    }
    for (step, batch) in [
        ("an empty batch", vec![]),
        ("a batch of three", ["a", "b", "c"].map(|id| message(stage, id)).into()),
        ("a batch with a bad tag", vec![plain(), plain().tagged("|")]),
        ("a batch of two topics", vec![plain(), Message::new("missing", "a", "a")]),
    ] {
        notes.note(
            step,
            told(run(caller.send_all(batch)).map(|entries| format!("{} entries", entries.len()))),
        );
    }
    notes.outcome("no client id", run(Caller { client_id: String::new(), ..caller.clone() }.send(plain())));
    notes.outcome("the route of a missing topic", run(caller.route("missing")));
    notes.outcome("the route of no topic", run(caller.route("")));
    Ok(())
}

fn receives(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let ask = || stage.ask(0);
    let (caller, _session) = stage.consumer(&ask())?;
    for (step, ask) in [
        ("a missing topic", Ask { topic: "missing".into(), ..ask() }),
        ("no group", Ask { group: String::new(), ..ask() }),
        ("a space in the group", Ask { group: "a b".into(), ..ask() }),
        ("invisible for 9 s", Ask { invisible: Some(9 * SECOND), ..ask() }),
        ("invisible for 12 hours", Ask { invisible: Some(12 * 3600 * SECOND), ..ask() }),
        ("invisible for 13 hours", Ask { invisible: Some(13 * 3600 * SECOND), ..ask() }),
        ("no messages", Ask { messages: 0, ..ask() }),
        ("2000 messages", Ask { messages: 2000, ..ask() }),
    ] {
        notes.outcome(step, run(caller.receive(&ask)));
    }
    let started = stage.consumer(&stage.ask(1).by(FilterType::Sql, "amount >"));
    notes.note("a bad filter in the settings", if started.is_ok() { "ok" } else { "the stream fails" });
    notes.outcome("without a stream", run(stage.caller().receive(&ask())));
    Ok(())
}

fn fields(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let ask = stage.ask(0);
    let (caller, _session) = stage.consumer(&ask)?;
    let born = Some(tailrace_types::Timestamp(now_ms() - 60_000).into());
    let sent = message(stage, "a").tagged("paid").with(|it| {
        (it.keys, it.trace_context) = (vec!["k 1".into(), "k2".into()], Some("trace".into()));
        it.born_timestamp = born;
    });
    let receipt = run(caller.send(sent))?;
    notes.note("the receipt", format!("{:?}", (receipt.message_id, receipt.offset, receipt.recall_handle)));
    let received = collect(&caller, &ask, 1)?.remove(0);
    let own = received.system();
    notes.note("properties", format!("{:?}", received.user_properties));
    notes.note("labels", format!("{:?}", (&own.message_id, &own.tag, &own.keys, &own.message_group)));
    notes.note("trace context", format!("{:?}", own.trace_context));
    notes.note("type", format!("{:?}", (own.message_type(), own.body_encoding(), own.delivery_timestamp)));
    notes.note("digest", format!("{:?}", own.body_digest.as_ref().map(|it| it.r#type)));
    notes.note("born when the sender says", own.born_timestamp == born);
    notes.note("has a time of storing", own.store_timestamp.is_some());
    notes.note("offset and attempt", format!("{:?}", (own.queue_offset, own.delivery_attempt)));
    notes.note("invisible", length(own.invisible_duration));
    Ok(())
}

fn groups(stage: &Stage, notes: &mut Notes) -> Result<()> {
    run(stage.caller().send(message(stage, "early").tagged("a")))?;
    let ask = stage.ask(1).by(FilterType::Tag, "a");
    let (caller, _session) = stage.consumer(&ask)?;
    notes.note("a new group on a young topic", listed(&drain(&caller, &ask)?));
    let other = stage.ask(1).by(FilterType::Tag, "b");
    let (second, _session) = stage.consumer(&other)?;
    run(caller.send(message(stage, "late").tagged("a")))?;
    notes.outcome("a member with another filter", drain(&second, &other));
    notes.note("the first member after that", listed(&drain(&caller, &ask)?));
    Ok(())
}

fn handles(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let (ask, other) = (&stage.ask(0), &stage.ask(1));
    let (caller, _session) = stage.consumer(ask)?;
    for id in ["a", "b", "c", "d", "e", "f"] {
        run(caller.send(message(stage, id)))?;
    }
    let [a, b, c, d, e, f] = &collect(&caller, ask, 6)?[..] else { bail!("too many have come") };
    let ack = |ask, message: &Message| run(caller.acknowledge(ask, std::slice::from_ref(message)));
    let hide = |message: &Message, by| run(caller.postpone(ask, message, by));
    for (step, text) in [("an empty handle", ""), ("a made-up handle", "made up")] {
        let forged = a.clone().with(|it| it.receipt_handle = Some(text.into()));
        notes.outcome(&format!("ack {step}"), ack(ask, &forged));
        notes.outcome(&format!("hide {step}"), run(caller.postpone(ask, &forged, SECOND)));
        notes.outcome(&format!("give up {step}"), run(caller.give_up(ask, &forged)));
    }
    notes.outcome("ack nothing", run(caller.acknowledge(ask, &[])));
    notes.outcome("ack in another group", ack(other, a));
    notes.outcome("ack", ack(ask, a));
    notes.outcome("ack again", ack(ask, a));
    notes.outcome("hide after the ack", hide(a, 600 * SECOND));

    notes.outcome("hide for 13 hours", hide(b, 13 * 3600 * SECOND));
    let renewed = hide(b, 600 * SECOND)?;
    notes.note("hiding changes the handle", renewed.handle() != b.handle());
    notes.outcome("ack with the handle before", ack(ask, b));
    notes.outcome("ack with the handle after", ack(ask, &renewed));
    notes.outcome("ack by another member", run(stage.caller().acknowledge(ask, std::slice::from_ref(c))));
    notes.outcome("give up", run(caller.give_up(ask, d)));

    let lapsed = hide(e, SECOND)?;
    hide(&hide(f, 600 * SECOND)?, Duration::ZERO)?;
    let back = collect(&caller, ask, 2)?;
    notes.note("after hiding briefly", listed(&back));
    notes.outcome("ack with a lapsed handle", ack(ask, &lapsed));
    notes.outcome("hide with a lapsed handle", hide(&lapsed, SECOND));
    notes.outcome("ack two at once", run(caller.acknowledge(ask, &back)));
    Ok(())
}

fn order(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let ask = &Ask { messages: 1, ..stage.ask(0) };
    let (caller, _session) = stage.consumer(ask)?;
    for id in ["a", "b", "c"] {
        run(caller.send(message(stage, id).grouped("customer")))?;
    }
    let first = collect(&caller, ask, 1)?;
    notes.note("the first", listed(&first));
    notes.note(
        "its labels",
        format!("{:?}", (first[0].system().message_type(), &first[0].system().message_group)),
    );
    notes.note("while that is out", listed(&drain(&caller, ask)?));
    run(caller.postpone(ask, &first[0], SECOND))?;
    let again = collect(&caller, ask, 1)?;
    notes.note("after its invisibility", listed(&again));
    run(caller.acknowledge(ask, &again))?;
    notes.note("a batch after its ack", listed(&collect(&caller, &stage.ask(0), 1)?));
    Ok(())
}

fn decisions(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let (ask, topic) = (&stage.ask(0), &*stage.topic);
    let (caller, _session) = stage.consumer(ask)?;
    for (id, first, second) in [
        ("commit-commit", true, true),
        ("commit-rollback", true, false),
        ("rollback-commit", false, true),
        ("rollback-rollback", false, false),
    ] {
        let receipt = run(caller.send(message(stage, id).half()))?;
        let decide =
            |commit| told(run(caller.decide(topic, id, &receipt.transaction_id, commit)).map(|()| "ok"));
        notes.note(id, format!("{}, {}", decide(first), decide(second)));
    }
    notes.outcome("no transaction", run(caller.decide(topic, "a", "", true)));
    notes.outcome("an unknown transaction", run(caller.decide(topic, "a", "a", true)));
    let postponed = |seconds: u32| {
        let by = Some((seconds * SECOND).into());
        run(caller
            .send(message(stage, "late").half().with(|it| it.orphaned_transaction_recovery_duration = by)))
    };
    notes.outcome("a first check after two hours", postponed(7200));
    notes.outcome("a first check after half an hour", postponed(1800));
    let delivered = [collect(&caller, ask, 2)?, drain(&caller, ask)?].concat();
    notes.note("delivered", listed(&delivered));
    notes.note("their type", format!("{:?}", delivered[0].system().message_type()));
    Ok(())
}

fn recalls(stage: &Stage, notes: &mut Notes) -> Result<()> {
    let (ask, topic) = (&stage.ask(0), &*stage.topic);
    let (caller, _session) = stage.consumer(ask)?;
    let send = |id, in_ms| run(caller.send(message(stage, id).due_at(now_ms() + in_ms)));
    notes.outcome("due in 23 hours", send("a", DAY_MS - 3_600_000));
    notes.outcome("due in two days", send("b", 2 * DAY_MS));
    notes.outcome("due in 4000 days", send("c", 4000 * DAY_MS));
    let handle = send("d", 600_000)?.recall_handle;
    notes.outcome("recall on a missing topic", run(caller.recall("missing", &handle)));
    notes.note("recall", told(run(caller.recall(topic, &handle))));
    notes.note("recall again", told(run(caller.recall(topic, &handle))));
    notes.outcome("an empty handle", run(caller.recall(topic, "")));
    notes.outcome("a made-up handle", run(caller.recall(topic, "made up")));
    let handle = send("e", 2000)?.recall_handle;
    send("f", -60_000)?;
    let delivered = collect(&caller, ask, 2)?;
    notes.note("delivered", listed(&delivered));
    notes.note(
        "their types",
        format!("{:?}", Vec::from_iter(delivered.iter().map(|it| it.system().message_type()))),
    );
    notes.outcome("recall too late", run(caller.recall(topic, &handle)));
    Ok(())
}

//! What every client can do. Each scenario is a test for each language.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tailrace_tests::*;

use super::super::programs::{printed, with_deadline};
use super::*;

macro_rules! in_each_language {
    ($($scenario:ident),* $(,)?) => {
        in_each_language!(java: Java, $($scenario),*);
        in_each_language!(go: Go, $($scenario),*);
        in_each_language!(python: Python, $($scenario),*);
        in_each_language!(node: Node, $($scenario),*);
    };
    ($module:ident: $language:ident, $($scenario:ident),*) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs RocketMQ's clients; run `cargo xtask clients`"]
                fn $scenario() -> anyhow::Result<()> {
                    super::$scenario(super::Language::$language)
                }
            )*
        }
    };
}

in_each_language!(
    messages_arrive_whole_and_once,
    a_delayed_message_comes_when_due_unless_it_is_recalled,
    a_half_message_is_delivered_only_if_its_sender_or_checker_commits,
    a_dead_senders_half_messages_are_checked_with_a_producer_on_another_broker,
    a_message_comes_back_when_its_invisibility_ends,
    a_push_consumer_retries_on_the_groups_schedule_and_then_gives_up,
    a_fifo_push_consumer_keeps_each_message_groups_order_through_failures,
    a_running_consumer_misses_nothing_of_a_new_topic,
    tags_and_sql_choose_a_groups_messages,
    namespaces_keep_topics_and_groups_apart,
    an_access_key_gets_in_and_a_wrong_secret_does_not,
    kafkas_clients_read_these_messages_and_the_reverse,
);

fn start(language: Language, settings: &[&str]) -> Result<(TestCluster, Driver)> {
    let cluster = three_brokers(settings)?;
    let driver = Driver::start(language, &[&endpoints(&cluster, language)])?;
    Ok((cluster, driver))
}

fn acknowledge(driver: &mut Driver, events: &[Event]) -> Result<()> {
    events.iter().try_for_each(|event| driver.run(&format!("ack {}", event.body())))
}

fn assert_route_refused(driver: &mut Driver, language: Language, topic: &str, code: u32) -> Result<()> {
    let failure = driver.refused(&format!("send {topic} lost"))?;
    // Python's client tells only its log why.
    assert!(
        failure.code == code || language == Language::Python && failure.text.contains("route"),
        "{failure:?}"
    );
    Ok(())
}

fn by_id(events: &[Event]) -> BTreeMap<&str, &str> {
    events.iter().map(|event| (&*event.id, &*event.message)).collect()
}

fn messages_arrive_whole_and_once(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    cluster.client().set_config("orders", "max.message.bytes", Some("5000000"))?;
    let burst = Vec::from_iter((0..100).map(|number| format!("burst-{number}"))).join(" ");
    driver.run("producer orders\nsend orders before-the-group\nsimple fresh orders tag *")?;
    driver.poll(600)?;
    driver.run(&format!(
        "send orders bare
         send orders größe,keys=a+b,region=北京,tag=paid
         send orders ordered,group=customer,keys=a
         send orders large,pad=4000000
         burst orders {burst}"
    ))?;
    let (sent, received) = (driver.take("sent", 105)?, driver.receive(104, 600)?);
    assert_eq!(by_id(&received), by_id(&sent[1..]));
    assert!(received.len() == 104 && received.iter().all(|event| event.attempt == 1));
    acknowledge(&mut driver, &received)?;
    wait_until_drained(&cluster, "fresh")?;
    assert_route_refused(&mut driver, language, "missing", 40402)?;
    driver.run("close")
}

fn a_delayed_message_comes_when_due_unless_it_is_recalled(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    driver.run("producer orders\nsimple billing orders tag *\nsend orders overdue,due=1000000000")?;
    assert_eq!(attempts(&driver.receive(1, 600)?), ["1 overdue,due=1000000000"]);
    let due = now_seconds() + 5;
    driver.run(&format!(
        "send orders recalled,due={}
         recall orders recalled
         send orders kept,due={due}",
        due - 1
    ))?;
    assert_eq!(attempts(&driver.receive(1, 600)?), [format!("1 kept,due={due}")]);
    assert!(now_seconds() >= due);
    driver.refused("recall orders kept")?;
    assert_eq!(stored(&cluster, "orders")?, ["kept", "overdue"]);
    Ok(())
}

fn a_half_message_is_delivered_only_if_its_sender_or_checker_commits(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, QUICK_CHECKS)?;
    driver.run(
        "producer orders
         simple billing orders tag *
         begin orders committed,keys=a,tag=paid
         commit committed
         begin orders rolled-back
         rollback rolled-back
         begin orders lost,check=rollback
         begin orders found,check=commit
         begin orders unsure,keys=b,tag=new",
    )?;
    assert_eq!(attempts(&driver.receive(2, 600)?), ["1 committed,keys=a,tag=paid", "1 found,check=commit"]);
    let checks =
        driver.take_when("checked", |all| all.iter().filter(|it| it.body() == "unsure").count() >= 3)?;
    let sent = driver.take("sent", 5)?;
    let (sent, checked) = (by_id(&sent), by_id(&checks));
    assert!(checked.iter().all(|(id, message)| sent[id] == *message), "{checked:?}");
    assert!(bodies(&checks).contains(&"lost"));
    assert_eq!(stored(&cluster, "orders")?, ["committed", "found"]);

    driver.run("commit unsure\ncommit found")?;
    assert_eq!(bodies(&driver.receive(1, 600)?), ["unsure"]);
    for contradiction in ["commit lost", "commit rolled-back", "rollback committed"] {
        assert_eq!(driver.refused(contradiction)?.code, 42800);
    }
    assert_eq!(stored(&cluster, "orders")?, ["committed", "found", "unsure"]);
    Ok(())
}

fn a_dead_senders_half_messages_are_checked_with_a_producer_on_another_broker(
    language: Language,
) -> Result<()> {
    let cluster = three_brokers(QUICK_CHECKS)?;
    let on = |broker: i32| Driver::start(language, &[&cluster[broker].ports.rocketmq]);
    let (mut sender, mut heir, mut consumer) = (on(0)?, on(1)?, on(2)?);
    consumer.run("simple billing orders tag *")?;
    sender.run("producer orders\nbegin orders lost,check=rollback\nbegin orders found,check=commit")?;
    let sent = sender.take("sent", 2)?;
    drop(sender);
    heir.run("producer orders")?;
    assert_eq!(by_id(&heir.take_when("checked", |all| by_id(all).len() == 2)?), by_id(&sent));
    assert_eq!(by_id(&consumer.receive(1, 600)?), by_id(&sent[1..]));
    wait_until_decided(&cluster)?;
    assert_eq!(stored(&cluster, "orders")?, ["found"]);
    Ok(())
}

fn a_message_comes_back_when_its_invisibility_ends(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    driver.run("producer orders\nsimple billing orders tag *\nburst orders longer shorter")?;
    driver.receive(2, 10)?;
    driver.run("hide longer 600\nhide shorter 1")?;
    assert_eq!(attempts(&driver.receive(1, 10)?), ["2 shorter"]);
    // By then the first invisibility of the other would have ended too.
    assert_eq!(attempts(&driver.receive(1, 600)?), ["3 shorter"]);
    driver.run("ack longer\nack shorter")?;
    assert_eq!(driver.refused("receive 1 9")?.code, 40011);
    wait_until_drained(&cluster, "billing")
}

fn a_push_consumer_retries_on_the_groups_schedule_and_then_gives_up(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    let configs = [("tailrace.share.backoff.ms", "1000,2000"), ("share.delivery.count.limit", "3")];
    cluster.client().configure_group("billing", &configs)?;
    begin_at_the_start(&cluster, &["undertakers"])?;
    driver.run(
        "producer orders
         push billing orders tag *
         burst orders good flaky,fail=1 bad,fail=9,tag=paid",
    )?;
    let mut consumed = driver.take("consumed", 6)?;
    driver.run("simple undertakers %DLQ%billing tag *")?;
    let letters = driver.receive(1, 600)?;
    wait_until_drained(&cluster, "billing")?;
    driver.run("receive 32 600")?;
    consumed.extend(driver.take("consumed", 0)?);
    let bad = "bad,fail=9,tag=paid";
    assert_eq!(
        attempts(&consumed).join(" "),
        format!("1 {bad} 1 flaky,fail=1 1 good 2 {bad} 2 flaky,fail=1 3 {bad}")
    );
    let tries = Vec::from_iter(consumed.iter().filter(|event| event.body() == "bad"));
    // Less a margin, since a line may be read late.
    assert!(tries[2].at - tries[0].at > Duration::from_millis(2500), "{tries:?}");
    assert_eq!((bodies(&letters), &letters[0].id), (vec!["bad"], &tries[0].id));
    assert_eq!(stored(&cluster, "dlq.billing")?, ["bad"]);
    Ok(())
}

fn a_fifo_push_consumer_keeps_each_message_groups_order_through_failures(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    let configs = [
        ("tailrace.share.ordering", "key"),
        ("tailrace.share.backoff.ms", "1000"),
        ("share.delivery.count.limit", "3"),
    ];
    cluster.client().configure_group("billing", &configs)?;
    driver.run("producer orders\npush billing orders tag *")?;
    let (groups, failures, mut expected) = (["a", "b", "c", "d"], [0, 1, 0, 9, 0], Vec::new());
    for (number, fail) in failures.into_iter().enumerate() {
        for group in groups {
            driver.run(&format!("send orders {group}{number},fail={fail},group={group}"))?;
        }
        // Python's client does not count its own retries.
        let counted = |attempt| if language == Language::Python { 1 } else { attempt };
        expected.extend((1..=3.min(fail + 1)).map(|attempt| (number.to_string(), counted(attempt))));
    }
    let mut consumed = driver.take("consumed", groups.len() * expected.len())?;
    wait_until_drained(&cluster, "billing")?;
    driver.run("close")?;
    consumed.extend(driver.take("consumed", 0)?);
    for group in groups {
        let own =
            consumed.iter().filter_map(|it| Some((it.body().strip_prefix(group)?.to_owned(), it.attempt)));
        assert_eq!(Vec::from_iter(own), expected, "in message group {group}");
    }
    assert_eq!(stored(&cluster, "dlq.billing")?, ["a3", "b3", "c3", "d3"]);
    Ok(())
}

fn a_running_consumer_misses_nothing_of_a_new_topic(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    let client = cluster.client();
    client.create(NewTopic::new("refunds", 3))?;
    driver.run("producer orders refunds\npush billing orders tag *\nsend orders running")?;
    assert_eq!(bodies(&driver.take("consumed", 1)?), ["running"]);
    driver.run("send refunds before\nsubscribe refunds\nsend refunds subscribed")?;
    assert_eq!(bodies(&driver.take("consumed", 1)?), ["subscribed"]);

    client.delete("refunds")?;
    client.create(NewTopic::new("refunds", 3))?;
    driver.run("send refunds created")?;
    assert_eq!(bodies(&driver.take("consumed", 1)?), ["created"]);
    Ok(())
}

fn tags_and_sql_choose_a_groups_messages(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    driver.run(
        "producer orders
         simple by-tag orders tag paid || void
         push by-sql orders sql amount > 10 AND (region IN ('eu', 'uk') OR TAGS = 'void')
         burst orders bare a,amount=11,region=eu,tag=new b,amount=9,region=eu,tag=paid
         burst orders c,amount=100,tag=void d,amount=11,region=us e,amount=many,region=uk,tag=Paid",
    )?;
    let received = driver.receive(2, 600)?;
    assert_eq!(bodies(&received), ["b", "c"]);
    acknowledge(&mut driver, &received)?;
    // A group passes over messages only while it asks for some.
    driver.run("receive 32 600")?;
    ["by-tag", "by-sql"].iter().try_for_each(|group| wait_until_drained(&cluster, group))?;
    driver.run("simple broken orders sql amount >")?;
    assert_eq!(driver.refused("receive 1 600")?.code, 40010);
    assert_eq!(bodies(&driver.take("consumed", 2)?), ["a", "c"]);
    assert_eq!(bodies(&driver.take("received", 0)?), [""; 0]);
    Ok(())
}

fn namespaces_keep_topics_and_groups_apart(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, QUICK_CHECKS)?;
    cluster.client().create(NewTopic::new("shop.orders", 3))?;
    let configs = [("tailrace.share.backoff.ms", "1000"), ("share.delivery.count.limit", "2")];
    cluster.client().configure_group("shop.mail", &configs)?;
    let mut outsider = Driver::start(language, &[&endpoints(&cluster, language)])?;
    outsider.run("producer orders\nsimple billing orders tag *")?;
    driver.run(&format!(
        "namespace shop
         producer orders
         simple billing orders tag *
         push mail orders tag *
         send orders plain,fail=9
         send orders recalled,due={}
         recall orders recalled
         begin orders committed
         commit committed
         begin orders checked,check=commit",
        now_seconds() + 600
    ))?;
    outsider.run("send orders outside")?;
    let received = driver.receive(3, 600)?;
    assert_eq!(bodies(&received), ["checked", "committed", "plain"]);
    driver.run("hide plain 600")?;
    acknowledge(&mut driver, &received)?;
    assert_eq!(bodies(&outsider.receive(1, 600)?), ["outside"]);
    ["shop.billing", "shop.mail"].iter().try_for_each(|group| wait_until_drained(&cluster, group))?;
    assert_eq!(bodies(&driver.take("consumed", 4)?), ["checked", "committed", "plain", "plain"]);
    assert_eq!(stored(&cluster, "dlq.shop.mail")?, ["plain"]);
    assert_eq!(stored(&cluster, "orders")?, ["outside"]);
    Ok(())
}

fn an_access_key_gets_in_and_a_wrong_secret_does_not(language: Language) -> Result<()> {
    let mut cluster = Secured::plan(3, QUICK_CHECKS)?;
    cluster.secure(&[])?;
    cluster.use_rocketmq();
    cluster.access = cluster.access(CERTIFICATE, "admin")?;
    cluster.start()?;
    cluster.client().create(NewTopic::new("orders", 3))?;
    let rights = [
        (acl::Operation::Write, acl::Kind::Topic, "orders"),
        (acl::Operation::Read, acl::Kind::Topic, "orders"),
        (acl::Operation::Read, acl::Kind::Group, "billing"),
    ];
    cluster
        .client()
        .set_acls(&rights.map(|(operation, kind, name)| acl::allow("shop", operation, kind, name)))?;
    let made = tailrace(&format!("users add-key shop -o json {}", cluster.peer_flags()))?;
    let made: Value = serde_json::from_str(&made.stdout).context(made.stderr)?;
    let [key, secret] = ["access_key", "secret_key"].map(|name| made[0][name].as_str().unwrap());

    let endpoints = endpoints(&cluster, language);
    for (login, cause) in [(&[key, "guess"][..], "the secret is wrong"), (&[], "needs a login")] {
        let mut stranger = Driver::start(language, &[&[&*endpoints], login].concat())?;
        // Python's client starts whatever the broker says. It and Node's tell only their logs why they fail.
        let failure = match stranger.attempt("producer orders")? {
            Ok(()) => stranger.refused("send orders forged")?,
            Err(failure) => failure,
        };
        wait::until("the cause to be told", || {
            ensure!(failure.text.contains(cause) || stranger.has_logged(cause), "{failure:?}");
            Ok(())
        })?;
    }
    let mut driver = Driver::start(language, &[&endpoints, key, secret])?;
    driver.run(
        "producer orders
         push billing orders tag *
         send orders plain
         begin orders checked,check=commit",
    )?;
    assert_eq!(bodies(&driver.take("consumed", 2)?), ["checked", "plain"]);
    wait_until_drained(&cluster, "billing")?;
    assert_route_refused(&mut driver, language, "payroll", 40300)
}

fn kafkas_clients_read_these_messages_and_the_reverse(language: Language) -> Result<()> {
    let (cluster, mut driver) = start(language, &[])?;
    let kcat = |arguments: &[&str]| {
        printed(
            with_deadline("kcat").args(["-b", &cluster.client().bootstrap(), "-t", "orders"]).args(arguments),
        )
    };
    driver
        .run("producer orders\nsend orders keyed,keys=a,region=eu,tag=paid\nsend orders ordered,group=b")?;
    let sent = driver.take("sent", 2)?;
    assert_eq!(
        BTreeSet::from_iter(kcat(&["-C", "-e", "-q", "-f", "%k %s %h\n"])?),
        BTreeSet::from([
            format!("a keyed tag=paid,keys=a,message-id={},region=eu", sent[0].id),
            format!("b ordered message-id={}", sent[1].id),
        ])
    );

    driver.run("simple billing orders sql TAGS = 'void' AND region = 'us'")?;
    let value = log_dir()?.join("value");
    fs::write(&value, "from-kafka")?;
    for region in ["region=eu", "region=us"] {
        kcat(&["-P", "-z", "zstd", "-k", "c", "-H", "tag=void", "-H", region, &value.to_string_lossy()])?;
    }
    assert_eq!(attempts(&driver.receive(1, 600)?), ["1 from-kafka,group=c,keys=c,region=us,tag=void"]);
    driver.run("ack from-kafka")
}

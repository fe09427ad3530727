//! Scripts for the official clients' drivers.
//!
//! Beside the drivers' commands they have `collect COUNT SECONDS`, which receives so many messages,
//! `await EVENT COUNT` and `until EVENT BODY`. `SOON` is a time some seconds after its first use.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tailrace_tests::Ports;

use super::stage::{Needs, Stage};
use super::{Notes, Script};
use crate::clients::rocketmq::{Driver, Language, now_seconds};

pub const LANGUAGES: [Language; 4] = [Language::Java, Language::Go, Language::Python, Language::Node];
const SOON_SECONDS: u64 = 6;

const SCRIPTS: [(&str, Needs, &str); 7] = [
    (
        "half",
        Needs::topic("TRANSACTION"),
        "simple GROUP TOPIC tag *
         begin TOPIC committed,keys=a,tag=paid
         commit committed
         begin TOPIC rolled-back
         rollback rolled-back
         collect 1 600
         begin TOPIC found,check=commit,keys=b,tag=new
         begin TOPIC lost,check=rollback
         await checked 2
         collect 1 600
         receive 32 600",
    ),
    (
        "retries",
        Needs { is_impatient: true, ..Needs::topic("NORMAL") },
        "push GROUP TOPIC tag *
         simple OTHER %DLQ%GROUP tag *
         burst TOPIC good flaky,fail=1 bad,fail=9,keys=a,tag=paid
         await consumed 6
         collect 1 600",
    ),
    (
        "fifo",
        Needs { is_impatient: true, ..Needs::topic("FIFO") },
        "push GROUP TOPIC tag *
         send TOPIC first,fail=1,group=a
         send TOPIC second,fail=9,group=a
         send TOPIC third,group=a
         until consumed third",
    ),
    (
        "invisibility",
        Needs::topic("NORMAL"),
        "simple GROUP TOPIC tag *
         receive 1 9
         receive 1 43201
         burst TOPIC longer shorter
         collect 2 20
         hide longer 600
         hide shorter 1
         collect 1 10
         ack longer
         collect 1 600
         ack shorter",
    ),
    (
        "plain",
        Needs::topic("NORMAL"),
        "simple GROUP TOPIC tag *
         send TOPIC bare
         burst TOPIC größe,keys=a+b,region=北京,tag=paid large,pad=500000
         collect 3 600
         ack bare
         send TOPIC huge,pad=4194304
         send TOPIC reserved,TAGS=a
         send missing lost
         close",
    ),
    (
        "delay",
        Needs::topic("DELAY"),
        "simple GROUP TOPIC tag *
         send TOPIC recalled,due=SOON
         recall TOPIC recalled
         send TOPIC kept,due=SOON,keys=a,tag=paid
         collect 1 600
         recall TOPIC kept
         receive 32 600",
    ),
    (
        "filters",
        Needs::topic("NORMAL"),
        "simple GROUP TOPIC tag paid || void
         push OTHER TOPIC sql amount > 10 AND (region IN ('eu', 'uk') OR TAGS = 'void')
         burst TOPIC bare a,amount=11,region=eu,tag=new b,amount=9,tag=paid c,amount=100,tag=void d,amount=11
         collect 2 600
         receive 32 600
         await consumed 2",
    ),
];

pub fn scripts() -> impl Iterator<Item = Script> {
    let lists = LANGUAGES.map(|language| Script {
        name: format!("{language:?} endpoints"),
        needs: Needs::topic("NORMAL"),
        play: Box::new(move |stage, notes| send_to_a_list(language, stage, notes)),
    });
    let scripts = SCRIPTS.into_iter().flat_map(|(name, needs, text)| {
        LANGUAGES.map(|language| Script {
            name: format!("{language:?} {name}"),
            needs,
            play: Box::new(move |stage, notes| play(language, text, needs.kind == "FIFO", stage, notes)),
        })
    });
    scripts.chain(lists)
}

fn send_to_a_list(language: Language, stage: &Stage, notes: &mut Notes) -> Result<()> {
    let unused = Ports::reserve()?;
    let mut driver = Driver::start(language, &[&format!("{};{}", stage.endpoint, unused.kafka)])?;
    let commands = [format!("producer {}", stage.topic), format!("send {} a", stage.topic)];
    let is_sent = driver.attempt(&commands[0])?.is_ok() && driver.attempt(&commands[1])?.is_ok();
    notes.note("a send with two endpoints", if is_sent { "ok" } else { "fails" });
    Ok(())
}

fn play(language: Language, text: &str, is_ordered: bool, stage: &Stage, notes: &mut Notes) -> Result<()> {
    let (mut driver, mut ids) = (Driver::start(language, &[&stage.endpoint])?, BTreeMap::new());
    driver.run(&format!("producer {}", stage.topic))?;
    let (mut soon, mut added) = (None, BTreeSet::new());
    for (number, line) in text.lines().map(str::trim).enumerate() {
        if line.contains("SOON") {
            soon.get_or_insert(now_seconds() + SOON_SECONDS);
        }
        let soon = soon.map_or("SOON".into(), |time| time.to_string());
        let names = [
            ("TOPIC", &stage.topic),
            ("GROUP", &stage.group(0)),
            ("OTHER", &stage.group(1)),
            ("SOON", &soon),
        ];
        let command = names.iter().fold(line.to_owned(), |line, (name, value)| line.replace(name, value));
        let (answer, events) = match command.split(' ').collect::<Vec<_>>()[..] {
            ["collect", count, seconds] => (Ok(()), driver.receive(count.parse()?, seconds.parse()?)?),
            ["await", kind, count] => (Ok(()), driver.take(kind, count.parse()?)?),
            ["until", kind, body] => {
                (Ok(()), driver.take_when(kind, |all| all.iter().any(|event| event.body() == body))?)
            }
            _ => (driver.attempt(&command)?, driver.take("received", 0)?),
        };
        ids.extend(driver.take("sent", 0)?.into_iter().map(|event| (event.body().to_owned(), event.id)));
        let mut seen = Vec::new();
        for event in &events {
            let id = if ids.get(event.body()) == Some(&event.id) { "" } else { " under another id" };
            let (own, sent): (Vec<_>, Vec<_>) = event
                .message
                .split(',')
                .partition(|it| it.starts_with("__") || it.starts_with("TRANSACTION_"));
            added.extend(own.iter().filter_map(|it| Some(it.split_once('=')?.0.to_owned())));
            seen.push(format!("; {} {}{id}", event.attempt, sent.join(",").replace(&soon, "SOON")));
        }
        if !is_ordered {
            seen.sort();
        }
        let answer = answer.map_or_else(|failure| format!("error {}", failure.code), |()| "ok".into());
        notes.note(&format!("{:02} {line}", number + 1), answer + &seen.concat());
    }
    notes.note("the broker's properties", format!("[{}]", Vec::from_iter(added).join(" ")));
    Ok(())
}

//! Which of the same messages each filter lets through.

use anyhow::Result;
use tailrace_tests::rocketmq::proto::{FilterType, Message};
use tailrace_tests::rocketmq::{MessageExt, run};

use super::calls::drain;
use super::stage::{Needs, Stage};
use super::{Notes, Script, in_threads, told};

type Properties = &'static [(&'static str, &'static str)];

/// The id, the tag, and the properties.
const MESSAGES: [(&str, &str, Properties); 10] = [
    ("bare", "", &[]),
    ("five", "paid", &[("n", "5"), ("m", "5"), ("s", "abc"), ("b", "true")]),
    ("ten", "Paid", &[("n", "10"), ("m", "9"), ("s", "it's"), ("b", "TRUE")]),
    ("minus", "void", &[("n", "-1"), ("s", "ABC"), ("b", "false")]),
    ("float", "a b", &[("n", "5.0"), ("m", "5"), ("s", "北京"), ("b", "yes")]),
    ("word", "*", &[("n", "many"), ("s", "5")]),
    ("long", "", &[("n", "3000000000"), ("m", "1e3")]),
    ("plus", "", &[("n", "+5"), ("a.b", "1"), ("$c_1", "1")]),
    ("spaced", "", &[("n", " 5"), ("s", " ")]),
    ("suffix", "", &[("n", "5d"), ("m", "NaN")]),
];

const TAGS: &[&str] = &[
    "*",
    "",
    " ",
    " * ",
    "paid",
    "paid||void",
    " paid || void ||",
    "a b",
    "paid||*",
    "||",
    "paid|void",
    "pai",
];

#[rustfmt::skip]
const SQL: &[&str] = &[
    // Types.
    "n = 5", "n = '5'", "n = 5.0", "n <> 5", "n > 4", "n >= 5.0", "n < 0", "n > -2", "n = +5", "5 = n", "6 > n", "6.0 > n",
    "n > 2147483648", "n = 3000000000", "n = 5L", "n = 05", "n = 012", "n = 0x5", "n < 1e1", "n > .5", "n = 5.", "-n = 1",
    "n = m", "n > m", "n <> m", "m > 100.0", "m < 100.0", "s = 5", "s > 'a'", "'5' = n", "1 = 1", "1 = 1.0", "1 = '1'",
    "b = TRUE", "b = false", "b <> TRUE", "TRUE = b", "b", "NOT b", "TRUE", "FALSE", "b > TRUE",
    "n BETWEEN 5 AND 10", "n NOT BETWEEN 0 AND 5", "n BETWEEN 4.5 AND 5", "n BETWEEN 10 AND 5", "n BETWEEN m AND 10",
    "s BETWEEN 'a' AND 'b'",
    // Nulls.
    "s IS NULL", "s IS NOT NULL", "s = NULL", "s <> NULL", "NULL IS NULL", "s <> 'abc'", "NOT (s = 'abc')", "x = y",
    "x <> y", "n <> x", "x <> n", "NOT (x > 1)", "x > 1 OR s = 'abc'", "NOT (x > 1 AND s = 'abc')",
    "NOT (x > 1 OR s = 'abc')", "s NOT IN ('abc')", "x NOT BETWEEN 1 AND 2", "(x > 1) IS NULL",
    // Text.
    "s = 'it''s'", "s = '北京'", "s = ''", "s IN ('abc', 'ABC')", "n IN (5)", "s IN ()", "s CONTAINS 'b'",
    "s NOT CONTAINS 'b'", "NOT (s CONTAINS 'b')", "s CONTAINS ''", "s NOT CONTAINS ''", "s STARTSWITH 'a'",
    "s NOT STARTSWITH 'a'", "s ENDSWITH 'C'", "s NOT ENDSWITH 'C'", "s LIKE 'a%'", "s = \"abc\"",
    // Names.
    "TAGS = 'paid'", "TAGS IS NULL", "tags = 'paid'", "KEYS = 'k1 k2'", "UNIQ_KEY = 'five'", "N = 5", "a.b = 1", "$c_1 = 1",
    // Precedence, and what a failing part does to the rest.
    "s = 'ABC' OR s = 'abc' AND n = 10", "(s = 'ABC' OR s = 'abc') AND n = 5", "NOT s = 'abc'", "NOT s IS NULL",
    "NOT NOT (s = 'abc')", "n = 5 OR s = '5'", "s = '5' OR n = 5", "NOT (n = 5)", "n > 4 = TRUE", "n = 5 = TRUE",
    // Syntax.
    "", "*", "5", "'a'", "n =", "n == 5", "n != 5", "n + 1 = 6", "(n = 5", "n = 5;", "n=5 and s is not null",
    "n = 5 /* five */", "n = 5 -- five", "n = 99999999999999999999",
];

pub fn scripts() -> impl Iterator<Item = Script> {
    [("tags", FilterType::Tag, TAGS), ("sql", FilterType::Sql, SQL)].into_iter().map(|(name, kind, all)| {
        Script {
            name: name.into(),
            needs: Needs { groups: all.len(), ..Needs::topic("NORMAL") },
            play: Box::new(move |stage, notes| play(kind, all, stage, notes)),
        }
    })
}

fn play(kind: FilterType, expressions: &[&str], stage: &Stage, notes: &mut Notes) -> Result<()> {
    let mut members = Vec::new();
    for (group, expression) in expressions.iter().enumerate() {
        let ask = stage.ask(group).by(kind, expression);
        // RocketMQ refuses the settings for some bad filters, and has no code for that.
        members.push((stage.consumer(&ask).or_else(|_| stage.consumer(&stage.ask(group)))?, ask));
    }
    // A group of RocketMQ's begins with its first poll. A bad filter is noted at the next.
    in_threads(&members, |((caller, _), ask)| drain(caller, ask).is_ok());
    for (id, tag, properties) in MESSAGES {
        let user_properties =
            properties.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let message = Message { user_properties, ..Message::new(&stage.topic, id, id) }.with(|it| {
            it.tag = (!tag.is_empty()).then(|| tag.into());
            it.keys.extend(["k1", "k2"].map(String::from).into_iter().filter(|_| id == "ten"));
        });
        run(stage.caller().send(message))?;
    }
    let passed = in_threads(&members, |((caller, _), ask)| {
        let mut ids = Vec::from_iter(drain(caller, ask)?.iter().map(Message::text));
        ids.sort();
        Ok(format!("[{}]", ids.join(" ")))
    });
    for (expression, passed) in expressions.iter().zip(passed) {
        notes.note(&format!("`{expression}`"), told(passed));
    }
    Ok(())
}

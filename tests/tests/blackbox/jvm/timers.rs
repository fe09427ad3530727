//! Kafka's Java client and librdkafka on one schedule topic, each with its default partitioner.

use std::collections::BTreeMap;

use anyhow::Result;
use tailrace_tests::*;

use super::program::Program;
use crate::timers::{Schedule, Timer};

/// As in `Timers.java`.
const KEYS: usize = 30;
const PARTITIONS: i32 = 6;

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn each_cancels_and_follows_the_others_records_in_other_partitions() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("java-timers", PARTITIONS))?;
    let (scheduler, key) = (schedule.scheduler(&[])?, |number| format!("order-{number}"));
    let write = |value| scheduler.write((0..KEYS).map(|number| Timer::new(key(number), value)));
    let own = write("first")?;
    // It cancels every second key, and then writes each as due now.
    Program::start("Timers", &client, "dev.tailrace.client.Timers", &[])?.succeed()?;
    scheduler.write((0..KEYS).step_by(3).map(|number| Timer::cancel(key(number))))?;
    write("last")?;
    schedule.create_target(PARTITIONS, &[])?;
    schedule.wait_for_counts([0, 60, 30])?;

    let mut javas = BTreeMap::new();
    for partition in 0..PARTITIONS {
        let entries = client.committed(&schedule.topic, partition)?.into_iter();
        javas.extend(entries.filter(|it| it.value.as_deref() == Some("java")).map(|it| (it.key, partition)));
    }
    assert!((0..KEYS).filter(|number| javas[&key(*number)] != own[*number]).count() > KEYS / 2);
    let arrivals = schedule.arrivals()?;
    assert!(arrivals.iter().all(|it| it.partition == javas[&it.key]), "{arrivals:?}");
    for number in 0..KEYS {
        let expected: &[_] = match (number % 3, number % 2) {
            (0, _) => &["last"],
            (_, 0) => &["java", "last"],
            _ => &["first", "java", "last"],
        };
        let values = arrivals.iter().filter(|it| it.key == key(number)).map(|it| &*it.value);
        assert_eq!(Vec::from_iter(values), expected, "of {}", key(number));
    }
    Ok(())
}

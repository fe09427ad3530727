//! Spring Kafka on its default settings, which leave most topics to be created on first use.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use anyhow::Result;
use tailrace_tests::*;

use super::program::Program;
use crate::clients::mailers::{Served, queue_emails};

const TOPIC: &str = "spring-orders";

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn a_listener_commits_by_hand_retries_ten_times_and_writes_a_dead_letter() -> Result<()> {
    let client = shared()?;
    let start = |name| Program::start(name, &client, "dev.tailrace.spring.Orders", &[]);
    let offsets = || Group::find(&client, "spring", TOPIC)?.offsets();
    let deliveries = || client.values("spring-deliveries", 0);

    // A new group starts at the end of the log, and Spring commits that position.
    let application = start("first")?;
    application.expect("the group's first position", BTreeMap::from([(0, 0)]), offsets)?;
    client.append(TOPIC, 0, Batch::of(["one", "fail", "fail twice", "two", "do not commit"]))?;
    let mut expected = [&["one"][..], &["fail"; 11], &["fail twice"; 3], &["two", "do not commit"]].concat();
    application.expect("the deliveries", &expected[..], deliveries)?;
    application.terminate()?;
    assert_eq!(client.values("spring-orders-dlt", 0)?, ["fail"]);
    assert_eq!(offsets()?, [(0, 4)].into());

    client.append(TOPIC, 0, Batch::of(["three"]))?;
    expected.extend(["do not commit", "three"]);
    let application = start("second")?;
    application.expect("the last commit", BTreeMap::from([(0, 6)]), offsets)?;
    assert_eq!(deliveries()?, expected);
    Ok(())
}

/// Runs `examples/SpringWorker.java`, with only the lines that `keep` chooses.
fn serve_queue(keep: impl Fn(&str) -> bool) -> Result<Served> {
    let (cluster, source) = (TestCluster::running(1, &[])?, log_dir()?.join("SpringWorker.java"));
    let (client, example) =
        (cluster.client(), fs::read_to_string(workspace().join("examples/SpringWorker.java"))?);
    fs::write(&source, example.lines().filter(|line| keep(line)).collect::<Vec<_>>().join("\n"))?;
    queue_emails(&client)?;
    let start = Instant::now();
    let worker = Program::start("worker", &client, &source.to_string_lossy(), &[])?;
    Served::by(&client, worker.log(), start)
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn the_example_workers_recoverer_lets_the_backoff_apply() -> Result<()> {
    serve_queue(|_| true)?.assert_as_documented(false);
    Ok(())
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn without_a_recoverer_a_first_exception_gives_a_job_up() -> Result<()> {
    let mut served = serve_queue(|line| !line.contains("setShareConsumerRecordRecoverer"))?;
    assert_eq!(
        served.deliveries,
        ["a: flaky, delivery 1", "b: malformed, delivery 1", "a: welcome, delivery 1"]
    );
    served.dead_letters.sort();
    assert_eq!(served.dead_letters, [0, 2]);
    Ok(())
}

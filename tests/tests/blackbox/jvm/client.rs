//! Kafka's Java client. The checks are in the classes that these tests run.

use std::time::Instant;

use anyhow::Result;
use tailrace_tests::*;

use super::program::Program;
use crate::clients::mailers::{Served, queue_emails};

fn check(class: &str) -> Result<()> {
    let client = shared()?;
    Program::start(class, &client, &format!("dev.tailrace.client.{class}"), &[])?.succeed()
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn transactions_commit_abort_fence_and_carry_offsets() -> Result<()> {
    check("Transactions")
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn the_new_consumer_protocol_assigns_and_takes_over_a_live_group() -> Result<()> {
    check("ConsumerProtocol")
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn the_admin_calls_of_kafka_ui_and_mirrormaker_work() -> Result<()> {
    check("Administration")
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn running_consumers_with_auto_commit_are_rewound() -> Result<()> {
    Program::start("Rewinding", &*shared()?, "dev.tailrace.client.Rewinding", &[program()?])?.succeed()
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn share_consumers_retry_renew_and_keep_key_order() -> Result<()> {
    check("Sharing")
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn the_example_worker_retries_and_gives_up() -> Result<()> {
    let client = shared()?;
    queue_emails(&client)?;
    let (start, example) = (Instant::now(), workspace().join("examples/Worker.java"));
    let worker = Program::start("Worker", &client, &example.to_string_lossy(), &[])?;
    Served::by(&client, worker.log(), start)?.assert_as_documented(true);
    Ok(())
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn it_logs_in_each_way_and_keeps_to_its_acls() -> Result<()> {
    let cluster = Secured::running(3, &[], &[])?;
    cluster.add_tenant("billing")?;
    cluster.client().create(NewTopic::new("billing", 1))?;
    let files = WAYS_IN.iter().map(|way| cluster.properties(way, "billing")).collect::<Result<Vec<_>>>()?;
    let files: Vec<_> = files.iter().map(AsRef::as_ref).collect();
    Program::start("Logins", &cluster.client(), "dev.tailrace.client.Logins", &files)?.succeed()
}

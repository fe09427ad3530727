//! `examples/OrderPayment.java`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use tailrace_tests::{log_dir, workspace};

use super::*;
use crate::jvm::{Program, ROCKETMQ};

fn expect_lines(program: &Program, expected: &[&str]) -> Result<()> {
    program.expect("its output", BTreeSet::from_iter(expected.iter().map(|line| line.to_string())), || {
        Ok(BTreeSet::from_iter(fs::read_to_string(program.log())?.lines().map(String::from)))
    })
}

#[test]
#[ignore = "needs RocketMQ's clients; run `cargo xtask clients`"]
fn exactly_the_stored_orders_are_charged_wherever_the_order_service_dies() -> Result<()> {
    let (cluster, store) = (three_brokers(QUICK_CHECKS)?, tempfile::tempdir()?);
    let example = fs::read_to_string(workspace().join("examples/OrderPayment.java"))?;
    let start = |name: &str, source: &str, arguments: &[&str]| {
        let (file, endpoints) =
            (log_dir()?.join(format!("{name}.java")), endpoints(&cluster, Language::Java));
        fs::write(&file, source)?;
        let arguments = Vec::from_iter([&*endpoints].iter().chain(arguments).map(|it| Path::new(*it)));
        Program::start_in(&ROCKETMQ, name, &cluster.client(), &file.to_string_lossy(), &arguments)
    };
    let store = &*store.path().to_string_lossy();
    let die_before = |line: &str, order: &str| {
        assert_eq!(example.matches(line).count(), 1);
        let source = example.replace(line, &format!("Runtime.getRuntime().halt(0); {line}"));
        start(order, &source, &["orders", store, order])?.succeed()
    };
    let payments = start("payments", &example, &["payments"])?;
    expect_lines(&payments, &["waiting for orders"])?;

    die_before("transaction.commit();", "order-1")?;
    assert_eq!(stored(&cluster, "orders")?, [""; 0]);
    let restarted = start("restarted", &example, &["orders", store])?;
    expect_lines(&restarted, &["checked order-1: stored"])?;
    expect_lines(&payments, &["waiting for orders", "charged order-1"])?;
    drop(restarted);

    die_before("if (insert(store, order, id)", "order-2")?;
    let orders = start("orders", &example, &["orders", store, "order-1", "order-3"])?;
    expect_lines(
        &orders,
        &["refused order-1: its number is taken", "placed order-3", "checked order-2: not stored"],
    )?;
    expect_lines(&payments, &["waiting for orders", "charged order-1", "charged order-3"])?;
    wait_until_decided(&cluster)?;
    assert_eq!(stored(&cluster, "orders")?, ["order-1", "order-3"]);
    Ok(())
}

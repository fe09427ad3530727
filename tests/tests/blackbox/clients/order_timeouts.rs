//! `examples/order_timeouts.py`.

use anyhow::Result;
use tailrace_tests::*;

use super::programs::{install, printed, with_deadline};
use crate::timers::{DELAY, Schedule, TARGET};

#[test]
#[ignore = "needs Python; run `cargo xtask clients`"]
fn only_the_unpaid_orders_expire() -> Result<()> {
    let python = install("confluent-kafka")?.join("confluent-kafka/bin/python");
    let cluster = TestCluster::running(3, &[])?;
    let client = cluster.client();
    let schedule =
        Schedule { client: client.clone(), topic: "order-timeouts".into(), target: "expired-orders".into() };
    client.create(
        NewTopic::new(&schedule.topic, 3).config(TARGET, &schedule.target).config(DELAY, "1800000"),
    )?;
    client.create(NewTopic::new("payments", 1))?;
    let run = |arguments: &str| {
        let mut example = with_deadline(&python);
        example.arg(workspace().join("examples/order_timeouts.py")).args(arguments.split(' '));
        printed(example.args(["--bootstrap", &client.bootstrap()]))
    };
    for arguments in ["place paid --seconds 1", "place unpaid --seconds 1", "place waiting", "pay paid"] {
        run(arguments)?;
    }
    assert!(run("place never --seconds 1e9").is_err(), "a refusal must not pass in silence");
    // Only now, so that a slow machine cannot make the payment late.
    schedule.create_target(1, &[])?;
    assert_eq!(run("watch --count 1")?, ["unpaid has expired"]);
    schedule.wait_for_counts([1, 1, 1])?;
    wait::until("the payment", || {
        anyhow::ensure!(
            table_of(client.committed("payments", 0)?) == [("paid".into(), "paid".into())].into()
        );
        Ok(())
    })
}

//! `tailrace transactions`.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_tests::*;

use super::consume;
use crate::set_aside::{Backup, kill_when_noted};

const TIMEOUT_MS: i32 = 600_000;

#[test]
fn an_open_transaction_is_found_and_aborted_through_another_broker() -> Result<()> {
    let cluster = TestCluster::running(3, &["transaction.state.log.num.partitions=3"])?;
    let client = cluster.client();
    client.create(NewTopic::new("t", 1))?;
    assert_eq!(
        (rows(&client, "transactions")?.len(), warnings(&client, "transactions")?),
        (0, String::new())
    );
    let mut session = Session::start(&client, "stuck", Protocol::New, TIMEOUT_MS)?;
    session.write("t", Batch::of(["open"]), 0)?;
    client.append("t", 0, Batch::of(["behind"]))?;
    let far = Client::new([cluster[(session.coordinator()?.0 + 1) % 3].ports.kafka.as_str()]);
    assert_eq!(
        columns(
            &rows(&far, "transactions")?,
            &["transactional_id", "state", "timeout_seconds", "partitions"]
        ),
        json!([["stuck", "Ongoing", 600.0, [{"topic": "t", "partition": 0}]]])
    );
    assert!(rows(&far, "transactions --topic other")?.is_empty());
    assert!(rows(&far, "transactions abort --hanging --yes")?.is_empty());
    fails(&far, "transactions abort stuck", 1, "--yes")?;
    assert_eq!(consume(&client, "t")?, "");

    rows(&far, "transactions abort stuck --yes")?;
    assert_eq!(consume(&client, "t")?, "behind\n");
    assert!(session.end(true).is_err());
    fails(&far, "transactions abort stuck --yes", 1, "no open transaction")
}

#[test]
fn one_that_ended_while_its_topic_was_set_aside_hangs_until_it_is_aborted() -> Result<()> {
    let mut cluster = TestCluster::running(1, &["transaction.state.log.num.partitions=1"])?;
    let client = cluster.client();
    let mut session = Session::start(&client, "lost", Protocol::Old, TIMEOUT_MS)?;
    let backup = Backup::of(&cluster[0])?;
    client.create(NewTopic::new("hangs", 1))?;
    session.write("hangs", Batch::of(["open"]), 0)?;
    client.append("hangs", 0, Batch::of(["behind"]))?;
    kill_when_noted(&mut cluster[0], "hangs")?;
    backup.restore(&cluster[0])?;
    cluster.start()?;
    session.end(false)?;
    session.wait_for_state("CompleteAbort")?;
    rows(&client, "set-aside take-back hangs")?;
    let mut healthy = Session::start(&client, "healthy", Protocol::Old, TIMEOUT_MS)?;
    healthy.write("hangs", Batch::of(["kept"]), 0)?;

    wait::until("both to be listed", || {
        let listed = columns(&rows(&client, "transactions")?, &["transactional_id", "state"]);
        ensure!(listed == json!([[null, "Hanging"], ["healthy", "Ongoing"]]), "{listed}");
        Ok(())
    })?;
    assert_eq!(rows(&client, "transactions abort --hanging --topic hangs --yes")?.len(), 1);
    healthy.end(true)?;
    assert_eq!(consume(&client, "hangs")?, "behind\nkept\n");
    assert!(rows(&client, "transactions")?.is_empty());
    Ok(())
}

//! Flink's Kafka source and its exactly-once sink.

use anyhow::{Result, ensure};
use tailrace_tests::*;

use super::program::{FLINK, Program};

const PARTITIONS: i32 = 3;
/// Named after how their sinks name transactions.
const COPIES: [&str; 2] = ["INCREMENTING", "POOLING"];

/// The lines written so far.
#[derive(Default)]
struct Input(Vec<String>);

impl Input {
    fn write(&mut self, client: &Client) -> Result<()> {
        for partition in 0..PARTITIONS {
            let lines: Vec<_> = (self.0.len()..).take(10).map(|number| format!("{number:06}")).collect();
            client.append("in", partition, Batch::of(&lines))?;
            self.0.extend(lines);
        }
        Ok(())
    }

    /// Keeps writing until all that came before is copied, so that a fault which follows at once is
    /// likely to meet an open transaction.
    fn feed(&mut self, client: &Client, job: &Program) -> Result<()> {
        self.write(client)?;
        let due = self.0.clone();
        job.until("the copies to catch up", || {
            self.write(client)?;
            for topic in COPIES {
                let copied = copied(client, topic)?;
                let missing = due.iter().find(|line| copied.binary_search(line).is_err());
                ensure!(missing.is_none(), "{topic} lacks {missing:?}");
            }
            Ok(())
        })?;
        self.write(client)
    }
}

/// The committed lines, sorted, of which none may be there twice.
fn copied(client: &Client, topic: &str) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for partition in 0..PARTITIONS {
        lines.extend(client.committed(topic, partition)?.into_iter().filter_map(|entry| entry.value));
    }
    lines.sort();
    assert_eq!(lines.windows(2).find(|pair| pair[0] == pair[1]), None, "in {topic}");
    Ok(lines)
}

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn each_line_is_copied_once_when_brokers_are_killed_and_the_job_fails() -> Result<()> {
    let mut cluster = TestCluster::running(3, &[])?;
    let (client, mut input) = (cluster.client(), Input::default());
    for topic in [&["in"][..], &COPIES].concat() {
        client.create(NewTopic::new(topic, PARTITIONS))?;
    }
    let job = Program::start_in(&FLINK, "job", &client, "dev.tailrace.flink.Copy", &[])?;

    // Each in turn, so that every coordinator and every leader dies.
    for id in 0..3 {
        cluster.wait_for_voters()?;
        input.feed(&client, &job)?;
        cluster[id].kill()?;
        input.feed(&cluster.client(), &job)?;
        cluster.start()?;
        for topic in [&["in", "__transaction_state"][..], &COPIES].concat() {
            client.wait_for(topic, "full in-sync sets", Partition::is_whole)?;
        }
    }

    input.feed(&client, &job)?;
    client.append("in", 0, Batch::of(["crash"]))?;
    input.feed(&client, &job)?;
    input.0.push("crash".into());
    for topic in COPIES {
        job.expect("every line, once", &input.0[..], || copied(&client, topic))?;
    }
    job.expect("the offsets of its last checkpoint", input.0.len() as i64, || {
        Ok(Group::find(&client, "flink", "in")?.offsets()?.values().sum::<i64>())
    })
}

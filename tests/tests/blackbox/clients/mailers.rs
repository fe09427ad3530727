//! The queue that the example workers serve, and `examples/worker.py`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use super::programs::install;

const BACKOFF: Duration = Duration::from_secs(1);

pub fn queue_emails(client: &Client) -> Result<()> {
    let configs = format!(
        "share.auto.offset.reset=earliest tailrace.share.ordering=key tailrace.share.backoff.ms={}",
        BACKOFF.as_millis()
    );
    rows(
        client,
        &format!("groups configure mailers {configs} errors.deadletterqueue.topic.name=dlq.mailers"),
    )?;
    client.create(NewTopic::new("emails", 1))?;
    client.create(NewTopic::new("dlq.mailers", 1).config("errors.deadletterqueue.group.enable", "true"))?;
    let emails = [("a", "flaky"), ("a", "welcome"), ("b", "malformed")];
    let batch = Batch::keyed(batch::now_ms(), emails.map(|(key, email)| (key, Some(email))));
    client.append("emails", 0, batch).map(drop)
}

/// What a worker has made of the queue.
pub struct Served {
    pub deliveries: Vec<String>,
    pub dead_letters: Vec<i64>,
    /// At least as long as from the first delivery to the last.
    took: Duration,
}

impl Served {
    /// Waits for the queue to run empty. The worker must not have started before `start`.
    pub fn by(client: &Client, log: &Path, mut start: Instant) -> Result<Served> {
        let deliveries = || -> Result<Vec<_>> {
            Ok(fs::read_to_string(log)?
                .lines()
                .filter(|it| it.contains(", delivery "))
                .map(String::from)
                .collect())
        };
        wait::until("the queue to run empty", || {
            let now = Instant::now();
            if deliveries()?.is_empty() {
                start = now;
            }
            let offsets = client.queue_offsets("mailers")?;
            ensure!(offsets == [(3, 0)], "its start and lag are {offsets:?}");
            Ok(())
        })
        .with_context(|| tail(log))?;
        let took = start.elapsed();
        let letters = rows(client, "groups dead-letters mailers")?;
        let dead_letters = letters.iter().filter_map(|letter| letter["offset"].as_i64()).collect();
        Ok(Served { deliveries: deliveries()?, dead_letters, took })
    }

    /// Not every worker prints its outcomes.
    pub fn assert_as_documented(&self, with_outcomes: bool) {
        let expected = [
            ("a: flaky, delivery 1", "release"),
            ("b: malformed, delivery 1", "reject"),
            ("a: flaky, delivery 2", "release"),
            ("a: flaky, delivery 3", "accept"),
            ("a: welcome, delivery 1", "accept"),
        ];
        let line = |(delivery, outcome): (&str, &str)| match with_outcomes {
            true => format!("{delivery}, {outcome}"),
            false => delivery.into(),
        };
        assert_eq!(self.deliveries, expected.map(line));
        assert_eq!(self.dead_letters, [2]);
        assert!(self.took >= 2 * BACKOFF, "two retries took only {:?}", self.took);
    }
}

#[test]
#[ignore = "needs Python; run `cargo xtask clients`"]
fn the_python_worker_retries_and_gives_up() -> Result<()> {
    let mut python = Command::new(install("confluent-kafka")?.join("confluent-kafka/bin/python"));
    let (cluster, log) = (TestCluster::running(3, &[])?, log_dir()?.join("worker.log"));
    let client = cluster.client();
    queue_emails(&client)?;
    fs::write(&log, "")?;
    let start = Instant::now();
    let _worker =
        Process::spawn(python.arg(workspace().join("examples/worker.py")).arg(client.bootstrap()), &log)?;
    Served::by(&client, &log, start)?.assert_as_documented(true);
    Ok(())
}

//! What the commands that move replicas share: following moves through failovers, with [`Watcher`].

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use tailrace_client::{Client, Connection, Error};
use tailrace_rpc::admin::{AdminCall, MoveReport, Moves, Partitions};

use super::bootstrap;
use super::output::{Row, counted, joined, or_dash};
use super::progress::{Progress, percent};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Much longer than a failover.
const RETRY_FOR: Duration = Duration::from_secs(30);

#[derive(Args)]
#[group(skip)]
pub struct Wait {
    /// End once the moves have started. They go on by themselves, as they do after Ctrl-C
    #[arg(long)]
    no_wait: bool,
}

impl Wait {
    /// Fails if someone cancels or redirects one meanwhile.
    pub async fn until_done(&self, bootstrap: &bootstrap::Flags, moves: &[MoveReport]) -> Result<()> {
        let Some(first) = moves.first().filter(|_| !self.no_wait) else { return Ok(()) };
        let (mut watcher, topics) = (Watcher::new(bootstrap), vec![first.topic.clone()]);
        let targets = BTreeMap::from_iter(moves.iter().map(|it| (it.partition, &it.to)));
        loop {
            let mut left = watcher.ask(Moves {}).await?;
            left.retain(|it| it.topic == first.topic && targets.contains_key(&it.partition));
            if left.is_empty() {
                break;
            }
            watcher.progress.show(|| summary(&left));
            watcher.pause().await;
        }
        // One may be allowed to move a topic and not to see it.
        let Ok(now) = watcher.try_ask(Partitions { topics }).await? else { return Ok(()) };
        let astray =
            now.iter().filter(|it| targets.get(&it.partition).is_some_and(|to| **to != it.replicas)).count();
        ensure!(astray == 0, "{astray} of {} moves were cancelled or changed meanwhile", moves.len());
        Ok(())
    }
}

pub struct Watcher {
    client: Client,
    connection: Option<Connection>,
    pub progress: Progress,
}

impl Watcher {
    pub fn new(bootstrap: &bootstrap::Flags) -> Watcher {
        Watcher { client: bootstrap.client(), connection: None, progress: Progress::anywhere() }
    }

    /// The request must be safe to repeat.
    pub async fn ask<Q: AdminCall + Clone>(&mut self, request: Q) -> Result<Q::Answer> {
        Ok(self.try_ask(request).await?.map_err(Error::AdminRefused)?)
    }

    async fn try_ask<Q: AdminCall + Clone>(&mut self, request: Q) -> Result<Result<Q::Answer, String>> {
        let began = Instant::now();
        loop {
            let attempt = async {
                let mut connection = match self.connection.take() {
                    Some(open) => open,
                    None => self.client.connect().await?,
                };
                let answer = connection.try_admin(request.clone()).await?;
                self.connection = Some(connection);
                Ok::<_, Error>(answer)
            };
            match attempt.await {
                Err(error) if error.code().is_none() && began.elapsed() < RETRY_FOR => self.pause().await,
                answer => return Ok(answer?),
            }
        }
    }

    /// Between two steps of a long task. It shows `heading`, and the obstacle or else how far the moves have come.
    pub async fn report(&mut self, heading: &str, obstacle: Option<String>) -> Result<()> {
        if self.progress.is_due() {
            let detail = match obstacle {
                Some(why) => Some(format!("waiting: {why}")),
                None => {
                    Some(self.ask(Moves {}).await?).filter(|moves| !moves.is_empty()).map(|it| summary(&it))
                }
            };
            self.progress.show(|| detail.map_or(heading.into(), |detail| format!("{heading}; {detail}")));
        }
        self.pause().await;
        Ok(())
    }

    async fn pause(&self) {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn summary(moves: &[MoveReport]) -> String {
    let (copied, total) = moves.iter().filter_map(bytes).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let share = if total > 0 { format!(", {}% copied", percent(copied, total)) } else { String::new() };
    format!("{} moving{share}", counted(moves.len() as u64, "partition"))
}

fn bytes(report: &MoveReport) -> Option<(u64, u64)> {
    report.copied_bytes.zip(report.total_bytes)
}

impl Row for MoveReport {
    const COLUMNS: &[&str] = &["TOPIC", "PARTITION", "FROM", "TO", "COPIED"];

    fn cells(&self) -> Vec<String> {
        let share = bytes(self).map(|(copied, total)| format!("{}%", percent(copied, total)));
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            joined(&self.from),
            joined(&self.to),
            or_dash(share),
        ]
    }
}

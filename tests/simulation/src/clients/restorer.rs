//! An administrator who watches the backup, restores topics from it, reads them and deletes them again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tailrace_metadata::restore::Source;
use tailrace_rpc::admin::{BackupReport, BackupStatus, RestoreTopic};
use tailrace_types::TopicId;
use tokio::time::Instant;

use super::logs::{Log, read_topic};
use super::{FLUSHED, LEDGER, Observed, PLAIN, Stage, TABLE, deleter};
use crate::run::FAULTS_FOR;

/// A topic that was restored, to be judged once its original's whole log is known.
pub struct TopicCopy {
    pub name: String,
    /// It may be an earlier copy, which had been deleted.
    pub of: String,
    pub point: u64,
    pub as_of_ms: i64,
    pub logs: Vec<Log>,
}

pub async fn status(stage: &Stage) -> Result<BackupReport> {
    let report = stage.any_broker().await?.admin(BackupStatus {}).await?;
    let mut history = stage.history.lock();
    if let Some(points) = report.oldest_point_ms.zip(report.newest_point_ms) {
        history.timeline.points.note(points);
    }
    Ok(report)
}

pub async fn run(stage: Arc<Stage>, observed: Arc<Mutex<Observed>>, may_expire: bool) -> Vec<TopicCopy> {
    let (stage, end, mut copies) = (&*stage, Instant::now() + FAULTS_FOR, Vec::<TopicCopy>::new());
    let mut names = (0..).map(|number| format!("copy-{number}"));
    while Instant::now() < end {
        stage.pause(1000).await;
        let Ok(report) = status(stage).await else { continue };
        let Some((oldest, newest)) = report.oldest_point_ms.zip(report.newest_point_ms) else { continue };
        let mut rng = stage.rng.lock().fork();
        let was_read = |name: &&str| copies.iter().any(|copy| copy.name == *name);
        let deleted = report.deleted_topics.iter().map(|topic| &*topic.name).find(was_read);
        let (topic, time_ms) = match deleted.filter(|_| rng.bool()) {
            Some(deleted) => (deleted, None),
            None if rng.u8(..3) > 0 => continue,
            None => (
                [PLAIN, FLUSHED, LEDGER, TABLE][rng.usize(..4)],
                rng.bool().then(|| rng.i64(oldest..=newest)),
            ),
        };
        let (topic, name) = (topic.to_owned(), names.next().unwrap_or_default());
        let asked =
            RestoreTopic { topic: topic.clone(), new_name: name.clone(), time_ms, validate_only: false };
        let Some((id, point, as_of_ms)) = order(stage, &observed, asked).await else { continue };
        if time_ms.is_some_and(|time| as_of_ms > time) {
            stage
                .history
                .lock()
                .violated(format!("{name} is as of {as_of_ms}, and {time_ms:?} was asked for"));
        }
        let read = async || match read_topic(stage, &name).await {
            Err(why) if may_expire => {
                let is_expired =
                    |it: &String| it.starts_with(&format!("{name}-")) && it.contains("cannot be restored");
                ensure!(status(stage).await?.problems.iter().any(is_expired), why);
                Ok(None)
            }
            logs => logs.map(Some),
        };
        match stage.insist(read).await {
            Some(logs) => copies.push(TopicCopy { name, of: topic, point, as_of_ms, logs }),
            None => stage.history.lock().count("restored topics whose point had expired"),
        }
        stage.pause(2000).await;
        deleter::delete(stage, id).await;
    }
    copies
}

/// Returns the new topic and its point, if it appears. One that appears much later stays, unread.
async fn order(
    stage: &Stage,
    observed: &Mutex<Observed>,
    asked: RestoreTopic,
) -> Option<(TopicId, u64, i64)> {
    let name = asked.new_name.clone();
    let ask = async { anyhow::Ok(stage.any_broker().await?.admin(asked).await?) };
    ask.await.context("restoring a topic").inspect_err(|why| tracing::debug!("{why:#}")).ok();
    tokio::time::sleep(Duration::from_millis(100)).await;
    let image = &observed.lock().image;
    let id = image.topic_named(&name)?.id;
    match image.origin(id).map(|origin| (origin.source, origin.as_of.0))? {
        (Source::Copy { point, .. }, as_of_ms) => Some((id, point, as_of_ms)),
        _ => None,
    }
}

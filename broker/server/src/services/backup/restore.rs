//! Bringing a new cluster's metadata back from a backup. Each step may be repeated, by this controller or the next.
//!
//! The records follow by themselves: a blank leader starts its log from the bucket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_metadata::restore::{Origin, Restore, RestoreOrder, RestoreStep, Source};
use tailrace_metadata::{Command, Record, TopicKind, encoding};
use tailrace_partition::Work;
use tailrace_remote::{Catalog, DeletedTopic, Error, Repository, Result};
use tailrace_rpc::admin::show_time;
use tailrace_types::{ClusterId, Offset, PartitionId, Timestamp, TopicId};
use tokio::time::{Instant, sleep, timeout};

use super::{BackupService, FIRST_RETRY, LAST_RETRY};
use crate::cluster::backup_source::{Backup, read_saved};

const FOUNDERS_WAIT: Duration = Duration::from_secs(10);
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(30);
const RECORD_BYTES_PER_STEP: usize = 256 << 10;

/// Returns once the cluster is not being restored.
pub(super) async fn run(service: &Arc<BackupService>) {
    let (env, mut pause) = (&service.broker.env, FIRST_RETRY);
    while let Some(order) =
        Some(env.image()).filter(|it| it.is_restoring()).and_then(|it| it.policy.restore.clone())
    {
        let outcome = restore(service, order).await;
        env.remote.note_outcome(Work::Restore, &outcome);
        if outcome.is_err() {
            sleep(pause).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }
}

async fn restore(service: &Arc<BackupService>, order: RestoreOrder) -> Result<()> {
    let (env, cluster) = (&service.broker.env, service.broker.cluster);
    // With fewer, the topics would get fewer replicas.
    let has_all = when(&env.images, |image| {
        let takers = image.live_brokers().filter(|broker| broker.takes_replicas()).count();
        (takers >= image.policy.founders.into()).then_some(())
    });
    let absent = |_| Error::Unavailable("not all of the brokers that founded it are up".into());
    timeout(FOUNDERS_WAIT, has_all).await.map_err(absent)?;

    let source = env.remote.open_source(&order.url)?;
    let (repository, begun, now) = (source.clone(), env.image().restore().copied(), env.now());
    let takes_over = service.settings().is_own(&order.url);
    let read = async move {
        let Some(restore) = begun else {
            let backup = Backup::at(&repository, order.time, now).await?;
            return Ok((choose(&repository, &backup.catalog, takes_over, now).await?, backup));
        };
        Ok((restore, Backup::of(&repository, restore.point).await?))
    };
    let (restore, Backup { catalog, saved }) = env.host.remote(read).await?;
    submit(service, vec![RestoreStep::Begin(restore)]).await?;
    if env.image().restore() != Some(&restore) {
        return Ok(());
    }
    tracing::info!(
        url = source.url,
        point = show_time(restore.as_of.0),
        restore.takes_over,
        "restoring the cluster"
    );
    if restore.takes_over {
        let (own, catalog) = (env.remote.own.clone().unwrap_or(source), catalog.clone());
        let topics = saved.topics.iter().map(|topic| topic.id).collect();
        env.host
            .remote(async move { take_over(&own, (catalog, topics), restore, cluster, now).await })
            .await?;
    }

    let source = if restore.takes_over { Source::Own } else { Source::Other };
    let origin = |topic| Origin {
        source,
        partitions: with_records(&catalog, topic),
        as_of: restore.as_of,
        restored: now,
    };
    // Coordinators and timers begin only when all that they refer to is there.
    let (internal, others): (Vec<_>, Vec<_>) =
        saved.topics.into_iter().partition(|topic| TopicKind::of(&topic.name, &topic.configs).is_internal());
    let steps = |topics: Vec<_>| {
        let step = |topic: tailrace_metadata::restore::SavedTopic| {
            let origin = origin(topic.id);
            RestoreStep::Topic(topic, origin)
        };
        Vec::from_iter(topics.into_iter().map(step))
    };
    for steps in [steps(others), in_steps(saved.records), steps(internal), vec![RestoreStep::Finish]] {
        submit(service, steps).await?;
    }
    tracing::info!("the cluster is restored, and serves from the bucket while it copies the records");
    Ok(())
}

/// The old cluster's numbers count as of its last point, whichever is restored.
async fn choose(
    repository: &Repository,
    catalog: &Catalog,
    takes_over: bool,
    now: Timestamp,
) -> Result<Restore> {
    let newest = repository.newest().await?.unwrap_or_default().max(catalog.header.at.number);
    let (last, at) = (repository.readable_header(newest).await?, catalog.header.at);
    let seconds = now.0.saturating_sub(last.at.time.0) / 1000;
    let epochs = catalog.contents.archives.values().filter_map(|archive| Some(archive.epochs.last()?.0));
    let (leader_epoch, next_producer) =
        Restore::fresh_numbers(epochs.fold(last.leader_epoch, Ord::max), last.next_producer, seconds);
    Ok(Restore { point: at.number, as_of: at.time, takes_over, leader_epoch, next_producer, is_done: false })
}

/// The old owner may still be running, and win a race for the next point.
async fn take_over(
    own: &Repository,
    (catalog, topics): (Catalog, BTreeSet<TopicId>),
    restore: Restore,
    cluster: ClusterId,
    now: Timestamp,
) -> Result<()> {
    let mut known = None::<Catalog>;
    loop {
        let newest = own.newest().await?.ok_or_else(|| Error::Refused("the backup is gone".into()))?;
        let mut last = own.salvage(newest, known.as_ref()).await?;
        if last.header.owner == cluster {
            return Ok(());
        } else if last.header.horizon.number > restore.point {
            return Err(Error::Refused("its point has expired meanwhile; begin again on blank disks".into()));
        }
        if known.replace(last.clone()).is_some_and(|known| known.header.at.number == newest) {
            return Err(Error::Unavailable(format!(
                "the bucket has point {}, and does not list it",
                newest + 1
            )));
        }
        // The topics that the restore undoes stay restorable like deleted ones.
        if let Some((whole, later)) = last.header.whole.zip(read_saved(own, &last.header).await.ok()) {
            let undone =
                later.topics.into_iter().map(|it| DeletedTopic { id: it.id, name: it.name, last: whole });
            last.contents.deleted.extend(undone);
        }
        last.contents.deleted.retain(|topic| !topics.contains(&topic.id));
        (last.header.leader_epoch, last.header.next_producer) = (restore.leader_epoch, restore.next_producer);
        if own.create(&catalog.clone().take_over(&last, cluster, now).1).await? {
            return Ok(());
        }
    }
}

/// The partitions that have ever had any.
pub(super) fn with_records(catalog: &Catalog, topic: TopicId) -> BTreeSet<i32> {
    let archives = catalog
        .contents
        .archives
        .range(PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX });
    archives.filter(|(_, archive)| archive.end > Offset(0)).map(|(id, _)| id.index).collect()
}

fn in_steps(records: Vec<Record>) -> Vec<RestoreStep> {
    let (mut steps, mut bytes) = (Vec::<Vec<Record>>::new(), 0);
    for record in records {
        bytes += encoding::encode(&record).len();
        match steps.last_mut().filter(|_| bytes <= RECORD_BYTES_PER_STEP) {
            Some(step) => step.push(record),
            None => {
                bytes = encoding::encode(&record).len();
                steps.push(vec![record]);
            }
        }
    }
    steps.into_iter().map(RestoreStep::Records).collect()
}

async fn submit(service: &BackupService, steps: Vec<RestoreStep>) -> Result<()> {
    let at_once = if matches!(steps.first(), Some(RestoreStep::Records(_))) { 1 } else { 256 };
    for commands in Vec::from_iter(steps.into_iter().map(Command::Restore)).chunks(at_once) {
        for outcome in service.broker.submit(commands, Instant::now() + SUBMIT_TIMEOUT).await {
            outcome.map_err(|refused| Error::Unavailable(refused.to_string()))?;
        }
    }
    Ok(())
}

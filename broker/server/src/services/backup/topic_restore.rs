//! Bringing one topic back into a running cluster, under a new name. The copy shares the old topic's objects.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidRequest, KafkaStorageError, UnknownTopicOrPartition};
use tailrace_metadata::Command;
use tailrace_metadata::restore::{Origin, Source};
use tailrace_partition::{ApiError, Ownership, refuse};
use tailrace_remote::Error;
use tailrace_rpc::admin::{RestoreTopic, RestoredTopic, show_time};
use tailrace_settings::remote::{BACKUP_ENABLE, URL};
use tailrace_types::{LeaderEpoch, PartitionId, Timestamp, TopicId};
use tokio::time::{Instant, sleep, timeout};

use super::BackupService;
use super::calls::AskStatus;
use super::restore::with_records;
use crate::cluster::backup_source::Backup;
use crate::services::lag::ROUND_TIMEOUT;
use crate::services::relay::RETRY;

const READ_TIMEOUT: Duration = Duration::from_secs(15);

impl BackupService {
    /// The command that restores it, and what that comes to.
    pub async fn plan_restore(&self, asked: &RestoreTopic) -> Result<(Command, RestoredTopic), ApiError> {
        let (env, name, now) = (&self.broker.env, &asked.topic, self.broker.env.now());
        let backup = timeout(READ_TIMEOUT, self.backup_with(name, asked.time_ms.map(Timestamp))).await;
        let Backup { catalog, saved } =
            backup.or_else(|_| refuse(KafkaStorageError, "the bucket is slow to answer; try again"))??;
        let at = catalog.header.at;
        let Some(topic) = saved.topics.iter().find(|topic| topic.name == *name) else {
            let why = format!(
                "the backup point of {} has no topic {name}; `tailrace backup status` lists the deleted topics",
                show_time(at.time.0)
            );
            return refuse(UnknownTopicOrPartition, why);
        };
        let partitions = with_records(&catalog, topic.id);
        let archives =
            partitions.iter().filter_map(|&index| catalog.archive(PartitionId { topic: topic.id, index }));
        if archives.clone().any(|archive| archive.is_left_out) {
            return refuse(
                InvalidRequest,
                format!("{name} had {BACKUP_ENABLE}=false, so the backup lacks its records"),
            );
        }
        let epochs = archives.clone().filter_map(|archive| Some(archive.epochs.last()?.0.0));
        let epoch = LeaderEpoch(epochs.max().map_or(0, |epoch| epoch.saturating_add(1)));
        let restored = RestoredTopic {
            name: asked.new_name.clone(),
            point_ms: at.time.0,
            partitions: topic.partitions,
            records: archives.clone().map(|archive| (archive.end - archive.start) as u64).sum(),
            bytes: archives.map(|archive| archive.bytes()).sum(),
            is_serving: false,
        };
        let source = Source::Copy { topic: topic.id, point: at.number };
        let copy = topic.copy_as(TopicId::from_random(env.host.system.random()), &asked.new_name);
        Ok((
            Command::RestoreTopic(copy, Origin { source, partitions, as_of: at.time, restored: now }, epoch),
            restored,
        ))
    }

    async fn backup_with(&self, name: &str, time: Option<Timestamp>) -> Result<Backup, ApiError> {
        let (remote, now) = (self.remote(), self.broker.env.now());
        let Some(own) = remote.own.clone() else {
            return refuse(
                InvalidRequest,
                format!("the cluster has no backup, since the brokers have no {URL}"),
            );
        };
        let failed = |error: Error| ApiError {
            error: if matches!(error, Error::Refused(_)) { InvalidRequest } else { KafkaStorageError },
            message: error.to_string(),
        };
        remote.sync(self.broker.cluster, None).await.map_err(failed)?;
        let Some(newest) = remote.catalog().filter(|_| remote.ownership() == Ownership::Ours) else {
            return refuse(
                InvalidRequest,
                remote.refusal().unwrap_or("the cluster has no backup point yet".into()),
            );
        };
        let deleted =
            newest.contents.deleted.iter().rfind(|topic| topic.name == name).map(|topic| topic.last.number);
        let name = name.to_owned();
        let read = async move {
            let backup = Backup::at(&own, time, now).await?;
            match deleted.filter(|_| time.is_none() && backup.saved.topics.iter().all(|it| it.name != name)) {
                Some(point) => Backup::of(&own, point).await,
                None => Ok(backup),
            }
        };
        self.broker.env.host.remote(read).await.map_err(failed)
    }

    /// Returns whether all restored partitions serve by the deadline.
    pub async fn await_restored(self: &Arc<Self>, deadline: Instant) -> bool {
        let version = self.broker.env.image().version;
        while Instant::now() < deadline {
            let answers = self.ask_all(&self.live_brokers(), AskStatus {}, ROUND_TIMEOUT).await;
            if answers.into_iter().all(|(_, it)| it.is_ok_and(|it| it.version >= version && it.waiting == 0))
            {
                return true;
            }
            sleep(RETRY).await;
        }
        false
    }
}

//! Finding offsets in partitions, and deleting their oldest records.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::acls::Operation::{ClusterAction, Delete, Describe};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_partition::{FoundOffset, LedPartition, LocalMetadata, OffsetQuery, Replica};
use tailrace_types::{LeaderEpoch, Offset};
use tailrace_wire::TopicRef;
use tokio::time::{Instant, timeout_at};

use super::Ops;
use super::authorizer::Authorizer;
use crate::services::auth::Principal;
use crate::services::missed::retention::count_losses;

pub struct OffsetRequest {
    pub index: i32,
    /// The leader epoch that the client believes in.
    pub epoch: Option<LeaderEpoch>,
    pub query: Result<OffsetQuery, ResponseError>,
}

/// A topic, a partition, and its new start. `None` is the end of what is committed.
type Deletion<'a> = (&'a str, i32, Option<Offset>);

impl Ops {
    /// With `None` for a partition that the request names more than once.
    pub async fn list_offsets(
        &self,
        principal: &Principal,
        topic: &str,
        asked: Vec<Option<OffsetRequest>>,
        read_committed: bool,
    ) -> Vec<Result<Option<FoundOffset>, ResponseError>> {
        let (checked, topic) =
            (self.authorizer(principal).on_topic(Describe, topic), TopicRef::Name(topic.into()));
        let mut answers = Vec::with_capacity(asked.len());
        for asked in asked {
            let look_up = async {
                let OffsetRequest { index, epoch, query } =
                    checked.and(asked.ok_or(ResponseError::InvalidRequest))?;
                let metadata = self.broker.metadata();
                let replica = metadata.led_behind(&topic, index, epoch)?.replica;
                replica.look_up(query?, epoch, read_committed).await
            };
            answers.push(look_up.await);
        }
        answers
    }

    /// Where leader epochs end (KIP-320). Each is a partition, the epoch to find, and the one that the client
    /// believes in.
    pub fn find_epoch_ends(
        &self,
        principal: &Principal,
        topic: &str,
        asked: impl Iterator<Item = (i32, LeaderEpoch, Option<LeaderEpoch>)>,
    ) -> Vec<Result<Option<(LeaderEpoch, Offset)>, ResponseError>> {
        let (acls, metadata) = (self.authorizer(principal), self.broker.metadata());
        let checked = if acls.may(ClusterAction, Kind::Cluster, CLUSTER) {
            Ok(())
        } else {
            acls.on_topic(Describe, topic)
        };
        let topic = TopicRef::Name(topic.into());
        let find = |(index, epoch, current)| {
            checked.and(metadata.led_behind(&topic, index, current))?.replica.end_of_epoch(epoch, current)
        };
        asked.map(find).collect()
    }

    /// Returns each partition's start, once every in-sync replica has stored it.
    pub async fn delete_records(
        &self,
        principal: &Principal,
        asked: &[Deletion<'_>],
        deadline: Instant,
    ) -> Vec<Result<Offset, ResponseError>> {
        let (acls, metadata) = (self.authorizer(principal), self.broker.metadata());
        let mut admitted: Vec<_> = asked.iter().map(|it| admit(acls, &metadata, *it)).collect();
        for it in &mut admitted {
            // A schedule topic's records may go only once its shard has them.
            if let Ok((replica, start)) = it
                && let Some(epoch) = replica.leader_epoch()
                && self.services.timers.safe_start(replica, epoch, *start) < *start
                && !matches!(
                    timeout_at(deadline, self.services.timers.scheduled(replica.id, *start, epoch)).await,
                    Ok(Ok(()))
                )
            {
                *it = Err(ResponseError::RequestTimedOut);
            }
        }
        let moved =
            admitted.iter().flatten().filter(|(replica, start)| replica.with_log(|log| log.start()) < *start);
        let starts: BTreeMap<_, _> = moved.map(|(replica, start)| (replica.id, *start)).collect();
        // If it fails, the next round of retention makes up for it.
        let halfway = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
        count_losses(&self.services.missed, &starts, halfway).await;
        // All first, so that their followers' answers travel together.
        let delete = |(replica, start): (Arc<Replica>, Offset)| {
            replica.delete_records(start).map(|start| (replica, start))
        };
        let deleted: Vec<_> = admitted.into_iter().map(|it| it.and_then(delete)).collect();
        let mut answers = Vec::with_capacity(deleted.len());
        for deleted in deleted {
            let everywhere = async {
                let (replica, start) = deleted?;
                if Instant::now() >= deadline {
                    return Err(ResponseError::RequestTimedOut);
                }
                // A task of its own, since the deadline must not cut its maintenance short.
                let (done, followed) = tokio::sync::oneshot::channel();
                self.broker
                    .env
                    .spawn(async move { _ = done.send(replica.until_deleted(start, deadline).await) });
                let followed = timeout_at(deadline, followed).await.ok().and_then(Result::ok);
                followed.unwrap_or(Err(ResponseError::RequestTimedOut)).map(|()| start)
            };
            answers.push(everywhere.await);
        }
        answers
    }
}

fn admit(
    acls: Authorizer,
    metadata: &LocalMetadata,
    (topic, index, start): Deletion,
) -> Result<(Arc<Replica>, Offset), ResponseError> {
    acls.on_topic(Delete, topic)?;
    let LedPartition { topic, settings, replica } = metadata.led(&TopicRef::Name(topic.into()), index)?;
    topic.kind().check_writable().map_err(|_| ResponseError::InvalidTopicException)?;
    if settings.compact && !settings.delete {
        return Err(ResponseError::PolicyViolation);
    }
    if start.is_some_and(|start| start < Offset(0)) {
        return Err(ResponseError::OffsetOutOfRange);
    }
    Ok((replica.clone(), replica.check_start(start)?))
}

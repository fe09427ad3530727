//! Finding a leader for partitions that have no eligible replica left, by comparing the logs.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_host::when;
use tailrace_metadata as metadata;
use tailrace_metadata::{Command, Image, LogReport};
use tailrace_rpc::peer::{LogEnd, LogEndsRequest, LogEndsResponse, PartitionRef};
use tailrace_types::{BrokerEpoch, LeaderEpoch, LogPosition, Offset, PartitionId};
use tokio::time::timeout;

use super::active::ActiveController;
use crate::cluster::Node;

const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_secs(1);

impl ActiveController {
    pub(super) async fn recover_partitions(&self) {
        let mut images = self.node.env.images.subscribe();
        loop {
            let image = images.borrow_and_update().clone();
            let stranded: Vec<_> = image
                .partitions()
                .filter(|(id, state)| can_recover(&image, *id, state))
                .map(|(id, _)| id)
                .collect();
            if stranded.is_empty() {
                images.changed().await.ok();
                continue;
            }
            self.recover(&image, &stranded).await;
            timeout(RETRY_EVERY, images.changed()).await.ok();
        }
    }

    /// Asks the live replicas where their logs end, and has the rules choose among them.
    async fn recover(&self, image: &Image, stranded: &[PartitionId]) {
        let reports = compare_logs(&self.node, image, stranded).await;
        let elect = |(partition, reports)| {
            let partition_epoch = image.partition(partition)?.partition_epoch;
            Some(Command::Recover { partition, partition_epoch, reports, unclean: false })
        };
        let commands: Vec<_> = reports.into_iter().filter_map(elect).collect();
        let Some(decided) = self.decide(&commands).await else { return };
        let elected = decided.results.iter().filter(|result| result.is_ok()).count();
        if elected > 0 {
            tracing::warn!(
                partitions = elected,
                "elected the most complete log where no replica was known to be whole; records that were \
                 not synced before a power loss may be lost"
            );
        }
    }
}

/// What the live replicas of partitions without a leader say of their logs, where all answer. Any broker
/// may ask.
pub async fn compare_logs(
    node: &Node,
    image: &Image,
    stranded: &[PartitionId],
) -> BTreeMap<PartitionId, Vec<LogReport>> {
    let asked = image.live_brokers().map(|broker| ask(node, image, broker, stranded));
    let mut reports = BTreeMap::<_, Vec<_>>::new();
    for (id, report) in join_all(asked).await.into_iter().flatten() {
        reports.entry(id).or_default().push(report);
    }
    // A live replica that was slow to answer may hold the most.
    reports.retain(|id, reports| {
        let replicas = image.partition(*id).into_iter().flat_map(|state| &state.replicas);
        reports.len() >= replicas.filter(|broker| image.is_live(**broker)).count()
    });
    reports
}

async fn ask(
    node: &Node,
    image: &Image,
    broker: &metadata::Broker,
    stranded: &[PartitionId],
) -> Vec<(PartitionId, LogReport)> {
    let held = stranded
        .iter()
        .filter(|id| image.partition(**id).is_some_and(|state| state.replicas.contains(&broker.id)));
    let partitions: Vec<_> = held.map(|id| PartitionRef::from(*id)).collect();
    if partitions.is_empty() {
        return Vec::new();
    }
    let request = LogEndsRequest { partitions, version: image.version };
    let answer = match broker.disk == node.env.data.disk_id {
        true => timeout(ASK_TIMEOUT, log_ends(node, request)).await.ok(),
        false => {
            let peer = node.env.peer(&broker.peer_address);
            peer.call(request, ASK_TIMEOUT, |mut stub, request| async move { stub.log_ends(request).await })
                .await
                .ok()
        }
    };
    let Some(answer) = answer else { return Vec::new() };
    let report = |end: LogEnd| {
        let partition = end.partition?;
        let position =
            LogPosition { last_epoch: end.last_epoch.map(LeaderEpoch), end: Offset(end.end_offset) };
        let report = LogReport {
            broker: broker.id,
            epoch: BrokerEpoch(answer.broker_epoch),
            position: (!end.damaged).then_some(position),
        };
        Some((partition.id()?, report))
    };
    answer.ends.into_iter().filter_map(report).collect()
}

fn can_recover(image: &Image, id: PartitionId, state: &metadata::Partition) -> bool {
    let is_live = |broker: &_| image.is_live(*broker);
    state.leader.is_none()
        && state.replicas.iter().any(is_live)
        && ((state.needs_recovery() && state.last_known.iter().all(is_live))
            || image.allows_unclean_election(id))
}

/// One broker's answer. It waits until the replicas know that they have no leader, so that their
/// logs stand still.
pub async fn log_ends(node: &Node, request: LogEndsRequest) -> LogEndsResponse {
    let replicas = when(&node.replicas, Clone::clone).await;
    let metadata = when(&replicas.updates, |metadata| {
        (metadata.image.version >= request.version).then(|| metadata.clone())
    })
    .await;
    let report = move |partition: PartitionRef| {
        let position = {
            // It may hold the most once it is repaired, so the election waits for it.
            let replica =
                metadata.replica(partition.id()?).filter(|it| !it.with_log(|log| log.is_interrupted()))?;
            replica.position()
        };
        Some(LogEnd {
            partition: Some(partition),
            damaged: position.is_none(),
            last_epoch: position.and_then(|position| position.last_epoch).map(|epoch| epoch.0),
            end_offset: position.map_or(0, |position| position.end.0),
        })
    };
    // A partition's lock may be held across a disk write, which the control thread must not wait for.
    let ends =
        node.env.host.blocking(move || request.partitions.into_iter().filter_map(report).collect()).await;
    LogEndsResponse { broker_epoch: replicas.epoch.0, ends }
}

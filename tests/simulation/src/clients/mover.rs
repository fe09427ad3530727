//! An administrator who moves replicas about and changes their mind, whatever else is going on.

use std::sync::Arc;

use anyhow::Result;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId};
use tailrace_metadata::internal;
use tailrace_rig::{check, topic_name};
use tokio::time::Instant;

use super::{BRIEF, FLUSHED, LEDGER, PLAIN, SCHEDULE, Stage, TABLE, TARGET};
use crate::run::FAULTS_FOR;

const TOPICS: [&str; 10] = [
    PLAIN,
    FLUSHED,
    BRIEF,
    LEDGER,
    TABLE,
    SCHEDULE,
    TARGET,
    internal::TIMERS.name,
    internal::OFFSETS.name,
    internal::TRANSACTIONS.name,
];

pub async fn run(stage: Arc<Stage>) {
    let end = Instant::now() + FAULTS_FOR;
    while Instant::now() < end && !stage.is_stopping() {
        if let Ok(what) = order(&stage).await {
            stage.history.lock().count(what);
        }
        stage.pause(1500).await;
    }
}

async fn order(stage: &Stage) -> Result<&'static str> {
    let mut rng = stage.rng.lock().fork();
    let mut brokers: Vec<_> = (0..stage.brokers as i32).map(BrokerId).collect();
    rng.shuffle(&mut brokers);
    brokers.truncate(3);
    let cancels = rng.u8(..4) == 0;
    let name = TOPICS[rng.usize(..TOPICS.len())];
    let may_leave = (0..stage.brokers).filter(|id| cancels || !brokers.contains(&BrokerId(*id as i32)));
    stage.orders.lock().moved.extend(may_leave.map(|id| (name, id)));
    let partition = ReassignablePartition::default().with_replicas((!cancels).then_some(brokers));
    let topic = ReassignableTopic::default().with_name(topic_name(name)).with_partitions(vec![partition]);
    let request =
        AlterPartitionReassignmentsRequest::default().with_timeout_ms(2000).with_topics(vec![topic]);
    let reply = stage.any_broker().await?.call(0, &request).await?;
    check(reply.error_code)?;
    reply.responses.iter().flat_map(|topic| &topic.partitions).try_for_each(|it| check(it.error_code))?;
    Ok(if cancels { "moves cancelled" } else { "moves ordered" })
}

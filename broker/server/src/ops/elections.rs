//! ElectLeaders (key 43). Version 1 adds the unclean election (KIP-460), which is a person's order to
//! give a partition without a leader to the most complete log among its live replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    ElectionNotNeeded, EligibleLeadersNotAvailable, InvalidRequest, PolicyViolation,
    PreferredLeaderNotAvailable, RequestTimedOut, UnknownTopicOrPartition,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use tailrace_metadata::acls::Operation::Alter;
use tailrace_metadata::{Command, Image, IsrChange, MAX_PARTITIONS, Partition, Topic};
use tailrace_types::PartitionId;
use tokio::time::{Instant, sleep};

use crate::api::admin::{self, topic_named};
use crate::api::{Call, text};
use crate::broker::Broker;
use crate::controller;
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

/// Before an election that another change overtook, or that a replica did not answer, is held again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Election {
    Preferred,
    Unclean,
}

type Results = BTreeMap<PartitionId, Result<(), Refused>>;

pub async fn handle(call: Call, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let is_for_all = request.topic_partitions.is_none();
    let mut asked = request.topic_partitions.unwrap_or_default();
    let deadline = admin::deadline(request.timeout_ms);
    let held = async {
        call.on_cluster(Alter)?;
        let election = match request.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            other => return refuse(InvalidRequest, format!("there is no election of type {other}")),
        };
        if asked.iter().map(|topic| topic.partitions.len()).sum::<usize>() > MAX_PARTITIONS {
            return Err(PolicyViolation.into());
        }
        let image = admin::current_image(&call, deadline).await?;
        if is_for_all {
            asked = image.topics().map(|topic| in_need(election, topic)).collect();
        }
        let named = asked.iter().flat_map(|topic| topic.partitions.iter().map(move |index| (topic, *index)));
        let ids = named.filter_map(|(topic, index)| find(&image, &topic.topic, index).ok()).collect();
        Ok((elect(call.broker(), election, ids, deadline).await, image))
    };
    let held: Result<_, Refused> = held.await;

    let answer = |topic: &str, index| {
        let (results, image) = held.as_ref().map_err(Clone::clone)?;
        results[&find(image, topic, index)?].clone()
    };
    let topics = asked.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let mut result = PartitionResult::default().with_partition_id(index);
            (result.error_code, result.error_message) = code_and_message(&answer(&topic.topic, index));
            result
        });
        ReplicaElectionResult::default()
            .with_topic(topic.topic.clone())
            .with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default()
        .with_error_code(if call.version > 0 { code_and_message(&held).0 } else { 0 })
        .with_replica_election_results(topics.collect())
}

/// As in Kafka, the reply to an election for all leaves out the partitions that need none.
fn in_need(election: Election, topic: &Topic) -> TopicPartitions {
    let needy = topic.partitions().filter(|(_, state)| !election.is_won(state)).map(|(id, _)| id.index);
    TopicPartitions::default().with_topic(text(&topic.name).into()).with_partitions(needy.collect())
}

fn find(image: &Image, name: &str, index: i32) -> Result<PartitionId, Refused> {
    let topic = topic_named(image, name)?;
    match topic.partition(index) {
        Some(_) => Ok(PartitionId { topic: topic.id, index }),
        None => refuse(UnknownTopicOrPartition, format!("topic {name} has no partition {index}")),
    }
}

/// Goes by what the metadata shows rather than by the controller's answers, which can be lost.
async fn elect(
    broker: &Broker,
    election: Election,
    ids: BTreeSet<PartitionId>,
    deadline: Instant,
) -> Results {
    let (mut results, mut pending, mut is_first) = (Results::new(), Vec::from_iter(ids), true);
    loop {
        let image = broker.node.image();
        pending.retain(|&id| {
            let result = match image.partition(id) {
                None => refuse(UnknownTopicOrPartition, "the topic has been deleted"),
                Some(state) if election.is_won(state) && is_first => Err(ElectionNotNeeded.into()),
                Some(state) if election.is_won(state) => Ok(()),
                Some(state) => match election.check_candidates(&image, state) {
                    Ok(()) if Instant::now() < deadline => return true,
                    Ok(()) => {
                        refuse(RequestTimedOut, "the election did not end in time; it may still take effect")
                    }
                    refused => refused,
                },
            };
            results.insert(id, result);
            false
        });
        if pending.is_empty() {
            return results;
        }
        if !std::mem::take(&mut is_first) {
            sleep(RETRY_PAUSE).await;
        }
        match election {
            Election::Preferred => drop(broker.submit_one(hand_back(&image, &pending), deadline).await),
            Election::Unclean => results.extend(crown_best(broker, &image, &pending, deadline).await),
        }
        pending.retain(|id| !results.contains_key(id));
    }
}

impl Election {
    fn is_won(self, state: &Partition) -> bool {
        match self {
            Election::Preferred => state.leader.as_ref() == state.replicas.first(),
            Election::Unclean => state.leader.is_some(),
        }
    }

    fn check_candidates(self, image: &Image, state: &Partition) -> Result<(), Refused> {
        match (self, state.replicas.first()) {
            (Election::Preferred, Some(preferred)) if !state.isr.contains(preferred) => refuse(
                PreferredLeaderNotAvailable,
                format!("the preferred leader, broker {preferred}, is not in sync"),
            ),
            (Election::Unclean, _) if !state.replicas.iter().any(|id| image.is_live(*id)) => {
                refuse(EligibleLeadersNotAvailable, "none of the partition's brokers is live")
            }
            _ => Ok(()),
        }
    }
}

/// What the leaders themselves would propose. It is void for a partition that has changed since.
fn hand_back(image: &Image, ids: &[PartitionId]) -> Command {
    let change = |&partition: &PartitionId| {
        let state = image.partition(partition)?;
        let (partition_epoch, yield_to) = (state.partition_epoch, state.replicas.first().copied());
        Some(IsrChange {
            partition,
            partition_epoch,
            remove: Vec::new(),
            add: Vec::new(),
            yield_to,
            distrust: None,
        })
    };
    Command::ChangeIsr(ids.iter().filter_map(change).collect())
}

/// Returns the partitions where it is settled that no log can lead.
async fn crown_best(broker: &Broker, image: &Image, ids: &[PartitionId], deadline: Instant) -> Results {
    let (mut hopeless, mut ordered, mut commands) = (Results::new(), Vec::new(), Vec::new());
    for (partition, reports) in controller::compare_logs(&broker.node, image, ids).await {
        let Some(state) = image.partition(partition) else { continue };
        if reports.iter().all(|report| report.position.is_none()) {
            let message = "the log of every live replica is damaged";
            hopeless.insert(partition, refuse(EligibleLeadersNotAvailable, message));
        } else {
            let partition_epoch = state.partition_epoch;
            commands.push(Command::Recover { partition, partition_epoch, reports, unclean: true });
            ordered.push(partition);
        }
    }
    let decided = ordered.into_iter().zip(broker.submit(&commands, deadline).await);
    for (id, _) in decided.filter(|(_, result)| result.is_ok()) {
        let partition = image.topic(id.topic).map(|topic| format!("{}-{}", topic.name, id.index));
        tracing::warn!(
            partition,
            "held an unclean election on a client's order; acknowledged records may be lost"
        );
    }
    hopeless
}

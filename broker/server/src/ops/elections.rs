//! Elections on request. An unclean one (KIP-460) is a person's order to give a partition without a leader to the
//! most complete log among its live replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    ElectionNotNeeded, EligibleLeadersNotAvailable, PolicyViolation, PreferredLeaderNotAvailable,
    RequestTimedOut, UnknownTopicOrPartition,
};
use tailrace_metadata::acls::Operation::Alter;
use tailrace_metadata::{Command, Image, IsrChange, MAX_PARTITIONS, Partition, Topic};
use tailrace_partition::{ApiError, refuse};
use tailrace_types::PartitionId;
use tokio::time::{Instant, sleep};

use super::Ops;
use super::changes::topic_named;
use crate::cluster::{Broker, controller};
use crate::services::auth::Principal;

/// Before an election that another change overtook, or that a replica did not answer, is held again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Election {
    Preferred,
    Unclean,
}

type Results = BTreeMap<PartitionId, Result<(), ApiError>>;

/// Topics, and each partition's result.
type Elected = Vec<(String, Vec<(i32, Result<(), ApiError>)>)>;

impl Ops {
    /// With `None` it is for all. As in Kafka, the answer then leaves out the partitions that need none.
    pub async fn elect_leaders(
        &self,
        principal: &Principal,
        election: Result<Election, ApiError>,
        asked: Option<Vec<(String, Vec<i32>)>>,
        deadline: Instant,
    ) -> Result<Elected, ApiError> {
        self.authorizer(principal).on_cluster(Alter)?;
        let election = election?;
        if asked.iter().flatten().map(|(_, indexes)| indexes.len()).sum::<usize>() > MAX_PARTITIONS {
            return Err(PolicyViolation.into());
        }
        let image = self.current_image(deadline).await?;
        let in_need = |topic: &Arc<Topic>| {
            let needy = topic.partitions().filter(|(_, state)| !election.is_won(state));
            (topic.name.to_string(), needy.map(|(id, _)| id.index).collect())
        };
        let asked = asked.unwrap_or_else(|| image.topics().map(in_need).collect());
        let ids = asked
            .iter()
            .flat_map(|(topic, indexes)| indexes.iter().filter_map(|index| find(&image, topic, *index).ok()))
            .collect();
        let results = elect(&self.broker, election, ids, deadline).await;
        let answer = |(topic, indexes): (String, Vec<i32>)| {
            let partitions = indexes
                .into_iter()
                .map(|index| (index, find(&image, &topic, index).and_then(|id| results[&id].clone())));
            let partitions = partitions.collect();
            (topic, partitions)
        };
        Ok(asked.into_iter().map(answer).collect())
    }
}

fn find(image: &Image, name: &str, index: i32) -> Result<PartitionId, ApiError> {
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
        let image = broker.env.image();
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
            Election::Unclean => {
                results.extend(elect_most_complete(broker, &image, &pending, deadline).await)
            }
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

    fn check_candidates(self, image: &Image, state: &Partition) -> Result<(), ApiError> {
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
async fn elect_most_complete(
    broker: &Broker,
    image: &Image,
    ids: &[PartitionId],
    deadline: Instant,
) -> Results {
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

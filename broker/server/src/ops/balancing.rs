//! Moves of replicas that the broker plans itself, and how far all moves have come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{InvalidReplicaAssignment, UnknownTopicOrPartition};
use tailrace_metadata::acls::Operation::{Alter, Describe};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::balance::{self, Goal, Moves};
use tailrace_metadata::{Command, Image, Move};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::{MoveReport, MoveStep, MoveTopic, Rebalance};
use tailrace_types::{BrokerId, PartitionId, TopicId};
use tokio::time::Instant;

use super::changes::topic_named;
use super::{Ops, Report, partition_named, take_turn};
use crate::services::auth::Principal;

/// For the controller. It is well within a command's own patience.
const PATIENCE: Duration = Duration::from_secs(15);

type LogSizes = BTreeMap<BrokerId, BTreeMap<PartitionId, u64>>;

pub(super) fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

impl Ops {
    /// Starts the moves that give each of the topic's partitions `count` replicas, and returns them. Like any move,
    /// it needs Alter on the cluster.
    pub async fn set_replication_factor(
        &self,
        principal: &Principal,
        topic: &str,
        count: usize,
        validate_only: bool,
    ) -> Result<Vec<MoveReport>, ApiError> {
        let image = self.image_to_move_in(principal).await?;
        let (seen, topic) = (image.clone(), topic_named(&image, topic)?.clone());
        let moves = self.broker.env.host.blocking(move || balance::resize(&seen, &topic, count)).await?;
        match validate_only {
            true => Ok(planned(&image, &moves)),
            false => self.start_moves(&image, moves).await,
        }
    }

    pub async fn move_topic(
        &self,
        principal: &Principal,
        asked: MoveTopic,
    ) -> Result<Vec<MoveReport>, ApiError> {
        let image = self.image_to_move_in(principal).await?;
        let (seen, topic) = (image.clone(), topic_named(&image, &asked.topic)?.clone());
        let brokers = Vec::from_iter(asked.brokers.into_iter().map(BrokerId));
        let Some(index) = asked.partition else {
            let moves =
                self.broker.env.host.blocking(move || balance::confine(&seen, &topic, &brokers)).await?;
            return self.start_moves(&image, moves).await;
        };
        let found = partition_named(&image, &topic.name, index).ok();
        let Some((id, state)) = found.and_then(|id| Some((id, image.partition(id)?))) else {
            return refuse(UnknownTopicOrPartition, format!("{} stores no partition {index}", topic.name));
        };
        balance::check_take_replicas(&image, &brokers)?;
        let count = state.target().len();
        if brokers.len() != count {
            let why = format!("the partition has {count} replicas, so name that many brokers");
            return refuse(InvalidReplicaAssignment, why);
        }
        self.start_moves(&image, Vec::from_iter((state.target() != brokers).then_some((id, brokers)))).await
    }

    pub async fn rebalance(&self, principal: &Principal, asked: Rebalance) -> Result<MoveStep, String> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        if self.broker.node.options.managed {
            return Err("the operator manages this cluster; give its Cluster a new value of the annotation \
                        tailrace.dev/rebalance"
                .into());
        }
        let _turn = take_turn(&self.reports).await?;
        let step = self.rebalance_step(asked.at_once).await;
        Ok(step.unwrap_or_else(|why| MoveStep { obstacle: Some(why), ..MoveStep::default() }))
    }

    async fn rebalance_step(&self, at_once: usize) -> Result<MoveStep, String> {
        let image = self.current_image(deadline()).await.map_err(|why| why.to_string())?;
        if let Some(leaving) =
            image.brokers.values().find(|it| it.leaving.is_some() && image.replicas_on(it.id) > 0)
        {
            let id = leaving.id;
            return Err(format!(
                "broker {id} is being removed; `tailrace brokers remove {id}` goes on with that"
            ));
        }
        let sizes = self.log_sizes(&image).await;
        if let Some(silent) = image.staying_brokers().find(|it| !sizes.contains_key(&it.id)) {
            return Err(format!("broker {} is down", silent.id));
        }
        let (seen, replicas) =
            (image.clone(), self.internal_replicas(&image, image.staying_brokers().count()));
        let plan = move || {
            let sizes = balance::partition_sizes(sizes.values());
            balance::plan(&seen, &Goal { replicas: &replicas, even_out: Some(&sizes), at_once })
        };
        let plan = self.broker.env.host.blocking(plan).await;
        let started = self.start_moves(&image, plan.moves).await.map_err(|why| why.to_string())?;
        Ok(MoveStep { started, obstacle: None, is_done: plan.is_even })
    }

    pub async fn report_moves(&self, principal: &Principal) -> Result<Report<Vec<MoveReport>>, String> {
        self.authorizer(principal).need(Describe, Kind::Cluster, [CLUSTER])?;
        let (_turn, image) = (take_turn(&self.reports).await?, self.broker.env.image());
        let partitions = image.topics().flat_map(|topic| topic.partitions());
        let moving =
            Vec::from_iter(partitions.filter_map(|(id, state)| Some((id, state.moving.as_deref()?))));
        let sizes = if moving.is_empty() { LogSizes::new() } else { self.log_sizes(&image).await };
        let measured = |(id, Move { from, to }): (PartitionId, &Move)| {
            let held = |broker| sizes.get(broker).and_then(|held| held.get(&id)).copied();
            let (whole, added) =
                (from.iter().filter_map(held).max(), to.iter().filter(|it| !from.contains(it)));
            Some(MoveReport {
                copied_bytes: whole.map(|whole| added.clone().filter_map(held).map(|it| it.min(whole)).sum()),
                total_bytes: whole.map(|whole| whole * added.count() as u64),
                ..report(&image, id, to)?
            })
        };
        Ok(Report { answer: moving.into_iter().filter_map(measured).collect(), _turn })
    }

    async fn image_to_move_in(&self, principal: &Principal) -> Result<Arc<Image>, ApiError> {
        let why = "not authorized: moving replicas needs Alter on the cluster";
        self.authorizer(principal).on_cluster(Alter).or_else(|error| refuse(error, why))?;
        self.current_image(deadline()).await
    }

    /// After a refusal, the others have still started.
    pub(super) async fn start_moves(&self, image: &Image, moves: Moves) -> Result<Vec<MoveReport>, ApiError> {
        let reports = planned(image, &moves);
        let commands =
            moves.into_iter().map(|(partition, to)| Command::Reassign { partition, replicas: Some(to) });
        let results = self.broker.submit(&Vec::from_iter(commands), deadline()).await;
        results.into_iter().try_for_each(|result| result.map(drop)).map(|()| reports)
    }

    pub(super) fn internal_replicas(&self, image: &Image, brokers: usize) -> BTreeMap<TopicId, usize> {
        let settings = self.broker.metadata().settings.describe();
        let setting = |name: &str| settings.iter().find(|it| it.definition.name == name)?.value.clone();
        balance::internal_replicas(image, brokers, setting)
    }

    /// Of the brokers that answer.
    async fn log_sizes(&self, image: &Image) -> LogSizes {
        let asked = image.live_brokers().map(|broker| async {
            Some((broker.id, self.broker.env.peer(&broker.peer_address).log_sizes().await.ok()?))
        });
        join_all(asked).await.into_iter().flatten().collect()
    }
}

fn planned(image: &Image, moves: &Moves) -> Vec<MoveReport> {
    moves.iter().filter_map(|(id, to)| report(image, *id, to)).collect()
}

fn report(image: &Image, id: PartitionId, to: &[BrokerId]) -> Option<MoveReport> {
    let [from, to] = [image.partition(id)?.original(), to].map(|ids| ids.iter().map(|id| id.0).collect());
    let topic = image.topic(id.topic)?.name.to_string();
    Some(MoveReport { topic, partition: id.index, from, to, copied_bytes: None, total_bytes: None })
}

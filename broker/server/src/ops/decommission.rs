//! Removing a broker where no operator does. The controller holds how far that has come, so each step is worked
//! out afresh, and whoever drives it may stop and start again.

use std::sync::Arc;

use tailrace_metadata::acls::Operation::Alter;
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::balance::{self, Goal};
use tailrace_metadata::{Command, Image, Leaving, Partition, Topic};
use tailrace_partition::ApiError;
use tailrace_rpc::admin::{Removal, RemovalAction, RemovalState, RemoveBroker};
use tailrace_types::BrokerId;

use super::balancing::deadline;
use super::{Ops, take_turn};
use crate::services::auth::Principal;

const NAMED_TOPICS: usize = 5;

impl Ops {
    pub async fn remove_broker(&self, principal: &Principal, asked: RemoveBroker) -> Result<Removal, String> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        if self.broker.node.options.managed {
            return Err(
                "the operator manages this cluster; lower its Cluster's spec.brokers, and the brokers with \
                        the highest ids go"
                    .into(),
            );
        }
        let (_turn, id) = (take_turn(&self.reports).await?, BrokerId(asked.id));
        let obstacle = match (self.current_image(deadline()).await, asked.action) {
            (Err(why), RemovalAction::Advance { .. }) => Some(why.to_string()),
            (Err(why), _) => return Err(why.to_string()),
            (Ok(image), RemovalAction::Check) => check_can_go(&image, id).map(|()| None)?,
            (Ok(image), RemovalAction::Cancel) => self.recall(&image, id).await.map(|()| None)?,
            // An earlier step forgot it, and its answer was lost.
            (Ok(image), RemovalAction::Advance { .. }) if !image.brokers.contains_key(&id) => None,
            (Ok(image), RemovalAction::Advance { at_once }) => {
                check_can_go(&image, id)?;
                self.advance(image, id, at_once).await.unwrap_or_else(|why| Some(why.to_string()))
            }
        };
        let image = self.broker.env.image();
        let state = match image.brokers.get(&id).map(|broker| broker.leaving) {
            Some(None) => RemovalState::Staying,
            Some(Some(Leaving::Draining)) => RemovalState::Draining,
            Some(Some(Leaving::Released)) => RemovalState::Released,
            None => RemovalState::Removed,
        };
        Ok(Removal { state, replicas: image.replicas_on(id), staying: others_staying(&image, id), obstacle })
    }

    /// Returns what holds it up.
    async fn advance(
        &self,
        image: Arc<Image>,
        id: BrokerId,
        at_once: usize,
    ) -> Result<Option<String>, ApiError> {
        let submit = async |command| self.broker.submit_one(command, deadline()).await.map(|_| None);
        let broker = &image.brokers[&id];
        match broker.leaving {
            None => submit(Command::SetLeaving(id, Some(Leaving::Draining))).await,
            Some(_) if image.replicas_on(id) == 0 => {
                submit(Command::SetLeaving(id, Some(Leaving::Released))).await?;
                if broker.is_live() { Ok(None) } else { submit(Command::ForgetBroker(id)).await }
            }
            Some(_) => {
                let (seen, replicas) =
                    (image.clone(), self.internal_replicas(&image, others_staying(&image, id)));
                let plan =
                    move || balance::plan(&seen, &Goal { replicas: &replicas, even_out: None, at_once });
                let plan = self.broker.env.host.blocking(plan).await;
                let is_stuck =
                    plan.moves.is_empty() && image.partitions().all(|(_, state)| state.moving.is_none());
                self.start_moves(&image, plan.moves).await?;
                Ok(is_stuck.then(|| "they have no leader, or need a broker that is down".into()))
            }
        }
    }

    /// Moves that have ended stay.
    async fn recall(&self, image: &Image, id: BrokerId) -> Result<(), String> {
        if image.brokers.get(&id).is_none_or(|broker| broker.leaving.is_none()) {
            return Err(format!("broker {id} is not being removed"));
        }
        let away = image
            .partitions()
            .filter(|(_, state)| state.original().contains(&id) && !state.target().contains(&id));
        let cancels = away.map(|(partition, _)| Command::Reassign { partition, replicas: None });
        let commands = Vec::from_iter([Command::SetLeaving(id, None)].into_iter().chain(cancels));
        // A move that can no longer be cancelled ends as it would have.
        self.broker
            .submit(&commands, deadline())
            .await
            .swap_remove(0)
            .map(drop)
            .map_err(|why| why.to_string())
    }
}

fn others_staying(image: &Image, id: BrokerId) -> usize {
    image.staying_brokers().filter(|broker| broker.id != id).count()
}

fn check_can_go(image: &Image, id: BrokerId) -> Result<(), String> {
    let broker = image.brokers.get(&id).ok_or_else(|| format!("there is no broker {id}"))?;
    let staying = others_staying(image, id);
    if staying == 0 {
        return Err(format!("broker {id} is the last that stays"));
    }
    if let Some(topics) =
        topics_that(image, |topic| !topic.kind().is_internal() && topic.most_replicas() > staying)
    {
        return Err(format!(
            "these topics have more replicas than the {staying} remaining brokers can hold: {topics}. Add a broker, \
             or lower them with `tailrace topics alter TOPIC --replicas {staying}`"
        ));
    }
    let is_stranded = |state: &Arc<Partition>| state.leader.is_none() && state.replicas.contains(&id);
    match topics_that(image, |topic| broker.leaving.is_none() && topic.partitions.iter().any(is_stranded)) {
        Some(topics) => Err(format!(
            "these topics have partitions on broker {id} with no leader to copy from: {topics}. Start their \
             brokers, or delete the topics"
        )),
        None => Ok(()),
    }
}

fn topics_that(image: &Image, is_meant: impl Fn(&Topic) -> bool) -> Option<String> {
    let names = Vec::from_iter(image.topics().filter(|topic| is_meant(topic)).map(|topic| &*topic.name));
    let (named, more) = names.split_at(names.len().min(NAMED_TOPICS));
    let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
    (!named.is_empty()).then(|| named.join(", ") + &more)
}

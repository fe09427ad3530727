//! Starting, cancelling and listing moves of replicas.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::acls::Operation::{Alter, Describe};
use tailrace_metadata::{Command, Image, Outcome, Partition};
use tailrace_partition::refuse;
use tailrace_types::BrokerId;

use super::authorizer::Checked;
use super::changes::{Answers, ChangeOptions};
use super::{Ops, partition_named};
use crate::services::auth::Principal;

pub struct Reassignment<'a> {
    pub topic: &'a str,
    pub index: i32,
    /// `None` cancels the partition's move.
    pub replicas: Option<Vec<BrokerId>>,
}

type Moving = (Arc<str>, Vec<(i32, Arc<Partition>)>);

impl Ops {
    /// Also tells whether the principal was denied them all.
    pub async fn reassign(
        &self,
        principal: &Principal,
        moves: &[Reassignment<'_>],
        may_resize: bool,
        options: ChangeOptions,
    ) -> (Checked, Answers<Outcome>) {
        let checked = self.authorizer(principal).on_cluster(Alter);
        let plan = |image: &Image, _, Reassignment { topic, index, replicas }: &Reassignment| {
            let partition = checked.and(partition_named(image, topic, *index))?;
            let present = image.partition(partition).map_or(0, |state| state.target().len());
            if !may_resize && replicas.as_ref().is_some_and(|replicas| replicas.len() != present) {
                let message =
                    format!("the partition has {present} replicas, and the request forbids changing that");
                return refuse(ResponseError::InvalidReplicationFactor, message);
            }
            Ok(Command::Reassign { partition, replicas: replicas.clone() })
        };
        (checked, self.decide(moves, |it| (it.topic, it.index), plan, options).await)
    }

    /// The partitions that are moving, by topic. With `None`, all of them.
    pub fn list_reassignments(
        &self,
        principal: &Principal,
        asked: Option<BTreeSet<(&str, i32)>>,
    ) -> Result<Vec<Moving>, ResponseError> {
        self.authorizer(principal).on_cluster(Describe)?;
        let image = self.broker.env.image();
        let topics = image.topics().map(|topic| {
            let is_asked = |index| asked.as_ref().is_none_or(|asked| asked.contains(&(&*topic.name, index)));
            let moving =
                topic.partitions().filter(|(id, state)| state.moving.is_some() && is_asked(id.index));
            (topic.name.clone(), Vec::from_iter(moving.map(|(id, state)| (id.index, state.clone()))))
        });
        Ok(topics.filter(|(_, moving)| !moving.is_empty()).collect())
    }
}

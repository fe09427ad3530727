//! What the APIs that commit and delete a group's offsets share.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use tailrace_coordinator::{Commit, GroupError, GroupShard};
use tailrace_metadata::acls::Operation::Read;
use tailrace_wire::topic_id;
use uuid::Uuid;

use crate::api::{Call, Session, partition_named, text};
use crate::broker::Broker;
use crate::coordinator::{Answer, Shard, Within, refusal};

/// The name of a topic that a request gives by its id. It is empty if there is no such topic.
pub fn name_of(call: &Call, id: Uuid) -> TopicName {
    let view = call.broker().brief_view();
    view.image.topic(topic_id(id)).map(|topic| text(&topic.name)).unwrap_or_default().into()
}

/// The topics of a request that its client may not read, or whose ids are unknown. They are left out
/// of the work.
pub struct Denied {
    names: BTreeSet<String>,
    by_id: bool,
}

impl Denied {
    pub fn among<'a>(call: &Call, topics: impl Iterator<Item = &'a str>) -> Denied {
        let names = topics.filter(|name| call.on_topic(Read, name).is_err()).map(String::from).collect();
        Denied { names, by_id: false }
    }

    /// For topics whose names are from [`name_of`].
    pub fn among_resolved<'a>(call: &Call, topics: impl Iterator<Item = &'a str>) -> Denied {
        Denied { by_id: true, ..Denied::among(call, topics.filter(|name| !name.is_empty())) }
    }

    pub fn has(&self, topic: &str) -> bool {
        self.error(topic).is_some()
    }

    fn error(&self, topic: &str) -> Option<ResponseError> {
        match self.by_id && topic.is_empty() {
            true => Some(ResponseError::UnknownTopicId),
            false => self.names.contains(topic).then_some(ResponseError::TopicAuthorizationFailed),
        }
    }
}

/// Hands out a request's error codes, in the order of its partitions.
pub struct Codes(Result<std::vec::IntoIter<i16>, ResponseError>, Denied);

impl Codes {
    pub fn new(stored: Result<Vec<i16>, ResponseError>, denied: Denied) -> Codes {
        Codes(stored.map(Vec::into_iter), denied)
    }

    /// That a partition does not exist outranks what is wrong with the whole commit, as in Kafka.
    pub fn next(&mut self, broker: &Broker, topic: &str, index: i32) -> i16 {
        use ResponseError::{GroupAuthorizationFailed, TransactionalIdAuthorizationFailed};
        match &mut self.0 {
            Err(error @ (GroupAuthorizationFailed | TransactionalIdAuthorizationFailed)) => error.code(),
            _ if let Some(error) = self.1.error(topic) => error.code(),
            Ok(codes) => codes.next().expect("a code for each partition"),
            Err(error) => {
                partition_named(&broker.brief_view().image, topic, index).err().unwrap_or(*error).code()
            }
        }
    }
}

/// Answers with an error code for each partition.
pub fn store(
    session: &Session,
    shard: &Arc<Shard<GroupShard>>,
    mut commit: Commit,
    within: Option<Within>,
) -> Answer<Result<Vec<i16>, ResponseError>> {
    let (broker, id) = (&session.broker, commit.group);
    let refuse = |error: GroupError| refusal(broker, id, &error);
    shard.append_within(broker, within, |groups, context, effects| {
        let (count, is_outsiders) = (commit.partitions.len(), commit.caller.generation.is_none());
        let stale = is_outsiders.then(|| session.outsider.would_undo(&commit, groups.group(id), context));
        let is_stale = |at: usize| stale.as_ref().is_some_and(|stale| stale.get(at) == Some(&true));
        let mut at = 0..;
        commit.partitions.retain(|_| !at.next().is_some_and(is_stale));

        let mut outcomes = groups.commit(&commit, context, context.now, effects).map_err(refuse)?.into_iter();
        let errors = (0..count).map(|at| match is_stale(at) {
            true => Some(GroupError::UnknownMember),
            false => outcomes.next().and_then(Result::err),
        });
        Ok(errors.map(|error| error.map_or(0, |error| refuse(error).code())).collect())
    })
}

//! What each group has done with one record: [`GroupFate`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_coordinator::{DeliveryState, Group, Status, StoredQueue, Topics};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_metadata::{Topic, internal};
use tailrace_partition::ApiError;
use tailrace_types::{Offset, PartitionId, Timestamp};
use tokio::time::Instant;

use super::Listed;
use crate::ops::{Client, Ops};
use crate::services::coordinator::Context;
use crate::services::relay::{Relayed, relay};
use crate::services::search::{AtOffset, Criteria, LookUp};

/// Of one broker.
const MAX_GROUPS: usize = 20_000;
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It is still ahead of the group.
    Unread,
    /// The group has committed past it, or finished it.
    Read,
    /// A consumer of a queue holds it now.
    InFlight,
    /// A delivery has failed, and another is to follow.
    Retrying,
    /// It is a dead letter.
    GivenUp,
    /// Its dead letter was discarded, or can no longer be resent.
    Discarded,
    /// The group reads a view that does not show it.
    FilteredOut,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GroupFate {
    pub group: String,
    /// The record's topic, or the view through which the group reads it.
    pub topic: String,
    pub fate: Fate,
    /// In a queue: those that have ended, if it is unfinished or was given up.
    pub deliveries: Option<u8>,
    pub retry_at_ms: Option<i64>,
    /// With `read`: why the group may have passed the record without getting it.
    pub doubt: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AskFates {
    /// The record's, and the same of each view of its topic.
    partitions: Vec<PartitionId>,
    offset: Offset,
    timestamp: Timestamp,
}

impl Relayed for AskFates {
    const NAME: &str = "fates";
    /// With the number of shards that have told all.
    type Answer = (Vec<GroupFate>, usize);
}

impl Ops {
    pub async fn trace_record(
        &self,
        client: Client<'_>,
        topic: &str,
        index: i32,
        offset: i64,
    ) -> Result<Listed<GroupFate>, ApiError> {
        let timestamp = Timestamp(self.read_record(client, topic, index, offset).await?.timestamp);
        let (acls, image, _turn) = (
            self.authorizer(client.principal),
            self.broker.env.image(),
            self.searches.take(client.principal).await?,
        );
        let shows_it = |it: &&Arc<Topic>| *it.name == *topic || it.kind().source() == Some(topic);
        let shown = image.topics().filter(shows_it).filter(|it| acls.sees_topic(&it.name));
        let partitions: BTreeMap<_, _> =
            shown.map(|it| (&*it.name, PartitionId { topic: it.id, index })).collect();
        let asked = AskFates {
            partitions: partitions.values().copied().collect(),
            offset: Offset(offset),
            timestamp,
        };
        let ask = |id| relay(&self.broker, id, asked.clone(), PATIENCE, |asked| self.fates_here(asked));
        let (mut items, mut shards) = (Vec::new(), 0);
        for (fates, complete) in
            join_all(Vec::from_iter(image.live_brokers().map(|it| ask(it.id)))).await.into_iter().flatten()
        {
            items.extend(fates.into_iter().filter(|it| acls.may(Describe, Kind::Group, &it.group)));
            shards += complete;
        }
        items.sort_by(|a, b| (&a.group, &a.topic).cmp(&(&b.group, &b.topic)));
        items.dedup_by(|a, b| (&a.group, &a.topic) == (&b.group, &b.topic));
        let views: BTreeSet<_> = items.iter().map(|it| it.topic.clone()).filter(|it| it != topic).collect();
        for (view, &partition) in views.iter().filter_map(|view| Some((view, partitions.get(&**view)?))) {
            let asked = LookUp { partition, offsets: vec![offset], criteria: Criteria::default() };
            if !matches!(self.services.search.look_up(asked).await?[..], [AtOffset::Match(_)]) {
                let passing = items
                    .iter_mut()
                    .filter(|it| it.topic == *view && matches!(it.fate, Fate::Read | Fate::Unread));
                passing.for_each(|it| (it.fate, it.doubt) = (Fate::FilteredOut, None));
            }
        }
        let is_complete =
            shards >= image.topic_named(internal::OFFSETS.name).map_or(0, |it| it.partitions.len());
        Ok(Listed { items, is_complete })
    }

    pub(in crate::ops) async fn fates_here(
        &self,
        asked: AskFates,
    ) -> Result<(Vec<GroupFate>, usize), ApiError> {
        let (mut room, places) =
            (MAX_GROUPS, BTreeMap::from_iter(asked.partitions.iter().map(|id| (id.topic, *id))));
        let read = self.services.groups.read_all(Instant::now() + PATIENCE / 2, |shard, context| {
            let fates = shard.groups().flat_map(|group| {
                let read: BTreeSet<_> = group.topics().filter_map(|topic| places.get(&topic)).collect();
                read.into_iter().filter_map(|id| fate_in(group, *id, &asked, context))
            });
            let fates: Vec<_> = fates.take(room).collect();
            room -= fates.len();
            (fates, room > 0)
        });
        let shards: Vec<_> = read.await.into_iter().flatten().collect();
        let complete = shards.iter().filter(|(_, is_complete)| *is_complete).count();
        Ok((shards.into_iter().flat_map(|(fates, _)| fates).collect(), complete))
    }
}

fn fate_in(group: &Group, id: PartitionId, asked: &AskFates, context: &Context) -> Option<GroupFate> {
    let (topic, queue) = (context.name(id.topic)?, group.share().map(|share| share.queues().get(&id)));
    let (fate, deliveries, retry_at) = match queue {
        Some(queue) => queue.map_or((Fate::Unread, None, None), |queue| fate_in_queue(queue, asked.offset)),
        None if group.offset(topic, id.index, context).is_some_and(|it| it.offset > asked.offset) => {
            (Fate::Read, None, None)
        }
        None => (Fate::Unread, None, None),
    };
    let missed = queue.flatten().map(StoredQueue::missed).or(group
        .traces()
        .losses()
        .get(&id)
        .map(|it| it.missed(context.now.wall)));
    let doubt = if fate != Fate::Read || deliveries.is_some() {
        None
    } else if missed.is_some_and(|missed| missed.skipped > 0) {
        Some("a rewind has skipped records of this partition")
    } else if group.traces().since().get(&id.topic).is_none_or(|since| *since > asked.timestamp) {
        Some("the record is older than the group, which may have begun after it")
    } else {
        None
    };
    let (group, topic, retry_at_ms) = (group.id().into(), topic.into(), retry_at.map(|time| time.0));
    Some(GroupFate { group, topic, fate, deliveries, retry_at_ms, doubt: doubt.map(String::from) })
}

fn fate_in_queue(queue: &StoredQueue, offset: Offset) -> (Fate, Option<u8>, Option<Timestamp>) {
    if queue.backlog().is_none_or(|backlog| offset >= backlog.progress.frontier) {
        return (Fate::Unread, None, None);
    } else if let Some(pending) = queue.pending_at(offset) {
        let (fate, until) = match pending.state {
            DeliveryState::Available if pending.deliveries == 0 => (Fate::Unread, None),
            DeliveryState::Available => (Fate::Retrying, None),
            DeliveryState::WaitingUntil(until)
            | DeliveryState::Invisible { until, is_postponed: true, .. } => (Fate::Retrying, Some(until)),
            DeliveryState::Locked | DeliveryState::Invisible { .. } => (Fate::InFlight, None),
            DeliveryState::Dead(_) => (Fate::GivenUp, None),
        };
        return (fate, Some(pending.deliveries), until);
    }
    let Some((_, letter)) = queue.letters_from(offset).next().filter(|(found, _)| *found == offset) else {
        return (Fate::Read, None, None);
    };
    let fate = match letter.status {
        Status::Waiting => Fate::GivenUp,
        Status::Resent => Fate::Read,
        Status::Discarded | Status::Gone => Fate::Discarded,
    };
    (fate, Some(letter.deliveries), None)
}

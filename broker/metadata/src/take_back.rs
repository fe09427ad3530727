//! Making a topic of logs that brokers have set aside: [`TakeBack`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_types::{BrokerEpoch, BrokerId, LeaderEpoch, ProducerId, TopicId};

use crate::RefusalKind::{InvalidConfig, InvalidRequest, NotSafe};
use crate::{Broker, MetadataDelta, Partition, Record, Refusal, views};

/// Creates the topic unless it exists, and then adds the partitions that it lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TakeBack {
    pub id: TopicId,
    pub name: String,
    pub configs: BTreeMap<String, String>,
    pub partitions: i32,
    /// Fewer, if there are fewer live brokers.
    pub replicas: i16,
    /// By partition. One without a log begins empty.
    pub logs: BTreeMap<i32, Holder>,
    /// The greatest in those logs.
    pub last_producer: Option<ProducerId>,
}

/// The broker that has a partition's log ready. It leads, and is at first the only one in sync.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub broker: BrokerId,
    pub run: BrokerEpoch,
    pub leader_epoch: LeaderEpoch,
}

impl MetadataDelta {
    pub(crate) fn take_back(&mut self, order: &TakeBack) -> Result<(), Refusal> {
        let TakeBack { id, name, .. } = order;
        let existing = self.image.topic(*id).cloned();
        if self.image.was_deleted(*id)
            || existing.as_ref().is_some_and(|it| *it.name != *name || !it.kind().stores_records())
        {
            return InvalidRequest.because(format!("the id {id} belongs to another topic; try again"));
        }
        let added = existing.as_ref().map_or(0, |topic| topic.partitions.len() as i32)..order.partitions;
        if existing.is_some() && added.is_empty() {
            return Ok(());
        }
        let views = existing.as_ref().map_or(0, |topic| self.image.views_of(topic).count());
        self.check_room_for(added.len() * (1 + views))?;
        if let Some(gone) = order.logs.values().find(|it| !self.image.is_live_at(it.broker, it.run)) {
            return NotSafe
                .because(format!("broker {} holds a log, but is not live; try again", gone.broker));
        }
        if order.configs.contains_key(views::SOURCE) {
            return InvalidConfig.because("a topic that is taken back cannot be a view");
        }
        let takers = self.image.live_brokers().filter(|broker| broker.takes_replicas());
        let takers: Vec<_> = takers.cloned().collect();
        if takers.is_empty() {
            return NotSafe.because("no live broker takes replicas; try again");
        }
        let replicas = existing.as_ref().map_or(order.replicas.max(1) as usize, |it| it.replication_factor());
        if existing.is_none() {
            let configs = self.check_new_topic(name, &order.configs)?;
            self.emit(Record::Topic { id: *id, name: name.as_str().into(), configs });
        }
        for index in added {
            let holder = order.logs.get(&index);
            let first = holder.map_or(takers[index as usize % takers.len()].id, |holder| holder.broker);
            let chosen = spread(&self.image.brokers[&first], &takers, index as usize, replicas);
            let min_isr = self.image.min_isr(*id, chosen.len());
            let mut partition = Partition::new(chosen, min_isr, |broker| broker == first);
            partition.leader_epoch = holder.map(|holder| holder.leader_epoch).unwrap_or_default();
            self.emit(Record::Partition(*id, index, Arc::new(partition)));
        }
        self.skip_producer_ids_past(order.last_producer);
        Ok(())
    }
}

/// The first broker, and then the others in turn, those in a rack of their own before the rest.
fn spread(first: &Broker, takers: &[Broker], turn: usize, count: usize) -> Vec<BrokerId> {
    let mut others: Vec<_> = takers.iter().filter(|broker| broker.id != first.id).collect();
    let turn = turn.checked_rem(others.len()).unwrap_or(0);
    others.rotate_left(turn);
    let mut racks = BTreeSet::from([first.rack.name()]);
    let (apart, rest): (Vec<_>, Vec<_>) = others.into_iter().partition(|it| racks.insert(it.rack.name()));
    [first].into_iter().chain(apart).chain(rest).take(count).map(|broker| broker.id).collect()
}

//! Listing the batches that no copy has repaired, and giving them up.

use std::time::Duration;

use futures_util::future::join_all;
use tailrace_metadata::acls::Operation::{Alter, Delete, Describe};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_rpc::admin::{Damage, DamageReport, DamagedPlace, DropDamage, Dropped};
use tailrace_types::PartitionId;
use tokio::sync::oneshot;

use super::{Ops, take_turn};
use crate::cluster::Broker;
use crate::services::auth::Principal;

/// Of one broker, so that an answer fits in a message.
const MAX_PLACES: usize = 10_000;

/// For one broker's answer.
const PATIENCE: Duration = Duration::from_secs(10);

impl Ops {
    /// With `only_here`, of this broker alone.
    pub async fn list_damage(&self, principal: &Principal, only_here: bool) -> Result<DamageReport, String> {
        let acls = self.authorizer(principal);
        acls.need(Describe, Kind::Cluster, [CLUSTER])?;
        let _turn = take_turn(&self.reports).await?;
        let mut all = list(&self.broker, only_here).await;
        all.places.retain(|place| acls.sees_topic(&place.topic));
        Ok(all)
    }

    /// The partition's leader does it. One that was `forwarded` goes no further.
    pub async fn drop_damage(
        &self,
        principal: &Principal,
        asked: DropDamage,
        forwarded: bool,
    ) -> Result<Dropped, String> {
        let acls = self.authorizer(principal);
        acls.need(Alter, Kind::Cluster, [CLUSTER])?;
        acls.need(Delete, Kind::Topic, [&asked.topic])?;
        let _turn = take_turn(&self.reports).await?;
        drop_damage(&self.broker, asked, forwarded).await
    }
}

async fn list(broker: &Broker, only_here: bool) -> DamageReport {
    if only_here {
        return list_here(broker);
    }
    let (image, mut all) = (broker.env.image(), DamageReport::default());
    let here = |_| async { Ok(list_here(broker)) };
    let asking =
        image.brokers.keys().map(|id| async move { (*id, broker.ask(*id, PATIENCE, Damage {}, here).await) });
    for (id, answer) in join_all(asking).await {
        match answer {
            Ok(report) => all.places.extend(report.places),
            Err(why) => drop(all.silent.insert(id, why)),
        }
    }
    all.places.sort();
    all
}

fn list_here(broker: &Broker) -> DamageReport {
    let image = broker.env.image();
    let place = |(id, offset): (PartitionId, _)| {
        let (topic, is_leader) = (image.topic(id.topic)?, image.partition(id)?.leader == Some(broker.id));
        Some(DamagedPlace {
            topic: topic.name.to_string(),
            partition: id.index,
            offset,
            broker: broker.id,
            is_leader,
        })
    };
    let places = broker.replicas.context.damage.places(MAX_PLACES).into_iter().filter_map(place).collect();
    DamageReport { places, ..DamageReport::default() }
}

async fn drop_damage(broker: &Broker, asked: DropDamage, forwarded: bool) -> Result<Dropped, String> {
    let (image, name) = (broker.env.image(), format!("{}-{}", asked.topic, asked.partition));
    let id =
        image.topic_named(&asked.topic).map(|topic| PartitionId { topic: topic.id, index: asked.partition });
    let (id, state) =
        id.and_then(|id| Some((id, image.partition(id)?))).ok_or(format!("there is no partition {name}"))?;
    let leader = if forwarded { broker.id } else { state.leader.ok_or(format!("{name} has no leader"))? };
    let here = |asked: DropDamage| async move {
        let replica = broker.metadata().replica(id).cloned().ok_or("the partition has moved; try again")?;
        // It goes on if the caller gives up.
        let (done, dropped) = oneshot::channel();
        broker.env.spawn(async move { drop(done.send(replica.drop_damage(asked.force).await)) });
        dropped.await.map_err(|_| "the broker is stopping")?
    };
    broker.ask(leader, PATIENCE, asked, here).await
}

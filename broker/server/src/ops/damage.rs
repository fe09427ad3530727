//! Answers `tailrace damage`: which batches no copy has mended, and giving them up.

use std::sync::Arc;

use futures_util::future::join_all;
use tailrace_rpc::admin::{Damage, DamageReport, DamagedPlace, DropDamage, Dropped};
use tailrace_types::PartitionId;
use tokio::sync::oneshot;

use crate::broker::Broker;
use crate::set_aside::ask;

/// Of one broker, so that an answer fits in a message.
const MAX_PLACES: usize = 10_000;

/// With `only_here`, of this broker alone.
pub async fn list(broker: &Arc<Broker>, only_here: bool) -> DamageReport {
    if only_here {
        return list_here(broker);
    }
    let (image, mut all) = (broker.node.image(), DamageReport::default());
    let here = |_| async { Ok(list_here(broker)) };
    let asking = image.brokers.keys().map(|id| async move { (*id, ask(broker, *id, Damage {}, here).await) });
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
    let image = broker.node.image();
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
    let places = broker.replicas.findings.places(MAX_PLACES).into_iter().filter_map(place).collect();
    DamageReport { places, ..DamageReport::default() }
}

pub async fn drop_damage(
    broker: &Arc<Broker>,
    asked: DropDamage,
    forwarded: bool,
) -> Result<Dropped, String> {
    let (image, name) = (broker.node.image(), format!("{}-{}", asked.topic, asked.partition));
    let id =
        image.topic_named(&asked.topic).map(|topic| PartitionId { topic: topic.id, index: asked.partition });
    let (id, state) =
        id.and_then(|id| Some((id, image.partition(id)?))).ok_or(format!("there is no partition {name}"))?;
    let leader = if forwarded { broker.id } else { state.leader.ok_or(format!("{name} has no leader"))? };
    let here = |asked: DropDamage| async move {
        let replica = broker.view().replica(id).cloned().ok_or("the partition has moved; try again")?;
        // It goes on if the caller gives up.
        let (done, dropped) = oneshot::channel();
        broker.node.spawn(async move { drop(done.send(replica.drop_damage(asked.force).await)) });
        dropped.await.map_err(|_| "the broker is stopping")?
    };
    ask(broker, leader, asked, here).await
}

//! Lists, takes back and discards what brokers have set aside: [`SetAsideService`].
//!
//! The broker that is asked passes each request on to those that hold the entries. `tailrace-partition` has the files.

mod internal;
mod plan;
mod take_back;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_host::when;
use tailrace_metadata::Label;
use tailrace_rpc::admin::{Claim, Discard, Listing, SetAside};
use tailrace_types::PartitionId;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::cluster::Broker;

pub use internal::take_back_internal_topics;
pub use take_back::take_back;

/// For each of a take-back's three steps, so that all fit in a command's patience. A broker goes on with
/// its work after that, and a repeat finds it done.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct SetAsideService {
    broker: Arc<Broker>,
    /// Each job holds a disk thread, and none must see another's half-done.
    turn: Arc<Semaphore>,
}

impl SetAsideService {
    pub fn new(broker: Arc<Broker>) -> SetAsideService {
        SetAsideService { broker, turn: Arc::new(Semaphore::new(1)) }
    }
}

/// With `only_here`, of this broker alone.
pub async fn list(
    service: &Arc<SetAsideService>,
    asked: SetAside,
    only_here: bool,
) -> Result<Listing, String> {
    if only_here {
        return list_here(service, asked).await;
    }
    let image = service.broker.env.image();
    let asking = image.brokers.keys().map(|id| async {
        (*id, service.broker.ask(*id, STEP_TIMEOUT, asked.clone(), |asked| list_here(service, asked)).await)
    });
    let mut all = Listing::default();
    for (id, answer) in join_all(asking).await {
        match answer {
            Ok(Listing { entries, runs, .. }) => {
                all.entries.extend(entries);
                all.runs.extend(runs);
            }
            Err(why) => drop(all.silent.insert(id, why)),
        }
    }
    Ok(all)
}

async fn list_here(service: &Arc<SetAsideService>, asked: SetAside) -> Result<Listing, String> {
    when(&service.broker.replicas.set_aside.moving, |batches| (*batches == 0).then_some(())).await;
    let entries = in_turn(service, move |broker| {
        let metadata = broker.metadata();
        let label = |id: PartitionId| {
            let topic = metadata.image.topic(id.topic)?;
            Some(Label::of(&metadata.image, topic, &metadata.settings.topic(&topic.configs)))
        };
        Ok(broker.env.inventory.list(&broker.env.data, broker.id, asked.topic.as_deref(), label)?)
    });
    Ok(Listing {
        entries: entries.await?,
        runs: [(service.broker.id, service.broker.epoch)].into(),
        ..Listing::default()
    })
}

pub async fn discard(service: &Arc<SetAsideService>, asked: Discard) -> Result<(), String> {
    let here = |mut asked: Discard| {
        let names = asked.entries.remove(&service.broker.id).unwrap_or_default();
        in_turn(service, move |broker| Ok(broker.env.inventory.discard(&broker.env.data, &names)?))
    };
    let asking = asked.entries.into_iter().map(|(id, names)| async move {
        let discarded =
            service.broker.ask(id, STEP_TIMEOUT, Discard { entries: [(id, names)].into() }, here).await;
        discarded.map_err(|why| format!("broker {id} may not have discarded its entries: {why}"))
    });
    join_all(asking).await.into_iter().collect()
}

pub async fn claim(service: &Arc<SetAsideService>, asked: Claim) -> Result<(), String> {
    if let Some((_, id, _)) =
        asked.logs.iter().find(|(_, id, _)| service.broker.env.image().partition(*id).is_some())
    {
        return Err(format!("partition {id} exists already"));
    }
    in_turn(service, |broker| {
        broker.replicas.set_aside.claims.make(&broker.env, &broker.replicas.context.store, asked.logs)
    })
    .await
}

async fn in_turn<T: Send + 'static>(
    service: &Arc<SetAsideService>,
    job: impl FnOnce(&Broker) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, String> {
    let turn = timeout(STEP_TIMEOUT, service.turn.clone().acquire_owned()).await;
    let (turn, this) =
        (turn.map_err(|_| "it is busy with an earlier command; try again")?, service.broker.clone());
    let done = service.broker.env.host.blocking(move || {
        let _turn = turn;
        job(&this)
    });
    done.await.map_err(|error| format!("{error:#}"))
}

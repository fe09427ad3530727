//! The commands for what brokers have set aside: list, take back and discard.
//!
//! The broker that is asked passes each on to those that hold the entries. `storage` has the files.

mod internal;
mod plan;
mod take_back;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
pub use internal::take_back_internal_topics;
use parking_lot::Mutex;
use tailrace_metadata::Label;
use tailrace_rpc::admin::{AdminCall, Claim, Discard, Listing, SetAside};
use tailrace_types::{BrokerId, PartitionId};
pub use take_back::take_back;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::broker::Broker;
use crate::storage::Claims;
use crate::waits::when;

/// For each of a take-back's three steps, so that all fit in a command's patience. A broker goes on with
/// its work after that, and a repeat finds it done.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Custody {
    pub claims: Claims,
    /// How many batches of logs are on their way out of `logs/`. A listing waits for them.
    pub moving: watch::Sender<usize>,
    /// Internal topics that must not be created anew, since their logs are about to be taken back.
    pub awaited: Mutex<BTreeSet<&'static str>>,
    /// Each job holds a disk thread, and none must see another's half-done.
    turn: Arc<Semaphore>,
}

impl Default for Custody {
    fn default() -> Self {
        let (claims, moving, awaited) = Default::default();
        Custody { claims, moving, awaited, turn: Arc::new(Semaphore::new(1)) }
    }
}

/// With `only_here`, of this broker alone.
pub async fn list(broker: &Arc<Broker>, asked: SetAside, only_here: bool) -> Result<Listing, String> {
    if only_here {
        return list_here(broker, asked).await;
    }
    let image = broker.node.image();
    let asking = image
        .brokers
        .keys()
        .map(|id| async { (*id, ask(broker, *id, asked.clone(), |asked| list_here(broker, asked)).await) });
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

async fn list_here(broker: &Arc<Broker>, asked: SetAside) -> Result<Listing, String> {
    when(&broker.custody.moving, |batches| (*batches == 0).then_some(())).await;
    let entries = in_turn(broker, move |broker| {
        let view = broker.view();
        let label = |id: PartitionId| {
            let topic = view.image.topic(id.topic)?;
            Some(Label::of(&view.image, topic, &view.settings.topic(&topic.configs)))
        };
        Ok(broker.node.inventory.list(&broker.node, asked.topic.as_deref(), label)?)
    });
    Ok(Listing { entries: entries.await?, runs: [(broker.id, broker.epoch)].into(), ..Listing::default() })
}

pub async fn discard(broker: &Arc<Broker>, asked: Discard) -> Result<(), String> {
    let here = |mut asked: Discard| {
        let names = asked.entries.remove(&broker.id).unwrap_or_default();
        in_turn(broker, move |broker| Ok(broker.node.inventory.discard(&broker.node.data, &names)?))
    };
    let asking = asked.entries.into_iter().map(|(id, names)| async move {
        let discarded = ask(broker, id, Discard { entries: [(id, names)].into() }, here).await;
        discarded.map_err(|why| format!("broker {id} may not have discarded its entries: {why}"))
    });
    join_all(asking).await.into_iter().collect()
}

pub async fn claim(broker: &Arc<Broker>, asked: Claim) -> Result<(), String> {
    if let Some((_, id, _)) =
        asked.logs.iter().find(|(_, id, _)| broker.node.image().partition(*id).is_some())
    {
        return Err(format!("partition {id} exists already"));
    }
    in_turn(broker, |broker| broker.custody.claims.make(&broker.node, &broker.replicas.store, asked.logs))
        .await
}

/// Asks one broker, which may be this one.
pub async fn ask<Q: AdminCall, F: Future<Output = Result<Q::Answer, String>>>(
    broker: &Broker,
    id: BrokerId,
    question: Q,
    here: impl FnOnce(Q) -> F,
) -> Result<Q::Answer, String> {
    let answer = async {
        if id == broker.id {
            return here(question).await;
        }
        let image = broker.node.image();
        let peer = image.brokers.get(&id).filter(|peer| peer.is_live()).ok_or("it is not live")?;
        broker.node.peer(&peer.peer_address).admin(question, true).await.map_err(|error| error.to_string())?
    };
    timeout(STEP_TIMEOUT, answer).await.map_err(|_| "it has not answered yet; try again")?
}

async fn in_turn<T: Send + 'static>(
    broker: &Arc<Broker>,
    job: impl FnOnce(&Broker) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, String> {
    let turn = timeout(STEP_TIMEOUT, broker.custody.turn.clone().acquire_owned()).await;
    let (turn, this) = (turn.map_err(|_| "it is busy with an earlier command; try again")?, broker.clone());
    let done = broker.node.host.blocking(move || {
        let _turn = turn;
        job(&this)
    });
    done.await.map_err(|error| format!("{error:#}"))
}

//! Taking back, unasked, the internal topics that the metadata has lost.
//!
//! Nobody can delete those. Waiting for a person would not do: the first group or transaction creates an
//! empty one, in which all have lost their offsets and their decisions.

use std::sync::Arc;
use std::time::Duration;

use tailrace_metadata::internal;
use tailrace_rpc::admin::{SetAside, TakeBack};
use tokio::time::{Instant, sleep};

use super::{list_here, take_back};
use crate::broker::Broker;
use crate::storage::Reason;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long groups and transactions wait for a broker that may have better copies.
const PATIENCE: Duration = Duration::from_secs(60);

/// Call it once the logs that the view lacks have begun to be set aside.
pub fn take_back_internal_topics(broker: &Arc<Broker>, may_hold: impl Fn(&str) -> bool) {
    for name in [internal::OFFSETS.name, internal::TRANSACTIONS.name] {
        if broker.view().image.topic_named(name).is_none()
            && may_hold(name)
            && broker.custody.awaited.lock().insert(name)
        {
            let this = broker.clone();
            broker.node.spawn(async move {
                insist(&this, name).await;
                this.custody.awaited.lock().remove(name);
            });
        }
    }
}

async fn insist(broker: &Arc<Broker>, name: &str) {
    let began = Instant::now();
    while broker.node.image().topic_named(name).is_none() {
        match attempt(broker, name, began.elapsed() >= PATIENCE).await {
            Ok(()) => return,
            Err(why) if began.elapsed() >= 2 * PATIENCE => {
                return tracing::error!(
                    topic = name,
                    why,
                    "cannot take an internal topic back, so it begins anew"
                );
            }
            Err(why) => tracing::debug!(topic = name, why, "cannot take an internal topic back yet"),
        }
        sleep(RETRY_AFTER).await;
    }
}

async fn attempt(broker: &Arc<Broker>, name: &str, force: bool) -> Result<(), String> {
    let own = list_here(broker, SetAside { topic: Some(name.into()) }).await?.entries;
    let lost = own.iter().filter(|entry| entry.reason == Reason::Unknown.word() && entry.log.is_some());
    let Some(id) = lost.max_by_key(|entry| entry.since_ms).and_then(|entry| entry.partition) else {
        return Ok(());
    };
    take_back(broker, TakeBack { topic: id.topic.to_string(), force, ..TakeBack::default() }).await.map(drop)
}

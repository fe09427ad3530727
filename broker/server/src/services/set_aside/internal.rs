//! Taking back, unasked, the internal topics that the metadata has lost.
//!
//! Nobody can delete those. Waiting for a person would not do: the first group or transaction creates an
//! empty one, in which all have lost their offsets and their decisions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_host::when;
use tailrace_metadata::internal;
use tailrace_partition::Reason;
use tailrace_rpc::admin::{SetAside, TakeBack};
use tokio::time::{Instant, sleep};

use super::take_back::take_back;
use super::{SetAsideService, list_here};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long groups and transactions wait for a broker that may have better copies.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn take_back_internal_topics(service: Arc<SetAsideService>) {
    let (service, lost) = (&service, &service.broker.replicas.set_aside.lost_internal_topics);
    let each = internal::ALL.iter().map(|topic| async move {
        loop {
            when(lost, |lost| lost.contains(topic.name).then_some(())).await;
            insist(service, topic.name).await;
            lost.send_modify(|lost| _ = lost.remove(topic.name));
        }
    });
    join_all(each).await;
}

async fn insist(service: &Arc<SetAsideService>, name: &str) {
    let began = Instant::now();
    while service.broker.env.image().topic_named(name).is_none() {
        match attempt(service, name, began.elapsed() >= PATIENCE).await {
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

async fn attempt(service: &Arc<SetAsideService>, name: &str, force: bool) -> Result<(), String> {
    let own = list_here(service, SetAside { topic: Some(name.into()) }).await?.entries;
    let lost = own.iter().filter(|entry| entry.reason == Reason::Unknown.word() && entry.log.is_some());
    let Some(id) = lost.max_by_key(|entry| entry.since_ms).and_then(|entry| entry.partition) else {
        return Ok(());
    };
    take_back(service, TakeBack { topic: id.topic.to_string(), force, ..TakeBack::default() }).await.map(drop)
}

//! What becomes of a log that the metadata does not give to this broker. It is deleted if a commit says
//! so, and otherwise set aside.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tailrace_metadata::Label;
use tailrace_types::{LeaderEpoch, PartitionId, TopicId};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::replica::{Replica, ReplicaManager};
use crate::set_aside::{Reason, set_labelled_log_aside};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Goes by the current metadata. `replicas` are those of the logs that were in use. The result resolves once
/// the folders' names are free.
pub fn begin(
    manager: &Arc<ReplicaManager>,
    logs: Vec<(PartitionId, Option<LeaderEpoch>)>,
    replicas: Vec<Arc<Replica>>,
    label: impl Fn(TopicId) -> Option<Label>,
) -> oneshot::Receiver<()> {
    replicas.iter().for_each(|replica| replica.retire());
    let topics: BTreeSet<_> = logs.iter().map(|(id, _)| id.topic).collect();
    let labels: BTreeMap<_, _> = topics.into_iter().filter_map(|id| Some((id, label(id)?))).collect();
    let (this, image, (done, finished)) =
        (manager.clone(), manager.metadata().image.clone(), oneshot::channel());
    manager.set_aside.moving.send_modify(|batches| *batches += 1);
    manager.note_lost_internal_topics(|name| labels.values().any(|label| label.name == name));
    manager.env.spawn(async move {
        for replica in replicas {
            // Work that is under way would find its files gone.
            replica.until_at_rest().await;
        }
        let (env, me) = (this.env.clone(), this.id);
        let delete_ordered = move || {
            let (ordered, unknown): (Vec<_>, Vec<_>) =
                logs.into_iter().partition(|&(id, held_in)| image.orders_removal(id, me, held_in));
            ordered.into_iter().for_each(|(id, _)| env.data.delete_log(id));
            unknown
        };
        for (id, _) in this.env.host.blocking(delete_ordered).await {
            set_aside(&this, id, labels.get(&id.topic)).await;
        }
        this.set_aside.moving.send_modify(|batches| *batches -= 1);
        done.send(()).ok();
    });
    finished
}

async fn set_aside(manager: &ReplicaManager, id: PartitionId, label: Option<&Label>) {
    loop {
        let (env, noted) = (manager.env.clone(), label.cloned());
        match manager
            .env
            .host
            .blocking(move || set_labelled_log_aside(&env, id, Reason::Unknown, noted))
            .await
        {
            Ok(None) => return,
            Ok(Some(kept)) => {
                return tracing::error!(
                    topic = label.map(|label| label.name.as_str()),
                    partition = id.index,
                    kept = %kept.display(),
                    "the metadata does not know this log, so it is set aside; see `tailrace set-aside list`"
                );
            }
            Err(error) => manager.context.disk.note_write_error(&id.to_string(), &error),
        }
        sleep(RETRY_AFTER).await;
    }
}

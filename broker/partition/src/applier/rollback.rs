//! Noticing that the metadata is older than this broker's logs, and making it safe to go on from.
//!
//! Left alone, such metadata would repeat leader epochs, hand out producer ids whose new batches look
//! like retries, and bring back a retention that has since been lengthened.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_metadata::rollback::{is_plausible, last_producer};
use tailrace_metadata::{Command, Image, Label, Scope};
use tailrace_types::PartitionId;
use tokio::time::sleep;

use crate::replica::{LocalMetadata, ReplicaManager};
use crate::storage::{Catalog, Listed, StoredLog};

/// So that a burst of new topics shares its writes.
const WRITE_PAUSE: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Keeps the catalog on the disk up to date.
pub async fn keep_catalog(manager: Arc<ReplicaManager>, mut stored: Catalog) {
    let mut updates = manager.updates.subscribe();
    loop {
        let (env, metadata) = (manager.env.clone(), updates.borrow_and_update().clone());
        let result;
        (result, stored) = manager
            .env
            .host
            .blocking(move || (env.data.store_catalog(&mut stored, metadata.catalog()), stored))
            .await;
        if let Err(error) = result {
            manager.context.disk.note_write_error("the catalog", &error);
            sleep(RETRY_AFTER).await;
            continue;
        }
        sleep(WRITE_PAUSE).await;
        if updates.changed().await.is_err() {
            return;
        }
    }
}

impl LocalMetadata {
    pub(super) fn catalog(&self) -> Catalog {
        let image = &self.image;
        let listed = image.topics().filter_map(|topic| {
            let held = topic.partitions().filter(|(_, state)| state.replicas.contains(&self.me));
            let held: BTreeMap<_, _> = held.map(|(id, state)| (id.index, state.leader_epoch)).collect();
            let local = self.topics.get(&topic.id).filter(|_| !held.is_empty())?;
            Some((topic.id, Listed { label: Label::of(image, topic, &local.settings), held }))
        });
        Catalog {
            version: image.version,
            run: image.brokers.get(&self.me).map(|me| me.epoch),
            next_producer_id: image.next_producer_id,
            brokers: image.brokers.len(),
            topics: listed.collect(),
        }
    }
}

/// Returns an image that is safe to act on. `image` must include this broker's registration, and so be
/// later than all that `known` and `logs` were written under, unless it has gone back.
pub async fn make_safe(
    manager: &ReplicaManager,
    image: Arc<Image>,
    known: &Catalog,
    logs: &BTreeMap<PartitionId, StoredLog>,
    has_gone_back: bool,
) -> Arc<Image> {
    let commands = repairs(manager, &image, known, logs, has_gone_back);
    if commands.is_empty() {
        return image;
    }
    let decided = manager.context.controller.decide(&commands).await;
    for refusal in decided.results.iter().filter_map(|result| result.as_ref().err()) {
        tracing::error!(%refusal, "cannot make up for a change that the metadata has lost");
    }
    when(&manager.env.images, |image| (image.version >= decided.version).then(|| image.clone())).await
}

fn repairs(
    manager: &ReplicaManager,
    image: &Image,
    known: &Catalog,
    logs: &BTreeMap<PartitionId, StoredLog>,
    has_gone_back: bool,
) -> Vec<Command> {
    let logs = || logs.iter().filter_map(|(id, stored)| Some((*id, stored.log()?)));
    let producers = || logs().flat_map(|(_, log)| log.producers()).map(|producer| producer.id);
    let is_ahead = |id, epoch| image.partition(id).is_some_and(|state| state.leader_epoch < epoch);
    let epochs: Vec<_> = image
        .partitions()
        .filter_map(|(id, _)| Some((id, known.held_in(id)?)))
        .chain(logs().filter_map(|(id, log)| Some((id, log.position().last_epoch?))))
        .filter(|&(id, epoch)| is_plausible(epoch) && is_ahead(id, epoch))
        .collect();
    let labelled = || known.topics.iter().filter_map(|(id, listed)| Some((image.topic(*id)?, &listed.label)));
    let has_gone_back = has_gone_back
        || !epochs.is_empty()
        || known.version > image.version
        || known.next_producer_id > image.next_producer_id
        || labelled().any(|(topic, label)| label.revision > image.config_revision(topic.id));
    if !has_gone_back {
        // Not proof of more, since a client can make an id up.
        return Vec::from_iter(
            producers().any(|id| image.would_reissue(id)).then_some(Command::SkipProducerIds),
        );
    }
    tracing::error!(
        version = image.version,
        "the metadata is older than this broker's logs, so its latest changes are lost; check topics, \
         configs, users and ACLs, and run `tailrace set-aside list`"
    );
    let [own, for_all] = [Scope::Broker(manager.id), Scope::AllBrokers].map(|it| image.configs(&it).clone());
    let settings = manager.env.settings().with_dynamic(own, for_all);
    let mut commands = Vec::new();
    for (topic, label) in labelled() {
        let changes = label.changes_to_keep(&settings.topic(&topic.configs), image.config_revision(topic.id));
        if !changes.is_empty() {
            tracing::warn!(topic = %topic.name, ?changes, "setting configs again that keep more records");
            commands.push(Command::AlterTopicConfigs { topic: topic.id, changes, replace: false });
        }
    }
    // A controller of 0.5.0 would never answer a command that it does not know.
    commands.push(match image.available_format() >= 5 {
        true => {
            Command::Outrun { epochs, producer: last_producer(producers().chain([known.next_producer_id])) }
        }
        false => Command::SkipProducerIds,
    });
    commands
}

//! Making this broker's replicas match each new image: [`MetadataApplier`].

mod log_removal;
mod rollback;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use tailrace_filter::Filter;
use tailrace_metadata::{Image, Label, Scope, Topic, views};
use tailrace_settings::{BrokerSettings, TopicSettings};
use tailrace_types::{BrokerId, LeaderEpoch, PartitionId, TopicId};
use tokio::sync::oneshot;

use crate::replica::{Lane, LocalMetadata, LocalTopic, Phase, Replica, ReplicaManager, Upstream};
use crate::set_aside::put_back;
use crate::storage::StoredLog;
use crate::stream::{self, Streams};

pub struct MetadataApplier {
    manager: Arc<ReplicaManager>,
    streams: Arc<Streams>,
    /// The logs found at the start, until the first image claims them.
    stored: BTreeMap<PartitionId, StoredLog>,
    upstreams: BTreeMap<BrokerId, Upstream>,
    /// Kept only until the broker is ready.
    once_in_sync: BTreeSet<PartitionId>,
    /// Logs that are being deleted or set aside, and the end of that.
    deletions: Vec<(Vec<PartitionId>, oneshot::Receiver<()>)>,
}

impl MetadataApplier {
    /// Acts on the present image, which must include this broker's registration, and then on each new one.
    /// After a `quorum_recovery` the metadata may be older than the logs.
    pub async fn start(
        streams: Arc<Streams>,
        stored: BTreeMap<PartitionId, StoredLog>,
        quorum_recovery: bool,
    ) -> anyhow::Result<()> {
        let (manager, this) = (streams.manager.clone(), streams.manager.clone());
        let loading = manager.env.host.blocking(move || {
            let (entries, data) = (this.set_aside.claims.load(&this.env.data)?, &this.env.data);
            data.catalog().map(|catalog| (catalog, entries))
        });
        let (catalog, entries) = loading.await.context("cannot read the catalog, or set-aside/")?;
        let (upstreams, once_in_sync, deletions) = Default::default();
        let mut applier =
            MetadataApplier { manager: manager.clone(), streams, stored, upstreams, once_in_sync, deletions };
        let has_gone_back = catalog.run >= Some(manager.epoch) || quorum_recovery;
        let image = manager.env.image();
        let image = rollback::make_safe(&manager, image, &catalog, &applier.stored, has_gone_back).await;
        applier.take_back_claimed(&image).await?;
        if applier.apply(image) {
            // What is left belongs to no replica.
            let unclaimed = std::mem::take(&mut applier.stored).into_iter().map(|(id, stored)| {
                let written_in = stored.log().and_then(|log| log.position().last_epoch);
                (id, written_in.max(catalog.held_in(id)))
            });
            applier.dispose(unclaimed.collect(), Vec::new(), |topic| catalog.label(topic).cloned());
            // The last run may have ended between setting their logs aside and taking them back.
            manager.note_lost_internal_topics(|_| entries > 0);
            manager.env.spawn(rollback::keep_catalog(manager.clone(), catalog));
            manager.env.spawn(applier.run());
        }
        Ok(())
    }

    async fn run(mut self) {
        let mut images = self.manager.env.images.subscribe();
        loop {
            let (mut image, before) = (images.borrow_and_update().clone(), self.manager.metadata());
            if self.is_registered_in(&image) && image.contradicts(&before.image) {
                image =
                    rollback::make_safe(&self.manager, image, &before.catalog(), &self.stored, true).await;
            }
            drop(before);
            self.await_deletions(&image).await;
            if let Err(error) = self.take_back_claimed(&image).await {
                return self.manager.env.fail(format!("{error:#}"));
            }
            if !self.apply(image) || images.changed().await.is_err() {
                return;
            }
        }
    }

    /// Fetches the logs of partitions that a take-back has made. They must not begin empty.
    async fn take_back_claimed(&mut self, image: &Image) -> anyhow::Result<()> {
        let manager = &self.manager;
        for (id, entry) in manager.set_aside.claims.settle(image, manager.id) {
            if manager.metadata().replica(id).is_none() {
                let (env, store) = (manager.env.clone(), manager.context.store.clone());
                let log = manager.env.host.blocking(move || put_back(&env, store, id, &entry)).await;
                self.stored.extend(log.context("cannot take a log back")?.map(|log| (id, log)));
            }
        }
        Ok(())
    }

    fn is_registered_in(&self, image: &Image) -> bool {
        image.brokers.get(&self.manager.id).is_some_and(|registered| registered.epoch == self.manager.epoch)
    }

    /// A partition that moves away and back gets a new log in the folder of its old one.
    async fn await_deletions(&mut self, image: &Image) {
        let is_back = |id: &PartitionId| {
            image.partition(*id).is_some_and(|state| state.replicas.contains(&self.manager.id))
        };
        for (_, deleted) in
            self.deletions.extract_if(.., |(ids, _)| ids.iter().any(is_back)).collect::<Vec<_>>()
        {
            deleted.await.ok();
        }
        self.deletions
            .retain_mut(|(_, deleted)| deleted.try_recv() == Err(oneshot::error::TryRecvError::Empty));
    }

    fn settings_in(&self, image: &Image, before: &LocalMetadata) -> Arc<BrokerSettings> {
        let scopes = [Scope::Broker(self.manager.id), Scope::AllBrokers];
        if before.image.version > 0
            && scopes.iter().all(|scope| image.configs(scope) == before.image.configs(scope))
        {
            return before.settings.clone();
        }
        let [own, for_all] = scopes.map(|scope| image.configs(&scope).clone());
        Arc::new(self.manager.env.settings().with_dynamic(own, for_all))
    }

    /// Returns false if this run of the broker is over.
    fn apply(&mut self, image: Arc<Image>) -> bool {
        let manager = self.manager.clone();
        if !self.is_registered_in(&image) {
            manager.metadata().replicas().for_each(|replica| replica.retire());
            manager.env.fail(format!("another process has registered as broker {}", manager.id));
            return false;
        }
        let before = manager.metadata();
        let settings = self.settings_in(&image, &before);
        let same_defaults = Arc::ptr_eq(&settings, &before.settings);
        let (mut topics, mut assigned) = (BTreeMap::new(), Vec::new());
        for topic in image.topics() {
            let known = before.image.topic(topic.id).zip(before.topics.get(&topic.id));
            let local = match known {
                Some((old, local)) if same_defaults && Arc::ptr_eq(old, topic) => local.clone(),
                Some((old, local)) if same_defaults && old.configs == topic.configs => {
                    Arc::new(self.update_topic(topic, local.settings.clone(), known, &mut assigned))
                }
                _ => Arc::new(self.update_topic(
                    topic,
                    settings.topic(&topic.configs).into(),
                    known,
                    &mut assigned,
                )),
            };
            topics.insert(topic.id, local);
        }
        let metadata = Arc::new(LocalMetadata {
            fenced_at: before.fenced_at_in(&image),
            image,
            settings,
            me: manager.id,
            topics,
        });
        manager.publish(metadata.clone());

        // Only now can the stream tasks find new replicas.
        assigned.iter().for_each(|replica| replica.announce());
        let changed = before
            .topics
            .iter()
            .filter(|(id, old)| metadata.topics.get(id).is_none_or(|new| !Arc::ptr_eq(old, new)));
        let replicas = changed.flat_map(|(_, old)| old.replicas.iter().flatten());
        let removed: Vec<_> =
            replicas.filter(|replica| metadata.replica(replica.id).is_none()).cloned().collect();
        let held_in = |id| before.image.partition(id).map(|state| state.leader_epoch);
        let logs = removed.iter().map(|replica| (replica.id, held_in(replica.id))).collect();
        self.dispose(logs, removed, |id| {
            Some(Label::of(&before.image, before.image.topic(id)?, &before.topics.get(&id)?.settings))
        });
        self.advance_phase(&metadata.image);
        true
    }

    fn update_topic(
        &mut self,
        topic: &Topic,
        settings: Arc<TopicSettings>,
        known: Option<(&Arc<Topic>, &Arc<LocalTopic>)>,
        assigned: &mut Vec<Arc<Replica>>,
    ) -> LocalTopic {
        let same_settings = known.filter(|(_, local)| local.settings == settings);
        let mut replicas = Vec::with_capacity(topic.partitions.len());
        for (id, state) in topic.partitions() {
            if !state.replicas.contains(&self.manager.id) {
                replicas.push(None);
                continue;
            }
            let existing = known.and_then(|(_, local)| local.replicas.get(id.index as usize)?.clone());
            let unchanged = existing.is_some()
                && same_settings.is_some_and(|(old, _)| old.partition(id.index) == Some(state));
            let replica = existing.unwrap_or_else(|| {
                Replica::open(
                    self.manager.context.clone(),
                    topic,
                    id,
                    state,
                    &settings,
                    self.stored.remove(&id),
                )
            });
            if !unchanged {
                let upstream = state
                    .leader
                    .filter(|leader| *leader != self.manager.id)
                    .map(|leader| self.upstream(leader));
                replica.assign(state, &settings, upstream);
                assigned.push(replica.clone());
            }
            replicas.push(Some(replica));
        }
        // Queues and searches start anew when they are given another.
        let text = topic.configs.get(views::FILTER);
        let kept = known
            .filter(|(old, _)| old.configs.get(views::FILTER) == text)
            .and_then(|(_, local)| local.filter.clone());
        let filter = kept.or_else(|| Filter::parse(text?).ok().map(Arc::new));
        LocalTopic { settings, replicas, filter }
    }

    fn upstream(&mut self, leader: BrokerId) -> Upstream {
        let start = || {
            let upstream = Upstream::default();
            for lane in [Lane::Live, Lane::CatchUp] {
                self.manager.env.spawn(stream::follow(
                    self.streams.clone(),
                    leader,
                    lane,
                    upstream.queue(lane).clone(),
                ));
            }
            upstream
        };
        self.upstreams.entry(leader).or_insert_with(start).clone()
    }

    /// Gets rid of logs that the metadata lacks. Each comes with the last epoch in which it was held here.
    fn dispose(
        &mut self,
        logs: Vec<(PartitionId, Option<LeaderEpoch>)>,
        replicas: Vec<Arc<Replica>>,
        label: impl Fn(TopicId) -> Option<Label>,
    ) {
        if !logs.is_empty() {
            let ids = logs.iter().map(|(id, _)| *id).collect();
            self.deletions.push((ids, log_removal::begin(&self.manager, logs, replicas, label)));
        }
    }

    /// Ready means having once been in the ISR of each partition that has a leader, moves aside.
    fn advance_phase(&mut self, image: &Image) {
        let me = self.manager.id;
        if *self.manager.phase.borrow() >= Phase::Ready || !image.is_live(me) {
            return self.once_in_sync.clear();
        }
        self.once_in_sync
            .extend(image.partitions().filter(|(_, state)| state.isr.contains(&me)).map(|(id, _)| id));
        let mut led =
            image.partitions().filter(|(_, state)| state.leader.is_some() && state.original().contains(&me));
        self.manager.enter(if led.all(|(id, _)| self.once_in_sync.contains(&id)) {
            Phase::Ready
        } else {
            Phase::CatchingUp
        });
    }
}

//! Making this broker's replicas match each new image: [`Reconciler`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tailrace_filter::Filter;
use tailrace_log::Log;
use tailrace_metadata::{Image, Label, Partition, Scope, Topic, views};
use tailrace_settings::{BrokerSettings, TopicSettings};
use tailrace_types::{BrokerId, LeaderEpoch, PartitionId, TopicId};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::view::LocalTopic;
use super::{Inner, Lane, Replica, Role, Upstream, View, disposal, log_config, rollback};
use crate::broker::{Broker, Phase};
use crate::set_aside::take_back_internal_topics;
use crate::storage::{Stored, put_back};
use crate::stream;

pub struct Reconciler {
    broker: Arc<Broker>,
    /// The logs found at the start, until the first image claims them.
    stored: BTreeMap<PartitionId, Stored>,
    upstreams: BTreeMap<BrokerId, Upstream>,
    /// Kept only until the broker is ready.
    once_in_sync: BTreeSet<PartitionId>,
    /// Logs that are being deleted or set aside, and the end of that.
    deletions: Vec<(Vec<PartitionId>, oneshot::Receiver<()>)>,
}

impl Reconciler {
    /// Acts on the present image, which must include this broker's registration, and then on each new one.
    pub async fn start(broker: Arc<Broker>, stored: BTreeMap<PartitionId, Stored>) -> anyhow::Result<()> {
        let this = broker.clone();
        let loading = broker.node.host.blocking(move || {
            let (entries, data) = (this.custody.claims.load(&this.node.data)?, &this.node.data);
            data.catalog().map(|catalog| (catalog, entries))
        });
        let (catalog, entries) = loading.await.context("cannot read the catalog, or set-aside/")?;
        let (upstreams, once_in_sync, deletions) = Default::default();
        let mut reconciler =
            Reconciler { broker: broker.clone(), stored, upstreams, once_in_sync, deletions };
        let has_gone_back = catalog.run >= Some(broker.epoch) || broker.node.options.take_over;
        let image = broker.node.image();
        let image = rollback::make_safe(&broker, image, &catalog, &reconciler.stored, has_gone_back).await;
        reconciler.take_back_claimed(&image).await?;
        if reconciler.apply(image) {
            // What is left belongs to no replica.
            let unclaimed = std::mem::take(&mut reconciler.stored).into_iter().map(|(id, stored)| {
                let written_in = stored.log().and_then(|log| log.position().last_epoch);
                (id, written_in.max(catalog.held_in(id)))
            });
            reconciler.dispose(unclaimed.collect(), Vec::new(), |topic| catalog.label(topic).cloned());
            // The last run may have ended between setting their logs aside and taking them back.
            take_back_internal_topics(&broker, |_| entries > 0);
            broker.node.spawn(rollback::keep_catalog(broker.clone(), catalog));
            broker.node.spawn(reconciler.run());
        }
        Ok(())
    }

    async fn run(mut self) {
        let mut images = self.broker.node.metadata.images.subscribe();
        loop {
            let (mut image, before) = (images.borrow_and_update().clone(), self.broker.view());
            if self.is_registered_in(&image) && image.contradicts(&before.image) {
                image = rollback::make_safe(&self.broker, image, &before.catalog(), &self.stored, true).await;
            }
            drop(before);
            self.await_deletions(&image).await;
            if let Err(error) = self.take_back_claimed(&image).await {
                return self.broker.node.fail(format!("{error:#}"));
            }
            if !self.apply(image) || images.changed().await.is_err() {
                return;
            }
        }
    }

    /// Fetches the logs of partitions that a take-back has made. They must not begin empty.
    async fn take_back_claimed(&mut self, image: &Image) -> anyhow::Result<()> {
        let broker = &self.broker;
        for (id, entry) in broker.custody.claims.settle(image, broker.id) {
            if broker.view().replica(id).is_none() {
                let (node, store) = (broker.node.clone(), broker.replicas.store.clone());
                let log = broker.node.host.blocking(move || put_back(&node, store, id, &entry)).await;
                self.stored.extend(log.context("cannot take a log back")?.map(|log| (id, log)));
            }
        }
        Ok(())
    }

    fn is_registered_in(&self, image: &Image) -> bool {
        image.brokers.get(&self.broker.id).is_some_and(|registered| registered.epoch == self.broker.epoch)
    }

    /// A partition that moves away and back gets a new log in the folder of its old one.
    async fn await_deletions(&mut self, image: &Image) {
        let is_back = |id: &PartitionId| {
            image.partition(*id).is_some_and(|state| state.replicas.contains(&self.broker.id))
        };
        for (_, deleted) in
            self.deletions.extract_if(.., |(ids, _)| ids.iter().any(is_back)).collect::<Vec<_>>()
        {
            deleted.await.ok();
        }
        self.deletions
            .retain_mut(|(_, deleted)| deleted.try_recv() == Err(oneshot::error::TryRecvError::Empty));
    }

    fn settings_in(&self, image: &Image, before: &View) -> Arc<BrokerSettings> {
        let scopes = [Scope::Broker(self.broker.id), Scope::AllBrokers];
        if before.image.version > 0
            && scopes.iter().all(|scope| image.configs(scope) == before.image.configs(scope))
        {
            return before.settings.clone();
        }
        let [own, for_all] = scopes.map(|scope| image.configs(&scope).clone());
        Arc::new(self.broker.node.settings().with_dynamic(own, for_all))
    }

    /// Returns false if this run of the broker is over.
    fn apply(&mut self, image: Arc<Image>) -> bool {
        let broker = self.broker.clone();
        if !self.is_registered_in(&image) {
            broker.view().replicas().for_each(|replica| replica.retire());
            broker.node.fail(format!("another process has registered as broker {}", broker.id));
            return false;
        }
        let before = broker.view();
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
        let view =
            Arc::new(View { fenced_at: before.fenced_at_in(&image), image, settings, me: broker.id, topics });
        broker.publish(view.clone());

        // Only now can the stream tasks find new replicas.
        assigned.iter().for_each(|replica| replica.announce());
        let changed = before
            .topics
            .iter()
            .filter(|(id, old)| view.topics.get(id).is_none_or(|new| !Arc::ptr_eq(old, new)));
        let replicas = changed.flat_map(|(_, old)| old.replicas.iter().flatten());
        let removed: Vec<_> =
            replicas.filter(|replica| view.replica(replica.id).is_none()).cloned().collect();
        let held_in = |id| before.image.partition(id).map(|state| state.leader_epoch);
        let logs = removed.iter().map(|replica| (replica.id, held_in(replica.id))).collect();
        self.dispose(logs, removed, |id| {
            Some(Label::of(&before.image, before.image.topic(id)?, &before.topics.get(&id)?.settings))
        });
        self.advance_phase(&view.image);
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
            if !state.replicas.contains(&self.broker.id) {
                replicas.push(None);
                continue;
            }
            let existing = known.and_then(|(_, local)| local.replicas.get(id.index as usize)?.clone());
            let unchanged = existing.is_some()
                && same_settings.is_some_and(|(old, _)| old.partition(id.index) == Some(state));
            let replica = existing.unwrap_or_else(|| self.open(topic, id, state, &settings));
            if !unchanged {
                let upstream = state
                    .leader
                    .filter(|leader| *leader != self.broker.id)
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

    fn open(
        &mut self,
        topic: &Topic,
        id: PartitionId,
        state: &Arc<Partition>,
        settings: &Arc<TopicSettings>,
    ) -> Arc<Replica> {
        let shared = self.broker.replicas.clone();
        let config = log_config(settings);
        let stored = self.stored.remove(&id);
        let damaged = matches!(stored, Some(Stored::Damaged));
        let log = match stored {
            Some(Stored::Log(mut log)) => {
                log.set_config(config);
                *log
            }
            _ => Log::create(shared.store.clone(), shared.node.data.log_dir(id), config),
        };
        let (state, settings) = (state.clone(), settings.clone());
        Arc::new(Replica {
            id,
            name: format!("{}-{}", topic.name, id.index),
            internal: topic.kind().is_internal(),
            shared,
            inner: Mutex::new(Inner {
                log,
                settings,
                state,
                role: Role::Idle,
                damaged,
                unfit: None,
                last_sync: Instant::now(),
                syncing: false,
                room: Default::default(),
                uncounted: Default::default(),
            }),
            sent: Default::default(),
            exclusive: tokio::sync::Mutex::new(()),
            rewriting: tokio::sync::Mutex::new(()),
        })
    }

    fn upstream(&mut self, leader: BrokerId) -> Upstream {
        let start = || {
            let upstream = Upstream::default();
            for lane in [Lane::Live, Lane::CatchUp] {
                self.broker.node.spawn(stream::follow(
                    self.broker.clone(),
                    leader,
                    lane,
                    upstream.queue(lane).clone(),
                ));
            }
            upstream
        };
        self.upstreams.entry(leader).or_insert_with(start).clone()
    }

    /// Gets rid of logs that the view lacks. Each comes with the last epoch in which it was held here.
    fn dispose(
        &mut self,
        logs: Vec<(PartitionId, Option<LeaderEpoch>)>,
        replicas: Vec<Arc<Replica>>,
        label: impl Fn(TopicId) -> Option<Label>,
    ) {
        if !logs.is_empty() {
            let ids = logs.iter().map(|(id, _)| *id).collect();
            self.deletions.push((ids, disposal::begin(&self.broker, logs, replicas, label)));
        }
    }

    /// Ready means having once been in the ISR of each partition that has a leader, moves aside.
    fn advance_phase(&mut self, image: &Image) {
        let me = self.broker.id;
        if *self.broker.phase.borrow() >= Phase::Ready || !image.is_live(me) {
            return self.once_in_sync.clear();
        }
        self.once_in_sync
            .extend(image.partitions().filter(|(_, state)| state.isr.contains(&me)).map(|(id, _)| id));
        let mut led =
            image.partitions().filter(|(_, state)| state.leader.is_some() && state.original().contains(&me));
        self.broker.enter(if led.all(|(id, _)| self.once_in_sync.contains(&id)) {
            Phase::Ready
        } else {
            Phase::CatchingUp
        });
    }
}

//! A coordinator's end of a member's heartbeat, which also sets a new group up as RocketMQ's consumers expect it.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{PolicyViolation, TopicAlreadyExists};
use tailrace_coordinator::{GroupError, Profile, ShareHeartbeat};
use tailrace_metadata::owners::Owned;
use tailrace_metadata::{Capacity, Command, Layout, NewTopic, Scope, policy};
use tailrace_partition::{ApiError, refuse};
use tailrace_rocketmq::{Refusal, names};
use tailrace_rpc::peer::{SubscribeAnswer, SubscribeCall};
use tailrace_settings::rocketmq::{BACKOFF_MS, DELIVERIES};
use tailrace_settings::share::{
    BACKOFF, COPY_DEAD_LETTERS, DEAD_LETTER_TOPIC, DELIVERY_LIMIT, TAKES_DEAD_LETTERS,
};
use tailrace_types::TopicId;
use tokio::time::Instant;

use super::{RocketMqService, refusal};
use crate::services::shares::config_of;

const FULL: &str = "the configs of the cluster's groups leave no room for a new one; remove those of unused groups, \
                    or give this one a config first";
const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// Making a group needs no right to change configs, so new groups may fill only this part of the room for those. One
/// that gets no dead-letter topic is not bounded by its tenant's partitions, and leaves room for the other tenants.
const CONFIG_SHARE: f64 = 0.5;
const CONFIG_SHARE_WITHOUT_TOPIC: f64 = 0.25;

impl RocketMqService {
    pub(super) async fn answer_subscribe(
        &self,
        mut call: SubscribeCall,
        deadline: Instant,
    ) -> Result<SubscribeAnswer, Refusal> {
        let is_new = self
            .groups
            .read(&call.group_id, deadline, |groups, _| groups.awaits_first_share_member(&call.group_id));
        if !call.filters.is_empty() && is_new.await.map_err(refusal)? {
            self.configure(&call.group_id, deadline).await.map_err(refusal)?;
        }
        let mut conflicts = BTreeMap::new();
        loop {
            match self.heartbeat(&call, deadline).await.map_err(refusal)? {
                Err(ref error @ GroupError::OtherFilter { ref topic, .. })
                    if call.filters.remove(topic).is_some() =>
                {
                    conflicts.insert(topic.clone(), error.to_string());
                }
                Err(error) if !call.filters.is_empty() => {
                    return Err(refusal(self.groups.refused(&call.group_id, &error)));
                }
                // One that leaves need not have been a member.
                _ => {
                    return Ok(SubscribeAnswer {
                        version: self.broker.brief_metadata().image.version,
                        conflicts,
                    });
                }
            }
        }
    }

    async fn heartbeat(
        &self,
        call: &SubscribeCall,
        deadline: Instant,
    ) -> Result<Result<(), GroupError>, ApiError> {
        let session_timeout = config_of(&self.broker.metadata(), &call.group_id).1.session_timeout;
        let filters = call.filters.iter().filter(|(_, filter)| !filter.is_empty());
        let heartbeat = ShareHeartbeat {
            group: &call.group_id,
            member_id: &call.member_id,
            epoch: if call.filters.is_empty() { LEAVE } else { JOIN },
            rack: None,
            profile: Profile {
                instance_id: None,
                client_id: call.client_id.clone(),
                client_host: call.client_host.clone(),
                rebalance_timeout: Default::default(),
                session_timeout,
            },
            topics: Some(call.filters.keys().map(String::as_str).collect()),
            filters: filters.map(|(topic, filter)| (topic.clone(), filter.clone())).collect(),
        };
        let shard = self.groups.loaded(&call.group_id, deadline).await?;
        let step = shard.change(|groups, context, effects| {
            groups.share_heartbeat(&heartbeat, context, context.now, effects)
        });
        if step.is_refused() {
            _ = shard.read(|groups, context| groups.hear_share_member(&heartbeat, context.now));
        }
        Ok(step.committed(deadline).await?.map(drop))
    }

    /// Gives the group the configs that nobody has given it.
    async fn configure(&self, group: &str, deadline: Instant) -> Result<(), ApiError> {
        self.broker.submit_one(Command::barrier(), deadline).await?;
        let (metadata, scope) = (self.broker.metadata(), Scope::Group(group.into()));
        let (given, mut wanted) = (
            metadata.image.configs(&scope),
            vec![(DELIVERY_LIMIT, DELIVERIES.to_owned()), (BACKOFF, BACKOFF_MS.into())],
        );
        let usage = metadata.image.config_usage(Capacity::of(self.broker.env.memory_bytes));
        let check_room = |share: f64| match usage < share || !given.is_empty() {
            true => Ok(()),
            false => refuse(PolicyViolation, FULL),
        };
        check_room(CONFIG_SHARE)?;
        if !given.contains_key(DEAD_LETTER_TOPIC) {
            let name = names::dead_letter_topic(&metadata.settings.dead_letter_prefix(), group);
            match self.provide_dead_letter_topic(group, &name, deadline).await? {
                Ok(()) => wanted.extend([(DEAD_LETTER_TOPIC, name), (COPY_DEAD_LETTERS, "true".into())]),
                // Its letters are still listed, and last as long as their records.
                Err(why) => {
                    check_room(CONFIG_SHARE_WITHOUT_TOPIC)?;
                    tracing::warn!(group, topic = name, why, "a new group gets no dead-letter topic");
                }
            }
        }
        let missing = wanted.into_iter().filter(|(name, _)| !given.contains_key(*name));
        let changes = missing.map(|(name, value)| (name.into(), Some(value))).collect();
        self.broker
            .submit_one(Command::AlterConfigs { scope, changes, replace: false }, deadline)
            .await
            .map(drop)
    }

    /// The inner error would come again.
    async fn provide_dead_letter_topic(
        &self,
        group: &str,
        name: &str,
        deadline: Instant,
    ) -> Result<Result<(), String>, ApiError> {
        let env = &self.broker.env;
        if let Err(why) = policy::check_dead_letter_name(name, &env.live_settings.load()) {
            return Ok(Err(why));
        }
        // Another namespace may list the name, or have the one that `%` and `|` turn the group's into.
        let image = env.image();
        if image.tenants().namespace_of(Owned::Topic, name)
            != image.tenants().namespace_of(Owned::Group, group)
        {
            return Ok(Err("the name is not of the group's namespace".into()));
        }
        let topic = NewTopic {
            id: TopicId::from_random(env.host.system.random()),
            name: name.into(),
            layout: Layout::Spread { partitions: Some(1), replicas: None },
            configs: [(TAKES_DEAD_LETTERS, "true"), ("cleanup.policy", "delete")]
                .map(|(a, b)| (a.into(), b.into()))
                .into(),
        };
        match self.broker.submit_one(Command::CreateTopic(topic), deadline).await {
            Ok(_) => Ok(Ok(())),
            Err(refused) if refused.error == TopicAlreadyExists => Ok(match env.image().topic_named(name) {
                Some(topic) => policy::check_takes_dead_letters(topic, &env.live_settings.load()),
                None => Err(refused.message),
            }),
            Err(refused) if refused.error.is_retriable() => Err(refused),
            Err(refused) => Ok(Err(refused.message)),
        }
    }
}

//! The configs that clients are shown, and taking them back as they were shown: [`Echoes`].

use std::collections::BTreeMap;

use tailrace_metadata::{Image, Scope, format_for_setting};
use tailrace_settings::{BrokerSettings, Described, check_dynamic_config, describe_flags};
use tailrace_types::BrokerId;

use super::Resource;
use crate::ops::Ops;

/// A topic's configs, each with a value. Tools read `min.insync.replicas` as a number, so it is given
/// one when unset.
pub fn of_topic(
    settings: &BrokerSettings,
    own: &BTreeMap<String, String>,
    replicas: usize,
) -> Vec<Described> {
    let mut configs = settings.describe_topic(own);
    for config in configs.iter_mut().filter(|config| config.definition.name == "min.insync.replicas") {
        config.value.get_or_insert_with(|| replicas.div_ceil(2).to_string());
    }
    configs.retain(|config| config.value.is_some());
    configs
}

pub fn of_group(settings: &BrokerSettings, own: &BTreeMap<String, String>) -> Vec<Described> {
    let mut configs = settings.describe_group(own);
    configs.retain(|config| config.value.is_some());
    configs
}

/// Connectors read the replication defaults as numbers, so the unset ones are given today's values.
pub fn of_broker(ops: &Ops, settings: &BrokerSettings, image: &Image, id: BrokerId) -> Vec<Described> {
    let replicas = image.default_replication_factor() as usize;
    let mut configs = settings.describe();
    for config in configs.iter_mut().filter(|config| config.value.is_none()) {
        let derived = match config.definition.name {
            "default.replication.factor"
            | "offsets.topic.replication.factor"
            | "tailrace.timers.topic.replication.factor"
            | "transaction.state.log.replication.factor" => Some(replicas),
            "min.insync.replicas" => Some(replicas.div_ceil(2)),
            _ => None,
        };
        config.value = derived.map(|value| value.to_string());
    }
    let rack = image.brokers.get(&id).and_then(|broker| broker.rack.name());
    configs.extend(describe_flags(id.0, rack, &ops.log_dir()));
    configs
}

/// What is shown of a resource, and cannot be set on it. A tool that copies configs sends these back
/// with the rest, and as they ask for no change they are passed over.
#[derive(Default)]
pub struct Echoes(Vec<Described>);

impl Echoes {
    pub(super) fn of(ops: &Ops, image: &Image, resource: &Resource) -> Echoes {
        match resource {
            Resource::Topic(topic) => {
                topic.kind().source().map_or_else(Echoes::default, |it| Echoes::of_view(ops, image, it))
            }
            Resource::Other(Scope::Broker(id)) => {
                let own = resource.own(image);
                let for_all = image.configs(&Scope::AllBrokers).clone();
                let settings = ops.broker.env.settings().with_dynamic(own.clone(), for_all);
                let can_be_set = |name: &str, value: &str| {
                    check_dynamic_config(name, value, false).is_ok()
                        && format_for_setting(name, value) <= image.format()
                };
                let mut shown = of_broker(ops, &settings, image, *id);
                shown.retain(|Described { definition, value, .. }| {
                    !own.contains_key(definition.name)
                        && !value.as_ref().is_some_and(|it| can_be_set(definition.name, it))
                });
                Echoes(shown)
            }
            Resource::Other(_) => Echoes::default(),
        }
    }

    /// A view stores nothing, so it has only the two configs that make it one.
    pub fn of_view(ops: &Ops, image: &Image, source: &str) -> Echoes {
        let replicas = image.topic_named(source.trim()).map_or(0, |topic| topic.replication_factor());
        Echoes(of_topic(&ops.broker.metadata().settings, &BTreeMap::new(), replicas))
    }

    pub fn has(&self, name: &str, value: Option<&str>) -> bool {
        self.0.iter().find(|shown| shown.definition.name == name).is_some_and(|shown| {
            match (shown.value.as_deref(), value) {
                (Some(shown_value), Some(value)) => shown.definition.is_same(shown_value, value),
                (shown_value, value) => shown_value == value,
            }
        })
    }
}

//! The configs of topics, brokers and groups: describing them here, and changing them in `alter`.

mod alter;
mod report;
pub(super) mod shown;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, InvalidRequest};
use tailrace_metadata::acls::Operation;
use tailrace_metadata::{Image, Scope, Topic, check_topic_name};
use tailrace_partition::{ApiError, LocalMetadata, refuse};
use tailrace_settings::{Described, Source, is_foreign};
use tailrace_types::BrokerId;

use super::Ops;
use super::authorizer::{Authorizer, Checked};
use super::changes::topic_named;
use crate::services::auth::Principal;

pub use alter::{AlterConfigs, ConfigEdit, EditKind};
pub(super) use alter::{check_backpressure, check_target, check_view, required};
pub(super) use report::config_report;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigResource<'a> {
    pub kind: ResourceKind,
    /// Empty for the defaults of all brokers.
    pub name: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Topic,
    Broker,
    Group,
    Unknown(i8),
}

#[derive(Default)]
pub struct Configs {
    pub known: Vec<Described>,
    /// Kafka's settings that have no effect here still show once they are set, so that a tool finds what it set.
    pub foreign: BTreeMap<String, (String, Source)>,
}

/// What a [`ConfigResource`] names.
enum Resource<'a> {
    Topic(&'a Topic),
    Other(Scope),
}

impl Ops {
    pub fn describe_configs(
        &self,
        principal: &Principal,
        resource: ConfigResource,
    ) -> Result<Configs, ApiError> {
        resource.check(self.authorizer(principal), Operation::DescribeConfigs)?;
        if resource.kind == ResourceKind::Topic {
            check_topic_name(resource.name)?;
        }
        let (me, metadata) = (self.broker.id, self.broker.metadata());
        let LocalMetadata { image, settings, .. } = &*metadata;
        let (found, for_all) = (resource.find(image)?, (Scope::AllBrokers, Source::DynamicDefault));
        let (known, scopes) = match &found {
            Resource::Topic(topic) => {
                (shown::of_topic(settings, &topic.configs, image.backing(topic).replication_factor()), vec![])
            }
            Resource::Other(Scope::Group(_)) => (shown::of_group(settings, found.own(image)), vec![]),
            Resource::Other(Scope::AllBrokers) => {
                let mut configs =
                    settings.with_dynamic(Default::default(), found.own(image).clone()).describe();
                configs.retain(|config| config.source == Source::DynamicDefault);
                (configs, vec![for_all])
            }
            Resource::Other(Scope::Broker(id)) if *id == me => (
                shown::of_broker(self, settings, image, me),
                vec![for_all, (Scope::Broker(me), Source::DynamicBroker)],
            ),
            Resource::Other(Scope::Broker(_)) => {
                return refuse(
                    InvalidRequest,
                    format!("this is broker {me}; ask each broker for its own settings"),
                );
            }
        };
        let set = scopes.iter().flat_map(|(scope, source)| {
            image.configs(scope).iter().map(|(name, value)| (name, value, *source))
        });
        let foreign = set
            .filter(|(name, ..)| is_foreign(name))
            .map(|(name, value, source)| (name.clone(), (value.clone(), source)));
        Ok(Configs { known, foreign: foreign.collect() })
    }

    /// All topics, live brokers, and groups that have configs, as far as they are of these kinds.
    pub fn list_config_resources(
        &self,
        principal: &Principal,
        kinds: Result<Vec<ResourceKind>, ResponseError>,
    ) -> Result<Vec<(ResourceKind, String)>, ResponseError> {
        let (kinds, image) = (
            self.authorizer(principal).on_cluster(Operation::DescribeConfigs).and(kinds)?,
            self.broker.env.image(),
        );
        let topics = image.topics().map(|topic| (ResourceKind::Topic, topic.name.to_string()));
        let brokers = image.live_brokers().map(|broker| (ResourceKind::Broker, broker.id.to_string()));
        let groups = image.configured_groups().map(|id| (ResourceKind::Group, id.to_owned()));
        Ok(topics.chain(brokers).chain(groups).filter(|(kind, _)| kinds.contains(kind)).collect())
    }
}

impl ConfigResource<'_> {
    fn check(self, acls: Authorizer, operation: Operation) -> Checked {
        match self.kind {
            ResourceKind::Topic => acls.on_topic(operation, self.name),
            ResourceKind::Group => acls.on_group(operation, self.name),
            ResourceKind::Broker | ResourceKind::Unknown(_) => acls.on_cluster(operation),
        }
    }

    fn find(self, image: &Image) -> Result<Resource<'_>, ApiError> {
        Ok(Resource::Other(match (self.kind, self.name) {
            (ResourceKind::Topic, "") => return refuse(InvalidRequest, "the topic's name is empty"),
            (ResourceKind::Topic, name) => return Ok(Resource::Topic(topic_named(image, name)?)),
            (ResourceKind::Broker, "") => Scope::AllBrokers,
            (ResourceKind::Broker, name) => match name.parse() {
                Ok(id) => Scope::Broker(BrokerId(id)),
                Err(_) => return refuse(InvalidRequest, "a broker is named by its number"),
            },
            (ResourceKind::Group, "") => return refuse(InvalidRequest, "the group's name is empty"),
            (ResourceKind::Group, name) => Scope::Group(name.into()),
            (ResourceKind::Unknown(other), _) => {
                let message =
                    format!("resources of type {other} have no configs; topics, brokers and groups do");
                return refuse(InvalidRequest, message);
            }
        }))
    }
}

impl<'a> Resource<'a> {
    /// Those that were set on the resource itself.
    fn own(&self, image: &'a Image) -> &'a BTreeMap<String, String> {
        match self {
            Resource::Topic(topic) => &topic.configs,
            Resource::Other(scope) => image.configs(scope),
        }
    }
}

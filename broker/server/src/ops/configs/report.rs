//! Configs for people: each with its default and where it comes from, and any broker's from any other.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::{BrokerNotAvailable, ResourceNotFound};
use tailrace_metadata::acls::Operation::DescribeConfigs;
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::{ConfigReport, ConfigsOf};
use tailrace_settings::{Described, Source};
use tailrace_types::BrokerId;

use super::{ConfigResource, Configs, ResourceKind, shown};
use crate::ops::Ops;
use crate::services::auth::Principal;

const PATIENCE: Duration = Duration::from_secs(10);

impl Ops {
    /// One that was `forwarded` goes no further.
    pub async fn report_configs(
        &self,
        principal: &Principal,
        asked: ConfigsOf,
        forwarded: bool,
    ) -> Result<Vec<ConfigReport>, ApiError> {
        let (kind, name) = match &asked {
            ConfigsOf::Topic(name) => (Kind::Topic, name.as_str()),
            ConfigsOf::Group(name) => (Kind::Group, name.as_str()),
            ConfigsOf::Broker(_) | ConfigsOf::AllBrokers => (Kind::Cluster, CLUSTER),
        };
        self.authorizer(principal).need(DescribeConfigs, kind, [name])?;
        match asked {
            ConfigsOf::Broker(id) if !self.broker.env.image().brokers.contains_key(&BrokerId(id)) => {
                refuse(ResourceNotFound, format!("there is no broker {id}"))
            }
            ConfigsOf::Broker(id) if !forwarded => {
                let here = async |asked| Ok(self.configs_here(principal, &asked)?);
                let answer = self.broker.ask(BrokerId(id), PATIENCE, asked, here).await;
                answer.or_else(|why| {
                    refuse(BrokerNotAvailable, format!("broker {id} did not tell its settings: {why}"))
                })
            }
            _ => self.configs_here(principal, &asked),
        }
    }

    fn configs_here(&self, principal: &Principal, asked: &ConfigsOf) -> Result<Vec<ConfigReport>, ApiError> {
        let (metadata, none) = (self.broker.metadata(), BTreeMap::new());
        let (kind, name, unset) = match asked {
            ConfigsOf::Topic(name) => {
                let topic = metadata.image.topic_named(name);
                let replicas = topic.map_or(0, |topic| metadata.image.backing(topic).replication_factor());
                (ResourceKind::Topic, name.clone(), shown::of_topic(&metadata.settings, &none, replicas))
            }
            ConfigsOf::Group(name) => {
                (ResourceKind::Group, name.clone(), shown::of_group(&metadata.settings, &none))
            }
            ConfigsOf::Broker(id) => (ResourceKind::Broker, id.to_string(), Vec::new()),
            ConfigsOf::AllBrokers => (ResourceKind::Broker, String::new(), Vec::new()),
        };
        let described = self.describe_configs(principal, ConfigResource { kind, name: &name });
        let Configs { known, foreign } = described?;
        let known = known.into_iter().map(|config| {
            let default = match unset.iter().find(|it| it.definition.name == config.definition.name) {
                Some(unset) => unset.value.clone(),
                None if config.source == Source::Default => config.value.clone(),
                None => config.definition.default.map(String::from),
            };
            config_report(default, config)
        });
        let foreign = foreign.into_iter().map(|(name, (value, source))| ConfigReport {
            name,
            value: Some(value),
            default: None,
            source: source_name(source),
            description: None,
        });
        let mut all = Vec::from_iter(known.chain(foreign));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }
}

pub fn config_report(
    default: Option<String>,
    Described { definition, value, source, .. }: Described,
) -> ConfigReport {
    ConfigReport {
        name: definition.name.into(),
        value,
        default,
        source: source_name(source),
        description: Some(definition.doc.into()),
    }
}

fn source_name(source: Source) -> String {
    match source {
        Source::Topic => "topic",
        Source::Group => "group",
        Source::DynamicBroker => "this-broker",
        Source::DynamicDefault => "all-brokers",
        Source::Broker => "startup",
        Source::Default => "default",
    }
    .into()
}

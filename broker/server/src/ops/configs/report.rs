//! Configs for people: each with its default and where it comes from, and any broker's from any other.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_metadata::acls::Operation::DescribeConfigs;
use tailrace_metadata::acls::{CLUSTER, Kind};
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
    ) -> Result<Vec<ConfigReport>, String> {
        let (kind, name) = match &asked {
            ConfigsOf::Topic(name) => (Kind::Topic, name.as_str()),
            ConfigsOf::Group(name) => (Kind::Group, name.as_str()),
            ConfigsOf::Broker(_) | ConfigsOf::AllBrokers => (Kind::Cluster, CLUSTER),
        };
        self.authorizer(principal).need(DescribeConfigs, kind, [name])?;
        let here = async |asked| self.configs_here(principal, &asked);
        match asked {
            ConfigsOf::Broker(id) if !self.broker.env.image().brokers.contains_key(&BrokerId(id)) => {
                Err(format!("there is no broker {id}"))
            }
            ConfigsOf::Broker(id) if !forwarded => {
                let answer = self.broker.ask(BrokerId(id), PATIENCE, asked, here).await;
                answer.map_err(|why| format!("broker {id} did not tell its settings: {why}"))
            }
            _ => here(asked).await,
        }
    }

    fn configs_here(&self, principal: &Principal, asked: &ConfigsOf) -> Result<Vec<ConfigReport>, String> {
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
        let Configs { known, foreign } = described.map_err(|why| why.to_string())?;
        let known = known.into_iter().map(|Described { definition, value, source, .. }| {
            let default = match unset.iter().find(|it| it.definition.name == definition.name) {
                Some(unset) => unset.value.clone(),
                None if source == Source::Default => value.clone(),
                None => definition.default.map(String::from),
            };
            ConfigReport { name: definition.name.into(), value, default, source: source_name(source) }
        });
        let foreign = foreign.into_iter().map(|(name, (value, source))| ConfigReport {
            name,
            value: Some(value),
            default: None,
            source: source_name(source),
        });
        let mut all = Vec::from_iter(known.chain(foreign));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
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

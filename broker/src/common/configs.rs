//! Showing and changing the configs of a topic, a group or brokers.

use anyhow::Result;
use clap::Args;
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use tailrace_client::{Connection, check_explained};
use tailrace_rpc::admin::{ConfigReport, ConfigsOf};

use super::output::{self, Row, or_dash};

#[derive(Args)]
#[group(skip)]
pub struct Show {
    /// Leave out those that nothing has set
    #[arg(long)]
    changed: bool,
}

impl Show {
    pub async fn print(&self, broker: &mut Connection, of: ConfigsOf, output: &output::Flags) -> Result<()> {
        let mut configs = broker.admin(of).await?;
        configs.retain(|config| !self.changed || config.source != "default");
        output.print(&configs)
    }
}

/// An empty value returns a config to its default.
pub async fn alter(
    broker: &mut Connection,
    of: &ConfigsOf,
    configs: &[(String, String)],
    validate_only: bool,
) -> Result<()> {
    // Kafka's codes.
    let (kind, name) = match of {
        ConfigsOf::Topic(name) => (2, name.clone()),
        ConfigsOf::Broker(id) => (4, id.to_string()),
        ConfigsOf::AllBrokers => (4, String::new()),
        ConfigsOf::Group(name) => (32, name.clone()),
    };
    let change = |(name, value): (String, String)| {
        let change =
            AlterableConfig::default().with_name(name.into()).with_config_operation(value.is_empty().into());
        change.with_value(Some(value.into()))
    };
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
    let resources = vec![resource.with_configs(configs.iter().cloned().map(change).collect())];
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
    let reply = broker.call(0..=1, &request.with_validate_only(validate_only)).await?;
    Ok(reply.responses.into_iter().try_for_each(|it| check_explained(it.error_code, it.error_message))?)
}

pub fn value_of<'a>(configs: &'a [ConfigReport], name: &str) -> Option<&'a str> {
    configs.iter().find(|config| config.name == name)?.value.as_deref()
}

impl Row for ConfigReport {
    const COLUMNS: &[&str] = &["NAME", "VALUE", "DEFAULT", "SOURCE"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            or_dash(self.value.as_ref()),
            or_dash(self.default.as_ref()),
            self.source.clone(),
        ]
    }
}

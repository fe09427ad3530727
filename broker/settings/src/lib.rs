//! Broker, topic and group settings, under Kafka's names.
//!
//! Everything follows from four tables: `broker_table`, `topic_table`, `group`, and `foreign` for Kafka's
//! settings that Tailrace does not have. They check values, answer DescribeConfigs, and generate
//! the tables in `docs/configuration.md`. Start at [`BrokerSettings`], and at [`Reading`] for a `server.properties`.

mod broker;
mod broker_table;
mod definition;
mod deployment;
mod describe;
mod dynamic;
mod error;
mod foreign;
mod group;
mod listeners;
mod reading;
#[cfg(test)]
mod reference;
pub mod remote;
pub mod rocketmq;
pub mod schema_registry;
pub mod share;
#[cfg(test)]
mod tests;
mod topic;
mod topic_table;

pub use broker::BrokerSettings;
pub use definition::{Definition, Kind};
pub use deployment::{Deployment, Flags};
pub use describe::{Described, Source, Synonym, describe_flags};
pub use dynamic::{check_dynamic_config, is_foreign};
pub use error::{Faults, SettingError};
pub use group::{BACKLOG_MAX_AGE, GroupConfig, check_group_config, group_definition};
pub use listeners::Addresses;
pub use reading::Reading;
pub use topic::{
    BACKPRESSURE_GROUP, Backpressure, CompressionType, MAX_SCHEDULE_DELAY_MS, SCHEDULE_DELAY,
    SCHEDULE_TARGET, TopicSettings, check_topic_config, topic_definition,
};

/// A topic's, a group's or a broker's config of this name.
pub fn any_definition(name: &str) -> Result<Definition, SettingError> {
    let of_broker = broker_table::broker_definition(name);
    of_broker.or(group_definition(name).ok().copied()).map_or_else(|| topic_definition(name).copied(), Ok)
}

/// Reads a `server.properties` file as Java does, into pairs in the file's order.
pub fn parse_properties(bytes: &[u8]) -> Result<Vec<(String, String)>, SettingError> {
    let mut pairs = Vec::new();
    java_properties::PropertiesIter::new(bytes)
        .read_into(|name, value| pairs.push((name, value.trim().to_owned())))
        .map_err(|error| SettingError::Syntax(error.to_string()))?;
    Ok(pairs)
}

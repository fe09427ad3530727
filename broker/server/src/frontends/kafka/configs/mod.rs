//! The APIs about configs, and Kafka's numbers for them.

pub mod alter_configs;
pub mod describe_configs;
pub mod list_config_resources;

use tailrace_settings::Source;

use crate::ops::{ConfigResource, ResourceKind};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

pub fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::DynamicBroker => 2,
        Source::DynamicDefault => 3,
        Source::Broker => 4,
        Source::Default => 5,
        Source::Group => 8,
    }
}

fn resource(code: i8, name: &str) -> ConfigResource<'_> {
    let kind = match code {
        TOPIC => ResourceKind::Topic,
        BROKER => ResourceKind::Broker,
        GROUP => ResourceKind::Group,
        other => ResourceKind::Unknown(other),
    };
    ConfigResource { kind, name }
}

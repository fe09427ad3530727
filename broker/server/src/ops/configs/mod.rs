//! The APIs about configs, and what they share: Kafka's numbers for them, and their checks.

pub mod alter_configs;
pub mod describe_configs;
pub mod incremental_alter_configs;
pub mod list_config_resources;
pub mod shown;

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tailrace_metadata::acls::Operation;
use tailrace_metadata::{Command, Image, Scope, Topic, check_topic_name};
use tailrace_settings::share::{COPY_DEAD_LETTERS, DEAD_LETTER_TOPIC};
use tailrace_settings::{BACKPRESSURE_GROUP, SettingError, Source, check_dynamic_config};
use tailrace_types::BrokerId;

use super::Call;
use super::admin::topic_named;
use super::checks::Checked;
use crate::refused::{Refused, refuse};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

/// More than any known name has.
const QUOTED_BYTES: usize = 100;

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

pub fn invalid(error: SettingError) -> Refused {
    Refused { error: ResponseError::InvalidConfig, message: error.to_string() }
}

/// The value that a request gives a config. The controller checks what it says.
pub fn required(name: &str, value: Option<&StrBytes>, if_null: ResponseError) -> Result<String, Refused> {
    let name = &name[..name.floor_char_boundary(QUOTED_BYTES)];
    value.map_or_else(
        || refuse(if_null, format!("{name} needs a value, and has null")),
        |value| Ok(value.to_string()),
    )
}

/// A resource's changes by name, where no name may come twice.
pub fn distinct(
    changes: impl Iterator<Item = Result<(String, Option<String>), Refused>>,
) -> Result<BTreeMap<String, Option<String>>, Refused> {
    let mut by_name = BTreeMap::new();
    for change in changes {
        let (name, value) = change?;
        if by_name.insert(name, value).is_some() {
            return refuse(ResponseError::InvalidRequest, "the request names a config more than once");
        }
    }
    Ok(by_name)
}

pub fn check(call: &Call, operation: Operation, resource_type: i8, name: &str) -> Checked {
    match resource_type {
        TOPIC => call.on_topic(operation, name),
        GROUP => call.on_group(operation, name),
        _ => call.on_cluster(operation),
    }
}

/// A view shows its source to whoever may read the view.
pub fn check_view(call: &Call, source: &str) -> Result<(), Refused> {
    let why = "making or changing a view needs Read on its source";
    call.on_topic(Operation::Read, source.trim()).or_else(|error| refuse(error, why))
}

/// A topic's producers feel how far behind its backpressure group is.
pub fn check_backpressure(call: &Call, group: &str) -> Result<(), Refused> {
    match group.trim() {
        "" => Ok(()),
        group => (call.on_group(Operation::Describe, group))
            .or_else(|error| refuse(error, "naming a backpressure group needs Describe on it")),
    }
}

/// The value that the changes give a config, which is empty if they remove it.
fn given<'a>(changes: &'a BTreeMap<String, Option<String>>, name: &str) -> Option<&'a str> {
    changes.get(name).map(|value| value.as_deref().unwrap_or_default().trim())
}

/// The broker writes dead letters by itself, so whoever orders them must have the right to. This goes by
/// the request alone, since another may change the group's configs before it is decided.
fn check_dead_letters(
    call: &Call,
    changes: &BTreeMap<String, Option<String>>,
    topic: Option<&str>,
    replace: bool,
) -> Result<(), Refused> {
    let why = "naming a dead-letter topic needs Write on it";
    topic
        .iter()
        .try_for_each(|name| call.on_topic(Operation::Write, name))
        .or_else(|error| refuse(error, why))?;
    let may_copy = match given(changes, COPY_DEAD_LETTERS) {
        Some(value) => value.eq_ignore_ascii_case("true"),
        None => topic.is_some() && !replace,
    };
    let why = format!(
        "copied records may be any topic's, so this needs Alter on the cluster, or {COPY_DEAD_LETTERS}=false"
    );
    if may_copy { call.on_cluster(Operation::Alter).or_else(|error| refuse(error, why)) } else { Ok(()) }
}

/// What has configs.
pub enum Resource<'a> {
    Topic(&'a Topic),
    Other(Scope),
}

impl<'a> Resource<'a> {
    pub fn find(image: &'a Image, resource_type: i8, name: &str) -> Result<Resource<'a>, Refused> {
        Ok(Resource::Other(match (resource_type, name) {
            (TOPIC, "") => return refuse(ResponseError::InvalidRequest, "the topic's name is empty"),
            (TOPIC, _) => return Ok(Resource::Topic(topic_named(image, name)?)),
            (BROKER, "") => Scope::AllBrokers,
            (BROKER, _) => match name.parse() {
                Ok(id) => Scope::Broker(BrokerId(id)),
                Err(_) => return refuse(ResponseError::InvalidRequest, "a broker is named by its number"),
            },
            (GROUP, "") => return refuse(ResponseError::InvalidRequest, "the group's name is empty"),
            (GROUP, _) => Scope::Group(name.into()),
            (other, _) => {
                return refuse(
                    ResponseError::InvalidRequest,
                    format!("resources of type {other} have no configs; topics, brokers and groups do"),
                );
            }
        }))
    }

    /// Those that were set on the resource itself.
    pub fn own(&self, image: &'a Image) -> &'a BTreeMap<String, String> {
        match self {
            Resource::Topic(topic) => &topic.configs,
            Resource::Other(scope) => image.configs(scope),
        }
    }

    pub fn alter(
        self,
        call: &Call,
        image: &'a Image,
        changes: BTreeMap<String, Option<String>>,
        replace: bool,
    ) -> Result<Command, Refused> {
        if let Resource::Topic(topic) = self
            && let Some(source) = topic.kind().source()
        {
            check_view(call, source)?;
        }
        if let Resource::Topic(topic) = self
            && let Some(group) = given(&changes, BACKPRESSURE_GROUP)
            && topic.configs.get(BACKPRESSURE_GROUP).is_none_or(|old| old != group)
        {
            check_backpressure(call, group)?;
        }
        if let Resource::Other(Scope::Group(_)) = self {
            let settings = &call.broker().view().settings;
            // The controller knows nothing of the defaults that they must fit with.
            let kept = self.own(image).iter().filter(|(name, _)| !replace && !changes.contains_key(*name));
            let after = kept.chain(changes.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
            let after = after.map(|(name, value)| (name.clone(), value.clone())).collect();
            let target = given(&changes, DEAD_LETTER_TOPIC).filter(|name| !name.is_empty());
            check_dead_letters(call, &changes, target, replace)?;
            let is_new = |name: &&str| self.own(image).get(DEAD_LETTER_TOPIC).is_none_or(|old| old != name);
            let fit = target.into_iter().filter(is_new).try_for_each(|name| {
                check_topic_name(name).map_err(|refusal| refusal.message)?;
                settings.check_dead_letter_topic(name)
            });
            fit.and(settings.check_group(&after, ""))
                .or_else(|why| refuse(ResponseError::InvalidConfig, why))?;
        }
        if let Resource::Other(scope @ (Scope::Broker(_) | Scope::AllBrokers)) = &self {
            // Kafka has another code for a broker's bad value than for a topic's or a group's.
            for (name, value) in changes.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
                if let Err(error @ SettingError::Invalid { .. }) =
                    check_dynamic_config(name, value, *scope == Scope::AllBrokers)
                {
                    return refuse(ResponseError::InvalidRequest, error.to_string());
                }
            }
        }
        Ok(match self {
            Resource::Topic(topic) => Command::AlterTopicConfigs { topic: topic.id, changes, replace },
            Resource::Other(scope) => Command::AlterConfigs { scope, changes, replace },
        })
    }
}

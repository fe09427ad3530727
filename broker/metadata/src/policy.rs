//! The rules for users' changes that go by a broker's settings, which the controller does not know.
//!
//! A broker holds every change to them, whoever asks. The operator asks too, so that it plans none that would
//! be refused.

use std::collections::BTreeMap;

use tailrace_settings::share::{DEAD_LETTER_TOPIC, TAKES_DEAD_LETTERS};
use tailrace_settings::{BrokerSettings, SettingError, check_dynamic_config};

use crate::RefusalKind::{InvalidConfig, InvalidRequest};
use crate::{Command, Image, Refusal, Scope, Topic, TopicKind, check_topic_name};

/// Kafka's tools know the metadata quorum by this name, so no topic may have it.
pub const QUORUM_TOPIC: &str = "__cluster_metadata";

pub type ConfigChanges = BTreeMap<String, Option<String>>;

pub fn check(command: &Command, image: &Image, settings: &BrokerSettings) -> Result<(), Refusal> {
    match command {
        _ if *command == Command::barrier() => Ok(()),
        Command::Validate(inner) => check(inner, image, settings),
        Command::CreateTopic(topic) | Command::AutoCreateTopic(topic) => check_name(&topic.name),
        Command::RestoreTopic(topic, ..) => check_name(&topic.name),
        Command::DeleteTopic(_) => check_deletion(settings),
        // The operator has asked by the Cluster's settings, which a broker lacks until it restarts. A
        // refusal would hold the Topic's finalizer, and its namespace, for as long.
        Command::RetireTopic(_) => Ok(()),
        Command::AlterConfigs { scope: scope @ Scope::Group(_), changes, replace } => {
            check_group(image.configs(scope), changes, *replace, settings)
                .or_else(|why| InvalidConfig.because(why))
        }
        Command::AlterConfigs { scope, changes, .. } => check_brokers(changes, *scope == Scope::AllBrokers),
        _ => Ok(()),
    }
}

pub fn check_name(topic: &str) -> Result<(), Refusal> {
    match topic {
        QUORUM_TOPIC => InvalidRequest.because("the name is reserved for the metadata quorum"),
        _ => Ok(()),
    }
}

pub fn check_deletion(settings: &BrokerSettings) -> Result<(), Refusal> {
    match settings.delete_topic_enable {
        true => Ok(()),
        false => InvalidRequest.because("topics cannot be deleted, because delete.topic.enable is false"),
    }
}

/// Whether a topic that exists can keep dead letters.
pub fn check_takes_dead_letters(topic: &Topic, settings: &BrokerSettings) -> Result<(), String> {
    if !topic.kind().stores_records() || dead_letter_opt_in(topic) != Some(true) {
        Err(format!("topic {} does not have {TAKES_DEAD_LETTERS}=true", topic.name))
    } else if topic.kind().target().is_some() {
        Err(format!("topic {} is a schedule topic, and would not keep letters", topic.name))
    } else if !would_keep_dead_letters(topic, settings) {
        Err(format!("topic {} is compacted, and so would drop letters", topic.name))
    } else {
        Ok(())
    }
}

/// What a topic says of taking dead letters, if anything.
pub fn dead_letter_opt_in(topic: &Topic) -> Option<bool> {
    topic.configs.get(TAKES_DEAD_LETTERS).map(|value| value == "true")
}

/// Only a plain topic does, unless compaction would drop them.
pub fn would_keep_dead_letters(topic: &Topic, settings: &BrokerSettings) -> bool {
    matches!(topic.kind(), TopicKind::Plain) && !settings.topic(&topic.configs).compact
}

/// Whether a group may name this topic for its dead letters.
pub fn check_dead_letter_name(name: &str, settings: &BrokerSettings) -> Result<(), String> {
    check_topic_name(name).map_err(|refusal| refusal.message)?;
    settings.check_dead_letter_topic(name)
}

/// The configs that the changes leave, with no value checked.
pub fn configs_after(
    before: &BTreeMap<String, String>,
    changes: &ConfigChanges,
    replace: bool,
) -> BTreeMap<String, String> {
    let kept = before.iter().filter(|(name, _)| !replace && !changes.contains_key(*name));
    let after = kept.chain(changes.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
    after.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The value that the changes give a config, which is empty if they remove it.
pub fn given<'a>(changes: &'a ConfigChanges, name: &str) -> Option<&'a str> {
    changes.get(name).map(|value| value.as_deref().unwrap_or_default().trim())
}

/// Whether a group's configs agree with each other after the changes.
pub fn check_group_fits(
    before: &BTreeMap<String, String>,
    changes: &ConfigChanges,
    replace: bool,
    settings: &BrokerSettings,
) -> Result<(), String> {
    settings.check_group(&configs_after(before, changes, replace), "")
}

fn check_group(
    before: &BTreeMap<String, String>,
    changes: &ConfigChanges,
    replace: bool,
    settings: &BrokerSettings,
) -> Result<(), String> {
    let is_new =
        |name: &&str| !name.is_empty() && before.get(DEAD_LETTER_TOPIC).is_none_or(|old| old != name);
    if let Some(name) = given(changes, DEAD_LETTER_TOPIC).filter(is_new) {
        check_dead_letter_name(name, settings)?;
    }
    let fit = check_group_fits(before, changes, replace, settings);
    // New defaults can put a group's configs at odds. A ConsumerGroup cannot repair those, and must still
    // apply its own.
    if fit == settings.check_group(before, "") { Ok(()) } else { fit }
}

/// Kafka has another code for a broker's bad value than for a topic's or a group's.
fn check_brokers(changes: &ConfigChanges, is_for_all: bool) -> Result<(), Refusal> {
    for (name, value) in changes.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        if let Err(error @ SettingError::Invalid { .. }) = check_dynamic_config(name, value, is_for_all) {
            return InvalidRequest.because(error.to_string());
        }
    }
    Ok(())
}

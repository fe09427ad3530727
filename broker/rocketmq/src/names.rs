//! RocketMQ's topics and groups by our names: `orders` in the namespace `shop` is `shop.orders`.

use crate::proto::Resource;
use crate::refusal::quoted;
use crate::{Code, Refusal};

/// How RocketMQ begins the name of a group's dead-letter topic.
const DEAD_LETTERS: &str = "%DLQ%";
const MAX_TOPIC_BYTES: usize = 249;
const MAX_GROUP_BYTES: usize = 255;

fn fits_a_topic(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

fn joined(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

/// `dead_letter_prefix` is asked for if the name is RocketMQ's for a group's dead letters.
pub fn topic(
    resource: Option<&Resource>,
    dead_letter_prefix: impl FnOnce() -> String,
) -> Result<String, Refusal> {
    let Some(Resource { namespace, name }) = resource.filter(|it| !it.name.is_empty()) else {
        return Code::IllegalTopic.because("no topic is named");
    };
    if let Some(group) = name.strip_prefix(DEAD_LETTERS) {
        return Ok(dead_letter_topic(&dead_letter_prefix(), &joined(namespace, group)));
    }
    let topic = joined(namespace, name);
    if topic.len() > MAX_TOPIC_BYTES || !topic.chars().all(fits_a_topic) {
        return Code::IllegalTopic.because(format!(
            "{} cannot be a topic's name, which with its namespace has at most {MAX_TOPIC_BYTES} letters, digits, \
             '.', '_' and '-'",
            quoted(&topic)
        ));
    }
    Ok(topic)
}

/// A topic as a client in that namespace calls it.
pub fn resource(namespace: &str, topic: &str) -> Resource {
    match topic
        .strip_prefix(namespace)
        .and_then(|rest| rest.strip_prefix('.'))
        .filter(|_| !namespace.is_empty())
    {
        Some(name) => Resource { namespace: namespace.into(), name: name.into() },
        None => Resource { namespace: String::new(), name: topic.into() },
    }
}

pub fn group(resource: Option<&Resource>) -> Result<String, Refusal> {
    let Some(Resource { namespace, name }) = resource.filter(|it| !it.name.is_empty()) else {
        return Code::IllegalConsumerGroup.because("no consumer group is named");
    };
    let group = joined(namespace, name);
    if group.len() > MAX_GROUP_BYTES || !group.chars().all(|it| fits_a_topic(it) || "%|".contains(it)) {
        return Code::IllegalConsumerGroup.because(format!(
            "{} cannot be a group's name, which with its namespace has at most {MAX_GROUP_BYTES} letters, digits, \
             '.', '_', '-', '%' and '|'",
            quoted(&group)
        ));
    }
    Ok(group)
}

/// Groups whose names differ only in what a topic's cannot hold share one. Each letter names its group.
pub fn dead_letter_topic(prefix: &str, group: &str) -> String {
    let group = group.chars().map(|it| if fits_a_topic(it) { it } else { '_' });
    prefix.chars().chain(group).take(MAX_TOPIC_BYTES).collect()
}

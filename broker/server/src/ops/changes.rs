//! What the APIs that change the metadata share. Each turns its items into commands, or refuses them
//! one by one, and the controller decides the rest together.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::{Command, Image, Outcome, Topic, check_topic_name};
use tailrace_types::TopicId;
use tokio::time::Instant;

use super::{Call, deadline_after};
use crate::refused::{Refused, refuse};

/// Topics or resources in one request. Each costs a command, or some kilobytes of reply.
pub const MAX_ITEMS: usize = 10_000;

/// For requests without a timeout, and for the zero that some clients send by default.
pub const DEFAULT_TIMEOUT_MS: i32 = 15_000;

pub fn deadline(timeout_ms: i32) -> Instant {
    deadline_after(if timeout_ms > 0 { timeout_ms } else { DEFAULT_TIMEOUT_MS })
}

pub fn too_many<T>() -> Result<T, Refused> {
    refuse(
        ResponseError::PolicyViolation,
        format!("a request may name at most {MAX_ITEMS} topics or resources"),
    )
}

pub fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, Refused> {
    image.topic_named(name).ok_or_else(|| {
        // A name that could not be a topic's may be too long to repeat.
        let message = check_topic_name(name)
            .map_or_else(|why| why.message, |()| format!("topic {name} does not exist"));
        Refused { error: ResponseError::UnknownTopicOrPartition, message }
    })
}

/// Has the controller decide the command that `plan` makes of each item. Items with the same `key`
/// are refused, and answered once, as in Kafka.
pub async fn decide<'a, T, K: Ord>(
    call: &Call,
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
    plan: impl Fn(&Image, &'a T) -> Result<Command, Refused>,
    validate_only: bool,
    deadline: Instant,
) -> Vec<(&'a T, Result<Outcome, Refused>)> {
    let image = if items.len() > MAX_ITEMS { too_many() } else { current_image(call, deadline).await };
    let mut counts = BTreeMap::<K, usize>::new();
    items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
    let (mut answers, mut commands) = (Vec::new(), Vec::new());
    for item in items {
        let planned = match (counts.remove(&key(item)), &image) {
            (None, _) => continue,
            (Some(_), Err(refused)) => Err(refused.clone()),
            (Some(1), Ok(image)) => plan(image, item),
            (Some(_), Ok(_)) => refuse(ResponseError::InvalidRequest, "the request names it more than once"),
        };
        let queued = planned.map(|command| {
            commands.push(if validate_only { Command::Validate(Box::new(command)) } else { command });
            Outcome::Done
        });
        answers.push((item, queued));
    }
    let decided = call.broker().submit(&commands, deadline).await;
    let queued = answers.iter_mut().map(|(_, answer)| answer).filter(|answer| answer.is_ok());
    queued.zip(decided).for_each(|(answer, decided)| *answer = decided);
    answers
}

/// Metadata that includes every change that any broker has acknowledged, so that a topic which was
/// just created or replaced through another broker is not missed or mistaken.
pub async fn current_image(call: &Call, deadline: Instant) -> Result<Arc<Image>, Refused> {
    let nothing = Command::Validate(Box::new(Command::DeleteTopic(TopicId::default())));
    match call.broker().submit_one(nothing, deadline).await {
        Ok(_) => Ok(call.broker().node.image()),
        Err(Refused { error, .. }) => {
            refuse(error, "the controller did not answer in time; nothing was changed")
        }
    }
}

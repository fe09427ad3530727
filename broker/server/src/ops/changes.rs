//! What the operations that change the metadata share. Each turns its items into commands, or refuses them
//! one by one. The rest are held to the policy, and the controller decides them together.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::{Command, Image, Outcome, Topic, check_topic_name, policy};
use tailrace_partition::{ApiError, refuse};
use tokio::time::Instant;

use super::Ops;
use crate::services::timers::guard;

/// Topics or resources in one request. Each costs a command, or some kilobytes of reply.
pub(super) const MAX_ITEMS: usize = 10_000;

pub(super) fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, ApiError> {
    image.topic_named(name).ok_or_else(|| {
        // A name that could not be a topic's may be too long to repeat.
        let message = check_topic_name(name)
            .map_or_else(|why| why.message, |()| format!("topic {name} does not exist"));
        ApiError { error: ResponseError::UnknownTopicOrPartition, message }
    })
}

#[derive(Clone, Copy)]
pub struct ChangeOptions {
    pub validate_only: bool,
    pub deadline: Instant,
}

/// Each item's place in its request, and its result. Items that name the same thing are refused, and answered
/// once, as in Kafka.
pub type Answers<T> = Vec<(usize, Result<T, ApiError>)>;

pub fn check_count(items: usize) -> Result<(), ApiError> {
    match items > MAX_ITEMS {
        true => refuse(
            ResponseError::PolicyViolation,
            format!("a request may name at most {MAX_ITEMS} topics or resources"),
        ),
        false => Ok(()),
    }
}

impl Ops {
    /// Has the controller decide the command that `plan` makes of each item.
    pub(super) async fn decide<'a, T, K: Ord>(
        &self,
        items: &'a [T],
        key: impl Fn(&'a T) -> K,
        mut plan: impl FnMut(&Image, usize, &'a T) -> Result<Command, ApiError>,
        ChangeOptions { validate_only, deadline }: ChangeOptions,
    ) -> Answers<Outcome> {
        let image = async {
            check_count(items.len())?;
            self.current_image(deadline).await
        };
        let (image, settings) = (image.await, self.broker.env.live_settings.load_full());
        let mut counts = BTreeMap::<K, usize>::new();
        items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
        let (mut answers, mut commands) = (Vec::new(), Vec::new());
        for (place, item) in items.iter().enumerate() {
            let queued = match (counts.remove(&key(item)), &image) {
                (None, _) => continue,
                (Some(_), Err(refused)) => Err(refused.clone()),
                (Some(1), Ok(image)) => plan(image, place, item).and_then(|command| {
                    policy::check(&command, image, &settings)?;
                    commands.push(if validate_only { Command::Validate(Box::new(command)) } else { command });
                    Ok(Outcome::Done)
                }),
                (Some(_), Ok(_)) => {
                    refuse(ResponseError::InvalidRequest, "the request names it more than once")
                }
            };
            answers.push((place, queued));
        }
        if let Ok(image) = &image {
            let checks = guard::check(&commands, image, &|address| self.broker.env.peer(address)).await;
            let mut passed = checks.iter().map(Result::is_ok);
            commands.retain(|_| passed.next().unwrap_or(true));
            let queued = answers.iter_mut().map(|(_, answer)| answer).filter(|answer| answer.is_ok());
            queued
                .zip(checks)
                .for_each(|(answer, check)| *answer = check.map(|()| Outcome::Done).map_err(Into::into));
        }
        let decided = self.broker.submit(&commands, deadline).await;
        let queued = answers.iter_mut().map(|(_, answer)| answer).filter(|answer| answer.is_ok());
        queued.zip(decided).for_each(|(answer, decided)| *answer = decided);
        answers
    }

    /// Metadata that includes every change that any broker has acknowledged, so that a topic which was
    /// just created or replaced through another broker is not missed or mistaken.
    pub(super) async fn current_image(&self, deadline: Instant) -> Result<Arc<Image>, ApiError> {
        match self.broker.submit_one(Command::barrier(), deadline).await {
            Ok(_) => Ok(self.broker.env.image()),
            Err(ApiError { error, .. }) => {
                refuse(error, "the controller did not answer in time; nothing was changed")
            }
        }
    }
}

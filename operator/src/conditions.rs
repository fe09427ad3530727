//! What a plan says to people: a [`Condition`] for the status, and an [`Event`].

use std::fmt::Display;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Time};
use k8s_openapi::jiff::Timestamp;

pub const READY: &str = "Ready";
const WAITING: &str = "Waiting";

/// The API server refuses a longer note on an event.
const MAX_MESSAGE_BYTES: usize = 1024;
/// A message names this many brokers or partitions, and counts the rest.
const MAX_LISTED: usize = 5;

/// It gets its type and its times from [`Condition::for_status`].
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// `None` is "Unknown".
    pub status: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Condition {
        Condition { status: Some(true), reason, message: bounded(message.into()) }
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Condition {
        Condition { status: Some(false), ..Condition::yes(reason, message) }
    }

    pub fn unknown(reason: &'static str, message: impl Into<String>) -> Condition {
        Condition { status: None, ..Condition::yes(reason, message) }
    }

    /// Reasons for an ordinary wait begin with "Waiting".
    pub fn is_wait(&self) -> bool {
        self.reason.starts_with(WAITING)
    }

    /// Keeps the time of the `earlier` condition of this type unless the status changes.
    pub fn for_status(
        &self,
        type_: &str,
        earlier: &[meta::Condition],
        generation: Option<i64>,
        now: Timestamp,
    ) -> meta::Condition {
        let status = match self.status {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let unchanged = find(earlier, type_).filter(|earlier| earlier.status == status);
        meta::Condition {
            type_: type_.into(),
            status: status.into(),
            reason: self.reason.into(),
            message: self.message.clone(),
            observed_generation: generation,
            last_transition_time: unchanged.map_or(Time(now), |same| same.last_transition_time.clone()),
        }
    }
}

pub fn find<'a>(conditions: &'a [meta::Condition], type_: &str) -> Option<&'a meta::Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn normal(reason: &str, message: impl Into<String>) -> Event {
        Event { warning: false, reason: reason.into(), message: bounded(message.into()) }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Event {
        Event { warning: true, ..Event::normal(reason, message) }
    }

    /// Tells of a new reason for being ready or not.
    pub fn of_change(earlier: &[meta::Condition], current: &[meta::Condition]) -> Option<Event> {
        let ready = find(current, READY)?;
        let is_new = find(earlier, READY).is_none_or(|earlier| earlier.reason != ready.reason);
        let warning = ready.status != "True" && !ready.reason.starts_with(WAITING);
        is_new.then(|| Event { warning, ..Event::normal(&ready.reason, &ready.message) })
    }

    /// Tells of a new reason why a condition is false, unless that is an ordinary wait.
    pub fn of_warning(
        type_: &str,
        earlier: &[meta::Condition],
        current: &[meta::Condition],
    ) -> Option<Event> {
        let now =
            find(current, type_).filter(|it| it.status == "False" && !it.reason.starts_with(WAITING))?;
        let is_new = find(earlier, type_).is_none_or(|earlier| earlier.reason != now.reason);
        is_new.then(|| Event::warning(&now.reason, &now.message))
    }

    /// Tells when a condition that means trouble becomes true, and when it is over.
    pub fn of_alarm(type_: &str, earlier: &[meta::Condition], current: &[meta::Condition]) -> Option<Event> {
        let was_true = find(earlier, type_).is_some_and(|it| it.status == "True");
        let now = find(current, type_).filter(|it| it.status == if was_true { "False" } else { "True" })?;
        Some(Event { warning: !was_true, ..Event::normal(&now.reason, &now.message) })
    }
}

fn bounded(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}

/// "a, b and 3 more", or `None` for no items.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> Option<String> {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(MAX_LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        _ if named.is_empty() => None,
        0 => Some(named.join(", ")),
        more => Some(format!("{} and {more} more", named.join(", "))),
    }
}

//! What is wrong with a cluster, why, and what to do: [`Issue`]. They follow the shipped alerts, less their delays.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::{Partition, Scope, Topic};
use tailrace_rpc::admin::{ScheduleReport, show_seconds};
use tailrace_settings::BACKLOG_MAX_AGE;

use super::Survey;
use super::groups::GroupSummary;
use super::overview::BrokerDetail;
use crate::cluster::{Broker, controller};
use crate::ops::authorizer::Sight;
use Severity::{Critical, Notice, Warning};

pub const EXPIRING_SECONDS: f64 = 3600.0;
/// Unless a group has a limit of its own.
const MAX_BACKLOG_SECONDS: f64 = 600.0;
const OVERDUE_SECONDS: f64 = 60.0;
const CERTIFICATE_SECONDS: i64 = 14 * 24 * 3600;
/// Of one kind.
const MAX_SHOWN: usize = 5;
/// The causes that will not pass by themselves, however young the backlog is.
const LASTING_CAUSES: [&str; 6] = [
    "dead-letters-blocked",
    "open-transaction",
    "awaits-restart",
    "rebalancing",
    "stuck-partition",
    "stalled",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Reads or writes fail, or data is at stake.
    Critical,
    Warning,
    Notice,
}

#[derive(Serialize, JsonSchema)]
pub struct Issue {
    pub severity: Severity,
    /// Such as `broker-down`.
    pub kind: &'static str,
    pub title: String,
    pub why: String,
    /// Commands stand between backticks.
    pub remedy: &'static str,
    /// What it is about.
    pub broker: Option<i32>,
    pub topic: Option<String>,
    pub group: Option<String>,
    /// How many more of this kind are left out after this one.
    pub more: usize,
}

/// By kind.
#[derive(Default)]
pub struct Issues(BTreeMap<&'static str, Vec<Issue>>);

pub(super) enum About<'a> {
    Cluster,
    Broker(i32),
    Topic(&'a str),
    Group(&'a str),
}

impl Issues {
    pub fn into_sorted(self) -> Vec<Issue> {
        let mut all: Vec<_> = self.0.into_values().flatten().collect();
        all.sort_by_key(|issue| (issue.severity, issue.topic.is_some() || issue.group.is_some()));
        all
    }

    pub(super) fn add(
        &mut self,
        (severity, kind): (Severity, &'static str),
        about: About,
        title: String,
        why: String,
        remedy: &'static str,
    ) {
        let alike = self.0.entry(kind).or_default();
        if let Some(last) = alike.get_mut(MAX_SHOWN - 1) {
            return last.more += 1;
        }
        let (broker, topic, group) = match about {
            About::Cluster => (None, None, None),
            About::Broker(id) => (Some(id), None, None),
            About::Topic(name) => (None, Some(name.into()), None),
            About::Group(name) => (None, None, Some(name.into())),
        };
        alike.push(Issue { severity, kind, title, why, remedy, broker, topic, group, more: 0 });
    }

    pub fn of_cluster(&mut self, me: &Broker, brokers: Option<&[BrokerDetail]>) {
        let image = me.env.image();
        if controller::id(&me.node, &image).is_none() {
            let why =
                "No majority of the voters is in touch. Leaders go on serving, but none can be replaced.";
            let remedy = "Bring the brokers that are down back. If most voters' disks are lost, run `tailrace recover-quorum`.";
            self.add(
                (Critical, "no-controller"),
                About::Cluster,
                "The cluster has no controller".into(),
                why.into(),
                remedy,
            );
        }
        if brokers.is_some() && image.available_format() > image.format() {
            let why = "Every broker runs the new release, whose features wait for its format.";
            let remedy = "Run `tailrace cluster finalize` once you are sure that you will not roll back.";
            self.add(
                (Notice, "upgrade-unfinished"),
                About::Cluster,
                "The upgrade is not finalized".into(),
                why.into(),
                remedy,
            );
        }
        brokers.into_iter().flatten().for_each(|broker| self.of_broker(broker, me.env.now().0 / 1000));
    }

    fn of_broker(&mut self, broker: &BrokerDetail, now_seconds: i64) {
        let id = broker.report.id;
        let mut add = |kind, title: &str, why: String, remedy| {
            self.add(kind, About::Broker(id), format!("Broker {id}{title}"), why, remedy)
        };
        if broker.report.state != "live" {
            let why = if broker.report.state == "stopped" {
                "It has shut down."
            } else {
                "The controller has stopped hearing from it."
            };
            let remedy = "Start it, or read its log. If it is gone for good, replace it or run `tailrace brokers remove`.";
            add(
                (Warning, "broker-down"),
                " is down",
                format!("{why} It holds {}.", counted(broker.report.replicas as u64, "replica")),
                remedy,
            );
        } else if let Some(why) = &broker.problem {
            add(
                (Warning, "broker-not-ready"),
                " is not ready",
                sentence(why),
                "If this does not pass, read its log.",
            );
        }
        let Some(vitals) = &broker.vitals else { return };
        let grow = "Grow its volume, or lower the retention of the largest topics.";
        if vitals.is_disk_full {
            add(
                (Critical, "disk-full"),
                "'s disk is full",
                "It refuses producers until there is room.".into(),
                grow,
            );
        } else if let Some((all, free)) = vitals.disk_bytes.filter(|(all, free)| *free < all / 10) {
            add(
                (Warning, "disk-filling"),
                "'s disk is nearly full",
                format!("{}% of it is free.", free / (all / 100).max(1)),
                grow,
            );
        }
        if vitals.damaged_places > 0 {
            let why = format!(
                "No other replica has yet mended {}.",
                counted(vitals.damaged_places as u64, "place")
            );
            add(
                (Critical, "damage"),
                " has damaged records",
                why,
                "Run `tailrace damage`. If it recurs, replace the volume.",
            );
        }
        if vitals.set_aside_entries > 0 {
            let why =
                "It could neither use the data nor prove it deleted, so this may be the only copy.".into();
            add(
                (Warning, "set-aside"),
                " has set data aside",
                why,
                "Run `tailrace set-aside list`, and take it back or discard it.",
            );
        }
        if let Some(why) = vitals.schema_fault.clone() {
            let remedy =
                "Bring the schema registry back. Views that filter on fields wait for it, and skip nothing.";
            add((Warning, "schema-lacking"), " cannot reach the schema registry", why, remedy);
        }
        if let Some(left) =
            vitals.certificate_expires.map(|at| at - now_seconds).filter(|left| *left < CERTIFICATE_SECONDS)
        {
            let why =
                format!("It has {} left. After that, connections fail.", show_seconds(left.max(0) as f64));
            add(
                (Warning, "certificate-expiring"),
                "'s certificate is expiring",
                why,
                "Renew it. The broker reads the new files without a restart.",
            );
        }
    }

    /// The groups come with those that are furthest behind first.
    pub fn of_survey(&mut self, survey: &Survey, groups: &[GroupSummary], sight: &Sight) {
        let (sees_topic, sees_group) = (sight.of(Kind::Topic), sight.of(Kind::Group));
        if !survey.is_complete() {
            let why = "A broker gave no answer, so some groups and figures are missing here.".into();
            self.add(
                (Warning, "incomplete"),
                About::Cluster,
                "Some figures are missing".into(),
                why,
                "If this does not pass, see which broker is down.",
            );
        }
        survey
            .snapshot
            .image
            .topics()
            .filter(|it| sees_topic(&it.name))
            .for_each(|topic| self.of_topic(survey, topic));
        for (group, topic, seconds) in
            survey.expiring.iter().filter(|(group, topic, _)| sees_group(group) && sees_topic(topic))
        {
            let why =
                format!("Retention deletes the oldest of them from {topic} in {}.", show_seconds(*seconds));
            let remedy = "First raise the topic's retention, which acts at once. Then see to the consumers.";
            self.add(
                (Critical, "unread-expiring"),
                About::Group(group),
                format!("{group} is about to lose unread records"),
                why,
                remedy,
            );
        }
        for group in groups {
            let own =
                survey.snapshot.image.configs(&Scope::Group(group.name.as_str().into())).get(BACKLOG_MAX_AGE);
            self.of_group(
                group,
                own.and_then(|ms| ms.parse().ok()).map_or(MAX_BACKLOG_SECONDS, |ms: f64| ms / 1000.0),
            );
        }
    }

    fn of_topic(&mut self, survey: &Survey, topic: &Topic) {
        let name = &*topic.name;
        let count = |counts: fn(&Partition) -> bool| {
            let count = topic.partitions.iter().filter(|state| counts(state)).count();
            (count > 0)
                .then(|| format!("{count} of its {}", counted(topic.partitions.len() as u64, "partition")))
        };
        let mut add = |kind, title: &str, why: String, remedy| {
            self.add(kind, About::Topic(name), format!("{name} {title}"), why, remedy)
        };
        if let Some(some) = count(|state| state.leader.is_none()) {
            let remedy = "Bring back the brokers that hold its replicas. If they are lost for good, see `tailrace cluster elect --help`.";
            add(
                (Critical, "offline"),
                "is offline",
                format!("There is no leader for {some}, so reads and writes fail there."),
                remedy,
            );
        } else if let Some(some) = count(|state| !state.has_min_isr()) {
            let why = format!("Too few replicas are in sync in {some}, so writes with acks=all fail there.");
            add((Critical, "below-min-isr"), "refuses writes", why, "Bring back the brokers that are down.");
        } else if let Some(some) = count(Partition::is_under_replicated) {
            let why = format!(
                "A replica is out of sync in {some}. Writes go on, but one more failure may stop them."
            );
            add(
                (Warning, "under-replicated"),
                "is short of copies",
                why,
                "Bring back the broker that is down, or wait for it to catch up.",
            );
        }
        if topic
            .partitions()
            .any(|(id, _)| survey.snapshot.logs.get(&id).is_some_and(|log| log.reported.slowed))
        {
            let why = "The backlog of its backpressure group is too old.".into();
            add(
                (Warning, "producers-slowed"),
                "slows its producers",
                why,
                "Clear that group's backlog, or remove the topic's backpressure.",
            );
        }
    }

    fn of_group(
        &mut self,
        GroupSummary { name, backlog, dead_letters, missed, .. }: &GroupSummary,
        max_seconds: f64,
    ) {
        let mut add = |kind, title: String, why: String, remedy| {
            self.add(kind, About::Group(name), format!("{name} {title}"), why, remedy)
        };
        let (cause, age) = (backlog.cause.as_ref(), backlog.lag_seconds.unwrap_or(0.0));
        if age > max_seconds || cause.is_some_and(|it| LASTING_CAUSES.contains(&it.kind)) {
            let title =
                if age >= 1.0 { format!("is {} behind", show_seconds(age)) } else { "is held up".into() };
            let waiting = format!("Its backlog is {}.", counted(backlog.lag.unwrap_or(0) as u64, "record"));
            let why = cause.map_or(waiting.clone(), |cause| format!("{} {waiting}", sentence(&cause.text)));
            add(
                (Warning, "backlog"),
                title,
                why,
                cause.map_or("It is catching up. More consumers may be quicker.", |it| it.remedy),
            );
        }
        if *dead_letters > 0 {
            let why = "Its consumers rejected these records, or failed at them too often.".into();
            let title = format!("has {}", counted(*dead_letters, "dead letter"));
            add(
                (Warning, "dead-letters"),
                title,
                why,
                "Fix the cause and resend them before retention takes them, or discard them.",
            );
        }
        if *missed > 0 {
            let why =
                "Since the group began, they expired, were skipped or given up, or could not be filtered."
                    .into();
            let remedy = "The group's page tells which. A rewind delivers those that the topic still has.";
            add((Notice, "missed"), format!("has missed {}", counted(*missed, "record")), why, remedy);
        }
    }

    pub fn of_timers(&mut self, reports: &[ScheduleReport]) {
        for ScheduleReport { topic, counts, obstacle, .. } in reports {
            let mut add = |kind, title: &str, why: String, remedy| {
                self.add(kind, About::Topic(topic), format!("{topic} {title}"), why, remedy)
            };
            let Some(counts) = counts else {
                let why = sentence(obstacle.as_deref().unwrap_or("no broker answers for them"));
                add(
                    (Warning, "timers-unavailable"),
                    "cannot deliver its timers",
                    why,
                    "Bring back the brokers that are down.",
                );
                continue;
            };
            if counts.overdue > 0 && (obstacle.is_some() || counts.overdue_seconds > OVERDUE_SECONDS) {
                let why =
                    sentence(obstacle.as_deref().unwrap_or("more are due than the brokers can deliver"));
                add(
                    (Warning, "timers-overdue"),
                    "has overdue timers",
                    why,
                    "Nothing is lost: they are delivered once the cause is gone.",
                );
            }
            if counts.parked > 0 {
                let why = format!(
                    "Producers gave no decision on {}, which no consumer sees meanwhile.",
                    counted(counts.parked, "message")
                );
                let remedy = "Look each up in the producer's database, and commit it or roll it back.";
                add((Warning, "half-messages-parked"), "has parked half messages", why, remedy);
            } else if counts.unchecked_seconds > OVERDUE_SECONDS {
                let why = "No producer is connected that could be asked about them.".into();
                add(
                    (Warning, "half-messages-unchecked"),
                    "has undecided half messages",
                    why,
                    "Start the producer, or decide them yourself.",
                );
            }
        }
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn sentence(words: &str) -> String {
    let (first, rest) = words.split_at(words.ceil_char_boundary(1));
    format!("{}{rest}.", first.to_uppercase())
}

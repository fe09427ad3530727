//! Groups with their lag, its cause and its last hour.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, GroupIdNotFound};
use schemars::JsonSchema;
use serde::Serialize;
use tailrace_metadata::Image;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{self, Describe};
use tailrace_metadata::owners::Owned;
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::{GroupReport, MissedReport, PositionReport};
use tailrace_rpc::diagnosis::{Backlog, Cause};
use tailrace_rpc::peer::GroupMember;

use super::{Listed, ManagedBy};
use crate::ops::Ops;
use crate::services::auth::Principal;
use crate::services::history::{AskLag, LagPoint};
use crate::services::lag::LagScope;

/// In a summary.
const NAMED_TOPICS: usize = 5;

#[derive(Clone, Serialize, JsonSchema)]
pub struct GroupSummary {
    pub name: String,
    /// `classic`, `consumer`, or `share` for a queue.
    pub protocol: String,
    pub state: String,
    pub members: u32,
    /// The first five, and how many it reads in all.
    pub topics: Vec<String>,
    pub topic_count: usize,
    #[serde(flatten)]
    pub backlog: Figures,
    /// The records that it will never get.
    pub missed: u64,
    /// Those that can still be resent.
    pub dead_letters: u64,
    pub managed_by: Option<ManagedBy>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Figures {
    /// The unread records. Null while a leader gives no answer, or before a first commit.
    pub lag: Option<i64>,
    /// How long the oldest of them has waited.
    pub lag_seconds: Option<f64>,
    pub written_per_second: f64,
    pub read_per_second: f64,
    /// Null if it never will at these rates.
    pub catch_up_seconds: Option<f64>,
    pub cause: Option<ShownCause>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Cause")]
pub struct ShownCause {
    /// As in `tailrace lag -o json`, such as `no-members`.
    pub kind: &'static str,
    pub text: String,
    pub remedy: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct GroupDetail {
    #[serde(flatten)]
    pub summary: GroupSummary,
    pub by_topic: Vec<TopicBacklog>,
    pub missed_by_topic: Vec<MissedReport>,
    pub dead_letter_topic: Option<String>,
    /// Why no letter can be written there.
    pub dead_letter_fault: Option<String>,
    /// What the user may do with it.
    pub may: Vec<Operation>,
    #[serde(skip)]
    pub positions: Vec<PositionReport>,
    #[serde(skip)]
    pub member_details: Vec<Member>,
}

#[derive(Serialize, JsonSchema)]
pub struct TopicBacklog {
    pub topic: String,
    #[serde(flatten)]
    pub backlog: Figures,
}

#[derive(Serialize, JsonSchema)]
pub struct Member {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// Its partitions, by topic.
    pub assignment: BTreeMap<String, Vec<i32>>,
}

impl Ops {
    /// With a `topic`, only its readers, with their figures in it.
    pub async fn summarize_groups(
        &self,
        principal: &Principal,
        topic: Option<String>,
    ) -> Result<Listed<GroupSummary>, ApiError> {
        self.read_survey(principal, None, move |survey, sight| {
            let narrowed = survey.groups_in(sight).filter_map(|mut group| {
                let Some(topic) = &topic else { return Some(group) };
                group.positions.retain(|it| it.topic == *topic);
                group.missed.retain(|it| it.topic == *topic);
                (!group.positions.is_empty()).then_some(group)
            });
            let items = narrowed.map(|group| summary(&group, &survey.snapshot.image)).collect();
            Listed { items, is_complete: survey.is_complete() }
        })
        .await
    }

    pub async fn inspect_group(&self, principal: &Principal, name: &str) -> Result<GroupDetail, ApiError> {
        self.authorizer(principal).need(Describe, Kind::Group, [name])?;
        let (may, name) = (self.authorized_operations(principal, Kind::Group, name), name.to_owned());
        self.read_survey(principal, Some(LagScope::groups(Some(vec![name.clone()]))), move |survey, sight| {
            let (image, sees) = (&survey.snapshot.image, sight.of(Kind::Topic));
            let (Some(group), Some(reported)) =
                (survey.groups_in(sight).next(), survey.snapshot.groups.get(&name))
            else {
                return match survey.snapshot.missing_shards {
                    0 => refuse(GroupIdNotFound, format!("group {name:?} does not exist")),
                    _ => {
                        refuse(CoordinatorNotAvailable, "the group's coordinator gives no answer; try again")
                    }
                };
            };
            let by_topic = group.positions.chunk_by(|a, b| a.topic == b.topic);
            Ok(GroupDetail {
                summary: summary(&group, image),
                by_topic: by_topic
                    .map(|all| TopicBacklog {
                        topic: all[0].topic.clone(),
                        backlog: Backlog::of(&group, all).into(),
                    })
                    .collect(),
                member_details: reported
                    .reported
                    .member_details
                    .iter()
                    .map(|it| member(it, image, &sees))
                    .collect(),
                missed_by_topic: group.missed,
                dead_letter_topic: group.dead_letter_topic,
                dead_letter_fault: group.dead_letter_fault,
                positions: group.positions,
                may,
            })
        })
        .await?
    }

    /// The last hour, and then this moment. With a `topic`, only in that.
    pub async fn lag_history(
        &self,
        principal: &Principal,
        name: &str,
        topic: Option<&str>,
    ) -> Result<Vec<LagPoint>, ApiError> {
        let (mut by_topic, image) =
            (self.inspect_group(principal, name).await?.by_topic, self.broker.env.image());
        by_topic.retain(|it| topic.is_none_or(|topic| topic == it.topic));
        let topics = by_topic.iter().filter_map(|it| Some(image.topic_named(&it.topic)?.id)).collect();
        let mut points = self.services.history.lag(AskLag { group: name.into(), topics }).await;
        let (time_ms, now) = (self.broker.env.now().0, || by_topic.iter().map(|it| &it.backlog));
        points.retain(|point| point.time_ms < time_ms);
        points.push(LagPoint {
            time_ms,
            lag: now().map(|it| it.lag.map(|lag| lag as f64)).sum(),
            written_per_second: now().map(|it| it.written_per_second as f32).sum(),
            read_per_second: now().map(|it| it.read_per_second as f32).sum(),
        });
        Ok(points)
    }
}

pub(super) fn summary(group: &GroupReport, image: &Image) -> GroupSummary {
    let by_topic: Vec<_> = group.positions.chunk_by(|a, b| a.topic == b.topic).collect();
    let mut backlog = Backlog::of(group, &group.positions);
    // Partitions of different topics cannot be compared, so the cause is that of the topic that is furthest behind.
    if by_topic.len() > 1 {
        let causes = by_topic.iter().map(|all| Backlog::of(group, all)).filter(|it| it.cause.is_some());
        backlog.cause = causes.max_by_key(|it| it.lag).and_then(|it| it.cause);
    }
    let missed = group.missed.iter().flat_map(|it| [it.expired, it.skipped, it.given_up, it.unreadable]);
    GroupSummary {
        name: group.group.clone(),
        protocol: group.protocol.clone(),
        state: group.state.clone(),
        members: group.members,
        topics: by_topic.iter().take(NAMED_TOPICS).map(|all| all[0].topic.clone()).collect(),
        topic_count: by_topic.len(),
        backlog: backlog.into(),
        missed: missed.fold(0, u64::saturating_add),
        dead_letters: group
            .positions
            .iter()
            .filter_map(|it| Some(it.queue?.waiting_letters))
            .fold(0, u64::saturating_add),
        managed_by: ManagedBy::of(image, Owned::Group, &group.group),
    }
}

fn member(member: &GroupMember, image: &Image, sees: impl Fn(&str) -> bool) -> Member {
    let mut assignment = BTreeMap::<String, Vec<i32>>::new();
    for id in member.partitions.iter().filter_map(|it| it.id()) {
        if let Some(topic) = image.topic(id.topic).filter(|topic| sees(&topic.name)) {
            assignment.entry(topic.name.to_string()).or_default().push(id.index);
        }
    }
    let GroupMember { member_id, instance_id, client_id, host, .. } = member.clone();
    Member { member_id, instance_id, client_id, host, assignment }
}

impl From<Backlog> for Figures {
    fn from(backlog: Backlog) -> Figures {
        let Backlog { lag, lag_seconds, written_per_second, read_per_second, catch_up_seconds, cause } =
            backlog;
        let cause =
            cause.map(|it: Cause| ShownCause { kind: it.kind(), text: it.to_string(), remedy: it.remedy() });
        Figures { lag, lag_seconds, written_per_second, read_per_second, catch_up_seconds, cause }
    }
}

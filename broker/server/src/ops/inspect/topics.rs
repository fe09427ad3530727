//! Topics with their size, their rate and their readers' lag.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{self, Describe, DescribeConfigs};
use tailrace_metadata::owners::Owned;
use tailrace_metadata::{Topic, TopicKind, views};
use tailrace_partition::ApiError;
use tailrace_rpc::admin::{ConfigReport, GroupReport, GroupReports, PartitionReport};
use tailrace_rpc::diagnosis::Backlog;

use super::{Listed, ManagedBy, Survey};
use crate::ops::Ops;
use crate::ops::changes::topic_named;
use crate::ops::configs::{config_report, shown};
use crate::ops::reports::partition_reports;
use crate::services::auth::Principal;
use crate::services::lag::LagScope;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "TopicKind")]
pub enum ShownKind {
    Plain,
    View,
    Schedule,
    Internal,
}

/// A figure is null while a leader gives no answer.
#[derive(Serialize, JsonSchema)]
pub struct TopicSummary {
    pub name: Arc<str>,
    pub kind: ShownKind,
    /// The topic whose records a view shows.
    pub source: Option<String>,
    /// Where a schedule topic's records go.
    pub target: Option<String>,
    pub partitions: usize,
    pub replicas: usize,
    pub under_replicated_partitions: usize,
    pub offline_partitions: usize,
    /// On the disk of one replica. A view stores nothing, so it has null here and in the next three.
    pub bytes: Option<u64>,
    /// Of the older records that only the bucket has. The topic's size is the sum of the two.
    pub remote_bytes: Option<u64>,
    /// The offsets between its start and its end, of which compaction and transactions leave some empty.
    pub records: Option<i64>,
    pub written_per_second: Option<f64>,
    /// The groups that read it.
    pub readers: usize,
    /// Of the reader that is furthest behind.
    pub lag: Option<i64>,
    pub managed_by: Option<ManagedBy>,
}

impl TopicSummary {
    pub fn is_internal(&self) -> bool {
        self.kind == ShownKind::Internal
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TopicDetail {
    #[serde(flatten)]
    pub summary: TopicSummary,
    pub id: String,
    /// A view's. Seeing it needs DescribeConfigs.
    pub filter: Option<String>,
    /// The views of it, and the schedule topics whose target it is.
    pub views: Vec<Arc<str>>,
    pub schedules: Vec<Arc<str>>,
    /// What deleting it would take along, beside its records.
    pub deletion_warning: Option<String>,
    /// What the user may do with it.
    pub may: Vec<Operation>,
}

/// By topic: how many groups read it, and their greatest lag unless one is unknown.
type Readers = BTreeMap<String, (usize, Option<i64>)>;

impl Ops {
    pub async fn summarize_topics(&self, principal: &Principal) -> Result<Listed<TopicSummary>, ApiError> {
        self.read_survey(principal, None, |survey, sight| {
            let (sees, readers) = (sight.of(Kind::Topic), readers(survey.groups_in(sight)));
            let topics = survey.snapshot.image.topics().filter(|topic| sees(&topic.name));
            let items = topics.map(|topic| summary(survey, topic, &readers, &sees)).collect();
            Listed { items, is_complete: survey.is_complete() }
        })
        .await
    }

    pub async fn inspect_topic(&self, principal: &Principal, name: &str) -> Result<TopicDetail, ApiError> {
        let (acls, image) = (self.authorizer(principal), self.broker.env.image());
        acls.need(Describe, Kind::Topic, [name])?;
        let (topic, mut may) =
            (topic_named(&image, name)?.clone(), self.authorized_operations(principal, Kind::Topic, name));
        may.extend(
            [Operation::Delete]
                .into_iter()
                .filter(|it| !may.contains(it) && self.may_on_cluster(principal, *it))
                .collect::<Vec<_>>(),
        );
        let own = image.shown_partitions(&topic).map(|(id, _)| id).collect();
        // The groups whose dead letters it holds read other topics.
        let scope = (!name.starts_with(&self.dead_letter_prefix()))
            .then(|| LagScope { topics: Some([topic.id].into()), ..LagScope::readers_of(own) });
        self.read_survey(principal, scope, move |survey, sight| {
            let (sees, groups) = (sight.of(Kind::Topic), Vec::from_iter(survey.groups_in(sight)));
            let naming = |named: fn(TopicKind) -> Option<&str>| {
                let others =
                    image.topics().filter(|it| named(it.kind()) == Some(&topic.name) && sees(&it.name));
                others.map(|it| it.name.clone()).collect()
            };
            TopicDetail {
                summary: summary(survey, &topic, &readers(groups.iter().cloned()), &sees),
                id: topic.id.to_string(),
                filter: topic.configs.get(views::FILTER).filter(|_| may.contains(&DescribeConfigs)).cloned(),
                views: naming(|kind| kind.source()),
                schedules: naming(|kind| kind.target()),
                deletion_warning: GroupReports { groups, is_complete: true }.letters_at_stake(&topic.name),
                may,
            }
        })
        .await
    }

    pub async fn inspect_partitions(
        &self,
        principal: &Principal,
        name: &str,
    ) -> Result<Vec<PartitionReport>, ApiError> {
        self.authorizer(principal).need(Describe, Kind::Topic, [name])?;
        let topics = Some([topic_named(&self.broker.env.image(), name)?.id].into());
        self.read_survey(
            principal,
            Some(LagScope { groups: Some(Vec::new()), topics, ..LagScope::default() }),
            |survey, sight| {
                let (sees, mut all) = (sight.of(Kind::Topic), partition_reports(&survey.snapshot));
                all.iter_mut().for_each(|report| report.hide_others(&sees));
                all
            },
        )
        .await
    }

    /// What a topic gets that sets nothing. Whoever may create one may know.
    pub fn default_topic_configs(&self, principal: &Principal) -> Result<Vec<ConfigReport>, ApiError> {
        let (acls, metadata) = (self.authorizer(principal), self.broker.metadata());
        if !self.abilities(principal).may_create_topics {
            acls.on_cluster(DescribeConfigs)?;
        }
        let all = shown::of_topic(
            &metadata.settings,
            &BTreeMap::new(),
            metadata.image.default_replication_factor() as usize,
        );
        Ok(all.into_iter().map(|it| config_report(it.value.clone(), it)).collect())
    }
}

fn readers(groups: impl Iterator<Item = GroupReport>) -> Readers {
    let mut readers = Readers::new();
    for group in groups {
        for positions in group.positions.chunk_by(|a, b| a.topic == b.topic) {
            let (count, most) = readers.entry(positions[0].topic.clone()).or_default();
            (*count, *most) = (*count + 1, Backlog::of(&group, positions).lag.max(*most));
        }
    }
    readers
}

fn summary(survey: &Survey, topic: &Topic, readers: &Readers, sees: impl Fn(&str) -> bool) -> TopicSummary {
    let (image, kind) = (&survey.snapshot.image, topic.kind());
    let states = || image.shown_partitions(topic).map(|(_, state)| state);
    let logs = || topic.partitions().map(|(id, _)| survey.snapshot.logs.get(&id).map(|log| &log.reported));
    let (readers, lag) = readers.get(&*topic.name).copied().unwrap_or_default();
    let stores = kind.stores_records();
    TopicSummary {
        name: topic.name.clone(),
        kind: match kind {
            TopicKind::Plain => ShownKind::Plain,
            TopicKind::View { .. } => ShownKind::View,
            TopicKind::Schedule { .. } => ShownKind::Schedule,
            TopicKind::Internal(_) => ShownKind::Internal,
        },
        source: kind.source().filter(|name| sees(name)).map(String::from),
        target: kind.target().filter(|name| sees(name)).map(String::from),
        partitions: states().count(),
        replicas: image.backing(topic).replication_factor(),
        under_replicated_partitions: states().filter(|state| state.is_under_replicated()).count(),
        offline_partitions: states().filter(|state| state.leader.is_none()).count(),
        bytes: logs().map(|log| Some(log?.bytes)).sum::<Option<_>>().filter(|_| stores),
        remote_bytes: logs().map(|log| Some(log?.remote_bytes)).sum::<Option<_>>().filter(|_| stores),
        records: logs()
            .map(|log| log.map(|it| it.high_watermark - it.log_start))
            .sum::<Option<_>>()
            .filter(|_| stores),
        written_per_second: logs()
            .map(|log| Some(f64::from(log?.records_per_second)))
            .sum::<Option<_>>()
            .filter(|_| stores),
        readers,
        lag,
        managed_by: ManagedBy::of(image, Owned::Topic, &topic.name),
    }
}

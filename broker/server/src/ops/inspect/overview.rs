//! The cluster at a glance: [`Overview`].

use schemars::JsonSchema;
use serde::Serialize;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_partition::ApiError;
use tailrace_rpc::admin::{BrokerReport, Timers};
use tailrace_types::BrokerId;

use super::groups::{GroupSummary, summary};
use super::problems::{Issue, Issues};
use crate::ops::Ops;
use crate::ops::reports::broker_reports;
use crate::services::auth::Principal;
use crate::services::history::{Rates, TrafficPoint};
use crate::services::lag::ROUND_TIMEOUT;
use crate::services::vitals::Vitals;

const FURTHEST_BEHIND: usize = 5;

/// Of what the user may know of.
#[derive(Serialize, JsonSchema)]
pub struct Overview {
    /// The gravest first. It is empty if nothing is wrong.
    pub problems: Vec<Issue>,
    /// Null without Describe on the cluster.
    pub brokers: Option<Vec<BrokerDetail>>,
    /// Of all brokers. Null without Describe on the cluster, and in a broker's first moments.
    pub rates: Option<Rates>,
    /// These four leave the internal topics out.
    pub topics: usize,
    pub partitions: usize,
    /// On the disk of one replica of each partition that has answered.
    pub bytes: u64,
    /// Of their older records that only the bucket has.
    pub remote_bytes: u64,
    pub groups: usize,
    /// By the age of their backlog.
    pub furthest_behind: Vec<GroupSummary>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct BrokerDetail {
    #[serde(flatten)]
    pub report: BrokerReport,
    /// Null unless it is not ready, or gives no answer.
    pub problem: Option<String>,
    pub version: Option<String>,
    pub disk_bytes: Option<u64>,
    pub disk_free_bytes: Option<u64>,
    pub rates: Option<Rates>,
    #[serde(skip)]
    pub(super) vitals: Option<Vitals>,
}

impl Ops {
    pub async fn overview(&self, principal: &Principal) -> Result<Overview, ApiError> {
        let sees_cluster = self.authorizer(principal).may(Describe, Kind::Cluster, CLUSTER);
        let brokers = async { if sees_cluster { Some(self.broker_details().await) } else { None } };
        let topics_and_groups = self.read_survey(principal, None, |survey, sight| {
            let (image, sees, mut issues) =
                (&survey.snapshot.image, sight.of(Kind::Topic), Issues::default());
            let mut groups: Vec<_> = survey.groups_in(sight).map(|group| summary(&group, image)).collect();
            let age = |it: &GroupSummary| it.backlog.lag_seconds.unwrap_or(0.0);
            groups.sort_by(|a, b| age(b).total_cmp(&age(a)).then(b.backlog.lag.cmp(&a.backlog.lag)));
            issues.of_survey(survey, &groups, sight);
            let topics: Vec<_> =
                image.topics().filter(|it| !it.kind().is_internal() && sees(&it.name)).collect();
            let partitions = || topics.iter().flat_map(|topic| topic.partitions());
            let logs = || partitions().filter_map(|(id, _)| survey.snapshot.logs.get(&id));
            let overview = Overview {
                problems: Vec::new(),
                brokers: None,
                rates: None,
                topics: topics.len(),
                partitions: partitions().count(),
                bytes: logs().map(|log| log.reported.bytes).sum(),
                remote_bytes: logs().map(|log| log.reported.remote_bytes).sum(),
                groups: groups.len(),
                furthest_behind: groups
                    .into_iter()
                    .filter(|it| it.backlog.lag > Some(0))
                    .take(FURTHEST_BEHIND)
                    .collect(),
            };
            (overview, issues)
        });
        let timers = self.services.timers.report(Timers::default(), ROUND_TIMEOUT);
        // The brokers tell what they know already, so this never waits for the bucket.
        let backup = async { if sees_cluster { Some(self.services.backup.status().await) } else { None } };
        let (brokers, mut timers, backup, surveyed) =
            tokio::join!(biased; brokers, timers, backup, topics_and_groups);
        let (overview, mut issues) = surveyed?;
        timers.retain(|report| self.authorizer(principal).sees_topic(&report.topic));
        issues.of_timers(&timers);
        issues.of_cluster(&self.broker, brokers.as_deref());
        if let Some(report) = backup {
            let acls = self.authorizer(principal);
            issues.of_backup(report, self.broker.env.now(), |topic| acls.sees_topic(topic));
        }
        let rates = brokers.iter().flatten().filter_map(|it| it.rates).reduce(Rates::plus);
        Ok(Overview { problems: issues.into_sorted(), brokers, rates, ..overview })
    }

    pub async fn inspect_brokers(&self, principal: &Principal) -> Result<Vec<BrokerDetail>, ApiError> {
        self.authorizer(principal).need(Describe, Kind::Cluster, [CLUSTER])?;
        Ok(self.broker_details().await)
    }

    pub async fn traffic_history(&self, principal: &Principal) -> Result<Vec<TrafficPoint>, ApiError> {
        self.authorizer(principal).need(Describe, Kind::Cluster, [CLUSTER])?;
        Ok(self.services.history.traffic().await)
    }

    async fn broker_details(&self) -> Vec<BrokerDetail> {
        let (mut answers, broker) = (self.services.vitals.of_all().await, self.broker.clone());
        let detail = |report: BrokerReport| {
            let (id, answer) = (BrokerId(report.id), answers.remove(&BrokerId(report.id)));
            let problem = answer.as_ref().and_then(|it| {
                it.as_ref().map_or_else(|why| Some(why.to_string()), |it| it.why_not_ready.clone())
            });
            let vitals = answer.and_then(Result::ok);
            let (disk_bytes, disk_free_bytes) = vitals.as_ref().and_then(|it| it.disk_bytes).unzip();
            let (version, rates) = (
                vitals.as_ref().map(|it| it.version.clone()),
                vitals.as_ref().and_then(|it| self.services.history.rates_of(id, it)),
            );
            BrokerDetail { report, problem, version, disk_bytes, disk_free_bytes, rates, vitals }
        };
        self.broker.env.host.blocking(move || broker_reports(&broker)).await.into_iter().map(detail).collect()
    }
}

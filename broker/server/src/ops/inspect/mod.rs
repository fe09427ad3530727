//! Looking into a cluster: its topics, its groups, what is wrong with it, and what became of one record.
//!
//! Any one broker answers for all, and shows only what the principal may know of.

mod backup;
mod fates;
mod groups;
mod overview;
mod problems;
mod topics;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use schemars::JsonSchema;
use serde::Serialize;
use tailrace_metadata::Image;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::owners::Owned;
use tailrace_partition::{ApiError, LocalMetadata};
use tailrace_rpc::admin::GroupReport;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use super::authorizer::Sight;
use super::reports::{group_reports, hide_topics};
use super::{Ops, take_turn};
use crate::services::auth::Principal;
use crate::services::lag::{LagScope, LagSnapshot};

pub(super) use fates::AskFates;
pub use fates::GroupFate;
pub use groups::{GroupDetail, GroupSummary, Member};
pub use overview::{BrokerDetail, Overview};
pub use topics::{TopicDetail, TopicSummary};

/// Each of these holds a survey, and a summary of all that it shows.
const MAX_READERS: usize = 4;

/// The figures of some topics and groups at one moment.
struct Survey {
    snapshot: LagSnapshot,
    groups: Vec<GroupReport>,
    /// Each group and topic whose unread records retention is about to take, with the seconds until then.
    expiring: Vec<(String, Arc<str>, f64)>,
}

pub(super) struct Surveys {
    /// The latest of the whole cluster while it is in use, and when it began. Those who ask meanwhile share the next.
    latest: Mutex<Option<(Instant, Arc<Survey>)>>,
    waiting: AtomicUsize,
    readers: Arc<Semaphore>,
}

impl Default for Surveys {
    fn default() -> Surveys {
        Surveys {
            latest: Mutex::default(),
            waiting: Default::default(),
            readers: Arc::new(Semaphore::new(MAX_READERS)),
        }
    }
}

pub struct Listed<T> {
    pub items: Vec<T>,
    /// False if a broker gave no answer, so that groups or figures are missing.
    pub is_complete: bool,
}

/// The Kubernetes resource that has the last word on something.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ManagedBy {
    /// `Topic`, `ConsumerGroup` or `User`.
    pub kind: &'static str,
    /// Null for the Cluster's own.
    pub namespace: Option<String>,
    pub name: String,
}

impl ManagedBy {
    pub(super) fn of(image: &Image, owned: Owned, name: &str) -> Option<ManagedBy> {
        let owner = image.owners(owned).get(name).filter(|owner| !owner.name.is_empty())?;
        let kind = match owned {
            Owned::Topic => "Topic",
            Owned::Group => "ConsumerGroup",
            Owned::User => "User",
        };
        Some(ManagedBy {
            kind,
            namespace: Some(owner.namespace.clone()).filter(|it| !it.is_empty()),
            name: owner.name.clone(),
        })
    }
}

impl Ops {
    /// `None` also if the principal may not know.
    pub fn managed_by(&self, principal: &Principal, owned: Owned, name: &str) -> Option<ManagedBy> {
        let (kind, resource) = match owned {
            Owned::Topic => (Kind::Topic, name),
            Owned::Group => (Kind::Group, name),
            Owned::User => (Kind::Cluster, CLUSTER),
        };
        let owner = ManagedBy::of(&self.broker.brief_metadata().image, owned, name);
        owner.filter(|_| self.authorizer(principal).may(Describe, kind, resource))
    }

    /// Has `read` go through a survey that is no older than the question, on a thread that may take its time.
    async fn read_survey<T: Send + 'static>(
        &self,
        principal: &Principal,
        scope: Option<LagScope>,
        read: impl FnOnce(&Survey, &Sight) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let survey = match scope {
            Some(scope) => {
                let _turn = take_turn(&self.reports).await?;
                self.survey(scope).await
            }
            None => self.shared_survey().await,
        };
        let (turn, sight) = (take_turn(&self.surveys.readers).await?, self.authorizer(principal).sight());
        let read = move || {
            let _turn = turn;
            read(&survey, &sight)
        };
        Ok(self.broker.env.host.blocking(read).await)
    }

    async fn shared_survey(&self) -> Arc<Survey> {
        let (asked_at, waiting) = (Instant::now(), Waiting::begin(&self.surveys));
        let mut latest = self.surveys.latest.lock().await;
        let (began, survey) = match latest.take().filter(|(began, _)| *began > asked_at) {
            Some(latest) => latest,
            None => (Instant::now(), self.survey(LagScope::default()).await),
        };
        *latest = waiting.has_company().then(|| (began, survey.clone()));
        survey
    }

    async fn survey(&self, scope: LagScope) -> Arc<Survey> {
        let (snapshot, metadata) = (self.services.lag.snapshot(scope).await, self.broker.metadata());
        self.broker.env.host.blocking(move || Arc::new(Survey::of(snapshot, &metadata))).await
    }
}

struct Waiting<'a>(&'a Surveys);

impl Waiting<'_> {
    fn begin(surveys: &Surveys) -> Waiting<'_> {
        surveys.waiting.fetch_add(1, Relaxed);
        Waiting(surveys)
    }

    fn has_company(&self) -> bool {
        self.0.waiting.load(Relaxed) > 1
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

impl Survey {
    fn of(snapshot: LagSnapshot, metadata: &LocalMetadata) -> Survey {
        let topic_lags: Vec<_> = snapshot.topic_lags().collect();
        let groups = group_reports(&snapshot, &topic_lags, metadata).collect();
        let expiring = topic_lags.iter().filter_map(|it| {
            let seconds = it.headroom_seconds().filter(|seconds| *seconds < problems::EXPIRING_SECONDS)?;
            // A topic that keeps its records for less than an hour would otherwise always be named.
            let waited = it.max(|position| position.lag_seconds())?;
            (waited > seconds).then(|| (it.name.to_string(), it.topic.name.clone(), seconds))
        });
        let expiring = expiring.collect();
        drop(topic_lags);
        Survey { snapshot, groups, expiring }
    }

    fn is_complete(&self) -> bool {
        self.snapshot.missing_shards == 0 && self.snapshot.silent.is_empty()
    }

    /// Without the groups and the topics that are out of sight.
    fn groups_in<'a>(&'a self, sight: &'a Sight) -> impl Iterator<Item = GroupReport> + 'a {
        let (sees_group, sees_topic) = (sight.of(Kind::Group), sight.of(Kind::Topic));
        self.groups.iter().filter(move |it| sees_group(&it.group)).cloned().map(move |mut report| {
            hide_topics(&sees_topic, &mut report);
            report
        })
    }
}

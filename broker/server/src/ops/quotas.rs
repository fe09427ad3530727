//! Listing and changing clients' quotas, and holding fetches to them.

use std::time::Duration;

use kafka_protocol::ResponseError::ThrottlingQuotaExceeded;
use tailrace_metadata::acls::Operation::{AlterConfigs, DescribeConfigs};
use tailrace_metadata::quotas::{Entity, Flow, Quota};
use tailrace_metadata::{Command, Image, Outcome};
use tailrace_partition::{ApiError, refuse};
use tailrace_wire::fetch::Records;
use tokio::time::{Instant, sleep};

use super::Ops;
use super::changes::{Answers, ChangeOptions};
use super::connection::Client;
use crate::services::auth::Principal;
use crate::services::quotas::{Allowance, Slowdown};

/// Longer than the longest pause.
const QUOTA_PATIENCE: Duration = Duration::from_secs(25);

/// Bytes a second, or `None` to remove the quota.
pub type QuotaChange = Result<(Entity, Vec<(Flow, Option<u64>)>), ApiError>;

impl Ops {
    /// Each comes with its entity as the request spells it.
    pub async fn alter_quotas<K: Ord>(
        &self,
        principal: &Principal,
        entries: &[(K, QuotaChange)],
        options: ChangeOptions,
    ) -> Answers<Outcome> {
        let plan = |_: &Image, _, (_, change): &(K, QuotaChange)| {
            self.authorizer(principal).on_cluster(AlterConfigs)?;
            change.clone().map(|(entity, rates)| Command::AlterQuotas(entity, rates))
        };
        self.decide(entries, |(entity, _)| entity, plan, options).await
    }

    /// Sorted by entity.
    pub fn describe_quotas(
        &self,
        principal: &Principal,
        is_wanted: Result<impl Fn(&Entity) -> bool, ApiError>,
    ) -> Result<Vec<Quota>, ApiError> {
        self.authorizer(principal).on_cluster(DescribeConfigs)?;
        let is_wanted = is_wanted?;
        Ok(self
            .broker
            .env
            .image()
            .quotas()
            .iter()
            .filter(|quota| is_wanted(&quota.entity))
            .cloned()
            .collect())
    }

    pub(super) fn quota_of(&self, client: Client, flow: Flow) -> Option<Allowance> {
        self.services.quotas.clients.find(
            &self.broker.brief_metadata().image,
            client.principal.user(),
            client.id,
            flow,
        )
    }

    /// Waits until the client is within its quota, and then charges the bytes. HTTP cannot tell a client to pause, and
    /// requests that wait together must not all go ahead at once.
    pub(super) async fn wait_for_quota(
        &self,
        client: Client<'_>,
        flow: Flow,
        bytes: usize,
    ) -> Result<Option<Allowance>, ApiError> {
        let (deadline, quotas) = (Instant::now() + QUOTA_PATIENCE, &self.services.quotas);
        while let Some(quota) = self.quota_of(client, flow) {
            let pause = quotas.clients.charge(&quota, 0);
            if pause.is_zero() {
                quotas.clients.charge(&quota, bytes);
                return Ok(Some(quota));
            } else if Instant::now() + pause > deadline {
                let why = format!(
                    "the quota of {} bytes a second is used up, so nothing was done; try again",
                    quota.bytes_per_second()
                );
                return refuse(ThrottlingQuotaExceeded, why);
            }
            quotas.slowed(
                if flow == Flow::Fetch { Slowdown::FetchQuota } else { Slowdown::ProduceQuota },
                pause,
            );
            sleep(pause).await;
        }
        Ok(None)
    }

    /// Also lowers `max_bytes` to a second's worth, which keeps the pauses short.
    pub(super) fn fetch_quota(&self, client: Client, max_bytes: &mut usize) -> Option<Allowance> {
        let quota = self.quota_of(client, Flow::Fetch)?;
        *max_bytes = (*max_bytes).min(quota.bytes_per_second().try_into().unwrap_or(usize::MAX));
        Some(quota)
    }

    /// Returns the pause that the fetched records call for.
    pub(super) fn charge_fetch<'a>(
        &self,
        quota: Option<Allowance>,
        records: impl Iterator<Item = &'a Records>,
    ) -> Duration {
        let (Some(quota), quotas) = (quota, &self.services.quotas) else { return Duration::ZERO };
        let pause = quotas.clients.charge(&quota, records.map(Records::bytes).sum());
        quotas.slowed(Slowdown::FetchQuota, pause);
        pause
    }
}

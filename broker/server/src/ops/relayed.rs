//! This broker's parts of the operations that users have asked of another.

use bytes::Bytes;
use tailrace_rpc::admin::{DeadLetters, DeleteGroup};

use super::Ops;
use super::inspect::AskFates;
use super::produce::Append;
use crate::services::history::{AskLag, AskTraffic};
use crate::services::relay::{Relayed, answer};
use crate::services::search::{LookUp, Scan};
use crate::services::shares::dead_letter_admin;
use crate::services::vitals::AskVitals;

impl Ops {
    /// `None` for a call of a later release.
    pub async fn answer_relayed(&self, call: &str, request: Bytes) -> Option<Vec<u8>> {
        let (host, services) = (&self.broker.env.host, &self.services);
        Some(match call {
            Scan::NAME => answer(host, request, |scan: Scan| services.search.scan_here(scan)).await,
            LookUp::NAME => answer(host, request, |asked: LookUp| services.search.look_up_here(asked)).await,
            Append::NAME => answer(host, request, |append: Append| self.append_here(append)).await,
            AskFates::NAME => answer(host, request, |asked: AskFates| self.fates_here(asked)).await,
            DeleteGroup::NAME => {
                answer(host, request, |asked: DeleteGroup| self.delete_group_here(asked)).await
            }
            DeadLetters::NAME => {
                answer(host, request, |asked: DeadLetters| dead_letter_admin::list(&services.shares, asked))
                    .await
            }
            AskVitals::NAME => answer(host, request, |_: AskVitals| services.vitals.here()).await,
            AskLag::NAME => {
                answer(host, request, async |asked: AskLag| Ok(services.history.lag_here(asked).await)).await
            }
            AskTraffic::NAME => {
                answer(host, request, async |_: AskTraffic| Ok(services.history.traffic_here())).await
            }
            _ => return services.backup.answer_relayed(call, request).await,
        })
    }
}

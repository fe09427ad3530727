//! Listing, resending and discarding a share group's dead letters.

use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{self, Describe, Read};
use tailrace_rpc::admin::{DeadLetterReport, DeadLetters, Settle, Settled};

use super::authorizer::Authorizer;
use super::{Ops, Report, take_turn};
use crate::services::auth::Principal;
use crate::services::shares::{config_of, dead_letter_admin};

impl Ops {
    /// As the group's coordinator.
    pub async fn list_dead_letters(
        &self,
        principal: &Principal,
        asked: DeadLetters,
    ) -> Result<Report<DeadLetterReport>, String> {
        let acls = self.authorizer(principal);
        self.need_letters(acls, Describe, &asked.group)?;
        let _turn = take_turn(&self.reports).await?;
        let mut all = dead_letter_admin::list(&self.services.shares, asked).await?;
        all.queues.retain(|queue| acls.sees_topic(&queue.topic));
        Ok(Report { answer: all, _turn })
    }

    /// As the leader of the records' partition.
    pub async fn settle_dead_letters(&self, principal: &Principal, asked: Settle) -> Result<Settled, String> {
        let acls = self.authorizer(principal);
        self.need_letters(acls, Read, &asked.group)?;
        acls.need(Read, Kind::Topic, [&asked.topic])?;
        let _turn = take_turn(&self.reports).await?;
        dead_letter_admin::settle(&self.services.shares, asked).await
    }

    fn need_letters(&self, acls: Authorizer, operation: Operation, group: &str) -> Result<(), String> {
        acls.need(operation, Kind::Group, [group])?;
        acls.need(operation, Kind::Topic, &config_of(&self.broker.metadata(), group).1.dead_letter_topic)
            .map_err(|_| format!("not authorized: this needs {operation:?} on the group's dead-letter topic"))
    }
}

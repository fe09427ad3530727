//! Listing, taking back and discarding what brokers have set aside.

use tailrace_metadata::acls::Operation::{Alter, Describe};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_rpc::admin::{Claim, Discard, Listing, SetAside, TakeBack, TakenBack};
use tokio::sync::OwnedSemaphorePermit;

use super::{Ops, Report, take_turn};
use crate::services::auth::Principal;
use crate::services::set_aside;

impl Ops {
    /// With `only_here`, of this broker alone.
    pub async fn list_set_aside(
        &self,
        principal: &Principal,
        asked: SetAside,
        only_here: bool,
    ) -> Result<Report<Listing>, String> {
        let acls = self.authorizer(principal);
        acls.need(Describe, Kind::Cluster, [CLUSTER])?;
        acls.need(Describe, Kind::Topic, &asked.topic)?;
        let _turn = take_turn(&self.reports).await?;
        let mut all = set_aside::list(&self.services.set_aside, asked, only_here).await?;
        // The entry of a topic that the principal may not know of stays, since it takes room, but without its name.
        all.entries.iter_mut().for_each(|it| _ = it.label.take_if(|label| !acls.sees_topic(&label.name)));
        Ok(Report { answer: all, _turn })
    }

    pub async fn take_back(
        &self,
        principal: &Principal,
        asked: TakeBack,
    ) -> Result<Report<TakenBack>, String> {
        let _turn = self.turn_to_alter(principal).await?;
        Ok(Report { answer: set_aside::take_back(&self.services.set_aside, asked).await?, _turn })
    }

    /// A take-back's step on the broker that holds the logs.
    pub async fn claim_set_aside(&self, principal: &Principal, asked: Claim) -> Result<(), String> {
        let _turn = self.turn_to_alter(principal).await?;
        set_aside::claim(&self.services.set_aside, asked).await
    }

    pub async fn discard_set_aside(&self, principal: &Principal, asked: Discard) -> Result<(), String> {
        let _turn = self.turn_to_alter(principal).await?;
        set_aside::discard(&self.services.set_aside, asked).await
    }

    async fn turn_to_alter(&self, principal: &Principal) -> Result<OwnedSemaphorePermit, String> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        Ok(take_turn(&self.reports).await?)
    }
}

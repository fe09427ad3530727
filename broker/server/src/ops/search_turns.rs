//! Shares the work of searching among users: [`SearchTurns`]. One who asks for much waits behind their own requests.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kafka_protocol::ResponseError::RequestTimedOut;
use parking_lot::Mutex;
use tailrace_partition::{ApiError, refuse};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::BUSY;
use crate::services::auth::Principal;

/// Rounds of a search and pages of dead letters that are under way, in all and for one user.
const MAX_TURNS: usize = 8;
const MAX_OWN_TURNS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(20);

pub struct SearchTurns {
    all: Arc<Semaphore>,
    /// Of those who have a turn, or wait for one.
    by_user: Mutex<BTreeMap<String, Weak<Semaphore>>>,
}

impl Default for SearchTurns {
    fn default() -> SearchTurns {
        SearchTurns { all: Arc::new(Semaphore::new(MAX_TURNS)), by_user: Mutex::default() }
    }
}

impl SearchTurns {
    /// The user's own, and that of all.
    pub async fn take(
        &self,
        principal: &Principal,
    ) -> Result<(OwnedSemaphorePermit, OwnedSemaphorePermit), ApiError> {
        let own = self.of(principal.user());
        let both =
            async { Some((own.acquire_owned().await.ok()?, self.all.clone().acquire_owned().await.ok()?)) };
        timeout(PATIENCE, both).await.ok().flatten().map_or_else(|| refuse(RequestTimedOut, BUSY), Ok)
    }

    fn of(&self, user: &str) -> Arc<Semaphore> {
        let mut by_user = self.by_user.lock();
        by_user.get(user).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Arc::new(Semaphore::new(MAX_OWN_TURNS));
            by_user.retain(|_, it| it.strong_count() > 0);
            by_user.insert(user.into(), Arc::downgrade(&own));
            own
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tailrace_settings::BrokerSettings;

    use super::*;

    #[tokio::test]
    async fn a_user_waits_behind_their_own_searches_and_nobody_else_does() {
        let (turns, settings) = (SearchTurns::default(), BrokerSettings::default());
        let [greedy, modest] =
            ["greedy", "modest"].map(|user| Principal::of(&settings, user, [127, 0, 0, 1].into()));
        let mut waiting = Vec::from_iter((0..50).map(|_| Box::pin(turns.take(&greedy))));
        let taken = Vec::from_iter(waiting.iter_mut().filter_map(|turn| turn.now_or_never()));
        assert_eq!(taken.len(), MAX_OWN_TURNS);
        assert!(turns.take(&modest).now_or_never().is_some_and(|turn| turn.is_ok()));
    }
}

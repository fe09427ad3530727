//! Keeping the quorum's members and voters in step with the registered brokers.

use std::time::Duration;

use tailrace_metadata::voters::{QuorumState, Step, next_step};
use tailrace_quorum::Member;
use tokio::time::{sleep, timeout};

use super::active::ActiveController;

const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A voter that has been silent for this long gives its vote to a learner, if there is one.
const LONG_GONE: Duration = Duration::from_secs(60);

impl ActiveController {
    pub(super) async fn maintain_quorum(&self) {
        let mut images = self.node.env.images.subscribe();
        loop {
            let (image, status) = (images.borrow_and_update().clone(), self.quorum.status().borrow().clone());
            let state = QuorumState {
                leader: self.node.env.data.disk_id,
                voters: &status.voters,
                members: &status.members,
                caught_up: &self.quorum.caught_up(),
                long_gone: &self.silent_for(LONG_GONE),
            };
            // A leader that has given up its vote hands over, and may have failed to.
            if !status.voters.contains(&state.leader)
                && let Some(successor) = status.voters.intersection(state.caught_up).next()
                && self.quorum.transfer_leadership(*successor).await.is_ok()
            {
                return;
            }
            let step = if status.joint {
                Some(Step::SetVoters(status.next_voters.clone()))
            } else {
                next_step(&image, &state)
            };
            let Some(step) = step else {
                timeout(CHECK_EVERY, images.changed()).await.ok();
                continue;
            };
            tracing::info!(?step, "changing the quorum");
            let changed = match step {
                Step::Introduce(disk, address) => self.quorum.add_learner(Member { disk, address }).await,
                Step::SetVoters(voters) => self.quorum.set_voters(voters).await,
                Step::RemoveLearner(disk) => self.quorum.remove_learner(disk).await,
            };
            if let Err(error) = &changed {
                tracing::warn!(%error, "cannot change the quorum");
            }
            // The quorum's status trails the change by a moment.
            sleep(if changed.is_ok() { Duration::from_millis(10) } else { CHECK_EVERY }).await;
        }
    }
}

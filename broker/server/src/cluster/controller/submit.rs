//! Getting commands to the controller, wherever it is.

use std::time::Duration;

use tailrace_host::{BoxFuture, when};
use tailrace_metadata::Command;
use tailrace_quorum::Status;
use tailrace_rpc::Decided;
use tokio::time::{Instant, sleep};

use super::ControllerChannel;
use crate::cluster::Node;

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_millis(300);
/// How long a broker trusts its own idea of the controller before it also asks through others.
const DOUBT_AFTER: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(15);

impl ControllerChannel {
    /// Tries until the commands are decided. The caller sets the deadline.
    pub async fn submit(&self, commands: &[Command]) -> Decided {
        let node = &self.node;
        let (started, mut complain_after) = (Instant::now(), COMPLAIN_EVERY);
        let mut pause = FIRST_RETRY;
        let mut turn = 0;
        loop {
            let known = controller_of(node);
            let attempt = async {
                let mut why = match self.try_controller(commands).await {
                    Ok(decided) => return Some(decided),
                    Err(why) => why,
                };
                // A disk that is not in the quorum hears nothing of its elections.
                let is_member = node.quorum_status.borrow().members.contains_key(&node.env.data.disk_id);
                let others = if !is_member || started.elapsed() >= DOUBT_AFTER {
                    other_brokers(node)
                } else {
                    Vec::new()
                };
                if !others.is_empty() {
                    turn += 1;
                    match node.env.peer(&others[turn % others.len()]).submit(commands).await {
                        Ok(decided) => return Some(decided),
                        Err(error) => why = error.to_string(),
                    }
                }
                if started.elapsed() >= complain_after {
                    complain_after += COMPLAIN_EVERY;
                    tracing::warn!(why, "no controller answers; a majority of the voting brokers must be up");
                }
                sleep(pause).await;
                pause = LAST_RETRY.min(pause * 2);
                None
            };
            let is_replaced = |status: &Status| ((status.leader, status.term) != known).then_some(());
            tokio::select! {
                biased;
                decided = attempt => if let Some(decided) = decided {
                    return decided;
                },
                () = when(&node.quorum_status, is_replaced) => {}
            }
        }
    }

    /// Like [`Self::submit`], but never through a third broker, so that passing on cannot go in circles.
    pub async fn submit_to_controller(&self, commands: &[Command]) -> Decided {
        loop {
            match self.try_controller(commands).await {
                Ok(decided) => return decided,
                Err(_) => sleep(FIRST_RETRY).await,
            }
        }
    }

    async fn try_controller(&self, commands: &[Command]) -> Result<Decided, String> {
        let node = &self.node;
        let leader = controller_of(node).0.ok_or("the quorum has no leader")?;
        if leader == node.env.data.disk_id {
            let active = tokio::time::timeout(DOUBT_AFTER, when(&self.active, Clone::clone)).await;
            let active = active.map_err(|_| "this broker leads the quorum, but cannot reach a majority")?;
            return Ok(active.decide(commands).await.ok_or("the quorum did not commit")?);
        }
        let address = node.quorum_status.borrow().members.get(&leader).cloned();
        let address = node.gossip.address_of(leader, &address.ok_or("the controller's address is unknown")?);
        node.env.peer(&address).submit_to_controller(commands).await.map_err(|error| error.to_string())
    }
}

impl tailrace_partition::Controller for ControllerChannel {
    fn decide<'a>(&'a self, commands: &'a [Command]) -> BoxFuture<'a, Decided> {
        Box::pin(self.submit(commands))
    }
}

fn controller_of(node: &Node) -> (Option<tailrace_types::DiskId>, u64) {
    let status = node.quorum_status.borrow();
    (status.leader, status.term)
}

/// Every address at which another broker of this cluster may be.
fn other_brokers(node: &Node) -> Vec<String> {
    let mut addresses = node.options.peers.clone();
    let members = node.quorum_status.borrow().members.clone();
    let founders =
        node.env.data.founding().borrow().clone().into_iter().flat_map(|founding| founding.founders);
    let known = members.into_iter().chain(founders.map(|founder| (founder.disk, founder.address)));
    // This disk may have had another address before.
    addresses.extend(
        known
            .filter(|(disk, _)| *disk != node.env.data.disk_id)
            .map(|(disk, address)| node.gossip.address_of(disk, &address)),
    );
    addresses.extend(node.gossip.met_addresses());
    addresses.sort();
    addresses.dedup();
    addresses.retain(|address| *address != node.peer_address);
    addresses
}

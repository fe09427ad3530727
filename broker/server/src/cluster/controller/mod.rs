//! The controller: whichever broker leads the quorum. It holds an [`Office`] for one raft term.
//!
//! All of it runs on the control thread, and acts only through committed records, so a controller
//! that has been deposed without knowing does no harm.

mod members;
mod office;
mod recovery;
mod sessions;
mod submit;

use std::sync::Arc;
use std::time::Duration;

pub use office::Office;
pub use recovery::{compare_logs, log_ends};
pub use submit::{submit, submit_to_controller};
use tailrace_metadata::{Commit, Image, encoding};
use tailrace_quorum::{Quorum, Status};
use tailrace_types::BrokerId;
use tokio::time::sleep;

use crate::node::Node;
use crate::waits::when;

const MARK_TIME_EVERY: Duration = Duration::from_secs(60);

/// The controller's broker id, if this broker knows of one.
pub fn id(node: &Node, image: &Image) -> Option<BrokerId> {
    Some(image.broker_on(node.quorum_status.borrow().working_leader()?)?.id)
}

/// Clients send administration to the broker named, and any broker passes it on.
pub fn id_for_clients(node: &Node, image: &Image) -> BrokerId {
    id(node, image).filter(|id| image.is_live(*id)).unwrap_or(node.options.id)
}

/// Takes office whenever the quorum elects this broker.
pub async fn run(node: Arc<Node>, quorum: Quorum) {
    let me = Some(node.data.disk_id);
    loop {
        let term = when(&node.quorum_status, |status| (status.leader == me).then_some(status.term)).await;
        let deposed = when(&node.quorum_status, |status: &Status| {
            (status.leader != me || status.term != term).then_some(())
        });
        tokio::select! {
            biased;
            () = deposed => {}
            () = hold_office(&node, &quorum) => {}
        }
        node.office.send_replace(None);
    }
}

async fn hold_office(node: &Arc<Node>, quorum: &Quorum) {
    while quorum.confirm_leadership().await.is_err() {
        sleep(Duration::from_millis(50)).await;
    }
    let (office, mailboxes) = Office::new(node.clone(), quorum.clone());
    tracing::info!("this broker is now the controller");
    node.office.send_replace(Some(office.clone()));
    tokio::join!(
        mark_time(node, quorum),
        office.decide_commands(mailboxes),
        office.watch_sessions(),
        office.tend_quorum(),
        office.recover_partitions(),
    );
}

/// Commits void entries with random content. The first tells this term from one of the same number in
/// a forked history. The others let peers tell an old copy of a disk, however idle the cluster is.
async fn mark_time(node: &Node, quorum: &Quorum) {
    loop {
        let void = Commit { base_version: node.host.system.random() as u64 | 1 << 63, records: Vec::new() };
        quorum.propose(encoding::encode_as(node.image().format(), &void)).await.ok();
        sleep(MARK_TIME_EVERY).await;
    }
}

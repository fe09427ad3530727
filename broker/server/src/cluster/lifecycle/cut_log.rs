//! Going on after damage was cut off this broker's copy of the quorum's log.

use std::sync::Arc;

use anyhow::Context;
use tailrace_partition::set_cut_quorum_logs_aside;
use tailrace_quorum::Quorum;
use tailrace_rpc::Founding;

use crate::cluster::Node;

/// Whether no other broker can have counted on what was cut. The cut may have taken the very entries that
/// added the others, so the quorum's own word is not enough.
async fn is_alone(node: &Arc<Node>, quorum: &Quorum, founding: &Founding) -> anyhow::Result<bool> {
    let (members, this) = (quorum.status().borrow().members.clone(), node.clone());
    let by_quorum = match members.is_empty() {
        true => founding.founders.len() == 1,
        false => members.keys().eq([&node.env.data.disk_id]),
    };
    Ok(by_quorum
        && node.options.peers.len() <= 1
        && node.env.host.blocking(move || this.env.data.catalog()).await?.brokers <= 1)
}

/// A broker that is alone goes on with what is left, and sets aside the logs that this does not know.
/// Any other stays marked as cut, and so counts as having gone back in time.
pub async fn settle(node: &Arc<Node>, quorum: &Quorum, founding: &Founding) -> anyhow::Result<()> {
    if !quorum.was_cut() {
        return Ok(());
    }
    if !node.options.recover_quorum && !is_alone(node, quorum, founding).await? {
        return Ok(());
    }
    let this = node.clone();
    node.env
        .host
        .blocking(move || set_cut_quorum_logs_aside(&this.env))
        .await
        .context("cannot keep the damaged log")?;
    quorum.clear_cut(&node.env.host).await.context("cannot write to the data folder")
}

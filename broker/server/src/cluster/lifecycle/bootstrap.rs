//! How a blank disk comes to belong to a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use tailrace_host::when;
use tailrace_metadata::restore::RestoreOrder;
use tailrace_remote::Error;
use tailrace_rpc::{Founding, Identity};
use tailrace_types::ClusterId;
use tokio::time::{Instant, sleep};

use crate::cluster::{Node, backup_source};

const ASK_EVERY: Duration = Duration::from_millis(100);
/// A name that does not resolve yet is asked for less often, once it is clear that this takes time.
const ASK_SLOWLY_EVERY: Duration = Duration::from_millis(500);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// The disk's founding: the one that it has, or is offered, or finds among its peers, or makes.
pub async fn bootstrap(node: &std::sync::Arc<Node>) -> anyhow::Result<Founding> {
    tokio::select! {
        biased;
        founding = when(node.env.data.founding(), Clone::clone) => return Ok(founding),
        found = ask_peers(node) => {
            let (this, founding) = (node.clone(), found?);
            let stored = node.env.host.blocking(move || this.env.data.accept(founding)).await;
            stored.context("cannot store the cluster id")?;
        }
    }
    Ok(when(node.env.data.founding(), Clone::clone).await)
}

async fn ask_peers(node: &Node) -> anyhow::Result<Founding> {
    let me = Identity {
        broker: node.options.id,
        disk: node.env.data.disk_id,
        address: node.peer_address.clone(),
        founding: None,
        is_opening_logs: false,
        report: None,
        restore: node.options.restore.clone(),
    };
    let (started, mut complain_after) = (Instant::now(), COMPLAIN_EVERY);
    loop {
        let asked =
            node.options.peers.iter().map(|address| async { node.env.peer(address).identify().await });
        let answers = join_all(asked).await;
        if let Some(founding) = commonest_founding(answers.iter().flatten()) {
            return Ok(founding);
        }
        let waiting_for = match answers.into_iter().collect::<Result<Vec<_>, _>>() {
            _ if node.options.managed => "the operator, or a broker of the cluster".into(),
            Err(silent) => format!("every peer to answer: {silent}"),
            Ok(peers) if peers.iter().any(|peer| peer.founding.is_some()) => {
                "the peers that have data to agree on one cluster".into()
            }
            Ok(mut blank) => {
                let gives_the_order = blank.first().is_none_or(|first| first.disk == me.disk);
                blank.push(me.clone());
                let founding = Founding::of(ClusterId::from_random(node.env.host.system.random()), &blank)
                    .map_err(|why| anyhow!(why))?;
                if gives_the_order {
                    if let Some(order) = &founding.restore {
                        await_backup(node, order).await?;
                    }
                    tracing::info!(
                        cluster = %founding.cluster,
                        brokers = founding.founders.len(),
                        "founding a cluster"
                    );
                    return Ok(founding);
                }
                format!("the first peer, {}, to found the cluster", node.options.peers[0])
            }
        };
        if started.elapsed() >= complain_after {
            complain_after += COMPLAIN_EVERY;
            tracing::warn!("this disk belongs to no cluster yet; waiting for {waiting_for}");
        }
        sleep(if started.elapsed() < COMPLAIN_EVERY { ASK_EVERY } else { ASK_SLOWLY_EVERY }).await;
    }
}

/// A bucket that fails may come back, and one that lacks the point will not get it.
async fn await_backup(node: &Node, order: &RestoreOrder) -> anyhow::Result<()> {
    let mut complain_at = Instant::now();
    loop {
        match backup_source::check(&node.env, order).await {
            Err(Error::Unavailable(why)) if Instant::now() >= complain_at => {
                complain_at = Instant::now() + COMPLAIN_EVERY;
                tracing::warn!("cannot restore yet: {why}");
            }
            Err(Error::Unavailable(_)) => {}
            checked => return checked.context("cannot restore"),
        }
        sleep(ASK_SLOWLY_EVERY).await;
    }
}

/// The cluster that more peers belong to than any other, once one of them is sure of its place.
fn commonest_founding<'a>(peers: impl Iterator<Item = &'a Identity> + Clone) -> Option<Founding> {
    let mut disks = BTreeMap::<_, BTreeSet<_>>::new();
    for (peer, founding) in peers.clone().filter_map(|peer| Some((peer, peer.founding.as_ref()?))) {
        disks.entry(founding.cluster).or_default().insert(peer.disk);
    }
    let most = disks.values().map(BTreeSet::len).max()?;
    disks.retain(|_, disks| disks.len() == most);
    let mut offered = peers.filter(|peer| peer.is_confirmed()).filter_map(|peer| peer.founding.clone());
    offered.find(|founding| disks.keys().eq([&founding.cluster]))
}

//! What a starting broker asks its peers before it opens its folder ([`confirm`]) and before it takes
//! part in the quorum ([`admit`]), and how it leaves again if they later speak against it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tailrace_metadata::{Command, Image};
use tailrace_partition::KeptLogs;
use tailrace_quorum::Quorum;
use tailrace_rpc::{Founding, Trouble};
use tailrace_types::{ClusterId, DiskId, EntryId, PartitionId};
use tokio::time::{Instant, sleep};

use super::belonging::{Roll, Verdict};
use crate::cluster::Node;
use crate::cluster::gossip::{self, ASK_EVERY, FRESH_FOR, Occupant, Stage, State};

/// How long an ordinary restart waits for a peer that neither answers nor refuses.
const GRACE: Duration = Duration::from_millis(300);
/// The same for the only voter, which needs no answer at all to go on.
const LONE_GRACE: Duration = Duration::from_secs(1);
/// How long a broker that knows of no other waits for a call from those that have joined it since.
const AWAIT_CALL: Duration = ASK_EVERY.saturating_add(Duration::from_millis(500));
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
const LOOK_FOR_CONTROLLER_EVERY: Duration = Duration::from_millis(200);

/// Resolves once the folder is known to fit `--peers`. Until then nothing in it changes.
pub async fn confirm(node: &Arc<Node>, founding: &Founding, was_blank: bool) -> anyhow::Result<()> {
    let (this, known) = (node.clone(), founding.clone());
    let table = node.env.host.blocking(move || this.env.data.peer_table(&known)).await?;
    let (me, peers) = (node.env.data.disk_id, &node.options.peers);
    let has_moved = table.disks.get(&me).is_some_and(|own| own.address != node.peer_address);
    let is_upgraded = table.listed.is_none() && !has_moved;
    let is_familiar = was_blank
        || table.listed.as_ref() == Some(peers)
        || (node.options.managed && !has_moved)
        || table.disks.iter().any(|(disk, seen)| {
            *disk != me && seen.address != node.peer_address && peers.contains(&seen.address)
        })
        // One broker under the operator has nobody to ask.
        || (node.options.managed && table.disks.len() == 1);
    {
        let mut state = node.gossip.state.lock();
        (state.table, state.stage) = (table, Stage::Unconfirmed);
    }
    node.env.spawn_control(gossip::spread(node.clone()));
    let started = Instant::now();
    let decided = until(node, |state| {
        let roll = Roll { is_upgraded, ..roll(node, state, is_familiar) };
        let has_heard_enough = (roll.has_listed_fellow()
            && (node.options.managed || state.answers.contains_key(&node.peer_address)))
            || (is_familiar && started.elapsed() >= GRACE);
        if !(was_blank || has_asked_all(node, state) || (has_heard_enough && !has_moved)) {
            return None;
        }
        let why = match roll.judge() {
            Verdict::Belongs => return Some(Ok(())),
            Verdict::Undecided => {
                let cluster = founding.cluster;
                state.waiting_for = Some(format!(
                    "this folder belongs to cluster {cluster}, and is new to its --peers; waiting for one of them \
                     to be of that cluster, or for all to answer"
                ));
                return None;
            }
            Verdict::Foreign(other) => foreign(node, other),
            Verdict::Copy(address) => format!(
                "{} is a copy of the folder of broker {}, which runs at {address}; stop that one first, or start \
                 this one on an empty --data-dir with an --id of its own",
                node.options.data_dir.display(),
                node.options.id
            ),
            Verdict::Elsewhere(address) => format!(
                "{} belongs to cluster {}, which runs at {address}, and --peers names none of its brokers; add \
                 that address to --peers, or use an empty --data-dir to found a new cluster",
                node.options.data_dir.display(),
                founding.cluster
            ),
        };
        // The operator can report only a broker that answers.
        state.waiting_for = Some(why.clone());
        (!node.options.managed).then(|| Err(anyhow!(why)))
    });
    decided.await?;
    let mut state = node.gossip.state.lock();
    (state.stage, state.waiting_for, state.table.listed) = (Stage::Confirmed, None, Some(peers.clone()));
    Ok(())
}

/// Resolves once this disk may vote and follow. Otherwise it waits, or has the broker start over.
pub async fn admit(node: &Arc<Node>, quorum: &Quorum) -> anyhow::Result<()> {
    let me = node.env.data.disk_id;
    let status = quorum.status().borrow().clone();
    let is_only_voter = gossip::voters(node).iter().eq([&me]);
    let is_alone = is_only_voter
        && status.members.len() <= 1
        && node.gossip.state.lock().table.disks.keys().all(|disk| *disk == me);
    // With nobody to refill from, what the disk has is all there is.
    let forgives = node.options.recover_quorum || is_alone;
    // The folder may be a copy from before the cluster grew. A broker on a laptop does not pay for that.
    let awaits_call = is_alone
        && !node.options.recover_quorum
        && quorum.standing().last.is_some()
        && !node.peer_address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
    {
        let mut state = node.gossip.state.lock();
        if forgives {
            state.floor = quorum.standing().last.map(EntryId::from);
            state.table.disks.entry(me).and_modify(|own| own.reached = None);
            state.table.forks.clear();
        }
        state.table.history.retain(|entry| !quorum.lacks(entry));
        (state.stage, state.is_behind) = (Stage::Open, quorum.was_cut());
        state.answers.clear();
        state.refresh(node);
    }
    node.gossip.ask_now.notify_one();
    node.env.spawn_control(gossip::keep_stored(node.clone()));

    let started = Instant::now();
    loop {
        let decided = until(node, |state| {
            let trouble = state.trouble(node.options.id);
            let is_vouched = state.vouched.is_some_and(|at| at.elapsed() < FRESH_FOR);
            let grace = if is_vouched { GRACE } else { LONE_GRACE };
            let has_heard_enough =
                state.peer_has_leader || has_asked_all(node, state) || started.elapsed() >= grace;
            state.waiting_for = Some(match roll(node, state, true).outvoted_by() {
                Some(other) if !node.options.managed => return Some(Err(anyhow!(foreign(node, other)))),
                Some(other) => foreign(node, other),
                None => "waiting for another voter to answer; check that a majority runs, and --peers".into(),
            });
            match trouble {
                _ if state.is_replaced => Some(Ok(Step::Retire)),
                Some(Trouble::Behind) => Some(Ok(Step::Refill)),
                Some(Trouble::Forked(..)) => None,
                None if awaits_call && started.elapsed() < AWAIT_CALL => None,
                None => (has_heard_enough && (is_vouched || is_only_voter)).then_some(Ok(Step::Join)),
            }
        });
        match decided.await? {
            Step::Join => break,
            Step::Retire => start_over(node, None).await?,
            Step::Refill => {
                if let Some(image) = image_under_another_controller(node).await {
                    // A replacement may have written other records at the same offsets.
                    let kept = (!image.retired_disks.contains(&me)).then_some(KeptLogs::All);
                    return start_over(node, kept).await;
                }
                let addresses = node.gossip.state.lock().everyone(node);
                if let Some(broker) = node.control_peers.recover_restored_quorum(&addresses).await {
                    tracing::warn!(%broker, "most voters have gone back in time; the most complete goes on");
                }
                sleep(LOOK_FOR_CONTROLLER_EVERY).await;
            }
        }
    }
    gossip::admit(node);
    node.env.spawn_control(withdraw_if_unfit(node.clone()));
    Ok(())
}

enum Step {
    Join,
    Retire,
    Refill,
}

/// Gives up the histories of these disks. If this is one, it keeps only the named logs in use.
pub async fn abandon(
    node: &Arc<Node>,
    disks: Vec<DiskId>,
    kept_logs: Vec<PartitionId>,
) -> anyhow::Result<()> {
    if disks.contains(&node.env.data.disk_id) {
        tracing::warn!("another history of the metadata was chosen, so this broker sets its own aside");
        let this = node.clone();
        node.env.host.blocking(move || this.env.data.renew(KeptLogs::Only(kept_logs))).await?;
        // The caller gets its answer first.
        let this = node.clone();
        node.env.spawn_control(async move {
            sleep(GRACE).await;
            this.start_over.send_replace(true);
        });
        return Ok(());
    }
    {
        let table = &mut node.gossip.state.lock().table;
        table.forks.retain(|_, disk| !disks.contains(disk));
        table.abandoned = disks.into_iter().collect();
    }
    Ok(gossip::store(node).await?)
}

/// Marks the disk as no longer itself, and ends this run.
async fn start_over(node: &Arc<Node>, kept: Option<KeptLogs>) -> anyhow::Result<()> {
    let this = node.clone();
    let marked = node
        .env
        .host
        .blocking(move || kept.map_or_else(|| this.env.data.retire(), |kept| this.env.data.renew(kept)));
    marked.await.context("cannot mark the disk as replaced")?;
    node.start_over.send_replace(true);
    std::future::pending().await
}

/// Until the others have a controller, this disk may hold the best copy that is left, so it stays as it is.
async fn image_under_another_controller(node: &Node) -> Option<Image> {
    let addresses = node.gossip.state.lock().fellows(node);
    for address in addresses.iter().filter(|address| **address != node.peer_address) {
        let described = node.env.peer(address).describe(None, Duration::ZERO).await;
        // A broker may name a controller that is gone. One that decides something has a majority.
        let nothing = [Command::Validate(Box::new(Command::AllocateProducerIds))];
        if let Ok(described) = described
            && described.controller.is_some_and(|id| id != node.options.id)
            && node.env.peer(address).submit(&nothing).await.is_ok()
        {
            // Its logs may stay only if they are of the same history, so that peer must have been compared.
            let state = node.gossip.state.lock();
            let is_compared = state.vouched.is_some() && state.table.forks.is_empty() && !state.is_replaced;
            return described.image.filter(|_| is_compared);
        }
    }
    None
}

/// The next start finds the reason in the table, and waits.
async fn withdraw_if_unfit(node: Arc<Node>) {
    let unfit = until(&node, |state| match roll(&node, state, true).outvoted_by() {
        Some(other) => Some(Err(foreign(&node, other))),
        None => (state.is_replaced || state.trouble(node.options.id).is_some()).then_some(Ok(())),
    });
    if let Err(why) = unfit.await {
        return node.env.fail(why);
    }
    node.replicas.borrow().iter().for_each(|replicas| replicas.context.stop_appends());
    if let Err(error) = gossip::store(&node).await {
        tracing::warn!(%error, "cannot note why this broker leaves the quorum");
    }
    node.start_over.send_replace(true);
}

/// Decides again after all news, and meanwhile logs what stands in the way.
async fn until<T>(node: &Node, mut decide: impl FnMut(&mut State) -> Option<T>) -> T {
    let mut news = node.gossip.news.subscribe();
    loop {
        let decided = decide(&mut node.gossip.state.lock());
        complain(node);
        match decided {
            Some(decided) => return decided,
            None => drop(news.changed().await),
        }
    }
}

fn complain(node: &Node) {
    let (trouble, mut state) = (node.gossip.trouble(node.options.id), node.gossip.state.lock());
    let (told, at) = state.complained.get_or_insert_with(|| (None, Instant::now()));
    if *told == trouble && at.elapsed() < COMPLAIN_EVERY {
        return;
    }
    (*told, *at) = (trouble.clone(), Instant::now());
    match (trouble, &state.waiting_for) {
        (Some(trouble), _) => tracing::error!("{trouble}"),
        (None, Some(why)) => tracing::warn!("{why}"),
        (None, None) => {}
    }
}

fn has_asked_all(node: &Node, state: &State) -> bool {
    state.targets(node).iter().all(|address| state.answers.contains_key(address))
}

fn roll<'a>(node: &'a Node, state: &'a State, is_familiar: bool) -> Roll<'a> {
    let me = Occupant {
        disk: node.env.data.disk_id,
        cluster: node.env.cluster(),
        run: Some(node.gossip.run),
        is_confirmed: false,
    };
    let (address, listed) = (&node.peer_address, state.listed(node));
    Roll { me, address, listed, answers: &state.answers, is_familiar, is_upgraded: false }
}

fn foreign(node: &Node, other: ClusterId) -> String {
    format!(
        "{} belongs to cluster {}, but the brokers of --peers are cluster {other}; give this broker its own \
         folder or an empty one, or correct --peers",
        node.options.data_dir.display(),
        node.env.cluster().unwrap_or_default()
    )
}

//! What brokers learn from one another beside raft: where each is, how far its disk has got, and whether
//! they share one history. [`Gossip`] holds that, and [`spread`] does the asking.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tailrace_partition::PeerTable;
use tailrace_rpc::{History, Identity, KnownDisk, Report, Trouble};
use tailrace_types::{BrokerId, ClusterId, DiskId, EntryId};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::node::Node;

const TICK: Duration = Duration::from_millis(100);
pub(super) const ASK_EVERY: Duration = Duration::from_secs(1);
/// A broker that lacks a controller asks at every tick, until it is clear that this takes time.
const EAGER_FOR: Duration = Duration::from_secs(10);
const STORE_EVERY: Duration = Duration::from_millis(250);
/// How long a peer's word holds. A broker that has been cut off for longer may have missed a fork.
pub(super) const FRESH_FOR: Duration = Duration::from_secs(5);
/// Twice the brokers of the largest cluster.
const MAX_DISKS: usize = 2000;

pub struct Gossip {
    pub(super) run: u64,
    pub(super) state: Mutex<State>,
    /// Follows every answer and every call.
    pub(super) news: watch::Sender<()>,
    pub(super) ask_now: Notify,
    /// The table as it is on disk.
    stored: tokio::sync::Mutex<PeerTable>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Stage {
    #[default]
    Blank,
    /// The folder may be another cluster's, so it is not written to, and no peer is told of it.
    Unconfirmed,
    Confirmed,
    /// The quorum's log is open, and raft stands still.
    Open,
    Admitted,
}

/// Who answers at an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occupant {
    pub disk: DiskId,
    /// `None` while it is blank.
    pub cluster: Option<ClusterId>,
    /// `None` if its release does not say.
    pub run: Option<u64>,
    pub is_confirmed: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub stage: Stage,
    pub table: PeerTable,
    /// By the address that was asked.
    pub answers: BTreeMap<String, Option<Occupant>>,
    /// Where the operator has put the brokers.
    pub announced: Vec<String>,
    /// When a voter, or a broker that hears a controller, last showed a history that fits this one.
    pub vouched: Option<Instant>,
    pub peer_has_leader: bool,
    pub is_behind: bool,
    /// A history that conflicts with this one has replaced this disk.
    pub is_replaced: bool,
    /// Entries before this one were given up by a quorum recovery.
    pub floor: Option<EntryId>,
    pub waiting_for: Option<String>,
    /// What was last logged, and when.
    pub complained: Option<(Option<Trouble>, Instant)>,
    /// Where each disk was last met, and when.
    met: BTreeMap<DiskId, (String, Instant)>,
    others_fork: Option<(Trouble, Instant)>,
    next_stamp: u64,
}

impl Gossip {
    pub fn new(run: u64) -> Gossip {
        let (state, news, ask_now, stored) = Default::default();
        Gossip { run, state, news, ask_now, stored }
    }

    /// Where a disk is now. The quorum's members may all have moved, and it takes a quorum to record that.
    pub fn address_of(&self, disk: DiskId, recorded: &str) -> String {
        self.state.lock().address_of(disk, recorded)
    }

    /// Where brokers of this cluster have lately answered or called from.
    pub fn met_addresses(&self) -> Vec<String> {
        self.state.lock().met.values().map(|(address, _)| address.clone()).collect()
    }

    /// Why this broker keeps out of the quorum, or why its peers do.
    pub fn trouble(&self, me: BrokerId) -> Option<Trouble> {
        let state = self.state.lock();
        let heard = state.others_fork.as_ref().filter(|(_, at)| at.elapsed() < FRESH_FOR);
        state.trouble(me).or_else(|| heard.map(|(fork, _)| fork.clone()))
    }

    /// For people, while the broker cannot join its quorum.
    pub fn obstacle(&self, me: BrokerId) -> Option<String> {
        self.trouble(me).map(|trouble| trouble.to_string()).or_else(|| self.state.lock().waiting_for.clone())
    }

    pub fn announce(&self, mut addresses: Vec<String>) {
        addresses.truncate(MAX_DISKS);
        self.state.lock().announced = addresses;
    }
}

impl State {
    fn address_of(&self, disk: DiskId, recorded: &str) -> String {
        let met = self.met.get(&disk).filter(|(_, at)| at.elapsed() < FRESH_FOR);
        met.map_or(recorded, |(address, _)| address).into()
    }

    pub fn trouble(&self, me: BrokerId) -> Option<Trouble> {
        let fork = self.table.forks.keys().next().map(|&other| Trouble::Forked(me.min(other), me.max(other)));
        fork.or(self.is_behind.then_some(Trouble::Behind))
    }

    /// The addresses at which this broker's cluster is meant to be.
    pub fn listed<'a>(&'a self, node: &'a Node) -> &'a [String] {
        if self.announced.is_empty() { &node.options.peers } else { &self.announced }
    }

    /// Where this broker and the others of its cluster answer.
    pub fn fellows(&self, node: &Node) -> Vec<String> {
        let answering =
            self.answers.iter().filter(|(_, it)| it.is_some_and(|it| it.cluster == node.env.cluster()));
        answering.map(|(address, _)| address).chain([&node.peer_address]).cloned().collect()
    }

    /// Those, and where any other that this disk knows of was last seen. The quorum's log may have forgotten it.
    pub fn everyone(&self, node: &Node) -> Vec<String> {
        let known = self.table.disks.values().map(|seen| seen.address.clone());
        BTreeSet::from_iter(known.chain(self.fellows(node))).into_iter().collect()
    }

    /// In a working cluster each broker asks only the voters, and the controller everyone.
    pub fn targets(&self, node: &Node) -> BTreeSet<String> {
        let (status, me) = (node.quorum_status.borrow(), node.env.data.disk_id);
        let is_asked =
            |disk: &DiskId| status.working_leader().is_none_or(|it| it == me) || status.voters.contains(disk);
        let members = status.members.iter().filter(|(disk, _)| is_asked(disk));
        let mut targets: BTreeSet<_> =
            members.map(|(disk, address)| self.address_of(*disk, address)).collect();
        if status.working_leader().is_none() || status.members.len() == 1 {
            targets.extend(self.listed(node).iter().cloned());
            targets.extend(self.table.disks.values().map(|seen| seen.address.clone()));
        }
        // A copy of a folder may have been given the original's flags too.
        if self.stage > Stage::Unconfirmed || node.options.managed {
            targets.remove(&node.peer_address);
        }
        targets
    }

    /// Takes in this broker's own progress, and checks it against what the disk is known to have reached.
    pub fn refresh(&mut self, node: &Node) {
        let Some(quorum) = node.quorum.get().filter(|_| self.stage >= Stage::Open) else { return };
        let stamps = quorum.stamps_from(self.next_stamp);
        if let Some(last) = stamps.last() {
            self.next_stamp = last.0.index + 1;
            // An earlier release may have recovered the quorum meanwhile.
            if self.table.history.conflicts_with(&stamps.iter().copied().collect()) {
                self.table.history = History::default();
            }
            self.table.history.extend(stamps);
        }
        let own = KnownDisk { address: node.peer_address.clone(), reached: quorum.durable_commit() };
        let reached = self.note(node.env.data.disk_id, &own, true);
        self.is_behind |= reached.is_some_and(|entry| Some(entry) >= self.floor && quorum.lacks(entry));

        let status = node.quorum_status.borrow();
        if status.working_leader().is_some() && node.replicas.borrow().is_some() {
            self.table
                .disks
                .retain(|disk, _| status.members.contains_key(disk) || *disk == node.env.data.disk_id);
        }
        self.met.retain(|_, (_, at)| at.elapsed() < FRESH_FOR);
    }

    fn note(&mut self, disk: DiskId, seen: &KnownDisk, is_first_hand: bool) -> Option<EntryId> {
        if self.table.disks.len() >= MAX_DISKS && !self.table.disks.contains_key(&disk) {
            return None;
        }
        let known = self.table.disks.entry(disk).or_insert_with(|| seen.clone());
        known.reached = known.reached.max(seen.reached);
        if is_first_hand {
            known.address.clone_from(&seen.address);
        }
        known.reached
    }

    fn meet(&mut self, disk: DiskId, address: &str) {
        if self.met.len() < MAX_DISKS {
            self.met.insert(disk, (address.into(), Instant::now()));
        }
    }

    fn hear(&mut self, node: &Node, report: &Report) {
        let me = node.env.data.disk_id;
        if Some(report.cluster) != node.env.cluster()
            || report.disk == me
            || self.table.abandoned.contains(&report.disk)
        {
            return;
        }
        let members = node.replicas.borrow().as_ref().map(|_| node.quorum_status.borrow().members.clone());
        for (disk, seen) in &report.disks {
            if members.as_ref().is_none_or(|members| members.contains_key(disk)) {
                self.note(*disk, seen, *disk == report.disk && report.is_confirmed);
            }
        }
        self.refresh(node);
        let Some(history) = report.history.as_ref().filter(|_| self.stage >= Stage::Open) else { return };
        self.meet(report.disk, &report.address);
        let conflicts = history.conflicts_with(&self.table.history);
        // A voter that was given up for lost may hold commits that the survivor never saw.
        match (conflicts, node.env.image().retired_disks.contains(&report.disk), report.retired.contains(&me))
        {
            (true, true, false) => {}
            (true, false, true) => self.is_replaced = true,
            (true, ..) if self.table.forks.len() < MAX_DISKS => {
                self.table.forks.insert(report.broker, report.disk);
            }
            (true, ..) => {}
            (false, ..) => {
                self.table.forks.remove(&report.broker);
                self.peer_has_leader |= report.has_leader;
                if report.votes || report.has_leader || votes(node, report.disk) {
                    self.vouched = Some(Instant::now());
                }
                if let Some(fork @ Trouble::Forked(..)) = &report.trouble {
                    self.others_fork = Some((fork.clone(), Instant::now()));
                }
            }
        }
        if report.has_leader && !conflicts {
            self.others_fork = None;
        }
    }

    fn take_answer(&mut self, node: &Node, address: String, answer: Option<Identity>) {
        let occupant = answer.as_ref().map(|it| Occupant {
            disk: it.disk,
            cluster: it.founding.as_ref().map(|founding| founding.cluster),
            run: it.report.as_ref().map(|report| report.run),
            is_confirmed: it.is_confirmed(),
        });
        self.answers.insert(address, occupant);
        match answer {
            Some(Identity { report: Some(report), .. }) => self.hear(node, &report),
            // Its release makes no reports, so it has nothing against this broker.
            Some(Identity { founding: Some(founding), disk, address, .. })
                if Some(founding.cluster) == node.env.cluster() =>
            {
                self.meet(disk, &address);
                self.vouched = Some(Instant::now());
            }
            _ => {}
        }
    }
}

/// The founders vote until the quorum's log says otherwise.
pub(super) fn voters(node: &Node) -> BTreeSet<DiskId> {
    let voters = node.quorum_status.borrow().voters.clone();
    match &*node.env.data.founding().borrow() {
        Some(founding) if voters.is_empty() => founding.voters().map(|voter| voter.disk).collect(),
        _ => voters,
    }
}

fn votes(node: &Node, disk: DiskId) -> bool {
    voters(node).contains(&disk)
}

/// `None` while the disk is blank.
pub fn report(node: &Node) -> Option<Report> {
    let (cluster, mut state) = (node.env.cluster()?, node.gossip.state.lock());
    state.refresh(node);
    let votes = votes(node, node.env.data.disk_id);
    let (status, is_open) = (node.quorum_status.borrow(), state.stage >= Stage::Open);
    Some(Report {
        cluster,
        broker: node.options.id,
        disk: node.env.data.disk_id,
        address: node.peer_address.clone(),
        run: node.gossip.run,
        is_confirmed: state.stage >= Stage::Confirmed,
        votes,
        has_leader: node.replicas.borrow().is_some() && status.working_leader().is_some(),
        disks: state.table.disks.clone(),
        history: is_open.then(|| state.table.history.clone()),
        retired: node.env.image().retired_disks.iter().copied().take(MAX_DISKS).collect(),
        trouble: state.trouble(node.options.id),
        is_behind: state.is_behind,
    })
}

/// Takes a caller's report, and acts on it before the caller has its answer.
pub fn hear(node: &Node, report: &Report) {
    let mut state = node.gossip.state.lock();
    if state.stage > Stage::Blank {
        state.hear(node, report);
        publish(node, &state);
    }
}

fn publish(node: &Node, state: &State) {
    let is_fit =
        state.stage == Stage::Admitted && state.trouble(node.options.id).is_none() && !state.is_replaced;
    node.raft.serve_until(state.vouched.filter(|_| is_fit).map(|at| at + FRESH_FOR));
    node.gossip.news.send_replace(());
}

pub(super) fn admit(node: &Node) {
    let mut state = node.gossip.state.lock();
    (state.stage, state.waiting_for) = (Stage::Admitted, None);
    publish(node, &state);
}

/// Runs on the control thread.
pub(super) async fn spread(node: Arc<Node>) {
    let mut calls = FuturesUnordered::new();
    // For each address, when its last call ended and what it was told of this disk. `None` during a call.
    let mut asked = BTreeMap::<String, Option<(Instant, _)>>::new();
    let mut last_led = Instant::now();
    loop {
        let (targets, progress) = {
            let mut state = node.gossip.state.lock();
            state.refresh(&node);
            let targets = state.targets(&node);
            state.answers.retain(|address, _| targets.contains(address));
            let reached = state.table.disks.get(&node.env.data.disk_id).and_then(|own| own.reached);
            (targets, (state.stage >= Stage::Open, reached))
        };
        let has_leader =
            node.quorum_status.borrow().working_leader().is_some() && node.replicas.borrow().is_some();
        last_led = if has_leader { Instant::now() } else { last_led };
        let pause = if has_leader || last_led.elapsed() > EAGER_FOR { ASK_EVERY } else { TICK };
        asked.retain(|address, last| last.is_none() || targets.contains(address));
        for address in targets {
            let is_due = |(at, told): (Instant, (bool, Option<EntryId>))| {
                told.0 != progress.0 || at.elapsed() >= if told.1 == progress.1 { pause } else { TICK / 2 }
            };
            if asked.get(&address).is_none_or(|last| last.is_some_and(is_due)) {
                asked.insert(address.clone(), None);
                let (peer, own) = (node.control_peers.client(&address, None), report(&node));
                calls.push(async move {
                    let answer = peer.exchange(own.as_ref().filter(|own| own.is_confirmed)).await.ok();
                    // The name may lead elsewhere by now, while the connection still leads here.
                    let cluster = answer.as_ref().and_then(|it| it.founding.as_ref()).map(|it| it.cluster);
                    if answer.is_some() && cluster != own.map(|own| own.cluster) {
                        peer.reconnect();
                    }
                    (address, progress, answer)
                });
            }
        }
        tokio::select! {
            biased;
            Some((address, told, answer)) = calls.next() => {
                asked.insert(address.clone(), Some((Instant::now(), told)));
                let mut state = node.gossip.state.lock();
                state.take_answer(&node, address, answer);
                publish(&node, &state);
            }
            () = node.gossip.ask_now.notified() => {}
            () = sleep(TICK) => node.gossip.news.send_replace(()),
        }
    }
}

/// A table that could not be stored is only older, which raises no false alarm.
pub(super) async fn keep_stored(node: Arc<Node>) {
    loop {
        if let Err(error) = store(&node).await {
            tracing::debug!(%error, "cannot store what is known of the other brokers");
        }
        sleep(STORE_EVERY).await;
    }
}

pub async fn store(node: &Arc<Node>) -> io::Result<()> {
    let mut stored = node.gossip.stored.lock().await;
    let table = {
        let mut state = node.gossip.state.lock();
        state.refresh(node);
        if state.stage < Stage::Open || state.table == *stored {
            return Ok(());
        }
        state.table.clone()
    };
    let this = node.clone();
    *stored = node.env.host.blocking(move || this.env.data.store_peer_table(&table).map(|()| table)).await?;
    Ok(())
}

//! [`Quorum`]: one member of the raft group, and all that a broker can ask of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use openraft::errors::{
    ChangeMembershipError, ClientWriteError, Fatal, ForwardReason, InitializeError, LinearizableReadError,
    RaftError,
};
use openraft::rt::WatchReceiver;
use openraft::{ChangeMembers, Instant as _, LogIdOptionExt, ReadPolicy};
use tailrace_host::Host;
use tailrace_types::DiskId;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::campaign::Campaign;
use crate::raft::{self, Command, Id, Raft, Runtime, Types};
use crate::rpc::Peers;
use crate::store::{self, LogStore, Snapshots};
use crate::{
    Dialer, MAX_ENTRY_BYTES, Member, Options, QuorumError, Standing, StateMachine, Status, compaction, status,
};

/// The pause before a request that raft turned down for the moment is made again.
const RETRY_AFTER: Duration = Duration::from_millis(5);
/// A member this close to the leader's log closes the gap in a round trip or two.
const CAUGHT_UP_ENTRIES: u64 = 32;

/// A handle on this broker's member of the quorum, which stops when the last handle is dropped.
#[derive(Clone)]
pub struct Quorum(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub raft: Raft,
    pub log: LogStore,
    pub snapshots: Snapshots,
    pub options: Options,
    pub status: watch::Receiver<Status>,
    admission: Arc<Notify>,
    _tasks: JoinSet<()>,
}

impl Quorum {
    /// Loads the snapshot and the entries known to be committed into `machine`, and starts raft on
    /// the calling runtime. After a crash, the last commits arrive only once there is a leader.
    pub async fn open(
        host: Host,
        options: Options,
        machine: Arc<dyn StateMachine>,
        dialer: Arc<dyn Dialer>,
    ) -> Result<Quorum, QuorumError> {
        let config = Arc::new(raft::config(&options)?);
        let sole = options.recover_at.clone().map(|address| Member { disk: options.disk, address });
        let opened = store::open(&host, &options.dir, machine, sole).await;
        let (log, machine) = opened.map_err(|error| QuorumError::Storage(error.to_string()))?;
        let snapshots = machine.snapshots();
        let (publisher, status) = watch::channel(Status::default());
        let peers = Peers::new(options.clone(), dialer, status.clone());
        let starting = Raft::new(Id(options.disk), config, peers, log.clone(), machine);
        let raft = Runtime::scope(host.system.random() as u64, starting).await.map_err(stopped)?;
        let campaign =
            Campaign::new(raft.clone(), log.clone(), host, options.clone()).await.map_err(stopped)?;
        status::publish(&publisher, Status::of(&raft.metrics().borrow_watched()));

        let mut tasks = JoinSet::new();
        tasks.spawn(status::follow(raft.clone(), log.clone(), publisher, options.leader_timeout));
        let admission = Arc::new(Notify::new());
        let awaited = options.awaits_admission.then(|| admission.clone());
        tasks.spawn(async move {
            if let Some(admission) = awaited {
                admission.notified().await;
            }
            campaign.run().await;
        });
        tasks.spawn(compaction::run(raft.clone(), log.clone(), options.snapshot_every_entries).map(drop));
        Ok(Quorum(Arc::new(Inner { raft, log, snapshots, options, status, admission, _tasks: tasks })))
    }

    /// Lets this member stand in elections.
    pub fn admit(&self) {
        self.0.admission.notify_one();
    }

    /// Makes `voters` the first members. Each of them calls this with the same list at every start;
    /// it does nothing once this member has a vote or a log.
    pub async fn bootstrap(&self, voters: Vec<Member>) -> Result<(), QuorumError> {
        let voters: BTreeMap<_, _> =
            voters.into_iter().map(|voter| (Id(voter.disk), voter.address)).collect();
        match self.0.raft.initialize(voters).await {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
            Err(RaftError::APIError(_)) => Err(QuorumError::Invalid(format!(
                "disk {} is not among the founding voters",
                self.0.options.disk
            ))),
            Err(RaftError::Fatal(fatal)) => Err(stopped(fatal)),
        }
    }

    /// Changes only when a field does.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.status.clone()
    }

    /// Whether damage was cut off the log, so that this member may have forgotten votes and entries. It
    /// stays so across restarts, until [`Quorum::clear_cut`].
    pub fn was_cut(&self) -> bool {
        self.0.log.was_cut()
    }

    pub async fn clear_cut(&self, host: &Host) -> std::io::Result<()> {
        self.0.log.clear_cut(host).await
    }

    pub fn standing(&self) -> Standing {
        let members = self.0.raft.metrics().borrow_watched().membership_config.clone();
        let voter_sets = members.membership().get_joint_config().iter();
        Standing {
            last: self.0.log.read(|log| log.last()).map(|id| (id.leader_id.term, id.index)),
            voter_sets: voter_sets.map(|voters| voters.iter().map(|id| id.0).collect()).collect(),
            members: members
                .membership()
                .nodes()
                .map(|(id, at)| Member { disk: id.0, address: at.clone() })
                .collect(),
        }
    }

    /// Commits an entry, and resolves to what [`StateMachine::apply`] returned for it here.
    /// Proposals that overlap may commit in any order.
    pub async fn propose(&self, entry: Vec<u8>) -> Result<bool, QuorumError> {
        if entry.len() > MAX_ENTRY_BYTES {
            return Err(QuorumError::TooLarge(entry.len()));
        }
        let command = Command(Bytes::from(entry));
        self.retry(|| async {
            self.0.log.make_room(command.0.len() as u64).await?;
            let written = write_outcome(self.0.raft.client_write(command.clone()).await)?;
            Ok(written.map(|response| response.data))
        })
        .await
    }

    /// Resolves once a quorum has confirmed, after this call, that this member leads, and every
    /// entry committed before the call is applied.
    pub async fn confirm_leadership(&self) -> Result<(), QuorumError> {
        self.retry(|| async {
            match self.0.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
                Ok(_) => Ok(Some(())),
                Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_))) => Ok(None),
                Err(RaftError::APIError(LinearizableReadError::ForwardToLeader(_))) => {
                    Err(QuorumError::NotLeader)
                }
                Err(RaftError::Fatal(fatal)) => Err(stopped(fatal)),
            }
        })
        .await
    }

    /// Adds a learner without waiting for it to catch up, or changes any member's address.
    pub async fn add_learner(&self, member: Member) -> Result<(), QuorumError> {
        self.change(ChangeMembers::SetNodes([(Id(member.disk), member.address)].into())).await
    }

    /// Makes exactly these members the voters, and the other voters learners. This also completes
    /// a change that an earlier leader left half done. A leader that loses its vote hands over.
    pub async fn set_voters(&self, voters: BTreeSet<DiskId>) -> Result<(), QuorumError> {
        self.change(ChangeMembers::ReplaceAllVoters(voters.iter().copied().map(Id).collect())).await?;
        if !voters.contains(&self.0.options.disk)
            && let Some(&successor) = voters.intersection(&self.caught_up()).next()
        {
            // The change stands either way: raft lets a learner go on leading.
            let _ = self.transfer_leadership(successor).await;
        }
        Ok(())
    }

    /// Forgets a learner. A voter is refused, and a stranger is no error.
    pub async fn remove_learner(&self, disk: DiskId) -> Result<(), QuorumError> {
        self.change(ChangeMembers::RemoveNodes([Id(disk)].into())).await
    }

    /// The members, this one included, that answered lately and hold nearly all of the log.
    /// Empty unless this member leads.
    pub fn caught_up(&self) -> BTreeSet<DiskId> {
        let metrics = self.0.raft.metrics();
        let metrics = metrics.borrow_watched();
        let (Some(progress), Some(heard), Ok(())) =
            (&metrics.replication, &metrics.heartbeat, &metrics.running_state)
        else {
            return BTreeSet::new();
        };
        let is_fit = |id: &Id, matched: &Option<raft::LogId>| {
            let heard = heard.get(id).copied().flatten();
            heard.is_some_and(|at| at.elapsed() < self.0.options.leader_timeout)
                && matched.is_some_and(|matched| matched.leader_id.term == metrics.current_term)
                && matched.next_index() + CAUGHT_UP_ENTRIES > metrics.last_log_index.unwrap_or(0)
        };
        let fit = progress.iter().filter(|(id, matched)| **id == metrics.id || is_fit(id, matched));
        fit.map(|(id, _)| id.0).collect()
    }

    /// Hands over to a voter that is [caught up](Self::caught_up), and resolves once it leads.
    pub async fn transfer_leadership(&self, to: DiskId) -> Result<(), QuorumError> {
        let me = self.0.options.disk;
        if !self.0.raft.is_leader() {
            return Err(QuorumError::NotLeader);
        }
        if to == me {
            return Ok(());
        }
        // Raft takes no writes from here on, so a transfer that cannot work would cost an election.
        if !self.0.raft.voter_ids().any(|id| id.0 == to) || !self.caught_up().contains(&to) {
            return Err(QuorumError::Invalid(format!(
                "disk {to} cannot lead: it is not a voter that is caught up"
            )));
        }
        let term = self.0.raft.metrics().borrow_watched().current_term;
        self.0.raft.trigger().transfer_leader(Id(to)).await.map_err(stopped)?;
        let mut status = self.status();
        let decided = status.wait_for(|status| status.term > term && status.leader.is_some());
        match timeout(self.0.options.commit_timeout, decided).await {
            Ok(Ok(status)) if status.leader == Some(to) => Ok(()),
            _ => Err(QuorumError::Unavailable),
        }
    }

    /// Stops raft and waits until nothing more is written to the folder.
    pub async fn shutdown(&self) {
        // An error means that raft had already stopped, which the status reports.
        let _ = self.0.raft.shutdown().await;
        self.0.snapshots.close().await;
        self.0.log.close().await;
    }

    async fn change(&self, change: ChangeMembers<Id, String>) -> Result<(), QuorumError> {
        self.retry(|| async {
            self.0.log.make_room(0).await?;
            Ok(write_outcome(self.0.raft.change_membership(change.clone(), true).await)?.map(drop))
        })
        .await
    }

    /// Repeats `attempt` while it yields `None`, until the commit timeout.
    async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, QuorumError>
    where
        F: Future<Output = Result<Option<T>, QuorumError>>,
    {
        let attempts = async {
            loop {
                if let Some(value) = attempt().await? {
                    return Ok(value);
                }
                sleep(RETRY_AFTER).await;
            }
        };
        timeout(self.0.options.commit_timeout, attempts).await.unwrap_or(Err(QuorumError::Unavailable))
    }
}

/// `None` if nothing was written and another attempt may succeed.
fn write_outcome<T>(
    result: Result<T, RaftError<Types, ClientWriteError<Types>>>,
) -> Result<Option<T>, QuorumError> {
    let error = match result {
        Ok(value) => return Ok(Some(value)),
        Err(RaftError::Fatal(fatal)) => return Err(stopped(fatal)),
        Err(RaftError::APIError(error)) => error,
    };
    match error {
        ClientWriteError::ForwardToLeader(forward) if forward.reason == ForwardReason::LeaseExpired => {
            Ok(None)
        }
        ClientWriteError::ForwardToLeader(_) => Err(QuorumError::NotLeader),
        // Another member may still hold the entry, and commit it.
        ClientWriteError::LogEntryDiscarded(_) => Err(QuorumError::Unavailable),
        ClientWriteError::PreconditionFailed(_)
        | ClientWriteError::ChangeMembershipError(ChangeMembershipError::InProgress(_)) => Ok(None),
        ClientWriteError::ChangeMembershipError(ChangeMembershipError::LearnerNotFound(missing)) => Err(
            QuorumError::Invalid(format!("disk {} would be a voter without being a member", missing.node_id)),
        ),
        ClientWriteError::ChangeMembershipError(error) => Err(QuorumError::Invalid(error.to_string())),
    }
}

fn stopped(fatal: Fatal<Types>) -> QuorumError {
    match fatal {
        Fatal::Stopped => QuorumError::Stopped,
        fatal => QuorumError::Storage(fatal.to_string()),
    }
}

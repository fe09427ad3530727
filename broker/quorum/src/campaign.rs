//! Decides when this member asks for votes.
//!
//! openraft's own timer has one range for everything: the wait for a silent leader, the wait after
//! a start or a split vote, and the deadline for a vote. A range short enough for quick starts
//! never elects anyone on slow disks. Every attempt here begins with a pre-vote, so an early one
//! disturbs nobody, and raft's safety does not depend on timing.

use std::time::Duration;

use openraft::errors::Fatal;
use openraft::rt::WatchReceiver;
use openraft::{Instant as _, TokioInstant as Instant};
use tailrace_host::Host;
use tokio::time::timeout;

use crate::Options;
use crate::raft::{Id, Raft, Types, Vote};
use crate::store::LogStore;

/// The pause before another election doubles at most this often.
const MAX_DOUBLINGS: u32 = 4;

#[derive(Clone, Copy)]
struct View {
    vote: Vote,
    /// When the vote was cast, or its leader last heard.
    renewed: Instant,
    may_stand: bool,
    is_only_voter: bool,
}

pub struct Campaign {
    raft: Raft,
    log: LogStore,
    host: Host,
    options: Options,
    at_start: View,
}

impl Campaign {
    pub async fn new(raft: Raft, log: LogStore, host: Host, options: Options) -> Result<Self, Fatal<Types>> {
        let at_start = view(&raft).await?;
        Ok(Self { raft, log, host, options, at_start })
    }

    /// Runs until raft stops.
    pub async fn run(self) -> Option<()> {
        let mut changes = self.raft.server_metrics();
        let mut vote = self.at_start.vote;
        let mut undecided_terms = 0;
        let mut jitter = self.jitter();
        // Members that have waited for each other begin at the same moment.
        let mut not_before =
            Instant::now() + if self.at_start.is_only_voter { Duration::ZERO } else { jitter };
        loop {
            drop(changes.borrow_and_update());
            let view = view(&self.raft).await.ok()?;
            if view.vote != vote {
                vote = view.vote;
                undecided_terms = if vote.committed { 0 } else { MAX_DOUBLINGS.min(undecided_terms) + 1 };
                jitter = self.jitter() * (1 << undecided_terms.saturating_sub(1));
            }
            if !view.may_stand {
                changes.changed().await.ok()?;
                continue;
            }
            let due = not_before.max(view.renewed + self.patience(&view, jitter));
            if Instant::now() >= due {
                self.raft.trigger().elect(true).await.ok()?;
                not_before = Instant::now() + self.jitter();
            } else if let Ok(changed) = timeout(due - Instant::now(), changes.changed()).await {
                changed.ok()?;
            }
        }
    }

    /// How long after the vote was renewed this member stands.
    fn patience(&self, view: &View, jitter: Duration) -> Duration {
        // The candidate saves its vote, then the voters do, then the winner saves its victory.
        let election = 3 * self.log.vote_save_time();
        if (view.vote, view.renewed) == (self.at_start.vote, self.at_start.renewed) {
            if view.is_only_voter { Duration::ZERO } else { jitter }
        } else if view.vote.committed {
            self.options.leader_timeout + jitter
        } else if view.vote.leader_id.voted_for == Id(self.options.disk) {
            election + jitter
        } else {
            self.options.leader_timeout.max(election) + jitter
        }
    }

    /// Keeps two voters from standing at once.
    fn jitter(&self) -> Duration {
        let interval = self.options.heartbeat_interval;
        interval / 5 + interval * (self.host.system.random() % 1000) as u32 / 1000
    }
}

async fn view(raft: &Raft) -> Result<View, Fatal<Types>> {
    let me = *raft.node_id();
    raft.with_raft_state(move |state| {
        let members = &state.membership_state;
        // A voter whose removal is not yet committed may hold the only log that can win.
        let is_voter =
            members.effective().voter_ids().chain(members.committed().voter_ids()).any(|id| id == me);
        View {
            vote: *state.vote_ref(),
            renewed: state.vote_last_modified().unwrap_or_else(Instant::now),
            may_stand: is_voter && !state.server_state.is_leader(),
            is_only_voter: members.effective().voter_ids().eq([me]),
        }
    })
    .await
}

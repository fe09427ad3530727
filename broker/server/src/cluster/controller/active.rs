//! Deciding commands and committing them: [`Office`].

use std::sync::Arc;

use tailrace_metadata::{Capacity, Command, Draft, Image, Layout, Outcome, Policy, Refusal, Votes, encoding};
use tailrace_quorum::{Quorum, QuorumError};
use tailrace_rpc::Decided;
use tokio::sync::{mpsc, oneshot};

use super::sessions::Sessions;
use crate::node::Node;

/// Senders wait when it is full.
const MAILBOX_COMMANDS: usize = 1024;
/// No further command joins a commit that has this many commands, or this many records and partitions.
const COMMIT_COMMANDS: usize = 256;
const COMMIT_RECORDS: usize = 5000;

pub struct Office {
    pub(super) node: Arc<Node>,
    pub(super) quorum: Quorum,
    pub(super) sessions: Sessions,
    /// Apart from `chores`, so that no amount of work on topics delays a failover.
    urgent: mpsc::Sender<Letter>,
    chores: mpsc::Sender<Letter>,
}

pub(super) struct Mailboxes {
    urgent: mpsc::Receiver<Letter>,
    chores: mpsc::Receiver<Letter>,
}

struct Letter {
    command: Command,
    /// Dropped if the outcome is unknown.
    answer: Answer,
}

type Answer = oneshot::Sender<Result<Outcome, Refusal>>;
type Decision = (Answer, Result<Outcome, Refusal>);

impl Office {
    pub(super) fn new(node: Arc<Node>, quorum: Quorum) -> (Arc<Office>, Mailboxes) {
        let (urgent, chores) = (mpsc::channel(MAILBOX_COMMANDS), mpsc::channel(MAILBOX_COMMANDS));
        let office =
            Office { node, quorum, sessions: Sessions::default(), urgent: urgent.0, chores: chores.0 };
        (Arc::new(office), Mailboxes { urgent: urgent.1, chores: chores.1 })
    }

    /// `None` if the commands may or may not have been committed.
    pub async fn decide(&self, commands: &[Command]) -> Option<Decided> {
        let mut answers = Vec::with_capacity(commands.len());
        for command in commands.iter().cloned() {
            let (answer, answered) = oneshot::channel();
            let mailbox = if is_chore(&command) { &self.chores } else { &self.urgent };
            mailbox.send(Letter { command, answer }).await.ok()?;
            answers.push(answered);
        }
        let mut results = Vec::with_capacity(answers.len());
        for answered in answers {
            results.push(answered.await.ok()?);
        }
        Some(Decided { results, version: self.node.image().version })
    }

    /// Commands that arrive while one commit is under way share the next.
    pub(super) async fn decide_commands(&self, mut mailboxes: Mailboxes) {
        let mut letters = Vec::new();
        loop {
            mailboxes.collect(&mut letters).await;
            // Placing a large topic takes long enough to delay this thread's heartbeats.
            let (image, policy) = (self.node.image(), self.policy());
            let status = self.quorum.status().borrow().clone();
            let votes = Votes { settled: status.settled_voters, any: status.voters };
            let capacity = Capacity::of(self.node.options.memory_bytes);
            let (commit, decided);
            (commit, decided, letters) =
                self.node.host.blocking(move || draft(&image, policy, votes, capacity, letters)).await;
            let stands = match commit {
                Some(commit) => self.quorum.propose(commit).await,
                // Even a refusal is true only if this image is the latest.
                None => self.quorum.confirm_leadership().await.map(|()| true),
            };
            match stands {
                Ok(true) => decided.into_iter().for_each(|(answer, result)| drop(answer.send(result))),
                Ok(false) | Err(QuorumError::NotLeader | QuorumError::Stopped) => {}
                Err(error) => tracing::warn!(%error, "cannot commit a metadata change"),
            }
        }
    }

    fn policy(&self) -> Policy {
        let settings = self.node.settings();
        let topic = settings.topic(&Default::default());
        let founders =
            self.node.data.founding().borrow().as_ref().map_or(0, |founding| founding.founders.len());
        Policy {
            founders: founders.try_into().unwrap_or(u16::MAX),
            num_partitions: settings.num_partitions,
            default_replication_factor: settings.default_replication_factor,
            min_insync_replicas: topic.min_insync_replicas,
            unclean_leader_election: topic.unclean_leader_election,
        }
    }
}

impl Mailboxes {
    /// Adds what has come, urgent letters first. It waits only if there are none at all.
    async fn collect(&mut self, letters: &mut Vec<Letter>) {
        if letters.is_empty() {
            letters.extend(tokio::select! {
                biased;
                letter = self.urgent.recv() => letter,
                letter = self.chores.recv() => letter,
            });
        }
        for (mailbox, for_chores) in [(&mut self.urgent, false), (&mut self.chores, true)] {
            let held = letters.iter().filter(|letter| is_chore(&letter.command) == for_chores).count();
            letters.extend(std::iter::from_fn(|| mailbox.try_recv().ok()).take(COMMIT_COMMANDS - held));
        }
        letters.sort_by_key(|letter| is_chore(&letter.command));
    }
}

fn is_chore(command: &Command) -> bool {
    use Command::*;
    matches!(command, TakeBack(_) | AutoCreateTopic(_) | SetOwner(..) | SetTenants(_))
        || matches!(
            command,
            CreateTopic(_) | AddPartitions { .. } | DeleteTopic(_) | RetireTopic(_) | Validate(_)
        )
        || matches!(
            command,
            AlterTopicConfigs { .. } | AlterConfigs { .. } | AlterQuotas(..) | Reassign { .. }
        )
}

/// How many partitions deciding a command may have to place, which its records do not show.
fn placements(command: &Command) -> usize {
    match command {
        Command::Validate(inner) => placements(inner),
        Command::AddPartitions { total, .. } => (*total).max(0) as usize,
        Command::CreateTopic(topic) | Command::AutoCreateTopic(topic) => match &topic.layout {
            Layout::Spread { partitions, .. } => partitions.unwrap_or(1).max(0) as usize,
            Layout::Assigned(partitions) => partitions.len(),
        },
        _ => 0,
    }
}

/// Returns the encoded commit, the answers that it makes true, and the letters that did not fit.
fn draft(
    image: &Image,
    policy: Policy,
    votes: Votes,
    capacity: Capacity,
    letters: Vec<Letter>,
) -> (Option<Vec<u8>>, Vec<Decision>, Vec<Letter>) {
    let mut draft = Draft::on(image).with_votes(votes).with_capacity(capacity);
    draft.decide(&Command::SetPolicy(policy)).ok();
    // A sender that has given up may have sent its command elsewhere.
    let mut letters = letters.into_iter().filter(|letter| !letter.answer.is_closed());
    let (mut decided, mut placed) = (Vec::new(), 0);
    while draft.record_count() + placed < COMMIT_RECORDS
        && let Some(Letter { command, answer }) = letters.next()
    {
        placed += placements(&command);
        decided.push((answer, draft.decide(&command)));
    }
    let format = draft.format();
    (draft.into_commit().map(|commit| encoding::encode_as(format, &commit)), decided, letters.collect())
}

#[cfg(test)]
mod tests {
    use tailrace_types::{BrokerEpoch, BrokerId, TopicId};

    use super::*;

    #[tokio::test]
    async fn a_fence_overtakes_a_full_mailbox_of_large_validations() {
        let (urgent, chores) = (mpsc::channel(MAILBOX_COMMANDS), mpsc::channel(MAILBOX_COMMANDS));
        let mut mailboxes = Mailboxes { urgent: urgent.1, chores: chores.1 };
        let mut senders = Vec::new();
        let mut post = |mailbox: &mpsc::Sender<Letter>, command| {
            let (answer, answered) = oneshot::channel();
            senders.push(answered);
            assert!(mailbox.try_send(Letter { command, answer }).is_ok());
        };
        let grow = Command::AddPartitions { topic: TopicId::default(), total: 40_000, assignments: None };
        (0..MAILBOX_COMMANDS).for_each(|_| post(&chores.0, Command::Validate(Box::new(grow.clone()))));
        let mut letters = Vec::new();
        mailboxes.collect(&mut letters).await;
        let (_, decided, mut letters) =
            draft(&Image::default(), Policy::default(), Votes::default(), Capacity::FULL, letters);
        assert_eq!(decided.len(), 1);

        let fence = Command::Fence(BrokerId(0), BrokerEpoch(0));
        post(&urgent.0, fence.clone());
        mailboxes.collect(&mut letters).await;
        assert_eq!(letters[0].command, fence);
    }
}

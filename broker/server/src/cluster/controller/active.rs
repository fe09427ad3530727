//! Deciding commands and committing them: [`ActiveController`].

use std::sync::Arc;

use tailrace_metadata::tiering::BucketPolicy;
use tailrace_metadata::{
    Capacity, Command, Image, Layout, MetadataDelta, Outcome, Policy, Refusal, Votes, encoding,
};
use tailrace_quorum::{Quorum, QuorumError};
use tailrace_rpc::Decided;
use tokio::sync::{mpsc, oneshot};

use super::sessions::Sessions;
use crate::cluster::Node;

/// Senders wait when it is full.
const QUEUED_COMMANDS: usize = 1024;
/// No further command joins a commit that has this many commands, or this many records and partitions.
const COMMIT_COMMANDS: usize = 256;
const COMMIT_RECORDS: usize = 5000;

pub struct ActiveController {
    pub(super) node: Arc<Node>,
    pub(super) quorum: Quorum,
    pub(super) sessions: Sessions,
    /// Apart from `routine`, so that no amount of work on topics delays a failover.
    urgent: mpsc::Sender<ControllerEvent>,
    routine: mpsc::Sender<ControllerEvent>,
}

pub(super) struct EventQueues {
    urgent: mpsc::Receiver<ControllerEvent>,
    routine: mpsc::Receiver<ControllerEvent>,
}

struct ControllerEvent {
    command: Command,
    /// Dropped if the outcome is unknown.
    answer: Answer,
}

type Answer = oneshot::Sender<Result<Outcome, Refusal>>;
type Decision = (Answer, Result<Outcome, Refusal>);

impl ActiveController {
    pub(super) fn new(node: Arc<Node>, quorum: Quorum) -> (Arc<ActiveController>, EventQueues) {
        let (urgent, routine) = (mpsc::channel(QUEUED_COMMANDS), mpsc::channel(QUEUED_COMMANDS));
        let active = ActiveController {
            node,
            quorum,
            sessions: Sessions::default(),
            urgent: urgent.0,
            routine: routine.0,
        };
        (Arc::new(active), EventQueues { urgent: urgent.1, routine: routine.1 })
    }

    /// `None` if the commands may or may not have been committed.
    pub async fn decide(&self, commands: &[Command]) -> Option<Decided> {
        let mut answers = Vec::with_capacity(commands.len());
        for command in commands.iter().cloned() {
            let (answer, answered) = oneshot::channel();
            let queue = if is_routine(&command) { &self.routine } else { &self.urgent };
            queue.send(ControllerEvent { command, answer }).await.ok()?;
            answers.push(answered);
        }
        let mut results = Vec::with_capacity(answers.len());
        for answered in answers {
            results.push(answered.await.ok()?);
        }
        Some(Decided { results, version: self.node.env.image().version })
    }

    /// Commands that arrive while one commit is under way share the next.
    pub(super) async fn decide_commands(&self, mut queues: EventQueues) {
        let mut events = Vec::new();
        loop {
            queues.collect(&mut events).await;
            // Placing a large topic takes long enough to delay this thread's heartbeats.
            let (image, policy) = (self.node.env.image(), self.policy());
            let status = self.quorum.status().borrow().clone();
            let votes = Votes { settled: status.settled_voters, any: status.voters };
            let capacity = Capacity::of(self.node.options.memory_bytes);
            let (commit, decided);
            (commit, decided, events) = self
                .node
                .env
                .host
                .blocking(move || decide_events(&image, policy, votes, capacity, events))
                .await;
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
        let settings = self.node.env.settings();
        let topic = settings.topic(&Default::default());
        let founding = self.node.env.data.founding().borrow().clone();
        let founders = founding.as_ref().map_or(0, |founding| founding.founders.len());
        let bucket = BucketPolicy {
            retention_ms: topic.retention_ms.unwrap_or(-1),
            retention_bytes: topic.retention_bytes.map_or(-1, |bytes| bytes as i64),
        };
        Policy {
            founders: founders.try_into().unwrap_or(u16::MAX),
            num_partitions: settings.num_partitions,
            default_replication_factor: settings.default_replication_factor,
            min_insync_replicas: topic.min_insync_replicas,
            unclean_leader_election: topic.unclean_leader_election,
            bucket: settings.remote.url.is_some().then_some(bucket),
            restore: founding.and_then(|founding| founding.restore),
        }
    }
}

impl EventQueues {
    /// Adds what has come, urgent events first. It waits only if there are none at all.
    async fn collect(&mut self, events: &mut Vec<ControllerEvent>) {
        if events.is_empty() {
            events.extend(tokio::select! {
                biased;
                event = self.urgent.recv() => event,
                event = self.routine.recv() => event,
            });
        }
        for (queue, for_routine) in [(&mut self.urgent, false), (&mut self.routine, true)] {
            let held = events.iter().filter(|event| is_routine(&event.command) == for_routine).count();
            events.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(COMMIT_COMMANDS - held));
        }
        events.sort_by_key(|event| is_routine(&event.command));
    }
}

fn is_routine(command: &Command) -> bool {
    use Command::*;
    matches!(command, TakeBack(_) | AutoCreateTopic(_) | SetOwner(..) | SetTenants(_))
        || matches!(command, Restore(_) | RestoreTopic(..))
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
        Command::RestoreTopic(topic, ..) => topic.partitions.max(0) as usize,
        Command::AddPartitions { total, .. } => (*total).max(0) as usize,
        Command::CreateTopic(topic) | Command::AutoCreateTopic(topic) => match &topic.layout {
            Layout::Spread { partitions, .. } => partitions.unwrap_or(1).max(0) as usize,
            Layout::Assigned(partitions) => partitions.len(),
        },
        _ => 0,
    }
}

/// Returns the encoded commit, the answers that it makes true, and the events that did not fit.
fn decide_events(
    image: &Image,
    policy: Policy,
    votes: Votes,
    capacity: Capacity,
    events: Vec<ControllerEvent>,
) -> (Option<Vec<u8>>, Vec<Decision>, Vec<ControllerEvent>) {
    let mut delta = MetadataDelta::on(image).with_votes(votes).with_capacity(capacity);
    delta.decide(&Command::SetPolicy(policy)).ok();
    // A sender that has given up may have sent its command elsewhere.
    let mut events = events.into_iter().filter(|event| !event.answer.is_closed());
    let (mut decided, mut placed) = (Vec::new(), 0);
    while delta.record_count() + placed < COMMIT_RECORDS
        && let Some(ControllerEvent { command, answer }) = events.next()
    {
        placed += placements(&command);
        decided.push((answer, delta.decide(&command)));
    }
    let format = delta.format();
    (delta.into_commit().map(|commit| encoding::encode_as(format, &commit)), decided, events.collect())
}

#[cfg(test)]
mod tests {
    use tailrace_types::{BrokerEpoch, BrokerId, TopicId};

    use super::*;

    #[tokio::test]
    async fn a_fence_overtakes_a_full_mailbox_of_large_validations() {
        let (urgent, routine) = (mpsc::channel(QUEUED_COMMANDS), mpsc::channel(QUEUED_COMMANDS));
        let mut queues = EventQueues { urgent: urgent.1, routine: routine.1 };
        let mut senders = Vec::new();
        let mut post = |queue: &mpsc::Sender<ControllerEvent>, command| {
            let (answer, answered) = oneshot::channel();
            senders.push(answered);
            assert!(queue.try_send(ControllerEvent { command, answer }).is_ok());
        };
        let grow = Command::AddPartitions { topic: TopicId::default(), total: 40_000, assignments: None };
        (0..QUEUED_COMMANDS).for_each(|_| post(&routine.0, Command::Validate(Box::new(grow.clone()))));
        let mut events = Vec::new();
        queues.collect(&mut events).await;
        let (_, decided, mut events) =
            decide_events(&Image::default(), Policy::default(), Votes::default(), Capacity::FULL, events);
        assert_eq!(decided.len(), 1);

        let fence = Command::Fence(BrokerId(0), BrokerEpoch(0));
        post(&urgent.0, fence.clone());
        queues.collect(&mut events).await;
        assert_eq!(events[0].command, fence);
    }
}

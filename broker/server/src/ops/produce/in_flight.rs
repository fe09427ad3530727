//! One write, from its first append to its commits: [`InFlight`].

use std::cell::Cell;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, RequestTimedOut, UnknownTopicOrPartition};
use tailrace_coordinator::transaction::Producer;
use tailrace_log::batch::sender_of;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Write;
use tailrace_partition::{ApiError, AppendInfo, AppendOptions, Commit, VerificationGuard, refuse};
use tailrace_types::PartitionId;
use tailrace_wire::lossy;
use tailrace_wire::produce::Part;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::appender::{Appender, Recompressed, Rejection, Stored, Unstored};
use super::recompression::Recompression;
use super::{Appended, ProduceRequest, Produced};
use crate::ops::Ops;
use crate::ops::authorizer::Checked;
use crate::ops::connection::{Client, Connection};
use crate::services::Origin;
use crate::services::timers::Scheduled;
use crate::services::transactions::verification::Verification;

pub struct InFlight {
    request: ProduceRequest,
    /// How long the client must wait after its answer.
    pub pause: Duration,
    /// Decided once, however many of a transaction's batches the request has.
    may_transact: Checked,
    /// In the order of their places.
    openings: Vec<Opening>,
    stage: Stage,
    decompressed: Cell<usize>,
    commits: Commits,
}

enum Stage {
    /// It waits for the coordinator, or for its turn.
    Unbegun,
    Recompressing(Box<Recompression>),
    Appended,
}

/// A part that would open a transaction in its partition, and that the ACLs allow.
struct Opening {
    place: usize,
    partition: PartitionId,
    producer: Producer,
    guard: Result<VerificationGuard, ResponseError>,
}

/// What is left of a write once all is appended. It keeps nothing of the request.
pub struct Commits {
    /// One for each part that has been dealt with.
    parts: Vec<Produced>,
    awaited: Vec<(usize, Commit)>,
    scheduled: Vec<(usize, Scheduled)>,
    deadline: Option<Instant>,
    /// Kept until the answer, since the connection counts the request for that long.
    place_in_line: Option<OwnedSemaphorePermit>,
}

impl InFlight {
    pub(super) fn begin(ops: &Ops, client: Client, request: ProduceRequest, pause: Duration) -> InFlight {
        let (may_transact, openings) = match &request.transactional_id {
            Some(id) if request.parts.iter().any(is_transactional) => {
                let checked = ops.authorizer(client.principal).on_transaction(Write, &lossy(id));
                (checked, checked.map(|()| openings(ops, client, &request)).unwrap_or_default())
            }
            _ => (Ok(()), Vec::new()),
        };
        let commits = Commits {
            parts: Vec::with_capacity(request.parts.len()),
            awaited: Vec::new(),
            scheduled: Vec::new(),
            deadline: None,
            place_in_line: None,
        };
        let mut write = InFlight {
            request,
            pause,
            may_transact,
            openings,
            stage: Stage::Unbegun,
            decompressed: Cell::new(0),
            commits,
        };
        if write.openings.is_empty() && pause.is_zero() {
            write.stage = write.append(ops, client, None);
        }
        write
    }

    /// Until then, the connection must start no other request.
    pub fn is_appended(&self) -> bool {
        matches!(self.stage, Stage::Appended)
    }

    pub async fn append_rest(&mut self, ops: &Ops, client: Client<'_>) {
        if let Stage::Unbegun = self.stage {
            verify(ops, &self.request, &mut self.openings).await;
            self.stage = self.append(ops, client, None);
        }
        // A service has few writes under way, and clients' must not hold those up.
        let must_line_up = !self.is_appended() && self.request.origin == Origin::Client;
        self.commits.place_in_line =
            must_line_up.then(|| ops.recompressions.line_up(self.request.bytes)).flatten();
        while let Stage::Recompressing(recompression) = std::mem::replace(&mut self.stage, Stage::Appended) {
            let recompressed = match must_line_up && self.commits.place_in_line.is_none() {
                true => Recompressed::LineIsFull,
                false => Recompressed::Done(ops.recompressions.run(&ops.broker.env, *recompression).await),
            };
            self.stage = self.append(ops, client, Some(recompressed));
        }
    }

    /// Call it once all is appended.
    pub fn into_commits(self) -> Commits {
        let waits = !self.commits.awaited.is_empty() || !self.commits.scheduled.is_empty();
        let deadline = waits.then(|| Instant::now() + self.request.timeout);
        Commits { deadline, ..self.commits }
    }

    /// Appends the parts in order, until one needs recompressing. Call it again with the result.
    fn append(&mut self, ops: &Ops, client: Client, mut recompressed: Option<Recompressed>) -> Stage {
        let InFlight { request, may_transact, openings, decompressed, commits, .. } = self;
        let (acls, metadata) = (ops.authorizer(client.principal), ops.broker.brief_metadata());
        let (env, timers, connection) = (&*ops.broker.env, &ops.services.timers, client.connection);
        let appender =
            Appender { env, timers, connection, request, metadata: &metadata, now: env.now(), decompressed };
        for (place, part) in request.parts.iter().enumerate().skip(commits.parts.len()) {
            let opening = openings.binary_search_by_key(&place, |it| it.place).ok().map(|at| &openings[at]);
            let checked = match may_transact {
                Err(_) if is_transactional(part) => *may_transact,
                _ if opening.is_some() => Ok(()),
                _ => acls.on_topic_in(Write, &metadata.image, &part.topic),
            };
            let (options, recompressed) = (options(request, part, opening), recompressed.take());
            let result = match checked
                .map_err(Unstored::from)
                .and_then(|()| appender.append_in_order(part, options, recompressed))
            {
                Ok(Stored { info: AppendInfo { base, append_time, log_start, commit, .. }, scheduled }) => {
                    commits.scheduled.extend(scheduled.map(|scheduled| (place, scheduled)));
                    commits.awaited.extend(commit.map(|commit| (place, commit)));
                    Ok(Appended { base, append_time, log_start })
                }
                Err(Unstored::Rejected(rejection)) => Err(rejection),
                Err(Unstored::Awaits(recompression)) => return Stage::Recompressing(recompression),
            };
            commits.parts.push(Produced { topic: part.topic.clone(), index: part.index, result });
        }
        Stage::Appended
    }
}

impl Commits {
    /// One for each part, in the request's order.
    pub async fn wait(mut self, connection: &Connection) -> Vec<Produced> {
        let Some(deadline) = self.deadline else { return self.parts };
        let fail = |part: &mut Produced, error: ResponseError| {
            let log_start = part.result.as_ref().ok().map(|it| it.log_start);
            part.result = Err(Rejection { log_start, ..error.into() });
        };
        for (at, commit) in self.awaited {
            let outcome = connection.alarm.before(deadline, commit).await;
            outcome.unwrap_or(Err(RequestTimedOut)).unwrap_or_else(|error| fail(&mut self.parts[at], error));
        }
        for (at, scheduled) in self.scheduled {
            if self.parts[at].result.is_ok() {
                match connection.alarm.before(deadline, scheduled).await {
                    Some(Ok(())) => {}
                    Some(Err(_)) => fail(&mut self.parts[at], UnknownTopicOrPartition),
                    None => fail(&mut self.parts[at], RequestTimedOut),
                }
            }
        }
        self.parts
    }
}

fn is_transactional(part: &Part) -> bool {
    sender_of(&part.records).is_some_and(|sender| sender.transactional)
}

fn openings(ops: &Ops, client: Client, request: &ProduceRequest) -> Vec<Opening> {
    let (acls, metadata) = (ops.authorizer(client.principal), ops.broker.brief_metadata());
    let opening = |(place, part): (usize, &Part)| {
        let sender = sender_of(&part.records).filter(|sender| sender.transactional)?;
        let led = metadata
            .led(&part.topic, part.index)
            .ok()
            .filter(|led| led.topic.kind().check_writable().is_ok())?;
        let guard = Ok(led.replica.begin_verification(sender, request.adds_partitions)?);
        let producer = Producer { id: sender.producer, epoch: sender.epoch };
        // `append` reports a denial.
        acls.may(Write, Kind::Topic, &led.topic.name).then_some(Opening {
            place,
            partition: led.replica.id,
            producer,
            guard,
        })
    };
    request.parts.iter().enumerate().filter_map(opening).collect()
}

async fn verify(ops: &Ops, request: &ProduceRequest, openings: &mut [Opening]) {
    let Some(producer) = openings.first().map(|opening| opening.producer) else { return };
    let transactional_id = &lossy(request.transactional_id.as_deref().unwrap_or_default());
    let question = Verification { transactional_id, producer, add: request.adds_partitions };
    let partitions: Vec<_> = openings.iter().map(|opening| opening.partition).collect();
    for (opening, outcome) in
        openings.iter_mut().zip(question.ask(&ops.services.transactions, &partitions).await)
    {
        opening.guard = match opening.producer == producer {
            true => outcome.and(opening.guard),
            false => Err(ResponseError::InvalidProducerIdMapping),
        };
    }
}

fn options(
    request: &ProduceRequest,
    part: &Part,
    opening: Option<&Opening>,
) -> Result<AppendOptions, ApiError> {
    let acks = request.acks.clone()?;
    if request.transactional_id.is_none() && is_transactional(part) {
        return refuse(
            ResponseError::TransactionalIdAuthorizationFailed,
            "a transaction's batch needs its transactional id",
        );
    }
    match opening.map(|opening| opening.guard).transpose() {
        Ok(verification) => Ok(AppendOptions { acks, verification, ..AppendOptions::default() }),
        Err(error) => {
            refuse(error, "the coordinator has not confirmed that the partition is part of the transaction")
        }
    }
}

//! Produce (key 0). Version 7 allows zstd, 10 adds leader hints, 12 adds partitions to a
//! transaction by itself (KIP-890), and 13 names topics by id.
//!
//! The appends happen as the request arrives, so a connection's next request need not wait for
//! this one's followers. Only a transaction's first batch waits, for its coordinator's word.

mod appender;
pub mod turned_away;

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use appender::{Appender, Rejection};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_coordinator::transaction::Producer;
use tailrace_log::batch::sender_of;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Write;
use tailrace_metadata::quotas::Flow;
use tailrace_types::{Offset, PartitionId, Timestamp};
use tailrace_wire::WireError;
use tailrace_wire::produce::{self, Outcome, Part, Request};

use crate::api::checks::Checked;
use crate::api::{Call, Pending, Reply, Sent, deadline_after};
use crate::coordinator::enrolment::Enrolment;
use crate::metrics::Slowdown;
use crate::refused::{Refused, refuse};
use crate::replica::{Acks, Commit, Led, Proof, Terms, View};

pub const VERSIONS: RangeInclusive<i16> = 3..=13;

const FIRST_ABORTABLE: i16 = 11;
const FIRST_THAT_ADDS: i16 = 12;

/// A part that would open a transaction in its partition, and that the ACLs allow.
struct Opening {
    place: usize,
    partition: PartitionId,
    producer: Producer,
    proof: Result<Proof, ResponseError>,
}

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    let request = produce::decode(body, call.version)?;
    let mut openings = openings(&call, &request);
    let pause = charge(&call, &request);
    if openings.is_empty() && pause.is_zero() {
        return Ok(Pending::pipelined(request.parts.len(), append(call, request, openings, pause)));
    }
    let pending = Pending::in_turn(async move {
        if !openings.is_empty() {
            enrol(&call, &request, &mut openings).await;
        }
        append(call, request, openings, pause).await
    });
    Ok(Pending { is_slowed: !pause.is_zero(), ..pending })
}

/// The longest pause that the client's quota or a topic's backpressure calls for.
fn charge(call: &Call, request: &Request) -> Duration {
    let (broker, mut pause) = (call.broker(), Duration::ZERO);
    let (throttles, metrics) = (&broker.throttles, &broker.node.metrics);
    if !throttles.backpressure.is_idle() {
        let view = broker.brief_view();
        let led = request
            .parts
            .iter()
            .filter_map(|part| Some((view.led(&part.topic, part.index).ok()?.topic, part)));
        pause = led
            .filter(|(topic, _)| call.may(Write, Kind::Topic, &topic.name))
            .map(|(topic, part)| throttles.backpressure.charge(topic.id, part.records.len()))
            .max()
            .unwrap_or_default();
        metrics.slowed(Slowdown::Backpressure, pause);
    }
    if let Some(quota) = call.quota(Flow::Produce) {
        let by_quota =
            throttles.quotas.charge(&quota, request.parts.iter().map(|part| part.records.len()).sum());
        metrics.slowed(Slowdown::ProduceQuota, by_quota);
        pause = pause.max(by_quota);
    }
    pause
}

fn check(call: &Call, view: &View, request: &Request, part: &Part) -> Checked {
    if let Some(id) = &request.transactional_id
        && sender_of(&part.records).is_some_and(|sender| sender.transactional)
    {
        call.on_transaction(Write, &String::from_utf8_lossy(id))?;
    }
    call.on_topic_in(Write, &view.image, &part.topic)
}

fn openings(call: &Call, request: &Request) -> Vec<Opening> {
    let Some(transactional_id) = &request.transactional_id else { return Vec::new() };
    let view = call.broker().brief_view();
    let opening = |(place, part): (usize, &Part)| {
        let sender = sender_of(&part.records).filter(|sender| sender.transactional)?;
        let Led { topic, replica, .. } =
            view.led(&part.topic, part.index).ok().filter(|led| !led.topic.is_internal())?;
        let proof = Ok(replica.begin_proof(sender, call.version >= FIRST_THAT_ADDS)?);
        // `append` reports a denial.
        let is_allowed = call.may(Write, Kind::TransactionalId, &String::from_utf8_lossy(transactional_id))
            && call.may(Write, Kind::Topic, &topic.name);
        is_allowed.then_some(Opening {
            place,
            partition: replica.id,
            producer: Producer { id: sender.producer, epoch: sender.epoch },
            proof,
        })
    };
    request.parts.iter().enumerate().filter_map(opening).collect()
}

async fn enrol(call: &Call, request: &Request, openings: &mut [Opening]) {
    let transactional_id = &String::from_utf8_lossy(request.transactional_id.as_deref().unwrap_or_default());
    let enrolment =
        Enrolment { transactional_id, producer: openings[0].producer, add: call.version >= FIRST_THAT_ADDS };
    let partitions: Vec<_> = openings.iter().map(|opening| opening.partition).collect();
    for (opening, outcome) in openings.iter_mut().zip(enrolment.ask(call.broker(), &partitions).await) {
        opening.proof = match outcome {
            _ if opening.producer != enrolment.producer => Err(ResponseError::InvalidProducerIdMapping),
            Err(ResponseError::TransactionAbortable) if call.version < FIRST_ABORTABLE => {
                Err(ResponseError::InvalidTxnState)
            }
            outcome => outcome.and(opening.proof),
        };
    }
}

fn terms(request: &Request, part: &Part, opening: Option<Opening>) -> Result<Terms, Refused> {
    let acks = match request.acks {
        0 | 1 => Acks::Leader,
        -1 => Acks::All,
        _ => return refuse(ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or -1"),
    };
    if request.transactional_id.is_none()
        && sender_of(&part.records).is_some_and(|sender| sender.transactional)
    {
        return refuse(
            ResponseError::TransactionalIdAuthorizationFailed,
            "a transaction's batch needs its transactional id",
        );
    }
    match opening.map(|opening| opening.proof).transpose() {
        Ok(proof) => Ok(Terms { acks, proof, ..Terms::default() }),
        Err(error) => {
            refuse(error, "the coordinator has not confirmed that the partition is part of the transaction")
        }
    }
}

/// Appends at once. The wait that it returns keeps nothing of the request's frame.
fn append(
    call: Call,
    request: Request,
    openings: Vec<Opening>,
    pause: Duration,
) -> impl Future<Output = Reply> {
    let view = call.broker().brief_view();
    let (appender, mut openings) = (Appender::new(&call, &view), openings.into_iter().peekable());
    let mut outcomes = Vec::with_capacity(request.parts.len());
    let mut commits: Vec<(usize, Commit)> = Vec::new();
    for (place, part) in request.parts.iter().enumerate() {
        let opening = openings.next_if(|opening| opening.place == place);
        let checked = if opening.is_some() { Ok(()) } else { check(&call, &view, &request, part) };
        let terms = terms(&request, part, opening);
        let mut outcome = Outcome {
            topic: part.topic.clone(),
            index: part.index,
            error: 0,
            message: None,
            bad_record: None,
            base_offset: -1,
            append_time: -1,
            log_start: -1,
            leader: None,
        };
        match checked.map_err(Rejection::from).and_then(|()| appender.append_in_order(part, terms)) {
            Ok(written) => {
                outcome.base_offset = written.base.0;
                outcome.append_time = Timestamp::to_wire(written.append_time);
                outcome.log_start = written.log_start.0;
                commits.extend(written.commit.map(|commit| (place, commit)));
            }
            Err(Rejection { refused, record, log_start }) => {
                (outcome.bad_record, outcome.log_start) = (record, Offset::to_wire(log_start));
                fail(&call, &mut outcome, refused.error, Some(refused.message));
            }
        }
        outcomes.push(outcome);
    }
    let call = Call { client_id: Bytes::new(), ..call };
    let (acks, deadline) = (request.acks, (!commits.is_empty()).then(|| deadline_after(request.timeout_ms)));
    async move {
        if let Some(deadline) = deadline {
            for (at, commit) in commits {
                let committed = call.session.alarm.before(deadline, commit).await;
                if let Err(error) = committed.unwrap_or(Err(ResponseError::RequestTimedOut)) {
                    fail(&call, &mut outcomes[at], error, None);
                }
            }
        }
        Box::new(move |out: &mut _| match outcomes.iter().find(|outcome| outcome.error != 0) {
            // With no reply to carry the error, only a closed connection makes the client look again.
            Some(failed) if acks == 0 => {
                Err(io::Error::other(format!("an acks=0 write failed with error {}", failed.error)))
            }
            None if acks == 0 => Ok(Sent { error: 0, pause }),
            failed => {
                produce::encode(out, call.correlation_id, call.version, pause.as_millis() as i32, &outcomes);
                Ok(Sent { error: failed.map_or(0, |failed| failed.error), pause })
            }
        }) as Reply
    }
}

fn fail(call: &Call, outcome: &mut Outcome, error: ResponseError, message: Option<String>) {
    (outcome.base_offset, outcome.append_time) = (-1, -1);
    (outcome.error, outcome.message) = (error.code(), message.filter(|message| !message.is_empty()));
    if error == ResponseError::NotLeaderOrFollower {
        let image = call.broker().node.image();
        let id = View::topic_in(&image, &outcome.topic)
            .ok()
            .map(|topic| PartitionId { topic: topic.id, index: outcome.index });
        outcome.leader =
            id.and_then(|id| call.leader_hint(&image, id)).filter(|hint| hint.id != call.broker().id);
    }
}

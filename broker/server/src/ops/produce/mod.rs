//! Produce (key 0). Version 7 allows zstd, 10 adds leader hints, 12 adds partitions to a
//! transaction by itself (KIP-890), and 13 names topics by id.
//!
//! The appends happen as the request arrives, so a connection's next request need not wait for
//! this one's followers. It waits only behind a transaction's first batch, which needs its
//! coordinator's word, and behind a batch that is recompressed.

mod appender;
pub mod turned_away;
mod writing;

use std::ops::RangeInclusive;
use std::time::Duration;

use appender::Recompressed;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_coordinator::transaction::Producer;
use tailrace_log::batch::sender_of;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Write;
use tailrace_metadata::quotas::Flow;
use tailrace_types::PartitionId;
use tailrace_wire::produce::{self, Part, Request};
use tailrace_wire::{WireError, lossy};
use writing::Writing;

use crate::api::checks::Checked;
use crate::api::{Call, Pending};
use crate::coordinator::enrolment::Enrolment;
use crate::metrics::Slowdown;
use crate::replica::{Led, Proof};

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
    let (bytes, request) = (body.len(), produce::decode(body, call.version)?);
    let may_transact = may_transact(&call, &request);
    let openings = if may_transact.is_ok() { openings(&call, &request) } else { Vec::new() };
    let pause = charge(&call, &request);
    let (partitions, is_unanswered) = (request.parts.len(), request.acks == 0);
    let mut writing = Writing::new(call, request, may_transact, openings);
    let mut awaited = None;
    if writing.openings.is_empty() && pause.is_zero() {
        awaited = writing.append(None);
        if awaited.is_none() {
            return Ok(Pending::pipelined(partitions, writing.reply(pause)));
        }
    }
    let pending = Pending::in_turn(async move {
        if !writing.openings.is_empty() {
            enrol(&writing.call, &writing.request, &mut writing.openings).await;
        }
        awaited = awaited.or_else(|| writing.append(None));
        // Kept until the reply, since the connection counts the request for that long.
        let place = awaited.as_ref().and_then(|_| writing.call.broker().node.limits.line_up(bytes));
        while let Some(recompression) = awaited {
            let recompressed = match place {
                Some(_) => Recompressed::Done(recompression.run(&writing.call.broker().node).await),
                None => Recompressed::LineIsFull,
            };
            awaited = writing.append(Some(recompressed));
        }
        writing.reply(pause).await
    });
    Ok(Pending { is_slowed: !pause.is_zero(), outlasts_client: is_unanswered, ..pending })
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

/// Decided once, however many of a transaction's batches the request has.
fn may_transact(call: &Call, request: &Request) -> Checked {
    match &request.transactional_id {
        Some(id) if request.parts.iter().any(is_transactional) => call.on_transaction(Write, &lossy(id)),
        _ => Ok(()),
    }
}

fn is_transactional(part: &Part) -> bool {
    sender_of(&part.records).is_some_and(|sender| sender.transactional)
}

fn openings(call: &Call, request: &Request) -> Vec<Opening> {
    if request.transactional_id.is_none() {
        return Vec::new();
    }
    let view = call.broker().brief_view();
    let opening = |(place, part): (usize, &Part)| {
        let sender = sender_of(&part.records).filter(|sender| sender.transactional)?;
        let Led { topic, replica, .. } =
            view.led(&part.topic, part.index).ok().filter(|led| !led.topic.kind().is_internal())?;
        let proof = Ok(replica.begin_proof(sender, call.version >= FIRST_THAT_ADDS)?);
        // `append` reports a denial.
        call.may(Write, Kind::Topic, &topic.name).then_some(Opening {
            place,
            partition: replica.id,
            producer: Producer { id: sender.producer, epoch: sender.epoch },
            proof,
        })
    };
    request.parts.iter().enumerate().filter_map(opening).collect()
}

async fn enrol(call: &Call, request: &Request, openings: &mut [Opening]) {
    let transactional_id = &lossy(request.transactional_id.as_deref().unwrap_or_default());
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

//! An idempotent `acks=all` producer with up to five batches in flight.
//!
//! Any answer that a stock client would not simply retry makes it take a new epoch, and fails the run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use tailrace_client::Connection;
use tailrace_rig::{Acks, Batch, Producer, check, produce_request};

use super::connection::REQUEST_TIMEOUT;
use super::{PLAIN, Place, Stage};
use crate::history::{Era, History};
use crate::machine::wall_clock_ms;

const VERSION: i16 = 12;
const EIGHT_DAYS_MS: i64 = 8 * 86_400_000;

struct Unacknowledged {
    values: Vec<String>,
    request: ProduceRequest,
    made: Duration,
}

pub async fn run(stage: Arc<Stage>, name: String, place: Place) {
    let (mut epoch, mut connection, mut era) = (0, None, Era::default());
    // Some producers copy old records, which retention must leave for a while all the same.
    let age_ms = if stage.rng.lock().bool() { EIGHT_DAYS_MS } else { 0 };
    while !stage.is_stopping() {
        // A producer's first batches are a case of their own, so each lives for only a while.
        let producer = stage.insist(async || new_producer(&stage).await).await;
        let bursts = stage.rng.lock().u32(1..60);
        let mut sequence = 0;
        for _ in 0..bursts {
            let mut burst = new_burst(&stage, place, producer, &mut sequence, age_ms);
            let mut sent_under = None;
            let deliver = async || {
                let mut leader = match connection.take() {
                    Some(open) => open,
                    None => stage.leader(place, &mut epoch).await?,
                };
                // Like librdkafka, it may get the later batches to a new leader ahead of the first.
                if sent_under.replace(epoch).is_some_and(|before| before != epoch) && stage.rng.lock().bool()
                {
                    overtake(&stage, &mut leader, place, &burst[1..], era).await?;
                }
                let is_known = send(&stage, &mut leader, place, &mut burst, &mut era).await?;
                connection = is_known.then_some(leader);
                Ok(is_known)
            };
            if !stage.insist(deliver).await || stage.is_stopping() {
                break;
            }
            stage.history.lock().progressed(&name);
            stage.pause(300).await;
        }
    }
}

pub async fn new_producer(stage: &Stage) -> Result<Producer> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let reply = stage.any_broker().await?.call(4, &request).await?;
    check(reply.error_code)?;
    Ok(Producer { id: reply.producer_id.0, epoch: reply.producer_epoch })
}

fn new_burst(
    stage: &Stage,
    place: Place,
    producer: Producer,
    sequence: &mut i32,
    age_ms: i64,
) -> Vec<Unacknowledged> {
    let mut rng = stage.rng.lock();
    let batches = rng.u8(1..=5);
    let batch = |_| {
        let numbers = *sequence..*sequence + rng.i32(1..4);
        // Long enough, some of them, to be torn between sectors.
        let values: Vec<_> = numbers
            .clone()
            .map(|n| format!("{}#{n:06}{}", producer.id, " ".repeat(rng.usize(..400))))
            .collect();
        let batch = Batch::timed(values.iter().map(|value| (wall_clock_ms() - age_ms, value)))
            .sequenced(producer, numbers.start);
        // The leader unpacks these, and may lose its place meanwhile.
        let batch =
            if place.topic == PLAIN && rng.u8(..4) == 0 { batch.gzipped(u16::MAX, &[]) } else { batch };
        *sequence = numbers.end;
        let request = produce_request(place.topic, place.index, Acks::All, &batch);
        let request = request.with_timeout_ms(REQUEST_TIMEOUT.as_millis() as i32 - 500);
        Unacknowledged { values, request, made: turmoil::sim_elapsed().unwrap_or_default() }
    };
    (0..batches).map(batch).collect()
}

/// Sends batches out of turn. They stay in their burst, so any that are stored are later repeated.
async fn overtake(
    stage: &Stage,
    leader: &mut Connection,
    place: Place,
    batches: &[Unacknowledged],
    era: Era,
) -> Result<()> {
    for batch in batches {
        leader.send(VERSION, &batch.request).await?;
        stage.history.lock().count("batches sent out of turn");
    }
    for batch in batches {
        let outcome = receive(leader).await?;
        check_retriable(&mut stage.history.lock(), place, era, batch, outcome.error_code);
    }
    Ok(())
}

async fn receive(leader: &mut Connection) -> Result<PartitionProduceResponse> {
    let mut reply = leader.receive::<ProduceRequest>(VERSION).await?;
    reply.responses.pop().and_then(|mut topic| topic.partition_responses.pop()).context("no outcome")
}

fn check_retriable(history: &mut History, place: Place, era: Era, batch: &Unacknowledged, code: i16) {
    let Some(error) = ResponseError::try_from_code(code).filter(|error| !error.is_retriable()) else {
        return;
    };
    let why = format!("{error} for {} makes a client take a new epoch", batch.values[0].trim_end());
    match error {
        ResponseError::OutOfOrderSequenceNumber => history.lost(place, era, why),
        _ => history.violated(format!("{place}: {why}")),
    }
}

/// Leaves in `burst` what must be sent again. Returns `false` if the leader has lost this
/// producer's earlier batches, so that it cannot go on.
async fn send(
    stage: &Stage,
    leader: &mut Connection,
    place: Place,
    burst: &mut Vec<Unacknowledged>,
    last_acknowledged: &mut Era,
) -> Result<bool> {
    for batch in burst.iter() {
        leader.send(VERSION, &batch.request).await?;
    }
    let (mut refused, mut first_error) = (0, 0);
    while refused < burst.len() {
        let outcome = receive(leader).await?;
        let mut history = stage.history.lock();
        if outcome.error_code == 0 {
            let Unacknowledged { values, made, .. } = burst.remove(refused);
            history.sent.insert((place, outcome.base_offset), made);
            *last_acknowledged = history.era();
            (outcome.base_offset..)
                .zip(&values)
                .for_each(|(offset, value)| history.acknowledged(place, offset, value));
        } else if refused == 0 && outcome.error_code == ResponseError::OutOfOrderSequenceNumber.code() {
            let value = burst[0].values[0].trim_end();
            history.lost(
                place,
                *last_acknowledged,
                format!("the leader refuses {value} as out of order, though all before it was acknowledged"),
            );
            return Ok(false);
        } else {
            check_retriable(&mut history, place, *last_acknowledged, &burst[refused], outcome.error_code);
            first_error = if refused == 0 { outcome.error_code } else { first_error };
            refused += 1;
        }
    }
    check(first_error).map(|()| true)
}

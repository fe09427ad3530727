//! Writing timers and cancels, with idempotence and in transactions.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use tailrace_client::{Connection, CoordinatorKey};
use tailrace_rig::scheduled::{End, Route, Source, Write};
use tailrace_rig::transaction::{self, Transactional};
use tailrace_rig::{Acks, Batch, Producer, check, produce_request, text};

use super::{PARTITIONS, SCHEDULE};
use crate::clients::producer::new_producer;
use crate::clients::{Place, Stage};
use crate::history::{Era, History};
use crate::machine::wall_clock_ms;
use crate::timeline::TimerEvent;

const ID: &str = "scheduler";
const TRANSACTION_TIMEOUT_MS: i32 = 4000;
const WRITE_TIMEOUT_MS: i32 = 2000;
/// With each batch a small broker's engine writes a run of its index, and with this many it merges them.
const BURST_BATCHES: usize = 6;
const BURST_RECORDS: usize = 1050;

/// Chooses records, and notes them as sent.
fn draw(stage: &Stage, route: Route, count: usize, max_padding: usize) -> (Vec<Write>, Batch) {
    let History { timers, timeline, .. } = &mut *stage.history.lock();
    let (rng, now) = (&mut stage.rng.lock(), wall_clock_ms());
    let writes = Vec::from_iter((0..count).map(|_| match count {
        BURST_RECORDS => timers.draw_for_burst(rng, route, now),
        _ => timers.draw(rng, route, max_padding, now),
    }));
    writes.iter().for_each(|write| timeline.timers.note(TimerEvent::Sent(write.clone(), route)));
    let record = |(index, write): (i32, &Write)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        sequence: index,
        timestamp: now,
        key: write.key.clone().map(Bytes::from),
        value: Some(write.value().into()),
        headers: write.header().into_iter().map(|(name, value)| (text(&name), Some(value.into()))).collect(),
    };
    let (records, mut bytes) = (Vec::from_iter((0..).zip(&writes).map(record)), Vec::new());
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut bytes, &records, &options).expect("plain records can be encoded");
    (writes, Batch(bytes))
}

/// Returns the answer's error code.
async fn send(
    stage: &Stage,
    leader: &mut Connection,
    version: i16,
    request: &ProduceRequest,
    writes: &[Write],
) -> Result<i16> {
    let code = leader.call(version, request).await?.responses[0].partition_responses[0].error_code;
    if code == 0 {
        let mut history = stage.history.lock();
        for write in writes {
            history.timers.acknowledged(write.number, wall_clock_ms());
            history.timeline.timers.note(TimerEvent::Acknowledged(write.number));
        }
    }
    Ok(code)
}

pub async fn idempotent(stage: Arc<Stage>, index: i32, has_burst: bool) {
    let (place, mut epoch, mut connection) = (Place { topic: SCHEDULE, index }, 0, None);
    let first_of_burst = stage.rng.lock().usize(5..20);
    let (burst, mut turn) = (first_of_burst..first_of_burst + BURST_BATCHES, 0);
    while !stage.is_stopping() {
        let producer = stage.insist(async || new_producer(&stage).await).await;
        let route = Route { partition: index, source: Source::Idempotent(producer.id) };
        let (mut sequence, mut era) = (0, Era::default());
        while !stage.is_stopping() {
            turn += 1;
            let (roll, is_burst) = (stage.rng.lock().usize(..60), has_burst && burst.contains(&turn));
            let (count, max_padding) = match roll {
                _ if is_burst => (BURST_RECORDS, 0),
                // More than one of the engine's pages.
                4 => (6, 40_000),
                _ => (1 + roll % 6, 400),
            };
            let (writes, batch) = draw(&stage, route, count, max_padding);
            let request = produce_request(SCHEDULE, index, Acks::All, &batch.sequenced(producer, sequence));
            let request = request.with_timeout_ms(WRITE_TIMEOUT_MS);
            let deliver = async || {
                let mut leader = match connection.take() {
                    Some(open) => open,
                    None => stage.leader(place, &mut epoch).await?,
                };
                let code = send(&stage, &mut leader, 12, &request, &writes).await?;
                let refusal = ResponseError::try_from_code(code);
                ensure!(refusal.is_none_or(|it| !it.is_retriable()), "{place} answers {refusal:?}");
                connection = Some(leader);
                Ok(refusal)
            };
            let refusal = stage.insist(deliver).await;
            if let Some(refusal) = refusal {
                let why = format!("{refusal} for timer {} makes a client take a new epoch", writes[0].number);
                match refusal {
                    ResponseError::OutOfOrderSequenceNumber => stage.history.lock().lost(place, era, why),
                    _ => stage.history.lock().violated(format!("{place}: {why}")),
                }
                break;
            }
            (sequence, era) = (sequence + count as i32, stage.history.lock().era());
            stage.history.lock().progressed(&format!("producer of {place}"));
            stage.pause(if is_burst { 1 } else { 700 }).await;
        }
    }
}

pub async fn transactional(stage: Arc<Stage>) {
    loop {
        // This also aborts what the last one left open.
        let mut session = stage.insist(async || Session::start(&stage).await).await;
        if stage.is_stopping() {
            return;
        }
        while !stage.is_stopping() {
            if let Err(error) = session.transact().await {
                tracing::debug!("a transaction of timers: {error:#}");
                break;
            }
            stage.history.lock().progressed(ID);
            stage.pause(300).await;
        }
    }
}

struct Session<'a> {
    stage: &'a Stage,
    own: Transactional,
    /// KIP-890's protocol, in which a request can be sent again whatever became of it.
    is_new: bool,
    sequences: [i32; PARTITIONS as usize],
}

impl<'a> Session<'a> {
    async fn start(stage: &'a Stage) -> Result<Session<'a>> {
        let reply = coordinator(stage).await?.call(4, &transaction::init(ID, TRANSACTION_TIMEOUT_MS)).await?;
        check(reply.error_code)?;
        let (own, is_new) = (Transactional::new(ID, &reply), stage.rng.lock().bool());
        Ok(Session { stage, own, is_new, sequences: Default::default() })
    }

    async fn transact(&mut self) -> Result<()> {
        let (stage, mut rng, newer) = (self.stage, self.stage.rng.lock().fork(), i16::from(self.is_new));
        let transaction = stage.history.lock().timers.begin(wall_clock_ms());
        stage.history.lock().timeline.timers.note(TimerEvent::Began);
        let partitions = [(); 2].map(|()| rng.i32(0..PARTITIONS));
        for index in partitions {
            if !self.is_new {
                let reply = coordinator(stage).await?.call(3, &self.own.add(SCHEDULE, &[index])).await?;
                check(reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)?;
            }
            let route = Route { partition: index, source: Source::Transaction(transaction) };
            let (writes, batch) = draw(stage, route, rng.usize(1..8), 400);
            let sequence = &mut self.sequences[index as usize];
            let request =
                self.own.produce(SCHEDULE, index, batch, *sequence).with_timeout_ms(WRITE_TIMEOUT_MS);
            *sequence += writes.len() as i32;
            let write = async || {
                let mut leader = stage.leader(Place { topic: SCHEDULE, index }, &mut 0).await?;
                check(send(stage, &mut leader, 11 + newer, &request, &writes).await?)
            };
            stage.retry(true, write).await?;
        }
        // Some stay open past their records' times, and past those of the records that they cancel.
        if rng.u8(..4) == 0 {
            stage.pause(2000).await;
        }
        let fate = rng.u8(..10);
        ensure!(fate > 0, "it is left open");

        let commit = fate > 3;
        let note = |end| {
            let (mut history, end) = (stage.history.lock(), if commit { end } else { End::Aborted });
            history.timers.end(transaction, end);
            history.timeline.timers.note(TimerEvent::Ended(transaction, end));
        };
        note(End::InDoubt);
        let end = async || {
            let reply = coordinator(stage).await?.call(4 + newer, &self.own.end(commit)).await?;
            check(reply.error_code)
                .map(|()| Producer { id: reply.producer_id.0, epoch: reply.producer_epoch })
        };
        let next = stage.retry(self.is_new, end).await?;
        note(End::Committed(wall_clock_ms()));
        if self.is_new {
            (self.own.producer, self.sequences) = (next, Default::default());
        }
        Ok(())
    }
}

async fn coordinator(stage: &Stage) -> Result<Connection> {
    stage.coordinator(CoordinatorKey::Transaction(ID)).await
}

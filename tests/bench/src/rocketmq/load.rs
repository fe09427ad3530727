//! Producers and consumers that make the official clients' calls: one for each message, and one for each acknowledgement.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tailrace_rig::rocketmq::proto::*;
use tailrace_rig::rocketmq::{Ask, Caller, MessageExt, Session, check, messages_in, resource, run};
use tailrace_rig::wait;

use super::pipeline::{Pipeline, Reply};
use crate::measure::LONG_WAIT;
use crate::timers::traffic::now_ms;

const BODY_BYTES: usize = 1024;
const CONNECTIONS: usize = 4;
/// On each connection.
const SENDS_IN_FLIGHT: usize = 32;
const PACED_PER_SECOND: f64 = 1000.0;
/// The least that RocketMQ takes. It ends each drain, and is not timed.
const POLL: Duration = Duration::from_secs(5);
/// Outlasts any round, so that nothing comes twice.
const INVISIBLE: Duration = Duration::from_secs(600);

/// A topic, and a group of the same name.
pub struct Channel {
    ask: Ask,
    consumers: Vec<(Caller, Session)>,
}

fn sent(reply: &Reply) -> Result<SendResultEntry> {
    let SendMessageResponse { status, mut entries } = reply.message()?;
    check(status).and_then(|()| entries.pop().context("a send has no result"))
}

impl Channel {
    /// Its connections take turns over the addresses. It sends no heartbeats, so RocketMQ forgets it after two minutes.
    pub fn open(addresses: &[String], topic: &str) -> Result<Channel> {
        let ask = Ask { invisible: Some(INVISIBLE), ..Ask::new(topic, topic) };
        let consumer = |address: &String| {
            let caller = Caller::new(address);
            let session = run(caller.subscribe(&ask))?;
            Ok((caller, session))
        };
        let consumers = addresses.iter().cycle().take(CONNECTIONS).map(consumer).collect::<Result<_>>()?;
        Ok(Channel { ask, consumers })
    }

    /// Has the group begin now.
    pub fn begin(&self) -> Result<()> {
        wait::until("the group's first receive", || run(self.consumers[0].0.receive(&self.ask))).map(drop)
    }

    fn on_each_connection<T, R: Send>(
        &self,
        work: impl Fn(Pipeline<T>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        thread::scope(|scope| {
            let work = &work;
            let threads =
                Vec::from_iter(self.consumers.iter().map(|(Caller { address, client_id, .. }, _)| {
                    scope.spawn(move || work(Pipeline::connect(address, client_id)?))
                }));
            threads.into_iter().map(|it| it.join().expect("a client panicked")).collect()
        })
    }

    /// Its body begins with the time from which its delay counts.
    fn message(&self, due_ms: f64) -> Message {
        let mut body = vec![b'.'; BODY_BYTES];
        body[..8].copy_from_slice(&due_ms.to_be_bytes());
        Message::new(&self.ask.topic, &format!("01{:032X}", fastrand::u128(..)), body)
    }

    /// Returns how many were taken, and if they are half messages, committed.
    pub fn flood(&self, duration: Duration, are_half: bool) -> Result<u64> {
        let until = Instant::now() + duration;
        // A call's tag says whether a commit has to follow.
        let counts = self.on_each_connection(|mut calls| {
            let mut count = 0;
            loop {
                while calls.in_flight() < SENDS_IN_FLIGHT && Instant::now() < until {
                    let message = if are_half { self.message(0.0).half() } else { self.message(0.0) };
                    calls.call("SendMessage", &SendMessageRequest { messages: vec![message] }, are_half)?;
                }
                if calls.in_flight() == 0 {
                    return Ok(count);
                }
                match calls.reply()? {
                    (true, reply) => {
                        let SendResultEntry { message_id, transaction_id, .. } = sent(&reply)?;
                        let (topic, resolution) =
                            (resource(&self.ask.topic), TransactionResolution::Commit.into());
                        let commit = EndTransactionRequest { topic, message_id, transaction_id, resolution };
                        calls.call("EndTransaction", &commit, false)?;
                    }
                    (false, reply) => {
                        count += check(reply.message::<StatusResponse>()?.status).map(|()| 1)?
                    }
                }
            }
        });
        Ok(counts?.into_iter().sum())
    }

    /// Sends at a steady rate, each message with a delay from this range, and returns how many ms late each has come.
    pub fn pace(&self, duration: Duration, delay_ms: Option<std::ops::Range<i64>>) -> Result<Vec<f64>> {
        let count = (duration.as_secs_f64() * PACED_PER_SECOND) as u64;
        let send = || {
            let mut calls = Pipeline::connect(&self.consumers[0].0.address, "paced")?;
            // By then the consumers wait.
            let first_ms = now_ms() + 100.0;
            for index in 0..count {
                let due_ms = first_ms + index as f64 * 1e3 / PACED_PER_SECOND;
                thread::sleep(Duration::from_secs_f64((due_ms - now_ms()).max(0.0) / 1e3));
                let message = match delay_ms.clone().map(|range| due_ms as i64 + fastrand::i64(range)) {
                    Some(later_ms) => self.message(later_ms as f64).due_at(later_ms),
                    None => self.message(due_ms),
                };
                calls.call("SendMessage", &SendMessageRequest { messages: vec![message] }, ())?;
                calls.flush()?;
                while calls.in_flight() > if index + 1 < count { SENDS_IN_FLIGHT } else { 0 } {
                    sent(&calls.reply()?.1)?;
                }
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let consumers = scope.spawn(|| self.drain(count));
            send()?;
            Ok(consumers.join().expect("a consumer panicked")?.lateness_ms)
        })
    }

    /// Receives and acknowledges exactly so many.
    pub fn drain(&self, count: u64) -> Result<Drained> {
        let (began, received) = (Instant::now(), AtomicU64::new(0));
        let Ask { group, topic, filter, messages: batch_size, .. } = &self.ask;
        let (group, topic) = (resource(group), resource(topic));
        let request = |wait: Duration| ReceiveMessageRequest {
            group: group.clone(),
            message_queue: Some(MessageQueue {
                topic: topic.clone(),
                id: -1,
                broker: Some(Broker { name: "bench".into(), endpoints: None }),
                ..MessageQueue::default()
            }),
            filter_expression: Some(filter.clone()),
            batch_size: *batch_size,
            invisible_duration: Some(INVISIBLE.into()),
            long_polling_timeout: Some(wait.into()),
            ..ReceiveMessageRequest::default()
        };
        // A call's tag says whether it is the receive.
        let parts = self.on_each_connection(|mut calls| {
            let (mut done, mut is_receiving) = (Drained::default(), false);
            loop {
                let is_wanted = received.load(Relaxed) < count;
                ensure!(began.elapsed() < LONG_WAIT, "only {received:?} messages have come, of {count}");
                if is_wanted && !is_receiving && calls.in_flight() <= *batch_size as usize {
                    calls.call("ReceiveMessage", &request(POLL), true)?;
                    is_receiving = true;
                } else if calls.in_flight() == 0 {
                    return Ok(done);
                }
                let (is_receive, reply) = calls.reply()?;
                if !is_receive {
                    check(reply.message::<StatusResponse>()?.status)?;
                    done.seconds = began.elapsed().as_secs_f64();
                    continue;
                }
                is_receiving = false;
                for message in messages_in(reply.messages()?)? {
                    let due = message.body.first_chunk().filter(|_| message.body.len() == BODY_BYTES);
                    done.lateness_ms.push(now_ms() - f64::from_be_bytes(*due.context("a body has changed")?));
                    let entry = AckMessageEntry {
                        message_id: message.id().into(),
                        receipt_handle: message.handle().into(),
                    };
                    let request = AckMessageRequest {
                        group: group.clone(),
                        topic: topic.clone(),
                        entries: vec![entry],
                    };
                    calls.call("AckMessage", &request, false)?;
                    received.fetch_add(1, Relaxed);
                }
            }
        })?;
        let seconds = parts.iter().map(|it| it.seconds).fold(0.0, f64::max);
        let mut lateness_ms = Vec::from_iter(parts.into_iter().flat_map(|it| it.lateness_ms));
        ensure!(lateness_ms.len() as u64 == count, "{} messages have come, of {count}", lateness_ms.len());
        lateness_ms.sort_by(f64::total_cmp);
        Ok(Drained { seconds, lateness_ms })
    }
}

#[derive(Default)]
pub struct Drained {
    /// Until the last acknowledgement. Polls that get nothing last longer.
    pub seconds: f64,
    /// Sorted.
    pub lateness_ms: Vec<f64>,
}

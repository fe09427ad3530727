//! A librdkafka producer of [`Timer`]s: [`Scheduler`].

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::records::{Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use tailrace_tests::{Batch, Client, batch, text, wait};

pub const DELIVER_AT: &str = "tailrace-deliver-at";
pub const CANCEL: &str = "tailrace-cancel";
pub const HOUR_MS: i64 = 3_600_000;

/// A record for a schedule topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timer {
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, Option<String>)>,
    pub partition: Option<i32>,
    pub timestamp_ms: Option<i64>,
}

impl Timer {
    pub fn new(key: impl ToString, value: impl ToString) -> Timer {
        Timer { key: Some(key.to_string()), value: Some(value.to_string()), ..Timer::default() }
    }

    pub fn cancel(key: impl ToString) -> Timer {
        Timer { key: Some(key.to_string()), ..Timer::default() }.header(CANCEL, Some("true"))
    }

    pub fn at(self, time: impl ToString) -> Timer {
        self.header(DELIVER_AT, Some(&time.to_string()))
    }

    /// It stays pending for longer than any test runs.
    pub fn distant(self) -> Timer {
        self.at(batch::now_ms() + HOUR_MS)
    }

    pub fn header(mut self, name: &str, value: Option<&str>) -> Timer {
        self.headers.push((name.into(), value.map(Into::into)));
        self
    }

    pub fn keyless(self) -> Timer {
        Timer { key: None, ..self }
    }

    pub fn via(self, partition: i32) -> Timer {
        Timer { partition: Some(partition), ..self }
    }

    /// For a test that needs the whole of a broker's reply.
    pub fn batch(timers: &[Timer]) -> Result<Batch> {
        let blank = Batch::of(timers.iter().map(|_| "")).0;
        let mut records = RecordBatchDecoder::decode(&mut &blank[..])?.records;
        for (record, timer) in records.iter_mut().zip(timers) {
            (record.key, record.value) =
                (timer.key.clone().map(Into::into), timer.value.clone().map(Into::into));
            let headers =
                timer.headers.iter().map(|(name, value)| (text(name), value.clone().map(Into::into)));
            record.headers = headers.collect();
        }
        let (mut bytes, options) =
            (Vec::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
        RecordBatchEncoder::encode(&mut bytes, &records, &options)?;
        Ok(Batch(bytes))
    }
}

/// It has librdkafka's default settings, but for a test's own.
pub struct Scheduler {
    producer: BaseProducer<Answers>,
    answers: Receiver<(usize, KafkaResult<i32>)>,
    topic: String,
}

impl Scheduler {
    pub fn new(client: &Client, topic: &str, settings: &[(&str, &str)]) -> Result<Scheduler> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", client.bootstrap());
        settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        let (sender, answers) = channel();
        let producer: BaseProducer<_> = config.create_with_context(Answers(sender))?;
        if config.get("transactional.id").is_some() {
            producer.init_transactions(wait::DEADLINE)?;
        }
        Ok(Scheduler { producer, answers, topic: topic.into() })
    }

    /// Waits until all are acknowledged, and returns their partitions.
    pub fn write(&self, timers: impl IntoIterator<Item = Timer>) -> Result<Vec<i32>> {
        let timers = Vec::from_iter(timers);
        for (index, timer) in timers.iter().enumerate() {
            let headers = timer.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: value.as_ref() })
            });
            let record = BaseRecord {
                key: timer.key.as_ref(),
                payload: timer.value.as_ref(),
                partition: timer.partition,
                timestamp: timer.timestamp_ms,
                ..BaseRecord::with_opaque_to(&self.topic, index).headers(headers)
            };
            self.producer.send(record).map_err(|(error, _)| error)?;
        }
        let (began, mut answers) = (Instant::now(), Vec::new());
        while answers.len() < timers.len() {
            ensure!(
                began.elapsed() < wait::DEADLINE,
                "{} of {} writes are answered",
                answers.len(),
                timers.len()
            );
            self.producer.poll(Duration::from_millis(2));
            answers.extend(self.answers.try_iter());
        }
        answers.sort_by_key(|(index, _)| *index);
        answers
            .into_iter()
            .map(|(index, answer)| answer.with_context(|| format!("record {index} failed")))
            .collect()
    }

    /// Leaves the transaction open.
    pub fn begin(&self, timers: impl IntoIterator<Item = Timer>) -> Result<()> {
        self.producer.begin_transaction()?;
        self.write(timers).map(drop)
    }

    pub fn commit(&self) -> Result<()> {
        Ok(self.producer.commit_transaction(wait::DEADLINE)?)
    }

    pub fn abort(&self) -> Result<()> {
        Ok(self.producer.abort_transaction(wait::DEADLINE)?)
    }
}

struct Answers(Sender<(usize, KafkaResult<i32>)>);

impl ClientContext for Answers {}

impl ProducerContext for Answers {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let answer = result.as_ref().map(Message::partition).map_err(|(error, _)| error.clone());
        _ = self.0.send((index, answer));
    }
}

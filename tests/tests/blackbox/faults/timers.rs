//! librdkafka producers of timers and cancels, and a consumer of their target: [`Timers`].

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use tailrace_tests::batch::now_ms;
use tailrace_tests::scheduled::*;
use tailrace_tests::{Client, NewTopic, rows, wait};

use super::{CLIENT_SETTINGS, PRODUCER_SETTINGS};

pub const SCHEDULE: &str = "schedule";
pub const TARGET: &str = "target";
/// Of each of them.
const PARTITIONS: i32 = 3;
const TICK: Duration = Duration::from_millis(12);
/// With it, the timers' log fills a segment about every ten seconds.
const MAX_PADDING: usize = 1200;
const PATIENCE: Duration = Duration::from_secs(5);
/// A slower end may have left a request behind, which would end the next transaction (KAFKA-17754).
const PROMPT: Duration = Duration::from_millis(900);

type Producer = ThreadedProducer<Notebook>;

pub struct Timers {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<Result<()>>>,
    reader: Option<JoinHandle<Result<()>>>,
}

struct Shared {
    bootstrap: String,
    seed: u64,
    writing: AtomicBool,
    reading: AtomicBool,
    notebook: Notebook,
}

#[derive(Clone, Default)]
struct Notebook(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    history: History,
    /// The highest number that the consumer has had.
    latest_seen: usize,
    commits: u64,
    /// Faults cause errors in transactions, so one is of interest only when progress stops.
    last_error: Option<String>,
    /// Of a write outside a transaction.
    failure: Option<String>,
}

impl Timers {
    /// Creates the topics.
    pub fn start(client: &Client, seed: u64) -> Result<Timers> {
        let schedule = NewTopic::new(SCHEDULE, PARTITIONS)
            .config("tailrace.schedule.target", TARGET)
            .config("tailrace.schedule.delay.ms", &DELAY_MS.to_string())
            .config("segment.ms", "5000")
            .config("retention.ms", "1000");
        client.create(NewTopic::new(TARGET, PARTITIONS))?;
        client.create(schedule)?;
        let (writing, reading, notebook) = (true.into(), true.into(), Notebook::default());
        let shared = Arc::new(Shared { bootstrap: client.bootstrap(), seed, writing, reading, notebook });
        let [write, transact, read] = [Shared::write, Shared::transact, Shared::read].map(|work| {
            let shared = shared.clone();
            thread::spawn(move || work(&shared))
        });
        Ok(Timers { shared, writers: vec![write, transact], reader: Some(read) })
    }

    /// Waits for one more commit, and until a timer that is written after this call has been read.
    pub fn wait_for_progress(&self) -> Result<()> {
        let notes = || self.shared.notebook.open();
        let next = notes().history.count();
        let commits = notes().commits;
        wait::until("a timer to be delivered, and a transaction of them to be committed", || {
            let notes = notes();
            if let Some(failure) = &notes.failure {
                return Ok(Err(anyhow!("{failure}")));
            }
            ensure!(notes.latest_seen >= next, "timer {} is the latest, of {next}", notes.latest_seen);
            ensure!(notes.commits > commits, "the last error was {:?}", notes.last_error);
            Ok(Ok(()))
        })?
    }

    /// Stops, checks all that happened, and returns a summary.
    pub fn finish(mut self, client: &Client) -> Result<String> {
        self.shared.writing.store(false, Relaxed);
        self.writers
            .drain(..)
            .try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer panicked"))?)?;
        // A new producer ends whatever the last left open.
        drop(wait::until("the last transaction of timers to end", || self.shared.transactional())?);
        let notes = || self.shared.notebook.open();
        notes().failure.take().map_or(Ok(()), |failure| Err(anyhow!(failure)))?;
        // Until the last are due, a look would only fill the output.
        sleep(Duration::from_millis(NEAR_MS as u64));
        // A commit reaches the timers after its answer, so only a verdict that lasts counts.
        let Tally { delivered, pending, cancelled, aborted, ordered } =
            wait::until("the timers to be in order", || {
                let outcome = outcome(client)?;
                notes().history.check(&outcome, None)
            })?;
        ensure!(cancelled > 0 && ordered > 0, "no timer was cancelled in time, or had a known order");
        Ok(format!(
            "{delivered} timers delivered once and never early, with {ordered} pairs in a known order; \
             {cancelled} cancelled in time, {aborted} aborted and {pending} still pending"
        ))
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        [&self.shared.writing, &self.shared.reading].iter().for_each(|flag| flag.store(false, Relaxed));
        self.writers.drain(..).chain(self.reader.take()).for_each(|thread| drop(thread.join()));
    }
}

fn outcome(client: &Client) -> Result<Outcome> {
    let summary = rows(client, "timers")?.into_iter().find(|row| row["topic"] == SCHEDULE);
    let summary = summary.context("the schedule topic is not shown")?;
    let count = |name: &str| summary[name].as_u64().with_context(|| format!("no counts: {summary}"));
    let listed = rows(client, &format!("timers {SCHEDULE} --limit {MAX_DISTANT}"))?;
    let read = |partition| {
        let records: Result<Vec<_>> =
            client.batches(TARGET, partition)?.iter().map(Delivered::all_of).collect();
        Ok(records?.concat())
    };
    Ok(Outcome {
        target: (0..PARTITIONS).map(read).collect::<Result<_>>()?,
        listed: listed.iter().filter_map(|timer| timer["due_ms"].as_i64()).collect(),
        pending: count("pending")?,
        delivered: count("delivered")?,
        cancelled: count("cancelled")?,
    })
}

impl Shared {
    fn config(&self, own: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        for (name, value) in CLIENT_SETTINGS.iter().chain(own) {
            config.set(*name, *value);
        }
        config.set("bootstrap.servers", &self.bootstrap);
        config
    }

    fn producer(&self, own: &[(&str, &str)]) -> Result<Producer> {
        Ok(self.config(&[PRODUCER_SETTINGS, own].concat()).create_with_context(self.notebook.clone())?)
    }

    fn transactional(&self) -> Result<Producer> {
        let producer =
            self.producer(&[("transactional.id", SCHEDULE), ("transaction.timeout.ms", "10000")])?;
        producer.init_transactions(PATIENCE)?;
        Ok(producer)
    }

    /// To any partition, whatever its key.
    fn send(&self, producer: &Producer, rng: &mut Rng, source: Source) -> Result<()> {
        let route = Route { partition: rng.i32(0..PARTITIONS), source };
        let write = self.notebook.open().history.draw(rng, route, MAX_PADDING, now_ms());
        let headers = write.header().iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header { key, value: Some(value) })
        });
        let value = write.value();
        let mut record = BaseRecord::with_opaque_to(SCHEDULE, Box::new((write.number, source)))
            .partition(route.partition)
            .headers(headers)
            .payload(&value);
        record.key = write.key.as_ref();
        Ok(producer.send(record).map_err(|(error, _)| error)?)
    }

    fn write(&self) -> Result<()> {
        let (producer, mut rng) =
            (self.producer(&[("enable.idempotence", "true")])?, Rng::with_seed(self.seed));
        while self.writing.load(Relaxed) {
            self.send(&producer, &mut rng, Source::Idempotent(0))?;
            sleep(TICK);
        }
        Ok(producer.flush(wait::DEADLINE)?)
    }

    fn transact(&self) -> Result<()> {
        let mut rng = Rng::with_seed(!self.seed);
        while self.writing.load(Relaxed) {
            let run = self.transactional().and_then(|producer| {
                while self.writing.load(Relaxed) {
                    self.transact_once(&producer, &mut rng)?;
                }
                Ok(())
            });
            self.notebook.open().last_error = run.err().map(|error| error.to_string());
        }
        Ok(())
    }

    fn transact_once(&self, producer: &Producer, rng: &mut Rng) -> Result<()> {
        let transaction = self.notebook.open().history.begin(now_ms());
        producer.begin_transaction()?;
        (0..rng.u8(1..10)).try_for_each(|_| self.send(producer, rng, Source::Transaction(transaction)))?;
        // An abort drops what has not been sent, which would leave nothing to hide.
        producer.flush(PATIENCE)?;
        // Some stay open past their records' times, and past those of the records that they cancel.
        let longest_ms = if rng.u8(..8) == 0 { 1000 } else { 100 };
        sleep(Duration::from_millis(rng.u64(..longest_ms)));
        let (fate, began) = (rng.u8(..20), Instant::now());
        ensure!(fate > 0, "it is left open");
        if fate <= 6 {
            producer.abort_transaction(PATIENCE)?;
        } else {
            self.notebook.open().history.end(transaction, End::InDoubt);
            producer.commit_transaction(PATIENCE)?;
            let mut notes = self.notebook.open();
            notes.history.end(transaction, End::Committed(now_ms()));
            notes.commits += 1;
        }
        ensure!(began.elapsed() < PROMPT, "a transaction was slow to end");
        Ok(())
    }

    fn read(&self) -> Result<()> {
        let own = [("group.id", TARGET), ("enable.auto.commit", "false"), ("fetch.error.backoff.ms", "100")];
        let (consumer, mut from): (BaseConsumer, _) =
            (self.config(&own).create()?, TopicPartitionList::new());
        (0..PARTITIONS).try_for_each(|index| from.add_partition_offset(TARGET, index, Offset::Offset(0)))?;
        consumer.assign(&from)?;
        while self.reading.load(Relaxed) {
            if let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
                let (value, mut notes) =
                    (String::from_utf8_lossy(message.payload().unwrap_or_default()), self.notebook.open());
                let number = notes.history.saw(&value, now_ms());
                notes.latest_seen = notes.latest_seen.max(number.unwrap_or(0));
            }
        }
        Ok(())
    }
}

impl Notebook {
    fn open(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().expect("a client of the timers panicked")
    }
}

impl ClientContext for Notebook {}

impl ProducerContext for Notebook {
    type DeliveryOpaque = Box<(usize, Source)>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Self::DeliveryOpaque) {
        let mut notes = self.open();
        match (result, *sent) {
            (Ok(_), (number, _)) => notes.history.acknowledged(number, now_ms()),
            (Err((error, _)), (number, Source::Idempotent(_))) => {
                notes.failure.get_or_insert(format!("the write of timer {number} failed: {error}"));
            }
            (Err(_), (_, Source::Transaction(_))) => {}
        }
    }
}

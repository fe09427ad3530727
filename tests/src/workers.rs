//! A share group in key order, with retries and dead letters, that is kept busy: [`Workers`].

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tailrace_rig::share::{self, Consumer, History};
use tailrace_rig::{Acks, Batch, Client, Entry, NewTopic, batch, wait};

const KEYS: u64 = 20;
const CONSUMERS: usize = 3;

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    client: Client,
    /// Of the topic and of the group.
    name: String,
    history: Mutex<History>,
    settled: AtomicU64,
    is_feeding: AtomicBool,
    is_working: AtomicBool,
}

impl Workers {
    pub fn letters(name: &str) -> String {
        format!("dlq.{name}")
    }

    pub fn start(client: &Client, name: &str) -> Result<Workers> {
        let letters = Workers::letters(name);
        client.create(NewTopic::new(name, 1))?;
        client.create(NewTopic::new(&letters, 1).config("errors.deadletterqueue.group.enable", "true"))?;
        client.configure_group(
            name,
            &[
                ("share.auto.offset.reset", "earliest"),
                ("share.delivery.count.limit", "3"),
                ("share.record.lock.duration.ms", "2000"),
                ("tailrace.share.backoff.ms", "20,100"),
                ("tailrace.share.ordering", "key"),
                ("errors.deadletterqueue.topic.name", &letters),
                ("errors.deadletterqueue.copy.record.enable", "true"),
            ],
        )?;
        Ok(Workers::on(client, name))
    }

    /// For a topic of one partition and a group that are set up as by [`Workers::start`].
    pub fn on(client: &Client, name: &str) -> Workers {
        let (history, settled) = Default::default();
        let shared = Arc::new(Shared {
            client: client.clone(),
            name: name.into(),
            history,
            settled,
            is_feeding: true.into(),
            is_working: true.into(),
        });
        let spawn = |member: Option<usize>| {
            let (shared, mut number) = (shared.clone(), 0);
            thread::spawn(move || {
                while member.map_or_else(|| shared.feed(&mut number), |member| shared.work(member)).is_err() {
                    thread::sleep(Duration::from_millis(50));
                }
            })
        };
        Workers { threads: (0..CONSUMERS).map(Some).chain([None]).map(spawn).collect(), shared }
    }

    pub fn wait_for_progress(&self) -> Result<()> {
        let before = self.shared.settled.load(Relaxed);
        wait::until("the share group to get on", || {
            ensure!(self.shared.settled.load(Relaxed) > before + CONSUMERS as u64, "it stands still");
            Ok(())
        })
    }

    /// Lets the queue run empty, checks its history, and sums that up.
    pub fn finish(mut self) -> Result<String> {
        let Shared { client, name, history, is_feeding, is_working, .. } = &*self.shared;
        is_feeding.store(false, Relaxed);
        self.threads.pop().map(JoinHandle::join);
        let log = self.shared.wait_until_drained()?;
        is_working.store(false, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().expect("a worker does not panic"));
        let letters = client.committed(&Workers::letters(name), 0)?;
        let (accepted, dead) = history.lock().expect("no worker panicked").check(&log, &letters)?;
        ensure!(accepted > 0 && dead > 0, "too little happened");
        Ok(format!(
            "{accepted} queued records accepted and {dead} dead-lettered in key order, with {} repeated letters",
            letters.len() - dead
        ))
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        [&self.shared.is_feeding, &self.shared.is_working].iter().for_each(|flag| flag.store(false, Relaxed));
    }
}

impl Shared {
    /// Returns the log. On a busy machine the feeder outruns the workers by any distance, so the
    /// deadline is for each step of the start offset.
    fn wait_until_drained(&self) -> Result<Vec<Entry>> {
        let mut reached = -1;
        loop {
            let drained =
                wait::until("the queue to run empty", || match self.client.queue_offsets(&self.name)?[..] {
                    [(start, 0)] => {
                        let log = self.client.committed(&self.name, 0)?;
                        ensure!(start == log.len() as i64, "it is at {start}, of {}", log.len());
                        Ok(Some(log))
                    }
                    [(start, _)] if start > reached => {
                        reached = start;
                        Ok(None)
                    }
                    ref offsets => bail!("it stands at {offsets:?}"),
                })?;
            if let Some(log) = drained {
                return Ok(log);
            }
        }
    }

    /// No value is sent twice, so each names one record.
    fn feed(&self, number: &mut u64) -> Result<()> {
        if !self.is_feeding.load(Relaxed) {
            return Ok(());
        }
        let mut leader = self.client.leader(&self.name, 0)?;
        while self.is_feeding.load(Relaxed) {
            *number += 4;
            let jobs: Vec<_> = (*number - 4..*number)
                .map(|it| ((it * it % 97 % KEYS).to_string(), format!("job {it}")))
                .collect();
            let batch =
                Batch::keyed(batch::now_ms(), jobs.iter().map(|(key, value)| (&**key, Some(&**value))));
            leader.produce(&self.name, 0, Acks::All, &batch)?;
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn work(&self, member: usize) -> Result<()> {
        if !self.is_working.load(Relaxed) {
            return Ok(());
        }
        let history = || self.history.lock().expect("no worker panicked");
        let mut consumer =
            Consumer::join(&self.client, &self.name, &format!("worker-{member}"), &self.name, 0)?;
        consumer.leader.set_timeout(Duration::from_secs(3))?;
        while self.is_working.load(Relaxed) {
            let asked = history().now();
            let records = consumer.fetch(200)?;
            history().delivered(asked, &records);
            if !records.is_empty() {
                let (asked, verdicts) = (history().now(), Vec::from_iter(records.iter().map(share::verdict)));
                let outcome = consumer.settle(&verdicts);
                history().settled(asked, &verdicts, &outcome);
                outcome?;
                self.settled.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }
}

//! A schedule topic and its target, as a test sees them: [`Schedule`].

use anyhow::{Context, Result, ensure};
use kafka_protocol::records::RecordBatchDecoder;
use serde_json::{Value, json};
use tailrace_tests::*;

use super::{Scheduler, Timer};

pub const TARGET: &str = "tailrace.schedule.target";
pub const DELAY: &str = "tailrace.schedule.delay.ms";
pub const TIMERS: &str = "__tailrace_timers";

pub struct Schedule {
    pub client: Client,
    pub topic: String,
    pub target: String,
}

/// A record in the target.
#[derive(Debug)]
pub struct Arrival {
    pub key: String,
    pub value: String,
    pub partition: i32,
    pub timestamp_ms: i64,
}

impl Schedule {
    /// With three partitions, and a target that has one.
    pub fn new(client: &Client, name: &str) -> Result<Schedule> {
        let schedule = Schedule::without_target(client, NewTopic::new(name, 3))?;
        schedule.create_target(1, &[]).map(|()| schedule)
    }

    /// Its due records wait until [`Schedule::create_target`], so a test has all the time that it needs.
    pub fn without_target(client: &Client, topic: NewTopic) -> Result<Schedule> {
        let (name, target) = (topic.0.name.to_string(), format!("{}-due", topic.0.name.as_str()));
        client.create(topic.config(TARGET, &target))?;
        Ok(Schedule { client: client.clone(), topic: name, target })
    }

    pub fn create_target(&self, partitions: i32, configs: &[(&str, &str)]) -> Result<()> {
        let topic = NewTopic::new(&self.target, partitions);
        self.client
            .create(configs.iter().fold(topic, |topic, (name, value)| topic.config(name, value)))
            .map(drop)
    }

    pub fn scheduler(&self, settings: &[(&str, &str)]) -> Result<Scheduler> {
        Scheduler::new(&self.client, &self.topic, settings)
    }

    pub fn write(&self, timers: impl IntoIterator<Item = Timer>) -> Result<()> {
        self.scheduler(&[])?.write(timers).map(drop)
    }

    /// Its line of `tailrace timers`.
    pub fn report(&self) -> Result<Value> {
        rows(&self.client, "timers")?
            .into_iter()
            .find(|row| row["topic"] == *self.topic)
            .context("it is not listed")
    }

    /// How many records are pending, delivered and cancelled.
    pub fn counts(&self) -> Result<[usize; 3]> {
        let report = self.report()?;
        let counts = json!([report["pending"], report["delivered"], report["cancelled"]]);
        serde_json::from_value(counts).with_context(|| report.to_string())
    }

    pub fn wait_for_counts(&self, expected: [usize; 3]) -> Result<()> {
        wait::until(&format!("{expected:?} to be pending, delivered and cancelled"), || {
            let found = self.counts()?;
            ensure!(found == expected, "{found:?} are");
            Ok(())
        })
    }

    /// Waits until so many records are overdue, for a reason that holds the phrase.
    pub fn wait_for_problem(&self, overdue: usize, phrase: &str) -> Result<()> {
        wait::until(&format!("{overdue} overdue records, because of {phrase:?}"), || {
            let report = self.report()?;
            let problem = report["problem"].as_str().unwrap_or_default();
            ensure!(report["overdue"] == overdue && problem.contains(phrase), "{report}");
            Ok(())
        })
    }

    /// What an uncompressed target holds, one partition after another.
    pub fn arrivals(&self) -> Result<Vec<Arrival>> {
        let mut arrivals = Vec::new();
        for partition in 0..self.client.partitions(&self.target)?.len() as i32 {
            for mut batch in self.client.batches(&self.target, partition)? {
                for record in RecordBatchDecoder::decode(&mut batch.bytes)?.records {
                    let [key, value] =
                        [record.key, record.value].map(|it| String::from_utf8(it.unwrap_or_default().into()));
                    arrivals.push(Arrival {
                        key: key?,
                        value: value?,
                        partition,
                        timestamp_ms: record.timestamp,
                    });
                }
            }
        }
        Ok(arrivals)
    }

    pub fn values(&self) -> Result<Vec<String>> {
        Ok(self.arrivals()?.into_iter().map(|it| it.value).collect())
    }

    /// Waits until every broker has this value, since any may lead a partition.
    pub fn configure(&self, topic: &str, name: &str, value: &str) -> Result<()> {
        self.client.set_config(topic, name, Some(value))?;
        wait::until("every broker to have the config", || {
            self.client.bootstrap().split(',').try_for_each(|broker| {
                ensure!(Client::new([broker]).config(topic, name)? == value, "{broker} has not");
                Ok(())
            })
        })
    }
}

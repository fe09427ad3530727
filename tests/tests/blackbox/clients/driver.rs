//! One set of commands for clients in several languages: [`Driver`].
//!
//! A driver does what it is told and prints what it sees, so the expectations are written once. Each
//! command acts on one topic, whose name is also the transactional id and the default group. A record
//! is `key=value`, and goes to partition 0.
//!
//! | Command | Effect |
//! |---|---|
//! | `write CODEC RECORD...` | Writes one idempotent batch. |
//! | `transact commit:RECORD abort:RECORD...` | Transaction `n`, from 1, writes its record and the group's offset `n`. |
//! | `read GROUP COUNT` | Prints records as a `read_committed` member that gets one batch a fetch, and commits. |
//! | `pair` | Joins with two members, and prints their partitions once each has one. |
//! | `create CONFIG VALUE` | Creates the topic with one partition and three replicas. |
//! | `alter CONFIG VALUE` | Deletes the first record, replaces the configs, and adds a second partition. |
//! | `describe CONFIG` | Prints facts about the cluster, the topic and the group. |
//! | `delete` | Deletes the topic. |
//!
//! kafka-go has no idempotent producer, no `transact` and no call that deletes records. It writes a
//! tombstone for a key alone, and has two more commands, which fail unless the client then comes to rest.
//!
//! | Command | Effect |
//! |---|---|
//! | `follow COUNT` | Prints records as a `Reader` on its defaults. |
//! | `fetch COUNT` | Prints records from `Client.Fetch`, each time asking for the offset after the last. |

use std::path::PathBuf;

use anyhow::Result;
use tailrace_tests::{Shared, shared, workspace};

use super::programs::{install, printed, with_deadline};

pub struct Driver {
    pub client: Shared,
    pub topic: String,
    /// What the client can compress with, in the order of Kafka's codec ids.
    pub codecs: &'static [&'static str],
    pub deletes_records: bool,
    program: PathBuf,
    script: Option<PathBuf>,
}

impl Driver {
    /// `release` names a list of requirements in `tests/clients/python`.
    pub fn aiokafka(release: &str, test: &str) -> Result<Driver> {
        Ok(Driver {
            deletes_records: true,
            program: install("python")?.join(release).join("bin/python"),
            script: Some(workspace().join("tests/clients/python/driver.py")),
            codecs: &["gzip", "snappy", "lz4", "zstd"],
            topic: format!("{release}-{test}"),
            client: shared()?,
        })
    }

    pub fn kafkajs(test: &str) -> Result<Driver> {
        Ok(Driver {
            deletes_records: true,
            program: "node".into(),
            script: Some(install("node")?.join("node/dist/driver.js")),
            // Only gzip is built in. The snappy plug-in writes raw blocks, where aiokafka frames them.
            codecs: &["gzip", "snappy"],
            topic: format!("kafkajs-{test}"),
            client: shared()?,
        })
    }

    pub fn kafka_go(test: &str) -> Result<Driver> {
        Ok(Driver {
            deletes_records: false,
            program: install("kafka-go")?.join("kafka-go"),
            script: None,
            codecs: &["gzip", "snappy", "lz4", "zstd"],
            topic: format!("kafka-go-{test}"),
            client: shared()?,
        })
    }

    pub fn run(&self, command: &str, arguments: &[&str]) -> Result<Vec<String>> {
        self.run_on(&self.topic, command, arguments)
    }

    pub fn run_on(&self, topic: &str, command: &str, arguments: &[&str]) -> Result<Vec<String>> {
        let mut driver = with_deadline(&self.program);
        driver.args(&self.script).args([&self.client.bootstrap(), command, topic]);
        printed(driver.args(arguments))
    }
}

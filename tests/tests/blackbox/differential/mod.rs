//! The same scripted requests, good and bad, go to three brokers of Apache Kafka and of Tailrace, at
//! every version that Tailrace advertises. The replies must agree, apart from `differences.txt`.
//!
//! `cargo xtask clients` runs it. Both transcripts stay in the test's log folder.

mod access;
mod compare;
mod mask;
mod scene;
mod scripts;
mod tiering;
mod tree;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use tailrace_tests::*;

pub use compare::check_table;
pub use scene::{Exchange, is_hang_up};
use scene::{Scene, Stage};
pub use tree::Tree;

type Versions = Vec<(ApiKey, i16)>;

const BROKERS: usize = 3;
/// Scripts mostly wait, so several play at once.
const THREADS: usize = 6;

const SETTINGS: &[&str] = &[
    // One coordinator of each kind, so that a listing is the same wherever ids hash to.
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "default.replication.factor=3",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=500",
    // Leaders stay where the scripts put them, even on a busy machine.
    "auto.leader.rebalance.enable=false",
    "broker.session.timeout.ms=60000",
    "replica.lag.time.max.ms=60000",
    "offsets.commit.timeout.ms=20000",
    // The rig gives it to Kafka in any case, and topics show it.
    "log.segment.delete.delay.ms=500",
];

const KAFKA_SETTINGS: &[&str] = &[
    "controller.quorum.fetch.timeout.ms=20000",
    // A new partition's first write waits for these.
    "replica.fetch.wait.max.ms=100",
    "replica.fetch.backoff.ms=50",
    // Otherwise the heartbeat that brings an assignment depends on timing.
    "group.consumer.assignment.interval.ms=0",
    "group.consumer.assignor.offload.enable=false",
    "group.share.assignment.interval.ms=0",
    "group.share.assignor.offload.enable=false",
    "share.coordinator.state.topic.num.partitions=1",
];

#[test]
#[ignore = "needs Apache Kafka; run `cargo xtask clients`"]
fn replies_agree_with_kafka() -> Result<()> {
    let classpath = env::var("KAFKA_CLASSPATH").context("KAFKA_CLASSPATH is not set")?;
    let (advertised, ours) = play_tailrace()?;
    let theirs = play_kafka(&classpath, &advertised)?;
    println!("compared {} requests, at {} versions of APIs", ours.len(), advertised.len());
    compare::check(&theirs, &ours, include_str!("differences.txt"))
}

fn play_tailrace() -> Result<(Versions, Vec<Exchange>)> {
    let tailrace = TestCluster::running(BROKERS, SETTINGS)?;
    tailrace.wait_for_voters()?;
    let advertised = advertised(&tailrace.client())?;
    let transcript = play(&tailrace.client(), &advertised, "tailrace")?;
    Ok((advertised, transcript))
}

fn play_kafka(classpath: &str, versions: &Versions) -> Result<Vec<Exchange>> {
    let ports = (0..BROKERS).map(|_| Ports::reserve()).collect::<Result<_>>()?;
    let kafka = Kafka::start(classpath, "512m", &log_dir()?, ports, &[SETTINGS, KAFKA_SETTINGS].concat())?;
    wait::within(3 * wait::DEADLINE, "Kafka", || kafka.client().wait_for_brokers(BROKERS))
        .inspect_err(|_| print!("{}", kafka.log_tails()))?;
    play(&kafka.client(), versions, "kafka")
}

fn advertised(client: &Client) -> Result<Versions> {
    let mut all = Vec::new();
    for api in client.connect()?.call(0, &ApiVersionsRequest::default())?.api_keys {
        let key = ApiKey::try_from(api.api_key).map_err(|_| anyhow!("API {} is unknown", api.api_key))?;
        all.extend((api.min_version..=api.max_version).map(|version| (key, version)));
    }
    Ok(all)
}

/// Plays each API's script once for each of its versions.
fn play(client: &Client, advertised: &Versions, system: &str) -> Result<Vec<Exchange>> {
    let stage = Stage::set(client).with_context(|| format!("cannot prepare {system}"))?;
    let (waiting, transcript) = (Mutex::new(advertised.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().expect("nothing panics under the lock").next();
    let work = || {
        while let Some(&(key, version)) = next() {
            let mut scene = Scene::new(&stage, key, version);
            let ending = catch_unwind(AssertUnwindSafe(|| scripts::play(key, &mut scene)));
            let ending = ending.unwrap_or_else(|_| Err(anyhow!("a reply lacks what the script needs")));
            transcript.lock().expect("nothing panics under the lock").extend(scene.end(ending));
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(work))));
    let mut transcript = transcript.into_inner()?;
    transcript.sort_by(|a, b| (&a.script, a.version).cmp(&(&b.script, b.version)));
    let lines =
        transcript.iter().map(|it| format!("{} v{} | {} | {}\n", it.script, it.version, it.label, it.reply));
    fs::write(log_dir()?.join(format!("{system}.txt")), lines.collect::<String>())?;
    Ok(transcript)
}

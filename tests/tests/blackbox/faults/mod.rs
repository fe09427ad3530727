//! Real brokers in network namespaces and on small volumes, under one fault after another.
//! `cargo xtask faults` runs these tests, and sets `FAULTS_SEED`, and perhaps `FAULTS_COUNT` and `FAULTS_ONLY`.

mod backfill;
mod bucket;
mod crowds;
mod damage;
mod folders;
mod freeze;
mod full_disk;
mod inflict;
mod messages;
mod quorum_log;
mod replicas;
mod schedule;
mod stage;
mod timers;

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use self::replicas::Agreed;
use self::stage::{BROKERS, PARTITIONS, QUEUED, Stage, TOPIC, TRANSACTED};

/// Short timeouts, so that a fault takes seconds.
const CLIENT_SETTINGS: &[(&str, &str)] = &[
    ("socket.timeout.ms", "1200"),
    ("socket.connection.setup.timeout.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "1000"),
    ("reconnect.backoff.max.ms", "200"),
    ("retry.backoff.max.ms", "200"),
];
/// Without lingering, some write is in flight at most instants.
const PRODUCER_SETTINGS: &[(&str, &str)] = &[("linger.ms", "0"), ("request.timeout.ms", "1000")];
const RECORDS_PER_TICK: u64 = 4;

#[test]
#[ignore = "needs Linux and root; run `cargo xtask faults`"]
fn nothing_acknowledged_is_lost() -> Result<()> {
    let kinds = schedule::kinds(&env::var("FAULTS_ONLY").unwrap_or_default())?;
    let count = env::var("FAULTS_COUNT").map_or(Ok(kinds.len() as u64), |count| count.parse())?;
    let seed =
        env::var("FAULTS_SEED").context("FAULTS_SEED is not set; run `cargo xtask faults`")?.parse()?;
    println!("\n{count} faults from seed {seed}");
    survive(&kinds, count, seed)
        .with_context(|| format!("`cargo xtask faults --count {count} --seed {seed}` repeats this order"))
}

fn survive(kinds: &[schedule::Kind], count: u64, seed: u64) -> Result<()> {
    // Several times what is written during a fault.
    let mut stage = Stage::set_up((64 + 3 * count) << 20)?;
    let client = stage.cluster.client();
    let settings = [CLIENT_SETTINGS, PRODUCER_SETTINGS].concat();
    let writer = Writer::new(&client.bootstrap(), TOPIC, &settings)?.paced(RECORDS_PER_TICK);
    let witness = Witness::start(&client.bootstrap(), TOPIC, PARTITIONS, CLIENT_SETTINGS)?;
    let transactor = Transactor::start(&client, TRANSACTED, CLIENT_SETTINGS)?;
    transactor.wait_for_progress()?;
    let workers = Workers::start(&client, QUEUED)?;
    let timers = timers::Timers::start(&client, seed)?;
    timers.wait_for_progress()?;
    let messages = messages::Messages::start(&stage.cluster, seed)?;
    messages.wait_for_progress()?;
    let mut backfill = backfill::Backfill::start(&client)?;
    let mut agreed = Agreed::default();
    let start = Instant::now();

    let mut recover = |stage: &Stage| {
        stage.wait_until_whole()?;
        writer.wait_for_progress()?;
        witness.wait_for_progress(writer.acknowledged())?;
        transactor.wait_for_progress()?;
        workers.wait_for_progress()?;
        timers.wait_for_progress()?;
        messages.wait_for_progress()?;
        backfill.go_on(&client)?;
        stage.discard_what_is_set_aside()?;
        agreed.check(&stage.cluster)?;
        ensure!(agreed.producer_epoch() == 0, "the producer took a new epoch, which can duplicate writes");
        anyhow::Ok(())
    };
    writer.during(|| {
        recover(&stage)?;
        for (number, fault) in (1..=count).zip(schedule::faults(kinds, seed, BROKERS)) {
            let name = format!("fault {number}, {:?}", fault.kind);
            let bite =
                inflict::inflict(&mut stage, &writer, fault).with_context(|| format!("during {name}"))?;
            recover(&stage).with_context(|| format!("after {name}: {bite}"))?;
            let (seconds, records) = (start.elapsed().as_secs_f64(), writer.acknowledged());
            println!("{seconds:6.1} s {records:7} records  {name}: {bite}");
        }
        Ok(())
    })?;

    witness.wait_for_progress(writer.acknowledged())?;
    agreed.check(&stage.cluster)?;
    let (written, stored) = (writer.written(), read_all(&client, TOPIC)?);
    written.check(&stored)?;
    witness.seen().check(&stored)?;
    println!("{}", transactor.finish(&client)?);
    println!("{}", workers.finish()?);
    // The listing before it may be cut short in mid-line.
    println!("\n{}", timers.finish(&client)?);
    println!("{}", messages.finish()?);
    stage.check_no_panics()?;
    println!(
        "{count} faults in {:.0?}: {} records acknowledged, and none lost, duplicated, reordered or taken back; \
         {} commits read back",
        start.elapsed(),
        written.acknowledged.len(),
        witness.audits()
    );
    Ok(())
}

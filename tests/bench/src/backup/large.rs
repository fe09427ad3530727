//! With 10 GB in the bucket: replacing a broker, reading from the bucket, and restoring.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tailrace_rig::s3::Mode;
use tailrace_rig::{Acks, Batch, Client, Cluster, Connection, LATEST, batch, check, fetch_request, wait};
use tailrace_rpc::admin::show_time;

use super::{Stage, backed_up};
use crate::load::join;
use crate::measure::{self, LONG_WAIT};
use crate::payload;
use crate::report::Spread;
use crate::usage::disk_bytes;
use crate::workload::LARGE;

const TOPIC: &str = "large";
const GB: usize = 1_000_000_000;
const ADDED_DELAY: Duration = Duration::from_millis(30);
const DOWNLOADS_AT_ONCE: usize = 16;
/// Of one round. Each reads other records, so that none finds them in the brokers' caches.
const READ_BYTES: usize = 3 * GB / 2;

pub fn run(stage: &Stage) -> Result<()> {
    let mut cluster = stage.backing_up("large")?;
    let client = cluster.client();
    client.create(measure::new_topic(&cluster, TOPIC, LARGE.partitions)?)?;
    let [small, large] = [GB, 9 * GB].map(|bytes| fill(&client, bytes));
    let times = [small?, large?];

    let untiered = replacements(&mut cluster, stage.rounds)?;
    client.set_config(TOPIC, "remote.storage.enable", Some("true"))?;
    client.set_config(TOPIC, "local.retention.ms", Some("1"))?;
    wait::within(LONG_WAIT, "the records to leave the disks", || {
        ensure!(disk_bytes(cluster.data_dir()) < GB as u64 / 10);
        Ok(())
    })?;
    let tiered = replacements(&mut cluster, stage.rounds)?;
    let ratio = Spread::of_ratios(&tiered, &untiered);
    println!(
        "| Seconds to replace a broker with 10 GB: tiered; not tiered; ratio | {}; {}; {ratio} |",
        Spread::of(tiered),
        Spread::of(untiered)
    );

    compare_reads(stage, &client)?;
    drop(cluster);
    let mut seconds = [Vec::new(), Vec::new()];
    for side in (0..2 * stage.rounds).map(|turn| (turn + turn / 2) % 2) {
        seconds[side].push(restore(stage, &times[side])?);
    }
    let (ratio, [small, large]) = (Spread::of_ratios(&seconds[1], &seconds[0]), seconds.map(Spread::of));
    println!("| Seconds from blank brokers to serving: 10 GB; 1 GB; ratio | {large}; {small}; {ratio} |");
    Ok(())
}

/// Returns the time of a point that has it all.
fn fill(client: &Client, bytes: usize) -> Result<String> {
    let batch = payload::batch(&LARGE)?;
    let mut leaders =
        (0..LARGE.partitions).map(|index| client.leader(TOPIC, index)).collect::<Result<Vec<_>>>()?;
    for index in (0..LARGE.partitions).cycle().take(bytes.div_ceil(batch.0.len())) {
        leaders[index as usize].produce(TOPIC, index, Acks::All, &batch)?;
    }
    Ok(show_time(backed_up(client)?["newest_point_ms"].as_i64().context("there is no point")?))
}

/// From the start on a blank disk until the broker is ready and in sync.
fn replacements(cluster: &mut Cluster, rounds: usize) -> Result<Vec<f64>> {
    let mut replace = |_| {
        cluster.wait_for_voters()?;
        cluster[2].terminate()?;
        cluster[2].wipe()?;
        let began = Instant::now();
        cluster[2].spawn()?;
        wait::within(LONG_WAIT, "the broker to refill", || {
            cluster[2].get("/readyz")?;
            ensure!(cluster.client().partitions(TOPIC)?.iter().all(|it| it.is_whole()));
            Ok(())
        })?;
        Ok(began.elapsed().as_secs_f64())
    };
    (0..rounds).map(&mut replace).collect()
}

fn compare_reads(stage: &Stage, client: &Client) -> Result<()> {
    let mut keys = stage.store.keys("large/data/")?;
    keys.retain(|key| key.ends_with(".log"));
    let mut next = BTreeMap::from_iter((0..LARGE.partitions).map(|index| (index, 0)));
    stage.store.set(Mode::Slow(ADDED_DELAY));
    let (mut consumed, mut downloaded) = (Vec::new(), Vec::new());
    for side in (0..2 * stage.rounds.min(6)).map(|turn| (turn + turn / 2) % 2) {
        let began = Instant::now();
        let (speeds, bytes) = match side {
            0 => (&mut consumed, consume(client, &mut next)?),
            _ => (&mut downloaded, download(stage, &keys)?),
        };
        speeds.push(bytes as f64 / 1e6 / began.elapsed().as_secs_f64());
        // What was read ahead leaves the caches.
        thread::sleep(Duration::from_secs(if side == 0 { 32 } else { 0 }));
    }
    stage.store.set(Mode::Healthy);
    let ratio = Spread::of_ratios(&consumed, &downloaded);
    println!(
        "| MB a second from the bucket: a consumer; {DOWNLOADS_AT_ONCE} downloads at once; ratio | {}; {}; {ratio} |",
        Spread::of(consumed),
        Spread::of(downloaded)
    );
    Ok(())
}

/// As a stock consumer does: one connection to each leader, and 1 MiB of each partition in a fetch.
fn consume(client: &Client, next: &mut BTreeMap<i32, i64>) -> Result<usize> {
    let (mut led, total) = (BTreeMap::<i32, BTreeMap<i32, &mut i64>>::new(), &AtomicUsize::new(0));
    for ((index, offset), partition) in next.iter_mut().zip(client.partitions(TOPIC)?) {
        led.entry(partition.leader).or_default().insert(*index, offset);
    }
    let read = |mut next: BTreeMap<i32, &mut i64>| {
        let mut connection = client.leader(TOPIC, *next.keys().next().context("it leads nothing")?)?;
        let (share, mut bytes) = (READ_BYTES / LARGE.partitions as usize * next.len(), 0);
        while bytes < share {
            let mut request =
                fetch_request(TOPIC, next.iter().map(|(index, offset)| (*index, **offset)), 500);
            request.topics[0].partitions.iter_mut().for_each(|it| it.partition_max_bytes = 1 << 20);
            for data in connection
                .call(Connection::BY_NAME, &request)?
                .responses
                .into_iter()
                .flat_map(|it| it.partitions)
            {
                check(data.error_code)?;
                let offset = next.get_mut(&data.partition_index).context("a partition was not asked for")?;
                for batch in batch::split(data.records.unwrap_or_default())? {
                    ensure!(
                        batch.base_offset == **offset,
                        "expected offset {offset}, got {}",
                        batch.base_offset
                    );
                    (**offset, bytes) = (**offset + batch.count, bytes + batch.bytes.len());
                }
            }
        }
        Ok(total.fetch_add(bytes, Relaxed))
    };
    thread::scope(|scope| join(led.into_values().map(|next| scope.spawn(|| read(next))).collect()))?;
    Ok(total.load(Relaxed))
}

fn download(stage: &Stage, keys: &[String]) -> Result<usize> {
    let (turn, total, store) = (AtomicUsize::new(0), AtomicUsize::new(0), &stage.store);
    let work = || {
        let mut buffer = Vec::new();
        while total.load(Relaxed) < READ_BYTES {
            total.fetch_add(
                store.download(&keys[turn.fetch_add(1, Relaxed) % keys.len()], &mut buffer)?,
                Relaxed,
            );
        }
        Ok(())
    };
    thread::scope(|scope| join((0..DOWNLOADS_AT_ONCE).map(|_| scope.spawn(work)).collect()))?;
    Ok(total.into_inner())
}

/// Until every partition has given its first and its last record, and has taken one with `acks=all`.
fn restore(stage: &Stage, time: &str) -> Result<f64> {
    let mut cluster =
        stage.cluster("restored", &[stage.source("large"), format!("--restore-time={time}")])?;
    let began = Instant::now();
    cluster.start()?;
    let client = cluster.client();
    for index in 0..LARGE.partitions {
        for offset in [0, client.offset_at(TOPIC, index, LATEST)? - 1] {
            wait::until("a record", || {
                ensure!(!client.leader(TOPIC, index)?.fetch(TOPIC, index, offset)?.is_empty());
                Ok(())
            })?;
        }
        client.append(TOPIC, index, Batch::of(["after"]))?;
    }
    Ok(began.elapsed().as_secs_f64())
}

//! A running cluster's backup: what it can lose, what it costs the brokers, and how many requests it makes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tailrace_rig::{Acks, Batch, Cluster, LATEST, NewTopic, wait};
use tailrace_tests::metrics;

use super::{Stage, backed_up};
use crate::measure::{self, Round};
use crate::report::Spread;
use crate::usage::warm_memory;
use crate::workload::{KIB_BATCHED, LARGE, STEADY, Stream};

/// Two intervals.
const ROUND: Duration = Duration::from_secs(20);
const HEAVY: Stream = Stream { bytes_per_second: Some(50e6), ..KIB_BATCHED };
const LOADS: [(&str, Stream); 3] = [
    ("3 MB/s in 16 KiB batches", STEADY),
    ("50 MB/s in 16 KiB batches", HEAVY),
    ("50 MB/s in 1 MB batches", Stream { bytes_per_second: Some(50e6), ..LARGE }),
];
const SLOW_PARTITIONS: i32 = 3000;
/// Each partition gets a record that often, for that long.
const SLOW_EVERY: Duration = Duration::from_secs(5);
const SLOW_FOR: Duration = Duration::from_secs(180);
const REST: Duration = Duration::from_secs(60);

/// A probe writes beside the load, and notes when each of its records was acknowledged.
pub fn loss(stage: &Stage) -> Result<()> {
    let mut lost = Vec::new();
    for round in 0..stage.rounds {
        let name = format!("loss-{round}");
        let mut cluster = stage.backing_up(&name)?;
        let (client, load) = (cluster.client(), measure::connect(&cluster, &HEAVY, "load")?);
        client.create(NewTopic::new("probe", 1))?;
        // The kills are spread evenly over an interval.
        let length = ROUND + Duration::from_secs(10).mul_f64(round as f64 / stage.rounds as f64);
        let (mut leader, began, mut acknowledged) = (client.leader("probe", 0)?, Instant::now(), Vec::new());
        let killed = thread::scope(|scope| {
            // It ends with its brokers.
            scope.spawn(|| load.run(2 * length).ok());
            while began.elapsed() < length {
                leader.produce("probe", 0, Acks::All, &Batch::of(["probe"]))?;
                acknowledged.push(Instant::now());
                thread::sleep(Duration::from_millis(10));
            }
            cluster.kill_together(&[0, 1, 2]).map(|()| Instant::now())
        })?;
        drop(cluster);
        let mut restored = stage.cluster("restored", &[stage.source(&name)])?;
        restored.start()?;
        let end = wait::until("the probe", || restored.client().offset_at("probe", 0, LATEST))?;
        lost.push(acknowledged.get(end as usize).map_or(0.0, |first| (killed - *first).as_secs_f64()));
    }
    println!("| Seconds of writes lost with all disks, at 50 MB/s | {} |", Spread::of(lost));
    Ok(())
}

pub fn cpu_and_latency(stage: &Stage) -> Result<()> {
    let mut plain = stage.cluster("plain", &[])?;
    plain.start()?;
    let clusters = [stage.backing_up("cost")?, plain];
    for (number, (title, load)) in LOADS.into_iter().enumerate() {
        let mut rounds = [Vec::new(), Vec::new()];
        for turn in 0..2 * stage.rounds {
            // Which goes first changes from pair to pair.
            let (side, topic) = ((turn + turn / 2) % 2, format!("load-{number}-{turn}"));
            let cluster = &clusters[side];
            warm_memory(load.bytes_per_second.unwrap_or_default() * ROUND.as_secs_f64() * 4.0);
            let connected = measure::connect(cluster, &load, &topic)?;
            rounds[side].push(Round::timing(cluster, || {
                let round = connected.run(ROUND)?;
                // What the last interval wrote is paid for afterwards. Asking how it stands would cost too.
                thread::sleep(ROUND * 3 / 5);
                Ok(round)
            })?);
            if side == 0 {
                backed_up(&cluster.client())?;
            }
            cluster.client().delete(&topic)?;
        }
        let both = |name: &str, of: fn(&Round) -> f64| {
            let [with, without] = rounds.each_ref().map(|rounds| Vec::from_iter(rounds.iter().map(of)));
            let ratio = Spread::of_ratios(&with, &without);
            println!(
                "| {title}: {name}, with backups; without; ratio | {}; {}; {ratio} |",
                Spread::of(with),
                Spread::of(without)
            );
        };
        both("brokers' CPU, µs a record", |it| it.broker_cpu_seconds * 1e6 / it.records);
        both("write to read, p99, ms", |it| it.latency_ms(0.99));
    }
    Ok(())
}

pub fn requests(stage: &Stage) -> Result<()> {
    let cluster = stage.backing_up("slow")?;
    let partitions = cluster.client().create(NewTopic::new("slow", SLOW_PARTITIONS))?;
    let mut connections = cluster.brokers().iter().map(|it| it.connect()).collect::<Result<Vec<_>>>()?;
    let most_per_second = |work: &mut dyn FnMut() -> Result<()>| {
        let (before, began) = (count_requests(&cluster)?, Instant::now());
        work()?;
        let made = count_requests(&cluster)?.into_iter().zip(before).map(|(after, before)| after - before);
        anyhow::Ok(made.reduce(f64::max).context("there are no brokers")? / began.elapsed().as_secs_f64())
    };
    let busy = most_per_second(&mut || {
        let (began, gap) = (Instant::now(), SLOW_EVERY / SLOW_PARTITIONS as u32);
        let turns = (0..).map(|turn| gap * turn).take_while(|due| *due < SLOW_FOR);
        for (due, (index, partition)) in turns.zip((0..SLOW_PARTITIONS).zip(&partitions).cycle()) {
            thread::sleep(due.saturating_sub(began.elapsed()));
            connections[partition.leader as usize].produce(
                "slow",
                index,
                Acks::All,
                &Batch::of([[b'x'; 100]]),
            )?;
        }
        Ok(())
    })?;
    println!(
        "| Requests a second of the busiest broker, with {SLOW_PARTITIONS} slow partitions | {busy:.2} |"
    );
    backed_up(&cluster.client())?;
    // Small pieces are merged after the last point.
    thread::sleep(ROUND * 2);
    let idle = most_per_second(&mut || {
        thread::sleep(REST);
        Ok(())
    })?;
    println!("| The same at rest | {idle:.2} |");
    Ok(())
}

fn count_requests(cluster: &Cluster) -> Result<Vec<f64>> {
    let count =
        |page: String| Ok(metrics::values(&page, "tailrace_remote_requests_total", &[])?.iter().sum());
    cluster.brokers().iter().map(|broker| count(broker.get("/metrics")?)).collect()
}

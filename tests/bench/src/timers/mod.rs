//! Schedule topics: lateness, a burst, the rate of scheduling, and ten million pending timers.

pub mod traffic;

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_rig::{Client, Cluster, LATEST, NewTopic, Partition, batch, wait};

use crate::measure;
use crate::report::Spread;
use crate::usage::{disk_bytes, memory_bytes, warm_memory};
use crate::workload::{STEADY, Stream};
use traffic::{Arrival, PARTITIONS, Shape, Until, now_ms, read, write};

const SHARDS: &str = "__tailrace_timers";
const HOUR_MS: i64 = 3_600_000;
const MILLION: u64 = 1_000_000;
const FLOOD: Shape = Shape {
    producers: 12,
    value_bytes: 100,
    batch_records: None,
    records_per_second: None,
    is_cancel: false,
};
const PACED: Shape =
    Shape { producers: 6, batch_records: Some(5), records_per_second: Some(5000.0), ..FLOOD };
/// The other topic: a thousand single records a second, so that a few seconds have a p99.
const BYSTANDER: Stream = Stream { batch_records: 1, bytes_per_second: Some(1024e3), ..STEADY };

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Lateness,
    Burst,
    Scheduling,
    Pending,
}

pub fn run(cluster: &mut Cluster, parts: &[Part], rounds: usize, duration: Duration) -> Result<()> {
    println!("\n| Timers | Measured | Aim |\n|---|---|---|");
    let wants = |part| parts.is_empty() || parts.contains(&part);
    wants(Part::Lateness).then(|| lateness(&cluster.client(), rounds)).transpose()?;
    wants(Part::Burst).then(|| burst(cluster, rounds)).transpose()?;
    wants(Part::Scheduling).then(|| scheduling(cluster, rounds, duration)).transpose()?;
    wants(Part::Pending).then(|| many_pending(cluster, rounds)).transpose().map(drop)
}

fn print(what: &str, figures: impl IntoIterator<Item = f64>, aim: &str) {
    println!("| {what} | {} | {aim} |", Spread::of(Vec::from_iter(figures)));
}

/// Returns the target's name.
fn create(client: &Client, schedule: &str) -> Result<String> {
    let target = format!("{schedule}-target");
    client.create(NewTopic::new(&target, PARTITIONS).replicas(3))?;
    client.create(
        NewTopic::new(schedule, PARTITIONS).replicas(3).config("tailrace.schedule.target", &target),
    )?;
    Ok(target)
}

fn distant() -> i64 {
    batch::now_ms() + fastrand::i64(HOUR_MS..25 * HOUR_MS)
}

/// Each record's lateness, sorted. Every record must have come once, and none early.
fn lateness_ms(arrivals: &[Arrival], count: u64) -> Result<Vec<f64>> {
    let (mut numbers, mut late) = (Vec::new(), Vec::new());
    for arrival in arrivals {
        for (number, due_ms) in arrival.records()? {
            numbers.push(number);
            late.push(arrival.read_ms - due_ms);
        }
    }
    numbers.sort_unstable();
    numbers.dedup();
    ensure!(
        numbers.len() as u64 == count && late.len() as u64 == count,
        "{} records came, of {count}",
        late.len()
    );
    late.sort_by(f64::total_cmp);
    ensure!(late[0] >= 0.0, "a record came {} ms early", -late[0]);
    Ok(late)
}

fn lateness(client: &Client, rounds: usize) -> Result<()> {
    const COUNT: u64 = 30_000;
    let round = |index| {
        let schedule = format!("lateness-{index}");
        let (target, due) = (create(client, &schedule)?, || batch::now_ms() + fastrand::i64(1000..2000));
        let arrivals = thread::scope(|scope| {
            let reader = scope.spawn(|| read(client, &target, COUNT));
            write(client, &schedule, PACED, Until::Numbers(0..COUNT), &due)?;
            reader.join().expect("the reader panicked")
        })?;
        lateness_ms(&arrivals, COUNT)
    };
    let all: Vec<_> = (0..rounds).map(round).collect::<Result<_>>()?;
    print("Lateness at 5,000 a second, p50, ms", all.iter().map(|it| it[it.len() / 2]), "");
    print("Lateness at 5,000 a second, p99, ms", all.iter().map(|it| it[it.len() * 99 / 100]), "50");
    Ok(())
}

fn burst(cluster: &Cluster, rounds: usize) -> Result<()> {
    let (client, mut results) = (&cluster.client(), Vec::new());
    // The first round is not counted. It finds how long to watch the other topic.
    let (mut watched, mut lead_ms) = (Duration::from_secs(1), 15_000);
    for index in 0..=rounds {
        let schedule = format!("burst-{index}");
        let target = create(client, &schedule)?;
        let [before, during] =
            ["before", "during"].map(|it| measure::connect(cluster, &BYSTANDER, &format!("{it}-{index}")));
        let (before, during) = (before?.run(watched)?, during?);
        let first_ms = batch::now_ms() + lead_ms;
        let (count, seconds) = write(client, &schedule, FLOOD, Until::Numbers(0..MILLION), &|| {
            first_ms + fastrand::i64(0..1000)
        })?;
        let wait_ms = u64::try_from(first_ms - batch::now_ms())
            .context("the timers were due before all were written")?;
        thread::sleep(Duration::from_millis(wait_ms.saturating_sub(2000)));
        warm_memory(1e9);
        thread::sleep(Duration::from_millis((first_ms - batch::now_ms()).max(0) as u64));
        let (arrivals, during) = thread::scope(|scope| {
            let (reader, during) = (scope.spawn(|| read(client, &target, count)), during.run(watched));
            anyhow::Ok((reader.join().expect("the reader panicked")?, during?))
        })?;
        lateness_ms(&arrivals, count)?;
        let took = (arrivals.iter().map(|it| it.read_ms).fold(0.0, f64::max) - first_ms as f64) / 1e3;
        (watched, lead_ms) = (Duration::from_secs_f64(took * 0.9), 4000 + (seconds * 2e3) as i64);
        results.extend((index > 0).then(|| (took, before.latency_ms(0.99), during.latency_ms(0.99))));
        [schedule, target].iter().try_for_each(|topic| client.delete(topic))?;
        until_freed(cluster)?;
    }
    print("A million due in one second: all delivered, s", results.iter().map(|it| it.0), "10");
    print("Another topic's p99 before, ms", results.iter().map(|it| it.1), "");
    print("Its p99 meanwhile, ms", results.iter().map(|it| it.2), "");
    print("Their ratio", results.iter().map(|it| it.2 / it.1), "2");
    Ok(())
}

/// Until the logs of deleted topics, and their timers, are off the disk.
fn until_freed(cluster: &Cluster) -> Result<()> {
    // A segment for each replica of each shard, and the other topic.
    const LEFTOVER_BYTES: u64 = 700 << 20;
    wait::until("room to be freed", || {
        let bytes = disk_bytes(cluster.data_dir());
        ensure!(bytes < LEFTOVER_BYTES, "{bytes} bytes remain");
        Ok(())
    })
}

fn scheduling(cluster: &Cluster, rounds: usize, duration: Duration) -> Result<()> {
    let (client, mut rates) = (&cluster.client(), [Vec::new(), Vec::new()]);
    for turn in 0..2 * rounds {
        let (is_schedule, topic) = (turn % 4 == 1 || turn % 4 == 2, format!("scheduling-{turn}"));
        let new = NewTopic::new(&topic, PARTITIONS).replicas(3);
        client.create(if is_schedule { new.config("tailrace.schedule.target", "unused") } else { new })?;
        warm_memory(4e9);
        let shape = Shape { value_bytes: 1024, ..FLOOD };
        let (count, seconds) = write(client, &topic, shape, Until::Elapsed(duration), &distant)?;
        rates[usize::from(is_schedule)].push(count as f64 / seconds);
        client.delete(&topic)?;
        until_freed(cluster)?;
    }
    let [plain, scheduled] = &rates;
    print("1 KiB records a second into a plain topic", plain.iter().copied(), "");
    print("Into a schedule topic", scheduled.iter().copied(), "");
    print("Their ratio", scheduled.iter().zip(plain).map(|(scheduled, plain)| scheduled / plain), "0.25");
    Ok(())
}

fn many_pending(cluster: &mut Cluster, rounds: usize) -> Result<()> {
    const SCHEDULE: &str = "many";
    let (client, mut memories, mut pending) = (cluster.client(), Vec::new(), 0);
    create(&client, "first")?;
    write(&client, "first", PACED, Until::Numbers(0..1), &distant)?;
    // Fresh processes, so that the earlier rounds' memory hides nothing.
    for id in 0..3 {
        cluster[id].terminate()?;
        restart(cluster, id)?;
    }
    create(&client, SCHEDULE)?;
    for total in [MILLION, 10 * MILLION] {
        let (count, seconds) = write(&client, SCHEDULE, FLOOD, Until::Numbers(pending..total), &distant)?;
        pending += count;
        let resident = |broker: &tailrace_rig::Broker| {
            Ok(memory_bytes(broker.process()?.id())?.0 as f64 / f64::from(1 << 20))
        };
        memories.push(cluster.brokers().iter().map(resident).collect::<Result<Vec<_>>>()?);
        print(
            &format!("100 B timers scheduled a second, up to {total} pending"),
            [count as f64 / seconds],
            "",
        );
        print("Each broker's resident memory then, MiB", memories[memories.len() - 1].clone(), "");
    }
    let growth = memories[1].iter().zip(&memories[0]).map(|(after, before)| after - before);
    print("The most that one grew, MiB", [growth.fold(f64::MIN, f64::max)], "64");

    let cancels = Shape { value_bytes: 0, batch_records: Some(50), is_cancel: true, ..FLOOD };
    let (cancelled, seconds) = write(&client, SCHEDULE, cancels, Until::Numbers(0..30_000), &distant)?;
    print("Cancels a second, with ten million pending", [cancelled as f64 / seconds], "");
    let gaps: Vec<_> = (0..rounds).map(|index| failover(cluster, SCHEDULE, index)).collect::<Result<_>>()?;
    print("Delivering to every partition again after `kill -9`, s", gaps, "3");
    let series = format!("tailrace_timers_pending{{topic=\"{SCHEDULE}\"}} {}\n", pending - cancelled);
    ensure!(cluster[0].get("/metrics/cluster")?.contains(&series), "the scrape lacks {series}");
    Ok(())
}

fn restart(cluster: &mut Cluster, id: i32) -> Result<()> {
    cluster[id].spawn()?;
    cluster[id].wait_ready()?;
    let is_settled = |it: &Partition| it.is_whole() && it.leader == it.replicas[0];
    cluster.client().wait_for(SHARDS, "the preferred leaders", is_settled).map(drop)
}

/// Kills the broker that holds the timers, while some are due in every millisecond.
fn failover(cluster: &mut Cluster, schedule: &str, index: usize) -> Result<f64> {
    const COUNT: u64 = 6000;
    let (client, target) = (&cluster.client(), &format!("failover-{index}"));
    client.create(NewTopic::new(target, PARTITIONS).replicas(3))?;
    client.set_config(schedule, "tailrace.schedule.target", Some(target))?;
    let ends = (0..).zip(client.partitions(SHARDS)?);
    let ends = ends.map(|(index, it)| Ok((client.offset_at(SHARDS, index, LATEST)?, it.leader)));
    let (_, victim) = ends.collect::<Result<Vec<_>>>()?.into_iter().max().context("there are no shards")?;
    let (first_ms, shape) = (batch::now_ms() + 2000, Shape { batch_records: Some(50), ..FLOOD });
    let numbers = Until::Numbers(20 * MILLION..20 * MILLION + COUNT);
    write(client, schedule, shape, numbers, &|| first_ms + fastrand::i64(0..6000))?;
    let (arrivals, killed_ms) = thread::scope(|scope| {
        let reader = scope.spawn(|| read(client, target, COUNT));
        thread::sleep(Duration::from_millis((first_ms + 1000 - batch::now_ms()).try_into()?));
        let killed_ms = now_ms();
        cluster[victim].kill()?;
        anyhow::Ok((reader.join().expect("the reader panicked")?, killed_ms))
    })?;
    lateness_ms(&arrivals, COUNT)?;
    let mut resumed_ms = vec![f64::INFINITY; PARTITIONS as usize];
    for arrival in &arrivals {
        if arrival.records()?.iter().any(|(_, due_ms)| *due_ms > killed_ms + 50.0) {
            resumed_ms[arrival.partition as usize] =
                resumed_ms[arrival.partition as usize].min(arrival.read_ms);
        }
    }
    restart(cluster, victim)?;
    Ok((resumed_ms.into_iter().fold(0.0, f64::max) - killed_ms) / 1e3)
}

//! Consumers whose replies take memory, against a broker of 256 MiB.

use std::thread;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::FetchRequest;
use tailrace_tests::share::Consumer;
use tailrace_tests::*;

use super::holdings::{evicted, peak_memory_bytes, unsent_bytes};
use super::nuisances::{allow_open_files, stuck_consumer};

const MEMORY_BYTES: u64 = 256 << 20;
const PARTITIONS: i32 = 16;
const CONSUMERS: usize = 50;
const RECORDS_PER_BATCH: i64 = 10;

/// With a topic of batches of 1 MB, and a view that shows all of it.
fn filled(partitions: i32, batches: i64) -> Result<TestCluster> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster[0].flags.push(format!("--memory-bytes={MEMORY_BYTES}"));
    cluster.start()?;
    let (client, value) = (cluster.client(), "v".repeat(100_000));
    client.create(NewTopic::new("source", partitions))?;
    client.create(NewTopic::view("view", "source", "key = 'k'"))?;
    for partition in (0..partitions).flat_map(|partition| (0..batches).map(move |_| partition)) {
        let records = (0..RECORDS_PER_BATCH).map(|_| ("k", Some(&*value)));
        client.append("source", partition, Batch::keyed(batch::now_ms(), records))?;
    }
    Ok(cluster)
}

fn whole(topic: &str) -> FetchRequest {
    fetch_request(topic, (0..PARTITIONS).map(|partition| (partition, 0)), 500)
}

/// Reads one batch of each partition.
fn consume(broker: &Broker, topic: &str) -> Result<()> {
    let (mut connection, mut left) = (broker.connect()?, Vec::from_iter(0..PARTITIONS));
    wait::until("every partition's records", || {
        let request = fetch_request(topic, left.iter().map(|partition| (*partition, 0)), 500);
        for found in &connection.call(Connection::BY_NAME, &request)?.responses[0].partitions {
            check(found.error_code)?;
            if found.records.as_ref().is_some_and(|records| records.len() > 1_000_000) {
                left.retain(|partition| *partition != found.partition_index);
            }
        }
        ensure!(left.is_empty(), "{left:?} gave none");
        Ok(())
    })
}

fn together(count: usize, each: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let each = &each;
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || each(number))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a consumer panicked")?)
    })
}

fn check_peak(broker: &Broker) -> Result<()> {
    let peak = peak_memory_bytes(broker.process()?)?;
    println!("the broker's resident memory peaked at {} MiB", peak >> 20);
    ensure!(peak < MEMORY_BYTES, "the broker outgrew its memory");
    wait::until("all the memory for replies to be given back", || {
        (broker.metric("tailrace_reply_memory_bytes")? == 0.0).then_some(()).context("some is held")
    })
}

#[test]
#[ignore = "moves a gigabyte: cargo xtask faults"]
fn fifty_consumers_of_a_wide_view_all_get_their_records() -> Result<()> {
    let cluster = filled(PARTITIONS, 1)?;
    together(CONSUMERS, |_| consume(&cluster[0], "view"))?;
    check_peak(&cluster[0])
}

#[test]
#[ignore = "waits for stuck consumers to be closed: cargo xtask faults"]
fn stuck_consumers_of_a_view_starve_nobody() -> Result<()> {
    let cluster = filled(PARTITIONS, 1)?;
    let (broker, mut stuck) = (&cluster[0], Vec::new());
    for _ in 0..CONSUMERS {
        let mut consumer = broker.connect()?;
        consumer.send(Connection::BY_NAME, &whole("view"))?;
        stuck.push(consumer);
    }
    // A plain consumer needs none of that memory, and gets everything in one reply.
    let plain = broker.connect()?.call(Connection::BY_NAME, &whole("source"))?;
    assert!(
        plain.responses[0].partitions.iter().all(|it| it.records.as_ref().is_some_and(|it| !it.is_empty()))
    );
    consume(broker, "view")?;
    assert!(evicted(broker, "reply_memory")? > 0.0);
    drop(stuck);
    check_peak(broker)
}

#[test]
#[ignore = "moves a gigabyte: cargo xtask faults"]
fn fifty_queues_on_a_view_all_get_their_records() -> Result<()> {
    const BATCHES: i64 = 16;
    let cluster = filled(1, BATCHES)?;
    let client = cluster.client();
    together(CONSUMERS, |number| {
        let group = format!("queue-{number}");
        client.configure_group(&group, &[("share.auto.offset.reset", "earliest")])?;
        let (mut consumer, mut next) = (Consumer::join(&client, &group, "m", "view", 0)?, 0);
        while next < BATCHES * RECORDS_PER_BATCH {
            let delivered = consumer.poll()?;
            ensure!(delivered[0].offset == next, "offset {} came for {next}", delivered[0].offset);
            next += delivered.len() as i64;
            consumer.settle_all(&delivered, share::ACCEPT)?;
        }
        Ok(())
    })?;
    check_peak(&cluster[0])
}

#[test]
#[ignore = "opens a thousand connections: cargo xtask faults"]
fn stuck_consumers_leave_little_in_the_kernels_buffers() -> Result<()> {
    allow_open_files()?;
    let cluster = filled(PARTITIONS, 1)?;
    let (broker, request) = (&cluster[0], whole("source"));
    let mut stuck = (0..20).map(|_| stuck_consumer(broker, &request)).collect::<Result<Vec<_>>>()?;
    let each = unsent_bytes(broker)? / 20;
    assert!((1..256 << 10).contains(&each), "each has {each} bytes");
    for _ in 0..1000 {
        stuck.push(stuck_consumer(broker, &request)?);
    }
    let all = wait::until("the kernel's buffers to be within their share", || {
        let all = unsent_bytes(broker)?;
        ensure!(all <= MEMORY_BYTES / 8, "they hold {all} bytes");
        Ok(all)
    })?;
    println!("{} KiB for each, and {} MiB in all", each >> 10, all >> 20);
    consume(broker, "source")
}

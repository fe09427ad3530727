//! Every kind of heavy and hostile client at once, against a small broker.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError::MessageTooLarge;
use kafka_protocol::messages::ApiKey;
use tailrace_tests::*;

use super::capped::Capped;
use super::nuisances::{allow_open_files, greedy_fetches, lie, snappy_bomb, zstd_bomb};

const MEMORY_BYTES: u64 = 256 << 20;
const IDLERS: usize = 5000;
const DEAF_CONSUMERS: usize = 300;
const PRODUCERS: usize = 200;
const FLOODED_PARTITIONS: i32 = 4;
/// The well-behaved client goes on until every nuisance has had this many turns.
const TURNS: usize = 3;
const LEAST_ROUNDS: i64 = 10;

/// One turn of a client that makes trouble over and over.
type Nuisance<'a> = Box<dyn FnMut() -> Result<()> + Send + 'a>;

#[test]
#[ignore = "takes every core, and wants root for a cgroup: cargo xtask faults"]
fn a_broker_of_256_mib_keeps_serving() -> Result<()> {
    allow_open_files()?;
    let cluster = TestCluster::plan(1, &[])?;
    let (broker, address) = (&cluster[0], cluster[0].ports.kafka.as_str());
    let (capped, client) = (Capped::start(broker, MEMORY_BYTES)?, Client::new([address]));
    client.create(NewTopic::new("calm", 1))?;
    client.create(NewTopic::new("bombs", 1))?;
    client.create(NewTopic::view("bombs-seen", "bombs", "value.id = 1"))?;
    let flood = NewTopic::new("flood", FLOODED_PARTITIONS).config("retention.bytes", "0");
    client.create(flood.config("segment.bytes", "33554432"))?;
    let fetches = greedy_fetches(&client, "unread")?;
    let mut bystander = broker.connect()?;

    // Each has had a large reply before it falls silent.
    let idle = |_| broker.connect().and_then(|mut it| it.fetch("unread", 0, 0).map(|_| it));
    let mut idlers: Vec<_> = (0..IDLERS).map(idle).collect::<Result<_>>()?;
    let floods = floods()?;
    let mut nuisances = vec![deaf_consumers(address, &fetches)];
    nuisances.extend(floods.iter().cycle().take(PRODUCERS).map(|request| producer(broker, request)));
    nuisances.extend([zstd_bomb(1024), zstd_bomb(120), snappy_bomb()].map(|bomb| bomber(broker, bomb)));
    nuisances.extend([view_reader(broker), view_reader(broker)]);
    let lies =
        [(100 << 20, 100), (100 << 20, 5000), (100 << 20, 20 << 20), (1 << 20, 1_000_000), (i32::MAX, 100)];
    nuisances.extend(lies.map(|(claimed, sent)| liar(address, lie(ApiKey::Produce, claimed, sent))));

    let (is_over, turns) =
        (AtomicBool::new(false), Vec::from_iter(nuisances.iter().map(|_| AtomicUsize::new(0))));
    let served = thread::scope(|scope| {
        for (mut nuisance, turns) in nuisances.into_iter().zip(&turns) {
            let is_over = &is_over;
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    // The broker may hang up on any of them.
                    match nuisance() {
                        Ok(()) => drop(turns.fetch_add(1, Relaxed)),
                        Err(_) => thread::sleep(Duration::from_millis(100)),
                    }
                }
            });
        }
        let served = behave(broker, &mut bystander, || turns.iter().position(|it| it.load(Relaxed) < TURNS));
        is_over.store(true, Relaxed);
        served
    });
    capped.check()?;
    served?;
    idlers
        .iter_mut()
        .try_for_each(|idler| idler.metadata(&[]).map(drop))
        .context("an idle client was dropped")
}

/// Writes and reads back, on one connection and with no retries. Each round a newcomer connects too.
fn behave(broker: &Broker, connection: &mut Connection, laggard: impl Fn() -> Option<usize>) -> Result<()> {
    let (began, mut round, mut slowest) = (Instant::now(), 0, Duration::ZERO);
    while round < LEAST_ROUNDS || laggard().is_some() {
        ensure!(began.elapsed() < 2 * wait::DEADLINE, "nuisance {:?} gets nowhere", laggard());
        // Large enough to need its share of the memory for requests.
        let (value, start) = (format!("{round:09} ").repeat(5000), Instant::now());
        ensure!(connection.produce("calm", 0, Acks::All, &Batch::of([&value]))? == round);
        ensure!(connection.fetch("calm", 0, round)?.first().context("it is gone")?.values()? == [value]);
        check(broker.connect()?.metadata(&["calm"])?.topics[0].error_code)?;
        (round, slowest) = (round + 1, slowest.max(start.elapsed()));
    }
    println!("{round} rounds in {:.1?}, the slowest in {slowest:.1?}", began.elapsed());
    Ok(())
}

fn floods() -> Result<Vec<Vec<u8>>> {
    let batch = Batch::of([vec![b'f'; 900_000]]);
    let request =
        |partition| frame(Connection::BY_NAME, &produce_request("flood", partition, Acks::All, &batch));
    (0..FLOODED_PARTITIONS).map(request).collect()
}

fn producer<'a>(broker: &'a Broker, request: &[u8]) -> Nuisance<'a> {
    let (mut request, mut kept) = (request.to_vec(), None);
    Box::new(move || {
        let mut connection = kept.take().map_or_else(|| broker.connect(), Ok)?;
        connection.send_frame(&mut request)?;
        connection.receive_produced()?;
        kept = Some(connection);
        Ok(())
    })
}

/// A turn counts only if every bomb of a run is refused as too large.
fn bomber(broker: &Broker, bomb: Batch) -> Nuisance<'_> {
    let request = produce_request("bombs", 0, Acks::Leader, &bomb);
    let run = (200_000 / bomb.0.len()).clamp(1, 10);
    Box::new(move || {
        let mut connection = broker.connect()?;
        (0..run).try_for_each(|_| connection.send(Connection::BY_NAME, &request))?;
        (0..run).try_for_each(|_| {
            let refused = connection.receive_produced().err().context("a bomb was stored")?;
            ensure!(refused.downcast_ref() == Some(&MessageTooLarge), refused);
            Ok(())
        })
    })
}

/// Stores a bomb that is just within the limit, and has a view decompress it.
fn view_reader(broker: &Broker) -> Nuisance<'_> {
    Box::new(move || {
        let mut connection = broker.connect()?;
        let offset = connection.produce("bombs", 0, Acks::All, &zstd_bomb(15))?;
        connection.fetch("bombs-seen", 0, offset).map(drop)
    })
}

/// Over its turns it opens them all, and it closes none.
fn deaf_consumers<'a>(address: &'a str, fetches: &'a [u8]) -> Nuisance<'a> {
    let mut open = Vec::new();
    Box::new(move || {
        for _ in 0..(DEAF_CONSUMERS / TURNS).min(DEAF_CONSUMERS - open.len()) {
            let mut consumer = TcpStream::connect(address)?;
            consumer.write_all(fetches)?;
            open.push(consumer);
        }
        thread::sleep(Duration::from_secs(1));
        Ok(())
    })
}

/// It adds a stalled connection each second.
fn liar(address: &str, start: Vec<u8>) -> Nuisance<'_> {
    let mut open = Vec::new();
    Box::new(move || {
        let mut liar = TcpStream::connect(address)?;
        liar.set_write_timeout(Some(Duration::from_secs(2)))?;
        // The broker may refuse it at once, or leave it unread.
        let _ = liar.write_all(&start);
        open.push(liar);
        thread::sleep(Duration::from_secs(1));
        Ok(())
    })
}

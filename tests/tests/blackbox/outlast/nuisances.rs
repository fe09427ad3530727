//! What careless and hostile clients send.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{self, Command};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::{ApiKey, FetchRequest};
use tailrace_tests::batch::{ATTRIBUTES_AT, HEADER_BYTES, LENGTH_AT};
use tailrace_tests::*;

/// The first `sent` bytes of a frame that claims to have `claimed`.
pub fn lie(key: ApiKey, claimed: i32, sent: usize) -> Vec<u8> {
    let mut frame = [&claimed.to_be_bytes()[..], &(key as i16).to_be_bytes()].concat();
    frame.resize(4 + sent, 0);
    frame
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// What precedes the zeroes of a record that has no key and no headers. The count of those is the last zero.
fn record_start(zeroes: usize) -> Vec<u8> {
    let fields = [&[0, 0, 0, 1][..], &varint(2 * (zeroes - 1))].concat();
    [varint(2 * (fields.len() + zeroes)), fields].concat()
}

fn batch_around(codec: u8, payload: &[u8]) -> Batch {
    let bytes = [&Batch::of([""]).0[..HEADER_BYTES], payload].concat();
    let length = (bytes.len() - LENGTH_AT - 4) as i32;
    Batch(bytes).patched(LENGTH_AT, &length.to_be_bytes()).patched(ATTRIBUTES_AT, &[0, codec])
}

/// A valid batch of 32 bytes for each MiB that it decompresses to, with zstd's largest usual window.
pub fn zstd_bomb(mib: usize) -> Batch {
    const MAGIC_AND_WINDOW: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3];
    const BLOCK_BYTES: usize = 128 << 10;
    let block = |bytes: usize, is_run: bool, is_last: bool, content: &[u8]| {
        [&(bytes << 3 | usize::from(is_run) << 1 | usize::from(is_last)).to_le_bytes()[..3], content].concat()
    };
    let start = record_start(mib << 20);
    let runs = block(BLOCK_BYTES, true, false, &[0]).repeat((mib << 20) / BLOCK_BYTES);
    let blocks = [block(start.len(), false, false, &start), runs, block(0, false, true, &[])].concat();
    batch_around(4, &[&MAGIC_AND_WINDOW[..], &blocks].concat())
}

/// A valid batch of under 1 MB that decompresses to 20 MB in one piece.
pub fn snappy_bomb() -> Batch {
    const REPEAT_THE_LAST_BYTE_64_TIMES: [u8; 3] = [0xfe, 1, 0];
    const REPEATS: usize = 320_000;
    let literal = [record_start(1 + 64 * REPEATS), vec![0]].concat();
    let (size, tag) = (varint(literal.len() + 64 * REPEATS), vec![(literal.len() as u8 - 1) << 2]);
    batch_around(2, &[size, tag, literal, REPEAT_THE_LAST_BYTE_64_TIMES.repeat(REPEATS)].concat())
}

/// Fills a topic with batches too small for `sendfile`, and returns a run of fetches of all of them
/// whose replies no socket has room for.
pub fn greedy_fetches(client: &Client, topic: &str) -> Result<Vec<u8>> {
    const PARTITIONS: i32 = 64;
    client.create(NewTopic::new(topic, PARTITIONS))?;
    for partition in 0..PARTITIONS {
        client.append(topic, partition, Batch::of([vec![b'u'; 16_000]]))?;
    }
    let fetch = fetch_request(topic, (0..PARTITIONS).map(|partition| (partition, 0)), 0);
    Ok(frame(Connection::BY_NAME, &fetch)?.repeat(20))
}

/// Creates a topic of batches of 900 kB, and returns a fetch of them all.
pub fn fill_to_pin(client: &Client, topic: NewTopic, batches: usize) -> Result<FetchRequest> {
    let name = topic.0.name.to_string();
    client.create(topic)?;
    (0..batches).try_for_each(|_| client.append(&name, 0, Batch::of([vec![b'p'; 900_000]])).map(drop))?;
    let mut request = fetch_request(&name, [(0, 0)], 0);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    Ok(request)
}

/// It has read the first byte of its reply.
pub fn stuck_consumer(broker: &Broker, request: &FetchRequest) -> Result<TcpStream> {
    let mut consumer = TcpStream::connect(&broker.ports.kafka)?;
    consumer.set_read_timeout(Some(wait::DEADLINE))?;
    consumer.write_all(&frame(Connection::BY_NAME, request)?)?;
    consumer.read_exact(&mut [0])?;
    Ok(consumer)
}

pub fn silent(address: &str, count: usize) -> Result<VecDeque<TcpStream>> {
    (0..count).map(|_| Ok(TcpStream::connect(address)?)).collect()
}

/// Keeps `count` silent connections to each address, and renews hundreds of them each second.
pub fn during_flood<T>(addresses: &[String], count: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut floods = addresses.iter().map(|address| silent(address, count)).collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                for (address, flood) in addresses.iter().zip(&mut floods) {
                    flood.extend(silent(address, 20).unwrap_or_default());
                    flood.drain(..flood.len() - count);
                }
            }
        });
        let _working = working;
        work()
    })
}

/// For the test's own end of its connections.
pub fn allow_open_files() -> Result<()> {
    const FILES: usize = 10_000;
    let limit = [format!("--pid={}", process::id()), format!("--nofile={FILES}:")];
    let status = Command::new("prlimit").args(limit).status().context("this needs util-linux's prlimit")?;
    ensure!(status.success(), "this needs to open {FILES} files");
    Ok(())
}

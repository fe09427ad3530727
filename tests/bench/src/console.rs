//! How fast a search reads, what it costs the producers, and how soon the console's pages can be used.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::CreateTopicsRequest;
use serde_json::Value;
use tailrace_rig::api::Api;
use tailrace_rig::{Acks, Batch, Client, Cluster, NewTopic, batch, check, wait};
use tailrace_tests::{Group, Membership, workspace};

use crate::measure;
use crate::report::Spread;
use crate::workload::STEADY;

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 6;
/// Of about 256 bytes, in batches of 16 KiB.
const RECORDS: usize = 4_000_000;
const BATCH_RECORDS: usize = 64;
/// Each finds one record.
const SEARCHES: [(&str, &str); 2] =
    [("key", "key=order-3000000"), ("a field", "filter=value.number = 3000000")];
const ROUND: Duration = Duration::from_secs(8);
/// Of topics, and of groups.
const MANY: usize = 10_000;

pub fn run(cluster: &Cluster, rounds: usize) -> Result<()> {
    let (client, api) = (cluster.client(), cluster[0].api());
    fill(&client)?;
    println!("\n| Figure | Median, least and most |\n|---|---|");
    for (name, query) in SEARCHES {
        let speeds = (0..rounds).map(|_| search(&api, query)).collect::<Result<_>>()?;
        println!("| A search by {name}, MB a second | {} |", Spread::of(speeds));
        beside_producers(cluster, query, rounds)?;
    }
    crowd(&client)?;
    wait::until("every group", || {
        let page = api.get("groups?limit=1")?;
        ensure!(page["total"] == MANY && page["is_complete"] == true, "{page}");
        Ok(())
    })?;
    time_pages(&cluster[0].ports.api)
}

fn fill(client: &Client) -> Result<()> {
    client.create(NewTopic::new(TOPIC, PARTITIONS))?;
    let mut leaders = (0..PARTITIONS).map(|index| client.leader(TOPIC, index)).collect::<Result<Vec<_>>>()?;
    let note = "x".repeat(200);
    for (first, partition) in (0..RECORDS).step_by(BATCH_RECORDS).zip((0..PARTITIONS).cycle()) {
        let order =
            |number| (format!("order-{number}"), format!(r#"{{"note": "{note}", "number": {number}}}"#));
        let orders = Vec::from_iter((first..first + BATCH_RECORDS).map(order));
        let batch = Batch::keyed(batch::now_ms(), orders.iter().map(|(key, value)| (&**key, Some(&**value))));
        leaders[partition as usize].produce(TOPIC, partition, Acks::All, &batch)?;
    }
    Ok(())
}

/// Goes through the whole topic, and returns the MB a second.
fn search(api: &Api, query: &str) -> Result<f64> {
    let (began, mut cursor, mut found) = (Instant::now(), String::new(), 0);
    loop {
        let page = api.get(&format!("topics/{TOPIC}/records?{query}&cursor={cursor}"))?;
        found += page["items"].as_array().map_or(0, Vec::len);
        match page["next"].as_str() {
            Some(next) => cursor = next.into(),
            None => {
                ensure!(found == 1 && page["searched"]["records"] == RECORDS, "it found {found}: {page}");
                return Ok(page["searched"]["bytes"].as_f64().context("no bytes")?
                    / 1e6
                    / began.elapsed().as_secs_f64());
            }
        }
    }
}

fn beside_producers(cluster: &Cluster, query: &str, rounds: usize) -> Result<()> {
    let (api, mut quiet, mut disturbed, mut speeds) = (cluster[0].api(), Vec::new(), Vec::new(), Vec::new());
    for round in 0..2 * rounds {
        // Which goes first changes from pair to pair.
        let (searches, topic, is_over) =
            (round % 2 != round / 2 % 2, format!("load-{round}"), AtomicBool::new(false));
        let load = measure::connect(cluster, &STEADY, &topic)?;
        let done = thread::scope(|scope| {
            let again = || (searches && !is_over.load(Relaxed)).then(|| search(&api, query));
            let searcher = scope.spawn(move || std::iter::from_fn(again).collect::<Result<Vec<_>>>());
            let done = load.run(ROUND);
            is_over.store(true, Relaxed);
            speeds.extend(searcher.join().expect("the searcher panicked")?);
            done
        })?;
        if searches { &mut disturbed } else { &mut quiet }.push(done.latency_ms(0.99));
        cluster.client().delete(&topic)?;
    }
    println!("| The same beside producers | {} |", Spread::of(speeds));
    println!(
        "| The ratio of their p99 with it to their p99 without | {} |",
        Spread::of_ratios(&disturbed, &quiet)
    );
    println!("| Write to read, p99, ms, with it | {} |", Spread::of(disturbed));
    println!("| The same, without | {} |", Spread::of(quiet));
    Ok(())
}

/// Each topic gets records, and a group that has read some of them.
fn crowd(client: &Client) -> Result<()> {
    let names = Vec::from_iter((0..MANY).map(|number| format!("topic-{number}")));
    for part in names.chunks(500) {
        let topics = part.iter().map(|name| NewTopic::new(name, 1).0).collect();
        let reply = client
            .connect()?
            .call(7, &CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(60_000))?;
        reply.topics.iter().try_for_each(|topic| check(topic.error_code))?;
    }
    names.iter().enumerate().try_for_each(|(number, topic)| {
        client.append(topic, 0, Batch::of(["record"; 10]))?;
        Group::find(client, &format!("group-{number}"), topic)?.commit(
            &Membership::outsider(),
            0,
            number as i64 % 10,
        )
    })
}

fn time_pages(address: &str) -> Result<()> {
    let installed = Command::new("make")
        .args(["--silent", "console"])
        .current_dir(workspace().join("tests/clients"))
        .status()?;
    ensure!(installed.success(), "the browser's driver is not installed");
    let mut node = Command::new("node");
    node.args(["tools/pages.js", &format!("http://{address}"), TOPIC, "group-1"]);
    let timed = node.current_dir(workspace().join("tests/console")).output()?;
    ensure!(timed.status.success(), "{}", String::from_utf8_lossy(&timed.stderr));
    println!(
        "\n| Page, among {MANY} topics and {MANY} groups | Median ms until it can be used | Most |\n|---|---|---|"
    );
    for line in String::from_utf8(timed.stdout)?.lines() {
        let row: Value = serde_json::from_str(line)?;
        println!(
            "| {} | {} | {} |",
            row["page"].as_str().unwrap_or_default(),
            row["median_ms"],
            row["max_ms"]
        );
    }
    Ok(())
}

//! RocketMQ's protocol: Tailrace with one broker and with three, beside Apache RocketMQ with one.

mod apache;
mod load;
mod pipeline;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tailrace_rig::{Cluster, LATEST, NewTopic, Process, wait};

use crate::measure::LONG_WAIT;
use crate::report::Spread;
use crate::systems::System;
use crate::usage::{compiler_seconds, cpu_seconds, memory_bytes, warm_memory};
use crate::workload::Target::{self, AtLeast, AtMost};
use load::Channel;

pub use apache::RocketMq;

const QUEUES: i32 = 8;
const RESTING_CORES: f64 = 0.1;
/// Each with its type in RocketMQ.
const TOPICS: [(&str, &str); 3] = [("plain", "NORMAL"), ("half", "TRANSACTION"), ("delayed", "DELAY")];
const FIGURES: [(&str, Option<Target>); 11] = [
    ("1 KiB sends a second", Some(AtLeast(3.0))),
    ("Brokers' CPU, µs a send", None),
    ("Receives with acknowledgement a second", Some(AtLeast(3.0))),
    ("Brokers' CPU, µs a receive with acknowledgement", None),
    ("Half messages committed a second", Some(AtLeast(3.0))),
    ("Brokers' CPU, µs a half message", None),
    ("Send to receive, p50, ms", None),
    ("Send to receive, p99, ms", Some(AtMost(1.0 / 3.0))),
    ("A delayed message's lateness, p50, ms", None),
    ("A delayed message's lateness, p99, ms", Some(AtMost(0.1))),
    ("Anonymous memory of all processes, MiB", Some(AtMost(0.1))),
];
type Round = [f64; FIGURES.len()];

pub struct Entrant {
    name: &'static str,
    addresses: Vec<String>,
    processes: Vec<u32>,
    servers: Servers,
    rounds: Vec<Round>,
}

enum Servers {
    Tailrace(Box<Cluster>),
    RocketMq { _running: RocketMq },
}

impl Entrant {
    pub fn tailrace(cluster: Cluster) -> Result<Entrant> {
        let addresses = Vec::from_iter(cluster.brokers().iter().map(|it| it.ports.rocketmq.clone()));
        for (topic, _) in TOPICS {
            cluster.client().create(NewTopic::new(topic, QUEUES).replicas(addresses.len().try_into()?))?;
        }
        let name = if addresses.len() == 1 { "Tailrace" } else { "Tailrace, replicated" };
        Entrant::new(name, addresses, cluster.process_ids()?, Servers::Tailrace(cluster.into()))
    }

    pub fn rocketmq(servers: RocketMq) -> Result<Entrant> {
        TOPICS.iter().try_for_each(|(topic, kind)| servers.create_topic(topic, kind, QUEUES))?;
        let processes = servers.processes.iter().map(Process::id).collect();
        Entrant::new(
            "RocketMQ",
            vec![apache::ENDPOINT.into()],
            processes,
            Servers::RocketMq { _running: servers },
        )
    }

    fn new(
        name: &'static str,
        addresses: Vec<String>,
        processes: Vec<u32>,
        servers: Servers,
    ) -> Result<Entrant> {
        eprintln!("{name} runs as processes {processes:?}");
        TOPICS.iter().try_for_each(|(topic, _)| Channel::open(&addresses, topic)?.begin())?;
        Ok(Entrant { name, addresses, processes, servers, rounds: Vec::new() })
    }

    /// How many committed half messages are in their topic. RocketMQ has put each there before it answers.
    fn delivered(&self) -> Result<Option<u64>> {
        let Servers::Tailrace(cluster) = &self.servers else { return Ok(None) };
        let ends = (0..QUEUES).map(|partition| cluster.client().offset_at(TOPICS[1].0, partition, LATEST));
        Ok(Some(ends.sum::<Result<i64>>()? as u64))
    }

    /// `work` returns its count, and its seconds if they are fewer than it took. Returns the rate and the CPU's µs.
    fn timed(&self, work: impl FnOnce() -> Result<(u64, Option<f64>)>) -> Result<(u64, f64, f64)> {
        let (began, cpu_before) = (Instant::now(), cpu_seconds(&self.processes)?);
        let (count, seconds) = work()?;
        let rate = count as f64 / seconds.unwrap_or(began.elapsed().as_secs_f64());
        Ok((count, rate, (cpu_seconds(&self.processes)? - cpu_before) * 1e6 / count as f64))
    }

    fn round(&self, duration: Duration) -> Result<Round> {
        let open = |index: usize| Channel::open(&self.addresses, TOPICS[index].0);
        let plain = open(0)?;
        warm_memory(1e9);
        let (count, sends, send_cpu) = self.timed(|| Ok((plain.flood(duration, false)?, None)))?;
        let (_, receives, receive_cpu) = self.timed(|| Ok((count, Some(plain.drain(count)?.seconds))))?;
        let (half, before) = (open(1)?, self.delivered()?);
        let (count, commits, commit_cpu) = self.timed(|| {
            let count = half.flood(duration, true)?;
            wait::within(LONG_WAIT, "the committed messages", || {
                ensure!(self.delivered()? == before.map(|it| it + count), "some are missing");
                Ok((count, None))
            })
        })?;
        half.drain(count)?;
        let quantiles = |sorted: Vec<f64>| [50, 99].map(|percent| sorted[sorted.len() * percent / 100]);
        let [p50, p99] = quantiles(open(0)?.pace(duration, None)?);
        let [late_p50, late_p99] = quantiles(open(2)?.pace(duration, Some(2000..3000))?);
        let memory = self.processes.iter().map(|id| Ok(memory_bytes(*id)?.1)).sum::<Result<u64>>()?;
        let mib = memory as f64 / f64::from(1 << 20);
        let round =
            [sends, send_cpu, receives, receive_cpu, commits, commit_cpu, p50, p99, late_p50, late_p99, mib];
        eprintln!("{:20} {round:.2?}", self.name);
        Ok(round)
    }

    /// Runs rounds until its JVMs, if it has any, have all but stopped compiling.
    fn warm_up(&self, duration: Duration, at_most: Duration) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < at_most {
            let (start, before) = (Instant::now(), compiler_seconds(&self.processes));
            self.round(duration)?;
            let compiling = (compiler_seconds(&self.processes) - before) / start.elapsed().as_secs_f64();
            eprintln!("    {compiling:.2} s of compiling for each second");
            if compiling < crate::WARM_BELOW_CORES {
                break;
            }
        }
        Ok(())
    }

    fn figures(&self, index: usize) -> Vec<f64> {
        self.rounds.iter().map(|round| round[index]).collect()
    }
}

/// Work that a system has put off must not fall into the next turn.
fn wait_for_rest(entrants: &[Entrant]) -> Result<()> {
    const WATCH: Duration = Duration::from_millis(500);
    let processes = Vec::from_iter(entrants.iter().flat_map(|it| it.processes.iter().copied()));
    wait::within(LONG_WAIT, "the brokers to rest", || {
        let before = cpu_seconds(&processes)?;
        std::thread::sleep(WATCH);
        let cores = (cpu_seconds(&processes)? - before) / WATCH.as_secs_f64();
        ensure!(cores < RESTING_CORES, "they use {cores:.2} cores");
        Ok(())
    })
}

/// If RocketMQ is among them, the first is compared with it.
pub fn run(mut entrants: Vec<Entrant>, rounds: usize, duration: Duration, warm_up: Duration) -> Result<()> {
    entrants.iter().try_for_each(|entrant| entrant.warm_up(duration, warm_up))?;
    for turn in 0..rounds * entrants.len() {
        // Who goes first changes, so that a steady drift favours nobody.
        let place = (turn + turn / entrants.len()) % entrants.len();
        wait_for_rest(&entrants)?;
        let round = entrants[place].round(duration)?;
        entrants[place].rounds.push(round);
    }
    let names = Vec::from_iter(entrants.iter().map(|it| it.name));
    println!("\nMedian (least to most).\n\n| Figure | {} | Ratio | Target |", names.join(" | "));
    println!("|{}", "---|".repeat(names.len() + 3));
    let theirs = entrants[1..].iter().find(|it| matches!(it.servers, Servers::RocketMq { .. }));
    for (index, (figure, target)) in FIGURES.into_iter().enumerate() {
        let ratio = theirs.map(|it| Spread::of_ratios(&entrants[0].figures(index), &it.figures(index)));
        let verdict = target.zip(ratio.as_ref()).map(|(target, ratio)| target.verdict(ratio.median));
        let cells = entrants.iter().map(|it| Spread::of(it.figures(index)).to_string());
        let compared = [ratio.map(|it| it.to_string()), verdict].map(Option::unwrap_or_default);
        println!("| {figure} | {} |", Vec::from_iter(cells.chain(compared)).join(" | "));
    }
    Ok(())
}

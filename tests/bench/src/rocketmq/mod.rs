//! RocketMQ's protocol: Tailrace with one broker and with three, beside Apache RocketMQ with one.

mod apache;
mod load;
mod pipeline;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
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
const PLAIN: usize = 0;
const HALF: usize = 1;
const DELAYED: usize = 2;

/// Work that has its own warm-up and rounds. A round returns a value for each figure.
struct Part {
    round: fn(&Entrant, Duration) -> Result<Vec<f64>>,
    figures: &'static [(&'static str, Option<Target>)],
    /// Once RocketMQ has had half messages, one of its threads spins for good. So those come last, and it is
    /// stopped between its turns.
    freezes_rocketmq: bool,
}

const PARTS: [Part; 2] = [
    Part {
        round: Entrant::messages,
        figures: &[
            ("1 KiB sends a second", Some(AtLeast(3.0))),
            ("Brokers' CPU, µs a send", None),
            ("Receives with acknowledgement a second", Some(AtLeast(3.0))),
            ("Brokers' CPU, µs a receive with acknowledgement", None),
            ("Send to receive, p50, ms", None),
            ("Send to receive, p99, ms", Some(AtMost(1.0 / 3.0))),
            ("A delayed message's lateness, p50, ms", None),
            ("A delayed message's lateness, p99, ms", Some(AtMost(0.1))),
        ],
        freezes_rocketmq: false,
    },
    Part {
        round: Entrant::half_messages,
        figures: &[
            ("Half messages committed a second", Some(AtLeast(3.0))),
            ("Brokers' CPU, µs a half message", None),
            ("Anonymous memory of all processes, MiB", Some(AtMost(0.1))),
        ],
        freezes_rocketmq: true,
    },
];

pub struct Entrant {
    name: &'static str,
    addresses: Vec<String>,
    processes: Vec<u32>,
    servers: Servers,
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
        Ok(Entrant { name, addresses, processes, servers })
    }

    /// How many committed half messages are in their topic. RocketMQ has put each there before it answers.
    fn delivered(&self) -> Result<Option<u64>> {
        let Servers::Tailrace(cluster) = &self.servers else { return Ok(None) };
        let ends = (0..QUEUES).map(|partition| cluster.client().offset_at(TOPICS[HALF].0, partition, LATEST));
        Ok(Some(ends.sum::<Result<i64>>()? as u64))
    }

    /// `work` returns its count, and its seconds if they are fewer than it took. Returns the rate and the CPU's µs.
    fn timed(&self, work: impl FnOnce() -> Result<(u64, Option<f64>)>) -> Result<(u64, f64, f64)> {
        let (began, cpu_before) = (Instant::now(), cpu_seconds(&self.processes)?);
        let (count, seconds) = work()?;
        let rate = count as f64 / seconds.unwrap_or(began.elapsed().as_secs_f64());
        Ok((count, rate, (cpu_seconds(&self.processes)? - cpu_before) * 1e6 / count as f64))
    }

    fn open(&self, topic: usize) -> Result<Channel> {
        Channel::open(&self.addresses, TOPICS[topic].0)
    }

    fn messages(&self, duration: Duration) -> Result<Vec<f64>> {
        let plain = self.open(PLAIN)?;
        let (count, sends, send_cpu) = self.timed(|| Ok((plain.flood(duration, false)?, None)))?;
        let (_, receives, receive_cpu) = self.timed(|| Ok((count, Some(plain.drain(count)?.seconds))))?;
        let quantiles = |sorted: Vec<f64>| [50, 99].map(|percent| sorted[sorted.len() * percent / 100]);
        let [p50, p99] = quantiles(self.open(PLAIN)?.pace(duration, None)?);
        let [late_p50, late_p99] = quantiles(self.open(DELAYED)?.pace(duration, Some(2000..3000))?);
        Ok(vec![sends, send_cpu, receives, receive_cpu, p50, p99, late_p50, late_p99])
    }

    fn half_messages(&self, duration: Duration) -> Result<Vec<f64>> {
        let (half, before) = (self.open(HALF)?, self.delivered()?);
        let (count, commits, cpu) = self.timed(|| {
            let count = half.flood(duration, true)?;
            wait::within(LONG_WAIT, "the committed messages", || {
                ensure!(self.delivered()? == before.map(|it| it + count), "some are missing");
                Ok((count, None))
            })
        })?;
        half.drain(count)?;
        let memory = self.processes.iter().map(|id| Ok(memory_bytes(*id)?.1)).sum::<Result<u64>>()?;
        Ok(vec![commits, cpu, memory as f64 / f64::from(1 << 20)])
    }

    fn is_rocketmq(&self) -> bool {
        matches!(self.servers, Servers::RocketMq { .. })
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let mut ids = self.processes.iter().filter_map(|id| Pid::from_raw(*id as i32));
        ids.try_for_each(|id| Ok(kill_process(id, signal)?))
    }

    fn turn(&self, part: &Part, duration: Duration) -> Result<Vec<f64>> {
        let is_frozen = part.freezes_rocketmq && self.is_rocketmq();
        is_frozen.then(|| self.signal(Signal::CONT)).transpose()?;
        warm_memory(1e9);
        let round = (part.round)(self, duration)?;
        eprintln!("{:20} {round:.2?}", self.name);
        is_frozen.then(|| self.signal(Signal::STOP)).transpose().map(|_| round)
    }

    /// Takes turns until its JVMs, if it has any, have all but stopped compiling.
    fn warm_up(&self, part: &Part, duration: Duration, at_most: Duration) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < at_most {
            let (start, before) = (Instant::now(), compiler_seconds(&self.processes));
            self.turn(part, duration)?;
            let compiling = (compiler_seconds(&self.processes) - before) / start.elapsed().as_secs_f64();
            eprintln!("    {compiling:.2} s of compiling for each second");
            if compiling < crate::WARM_BELOW_CORES {
                break;
            }
        }
        Ok(())
    }
}

/// Work that a system has put off must not fall into the next turn.
fn wait_for_rest(entrants: &[Entrant]) -> Result<()> {
    const WATCH: Duration = Duration::from_millis(500);
    let processes = Vec::from_iter(entrants.iter().flat_map(|it| it.processes.iter().copied()));
    wait::until("the brokers to rest", || {
        let before = cpu_seconds(&processes)?;
        std::thread::sleep(WATCH);
        let cores = (cpu_seconds(&processes)? - before) / WATCH.as_secs_f64();
        ensure!(cores < RESTING_CORES, "they use {cores:.2} cores");
        Ok(())
    })
}

/// If RocketMQ is among them, the first is compared with it.
pub fn run(entrants: &[Entrant], rounds: usize, duration: Duration, warm_up: Duration) -> Result<()> {
    let (theirs, mut rows) = (entrants.iter().position(Entrant::is_rocketmq), String::new());
    for part in &PARTS {
        entrants.iter().try_for_each(|entrant| entrant.warm_up(part, duration, warm_up))?;
        let mut results = vec![Vec::new(); entrants.len()];
        for turn in 0..rounds * entrants.len() {
            // Who goes first changes, so that a steady drift favours nobody.
            let place = (turn + turn / entrants.len()) % entrants.len();
            wait_for_rest(entrants)?;
            results[place].push(entrants[place].turn(part, duration)?);
        }
        for (index, (figure, target)) in part.figures.iter().enumerate() {
            let values = |place: usize| Vec::from_iter(results[place].iter().map(|round| round[index]));
            let ratio = theirs.map(|place| Spread::of_ratios(&values(0), &values(place)));
            let verdict = target.zip(ratio.as_ref()).map(|(target, ratio)| target.verdict(ratio.median));
            let cells = (0..entrants.len()).map(|place| Spread::of(values(place)).to_string());
            let compared = [ratio.map(|it| it.to_string()), verdict].map(Option::unwrap_or_default);
            rows += &format!("| {figure} | {} |\n", Vec::from_iter(cells.chain(compared)).join(" | "));
        }
    }
    let names = Vec::from_iter(entrants.iter().map(|it| it.name));
    println!("\nMedian (least to most).\n\n| Figure | {} | Ratio | Target |", names.join(" | "));
    print!("|{}\n{rows}", "---|".repeat(names.len() + 3));
    Ok(())
}

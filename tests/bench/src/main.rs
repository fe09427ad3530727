//! Measures Tailrace and Apache Kafka side by side. `cargo xtask bench` builds and runs it.
//!
//! The clusters stay up and take short turns under the same load, because a shared machine's speed
//! drifts within minutes.

mod backlog;
mod backup;
mod commits;
mod console;
mod failover;
mod floor;
mod load;
mod measure;
mod payload;
mod queues;
mod report;
mod rocketmq;
mod saturation;
mod scale;
mod scrapes;
mod starts;
mod stock;
mod systems;
mod timers;
mod tls;
mod usage;
mod views;
mod workload;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use tailrace_rig::{Cluster, Kafka, Network, Ports, Sandbox};

use crate::systems::{System, TUNING};
use crate::tls::Tls;
use crate::usage::{compiler_seconds, warm_memory};
use crate::workload::{WORKLOADS, Work, Workload};

const BACKUP: &str = "backup";
const CONSOLE: &str = "console";
const FAILOVER: &str = "failover";
const ROCKETMQ: &str = "rocketmq";
const SATURATION: &str = "saturation";
const SCALE: &str = "scale";
const SCRAPES: &str = "scrapes";
const TIMERS: &str = "timers";
const VIEWS: &str = "views";
const KEY_ORDER: &str = "key-order";
/// Stands for all the workloads under TLS.
const TLS: &str = "tls";
const RUN_ALONE: [&str; 10] =
    [BACKUP, CONSOLE, FAILOVER, KEY_ORDER, ROCKETMQ, SATURATION, SCALE, SCRAPES, TIMERS, VIEWS];
/// JVMs are warm when their compilers together use less than this much of one core.
const WARM_BELOW_CORES: f64 = 0.05;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", about = "Measures Tailrace and Apache Kafka side by side")]
struct Options {
    /// Measured rounds for each system
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// The length of a round
    #[arg(long, default_value = "2")]
    seconds: NonZeroU64,
    /// The most seconds of each workload that Kafka or RocketMQ gets first. It ends when the JVMs stop compiling
    #[arg(long, default_value_t = 240)]
    warm_up: u64,
    /// Run one system alone, to profile it
    #[arg(long)]
    only: Option<Only>,
    /// Kafka's settings. With both, each figure is compared with the better of the two
    #[arg(long, value_delimiter = ',', default_value = "default,tuned")]
    kafka: Vec<KafkaSettings>,
    /// Run only these. `tls` is both under TLS. `failover` and `rocketmq`, which need root, `backup`, `console`, `key-order`, `saturation`, `scale`, `scrapes`, `timers` and `views` run only when named alone
    #[arg(long, value_delimiter = ',', value_parser = workload_names())]
    workload: Vec<String>,
    /// In `failover`, Tailrace's trials of each failure
    #[arg(long, default_value = "7")]
    trials: NonZeroUsize,
    /// In `failover`, Kafka's trials of each failure
    #[arg(long, default_value = "3")]
    kafka_trials: NonZeroUsize,
    /// In `timers`, run only these
    #[arg(long, value_delimiter = ',')]
    part: Vec<timers::Part>,
    /// In `backup`, run only these
    #[arg(long, value_delimiter = ',')]
    backup_part: Vec<backup::Part>,
    /// The length of `saturation`
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,
    /// Cargo's profile for Tailrace and the client. `dev` builds fastest, and is not worth measuring
    #[arg(long, default_value = "release")]
    profile: String,
    /// Override the workloads' number of brokers and replicas
    #[arg(long)]
    brokers: Option<NonZeroUsize>,
    /// A broker setting for both systems
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Each Kafka broker's heap. The default is that of Kafka's start script
    #[arg(long, default_value = "1G")]
    kafka_heap: String,
    /// In `rocketmq`, the most heap that each of RocketMQ's JVMs may take
    #[arg(long, default_value = "1G")]
    rocketmq_heap: String,
    #[arg(long, env = "TAILRACE_BIN", hide = true)]
    tailrace: Option<PathBuf>,
    #[arg(long, env = "KAFKA_CLASSPATH", hide = true)]
    kafka_classpath: Option<String>,
    #[arg(long, env = "ROCKETMQ_CLASSPATH", hide = true)]
    rocketmq_classpath: Option<String>,
    /// Where the brokers' own logs go. Their data goes under TMPDIR
    #[arg(long, default_value = "target/bench-logs")]
    logs: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Only {
    Tailrace,
    Kafka,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum KafkaSettings {
    Default,
    Tuned,
}

type Entrant = Box<dyn System>;

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name).chain([TLS]).chain(RUN_ALONE))
}

fn main() -> Result<()> {
    let options = Options::parse();
    if options.profile != "release" {
        println!("These figures are from a build with the profile {}.", options.profile);
    }
    match &options.workload[..] {
        [name] if name == BACKUP => {
            let plan =
                |name: &str, brokers| plan_tailrace(&options, &options.logs.join(name), loopback(brokers)?);
            backup::run(&plan, &options.logs, &options.backup_part, options.rounds.get())
        }
        [name] if name == CONSOLE => {
            let mut cluster = plan_tailrace(&options, &options.logs, loopback(3)?)?;
            cluster.use_api();
            cluster.start().inspect_err(|_| eprintln!("{}", cluster.log_tails()))?;
            console::run(&cluster, options.rounds.get())
        }
        [name] if name == FAILOVER => measure_failover(&options),
        [name] if name == ROCKETMQ => measure_rocketmq(&options),
        [name] if name == SATURATION => saturate(&options),
        [name] if name == SCALE => scale::run(|brokers| start_tailrace(&options, loopback(brokers)?)),
        [name] if name == SCRAPES => {
            scrapes::run(&start_tailrace(&options, loopback(3)?)?, options.rounds.get())
        }
        [name] if name == KEY_ORDER => {
            let cluster = start_tailrace(&options, loopback(3)?)?;
            queues::key_order(&cluster.client(), options.rounds.get())
        }
        [name] if name == TIMERS => {
            let mut cluster = start_tailrace(&options, loopback(3)?)?;
            timers::run(
                &mut cluster,
                &options.part,
                options.rounds.get(),
                Duration::from_secs(options.seconds.get()),
            )
        }
        [name] if name == VIEWS => {
            let cluster = start_tailrace(&options, loopback(3)?)?;
            views::run(&cluster.client(), options.rounds.get())
        }
        names if names.iter().any(|name| RUN_ALONE.contains(&name.as_str())) => {
            bail!("{} run only alone", RUN_ALONE.join(", "))
        }
        _ => measure_throughput(&options),
    }
}

/// The gaps come from timeouts, not from speed, so the systems run one after the other.
fn measure_failover(options: &Options) -> Result<()> {
    ensure!(options.brokers.is_none(), "failover always runs {} brokers", failover::BROKERS);
    let network = Network::new(Sandbox::enter()?, failover::BROKERS)?;
    let mut results = Vec::new();
    if options.only != Some(Only::Kafka) {
        let mut cluster = start_tailrace(options, network.ports())?;
        results.push(failover::measure(&mut cluster, &network, options.trials.get())?);
    }
    if options.only != Some(Only::Tailrace) {
        let mut kafka = start_kafka(options, network.ports(), KafkaSettings::Default, None)?;
        results.push(failover::measure(&mut kafka, &network, options.kafka_trials.get())?);
    }
    failover::print(&results);
    Ok(())
}

fn measure_rocketmq(options: &Options) -> Result<()> {
    ensure!(options.only != Some(Only::Kafka), "Kafka does not speak RocketMQ's protocol");
    let (sandbox, mut entrants) = (Sandbox::enter()?, Vec::new());
    for brokers in options.brokers.map_or(vec![1, 3], |brokers| vec![brokers.get()]) {
        let mut cluster =
            plan_tailrace(options, &options.logs.join(brokers.to_string()), loopback(brokers)?)?;
        cluster.use_rocketmq();
        cluster.start().inspect_err(|_| eprintln!("{}", cluster.log_tails()))?;
        entrants.push(rocketmq::Entrant::tailrace(cluster)?);
    }
    if options.only.is_none() {
        let classpath = options.rocketmq_classpath.as_ref();
        let classpath = classpath.context("ROCKETMQ_CLASSPATH is not set; use `cargo xtask bench`")?;
        let servers = rocketmq::RocketMq::start(sandbox, classpath, &options.rocketmq_heap, &options.logs)?;
        entrants.push(rocketmq::Entrant::rocketmq(servers)?);
    }
    let [duration, warm_up] = [options.seconds.get(), options.warm_up].map(Duration::from_secs);
    rocketmq::run(&entrants, options.rounds.get(), duration, warm_up)
}

fn saturate(options: &Options) -> Result<()> {
    ensure!(options.only != Some(Only::Kafka), "saturation runs Tailrace alone");
    ensure!(options.minutes > 0.0, "--minutes must be more than 0");
    let duration = Duration::try_from_secs_f64(options.minutes * 60.0)?;
    let workload =
        Workload { brokers: options.brokers.map_or(WORKLOADS[0].brokers, usize::from), ..WORKLOADS[0] };
    let mut cluster = start_tailrace(options, loopback(workload.brokers)?)?;
    saturation::run(&mut cluster, &workload, duration, Duration::from_secs(options.seconds.get()))
}

fn measure_throughput(options: &Options) -> Result<()> {
    let workloads: Vec<_> = (WORKLOADS.iter())
        .filter(|workload| {
            options.workload.is_empty()
                || options.workload.iter().any(|name| name == workload.name || name == TLS && workload.tls)
        })
        .map(|workload| Workload {
            brokers: options.brokers.map_or(workload.brokers, usize::from),
            ..*workload
        })
        .collect();
    let mut rows = Vec::new();
    for group in workloads.chunk_by(|a, b| (a.brokers, a.tls) == (b.brokers, b.tls)) {
        let tls = group[0].tls.then(Tls::new).transpose()?;
        let mut entrants = start(options, group[0].brokers, tls.as_ref())?;
        for workload in group {
            let measured = compare(options, &mut entrants, workload)?;
            measured.iter().for_each(|row| eprintln!("{row}"));
            rows.extend(measured);
        }
    }
    report::print(&rows);
    Ok(())
}

fn loopback(brokers: usize) -> Result<Vec<Ports>> {
    (0..brokers).map(|_| Ports::reserve()).collect()
}

fn start_tailrace(options: &Options, ports: Vec<Ports>) -> Result<Cluster> {
    start_tailrace_with(options, ports, None)
}

fn plan_tailrace(options: &Options, logs: &Path, ports: Vec<Ports>) -> Result<Cluster> {
    let settings: Vec<_> = options.set.iter().map(String::as_str).collect();
    let program = options.tailrace.as_ref().context("TAILRACE_BIN is not set; use `cargo xtask bench`")?;
    Cluster::plan_at(program, logs, ports, &settings)
}

fn start_tailrace_with(options: &Options, ports: Vec<Ports>, tls: Option<&Tls>) -> Result<Cluster> {
    let mut cluster = plan_tailrace(options, &options.logs, ports)?;
    tls.iter().try_for_each(|tls| tls.secure(&mut cluster))?;
    cluster.start().inspect_err(|_| eprintln!("{}", cluster.log_tails()))?;
    Ok(cluster)
}

fn start_kafka(
    options: &Options,
    ports: Vec<Ports>,
    kind: KafkaSettings,
    tls: Option<&Tls>,
) -> Result<Kafka> {
    let (name, tuning, logs) = match kind {
        KafkaSettings::Default => ("Kafka", &[][..], options.logs.clone()),
        KafkaSettings::Tuned => ("Kafka, tuned", TUNING, options.logs.join("tuned")),
    };
    let encryption = tls.map(Tls::kafka_settings).transpose()?;
    let further = encryption.iter().chain(&options.set).map(String::as_str);
    let settings: Vec<_> = tuning.iter().copied().chain(further).collect();
    let brokers = ports.len();
    let classpath = options.kafka_classpath.as_ref();
    let classpath = classpath.context("KAFKA_CLASSPATH is not set; use `cargo xtask bench`")?;
    let mut kafka = Kafka::start(classpath, &options.kafka_heap, &logs, ports, &settings)?;
    kafka.name = name;
    kafka.access = tls.map(Tls::access).transpose()?.unwrap_or_default();
    kafka.client().wait_for_brokers(brokers).inspect_err(|_| eprintln!("{}", kafka.log_tails()))?;
    Ok(kafka)
}

fn start(options: &Options, brokers: usize, tls: Option<&Tls>) -> Result<Vec<Entrant>> {
    let mut entrants: Vec<Entrant> = Vec::new();
    if options.only != Some(Only::Kafka) {
        entrants.push(Box::new(start_tailrace_with(options, loopback(brokers)?, tls)?));
    }
    for &kind in options.kafka.iter().filter(|_| options.only != Some(Only::Tailrace)) {
        entrants.push(Box::new(start_kafka(options, loopback(brokers)?, kind, tls)?));
    }
    for system in &entrants {
        eprintln!("{} runs as processes {:?}", system.name(), system.process_ids()?);
        if tls.is_some() {
            Tls::check_suite(&system.client())?;
        }
    }
    Ok(entrants)
}

fn compare(options: &Options, entrants: &mut [Entrant], workload: &Workload) -> Result<Vec<report::Row>> {
    let run = |system: &mut dyn System, round: String| {
        let topic = format!("{}-{round}", workload.name);
        let done = measure::round(system, &workload.work, &topic, Duration::from_secs(options.seconds.get()))
            .inspect_err(|_| eprintln!("{}", system.log_tails()))
            .with_context(|| format!("{} failed in {topic}", system.name()))?;
        let (figure, _) = workload.figures[0];
        eprintln!("{topic:28} {:12} {:12.3} {}", system.name(), (figure.of)(&done), figure.name);
        anyhow::Ok(done)
    };
    let repeats_its_code = matches!(
        workload.work,
        Work::Stream(_) | Work::StreamBesideFloor(_) | Work::Commits { .. } | Work::Queue(_)
    );
    let mut most_bytes = vec![0f64; entrants.len()];
    for (entrant, system) in entrants.iter_mut().enumerate().rev().filter(|_| repeats_its_code) {
        let processes = system.process_ids()?;
        for index in 0..options.warm_up.div_ceil(options.seconds.get()) {
            let before = compiler_seconds(&processes);
            let round = run(system.as_mut(), format!("warm-up-{index}"))?;
            most_bytes[entrant] = most_bytes[entrant].max(round.bytes);
            let compiling = (compiler_seconds(&processes) - before) / round.seconds;
            if compiling < WARM_BELOW_CORES {
                break;
            }
            eprintln!("    {compiling:.2} s of compiling for each measured second");
        }
    }
    let mut results: Vec<_> = entrants.iter().map(|system| (system.name(), Vec::new())).collect();
    for index in 0..options.rounds.get() {
        // Who goes first changes, so that a steady drift favours nobody.
        for turn in 0..entrants.len() {
            let entrant = (index + turn) % entrants.len();
            warm_memory(most_bytes[entrant] * workload.brokers as f64 * 1.5);
            let round = run(entrants[entrant].as_mut(), format!("round-{index}"))?;
            most_bytes[entrant] = most_bytes[entrant].max(round.bytes);
            results[entrant].1.push(round);
        }
    }
    Ok(report::rows(workload, &results))
}

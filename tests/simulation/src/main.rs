//! Whole brokers under faults, on a simulated network, disk and clock. `docs/guarantees.md` says what
//! is checked. Everything follows from one seed, so a failure replays exactly.

mod audit;
mod backup;
mod bucket;
mod clients;
mod crowds;
mod deletions;
mod faults;
mod history;
mod machine;
#[cfg(test)]
mod message_checks;
mod mistakes;
mod network;
mod quorum_files;
mod rot;
mod run;
#[cfg(test)]
mod scenarios;
mod timeline;
#[cfg(test)]
mod timer_checks;
mod world;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use clap::Parser;
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate", about)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Seeds to run at once; by default one for each core
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// Start no more seeds once this many have failed
    #[arg(long, default_value_t = 5)]
    max_failures: usize,
    /// Show the faults and the brokers' logs, at `info` or `debug`
    #[arg(long, default_value = "off")]
    log: LevelFilter,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let clock: fn(&mut Writer<'_>) -> std::fmt::Result = |out| match turmoil::sim_elapsed() {
        Some(elapsed) => write!(out, "{:8.3}", elapsed.as_secs_f64()),
        None => write!(out, "{:8}", ""),
    };
    let shown = Targets::new().with_target("tailrace", options.log).with_target("turmoil::sim", options.log);
    let output = tracing_subscriber::fmt::layer().with_timer(clock).with_target(false);
    tracing_subscriber::registry().with(output).with(shown).init();

    let (next, end) = (AtomicU64::new(options.seed), options.seed + options.seeds);
    let (totals, failed) = (Mutex::new(BTreeMap::<&str, u64>::new()), Mutex::new(Vec::new()));
    let work = || {
        while failed.lock().len() < options.max_failures
            && let seed = next.fetch_add(1, Relaxed)
            && seed < end
        {
            match std::panic::catch_unwind(|| run::run(seed))
                .unwrap_or_else(|_| Err(anyhow::anyhow!("a panic")))
            {
                Ok(report) => report
                    .counts
                    .into_iter()
                    .for_each(|(what, count)| *totals.lock().entry(what).or_default() += count),
                Err(violation) => {
                    println!("seed {seed}: {violation:#}");
                    failed.lock().push(seed);
                }
            }
        }
    };
    let threads = options.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let (totals, failed) = (totals.into_inner(), failed.into_inner());
    totals.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
    println!("{} passed, {} failed", totals.get(run::SEEDS).unwrap_or(&0), failed.len());
    let Some(seed) = failed.first() else { return ExitCode::SUCCESS };
    println!("Replay one with: cargo xtask simulate --seed {seed} --log info");
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::audit::{CLEANED, EVICTED, READ_REMOTELY, TRIMMED};
    use super::backup::{COPIES, FENCED, RESTORES};
    use super::bucket::{LATE, POINTS, SWEEPS};
    use super::clients::message_counts;
    use super::run::run;

    /// The seed's remainder chooses the kind of run, so these cover each kind.
    #[test]
    fn a_fixed_set_of_seeds_breaks_no_promise() {
        let check = |seed| run(seed).unwrap_or_else(|violation| panic!("seed {seed}: {violation:#}"));
        // One thread would leave a core idle once the other tests are done.
        let reports = std::thread::scope(|scope| {
            let halves = [1..4, 4..8].map(|seeds| scope.spawn(move || Vec::from_iter(seeds.map(check))));
            Vec::from_iter(halves.into_iter().flat_map(|half| half.join().unwrap()))
        });
        let timers = ["timers cancelled in time", "timers aborted", "timers left pending", TRIMMED, CLEANED];
        let backups = [POINTS, SWEEPS, LATE, EVICTED, READ_REMOTELY, COPIES, RESTORES, FENCED];
        let messages = message_counts(Default::default()).map(|(what, _)| what);
        for what in timers.into_iter().chain(backups).chain(messages) {
            assert!(reports.iter().any(|report| report.counts.get(what) > Some(&0)), "there were no {what}");
        }
    }

    #[test]
    fn a_seed_replays_exactly() {
        let (first, again) = (run(0).unwrap(), run(0).unwrap());
        assert_eq!(first, again);
        assert_ne!(first.trace, run(8).unwrap().trace);
    }
}

//! The same programs and calls go to RocketMQ 5.5.1 and to Tailrace. What comes back must agree, apart from
//! `differences.txt`.
//!
//! `cargo xtask rocketmq` runs it. Both transcripts stay in the test's log folder.

mod calls;
mod filters;
mod programs;
mod stage;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use tailrace_tests::rocketmq::code_of;
use tailrace_tests::{TestCluster, log_dir, workspace};

use crate::differential::check_table;
use stage::{Needs, Stage};

/// Scripts mostly wait, so several play at once.
const THREADS: usize = 6;

type Play = dyn Fn(&Stage, &mut Notes) -> Result<()> + Sync;

struct Script {
    name: String,
    needs: Needs,
    play: Box<Play>,
}

/// What a script has seen at each of its steps.
#[derive(Default)]
struct Notes(BTreeMap<String, String>);

impl Notes {
    fn note(&mut self, step: &str, seen: impl Display) {
        assert!(self.0.insert(step.into(), seen.to_string()).is_none(), "two steps are called {step}");
    }

    fn outcome<T>(&mut self, step: &str, outcome: Result<T>) {
        self.note(step, told(outcome.map(|_| "ok")));
    }
}

/// The value, or the code of its refusal.
fn told(outcome: Result<impl Display>) -> String {
    match (code_of(&outcome), outcome) {
        (Some(code), _) => (code as i32).to_string(),
        (None, Ok(value)) => value.to_string(),
        (None, Err(error)) => format!("fails: {error}"),
    }
}

#[test]
#[ignore = "needs RocketMQ; run `cargo xtask rocketmq`"]
fn answers_agree_with_rocketmq() -> Result<()> {
    let given = |name| env::var(name).with_context(|| format!("{name} is not set"));
    let scripts = Vec::from_iter(programs::scripts().chain(calls::scripts()).chain(filters::scripts()));
    let needs = Vec::from_iter(scripts.iter().map(|script| (&*script.name, &script.needs)));

    // Otherwise all that wait for a driver to be built would start at once.
    programs::LANGUAGES.iter().try_for_each(|language| language.program().map(drop))?;
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster.use_rocketmq();
    cluster.start()?;
    let systems = [
        ("rocketmq", stage::set_rocketmq(&given("ROCKETMQ_ENDPOINT")?, &given("ROCKETMQ_ADMIN")?, &needs)?),
        ("tailrace", stage::set_tailrace(&cluster, &needs)?),
    ];
    let mut transcripts = in_threads(systems, |(system, stages)| play(&scripts, &stages, system));
    let (theirs, ours) = (transcripts.remove(0)?, transcripts.remove(0)?);

    ensure!(theirs.keys().eq(ours.keys()), "the scripts have taken different steps");
    let differing = theirs.iter().filter(|(step, seen)| ours[*step] != **seen);
    let found = Vec::from_iter(differing.map(|(step, seen)| format!("{step} | {seen} | {}", ours[step])));
    println!("compared {} steps, of which {} differ", ours.len(), found.len());
    let found = found.iter().map(|line| (&**line, String::new()));
    let table = fs::read_to_string(workspace().join("tests/tests/blackbox/beside_rocketmq/differences.txt"))?;
    check_table("script | step | RocketMQ | Tailrace", found, &table)
}

/// By `SCRIPT | STEP`.
fn play(scripts: &[Script], stages: &[Stage], system: &str) -> Result<BTreeMap<String, String>> {
    let (waiting, transcript) = (Mutex::new(scripts.iter().zip(stages)), Mutex::new(BTreeMap::new()));
    let next = || waiting.lock().expect("nothing panics under the lock").next();
    let failures = in_threads(0..THREADS, |_| {
        let mut failures = String::new();
        while let Some((Script { name, play, .. }, stage)) = next() {
            let mut notes = Notes::default();
            if let Err(error) = play(stage, &mut notes) {
                failures += &format!("\n{name}: {error:#}");
            }
            let notes = notes.0.into_iter().map(|(step, seen)| (format!("{name} | {step}"), seen));
            transcript.lock().expect("nothing panics under the lock").extend(notes);
        }
        failures
    });
    let transcript = transcript.into_inner()?;
    let lines = transcript.iter().map(|(step, seen)| format!("{step} | {seen}\n"));
    fs::write(log_dir()?.join(format!("{system}.txt")), lines.collect::<String>())?;
    ensure!(failures.concat().is_empty(), "scripts have broken off against {system}:{}", failures.concat());
    Ok(transcript)
}

/// One for each item.
fn in_threads<I: Send, T: Send>(items: impl IntoIterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    // The name leads to the test's log folder.
    let (name, work) = (thread::current().name().unwrap_or_default().to_owned(), &work);
    thread::scope(|scope| {
        let spawn = |item| thread::Builder::new().name(name.clone()).spawn_scoped(scope, move || work(item));
        let threads = Vec::from_iter(items.into_iter().map(|item| spawn(item).expect("a thread")));
        threads.into_iter().map(|thread| thread.join().expect("no script panics")).collect()
    })
}

//! Building the Maven projects in `tests/jvm`, and running their classes: [`Program`].

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tailrace_tests::*;

use super::QUICK_START;

/// Longer than a program's own waits, whose failures say more.
const PATIENCE: Duration = wait::DEADLINE.saturating_mul(3);

/// Frameworks bring their own versions of libraries, so each has a class path of its own.
pub struct Project {
    /// Its artifact's id.
    name: &'static str,
    /// Below `tests/jvm`.
    folder: &'static str,
    options: &'static [&'static str],
}

const KAFKA: Project = Project { name: "kafka", folder: ".", options: &[] };
pub const DEBEZIUM: Project = Project { name: "debezium", folder: "debezium", options: &[] };
pub const FLINK: Project = Project { name: "flink", folder: "flink", options: &[] };
/// Its client would keep a log in the user's home.
pub const ROCKETMQ: Project =
    Project { name: "rocketmq", folder: "rocketmq", options: &["-Drocketmq.log.root=${java.io.tmpdir}"] };
pub const SPARK: Project =
    Project { name: "spark", folder: "spark", options: &["--add-opens=java.base/sun.nio.ch=ALL-UNNAMED"] };

/// A running JVM. Dropping it is `kill -9`.
pub struct Program {
    process: Process,
    log: PathBuf,
}

impl Program {
    /// `name` names the log. The class finds the cluster in the property `bootstrap.servers`.
    pub fn start(name: &str, client: &Client, class: &str, arguments: &[&Path]) -> Result<Program> {
        Program::start_in(&KAFKA, name, client, class, arguments)
    }

    pub fn start_in(
        project: &Project,
        name: &str,
        client: &Client,
        class: &str,
        arguments: &[&Path],
    ) -> Result<Program> {
        let classpath = project.classpath()?;
        let log = log_dir()?.join(format!("{name}.log"));
        fs::write(&log, "")?;
        let mut java = Command::new("java");
        java.args(QUICK_START)
            .args(project.options)
            .arg(format!("-Dbootstrap.servers={}", client.bootstrap()));
        // RocksDB unpacks its library there, and a killed program leaves it behind.
        java.arg(format!("-Djava.io.tmpdir={}", project.output().join("tmp").display()));
        java.arg("-Dorg.slf4j.simpleLogger.showDateTime=true").env("CLASSPATH", classpath);
        Ok(Program { process: Process::spawn(java.arg(class).args(arguments), &log)?, log })
    }

    /// What it has printed.
    pub fn log(&self) -> &Path {
        &self.log
    }

    /// Waits until `observe` gives `expected`. The program must not end first.
    pub fn expect<T: PartialEq<E> + Debug, E: Debug>(
        &self,
        what: &str,
        expected: E,
        mut observe: impl FnMut() -> Result<T>,
    ) -> Result<()> {
        self.until(what, || {
            let observed = observe()?;
            ensure!(observed == expected, "expected {expected:?}, found {observed:?}");
            Ok(())
        })
    }

    /// Repeats `attempt` until it succeeds. The program must not end first.
    pub fn until(&self, what: &str, mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
        let outcome = wait::within(PATIENCE, what, || match self.process.has_exited() {
            true => Ok(Err(anyhow!("the program ended during the wait for {what}"))),
            false => attempt().map(Ok),
        });
        outcome.and_then(|inner| inner).with_context(|| tail(&self.log))
    }

    /// Waits for exit status 0.
    pub fn succeed(self) -> Result<()> {
        wait::within(PATIENCE, "the program to end", || {
            self.process.has_exited().then_some(()).with_context(|| tail(&self.log))
        })?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the program ended with {status}\n{}", tail(&self.log));
        Ok(())
    }

    /// SIGTERM, which runs the program's shutdown hooks.
    pub fn terminate(self) -> Result<()> {
        self.process.ask_to_stop()?;
        self.process.wait().map(drop).with_context(|| tail(&self.log))
    }
}

impl Project {
    fn output(&self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("jvm").join(self.name)
    }

    /// Builds it, once in a run.
    pub fn classpath(&self) -> Result<String> {
        static BUILT: Mutex<BTreeMap<&str, Result<String>>> = Mutex::new(BTreeMap::new());
        let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
        built
            .entry(self.name)
            .or_insert_with(|| self.build())
            .as_ref()
            .cloned()
            .map_err(|error| anyhow!("{error:#}"))
    }

    /// Fetches, checks and compiles, and returns the class path.
    fn build(&self) -> Result<String> {
        let output = self.output();
        let mut maven = Command::new("mvn");
        maven.args(["--quiet", "--batch-mode", "checkstyle:check", "compile", "dependency:build-classpath"]);
        maven
            .arg(format!("-Doutput={}", output.display()))
            .current_dir(workspace().join("tests/jvm").join(self.folder));
        let built = maven.output().context("cannot run mvn; install Maven and Java 17 or later")?;
        let report = [built.stdout, built.stderr].concat();
        ensure!(built.status.success(), "cannot build tests/jvm:\n{}", String::from_utf8_lossy(&report));

        let temporary = output.join("tmp");
        if temporary.exists() {
            fs::remove_dir_all(&temporary)?;
        }
        fs::create_dir(temporary)?;
        Ok(format!("{}:{}", output.join("classes").display(), fs::read_to_string(output.join("classpath"))?))
    }
}

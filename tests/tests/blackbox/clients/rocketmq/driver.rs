//! One set of commands for RocketMQ's official clients: [`Driver`].
//!
//! A driver starts as `PROGRAM ENDPOINTS [ACCESS_KEY SECRET]`, obeys one command a line, and ends with its input.
//! It answers each with `ok` or `error CODE TEXT`, where the code is 0 unless the client has one of RocketMQ's.
//!
//! A message is one word: its body, and then fields, as in `order-1,keys=a+b,region=eu,tag=paid`. The fields `tag`,
//! `keys`, `group` and `due` (in seconds since 1970) are RocketMQ's own, `pad` adds so many spaces to the body, and
//! the others are properties. Drivers print them sorted. Later commands name a message by its body.
//!
//! | Command | Effect |
//! |---|---|
//! | `namespace NAME` | Holds for the clients that start after it. |
//! | `producer TOPIC...` | Starts the producer. Its checker answers with the property `check`: `commit`, `rollback`, or else unknown. |
//! | `send TOPIC MESSAGE` | |
//! | `burst TOPIC MESSAGE...` | Has all under way at once. No official client sends several in one call. |
//! | `recall TOPIC BODY` | |
//! | `begin TOPIC MESSAGE` | Sends a half message. |
//! | `commit BODY`, `rollback BODY` | |
//! | `simple GROUP TOPIC tag\|sql EXPRESSION` | Starts the simple consumer. |
//! | `receive MOST SECONDS` | One long poll of 5 s, for messages that then stay invisible for so long. |
//! | `ack BODY` | |
//! | `hide BODY SECONDS` | Changes the invisibility. |
//! | `push GROUP TOPIC tag\|sql EXPRESSION` | Starts a push consumer, which fails as many attempts as the property `fail` says. |
//! | `subscribe TOPIC` | Adds a topic to the newest push consumer. |
//! | `close` | Shuts all clients down. |
//!
//! What happens to a message is printed at once, as `sent|checked|received|consumed ID ATTEMPT MESSAGE`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use tailrace_tests::{log_dir, tail, wait};

use super::super::programs::install;
use crate::jvm::{QUICK_START, ROCKETMQ};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Java,
    Go,
    Python,
    Node,
}

impl Language {
    /// Installs the driver, and returns the words that start it.
    pub fn program(self) -> Result<Vec<String>> {
        let installed = |target, path| anyhow::Ok(install(target)?.join(path).display().to_string());
        Ok(match self {
            Language::Java => {
                let class = ["-cp", &ROCKETMQ.classpath()?, "dev.tailrace.rocketmq.Driver"];
                ["java"].iter().chain(&QUICK_START).chain(&class).map(|word| word.to_string()).collect()
            }
            Language::Go => vec![installed("rocketmq-go", "rocketmq-go")?],
            Language::Python => vec![
                installed("rocketmq-python", "rocketmq-python/bin/python")?,
                tailrace_tests::workspace()
                    .join("tests/clients/python/rocketmq_driver.py")
                    .display()
                    .to_string(),
            ],
            Language::Node => vec!["node".into(), installed("node", "node/dist/rocketmq.js")?],
        })
    }
}

/// Something that has happened to a message.
#[derive(Clone, Debug)]
pub struct Event {
    pub kind: String,
    pub id: String,
    pub attempt: u32,
    pub message: String,
    pub at: Instant,
}

impl Event {
    pub fn body(&self) -> &str {
        self.message.split(',').next().unwrap_or_default()
    }
}

/// A command's failure, as the client has told it to the program.
#[derive(Debug)]
pub struct Failure {
    pub code: u32,
    pub text: String,
}

/// Dropping it is `kill -9`.
pub struct Driver {
    child: Child,
    lines: Receiver<(String, Instant)>,
    /// Those that nobody has taken yet.
    events: Vec<Event>,
    log: PathBuf,
}

impl Driver {
    pub fn start(language: Language, arguments: &[&str]) -> Result<Driver> {
        Driver::start_through(&[], language, arguments)
    }

    /// `launcher` is a command that runs its arguments, in another network namespace for example.
    pub fn start_through(launcher: &[String], language: Language, arguments: &[&str]) -> Result<Driver> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        // Each client keeps a log below its home.
        let home = log_dir()?.join(format!("{language:?}-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        fs::remove_dir_all(&home).ok();
        fs::create_dir_all(&home)?;
        let (words, log) = ([launcher, &language.program()?].concat(), home.join("driver.log"));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(arguments).env("HOME", &home);
        command.env("JDK_JAVA_OPTIONS", format!("'-Duser.home={}'", home.display()));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?).spawn()?;
        let (output, (sender, lines)) = (child.stdout.take().context("no output")?, mpsc::channel());
        thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|it| sender.send((it, Instant::now())))
        });
        Ok(Driver { child, lines, events: Vec::new(), log })
    }

    pub fn attempt(&mut self, command: &str) -> Result<Result<(), Failure>> {
        writeln!(self.child.stdin.as_mut().context("no input")?, "{command}")?;
        let deadline = Instant::now() + wait::DEADLINE;
        loop {
            if let Some(answer) = self.read(deadline).with_context(|| format!("`{command}` has no answer"))? {
                return Ok(answer);
            }
        }
    }

    /// Each line must succeed.
    pub fn run(&mut self, commands: &str) -> Result<()> {
        for command in commands.lines().map(str::trim) {
            if let Err(Failure { code, text }) = self.attempt(command)? {
                bail!("`{command}` has failed with {code}: {text}");
            }
        }
        Ok(())
    }

    pub fn refused(&mut self, command: &str) -> Result<Failure> {
        self.attempt(command)?.err().with_context(|| format!("`{command}` has succeeded"))
    }

    /// The events of this kind that have come since the last call, once they are `enough`.
    pub fn take_when(&mut self, kind: &str, enough: impl Fn(&[Event]) -> bool) -> Result<Vec<Event>> {
        let (mut taken, deadline) = (Vec::new(), Instant::now() + wait::DEADLINE);
        loop {
            taken.extend(self.events.extract_if(.., |event| event.kind == kind));
            if enough(&taken) {
                return Ok(taken);
            }
            let answer =
                self.read(deadline).with_context(|| format!("only these were {kind}: {taken:#?}"))?;
            ensure!(answer.is_none(), "an answer has come without a command");
        }
    }

    /// At least so many.
    pub fn take(&mut self, kind: &str, count: usize) -> Result<Vec<Event>> {
        self.take_when(kind, |events| events.len() >= count)
    }

    /// One that is answered. A broker that is still making the group asks the program to try again.
    pub fn poll(&mut self, invisible_seconds: u32) -> Result<()> {
        let answer =
            wait::until("a poll", || match self.attempt(&format!("receive 32 {invisible_seconds}")) {
                Ok(Err(Failure { code: 50002, text })) => bail!(text),
                answer => Ok(answer),
            });
        answer??.or_else(|failure| bail!("a poll has failed: {failure:?}"))
    }

    /// Has the simple consumer poll until it has at least so many.
    pub fn receive(&mut self, count: usize, invisible_seconds: u32) -> Result<Vec<Event>> {
        let (mut all, deadline) = (Vec::new(), Instant::now() + wait::DEADLINE);
        while all.len() < count {
            ensure!(Instant::now() < deadline, "only these were received: {all:#?}");
            self.poll(invisible_seconds)?;
            all.extend(self.take("received", 0)?);
        }
        Ok(all)
    }

    /// In the client's own log.
    pub fn has_logged(&self, text: &str) -> bool {
        let mut grep = Command::new("grep");
        grep.args(["-rqF", text]).arg(self.log.with_file_name("logs")).status().is_ok_and(|it| it.success())
    }

    /// Reads one line, and returns it if it is an answer.
    fn read(&mut self, deadline: Instant) -> Result<Option<Result<(), Failure>>> {
        let patience = deadline.saturating_duration_since(Instant::now());
        let (line, at) = self.lines.recv_timeout(patience).with_context(|| tail(&self.log))?;
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["ok"] => Ok(Some(Ok(()))),
            ["error", code, text] => Ok(Some(Err(Failure { code: code.parse()?, text: text.into() }))),
            [kind @ ("sent" | "checked" | "received" | "consumed"), id, rest] => {
                let (attempt, message) = rest.split_once(' ').context("an event lacks its message")?;
                let (kind, id, attempt, message) = (kind.into(), id.into(), attempt.parse()?, message.into());
                self.events.push(Event { kind, id, attempt, message, at });
                Ok(None)
            }
            _ => bail!("the driver has printed {line:?}"),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

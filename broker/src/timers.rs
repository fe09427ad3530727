//! `tailrace timers`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;
use tailrace_rpc::admin::{
    Decide, MAX_LISTED_TIMERS, PendingTimer, ScheduleReport, TimerCounts, TimerState, Timers, show_seconds,
};
use tailrace_rpc::record::Field;

use crate::common::output::{self, Row, or_dash};
use crate::common::{Remote, args, confirm, now_ms};

#[derive(Args)]
pub struct Flags {
    /// A schedule topic, a target, or a topic with delayed or half messages. With none, a line for each
    #[arg(value_parser = args::topic)]
    topic: Option<String>,
    /// List only the timers with this key
    #[arg(long, value_name = "TEXT", requires = "topic")]
    key: Option<String>,
    /// How many of the next timers to list
    #[arg(long, value_name = "COUNT", default_value_t = 100, requires = "topic")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_LISTED_TIMERS as i64))]
    limit: u32,
    /// Commit the half messages with these ids, so that they are delivered
    #[arg(long, value_name = "ID,...", value_delimiter = ',', requires = "topic")]
    #[arg(conflicts_with_all = ["rollback", "key", "limit"])]
    commit: Vec<String>,
    /// Roll back the half messages with these ids, so that they never are
    #[arg(long, value_name = "ID,...", value_delimiter = ',', requires = "topic")]
    #[arg(conflicts_with_all = ["key", "limit"])]
    rollback: Vec<String>,
    #[command(flatten)]
    confirm: confirm::Flags,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(Flags { topic, key, limit, commit, rollback, confirm, remote }: Flags) -> Result<()> {
    match topic {
        Some(topic) if !commit.is_empty() => {
            decide(Decide { topic, ids: commit, commit: true }, confirm, remote).await
        }
        Some(topic) if !rollback.is_empty() => {
            decide(Decide { topic, ids: rollback, commit: false }, confirm, remote).await
        }
        _ => list(topic, key, limit, remote).await,
    }
}

async fn decide(mut asked: Decide, confirm: confirm::Flags, remote: Remote) -> Result<()> {
    asked.ids.iter_mut().for_each(|id| *id = id.trim().into());
    let (outcome, then) = match asked.commit {
        true => ("committed", "consumers will get them"),
        false => ("rolled back", "no consumer will ever get them"),
    };
    let broker = &mut remote.bootstrap.connect().await?;
    let shown = format!(
        "Of {}, these half messages will be {outcome}, and {then}: {}\n",
        asked.topic,
        asked.ids.join(", ")
    );
    confirm.ask(&shown, "Go on?")?;
    let answers = broker.try_admin(asked.clone()).await?.map_err(anyhow::Error::msg)?;
    let row = |(message_id, answer): (String, Result<(), String>)| Decided {
        message_id,
        outcome: answer.is_ok().then_some(outcome),
        problem: answer.err(),
    };
    let rows = Vec::from_iter(asked.ids.into_iter().zip(answers).map(row));
    remote.output.print(&rows)?;
    let refused = rows.iter().filter(|row| row.problem.is_some()).count();
    ensure!(refused == 0, "{refused} of {} could not be {outcome}", rows.len());
    Ok(())
}

#[derive(Serialize)]
struct Decided {
    message_id: String,
    outcome: Option<&'static str>,
    problem: Option<String>,
}

impl Row for Decided {
    const COLUMNS: &'static [&'static str] = &["MESSAGE-ID", "OUTCOME", "PROBLEM"];

    fn cells(&self) -> Vec<String> {
        vec![self.message_id.clone(), or_dash(self.outcome), or_dash(self.problem.as_ref())]
    }
}

async fn list(topic: Option<String>, key: Option<String>, limit: u32, remote: Remote) -> Result<()> {
    let (lists, is_of_key) = (topic.is_some(), key.is_some());
    let limit = if lists { limit as usize } else { 0 };
    let asked = Timers {
        topics: Vec::from_iter(topic.clone()),
        key: key.map(String::into_bytes),
        limit,
        with_others: false,
    };
    let broker = &mut remote.bootstrap.connect().await?;
    let reports = match broker.try_admin(asked.clone()).await? {
        Ok(reports) => reports,
        Err(why) => {
            // The counts need fewer rights than the list.
            if !remote.output.is_json()
                && let Ok(reports) = broker.try_admin(Timers { limit: 0, ..asked }).await?
            {
                remote.output.print(&Vec::from_iter(reports.iter().map(Schedule::of)))?;
            }
            bail!(why);
        }
    };
    let schedules: Vec<_> = reports.iter().map(Schedule::of).collect();
    if !lists {
        return remote.output.print(&schedules);
    }
    if let Some(topic) = topic.filter(|_| reports.is_empty()) {
        eprintln!(
            "note: {topic} is neither a schedule topic nor the target of one, and has had no delayed or half messages"
        );
    }
    if let Some(ScheduleReport { topic, obstacle, .. }) =
        reports.iter().find(|report| report.counts.is_none())
    {
        bail!("cannot list the timers of {topic}: {}", or_dash(obstacle.as_ref()));
    }
    let mut timers: Vec<_> =
        reports.iter().flat_map(|it| it.timers.iter().map(|timer| Timer::of(it, timer))).collect();
    timers.sort_by_key(|timer| timer.order);
    timers.truncate(limit);
    if !remote.output.is_json() {
        output::write(output::table(&schedules) + "\n")?;
    }
    remote.output.print(&timers)?;
    let pending: u64 = schedules.iter().filter_map(|it| Some(it.counts?.pending)).sum();
    if (timers.len() as u64) < pending && (!is_of_key || timers.len() == limit) {
        eprintln!("note: these are the next {} timers; --limit shows more", timers.len());
    }
    Ok(())
}

#[derive(Serialize)]
struct Schedule<'a> {
    topic: &'a str,
    target: &'a str,
    #[serde(flatten)]
    counts: Option<TimerCounts>,
    problem: Option<&'a str>,
}

impl Schedule<'_> {
    fn of(ScheduleReport { topic, target, counts, obstacle, .. }: &ScheduleReport) -> Schedule<'_> {
        let unchecked = counts
            .filter(|it| it.unchecked_seconds > 0.0)
            .map(|_| "no producer is connected to answer checks");
        Schedule { topic, target, counts: *counts, problem: obstacle.as_deref().or(unchecked) }
    }
}

impl Row for Schedule<'_> {
    const COLUMNS: &'static [&'static str] = &[
        "TOPIC",
        "TARGET",
        "PENDING",
        "OVERDUE",
        "OVERDUE-FOR",
        "UNDECIDED",
        "PARKED",
        "DELIVERED",
        "CANCELLED",
        "PROBLEM",
    ];

    fn cells(&self) -> Vec<String> {
        let count = |pick: fn(TimerCounts) -> u64| or_dash(self.counts.map(pick));
        let overdue_for = self.counts.filter(|it| it.overdue > 0).map(|it| show_seconds(it.overdue_seconds));
        vec![
            self.topic.into(),
            self.target.into(),
            count(|it| it.pending),
            count(|it| it.overdue),
            or_dash(overdue_for),
            count(|it| it.undecided),
            count(|it| it.parked),
            count(|it| it.delivered),
            count(|it| it.cancelled),
            or_dash(self.problem),
        ]
    }
}

#[derive(Serialize)]
struct Timer<'a> {
    topic: &'a str,
    target: &'a str,
    #[serde(skip)]
    order: TimerState,
    state: &'static str,
    due: Option<String>,
    due_ms: Option<i64>,
    /// Of an undecided half message.
    checks: Option<u8>,
    written_ms: Option<i64>,
    key: Option<Field>,
    message_id: Option<Field>,
    bytes: u32,
}

impl Timer<'_> {
    fn of<'a>(report: &'a ScheduleReport, timer: &PendingTimer) -> Timer<'a> {
        let (state, due_ms, checks) = timer.state.parts();
        Timer {
            topic: &report.topic,
            target: &report.target,
            order: timer.state,
            state,
            due: due_ms
                .and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok())
                .map(|time| format!("{time:.3}")),
            due_ms,
            checks,
            written_ms: timer.arrived_ms,
            key: timer.key.as_deref().map(Field::of),
            message_id: timer.message_id.as_deref().map(Field::of),
            bytes: timer.bytes,
        }
    }
}

impl Row for Timer<'_> {
    const COLUMNS: &'static [&'static str] = &["TOPIC", "DUE", "IN", "AGE", "KEY", "MESSAGE-ID", "BYTES"];

    fn cells(&self) -> Vec<String> {
        let seconds = |ms: i64| show_seconds(ms.max(0) as f64 / 1000.0);
        let left = self.due_ms.map(|due| match due.saturating_sub(now_ms()) {
            ..0 => "overdue".into(),
            ms => seconds(ms),
        });
        let age = self.written_ms.map(|written| seconds(now_ms().saturating_sub(written)));
        let [key, id] = [&self.key, &self.message_id].map(|field| match field {
            None => "-".into(),
            Some(Field::Text(text)) => text.clone(),
            Some(binary) => json!(binary).to_string(),
        });
        let due = self.due.as_deref().unwrap_or(self.state);
        vec![self.topic.into(), due.into(), or_dash(left), or_dash(age), key, id, self.bytes.to_string()]
    }
}

//! `tailrace timers`.

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;
use serde_json::Value;
use tailrace_rpc::admin::{
    MAX_LISTED_TIMERS, PendingTimer, ScheduleReport, TimerCounts, Timers, show_seconds,
};

use crate::common::output::{self, Row, or_dash};
use crate::common::{Remote, args, now_ms};

#[derive(Args)]
pub struct Flags {
    /// A schedule topic, or the target of some. With none, a line for each schedule topic
    #[arg(value_parser = args::topic)]
    topic: Option<String>,
    /// List only the timers with this key
    #[arg(long, value_name = "TEXT", requires = "topic")]
    key: Option<String>,
    /// How many of the next timers to list
    #[arg(long, value_name = "COUNT", default_value_t = 100, requires = "topic")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_LISTED_TIMERS as i64))]
    limit: u32,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(Flags { topic, key, limit, remote }: Flags) -> Result<()> {
    let (lists, is_of_key) = (topic.is_some(), key.is_some());
    let limit = if lists { limit as usize } else { 0 };
    let asked = Timers { topics: Vec::from_iter(topic), key: key.map(String::into_bytes), limit };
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
    if let Some(ScheduleReport { topic, obstacle, .. }) =
        reports.iter().find(|report| report.counts.is_none())
    {
        bail!("cannot list the timers of {topic}: {}", or_dash(obstacle.as_ref()));
    }
    let mut timers: Vec<_> =
        reports.iter().flat_map(|it| it.timers.iter().map(|timer| Timer::of(it, timer))).collect();
    timers.sort_by_key(|timer| timer.due_ms.unwrap_or(i64::MAX));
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
        Schedule { topic, target, counts: *counts, problem: obstacle.as_deref() }
    }
}

impl Row for Schedule<'_> {
    const COLUMNS: &'static [&'static str] =
        &["TOPIC", "TARGET", "PENDING", "OVERDUE", "OVERDUE-FOR", "DELIVERED", "CANCELLED", "PROBLEM"];

    fn cells(&self) -> Vec<String> {
        let count = |pick: fn(TimerCounts) -> u64| or_dash(self.counts.map(pick));
        let overdue_for = self.counts.filter(|it| it.overdue > 0).map(|it| show_seconds(it.overdue_seconds));
        vec![
            self.topic.into(),
            self.target.into(),
            count(|it| it.pending),
            count(|it| it.overdue),
            or_dash(overdue_for),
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
    /// `pending` or `undecided`.
    state: &'static str,
    due: Option<String>,
    due_ms: Option<i64>,
    key: Value,
    bytes: u32,
}

impl Timer<'_> {
    fn of<'a>(report: &'a ScheduleReport, PendingTimer { due_ms, key, bytes }: &PendingTimer) -> Timer<'a> {
        Timer {
            topic: &report.topic,
            target: &report.target,
            state: if due_ms.is_some() { "pending" } else { "undecided" },
            due: due_ms
                .and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok())
                .map(|time| format!("{time:.3}")),
            due_ms: *due_ms,
            key: output::field(key.as_deref()),
            bytes: *bytes,
        }
    }
}

impl Row for Timer<'_> {
    const COLUMNS: &'static [&'static str] = &["TOPIC", "DUE", "IN", "KEY", "BYTES"];

    fn cells(&self) -> Vec<String> {
        let left = self.due_ms.map(|due| match due.saturating_sub(now_ms()) {
            ..0 => "overdue".into(),
            ms => show_seconds(ms as f64 / 1000.0),
        });
        let key = match &self.key {
            Value::Null => "-".into(),
            Value::String(text) => text.clone(),
            binary => binary.to_string(),
        };
        let due = self.due.as_deref().unwrap_or(self.state);
        vec![self.topic.into(), due.into(), or_dash(left), key, self.bytes.to_string()]
    }
}

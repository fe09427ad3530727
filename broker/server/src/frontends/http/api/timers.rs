//! Pending timers and undecided half messages.

use std::hash::{DefaultHasher, Hash, Hasher};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_rpc::admin::{
    Decide, MAX_LISTED_TIMERS, PendingTimer, ScheduleReport, TimerCounts, TimerState, Timers,
};
use tailrace_rpc::record::Field;

use super::records::bytes;
use super::{OfTopic, Outcomes};
use crate::frontends::http::input::{Body, Path, Query};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Done};
use crate::frontends::http::paging::{List, Paging, sealed};
use crate::frontends::http::problem::Problem;
use crate::frontends::http::routes::Routes;

pub fn add(routes: &mut Routes) {
    routes.add(
        "GET /timers",
        list_schedules,
        "The topics that have timers or half messages, with their counts",
    );
    routes.add(
        "GET /topics/{topic}/timers",
        list_timers,
        "A topic's half messages, and then its timers as they fall due",
    );
    routes.add(
        "POST /topics/{topic}/timers/cancel",
        cancel_timers,
        "Cancel a schedule topic's timers by their key, or a RocketMQ message by its id",
    );
    routes.add("POST /topics/{topic}/half-messages/commit", commit_half_messages, "Deliver half messages");
    routes.add("POST /topics/{topic}/half-messages/rollback", roll_back_half_messages, "Drop half messages");
}

#[derive(Serialize, JsonSchema)]
struct Schedule {
    topic: String,
    /// The topic itself, unless it is a schedule topic. Empty if the user may not know of it.
    target: String,
    /// Null without an answer from the broker that holds them.
    counts: Option<TimerCounts>,
    /// Why timers wait, or why there are no counts.
    obstacle: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// Only those with this key.
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct TimerPage {
    /// The pages end after 10,000. Ask for a key to find a later one.
    items: Vec<Timer>,
    next: Option<String>,
    /// All that are pending, whatever their key.
    total: u64,
    /// The topic, and the schedule topics whose target it is.
    schedules: Vec<Schedule>,
}

#[derive(Serialize, JsonSchema)]
struct Timer {
    /// The one that holds it.
    topic: String,
    target: String,
    /// `pending`; for a half message `undecided`, or `parked` once its checks have ended; `malformed` without a valid time.
    state: &'static str,
    due_ms: Option<i64>,
    checks: Option<u8>,
    written_ms: Option<i64>,
    /// The first KiB of each.
    key: Option<Field>,
    message_id: Option<Field>,
    /// Of its key, value and headers.
    bytes: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Cancel {
    Key(Field),
    MessageId(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Messages {
    message_ids: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Decision {
    message_id: String,
    /// Null if it is done.
    error: Option<String>,
}

impl From<ScheduleReport> for Schedule {
    fn from(ScheduleReport { topic, target, counts, obstacle, .. }: ScheduleReport) -> Schedule {
        Schedule { topic, target, counts, obstacle }
    }
}

/// A timer's place in the order, and what tells it from others there.
type Mark = (TimerState, u64);

/// The last timer of a page, and how many alike have come. Timers go while they are listed, so a count would skip some.
#[derive(Serialize, Deserialize)]
struct Cursor(Mark, usize);

fn mark(topic: &str, timer: &PendingTimer) -> Mark {
    let mut hasher = DefaultHasher::new();
    (topic, &timer.key, &timer.message_id, timer.arrived_ms).hash(&mut hasher);
    (timer.state, hasher.finish())
}

impl Cursor {
    fn after(shown: &[Mark]) -> Cursor {
        let last = shown[shown.len() - 1];
        Cursor(last, shown.iter().filter(|it| **it == last).count() - 1)
    }

    /// If its timer has gone, those that are due at the same moment are listed again.
    fn place_in(self, all: &[Mark]) -> usize {
        let own = all.iter().enumerate().filter(|(_, it)| **it == self.0).nth(self.1);
        own.map_or_else(|| all.partition_point(|(state, _)| *state < self.0.0), |(place, _)| place + 1)
    }
}

async fn list_schedules(call: Call, Query(paging): Query<Paging>) -> Answer<List<Schedule>> {
    let reports = call.ops().report_timers(call.principal(), Timers::default(), false).await?.answer;
    call.list(Vec::from_iter(reports.into_iter().map(Schedule::from)), paging, |it| Some(it.topic.clone()))
        .await
}

async fn list_timers(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Query(Choice { key }): Query<Choice>,
    Query(paging): Query<Paging>,
) -> Answer<TimerPage> {
    let (limit, after) = (paging.limit()?, paging.cursor::<Cursor>()?);
    let asked = Timers {
        topics: vec![topic],
        key: key.map(String::into_bytes),
        limit: if after.is_some() { MAX_LISTED_TIMERS } else { limit + 1 },
        with_others: false,
    };
    let report = call.ops().report_timers(call.principal(), asked, false).await?;
    call.json_of(move || {
        let reports = report.answer;
        let mut all: Vec<_> = reports
            .iter()
            .flat_map(|report| report.timers.iter().map(move |timer| (report, timer)))
            .collect();
        all.sort_by_key(|(_, timer)| timer.state);
        let marks = Vec::from_iter(all.iter().map(|(report, timer)| mark(&report.topic, timer)));
        let skipped = after.map_or(0, |after| after.place_in(&marks));
        let items = all.iter().skip(skipped).take(limit).map(|(report, timer)| {
            let (state, due_ms, checks) = timer.state.parts();
            let [key, message_id] = [&timer.key, &timer.message_id].map(|it| it.as_deref().map(Field::of));
            let (topic, target) = (report.topic.clone(), report.target.clone());
            Timer {
                topic,
                target,
                state,
                due_ms,
                checks,
                written_ms: timer.arrived_ms,
                key,
                message_id,
                bytes: timer.bytes,
            }
        });
        Ok(TimerPage {
            items: items.collect(),
            next: (all.len() > skipped + limit).then(|| sealed(&Cursor::after(&marks[..skipped + limit]))),
            total: reports.iter().filter_map(|it| Some(it.counts?.pending)).sum(),
            schedules: reports.into_iter().map(Schedule::from).collect(),
        })
    })
    .await
}

async fn cancel_timers(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(cancel, _turn): Body<Cancel>,
) -> Result<Done, Problem> {
    match cancel {
        Cancel::Key(key) => call.ops().cancel_timers(call.client(), &topic, bytes("key", key)?).await?,
        Cancel::MessageId(id) => call.ops().recall_for(call.principal(), &topic, &id).await?,
    }
    Ok(Done)
}

async fn commit_half_messages(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(named, _turn): Body<Messages>,
) -> Answer<Outcomes<Decision>> {
    decide(call, Decide { topic, ids: named.message_ids, commit: true }).await
}

async fn roll_back_half_messages(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(named, _turn): Body<Messages>,
) -> Answer<Outcomes<Decision>> {
    decide(call, Decide { topic, ids: named.message_ids, commit: false }).await
}

async fn decide(call: Call, asked: Decide) -> Answer<Outcomes<Decision>> {
    let answers = call.ops().decide_half_messages(call.principal(), asked.clone()).await?;
    let items = asked
        .ids
        .into_iter()
        .zip(answers)
        .map(|(message_id, answer)| Decision { message_id, error: answer.err() });
    Ok(call.outcome(Outcomes { items: items.collect() }))
}

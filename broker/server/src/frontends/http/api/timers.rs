//! Pending timers and undecided half messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_rpc::admin::{Decide, MAX_LISTED_TIMERS, ScheduleReport, TimerCounts, Timers};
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
    /// The topic itself, unless it is a schedule topic.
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
    let (limit, skipped) = (paging.limit()?, paging.cursor::<usize>()?.unwrap_or(0).min(MAX_LISTED_TIMERS));
    let asked = Timers {
        topics: vec![topic],
        key: key.map(String::into_bytes),
        limit: skipped + limit + 1,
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
            next: (all.len() > skipped + limit).then(|| sealed(&(skipped + limit))),
            total: reports.iter().filter_map(|it| Some(it.counts?.pending)).sum(),
            schedules: reports.into_iter().map(Schedule::from).collect(),
        })
    })
    .await
}

async fn cancel_timers(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(cancel, _memory): Body<Cancel>,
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
    Body(named, _memory): Body<Messages>,
) -> Answer<Outcomes<Decision>> {
    decide(call, Decide { topic, ids: named.message_ids, commit: true }).await
}

async fn roll_back_half_messages(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(named, _memory): Body<Messages>,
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

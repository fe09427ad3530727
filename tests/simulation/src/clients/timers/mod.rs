//! A schedule topic's producers, and its target's consumers. [`tailrace_rig::scheduled`] judges what they saw.

mod producers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{DescribeProducersRequest, WriteTxnMarkersRequest};
use tailrace_client::fetch::Isolation;
use tailrace_client::{Connection, list_offsets};
use tailrace_metadata::internal;
use tailrace_rig::scheduled::{DELAY_MS, Delivered, MAX_DISTANT, Outcome, Tally};
use tailrace_rig::{LATEST, NewTopic, alter_request, batch, check, fetch_request, new, topic_name};
use tailrace_rpc::admin::{PendingTimer, TimerState, Timers};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{Place, Stage, admin};
use crate::machine::wall_clock_ms;

pub const SCHEDULE: &str = "schedule";
pub const TARGET: &str = "target";
/// Of each of them.
const PARTITIONS: i32 = 3;
/// The producers, the transactional one and the consumers.
pub const CLIENT_COUNT: usize = PARTITIONS as usize + 2;
/// For what is due to arrive, once nothing more is written.
const DRAIN_LIMIT: Duration = Duration::from_secs(20);
const TOPIC_RESOURCE: i8 = 2;

/// With a burst, one producer writes several times more than an engine keeps in memory.
pub async fn run(stage: Arc<Stage>, has_burst: bool) {
    create_topics(&stage).await;
    let (mut producers, mut others) = (JoinSet::new(), JoinSet::new());
    for index in 0..PARTITIONS {
        producers.spawn_local(producers::idempotent(stage.clone(), index, has_burst && index == 0));
        others.spawn_local(watch(stage.clone(), Place { topic: TARGET, index }));
    }
    producers.spawn_local(producers::transactional(stage.clone()));
    if stage.rng.lock().bool() {
        others.spawn_local(shorten_segments(stage.clone()));
    }
    producers.join_all().await;

    // A commit reaches the timers after its answer, so only a verdict that lasts counts.
    let deadline = Instant::now() + DRAIN_LIMIT;
    while let Err(why) = audit(&stage).await {
        if Instant::now() > deadline {
            return stage.history.lock().violated(format!("the timers: {why:#}"));
        }
        if Instant::now() > deadline - DRAIN_LIMIT / 2 && !stage.history.lock().blackouts.is_empty() {
            abort_what_hangs(&stage).await.ok();
        }
        sleep(Duration::from_millis(300)).await;
    }
}

async fn create_topics(stage: &Stage) {
    let topic = |name| NewTopic::new(name, PARTITIONS).replicas(3);
    let mut schedule = topic(SCHEDULE)
        .config("tailrace.schedule.target", TARGET)
        .config("tailrace.schedule.delay.ms", &DELAY_MS.to_string());
    if stage.rng.lock().bool() {
        schedule = schedule.config("segment.ms", "1000").config("retention.ms", "100");
    }
    admin::create(stage, [schedule]).await;
    // The first records wait for it.
    admin::create(stage, [topic(TARGET).config("segment.ms", "9000")]).await;
}

/// Each segment that fills may bring on a checkpoint and a cleaning, and enough of those a merge.
async fn shorten_segments(stage: Arc<Stage>) {
    let request = alter_request(TOPIC_RESOURCE, internal::TIMERS.name, [("segment.ms", Some("500"))]);
    let alter = async || check(stage.any_broker().await?.call(1, &request).await?.responses[0].error_code);
    stage.insist(alter).await
}

/// A coordinator that a blackout has made forget a transaction leaves it open in any topic, until an operator ends it.
async fn abort_what_hangs(stage: &Stage) -> Result<()> {
    for index in 0..PARTITIONS {
        let mut leader = stage.leader(Place { topic: SCHEDULE, index }, &mut 0).await?;
        let topics = vec![new!(TopicRequest { name: topic_name(SCHEDULE), partition_indexes: vec![index] })];
        let reply = leader.call(0, &DescribeProducersRequest::default().with_topics(topics)).await?;
        let producers = &reply.topics[0].partitions[0].active_producers;
        for open in producers.iter().filter(|it| it.current_txn_start_offset >= 0) {
            let marker = new!(WritableTxnMarker {
                producer_id: open.producer_id,
                producer_epoch: open.producer_epoch as i16,
                coordinator_epoch: open.coordinator_epoch,
                topics: vec![new!(WritableTxnMarkerTopic {
                    name: topic_name(SCHEDULE),
                    partition_indexes: vec![index]
                })],
            });
            let reply = leader.call(1, &WriteTxnMarkersRequest::default().with_markers(vec![marker])).await?;
            check(reply.markers[0].topics[0].partitions[0].error_code)?;
            stage.history.lock().count("transactions of timers that hung past the promise");
        }
    }
    Ok(())
}

/// Notes when each record is first seen.
async fn watch(stage: Arc<Stage>, place: Place) {
    let (mut epoch, mut next) = (0, 0);
    let follow = async || -> Result<()> {
        let mut leader = stage.leader(place, &mut epoch).await?;
        // Past the promise, the log may have been cut.
        next = end_of(&mut leader, place).await?.min(next);
        loop {
            let records = fetch(&mut leader, place, &mut next).await?;
            let mut history = stage.history.lock();
            for record in &records {
                history.note((place, record.timestamp, &record.value));
                history.timers.saw(&record.value, wall_clock_ms());
            }
            history.timeline.reached(place, next);
            if !records.is_empty() {
                history.progressed("consumers of timers");
            }
        }
    };
    stage.insist(follow).await
}

async fn end_of(leader: &mut Connection, place: Place) -> Result<i64> {
    let request = list_offsets::request(place.topic, place.index, LATEST, Isolation::ReadUncommitted);
    Ok(list_offsets::offset(leader.call(7, &request).await?)?)
}

async fn fetch(leader: &mut Connection, place: Place, next: &mut i64) -> Result<Vec<Delivered>> {
    let reply = leader.call(12, &fetch_request(place.topic, [(place.index, *next)], 1000)).await?;
    let fetched = reply.responses.first().and_then(|it| it.partitions.first()).context("no answer")?;
    check(fetched.error_code)?;
    let mut records = Vec::new();
    for stored in batch::split(fetched.records.clone().unwrap_or_default())? {
        records.extend(Delivered::all_of(&stored)?);
        *next = stored.base_offset + stored.count;
    }
    Ok(records)
}

pub async fn outcome(stage: &Stage) -> Result<Outcome> {
    let asked = Timers { topics: vec![SCHEDULE.into()], limit: MAX_DISTANT, ..Timers::default() };
    let report = stage.any_broker().await?.admin(asked).await?.pop().context("no report")?;
    let counts = report.counts.with_context(|| format!("no counts: {:?}", report.obstacle))?;
    let due = |timer: &PendingTimer| if let TimerState::Due { ms } = timer.state { Some(ms) } else { None };
    let listed = Vec::from_iter(report.timers.iter().filter_map(due));
    ensure!(
        listed.first().is_none_or(|due| *due > wall_clock_ms() + 3_600_000),
        "{:?} is still pending: {counts:?}, {:?}",
        report.timers[0],
        report.obstacle
    );
    let mut target = Vec::new();
    for place in (0..PARTITIONS).map(|index| Place { topic: TARGET, index }) {
        let (mut leader, mut next, mut records) = (stage.leader(place, &mut 0).await?, 0, Vec::new());
        let end = end_of(&mut leader, place).await?;
        while next < end {
            records.extend(fetch(&mut leader, place, &mut next).await?);
        }
        target.push(records);
    }
    let (pending, delivered, cancelled) = (counts.pending, counts.delivered, counts.cancelled);
    Ok(Outcome { target, listed, pending, delivered, cancelled })
}

async fn audit(stage: &Stage) -> Result<()> {
    let outcome = outcome(stage).await?;
    let history = &mut *stage.history.lock();
    let Tally { delivered, pending, cancelled, aborted, ordered } =
        match (history.timers.check(&outcome, None), history.last_blackout_ms()) {
            (Err(why), Some(blackout)) => {
                let tally = history.timers.check(&outcome, Some(blackout))?;
                history.excused_timers = Some(why.to_string());
                tally
            }
            (verdict, _) => verdict?,
        };
    history.counts.extend([
        ("timers delivered", delivered),
        ("timers left pending", pending),
        ("timers cancelled in time", cancelled),
        ("timers aborted", aborted),
        ("timers in a known order, pairs", ordered),
    ]);
    Ok(())
}

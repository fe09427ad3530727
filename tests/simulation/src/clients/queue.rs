//! A share group in key order on a view, with retries and dead letters: its producer and its consumers.
//! The view's filter needs schemas from a registry that often fails, and a plain consumer reads it too.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use kafka_protocol::ResponseError;
use tailrace_client::{Connection, CoordinatorKey};
use tailrace_rig::registry::Registry;
use tailrace_rig::share::{self, DescribeOffsets, History, ShareSession, VERSION};
use tailrace_rig::{
    Acks, Batch, Entry, NewTopic, alter_request, check, committed_entries, fetch_request, produce_request,
};

use super::{Logs, Place, Stage, admin, registry};
use crate::machine::wall_clock_ms;

const GROUP: &str = "workers";
pub const JOBS: Place = Place { topic: "jobs", index: 0 };
const VIEW: Place = Place { topic: "wanted-jobs", index: 0 };
const LETTERS: Place = Place { topic: "dlq.workers", index: 0 };
const KEYS: [&str; 7] = ["a", "b", "c", "d", "e", "f", "unwanted"];
const CONFIGS: &[(&str, &str)] = &[
    ("share.auto.offset.reset", "earliest"),
    ("share.delivery.count.limit", "3"),
    ("share.record.lock.duration.ms", "1000"),
    ("tailrace.share.backoff.ms", "20,100"),
    ("tailrace.share.ordering", "key"),
    ("errors.deadletterqueue.topic.name", LETTERS.topic),
    ("errors.deadletterqueue.copy.record.enable", "true"),
];

pub async fn configure(stage: &Stage, group: &str, configs: &[(&str, &str)]) {
    let request = alter_request(
        share::GROUP_RESOURCE,
        group,
        configs.iter().map(|(name, value)| (*name, Some(*value))),
    );
    stage
        .insist(async || check(stage.any_broker().await?.call(1, &request).await?.responses[0].error_code))
        .await
}

pub async fn run(stage: Arc<Stage>) {
    let stage = &*stage;
    configure(stage, GROUP, CONFIGS).await;
    // A broker that knows the view, which comes last, knows the configs.
    let letters =
        NewTopic::new(LETTERS.topic, 1).replicas(3).config("errors.deadletterqueue.group.enable", "true");
    admin::create(stage, [NewTopic::new(JOBS.topic, 1).replicas(3), letters]).await;
    admin::create(stage, [NewTopic::view(VIEW.topic, JOBS.topic, "value.kind <> 'unwanted'")]).await;

    let (history, is_drained) = (&RefCell::default(), &Cell::new(false));
    let schemas = &Registry::default();
    let feed = async {
        let jobs = produce(stage, JOBS, |number, key| registry::job(schemas, number, key));
        let (viewed, (), ()) = tokio::join!(biased; follow_view(stage), jobs, registry::run(stage, schemas));
        // A write that was given up may still arrive, so the log is read before the queue is found empty.
        let log = stage.insist(async || drained_log(stage).await).await;
        is_drained.set(true);
        (log, viewed)
    };
    let ((log, (viewed, viewed_to)), (), ()) = tokio::join!(biased; feed, consume(stage, "one", history, is_drained), consume(stage, "two", history, is_drained));
    let letters = stage.insist(async || read(stage, LETTERS).await.map(|(entries, _)| entries)).await;
    let wanted: Vec<_> = log.into_iter().filter(|it| it.key != "unwanted").collect();
    let mut own = stage.history.lock();
    let expected = &wanted[..wanted.partition_point(|it| it.offset < viewed_to)];
    if viewed != expected && own.blackouts.is_empty() {
        let first = viewed.iter().zip(expected).find(|(got, due)| got != due);
        own.violated(format!(
            "the view gave {} records of {}, and first differs in {first:?}",
            viewed.len(),
            expected.len()
        ));
    }
    match history.borrow().check(&wanted, &letters) {
        Ok((accepted, dead)) => {
            *own.counts.entry("queued records accepted").or_default() += accepted as u64;
            *own.counts.entry("queued records dead-lettered").or_default() += dead as u64;
        }
        Err(why) if own.blackouts.is_empty() => own.violated(format!("the queue: {why}")),
        // Past the promise, records and what became of them are lost apart.
        Err(_) => {}
    }
}

/// `value` gets each job's number and key.
pub async fn produce(stage: &Stage, place: Place, value: impl Fn(usize, &str) -> String) {
    let (mut epoch, mut number) = (0, 0);
    let write = async || {
        let mut leader = stage.leader(place, &mut epoch).await?;
        while !stage.is_stopping() {
            let jobs: Vec<_> = (number..number + 3)
                .map(|it| (it, KEYS[stage.rng.lock().usize(..KEYS.len())]))
                .map(|(it, key)| (key, value(it, key)))
                .collect();
            number += 3;
            let batch = Batch::keyed(wall_clock_ms(), jobs.iter().map(|(key, value)| (*key, Some(&**value))));
            let reply = leader
                .call(12, &produce_request(place.topic, 0, Acks::All, &batch).with_timeout_ms(2000))
                .await?;
            let outcome = &reply.responses[0].partition_responses[0];
            check(outcome.error_code)?;
            stage.history.lock().timeline.reached(place, outcome.base_offset + jobs.len() as i64);
            stage.pause(800).await;
        }
        Ok(())
    };
    stage.insist(write).await;
}

/// What a consumer gets of the view while the faults last, and how far it has come.
async fn follow_view(stage: &Stage) -> (Vec<Entry>, i64) {
    let (mut entries, mut next, mut epoch) = (Vec::new(), 0, 0);
    let follow = async || {
        let mut leader = stage.leader(VIEW, &mut epoch).await?;
        while !stage.is_stopping() {
            let mut request = fetch_request(VIEW.topic, [(0, next)], 300);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            let reply = leader.call(12, &request).await?;
            let fetched =
                reply.responses.first().and_then(|it| it.partitions.first()).context("no answer")?;
            // Past the promise, the log may have lost what was read.
            if fetched.error_code == ResponseError::OffsetOutOfRange.code() {
                next = 0;
            }
            let new = committed_entries(fetched, &mut next)?;
            if !new.is_empty() {
                stage.history.lock().progressed("the view's reader");
            }
            entries.extend(new);
        }
        Ok(())
    };
    stage.insist(follow).await;
    (entries, next)
}

async fn coordinator(stage: &Stage) -> Result<Connection> {
    stage.coordinator(CoordinatorKey::Group(GROUP)).await
}

async fn consume(stage: &Stage, member: &str, history: &RefCell<History>, is_drained: &Cell<bool>) {
    let mut epoch = 0;
    let work = async || {
        if is_drained.get() {
            return Ok(());
        }
        let mut leader = stage.leader(VIEW, &mut epoch).await?;
        let topic = leader.topic_metadata(VIEW.topic, false).await?;
        let mut session = ShareSession::new(GROUP, member, tailrace_wire::uuid(topic.id), 0);
        check(coordinator(stage).await?.call(1, &session.join(VIEW.topic)).await?.error_code)?;
        while !is_drained.get() {
            let asked = history.borrow_mut().now();
            let records = leader.call(VERSION, &session.fetch(&[], 300)).await?.delivered()?;
            history.borrow_mut().delivered(asked, &records);
            if records.is_empty() {
                continue;
            }
            // Now and then it outlasts its locks.
            let longest_ms = if stage.rng.lock().u8(..30) == 0 { 2000 } else { 10 };
            stage.pause(longest_ms).await;
            let (asked, verdicts) =
                (history.borrow_mut().now(), Vec::from_iter(records.iter().map(share::verdict)));
            let outcome =
                async { leader.call(VERSION, &session.acknowledge(&verdicts)).await?.check() }.await;
            history.borrow_mut().settled(asked, &verdicts, &outcome);
            outcome?;
            stage.history.lock().progressed("share consumers");
        }
        Ok(())
    };
    stage.insist(work).await;
}

async fn drained_log(stage: &Stage) -> Result<Vec<Entry>> {
    let (log, end) = read(stage, JOBS).await?;
    let offsets = coordinator(stage).await?.call(1, &DescribeOffsets::of(GROUP)).await?.starts_and_lags()?;
    ensure!(offsets == [(end, 0)], "the queue is at {offsets:?}, and its log ends at {end}");
    Ok(log)
}

/// The inner error is a broken promise. Nothing but a consumer moves this queue, and a restored cluster has none.
pub async fn check_restored(stage: &Stage, logs: &Logs) -> Result<Result<()>> {
    let Some(end) = logs.get(JOBS.topic).map(|logs| logs[0].end) else { return Ok(Ok(())) };
    let queues = coordinator(stage).await?.call(1, &DescribeOffsets::of(GROUP)).await?.starts_and_lags();
    let queues = match queues {
        Err(error) if error.downcast_ref() == Some(&ResponseError::GroupIdNotFound) => Vec::new(),
        queues => queues?,
    };
    Ok(match queues.iter().find(|(start, _)| *start > end) {
        Some((start, _)) => Err(anyhow!("the queue is at {start}, and its log ends at {end}")),
        None => Ok(()),
    })
}

/// With the offset at which they end.
async fn read(stage: &Stage, place: Place) -> Result<(Vec<Entry>, i64)> {
    let (mut leader, mut next, mut entries) = (stage.leader(place, &mut 0).await?, 0, Vec::new());
    loop {
        let reply = leader.call(12, &fetch_request(place.topic, [(0, next)], 0)).await?;
        let fetched = reply.responses.first().and_then(|it| it.partitions.first()).context("no answer")?;
        entries.extend(committed_entries(fetched, &mut next)?);
        if next >= fetched.high_watermark {
            return Ok((entries, next));
        }
    }
}

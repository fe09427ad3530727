//! Restoring a second cluster from the first one's bucket, under faults, and checking what it holds.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_memory_disk::MemoryBucket;
use tailrace_metadata::Image;
use tailrace_metadata::restore::RestoreOrder;
use tailrace_rig::{Acks, Batch, check, messages, produce_request};
use tailrace_types::Timestamp;

use super::judge::{Past, Point};
use super::{PATIENCE, Plan, TIERABLE, URL, check_settles, fencing};
use crate::bucket::Store;
use crate::clients::{self, LEDGER, Logs, PLACES, SCHEDULE, TABLE, TARGET};
use crate::machine::wall_clock_ms;
use crate::timeline::copy_of;
use crate::world::{Setup, World};
use crate::{audit, faults};

pub const RESTORES: &str = "restores: of a cluster";
const OTHER_URL: &str = "s3://backups/second";
/// About as long as a restore takes.
const FAULTS_WITHIN_MS: u64 = 2500;
/// A step of many requests may fail for as long as some requests do, so progress is due only after this.
const MISHAPS_FOR: Duration = Duration::from_secs(8);

/// The bucket as it was at some moment, as if the cluster had been lost then.
pub struct Disaster {
    bucket: MemoryBucket,
    at_ms: i64,
}

impl Disaster {
    pub fn now(world: &World) -> Disaster {
        Disaster { bucket: world.store.lock().bucket(URL).copy(), at_ms: world.now_ms() }
    }
}

/// Without a disaster that can be judged, the old cluster runs on beside the new one.
pub fn restore(
    mut old: World,
    plan: &Plan,
    settings: &[(&str, &str)],
    past: Past,
    disaster: Option<Disaster>,
) -> Result<()> {
    let mut rng = old.rng.fork();
    let has_blackouts = !past.stage.history.lock().blackouts.is_empty();
    let has_point =
        |it: &Disaster| past.stage.history.lock().timeline.points.before(it.at_ms).next().is_some();
    let disaster = disaster.filter(|it| has_point(it) && !has_blackouts);
    let is_live = disaster.is_none();
    // A cluster that runs on would sweep away what a copy or an earlier point needs.
    let is_hurried = is_live && plan.sweeps();
    let takes_over = is_hurried || rng.bool();
    let lost_ms = disaster.as_ref().map_or(old.now_ms(), |it| it.at_ms);
    let time_ms = (!is_hurried && !has_blackouts && rng.bool()).then(|| any_time(&mut old, plan, lost_ms));

    let store = match disaster {
        Some(Disaster { bucket, .. }) => {
            let store = Store::new(rng.fork(), 0);
            *store.lock().bucket(URL) = bucket;
            store
        }
        None => {
            old.run_until(PATIENCE, |world| world.is_whole())?;
            old.start(fencing::keep_writing);
            old.store.clone()
        }
    };
    store.lock().mishaps = if is_hurried { plan.mishaps.min(2) } else { plan.mishaps };
    let own_url = if takes_over { Some(URL) } else { (rng.u8(..3) > 0).then_some(OTHER_URL) };
    let own = Vec::from_iter(own_url.into_iter().flat_map(|url| plan.settings(url)));
    let settings =
        Vec::from_iter(settings.iter().copied().chain(own.iter().map(|(name, value)| (*name, &**value))));
    let (brokers, order) = (rng.usize(1..=4), RestoreOrder { url: URL.into(), time: time_ms.map(Timestamp) });
    let what =
        format!("{brokers} brokers with {own_url:?}, restored to {time_ms:?} of a bucket as of {lost_ms}");
    tracing::info!("{what}; the old cluster runs on: {is_live}");
    let setup = Setup {
        began: old.sim.since_epoch(),
        store: store.clone(),
        restore: Some(order),
        tiered: Vec::new(),
    };
    let mut new = World::with(rng, brokers, &settings, setup)?;
    let (old_image, past) = (old.observed.lock().image.clone(), Rc::new(past));
    new.neighbour = is_live.then(|| Box::new(old));

    let run = |new: &mut World| {
        if is_hurried {
            ensure!(
                new.run_until(PATIENCE, |_| fencing::take_over(&store.lock()).is_some())?,
                "it took nothing over"
            );
        }
        disturb(new)?;
        let point = await_restored(new, &past)?;
        check_choice(&past, point, time_ms, lost_ms)?;
        check_numbers(new, &old_image)?;
        check_records(new, &past, point)?;
        if !has_blackouts {
            check_state(new, &past, point)?;
        }
        if let Some(mut old) = new.neighbour.take().filter(|_| takes_over) {
            fencing::check_old_cluster_is_fenced(&mut old)?;
            // Its clock has stood still meanwhile.
            new.run_until(old.sim.since_epoch().saturating_sub(new.sim.since_epoch()), |_| false)?;
        }
        if own_url.is_some() {
            check_settles(new)?;
        }
        if !takes_over {
            fencing::check_copy_only_read(&store.lock())?;
        }
        check_replicas(new, &past)
    };
    run(&mut new).context(what)?;

    let mut history = past.stage.history.lock();
    history.note(new.stage.history.lock().trace());
    history.count(RESTORES);
    history.count(if takes_over { "restores: take-overs" } else { "restores: copies" });
    history.count(if time_ms.is_some() { "restores: to a time" } else { "restores: to the newest point" });
    let counts = &new.stage.history.lock().counts;
    counts
        .iter()
        .filter(|(what, _)| what.starts_with("restores"))
        .for_each(|(what, count)| *history.counts.entry(what).or_default() += count);
    Ok(())
}

/// One that the bucket still reaches back to, though the last status is older than that.
fn any_time(old: &mut World, plan: &Plan, lost_ms: i64) -> i64 {
    let history = old.stage.history.lock();
    let oldest =
        history.timeline.points.before(lost_ms + 1).map(|(oldest, _)| *oldest).max().unwrap_or(lost_ms);
    let from = oldest.max(history.timers.clocks.latest(lost_ms) - plan.retention_ms);
    old.rng.i64(from..=lost_ms.max(from))
}

fn disturb(new: &mut World) -> Result<()> {
    let count = new.rng.u64(..4);
    for turn in 0..count {
        let calm = Duration::from_millis(new.rng.u64(..FAULTS_WITHIN_MS / count));
        new.run_until(calm, |_| false)?;
        let (id, time) = (new.rng.usize(..new.machines.len()), Duration::from_millis(new.rng.u64(10..800)));
        let (name, inject): (_, fn(&mut World, usize, Duration)) = match new.rng.u8(..5) {
            0 => ("an outage of the bucket", faults::fail_bucket),
            1 => ("kill -9 of all", faults::kill_all),
            2 if turn == 0 && new.machines.len() >= 3 => ("power loss", faults::cut_power),
            _ => ("kill -9", World::kill),
        };
        tracing::info!("{:.3?} into the restore: {name}, broker {id} for {time:?}", new.sim.elapsed());
        new.stage.history.lock().count("restores: faults meanwhile");
        inject(new, id, time);
    }
    Ok(())
}

fn await_restored(new: &mut World, past: &Past) -> Result<Point> {
    let done = |world: &World| world.observed.lock().image.restore().copied().filter(|it| it.is_done);
    let is_over = |world: &mut World| world.is_calm() && done(world).is_some() && world.is_whole();
    if !new.run_until(MISHAPS_FOR, is_over)? {
        new.store.lock().mishaps = 0;
    }
    if !new.run_until(PATIENCE, is_over)? {
        let status = new.attempt("a status", Duration::from_secs(3), clients::backup_status);
        anyhow::bail!("the restore did not end with all brokers in sync: {status:?}");
    }
    let restore = done(new).context("the restore was undone")?;
    past.point(restore.point, restore.as_of.0)
}

/// It must be the last point that is not later than the time.
fn check_choice(past: &Past, point: Point, time_ms: Option<i64>, lost_ms: i64) -> Result<()> {
    let (time_ms, timeline) = (time_ms.unwrap_or(i64::MAX), &past.stage.history.lock().timeline);
    let shown = timeline.points.before(lost_ms).map(|(_, newest)| *newest).filter(|it| *it <= time_ms).max();
    ensure!(
        (shown.unwrap_or(0)..=time_ms).contains(&point.as_of_ms),
        "it chose {point:?}, and there was one at {shown:?}"
    );
    Ok(())
}

/// Clients of the old cluster must not take the new one for stale, or be taken for one of its producers.
fn check_numbers(new: &mut World, old: &Image) -> Result<()> {
    for (id, state) in new.observed.lock().image.partitions() {
        let before = old.partition(id).map(|it| it.leader_epoch);
        ensure!(
            Some(state.leader_epoch) > before,
            "{id} has the epoch {:?}, after {before:?}",
            state.leader_epoch
        );
    }
    let producer = new.attempt("getting a producer id", PATIENCE, clients::new_producer)?;
    ensure!(producer.id >= old.next_producer_id.0, "the producer id {} may be in use", producer.id);
    Ok(())
}

fn has_topic(world: &World, name: &str) -> bool {
    world.observed.lock().image.topic_named(name).is_some()
}

fn read_logs(new: &mut World) -> Result<Logs> {
    let topics = Vec::from_iter(TIERABLE.into_iter().filter(|topic| has_topic(new, topic)));
    new.attempt("reading the restored logs", PATIENCE, async move |stage| {
        let mut logs = Logs::new();
        for topic in &topics {
            logs.insert(topic.to_string(), clients::read_topic(stage, topic).await.context(*topic)?);
        }
        Ok(logs)
    })
}

fn check_records(new: &mut World, past: &Rc<Past>, point: Point) -> Result<()> {
    let logs = read_logs(new)?;
    for topic in TIERABLE {
        past.check_topic(topic, logs.get(topic).map_or(&[], |logs| logs), point)?;
    }
    let records = logs.values().flatten().map(|log| log.entries.len() as u64).sum::<u64>();
    *new.stage.history.lock().counts.entry("restores: records compared").or_default() += records;
    let Some(plain) = logs.get(PLACES[0].topic) else { return Ok(()) };
    if past.stage.history.lock().blackouts.is_empty() {
        let (past, logs) = (past.clone(), logs.clone());
        new.attempt("reading the groups' positions", PATIENCE, async move |stage| {
            let commits = clients::check_restored_commits(stage, &past.stage, point.cut, &logs).await?;
            Ok(commits.and(clients::check_restored_queues(stage, &logs).await?))
        })??;
    }
    let offset = new.attempt("writing", PATIENCE, async |stage| {
        let request =
            produce_request(PLACES[0].topic, 0, Acks::All, &Batch::timed([(wall_clock_ms(), "anew")]));
        let reply = stage.leader(PLACES[0], &mut 0).await?.call(12, &request).await?;
        let outcome = &reply.responses[0].partition_responses[0];
        check(outcome.error_code).map(|()| outcome.base_offset)
    })?;
    ensure!(
        offset >= plain[0].end,
        "a new record got offset {offset}, in a log that ended at {}",
        plain[0].end
    );
    Ok(())
}

/// Transactions, timers and half messages go before the same judges as in the first cluster.
fn check_state(new: &mut World, past: &Rc<Past>, Point { cut, .. }: Point) -> Result<()> {
    if has_topic(new, LEDGER) && has_topic(new, TABLE) {
        let past = past.clone();
        new.attempt("reading the transactions", PATIENCE, async move |stage| {
            clients::check_restored_transactions(stage, &past.stage, cut).await
        })??;
    }
    let history = past.stage.history.lock();
    let (timers, sent) =
        (history.timeline.timers_at(cut, &history.timers.clocks), history.timeline.messages_at(cut));
    let clocks = copy_of(&history.timers.clocks);
    drop(history);
    if has_topic(new, SCHEDULE) && has_topic(new, TARGET) {
        let tally = new.attempt("the timers", PATIENCE, async move |stage| {
            timers.check(&clients::timer_outcome(stage).await?, None)
        })?;
        new.stage.history.lock().counts.insert("restores: timers delivered once", tally.delivered);
    }
    if has_topic(new, messages::TOPIC) {
        let checked =
            new.start(async move |stage| clients::check_restored_messages(stage, sent, clocks).await);
        new.run_until(2 * PATIENCE, |_| checked.borrow().is_some())?;
        let tally =
            checked.take().context("RocketMQ's clients did not finish")?.context("RocketMQ's messages")?;
        new.stage
            .history
            .lock()
            .counts
            .insert("restores: half and delayed messages delivered once", tally.committed + tally.delayed);
    }
    Ok(())
}

fn check_replicas(new: &mut World, past: &Past) -> Result<()> {
    new.store.lock().mishaps = 0;
    new.attempt("copying the records to the disks", PATIENCE, async |stage| {
        let report = clients::backup_status(stage).await?;
        ensure!(report.bytes_to_copy == 0, "{report:?}");
        Ok(())
    })?;
    new.stage.history.lock().blackouts = past.stage.history.lock().blackouts.clone();
    audit::check_replicas_agree(new)
}

//! The checks that look inside the brokers, once a run is over.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_log::batch::{Item, for_each_item};
use tailrace_log::{Log, LogConfig, Read, Store};
use tailrace_metadata::{Image, internal};
use tailrace_rig::messages;
use tailrace_settings::remote::STORAGE_ENABLE;
use tailrace_types::Offset;

use crate::clients::{self, Logs, SCHEDULE, TARGET};
use crate::history::History;
use crate::machine::DATA_DIR;
use crate::world::{LATENCY, World};

pub const TRIMMED: &str = "timer logs that were trimmed";
pub const CLEANED: &str = "timer pages that a cleaning wrote, and that were left";
pub const EVICTED: &str = "tiering: replicas that left records to the bucket";
pub const READ_REMOTELY: &str = "tiering: batches that a leader served from the bucket";

/// Stops every broker of a cluster at rest, and compares the replicas' batches byte for byte. Each
/// replica compacts in its own time, so there it compares what a consumer would end up with. What a
/// replica has left to the bucket counts as it is served.
pub fn check_replicas_agree(world: &mut World) -> Result<()> {
    world.run_until(Duration::from_millis(500), |_| false)?;
    let served = read_tiered(world)?;
    // Retention's rounds store what groups miss with no client at work, and such a write may be on its way.
    let mut last_change = (0, Duration::ZERO);
    world.run_until(Duration::from_secs(5), |world| {
        let operations = world.machines.iter().map(|it| it.disk.counts().operations).sum();
        if operations != last_change.0 {
            last_change = (operations, world.sim.elapsed());
        }
        world.sim.elapsed() - last_change.1 > 4 * LATENCY
    })?;
    let image = world.observed.lock().image.clone();
    (0..world.machines.len()).for_each(|id| world.kill(id, Duration::ZERO));
    for topic in image.topics() {
        for (id, state) in topic.partitions() {
            let (name, dir) = (
                format!("{}-{}", topic.name, id.index),
                Path::new(DATA_DIR).join("logs").join(id.to_string()),
            );
            let mut logs = Vec::new();
            for broker in &state.replicas {
                let store = Store::new(world.machines[broker.0 as usize].disk.incarnation(), 100);
                logs.push(
                    Log::open(store, dir.clone(), LogConfig::default())
                        .with_context(|| format!("{name} on broker {broker}"))?,
                );
            }
            let served = served.get(&*topic.name).map(|logs| &logs[id.index as usize]);
            let starts = logs.iter().map(Log::start).chain(served.map(|log| Offset(log.start)));
            let start = starts.max().unwrap_or_default();
            let ends: Vec<_> = logs.iter().map(Log::end).collect();
            let end = ends[0];
            ensure!(
                ends.iter().all(|other| *other == end),
                "replicas disagree: those of {name} end at {ends:?}"
            );
            let watermark = world.stage.history.lock().final_ends.get(&name).copied().unwrap_or(0);
            ensure!(
                end.0 >= watermark,
                "replicas disagree: those of {name} end at {end}, below the watermark {watermark}"
            );
            let mut contents = Vec::new();
            for (log, broker) in logs.iter().zip(&state.replicas) {
                let (local, mut content) = (log.readable_start().max(start), Vec::new());
                if local > start {
                    let served =
                        served.with_context(|| format!("broker {broker} lacks {name} below {local}"))?;
                    let mut history = world.stage.history.lock();
                    history.count(EVICTED);
                    for batch in served.batches.iter().filter(|it| it.base_offset < local.0) {
                        if batch.base_offset + batch.count > start.0 {
                            content.extend_from_slice(&batch.bytes);
                        }
                        if state.leader == Some(*broker) {
                            history.count(READ_REMOTELY);
                        }
                    }
                }
                contents.push([content, bytes(log, local, end)?].concat());
            }
            if *topic.name == *internal::TIMERS.name {
                count_upkeep(&mut world.stage.history.lock(), start, &contents[0])?;
            }
            if topic.configs.get("cleanup.policy").is_some_and(|policy| policy == "compact") {
                // Past the promise, a record may have made way for one that was then lost.
                if !world.stage.history.lock().blackouts.is_empty() {
                    continue;
                }
                contents = contents.iter().map(|batches| latest_values(batches)).collect::<Result<_>>()?;
            }
            if let Some(other) = contents.iter().find(|content| **content != contents[0]) {
                let alike = other.iter().zip(&contents[0]).take_while(|(a, b)| a == b).count();
                let around = |content: &[u8]| {
                    content[alike.saturating_sub(200)..content.len().min(alike + 200)]
                        .escape_ascii()
                        .to_string()
                };
                let (first, other) = (around(&contents[0]), around(other));
                anyhow::bail!("replicas disagree: those of {name} differ below {end}:\n{first}\n{other}");
            }
        }
    }
    Ok(())
}

fn read_tiered(world: &mut World) -> Result<Logs> {
    let image = world.observed.lock().image.clone();
    let is_tiered =
        |configs: &BTreeMap<String, String>| world.has_bucket() && configs.contains_key(STORAGE_ENABLE);
    let names =
        Vec::from_iter(image.topics().filter(|it| is_tiered(&it.configs)).map(|it| it.name.to_string()));
    world.attempt("reading the tiered topics", Duration::from_secs(20), async move |stage| {
        let mut logs = Logs::new();
        for name in &names {
            logs.insert(name.clone(), clients::read_topic(stage, name).await.context(name.clone())?);
        }
        Ok(logs)
    })
}

/// Shows that runs reach the timer engine's work in the background. A page's second byte is its kind.
fn count_upkeep(history: &mut History, start: Offset, batches: &[u8]) -> Result<()> {
    if start > Offset(0) {
        history.count(TRIMMED);
    }
    for_each_item(batches, |item| match item {
        Item::Record(record, _) if record.value.is_some_and(|page| page[1] == 2) => history.count(CLEANED),
        _ => {}
    })?;
    Ok(())
}

fn bytes(log: &Log, mut from: Offset, end: Offset) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while from < end {
        let slice = match log.read(from, end, usize::MAX >> 1, true) {
            Read::Ready(slice) => Some(slice),
            Read::Cold(cold) => cold.run()?,
            Read::Nothing => None,
        };
        let slice = slice.with_context(|| {
            format!("replicas disagree: one has no batch that ends by {end}, from {from}")
        })?;
        slice.range.read_into(&mut bytes)?;
        from = slice.next;
    }
    Ok(bytes)
}

/// Each key's latest committed value, and the transactions that are open, as text.
fn latest_values(batches: &[u8]) -> Result<Vec<u8>> {
    let (mut committed, mut open) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for_each_item(batches, |item| match item {
        Item::Record(record, producer) => {
            let records = producer.map_or(&mut committed, |producer| open.entry(producer).or_default());
            records.push((record.offset, record.key.map(Vec::from), record.value.map(Vec::from)));
        }
        Item::Marker(marker, _) => {
            committed.extend(
                open.remove(&marker.producer).filter(|_| marker.outcome.committed).into_iter().flatten(),
            );
        }
    })?;
    committed.sort();
    let mut latest: BTreeMap<_, _> = committed.into_iter().map(|(_, key, value)| (key, value)).collect();
    latest.retain(|_, value| value.is_some());
    Ok(format!("{latest:?} {open:?}").into())
}

/// Where a power cut to all cost records, the metadata must say that it may have.
pub fn check_losses_are_reported(world: &World) -> Result<()> {
    let (image, history) = (&world.observed.lock().image, world.stage.history.lock());
    for (place, promised) in &history.excused {
        let state = |image: &Image| image.topic_named(place.topic)?.partition(place.index).cloned();
        let epoch_before = state(&history.blackouts[promised.0].1).map(|state| state.leader_epoch);
        let reported = state(image).and_then(|state| state.possible_loss_at);
        ensure!(reported > epoch_before, "{place} lost records without a word");
    }
    let [billing, shipping] = messages::GROUPS.map(|group| group.dead_letter_topic());
    let of_timers = [SCHEDULE, TARGET, internal::TIMERS.name, internal::TRANSACTIONS.name];
    let of_messages = [messages::TOPIC, &billing, &shipping, internal::TIMERS.name, internal::OFFSETS.name];
    for (why, topics) in
        [(&history.excused_timers, &of_timers[..]), (&history.excused_messages, &of_messages)]
    {
        let Some(why) = why else { continue };
        let mut partitions =
            topics.iter().filter_map(|name| image.topic_named(name)).flat_map(|it| &it.partitions);
        ensure!(partitions.any(|state| state.possible_loss_at.is_some()), "without a word of a loss, {why}");
    }
    Ok(())
}

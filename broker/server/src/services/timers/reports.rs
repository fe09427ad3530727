//! What topics have pending, as any one broker finds it out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_metadata::{Image, Topic, internal};
use tailrace_rpc::admin::{PendingTimer, ScheduleReport, TimerCounts, TimerState, Timers};
use tailrace_timers::{Listed, State, Summary};
use tailrace_types::Timestamp;

use super::{TimerService, delivery, leader_of};

/// A record is overdue once it has been due for this long.
const OVERDUE_MS: i64 = 1000;

impl TimerService {
    /// One report for each of the topics that still exists, by name. With none, for each that has had timers.
    pub async fn report(self: &Arc<Self>, asked: Timers, patience: Duration) -> Vec<ScheduleReport> {
        let image = self.broker.metadata().image.clone();
        let (is_of_all, named) =
            (asked.topics.is_empty(), asked.topics.iter().filter_map(|it| image.topic_named(it)));
        let (mut all, mut by_leader) =
            sort_by_leader(&image, named.chain(image.schedules().filter(|_| is_of_all)));
        // Only the shards know which other topics have delayed or half messages.
        let shards = image.topic_named(internal::TIMERS.name).filter(|_| is_of_all);
        for leader in shards.iter().flat_map(|it| &it.partitions).filter_map(|state| state.leader) {
            by_leader.entry(leader).or_default();
        }
        let asking = by_leader.into_iter().map(|(leader, topics)| {
            let names = topics.iter().map(|it| it.topic.clone()).collect();
            let request = Timers { topics: names, with_others: is_of_all, ..asked.clone() };
            let here = |request| async { Ok(self.report_here(request).await) };
            async move { (topics, self.broker.ask(leader, patience, request, here).await) }
        });
        for (topics, answer) in join_all(asking).await {
            let unknown = |why: String| {
                let obstacle = Some(format!("the broker that holds the timers gave no answer: {why}"));
                topics.into_iter().map(|it| ScheduleReport { obstacle: obstacle.clone(), ..it }).collect()
            };
            all.extend(answer.unwrap_or_else(unknown));
        }
        // Two brokers may answer for a shard that is moving.
        all.sort_by(|a, b| a.topic.cmp(&b.topic));
        all.dedup_by(|a, b| a.topic == b.topic);
        all
    }

    /// For the topics whose shards this broker leads.
    pub async fn report_here(self: &Arc<Self>, asked: Timers) -> Vec<ScheduleReport> {
        let image = &self.broker.metadata().image.clone();
        let (key, limit) = (&asked.key, asked.limit);
        let report = |topic: &Arc<Topic>| {
            let (id, key, blank) = (topic.id, key.clone(), blank(image, topic));
            let look = async move {
                let shard = self.shard_of(id)?;
                let seen = shard.with(move |engine, now| {
                    let summary = engine.summary(id, Timestamp(now.0.saturating_sub(OVERDUE_MS)))?;
                    let listed = if limit > 0 { engine.list(id, key.as_deref(), limit)? } else { Vec::new() };
                    Ok((counts(summary, now), listed))
                });
                let (counts, listed) = seen.await?;
                shard.committed().await?;
                Ok::<_, String>((counts, listed, shard.obstacle(id).filter(|_| counts.overdue > 0)))
            };
            async move {
                match look.await {
                    Ok((counts, listed, obstacle)) => ScheduleReport {
                        counts: Some(counts),
                        timers: listed.into_iter().map(pending).collect(),
                        obstacle: blank.obstacle.or(obstacle),
                        ..blank
                    },
                    Err(why) => ScheduleReport { obstacle: Some(why), ..blank },
                }
            }
        };
        let mut topics = Vec::from_iter(asked.topics.iter().filter_map(|name| image.topic_named(name)));
        if asked.with_others {
            let shards = Vec::from_iter(self.shards.lock().values().cloned());
            let held =
                join_all(shards.iter().map(|it| it.with(|engine, _| Ok(Vec::from_iter(engine.schedules())))))
                    .await;
            let held = held.into_iter().flatten().flatten().filter_map(|id| image.topic(id));
            topics.extend(held.filter(|topic| topic.kind().target().is_none()));
        }
        join_all(topics.into_iter().map(report)).await
    }
}

/// The reports that the metadata alone gives, and blank ones for the rest, by whom to ask.
pub(super) fn sort_by_leader<'a>(
    image: &Image,
    topics: impl Iterator<Item = &'a Arc<Topic>>,
) -> (Vec<ScheduleReport>, BTreeMap<tailrace_types::BrokerId, Vec<ScheduleReport>>) {
    let (mut known, mut by_leader) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for topic in topics {
        let blank = blank(image, topic);
        match image.timer_shard_of(topic.id).map(|shard| leader_of(image, shard)) {
            None => known.push(ScheduleReport { counts: Some(TimerCounts::default()), ..blank }),
            Some(Err(why)) => known.push(ScheduleReport { obstacle: Some(why), ..blank }),
            Some(Ok(leader)) => by_leader.entry(leader.id).or_default().push(blank),
        }
    }
    (known, by_leader)
}

fn blank(image: &Image, topic: &Topic) -> ScheduleReport {
    let target = topic.kind().target().unwrap_or(&topic.name);
    let obstacle = image.topic_named(target).is_none().then(|| delivery::missing(target));
    ScheduleReport {
        topic: topic.name.to_string(),
        target: target.into(),
        counts: None,
        obstacle,
        timers: Vec::new(),
    }
}

fn counts(summary: Summary, now: Timestamp) -> TimerCounts {
    let Summary { pending, undecided, parked, overdue, bytes, delivered, cancelled, .. } = summary;
    let [overdue_seconds, unchecked_seconds] = [summary.overdue_since, summary.unchecked_since]
        .map(|since| since.map_or(0.0, |since| now.0.saturating_sub(since.0) as f64 / 1000.0));
    TimerCounts {
        pending,
        undecided,
        parked,
        overdue,
        overdue_seconds,
        unchecked_seconds,
        bytes,
        delivered,
        cancelled,
    }
}

fn pending(Listed { state, key, message_id, arrived, bytes }: Listed) -> PendingTimer {
    let state = match state {
        State::Due(due) => TimerState::Due { ms: due.0 },
        State::Malformed => TimerState::Malformed,
        State::Undecided { checks } => TimerState::Undecided { checks },
        State::Parked => TimerState::Parked,
    };
    PendingTimer { state, key, message_id, arrived_ms: arrived.map(|time| time.0), bytes }
}

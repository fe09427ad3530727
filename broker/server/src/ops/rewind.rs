//! Carries a rewind to its group's coordinator, which finds the offsets and stores them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_coordinator::{GroupError, Keep, Move, Moved};
use tailrace_metadata::{Scope as Of, Topic};
use tailrace_rpc::admin::{Jump, Rewind, Rewound, Target};
use tailrace_settings::share::are_a_queues;
use tailrace_types::{Offset, PartitionId};
use tokio::time::{Instant, sleep};

use super::reports::topic_ids;
use super::{Gathered, Scope, gather};
use crate::broker::Broker;
use crate::coordinator::{self, coordinator_of};
use crate::missed::counting::count_unread;
use crate::queues::{self, config_of};

/// For an open transaction or an election. With one more attempt it stays within the caller's deadline.
const PATIENCE: Duration = Duration::from_secs(15);
/// Short, to find the gap between one transaction and the next.
const RETRY: Duration = Duration::from_millis(20);
const REFORWARD: Duration = Duration::from_millis(200);
const FORMAT: u16 = 2;

enum Setback {
    Passing(String),
    Lasting(String),
}

use Setback::{Lasting, Passing};

pub async fn run(broker: &Arc<Broker>, rewind: Rewind, forwarded: bool) -> Result<Rewound, String> {
    broker.node.image().require_format(FORMAT, "a rewind").map_err(|refusal| refusal.message)?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        let why = match attempt(broker, &rewind, forwarded, deadline).await {
            Ok(rewound) => return Ok(rewound),
            Err(Lasting(why)) => return Err(why),
            Err(Passing(why)) => why,
        };
        if forwarded || Instant::now() >= deadline {
            return Ok(Rewound::NotNow(why));
        }
        sleep(REFORWARD).await;
    }
}

async fn attempt(
    broker: &Arc<Broker>,
    rewind: &Rewind,
    forwarded: bool,
    deadline: Instant,
) -> Result<Rewound, Setback> {
    broker.coordinator.groups.topic(broker, deadline).await.map_err(|refused| Passing(refused.message))?;
    let image = broker.node.image();
    match coordinator_of(&image, &rewind.group).and_then(|id| image.brokers.get(&id)) {
        Some(coordinator) if coordinator.id == broker.id => coordinate(broker, rewind, deadline).await,
        Some(coordinator) if !forwarded => {
            match broker.node.peer(&coordinator.peer_address).admin(rewind.clone(), true).await {
                Ok(Ok(Rewound::NotNow(why))) => Err(Passing(why)),
                Ok(answer) => answer.map_err(Lasting),
                Err(error) => {
                    Err(Passing(format!("the coordinator did not answer, and may have done it: {error}")))
                }
            }
        }
        _ => Err(Passing("the group has no coordinator".into())),
    }
}

async fn coordinate(broker: &Arc<Broker>, rewind: &Rewind, deadline: Instant) -> Result<Rewound, Setback> {
    let named = topic_ids(&broker.node.image(), rewind.named_topics());
    let scope = Scope {
        groups: Some(vec![rewind.group.clone()]),
        topics: Some(named.clone().unwrap_or_default()),
        time_ms: if let Target::Time(ms) = rewind.to { Some(ms) } else { None },
        only: None,
    };
    let gathered = gather(broker, scope).await;
    match gathered.groups.get(&rewind.group) {
        Some(group) if rewind.id.as_ref().is_some_and(|id| group.told.rewind_ids.contains(id)) => {
            return Ok(Rewound::Already);
        }
        None if gathered.missing_shards > 0 => {
            return Err(Passing("the group's coordinator is not ready".into()));
        }
        _ => {}
    }
    let topics = Some(named.map_err(Lasting)?)
        .filter(|named| !named.is_empty())
        .unwrap_or_else(|| gathered.topics_read());
    let mut jumps = Vec::new();
    for topic in gathered.image.topics().filter(|topic| topics.contains(&topic.id)) {
        for (index, target) in targets(rewind, topic, gathered.image.backing(topic)) {
            jumps.push(jump(&gathered, &rewind.group, topic, index, &target)?);
        }
    }
    if jumps.is_empty() {
        return Ok(Rewound::NothingToMove);
    }
    // Only a skip to the end is meant to be rid of what is being retried.
    let keep = match rewind.to {
        Target::Latest => Keep::Nothing,
        _ if config_of(&broker.view(), &rewind.group).1.by_key => Keep::Ordered,
        _ => Keep::Begun,
    };
    let targets = jumps.iter().map(|(id, jump)| (*id, Offset(jump.to)));
    let order = tailrace_coordinator::Rewind {
        group: &rewind.group,
        id: rewind.id.as_deref(),
        moves: moves(broker, &gathered, &rewind.group, targets, keep).await,
        is_queue: gathered.image.format() >= queues::FORMAT
            && are_a_queues(gathered.image.configs(&Of::Group(rewind.group.clone()))),
        dry_run: rewind.dry_run,
    };
    let Some(moved) = store(broker, &order, deadline).await? else { return Ok(Rewound::Already) };
    let done = jumps.into_iter().zip(moved).map(|((_, jump), Moved { skipped, kept })| Jump {
        skipped,
        kept,
        ..jump
    });
    Ok(Rewound::Done(done.collect()))
}

/// With what each passes over.
pub async fn moves(
    broker: &Arc<Broker>,
    gathered: &Gathered,
    group: &str,
    targets: impl Iterator<Item = (PartitionId, Offset)>,
    keep: Keep,
) -> Vec<Move> {
    let positions = gathered.readings().filter(|it| it.name == group).flat_map(|it| it.positions);
    let positions: BTreeMap<_, _> =
        positions.filter_map(|it| Some((it.id, Offset(it.first_unread()?)))).collect();
    let one = |(partition, to): (PartitionId, Offset)| {
        let log_start = gathered.logs.get(&partition).map_or(0, |log| log.told.log_start);
        let from = positions.get(&partition).copied().unwrap_or(to).max(Offset(log_start));
        Move { partition, to, keep, log_start: Offset(log_start), from, unread: 0 }
    };
    let mut moves: Vec<_> = targets.map(one).collect();
    count_unread(broker, &mut moves, |id| {
        Offset(gathered.logs.get(&id).map_or(0, |log| log.told.high_watermark))
    })
    .await;
    moves
}

fn targets(rewind: &Rewind, topic: &Topic, backing: &Topic) -> Vec<(i32, Target)> {
    match (&rewind.to, rewind.partition) {
        (Target::Offsets(listed), _) => {
            let own = listed.iter().filter(|(name, ..)| *name == *topic.name);
            own.map(|&(_, index, offset)| (index, Target::Offset(offset))).collect()
        }
        (target, Some(index)) => vec![(index, target.clone())],
        (target, None) => backing.partitions().map(|(id, _)| (id.index, target.clone())).collect(),
    }
}

fn jump(
    gathered: &Gathered,
    group: &str,
    topic: &Topic,
    index: i32,
    target: &Target,
) -> Result<(PartitionId, Jump), Setback> {
    let (id, name) = (PartitionId { topic: topic.id, index }, &topic.name);
    gathered
        .image
        .shown_partition(id)
        .ok_or_else(|| Lasting(format!("topic {name} has no partition {index}")))?;
    let unheard = || Passing(format!("the leader of {name}-{index} does not answer"));
    let log = &gathered.logs.get(&id).ok_or_else(unheard)?.told;
    let (start, end) = (log.log_start, log.high_watermark);
    let to = match *target {
        Target::Earliest => start,
        Target::Latest => end,
        Target::Offset(offset) if (start..=end).contains(&offset) => offset,
        Target::Offset(offset) => {
            return Err(Lasting(format!(
                "offset {offset} is outside {name}-{index}, which runs from {start} to {end}"
            )));
        }
        Target::Time(_) | Target::Offsets(_) => log.offset_at_time.ok_or_else(unheard)?,
    };
    let group = gathered.groups.get(group);
    let positions = group.map_or(&[][..], |group| &group.positions);
    let from =
        positions.binary_search_by_key(&id, |(id, _)| *id).ok().and_then(|at| positions[at].1.as_ref());
    let (from, needs_restart) =
        (from.map(|commit| commit.offset), group.is_some_and(|it| it.told.is_self_assigned));
    Ok((id, Jump { topic: name.to_string(), partition: index, from, to, skipped: 0, kept: 0, needs_restart }))
}

/// `None` if the group has had this id.
async fn store(
    broker: &Arc<Broker>,
    rewind: &tailrace_coordinator::Rewind<'_>,
    deadline: Instant,
) -> Result<Option<Vec<Moved>>, Setback> {
    let unconfirmed =
        |error| Passing(format!("the coordinator could not confirm it, and may have done it: {error}"));
    loop {
        let shard =
            broker.coordinator.groups.loaded(broker, rewind.group, deadline).await.map_err(unconfirmed)?;
        let answer = shard
            .change(broker, |groups, context, effects| groups.rewind(rewind, context, context.now, effects));
        match answer.committed(coordinator::deadline(broker)).await.map_err(unconfirmed)? {
            Err(GroupError::OpenTransaction) if Instant::now() < deadline => sleep(RETRY).await,
            Err(error @ GroupError::OpenTransaction) => return Err(Passing(error.to_string())),
            Err(error) => return Err(Lasting(error.to_string())),
            Ok(Some(moved)) if !rewind.dry_run => {
                let skipped: u64 = moved.iter().map(|it| it.skipped).sum();
                tracing::info!(
                    group = rewind.group,
                    id = rewind.id,
                    partitions = moved.len(),
                    skipped,
                    "rewound"
                );
                return Ok(Some(moved));
            }
            Ok(moved) => return Ok(moved),
        }
    }
}

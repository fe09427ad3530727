//! Carries a rewind to its group's coordinator, which finds the offsets and stores them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use Setback::{Lasting, Passing};
use tailrace_coordinator::{GroupError, Keep, Move, Moved};
use tailrace_metadata::acls::{Kind, Operation};
use tailrace_metadata::{Scope, Topic};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::{OffsetReset, Rewind, Rewound, Target};
use tailrace_settings::share::are_a_queues;
use tailrace_types::{Offset, PartitionId};
use tokio::time::{Instant, sleep};

use super::reports::topic_ids;
use super::{Ops, invalid, take_turn};
use crate::cluster::Broker;
use crate::services::auth::Principal;
use crate::services::groups::coordinator_of;
use crate::services::lag::{LagScope, LagSnapshot};
use crate::services::missed::count::count_unread;
use crate::services::shares::config_of;

/// For an open transaction or an election. With one more attempt it stays within the caller's deadline.
const PATIENCE: Duration = Duration::from_secs(15);
/// Short, to find the gap between one transaction and the next.
const RETRY: Duration = Duration::from_millis(20);
const REFORWARD: Duration = Duration::from_millis(200);

enum Setback {
    Passing(String),
    Lasting(String),
}

impl Ops {
    /// One that was `forwarded` goes no further. One that names no topic is tried first, since only the
    /// coordinator knows which it would move.
    pub async fn rewind(
        &self,
        principal: &Principal,
        mut asked: Rewind,
        forwarded: bool,
    ) -> Result<Rewound, ApiError> {
        let acls = self.authorizer(principal);
        acls.need(Operation::Read, Kind::Group, [&asked.group])?;
        acls.need(Operation::Read, Kind::Topic, asked.named_topics())?;
        let _turn = match take_turn(&self.rewinds).await {
            Ok(turn) => turn,
            Err(why) => return Ok(Rewound::NotNow(why.into())),
        };
        if principal.is_checked() && asked.named_topics().next().is_none() {
            let trial = Rewind { to: Target::Earliest, partition: None, dry_run: true, ..asked.clone() };
            // Its reasons could name topics that the principal may not know of.
            let why = "the group's topics cannot be found now; name them with --topic";
            let resets = match run(self, trial, forwarded).await.map_err(|_| invalid(why))? {
                Rewound::Done(resets) => resets,
                Rewound::NotNow(_) => return Ok(Rewound::NotNow(why.into())),
                settled => return Ok(settled),
            };
            asked.topics =
                Vec::from_iter(resets.into_iter().map(|reset| reset.topic).collect::<BTreeSet<_>>());
            acls.need(Operation::Read, Kind::Topic, &asked.topics).or_else(|it| {
                refuse(it.error, "not authorized: this needs Read on every topic that the group reads")
            })?;
        }
        run(self, asked, forwarded).await.map_err(invalid)
    }
}

async fn run(ops: &Ops, rewind: Rewind, forwarded: bool) -> Result<Rewound, String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let why = match attempt(ops, &rewind, forwarded, deadline).await {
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

async fn attempt(ops: &Ops, rewind: &Rewind, forwarded: bool, deadline: Instant) -> Result<Rewound, Setback> {
    ops.services.groups.topic(deadline).await.map_err(|refused| Passing(refused.message))?;
    let image = ops.broker.env.image();
    match coordinator_of(&image, &rewind.group).and_then(|id| image.brokers.get(&id)) {
        Some(coordinator) if coordinator.id == ops.broker.id => coordinate(ops, rewind, deadline).await,
        Some(coordinator) if !forwarded => {
            match ops.broker.env.peer(&coordinator.peer_address).admin(rewind.clone(), true).await {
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

async fn coordinate(ops: &Ops, rewind: &Rewind, deadline: Instant) -> Result<Rewound, Setback> {
    let named = topic_ids(&ops.broker.env.image(), rewind.named_topics());
    let scope = LagScope {
        groups: Some(vec![rewind.group.clone()]),
        topics: Some(named.clone().unwrap_or_default()),
        time_ms: if let Target::Time(ms) = rewind.to { Some(ms) } else { None },
        only: None,
    };
    let snapshot = ops.services.lag.snapshot(scope).await;
    match snapshot.groups.get(&rewind.group) {
        Some(group) if rewind.id.as_ref().is_some_and(|id| group.reported.rewind_ids.contains(id)) => {
            return Ok(Rewound::Already);
        }
        None if snapshot.missing_shards > 0 => {
            return Err(Passing("the group's coordinator is not ready".into()));
        }
        _ => {}
    }
    let topics = Some(named.map_err(Lasting)?)
        .filter(|named| !named.is_empty())
        .unwrap_or_else(|| snapshot.topics_read());
    let mut resets = Vec::new();
    for topic in snapshot.image.topics().filter(|topic| topics.contains(&topic.id)) {
        for (index, target) in targets(rewind, topic, snapshot.image.backing(topic)) {
            resets.push(reset(&snapshot, &rewind.group, topic, index, &target)?);
        }
    }
    if resets.is_empty() {
        return Ok(Rewound::NothingToMove);
    }
    // Only a skip to the end is meant to be rid of what is being retried.
    let keep = match rewind.to {
        Target::Latest => Keep::Nothing,
        _ if config_of(&ops.broker.metadata(), &rewind.group).1.by_key => Keep::Ordered,
        _ => Keep::Begun,
    };
    let targets = resets.iter().map(|(id, reset)| (*id, Offset(reset.to)));
    let order = tailrace_coordinator::Rewind {
        group: &rewind.group,
        id: rewind.id.as_deref(),
        moves: moves(&ops.broker, &snapshot, &rewind.group, targets, keep).await,
        is_queue: are_a_queues(snapshot.image.configs(&Scope::Group(rewind.group.clone()))),
        dry_run: rewind.dry_run,
    };
    let Some(moved) = store(ops, &order, deadline).await? else { return Ok(Rewound::Already) };
    let done = resets.into_iter().zip(moved).map(|((_, reset), Moved { skipped, kept })| OffsetReset {
        skipped,
        kept,
        ..reset
    });
    Ok(Rewound::Done(done.collect()))
}

/// With what each passes over.
pub(super) async fn moves(
    broker: &Broker,
    snapshot: &LagSnapshot,
    group: &str,
    targets: impl Iterator<Item = (PartitionId, Offset)>,
    keep: Keep,
) -> Vec<Move> {
    let positions = snapshot.topic_lags().filter(|it| it.name == group).flat_map(|it| it.positions);
    let positions: BTreeMap<_, _> =
        positions.filter_map(|it| Some((it.id, Offset(it.first_unread()?)))).collect();
    let one = |(partition, to): (PartitionId, Offset)| {
        let log_start = snapshot.logs.get(&partition).map_or(0, |log| log.reported.log_start);
        let from = positions.get(&partition).copied().unwrap_or(to).max(Offset(log_start));
        Move { partition, to, keep, log_start: Offset(log_start), from, unread: 0 }
    };
    let mut moves: Vec<_> = targets.map(one).collect();
    count_unread(broker, &mut moves, |id| {
        Offset(snapshot.logs.get(&id).map_or(0, |log| log.reported.high_watermark))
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

fn reset(
    snapshot: &LagSnapshot,
    group: &str,
    topic: &Topic,
    index: i32,
    target: &Target,
) -> Result<(PartitionId, OffsetReset), Setback> {
    let (id, name) = (PartitionId { topic: topic.id, index }, &topic.name);
    snapshot
        .image
        .shown_partition(id)
        .ok_or_else(|| Lasting(format!("topic {name} has no partition {index}")))?;
    let unheard = || Passing(format!("the leader of {name}-{index} does not answer"));
    let log = &snapshot.logs.get(&id).ok_or_else(unheard)?.reported;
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
    let group = snapshot.groups.get(group);
    let positions = group.map_or(&[][..], |group| &group.positions);
    let from =
        positions.binary_search_by_key(&id, |(id, _)| *id).ok().and_then(|at| positions[at].1.as_ref());
    let (from, needs_restart) =
        (from.map(|commit| commit.offset), group.is_some_and(|it| it.reported.is_self_assigned));
    Ok((
        id,
        OffsetReset {
            topic: name.to_string(),
            partition: index,
            from,
            to,
            skipped: 0,
            kept: 0,
            needs_restart,
        },
    ))
}

/// `None` if the group has had this id.
async fn store(
    ops: &Ops,
    rewind: &tailrace_coordinator::Rewind<'_>,
    deadline: Instant,
) -> Result<Option<Vec<Moved>>, Setback> {
    let unconfirmed =
        |error| Passing(format!("the coordinator could not confirm it, and may have done it: {error}"));
    loop {
        let shard = ops.services.groups.loaded(rewind.group, deadline).await.map_err(unconfirmed)?;
        let answer =
            shard.change(|groups, context, effects| groups.rewind(rewind, context, context.now, effects));
        match answer.committed(ops.coordinator_deadline()).await.map_err(unconfirmed)? {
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

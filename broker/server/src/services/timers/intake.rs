//! A shard's end of forwarding: it takes in the records of a schedule topic.

use std::sync::Arc;

use tailrace_rpc::peer::{SchedulePart, SchedulePosition, ScheduleRequest, ScheduleResponse};
use tailrace_timers::{Forwarded, Position};
use tailrace_types::{LeaderEpoch, Offset, TopicId};

use super::TimerService;

pub(super) fn encode(Position { offset, epoch }: Position) -> SchedulePosition {
    SchedulePosition { offset: offset.0, leader_epoch: epoch.0 }
}

pub(super) fn decode(SchedulePosition { offset, leader_epoch }: SchedulePosition) -> Position {
    Position { offset: Offset(offset), epoch: LeaderEpoch(leader_epoch) }
}

pub async fn answer(service: &Arc<TimerService>, request: ScheduleRequest) -> ScheduleResponse {
    take_in(service, request)
        .await
        .unwrap_or_else(|why_not| ScheduleResponse { why_not, ..Default::default() })
}

async fn take_in(service: &Arc<TimerService>, request: ScheduleRequest) -> Result<ScheduleResponse, String> {
    let (broker, id) = (&service.broker, TopicId::from_slice(&request.topic_id).ok_or("no topic is named")?);
    let (shard, metadata) = (service.shard_of(id)?, broker.metadata());
    let settings =
        metadata.image.topic(id).and_then(|topic| topic.kind().target()).and(metadata.settings_of(id));
    let delay_ms = settings
        .ok_or_else(|| format!("broker {} knows no such schedule topic", broker.id))?
        .schedule_delay_ms;
    drop(metadata);
    shard.admit(request.parts.iter().map(|part| part.batches.len()).sum())?;
    let asked_for = Arc::<[i32]>::from_iter(request.parts.iter().map(|part| part.partition));
    let forwarded = |SchedulePart { partition, expected, from, batches }| {
        Some(Forwarded { partition, expected: expected.map(decode), from: decode(from?), batches })
    };
    let mut parts: Vec<_> = request.parts.into_iter().filter_map(forwarded).collect();
    // Between the steps, deliveries and other topics have their turns.
    let positions = loop {
        let (deliverer, asked) = (shard.deliverer(service, id), asked_for.clone());
        let step = shard.with(move |engine, now| {
            deliverer.wake.notify_one();
            engine.take_in(id, &mut parts, delay_ms, now)?;
            let known = asked.iter().filter_map(|index| Some((*index, encode(engine.position(id, *index)?))));
            Ok((parts, known.collect()))
        });
        let positions;
        (parts, positions) = step.await?;
        if parts.is_empty() {
            break positions;
        }
    };
    shard.committed().await?;
    Ok(ScheduleResponse { positions, why_not: String::new() })
}

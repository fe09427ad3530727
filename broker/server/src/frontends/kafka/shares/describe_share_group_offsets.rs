//! DescribeShareGroupOffsets (key 90): each queue's oldest unfinished offset. Version 1 adds its lag.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeShareGroupOffsetsRequest;
use tailrace_types::Offset;
use tailrace_wire::WireError;
use tailrace_wire::share::{self, Fault, GroupOffsets, QueueOffset};

use super::codec::fault;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::distinct;
use crate::frontends::kafka::errors::code_of;
use crate::frontends::kafka::pending::{Pending, Reply, Sent};
use crate::ops::QueueStart;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    // Both versions ask alike.
    let request: DescribeShareGroupOffsetsRequest = tailrace_wire::decode(body, 0)?;
    Ok(Pending::in_turn(async move {
        let groups = handle(&ctx, &request).await;
        Box::new(move |out: &mut _| {
            share::encode_offsets(out, ctx.correlation_id, ctx.version, &groups)?;
            Ok(Sent {
                error: groups.iter().map(|it| it.fault.0).find(|code| *code != 0).unwrap_or(0),
                ..Sent::default()
            })
        }) as Reply
    }))
}

async fn handle(ctx: &RequestContext, request: &DescribeShareGroupOffsetsRequest) -> Vec<GroupOffsets> {
    let groups = distinct(&request.groups, |group| &group.group_id);
    let topics = groups.iter().map(|group| {
        Some(
            group.topics.as_ref()?.iter().map(|it| (it.topic_name.as_str(), it.partitions.clone())).collect(),
        )
    });
    let topics: Vec<Option<Vec<_>>> = topics.collect();
    let asked: Vec<_> = groups
        .iter()
        .zip(&topics)
        .map(|(group, topics)| (group.group_id.as_str(), topics.as_deref()))
        .collect();
    let answers = ctx.ops().describe_queues(ctx.principal(), &asked, ctx.version >= 1).await;
    let groups = asked.iter().zip(answers).map(|((group, _), answer)| {
        let fault = answer.as_ref().err().cloned().map(fault).unwrap_or_default();
        let topics = answer
            .into_iter()
            .flatten()
            .map(|it| (it.name, it.id, it.partitions.into_iter().map(entry).collect()));
        GroupOffsets { group: group.to_string(), fault, topics: topics.collect() }
    });
    groups.collect()
}

fn entry((index, found): (i32, Result<Option<QueueStart>, ResponseError>)) -> QueueOffset {
    let queue = found.as_ref().ok().and_then(Option::as_ref);
    QueueOffset {
        index,
        start: Offset::to_wire(queue.map(|it| it.offset)),
        leader_epoch: queue.map_or(0, |it| it.leader_epoch.0),
        lag: queue.and_then(|it| it.lag).unwrap_or(-1),
        fault: Fault(code_of(found.map(drop)), None),
    }
}

//! DescribeShareGroupOffsets (key 90): each queue's oldest unfinished offset. Version 1 adds its lag.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeShareGroupOffsetsRequest;
use kafka_protocol::messages::describe_share_group_offsets_request as asked;
use tailrace_metadata::Image;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_types::{Offset, PartitionId, TopicId};
use tailrace_wire::WireError;
use tailrace_wire::share::{self, Fault, GroupOffsets, QueueOffset};

use super::read_group;
use super::visit::fault;
use crate::api::{Call, Pending, Reply, Sent};
use crate::survey::{self, Scope};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

type Asked = asked::DescribeShareGroupOffsetsRequestGroup;
type Starts = BTreeMap<PartitionId, Offset>;

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    // Both versions ask alike.
    let request: DescribeShareGroupOffsetsRequest = tailrace_wire::decode(body, 0)?;
    Ok(Pending::in_turn(async move {
        let groups = handle(&call, &request).await;
        Box::new(move |out: &mut _| {
            share::encode_offsets(out, call.correlation_id, call.version, &groups)?;
            Ok(Sent {
                error: groups.iter().map(|it| it.fault.0).find(|code| *code != 0).unwrap_or(0),
                ..Sent::default()
            })
        }) as Reply
    }))
}

async fn handle(call: &Call, request: &DescribeShareGroupOffsetsRequest) -> Vec<GroupOffsets> {
    let (mut read, mut seen) = (Vec::new(), BTreeSet::new());
    for asked in request.groups.iter().filter(|it| seen.insert(&it.group_id)).collect::<Vec<_>>() {
        let starts = read_group(call, &asked.group_id, |group, _| {
            group
                .queues()
                .iter()
                .filter_map(|(id, queue)| Some((*id, queue.backlog()?.start)))
                .collect::<Starts>()
        });
        read.push(match starts.await {
            Err(refused) if refused.error == ResponseError::GroupIdNotFound => (asked, Ok(Starts::new())),
            starts => (asked, starts),
        });
    }
    let with_queues = read.iter().filter(|(_, starts)| starts.as_ref().is_ok_and(|it| !it.is_empty()));
    let names: Vec<_> = with_queues.map(|(asked, _)| asked.group_id.to_string()).collect();
    let mut lags = BTreeMap::new();
    if call.version >= 1 && !names.is_empty() {
        for reading in survey::gather(call.broker(), Scope::groups(Some(names))).await.readings() {
            let known = reading.committed().filter_map(|it| Some((it.id, it.lag()? as i64)));
            lags.entry(reading.name.to_owned()).or_insert_with(BTreeMap::new).extend(known);
        }
    }
    let image = call.broker().node.image();
    let describe = |(asked, starts): (&Asked, Result<Starts, _>)| {
        let (group, lags) =
            (asked.group_id.to_string(), lags.remove(asked.group_id.as_str()).unwrap_or_default());
        match starts {
            Ok(starts) => GroupOffsets {
                group,
                fault: Fault::default(),
                topics: topics(call, &image, asked, &starts, &lags),
            },
            Err(refused) => GroupOffsets { group, fault: fault(refused), topics: Vec::new() },
        }
    };
    read.into_iter().map(describe).collect()
}

fn topics(
    call: &Call,
    image: &Image,
    asked: &Asked,
    starts: &Starts,
    lags: &BTreeMap<PartitionId, i64>,
) -> Vec<(String, TopicId, Vec<QueueOffset>)> {
    let offset = |id: PartitionId| QueueOffset {
        index: id.index,
        start: Offset::to_wire(starts.get(&id).copied()),
        leader_epoch: image
            .shown_partition(id)
            .filter(|_| starts.contains_key(&id))
            .map_or(0, |it| it.leader_epoch.0),
        lag: lags.get(&id).copied().unwrap_or(-1),
        fault: Fault::default(),
    };
    let Some(named) = &asked.topics else {
        let all: Vec<_> = starts.keys().copied().collect();
        let listed = all.chunk_by(|a, b| a.topic == b.topic).filter_map(|ids| {
            Some((
                image.topic(ids[0].topic)?.name.to_string(),
                ids[0].topic,
                ids.iter().copied().map(offset).collect(),
            ))
        });
        return listed.filter(|(name, ..)| call.sees_topic(name)).collect();
    };
    let listed = named.iter().map(|it| {
        let denial = call.on_topic(Describe, &it.topic_name).err();
        let found = image.topic_named(&it.topic_name).filter(|_| denial.is_none());
        let topic = found.map(|topic| topic.id).unwrap_or_default();
        let fault = denial.map(|error| fault(error.into())).unwrap_or_default();
        (
            it.topic_name.to_string(),
            topic,
            it.partitions
                .iter()
                .map(|&index| QueueOffset { fault: fault.clone(), ..offset(PartitionId { topic, index }) })
                .collect(),
        )
    });
    listed.collect()
}

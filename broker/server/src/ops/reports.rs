//! The answers to questions about brokers, partitions and groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_metadata::{BrokerState, Image, Partition, check_topic_name};
use tailrace_rpc::admin::{
    BrokerReport, GroupReport, GroupReports, Groups, MemberReport, MissedReport, PartitionReport, Partitions,
    PositionReport, QueueReport,
};
use tailrace_types::{BrokerId, TopicId};

use super::{Gathered, Reading, Scope, gather};
use crate::broker::Broker;
use crate::controller;
use crate::queues::{config_of, dead_letters};
use crate::replica::View;

const MAX_NAMED_GROUPS: usize = 1000;

pub fn brokers(me: &Broker) -> Vec<BrokerReport> {
    let (image, voters) = (me.node.image(), me.node.quorum_status.borrow().settled_voters.clone());
    let controller = controller::id(&me.node, &image);
    let count =
        |counts: &dyn Fn(&Partition) -> bool| image.partitions().filter(|(_, state)| counts(state)).count();
    let report = |broker: &tailrace_metadata::Broker| BrokerReport {
        id: broker.id.0,
        address: broker.tls_address.as_ref().unwrap_or(&broker.client_address).to_string(),
        rack: broker.rack.name().map(String::from),
        state: match broker.state {
            BrokerState::Live => "live",
            BrokerState::Fenced => "fenced",
            BrokerState::Stopped => "stopped",
        }
        .into(),
        controller: controller == Some(broker.id),
        voter: voters.contains(&broker.disk),
        leaders: count(&|state| state.leader == Some(broker.id)),
        replicas: count(&|state| state.replicas.contains(&broker.id)),
        out_of_sync: count(&|state| state.replicas.contains(&broker.id) && !state.isr.contains(&broker.id)),
    };
    image.brokers.values().map(report).collect()
}

pub fn topic_ids<'a>(
    image: &Image,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<BTreeSet<TopicId>, String> {
    let id = |name: &String| {
        check_topic_name(name).map_err(|refusal| refusal.message)?;
        image.topic_named(name).map(|topic| topic.id).ok_or_else(|| format!("topic {name} does not exist"))
    };
    names.into_iter().map(id).collect()
}

pub async fn partitions(broker: &Arc<Broker>, asked: Partitions) -> Result<Vec<PartitionReport>, String> {
    let topics = Some(topic_ids(&broker.node.image(), &asked.topics)?).filter(|ids| !ids.is_empty());
    let gathered = gather(broker, Scope { groups: Some(Vec::new()), topics, ..Scope::default() }).await;
    Ok(broker.node.host.blocking(move || partition_reports(&gathered)).await)
}

fn partition_reports(gathered: &Gathered) -> Vec<PartitionReport> {
    let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    let is_wanted = |id| gathered.scope.topics.as_ref().is_none_or(|topics| topics.contains(&id));
    let mut reports = Vec::new();
    for topic in gathered.image.topics().filter(|topic| is_wanted(topic.id)) {
        reports.extend(gathered.image.shown_partitions(topic).map(|(id, state)| {
            let log = gathered.logs.get(&id).map(|log| &log.told);
            PartitionReport {
                topic: topic.name.to_string(),
                view_of: topic.kind().source().map(String::from),
                partition: id.index,
                leader: state.leader.map(|id| id.0),
                replicas: numbers(&state.replicas),
                in_sync: numbers(&state.isr),
                out_of_sync: state
                    .replicas
                    .iter()
                    .filter(|id| !state.isr.contains(id))
                    .map(|id| id.0)
                    .collect(),
                log_start: log.map(|log| log.log_start),
                high_watermark: log.map(|log| log.high_watermark),
                log_ends: log.map(|log| log.log_ends.clone()).unwrap_or_default(),
                bytes: log.map(|log| if !topic.kind().stores_records() { 0 } else { log.bytes }),
                slowed: log.map(|log| log.slowed),
            }
        }));
    }
    reports
}

pub async fn groups(broker: &Arc<Broker>, asked: Groups) -> Result<GroupReports, String> {
    if asked.groups.len() > MAX_NAMED_GROUPS {
        return Err(format!("name at most {MAX_NAMED_GROUPS} groups, or none for all"));
    }
    let groups = Some(asked.groups).filter(|names| !names.is_empty());
    let (gathered, view) = (gather(broker, Scope::groups(groups)).await, broker.view());
    let has_all_named =
        gathered.scope.groups.as_ref().is_some_and(|names| names.len() == gathered.groups.len());
    let is_complete = has_all_named || gathered.missing_shards == 0;
    let report = move || group_reports(&gathered, &Vec::from_iter(gathered.readings()), &view).collect();
    Ok(GroupReports { groups: broker.node.host.blocking(report).await, is_complete })
}

/// `readings` are all of [`Gathered::readings`], in its order.
pub fn group_reports(
    gathered: &Gathered,
    readings: &[Reading<'_>],
    view: &View,
) -> impl Iterator<Item = GroupReport> {
    let mut readings = readings.iter().peekable();
    gathered.groups.iter().map(move |(name, group)| {
        let mut own: Vec<_> =
            std::iter::from_fn(|| readings.next_if(|reading| reading.name == name)).collect();
        own.sort_by_key(|reading| &reading.topic.name);
        let config = (group.told.protocol == "share").then(|| config_of(view, name).1);
        let missed = group.topics.iter().filter_map(|(id, it)| {
            let (expired, skipped, given_up, unreadable) =
                (it.expired, it.skipped, it.given_up, it.unreadable);
            let topic =
                gathered.image.topic(*id).filter(|_| [expired, skipped, given_up, unreadable] != [0; 4])?;
            Some(MissedReport { topic: topic.name.to_string(), expired, skipped, given_up, unreadable })
        });
        GroupReport {
            missed: missed.collect(),
            dead_letter_fault: config.as_ref().and_then(|config| dead_letters::fault(view, config)),
            dead_letter_topic: config.and_then(|config| config.dead_letter_topic.clone()),
            group: name.clone(),
            state: group.told.state.clone(),
            protocol: group.told.protocol.clone(),
            generation: group.told.generation,
            members: group.told.members,
            idle_members: group.told.idle_members,
            recent_rebalances: group.told.recent_rebalances,
            awaits_restart: group.told.awaits_restart,
            positions: own.into_iter().flat_map(position_reports).collect(),
        }
    })
}

fn position_reports(reading: &Reading) -> Vec<PositionReport> {
    let members = reading.group.told.member_details.iter();
    let holders: BTreeMap<_, _> =
        members.flat_map(|member| member.partitions.iter().map(move |it| (it.id(), member))).collect();
    let reports = reading.positions.iter().map(|position| PositionReport {
        topic: reading.topic.name.to_string(),
        partition: position.id.index,
        committed: position.commit.map(|commit| commit.offset),
        high_watermark: position.log.map(|log| log.told.high_watermark),
        lag: position.lag().map(|lag| lag as i64),
        lag_seconds: position.lag_seconds(),
        stalled_seconds: position.stalled_seconds().unwrap_or(0.0),
        open_transaction: position.open_transaction(),
        written_per_second: position.written_per_second(),
        read_per_second: position.read_per_second(),
        member: holders.get(&Some(position.id)).map(|member| MemberReport {
            member_id: member.member_id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            host: member.host.clone(),
        }),
        queue: position.queue().map(|it| QueueReport {
            in_flight: it.in_flight,
            waiting: it.waiting,
            awaiting_dead_letter: it.dead,
            retried: it.retried,
            dead_lettered: it.dead_lettered,
            dropped: it.dropped,
            waiting_letters: it.waiting_letters,
        }),
    });
    reports.collect()
}

//! Reports on brokers, partitions and groups, for people.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_metadata::acls::{CLUSTER, Kind, Operation};
use tailrace_metadata::{BrokerState, Image, Partition, check_topic_name};
use tailrace_partition::LocalMetadata;
use tailrace_rpc::admin::{
    BrokerReport, GroupReport, GroupReports, Groups, MemberReport, MissedReport, PartitionReport, Partitions,
    PositionReport, QueueReport,
};
use tailrace_types::{BrokerId, TopicId};

use super::{Ops, Report, take_turn};
use crate::cluster::{Broker, controller};
use crate::services::auth::Principal;
use crate::services::lag::{LagScope, LagSnapshot, TopicLag};
use crate::services::shares::{self, config_of};

const MAX_NAMED_GROUPS: usize = 1000;

impl Ops {
    pub async fn report_brokers(&self, principal: &Principal) -> Result<Vec<BrokerReport>, String> {
        self.authorizer(principal).need(Operation::Describe, Kind::Cluster, [CLUSTER])?;
        let _turn = take_turn(&self.reports).await?;
        Ok(broker_reports(&self.broker))
    }

    pub async fn report_partitions(
        &self,
        principal: &Principal,
        asked: Partitions,
    ) -> Result<Report<Vec<PartitionReport>>, String> {
        let acls = self.authorizer(principal);
        acls.need(Operation::Describe, Kind::Topic, &asked.topics)?;
        let _turn = take_turn(&self.reports).await?;
        let topics = Some(topic_ids(&self.broker.env.image(), &asked.topics)?).filter(|ids| !ids.is_empty());
        let snapshot = self
            .services
            .lag
            .snapshot(LagScope { groups: Some(Vec::new()), topics, ..LagScope::default() })
            .await;
        let mut all = self.broker.env.host.blocking(move || partition_reports(&snapshot)).await;
        all.retain(|report| acls.sees_topic(&report.topic));
        all.iter_mut().for_each(|report| report.hide_others(|name| acls.sees_topic(name)));
        Ok(Report { answer: all, _turn })
    }

    pub async fn report_groups(
        &self,
        principal: &Principal,
        asked: Groups,
    ) -> Result<Report<GroupReports>, String> {
        let acls = self.authorizer(principal);
        acls.need(Operation::Describe, Kind::Group, &asked.groups)?;
        let _turn = take_turn(&self.reports).await?;
        if asked.groups.len() > MAX_NAMED_GROUPS {
            return Err(format!("name at most {MAX_NAMED_GROUPS} groups, or none for all"));
        }
        let names = Some(asked.groups).filter(|names| !names.is_empty());
        let (snapshot, metadata) =
            (self.services.lag.snapshot(LagScope::groups(names)).await, self.broker.metadata());
        let has_all_named =
            snapshot.scope.groups.as_ref().is_some_and(|names| names.len() == snapshot.groups.len());
        let is_complete = has_all_named || snapshot.missing_shards == 0;
        let report = move || {
            Vec::from_iter(group_reports(&snapshot, &Vec::from_iter(snapshot.topic_lags()), &metadata))
        };
        let mut groups = self.broker.env.host.blocking(report).await;
        groups.retain(|report| acls.may(Operation::Describe, Kind::Group, &report.group));
        groups.iter_mut().for_each(|report| hide_topics(|name| acls.sees_topic(name), report));
        Ok(Report { answer: GroupReports { groups, is_complete }, _turn })
    }
}

pub(super) fn hide_topics(sees_topic: impl Fn(&str) -> bool, report: &mut GroupReport) {
    report.positions.retain(|position| sees_topic(&position.topic));
    report.missed.retain(|missed| sees_topic(&missed.topic));
    if report.dead_letter_topic.take_if(|topic| !sees_topic(topic)).is_some() {
        let hidden = |_| "the group's dead-letter topic does not take them".into();
        report.dead_letter_fault = report.dead_letter_fault.take().map(hidden);
    }
}

pub(super) fn broker_reports(me: &Broker) -> Vec<BrokerReport> {
    let (image, voters) = (me.env.image(), me.node.quorum_status.borrow().settled_voters.clone());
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
        leaving: broker.leaving.map(|leaving| format!("{leaving:?}").to_lowercase()),
        controller: controller == Some(broker.id),
        voter: voters.contains(&broker.disk),
        leaders: count(&|state| state.leader == Some(broker.id)),
        replicas: count(&|state| state.replicas.contains(&broker.id)),
        out_of_sync: count(&|state| state.replicas.contains(&broker.id) && !state.isr.contains(&broker.id)),
    };
    image.brokers.values().map(report).collect()
}

pub(super) fn topic_ids<'a>(
    image: &Image,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<BTreeSet<TopicId>, String> {
    let id = |name: &String| {
        check_topic_name(name).map_err(|refusal| refusal.message)?;
        image.topic_named(name).map(|topic| topic.id).ok_or_else(|| format!("topic {name} does not exist"))
    };
    names.into_iter().map(id).collect()
}

pub(super) fn partition_reports(snapshot: &LagSnapshot) -> Vec<PartitionReport> {
    let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    let is_wanted = |id| snapshot.scope.topics.as_ref().is_none_or(|topics| topics.contains(&id));
    let mut reports = Vec::new();
    for topic in snapshot.image.topics().filter(|topic| is_wanted(topic.id)) {
        let own = |bytes| if topic.kind().stores_records() { bytes } else { 0 };
        reports.extend(snapshot.image.shown_partitions(topic).map(|(id, state)| {
            let log = snapshot.logs.get(&id).map(|log| &log.reported);
            PartitionReport {
                topic: topic.name.to_string(),
                view_of: topic.kind().source().map(String::from),
                target: topic.kind().target().map(String::from),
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
                bytes: log.map(|log| own(log.bytes)),
                remote_bytes: log.map(|log| own(log.remote_bytes)),
                slowed: log.map(|log| log.slowed),
            }
        }));
    }
    reports
}

/// `topic_lags` are all of [`LagSnapshot::topic_lags`], in its order.
pub fn group_reports(
    snapshot: &LagSnapshot,
    topic_lags: &[TopicLag<'_>],
    metadata: &LocalMetadata,
) -> impl Iterator<Item = GroupReport> {
    let mut topic_lags = topic_lags.iter().peekable();
    snapshot.groups.iter().map(move |(name, group)| {
        let mut own: Vec<_> =
            std::iter::from_fn(|| topic_lags.next_if(|topic_lag| topic_lag.name == name)).collect();
        own.sort_by_key(|topic_lag| &topic_lag.topic.name);
        let config = (group.reported.protocol == "share").then(|| config_of(metadata, name).1);
        let missed = group.topics.iter().filter_map(|(id, it)| {
            let (expired, skipped, given_up, unreadable) =
                (it.expired, it.skipped, it.given_up, it.unreadable);
            let topic =
                snapshot.image.topic(*id).filter(|_| [expired, skipped, given_up, unreadable] != [0; 4])?;
            Some(MissedReport { topic: topic.name.to_string(), expired, skipped, given_up, unreadable })
        });
        GroupReport {
            missed: missed.collect(),
            dead_letter_fault: config
                .as_ref()
                .and_then(|config| shares::dead_letters::fault(metadata, config)),
            dead_letter_topic: config.and_then(|config| config.dead_letter_topic.clone()),
            group: name.clone(),
            state: group.reported.state.clone(),
            protocol: group.reported.protocol.clone(),
            generation: group.reported.generation,
            members: group.reported.members,
            idle_members: group.reported.idle_members,
            recent_rebalances: group.reported.recent_rebalances,
            awaits_restart: group.reported.awaits_restart,
            positions: own.into_iter().flat_map(position_reports).collect(),
        }
    })
}

fn position_reports(topic_lag: &TopicLag) -> Vec<PositionReport> {
    let members = topic_lag.group.reported.member_details.iter();
    let holders: BTreeMap<_, _> =
        members.flat_map(|member| member.partitions.iter().map(move |it| (it.id(), member))).collect();
    let reports = topic_lag.positions.iter().map(|position| PositionReport {
        topic: topic_lag.topic.name.to_string(),
        partition: position.id.index,
        committed: position.commit.map(|commit| commit.offset),
        high_watermark: position.log.map(|log| log.reported.high_watermark),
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

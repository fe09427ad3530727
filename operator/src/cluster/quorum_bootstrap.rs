//! Whether to bootstrap a new cluster's quorum, and which disks belong to it: [`decide`].
//!
//! A second bootstrap would hide every record behind an empty cluster, so any doubt means waiting.

use std::collections::BTreeSet;

use tailrace_rpc::{Founding, Identity};
use tailrace_types::{BrokerId, ClusterId};

use super::names;
use super::observe::Observed;
use crate::conditions::{Condition, listed};
use crate::resources::{Cluster, Key};

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub cluster: Option<ClusterId>,
    pub orders: Vec<Order>,
    pub obstacle: Option<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// Makes a cluster of these blank brokers. The first one's answer settles which.
    Bootstrap(Vec<Identity>),
    /// Notes on a broker's claim that its disk belongs to the cluster.
    Record(BrokerId, ClusterId),
    /// Shows a blank disk the cluster to join.
    Offer(BrokerId, Founding),
}

/// The cluster that the status and the volume claims name.
pub fn recorded(cluster: &Cluster, observed: &Observed) -> Result<Option<ClusterId>, Condition> {
    let in_status = cluster.status.as_ref().and_then(|status| status.cluster_id.as_ref());
    let on_claims = observed.claims.values().filter_map(|claim| claim.cluster_id.as_ref());
    let ids: BTreeSet<_> = in_status.into_iter().chain(on_claims).collect();
    let unusable = |why: String| {
        let places = format!("status.clusterId and the claims' {} annotations", names::CLUSTER_ID_ANNOTATION);
        Condition::no("ClusterIdConflict", format!("{places} must name one cluster: {why}"))
    };
    if ids.len() > 1 {
        return Err(unusable(format!("they name {}", listed(ids).unwrap_or_default())));
    }
    ids.first().map(|id| id.parse::<ClusterId>().map_err(|error| unusable(error.to_string()))).transpose()
}

pub fn decide(cluster: &Cluster, observed: &Observed, size: i32) -> Decision {
    let key = Key::of(cluster);
    let blocked = |cluster, obstacle| Decision { cluster, orders: Vec::new(), obstacle: Some(obstacle) };
    let recorded = match recorded(cluster, observed) {
        Ok(recorded) => recorded,
        Err(obstacle) => return blocked(None, obstacle),
    };
    let answers: Vec<_> = observed.identities.values().flatten().collect();
    let founded: Vec<_> =
        answers.iter().filter_map(|one| Some((one.broker, one.founding.as_ref()?))).collect();
    let all: Option<Vec<_>> =
        (0..size).map(|id| observed.identities.get(&BrokerId(id))?.clone().ok()).collect();

    let Some(id) = recorded.or(founded.first().map(|(_, founding)| founding.cluster)) else {
        return Decision { orders: all.map(Order::Bootstrap).into_iter().collect(), ..Decision::default() };
    };
    if founded.is_empty() && all.is_some() {
        let message = format!(
            "cluster {id} was founded here, but every disk is blank. Put the volumes back; or delete this \
             Cluster and its volume claims and apply it again, with spec.restore to come back from its backup, \
             or without it to start empty"
        );
        return blocked(recorded, Condition::no("DisksBlank", message));
    }
    let (members, strangers): (Vec<_>, Vec<_>) = founded.into_iter().partition(|(_, one)| one.cluster == id);
    let strangers =
        strangers.iter().map(|(id, one)| format!("{} ({})", names::claim(&key, *id), one.cluster));
    let obstacle = listed(strangers).map(|claims| {
        Condition::no("ForeignDisk", format!("these volumes hold another cluster than {id}: {claims}"))
    });
    if let (None, Some(obstacle)) = (recorded, &obstacle) {
        return blocked(None, obstacle.clone());
    }

    let is_unmarked = |broker: &BrokerId| {
        broker.0 < size && observed.claims.get(broker).is_some_and(|claim| claim.cluster_id.is_none())
    };
    let unmarked = members.iter().map(|(broker, _)| *broker).filter(is_unmarked);
    let mut orders: Vec<_> = unmarked.map(|broker| Order::Record(broker, id)).collect();
    if let Some((_, founding)) = members.first() {
        let blank = answers.iter().filter(|one| one.founding.is_none() && one.broker.0 < size);
        orders.extend(blank.map(|one| Order::Offer(one.broker, (*founding).clone())));
    }
    Decision { cluster: Some(id), orders, obstacle }
}

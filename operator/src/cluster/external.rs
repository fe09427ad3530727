//! The way in for clients outside Kubernetes: the Services, and the addresses that they come to have.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};
use tailrace_metadata::{Command, Endpoint};
use tailrace_types::BrokerId;

use super::names::{self, EXTERNAL_PORT};
use super::objects::{Kind, Object, selecting, targets};
use super::observe::Observed;
use super::optional_ports::{ROCKETMQ, is_rocketmq_external};
use super::plan::Plan;
use crate::conditions::{Condition, listed};
use crate::resources::{Cluster, ExternalType, Key};

const PORT_NAME: &str = "external";

pub fn services(cluster: &Cluster, observed: &Observed, size: i32) -> Vec<Object> {
    let Some(external) = &cluster.spec.external else { return Vec::new() };
    let service = |(name, broker): (String, Option<BrokerId>)| {
        let mut port = json!({"name": PORT_NAME, "port": EXTERNAL_PORT, "targetPort": EXTERNAL_PORT});
        if let Some(first) = external.first_port {
            port[port_field(external.type_)] = (first + broker.map_or(0, |id| 1 + id.0)).into();
        }
        let mut ports = vec![port];
        if broker.is_none() && is_rocketmq_external(cluster, observed) {
            let mut port = ROCKETMQ.of_service();
            if let Some(given) = cluster.spec.rocketmq.as_ref().and_then(|it| it.external_port) {
                port[port_field(external.type_)] = given.into();
            }
            ports.push(port);
        }
        let mut body = json!({"spec": selecting(cluster, broker)});
        (body["spec"]["type"], body["spec"]["ports"]) = (json!(external.type_), json!(ports));
        for (name, value) in &external.annotations {
            body["metadata"]["annotations"][name] = with_id(value, broker).into();
        }
        Object::new(cluster, Kind::Service, names::external(&name), "external", body)
    };
    targets(cluster, size).map(service).collect()
}

/// Tells the controller each broker's address, so that a new one takes no restart.
pub fn advertise(cluster: &Cluster, observed: &Observed, plan: &mut Plan) {
    let mut missing = Vec::new();
    for (name, broker) in targets(cluster, plan.size) {
        let service = observed.object(Kind::Service, &names::external(&name));
        let at = |port| service.and_then(|service| address(cluster, observed, service, port, broker));
        let address = at(PORT_NAME);
        let registered = broker.and_then(|id| observed.metadata()?.image.brokers.get(&id));
        if address.is_none() && cluster.spec.external.is_some() {
            missing.push(names::external(&name));
        } else if broker.is_none() {
            plan.external_bootstrap = address.map(|address| address.to_string());
            plan.external_rocketmq_endpoint =
                plan.rocketmq_endpoint.as_ref().and(at(ROCKETMQ.name)).map(|it| it.to_string());
        } else if let Some(broker) = registered.filter(|broker| broker.external_address != address) {
            plan.commands.push(Command::SetExternalAddress(broker.id, address));
        }
    }
    plan.unapplied.extend(listed(missing).map(|services| {
        let advice = format!("`kubectl describe service -n {}` tells why", Key::of(cluster).namespace);
        Condition::no(
            "WaitingForAddress",
            format!("these Services have no address yet: {services}; {advice}"),
        )
    }));
}

/// What the certificate must name for these clients. A host that the spec gives is known at once.
pub fn hosts(cluster: &Cluster, observed: &Observed, size: i32) -> BTreeSet<String> {
    let Some(external) = &cluster.spec.external else { return BTreeSet::new() };
    // RocketMQ's port has TLS even if the others do not. Its address may be that of any broker's node.
    let follows_nodes = external.type_ == ExternalType::NodePort && external.host.is_none();
    let has_tls = |(_, broker): &(String, Option<BrokerId>)| {
        !external.insecure || (cluster.spec.rocketmq.is_some() && (broker.is_none() || follows_nodes))
    };
    let host = |(name, broker): (String, Option<BrokerId>)| {
        external.host.as_ref().map(|host| with_id(host, broker)).or_else(|| {
            let service = observed.object(Kind::Service, &names::external(&name))?;
            // A broker whose pod is being replaced keeps its last address.
            let told = || observed.metadata()?.image.brokers.get(&broker?)?.external_address.clone();
            Some(address(cluster, observed, service, PORT_NAME, broker).or_else(told)?.host)
        })
    };
    targets(cluster, size).filter(has_tls).filter_map(host).collect()
}

/// `None` stands for the bootstrap Service.
fn address(
    cluster: &Cluster,
    observed: &Observed,
    service: &Value,
    port_name: &str,
    broker: Option<BrokerId>,
) -> Option<Endpoint> {
    let external = cluster.spec.external.as_ref().filter(|it| service["spec"]["type"] == json!(it.type_))?;
    let given = external.host.as_ref().map(|host| with_id(host, broker));
    // A dual-stack node has an address of each family, and a Service serves only its own.
    let is_served = |address: &&str| {
        let family = if address.contains(':') { "IPv6" } else { "IPv4" };
        service["spec"]["ipFamilies"].as_array().is_none_or(|families| families.contains(&family.into()))
    };
    let host = match external.type_ {
        ExternalType::NodePort => given.or_else(|| {
            let mut pods = observed.pods.iter().filter(|(id, pod)| broker.map_or(pod.ready, |it| it == **id));
            pods.find_map(|(_, pod)| pod.node.as_ref()?.addresses.iter().map(String::as_str).find(is_served))
                .map(Into::into)
        }),
        ExternalType::LoadBalancer => {
            let all =
                service["status"]["loadBalancer"]["ingress"].as_array().filter(|all| !all.is_empty())?;
            let hosts = || all.iter().filter_map(|it| it["hostname"].as_str().or(it["ip"].as_str()));
            // A balancer may translate between the families.
            let is_name = |host: &&str| host.parse::<IpAddr>().is_err();
            given.or_else(|| {
                hosts().find(|it| is_name(it) || is_served(it)).or(hosts().next()).map(Into::into)
            })
        }
    };
    let port = service["spec"]["ports"].as_array()?.iter().find(|port| port["name"] == port_name)?;
    let port = port[port_field(external.type_)].as_u64()?.try_into().ok()?;
    Some(Endpoint { host: host?, port })
}

/// Where a Service holds the port that clients dial.
fn port_field(type_: ExternalType) -> &'static str {
    match type_ {
        ExternalType::NodePort => "nodePort",
        ExternalType::LoadBalancer => "port",
    }
}

fn with_id(text: &str, broker: Option<BrokerId>) -> String {
    text.replace("{id}", &broker.map_or("bootstrap".into(), |id| id.to_string()))
}

//! Who can get in: a Cluster's NetworkPolicy, and the condition that tells.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::names::{
    CLIENT_PORT, CLUSTER_LABEL, CONSOLE_PORT, EXTERNAL_PORT, METRICS_PORT, PEER_PORT, ROCKETMQ_PORT, TLS_PORT,
};
use super::objects::{Kind, Object};
use super::observe::Observed;
use super::optional_ports::{CONSOLE, OptionalPort, ROCKETMQ, is_rocketmq_external};
use super::safeguards::Safeguards;
use super::settings::MECHANISMS;
use crate::Environment;
use crate::conditions::{Condition, listed};
use crate::context::OPERATOR;
use crate::resources::{Cluster, Key, Safeguard};

const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// How a broker treats its clients.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Listeners {
    pub tls: bool,
    pub logins: bool,
    pub rocketmq: bool,
    console: bool,
    allows_plaintext: bool,
    /// Whether the external port is plain and open, if there is one.
    insecure_external: Option<bool>,
}

impl Listeners {
    /// From the arguments of a broker's container.
    pub fn of(arguments: &[String]) -> Listeners {
        let has = |start: &str| arguments.iter().any(|argument| argument.starts_with(start));
        Listeners {
            tls: has("--tls-cert"),
            logins: has(MECHANISMS),
            rocketmq: has(ROCKETMQ.flag),
            console: has(CONSOLE.flag),
            allows_plaintext: has("--allow-plaintext"),
            insecure_external: has("--external-listen").then(|| has("--insecure-external")),
        }
    }

    pub fn has(self, port: OptionalPort) -> bool {
        if port == ROCKETMQ { self.rocketmq } else { self.console }
    }

    pub fn asked(cluster: &Cluster) -> Listeners {
        let security = cluster.security();
        Listeners {
            tls: security.tls.is_some(),
            logins: security.authentication.is_some(),
            rocketmq: cluster.spec.rocketmq.is_some(),
            console: cluster.spec.console.is_some(),
            allows_plaintext: security.allow_plaintext,
            insecure_external: cluster.spec.external.as_ref().map(|external| external.insecure),
        }
    }

    /// Those that take a client with no login.
    fn open_ports(self) -> impl Iterator<Item = u16> {
        let ports = [
            (CLIENT_PORT, self.allows_plaintext || !(self.tls || self.logins)),
            (TLS_PORT, self.tls && !self.logins),
            (ROCKETMQ_PORT, self.rocketmq && !self.logins),
            (CONSOLE_PORT, self.console && !self.logins),
            (EXTERNAL_PORT, self.insecure_external.is_some_and(|is_insecure| is_insecure || !self.logins)),
        ];
        ports.into_iter().filter_map(|(port, is_open)| is_open.then_some(port))
    }
}

/// The spec's and the pods', since a port is open for as long as any pod has it so.
fn listeners(cluster: &Cluster, observed: &Observed) -> impl Iterator<Item = Listeners> {
    observed.pods.values().map(|pod| pod.listeners).chain([Listeners::asked(cluster)])
}

fn namespaces(cluster: &Cluster) -> BTreeSet<&str> {
    let allowed = cluster.spec.allowed_namespaces.iter().map(|entry| entry.name.as_str());
    allowed.chain(cluster.metadata.namespace.as_deref()).collect()
}

pub fn policy(
    cluster: &Cluster,
    observed: &Observed,
    safeguards: &Safeguards,
    environment: &Environment,
) -> Option<Object> {
    let (asked, name) = (cluster.security().network_policy.as_ref(), Key::of(cluster).name);
    let open: BTreeSet<_> = listeners(cluster, observed).flat_map(Listeners::open_ports).collect();
    let (mut inside, mut outside) =
        (vec![CLIENT_PORT, TLS_PORT], Vec::from_iter(cluster.spec.external.as_ref().map(|_| EXTERNAL_PORT)));
    if is_rocketmq_external(cluster, observed) {
        outside.push(ROCKETMQ_PORT);
    } else if cluster.spec.rocketmq.is_some() {
        inside.push(ROCKETMQ_PORT);
    }
    inside.extend(cluster.spec.console.as_ref().map(|_| CONSOLE_PORT));
    let (confined, free): (Vec<_>, Vec<_>) = (inside.iter().copied())
        .partition(|port| open.contains(port) && safeguards.contains(&Safeguard::NetworkPolicy));
    if asked.is_none() && confined.is_empty() {
        return None;
    }
    let pods = json!({"matchLabels": {CLUSTER_LABEL: name}});
    let within =
        |namespace: &str| json!({"namespaceSelector": {"matchLabels": {NAMESPACE_LABEL: namespace}}});
    let mut operator = within(&environment.own_namespace);
    operator["podSelector"] = json!({"matchLabels": {"app.kubernetes.io/name": OPERATOR}});
    let rule = |ports: &[u16], from: Option<Vec<Value>>| {
        let ports: Vec<_> = ports.iter().map(|port| json!({"protocol": "TCP", "port": port})).collect();
        from.map_or(json!({"ports": ports}), |from| json!({"ports": ports, "from": from}))
    };
    // Commands that are run in a broker's pod are clients too.
    let with_brokers = |others: Vec<Value>| [vec![json!({"podSelector": pods})], others].concat();
    let mut rules = vec![rule(&[PEER_PORT], Some(with_brokers(vec![operator])))];
    match asked.and_then(|asked| asked.clients.clone()) {
        Some(clients) => rules.push(rule(&inside, Some(with_brokers(clients)))),
        None => {
            // A rule with no ports would open them all. One that nothing serves needs no opening.
            let tenants = namespaces(cluster).into_iter().map(within).collect();
            rules.extend((!confined.is_empty()).then(|| rule(&confined, Some(tenants))));
            let is_served = |port: &u16| {
                let serves = |it: Listeners| {
                    [ROCKETMQ_PORT, CONSOLE_PORT].contains(port) || it.tls == (*port == TLS_PORT)
                };
                confined.is_empty() || listeners(cluster, observed).any(|it| it.logins && serves(it))
            };
            let free: Vec<_> = free.into_iter().filter(is_served).collect();
            rules.extend((!free.is_empty()).then(|| rule(&free, None)));
        }
    }
    rules.push(rule(&[METRICS_PORT], asked.and_then(|asked| asked.metrics.clone())));
    rules.extend((!outside.is_empty()).then(|| rule(&outside, None)));
    let spec = json!({"podSelector": pods, "policyTypes": ["Ingress"], "ingress": rules});
    Some(Object::new(cluster, Kind::NetworkPolicy, name, "broker", json!({"spec": spec})))
}

/// Goes by the pods and the policy that exist, which may be behind the spec.
pub fn secured(cluster: &Cluster, observed: &Observed) -> Condition {
    let running = || observed.pods.values().map(|pod| pod.listeners);
    if observed.pods.is_empty() {
        return Condition::unknown("NoBrokers", "no broker runs, so nobody gets in");
    }
    let open: BTreeSet<_> = running().flat_map(Listeners::open_ports).collect();
    let policy = observed.object(Kind::NetworkPolicy, &Key::of(cluster).name);
    let rules = policy.map(|policy| policy["spec"]["ingress"].as_array().map_or(&[][..], Vec::as_slice));
    let opens = |rule: &Value, port: u16| {
        rule["ports"].as_array().is_none_or(|all| all.iter().any(|it| it["port"] == port))
    };
    let admits_all = |port: &u16| {
        rules.is_none_or(|rules| rules.iter().any(|rule| opens(rule, *port) && rule["from"].is_null()))
    };
    let is_listed = cluster.security().network_policy.as_ref().is_some_and(|policy| policy.clients.is_some());
    let anything = "can read and delete every record, with no login";
    let enforced = "others are kept out if the network plugin enforces NetworkPolicy";
    let mut condition = if open.is_empty() {
        let is_encrypted = running().all(|it| it.tls);
        let transport = if is_encrypted { "over TLS" } else { "and their traffic is not encrypted" };
        Condition::yes("LoginRequired", format!("only clients that log in get in, {transport}"))
    } else if open.contains(&EXTERNAL_PORT) {
        Condition::no("OpenOutside", format!("anyone who reaches the external ports {anything}"))
    } else if open.iter().any(admits_all) {
        let remedy = "set security.authentication, or security.networkPolicy.confine: true";
        Condition::no("OpenToAll", format!("every pod of the Kubernetes cluster {anything}; {remedy}"))
    } else if is_listed {
        Condition::no(
            "OpenToListed",
            format!("those in security.networkPolicy.clients {anything}; {enforced}"),
        )
    } else {
        let namespaces = listed(namespaces(cluster)).unwrap_or_default();
        Condition::no(
            "OpenToNamespaces",
            format!("pods in these namespaces {anything}: {namespaces}; {enforced}"),
        )
    };
    if cluster.security().insecure && cluster.security().is_on() {
        condition.message += ". Remove security.insecure, which lets any edit turn security off";
    }
    condition
}

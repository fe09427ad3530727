//! Who can get in, and that a slip lets nobody else in.

use super::security::secured;
use super::*;
use crate::bare_keys::LAST_APPLIED;

impl World {
    /// Who may reach a port: `None` for anyone.
    pub(super) fn admitted(&self, port: u16) -> Option<Vec<String>> {
        let rules = self.observed.object(Kind::NetworkPolicy, "demo")?["spec"]["ingress"].as_array().unwrap();
        let mut peers = Vec::new();
        for rule in
            rules.iter().filter(|rule| rule["ports"].as_array().unwrap().iter().any(|it| it["port"] == port))
        {
            let namespace = |peer: &Value| {
                peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"]
                    .as_str()
                    .map(String::from)
            };
            peers.extend(rule["from"].as_array()?.iter().filter_map(namespace));
        }
        Some(peers)
    }

    /// The Cluster is deleted, and another of its name finds the claims.
    fn apply_anew(&mut self, spec: Value) {
        let (claims, secrets) = (self.observed.claims.clone(), self.observed.secrets.clone());
        (self.cluster, self.observed) = (cluster(spec), Observed { claims, secrets, ..Observed::default() });
    }
}

#[test]
fn a_new_cluster_without_logins_admits_only_its_namespaces_for_good() {
    let mut spec = super::external::node_ports(30092);
    spec["allowedNamespaces"] = json!([{"name": "shop", "prefix": "shop."}]);
    let mut world = World::running(spec);
    assert_eq!(world.admitted(9092).unwrap(), ["data", "shop"]);
    assert_eq!([9094, 9095, 9308].map(|port| world.admitted(port)), [Some(vec![]), None, None]);
    world.expect("Secured", "False", "OpenOutside", "external ports");

    world.apply_anew(json!({"security": {"networkPolicy": {"metrics": [{"podSelector": {}}]}}}));
    world.apply();
    assert_eq!(world.admitted(9092).unwrap(), ["data"]);
    world.expect("Secured", "Unknown", "NoBrokers", "nobody");
    world.start_pod(0);
    world.expect("Secured", "False", "OpenToNamespaces", ": data;");
    world.edit(json!({"security": {"networkPolicy": {"confine": false}}}));
    world.apply();
    world.expect("Secured", "False", "OpenToAll", "every pod");
}

#[test]
fn a_cluster_that_an_earlier_release_founded_keeps_its_clients_until_it_is_confined() {
    let mut world = World::running(json!({}));
    (0..3).for_each(|id| world.claim(id).safeguards.clear());
    world.apply_anew(json!({}));
    world.apply();
    assert_eq!(world.admitted(9092), None);
    world.start_pod(0);
    world.expect("Secured", "False", "OpenToAll", "confine: true");
    world.edit(json!({"security": {"networkPolicy": {"confine": true}}}));
    world.apply();
    assert_eq!(world.admitted(9092).unwrap(), ["data"]);
}

#[test]
fn a_port_opens_to_all_only_once_every_pod_asks_for_a_login() {
    let mut world = World::running(json!({}));
    world.edit(json!({"security": {"authentication": {}}}));
    world.settle();
    assert_eq!(world.admitted(9092).unwrap(), ["data"]);
    world.expect("Secured", "False", "OpenToNamespaces", "");
    (0..3).for_each(|id| world.start_broker(id));
    world.settle();
    assert_eq!(world.admitted(9092), None);
    world.expect("Secured", "True", "LoginRequired", "not encrypted");
}

#[test]
fn kept_volumes_start_with_less_security_only_when_told_to() {
    let mut world = World::running(secured());
    for (security, phrase) in [
        (json!(null), "had security.tls"),
        (json!({"tls": {}}), "had security.authentication"),
        (json!({"tls": {}, "authentication": {}, "allowPlaintext": true}), "sets allowPlaintext"),
    ] {
        world.apply_anew(json!({"security": security}));
        world.apply();
        world.cluster.status = Some(world.status());
        world.apply();
        assert_eq!(world.observed.object(Kind::StatefulSet, "demo"), None);
        world.expect("Ready", "False", "Insecure", phrase);
    }
    world.edit(json!({"security": {"insecure": true}}));
    assert!(world.apply().contains(&"StatefulSet demo".into()));
    world.apply_anew(json!({}));
    assert!(world.apply().contains(&"StatefulSet demo".into()));
}

#[test]
fn a_key_that_kubectl_has_dropped_starts_no_pod() {
    let mut world = World::new(json!({"security": {"tls": {}}}));
    let written = json!({"spec": {"security": {"tls": {}, "authentication": null}}}).to_string();
    world.cluster.annotations_mut().insert(LAST_APPLIED.into(), written);
    assert!(!world.apply().contains(&"StatefulSet demo".into()));
    world.expect("Ready", "False", "Insecure", "write `authentication: {}`");
    world.edit(secured());
    assert!(world.apply().contains(&"StatefulSet demo".into()));
}

#[test]
fn a_dropped_key_widens_no_policy_and_lifts_no_limit() {
    let spec = |clients: Value, most: Value| {
        let entry = json!({"name": "shop", "prefix": "shop.", "limits": {"maxPartitions": most}});
        json!({"security": {"authentication": {}, "networkPolicy": {"clients": clients}}, "allowedNamespaces": [entry]})
    };
    let listed = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "web"}}}]);
    let mut world = World::running(spec(listed.clone(), json!(5)));
    for (slip, phrase) in [
        (spec(json!(null), json!(5)), "networkPolicy.clients"),
        (spec(listed, json!(null)), "0.limits.maxPartitions"),
    ] {
        world.cluster.annotations_mut().insert(LAST_APPLIED.into(), json!({"spec": slip}).to_string());
        world.edit(slip);
        assert_eq!(world.settle(), NOTHING);
        world.expect("Ready", "False", "Insecure", phrase);
        assert_eq!(world.admitted(9092).unwrap(), ["web"]);
        assert_eq!(world.brokers.image.tenants().limits["shop"].max_partitions, Some(5));
    }
}

#[test]
fn a_dropped_setting_shortens_no_retention() {
    let mut world = World::running(json!({"config": {"log.retention.ms": -1}}));
    for config in [json!({"log.retention.ms": null}), json!(null)] {
        world
            .cluster
            .annotations_mut()
            .insert(LAST_APPLIED.into(), json!({"spec": {"config": config}}).to_string());
        world.edit(json!({}));
        assert_eq!(world.plan().commands, []);
        world.expect("Ready", "False", "InvalidConfig", "applied with no value");
    }
}

//! What `spec.security` does to a Cluster's Secrets and pods.

use k8s_openapi::jiff::SignedDuration;

use super::*;
use crate::cluster::certificates::{CERTIFICATE, covers, expiry, first};
use crate::login::{ADMIN, credential_change, kept_password};
use crate::secrets::file;

const DAY: SignedDuration = SignedDuration::from_hours(24);

pub fn secured() -> Value {
    json!({"security": {"tls": {}, "authentication": {}, "networkPolicy": {}}})
}

impl World {
    pub(super) fn template(&mut self) -> String {
        self.stateful_set()["spec"]["template"].to_string()
    }

    pub(super) fn names(&self, host: &str) -> bool {
        covers(&first(&self.observed.secrets["demo-client-tls"], CERTIFICATE).unwrap(), host)
    }
}

#[test]
fn without_security_the_pods_and_their_certificate_stay_as_they_are() {
    let mut world = World::running(super::external::node_ports(30092));
    let (before, spec) = (world.template(), world.stateful_set()["spec"]["template"]["spec"].clone());
    assert_eq!(spec["containers"][0]["args"].as_array().unwrap().len(), 28);
    let peer = json!({"name": "peer-tls", "secret": {"secretName": "demo-peer-tls", "defaultMode": 288}});
    assert_eq!(spec["volumes"], json!([{"name": "settings", "configMap": {"name": "demo-config"}}, peer]));
    world.now += DAY * 3650;
    assert_eq!(world.apply(), NOTHING);

    world.cluster.spec.security = serde_json::from_value(json!({"networkPolicy": {}})).unwrap();
    assert_eq!((world.apply().len(), world.template()), (0, before));
    let rules = world.object(Kind::NetworkPolicy, "demo")["spec"]["ingress"].clone();
    assert_eq!(
        (&rules[0]["ports"][0]["port"], rules[0]["from"].as_array().unwrap().len()),
        (&json!(9093), 2)
    );
}

#[test]
fn commands_in_a_pod_find_the_peer_port_where_its_broker_has_it() {
    let mut world = World::running(json!({}));
    let container = world.stateful_set()["spec"]["template"]["spec"]["containers"][0].clone();
    let [args, env] = ["args", "env"].map(|list| container[list].as_array().unwrap());
    for (name, flag) in [("", "advertise"), ("_CERT", "cert"), ("_KEY", "key"), ("_CA", "ca")] {
        let given = args.iter().position(|it| *it == format!("--peer-{flag}")).unwrap() + 1;
        assert!(
            env.contains(&json!({"name": format!("TAILRACE_PEER{name}"), "value": args[given]})),
            "{flag}"
        );
    }
}

#[test]
fn a_running_cluster_has_its_secrets_and_its_super_user_before_any_restart() {
    let mut world = World::running(json!({}));
    let mut spec = secured();
    (spec["security"]["allowPlaintext"], spec["config"]) = (true.into(), json!({"super.users": "User:root"}));
    world.edit(spec);
    assert_eq!(world.plan().commands, [], "a password is stored before it is set");
    let done = world.settle();
    assert_eq!([&done[0], done.last().unwrap()], ["certificate", "Evict 2"]);
    let password = kept_password(world.observed.secrets.get("demo-admin")).unwrap();
    assert_eq!(credential_change(ADMIN, &password, &world.brokers.matching(ADMIN, &password)), None);
    assert_eq!(
        world.observed.secrets["demo-ca"].data.iter().flatten().map(|it| it.0).collect::<Vec<_>>(),
        ["ca.crt"]
    );
    assert_eq!(world.status().bootstrap.unwrap(), "demo.data.svc:9094");
    assert!(["demo", "demo.data.svc", "demo-7.data.svc.cluster.local"].iter().all(|host| world.names(host)));
    assert!(!world.names("demo.other.svc"));

    let template = world.template();
    assert!(
        ["--allow-plaintext", "--tls-cert", "TAILRACE_COMMAND_CONFIG"].iter().all(|it| template.contains(it))
    );
    assert!(!template.contains("authority") && !template.contains("subPath"), "{template}");
    assert!(template.contains("sasl.enabled.mechanisms=SCRAM-SHA-512"));
    assert!(template.contains("super.users=User:tailrace-admin;User:root"));
    assert!(!world.object(Kind::ConfigMap, "demo-config").to_string().contains("sasl"));
}

#[test]
fn certificates_are_renewed_halfway_or_late_and_whatever_else_is_wrong() {
    let mut world = World::running(secured());
    let (trust, renewed) = (world.observed.secrets["demo-ca"].clone(), ["demo-peer-tls", "demo-client-tls"]);
    assert_eq!(world.plan().next_renewal, Some(NOW + DAY * 45));
    world.now += DAY * 44;
    assert_eq!(world.settle(), NOTHING);
    world.now += DAY;
    assert_eq!(world.settle(), renewed);

    world.now += DAY * 1000;
    world.observed.last_poll = Some(Err("the certificate has expired".into()));
    let mut spec = secured();
    (spec["paused"], spec["config"]) = (true.into(), json!({"mistyped": 1}));
    world.edit(spec);
    assert_eq!(world.apply(), renewed);
    assert!(renewed.iter().all(|name| expiry(&world.observed.secrets[*name]) == Some(world.now + DAY * 90)));
    assert_eq!(world.observed.secrets["demo-ca"], trust);
}

#[test]
fn external_hosts_reach_the_certificate_without_a_restart() {
    let mut spec = secured();
    spec["external"] = json!({"type": "NodePort", "firstPort": 30092});
    let mut world = World::running(spec.clone());
    assert!(world.names("192.0.2.2") && !world.template().contains("--insecure-external"));
    world.stop_broker(2);
    assert_eq!(world.apply(), NOTHING);
    spec["external"]["host"] = "k-{id}.example.com".into();
    world.edit(spec);
    assert_eq!(world.apply(), ["certificate"]);
    assert!(world.names("k-bootstrap.example.com") && world.names("k-2.example.com"));
}

#[test]
fn a_secret_that_is_missing_or_unfit_never_reaches_the_pods() {
    let mut given = World::running(secured()).observed.secrets["demo-client-tls"].clone();
    given.metadata.labels = None;
    let mut world = World::running(json!({}));
    let before = world.template();
    world.edit(json!({"security": {"tls": {"secretName": "mine"}}}));
    world.settle();
    world.expect("Ready", "False", "WaitingForSecret", "no Secret mine");

    let mut mismatched = given.clone();
    let other_key = world.observed.secrets["demo-peer-tls"].data.as_ref().unwrap()["tls.key"].clone();
    mismatched.data.as_mut().unwrap().insert("tls.key".into(), other_key);
    world.observed.secrets.insert("mine".into(), mismatched);
    world.expect("Ready", "False", "InvalidCertificate", "its tls.key");
    world.observed.secrets.extend([("mine".into(), given.clone()), ("demo-ca".into(), given.clone())]);
    world.expect("Ready", "False", "NameTaken", "Secret demo-ca");
    assert_eq!((world.settle().len(), world.template()), (0, before));

    world.observed.secrets.remove("demo-ca");
    world.settle();
    assert!(
        world.template().contains("\"mine\"")
            && !world.observed.secrets.contains_key("demo-client-authority")
    );
    assert_eq!(file(&world.observed.secrets["demo-ca"], "ca.crt").unwrap(), file(&given, "ca.crt").unwrap());
    world.environment.domain = Some("corp.test".into());
    world.expect("Applied", "False", "InvalidCertificate", "does not name demo.data.svc.corp.test");
}

#[test]
fn authentication_waits_for_a_controller() {
    let mut world = World::running(json!({}));
    let before = world.template();
    world.edit(secured());
    world.observed.last_poll = Some(Err("an election".into()));
    world.apply();
    assert_eq!(world.template(), before);
}

#[test]
fn the_tls_port_stays_in_the_services_until_no_broker_serves_it() {
    let mut world = World::running(json!({"security": {"tls": {}}}));
    world.brokers.serves_tls = true;
    (0..3).for_each(|id| world.start_broker(id));
    world.edit(json!({"security": {"insecure": true}}));
    world.brokers.serves_tls = false;
    for (restarted, is_listed) in [(0, true), (1, true), (2, false)] {
        world.start_broker(restarted);
        world.apply();
        for service in ["demo", "demo-2"] {
            let ports = world.object(Kind::Service, service)["spec"]["ports"].to_string();
            assert_eq!(ports.contains("kafka-tls"), is_listed, "{service} after broker {restarted}");
        }
    }
}

#[test]
fn a_lost_peer_authority_is_reported_before_a_renewal_needs_it() {
    let mut world = World::running(secured());
    let authority = world.observed.secrets.remove("demo-peer-authority").unwrap();
    assert_eq!(world.apply(), NOTHING);
    world.expect("Applied", "False", "AuthorityMissing", "restore Secret demo-peer-authority");
    world.observed.secrets.insert("demo-peer-authority".into(), authority);
    assert!(world.plan().unapplied.is_empty());
}

#[test]
fn openshift_chooses_the_pods_ids() {
    let mut world = World::new(json!({}));
    world.environment.is_openshift = true;
    world.apply();
    assert!(["runAsUser", "runAsGroup", "\"fsGroup\""].iter().all(|id| !world.template().contains(id)));
    assert!(world.template().contains("runAsNonRoot"));
}

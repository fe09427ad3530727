//! A running cluster is secured, lets in only its Users, and outlives its certificates.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tailrace_tests::*;

use super::kcat::Kcat;
use super::kubectl::items;
use super::*;

const INVOICES: &str = "invoices.eu";
const GIVEN_PASSWORD: &str = r#"horse "battery"; \staple"#;

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn a_running_cluster_is_secured_and_lets_in_only_its_users() -> Result<()> {
    println!();
    DEMO.run("apply -f examples/topic.yaml -f examples/user.yaml")?;
    DEMO.apply("Topic", INVOICES, json!({"cluster": "demo"}))?;
    make_certificate(DEMO, "reports", "reports")?;
    make_certificate(OTHER, "mine", &format!("*.{}.svc", OTHER.0))?;
    let client = &start_cluster(json!({"allowedNamespaces": [{"name": OTHER.0, "unrestricted": true}]}))?;
    DEMO.wait_ready("trt/orders")?;
    DEMO.wait_reason("tru/billing", "Ready", "AuthenticationOff", "")?;
    let first_password = DEMO.secret("billing-tailrace", "password")?;

    step("TLS and authentication are turned on under load", || turn_on(client))?;
    let billing = &Kcat::from_secret(DEMO, "billing-tailrace")?;
    step("the plain port is closed under a User's load", || close(client, billing))?;
    let secure = json!({"brokers": 1, "security": {"tls": {"secretName": "mine"}, "authentication": {}}});
    OTHER.apply("Cluster", "own", secure)?;
    step("a User may do what it is allowed, and no more", || confine(billing))?;
    step("a certificate logs in, but not on the peer port", guard_the_peer_port)?;
    step("another namespace takes nothing over", || refuse_takeovers(billing))?;
    step("a certificate of one's own is served", || {
        OTHER.wait_ready("trc/own")?;
        assert_eq!(OTHER.secret("own-ca", "ca.crt")?, OTHER.secret("mine", "ca.crt")?);
        OTHER.run("exec own-0 -- tailrace cluster")?;
        OTHER.run("delete trc/own").map(drop)
    })?;
    step("a password is changed", || change_the_password(billing))?;
    let billing = &Kcat::from_secret(DEMO, "billing-tailrace")?;
    let passwords = [first_password, "battery".into(), DEMO.secret("demo-admin", "password")?];
    // Now too, since the operator's log goes with its pod.
    keeps_quiet_about(&passwords)?;
    step("certificates are renewed, and heal once they have expired", || renew(billing))?;
    step("a User that was deleted in the operator's absence is revoked", || {
        without_operator(|| DEMO.run("delete tru/billing --timeout=10s"))?;
        DEMO.wait_events("UserRevoked", 1)?;
        refused("Authentication failed", || billing.connects())
    })?;
    keeps_quiet_about(&passwords)?;
    step("security goes off only with insecure", || turn_off(client))
}

/// A Secret as cert-manager makes them, from an authority of its own.
fn make_certificate(namespace: Namespace, secret: &str, name: &str) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (mut params, key) = (CertificateParams::new([name.into()])?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, name);
    let certificate = params.signed_by(&key, &authority)?.pem();
    let files = json!({"ca.crt": authority.pem(), "tls.crt": certificate, "tls.key": key.serialize_pem()});
    make_secret(namespace, secret, files)
}

fn make_secret(namespace: Namespace, name: &str, files: Value) -> Result<()> {
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files});
    namespace.pipe("apply -f -", &secret).map(drop)
}

fn turn_on(client: &Client) -> Result<()> {
    let writer = Writer::new(BOOTSTRAP, TOPIC, &[])?.paced(1);
    let authentication = json!({"clientCaSecretName": "reports"});
    let security =
        json!({"tls": {}, "authentication": authentication, "allowPlaintext": true, "networkPolicy": {}});
    writer.during(|| {
        DEMO.edit(CLUSTER, json!({"security": security}))?;
        DEMO.wait_ready(CLUSTER)
    })?;
    DEMO.wait_ready("tru/billing")?;
    assert_eq!(DEMO.get("secret/demo-ca")?["data"].as_object().map(|files| files.len()), Some(1));
    assert_eq!(DEMO.get("networkpolicy/demo")?["spec"]["ingress"][0]["ports"][0]["port"], 9093);
    writer.written().check(&read_all(client, TOPIC)?)
}

fn close(client: &Client, billing: &Kcat) -> Result<()> {
    DEMO.edit(CLUSTER, json!({"security": {"allowPlaintext": false}, "external": {"type": "NodePort"}}))?;
    let written = std::thread::scope(|scope| {
        let (roll, mut written) = (scope.spawn(|| DEMO.wait_ready(CLUSTER)), BTreeSet::new());
        while !roll.is_finished() {
            let value = written.len().to_string();
            billing.run(&format!("-P -E -t {INVOICES} -X enable.idempotence=true"), &value)?;
            written.insert(value);
        }
        roll.join().expect("the wait panicked").map(|_| written)
    })?;
    let read = Kcat::from_secret(DEMO, "demo-admin")?.run(&format!("-C -e -t {INVOICES}"), "")?;
    assert!(written.len() > 1 && written == read.lines().map(String::from).collect(), "{written:?} {read}");
    assert!(client.connect().and_then(|mut plain| plain.metadata(&[])).is_err());
    Ok(())
}

fn confine(billing: &Kcat) -> Result<()> {
    let read = billing.run("-G billing -o beginning -c 1 orders", "")?;
    assert!(read.contains("water"), "{read}");
    refused("Topic authorization failed", || billing.run("-P -t orders", "forged"))?;
    refused("no ACL allows", || billing.run("-G payroll -c 1 orders", ""))?;
    refused("metadata", || billing.with("security.protocol", "SSL").connects())?;
    assert!(DEMO.run("exec demo-0 -- tailrace lag")?.contains("billing"));

    let outside = DEMO.get(CLUSTER)?["status"]["externalBootstrap"].take();
    let outsider = billing.with("bootstrap.servers", outside.as_str().context("no external address")?);
    wait::until("the external port to serve", || outsider.run("-C -c 1 -t orders", ""))?;
    refused("metadata", || outsider.with("security.protocol", "PLAINTEXT").connects())
}

/// Starts a pod that runs one command, with each of these Secrets in a folder of its name.
fn start_pod(name: &str, arguments: &str, secrets: &[&str]) -> Result<()> {
    let volumes: Vec<_> =
        secrets.iter().map(|it| json!({"name": it, "secret": {"secretName": it}})).collect();
    let mounts: Vec<_> =
        secrets.iter().map(|it| json!({"name": it, "mountPath": format!("/{it}")})).collect();
    let arguments: Vec<_> = arguments.split_whitespace().collect();
    let container = json!({"image": "tailrace:dev", "args": arguments, "volumeMounts": mounts});
    create_pod(name, container, json!({"volumes": volumes}))
}

/// The pod's exit status, and what it printed.
fn outcome(pod: &str) -> Result<(i64, String)> {
    let status = wait::until("the pod to end", || {
        let state = DEMO.get(&format!("pod/{pod}"))?["status"]["containerStatuses"][0]["state"].take();
        state["terminated"]["exitCode"].as_i64().with_context(|| state.to_string())
    })?;
    Ok((status, DEMO.run(&format!("logs {pod}"))?))
}

fn guard_the_peer_port() -> Result<()> {
    let access = json!([{"topic": TOPIC, "allow": ["Read"]}]);
    DEMO.apply("User", "reports", json!({"cluster": "demo", "userName": "CN=reports", "access": access}))?;
    // Without the policy, it is the brokers that refuse.
    DEMO.edit(CLUSTER, json!({"security": {"networkPolicy": null}}))?;
    refused("NotFound", || DEMO.get("networkpolicy/demo"))?;
    let list = format!("users list --peer demo-0.{}.svc:9093", DEMO.0);
    start_pod("none", &list, &[])?;
    for (pod, shown) in [("client", "reports"), ("served", "demo-client-tls"), ("peer", "demo-peer-tls")] {
        let files = format!("--peer-cert /{shown}/tls.crt --peer-key /{shown}/tls.key");
        let secrets = Vec::from_iter(BTreeSet::from([shown, "demo-peer-tls"]));
        start_pod(pod, &format!("{list} {files} --peer-ca /demo-peer-tls/ca.crt"), &secrets)?;
    }
    for (pod, expected) in [("none", 1), ("client", 1), ("served", 1), ("peer", 0)] {
        let (status, printed) = outcome(pod)?;
        assert_eq!((status, printed.contains("billing")), (expected, expected == 0), "{pod}: {printed}");
    }

    DEMO.wait_ready("tru/reports")?;
    let reports = Kcat::from_secret(DEMO, "reports-tailrace")?
        .with("ssl.certificate.pem", &DEMO.secret("reports", "tls.crt")?)
        .with("ssl.key.pem", &DEMO.secret("reports", "tls.key")?);
    assert!(reports.run("-C -c 1 -t orders", "")?.contains("water"));
    refused("Topic authorization failed", || reports.run(&format!("-C -c 1 -t {INVOICES}"), ""))
}

fn refuse_takeovers(billing: &Kcat) -> Result<()> {
    let cluster = format!("{}/demo", DEMO.0);
    DEMO.run(&format!("delete trt/{INVOICES}"))?;
    for (kind, name, reason) in [
        ("User", "billing", "Conflict"),
        ("User", "tailrace-admin", "NotAllowed"),
        ("Topic", INVOICES, "Conflict"),
        ("ConsumerGroup", "billing", "Conflict"),
    ] {
        OTHER.apply(kind, name, json!({"cluster": cluster}))?;
        OTHER.wait_reason(&format!("{kind}.tailrace.dev/{name}"), "Ready", reason, name)?;
    }
    assert!(OTHER.get("secret/billing-tailrace").is_err());
    OTHER.run("delete tru --all --timeout=10s")?;
    wait::until("the owner to log in", || billing.connects())?;

    OTHER.apply("User", "shop", json!({"cluster": cluster}))?;
    OTHER.wait_ready("tru/shop")?;
    let shop = Kcat::from_secret(OTHER, "shop-tailrace")?;
    wait::until("a name of its own to work", || shop.connects())
}

fn change_the_password(before: &Kcat) -> Result<()> {
    make_secret(DEMO, "given", json!({"password": GIVEN_PASSWORD}))?;
    DEMO.edit("tru/billing", json!({"passwordFrom": {"name": "given"}}))?;
    DEMO.wait_ready("tru/billing")?;
    refused("Authentication failed", || before.connects())?;
    wait::until("the new password to work", || before.with("sasl.password", GIVEN_PASSWORD).connects())?;

    let address = DEMO.secret("billing-tailrace", "bootstrap.servers")?;
    let config = "--command-config /billing-tailrace/client.properties";
    start_pod("mounted", &format!("topics list -b {address} {config}"), &["billing-tailrace"])?;
    let (status, printed) = outcome("mounted")?;
    assert!(status == 0 && printed.contains(TOPIC), "{printed}");
    Ok(())
}

/// Waits until each broker's two certificates have a number of seconds left that passes.
fn wait_for_certificates(what: &str, passes: impl Fn(f64) -> bool) -> Result<()> {
    wait::within(2 * wait::DEADLINE, what, || {
        for id in 0..3 {
            let page = http::get(&format!("demo-{id}.{}.svc:9308", DEMO.0), "/metrics")?;
            let expiries = metrics::values(&page, "tailrace_certificate_expiry_timestamp_seconds", &[])?;
            let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64();
            ensure!(
                expiries.len() == 2 && expiries.iter().all(|at| passes(at - now)),
                "{expiries:?} at {now}"
            );
        }
        Ok(())
    })
}

fn renew(billing: &Kcat) -> Result<()> {
    let before = pod_uids()?;
    DEMO.edit(CLUSTER, json!({"security": {"certificateLifetime": "14s"}}))?;
    DEMO.wait_events("CertificateRenewed", 2)?;
    wait_for_certificates("short certificates", |left| (0.0..=14.0).contains(&left))?;
    wait::until("a client to accept them", || billing.connects())?;
    assert_eq!(pod_uids()?, before);

    let restarted = without_operator(|| {
        wait_for_certificates("them to expire", |left| left < -1.0)?;
        refused("certificate verify failed", || billing.connects())?;
        // Its successor cannot reach the others, so the cure cannot wait for a whole cluster.
        DEMO.run("delete pod/demo-2 --timeout=60s")?;
        DEMO.edit(CLUSTER, json!({"security": {"certificateLifetime": null}}))?;
        wait::until("a new pod", || pod_uids().ok().filter(|all| all.len() == 3).context("there is none"))
    })?;
    wait_for_certificates("new certificates", |left| left > 86_400.0)?;
    DEMO.wait_ready(CLUSTER)?;
    billing.run(&format!("-P -t {INVOICES}"), "healed")?;
    assert_eq!(pod_uids()?, restarted);
    let pods = DEMO.get("pods -l tailrace.dev/cluster=demo")?;
    assert!(items(&pods["items"]).all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0));
    Ok(())
}

fn turn_off(client: &Client) -> Result<()> {
    DEMO.wait_reason(CLUSTER, "Secured", "LoginRequired", "over TLS")?;
    let off = json!({"security": {"tls": null, "authentication": null}, "external": null});
    validation::assert_refused(DEMO.edit(CLUSTER, off.clone()), "turns authentication off");
    DEMO.edit(CLUSTER, json!({"security": {"insecure": true}}))?;
    DEMO.edit(CLUSTER, off)?;
    DEMO.wait_ready(CLUSTER)?;
    DEMO.wait_reason(CLUSTER, "Secured", "OpenToNamespaces", OTHER.0)?;
    wait::until("the plain port to serve", || client.connect()?.metadata(&[])).map(drop)
}

pub(super) fn keeps_quiet_about(passwords: &[String]) -> Result<()> {
    let said = [
        OPERATOR.run("logs -l app.kubernetes.io/name=tailrace-operator --tail=-1")?,
        DEMO.run("logs -l tailrace.dev/cluster=demo --tail=-1")?,
        DEMO.run("get tailrace,events,configmaps,pods -o yaml")?,
        OTHER.run("get tailrace,events -o yaml")?,
    ];
    for secret in passwords.iter().map(String::as_str).chain(["PRIVATE KEY"]) {
        assert!(said.iter().all(|text| !text.is_empty() && !text.contains(secret)), "{secret} is shown");
    }
    Ok(())
}

//! Ten teams share a cluster, within their names and limits, and come back from its volumes and Git.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::api::Api;
use tailrace_tests::*;

use super::kcat::Kcat;
use super::*;

const TEAMS: usize = 10;
const RATE: usize = 100_000;

fn team(number: usize) -> Namespace {
    Namespace(format!("tailrace-e2e-team-{number}").leak())
}

/// The first team also has a second prefix, and a topic from before prefixes that lies under the second's.
fn cluster() -> Value {
    let limits =
        json!({"maxPartitions": 8, "minReplicas": 3, "maxRetention": "1d", "produceBytesPerSecond": RATE});
    let entry = |number| json!({"name": team(number).0, "prefix": format!("t{number}."), "limits": limits});
    let mut allowed: Vec<_> = (0..TEAMS).map(entry).collect();
    (allowed[0]["prefixes"], allowed[0]["names"]) = (json!(["web-"]), json!(["t1.legacy"]));
    allowed.push(json!({"name": OTHER.0, "unrestricted": true}));
    json!({"security": {"tls": {}, "authentication": {}}, "console": {}, "allowedNamespaces": allowed})
}

fn in_cluster(mut spec: Value) -> Value {
    spec["cluster"] = format!("{}/demo", DEMO.0).into();
    spec
}

fn user(prefix: &str) -> Value {
    in_cluster(
        json!({"access": [{"topicPrefix": prefix, "allow": ["All"]}, {"groupPrefix": prefix, "allow": ["Read"]}]}),
    )
}

/// What the teams have in Git, applied as someone who may edit their namespaces.
fn apply_manifests() -> Result<()> {
    for number in 0..TEAMS {
        let (namespace, prefix) = (team(number), format!("t{number}."));
        let items = [
            resource("Topic", &format!("{prefix}orders"), in_cluster(json!({"partitions": 2}))),
            resource("User", &format!("{prefix}app"), user(&prefix)),
            resource("ConsumerGroup", &format!("{prefix}billing"), in_cluster(json!({}))),
        ];
        namespace.pipe(
            "apply --as=developer -f -",
            &json!({"apiVersion": "v1", "kind": "List", "items": items}),
        )?;
    }
    OTHER.apply("ConsumerGroup", "audit", in_cluster(json!({})))?;
    OTHER.apply("User", "auditor", user("t0."))?;
    (0..TEAMS)
        .map(team)
        .chain([OTHER])
        .try_for_each(|it| it.run("wait tailrace --all --for=condition=Ready --timeout=120s").map(drop))
}

fn login(number: usize) -> Result<Kcat> {
    let kcat = Kcat::from_secret(team(number), &format!("t{number}.app-tailrace"))?;
    wait::until("the login to work", || kcat.connects()).map(|()| kcat)
}

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn ten_teams_share_a_cluster_and_are_restored_from_volumes_and_git() -> Result<()> {
    println!();
    let names = (0..TEAMS).map(|number| team(number).0).collect::<Vec<_>>().join(" ");
    DEMO.run(&format!("delete namespace --ignore-not-found {names}"))?;
    step("Kubernetes' usual roles cover the resources, but not their status", roles)?;
    DEMO.apply("Cluster", "demo", cluster())?;
    step("each team gets a topic, a user and a group", apply_manifests)?;
    step("none reaches another's names", names_are_kept_apart)?;
    step("a forwarded port shows a team its own, marked as managed", console)?;
    step("a schedule topic's target is one of its team's names", targets_are_kept_apart)?;
    step("a topic that is handed over closes its old owner's view and schedule topic", hand_over)?;
    step("limits hold for resources and for Kafka's tools", limits)?;
    step("a team's users share its rate", share_the_rate)?;
    step("series name their owners", owners_in_metrics)?;
    step("an existing password is replaced only on request", existing_password)?;
    step("volumes and Git are a whole restore", restore)?;
    DEMO.run(&format!("delete namespace --timeout=120s {names}")).map(drop)
}

fn roles() -> Result<()> {
    for namespace in (0..TEAMS).map(team) {
        DEMO.run(&format!("create namespace {}", namespace.0))?;
        namespace.run("create rolebinding developer --clusterrole=edit --user=developer")?;
    }
    team(0).run("create rolebinding viewer --clusterrole=view --user=viewer")?;
    team(0).run("create rolebinding owner --clusterrole=admin --user=owner")?;
    let may = |what: &str| team(0).run(&format!("auth can-i {what}"));
    for allowed in ["list trt --as=viewer", "create tru --as=developer", "delete trg --as=owner"] {
        wait::until(allowed, || may(allowed))?;
    }
    ensure!(
        may("create trt --as=viewer").is_err() && may("patch trt --subresource=status --as=owner").is_err()
    );
    Ok(())
}

fn names_are_kept_apart() -> Result<()> {
    DEMO.wait_reason(CLUSTER, "Confined", "Unrestricted", OTHER.0)?;
    for name in ["web-clicks", "t1.legacy"] {
        team(0).apply("Topic", name, in_cluster(json!({})))?;
        team(0).wait_ready(&format!("trt/{name}"))?;
    }
    let second = login(1)?;
    second.run("-P -t t1.orders", "own")?;
    for foreign in ["t0.orders", "t1.legacy"] {
        refused("Topic authorization failed", || second.run(&format!("-P -t {foreign}"), "forged"))?;
    }
    team(1).edit("trt/t1.orders", json!({"backpressure": {"group": "t0.billing"}}))?;
    team(1).wait_reason("trt/t1.orders", "Ready", "NotAllowed", "backpressure group t0.billing")?;
    team(1).edit("trt/t1.orders", json!({"backpressure": null}))
}

fn console() -> Result<()> {
    assert_eq!(DEMO.get(CLUSTER)?["status"]["consoleUrl"], "https://demo.tailrace-e2e.svc:9380");
    let (ports, mut kubectl) = (Ports::reserve()?, Command::new("kubectl"));
    let forwarded = ports.api.replace("127.0.0.1", "localhost");
    kubectl.args([
        "--namespace",
        DEMO.0,
        "port-forward",
        "service/demo",
        &(forwarded.replace("localhost:", "") + ":9380"),
    ]);
    let _forward = Process::spawn(&mut kubectl, &log_dir()?.join("port-forward.log"))?;
    let secret = |file| team(1).secret("t1.app-tailrace", file);
    for address in [&*forwarded, "demo.tailrace-e2e.svc:9380"] {
        let api = Api::at(address)
            .over(Some(trusting(&secret("ca.crt")?, None)?))
            .logged_in("t1.app", &secret("password")?);
        let topics = wait::until("the console's port", || api.all("topics?search=orders"))?;
        let owner = json!({"kind": "Topic", "namespace": team(1).0, "name": "t1.orders"});
        assert_eq!(columns(&topics, &["name", "managed_by"]), json!([["t1.orders", owner]]));
        assert_eq!(api.all("topics/t1.orders/records")?[0]["value"], "own");
        api.refuses("DELETE topics/t1.orders", Value::Null, 409, "change that instead")?;
        api.refuses("GET topics/t0.orders/records", Value::Null, 403, "not authorized")?;
    }
    Ok(())
}

fn targets_are_kept_apart() -> Result<()> {
    let by_config = json!({"config": {"tailrace.schedule.target": "t0.orders"}});
    for spec in [by_config, json!({"schedule": {"target": "t0.orders"}})] {
        team(4).apply("Topic", "t4.timeouts", in_cluster(spec))?;
        let status =
            team(4).wait_reason("trt/t4.timeouts", "Ready", "NotAllowed", "schedule target t0.orders")?;
        ensure!(status["topicId"].is_null(), "it was created: {status}");
    }
    refused("Write on its target", || {
        command_as(4, "topics create t4.by-hand --config tailrace.schedule.target=t0.orders")
    })?;
    // The delay keeps its records out of the target for the rest of the test.
    let retarget =
        |target| team(4).edit("trt/t4.timeouts", json!({"schedule": {"target": target, "delay": "1d"}}));
    retarget("t4.orders")?;
    team(4).wait_ready("trt/t4.timeouts")?;
    retarget("t0.orders")?;
    let status =
        team(4).wait_reason("trt/t4.timeouts", "Ready", "NotAllowed", "schedule target t0.orders")?;
    assert_eq!(status["scheduleTarget"], "t4.orders");
    retarget("t4.orders")?;
    team(4).wait_ready("trt/t4.timeouts")?;
    login(4)?.run("-P -t t4.timeouts", "own").map(drop)
}

fn hand_over() -> Result<()> {
    team(4).apply(
        "Topic",
        "t4.all",
        in_cluster(json!({"view": {"source": "t4.orders", "filter": "timestamp > 0"}})),
    )?;
    team(4).wait_ready("trt/t4.all")?;
    let former = login(4)?;
    former.run("-P -t t4.orders", "own")?;
    assert_eq!(former.run("-C -e -t t4.all", "")?, "own\n");
    let mut spec = cluster();
    spec["allowedNamespaces"][5]["names"] = json!(["t4.orders"]);
    DEMO.apply("Cluster", "demo", spec)?;
    refused("Topic authorization failed", || former.run("-C -e -t t4.all", ""))?;
    refused("Topic authorization failed", || former.run("-P -t t4.timeouts", "forged"))?;
    team(4).wait_reason("trt/t4.timeouts", "Ready", "NotAllowed", "schedule target t4.orders")?;
    DEMO.apply("Cluster", "demo", cluster())?;
    wait::until("the schedule topic to open again", || former.run("-P -t t4.timeouts", "own")).map(drop)
}

/// Runs a command in a broker's pod, with the login of a team's user.
fn command_as(number: usize, arguments: &str) -> Result<String> {
    let properties = team(number).secret(&format!("t{number}.app-tailrace"), "client.properties")?;
    DEMO.pipe_text(
        &format!("exec -i demo-0 -- tailrace {arguments} --command-config /dev/stdin"),
        &properties,
    )
}

fn limits() -> Result<()> {
    for (spec, options, cause) in [
        (json!({"replicas": 1}), "--replicas 1", "minReplicas"),
        (json!({"partitions": 7}), "--partitions 7", "maxPartitions"),
        (json!({"config": {"retention.ms": -1}}), "--config retention.ms=-1", "maxRetention"),
    ] {
        team(2).apply("Topic", "t2.greedy", in_cluster(spec))?;
        team(2).wait_reason("trt/t2.greedy", "Ready", "OverLimit", cause)?;
        refused(cause, || command_as(2, &format!("topics create t2.by-hand {options}")))?;
    }
    team(2).apply("Topic", "t2.greedy", in_cluster(json!({"replicas": 4})))?;
    team(2).wait_reason("trt/t2.greedy", "Ready", "OverLimit", "maxReplicas")?;
    team(2).run("delete trt/t2.greedy")?;
    refused("Describe on it", || {
        command_as(2, "topics create t2.spy --config tailrace.backpressure.group=t0.billing")
    })?;
    command_as(2, "topics create t2.by-hand --partitions 6")?;
    team(2).edit("tru/t2.app", json!({"quotas": {"produceBytesPerSecond": "1Gi"}}))?;
    team(2).wait_reason("tru/t2.app", "Ready", "OverLimit", &RATE.to_string())?;
    team(2).edit("tru/t2.app", json!({"quotas": null}))
}

/// Seconds for which the brokers have held producers back.
fn throttled() -> Result<f64> {
    let of = |id| {
        let page = http::get(&format!("demo-{id}.{}.svc:9308", DEMO.0), "/metrics")?;
        anyhow::Ok(
            metrics::values(&page, "tailrace_throttled_seconds_total", &[("cause", "produce_quota")])?
                .iter()
                .sum::<f64>(),
        )
    };
    (0..3).map(of).sum()
}

/// Each user stays within its own quota, so only their sum can slow them.
fn share_the_rate() -> Result<()> {
    let names = ["t3.a", "t3.b", "t3.c"];
    names.iter().try_for_each(|name| team(3).apply("User", name, user("t3.")))?;
    team(3).run("wait tru --all --for=condition=Ready --timeout=60s")?;
    let users = names.map(|name| Kcat::from_secret(team(3), &format!("{name}-tailrace")));
    let (users, record) = (users.into_iter().collect::<Result<Vec<_>>>()?, "x".repeat(RATE * 9 / 10));
    users.iter().try_for_each(|user| wait::until("the login to work", || user.connects()))?;
    assert_eq!(throttled()?, 0.0);
    std::thread::scope(|scope| {
        let writes: Vec<_> =
            users.iter().map(|user| scope.spawn(|| user.run("-P -t t3.orders -p 0", &record))).collect();
        writes.into_iter().try_for_each(|write| write.join().expect("a write panicked").map(drop))
    })?;
    ensure!(throttled()? > 0.0, "nobody was slowed");
    Ok(())
}

fn owners_in_metrics() -> Result<()> {
    let (first, auditor) = (login(0)?, Kcat::from_secret(OTHER, "auditor-tailrace")?);
    first.run("-P -t t0.orders -p 0", "a\nb\nc\n")?;
    first.run("-G t0.undeclared -o beginning -c 1 t0.orders", "")?;
    DEMO.run("exec demo-0 -- tailrace groups rewind audit --topic t0.orders --to-earliest")?;
    auditor.connects()?;
    wait::until("the series", || {
        let page = http::get(&format!("demo.{}.svc:9308", DEMO.0), "/metrics/cluster")?;
        let of = |name, label, owner: Namespace| {
            metrics::values(&page, name, &[label, ("owner_namespace", owner.0)])
        };
        ensure!(of("kafka_consumergroup_lag_sum", ("consumergroup", "t0.undeclared"), team(0))?.len() == 1);
        ensure!(of("kafka_consumergroup_lag_sum", ("consumergroup", "audit"), OTHER)? == [3.0]);
        ensure!(of("tailrace_consumergroup_absent", ("consumergroup", "audit"), OTHER)? == [0.0]);
        ensure!(of("tailrace_consumergroup_absent", ("consumergroup", "t9.billing"), team(9))? == [1.0]);
        ensure!(of("tailrace_topic_size_bytes", ("topic", "t3.orders"), team(3))? > vec![2.0 * RATE as f64]);
        ensure!(of("tailrace_timers_pending", ("topic", "t4.timeouts"), team(4))? >= vec![2.0]);
        ensure!(of("tailrace_namespace_partitions", ("owner_namespace", team(2).0), team(2))? == [8.0]);
        Ok(())
    })
}

fn existing_password() -> Result<()> {
    DEMO.pipe_text("exec -i demo-0 -- tailrace users set by-hand --password-file -", "an old secret")?;
    ensure!(DEMO.run("exec demo-1 -- tailrace users list")?.contains("by-hand"));
    let old = login(0)?.with("sasl.username", "by-hand").with("sasl.password", "an old secret");
    DEMO.apply("User", "by-hand", json!({"cluster": "demo"}))?;
    DEMO.wait_reason("tru/by-hand", "Ready", "Conflict", "replacePassword")?;
    wait::until("the old password to work", || old.connects())?;
    DEMO.edit("tru/by-hand", json!({"replacePassword": true}))?;
    DEMO.wait_ready("tru/by-hand")?;
    refused("Authentication failed", || old.connects())
}

fn restore() -> Result<()> {
    // It is not in Git.
    let password = team(3).secret("t3.a-tailrace", "password")?;
    delete_cluster()?;
    for namespace in (0..TEAMS).map(team).chain([DEMO, OTHER]) {
        namespace.run("delete tailrace,secrets,configmaps --all --wait=false")?;
    }
    DEMO.apply("Cluster", "demo", cluster())?;
    apply_manifests()?;
    DEMO.wait_ready(CLUSTER)?;
    let first = login(0)?;
    assert_eq!(first.run("-C -e -t t0.orders -p 0", "")?, "a\nb\nc\n");
    login(TEAMS - 1)?.run(&format!("-P -t t{}.orders", TEAMS - 1), "again")?;
    assert_eq!(OTHER.get("trg/audit")?["status"]["groupId"].as_str().context("it has no group")?, "audit");
    refused("Authentication failed", || {
        first.with("sasl.username", "t3.a").with("sasl.password", &password).connects()
    })
}

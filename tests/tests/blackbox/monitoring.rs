//! The shipped alerts, dashboards and KEDA example, with Prometheus's own programs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_rig::rocketmq::proto::Message;
use tailrace_rig::rocketmq::{Caller, MessageExt, run};
use tailrace_tests::*;

use crate::backups::{Bucket, tiered};
use crate::clients::printed;
use crate::prometheus::{Prometheus, shipped};

fn files(folder: &str, ending: &str) -> Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(workspace().join(folder))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.to_string_lossy().ends_with(ending));
    ensure!(!paths.is_empty(), "{folder} has no {ending}");
    Ok(paths)
}

fn dashboards() -> Result<Vec<PathBuf>> {
    files("charts/tailrace/dashboards", ".json")
}

fn rules(file: &str) -> Result<Vec<Value>> {
    let groups: Value = serde_saphyr::from_str(&shipped(file)?)?;
    Ok(items(&groups["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect())
}

#[test]
#[ignore = "needs promtool; run `cargo xtask clients`"]
fn every_alert_is_tested_and_has_a_runbook() -> Result<()> {
    let tests = files("tests/monitoring", ".test.yaml")?;
    printed(Command::new("promtool").args(["test", "rules"]).args(&tests))?;
    let tests = tests.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    let runbooks = fs::read_to_string(workspace().join("docs/runbooks.md"))?;
    for rule in [rules("rules.yaml")?, rules("operator-rules.yaml")?].concat() {
        let Some(name) = rule["alert"].as_str() else { continue };
        assert!(tests.contains(&format!("{name:?}")), "{name} never fires in a test");
        assert!(runbooks.contains(&format!("\n### {name}\n")), "{name} has no runbook");
    }
    let in_chart = fs::read_to_string(workspace().join("charts/tailrace/runbooks.md"))?;
    assert!(in_chart == runbooks, "the chart's runbooks are stale; run `cargo xtask crds`");
    assert!(!runbooks.contains("{{"), "Prometheus would take that for a template");
    Ok(())
}

#[test]
#[ignore = "needs Go; run `cargo xtask clients`"]
fn the_dashboards_fit_grafanas_schema() -> Result<()> {
    let check = |paths: &[PathBuf]| {
        printed(
            Command::new("go")
                .args(["run", "."])
                .args(paths)
                .current_dir(workspace().join("tests/monitoring/schema")),
        )
    };
    check(&dashboards()?)?;
    let broken = log_dir()?.join("broken.json");
    for field in ["gridPos", "legendFormat", "displayMode"] {
        fs::write(&broken, fs::read_to_string(&dashboards()?[0])?.replace(field, "misspelled"))?;
        assert!(check(std::slice::from_ref(&broken)).is_err(), "a wrong name for {field} passes");
    }
    Ok(())
}

/// With Grafana's variables as they are when a dashboard opens.
fn queries() -> Result<Vec<String>> {
    let keda: Value = serde_saphyr::from_str(&fs::read_to_string(workspace().join("examples/keda.yaml"))?)?;
    let mut queries =
        vec![keda["spec"]["triggers"][0]["metadata"]["query"].as_str().context("no query")?.to_owned()];
    for path in dashboards()? {
        let dashboard: Value = serde_json::from_slice(&fs::read(path)?)?;
        for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
            queries.push(target["expr"].as_str().context("a target has no query")?.into());
        }
        let pickers = items(&dashboard["templating"]["list"]).filter_map(|it| {
            it["query"].as_str()?.strip_prefix("label_values(")?.strip_suffix(')')?.rsplit_once(", ")
        });
        queries.extend(
            pickers.map(|(series, label)| {
                format!("count by ({label}) ({series}) unless on ({label}) vector(0)")
            }),
        );
    }
    let values = [
        ("$namespace", "default"),
        ("$cluster", "demo"),
        ("$group", ".*"),
        ("$topic", ".*"),
        ("$__rate_interval", "12s"),
    ];
    Ok(queries
        .into_iter()
        .map(|query| values.iter().fold(query, |query, (name, value)| query.replace(name, value)))
        .collect())
}

#[test]
#[ignore = "needs Prometheus; run `cargo xtask clients`"]
fn every_panel_shows_something_of_a_busy_cluster() -> Result<()> {
    // Only a broker with a certificate tells when it expires.
    let mut cluster = Secured::plan(3, &[])?;
    cluster.use_rocketmq();
    cluster.use_api();
    let bucket = Bucket::new()?;
    cluster.add_flags(&[bucket.setting(), "--set=tailrace.backup.interval.ms=500".into()]);
    cluster.start()?;
    let client = cluster.client();
    let job = |name, path, brokers: &[Broker]| {
        let targets: Vec<_> = brokers.iter().map(|broker| &broker.ports.http).collect();
        json!({"job_name": name, "metrics_path": path, "static_configs": [{"targets": targets, "labels": {"namespace": "default", "cluster": "demo"}}]})
    };
    let jobs = [
        job("tailrace-broker", "/metrics", cluster.brokers()),
        job("tailrace-cluster", "/metrics/cluster", &cluster.brokers()[..1]),
    ];
    let prometheus = Prometheus::start(json!({"scrape_configs": jobs}))?;
    client.create(
        NewTopic::new("orders", 3)
            .config("tailrace.backpressure.group", "billing")
            .config("flush.messages", "1"),
    )?;
    client.alter(32, "billing", "tailrace.backlog.max.age.ms", Some("60000"))?;
    let writer = Writer::new(&client.bootstrap(), "orders", &[])?;
    writer.write(50_000)?;
    let member = Member::join(&client.bootstrap(), "billing", "orders", &[])?;
    Group::find(&client, "abandoned", "orders")?.commit(&Membership::outsider(), 0, 0)?;
    let _workers = Workers::start(&client, "jobs")?;
    client.create(tiered(NewTopic::new("archive", 1)))?;
    client.create(NewTopic::new("due", 1))?;
    client.create(NewTopic::new("timeouts", 1).config("tailrace.schedule.target", "due"))?;
    let producer = Caller::new(&cluster[0].ports.rocketmq);
    wait::until("a half message", || run(producer.send(Message::new("due", "half", "half").half())))?;
    let mut blank = queries()?;
    wait::until("every query to have an answer", || {
        writer.write(20)?;
        client.append("timeouts", 0, Batch::of(["now"]))?;
        client.append("archive", 0, Batch::of(["old"]))?;
        client.values("archive", 0)?;
        ensure!(run(producer.route("missing")).is_err());
        poll_until(&[&member], &mut Vec::new(), 100)?;
        member.commit()?;
        blank.retain(|query| {
            !prometheus.query(query).is_ok_and(|series| series.iter().any(|(_, value)| value.is_finite()))
        });
        ensure!(blank.is_empty(), "these have none: {blank:#?}");
        Ok(())
    })?;

    let catch_up = queries()?.into_iter().find(|query| query.contains("86400")).context("no such panel")?;
    wait::until("a group that falls behind to show, with its cause", || {
        let is_abandoned =
            |(labels, value): &(Value, f64)| labels["consumergroup"] == "abandoned" && *value == 86_400.0;
        ensure!(prometheus.query(&catch_up)?.iter().any(is_abandoned));
        let causes = prometheus.query(r#"tailrace_consumergroup_lag_cause{consumergroup="abandoned"}"#)?;
        ensure!(causes.len() == 1 && causes[0].0["cause"] == "no-members", "{causes:?}");
        Ok(())
    })?;

    // The rules' own tests make their series up, so they cannot tell a name that no broker has.
    let expressions =
        rules("rules.yaml")?.iter().filter_map(|rule| rule["expr"].as_str()).collect::<Vec<_>>().join(" ");
    let names: BTreeSet<_> = expressions
        .split(|it: char| !it.is_alphanumeric() && !"_:".contains(it))
        .filter(|word| word.starts_with("tailrace_") || word.starts_with("kafka_"))
        .collect();
    let pages = [cluster[0].get("/metrics")?, cluster[0].get("/metrics/cluster")?];
    // The cluster test of tenants sees the second, which takes a ConsumerGroup.
    let rare = ["tailrace_partition_possible_loss_epoch", "tailrace_consumergroup_absent"];
    for name in names.into_iter().filter(|name| !rare.contains(name)) {
        assert!(!prometheus.query(name)?.is_empty(), "an alert uses {name}");
    }
    for page in pages {
        let path = log_dir()?.join("page.txt");
        fs::write(&path, page)?;
        printed(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(path)?))?;
    }
    Ok(())
}

//! The chart's resources for the Prometheus Operator, against its real CRDs and a real Prometheus.
//!
//! That operator does not run here. [`job`] writes the scrape configuration that it would.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::wait;

use super::*;

pub fn scrape() -> Result<()> {
    let folder = std::env::var("PROMETHEUS_OPERATOR_CRDS").context("use `cargo xtask e2e`")?;
    let files = ["podmonitors", "servicemonitors", "prometheusrules"]
        .map(|kind| format!("-f {folder}/monitoring.coreos.com_{kind}.yaml"))
        .join(" ");
    DEMO.run(&format!("apply --server-side {files}"))?;
    let scraped =
        DEMO.run(&format!("wait --for=condition=Established {files}")).and_then(|_| install_and_scrape());
    // Helm cannot upgrade a release that holds a kind which no longer exists.
    OPERATOR.helm("upgrade tailrace charts/tailrace --reuse-values --set monitoring.enabled=false")?;
    DEMO.run(&format!("delete {files}"))?;
    OPERATOR.helm("upgrade tailrace charts/tailrace --reuse-values --set monitoring.enabled=true")?;
    scraped
}

pub fn keda_takes_the_example() -> Result<()> {
    let crd = format!(
        "-f {}/keda.sh_scaledobjects.yaml",
        std::env::var("KEDA_CRDS").context("use `cargo xtask e2e`")?
    );
    DEMO.run(&format!("apply --server-side {crd}"))?;
    DEMO.run(&format!("wait --for=condition=Established {crd}"))?;
    let example = std::fs::read_to_string(tailrace_tests::workspace().join("examples/keda.yaml"))?;
    let check = |yaml: &str| DEMO.pipe_text("create --dry-run=server --validate=strict -f -", yaml);
    let taken = wait::until("the example to be taken", || check(&example));
    let misspelt = check(&example.replace("metricType", "metricsType"));
    DEMO.run(&format!("delete {crd}")).and(taken)?;
    validation::assert_refused(misspelt, "metricsType");
    Ok(())
}

fn install_and_scrape() -> Result<()> {
    OPERATOR.helm("upgrade tailrace charts/tailrace --reuse-values --set monitoring.rules.disabled={TailraceNeverCommitted}")?;
    // Helm only warns of a field that the schema lacks.
    for document in serde_saphyr::from_multiple::<Value>(&OPERATOR.helm("get manifest tailrace")?)? {
        OPERATOR.pipe("apply --dry-run=server --validate=strict -f -", &document)?;
    }
    let picked = |kinds: &str| OPERATOR.get(&format!("{kinds} -l release=kube-prometheus-stack"));
    let rules = picked("prometheusrules")?["items"][0]["spec"].to_string();
    ensure!(
        rules.contains("TailraceBacklogTooOld")
            && rules.contains("TailraceOperatorDown")
            && !rules.contains("TailraceNeverCommitted")
    );
    // The text is there, and no link that leads nowhere.
    ensure!(rules.contains("Give a batch job a longer limit") && !rules.contains("runbook_url"));
    let linked = "--api-versions monitoring.coreos.com/v1/PodMonitor --set monitoring.rules.runbookUrl=https://docs.test/r";
    ensure!(
        OPERATOR
            .helm(&format!("template tailrace charts/tailrace {linked}"))?
            .contains("https://docs.test/r#tailracebrokerdown")
    );
    let dashboards = OPERATOR.get("configmaps -l grafana_dashboard=1")?;
    serde_json::from_str::<Value>(
        dashboards["items"][0]["data"]["tailrace-consumers.json"].as_str().context("no dashboard")?,
    )?;

    let jobs: Vec<_> = items(&picked("podmonitors,servicemonitors")?["items"]).map(job).collect();
    let prometheus = prometheus_with(json!({"scrape_configs": jobs}))?;
    wait::until("each target to be scraped", || {
        let targets = prometheus.targets()?;
        let count = |job| targets.iter().filter(|it| it["job"] == job).count();
        ensure!(
            ["tailrace-broker", "tailrace-cluster", "tailrace-operator"].map(count) == [3, 1, 2],
            "{targets:?}"
        );
        let lag = prometheus
            .query(&format!(r#"kafka_consumergroup_lag{{namespace="{}",cluster="demo",pod=""}}"#, DEMO.0))?;
        ensure!(lag.len() == 1 && lag[0].1 == 60.0, "{lag:?}");
        ensure!(
            prometheus.query(r#"tailrace_operator_resource_ready{kind="ConsumerGroup"} == 1"#)?.len() == 1
        );
        Ok(())
    })
}

fn job(monitor: &Value) -> Value {
    let spec = &monitor["spec"];
    let (role, owner, port, endpoint) = match monitor["kind"] == "PodMonitor" {
        true => ("pod", "pod", "pod_container_port_name", &spec["podMetricsEndpoints"][0]),
        false => ("endpoints", "service", "endpoint_port_name", &spec["endpoints"][0]),
    };
    let source = |name: &str| json!([format!("__meta_kubernetes_{}", name.replace(['.', '/', '-'], "_"))]);
    let keep =
        |name: &str, value: &Value| json!({"action": "keep", "source_labels": source(name), "regex": value});
    let selectors = spec["selector"]["matchLabels"].as_object().into_iter().flatten();
    let mut steps: Vec<_> =
        selectors.map(|(name, value)| keep(&format!("{owner}_label_{name}"), value)).collect();
    steps.push(keep(port, &endpoint["port"]));
    if spec["namespaceSelector"]["any"] != true {
        steps.push(keep("namespace", &monitor["metadata"]["namespace"]));
    }
    for (label, from) in [
        ("namespace", "namespace"),
        ("pod", "pod_name"),
        ("container", "pod_container_name"),
        ("service", "service_name"),
    ] {
        steps.push(json!({"source_labels": source(from), "target_label": label}));
    }
    let renamed = |step: &Value| {
        step.as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.replace("Label", "_label"), value.clone()))
            .collect::<Value>()
    };
    steps.extend(items(&endpoint["relabelings"]).map(renamed));
    json!({
        "job_name": monitor["metadata"]["name"],
        "metrics_path": endpoint["path"].as_str().unwrap_or("/metrics"),
        "kubernetes_sd_configs": [{"role": role}],
        "relabel_configs": steps,
    })
}

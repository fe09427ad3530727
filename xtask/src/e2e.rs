//! `cargo xtask e2e`: deploys Tailrace as a user would, then runs the `kubernetes` black-box tests.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::deploy::Kubernetes;
use crate::earlier::Earlier;
use crate::image::{self, Image};
use crate::shell::{Run, command, prefixed, require};
use crate::{Build, cargo, power, scratch};

/// The tests know these names too. All are made anew for each test, and deleted after a pass.
const NAMESPACE: &str = "tailrace-e2e";
const OTHER_NAMESPACE: &str = "tailrace-e2e-other";
const FAULTS_NAMESPACE: &str = "tailrace-e2e-faults";
const NAMESPACES: [&str; 3] = [NAMESPACE, OTHER_NAMESPACE, FAULTS_NAMESPACE];
const SHELL_IMAGE: &str = "docker.io/library/tailrace-e2e-shell:dev";
/// The same programs, to upgrade to.
const NEXT_IMAGE: &str = "docker.io/library/tailrace:e2e-next";
const EARLIER_IMAGE: &str = "docker.io/library/tailrace:e2e-earlier";

const ONLY_WHEN_NAMED: [&str; 3] = ["upgrade", "soak", "bench"];
const TESTS: [&str; 12] = [
    "install", "day_two", "topics", "backlog", "repairs", "security", "slips", "tenants", "rocketmq",
    "restore", "manual", "operator",
];
/// Go modules, which hold the CRDs too.
const PROMETHEUS_OPERATOR: &str = "github.com/prometheus-operator/prometheus-operator@v0.92.1";
const KEDA: &str = "github.com/kedacore/keda/v2@v2.20.2";
const READY_WITHIN: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Options {
    /// A command that loads the image archive given after it, such as "kind load image-archive"
    #[arg(long, value_name = "CMD")]
    load_image: String,
    /// A command that runs the program given after it where pods, Services, cluster DNS and the
    /// API server can be reached. Leave it out if they can be from here
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,
    /// A command that takes "off NODE" or "on NODE" and cuts or restores that node's power. Without
    /// it, day_two leaves that step out
    #[arg(long, value_name = "CMD")]
    power: Option<String>,
    /// The commit that "upgrade" starts from
    #[arg(long, value_name = "COMMIT", required_if_eq("tests", "upgrade"))]
    from: Option<String>,
    /// How long "soak" lasts at least
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// What to run. "bench" measures the operator, and "soak" needs OpenSSL's headers
    #[arg(value_name = "TEST", default_values = TESTS, value_parser = [&TESTS[..], &ONLY_WHEN_NAMED].concat())]
    tests: Vec<String>,
    #[command(flatten)]
    build: Build,
}

pub fn run(options: &Options) -> Result<()> {
    require(&["kubectl", "helm", "prometheus"])?;
    let kubernetes = Kubernetes { context: None };
    kubernetes.kubectl(&["get", "nodes", "-L", "topology.kubernetes.io/zone"]).run()?;
    let soaks = options.tests.iter().any(|name| name == "soak");
    let program = if soaks { cargo::blackbox_tests_with_tls() } else { cargo::blackbox_tests() }?;
    let earlier = options.from.as_deref().map(Earlier::build).transpose()?;
    let archive = scratch("e2e")?.join("image.tar");
    let tailrace = || image::tailrace(&options.build.profile);
    let shell = Image::of(SHELL_IMAGE, &["/bin/sh", "/usr/bin/du", "/bin/sleep"].map(PathBuf::from))?;
    let earlier_image = earlier.as_ref().map(|it| Image::of(EARLIER_IMAGE, &it.programs)).transpose()?;
    for image in [tailrace()?, tailrace()?.named(NEXT_IMAGE), shell].into_iter().chain(earlier_image) {
        image.write_archive(&archive)?;
        prefixed(&options.load_image).arg(&archive).run()?;
    }

    let (start, power) = (Instant::now(), options.power.clone().map(power::serve).transpose()?);
    let mut environment = vec![("SOAK_MINUTES", options.minutes.to_string().into())];
    environment.extend(power.map(|socket| ("E2E_POWER_SOCKET", socket.into())));
    environment.extend(earlier.map(|earlier| ("EARLIER_CHART", earlier.chart.into())));
    kubernetes.install_operator()?;
    for name in &options.tests {
        delete_namespaces(&kubernetes)?;
        test(&kubernetes, &program, name, options, &environment)
            .inspect_err(|_| kubernetes.dump(&NAMESPACES))?;
    }
    delete_namespaces(&kubernetes)?;
    println!("The cluster tests passed in {:.0?}.", start.elapsed());
    Ok(())
}

fn test(
    kubernetes: &Kubernetes,
    program: &Path,
    name: &str,
    options: &Options,
    environment: &[(&str, OsString)],
) -> Result<()> {
    for namespace in NAMESPACES {
        let level = if namespace == FAULTS_NAMESPACE { "privileged" } else { "restricted" };
        let label = format!("pod-security.kubernetes.io/enforce={level}");
        kubernetes.kubectl(&["create", "namespace", namespace]).run()?;
        kubernetes.kubectl(&["label", "namespace", namespace, &label]).run()?;
    }
    if name == "install" {
        let took = kubernetes.apply_example(NAMESPACE, "examples/cluster.yaml")?;
        println!("The Cluster and the Topic were Ready in {took:.1?}.");
        ensure!(took <= READY_WITHIN, "they must be Ready within {READY_WITHIN:?}");
    }
    let mut test = prefixed(options.exec.as_deref().unwrap_or_default());
    test.arg(program).args(["--ignored", "--nocapture", &format!("kubernetes::{name}::")]);
    if ["security", "tenants", "restore", "manual"].contains(&name) {
        require(&["kcat"])?;
    }
    if name == "rocketmq" {
        // The test builds the Java driver, and may run where Maven can fetch nothing.
        require(&["java", "mvn"])?;
        command("mvn", &["--quiet", "--batch-mode", "--file", "tests/jvm/rocketmq/pom.xml"])
            .args(["checkstyle:check", "compile", "dependency:build-classpath"])
            .run()?;
    }
    if name == "backlog" {
        require(&["go"])?;
        test.env(
            "PROMETHEUS_OPERATOR_CRDS",
            go_module(PROMETHEUS_OPERATOR)?.join("example/prometheus-operator-crd"),
        );
        test.env("KEDA_CRDS", go_module(KEDA)?.join("config/crd/bases"));
    }
    test.envs(environment.iter().cloned()).run()
}

fn go_module(name: &str) -> Result<PathBuf> {
    let module: serde_json::Value =
        serde_json::from_str(&command("go", &["mod", "download", "-json", name]).read()?)?;
    Ok(module["Dir"].as_str().context("go names no folder for the module")?.into())
}

fn delete_namespaces(kubernetes: &Kubernetes) -> Result<()> {
    kubernetes
        .kubectl(&["delete", "namespace", "--ignore-not-found", "--timeout=180s"])
        .args(NAMESPACES)
        .run()
}

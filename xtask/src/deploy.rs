//! The steps from a loaded image to a ready topic, which `kind` and `e2e` share: [`Kubernetes`].

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::chart;
use crate::shell::{Run, command};

pub const OPERATOR_NAMESPACE: &str = "tailrace-system";

pub struct Kubernetes {
    /// `None` for the current one.
    pub context: Option<&'static str>,
}

impl Kubernetes {
    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut kubectl = command("kubectl", arguments);
        kubectl.args(self.context.map(|context| format!("--context={context}")));
        kubectl
    }

    fn helm(&self, arguments: &[&str]) -> Command {
        let mut helm = command("helm", arguments);
        helm.args(["-n", OPERATOR_NAMESPACE])
            .args(self.context.map(|context| format!("--kube-context={context}")));
        helm
    }

    /// Installs the packaged chart with its defaults, or brings an earlier release up to date.
    pub fn install_operator(&self) -> Result<()> {
        let outside_the_checkout = tempfile::tempdir()?;
        let chart = chart::package(outside_the_checkout.path(), None, None)?;
        if self.helm(&["status", "tailrace"]).succeeds() {
            self.helm(&["upgrade", "tailrace", "--reset-values"]).arg(chart).run()?;
            // Helm cannot tell that the tag now names another image.
            self.kubectl(&["rollout", "restart", "deployment", "-n", OPERATOR_NAMESPACE]).run()?;
        } else {
            self.helm(&["install", "tailrace", "--create-namespace"]).arg(chart).run()?;
        }
        self.kubectl(&["rollout", "status", "deployment", "-n", OPERATOR_NAMESPACE, "--timeout=120s"]).run()
    }

    /// Applies a Cluster and the example Topic. Returns how long both took to become ready.
    pub fn apply_example(&self, namespace: &str, cluster: &str) -> Result<Duration> {
        let files = ["-n", namespace, "-f", cluster, "-f", "examples/topic.yaml"];
        let start = Instant::now();
        self.kubectl(&["apply"]).args(files).run()?;
        self.kubectl(&["wait", "--for=condition=Ready", "--timeout=180s"]).args(files).run()?;
        let took = start.elapsed();
        self.kubectl(&["get", "tailrace", "-n", namespace]).run()?;
        Ok(took)
    }

    /// Shows what is needed to understand a failure, as far as the cluster still answers.
    pub fn dump(&self, namespaces: &[&str]) {
        let show = |arguments: &[&str], namespace| {
            if let Err(error) = self.kubectl(arguments).args(["-n", namespace, "--request-timeout=20s"]).run()
            {
                eprintln!("{error:#}");
            }
        };
        for &namespace in namespaces.iter().chain(&[OPERATOR_NAMESPACE]) {
            show(&["get", "tailrace", "-o", "yaml", "--ignore-not-found"], namespace);
            show(&["get", "pods,services,persistentvolumeclaims", "-o", "wide"], namespace);
            show(&["events"], namespace);
            let listing = ["get", "pods", "-n", namespace, "-o", "name", "--request-timeout=20s"];
            for pod in self.kubectl(&listing).read().unwrap_or_default().lines() {
                if self.kubectl(&["logs", pod, "-n", namespace, "--previous"]).succeeds() {
                    show(&["logs", pod, "--tail=60", "--previous"], namespace);
                }
                show(&["logs", pod, "--tail=100"], namespace);
            }
        }
    }
}

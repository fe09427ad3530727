//! `cargo xtask kind`: Tailrace on a laptop's Kubernetes, ready to use.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::deploy::Kubernetes;
use crate::engine::{Engine, PROVIDER};
use crate::scratch;
use crate::shell::{Run, require};

const CLUSTER: &str = "tailrace";
const CONTEXT: &str = "kind-tailrace";
/// How many brokers kind.yaml maps a port for.
const BROKERS: u16 = 9;
/// What kind's known issues advise for a cluster of several nodes.
const INOTIFY_LIMITS: [(&str, u64); 2] = [("max_user_watches", 524_288), ("max_user_instances", 512)];

pub fn up() -> Result<()> {
    require(&["kind", "kubectl", "helm"])?;
    let engine = Engine::find()?;
    check_cgroups(engine)?;
    // Before 0.33, kind's `get clusters` fails on Podman 6. Nothing else of it reads labels that way.
    let exists = !kind(engine, &["get", "nodes"]).read()?.trim().is_empty();
    // Only a warning: lower limits are often enough, and an engine in a virtual machine has its own.
    let advice = inotify_advice(|name| fs::read_to_string(format!("/proc/sys/fs/inotify/{name}")).ok());
    let warn = || advice.iter().for_each(|advice| eprintln!("{advice}"));
    warn();

    // The compiler needs the memory that the nodes would take.
    let folder = tempfile::tempdir_in(scratch("kind")?)?;
    let archive = folder.path().join("image.tar");
    engine.build_archive(None, "release", &archive)?;

    let delete = format!("{PROVIDER}={} kind delete cluster --name {CLUSTER}", engine.name());
    if exists {
        kind(engine, &["export", "kubeconfig"]).run()
    } else {
        kind(engine, &["create", "cluster", "--config", "xtask/kind.yaml", "--wait", "120s"]).run()
    }
    .and_then(|()| kind(engine, &["load", "image-archive"]).arg(&archive).run())
    .with_context(|| format!("the nodes are not ready for the image; to start afresh: {delete}"))
    .and_then(|()| deploy())
    .inspect_err(|_| warn())?;
    println!(
        "
Tailrace is ready at 127.0.0.1:30092, with the topic `orders`.

  echo hello | kcat -b 127.0.0.1:30092 -P -t orders
  kcat -b 127.0.0.1:30092 -C -t orders -e
  kubectl --context {CONTEXT} get tailrace

Clients on this machine can reach up to {BROKERS} brokers.
Brokers that were already running keep their old image until their pods are deleted.
To remove everything: {delete}"
    );
    Ok(())
}

fn kind(engine: Engine, arguments: &[&str]) -> Command {
    let mut kind = engine.client("kind", arguments);
    kind.args(["--name", CLUSTER]);
    kind
}

fn deploy() -> Result<()> {
    let kubernetes = Kubernetes { context: Some(CONTEXT) };
    (kubernetes.install_operator())
        .and_then(|()| kubernetes.apply_example("default", "examples/kind/cluster.yaml"))
        .inspect_err(|_| kubernetes.dump(&["default"]))
        .map(drop)
}

/// kind refuses the same, but only once the image has been built.
fn check_cgroups(engine: Engine) -> Result<()> {
    let format = if engine == Engine::Docker { "{{json .}}" } else { "json" };
    let info: Value = serde_json::from_str(&engine.command(&["info", "--format", format]).read()?)
        .with_context(|| format!("`{} info` printed no JSON", engine.name()))?;
    let has = |list: &Value, item: &str| list.as_array().is_some_and(|list| list.contains(&item.into()));
    let (is_rootless, can_limit) = match engine {
        Engine::Docker => (
            has(&info["SecurityOptions"], "name=rootless"),
            info["CgroupVersion"] == "2"
                && info["CgroupDriver"] != "none"
                && ["CPUShares", "MemoryLimit", "PidsLimit"].iter().all(|limit| info[limit] == true),
        ),
        Engine::Podman => (
            info["host"]["security"]["rootless"] == true,
            info["host"]["cgroupVersion"] == "v2"
                && ["cpu", "memory", "pids"].iter().all(|name| has(&info["host"]["cgroupControllers"], name)),
        ),
    };
    ensure!(
        !is_rootless || can_limit,
        "rootless {} needs cgroup v2 with the cpu, memory and pids controllers to run kind; give your user's \
         systemd service `Delegate=yes`, as https://kind.sigs.k8s.io/docs/user/rootless/ shows",
        engine.name()
    );
    Ok(())
}

/// Names only the limits that are too low, so that following it lowers none.
fn inotify_advice(read: impl Fn(&str) -> Option<String>) -> Option<String> {
    let too_low = |&(name, advised): &(&str, u64)| {
        let limit: u64 = read(name)?.trim().parse().ok()?;
        (limit < advised).then(|| format!(" fs.inotify.{name}={advised}"))
    };
    let settings: String = INOTIFY_LIMITS.iter().filter_map(too_low).collect();
    (!settings.is_empty()).then(|| {
        format!(
            "Warning: with this machine's inotify limits, nodes may not join and pods may fail with \
             \"too many open files\". To raise them:\n  sudo sysctl{settings}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_names_the_inotify_limits_that_are_too_low() {
        let advice = |watches: u64, instances: u64| {
            inotify_advice(|name| {
                Some(format!("{}\n", if name.ends_with("watches") { watches } else { instances }))
            })
        };
        let both = "sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=512";
        assert!(advice(8192, 128).unwrap().ends_with(both));
        assert!(advice(1_048_576, 128).unwrap().ends_with("sysctl fs.inotify.max_user_instances=512"));
        assert_eq!(advice(524_288, 512), None);
        assert_eq!(inotify_advice(|_| None), None, "macOS has no such limits");
    }

    #[test]
    fn the_bootstrap_port_and_each_brokers_port_are_mapped() {
        assert!(include_str!("../../examples/kind/cluster.yaml").contains("firstPort: 30092\n"));
        let mapped = include_str!("../kind.yaml").lines().filter(|line| line.contains("hostPort"));
        let wanted = (30092..=30092 + BROKERS)
            .map(|port| format!("- {{containerPort: {port}, hostPort: {port}, listenAddress: 127.0.0.1}}"));
        assert_eq!(mapped.map(str::trim).collect::<Vec<_>>(), wanted.collect::<Vec<_>>());
    }
}

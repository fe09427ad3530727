//! Ways for a pod or a node to end.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::wait;

use super::DEMO;
use super::kubectl::Namespace;

const FAULTS: Namespace = Namespace("tailrace-e2e-faults");
const KILLED: i32 = 128 + 9;

/// Sends signal `$1` to the process of the container whose id is `$0`, with nothing but the shell.
const SIGNAL_CONTAINER: &str = r#"
for process in /proc/[0-9]*; do
    while read -r group; do
        case $group in *"$0"*) kill -"$1" "${process#/proc/}" && exit; esac
    done <"$process/cgroup"
done
exit 1"#;

/// Returns the container's status from before.
///
/// Even a forced deletion sends SIGTERM first, and a container's first process cannot be killed from
/// inside. So the signal comes from a pod that sees its node's processes.
pub fn signal(namespace: Namespace, pod: &str, signal: &str) -> Result<Value> {
    let victim = namespace.get(&format!("pod/{pod}"))?;
    let container = &victim["status"]["containerStatuses"][0];
    let id =
        container["containerID"].as_str().and_then(|url| url.split_once("://")).context("no container")?.1;
    ensure!(id.len() >= 32, "{id:?} could match another container");
    let sender = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "signal-"},
        "spec": {
            "nodeName": victim["spec"]["nodeName"],
            "hostPID": true,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "containers": [{"name": "kill", "image": "tailrace-e2e-shell:dev", "args": ["-c", SIGNAL_CONTAINER, id, signal]}],
        },
    });
    FAULTS.pipe("create -f -", &sender).map(|_| container.clone())
}

/// SIGKILL, with no chance to hand over.
pub fn kill_container(namespace: Namespace, pod: &str) -> Result<()> {
    let container = signal(namespace, pod, "KILL")?;
    wait::until("the container to be killed", || {
        let now = &namespace.get(&format!("pod/{pod}"))?["status"]["containerStatuses"][0];
        let is_killed = |state: &&str| {
            let ended = &now[state]["terminated"];
            ended["containerID"] == container["containerID"] && ended["exitCode"] == KILLED
        };
        ensure!(["state", "lastState"].iter().any(is_killed), "{now}");
        Ok(())
    })
}

pub fn kill(pod: &str) -> Result<()> {
    kill_container(DEMO, pod)?;
    // Otherwise the kubelet starts it again at once.
    delete(pod)
}

/// An ordinary deletion, in which the broker gets SIGTERM.
pub fn delete(pod: &str) -> Result<()> {
    DEMO.run(&format!("delete pod/{pod} --timeout=60s")).map(drop)
}

/// Strikes a pod, and keeps its successor from running until `meanwhile` has ended.
pub fn while_down(
    pod: &str,
    strike: fn(&str) -> Result<()>,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let successor = || DEMO.get(&format!("pod/{pod}"));
    DEMO.run("cordon -l kubernetes.io/hostname")?;
    let outcome = strike(pod).and_then(|()| meanwhile()).and_then(|()| {
        let waiting = wait::until("a new pod", successor)?;
        ensure!(waiting["spec"]["nodeName"].is_null(), "the broker was not kept down");
        Ok(())
    });
    DEMO.run("uncordon -l kubernetes.io/hostname")?;
    outcome?;
    wait::until("the new pod to be ready", || {
        ensure!(successor()?["status"]["containerStatuses"][0]["ready"] == true, "it is not");
        Ok(())
    })
}

/// `switch` is "off" or "on". `cargo xtask e2e` listens on the socket.
pub fn power(socket: &Path, switch: &str, node: &str) -> Result<()> {
    let (mut stream, mut answer) = (UnixStream::connect(socket)?, String::new());
    writeln!(stream, "{switch} {node}")?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer == "ok", "{answer}");
    Ok(())
}

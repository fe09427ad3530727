//! `cargo xtask kind` and `cargo xtask image` on pretended machines, whose programs are all the script `fake`.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

const OWN: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const OTHER: &str = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };

/// It has no `getconf`, so like macOS it cannot make Linux binaries.
struct Machine {
    folder: TempDir,
    environment: Vec<(&'static str, &'static str)>,
}

struct Outcome {
    succeeded: bool,
    output: String,
    calls: String,
}

impl Machine {
    /// kind fails unless it is given the last of `engines`. `traits` become `MACHINE` in `fake`.
    fn new(engines: &[&'static str], traits: &'static str) -> Machine {
        let folder = tempfile::tempdir().unwrap();
        let fake = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engines/fake");
        for program in engines.iter().chain(&["kind", "kubectl", "helm"]) {
            symlink(fake, folder.path().join(program)).unwrap();
        }
        for program in ["cat", "cp"] {
            let path = env::var_os("PATH").unwrap();
            let real = env::split_paths(&path).map(|it| it.join(program)).find(|it| it.is_file()).unwrap();
            symlink(real, folder.path().join(program)).unwrap();
        }
        let expected = engines.last().copied().unwrap_or_default();
        Machine { folder, environment: vec![("MACHINE", traits), ("EXPECTED_ENGINE", expected)] }
    }

    fn with(mut self, name: &'static str, value: &'static str) -> Machine {
        self.environment.push((name, value));
        self
    }

    fn xtask(&self, arguments: &str) -> Outcome {
        let calls = self.folder.path().join("calls");
        fs::write(&calls, "").unwrap();
        let ran = Command::new(env!("CARGO_BIN_EXE_xtask"))
            .args(arguments.split(' '))
            .current_dir(&self.folder)
            .env_clear()
            .envs([("PATH", self.folder.path()), ("CALLS", &calls)])
            .envs([("OWN_ARCHITECTURE", OWN), ("OTHER_ARCHITECTURE", OTHER)])
            .envs(self.environment.iter().copied())
            .output()
            .unwrap();
        let output = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        Outcome { succeeded: ran.status.success(), output, calls: fs::read_to_string(calls).unwrap() }
    }

    /// A fake archive holds its architecture.
    fn archive(&self) -> String {
        fs::read_to_string(self.folder.path().join("out.tar")).unwrap().trim().into()
    }
}

impl Outcome {
    /// The calls that build, start or install something, in order.
    fn steps(&self) -> String {
        let verbs = ["build", "cp", "rm", "create", "export", "load", "install", "upgrade", "apply"];
        let calls = self.calls.lines().map(|call| call.split(' ').take(2).collect::<Vec<_>>());
        calls
            .filter(|call| verbs.contains(&call[1]))
            .map(|call| call.join(" "))
            .collect::<Vec<_>>()
            .join(", ")
    }

    #[track_caller]
    fn succeeds_after(&self, steps: &str) {
        assert!(self.succeeded, "{}", self.output);
        assert_eq!(self.steps(), steps);
    }

    #[track_caller]
    fn fails_after(&self, steps: &str, phrases: &[&str]) {
        assert!(!self.succeeded, "{}", self.output);
        assert_eq!(self.steps(), steps, "{}", self.output);
        assert!(phrases.iter().all(|phrase| self.output.contains(phrase)), "{}", self.output);
    }
}

fn first_run(engine: &str) -> String {
    format!(
        "{engine} build, {engine} create, {engine} cp, {engine} rm, kind create, kind load, helm install, kubectl apply"
    )
}

#[test]
fn the_image_is_built_before_the_nodes_start() {
    Machine::new(&["docker"], "").xtask("kind").succeeds_after(&first_run("docker"));
    Machine::new(&["podman"], "").xtask("kind").succeeds_after(&first_run("podman"));
}

#[test]
fn a_failed_build_starts_no_nodes() {
    let machine = Machine::new(&["podman"], "little-memory");
    machine.xtask("kind").fails_after("podman build", &["podman machine set --memory"]);
}

#[test]
fn a_second_run_keeps_the_cluster() {
    let steps = "docker build, docker create, docker cp, docker rm, kind export, kind load, helm upgrade, kubectl apply";
    Machine::new(&["docker"], "cluster").xtask("kind").succeeds_after(steps);
}

#[test]
fn docker_needs_no_buildx() {
    let machine = Machine::new(&["docker"], "no-buildx").with("DOCKER_BUILDKIT", "1");
    machine.xtask("kind").succeeds_after(&first_run("docker"));
}

#[test]
fn podman_behind_docker_is_used_as_podman() {
    let outcome = Machine::new(&["docker", "podman"], "shim").xtask("kind");
    outcome.succeeds_after(&first_run("podman"));
    assert!(outcome.output.contains("KIND_EXPERIMENTAL_PROVIDER=podman kind delete cluster"));
    Machine::new(&["docker"], "shim")
        .xtask("kind")
        .fails_after("", &["stands for Podman", "`podman` is not on"]);
}

#[test]
fn podman_6_works_with_a_kind_that_cannot_list_its_clusters() {
    Machine::new(&["podman"], "podman-6").xtask("kind").succeeds_after(&first_run("podman"));
}

#[test]
fn a_stopped_docker_is_passed_over_or_named() {
    Machine::new(&["docker", "podman"], "docker-stopped").xtask("kind").succeeds_after(&first_run("podman"));
    Machine::new(&["docker"], "docker-stopped")
        .xtask("kind")
        .fails_after("", &["Cannot connect", "start one"]);
}

#[test]
fn the_users_choice_of_engine_is_kept() {
    let choose = |engine, traits| {
        Machine::new(&["docker", "podman"], traits).with("KIND_EXPERIMENTAL_PROVIDER", engine).xtask("kind")
    };
    choose("podman", "").succeeds_after(&first_run("podman"));
    choose("docker", "shim").fails_after("", &["stands for Podman", "unset"]);
    choose("nerdctl", "").fails_after("", &["`docker` or `podman`"]);
}

#[test]
fn a_rootless_engine_without_cgroups_is_refused_before_the_build() {
    for engine in ["docker", "podman"] {
        Machine::new(&[engine], "undelegated").xtask("kind").fails_after("", &["Delegate=yes"]);
    }
}

#[test]
fn nodes_that_fail_come_with_a_way_to_start_afresh() {
    let outcome = Machine::new(&["docker"], "nodes-fail").xtask("kind");
    outcome.fails_after(
        "docker build, docker create, docker cp, docker rm, kind create",
        &["kind delete cluster"],
    );
}

#[test]
fn an_engine_builds_the_archive_for_either_platform() {
    for (engine, traits) in [("docker", ""), ("docker", "no-buildx"), ("podman", "")] {
        let (machine, steps) = (
            Machine::new(&[engine], traits),
            format!("{engine} build, {engine} create, {engine} cp, {engine} rm"),
        );
        machine.xtask("image --out out.tar").succeeds_after(&steps);
        assert_eq!(machine.archive(), OWN);
        let outcome = machine.xtask(&format!("image --out out.tar --platform linux/{OTHER} --profile dev"));
        outcome.succeeds_after(&steps);
        assert!(outcome.calls.contains("--build-arg PROFILE=dev"));
        assert_eq!(machine.archive(), OTHER);
    }
}

#[test]
fn nothing_is_emulated() {
    let machine = Machine::new(&["docker"], "").with("DOCKER_DEFAULT_PLATFORM", "linux/s390x");
    machine.xtask("kind").succeeds_after(&first_run("docker"));
}

#[test]
fn a_failed_copy_leaves_no_container() {
    let outcome = Machine::new(&["docker"], "full-disk").xtask("image --out out.tar");
    outcome.fails_after("docker build, docker create, docker cp, docker rm", &["no space"]);
}

#[test]
fn an_image_that_cannot_be_made_is_refused_before_the_build() {
    Machine::new(&[], "").xtask("image --out out.tar").fails_after("", &["needs Docker or Podman"]);
    let machine = Machine::new(&["docker"], "");
    machine.xtask("image --out missing/out.tar").fails_after("", &["a folder that exists"]);
    machine
        .xtask("image --out out.tar --platform linux/s390x")
        .fails_after("", &["linux/amd64, linux/arm64"]);
    machine.xtask("image --out out.tar --no-engine").fails_after("", &["glibc 2.34"]);
    machine.xtask("package --out dist").fails_after("", &["cargo xtask image"]);
}

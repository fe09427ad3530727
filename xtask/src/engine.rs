//! Docker or Podman, for kind's nodes and for building the Containerfile: [`Engine`].

use std::env;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::platform::Platform;
use crate::shell::{Run, command, is_installed};

/// How kind is told which engine to use. A user's own choice is kept.
pub const PROVIDER: &str = "KIND_EXPERIMENTAL_PROVIDER";

/// An image that holds only the archive.
const CARRIER: &str = "localhost/tailrace-archive:dev";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    /// The first that answers. Fails before any work is done, with what is wrong with each.
    pub fn find() -> Result<Engine> {
        let candidates: &[Engine] = match env::var(PROVIDER).unwrap_or_default().as_str() {
            "" => &[Engine::Docker, Engine::Podman],
            "docker" => &[Engine::Docker],
            "podman" => &[Engine::Podman],
            other => bail!("{PROVIDER} is `{other}`; set it to `docker` or `podman`, or unset it"),
        };
        let mut faults = String::new();
        for &engine in candidates {
            match engine.check() {
                Ok(()) => return Ok(engine),
                Err(fault) => faults += &format!("\n- {fault:#}"),
            }
        }
        if let [only] = candidates {
            bail!("{PROVIDER} asks for {}; mend that, or unset the variable:{faults}", only.name());
        }
        bail!("this needs Docker or Podman; install or start one:{faults}")
    }

    pub fn name(self) -> &'static str {
        match self {
            Engine::Docker => "docker",
            Engine::Podman => "podman",
        }
    }

    pub fn command(self, arguments: &[&str]) -> Command {
        self.client(self.name(), arguments)
    }

    /// A program that uses this engine, with the engine's own architecture and never an emulated one.
    pub fn client(self, program: &str, arguments: &[&str]) -> Command {
        let mut client = command(program, arguments);
        client.env(PROVIDER, self.name()).env_remove("DOCKER_DEFAULT_PLATFORM");
        client
    }

    fn check(self) -> Result<()> {
        let name = self.name();
        ensure!(is_installed(name), "`{name}` is not on PATH");
        let info = self.command(&["info"]).output().with_context(|| format!("cannot run `{name}`"))?;
        ensure!(
            info.status.success(),
            "`{name} info` fails: {}",
            String::from_utf8_lossy(&info.stderr).trim()
        );
        // kind's Docker provider asks for fields that Podman lacks. The podman-docker script, a link to
        // Podman, and Docker's own client on Podman's socket all name it here; `--version` does not.
        ensure!(
            self == Engine::Podman || !self.command(&["version"]).read()?.contains("Podman"),
            "`docker` stands for Podman here, which must be used as `podman`"
        );
        Ok(())
    }

    /// Builds the Containerfile into the archive `out`, for `platform` or else for the engine's own.
    pub fn build_archive(self, platform: Option<Platform>, profile: &str, out: &Path) -> Result<()> {
        let mut build = self.command(&["build", "--target", "archive", "--tag", CARRIER]);
        build.args(["--build-arg", &format!("PROFILE={profile}")]);
        build.args(["--build-arg", &format!("ARCHITECTURE={}", platform.map_or("", Platform::architecture))]);
        match self {
            Engine::Podman => build.args(["--file", "Containerfile"]),
            // BuildKit is not the default before Docker 23, and without `--load` some builders keep the result.
            Engine::Docker if self.command(&["buildx", "version"]).succeeds() => {
                build.env("DOCKER_BUILDKIT", "1").args(["--load", "--file", "Containerfile"])
            }
            Engine::Docker => {
                eprintln!(
                    "Docker lacks the buildx plugin, so each changed checkout is compiled from the start."
                );
                let mut file = tempfile::tempfile()?;
                file.write_all(without_mounts(include_str!("../../Containerfile")).as_bytes())?;
                file.rewind()?;
                build.env("DOCKER_BUILDKIT", "0").args(["--file", "-"]).stdin(file)
            }
        };
        build.arg(".").run().with_context(|| {
            format!("the image was not built. If the compiler was killed (SIGKILL), {}", self.more_memory())
        })?;

        // A container must have a command, though this one never starts.
        let container = self.command(&["create", CARRIER, "none"]).read()?;
        let copied = self.command(&["cp", &format!("{}:/image.tar", container.trim())]).arg(out).run();
        let removed = self.command(&["rm", container.trim()]).read();
        copied.and(removed).map(drop)
    }

    fn more_memory(self) -> &'static str {
        match self {
            Engine::Docker => "give Docker more memory: in Docker Desktop, under Settings, Resources",
            Engine::Podman => {
                "give Podman more memory: `podman machine set --memory 8192`, while it is stopped"
            }
        }
    }
}

/// Docker's legacy builder refuses `RUN --mount`.
fn without_mounts(containerfile: &str) -> String {
    containerfile.split(' ').filter(|word| !word.starts_with("--mount=")).collect::<Vec<_>>().join(" ")
}

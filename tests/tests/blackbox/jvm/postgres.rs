//! A PostgreSQL server of a test's own: [`Postgres`].

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;
use tempfile::TempDir;

use crate::clients::printed;

/// It runs as `nobody` where the tests run as root, which PostgreSQL refuses.
const NOBODY: u32 = 65_534;

/// Its user and its database are both `postgres`, and it asks for no password.
pub struct Postgres {
    server: Process,
    programs: PathBuf,
    folder: TempDir,
    ports: Ports,
}

impl Postgres {
    pub fn start() -> Result<Postgres> {
        let programs = PathBuf::from(printed(Command::new("pg_config").arg("--bindir"))?.concat());
        ensure!(programs.join("initdb").exists(), "install PostgreSQL's server; {programs:?} has no initdb");
        let (folder, ports, log) = (tempfile::tempdir()?, Ports::reserve()?, log_dir()?.join("postgres.log"));
        let is_root = printed(Command::new("id").arg("-u"))? == ["0"];
        if is_root {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        let command = |name| {
            let mut command = Command::new(programs.join(name));
            command.current_dir(&folder).args(["-D", "data"]);
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        printed(command("initdb").args([
            "--username=postgres",
            "--auth=trust",
            "--no-sync",
            "--locale=C",
            "-EUTF8",
        ]))?;
        let mut server = command("postgres");
        server.args([
            "-h",
            "127.0.0.1",
            "-p",
            port(&ports),
            "--unix_socket_directories=",
            "--wal_level=logical",
        ]);
        let postgres = Postgres { server: Process::spawn(&mut server, &log)?, programs, folder, ports };
        wait::until("PostgreSQL", || postgres.run("SELECT 1")).with_context(|| tail(&log))?;
        Ok(postgres)
    }

    pub fn port(&self) -> &str {
        port(&self.ports)
    }

    pub fn run(&self, sql: &str) -> Result<()> {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.args(["--no-psqlrc", "--host=127.0.0.1", "--username=postgres", "--port", self.port()]);
        printed(psql.args(["--command", sql]).current_dir(&self.folder)).map(drop)
    }
}

fn port(ports: &Ports) -> &str {
    ports.kafka.trim_start_matches("127.0.0.1:")
}

impl Drop for Postgres {
    /// Killed outright, it would leave its shared memory behind.
    fn drop(&mut self) {
        let _ = self.server.ask_to_stop();
        let _ =
            wait::until("PostgreSQL to stop", || self.server.has_exited().then_some(()).context("it runs"));
    }
}

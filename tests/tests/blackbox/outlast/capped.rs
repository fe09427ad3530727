//! A broker whose memory is limited: [`Capped`].

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use super::holdings::peak_memory_bytes;

pub struct Capped {
    /// First, so that its cgroup is empty when that is removed.
    process: Process,
    cgroup: Option<Cgroup>,
    bytes: u64,
}

impl Capped {
    /// Where no cgroup can be made, the broker runs without one, and [`Capped::check`] stands in.
    pub fn start(broker: &Broker, bytes: u64) -> Result<Capped> {
        let cgroup = Cgroup::make(bytes).inspect_err(|error| println!("no cgroup: {error:#}")).ok();
        let members = cgroup.as_ref().map_or("/dev/null".into(), |cgroup| cgroup.0.join("cgroup.procs"));
        let (serve, mut command) = (broker.command(), Command::new("sh"));
        command.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(members);
        command.arg(serve.get_program()).args(serve.get_args()).arg(format!("--memory-bytes={bytes}"));
        let process = Process::spawn(&mut command, &broker.log)?;
        wait::until("the broker to be ready", || broker.get("/readyz"))?;
        Ok(Capped { process, cgroup, bytes })
    }

    /// Fails if the broker has died, or would have under the limit.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.process.has_exited(), "the broker died");
        let peak = peak_memory_bytes(&self.process)?;
        println!("the broker's resident memory peaked at {} MiB", peak >> 20);
        ensure!(self.cgroup.is_some() || peak < self.bytes, "the broker outgrew its memory");
        Ok(())
    }
}

/// It lies inside the test's own, whose limits therefore still hold.
struct Cgroup(PathBuf);

impl Cgroup {
    fn make(bytes: u64) -> Result<Cgroup> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let under = |controller| own.lines().find_map(|line| Some(line.split_once(controller)?.1));
        let (root, parent, limit, swap) = match under(":memory:/") {
            Some(parent) => ("/sys/fs/cgroup/memory", parent, "memory.limit_in_bytes", "memory.swappiness"),
            None => {
                ("/sys/fs/cgroup", under("0::/").context("it is in none")?, "memory.max", "memory.swap.max")
            }
        };
        let folder = Path::new(root).join(parent).join(format!("tailrace-test-{}", process::id()));
        fs::create_dir(&folder)?;
        let cgroup = Cgroup(folder);
        fs::write(cgroup.0.join(limit), bytes.to_string())?;
        // A kernel without swap lacks the file.
        let _ = fs::write(cgroup.0.join(swap), "0");
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

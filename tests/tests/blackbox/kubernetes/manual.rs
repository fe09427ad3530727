//! The kubectl and Helm commands of the README and the docs, as [`plan`] lists them.

use std::fs;

use anyhow::Result;

use super::{DEMO, OTHER};
use crate::manual::{Terminal, plan};

/// The upgrade keeps the tag, so that the operator stays as the other tests expect it.
const PROFILE: &str = "export KUBECONFIG=$PWD/kubeconfig TAG=dev";

#[test]
#[ignore = "needs a Kubernetes cluster; run `cargo xtask e2e`"]
fn the_commands_work_as_written() -> Result<()> {
    println!();
    for (namespace, steps) in [(DEMO, plan::OPEN_CLUSTER), (OTHER, plan::SECURE_CLUSTER)] {
        let mut terminal = Terminal::open(PROFILE)?;
        fs::write(terminal.folder().join("kubeconfig"), namespace.as_default()?)?;
        terminal.follow(steps)?;
    }
    Ok(())
}

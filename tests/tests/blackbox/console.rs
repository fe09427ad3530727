//! The console in Chromium. The tests themselves are in `tests/console`, and start their own brokers.

use std::process::Command;

use anyhow::Result;
use tailrace_tests::{program, workspace};

use crate::clients::{install, printed};

fn run(filter: &str) -> Result<()> {
    install("console")?;
    let mut npm = Command::new("npm");
    npm.args(["test", "--", filter, "@core"])
        .current_dir(workspace().join("tests/console"))
        .env("TAILRACE", program()?);
    printed(&mut npm).map(|lines| println!("{}", lines.join("\n")))
}

#[test]
#[ignore = "needs Node and Chromium; run `cargo xtask clients`"]
fn core() -> Result<()> {
    run("--grep")
}

#[test]
#[ignore = "needs Node and Chromium; run `cargo xtask clients`"]
fn the_rest() -> Result<()> {
    run("--grep-invert")
}

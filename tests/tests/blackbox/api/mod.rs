//! The HTTP API. `console` has it in a browser, and `schemathesis` holds it to its description.

mod access;
mod backup;
mod guards;
mod queues;
mod records;
mod schemathesis;
mod topics;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_tests::api::Api;
use tailrace_tests::*;

const NONE: Value = Value::Null;

fn running(size: usize, settings: &[&str]) -> Result<TestCluster> {
    let mut cluster = TestCluster::plan(size, settings)?;
    cluster.use_api();
    cluster.use_rocketmq();
    cluster.start()?;
    Ok(cluster)
}

/// One field of every item, through all pages.
fn each(api: &Api, path: &str, field: &str) -> Result<Value> {
    Ok(api.all(path)?.iter().map(|item| item[field].clone()).collect())
}

fn wait_for_each(api: &Api, path: &str, field: &str, expected: Value) -> Result<()> {
    wait::until(&format!("{field} in {path} to be {expected}"), || {
        let found = each(api, path, field)?;
        ensure!(found == expected, "it is {found}");
        Ok(())
    })
}

/// Waits until the overview has a problem of this kind whose cause has these words, and returns it.
fn wait_for_problem(api: &Api, kind: &str, words: &str) -> Result<Value> {
    wait::until(&format!("the overview to show {kind}"), || {
        let problems = api.get("overview")?["problems"].take();
        let found = items(&problems).find(|it| it["kind"] == kind && it["why"].to_string().contains(words));
        found.cloned().with_context(|| problems.to_string())
    })
}

#[test]
fn the_committed_description_is_the_served_one() -> Result<()> {
    let served = running(1, &[])?[0].api().send("GET openapi.json", b"")?.text();
    let file = workspace().join("docs/openapi.json");
    if std::env::var_os("WRITE_OPENAPI").is_some() {
        std::fs::write(&file, &served)?;
    }
    ensure!(
        served == std::fs::read_to_string(file)?,
        "docs/openapi.json is stale; run `cargo xtask openapi`"
    );
    Ok(())
}

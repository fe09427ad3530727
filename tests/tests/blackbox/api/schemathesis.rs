//! Schemathesis holds the API to its description, with requests that fit it and requests that do not.

use std::fs;
use std::process::Command;

use tailrace_tests::share::REJECT;

use super::*;
use crate::backups::Bucket;
use crate::clients::{install, printed};
use crate::queues::queue;

/// With these it gets past "no such topic".
const EXISTING: &str = "\"path.topic\" = \"jobs\"\n\"path.group\" = \"jobs\"\n";

#[test]
#[ignore = "needs Python; run `cargo xtask clients`"]
fn no_request_gets_a_server_error_or_an_answer_that_is_not_described() -> Result<()> {
    let program = install("schemathesis")?.join("schemathesis/bin/st");
    let bucket = Bucket::new()?;
    let mut cluster = Secured::plan(1, &[])?;
    cluster.secure(&[])?;
    cluster.use_api();
    cluster.add_flags(&[bucket.setting()]);
    cluster.access = cluster.access(CERTIFICATE, "admin")?;
    cluster.start()?;
    cluster.add_user("admin")?;
    let mut consumer = queue(&cluster.client(), "jobs", &[])?;
    cluster.client().append("jobs", 0, Batch::of([&b"{\"total\": 1}"[..], b"\xff"]))?;
    let delivered = consumer.poll()?;
    consumer.settle_all(&delivered, REJECT)?;

    let settings = fs::read_to_string(workspace().join("tests/clients/python/schemathesis.toml"))?;
    // A quota would slow all that follows it.
    let spared = "--exclude-operation-id-regex=^(change_quota|delete_topic|delete_group|change_topic)$";
    for (parameters, choice) in [
        (EXISTING, spared),
        ("", "--exclude-operation-id=change_quota"),
        ("", "--include-operation-id=change_quota"),
    ] {
        let file = cluster.authority.keep("schemathesis.toml", &(settings.clone() + parameters))?;
        let mut command = Command::new(&program);
        command.current_dir(cluster.data_dir()).arg("--config-file").arg(file).arg("run");
        command.arg(format!("https://{}/api/v1/openapi.json", cluster[0].ports.api)).arg(choice);
        command
            .args(["--max-examples=30", &format!("--auth=admin:{PASSWORD}"), "--tls-verify"])
            .arg(cluster.authority_file()?);
        println!("{}", printed(&mut command)?.join("\n"));
    }
    cluster.check_alive()
}

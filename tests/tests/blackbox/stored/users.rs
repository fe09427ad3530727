//! A user and its ACL.

use std::fs;

use anyhow::{Result, ensure};
use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use tailrace_tests::*;

const PROPERTIES: &str = r#"security.protocol=SASL_PLAINTEXT
sasl.mechanism=SCRAM-SHA-256
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="ann" password="kept";
"#;

fn restart_with_logins(cluster: &mut TestCluster) -> Result<()> {
    cluster[0].terminate()?;
    cluster[0]
        .flags
        .extend(["--set=sasl.enabled.mechanisms=SCRAM-SHA-256", "--allow-plaintext"].map(String::from));
    cluster.start()
}

pub fn write(cluster: &mut TestCluster) -> Result<()> {
    restart_with_logins(cluster)?;
    let set = tailrace_reading(
        &format!("users set ann --password-file - --peer {}", cluster[0].ports.peer),
        b"kept\r\n",
    )?;
    ensure!(set.status == 0);
    // Allow Read on the topics whose names begin with it.
    let acl = AclCreation::default()
        .with_permission_type(3)
        .with_operation(3)
        .with_resource_type(2)
        .with_resource_pattern_type(4)
        .with_resource_name("hist".into());
    let acl = acl.with_principal("User:ann".into()).with_host("*".into());
    let created = cluster
        .client()
        .leader("history", 0)?
        .call(3, &CreateAclsRequest::default().with_creations(vec![acl]))?;
    ensure!(created.results[0].error_code == 0);
    Ok(())
}

pub fn verify(cluster: &mut TestCluster) -> Result<()> {
    restart_with_logins(cluster)?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, PROPERTIES)?;
    let topics = rows(&cluster.client(), &format!("topics --command-config {}", file.path().display()))?;
    assert_eq!(columns(&topics, &["topic"]), serde_json::json!([["history"]]));
    Ok(())
}

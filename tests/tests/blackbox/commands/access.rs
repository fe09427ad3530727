//! `tailrace acls`, `quotas`, and the other ways to `users`.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_tests::*;

#[test]
fn a_new_user_gets_its_roles_and_loses_them() -> Result<()> {
    let cluster = Secured::running(1, &[], &[])?;
    cluster.add_user("admin")?;
    let client = cluster.client();
    client.create(NewTopic::new("shop.orders", 1))?;
    let login =
        |user| anyhow::Ok(format!("--command-config {}", cluster.properties(SCRAM_512, user)?.display()));
    let (admin, ann) = (login("admin")?, login("ann")?);
    let status = |arguments: String, input: &str| {
        anyhow::Ok(
            tailrace_reading(&format!("{arguments} -b {}", client.bootstrap()), input.as_bytes())?.status,
        )
    };
    let acls = |arguments: &str| {
        anyhow::Ok(columns(&rows(&client, &format!("acls {arguments} {admin}"))?, &["kind", "operation"]))
    };
    assert_eq!(status(format!("users set ann --password-file - {admin}"), PASSWORD)?, 0);
    cluster.client_as(SCRAM_256, "ann")?.connect()?;
    assert_eq!(status(format!("users set admin --password-file - {ann}"), "mine now")?, 1);
    let (writes, reads) = (
        || status(format!("produce shop.orders {ann}"), "a"),
        || status(format!("consume shop.orders {ann}"), ""),
    );
    assert_eq!((writes()?, reads()?), (1, 1));

    let added = acls("add --user ann --producer --topic shop. --prefixed")?;
    assert_eq!(added, json!([["Topic", "Write"], ["Topic", "Create"], ["Topic", "Describe"]]));
    assert_eq!((writes()?, reads()?), (0, 1));
    let consumer = "--user User:ann --consumer --topic shop.orders --group g";
    assert_eq!(
        acls(&format!("add {consumer}"))?,
        json!([["Topic", "Read"], ["Topic", "Describe"], ["Group", "Read"]])
    );
    assert_eq!((writes()?, reads()?), (0, 0));
    acls("add --user * --deny --operation write --topic shop.orders --host 127.0.0.1")?;
    assert_eq!((writes()?, reads()?), (1, 0));
    assert_eq!(acls("list --user ann --topic shop.other")?, added);
    assert_eq!(acls("list --user bob")?, json!([["Topic", "Write"]]));
    fails(&client, &format!("acls {ann}"), 1, "cannot list")?;

    fails(&client, &format!("acls remove {consumer} {admin}"), 1, "--yes")?;
    assert_eq!(reads()?, 0);
    assert_eq!(items(&acls(&format!("remove {consumer} --yes"))?).count(), 3);
    fails(&client, &format!("acls remove --topic shop.orders --yes {admin}"), 1, "--deny")?;
    acls("remove --topic shop.orders --deny --yes")?;
    assert_eq!((writes()?, reads()?), (0, 1));
    assert_eq!(acls("remove --user ann --yes")?, added);
    assert_eq!(acls("list")?, json!([]));

    for (arguments, cause) in [
        ("add --user ann --topic t", "--operation"),
        ("add --user ann --consumer --topic t", "--group"),
        ("add --user ann --operation Write --group g", "means nothing"),
        ("add --user ann --operation Raed --topic t", "Read"),
        ("add --user ann --producer --topic shop.*", "--prefixed"),
        ("add --producer --topic t", "--user"),
        (&format!("add --user ann --producer --topic {}", "t".repeat(250)), "249"),
        ("remove --yes", "--user"),
    ] {
        fails(&client, &format!("acls {arguments}"), 2, cause)?;
    }
    Ok(())
}

#[test]
fn users_finds_the_peer_port_in_the_environment_as_in_a_pod() -> Result<()> {
    let cluster = Secured::running(1, &[], &[])?;
    cluster.add_user("ann")?;
    let files = ["cert", "key", "ca"]
        .map(|kind| (format!("TAILRACE_PEER_{}", kind.to_uppercase()), cluster[0].pem_file("peer", kind)));
    let mut command = Command::new(program()?);
    let ran =
        command.args(["users", "list"]).env("TAILRACE_PEER", &cluster[0].ports.peer).envs(files).output()?;
    ensure!(String::from_utf8(ran.stdout)?.contains("ann"), "{}", String::from_utf8(ran.stderr)?);
    Ok(())
}

#[test]
fn quotas_are_set_listed_and_removed() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let client = cluster.client();
    let quotas = |arguments: &str| {
        let fields = ["user", "client_id", "producer_byte_rate", "consumer_byte_rate"];
        anyhow::Ok(columns(&rows(&client, &format!("quotas {arguments}"))?, &fields))
    };
    assert_eq!(
        quotas("set --client-id loader --produce 1Mi --consume 5k")?,
        json!([[null, "loader", 1 << 20, 5000]])
    );
    quotas("set --default-user --client-id loader --produce 7")?;
    quotas("remove --client-id loader --produce")?;
    assert_eq!(quotas("list")?, json!([[null, "loader", null, 5000], ["<default>", "loader", 7, null]]));
    quotas("remove --default-user --client-id loader")?;
    assert_eq!(quotas("list")?, json!([[null, "loader", null, 5000]]));
    fails(&client, "quotas remove --user loader", 1, "no such quota")?;
    fails(&client, "quotas set --user ann --produce 1MB", 2, "Mi")?;
    fails(&client, "quotas set --user ann", 2, "--produce")?;
    fails(&client, "quotas set --produce 1", 2, "--user")?;
    fails(&client, "acls", 1, "no authentication")
}

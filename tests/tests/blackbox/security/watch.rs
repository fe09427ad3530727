//! What a broker tells the operator of its users.

use std::sync::Arc;
use std::time::Duration;
use tailrace_rpc::passwords::PasswordChecker;

use anyhow::{Context, Result};
use serde_json::json;
use tailrace_host::os::OsNetwork;
use tailrace_rpc::Peers;
use tailrace_rpc::peer::DescribeRequest;
use tailrace_tests::*;

#[test]
fn the_watch_carries_no_credential_and_a_password_can_still_be_checked() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster.start()?;
    let address = cluster[0].ports.peer.to_string();
    let set = tailrace_reading(&format!("users set ann --password-file - --peer {address}"), b"kept")?;
    assert_eq!(set.status, 0);
    let key = tailrace(&format!("users add-key ann --peer {address} -o json"))?;
    let key: serde_json::Value = serde_json::from_str(&key.stdout)?;
    let [id, secret] = ["access_key", "secret_key"].map(|field| key[0][field].as_str().unwrap_or_default());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let peers = Peers::new(Arc::new(OsNetwork), None);
        let founding = peers.client(&address, None).identify().await?.founding.context("it is blank")?;
        let broker = peers.client(&address, Some(founding.cluster));

        // As the operator of 0.5.0 asks.
        let whole = broker.describe(None, Duration::from_secs(1)).await?.image.context("no image")?;
        let credentials = &whole.users()["ann"];
        assert_eq!(credentials.len(), 2);
        assert_eq!(whole.access_keys()[id].secret, "");

        let request = DescribeRequest { redacted: true, ..DescribeRequest::default() };
        let sent = broker
            .call(request, Duration::from_secs(10), |mut stub, it| async move { stub.describe(it).await })
            .await?;
        assert_eq!(sent.image, None);
        let sent = String::from_utf8_lossy(&sent.redacted_image.context("no image")?).into_owned();
        let secrets = credentials.values().flat_map(|it| [&it.salt, &it.stored_key, &it.server_key]);
        assert!(secrets.into_iter().all(|bytes| !sent.contains(&json!(bytes).to_string())), "{sent}");
        assert!(sent.contains("ann") && sent.contains(id), "{sent}");
        assert!(["salt", "stored_key", "server_key", secret].iter().all(|it| !sent.contains(it)), "{sent}");

        for (user, password, mechanisms) in [("ann", "kept", 2), ("ann", "other", 0), ("bob", "kept", 0)] {
            assert_eq!(
                PasswordChecker::default().check(&broker, user, password, 0).await?.matching.len(),
                mechanisms
            );
        }
        Ok(())
    })
}

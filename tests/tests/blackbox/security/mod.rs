//! TLS, logins and ACLs.

mod certificates;
mod commands;
pub mod decisions;
mod detours;
pub mod filters;
mod logins;
mod ports;
pub mod table;
mod watch;

use anyhow::Result;
use tailrace_tests::*;

/// Whom the tests grant ACLs to.
pub const USER: &str = "billing";

/// One broker, of either system, that checks ACLs.
pub struct Arena {
    /// It may do anything.
    pub admin: Client,
    pub user: Client,
}

impl Arena {
    /// So that coordinators are soon ready.
    pub const SETTINGS: [&str; 2] =
        ["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"];

    pub fn new(admin: Client, login_address: &str) -> Result<Arena> {
        let login = Login::new(SCRAM_256, USER, PASSWORD);
        admin.add_user(&login)?;
        let user = Client::new([login_address]).with(Access { tls: None, login: Some(login) });
        wait::until("the user to be let in", || user.connect())?;
        // Kafka makes its internal topics on demand.
        Group::find(&admin, "any", "any")?;
        wait::until("the coordinator of transactions", || {
            let mut broker = admin.connect()?;
            check(broker.call(3, &transaction::find_coordinator("any"))?.error_code)?;
            check(broker.call(4, &transaction::init("any", 60_000))?.error_code)
        })?;
        Ok(Arena { admin, user })
    }

    pub fn of_tailrace() -> Result<(TestCluster, Arena)> {
        let mut cluster = TestCluster::plan(1, &Arena::SETTINGS)?;
        cluster[0]
            .flags
            .extend(["--allow-plaintext".into(), format!("--set=sasl.enabled.mechanisms={SCRAM_256}")]);
        cluster.start()?;
        let arena = Arena::new(cluster.client(), &cluster[0].ports.kafka)?;
        Ok((cluster, arena))
    }
}

/// The sum of a broker's series that have these labels.
fn counted(broker: &Broker, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
    Ok(metrics::values(&broker.get("/metrics")?, name, labels)?.iter().sum())
}

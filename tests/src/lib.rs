//! What the black-box tests stand on: clusters of real processes, librdkafka, and a history checker.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TAILRACE_BIN` | The broker to test, instead of one built from this checkout. |
//! | `TEST_BOOTSTRAP` | Points the tests that need only an address at a running cluster. With Apache Kafka there, they check our own expectations. |
//!
//! Brokers' logs stay in `target/<profile>/test-logs/<test>/`, and a failing test prints their ends.

mod command;
mod group;
mod harness;
pub mod history;
mod member;
pub mod metrics;
mod secured;
mod session;
mod transactor;
mod witness;
mod workers;
mod writer;

pub use command::{Ran, columns, fails, items, rows, tailrace, tailrace_quietly, tailrace_reading, warnings};
pub use group::{Group, Membership};
pub use harness::{Shared, TestCluster, log_dir, program, shared, workspace};
pub use member::{Member, poll_until, read_all, read_what_is_left, settle};
pub use secured::{CERTIFICATE, PASSWORD, Secured, WAYS_IN};
pub use session::{Protocol, Session};
pub use tailrace_rig::*;
pub use transactor::Transactor;
pub use witness::Witness;
pub use workers::Workers;
pub use writer::{PADDING, Writer};

/// librdkafka's settings: ours, and then a test's own.
fn client_config(bootstrap: &str, ours: &[(&str, &str)], theirs: &[(&str, &str)]) -> rdkafka::ClientConfig {
    let mut config = rdkafka::ClientConfig::new();
    // Restarted brokers are back within a second, and the default back-off grows to ten.
    let common = [("bootstrap.servers", bootstrap), ("reconnect.backoff.max.ms", "500")];
    for (name, value) in common.iter().chain(ours).chain(theirs) {
        config.set(*name, *value);
    }
    config
}

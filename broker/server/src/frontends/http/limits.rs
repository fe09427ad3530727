//! How near a broker is to the limits that its files and memory set.

use super::page::Page;
use crate::broker::Broker;
use crate::coordinator;
use crate::limits::{Service, connection_limit};

pub fn show(page: &mut Page, broker: &Broker) {
    let (node, shards) = (&broker.node, &broker.coordinator);
    page.gauge(
        "tailrace_client_connections_limit",
        "The client connections that settings, files and memory allow.",
        connection_limit(node, Service::Clients).0,
    );
    page.gauge(
        "tailrace_pinned_files",
        "Files that logs have closed, and that replies or jobs keep open.",
        broker.replicas.store.pinned_files(),
    );
    page.gauge(
        "tailrace_reply_memory_bytes",
        "Records in memory for replies that are being built or sent.",
        node.limits.replies.used_bytes(),
    );
    let help = "The memory of the groups or transactional ids here, as a part of what they may take.";
    page.gauges("tailrace_coordinator_memory_ratio", help, ["kind"], |series| {
        for (kind, bytes) in [("groups", &shards.group_bytes), ("transactions", &shards.transaction_bytes)] {
            series.add([&kind], bytes.total() as f64 / coordinator::memory_limit(broker) as f64);
        }
    });
}

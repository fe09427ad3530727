//! How near a broker is to the limits that its files and memory set.

use super::page::Page;
use crate::frontends::limits::{Service, connection_limit};
use crate::services::Services;

pub fn show(page: &mut Page, Services { broker, groups, transactions, .. }: &Services) {
    let node = &broker.node;
    page.gauge(
        "tailrace_client_connections_limit",
        "The client connections that settings, files and memory allow.",
        connection_limit(node, Service::Clients).0,
    );
    page.gauge(
        "tailrace_pinned_files",
        "Files that logs have closed, and that replies or jobs keep open.",
        broker.replicas.context.store.pinned_files(),
    );
    page.gauge(
        "tailrace_reply_memory_bytes",
        "Records in memory for replies that are being built or sent.",
        node.env.replies.used_bytes(),
    );
    let help = "The memory of the groups or transactional ids here, as a part of what they may take.";
    page.gauges("tailrace_coordinator_memory_ratio", help, ["kind"], |series| {
        for (kind, memory) in
            [("groups", &groups.common.memory), ("transactions", &transactions.common.memory)]
        {
            series.add([&kind], memory.used.total() as f64 / memory.limit as f64);
        }
    });
}

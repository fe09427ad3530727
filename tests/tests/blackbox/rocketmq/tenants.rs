//! The dead-letter topics that the brokers make for a tenant's groups.

use std::sync::Arc;

use anyhow::Context;
use serde_json::json;
use tailrace_host::os::OsNetwork;
use tailrace_rpc::Peers;

use super::*;

#[test]
fn a_group_gets_a_dead_letter_topic_only_within_its_namespaces_names_and_limits() -> Result<()> {
    let scene = Scene::new(1, 1, &[])?;
    let address = &scene[0].ports.peer;
    let broker = run(async {
        let peers = Peers::new(Arc::new(OsNetwork), None);
        let founding = peers.client(address, None).identify().await?.founding.context("it is blank")?;
        anyhow::Ok(peers.client(address, Some(founding.cluster)))
    })?;
    // As the operator sends it.
    let command = json!({"SetTenants": {
        "prefixes": {"shop.": "shop"},
        "names": {"shop.a_b": "bank", "dlq.shop.listed": "bank"},
        "limits": {"shop": {"max_partitions": 2, "replicas": {"start": 1, "end": 3}, "bytes_per_second": {}}},
        "dead_letter_prefix": "dlq.",
    }});
    run(broker.submit(&[serde_json::from_value(command)?]))?.results.remove(0)?;

    let caller = &scene.caller(0);
    let groups = ["shop.a|b", "shop.listed", "shop.first", "shop.second", "shop.third"];
    let asks = groups.map(|group| join(caller, Ask::new(group, TOPIC)));
    let image = run(broker.watch(None, SECOND))?.image.context("no image")?;
    let mut made = Vec::from_iter(image.topics().map(|it| &*it.name).filter(|it| it.starts_with("dlq.")));
    made.sort();
    assert_eq!(made, ["dlq.shop.first", "dlq.shop.second"]);

    // The others work without one.
    send(caller, [message("a")])?;
    asks.into_iter().try_for_each(|ask| receive(caller, &ask?, 1).map(drop))
}

//! `/metrics`: one broker's counters, and what it is asked at each scrape.

use std::collections::BTreeMap;

use tailrace_metadata::Partition;
use tailrace_partition::FollowerLag;
use tailrace_rpc::Trouble;
use tailrace_types::BrokerId;

use super::page::{MAX_SERIES, Page};
use crate::cluster::{Broker, Options};
use crate::frontends::context::FrontendContext;

/// It asks the file system for its free room, so it runs where waiting for the disk is allowed.
pub fn render(context: &FrontendContext) -> String {
    let (node, services) = (&context.node, context.running().map(|running| running.services));
    let broker = services.as_ref().map(|services| &services.broker);
    broker.iter().for_each(|broker| broker.metadata().replicas().for_each(|replica| replica.count_traffic()));
    let mut page = Page::new(MAX_SERIES);
    page.families(&node.env.registry.gather());
    page.gauges("tailrace_build_info", "Always 1.", ["version"], |series| {
        series.add([&env!("CARGO_PKG_VERSION")], 1.0)
    });
    let trouble = node.gossip.trouble(node.options.id);
    page.gauge("tailrace_ready", "1 while /readyz succeeds.", node.readiness().is_ok().into());
    super::backup::render_own(&mut page, &node.env.remote);
    let (is_forked, is_behind) =
        (matches!(trouble, Some(Trouble::Forked(..))), trouble == Some(Trouble::Behind));
    page.gauge(
        "tailrace_metadata_forked",
        "1 while brokers hold different histories of the metadata.",
        is_forked.into(),
    );
    page.gauge(
        "tailrace_disk_behind",
        "1 while this disk has gone back in time, and waits to refill.",
        is_behind.into(),
    );
    let (image, quorum) = (node.env.image(), node.quorum_status.borrow().clone());
    let has_leader = quorum.working_leader().is_some();
    page.gauge("tailrace_quorum_has_leader", "1 while this broker hears a controller.", has_leader.into());
    let is_controller = has_leader && context.controller.active.borrow().is_some();
    page.gauge("tailrace_controller", "1 while this broker is the controller.", is_controller.into());
    page.gauge("tailrace_quorum_term", "Rises with each election of a controller.", quorum.term as usize);
    let is_voter = quorum.settled_voters.contains(&node.env.data.disk_id);
    page.gauge("tailrace_voter", "1 while this broker's disk has a vote in the quorum.", is_voter.into());
    page.gauge(
        "tailrace_metadata_version",
        "Metadata commits that this broker has applied.",
        image.version as usize,
    );
    let offline = image.partitions().filter(|(_, partition)| is_controller && partition.leader.is_none());
    page.gauge(
        "tailrace_offline_partitions",
        "Partitions without a leader; 0 except on the controller.",
        offline.count(),
    );
    if let Ok(space) = node.env.host.disk.space(&node.options.data_dir) {
        page.gauge(
            "tailrace_disk_size_bytes",
            "The size of the data folder's volume.",
            space.total_bytes as usize,
        );
        page.gauge(
            "tailrace_disk_free_bytes",
            "Free room on the data folder's volume.",
            space.free_bytes as usize,
        );
    }
    if let Ok((entries, bytes)) = node.env.inventory.measure(&node.env.data, node.env.now()) {
        page.gauge("tailrace_set_aside_entries", "Files and folders under set-aside/.", entries);
        page.gauge("tailrace_set_aside_bytes", "Their size.", bytes as usize);
    }
    if let Some(services) = &services {
        let broker = &services.broker;
        let disk = &broker.replicas.context.disk;
        page.gauge(
            "tailrace_disk_full",
            "1 while producers are refused for lack of room.",
            disk.is_full().into(),
        );
        page.gauge("tailrace_disk_stalled", "1 while the disk does not answer.", disk.is_stalled().into());
        replicas(&mut page, broker);
        followers(&mut page, broker);
        super::limits::show(&mut page, services);
    }
    certificates(&mut page, &node.options);
    super::traffic::show(&mut page, &node.env, &image);
    page.into_text()
}

fn certificates(page: &mut Page, options: &Options) {
    let (client, peer) = (options.tls.as_ref(), options.peer_tls.as_ref());
    let in_use = [("client", client.map(|tls| &tls.server)), ("peer", peer.map(|tls| &tls.server))];
    let help = "When the certificate that this broker shows expires.";
    page.gauges("tailrace_certificate_expiry_timestamp_seconds", help, ["certificate"], |series| {
        for (name, tls) in in_use.into_iter().filter_map(|(name, tls)| Some((name, tls?))) {
            series.add([&name], tls.not_after() as f64);
        }
    });
}

fn replicas(page: &mut Page, broker: &Broker) {
    let metadata = broker.metadata();
    let led = |wanted: fn(&Partition) -> bool| {
        metadata
            .image
            .partitions()
            .filter(|(_, partition)| partition.leader == Some(broker.id) && wanted(partition))
            .count()
    };
    page.gauge("tailrace_leader_partitions", "Partitions that this broker leads.", led(|_| true));
    page.gauge(
        "tailrace_under_replicated_partitions",
        "Partitions that this broker leads with a replica out of sync.",
        led(Partition::is_under_replicated),
    );
    page.gauge(
        "tailrace_under_min_isr_partitions",
        "Partitions that this broker leads with too few in-sync replicas to commit.",
        led(|partition| !partition.has_min_isr()),
    );
    page.gauge("tailrace_replicas", "Replicas on this broker.", metadata.replicas().count());
    let damaged = metadata.replicas().filter(|replica| replica.position().is_none());
    page.gauge(
        "tailrace_damaged_replicas",
        "Replicas on this broker whose log cannot be opened.",
        damaged.count(),
    );
    page.gauge(
        "tailrace_damage_unrepaired",
        "Damaged places for which no good copy has been found yet.",
        broker.replicas.context.damage.unrepaired(),
    );
    let bytes = metadata.replicas().map(|replica| replica.with_log(|log| log.size_bytes() as usize));
    page.gauge("tailrace_log_bytes", "The size of all segments on this broker.", bytes.sum());
}

fn followers(page: &mut Page, broker: &Broker) {
    let (metadata, now) = (broker.metadata(), broker.env.now());
    let mut lags = BTreeMap::<BrokerId, FollowerLag>::new();
    for (id, lag) in metadata.replicas().flat_map(|replica| replica.follower_lags(now)) {
        let all = lags.entry(id).or_default();
        all.records += lag.records;
        all.out_of_sync += lag.out_of_sync;
        all.waited_ms = all.waited_ms.max(lag.waited_ms);
    }
    let mut each = |name, help, value: fn(&FollowerLag) -> f64| {
        page.gauges(name, help, ["follower"], |series| {
            lags.iter().for_each(|(id, lag)| series.add([id], value(lag)))
        });
    };
    each("tailrace_follower_lag_records", "Records of this leader that the follower lacks.", |lag| {
        lag.records as f64
    });
    each("tailrace_follower_lag_seconds", "The age of the oldest of them.", |lag| {
        lag.waited_ms as f64 / 1000.0
    });
    each(
        "tailrace_follower_out_of_sync_partitions",
        "Partitions of this leader in which the follower is out of sync.",
        |lag| lag.out_of_sync as f64,
    );
}

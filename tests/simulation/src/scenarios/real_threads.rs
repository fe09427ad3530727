//! What the simulation cannot show, since its disk jobs take no time once they have begun.

use anyhow::Result;
use fastrand::Rng;
use tailrace_host::{Host, os};
use tailrace_memory_disk::MemoryDisk;
use tailrace_rig::{Acks, Batch, Client, Connection, NewTopic, Ports, produce_request};
use tailrace_server::Options;
use tailrace_settings::BrokerSettings;

use crate::machine;

#[test]
fn a_sync_that_hangs_holds_up_no_append() -> Result<()> {
    let (runtime, ports) = (tokio::runtime::Runtime::new()?, Ports::reserve()?);
    let disk = MemoryDisk::new(Rng::with_seed(0));
    let host =
        Host { disk: disk.incarnation(), ..os::host(runtime.handle().clone(), runtime.handle().clone()) };
    let options = Options {
        listen: ports.kafka.clone(),
        peer_listen: ports.peer.clone(),
        metrics_listen: ports.http.clone(),
        advertise: None,
        peer_advertise: None,
        ..machine::options(0, 0, &BrokerSettings::from_pairs([])?)
    };
    runtime.spawn(tailrace_server::serve(host, options, Box::pin(std::future::pending())));
    let client = Client::new([ports.kafka.as_str()]);
    client.wait_for_brokers(1)?;
    client.create(NewTopic::new("t", 1).config("flush.messages", "1"))?;
    client.append("t", 0, Batch::of(["first"]))?;

    let mut leader = client.leader("t", 0)?;
    disk.while_syncs_hang(|| {
        // The first of these begins a sync, which the others would wait for if it held a lock.
        for offset in 1..=200 {
            assert_eq!(leader.produce("t", 0, Acks::Leader, &Batch::of(["unsynced"]))?, offset);
        }
        assert_eq!(client.values("t", 0)?, ["first"]);
        leader.send(Connection::BY_NAME, &produce_request("t", 0, Acks::All, &Batch::of(["last"])))
    })?;
    assert_eq!(leader.receive_produced()?, 201);
    Ok(())
}

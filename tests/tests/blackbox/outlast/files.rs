//! A broker that may open few files.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use tailrace_tests::*;

use super::holdings::{descriptors, evicted};
use super::nuisances::{allow_open_files, during_flood, fill_to_pin, silent, stuck_consumer};

fn limited(brokers: usize, file_limit: usize) -> Result<TestCluster> {
    let mut cluster = TestCluster::plan(brokers, &[])?;
    cluster.brokers_mut().iter_mut().for_each(|broker| broker.file_limit = Some(file_limit));
    cluster.start()?;
    Ok(cluster)
}

fn check_never_ran_out(cluster: &Cluster) -> Result<()> {
    cluster.brokers().iter().try_for_each(|broker| {
        let log = fs::read_to_string(&broker.log)?;
        ensure!(!log.contains("Too many open files"), "broker {} ran out of files", broker.id);
        Ok(())
    })
}

#[test]
fn silent_and_idle_connections_make_way_for_a_new_producer() -> Result<()> {
    let cluster = limited(1, 300)?;
    let broker = &cluster[0];
    cluster.client().create(NewTopic::new("t", 1))?;
    let mut established = broker.connect()?;
    established.produce("t", 0, Acks::All, &Batch::of(["before"]))?;

    let flood = silent(&broker.ports.kafka, 320)?;
    assert_eq!(broker.connect()?.produce("t", 0, Acks::All, &Batch::of(["new"]))?, 1);
    assert!(evicted(broker, "idle")? > 250.0);
    drop(flood);

    // These have spoken, as a client library does when it connects.
    let idle =
        |_| wait::until("a place", || broker.connect().and_then(|mut it| it.metadata(&[]).map(|_| it)));
    let limit = broker.metric("tailrace_client_connections_limit")? as usize;
    let _idlers = (0..limit - limit / 10 - 1).map(idle).collect::<Result<Vec<_>>>()?;
    wait::until("a newcomer to be served", || {
        established.metadata(&[])?;
        broker.connect()?.produce("t", 0, Acks::All, &Batch::of(["newer"]))
    })?;
    assert_eq!(established.produce("t", 0, Acks::All, &Batch::of(["after"]))?, 3);
    assert!(fs::read_to_string(&broker.log)?.contains("raise the limit on open files"));
    check_never_ran_out(&cluster)
}

#[test]
#[ignore = "takes over ten seconds: cargo xtask faults"]
fn stuck_consumers_make_way_for_a_new_producer() -> Result<()> {
    let cluster = limited(1, 300)?;
    let (broker, request) = (&cluster[0], fill_to_pin(&cluster.client(), NewTopic::new("t", 1), 3)?);
    let limit = broker.metric("tailrace_client_connections_limit")? as usize;
    let stuck = |_| wait::until("a place", || stuck_consumer(broker, &request));
    let _stuck = (0..limit - limit / 10).map(stuck).collect::<Result<Vec<_>>>()?;
    wait::until("a newcomer to be served", || {
        broker.connect()?.produce("t", 0, Acks::All, &Batch::of(["new"]))
    })?;
    assert!(evicted(broker, "idle")? > 0.0);
    Ok(())
}

#[test]
#[ignore = "opens thousands of connections: cargo xtask faults"]
fn floods_on_every_port_stall_nothing_under_a_limit_of_1024_files() -> Result<()> {
    allow_open_files()?;
    let mut cluster = limited(3, 1024)?;
    let (victim, client) = (cluster.controller()?, cluster.client());
    let others = [(victim + 1) % 3, (victim + 2) % 3];
    let topic = NewTopic::on("t", &[victim, others[0], others[1]]);
    client.create(topic.config("segment.bytes", "1048576").config("flush.messages", "1"))?;
    let (mut established, batch) = (cluster[victim].connect()?, Batch::of([vec![b'x'; 600_000]]));
    established.produce("t", 0, Acks::All, &batch)?;

    let ports = &cluster[victim].ports;
    let addresses = [ports.kafka.clone(), ports.peer.clone(), ports.http.clone()];
    let mut peak = 0;
    during_flood(&addresses, 1100, || {
        // Every write rolls a segment and syncs, and none is tried twice.
        for round in 0..10 {
            let broker = &cluster[victim];
            assert_eq!(established.produce("t", 0, Acks::All, &batch)?, 1 + 2 * round);
            assert_eq!(broker.connect()?.produce("t", 0, Acks::All, &batch)?, 2 + 2 * round);
            broker.get("/healthz")?;
            peak = peak.max(descriptors(broker)?.len());
        }
        // Its raft and its streams have to get in again.
        cluster[others[0]].kill()?;
        cluster.start()?;
        client.create(NewTopic::new("during", 3))?;
        client.wait_for("t", "every replica to be in sync", Partition::is_whole).map(drop)
    })?;
    println!("at most {peak} descriptors; {} connections evicted", evicted(&cluster[victim], "idle")?);
    assert!((400..1000).contains(&peak), "it had {peak} descriptors");
    check_never_ran_out(&cluster)
}

#[test]
#[ignore = "writes to 1,200 partitions: cargo xtask faults"]
fn replies_over_more_partitions_than_there_are_files_keep_within_the_limit() -> Result<()> {
    const PARTITIONS: i32 = 1200;
    let mut cluster = limited(2, 1024)?;
    let client = cluster.client();
    let mut wide = NewTopic::on("wide", &[0, 1]).config("min.insync.replicas", "1");
    let first = wide.0.assignments[0].clone();
    wide.0.assignments = (0..PARTITIONS).map(|index| first.clone().with_partition_index(index)).collect();
    client.create(wide)?;
    cluster[1].terminate()?;
    let (mut connection, batch) = (cluster[0].connect()?, Batch::of([vec![b'w'; 20_000]]));
    for partition in 0..PARTITIONS {
        connection.produce("wide", partition, Acks::Leader, &batch)?;
    }

    let from = |first| fetch_request("wide", (first..PARTITIONS).map(|partition| (partition, 0)), 0);
    let stuck = |first| stuck_consumer(&cluster[0], &from(first));
    let _stuck = [0, 400, 800].map(stuck).into_iter().collect::<Result<Vec<_>>>()?;
    let open = descriptors(&cluster[0])?.len();
    println!("{open} descriptors, {} of them pinned", cluster[0].metric("tailrace_pinned_files")?);
    assert!(open < 600, "it has {open} descriptors");

    // A consumer that reads gets every partition meanwhile, and so does a follower.
    let mut next = 0;
    while next < PARTITIONS {
        let reply = connection.call(Connection::BY_NAME, &from(next))?;
        let served = reply.responses[0]
            .partitions
            .iter()
            .take_while(|it| it.records.as_ref().is_some_and(|records| records.len() > 20_000));
        let served = served.count() as i32;
        ensure!(served > 0, "partition {next} gave no records");
        next += served;
    }
    cluster.start()?;
    client.wait_for("wide", "every replica to be in sync", Partition::is_whole)?;
    check_never_ran_out(&cluster)
}

#[test]
#[ignore = "needs util-linux's prlimit: cargo xtask faults"]
fn a_broker_that_runs_out_of_files_all_the_same_closes_idle_connections() -> Result<()> {
    allow_open_files()?;
    let cluster = limited(1, 4096)?;
    let broker = &cluster[0];
    cluster.client().create(NewTopic::new("t", 1).config("segment.bytes", "1048576"))?;
    let lower = [format!("--pid={}", broker.process()?.id()), "--nofile=400".into()];
    ensure!(Command::new("prlimit").args(lower).status()?.success());
    let _flood = silent(&broker.ports.kafka, 1100)?;
    let (mut producer, batch) = (broker.connect()?, Batch::of([vec![b'x'; 600_000]]));
    for offset in 0..4 {
        assert_eq!(producer.produce("t", 0, Acks::All, &batch)?, offset);
    }
    broker.get("/healthz")?;
    assert!(fs::read_to_string(&broker.log)?.contains("cannot accept a connection"));
    Ok(())
}

//! State that outlives its client, on a broker with little memory.

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::{FindCoordinatorRequest, InitProducerIdRequest};
use tailrace_tests::*;

const SMALLEST: &str = "--memory-bytes=67108864";

#[test]
fn groups_stop_at_their_share_of_memory_and_a_smaller_broker_still_loads_them() -> Result<()> {
    const PARTITIONS: i32 = 250;
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster[0].flags.push("--memory-bytes=134217728".into());
    cluster.start()?;
    let client = cluster.client();
    client.create(NewTopic::new("t", PARTITIONS))?;
    // About 1 MB for each group.
    let commit = |number: usize, offset| {
        let mut group = Group::find(&client, &format!("g{number}"), "t")?;
        let mut request = group.commit_request(&Membership::outsider(), 0, offset);
        let first =
            request.topics[0].partitions[0].clone().with_committed_metadata(Some(text(&"m".repeat(4000))));
        request.topics[0].partitions =
            (0..PARTITIONS).map(|index| first.clone().with_partition_index(index)).collect();
        check(client.connect()?.call(8, &request)?.topics[0].partitions[0].error_code)?;
        group.offsets()
    };
    let is_refused = |number| match commit(number, 1) {
        Err(error) if error.downcast_ref() == Some(&PolicyViolation) => Ok(true),
        committed => committed.map(|_| false),
    };
    let mut groups = 0;
    while !wait::until("an answer", || is_refused(groups))? {
        groups += 1;
        ensure!(groups < 12, "groups took more than a sixteenth of the memory");
    }
    assert!(groups >= 7, "only {groups} fit");
    assert!(cluster[0].metric("tailrace_coordinator_memory_ratio{kind=\"groups\"}")? >= 1.0);

    cluster[0].terminate()?;
    *cluster[0].flags.last_mut().expect("it has flags") = SMALLEST.into();
    cluster.start()?;
    for number in 0..groups {
        assert_eq!(wait::until("a commit", || commit(number, 2))?[&0], 2);
    }
    Ok(())
}

#[test]
fn transactional_ids_stop_at_their_share_of_memory_and_known_ones_go_on() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster[0].flags.push(SMALLEST.into());
    cluster.start()?;
    let mut connection = cluster[0].connect()?;
    let find = new!(FindCoordinatorRequest { key: text("any"), key_type: 1 });
    wait::until("a coordinator", || check(connection.call(3, &find)?.error_code))?;
    let mut is_taken = |number: usize| {
        let id = Some(text(&format!("{number:030000}")).into());
        let request = new!(InitProducerIdRequest { transactional_id: id, transaction_timeout_ms: 1000 });
        wait::until("an answer", || match connection.call(4, &request)?.error_code {
            code if code == PolicyViolation.code() => Ok(false),
            code => check(code).map(|()| true),
        })
    };
    let mut ids = 0;
    while is_taken(ids)? {
        ids += 1;
        ensure!(ids < 150, "ids took more than a sixteenth of the memory");
    }
    assert!(ids > 60, "only {ids} fit");
    assert!(is_taken(0)?);
    Ok(())
}

#[test]
fn a_small_broker_keeps_fewer_partitions_in_fetch_sessions() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    cluster[0].flags.push(SMALLEST.into());
    cluster.start()?;
    let opening = fetch_request("absent", (0..5000).map(|partition| (partition, 0)), 0).with_session_epoch(0);
    let (mut first, mut second) = (cluster[0].connect()?, cluster[0].connect()?);
    assert_ne!(first.call(Connection::BY_NAME, &opening)?.session_id, 0);
    assert_eq!(second.call(Connection::BY_NAME, &opening)?.session_id, 0);
    Ok(())
}

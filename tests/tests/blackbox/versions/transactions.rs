//! Probes of the APIs for transactions, each on a topic of its own.

use anyhow::{Result, bail, ensure};
use kafka_protocol::messages::*;
use tailrace_tests::transaction::Transactional;
use tailrace_tests::*;

use super::{NoProbe, call};

/// `name` is the topic's, the group's and the transaction's.
pub fn probe(client: &Client, key: ApiKey, version: i16, name: &str) -> Result<()> {
    client.create(NewTopic::new(name, 1))?;
    let leader = &mut client.leader(name, 0)?;
    let (mut coordinator, own) = begin(client, name)?;
    let coordinator = &mut coordinator;
    // The coordinator may not have heard of the topic yet.
    wait::until("the partition to be added", || {
        check(add(coordinator, if key == ApiKey::AddPartitionsToTxn { version } else { 3 }, &own, name)?)
    })?;
    wait::until("the batch to be stored", || {
        let reply = leader.call(11, &own.produce(name, 0, Batch::of(["open"]), 0))?;
        check(reply.responses[0].partition_responses[0].error_code)
    })?;
    match key {
        ApiKey::AddPartitionsToTxn => ensure!(open_since(leader, 0, name)? == 0),
        ApiKey::DescribeProducers => ensure!(open_since(leader, version, name)? == 0),
        ApiKey::AddOffsetsToTxn | ApiKey::TxnOffsetCommit => {
            let (adding, committing) =
                if key == ApiKey::AddOffsetsToTxn { (version, 3) } else { (3, version) };
            let mut group = Group::find(client, name, name)?;
            check(call(coordinator, adding, own.add_group(name))?.error_code)?;
            let mut request = own.commit_offset(name, name, 1);
            request.topics[0].topic_id = leader.metadata(&[name])?.topics[0].topic_id;
            let reply = call(&mut group.connection, committing, request)?;
            check(reply.topics[0].partitions[0].error_code)?;
            check(call(coordinator, 3, own.end(true))?.error_code)?;
            wait::until("the offset to show", || {
                ensure!(group.offsets()? == [(0, 1)].into());
                Ok(())
            })?;
        }
        ApiKey::EndTxn => {
            let reply = call(coordinator, version, own.end(true))?;
            check(reply.error_code)?;
            ensure!(version < 5 || reply.producer_epoch == own.producer.epoch + 1, "{reply:?}");
            wait::until("the marker", || {
                ensure!(open_since(leader, 0, name)? == -1);
                Ok(())
            })?;
        }
        ApiKey::WriteTxnMarkers => {
            use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
            let marker = new!(WritableTxnMarker {
                producer_id: own.producer.id.into(),
                producer_epoch: own.producer.epoch,
                topics: vec![new!(WritableTxnMarkerTopic {
                    name: topic_name(name),
                    partition_indexes: vec![0]
                })],
            });
            let reply = call(leader, version, new!(WriteTxnMarkersRequest { markers: vec![marker] }))?;
            check(reply.markers[0].topics[0].partitions[0].error_code)?;
            ensure!(open_since(leader, 0, name)? == -1);
        }
        ApiKey::DescribeTransactions => {
            let request = new!(DescribeTransactionsRequest { transactional_ids: vec![own.id] });
            let state = call(coordinator, version, request)?.transaction_states.remove(0);
            ensure!(
                state.transaction_state.as_str() == "Ongoing" && state.topics[0].partitions == [0],
                "{state:?}"
            );
        }
        ApiKey::ListTransactions => wait::until("the transaction to be listed", || {
            // Any of the broker's shards may still be loading.
            let reply = call(coordinator, version, ListTransactionsRequest::default())?;
            ensure!(
                reply.transaction_states.iter().any(|state| state.transactional_id == own.id),
                "{reply:?}"
            );
            Ok(())
        })?,
        _ => bail!(NoProbe),
    }
    Ok(())
}

/// A new producer, and a connection to its coordinator.
fn begin(client: &Client, id: &str) -> Result<(Connection, Transactional)> {
    wait::until(&format!("the coordinator of {id}"), || {
        let found = client.connect()?.call(3, &transaction::find_coordinator(id))?;
        check(found.error_code)?;
        let mut coordinator = Connection::open(&format!("{}:{}", found.host, found.port))?;
        let reply = coordinator.call(4, &transaction::init(id, 600_000))?;
        check(reply.error_code)?;
        Ok((coordinator, Transactional::new(id, &reply)))
    })
}

/// Returns the partition's error code.
fn add(coordinator: &mut Connection, version: i16, own: &Transactional, topic: &str) -> Result<i16> {
    let single = own.add(topic, &[0]);
    let topics = if version < 4 {
        call(coordinator, version, single)?.results_by_topic_v3_and_below
    } else {
        let only = new!(add_partitions_to_txn_request::AddPartitionsToTxnTransaction {
            transactional_id: own.id.clone(),
            producer_id: own.producer.id.into(),
            producer_epoch: own.producer.epoch,
            topics: single.v3_and_below_topics,
        });
        let request = new!(AddPartitionsToTxnRequest { transactions: vec![only] });
        call(coordinator, version, request)?.results_by_transaction.remove(0).topic_results
    };
    Ok(topics[0].results_by_partition[0].partition_error_code)
}

/// Where the transaction of the topic's only producer starts, or -1.
fn open_since(leader: &mut Connection, version: i16, topic: &str) -> Result<i64> {
    let topic = new!(describe_producers_request::TopicRequest {
        name: topic_name(topic),
        partition_indexes: vec![0]
    });
    let reply = call(leader, version, new!(DescribeProducersRequest { topics: vec![topic] }))?;
    let partition = &reply.topics[0].partitions[0];
    check(partition.error_code)?;
    ensure!(partition.active_producers.len() == 1, "{partition:?}");
    Ok(partition.active_producers[0].current_txn_start_offset)
}

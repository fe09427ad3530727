//! WriteTxnMarkers (key 27), with which `kafka-transactions abort` ends a transaction that hangs.
//! Our coordinators use the peer port instead. Version 2 tells which protocol the transaction ran under.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use tailrace_log::batch::{Marker, Outcome};
use tailrace_metadata::acls::Operation::{Alter, ClusterAction};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_types::ProducerId;
use tailrace_wire::TopicRef;

use crate::api::Call;
use crate::coordinator::markers;
use crate::refused::code_of;

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub async fn handle(call: Call, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut response = WriteTxnMarkersResponse::default();
    for marker in &request.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for &index in &topic.partition_indexes {
                let code = code_of(write(&call, marker, &topic.name, index).await);
                partitions.push(
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code),
                );
            }
            result.topics.push(
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions),
            );
        }
        response.markers.push(result);
    }
    response
}

async fn write(call: &Call, asked: &WritableTxnMarker, topic: &str, index: i32) -> Result<(), ResponseError> {
    if !call.may(ClusterAction, Kind::Cluster, CLUSTER) {
        call.on_cluster(Alter)?;
    }
    let (broker, view) = (call.broker(), call.broker().view());
    let topic = TopicRef::Name(topic.into());
    view.held(&topic, index).map_err(|_| ResponseError::UnknownTopicOrPartition)?;
    let replica = view.led(&topic, index)?.replica;
    let producer = ProducerId::from_wire(asked.producer_id.0).ok_or(ResponseError::InvalidRequest)?;
    let known = replica.with_log(|log| log.producer(producer));
    if known.and_then(|known| known.coordinator_epoch) > Some(asked.coordinator_epoch) {
        return Err(ResponseError::TransactionCoordinatorFenced);
    }
    // Under KIP-890 a marker has the next epoch, so this one is an earlier transaction's.
    let is_late = known.is_some_and(|known| {
        known.epoch == asked.producer_epoch && known.epoch < i16::MAX && known.open_since.is_some()
    });
    if asked.transaction_version >= 2 && is_late {
        return Err(ResponseError::InvalidProducerEpoch);
    }
    let marker = Marker {
        producer,
        producer_epoch: asked.producer_epoch,
        outcome: Outcome { committed: asked.transaction_result, coordinator_epoch: asked.coordinator_epoch },
        decided: known.and_then(|known| known.last_decided).unwrap_or_default().next().max(broker.node.now()),
    };
    markers::write(broker, marker, &[replica.id]).await.into_iter().collect()
}

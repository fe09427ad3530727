//! WriteTxnMarkers (key 27), with which `kafka-transactions abort` ends a transaction that hangs.
//! Our coordinators use the peer port instead. Version 2 tells which protocol the transaction ran under.

use std::ops::RangeInclusive;

use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use tailrace_log::batch::Outcome;
use tailrace_types::ProducerId;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;
use crate::ops::ForcedMarker;

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub async fn handle(ctx: RequestContext, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut response = WriteTxnMarkersResponse::default();
    for marker in &request.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for topic in &marker.topics {
            let mut partitions = Vec::new();
            for &index in &topic.partition_indexes {
                let code = code_of(
                    ctx.ops().force_marker(ctx.principal(), &translate(marker), &topic.name, index).await,
                );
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

fn translate(asked: &WritableTxnMarker) -> ForcedMarker {
    ForcedMarker {
        producer: ProducerId::from_wire(asked.producer_id.0),
        producer_epoch: asked.producer_epoch,
        outcome: Outcome { committed: asked.transaction_result, coordinator_epoch: asked.coordinator_epoch },
        has_own_epoch: asked.transaction_version >= 2,
    }
}

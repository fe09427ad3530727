//! DescribeCluster (key 60). Version 1 can ask for controllers, which have no port of their own
//! here, and 2 for fenced brokers.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{MismatchedEndpointType, UnsupportedEndpointType};
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use tailrace_metadata::acls::{CLUSTER, Kind};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(ctx: RequestContext, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = if request.endpoint_type == CONTROLLERS {
            MismatchedEndpointType
        } else {
            UnsupportedEndpointType
        };
        let message = "Tailrace has only broker endpoints; use --bootstrap-server";
        return response.with_error_code(error.code()).with_error_message(Some(message.into()));
    }
    let cluster = ctx.ops().describe_cluster();
    let listed =
        cluster.image.brokers.values().filter(|broker| broker.is_live() || request.include_fenced_brokers);
    let brokers = listed.filter_map(|broker| {
        let address = ctx.address_of(broker)?;
        let entry = DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(text(&address.host))
            .with_port(address.port.into())
            .with_rack(broker.rack.name().map(text));
        Some(entry.with_is_fenced(!broker.is_live()))
    });
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = ctx.operations_on(Kind::Cluster, CLUSTER);
    }
    response
        .with_brokers(brokers.collect())
        .with_cluster_id(cluster.id.to_string().into())
        .with_controller_id(cluster.controller.0.into())
}

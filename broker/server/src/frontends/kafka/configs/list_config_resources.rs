//! ListConfigResources (key 74). Version 0 lists clients' metric subscriptions, of which there are none.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use tailrace_metadata::acls::Operation::DescribeConfigs;

use super::{BROKER, GROUP, TOPIC};
use crate::api::Call;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;

pub async fn handle(call: Call, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let (response, types) = (ListConfigResourcesResponse::default(), &request.resource_types);
    if let Err(error) = call.on_cluster(DescribeConfigs) {
        return response.with_error_code(error.code());
    }
    if types.iter().any(|kind| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let image = call.broker().node.image();
    let topics = image.topics().map(|topic| (TOPIC, topic.name.to_string()));
    let brokers = image.live_brokers().map(|broker| (BROKER, broker.id.to_string()));
    let all = topics.chain(brokers).chain(image.configured_groups().map(|id| (GROUP, id.to_owned())));
    let asked = [TOPIC, BROKER, GROUP]
        .into_iter()
        .filter(|kind| call.version >= 1 && (types.is_empty() || types.contains(kind)));
    let asked: Vec<_> = asked.collect();
    let resources = all.filter(|(kind, _)| asked.contains(kind));
    let resource = |(kind, name): (_, String)| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
    };
    response.with_config_resources(resources.map(resource).collect())
}

//! ListConfigResources (key 74). Version 0 lists clients' metric subscriptions, of which there are none.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::{BROKER, GROUP, TOPIC, resource};
use crate::frontends::kafka::context::RequestContext;
use crate::ops::ResourceKind;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;

pub async fn handle(ctx: RequestContext, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let (response, types) = (ListConfigResourcesResponse::default(), &request.resource_types);
    let asked = [TOPIC, BROKER, GROUP]
        .into_iter()
        .filter(|code| ctx.version >= 1 && (types.is_empty() || types.contains(code)));
    let kinds =
        match types.iter().all(|code| [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(code)) {
            true => Ok(asked.map(|code| resource(code, "").kind).collect()),
            false => Err(ResponseError::UnsupportedVersion),
        };
    let entry = |(kind, name): (_, String)| {
        let code = match kind {
            ResourceKind::Topic => TOPIC,
            ResourceKind::Broker => BROKER,
            ResourceKind::Group => GROUP,
            ResourceKind::Unknown(code) => code,
        };
        ConfigResource::default().with_resource_type(code).with_resource_name(name.into())
    };
    match ctx.ops().list_config_resources(ctx.principal(), kinds) {
        Ok(found) => response.with_config_resources(found.into_iter().map(entry).collect()),
        Err(error) => response.with_error_code(error.code()),
    }
}

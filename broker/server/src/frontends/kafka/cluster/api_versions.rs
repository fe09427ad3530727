//! ApiVersions (key 18). It shows the table that routes requests, so it advertises only what works.
//! In version 5 a client says which broker it means to reach (KIP-1242).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::features;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::pending::{Pending, reply};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(ctx: RequestContext, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if let Err(error) = check(&ctx, &request) {
        return ApiVersionsResponse::default().with_error_code(error.code());
    }
    let response = ApiVersionsResponse::default()
        .with_api_keys(ctx.session.served.iter().map(|(key, versions)| entry(*key, versions)).collect());
    if ctx.version >= 3 { features::add_to(response, ctx.env().image().format()) } else { response }
}

fn check(ctx: &RequestContext, request: &ApiVersionsRequest) -> Result<(), ResponseError> {
    let software = [&request.client_software_name, &request.client_software_version];
    if ctx.version >= 3 && !software.into_iter().all(|name| is_legal(name)) {
        return Err(ResponseError::InvalidRequest);
    }
    let is_meant =
        |cluster, id| cluster == ctx.ops().describe_cluster().id.to_string() && id == ctx.env().id.0;
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ResponseError::InvalidRequest),
        (Some(cluster), id) if is_meant(cluster, id) => Ok(()),
        _ => Err(ResponseError::RebootstrapRequired),
    }
}

/// Letters and digits, with dots and dashes only between them (KIP-511).
fn is_legal(name: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|it| is_plain(it) || ".-".contains(it))
}

/// A client that is newer than we are learns our range from a version 0 reply, and asks again.
pub fn refuse_version(ctx: RequestContext) -> Pending {
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![entry(ApiKey::ApiVersions, &VERSIONS)]);
    Pending::in_turn(async move { reply(ctx.correlation_id, 0, response) })
}

fn entry(key: ApiKey, versions: &RangeInclusive<i16>) -> ApiVersion {
    // Older librdkafka compresses only if Produce is advertised from 0 (KAFKA-18659).
    let lowest = if key == ApiKey::Produce { 0 } else { *versions.start() };
    ApiVersion::default().with_api_key(key as i16).with_min_version(lowest).with_max_version(*versions.end())
}

//! DescribeClientQuotas (key 48).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidRequest, UnsupportedVersion};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use tailrace_metadata::quotas::{Entity, Pick, Quota};
use tailrace_partition::{ApiError, refuse};

use super::{CLIENT_ID, RATES, USER};
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;
const IP: &str = "ip";

pub async fn handle(
    ctx: RequestContext,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let filter = check(&request.components).map(|()| |entity: &Entity| is_wanted(entity, &request));
    let (mut response, found) =
        (DescribeClientQuotasResponse::default(), ctx.ops().describe_quotas(ctx.principal(), filter));
    (response.error_code, response.error_message) = code_and_message(&found);
    response.with_entries(
        found.ok().map(|quotas| quotas.chunk_by(|a, b| a.entity == b.entity).map(entry).collect()),
    )
}

fn check(components: &[ComponentData]) -> Result<(), ApiError> {
    for (place, component) in components.iter().enumerate() {
        if ![USER, CLIENT_ID, IP].contains(&&*component.entity_type) {
            return refuse(UnsupportedVersion, "a quota belongs to a user, a client-id, or both");
        }
        if components[..place].iter().any(|earlier| earlier.entity_type == component.entity_type) {
            return refuse(InvalidRequest, "the filter has a type twice");
        }
        if !matches!((component.match_type, &component._match), (EXACT, Some(_)) | (DEFAULT | ANY, None)) {
            return refuse(InvalidRequest, "an exact match needs a name, and the other two kinds take none");
        }
    }
    Ok(())
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, &Pick)> {
    [(USER, &entity.user), (CLIENT_ID, &entity.client)].into_iter().filter(|(_, pick)| **pick != Pick::All)
}

fn is_wanted(entity: &Entity, request: &DescribeClientQuotasRequest) -> bool {
    let matches = |component: &ComponentData| {
        parts(entity).filter(|(kind, _)| **kind == *component.entity_type).any(|(_, pick)| {
            match (component.match_type, pick) {
                (EXACT, Pick::Named(name)) => component._match.as_deref() == Some(name),
                (kind, pick) => kind == ANY || (kind == DEFAULT && *pick == Pick::Default),
            }
        })
    };
    request.components.iter().all(matches)
        && (!request.strict || parts(entity).count() == request.components.len())
}

fn entry(quotas: &[Quota]) -> EntryData {
    let entity = parts(&quotas[0].entity).map(|(kind, pick)| {
        let name = if let Pick::Named(name) = pick { Some(text(name)) } else { None };
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
    });
    let values = RATES.iter().filter_map(|&(key, flow)| {
        let quota = quotas.iter().find(|quota| quota.flow == flow)?;
        Some(ValueData::default().with_key(key.into()).with_value(quota.bytes_per_second as f64))
    });
    EntryData::default().with_entity(entity.collect()).with_values(values.collect())
}

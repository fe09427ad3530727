//! AlterClientQuotas (key 49), for the byte rates of users and client ids.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as response,
};
use tailrace_metadata::quotas::{Entity, Flow, Pick};
use tailrace_partition::{ApiError, refuse};

use super::{CLIENT_ID, RATES, USER};
use crate::frontends::kafka::change_options;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::ops::QuotaChange;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(ctx: RequestContext, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let asked = request.entries.iter().map(|entry| {
        (
            Vec::from_iter(entry.entity.iter().map(|part| (&part.entity_type, &part.entity_name))),
            translate(entry),
        )
    });
    let asked: Vec<_> = asked.collect();
    let answers = ctx.ops().alter_quotas(ctx.principal(), &asked, change_options(request.validate_only, 0));
    let entries = answers.await.into_iter().map(|(place, answer)| {
        let entry = &request.entries[place];
        let entity = entry.entity.iter().map(|part| {
            response::EntityData::default()
                .with_entity_type(part.entity_type.clone())
                .with_entity_name(part.entity_name.clone())
        });
        let mut result = response::EntryData::default().with_entity(entity.collect());
        (result.error_code, result.error_message) = code_and_message(&answer);
        result
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn translate(entry: &EntryData) -> QuotaChange {
    let mut entity = Entity { user: Pick::All, client: Pick::All };
    for part in &entry.entity {
        let pick = match &*part.entity_type {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client,
            _ => return refuse(InvalidRequest, "a quota belongs to a user, a client-id, or both"),
        };
        if *pick != Pick::All {
            return refuse(InvalidRequest, "the entity has a type twice");
        }
        *pick = part.entity_name.as_ref().map_or(Pick::Default, |name| Pick::Named(name.to_string()));
    }
    let changes = entry.ops.iter().map(change).collect::<Result<Vec<_>, _>>()?;
    if RATES.iter().any(|(_, flow)| changes.iter().filter(|(other, _)| other == flow).count() > 1) {
        return refuse(InvalidRequest, "the request names a quota more than once");
    }
    Ok((entity, changes))
}

fn change(op: &OpData) -> Result<(Flow, Option<u64>), ApiError> {
    let Some(&(name, flow)) = RATES.iter().find(|(name, _)| **name == *op.key) else {
        return refuse(InvalidRequest, "the only quotas are producer_byte_rate and consumer_byte_rate");
    };
    let is_rate = (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0;
    if !op.remove && !is_rate {
        return refuse(InvalidRequest, format!("{name} must be a whole number from 1 up"));
    }
    Ok((flow, (!op.remove).then_some(op.value as u64)))
}

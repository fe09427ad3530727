//! AlterClientQuotas (key 49), for the byte rates of users and client ids.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as response,
};
use tailrace_metadata::Command;
use tailrace_metadata::acls::Operation::AlterConfigs;
use tailrace_metadata::quotas::{Entity, Flow, Pick};

use super::{CLIENT_ID, RATES, USER};
use crate::api::{Call, admin};
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(call: Call, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let answers = admin::decide(
        &call,
        &request.entries,
        |entry| entry.entity.iter().map(|part| (&part.entity_type, &part.entity_name)).collect::<Vec<_>>(),
        |_, entry| plan(&call, entry),
        request.validate_only,
        admin::deadline(admin::DEFAULT_TIMEOUT_MS),
    );
    let entries = answers.await.into_iter().map(|(entry, answer)| {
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

fn plan(call: &Call, entry: &EntryData) -> Result<Command, Refused> {
    call.on_cluster(AlterConfigs)?;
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
    Ok(Command::AlterQuotas(entity, changes))
}

fn change(op: &OpData) -> Result<(Flow, Option<u64>), Refused> {
    let Some(&(name, flow)) = RATES.iter().find(|(name, _)| **name == *op.key) else {
        return refuse(InvalidRequest, "the only quotas are producer_byte_rate and consumer_byte_rate");
    };
    let is_rate = (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0;
    if !op.remove && !is_rate {
        return refuse(InvalidRequest, format!("{name} must be a whole number from 1 up"));
    }
    Ok((flow, (!op.remove).then_some(op.value as u64)))
}

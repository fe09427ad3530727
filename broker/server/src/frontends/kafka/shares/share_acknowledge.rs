//! ShareAcknowledge (key 79). Version 2 adds renewals (KIP-1222).

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use tailrace_wire::WireError;
use tailrace_wire::share;

use super::visit::{Visit, refusal, reply};
use crate::api::{Call, Pending};
use crate::coordinator;

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    let request = share::decode(&body, call.version, false)?;
    Ok(Pending::in_turn(async move {
        let response = match Visit::begin(&call, &request, false) {
            Ok(visit) => visit.end(coordinator::deadline(call.broker())).await,
            Err(refused) => refusal(refused),
        };
        reply(call, response, false, Duration::ZERO)
    }))
}

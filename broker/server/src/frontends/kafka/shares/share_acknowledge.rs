//! ShareAcknowledge (key 79). Version 2 adds renewals (KIP-1222).

use std::ops::RangeInclusive;

use bytes::Bytes;
use tailrace_wire::{WireError, share};

use super::codec;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::pending::Pending;

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    let request = share::decode(&body, ctx.version, false)?;
    Ok(Pending::in_turn(async move {
        let served = codec::serve(&ctx, &request, None).await;
        codec::reply(ctx, served, false)
    }))
}

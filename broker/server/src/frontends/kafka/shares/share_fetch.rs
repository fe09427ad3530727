//! ShareFetch (key 78): acknowledges, and then locks and sends records. Version 2 adds renewals, and a
//! strict limit on records (KIP-1206). It answers as soon as it has any, whatever `min_bytes` says.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError::InvalidRequest;
use tailrace_partition::{ApiError, refuse};
use tailrace_wire::WireError;
use tailrace_wire::share::{self, Request};

use super::codec;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::millis;
use crate::frontends::kafka::pending::Pending;
use crate::ops::ShareFetch;

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    let request = share::decode(&body, ctx.version, true)?;
    Ok(Pending::in_turn(async move {
        let served = async { codec::serve(&ctx, &request, Some(limits(&request)?)).await };
        let served = served.await;
        codec::reply(ctx, served, true)
    }))
}

fn limits(
    &Request { max_wait_ms, min_bytes, max_bytes, max_records, is_strict, renews, .. }: &Request,
) -> Result<ShareFetch, ApiError> {
    if renews && [max_wait_ms, min_bytes, max_bytes, max_records] != [0; 4] {
        return refuse(
            InvalidRequest,
            "a fetch that renews locks must set its wait, its sizes and its records to 0",
        );
    }
    Ok(ShareFetch {
        max_wait: millis(max_wait_ms),
        max_bytes: max_bytes.max(0) as usize,
        max_records: max_records.max(0) as usize,
        is_strict,
    })
}

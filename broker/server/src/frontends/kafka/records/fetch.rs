//! Fetch (key 1), for consumers. Version 7 adds sessions, 9 leader epochs, 11 reads from a follower in the client's
//! rack, 13 names topics by id, and 16 adds leader hints.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError::{FencedLeaderEpoch, NotLeaderOrFollower};
use kafka_protocol::messages::FetchRequest;
use tailrace_wire::{WireError, fetch};

use super::{READ_COMMITTED, clients};
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::millis;
use crate::frontends::kafka::pending::{Pending, Reply, Sent};
use crate::ops::{FetchOptions, Fetched};

pub const VERSIONS: RangeInclusive<i16> = 4..=18;
const FIRST_WITH_HINTS: i16 = 16;

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    let request: FetchRequest = tailrace_wire::decode(body, ctx.version)?;
    let reply = async move {
        let (ops, slot) = (ctx.ops(), &ctx.session.fetches);
        let taken = slot.take(&request, ctx.version, &ops.fetch_allowance, || ctx.env().host.system.random());
        let (error, id, Fetched { mut outcomes, lease, pause }) = match taken {
            Ok(mut session) => {
                let answer = (
                    0,
                    session.id(),
                    ops.fetch(ctx.client(), options(&ctx, &request), &mut session.subscription).await,
                );
                slot.put_back(session);
                answer
            }
            Err(error) => (error.code(), 0, Fetched::default()),
        };
        let moved = [NotLeaderOrFollower.code(), FencedLeaderEpoch.code()];
        for outcome in
            outcomes.iter_mut().filter(|it| ctx.version >= FIRST_WITH_HINTS && moved.contains(&it.error))
        {
            outcome.leader = ctx.leader_hint(&outcome.topic, outcome.index);
        }
        let first = outcomes.iter().map(|outcome| outcome.error).find(|code| *code != 0).unwrap_or(error);
        Box::new(move |out: &mut _| {
            fetch::encode(
                out,
                ctx.correlation_id,
                ctx.version,
                pause.as_millis() as i32,
                error,
                id,
                outcomes,
            )?;
            out.keep_until_sent(lease);
            Ok(Sent { error: first, pause })
        }) as Reply
    };
    Ok(Pending::in_turn(reply))
}

fn options<'a>(ctx: &RequestContext, request: &'a FetchRequest) -> FetchOptions<'a> {
    FetchOptions {
        max_wait: millis(request.max_wait_ms),
        min_bytes: request.min_bytes.max(0) as usize,
        max_bytes: request.max_bytes.max(0) as usize,
        read_committed: request.isolation_level == READ_COMMITTED,
        rack: (!request.rack_id.is_empty()).then_some((&request.rack_id, ctx.session.login.config.port)),
        skip: clients::skip_for(request, ctx.version),
        follows_only_records: clients::follows_only_records(request),
    }
}

//! Produce (key 0). Version 7 allows zstd, 10 adds leader hints, 12 adds partitions to a
//! transaction by itself (KIP-890), and 13 names topics by id.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{
    InvalidRequiredAcks, InvalidTxnState, NotLeaderOrFollower, TransactionAbortable,
};
use tailrace_partition::{Acks, ApiError, refuse};
use tailrace_types::{Offset, Timestamp};
use tailrace_wire::WireError;
use tailrace_wire::produce::{self, Outcome, Request};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::millis;
use crate::frontends::kafka::pending::{Pending, Reply, Sent};
use crate::ops::{Commits, Origin, ProduceRequest, Produced, Rejection};

pub const VERSIONS: RangeInclusive<i16> = 3..=13;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_ABORTABLE: i16 = 11;
const FIRST_THAT_ADDS: i16 = 12;

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    let (bytes, Request { transactional_id, acks, timeout_ms, parts }) =
        (body.len(), produce::decode(body, ctx.version)?);
    let (partitions, is_answered) = (parts.len(), acks != 0);
    let request = ProduceRequest {
        origin: Origin::Client,
        transactional_id,
        acks: match acks {
            0 | 1 => Ok(Acks::Leader),
            -1 => Ok(Acks::All),
            _ => refuse(InvalidRequiredAcks, "acks must be 0, 1 or -1"),
        },
        timeout: millis(timeout_ms),
        parts,
        bytes,
        allows_zstd: ctx.version >= FIRST_WITH_ZSTD,
        adds_partitions: ctx.version >= FIRST_THAT_ADDS,
    };
    let mut write = ctx.ops().produce(ctx.client(), request);
    let pause = write.pause;
    if write.is_appended() {
        return Ok(Pending::pipelined(partitions, respond(ctx, write.into_commits(), is_answered, pause)));
    }
    let pending = Pending::in_turn(async move {
        write.append_rest(ctx.ops(), ctx.client()).await;
        respond(ctx, write.into_commits(), is_answered, pause).await
    });
    Ok(Pending { is_slowed: !pause.is_zero(), outlasts_client: !is_answered, ..pending })
}

/// The wait that it returns keeps nothing of the request's frame.
fn respond(
    ctx: RequestContext,
    commits: Commits,
    is_answered: bool,
    pause: Duration,
) -> impl Future<Output = Reply> {
    let ctx = RequestContext { client_id: Bytes::new(), ..ctx };
    async move {
        let outcomes: Vec<_> =
            commits.wait(&ctx.session.connection).await.into_iter().map(|part| outcome(&ctx, part)).collect();
        let error = outcomes.iter().map(|outcome| outcome.error).find(|code| *code != 0).unwrap_or(0);
        Box::new(move |out: &mut _| {
            if is_answered {
                produce::encode(out, ctx.correlation_id, ctx.version, pause.as_millis() as i32, &outcomes);
            } else if error != 0 {
                // With no reply to carry the error, only a closed connection makes the client look again.
                return Err(io::Error::other(format!("an acks=0 write failed with error {error}")));
            }
            Ok(Sent { error, pause })
        }) as Reply
    }
}

fn outcome(ctx: &RequestContext, Produced { topic, index, result }: Produced) -> Outcome {
    let mut outcome = Outcome {
        topic,
        index,
        error: 0,
        message: None,
        bad_record: None,
        base_offset: -1,
        append_time: -1,
        log_start: -1,
        leader: None,
    };
    match result {
        Ok(appended) => {
            (outcome.base_offset, outcome.log_start) = (appended.base.0, appended.log_start.0);
            outcome.append_time = Timestamp::to_wire(appended.append_time);
        }
        Err(Rejection { refused: ApiError { error, message }, record, log_start }) => {
            let error = if error == TransactionAbortable && ctx.version < FIRST_ABORTABLE {
                InvalidTxnState
            } else {
                error
            };
            (outcome.error, outcome.message) =
                (error.code(), Some(message).filter(|message| !message.is_empty()));
            (outcome.bad_record, outcome.log_start) = (record, Offset::to_wire(log_start));
            if error == NotLeaderOrFollower {
                outcome.leader =
                    ctx.leader_hint(&outcome.topic, index).filter(|hint| hint.id != ctx.env().id);
            }
        }
    }
    outcome
}

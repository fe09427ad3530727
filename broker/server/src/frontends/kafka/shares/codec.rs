//! What ShareFetch and ShareAcknowledge have in common: the acknowledgements and the reply.

use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidRequest, NotLeaderOrFollower};
use tailrace_coordinator::queue::{AcknowledgeError, AcknowledgeType, Acknowledgement};
use tailrace_partition::{ApiError, refuse};
use tailrace_types::PartitionId;
use tailrace_wire::share::{Acknowledged, Fault, Outcome, Request, Response};
use tailrace_wire::{Lease, TopicRef};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::pending::{Reply, Sent};
use crate::ops::{ShareFetch, ShareOutcome, ShareRequest, ShareResponse};

/// With `None` it only acknowledges.
pub async fn serve(
    ctx: &RequestContext,
    request: &Request,
    fetch: Option<ShareFetch>,
) -> Result<ShareResponse, ApiError> {
    let partitions =
        request.partitions.iter().map(|(id, all)| (*id, translate(all, ctx.version >= 2 && request.renews)));
    let request = ShareRequest {
        group: request.group.as_deref(),
        member: request.member.as_deref(),
        session_epoch: request.session_epoch,
        partitions: partitions.collect(),
        forgotten: &request.forgotten,
        fetch,
    };
    ctx.ops().share_fetch(ctx.client(), request).await
}

fn translate(all: &[Acknowledged], may_renew: bool) -> Result<Vec<Acknowledgement>, ApiError> {
    let ack_type = |kind: &u8| match kind {
        0 => Ok(AcknowledgeType::Gap),
        1 => Ok(AcknowledgeType::Accept),
        2 => Ok(AcknowledgeType::Release),
        3 => Ok(AcknowledgeType::Reject),
        4 if may_renew => Ok(AcknowledgeType::Renew),
        _ => refuse(InvalidRequest, format!("this request cannot have acknowledgements of type {kind}")),
    };
    let one = |it: &Acknowledged| {
        Ok(Acknowledgement {
            offsets: it.offsets.clone(),
            types: it.types.iter().map(ack_type).collect::<Result<_, _>>()?,
        })
    };
    let all = all.iter().map(one).collect::<Result<Vec<_>, ApiError>>()?;
    if Acknowledgement::are_sound(&all) {
        Ok(all)
    } else {
        refuse(InvalidRequest, AcknowledgeError::Malformed.to_string())
    }
}

pub fn fault(ApiError { error, message }: ApiError) -> Fault {
    Fault(error.code(), Some(message).filter(|it| !it.is_empty()))
}

pub fn reply(ctx: RequestContext, served: Result<ShareResponse, ApiError>, is_fetch: bool) -> Reply {
    let (response, lease, pause) = match served {
        Ok(ShareResponse { lock, outcomes, lease, pause }) => {
            let outcomes = outcomes.into_iter().map(|(id, it)| (id, outcome(&ctx, id, it))).collect();
            (
                Response {
                    throttle_ms: pause.as_millis() as i32,
                    lock_ms: lock.as_millis() as i32,
                    outcomes,
                    fault: Fault::default(),
                },
                lease,
                pause,
            )
        }
        Err(refused) => {
            (Response { fault: fault(refused), ..Response::default() }, Lease::default(), Duration::ZERO)
        }
    };
    Box::new(move |out: &mut _| {
        response.encode(out, ctx.correlation_id, ctx.version, is_fetch)?;
        out.keep_until_sent(lease);
        let mut codes = response.outcomes.iter().flat_map(|(_, it)| [it.fetch.0, it.acknowledge.0]);
        Ok(Sent { error: codes.find(|code| *code != 0).unwrap_or(response.fault.0), pause })
    })
}

fn outcome(
    ctx: &RequestContext,
    id: PartitionId,
    ShareOutcome { fetch_error, acknowledge_error, records, acquired }: ShareOutcome,
) -> Outcome {
    let has_moved = fetch_error.iter().chain(&acknowledge_error).any(|it| it.error == NotLeaderOrFollower);
    let leader = has_moved.then(|| ctx.leader_hint(&TopicRef::Id(id.topic), id.index)).flatten();
    let runs = acquired.chunk_by(|a, b| (a.0.next(), a.1) == *b);
    Outcome {
        fetch: fetch_error.map(fault).unwrap_or_default(),
        acknowledge: acknowledge_error.map(fault).unwrap_or_default(),
        leader: leader.filter(|hint| hint.id != ctx.env().id),
        records,
        acquired: runs.map(|run| (run[0].0.0..=run[run.len() - 1].0.0, run[0].1.into())).collect(),
    }
}

//! What ShareFetch and ShareAcknowledge have in common: the session, the acknowledgements and the reply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidRequest, NotLeaderOrFollower};
use tailrace_coordinator::queue::{AcknowledgeError, Acknowledgement, Verdict};
use tailrace_metadata::acls::Operation::Read;
use tailrace_types::PartitionId;
use tailrace_wire::TopicRef;
use tailrace_wire::share::{Acknowledged, Fault, Outcome, Request, Response};
use tokio::time::Instant;

use crate::api::{Call, Reply, Sent};
use crate::queues::{CLOSE, Group, OPEN, Receipt, Seat, source_of};
use crate::refused::{Refused, refuse};

const MAX_MEMBER_ID_BYTES: usize = 255;

/// One request of one member.
pub struct Visit<'a> {
    pub call: &'a Call,
    pub group: Arc<Group>,
    pub seat: Seat,
    pub outcomes: BTreeMap<PartitionId, Outcome>,
    receipts: Vec<(PartitionId, Receipt)>,
}

impl<'a> Visit<'a> {
    /// Takes the acknowledgements, and closes the session if the request asks for that.
    pub fn begin(call: &'a Call, request: &Request, is_fetch: bool) -> Result<Visit<'a>, Refused> {
        request.group.iter().try_for_each(|group| call.on_group(Read, group))?;
        let member = request.member.as_deref().filter(|id| (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()));
        let (Some(group), Some(member)) = (&request.group, member) else {
            return refuse(InvalidRequest, "the request needs a group id, and a member id of 1 to 255 bytes");
        };
        let acknowledged = || request.partitions.iter().filter(|(_, all)| !all.is_empty() || !is_fetch);
        if is_fetch && request.session_epoch == OPEN && acknowledged().next().is_some() {
            return refuse(InvalidRequest, "a fetch that opens a session cannot acknowledge");
        }
        let (broker, view) = (call.broker(), call.broker().view());
        let group = broker.queues.group(broker, group);
        let seat = group.sit(broker, &call.session.shares, member, request, is_fetch)?;
        let (config, mut outcomes, mut receipts) =
            (group.config(&view), BTreeMap::<_, Outcome>::new(), Vec::new());
        for (id, all) in acknowledged() {
            let settle = || {
                call.on_topic_in(Read, &view.image, &TopicRef::Id(id.topic))?;
                let all = translate(all, call.version >= 2 && request.renews)?;
                let source = source_of(&view, &config, *id)?;
                (!all.is_empty()).then(|| group.acknowledge(*id, &source, seat.holder, &all)).transpose()
            };
            let outcome = outcomes.entry(*id).or_default();
            match settle() {
                Ok(receipt) => receipts.extend(receipt.map(|receipt| (*id, receipt))),
                Err(refused) => outcome.acknowledge = fault(refused),
            }
        }
        if request.session_epoch == CLOSE {
            group.leave(seat.holder);
        }
        Ok(Visit { call, group, seat, outcomes, receipts })
    }

    /// Waits until the acknowledgements are committed.
    pub async fn end(mut self, deadline: Instant) -> Response {
        for (id, receipt) in self.receipts {
            if let Err(error) = self.group.stored(receipt, deadline).await {
                self.outcomes.entry(id).or_default().acknowledge = fault(error.into());
            }
        }
        let broker = self.call.broker();
        for (id, outcome) in &mut self.outcomes {
            if [outcome.fetch.0, outcome.acknowledge.0].contains(&NotLeaderOrFollower.code()) {
                outcome.leader =
                    self.call.leader_hint(&broker.node.image(), *id).filter(|hint| hint.id != broker.id);
            }
        }
        let lock_ms = self.group.config(&broker.view()).lock.as_millis() as i32;
        Response { lock_ms, outcomes: self.outcomes.into_iter().collect(), ..Response::default() }
    }
}

fn translate(all: &[Acknowledged], may_renew: bool) -> Result<Vec<Acknowledgement>, Refused> {
    let verdict = |kind: &u8| match kind {
        0 => Ok(Verdict::Gap),
        1 => Ok(Verdict::Accept),
        2 => Ok(Verdict::Release),
        3 => Ok(Verdict::Reject),
        4 if may_renew => Ok(Verdict::Renew),
        _ => refuse(InvalidRequest, format!("this request cannot have acknowledgements of type {kind}")),
    };
    let one = |it: &Acknowledged| {
        Ok(Acknowledgement {
            offsets: it.offsets.clone(),
            verdicts: it.types.iter().map(verdict).collect::<Result<_, _>>()?,
        })
    };
    let all = all.iter().map(one).collect::<Result<Vec<_>, Refused>>()?;
    if Acknowledgement::are_sound(&all) {
        Ok(all)
    } else {
        refuse(InvalidRequest, AcknowledgeError::Malformed.to_string())
    }
}

pub fn fault(Refused { error, message }: Refused) -> Fault {
    Fault(error.code(), Some(message).filter(|it| !it.is_empty()))
}

pub fn refusal(refused: Refused) -> Response {
    Response { fault: fault(refused), ..Response::default() }
}

pub fn reply(call: Call, mut response: Response, is_fetch: bool, pause: Duration) -> Reply {
    response.throttle_ms = pause.as_millis() as i32;
    Box::new(move |out: &mut _| {
        response.encode(out, call.correlation_id, call.version, is_fetch)?;
        let mut codes = response.outcomes.iter().flat_map(|(_, it)| [it.fetch.0, it.acknowledge.0]);
        Ok(Sent { error: codes.find(|code| *code != 0).unwrap_or(response.fault.0), pause })
    })
}

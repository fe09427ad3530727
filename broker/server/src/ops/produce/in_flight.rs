//! One Produce request, from its first append to its reply: [`Writing`].

use std::cell::Cell;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_metadata::acls::Operation::Write;
use tailrace_types::{Offset, PartitionId, Timestamp};
use tailrace_wire::produce::{self, Outcome, Part, Request};

use super::appender::{Appender, Recompressed, Rejection, Unstored};
use super::{Opening, is_transactional};
use crate::api::checks::Checked;
use crate::api::{Call, Reply, Sent, deadline_after};
use crate::recompression::Recompression;
use crate::refused::{Refused, refuse};
use crate::replica::{Acks, Commit, Terms, View};

pub(super) struct Writing {
    pub call: Call,
    pub request: Request,
    may_transact: Checked,
    /// In the order of their places.
    pub openings: Vec<Opening>,
    /// One for each part that has been dealt with.
    outcomes: Vec<Outcome>,
    commits: Vec<(usize, Commit)>,
    decompressed: Cell<usize>,
}

impl Writing {
    pub fn new(call: Call, request: Request, may_transact: Checked, openings: Vec<Opening>) -> Writing {
        let outcomes = Vec::with_capacity(request.parts.len());
        Writing {
            call,
            request,
            may_transact,
            openings,
            outcomes,
            commits: Vec::new(),
            decompressed: Cell::new(0),
        }
    }

    /// Appends the parts in order, until one needs recompressing. Call it again with the result.
    pub fn append(&mut self, mut recompressed: Option<Recompressed>) -> Option<Box<Recompression>> {
        let Writing { call, request, may_transact, openings, outcomes, commits, decompressed } = self;
        let view = call.broker().brief_view();
        let appender = Appender::new(call, &view, decompressed);
        for (place, part) in request.parts.iter().enumerate().skip(outcomes.len()) {
            let opening = openings.binary_search_by_key(&place, |it| it.place).ok().map(|at| &openings[at]);
            let checked = match may_transact {
                Err(_) if is_transactional(part) => *may_transact,
                _ if opening.is_some() => Ok(()),
                _ => call.on_topic_in(Write, &view.image, &part.topic),
            };
            let (terms, recompressed) = (terms(request, part, opening), recompressed.take());
            let mut outcome = Outcome {
                topic: part.topic.clone(),
                index: part.index,
                error: 0,
                message: None,
                bad_record: None,
                base_offset: -1,
                append_time: -1,
                log_start: -1,
                leader: None,
            };
            match checked
                .map_err(Unstored::from)
                .and_then(|()| appender.append_in_order(part, terms, recompressed))
            {
                Ok(written) => {
                    outcome.base_offset = written.base.0;
                    outcome.append_time = Timestamp::to_wire(written.append_time);
                    outcome.log_start = written.log_start.0;
                    commits.extend(written.commit.map(|commit| (place, commit)));
                }
                Err(Unstored::Rejected(Rejection { refused, record, log_start })) => {
                    (outcome.bad_record, outcome.log_start) = (record, Offset::to_wire(log_start));
                    fail(call, &mut outcome, refused.error, Some(refused.message));
                }
                Err(Unstored::Awaits(recompression)) => return Some(recompression),
            }
            outcomes.push(outcome);
        }
        None
    }

    /// The wait that it returns keeps nothing of the request's frame.
    pub fn reply(self, pause: Duration) -> impl Future<Output = Reply> {
        let Writing { call, request, mut outcomes, commits, .. } = self;
        let call = Call { client_id: Bytes::new(), ..call };
        let (acks, deadline) =
            (request.acks, (!commits.is_empty()).then(|| deadline_after(request.timeout_ms)));
        async move {
            if let Some(deadline) = deadline {
                for (at, commit) in commits {
                    let committed = call.session.alarm.before(deadline, commit).await;
                    if let Err(error) = committed.unwrap_or(Err(ResponseError::RequestTimedOut)) {
                        fail(&call, &mut outcomes[at], error, None);
                    }
                }
            }
            Box::new(move |out: &mut _| match outcomes.iter().find(|outcome| outcome.error != 0) {
                // With no reply to carry the error, only a closed connection makes the client look again.
                Some(failed) if acks == 0 => {
                    Err(io::Error::other(format!("an acks=0 write failed with error {}", failed.error)))
                }
                None if acks == 0 => Ok(Sent { error: 0, pause }),
                failed => {
                    produce::encode(
                        out,
                        call.correlation_id,
                        call.version,
                        pause.as_millis() as i32,
                        &outcomes,
                    );
                    Ok(Sent { error: failed.map_or(0, |failed| failed.error), pause })
                }
            }) as Reply
        }
    }
}

fn terms(request: &Request, part: &Part, opening: Option<&Opening>) -> Result<Terms, Refused> {
    let acks = match request.acks {
        0 | 1 => Acks::Leader,
        -1 => Acks::All,
        _ => return refuse(ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or -1"),
    };
    if request.transactional_id.is_none() && is_transactional(part) {
        return refuse(
            ResponseError::TransactionalIdAuthorizationFailed,
            "a transaction's batch needs its transactional id",
        );
    }
    match opening.map(|opening| opening.proof).transpose() {
        Ok(proof) => Ok(Terms { acks, proof, ..Terms::default() }),
        Err(error) => {
            refuse(error, "the coordinator has not confirmed that the partition is part of the transaction")
        }
    }
}

fn fail(call: &Call, outcome: &mut Outcome, error: ResponseError, message: Option<String>) {
    (outcome.base_offset, outcome.append_time) = (-1, -1);
    (outcome.error, outcome.message) = (error.code(), message.filter(|message| !message.is_empty()));
    if error == ResponseError::NotLeaderOrFollower {
        let image = call.broker().node.image();
        let id = View::topic_in(&image, &outcome.topic)
            .ok()
            .map(|topic| PartitionId { topic: topic.id, index: outcome.index });
        outcome.leader =
            id.and_then(|id| call.leader_hint(&image, id)).filter(|hint| hint.id != call.broker().id);
    }
}

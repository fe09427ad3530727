//! [`Endpoint`]: answers the other members.

use std::sync::Arc;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest};
use parking_lot::Mutex;
use tailrace_types::ClusterId;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tonic::{Request, Response, Status, Streaming};

use super::checks::Local;
use super::{CHUNK_BYTES, MAX_MESSAGE_BYTES, MAX_SNAPSHOT_BYTES, PROTOCOL_VERSION, time_allowed};
use crate::codec::{Codec, Malformed, ensure};
use crate::proto::append_response::Outcome;
use crate::proto::raft_server::{self, RaftServer};
use crate::proto::snapshot_part::Part;
use crate::raft::{Entry, Id, Snapshot, SnapshotMeta, Types, Vote, entry_bytes};
use crate::{Quorum, proto};

pub type Service = RaftServer<Endpoint>;

/// The quorum's part of the peer port, which listens before there is a quorum to attach.
#[derive(Clone)]
pub struct Endpoint {
    quorum: Arc<Mutex<Option<Quorum>>>,
    /// From when on requests are refused, if ever.
    closes: Arc<Mutex<Option<Instant>>>,
    /// One snapshot is received at a time, to bound memory.
    receiving: Arc<Semaphore>,
}

impl Default for Endpoint {
    fn default() -> Self {
        Self { quorum: Arc::default(), closes: Arc::default(), receiving: Arc::new(Semaphore::new(1)) }
    }
}

impl Endpoint {
    /// Until this is called, every request is answered with `Unavailable`.
    pub fn attach(&self, quorum: Quorum) {
        *self.quorum.lock() = Some(quorum);
    }

    /// Refuses requests from this time on, or with `None` from now on, until it is called again.
    pub fn serve_until(&self, time: Option<Instant>) {
        *self.closes.lock() = Some(time.unwrap_or_else(Instant::now));
    }

    pub fn service(&self) -> Service {
        RaftServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn attached(&self) -> Result<Quorum, Status> {
        if self.closes.lock().is_some_and(|time| time <= Instant::now()) {
            return Err(Status::unavailable(
                "this broker keeps out of the quorum for now; its /readyz says why",
            ));
        }
        self.quorum
            .lock()
            .clone()
            .ok_or_else(|| Status::unavailable("this broker has not joined a cluster yet"))
    }

    /// The quorum, if the request is meant for it.
    fn addressee(&self, envelope: Option<proto::Envelope>) -> Result<Quorum, Status> {
        let quorum = self.attached()?;
        let options = &quorum.0.options;
        let envelope = envelope.ok_or(Malformed("the envelope is missing"))?;
        if envelope.version != PROTOCOL_VERSION {
            return Err(Status::failed_precondition(format!(
                "this broker speaks version {PROTOCOL_VERSION} of the quorum protocol, not {}",
                envelope.version
            )));
        }
        let cluster =
            ClusterId::from_slice(&envelope.cluster).ok_or(Malformed("a cluster id is not 16 bytes long"))?;
        let target = Id::decode(envelope.target)?.0;
        let refusal = if cluster != options.cluster {
            format!("this broker belongs to cluster {}, not {cluster}", options.cluster)
        } else if target != options.disk {
            format!("this broker has disk {}, not {target}", options.disk)
        } else {
            return Ok(quorum);
        };
        Err(Status::failed_precondition(refusal))
    }
}

impl From<Malformed> for Status {
    fn from(why: Malformed) -> Status {
        Status::invalid_argument(why.0)
    }
}

fn check(quorum: &Quorum, check: impl FnOnce(Local<'_>) -> Result<(), Malformed>) -> Result<(), Malformed> {
    let snapshot = quorum.0.snapshots.current().and_then(|snapshot| snapshot.meta.last_log_id);
    let flushed = quorum.0.raft.watch_log_progress().get();
    let accepted = flushed.and_then(|point| Some((point.vote, point.last_log_id?)));
    quorum.0.log.read(|log| check(Local { id: Id(quorum.0.options.disk), log, snapshot, accepted }))
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl raft_server::Raft for Endpoint {
    async fn append(
        &self,
        request: Request<proto::AppendRequest>,
    ) -> Result<Response<proto::AppendResponse>, Status> {
        let request = request.into_inner();
        let quorum = self.addressee(request.envelope)?;
        let mut request = AppendEntriesRequest::<Types> {
            vote: Vote::required(request.vote)?,
            prev_log_id: Codec::decode(request.previous)?,
            entries: request.entries.into_iter().map(Entry::decode).collect::<Result<_, _>>()?,
            leader_commit: Codec::decode(request.committed)?,
        };
        // A new leader's blank entry is part of its election, for which room is always kept.
        // Nor is room needed for the entries that it sends again to find where the logs agree.
        let commands = request.entries.iter().filter(|entry| !matches!(entry.payload, EntryPayload::Blank));
        let bytes =
            quorum.0.log.read(|log| commands.filter(|entry| !log.holds(entry.log_id)).map(entry_bytes).sum());
        if bytes > 0 {
            quorum.0.log.make_room(bytes).await.map_err(unavailable)?;
        }
        check(&quorum, |local| local.append(&mut request))?;
        let outcome = match quorum.0.raft.append_entries(request).await.map_err(unavailable)? {
            AppendEntriesResponse::Success => Outcome::Accepted(proto::Blank {}),
            AppendEntriesResponse::Conflict => Outcome::Conflict(proto::Blank {}),
            AppendEntriesResponse::HigherVote(vote) => Outcome::HigherVote(vote.encode()),
            AppendEntriesResponse::PartialSuccess(_) => {
                return Err(unavailable("only some entries were stored"));
            }
        };
        Ok(Response::new(proto::AppendResponse { outcome: Some(outcome) }))
    }

    async fn request_vote(
        &self,
        request: Request<proto::VoteRequest>,
    ) -> Result<Response<proto::VoteResponse>, Status> {
        let request = request.into_inner();
        let quorum = self.addressee(request.envelope)?;
        let vote = Vote::required(request.vote)?;
        check(&quorum, |local| local.candidate(vote))?;
        let asked = VoteRequest {
            vote,
            last_log_id: Codec::decode(request.last)?,
            leadership_transfer: request.transfer,
        };
        let raft = &quorum.0.raft;
        let answer = if request.pre_vote { raft.pre_vote(asked).await } else { raft.vote(asked).await };
        let answer = answer.map_err(unavailable)?;
        Ok(Response::new(proto::VoteResponse {
            vote: Some(answer.vote.encode()),
            last: answer.last_log_id.encode(),
            granted: answer.vote_granted,
        }))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<proto::SnapshotPart>>,
    ) -> Result<Response<proto::SnapshotResponse>, Status> {
        let mut parts = request.into_inner();
        let patience = time_allowed(&self.attached()?.0.options, CHUNK_BYTES as u64);
        let mut next = async || match timeout(patience, parts.message()).await {
            Ok(part) => Ok(part?.and_then(|part| part.part)),
            Err(_) => Err(Status::deadline_exceeded("the snapshot stopped arriving")),
        };
        let Some(Part::Start(start)) = next().await? else {
            return Err(Malformed("a snapshot must begin with its description").into());
        };
        let quorum = self.addressee(start.envelope)?;
        let (vote, meta) = (Vote::required(start.vote)?, SnapshotMeta::required(start.meta)?);
        ensure(start.size_bytes <= MAX_SNAPSHOT_BYTES, "the snapshot is larger than 1 GiB")?;
        let _only_one =
            self.receiving.try_acquire().map_err(|_| unavailable("another snapshot is arriving"))?;
        // Raft stops if it cannot save a snapshot that it has accepted.
        if !quorum.0.snapshots.fits(start.size_bytes).await.map_err(unavailable)? {
            return Err(unavailable("this broker's disk has no space for a metadata snapshot"));
        }

        let mut state = Vec::new();
        while (state.len() as u64) < start.size_bytes {
            match next().await? {
                Some(Part::Chunk(chunk)) if !chunk.is_empty() => state.extend_from_slice(&chunk),
                _ => return Err(Malformed("the snapshot is incomplete").into()),
            }
        }
        let is_whole =
            state.len() as u64 == start.size_bytes && crc_fast::crc32_iscsi(&state) == start.crc32c;
        ensure(is_whole, "the snapshot fails its checksum")?;
        check(&quorum, |local| {
            local.leader(vote)?;
            let ids = [meta.last_log_id, *meta.last_membership.log_id()];
            ids.into_iter().flatten().try_for_each(|id| local.leaders_entry(vote, id))
        })?;
        let snapshot = Snapshot { meta, snapshot: Bytes::from(state) };
        let answer = quorum.0.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?;
        Ok(Response::new(proto::SnapshotResponse { vote: Some(answer.vote.encode()) }))
    }

    async fn transfer_leadership(
        &self,
        request: Request<proto::TransferRequest>,
    ) -> Result<Response<proto::TransferResponse>, Status> {
        let request = request.into_inner();
        let quorum = self.addressee(request.envelope)?;
        let (vote, successor) = (Vote::required(request.vote)?, Id::decode(request.successor)?);
        check(&quorum, |local| local.leader(vote))?;
        let raft = &quorum.0.raft;
        ensure(raft.voter_ids().any(|id| id == successor), "the successor is not a voter")?;
        let transfer = TransferLeaderRequest::new(vote, successor, Codec::decode(request.last)?);
        raft.handle_transfer_leader(transfer).await.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(proto::TransferResponse {}))
    }
}

//! What a member makes of requests that are not meant for it, or that make no sense.

use bytes::Bytes;
use fastrand::Rng;
use tonic::Code;
use tonic::transport::Channel;

use super::harness::{CLUSTER, Cluster, Connections, disk, member, serve};
use crate::codec::Codec;
use crate::proto::entry::Payload;
use crate::proto::raft_client::RaftClient;
use crate::proto::snapshot_part::Part;
use crate::raft::Id;
use crate::rpc::PROTOCOL_VERSION;
use crate::{Dialer, Endpoint, proto};

fn client(cluster: &Cluster, n: u8) -> RaftClient<Channel> {
    RaftClient::new(Connections::new(cluster.names.clone()).channel(&member(n)))
}

fn id(n: u8) -> Bytes {
    Id(disk(n)).encode()
}

fn envelope(n: u8) -> proto::Envelope {
    proto::Envelope { version: PROTOCOL_VERSION, cluster: CLUSTER.to_bytes().to_vec().into(), target: id(n) }
}

fn parts(
    start: proto::SnapshotStart,
    chunk: &'static [u8],
) -> impl tokio_stream::Stream<Item = proto::SnapshotPart> {
    tokio_stream::iter(
        [Part::Start(start), Part::Chunk(chunk.into())].map(|part| proto::SnapshotPart { part: Some(part) }),
    )
}

#[tokio::test]
async fn requests_for_someone_else_are_refused() {
    let mut cluster = Cluster::bootstrapped(1, 1000).await;
    cluster.write("entry").await;
    let before = cluster[1].status();
    let mut member = client(&cluster, 1);
    for (envelope, named) in [
        (
            proto::Envelope { version: 2, ..envelope(1) },
            "version 1 of the quorum protocol, not 2".to_string(),
        ),
        (proto::Envelope { cluster: id(9), ..envelope(1) }, format!("cluster {CLUSTER}, not {}", disk(9))),
        (envelope(2), format!("disk {}, not {}", disk(1), disk(2))),
    ] {
        let (envelope, vote) =
            (Some(envelope), Some(proto::Vote { term: 9, candidate: id(3), elected: true }));
        let append = proto::AppendRequest { envelope: envelope.clone(), vote, ..Default::default() };
        let ask = proto::VoteRequest { envelope: envelope.clone(), ..Default::default() };
        let transfer = proto::TransferRequest { envelope: envelope.clone(), ..Default::default() };
        let start = proto::SnapshotStart { envelope, ..Default::default() };
        for refusal in [
            member.append(append).await.unwrap_err(),
            member.request_vote(ask).await.unwrap_err(),
            member.transfer_leadership(transfer).await.unwrap_err(),
            member.install_snapshot(parts(start, b"")).await.unwrap_err(),
        ] {
            assert_eq!(refusal.code(), Code::FailedPrecondition);
            assert!(refusal.message().contains(&named), "{refusal}");
        }
    }
    cluster.write("entry").await;
    assert_eq!(cluster[1].status(), before);
}

#[tokio::test]
async fn an_endpoint_without_a_quorum_is_unavailable() {
    let cluster = Cluster::new(1000);
    cluster.names.lock().insert(member(1).address, serve(&Endpoint::default()));
    let refusal = client(&cluster, 1).append(proto::AppendRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert!(refusal.message().contains("not joined"), "{refusal}");
}

/// Draws values near the member's own, where they get past the first checks, and a few wild ones.
struct Nonsense {
    rng: Rng,
    term: u64,
    last: proto::LogId,
}

impl Nonsense {
    fn near(&mut self, value: u64) -> u64 {
        match self.rng.u8(..40) {
            0 => u64::MAX,
            1..4 => self.rng.u64(..=value),
            4..8 => value.saturating_sub(1),
            8..14 => value + self.rng.u64(1..3),
            _ => value,
        }
    }

    fn vote(&mut self, elected: bool) -> Option<proto::Vote> {
        let term = self.near(self.term);
        let candidate = if self.rng.u8(..10) == 0 { self.rng.u8(1..5) } else { 2 + (term % 2) as u8 };
        Some(proto::Vote { term, candidate: id(candidate), elected: elected != (self.rng.u8(..20) == 0) })
    }

    fn log_id(&mut self) -> Option<proto::LogId> {
        let id = proto::LogId { term: self.near(self.last.term), index: self.near(self.last.index) };
        (self.rng.u8(..12) > 0).then_some(id)
    }

    fn membership(&mut self) -> proto::Membership {
        let set = |_| proto::VoterSet { disks: (1..=3).filter(|_| self.rng.u8(..4) > 0).map(id).collect() };
        let voter_sets = (0..[1, 1, 1, 2, 0, 3][self.term as usize % 6]).map(set).collect();
        let members =
            (1..=self.rng.u8(2..6)).map(|n| proto::Member { disk: id(n), address: member(n).address });
        proto::Membership { voter_sets, members: members.collect() }
    }

    fn append(&mut self) -> proto::AppendRequest {
        let previous = self.log_id();
        let first = previous.map_or(0, |id| id.index.saturating_add(1) % 1000);
        let entries = (first..first + self.rng.u64(..4)).map(|index| {
            let index = if self.rng.u8(..20) == 0 { self.near(index) } else { index };
            let payload = match self.rng.u8(..8) {
                0 => Payload::Membership(self.membership()),
                _ => Payload::Command("x".into()),
            };
            proto::Entry {
                id: Some(proto::LogId { term: self.near(self.term), index }),
                payload: Some(payload),
            }
        });
        let entries = entries.collect();
        proto::AppendRequest {
            envelope: Some(envelope(1)),
            vote: self.vote(true),
            previous,
            entries,
            committed: self.log_id(),
        }
    }

    fn snapshot(&mut self) -> proto::SnapshotStart {
        let meta = proto::SnapshotMeta {
            last: self.log_id(),
            membership_id: self.log_id(),
            membership: Some(self.membership()),
        };
        proto::SnapshotStart {
            envelope: Some(envelope(1)),
            vote: self.vote(true),
            meta: Some(meta),
            size_bytes: self.near(5),
            crc32c: crc_fast::crc32_iscsi(b"state"),
        }
    }
}

#[tokio::test]
async fn nonsense_from_a_peer_never_stops_a_member() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..8 {
        let mut cluster = Cluster::new(16);
        cluster.start(1).await;
        let quorum = cluster[1].quorum.clone();
        quorum.bootstrap((1..=3).map(member).collect()).await.unwrap();
        let mut member = client(&cluster, 1);
        let mut nonsense = Nonsense { rng: Rng::with_seed(seed), term: 0, last: proto::LogId::default() };
        for step in 0..200 {
            let (vote, last) = quorum.0.log.read(|log| (log.vote, log.last()));
            nonsense.term = vote.map_or(1, |vote| vote.leader_id.term);
            nonsense.last = last.encode().unwrap_or_default();
            let envelope = Some(envelope(1));
            let outcome = match nonsense.rng.u8(..12) {
                0 => {
                    let (pre_vote, transfer) = (nonsense.rng.bool(), nonsense.rng.bool());
                    let (vote, last) = (nonsense.vote(false), nonsense.log_id());
                    member
                        .request_vote(proto::VoteRequest { envelope, vote, last, pre_vote, transfer })
                        .await
                        .map(drop)
                }
                1 => {
                    let (vote, successor) = (nonsense.vote(true), id(nonsense.rng.u8(1..5)));
                    member
                        .transfer_leadership(proto::TransferRequest { envelope, vote, successor, last: None })
                        .await
                        .map(drop)
                }
                2 | 3 => member.install_snapshot(parts(nonsense.snapshot(), b"state")).await.map(drop),
                _ => member.append(nonsense.append()).await.map(drop),
            };
            *(if outcome.is_ok() { &mut accepted } else { &mut refused }) += 1;
            assert!(quorum.0.raft.is_initialized().await.is_ok(), "seed {seed}, step {step}: {outcome:?}");
        }
        quorum.shutdown().await;
        assert_eq!(cluster[1].status().fatal, None, "seed {seed}");
        cluster.kill(1);
        cluster.start(1).await;
    }
    assert!(accepted > 200 && refused > 200, "{accepted} accepted and {refused} refused");
}

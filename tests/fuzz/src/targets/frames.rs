//! A client's request without its length, as far as the API's handler. Every request that Kafka
//! has is here, so that serving one more needs no change. So are the messages of a SCRAM login.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request};
use tailrace_metadata::users::Mechanism;
use tailrace_security::scram::{self, Hello, Server};
use tailrace_wire::{WireError, decode_request, produce, read_header, share};

use crate::Target;

/// An array may claim an element for each byte that is left, and so may those inside it.
pub const TARGET: Target =
    Target { name: "frames", run, seeds, max_heap_bytes: |input| (64 << 10) + 512 * input };

/// Of the two calls of share groups that are read by hand.
const SHARE_VERSIONS: RangeInclusive<i16> = 1..=2;

/// No API's key begins with this. A client's two messages follow it, with a zero between them.
const LOGIN: u8 = 0xff;

macro_rules! requests {
    ($($request:ident)*) => {
        fn read_body(key: ApiKey, version: i16, body: Bytes) -> Result<(), WireError> {
            match key {
                ApiKey::Produce => produce::decode(body, version).map(drop),
                ApiKey::ShareFetch => share::decode(&body, version, true).map(drop),
                ApiKey::ShareAcknowledge => share::decode(&body, version, false).map(drop),
                $(_ if key as i16 == $request::KEY => decode_request::<$request>(body, version).map(drop),)*
                _ => panic!("{key:?} is missing from the list"),
            }
        }

        fn versions(key: ApiKey) -> RangeInclusive<i16> {
            match key {
                ApiKey::Produce => produce::VERSIONS,
                $(_ if key as i16 == $request::KEY => $request::VERSIONS.min..=$request::VERSIONS.max,)*
                _ => SHARE_VERSIONS,
            }
        }
    };
}

requests! {
    FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest
    FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest SyncGroupRequest
    DescribeGroupsRequest ListGroupsRequest SaslHandshakeRequest ApiVersionsRequest CreateTopicsRequest
    DeleteTopicsRequest DeleteRecordsRequest InitProducerIdRequest OffsetForLeaderEpochRequest
    AddPartitionsToTxnRequest AddOffsetsToTxnRequest EndTxnRequest WriteTxnMarkersRequest
    TxnOffsetCommitRequest DescribeAclsRequest CreateAclsRequest DeleteAclsRequest DescribeConfigsRequest
    AlterConfigsRequest AlterReplicaLogDirsRequest DescribeLogDirsRequest SaslAuthenticateRequest
    CreatePartitionsRequest CreateDelegationTokenRequest RenewDelegationTokenRequest
    ExpireDelegationTokenRequest DescribeDelegationTokenRequest DeleteGroupsRequest ElectLeadersRequest
    IncrementalAlterConfigsRequest AlterPartitionReassignmentsRequest ListPartitionReassignmentsRequest
    OffsetDeleteRequest DescribeClientQuotasRequest AlterClientQuotasRequest
    DescribeUserScramCredentialsRequest AlterUserScramCredentialsRequest VoteRequest BeginQuorumEpochRequest
    EndQuorumEpochRequest DescribeQuorumRequest AlterPartitionRequest UpdateFeaturesRequest EnvelopeRequest
    FetchSnapshotRequest DescribeClusterRequest DescribeProducersRequest BrokerRegistrationRequest
    BrokerHeartbeatRequest UnregisterBrokerRequest DescribeTransactionsRequest ListTransactionsRequest
    AllocateProducerIdsRequest ConsumerGroupHeartbeatRequest ConsumerGroupDescribeRequest
    ControllerRegistrationRequest GetTelemetrySubscriptionsRequest PushTelemetryRequest
    AssignReplicasToDirsRequest ListConfigResourcesRequest DescribeTopicPartitionsRequest
    ShareGroupHeartbeatRequest ShareGroupDescribeRequest AddRaftVoterRequest RemoveRaftVoterRequest
    UpdateRaftVoterRequest InitializeShareGroupStateRequest ReadShareGroupStateRequest
    WriteShareGroupStateRequest DeleteShareGroupStateRequest ReadShareGroupStateSummaryRequest
    DescribeShareGroupOffsetsRequest AlterShareGroupOffsetsRequest DeleteShareGroupOffsetsRequest
    StreamsGroupHeartbeatRequest StreamsGroupDescribeRequest StreamsGroupTopologyDescriptionUpdateRequest
    UnregisterControllerRequest
}

fn run(input: &[u8]) -> bool {
    if let [LOGIN, messages @ ..] = input {
        return log_in(messages);
    }
    let mut body = Bytes::copy_from_slice(input);
    let Ok(header) = read_header(&mut body) else { return false };
    ApiKey::try_from(header.api_key).is_ok_and(|key| read_body(key, header.version, body).is_ok())
}

/// Tells whether the login got as far as the proof.
fn log_in(messages: &[u8]) -> bool {
    let mut messages = messages.splitn(2, |byte| *byte == 0);
    let Ok(hello) = Hello::parse(messages.next().unwrap_or_default()) else { return false };
    let decoy = scram::decoy(Mechanism::Sha256, b"secret", &hello.user);
    let (server, _) = Server::new(Mechanism::Sha256, hello, decoy, "theirs");
    server.finish(messages.next().unwrap_or_default()).expect_err("nobody logs in")
        == scram::Error::WrongProof
}

fn seeds() -> Vec<Vec<u8>> {
    let proof = format!("r=ourstheirs,p={}=", "A".repeat(43));
    let logins = ["n,,n=a=2Cb=3D,r=ours,tokenauth=false\0c=biws,", "y,a=me,n=me,r=ours\0c=eSxhPW1lLA==,"];
    let mut seeds = Vec::from(logins.map(|start| [&[LOGIN], start.as_bytes(), proof.as_bytes()].concat()));
    for key in ApiKey::iter() {
        seeds.extend(versions(key).map(|version| frame(key, version, &body(key, version))));
    }
    seeds
}

fn frame(key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let correlation_and_client = [0, 0, 0, 7, 0, 2, b'm', b'e'];
    let tags: &[u8] = if key.request_header_version(version) >= 2 { &[0] } else { &[] };
    [&(key as i16).to_be_bytes()[..], &version.to_be_bytes(), &correlation_and_client, tags, body].concat()
}

/// A valid body with something in its arrays, found without a schema.
fn body(key: ApiKey, version: i16) -> Vec<u8> {
    let is_valid = |body: &[u8]| read_body(key, version, Bytes::copy_from_slice(body)).is_ok();
    // In flexible versions a length of 2 means one element, and 1 none. In the others 0 means none.
    let mut fills = [2, 1, 0].into_iter().map(|fill| vec![fill; 250]);
    let mut body =
        fills.find(|body| is_valid(body)).unwrap_or_else(|| panic!("no seed for {key:?} v{version}"));
    for at in 0..if body[0] < 2 { 64 } else { 0 } {
        body[at] += 1;
        body[at] -= u8::from(!is_valid(&body));
    }
    let lengths: Vec<_> = (0..body.len()).collect();
    body.truncate(lengths.partition_point(|length| !is_valid(&body[..*length])));
    body
}

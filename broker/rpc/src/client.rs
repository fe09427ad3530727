//! Typed calls to one broker: [`PeerClient`].

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_metadata::restore::RestoreOrder;
use tailrace_metadata::{Command, Image, Outcome, Refusal};
use tailrace_types::{BrokerId, ClusterId, DiskId, PartitionId};
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::admin::{self, AdminCall};
use crate::{
    CLUSTER_HEADER, Founding, MAX_MESSAGE_BYTES, PROTOCOL_VERSION, Peers, Report, VERSION_HEADER, peer,
};

type Stub = peer::peer_client::PeerClient<Channel>;

pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for a broker to find a newly elected controller.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{address}: {why}")]
pub struct CallError {
    pub address: String,
    pub code: Code,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub broker: BrokerId,
    pub disk: DiskId,
    /// The peer address that the broker advertises.
    pub address: String,
    /// `None` while the disk is blank.
    pub founding: Option<Founding>,
    /// After a crash that can take long, and a restart would begin it again.
    pub is_opening_logs: bool,
    /// `None` while the disk is blank, and from releases before format 5.
    pub report: Option<Box<Report>>,
    /// What a cluster that is founded on this disk begins from.
    pub restore: Option<RestoreOrder>,
}

impl Identity {
    /// Whether the broker has found that its folder fits its `--peers`, or its release does not check.
    pub fn is_confirmed(&self) -> bool {
        self.report.as_ref().is_none_or(|report| report.is_confirmed)
    }
}

#[derive(Clone, Debug)]
pub struct Description<I = Image> {
    /// `None` if the version is still the known one.
    pub image: Option<I>,
    pub controller: Option<BrokerId>,
    pub voters: Vec<BrokerId>,
}

impl<I> Description<I> {
    pub(crate) fn of(image: Option<I>, reply: peer::DescribeResponse) -> Description<I> {
        let voters = reply.voter_ids.into_iter().map(BrokerId).collect();
        Description { image, controller: reply.controller_id.map(BrokerId), voters }
    }
}

#[derive(Clone, Debug)]
pub struct Decided {
    /// One for each command, in order.
    pub results: Vec<Result<Outcome, Refusal>>,
    /// An image of this version includes what the commands did.
    pub version: u64,
}

/// Every call has a deadline.
#[derive(Clone)]
pub struct PeerClient {
    pub(crate) peers: Peers,
    pub(crate) address: String,
    pub(crate) cluster: Option<ClusterId>,
}

impl PeerClient {
    pub async fn identify(&self) -> Result<Identity, CallError> {
        self.exchange(None).await
    }

    /// Identifies the broker, and gives it the caller's report.
    pub async fn exchange(&self, report: Option<&Report>) -> Result<Identity, CallError> {
        self.ask_identity(peer::IdentifyRequest {
            report: report.map(|it| encode(it).into()),
            peers: Vec::new(),
        })
        .await
    }

    /// Identifies a managed broker, and tells it where the others are.
    pub async fn announce(&self, peers: Vec<String>) -> Result<Identity, CallError> {
        self.ask_identity(peer::IdentifyRequest { report: None, peers }).await
    }

    async fn ask_identity(&self, request: peer::IdentifyRequest) -> Result<Identity, CallError> {
        let reply =
            self.call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.identify(request).await });
        self.identity(reply.await?)
    }

    /// Offers a founding. The answer shows the one that the disk holds, which may be an earlier one.
    pub async fn found(&self, founding: &Founding) -> Result<Identity, CallError> {
        let request = peer::FoundRequest { founding: encode(founding).into() };
        let reply =
            self.call(request, SUBMIT_TIMEOUT, |mut stub, request| async move { stub.found(request).await });
        self.identity(reply.await?)
    }

    /// The broker's view of the cluster. With a known version, waits up to `wait` for a change.
    pub async fn describe(
        &self,
        known_version: Option<u64>,
        wait: Duration,
    ) -> Result<Description, CallError> {
        let reply = self.ask_description(known_version, wait, false).await?;
        Ok(Description::of(reply.image.as_ref().map(|image| self.document(image)).transpose()?, reply))
    }

    pub(crate) async fn ask_description(
        &self,
        known_version: Option<u64>,
        wait: Duration,
        redacted: bool,
    ) -> Result<peer::DescribeResponse, CallError> {
        let request = peer::DescribeRequest { known_version, wait_ms: wait.as_millis() as u32, redacted };
        self.call(request, wait + CALL_TIMEOUT, |mut stub, it| async move { stub.describe(it).await }).await
    }

    pub async fn log_sizes(&self) -> Result<BTreeMap<PartitionId, u64>, CallError> {
        let request = peer::LogSizesRequest {};
        let reply = self
            .call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.log_sizes(request).await });
        Ok(reply.await?.sizes.into_iter().filter_map(|it| Some((it.partition?.id()?, it.bytes))).collect())
    }

    /// The inner error is the cluster's answer, for people.
    pub async fn admin<Q: AdminCall>(
        &self,
        request: Q,
        forwarded: bool,
    ) -> Result<Result<Q::Answer, String>, CallError> {
        let request = peer::AdminCallRequest { ask: encode(&request.into_request()).into(), forwarded };
        let reply = self
            .call(request, admin::TIMEOUT, |mut stub, request| async move { stub.consult(request).await });
        self.document(&reply.await?.answer)
    }

    /// Has the controller decide the commands. After an error they may still have taken effect.
    pub async fn submit(&self, commands: &[Command]) -> Result<Decided, CallError> {
        self.send_commands(commands, false).await
    }

    /// Like [`PeerClient::submit`], but fails at once unless this broker is the controller.
    pub async fn submit_to_controller(&self, commands: &[Command]) -> Result<Decided, CallError> {
        self.send_commands(commands, true).await
    }

    async fn send_commands(&self, commands: &[Command], forwarded: bool) -> Result<Decided, CallError> {
        let request = peer::SubmitRequest { commands: encode(&commands).into(), forwarded };
        let reply = self
            .call(request, SUBMIT_TIMEOUT, |mut stub, request| async move { stub.submit(request).await })
            .await?;
        let results: Vec<_> = self.document(&reply.results)?;
        if results.len() != commands.len() {
            return Err(self.error(Code::Internal, "the answer does not cover the commands".into()));
        }
        Ok(Decided { results, version: reply.version })
    }

    /// Any call, with the protocol's headers and a deadline.
    pub async fn call<M, R, F>(
        &self,
        message: M,
        deadline: Duration,
        method: impl FnOnce(Stub, Request<M>) -> F,
    ) -> Result<R, CallError>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let mut request = Request::new(message);
        request.metadata_mut().insert(VERSION_HEADER, PROTOCOL_VERSION.into());
        if let Some(Ok(cluster)) = self.cluster.map(|cluster| cluster.to_string().parse()) {
            request.metadata_mut().insert(CLUSTER_HEADER, cluster);
        }
        let stub = Stub::new(self.peers.channel(&self.address)).max_decoding_message_size(MAX_MESSAGE_BYTES);
        match tokio::time::timeout(deadline, method(stub, request)).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(self.error(status.code(), root_cause(&status))),
            Err(_) => {
                self.reconnect();
                Err(self.error(Code::DeadlineExceeded, format!("no answer within {deadline:?}")))
            }
        }
    }

    /// Makes the next call dial afresh.
    pub fn reconnect(&self) {
        self.peers.forget(&self.address);
    }

    fn identity(&self, reply: peer::IdentifyResponse) -> Result<Identity, CallError> {
        let disk = DiskId::from_slice(&reply.disk_id);
        Ok(Identity {
            broker: BrokerId(reply.broker_id),
            disk: disk.ok_or_else(|| self.error(Code::Internal, "the disk id is malformed".into()))?,
            address: reply.peer_address,
            founding: reply.founding.map(|founding| self.document(&founding)).transpose()?,
            is_opening_logs: reply.opening_logs,
            restore: reply.restore.map(|order| self.document(&order)).transpose()?,
            report: reply.report.map(|report| self.document(&report)).transpose()?,
        })
    }

    pub(crate) fn document<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, CallError> {
        decode(bytes).map_err(|error| self.error(Code::Internal, error.to_string()))
    }

    pub(crate) fn error(&self, code: Code, why: String) -> CallError {
        CallError { address: self.address.clone(), code, why }
    }
}

/// A transport failure's own message is only "transport error".
fn root_cause(status: &Status) -> String {
    let causes = std::iter::successors(status.source(), |cause| (*cause).source());
    causes.last().map_or_else(|| status.message().to_string(), ToString::to_string)
}

//! The calls of `rpc/proto/peer.proto`.

use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_metadata::Command;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_partition::{Lane, Replica, copy_batches};
use tailrace_rpc::peer::peer_server::Peer;
use tailrace_rpc::peer::*;
use tailrace_rpc::{Founding, watch};
use tailrace_types::{BrokerEpoch, BrokerId, DiskId, LeaderEpoch, Offset};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::headers::{of_cluster, of_known_version};
use crate::cluster::{Broker, Node, backup_source, controller, gossip, lifecycle};
use crate::frontends::admin;
use crate::frontends::context::{FrontendContext, Running};
use crate::ops::peer_port::{self, Watched};
use crate::services::auth::Principal;
use crate::services::lag::local;
use crate::services::missed::{count, losses};
use crate::services::rocketmq::forward;
use crate::services::shares::{dead_letter_copies, dead_letters, maintenance, state_store};
use crate::services::timers::{delivery, intake};
use crate::services::transactions::{markers, verification};

/// Long enough for an election, and shorter than the caller's own deadline.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(5);
/// A new controller may be called a moment before it is active.
const ACTIVE_TIMEOUT: Duration = Duration::from_millis(500);
/// Each holds a disk thread and its batches. A caller that is turned away asks again later.
const MAX_COPIES: usize = 4;

pub struct Service {
    context: Arc<FrontendContext>,
    node: Arc<Node>,
    copies: Arc<Semaphore>,
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    pub fn new(context: Arc<FrontendContext>) -> Service {
        Service { node: context.node.clone(), context, copies: Arc::new(Semaphore::new(MAX_COPIES)) }
    }

    fn of_our_cluster<T>(&self, request: Request<T>) -> Result<T, Status> {
        of_cluster(self.node.env.cluster(), request)
    }

    fn identity(&self) -> Answer<IdentifyResponse> {
        let node = &self.node;
        // Made first, since it too borrows the founding.
        let report = gossip::report(node).map(|report| encode(&report).into());
        Ok(Response::new(IdentifyResponse {
            broker_id: node.options.id.0,
            disk_id: node.env.data.disk_id.to_bytes().to_vec().into(),
            peer_address: node.peer_address.clone(),
            founding: node.env.data.founding().borrow().as_ref().map(|founding| encode(founding).into()),
            report,
            restore: node.options.restore.as_ref().map(|order| encode(order).into()),
            opening_logs: *node.is_opening_logs.borrow(),
        }))
    }

    fn own_standing(&self) -> Result<StandingResponse, Status> {
        let quorum = self.node.quorum.get().ok_or_else(|| Status::unavailable("this broker is starting"))?;
        let tailrace_quorum::Standing { last, voter_sets, members } = quorum.standing();
        let voter_set = |voters: Vec<DiskId>| VoterSet {
            disk_ids: voters.iter().map(|disk| disk.to_bytes().to_vec().into()).collect(),
        };
        let (term, index) = last.unwrap_or_default();
        Ok(StandingResponse {
            term,
            index,
            voter_sets: voter_sets.into_iter().map(voter_set).collect(),
            addresses: members
                .iter()
                .map(|it| match it.disk == self.node.env.data.disk_id {
                    true => self.node.peer_address.clone(),
                    false => self.node.gossip.address_of(it.disk, &it.address),
                })
                .collect(),
        })
    }

    /// For work that takes partitions' locks, which the control thread must not wait for.
    async fn on_data_threads<T, F>(&self, work: impl FnOnce(Running) -> F) -> Answer<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let work = work(
            self.context
                .running()
                .ok_or_else(|| Status::unavailable("this broker has not registered yet"))?,
        );
        let (done, answer) = oneshot::channel();
        self.node.env.spawn(async move { drop(done.send(work.await)) });
        answer.await.map(Response::new).map_err(|_| Status::unavailable("this broker is shutting down"))
    }

    /// Reads a log for another replica's repair, on a disk thread.
    async fn for_repair<T: Send + 'static>(
        &self,
        partition: Option<PartitionRef>,
        read: impl FnOnce(Option<&Replica>) -> T + Send + 'static,
    ) -> Answer<T> {
        let id = partition.and_then(|it| it.id()).ok_or_else(|| malformed("no partition is named"))?;
        let turn = self.copies.clone().try_acquire_owned();
        let turn = turn.map_err(|_| Status::resource_exhausted("it is busy with other repairs"))?;
        self.on_data_threads(|it| async move {
            let replica = it.services.broker.metadata().replica(id).cloned();
            it.services
                .broker
                .env
                .host
                .blocking(move || {
                    let _turn = turn;
                    read(replica.as_deref())
                })
                .await
        })
        .await
    }

    async fn active_controller(&self) -> Result<Arc<controller::ActiveController>, Status> {
        let active_controller =
            timeout(ACTIVE_TIMEOUT, when(&self.context.controller.active, Clone::clone)).await;
        active_controller.map_err(|_| Status::unavailable("this broker is not the controller"))
    }
}

fn malformed(error: impl ToString) -> Status {
    Status::invalid_argument(error.to_string())
}

#[tonic::async_trait]
impl Peer for Service {
    async fn identify(&self, request: Request<IdentifyRequest>) -> Answer<IdentifyResponse> {
        let IdentifyRequest { report, peers } = of_known_version(request)?;
        if let Some(report) = report {
            gossip::hear(&self.node, &decode(&report).map_err(malformed)?);
        }
        if self.node.options.managed && !peers.is_empty() {
            self.node.gossip.announce(peers);
        }
        self.identity()
    }

    async fn found(&self, request: Request<FoundRequest>) -> Answer<IdentifyResponse> {
        let founding: Founding = decode(&of_known_version(request)?.founding).map_err(malformed)?;
        let node = self.node.clone();
        let is_first = founding.founders.first().is_some_and(|first| first.disk == node.env.data.disk_id);
        if let Some(order) = founding.restore.as_ref().filter(|_| is_first && node.env.cluster().is_none()) {
            let checked = backup_source::check(&node.env, order).await;
            checked.map_err(|why| Status::failed_precondition(format!("cannot restore: {why}")))?;
        }
        let stored = self.node.env.host.blocking(move || node.env.data.accept(founding)).await;
        stored.map_err(|error| Status::internal(format!("cannot store the cluster id: {error}")))?;
        self.identity()
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Answer<DescribeResponse> {
        let DescribeRequest { known_version, wait_ms, redacted } = self.of_our_cluster(request)?;
        let node = &self.node;
        let Watched { image, controller, voters } =
            peer_port::watch_cluster(node, known_version, Duration::from_millis(wait_ms.into())).await;
        Ok(Response::new(DescribeResponse {
            controller_id: controller.map(|id| id.0),
            voter_ids: voters.into_iter().map(|id| id.0).collect(),
            ..match Some(image.version) == known_version {
                true => DescribeResponse::default(),
                false => node.env.host.blocking(move || watch::describe(&image, redacted)).await,
            }
        }))
    }

    async fn check_password(&self, request: Request<CheckPasswordRequest>) -> Answer<CheckPasswordResponse> {
        Ok(Response::new(tailrace_rpc::passwords::check_password(
            &self.node.env.image(),
            &self.of_our_cluster(request)?,
        )))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SubmitResponse> {
        let request = self.of_our_cluster(request)?;
        let commands: Vec<Command> = decode(&request.commands).map_err(malformed)?;
        let decided = match request.forwarded {
            true => self.active_controller().await?.decide(&commands).await,
            false => timeout(FORWARD_TIMEOUT, peer_port::submit_commands(&self.context.controller, commands))
                .await
                .ok(),
        };
        let decided = decided
            .ok_or_else(|| Status::unavailable("no controller answered; the change may still take effect"))?;
        Ok(Response::new(SubmitResponse {
            results: encode(&decided.results).into(),
            version: decided.version,
        }))
    }

    type HeartbeatStream = ReceiverStream<Result<HeartbeatResponse, Status>>;

    async fn heartbeat(
        &self,
        request: Request<Streaming<HeartbeatRequest>>,
    ) -> Answer<Self::HeartbeatStream> {
        let mut beats = self.of_our_cluster(request)?;
        let (node, channel, active_controller) =
            (self.node.clone(), self.context.controller.clone(), self.active_controller().await?);
        let (answers, outgoing) = mpsc::channel(1);
        self.node.env.spawn_control(async move {
            let mut sender = None;
            while let Ok(Ok(Some(beat))) =
                timeout(node.env.settings().broker_session_timeout, beats.message()).await
            {
                if !channel
                    .active
                    .borrow()
                    .as_ref()
                    .is_some_and(|current| Arc::ptr_eq(current, &active_controller))
                {
                    return;
                }
                sender = Some(BrokerId(beat.broker_id));
                answers.try_send(active_controller.heartbeat(&beat).map(|()| HeartbeatResponse {})).ok();
            }
            sender.inspect(|id| active_controller.probe(*id));
        });
        Ok(Response::new(ReceiverStream::new(outgoing)))
    }

    async fn log_ends(&self, request: Request<LogEndsRequest>) -> Answer<LogEndsResponse> {
        let ends =
            timeout(FORWARD_TIMEOUT, controller::log_ends(&self.node, self.of_our_cluster(request)?)).await;
        ends.map(Response::new).map_err(|_| Status::unavailable("this broker's metadata is behind"))
    }

    async fn log_sizes(&self, request: Request<LogSizesRequest>) -> Answer<LogSizesResponse> {
        self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move {
            let sizes = peer_port::log_sizes(&it.services.broker).into_iter();
            LogSizesResponse {
                sizes: sizes.map(|(id, bytes)| LogSize { partition: Some(id.into()), bytes }).collect(),
            }
        })
        .await
    }

    async fn standing(&self, request: Request<StandingRequest>) -> Answer<StandingResponse> {
        self.of_our_cluster(request)?;
        self.own_standing().map(Response::new)
    }

    async fn take_over(&self, request: Request<RecoverQuorumRequest>) -> Answer<RecoverQuorumResponse> {
        let (seen, _) = (self.of_our_cluster(request)?, self.own_standing()?);
        peer_port::recover_quorum(&self.node, (seen.term, seen.index))
            .map_err(Status::failed_precondition)?;
        Ok(Response::new(RecoverQuorumResponse {}))
    }

    async fn abandon(&self, request: Request<AbandonRequest>) -> Answer<AbandonResponse> {
        let AbandonRequest { disk_ids, kept_logs } = self.of_our_cluster(request)?;
        let disks = disk_ids.iter().filter_map(|id| DiskId::from_slice(id)).collect();
        let kept = kept_logs.iter().filter_map(PartitionRef::id).collect();
        let noted = lifecycle::abandon(&self.node, disks, kept).await;
        noted.map_err(|error| Status::internal(format!("cannot store the order: {error}")))?;
        Ok(Response::new(AbandonResponse {}))
    }

    async fn copy_batches(&self, request: Request<CopyBatchesRequest>) -> Answer<CopyBatchesResponse> {
        let CopyBatchesRequest { partition, offset, leader_epoch } = self.of_our_cluster(request)?;
        self.for_repair(partition, move |replica| {
            copy_batches(replica, Offset(offset), LeaderEpoch(leader_epoch))
        })
        .await
    }

    async fn check_log(&self, request: Request<CheckLogRequest>) -> Answer<CheckLogResponse> {
        let CheckLogRequest { partition, offset } = self.of_our_cluster(request)?;
        let check =
            move |replica: Option<&Replica>| replica.ok_or("it has no such replica")?.vouch(Offset(offset));
        self.for_repair(partition, move |replica| CheckLogResponse {
            damage: check(replica).err().unwrap_or_default(),
        })
        .await
    }

    async fn enrol(&self, request: Request<VerifyTransactionRequest>) -> Answer<VerifyTransactionResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(
            |it| async move { verification::answer(&it.services.transactions, request).await },
        )
        .await
    }

    async fn write_markers(&self, request: Request<WriteMarkersRequest>) -> Answer<WriteMarkersResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { markers::answer(&it.services.groups, request).await }).await
    }

    async fn store_queues(&self, request: Request<StoreQueuesRequest>) -> Answer<StoreQueuesResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { state_store::answer(&it.services.shares, request).await })
            .await
    }

    async fn write_dead_letters(
        &self,
        request: Request<WriteDeadLettersRequest>,
    ) -> Answer<WriteDeadLettersResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { dead_letters::answer(&it.services.shares, request).await })
            .await
    }

    async fn read_dead_letter(
        &self,
        request: Request<ReadDeadLetterRequest>,
    ) -> Answer<ReadDeadLetterResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(
            |it| async move { dead_letter_copies::answer(&it.services.shares, request).await },
        )
        .await
    }

    async fn wake_queues(&self, request: Request<WakeQueuesRequest>) -> Answer<WakeQueuesResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { maintenance::answer(&it.services.shares, request).await })
            .await
    }

    async fn note_losses(&self, request: Request<NoteLossesRequest>) -> Answer<NoteLossesResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { losses::answer(&it.services.groups, request).await }).await
    }

    async fn count_records(&self, request: Request<CountRecordsRequest>) -> Answer<CountRecordsResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { count::answer(&it.services.broker, request).await }).await
    }

    async fn schedule(&self, request: Request<ScheduleRequest>) -> Answer<ScheduleResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { intake::answer(&it.services.timers, request).await }).await
    }

    async fn deliver(&self, request: Request<DeliverRequest>) -> Answer<DeliverResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { delivery::answer(&it.services.timers, request).await }).await
    }

    async fn forward(&self, request: Request<ForwardRequest>) -> Answer<ForwardResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { forward::answer(&it.services.rocketmq, request).await }).await
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Answer<RelayResponse> {
        let RelayRequest { call, request } = self.of_our_cluster(request)?;
        let answer =
            self.on_data_threads(|it| async move { it.ops.answer_relayed(&call, request).await }).await?;
        let answer =
            answer.into_inner().ok_or_else(|| Status::unimplemented("the call is not known here"))?;
        Ok(Response::new(RelayResponse { answer: answer.into() }))
    }

    async fn group_offsets(&self, request: Request<GroupOffsetsRequest>) -> Answer<GroupOffsetsResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { local::group_offsets(&it.services.lag, request).await }).await
    }

    async fn consult(&self, request: Request<AdminCallRequest>) -> Answer<AdminCallResponse> {
        let AdminCallRequest { ask, forwarded } = self.of_our_cluster(request)?;
        self.on_data_threads(|Running { ops, services }| async move {
            let (host, principal) = (&services.broker.env.host, Principal::unchecked());
            AdminCallResponse { answer: admin::answer(host, &ops, &principal, &ask, forwarded).await.into() }
        })
        .await
    }

    async fn partition_offsets(
        &self,
        request: Request<PartitionOffsetsRequest>,
    ) -> Answer<PartitionOffsetsResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|it| async move { local::partition_offsets(&it.services.lag, request).await })
            .await
    }

    async fn open_stream(&self, request: Request<OpenStreamRequest>) -> Answer<OpenStreamResponse> {
        let request = self.of_our_cluster(request)?;
        let broker = self.context.running().map(|running| running.services.broker.clone());
        let is_meant = |broker: &Arc<Broker>| {
            (broker.id.0, broker.epoch.0) == (request.leader_id, request.leader_broker_epoch)
        };
        let broker = broker
            .filter(is_meant)
            .ok_or_else(|| Status::unavailable("that run of the leader is not here"))?;
        let (follower, run) = (BrokerId(request.follower_id), BrokerEpoch(request.follower_epoch));
        if self.node.env.image().brokers.get(&follower).is_none_or(|registered| registered.epoch != run) {
            return Err(Status::unavailable(format!("broker {follower} is not known here with epoch {run}")));
        }
        let lane = if request.catching_up { Lane::CatchUp } else { Lane::Live };
        let ticket = broker.streams.tickets.issue(&*self.node.env.host.system, follower, run, lane);
        let bytes = |secret: u128| secret.to_be_bytes().to_vec().into();
        Ok(Response::new(OpenStreamResponse {
            follower_secret: bytes(ticket.follower_secret),
            leader_secret: bytes(ticket.leader_secret),
            encrypt: request.encrypt || self.node.options.encrypts_replication(),
        }))
    }
}

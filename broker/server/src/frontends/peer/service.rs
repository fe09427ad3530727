//! The calls of `rpc/proto/peer.proto`.

use std::sync::Arc;
use std::time::Duration;

use tailrace_metadata::encoding::{decode, encode};
use tailrace_metadata::{Command, Image};
use tailrace_rpc::Founding;
use tailrace_rpc::peer::peer_server::Peer;
use tailrace_rpc::peer::*;
use tailrace_types::{BrokerEpoch, BrokerId, DiskId, LeaderEpoch, Offset};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::headers::{of_cluster, of_known_version};
use crate::access::Access;
use crate::broker::Broker;
use crate::coordinator::{enrolment, markers};
use crate::missed::{counting, noting};
use crate::node::Node;
use crate::queues::{copies, dead_letters, storing, tending};
use crate::replica::Lane;
use crate::survey::{self, answers};
use crate::waits::when;
use crate::{controller, membership};

const MAX_DESCRIBE_WAIT: Duration = Duration::from_secs(60);
/// Long enough for an election, and shorter than the caller's own deadline.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(5);
/// A new controller may be called a moment before it has taken office.
const OFFICE_TIMEOUT: Duration = Duration::from_millis(500);
/// Each holds a disk thread and its batches. A caller that is turned away asks again later.
const MAX_COPIES: usize = 4;

pub struct Service {
    node: Arc<Node>,
    copies: Arc<Semaphore>,
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    pub fn new(node: Arc<Node>) -> Service {
        Service { node, copies: Arc::new(Semaphore::new(MAX_COPIES)) }
    }

    fn of_our_cluster<T>(&self, request: Request<T>) -> Result<T, Status> {
        of_cluster(self.node.cluster(), request)
    }

    fn identity(&self) -> Answer<IdentifyResponse> {
        let node = &self.node;
        // Made first, since it too borrows the founding.
        let report = membership::report(node).map(|report| encode(&report).into());
        Ok(Response::new(IdentifyResponse {
            broker_id: node.options.id.0,
            disk_id: node.data.disk_id.to_bytes().to_vec().into(),
            peer_address: node.peer_address.clone(),
            founding: node.data.founding().borrow().as_ref().map(|founding| encode(founding).into()),
            report,
            opening_logs: *node.is_opening_logs.borrow(),
        }))
    }

    fn own_standing(&self) -> Result<StandingResponse, Status> {
        let quorum = self.node.quorum.get().ok_or_else(|| Status::unavailable("this broker is starting"))?;
        let tailrace_quorum::Standing { last, electorates, members } = quorum.standing();
        let electorate = |voters: Vec<DiskId>| Electorate {
            disk_ids: voters.iter().map(|disk| disk.to_bytes().to_vec().into()).collect(),
        };
        let (term, index) = last.unwrap_or_default();
        Ok(StandingResponse {
            term,
            index,
            electorates: electorates.into_iter().map(electorate).collect(),
            addresses: members
                .iter()
                .map(|it| match it.disk == self.node.data.disk_id {
                    true => self.node.peer_address.clone(),
                    false => self.node.gossip.address_of(it.disk, &it.address),
                })
                .collect(),
        })
    }

    /// For work that takes partitions' locks, which the control thread must not wait for.
    async fn on_data_threads<T, F>(&self, work: impl FnOnce(Arc<Broker>) -> F) -> Answer<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let broker = self.node.broker.borrow().clone();
        let work = work(broker.ok_or_else(|| Status::unavailable("this broker has not registered yet"))?);
        let (done, answer) = oneshot::channel();
        self.node.spawn(async move { drop(done.send(work.await)) });
        answer.await.map(Response::new).map_err(|_| Status::unavailable("this broker is shutting down"))
    }

    async fn office(&self) -> Result<Arc<controller::Office>, Status> {
        let office = timeout(OFFICE_TIMEOUT, when(&self.node.office, Clone::clone)).await;
        office.map_err(|_| Status::unavailable("this broker is not the controller"))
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
            membership::hear(&self.node, &decode(&report).map_err(malformed)?);
        }
        if self.node.options.managed && !peers.is_empty() {
            self.node.gossip.announce(peers);
        }
        self.identity()
    }

    async fn found(&self, request: Request<FoundRequest>) -> Answer<IdentifyResponse> {
        let founding: Founding = decode(&of_known_version(request)?.founding).map_err(malformed)?;
        let node = self.node.clone();
        let stored = self.node.host.blocking(move || node.data.accept(founding)).await;
        stored.map_err(|error| Status::internal(format!("cannot store the cluster id: {error}")))?;
        self.identity()
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Answer<DescribeResponse> {
        let DescribeRequest { known_version, wait_ms } = self.of_our_cluster(request)?;
        let node = &self.node;
        let mut statuses = node.quorum_status.subscribe();
        let is_new = |image: &Arc<Image>| (Some(image.version) != known_version).then_some(());
        let changed = async {
            tokio::select! {
                biased;
                () = when(&node.metadata.images, is_new) => {}
                _ = statuses.changed() => {}
            }
        };
        timeout(Duration::from_millis(wait_ms.into()).min(MAX_DESCRIBE_WAIT), changed).await.ok();
        let (image, voters) = (node.image(), node.quorum_status.borrow().settled_voters.clone());
        // A learner goes on hearing a controller that has lost its majority.
        let is_voter = node.quorum_status.borrow().voters.contains(&node.data.disk_id);
        Ok(Response::new(DescribeResponse {
            controller_id: controller::id(node, &image).filter(|_| is_voter).map(|id| id.0),
            voter_ids: voters.into_iter().filter_map(|disk| Some(image.broker_on(disk)?.id.0)).collect(),
            image: match Some(image.version) == known_version {
                true => None,
                false => Some(node.host.blocking(move || encode(&image)).await.into()),
            },
        }))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SubmitResponse> {
        let request = self.of_our_cluster(request)?;
        let commands: Vec<Command> = decode(&request.commands).map_err(malformed)?;
        let decided = match request.forwarded {
            true => self.office().await?.decide(&commands).await,
            false => {
                timeout(FORWARD_TIMEOUT, controller::submit_to_controller(&self.node, &commands)).await.ok()
            }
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
        let (node, office) = (self.node.clone(), self.office().await?);
        let (answers, outgoing) = mpsc::channel(1);
        self.node.spawn_control(async move {
            let mut sender = None;
            while let Ok(Ok(Some(beat))) =
                timeout(node.settings().broker_session_timeout, beats.message()).await
            {
                if !node.office.borrow().as_ref().is_some_and(|current| Arc::ptr_eq(current, &office)) {
                    return;
                }
                sender = Some(BrokerId(beat.broker_id));
                answers.try_send(office.heartbeat(&beat).map(|()| HeartbeatResponse {})).ok();
            }
            sender.inspect(|id| office.probe(*id));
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
        self.on_data_threads(|broker| async move {
            let view = broker.view();
            let sizes = view.replicas().map(|replica| LogSize {
                partition: Some(replica.id.into()),
                bytes: replica.with_log(|log| log.size_bytes()),
            });
            LogSizesResponse { sizes: sizes.collect() }
        })
        .await
    }

    async fn standing(&self, request: Request<StandingRequest>) -> Answer<StandingResponse> {
        self.of_our_cluster(request)?;
        self.own_standing().map(Response::new)
    }

    async fn take_over(&self, request: Request<TakeOverRequest>) -> Answer<TakeOverResponse> {
        let (seen, own) = (self.of_our_cluster(request)?, self.own_standing()?);
        if (seen.term, seen.index) != (own.term, own.index) {
            return Err(Status::failed_precondition("the metadata is changing, so its quorum is not lost"));
        }
        self.node.take_over.send_replace(true);
        Ok(Response::new(TakeOverResponse {}))
    }

    async fn abandon(&self, request: Request<AbandonRequest>) -> Answer<AbandonResponse> {
        let AbandonRequest { disk_ids, kept_logs } = self.of_our_cluster(request)?;
        let disks = disk_ids.iter().filter_map(|id| DiskId::from_slice(id)).collect();
        let kept = kept_logs.iter().filter_map(PartitionRef::id).collect();
        let noted = membership::abandon(&self.node, disks, kept).await;
        noted.map_err(|error| Status::internal(format!("cannot store the order: {error}")))?;
        Ok(Response::new(AbandonResponse {}))
    }

    async fn copy_batches(&self, request: Request<CopyBatchesRequest>) -> Answer<CopyBatchesResponse> {
        let CopyBatchesRequest { partition, offset, leader_epoch } = self.of_our_cluster(request)?;
        let id = partition.and_then(|it| it.id()).ok_or_else(|| malformed("no partition is named"))?;
        let turn = self.copies.clone().try_acquire_owned();
        let turn = turn.map_err(|_| Status::resource_exhausted("it is busy with other repairs"))?;
        self.on_data_threads(|broker| async move {
            let replica = broker.view().replica(id).cloned();
            let copy = move || {
                let _turn = turn;
                crate::replica::answer_copy(replica.as_deref(), Offset(offset), LeaderEpoch(leader_epoch))
            };
            broker.node.host.blocking(copy).await
        })
        .await
    }

    async fn check_log(&self, request: Request<CheckLogRequest>) -> Answer<CheckLogResponse> {
        let CheckLogRequest { partition, offset } = self.of_our_cluster(request)?;
        let id = partition.and_then(|it| it.id()).ok_or_else(|| malformed("no partition is named"))?;
        let turn = self.copies.clone().try_acquire_owned();
        let turn = turn.map_err(|_| Status::resource_exhausted("it is busy with other repairs"))?;
        self.on_data_threads(|broker| async move {
            let replica = broker.view().replica(id).cloned();
            let check = move || {
                let _turn = turn;
                replica.ok_or("it has no such replica")?.vouch(Offset(offset))
            };
            CheckLogResponse { damage: broker.node.host.blocking(check).await.err().unwrap_or_default() }
        })
        .await
    }

    async fn enrol(&self, request: Request<EnrolRequest>) -> Answer<EnrolResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { enrolment::answer(&broker, request).await }).await
    }

    async fn write_markers(&self, request: Request<WriteMarkersRequest>) -> Answer<WriteMarkersResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { markers::answer(&broker, request).await }).await
    }

    async fn store_queues(&self, request: Request<StoreQueuesRequest>) -> Answer<StoreQueuesResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { storing::answer(&broker, request).await }).await
    }

    async fn write_dead_letters(
        &self,
        request: Request<WriteDeadLettersRequest>,
    ) -> Answer<WriteDeadLettersResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { dead_letters::answer(&broker, request).await }).await
    }

    async fn read_dead_letter(
        &self,
        request: Request<ReadDeadLetterRequest>,
    ) -> Answer<ReadDeadLetterResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { copies::answer(&broker, request).await }).await
    }

    async fn wake_queues(&self, request: Request<WakeQueuesRequest>) -> Answer<WakeQueuesResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { tending::answer(&broker, request).await }).await
    }

    async fn note_losses(&self, request: Request<NoteLossesRequest>) -> Answer<NoteLossesResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { noting::answer(&broker, request).await }).await
    }

    async fn count_records(&self, request: Request<CountRecordsRequest>) -> Answer<CountRecordsResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { counting::answer(&broker, request).await }).await
    }

    async fn group_offsets(&self, request: Request<GroupOffsetsRequest>) -> Answer<GroupOffsetsResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { answers::group_offsets(&broker, request).await }).await
    }

    async fn consult(&self, request: Request<ConsultRequest>) -> Answer<ConsultResponse> {
        let ConsultRequest { ask, forwarded } = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move {
            ConsultResponse {
                answer: survey::consult(&broker, &Access::unchecked(), &ask, forwarded).await.into(),
            }
        })
        .await
    }

    async fn partition_offsets(
        &self,
        request: Request<PartitionOffsetsRequest>,
    ) -> Answer<PartitionOffsetsResponse> {
        let request = self.of_our_cluster(request)?;
        self.on_data_threads(|broker| async move { answers::partition_offsets(&broker, request).await }).await
    }

    async fn open_stream(&self, request: Request<OpenStreamRequest>) -> Answer<OpenStreamResponse> {
        let request = self.of_our_cluster(request)?;
        let broker = self.node.broker.borrow().clone();
        let is_meant = |broker: &Arc<Broker>| {
            (broker.id.0, broker.epoch.0) == (request.leader_id, request.leader_broker_epoch)
        };
        let broker = broker
            .filter(is_meant)
            .ok_or_else(|| Status::unavailable("that run of the leader is not here"))?;
        let (follower, run) = (BrokerId(request.follower_id), BrokerEpoch(request.follower_epoch));
        if self.node.image().brokers.get(&follower).is_none_or(|registered| registered.epoch != run) {
            return Err(Status::unavailable(format!("broker {follower} is not known here with epoch {run}")));
        }
        let lane = if request.catching_up { Lane::CatchUp } else { Lane::Live };
        let ticket = broker.tickets.issue(&*self.node.host.system, follower, run, lane);
        let bytes = |secret: u128| secret.to_be_bytes().to_vec().into();
        Ok(Response::new(OpenStreamResponse {
            follower_secret: bytes(ticket.follower_secret),
            leader_secret: bytes(ticket.leader_secret),
            encrypt: request.encrypt || self.node.options.encrypts_replication(),
        }))
    }
}

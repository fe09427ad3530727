//! A broker's session with the controller. It runs on the control thread and never waits for the disk.

use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_rpc::peer::HeartbeatRequest;
use tailrace_types::DiskId;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::shutdown::hand_over_quorum;
use crate::cluster::Broker;

const RETRY: Duration = Duration::from_millis(50);

pub async fn send_heartbeats(broker: Arc<Broker>) {
    let node = &broker.node;
    loop {
        let known = when(&node.quorum_status, |status| {
            Some((status.leader?, status.members.get(&status.leader?)?.clone()))
        })
        .await;
        let (leader, address) = &known;
        let session = async {
            let Err(status) = match *leader == node.env.data.disk_id {
                true => heartbeat_locally(&broker).await,
                false => {
                    heartbeat_remotely(&broker, *leader, &node.gossip.address_of(*leader, address)).await
                }
            };
            if status.code() == Code::Aborted {
                node.env.fail(format!("another process has taken this broker's place: {}", status.message()));
            }
            sleep(RETRY).await;
        };
        tokio::select! {
            biased;
            () = when(&node.quorum_status, |status| (status.leader != Some(*leader)).then_some(())) => {}
            () = session => {}
        }
    }
}

fn beat(broker: &Broker) -> HeartbeatRequest {
    HeartbeatRequest {
        broker_id: broker.id.0,
        broker_epoch: broker.epoch.0,
        disk_stalled: broker.replicas.context.disk.is_stalled(),
    }
}

async fn heartbeat_remotely(
    broker: &Broker,
    controller: DiskId,
    address: &str,
) -> Result<std::convert::Infallible, Status> {
    let settings = broker.env.settings();
    // A connection that has hung must be replaced while the session still lasts.
    let patience = settings.broker_session_timeout / 3;
    let peer = broker.node.control_peers.client(address, Some(broker.cluster));
    let (beats, outgoing) = mpsc::channel(1);
    let opened = peer.call(ReceiverStream::new(outgoing), patience, |mut stub, request| async move {
        stub.heartbeat(request).await
    });
    let mut answers = opened.await.map_err(|error| Status::new(error.code, error.why))?;
    loop {
        beats.try_send(beat(broker)).ok();
        let Ok(answer) = timeout(patience, answers.message()).await else {
            peer.reconnect();
            return Err(Status::deadline_exceeded("the controller is silent"));
        };
        answer?.ok_or_else(|| Status::unavailable("the controller ended the session"))?;
        broker.replicas.context.note_contact();
        *broker.node.last_controller_answer.lock() = Some((controller, Instant::now()));
        sleep(settings.broker_heartbeat_interval).await;
    }
}

async fn heartbeat_locally(broker: &Broker) -> Result<std::convert::Infallible, Status> {
    let (node, interval) = (&broker.node, broker.env.settings().broker_heartbeat_interval);
    loop {
        let (active, next) = (when(&broker.controller.active, Clone::clone).await, sleep(interval));
        active.heartbeat(&beat(broker))?;
        if broker.replicas.context.disk.is_stalled() {
            timeout(interval, hand_over_quorum(node)).await.ok();
        }
        // A leader that has been cut off goes on naming itself, so only a majority's word counts.
        if let Some(quorum) = node.quorum.get()
            && let Ok(Ok(())) = timeout(interval * 3, quorum.confirm_leadership()).await
        {
            broker.replicas.context.note_contact();
        }
        next.await;
    }
}

//! From a started process to a registered [`Broker`].

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tailrace_host::when;
use tailrace_log::Store;
use tailrace_metadata::{Command, Endpoint, Outcome, Rack, RefusalKind, Registration, encoding};
use tailrace_partition::{
    MetadataApplier, Recovered, ReplicaContext, ReplicaManager, open_logs, spawn_maintenance,
};
use tailrace_quorum::{Dialer, Member, Quorum, Status};
use tailrace_rpc::{Founding, Peers};
use tailrace_types::BrokerEpoch;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::admission;
use super::bootstrap::bootstrap;
use super::heartbeat::send_heartbeats;
use crate::cluster::Broker;
use crate::cluster::controller::ControllerChannel;
use crate::cluster::gossip::Gossip;
use crate::cluster::node::MetadataStateMachine;

const REGISTER_RETRY: Duration = Duration::from_millis(200);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// `None` if the cluster has replaced this disk, and the broker must start over.
pub async fn join(
    controller: Arc<ControllerChannel>,
    address: Endpoint,
    tls_address: Option<Endpoint>,
) -> anyhow::Result<Option<Arc<Broker>>> {
    let node = controller.node.clone();
    let store = Store::new(node.env.host.disk.clone(), node.options.max_open_files);
    let was_blank = node.env.cluster().is_none();
    let founding = bootstrap(&node).await?;
    admission::confirm(&node, &founding, was_blank).await?;
    let enter_quorum = async {
        let (done, opened) = oneshot::channel();
        let (this, cluster) = (controller.clone(), founding.cluster);
        node.env.spawn_control(async move { drop(done.send(open_quorum(this, founding).await)) });
        opened.await??;
        if node.options.recover_quorum {
            tracing::warn!(
                "this broker is now the only voter; changes that only the lost voters held are gone"
            );
            controller.submit(&[Command::SkipProducerIds]).await;
        }
        Ok(cluster)
    };
    let recover = async {
        open_logs(&node.env, &store).await.inspect(|_| _ = node.is_opening_logs.send_replace(false))
    };
    let (cluster, recovered) = tokio::try_join!(enter_quorum, recover)?;
    let context = Arc::new(ReplicaContext::new(node.env.clone(), controller.clone(), store));
    context.disk.watch(&node.env).await;

    let this = node.clone();
    let Some(epoch) = register(&controller, address, tls_address, &recovered).await? else {
        node.env
            .host
            .blocking(move || this.env.data.retire())
            .await
            .context("cannot mark the disk as replaced")?;
        return Ok(None);
    };
    node.env
        .host
        .blocking(move || this.env.data.unmark_clean())
        .await
        .context("cannot remove the shutdown marker")?;
    let id = node.options.id;
    when(&node.env.images, |image| image.brokers.get(&id).is_some_and(|me| me.epoch >= epoch).then_some(()))
        .await;

    // A blank disk learns the cluster's format only now.
    node.env.image().check_format()?;
    let broker = Arc::new(Broker::new(controller, cluster, ReplicaManager::new(context, epoch)));
    MetadataApplier::start(broker.streams.clone(), recovered.logs, node.options.recover_quorum).await?;
    Ok(Some(broker))
}

/// Starts the heartbeats that make the broker live, so it must be ready to serve.
pub fn announce(broker: &Arc<Broker>) {
    spawn_maintenance(&broker.replicas);
    broker.node.replicas.send_replace(Some(broker.replicas.clone()));
    broker.env.spawn_control(send_heartbeats(broker.clone()));
    tracing::info!(cluster = %broker.cluster, broker = %broker.id, epoch = %broker.epoch, "registered");
}

struct RaftDialer(Peers, Arc<Gossip>);

impl Dialer for RaftDialer {
    fn channel(&self, member: &Member) -> tonic::transport::Channel {
        self.0.channel(&self.1.address_of(member.disk, &member.address))
    }

    fn failed(&self, member: &Member) {
        self.0.forget(&self.1.address_of(member.disk, &member.address));
    }
}

/// Runs on the control thread, where the quorum then keeps its tasks.
async fn open_quorum(controller: Arc<ControllerChannel>, founding: Founding) -> anyhow::Result<()> {
    let node = controller.node.clone();
    let mut options =
        tailrace_quorum::Options::new(node.env.data.quorum_dir(), node.env.data.disk_id, founding.cluster);
    options.recover_at = node.options.recover_quorum.then(|| node.peer_address.clone());
    options.awaits_admission = true;
    let dialer = Arc::new(RaftDialer(node.control_peers.clone(), node.gossip.clone()));
    let quorum = Quorum::open(
        node.env.host.clone(),
        options,
        Arc::new(MetadataStateMachine { images: node.env.images.clone() }),
        dialer,
    )
    .await?;
    super::cut_log::settle(&node, &quorum, &founding).await?;
    let this = node.clone();
    node.env
        .host
        .blocking(move || this.env.data.note_quorum_opened())
        .await
        .context("cannot write to the data folder")?;
    node.quorum.get_or_init(|| quorum.clone());
    node.quorum_status.send_replace(Status { leader: None, ..quorum.status().borrow().clone() });
    admission::admit(&node, &quorum).await?;
    let voters: Vec<_> =
        founding.voters().map(|voter| Member { disk: voter.disk, address: voter.address.clone() }).collect();
    if voters.iter().any(|voter| voter.disk == node.env.data.disk_id) {
        quorum.bootstrap(voters).await?;
    }
    quorum.admit();
    node.raft.attach(quorum.clone());
    node.env.spawn_control(controller.run(quorum.clone()));
    node.env.clone().spawn_control(async move {
        let mut statuses = quorum.status();
        loop {
            let status = statuses.borrow_and_update().clone();
            status.fatal.as_ref().inspect(|why| node.env.fail(*why));
            node.quorum_status.send_replace(status);
            if statuses.changed().await.is_err() {
                return;
            }
        }
    });
    Ok(())
}

/// `None` if this disk is retired.
async fn register(
    controller: &ControllerChannel,
    client_address: Endpoint,
    tls_address: Option<Endpoint>,
    recovered: &Recovered,
) -> anyhow::Result<Option<BrokerEpoch>> {
    let (node, options) = (&controller.node, &controller.node.options);
    let mut registration = Registration {
        id: options.id,
        disk: node.env.data.disk_id,
        incarnation: node.env.host.system.random() as u64,
        replaces: recovered.clean_epoch,
        client_address,
        tls_address,
        external_address: options.external.as_ref().and_then(|external| external.advertise.clone()),
        peer_address: node.peer_address.clone(),
        rack: if options.managed && options.rack.is_none() {
            Rack::Awaited
        } else {
            options.rack.clone().into()
        },
        newest_format: encoding::FORMAT,
        clean_epoch: recovered.clean_epoch,
        damaged: recovered.damaged.clone(),
    };
    // The id's last holder may be dead and not fenced yet, which takes one session.
    let mut complain_at = Instant::now() + node.env.settings().broker_session_timeout;
    loop {
        match controller.submit(&[Command::Register(registration.clone())]).await.results.swap_remove(0) {
            Ok(Outcome::Registered(epoch)) => return Ok(Some(epoch)),
            Ok(Outcome::MustReplace(epoch)) => {
                registration.replaces = Some(epoch);
                continue;
            }
            Ok(other) => bail!("the controller answered a registration with {other:?}"),
            Err(refusal) if refusal.kind == RefusalKind::RetiredDisk => return Ok(None),
            Err(refusal) if refusal.kind != RefusalKind::BrokerIdTaken => bail!("cannot register: {refusal}"),
            Err(refusal) if Instant::now() >= complain_at => {
                complain_at = Instant::now() + COMPLAIN_EVERY;
                tracing::warn!("cannot register yet: {refusal}");
            }
            Err(_) => {}
        }
        sleep(REGISTER_RETRY).await;
    }
}

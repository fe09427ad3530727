//! From a started process to a registered [`Broker`].

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tailrace_log::Store;
use tailrace_metadata::{Command, Endpoint, Outcome, Rack, RefusalKind, Registration, Replaces, encoding};
use tailrace_quorum::{Dialer, Member, Quorum, Status};
use tailrace_rpc::{Founding, Peers};
use tailrace_types::BrokerEpoch;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::discovery::discover;
use super::{Gossip, admission, send_heartbeats};
use crate::broker::Broker;
use crate::node::Node;
use crate::replica::{Reconciler, Shared, spawn_upkeep};
use crate::storage::{Recovered, open_logs, watch_disk};
use crate::waits::when;
use crate::{controller, coordinator};

const REGISTER_RETRY: Duration = Duration::from_millis(200);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// `None` if the cluster has replaced this disk, and the broker must start over.
pub async fn join(
    node: Arc<Node>,
    address: Endpoint,
    tls_address: Option<Endpoint>,
) -> anyhow::Result<Option<Arc<Broker>>> {
    let store = Store::new(node.host.disk.clone(), node.options.max_open_files);
    let was_blank = node.cluster().is_none();
    let founding = discover(&node).await?;
    admission::confirm(&node, &founding, was_blank).await?;
    let enter_quorum = async {
        let (done, opened) = oneshot::channel();
        let (this, cluster) = (node.clone(), founding.cluster);
        node.spawn_control(async move { drop(done.send(open_quorum(this, founding).await)) });
        opened.await??;
        if node.options.take_over {
            tracing::warn!(
                "this broker is now the only voter; changes that only the lost voters held are gone"
            );
            controller::submit(&node, &[Command::SkipProducerIds]).await;
        }
        Ok(cluster)
    };
    let recover =
        async { open_logs(&node, &store).await.inspect(|_| _ = node.is_opening_logs.send_replace(false)) };
    let (cluster, recovered) = tokio::try_join!(enter_quorum, recover)?;
    let shared = Arc::new(Shared::new(node.clone(), store));
    watch_disk(&shared).await;

    let this = node.clone();
    let Some(epoch) = register(&node, address, tls_address, &recovered).await? else {
        node.host.blocking(move || this.data.retire()).await.context("cannot mark the disk as replaced")?;
        return Ok(None);
    };
    node.host
        .blocking(move || this.data.unmark_clean())
        .await
        .context("cannot remove the shutdown marker")?;
    let id = node.options.id;
    when(&node.metadata.images, |image| {
        image.brokers.get(&id).is_some_and(|me| me.epoch >= epoch).then_some(())
    })
    .await;

    let broker = Arc::new(Broker::new(node.clone(), epoch, cluster, shared));
    Reconciler::start(broker.clone(), recovered.logs).await?;
    node.spawn(coordinator::run(broker.clone()));
    node.spawn(crate::throttle::follow_backlogs(broker.clone()));
    node.spawn(crate::queues::tending::watch_stored(broker.clone()));
    crate::missed::spawn(&broker);
    spawn_upkeep(&broker);
    node.broker.send_replace(Some(broker.clone()));
    node.spawn_control(send_heartbeats(broker.clone()));
    tracing::info!(%cluster, broker = %id, %epoch, "registered");
    Ok(Some(broker))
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
async fn open_quorum(node: Arc<Node>, founding: Founding) -> anyhow::Result<()> {
    let mut options =
        tailrace_quorum::Options::new(node.data.quorum_dir(), node.data.disk_id, founding.cluster);
    options.take_over = node.options.take_over.then(|| node.peer_address.clone());
    options.awaits_admission = true;
    let dialer = Arc::new(RaftDialer(node.control_peers.clone(), node.gossip.clone()));
    let quorum = Quorum::open(node.host.clone(), options, node.metadata.clone(), dialer).await?;
    super::cut_log::settle(&node, &quorum, &founding).await?;
    let this = node.clone();
    node.host
        .blocking(move || this.data.note_quorum_opened())
        .await
        .context("cannot write to the data folder")?;
    node.quorum.get_or_init(|| quorum.clone());
    node.quorum_status.send_replace(Status { leader: None, ..quorum.status().borrow().clone() });
    admission::admit(&node, &quorum).await?;
    let voters: Vec<_> =
        founding.voters().map(|voter| Member { disk: voter.disk, address: voter.address.clone() }).collect();
    if voters.iter().any(|voter| voter.disk == node.data.disk_id) {
        quorum.found(voters).await?;
    }
    quorum.admit();
    node.raft.attach(quorum.clone());
    node.spawn_control(controller::run(node.clone(), quorum.clone()));
    node.clone().spawn_control(async move {
        let mut statuses = quorum.status();
        loop {
            let status = statuses.borrow_and_update().clone();
            status.fatal.as_ref().inspect(|why| node.fail(*why));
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
    node: &Node,
    client_address: Endpoint,
    tls_address: Option<Endpoint>,
    recovered: &Recovered,
) -> anyhow::Result<Option<BrokerEpoch>> {
    let options = &node.options;
    let mut registration = Registration {
        id: options.id,
        disk: node.data.disk_id,
        incarnation: node.host.system.random() as u64,
        replaces: Replaces::Run(recovered.clean_epoch),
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
    let mut complain_at = Instant::now() + node.settings().broker_session_timeout;
    loop {
        match controller::submit(node, &[Command::Register(registration.clone())])
            .await
            .results
            .swap_remove(0)
        {
            Ok(Outcome::Registered(epoch)) => return Ok(Some(epoch)),
            Ok(Outcome::MustReplace(epoch)) => {
                registration.replaces = Replaces::Run(Some(epoch));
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

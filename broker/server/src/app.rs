//! One run of a broker, from opening its folder to its end: [`serve`]. It alone knows every part.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use tailrace_host::{BoxFuture, Host, Listener, when};
use tailrace_metadata::Endpoint;
use tailrace_partition::DataDir;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::field::display;

use crate::cluster::controller::ControllerChannel;
use crate::cluster::{Node, Options, gossip, lifecycle};
use crate::frontends::http::HttpServer;
use crate::frontends::kafka::KafkaServer;
use crate::frontends::limits::Service;
use crate::frontends::rocketmq::RocketMqServer;
use crate::frontends::{FrontendContext, Running, metrics, peer};
use crate::ops::Ops;
use crate::services::Services;
use crate::services::auth::{AuthLimits, ListenerConfig, Port};
use crate::services::quotas::QuotaManager;

/// For connections to send their last replies, and for the quorum to note how far it got.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Ending {
    Stopped,
    /// The disk cannot go on in the quorum. Served again, the broker joins anew, or waits and says why.
    StartOver,
    /// The quorum has lost its majority. Serve again with [`Options::recover_quorum`].
    RecoverQuorum,
}

/// Serves until `stop` resolves or something fails. The caller then ends the tasks on the host.
pub fn serve(
    host: Host,
    options: Options,
    stop: BoxFuture<'static, ()>,
) -> BoxFuture<'static, anyhow::Result<Ending>> {
    // Boxed, or every program that calls this would compile the whole broker again.
    Box::pin(run(host, options, stop))
}

async fn run(host: Host, mut options: Options, stop: BoxFuture<'static, ()>) -> anyhow::Result<Ending> {
    let (this, dir, id) = (host.clone(), options.data_dir.clone(), options.id);
    let data = host.blocking(move || DataDir::open(&this, &dir, id)).await?;
    let clients = Clients::listen(&host, &options).await?;
    let scrapes = listen(&host, &options.metrics_listen, "--metrics-listen").await?;
    let rocketmq = match options.rocketmq.clone() {
        Some(own) => Some((listen(&host, &own.listen, "--rocketmq-listen").await?, own)),
        None => None,
    };
    let http = listen_for_http(&host, &mut options).await?;
    // A socket belongs to the runtime that opened it.
    let (opened, peers) = oneshot::channel();
    let (this, address) = (host.clone(), options.peer_listen.clone());
    host.system.spawn_control(Box::pin(async move {
        drop(opened.send(listen(&this, &address, "--peer-listen").await))
    }));
    let peers = peers.await??;

    let Clients { listeners, address, tls_address } = clients;
    let peer_address = advertised(&options.peer_advertise, &*peers)?.to_string();
    let node = Arc::new(Node::new(host, options, peer_address, data)?);
    let _release = Release(node.clone());
    let controller = Arc::new(ControllerChannel::new(node.clone()));
    let frontends = Arc::new(FrontendContext::new(controller.clone()));
    // These count from the start, so that a scrape finds their series before the broker has registered.
    let (auth_limits, quotas) =
        (Arc::new(AuthLimits::new(&node.env.registry)), Arc::new(QuotaManager::new(&node.env.registry)));
    let kafka = Arc::new(KafkaServer::new(frontends.clone()));
    let (plain, tls) = (listeners.iter().any(|(config, _)| config.port == Port::Plain), tls_address.as_ref());
    let (clients, tls) = (plain.then(|| display(&address)), tls.map(display));
    let grpc = rocketmq.as_ref().map(|(listener, _)| listener.local_address().map(display)).transpose()?;
    let http = http
        .map(|listener| anyhow::Ok((HttpServer::new(frontends.clone(), listener.local_address()?), listener)))
        .transpose()?;
    let console = http.as_ref().map(|(server, _)| display(&server.url));
    tracing::info!(clients, tls, rocketmq = grpc, console, peers = node.peer_address, metrics = %scrapes.local_address()?, "listening");
    node.env.spawn_control(peer::serve(frontends.clone(), peers));
    node.env.spawn(metrics::serve(frontends.clone(), scrapes));
    for (config, listener) in listeners {
        node.env.spawn(kafka.clone().serve(listener, config));
    }
    if let Some((listener, options)) = rocketmq {
        node.env.spawn(Arc::new(RocketMqServer::new(frontends.clone(), options)).serve(listener));
    }
    if let Some((server, listener)) = http {
        node.env.spawn(Arc::new(server).serve(listener));
    }

    let run = async {
        let mut stop = pin!(async {
            tokio::select! {
                biased;
                () = stop => Ending::Stopped,
                () = when(&node.recover_quorum, |ordered| ordered.then_some(())) => Ending::RecoverQuorum,
            }
        });
        let joined = tokio::select! {
            biased;
            ending = &mut stop => return Ok(ending),
            joined = lifecycle::join(controller, address, tls_address) => joined?,
        };
        let Some(broker) = joined else { return Ok(Ending::StartOver) };
        let services = Services::new(broker.clone(), auth_limits, quotas);
        let ops = Arc::new(Ops::new(services.clone()));
        services.start(Arc::downgrade(&ops) as Weak<Ops>);
        let timers = services.timers.clone();
        frontends.running.send_replace(Some(Running { ops, services: Arc::new(services) }));
        lifecycle::announce(&broker);
        let ending = stop.await;
        tracing::info!("shutting down");
        lifecycle::shut_down(&broker, || timers.has_waiting_producers()).await?;
        let closed = [Service::Clients, Service::RocketMq, Service::Http]
            .map(|port| frontends.limits.all_closed(port));
        timeout(FAREWELL, join_all(closed)).await.ok();
        anyhow::Ok(ending)
    };
    let ending = tokio::select! {
        biased;
        why = when(&node.env.failure, Clone::clone) => Err(anyhow!(why)),
        () = when(&node.start_over, |ordered| ordered.then_some(())) => {
            let metadata = node.replicas.borrow().as_ref().map(|replicas| replicas.metadata());
            metadata.iter().flat_map(|metadata| metadata.replicas()).for_each(|replica| replica.retire());
            Ok(Ending::StartOver)
        }
        ending = run => ending,
    }?;
    if let Some(quorum) = node.quorum.get() {
        timeout(FAREWELL, async { tokio::join!(quorum.shutdown(), gossip::store(&node)) }).await.ok();
    }
    Ok(ending)
}

/// The replicas refer back to the node, which would keep it, and its lock on the folder,
/// after its tasks have ended.
struct Release(Arc<Node>);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.replicas.send_replace(None);
    }
}

/// The listeners for clients, and the addresses that they are told.
struct Clients {
    listeners: Vec<(ListenerConfig, Box<dyn Listener>)>,
    address: Endpoint,
    tls_address: Option<Endpoint>,
}

impl Clients {
    async fn listen(host: &Host, options: &Options) -> anyhow::Result<Clients> {
        let (mut listeners, mut address, mut tls_address) = (Vec::new(), None, None);
        if options.tls.is_none() || options.allow_plaintext {
            let listener = listen(host, &options.listen, "--listen").await?;
            address = Some(advertised(&options.advertise, &*listener)?);
            listeners.push((ListenerConfig::new(Port::Plain, options), listener));
        }
        if let Some(tls) = &options.tls {
            let listener = listen(host, &tls.listen, "--tls-listen").await?;
            tls_address = Some(advertised(&tls.advertise, &*listener)?);
            listeners.push((ListenerConfig::new(Port::Tls, options), listener));
        }
        if let Some(external) = &options.external {
            let listener = listen(host, &external.listen, "--external-listen").await?;
            listeners.push((ListenerConfig::new(Port::External, options), listener));
        }
        // Every broker registers a plain address, even one that does not listen there.
        let address = address.or(options.advertise.clone()).or(tls_address.clone());
        Ok(Clients { listeners, address: address.expect("one of the two listens"), tls_address })
    }
}

async fn listen_for_http(host: &Host, options: &mut Options) -> anyhow::Result<Option<Box<dyn Listener>>> {
    let Some(http) = &options.http else { return Ok(None) };
    match listen(host, &http.listen, "--http-listen").await {
        Err(error) if http.is_optional => {
            tracing::warn!(why = format!("{error:#}"), "going without the console");
            options.http = None;
            Ok(None)
        }
        listener => listener.map(Some),
    }
}

async fn listen(host: &Host, address: &str, flag: &str) -> anyhow::Result<Box<dyn Listener>> {
    host.network
        .listen(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another {flag}"))
}

fn advertised(given: &Option<Endpoint>, listener: &dyn Listener) -> anyhow::Result<Endpoint> {
    let bound = listener.local_address()?;
    Ok(given.clone().unwrap_or(Endpoint { host: bound.ip().to_string(), port: bound.port() }))
}

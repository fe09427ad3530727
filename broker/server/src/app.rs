//! One run of a broker, from opening its folder to its end: [`serve`].

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tailrace_host::{BoxFuture, Host, Listener};
use tailrace_metadata::Endpoint;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::field::display;

use crate::access::{Door, Port};
use crate::limits::Service;
use crate::node::Node;
use crate::storage::DataDir;
use crate::waits::when;
use crate::{Options, client, membership, metrics, peer};

/// For connections to send their last replies, and for the quorum to note how far it got.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Ending {
    Stopped,
    /// The disk cannot go on in the quorum. Served again, the broker joins anew, or waits and says why.
    StartOver,
    /// The quorum has lost its majority. Serve again with [`Options::take_over`].
    TakeOver,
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

async fn run(host: Host, options: Options, stop: BoxFuture<'static, ()>) -> anyhow::Result<Ending> {
    let (this, dir, id) = (host.clone(), options.data_dir.clone(), options.id);
    let data = host.blocking(move || DataDir::open(&this, &dir, id)).await?;
    let clients = Clients::listen(&host, &options).await?;
    let scrapes = listen(&host, &options.metrics_listen, "--metrics-listen").await?;
    // A socket belongs to the runtime that opened it.
    let (opened, peers) = oneshot::channel();
    let (this, address) = (host.clone(), options.peer_listen.clone());
    host.system.spawn_control(Box::pin(async move {
        drop(opened.send(listen(&this, &address, "--peer-listen").await))
    }));
    let peers = peers.await??;

    let Clients { doors, address, tls_address } = clients;
    let peer_address = advertised(&options.peer_advertise, &*peers)?.to_string();
    let node = Arc::new(Node::new(host, options, peer_address, data));
    let _release = Release(node.clone());
    let budget = client::budget(&node);
    let (plain, tls) = (doors.iter().any(|(door, _)| door.port == Port::Plain), tls_address.as_ref());
    let (clients, tls) = (plain.then(|| display(&address)), tls.map(display));
    tracing::info!(clients, tls, peers = node.peer_address, metrics = %scrapes.local_address()?, "listening");
    node.spawn_control(peer::serve(node.clone(), peers, node.raft.clone()));
    node.spawn(metrics::serve(node.clone(), scrapes));
    for (door, listener) in doors {
        node.spawn(client::serve(node.clone(), listener, budget.clone(), door));
    }

    let run = async {
        let mut stop = pin!(async {
            tokio::select! {
                biased;
                () = stop => Ending::Stopped,
                () = when(&node.take_over, |ordered| ordered.then_some(())) => Ending::TakeOver,
            }
        });
        let joined = tokio::select! {
            biased;
            ending = &mut stop => return Ok(ending),
            joined = membership::join(node.clone(), address, tls_address) => joined?,
        };
        let Some(broker) = joined else { return Ok(Ending::StartOver) };
        let ending = stop.await;
        tracing::info!("shutting down");
        membership::leave(&broker).await?;
        timeout(FAREWELL, node.limits.all_closed(Service::Clients)).await.ok();
        anyhow::Ok(ending)
    };
    let ending = tokio::select! {
        biased;
        why = when(&node.failure, Clone::clone) => Err(anyhow!(why)),
        () = when(&node.start_over, |ordered| ordered.then_some(())) => {
            let view = node.broker.borrow().as_ref().map(|broker| broker.view());
            view.iter().flat_map(|view| view.replicas()).for_each(|replica| replica.retire());
            Ok(Ending::StartOver)
        }
        ending = run => ending,
    }?;
    if let Some(quorum) = node.quorum.get() {
        timeout(FAREWELL, async { tokio::join!(quorum.shutdown(), membership::store_gossip(&node)) })
            .await
            .ok();
    }
    Ok(ending)
}

/// The broker and the office refer back to the node, which would keep it, and its lock on the
/// folder, after its tasks have ended.
struct Release(Arc<Node>);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.office.send_replace(None);
        self.0.broker.send_replace(None);
    }
}

/// The listeners for clients, and the addresses that they are told.
struct Clients {
    doors: Vec<(Door, Box<dyn Listener>)>,
    address: Endpoint,
    tls_address: Option<Endpoint>,
}

impl Clients {
    async fn listen(host: &Host, options: &Options) -> anyhow::Result<Clients> {
        let (mut doors, mut address, mut tls_address) = (Vec::new(), None, None);
        if options.tls.is_none() || options.allow_plaintext {
            let listener = listen(host, &options.listen, "--listen").await?;
            address = Some(advertised(&options.advertise, &*listener)?);
            doors.push((Door::new(Port::Plain, options), listener));
        }
        if let Some(tls) = &options.tls {
            let listener = listen(host, &tls.listen, "--tls-listen").await?;
            tls_address = Some(advertised(&tls.advertise, &*listener)?);
            doors.push((Door::new(Port::Tls, options), listener));
        }
        if let Some(external) = &options.external {
            let listener = listen(host, &external.listen, "--external-listen").await?;
            doors.push((Door::new(Port::External, options), listener));
        }
        // Every broker registers a plain address, even one that does not listen there.
        let address = address.or(options.advertise.clone()).or(tls_address.clone());
        Ok(Clients { doors, address: address.expect("one of the two listens"), tls_address })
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

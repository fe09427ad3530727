//! Connections to peer ports: [`Peers`].

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tailrace_host::{Network, Stream};
use tailrace_types::ClusterId;
use tokio::io::AsyncWriteExt;
use tonic::transport::{Channel, Endpoint};

use crate::{BULK_MAGIC, PeerClient, PeerTls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// More than a cluster has brokers; it is reached only as addresses change.
const MAX_CHANNELS: usize = 2048;

/// Keeps one lazy channel for each address. A channel runs on the runtime that first asks for it.
#[derive(Clone)]
pub struct Peers {
    network: Arc<dyn Network>,
    tls: Option<PeerTls>,
    /// What each connection begins with.
    magic: &'static [u8],
    channels: Arc<Mutex<BTreeMap<String, Channel>>>,
}

impl Peers {
    pub fn new(network: Arc<dyn Network>, tls: Option<PeerTls>) -> Peers {
        Peers { network, tls, magic: &[], channels: Arc::default() }
    }

    /// With connections of their own, for the calls that carry many records.
    pub fn for_bulk(&self) -> Peers {
        Peers { magic: &BULK_MAGIC, channels: Arc::default(), ..self.clone() }
    }

    /// `cluster` may be `None` only to identify a broker or to found its cluster.
    pub fn client(&self, address: &str, cluster: Option<ClusterId>) -> PeerClient {
        PeerClient { peers: self.clone(), address: address.into(), cluster }
    }

    pub fn channel(&self, address: &str) -> Channel {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(address) {
            return channel.clone();
        }
        if channels.len() >= MAX_CHANNELS {
            channels.clear();
        }
        let (network, tls, magic, target) =
            (self.network.clone(), self.tls.clone(), self.magic, address.to_string());
        let connector =
            tower::service_fn(move |_| connect(network.clone(), tls.clone(), magic, target.clone()));
        // The connector knows the address and does TLS itself, so the URI only has to parse.
        let endpoint = Endpoint::from_static("http://peer").connect_timeout(CONNECT_TIMEOUT);
        let channel = endpoint.connect_with_connector_lazy(connector);
        channels.insert(address.into(), channel.clone());
        channel
    }

    /// Drops a connection that may be hung, so that the next call resolves and dials afresh.
    pub fn forget(&self, address: &str) {
        self.channels.lock().remove(address);
    }
}

async fn connect(
    network: Arc<dyn Network>,
    tls: Option<PeerTls>,
    magic: &[u8],
    address: String,
) -> io::Result<TokioIo<Box<dyn Stream>>> {
    let mut stream = network.connect(&address).await?;
    if !magic.is_empty() {
        stream.write_all(magic).await?;
    }
    Ok(TokioIo::new(match tls {
        Some(tls) => tls.connect(&address, stream).await?,
        None => stream,
    }))
}

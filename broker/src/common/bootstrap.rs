//! The flags that name a cluster, and the [`Client`] that they make.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use tailrace_client::{Client, Config, Connection, Leaders, LoadSecurity, Timeouts};
use tailrace_host::os::{self, OsNetwork};
use tailrace_host::{BoxFuture, Listener, Network, Stream};
use tailrace_metadata::Endpoint;
use tokio::runtime::Handle;

use super::address::reachable;
use super::command_config;

/// What a request that has a timeout of its own should give the broker.
pub const REQUEST_TIMEOUT_MS: i32 = 30_000;
const REPLY_TIMEOUT: Duration = Duration::from_millis(REQUEST_TIMEOUT_MS as u64 + 5000);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Any of the cluster's brokers; the first that answers is used
    #[arg(short, long, global = true, default_value = "127.0.0.1:9092", value_name = "HOST:PORT,...")]
    #[arg(visible_alias = "bootstrap-server", value_delimiter = ',', value_parser = reachable)]
    #[arg(env = "TAILRACE_BOOTSTRAP")]
    bootstrap: Vec<Endpoint>,
    /// A Kafka client.properties, for a cluster with TLS or logins
    #[arg(long, global = true, value_name = "FILE", env = "TAILRACE_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,
}

impl Flags {
    pub fn new(bootstrap: Vec<Endpoint>, command_config: Option<PathBuf>) -> Flags {
        Flags { bootstrap, command_config }
    }

    pub fn client(&self) -> Client {
        let timeouts =
            Timeouts { connect: None, handshake: Some(CONNECT_TIMEOUT), request: Some(REPLY_TIMEOUT) };
        let load = |path: PathBuf| -> LoadSecurity { Arc::new(move || Ok(command_config::load(&path)?)) };
        let config =
            Config { security: self.command_config.clone().map(load), ..Config::new("tailrace", timeouts) };
        let system = os::host(Handle::current(), Handle::current()).system;
        Client::new(Arc::new(TimeoutPerAddress), system, self.bootstrap.clone(), config)
    }

    pub async fn connect(&self) -> tailrace_client::Result<Connection> {
        self.client().connect().await
    }

    /// Of a topic that must exist.
    pub async fn leaders(&self, topic: &str) -> tailrace_client::Result<Leaders> {
        Leaders::find(self.client(), topic, false).await
    }
}

/// The machine's network. A name may stand for several brokers, and neither a silent one nor a slow resolver
/// must use up the time of the others.
struct TimeoutPerAddress;

impl Network for TimeoutPerAddress {
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        OsNetwork.listen(address)
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let mut last = ErrorKind::AddrNotAvailable.into();
            for resolved in tokio::net::lookup_host(address).await? {
                match tokio::time::timeout(CONNECT_TIMEOUT, OsNetwork.connect(&resolved.to_string())).await {
                    Ok(Ok(stream)) => return Ok(stream),
                    Ok(Err(error)) => last = error,
                    Err(_) => last = io::Error::new(ErrorKind::TimedOut, "connection timed out"),
                }
            }
            Err(last)
        })
    }
}

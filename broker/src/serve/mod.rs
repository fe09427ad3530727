//! The flags of `tailrace serve`, and their checks.

mod client_tls;
mod faults;
mod port;
pub mod process;

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use faults::Faults;
use port::Port;
use tailrace_metadata::Endpoint;
use tailrace_metadata::restore::RestoreOrder;
use tailrace_object_store::ObjectStores;
use tailrace_rpc::admin::parse_time;
use tailrace_security::tls::ServerTls;
use tailrace_server::{External, Http, Options, RocketMq, Tls};
use tailrace_settings::remote::BucketUrl;
use tailrace_settings::{Addresses, BrokerSettings, Deployment, Reading, parse_properties};
use tailrace_types::{BrokerId, Timestamp};

use crate::common::address::{advertised, endpoint, reachable};
use crate::common::{peer_tls, read};

#[derive(Args)]
pub struct Flags {
    /// This broker's id, unique in its cluster [default: 0]
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    #[arg(allow_negative_numbers = true)]
    id: Option<i32>,
    /// Where the records and the cluster's metadata are kept [default: ./data]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// The rack or zone; a partition's replicas are spread over racks
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    rack: Option<String>,
    /// Where Kafka clients connect [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT", value_parser = endpoint)]
    listen: Option<Endpoint>,
    /// The address that clients are told, if it is not that of --listen
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable)]
    advertise: Option<Endpoint>,
    /// Where RocketMQ 5's clients connect, with TLS or without
    #[arg(long, value_name = "HOST:PORT", value_parser = endpoint)]
    rocketmq_listen: Option<Endpoint>,
    /// The address that RocketMQ's clients are told [default: the one that each has used]
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable, requires = "rocketmq_listen")]
    rocketmq_advertise: Option<Endpoint>,
    /// Where the console and the HTTP API are served [default: 127.0.0.1:9380 if no --listen is given]
    #[arg(long, value_name = "HOST:PORT", value_parser = endpoint)]
    http_listen: Option<Endpoint>,
    /// The names that browsers reach the console by, beside localhost, IP addresses and the advertised hosts
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = reachable, requires = "http_listen")]
    http_advertise: Vec<Endpoint>,
    /// Where other brokers and the operator connect
    #[arg(long, default_value = "127.0.0.1:9093", value_name = "HOST:PORT", value_parser = endpoint)]
    peer_listen: Endpoint,
    /// The address that other brokers are told, if it is not that of --peer-listen
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable)]
    peer_advertise: Option<Endpoint>,
    /// Where /metrics, /metrics/cluster, /healthz and /readyz are served
    #[arg(long, default_value = "127.0.0.1:9308", value_name = "HOST:PORT", value_parser = endpoint)]
    metrics_listen: Endpoint,
    /// The peer addresses of the cluster to found or join, the same on every broker
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = reachable)]
    peers: Vec<Endpoint>,
    /// Broker settings, as in Kafka's server.properties. A flag wins over the same there
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One broker setting; it wins over --config
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Found the cluster from the backup in this bucket. Disks that belong to a cluster pass over it
    #[arg(long, value_name = "URL")]
    restore_from: Option<String>,
    /// Come back as of this time, such as 2026-01-31T09:30:00Z [default: the newest backup point]
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "restore_from")]
    restore_time: Option<i64>,
    /// The memory from which the broker derives its limits [default: the container's limit, or 2 GiB]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(64 << 20..))]
    memory_bytes: Option<u64>,
    #[command(flatten)]
    tls: client_tls::Flags,
    /// Keep --listen open to anyone, with no ACLs, while clients move to TLS or logins
    #[arg(long)]
    allow_plaintext: bool,
    #[command(flatten)]
    peer_tls: peer_tls::Flags,
    /// Open the peer port beyond loopback without certificates: whoever reaches it controls the cluster
    #[arg(long, conflicts_with = "peer_cert")]
    insecure_peers: bool,
    /// Leave it to the operator to found the cluster and to name the rack and the external address
    #[arg(long)]
    managed: bool,
    /// A second listener, for clients that reach the brokers at other addresses
    #[arg(long, value_name = "HOST:PORT", value_parser = endpoint)]
    external_listen: Option<Endpoint>,
    /// The address that clients of --external-listen are told
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable, requires = "external_listen")]
    #[arg(conflicts_with = "external_host")]
    external_advertise: Option<Endpoint>,
    /// With --external-first-port, in place of --external-advertise
    #[arg(long, value_name = "HOST", requires_all = ["external_listen", "external_first_port"])]
    external_host: Option<String>,
    /// Clients of --external-listen are told this port plus 1 plus the broker's id
    #[arg(long, value_name = "PORT", requires = "external_host")]
    external_first_port: Option<u16>,
    /// Keep --external-listen open to anyone, in plain text and with no ACLs, whatever the other ports demand
    #[arg(long, requires = "external_listen")]
    insecure_external: bool,
    #[command(flatten)]
    pub logging: tailrace_logging::Flags,
}

impl Flags {
    pub fn into_options(self) -> anyhow::Result<Options> {
        let mut faults = Faults::default();
        let (settings, deployment) = self.settings(&mut faults);
        let id = self.id.or(deployment.id).unwrap_or(0);
        let data_dir =
            self.data_dir.clone().or(deployment.data_dir.map(PathBuf::from)).unwrap_or("./data".into());
        faults.note(check_is_not_kafkas(&data_dir));
        let plain = faults.note(Port::of(
            self.listen.as_ref(),
            self.advertise.as_ref(),
            "",
            deployment.plain.as_ref(),
            9092,
        ));
        let peer_advertise = faults.note(advertised(&self.peer_listen, self.peer_advertise.clone(), "peer-"));
        let peer_tls = faults.note(self.peer_tls.follow());
        faults.note(self.check_peer_port());
        let external = faults.note(self.external(id, deployment.external.as_ref()));
        let tls = faults.note(self.tls.follow(&settings, deployment.tls.as_ref()));
        let is_local = self.listen.is_none() && deployment.plain.is_none() && matches!(tls, Some(None));
        let http = match &self.http_listen {
            Some(listen) => {
                Some(Http { listen: listen.to_string(), advertise: self.http_advertise, is_optional: false })
            }
            None => is_local.then(|| Http {
                listen: "127.0.0.1:9380".into(),
                advertise: Vec::new(),
                is_optional: true,
            }),
        };
        let rocketmq = faults.note(rocketmq(
            self.rocketmq_listen,
            self.rocketmq_advertise,
            tls.as_ref().and_then(Option::as_ref),
        ));
        // Parsed here, since clap would repeat a URL that holds keys.
        let source = self.restore_from.map(|url| BucketUrl::parse(&url)).transpose();
        let source = faults.note(source.map_err(|why| format!("--restore-from: {why}"))).flatten();
        faults.check()?;
        let (plain, file_limit) = (plain.expect("there is no fault"), process::file_limit());
        Ok(Options {
            external: external.flatten(),
            tls: tls.flatten(),
            rocketmq: rocketmq.flatten(),
            http,
            allow_plaintext: self.allow_plaintext,
            restore: source
                .map(|url| RestoreOrder { url: url.to_string(), time: self.restore_time.map(Timestamp) }),
            buckets: Arc::new(ObjectStores::new(&settings.remote)),
            settings,
            id: BrokerId(id),
            data_dir,
            rack: self.rack.or(deployment.rack),
            listen: plain.listen.to_string(),
            advertise: plain.advertise,
            peer_listen: self.peer_listen.to_string(),
            peer_advertise: peer_advertise.flatten(),
            metrics_listen: self.metrics_listen.to_string(),
            peers: self.peers.iter().map(Endpoint::to_string).collect(),
            peer_tls: peer_tls.flatten(),
            managed: self.managed,
            recover_quorum: false,
            memory_bytes: self.memory_bytes.unwrap_or_else(process::memory_limit),
            file_limit,
            max_open_files: tailrace_server::files_for_logs(file_limit),
        })
    }

    fn settings(&self, faults: &mut Faults) -> (BrokerSettings, Deployment) {
        let in_file = self.config.as_ref().and_then(|path| {
            let bytes = faults.note(read(path, "--config"))?;
            faults.note(parse_properties(&bytes).with_context(|| path.display().to_string()))
        });
        let mut pairs = in_file.unwrap_or_default();
        for text in &self.set {
            pairs.extend(
                faults.note(crate::common::args::pair(text).map_err(|why| format!("--set {text}: {why}"))),
            );
        }
        let flags = tailrace_settings::Flags {
            id: self.id.is_some(),
            rack: self.rack.is_some() || self.managed,
            data_dir: self.data_dir.is_some(),
            listen: self.listen.is_some() || self.tls.tls_listen.is_some(),
            peers: !self.peers.is_empty() || self.managed,
            tls: self.tls.tls_cert.is_some(),
            peer_tls: self.peer_tls.peer_cert.is_some(),
        };
        let reading = Reading::of(pairs, flags);
        faults.0.extend(reading.faults.messages());
        (reading.settings, reading.deployment)
    }

    fn check_peer_port(&self) -> anyhow::Result<()> {
        ensure!(
            self.peer_tls.peer_cert.is_some() || self.insecure_peers || is_loopback(&self.peer_listen)?,
            "whoever reaches --peer-listen {} could rewrite the cluster; give --peer-cert, --peer-key and \
             --peer-ca, or --insecure-peers",
            self.peer_listen
        );
        Ok(())
    }

    fn external(&self, id: i32, in_settings: Option<&Addresses>) -> anyhow::Result<Option<External>> {
        if let Some(addresses) = in_settings.filter(|_| self.external_listen.is_none()) {
            let Port { listen, advertise } = Port::in_settings(addresses, None)?;
            let advertise =
                advertise.context("the second of listeners needs a port, or one in advertised.listeners")?;
            return Ok(Some(External {
                listen: listen.to_string(),
                advertise: Some(advertise),
                insecure: false,
            }));
        }
        let Some(listen) = &self.external_listen else { return Ok(None) };
        let advertise = match (&self.external_advertise, &self.external_host, self.external_first_port) {
            (Some(advertise), _, _) => Some(advertise.clone()),
            (None, Some(host), Some(first)) => {
                let port = u16::try_from(i64::from(first) + 1 + i64::from(id));
                Some(Endpoint {
                    host: host.clone(),
                    port: port.ok().context("--external-first-port leaves no port for this --id")?,
                })
            }
            _ if self.managed && self.rack.is_none() => None,
            _ => bail!(
                "--external-listen needs --external-advertise, or --external-host with --external-first-port"
            ),
        };
        Ok(Some(External { listen: listen.to_string(), advertise, insecure: self.insecure_external }))
    }
}

/// It always has a certificate, since the Java and Go clients begin with TLS unless they are told otherwise.
fn rocketmq(
    listen: Option<Endpoint>,
    advertise: Option<Endpoint>,
    tls: Option<&Tls>,
) -> anyhow::Result<Option<RocketMq>> {
    let Some(listen) = listen else { return Ok(None) };
    let tls = tls.map_or_else(ServerTls::self_signed, |tls| Ok(tls.server.clone()))?;
    Ok(Some(RocketMq { listen: listen.to_string(), advertise, tls: Some(tls) }))
}

/// The broker would start empty beside Kafka's records, and look as if it had lost them.
fn check_is_not_kafkas(data_dir: &Path) -> anyhow::Result<()> {
    ensure!(
        !data_dir.join("meta.properties").exists() || data_dir.join("identity").exists(),
        "{} is a data folder of Kafka's, which Tailrace cannot read; give --data-dir another, and copy the \
         records through a client",
        data_dir.display()
    );
    Ok(())
}

fn is_loopback(endpoint: &Endpoint) -> anyhow::Result<bool> {
    let mut resolved = (&*endpoint.host, endpoint.port)
        .to_socket_addrs()
        .with_context(|| format!("cannot resolve {endpoint}"))?;
    Ok(resolved.all(|address| address.ip().is_loopback()))
}

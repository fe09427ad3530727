//! The flags of the TLS listener for clients.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use clap::Args;
use tailrace_metadata::Endpoint;
use tailrace_security::PLAIN;
use tailrace_security::tls::{ClientCertificates, Identity, ServerTls};
use tailrace_server::Tls;
use tailrace_settings::{Addresses, BrokerSettings};

use super::port::Port;
use crate::common::address::{endpoint, reachable};
use crate::common::pem_files::PemFiles;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// The certificate for clients, with its chain (PEM). It turns TLS on, and closes --listen
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The key of --tls-cert (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// An authority (PEM) whose certificates log clients in, each as its subject
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Where Kafka clients connect with TLS [default: 127.0.0.1:9094]
    #[arg(long, value_name = "HOST:PORT", value_parser = endpoint, requires = "tls_cert")]
    pub tls_listen: Option<Endpoint>,
    /// The address that those clients are told, if it is not that of --tls-listen
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable, requires = "tls_cert")]
    tls_advertise: Option<Endpoint>,
}

impl Flags {
    pub fn follow(
        self,
        settings: &BrokerSettings,
        in_settings: Option<&Addresses>,
    ) -> anyhow::Result<Option<Tls>> {
        let (Some(certificate), Some(key)) = (self.tls_cert, self.tls_key) else {
            ensure!(
                settings.sasl_mechanisms.iter().all(|name| name != PLAIN),
                "PLAIN sends passwords as they are, so it needs --tls-cert and --tls-key"
            );
            return Ok(None);
        };
        let (takes_certificates, takes_passwords) =
            (self.tls_client_ca.is_some(), !settings.sasl_mechanisms.is_empty());
        let mut files = vec![("--tls-cert", certificate), ("--tls-key", key)];
        files.extend(self.tls_client_ca.map(|path| ("--tls-client-ca", path)));
        let parse = move |files: &[Vec<u8>]| {
            let clients = match files.get(2) {
                None => ClientCertificates::Unwanted,
                Some(authority) if takes_passwords => ClientCertificates::Optional(authority),
                Some(authority) => ClientCertificates::Required(authority),
            };
            let identity = Identity { certificate: &files[0], key: &files[1] };
            ServerTls::new(identity, clients, &[]).map_err(|error| anyhow!("the TLS {error}"))
        };
        let port =
            Port::of(self.tls_listen.as_ref(), self.tls_advertise.as_ref(), "tls-", in_settings, 9094)?;
        Ok(Some(Tls {
            advertise: port.advertise,
            listen: port.listen.to_string(),
            server: PemFiles(files).follow(parse, ServerTls::replace)?,
            takes_certificates,
        }))
    }
}

//! The flags that name a certificate for the peer port.

use std::path::PathBuf;

use clap::Args;
use tailrace_rpc::PeerTls;

use super::pem_files::PemFiles;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// A certificate for the peer port (PEM); a broker's is valid for its advertised host
    #[arg(long, value_name = "FILE", requires_all = ["peer_key", "peer_ca"], env = "TAILRACE_PEER_CERT")]
    pub peer_cert: Option<PathBuf>,
    /// The key of --peer-cert (PEM)
    #[arg(long, value_name = "FILE", requires = "peer_cert", env = "TAILRACE_PEER_KEY")]
    peer_key: Option<PathBuf>,
    /// The authority that signs this cluster's peer certificates, and nothing else (PEM)
    #[arg(long, value_name = "FILE", requires = "peer_cert", env = "TAILRACE_PEER_CA")]
    peer_ca: Option<PathBuf>,
}

impl Flags {
    pub fn load(&self) -> anyhow::Result<Option<PeerTls>> {
        self.files().map(|files| files.load(parse)).transpose()
    }

    pub fn follow(&self) -> anyhow::Result<Option<PeerTls>> {
        self.files().map(|files| files.follow(parse, PeerTls::replace)).transpose()
    }

    fn files(&self) -> Option<PemFiles> {
        Some(PemFiles(vec![
            ("--peer-cert", self.peer_cert.clone()?),
            ("--peer-key", self.peer_key.clone()?),
            ("--peer-ca", self.peer_ca.clone()?),
        ]))
    }
}

fn parse(files: &[Vec<u8>]) -> anyhow::Result<PeerTls> {
    Ok(PeerTls::from_pem(&files[2], &files[0], &files[1])?)
}

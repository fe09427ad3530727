//! `tailrace users`. It goes through the peer port, so it needs no user to exist yet.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use tailrace_host::os::OsNetwork;
use tailrace_metadata::users::{Credential, Mechanism};
use tailrace_metadata::{Command, Endpoint};
use tailrace_rpc::{PeerClient, Peers};
use tailrace_security::scram;

use crate::common::address::reachable;
use crate::common::{output, peer_tls};

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    action: Action,
}

#[derive(Args)]
#[group(skip)]
struct Peer {
    /// The peer address of any broker
    #[arg(long, default_value = "127.0.0.1:9093", value_name = "HOST:PORT", value_parser = reachable)]
    peer: Endpoint,
    #[command(flatten)]
    tls: peer_tls::Flags,
}

#[derive(Subcommand)]
enum Action {
    /// Create a user or change its password, for every mechanism. Its open connections end.
    Set {
        name: String,
        /// A file whose one line is the password, or - for standard input
        #[arg(long, value_name = "FILE")]
        password_file: PathBuf,
        #[command(flatten)]
        peer: Peer,
    },
    /// Remove a user's password, and end its connections. Its ACLs stay.
    Delete {
        name: String,
        #[command(flatten)]
        peer: Peer,
    },
    /// List the users that have a password.
    List {
        #[command(flatten)]
        peer: Peer,
        #[command(flatten)]
        output: output::Flags,
    },
}

#[derive(Serialize)]
struct Row {
    user: String,
    mechanisms: Vec<&'static str>,
}

impl output::Row for Row {
    const COLUMNS: &[&str] = &["USER", "MECHANISMS"];

    fn cells(&self) -> Vec<String> {
        vec![self.user.clone(), output::joined(&self.mechanisms)]
    }
}

pub fn run(flags: Flags) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(act(flags.action))
}

async fn act(action: Action) -> Result<()> {
    match action {
        Action::Set { name, password_file, peer } => {
            let credentials = scram::credentials(&password(&password_file)?);
            alter(&peer.connect().await?, name, credentials).await
        }
        Action::Delete { name, peer } => {
            let broker = peer.connect().await?;
            ensure!(list(&broker).await?.iter().any(|row| row.user == name), "user {name:?} does not exist");
            alter(&broker, name, Mechanism::ALL.map(|mechanism| (mechanism, None)).into()).await
        }
        Action::List { peer, output } => output.print(&list(&peer.connect().await?).await?),
    }
}

impl Peer {
    async fn connect(&self) -> Result<PeerClient> {
        let (peers, address) = (Peers::new(Arc::new(OsNetwork), self.tls.load()?), self.peer.to_string());
        let identity = peers.client(&address, None).identify().await;
        let identity = identity
            .context("cannot reach a peer port; name one with --peer, and its certificates if it has any")?;
        let founding = identity.founding.context("the broker has not joined a cluster yet")?;
        Ok(peers.client(&address, Some(founding.cluster)))
    }
}

async fn alter(
    broker: &PeerClient,
    name: String,
    changes: Vec<(Mechanism, Option<Credential>)>,
) -> Result<()> {
    let decided = broker.submit(&[Command::AlterUser(name, changes)]).await?;
    decided
        .results
        .into_iter()
        .try_for_each(|result| result.map(drop).map_err(|refusal| anyhow!(refusal.message)))
}

async fn list(broker: &PeerClient) -> Result<Vec<Row>> {
    let image = broker.watch(None, Duration::ZERO).await?.image.context("the broker sent no metadata")?;
    let rows = image.users().iter().map(|(name, user)| Row {
        user: name.to_string(),
        mechanisms: user.mechanisms.iter().map(|mechanism| mechanism.name()).collect(),
    });
    Ok(rows.collect())
}

fn password(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = crate::common::read(path, "--password-file")?;
    }
    let text = String::from_utf8(bytes).ok().context("--password-file is not UTF-8")?;
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(
        !line.is_empty() && !line.contains(char::is_control),
        "--password-file must hold the password alone, as one line of UTF-8"
    );
    ensure!(line == line.trim(), "the password in --password-file begins or ends with a space; remove it");
    Ok(line.into())
}

//! `tailrace users`. It goes through the peer port, so it needs no user to exist yet. `set` can use a login instead.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use kafka_protocol::messages::AlterUserScramCredentialsRequest;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use serde::Serialize;
use tailrace_client::{Connection, check_explained};
use tailrace_host::os::OsNetwork;
use tailrace_metadata::access_keys::AccessKey;
use tailrace_metadata::owners::Owned;
use tailrace_metadata::users::{Credential, Mechanism};
use tailrace_metadata::{Command, Endpoint};
use tailrace_rpc::admin::OwnerOf;
use tailrace_rpc::{PeerClient, Peers};
use tailrace_security::{access_key, scram};

use crate::common::address::reachable;
use crate::common::{bootstrap, confirm, managed, output, peer_tls};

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
    #[arg(env = "TAILRACE_PEER")]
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
        /// Go through a client port, as a user that may alter the cluster, and not through the peer port
        #[arg(short, long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = reachable)]
        #[arg(visible_alias = "bootstrap-server")]
        bootstrap: Vec<Endpoint>,
        /// With -b, a Kafka client.properties
        #[arg(long, value_name = "FILE", env = "TAILRACE_COMMAND_CONFIG")]
        command_config: Option<PathBuf>,
        #[command(flatten)]
        peer: Peer,
    },
    /// Make an access key, with which RocketMQ's clients log in as the user. Its secret is shown only now.
    AddKey {
        name: String,
        #[command(flatten)]
        peer: Peer,
        #[command(flatten)]
        output: output::Flags,
    },
    /// Remove an access key. Clients that use it are refused from then on.
    DeleteKey {
        access_key: String,
        #[command(flatten)]
        confirm: confirm::Flags,
        #[command(flatten)]
        peer: Peer,
    },
    /// Remove a user's password and access keys, and end its connections. Its ACLs stay.
    Delete {
        name: String,
        #[command(flatten)]
        peer: Peer,
    },
    /// List the users that have a password or an access key.
    List {
        #[command(flatten)]
        peer: Peer,
        #[command(flatten)]
        output: output::Flags,
    },
}

#[derive(Default, Serialize)]
struct Row {
    user: String,
    mechanisms: Vec<&'static str>,
    access_keys: Vec<String>,
}

impl output::Row for Row {
    const COLUMNS: &[&str] = &["USER", "MECHANISMS", "ACCESS-KEYS"];

    fn cells(&self) -> Vec<String> {
        vec![self.user.clone(), output::joined(&self.mechanisms), output::joined(&self.access_keys)]
    }
}

#[derive(Serialize)]
struct NewKey {
    user: String,
    access_key: String,
    secret_key: String,
}

impl output::Row for NewKey {
    const COLUMNS: &[&str] = &["USER", "ACCESS-KEY", "SECRET-KEY"];

    fn cells(&self) -> Vec<String> {
        vec![self.user.clone(), self.access_key.clone(), self.secret_key.clone()]
    }
}

pub fn run(flags: Flags) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(act(flags.action))
}

async fn act(action: Action) -> Result<()> {
    match action {
        Action::Set { name, password_file, bootstrap, command_config, peer } => {
            let password = password(&password_file)?;
            if !bootstrap.is_empty() {
                let broker = &mut bootstrap::Flags::new(bootstrap, command_config).connect().await?;
                managed::warn(broker, Owned::User, &name).await?;
                return set_with_login(broker, &name, &password).await;
            }
            let broker = peer.connect().await?;
            warn_if_managed(&broker, &name).await;
            submit(&broker, &[Command::AlterUser(name, scram::credentials(&password))]).await
        }
        Action::AddKey { name, peer, output } => {
            let secret = access_key::new_secret();
            let (id, key) = (
                access_key::id_of(&secret),
                AccessKey { user: name.as_str().into(), secret: secret.clone() },
            );
            submit(&peer.connect().await?, &[Command::SetAccessKey(id.clone(), Some(key))]).await?;
            output.print(&[NewKey { user: name, access_key: id, secret_key: secret }])
        }
        Action::DeleteKey { access_key, confirm, peer } => {
            let broker = peer.connect().await?;
            let owner = list(&broker).await?.into_iter().find(|row| row.access_keys.contains(&access_key));
            let user = owner.context("there is no such access key; `tailrace users list` shows them")?.user;
            confirm.ask(
                &format!("Clients that log in as {user:?} with {access_key} will be refused.\n"),
                "Delete it?",
            )?;
            submit(&broker, &[Command::SetAccessKey(access_key, None)]).await
        }
        Action::Delete { name, peer } => {
            let broker = peer.connect().await?;
            let row = list(&broker).await?.into_iter().find(|row| row.user == name);
            let keys = row.with_context(|| format!("user {name:?} does not exist"))?.access_keys;
            warn_if_managed(&broker, &name).await;
            let password = Command::AlterUser(name, Mechanism::ALL.map(|mechanism| (mechanism, None)).into());
            let keys = keys.into_iter().map(|id| Command::SetAccessKey(id, None));
            submit(&broker, &Vec::from_iter(keys.chain([password]))).await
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

/// Kafka's request takes one mechanism at a time, and a password that the client has salted.
async fn set_with_login(broker: &mut Connection, name: &str, password: &str) -> Result<()> {
    let credentials =
        scram::credentials(password).into_iter().filter_map(|(mechanism, it)| Some((mechanism, it?)));
    for (mechanism, Credential { salt, iterations, .. }) in credentials {
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(name.to_owned().into())
            .with_mechanism(mechanism as i8)
            .with_iterations(iterations as i32)
            .with_salted_password(scram::salted(mechanism, password.as_bytes(), &salt, iterations).into())
            .with_salt(salt.into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
        for result in broker.call(0, &request).await?.results {
            check_explained(result.error_code, result.error_message)
                .with_context(|| format!("cannot set the password for {}", mechanism.name()))?;
        }
    }
    Ok(())
}

/// This is the way back in after a fault, so it goes on without an answer.
async fn warn_if_managed(broker: &PeerClient, name: &str) {
    if let Ok(Ok(Some(owner))) = broker.admin(OwnerOf::Named(Owned::User, name.into()), false).await {
        managed::tell(Owned::User, name, owner);
    }
}

async fn submit(broker: &PeerClient, commands: &[Command]) -> Result<()> {
    let decided = broker.submit(commands).await?;
    decided
        .results
        .into_iter()
        .try_for_each(|result| result.map(drop).map_err(|refusal| anyhow!(refusal.message)))
}

async fn list(broker: &PeerClient) -> Result<Vec<Row>> {
    let image = broker.watch(None, Duration::ZERO).await?.image.context("the broker sent no metadata")?;
    let mut rows = BTreeMap::<&str, Row>::new();
    for (name, user) in image.users() {
        rows.entry(name)
            .or_default()
            .mechanisms
            .extend(user.mechanisms.iter().map(|mechanism| mechanism.name()));
    }
    for (id, key) in image.access_keys() {
        rows.entry(&key.user).or_default().access_keys.push(id.to_string());
    }
    Ok(rows.into_iter().map(|(user, row)| Row { user: user.into(), ..row }).collect())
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

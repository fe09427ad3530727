//! The `tailrace` command: a file for each subcommand, or a folder for a large one.

mod acls;
mod backup;
mod brokers;
mod cluster;
mod common;
mod consume;
mod damage;
mod groups;
mod lag;
mod moves;
mod produce;
mod quotas;
mod recover_quorum;
mod serve;
mod set_aside;
mod timers;
mod topics;
mod transactions;
mod users;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::common::{block_on, errors, output};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A message broker that speaks Kafka's protocol.
#[derive(Parser)]
#[command(name = "tailrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker. With no flags it is a whole one-broker cluster on loopback.
    Serve(Box<serve::Flags>),
    /// List, describe, create, change, delete and restore topics.
    Topics(topics::Flags),
    /// List, describe, configure, rewind and delete groups, and see to their dead letters.
    Groups(groups::Flags),
    /// Show how far behind the groups are, and why.
    Lag(lag::Flags),
    /// Show the schedule topics, or the timers that one has pending.
    Timers(timers::Flags),
    /// Show the brokers, hold elections and finalize an upgrade.
    Cluster(cluster::Flags),
    /// List the brokers, show and change their settings, even them out and remove one.
    Brokers(brokers::Flags),
    /// List, start and cancel moves of replicas.
    Moves(moves::Flags),
    /// List the open transactions, and abort them.
    Transactions(transactions::Flags),
    /// List, add and remove ACLs.
    Acls(acls::Flags),
    /// List, set and remove the limits on clients' rates.
    Quotas(quotas::Flags),
    /// Write each line of standard input as a record.
    Produce(produce::Flags),
    /// Print or search a topic's records.
    Consume(consume::Flags),
    /// Show how far back and how recent the backup is, and check it.
    Backup(backup::Flags),
    /// List the damaged batches that no copy has mended, and give them up.
    Damage(damage::Flags),
    /// List, take back and discard the logs that brokers have set aside.
    SetAside(set_aside::Flags),
    /// Set passwords through the peer port, which is how a cluster gets its first user.
    Users(users::Flags),
    /// Start the metadata quorum again after most of its voters' disks are lost, or its history has forked.
    RecoverQuorum(recover_quorum::Flags),
    /// Print the script that completes these commands in a shell.
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(flags) => {
            flags.logging.install(&[]);
            serve::process::run(flags.into_options().unwrap_or_else(|error| wrong_call(&error)))
        }
        Command::Topics(flags) => block_on(topics::run(flags)),
        Command::Groups(flags) => block_on(groups::run(flags)),
        Command::Lag(flags) => block_on(lag::run(flags)),
        Command::Timers(flags) => block_on(timers::run(flags)),
        Command::Cluster(flags) => block_on(cluster::run(flags)),
        Command::Brokers(flags) => block_on(brokers::run(flags)),
        Command::Moves(flags) => block_on(moves::run(flags)),
        Command::Transactions(flags) => block_on(transactions::run(flags)),
        Command::Acls(flags) => {
            acls::check(&flags).unwrap_or_else(|error| wrong_call(&error));
            block_on(acls::run(flags))
        }
        Command::Quotas(flags) => block_on(quotas::run(flags)),
        Command::Produce(flags) => {
            flags.check().unwrap_or_else(|error| wrong_call(&error));
            block_on(produce::run(flags))
        }
        Command::Consume(flags) => block_on(consume::run(flags)),
        Command::Backup(flags) => block_on(backup::run(flags)),
        Command::Damage(flags) => block_on(damage::run(flags)),
        Command::SetAside(flags) => block_on(set_aside::run(flags)),
        Command::Users(flags) => users::run(flags),
        Command::RecoverQuorum(flags) => block_on(recover_quorum::run(flags)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tailrace", &mut script);
            output::write(script)
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            // It may quote a name that a client chose.
            let words = format!("error: {}", errors::explain(&*error));
            words.lines().for_each(|line| eprintln!("{}", output::harmless(line)));
            ExitCode::FAILURE
        }
    }
}

/// Exits with status 2.
fn wrong_call(error: &anyhow::Error) -> ! {
    Cli::command().error(ErrorKind::ValueValidation, format!("{error:#}")).exit()
}

//! The `tailrace` command.

mod cli;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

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
    Serve(Box<cli::serve::Flags>),
    /// List, describe, create and delete topics.
    Topics(cli::topics::Flags),
    /// List, describe and rewind groups, and see to their dead letters.
    Groups(cli::groups::Flags),
    /// Show how far behind the groups are, and why.
    Lag(cli::lag::Flags),
    /// Show the brokers, hold elections and finalize an upgrade.
    Cluster(cli::cluster::Flags),
    /// Write each line of standard input as a record.
    Produce(cli::produce::Flags),
    /// Print a topic's records.
    Consume(cli::consume::Flags),
    /// List the damaged batches that no copy has mended, and give them up.
    Damage(cli::damage::Flags),
    /// List, take back and discard the logs that brokers have set aside.
    SetAside(cli::set_aside::Flags),
    /// Set passwords through the peer port, which is how a cluster gets its first user.
    Users(cli::users::Flags),
    /// Start the metadata quorum again after most of its voters' disks are lost, or its history has forked.
    RecoverQuorum(cli::recover_quorum::Flags),
    /// Print the script that completes these commands in a shell.
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(flags) => {
            flags.logging.install(&[]);
            cli::serve::process::run(flags.into_options().unwrap_or_else(|error| wrong_call(&error)))
        }
        Command::Topics(flags) => cli::block_on(cli::topics::run(flags)),
        Command::Groups(flags) => cli::block_on(cli::groups::run(flags)),
        Command::Lag(flags) => cli::block_on(cli::lag::run(flags)),
        Command::Cluster(flags) => cli::block_on(cli::cluster::run(flags)),
        Command::Produce(flags) => cli::block_on(cli::produce::run(flags)),
        Command::Consume(flags) => cli::block_on(cli::consume::run(flags)),
        Command::Damage(flags) => cli::block_on(cli::damage::run(flags)),
        Command::SetAside(flags) => cli::block_on(cli::set_aside::run(flags)),
        Command::Users(flags) => cli::users::run(flags),
        Command::RecoverQuorum(flags) => cli::block_on(cli::recover_quorum::run(flags)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tailrace", &mut script);
            cli::output::write(script)
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<cli::output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            // It may quote a name that a client chose.
            let words = format!("error: {}", cli::errors::explain(&*error));
            words.lines().for_each(|line| eprintln!("{}", cli::output::harmless(line)));
            ExitCode::FAILURE
        }
    }
}

/// Exits with status 2.
fn wrong_call(error: &anyhow::Error) -> ! {
    Cli::command().error(ErrorKind::ValueValidation, format!("{error:#}")).exit()
}

//! `tailrace moves`: lists, starts and cancels moves of replicas.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::AlterPartitionReassignmentsRequest;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use tailrace_client::{Connection, check_explained, topic_name};
use tailrace_rpc::admin::{MoveReport, MoveTopic, Moves};

use crate::common::bootstrap::REQUEST_TIMEOUT_MS;
use crate::common::{Family, args, moving};

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show the moves under way, and how much each has copied (the default)
    List,
    /// Move a topic, or one partition, to other brokers
    Start {
        #[arg(value_parser = args::topic)]
        topic: String,
        /// The brokers to spread the topic over, or the partition's replicas with its preferred leader first
        #[arg(long, required = true, value_name = "BROKER,...", value_delimiter = ',', value_parser = args::broker())]
        to: Vec<i32>,
        #[arg(short, long, value_name = "NUMBER", value_parser = args::partition())]
        partition: Option<i32>,
        #[command(flatten)]
        wait: moving::Wait,
    },
    /// Return partitions that are still moving to their old replicas
    Cancel {
        #[arg(value_parser = args::topic, required_unless_present = "all")]
        topic: Option<String>,
        #[arg(short, long, requires = "topic", value_name = "NUMBER", value_parser = args::partition())]
        partition: Option<i32>,
        /// Those of every topic
        #[arg(long, conflicts_with = "topic")]
        all: bool,
    },
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    match command.unwrap_or(Command::List) {
        Command::List => remote.output.print(&broker.admin(Moves {}).await?),
        Command::Start { topic, to, partition, wait } => {
            let moves = broker.admin(MoveTopic { topic, partition, brokers: to }).await?;
            remote.output.print(&moves)?;
            wait.until_done(&remote.bootstrap, &moves).await
        }
        Command::Cancel { topic, partition, all } => {
            let mut moves = broker.admin(Moves {}).await?;
            moves.retain(|it| {
                all || topic.as_ref() == Some(&it.topic) && partition.is_none_or(|one| one == it.partition)
            });
            ensure!(
                all || !moves.is_empty(),
                "no such partition is moving; `tailrace moves` lists those that are"
            );
            let mut faults = cancel(broker, &moves).await?;
            moves.retain(|it| !faults.contains_key(&(it.topic.clone(), it.partition)));
            remote.output.print(&moves)?;
            match faults.pop_first() {
                Some(((topic, partition), why)) => {
                    bail!("{} could not be cancelled; {topic}-{partition}: {why}", faults.len() + 1)
                }
                None => Ok(()),
            }
        }
    }
}

/// Returns why each that failed did.
async fn cancel(broker: &mut Connection, moves: &[MoveReport]) -> Result<BTreeMap<(String, i32), String>> {
    /// A broker takes no more in one request.
    const AT_ONCE: usize = 10_000;
    let mut faults = BTreeMap::new();
    for some in moves.chunks(AT_ONCE) {
        let topics = some.chunk_by(|a, b| a.topic == b.topic).map(|own| {
            let back = |it: &MoveReport| {
                ReassignablePartition::default().with_partition_index(it.partition).with_replicas(None)
            };
            ReassignableTopic::default()
                .with_name(topic_name(&own[0].topic))
                .with_partitions(own.iter().map(back).collect())
        });
        let request = AlterPartitionReassignmentsRequest::default().with_topics(topics.collect());
        let reply = broker.call(0, &request.with_timeout_ms(REQUEST_TIMEOUT_MS)).await?;
        check_explained(reply.error_code, reply.error_message)?;
        for topic in reply.responses {
            for result in topic.partitions {
                let why = match check_explained(result.error_code, result.error_message) {
                    Ok(()) => continue,
                    Err(error) if error.code() == Some(ResponseError::NoReassignmentInProgress) => {
                        "it has just ended".into()
                    }
                    Err(error) => error.to_string(),
                };
                faults.insert((topic.name.to_string(), result.partition_index), why);
            }
        }
    }
    Ok(faults)
}

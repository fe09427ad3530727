//! `tailrace cluster elect`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clap::Args;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::PartitionResult;
use serde::Serialize;
use tailrace_client::{Connection, check, topic_name};

use crate::common::args;
use crate::common::bootstrap::REQUEST_TIMEOUT_MS;
use crate::common::output::{self, Row};

#[derive(Args)]
pub struct Elect {
    /// The topic whose partitions hold an election
    #[arg(long, value_name = "NAME", value_parser = args::topic)]
    topic: String,
    /// Only this partition
    #[arg(long, value_name = "NUMBER", value_parser = args::partition(), allow_negative_numbers = true)]
    partition: Option<i32>,
    /// Where there is no leader, elect the most complete live replica. Records that it lacks are lost for
    /// good
    #[arg(long)]
    unclean: bool,
}

pub async fn run(elect: &Elect, broker: &mut Connection, output: &output::Flags) -> Result<()> {
    let rows = elect.run(broker).await?;
    output.print(&rows)?;
    let count = |outcome| rows.iter().filter(|row| row.result == outcome).count();
    if elect.unclean && count(ELECTED) > 0 {
        eprintln!("warning: records that the new leaders lack are lost, even acknowledged ones");
    }
    ensure!(count(FAILED) == 0, "{} of {} elections failed", count(FAILED), rows.len());
    Ok(())
}

const ELECTED: &str = "elected";
const NOT_NEEDED: &str = "not-needed";
const FAILED: &str = "failed";

#[derive(Serialize)]
struct Election {
    topic: String,
    partition: i32,
    result: &'static str,
    leader: Option<i32>,
    error: Option<String>,
}

impl Row for Election {
    const COLUMNS: &[&str] = &["TOPIC", "PARTITION", "RESULT", "LEADER", "ERROR"];

    fn cells(&self) -> Vec<String> {
        let leader = self.leader.map_or("none".into(), |id| id.to_string());
        let error = self.error.clone().unwrap_or_default();
        vec![self.topic.clone(), self.partition.to_string(), self.result.into(), leader, error]
    }
}

impl Elect {
    async fn run(&self, broker: &mut Connection) -> Result<Vec<Election>> {
        let partitions = match self.partition {
            Some(partition) => vec![partition],
            None => self.leaders(broker).await?.into_keys().collect(),
        };
        let asked =
            TopicPartitions::default().with_topic(topic_name(&self.topic)).with_partitions(partitions);
        let request = ElectLeadersRequest::default()
            .with_election_type(self.unclean.into())
            .with_topic_partitions(Some(vec![asked]))
            .with_timeout_ms(REQUEST_TIMEOUT_MS);
        let reply = broker.call(1..=2, &request).await?;
        let results: Vec<_> =
            reply.replica_election_results.into_iter().flat_map(|topic| topic.partition_result).collect();
        check(reply.error_code).with_context(|| {
            let why = results.first().and_then(|result| result.error_message.as_deref());
            why.unwrap_or("the cluster refused the election").to_owned()
        })?;
        let leaders = self.leaders(broker).await?;
        Ok(results.iter().map(|result| self.row(result, &leaders)).collect())
    }

    /// By partition; -1 for none.
    async fn leaders(&self, broker: &mut Connection) -> Result<BTreeMap<i32, i32>> {
        let partitions = broker.topic_metadata(&self.topic, false).await?.partitions.into_iter();
        Ok(partitions.map(|partition| (partition.partition_index, partition.leader_id.0)).collect())
    }

    fn row(&self, answer: &PartitionResult, leaders: &BTreeMap<i32, i32>) -> Election {
        let (result, error) = match ResponseError::try_from_code(answer.error_code) {
            None => (ELECTED, None),
            Some(ResponseError::ElectionNotNeeded) => (NOT_NEEDED, None),
            Some(error) => {
                (FAILED, Some(answer.error_message.as_deref().map_or(error.to_string(), String::from)))
            }
        };
        let leader = leaders.get(&answer.partition_id).copied().filter(|id| *id >= 0);
        Election { topic: self.topic.clone(), partition: answer.partition_id, result, leader, error }
    }
}

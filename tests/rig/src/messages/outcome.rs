//! What a cluster holds once the workload's messages have come to rest: [`Outcome`]. It is read with Kafka's protocol.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tailrace_client::fetch::Isolation;
use tailrace_client::{Client, Connection, CoordinatorKey, list_offsets};
use tailrace_rpc::admin::Timers;

use super::{GROUPS, PARTITIONS, Place, TOPIC};
use crate::scheduled::Delivered;
use crate::share::DescribeOffsets;
use crate::{LATEST, batch, check, fetch_request};

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub log: BTreeMap<Place, Delivered>,
    pub letters: Vec<Letter>,
}

#[derive(Clone, Debug)]
pub struct Letter {
    /// Among [`GROUPS`].
    pub group: usize,
    pub place: Place,
    pub body: String,
    pub deliveries: i32,
}

impl Outcome {
    /// Fails while a message is undecided or delayed, or a group has not finished with it.
    pub async fn read(client: &Client) -> Result<Outcome> {
        let asked = Timers { topics: vec![TOPIC.into()], limit: 1, ..Timers::default() };
        let report = client.connect().await?.admin(asked).await?.pop().context("no report")?;
        ensure!(report.counts.is_some_and(|it| it.pending == 0), "messages are still held: {report:?}");
        let mut leaders = Vec::new();
        for partition in 0..PARTITIONS {
            leaders.push(leader_and_end(client, TOPIC, partition).await?);
        }
        let (ends, mut outcome) = (Vec::from_iter(leaders.iter().map(|it| it.1)), Outcome::default());
        for group in &GROUPS {
            let mut coordinator = client.connect_to_coordinator(CoordinatorKey::Group(group.name)).await?;
            let queues = coordinator.call(1, &DescribeOffsets::of(group.name)).await?.starts_and_lags()?;
            ensure!(
                queues.len() == ends.len() && queues.iter().zip(&ends).all(|((start, _), end)| start >= end),
                "{} is at {queues:?}, and the logs end at {ends:?}",
                group.name
            );
        }
        for (partition, leader) in (0..).zip(leaders) {
            outcome.log.extend(records(leader, TOPIC, partition).await?);
        }
        for (group, topic) in GROUPS.iter().map(|it| it.dead_letter_topic()).enumerate() {
            for (_, record) in records(leader_and_end(client, &topic, 0).await?, &topic, 0).await? {
                outcome
                    .letters
                    .push(Letter::of(group, &record).with_context(|| format!("no letter: {record:?}"))?);
            }
        }
        Ok(outcome)
    }
}

impl Letter {
    fn of(group: usize, record: &Delivered) -> Option<Letter> {
        let number = |name| header(record, &format!("__dlq.errors.{name}"))?.parse::<i64>().ok();
        let place = (number("partition")? as i32, number("offset")?);
        Some(Letter {
            group,
            place,
            body: record.value.clone(),
            deliveries: number("delivery.count")? as i32,
        })
    }
}

pub(super) fn header<'a>(record: &'a Delivered, name: &str) -> Option<&'a str> {
    record.headers.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
}

async fn leader_and_end(client: &Client, topic: &str, partition: i32) -> Result<(Connection, i64)> {
    let metadata = client.connect().await?.topic_metadata(topic, false).await.context(topic.to_owned())?;
    let mut leader = client.connect_to(metadata.leader_address(partition)?).await?;
    let request = list_offsets::request(topic, partition, LATEST, Isolation::ReadUncommitted);
    let end = list_offsets::offset(leader.call(7, &request).await?)?;
    Ok((leader, end))
}

async fn records(
    (mut leader, end): (Connection, i64),
    topic: &str,
    partition: i32,
) -> Result<Vec<(Place, Delivered)>> {
    let (mut next, mut all) = (0, Vec::new());
    while next < end {
        let reply = leader.call(12, &fetch_request(topic, [(partition, next)], 1000)).await?;
        let fetched = reply.responses.first().and_then(|it| it.partitions.first()).context("no answer")?;
        check(fetched.error_code)?;
        for stored in batch::split(fetched.records.clone().unwrap_or_default())? {
            all.extend(
                (stored.base_offset..).map(|offset| (partition, offset)).zip(Delivered::all_of(&stored)?),
            );
            next = stored.base_offset + stored.count;
        }
    }
    Ok(all)
}

//! The changes to topics that depend on what other brokers hold, and so cannot be left to the controller.
//!
//! A record may be written just after the check. It is then held, and never dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_metadata::{Command, Image, Refusal, RefusalKind, Topic};
use tailrace_rpc::PeerClient;
use tailrace_rpc::admin::Timers;
use tailrace_rpc::peer::{PartitionOffsetsRequest, PartitionQuery};
use tailrace_settings::SCHEDULE_TARGET;
use tailrace_types::TopicId;
use tokio::time::timeout;

use super::leader_of;
use super::reports::sort_by_leader;

const PATIENCE: Duration = Duration::from_secs(3);

type Dial<'a> = &'a (dyn Fn(&str) -> PeerClient + Sync);

/// One answer for each of the commands, which are to be decided together.
pub async fn check(commands: &[Command], image: &Image, dial: Dial<'_>) -> Vec<Result<(), Refusal>> {
    let deleted = &commands.iter().filter_map(deleted_by).collect::<BTreeSet<_>>();
    let mut staying = BTreeMap::<_, Vec<_>>::new();
    if !deleted.is_empty() {
        for schedule in image.schedules().filter(|it| !deleted.contains(&it.id)) {
            staying.entry(schedule.kind().target().unwrap_or_default()).or_default().push(schedule);
        }
    }
    let schedules_for = &|topic: &Topic| staying.get(&*topic.name).cloned().unwrap_or_default();
    let check = |command| async move {
        let outcome = match (unwrapped(command), deleted_by(command).and_then(|id| image.topic(id))) {
            (_, Some(topic)) => check_deletion(image, &topic.name, schedules_for(topic), dial).await,
            (Command::AlterTopicConfigs { topic, changes, .. }, _)
                if changes.get(SCHEDULE_TARGET).is_some_and(Option::is_some)
                    && let Some(topic) = image.topic(*topic).filter(|it| it.kind().target().is_none()) =>
            {
                check_is_empty(image, topic, dial).await
            }
            _ => Ok(()),
        };
        outcome.map_err(|message| Refusal { kind: RefusalKind::NotSafe, message })
    };
    join_all(commands.iter().map(check)).await
}

fn unwrapped(command: &Command) -> &Command {
    if let Command::Validate(inner) = command { inner } else { command }
}

fn deleted_by(command: &Command) -> Option<TopicId> {
    match unwrapped(command) {
        Command::DeleteTopic(id) | Command::RetireTopic(id) => Some(*id),
        _ => None,
    }
}

async fn check_deletion(
    image: &Image,
    name: &str,
    schedules: Vec<&Arc<Topic>>,
    dial: Dial<'_>,
) -> Result<(), String> {
    let unknown = |why: String| {
        format!("{name} is the target of timers, which cannot be counted now: {why}; try again")
    };
    let (mut reports, by_leader) = sort_by_leader(image, schedules.into_iter());
    for (leader, blanks) in by_leader {
        let request = Timers { topics: blanks.into_iter().map(|it| it.topic).collect(), ..Timers::default() };
        let answer = timeout(PATIENCE, dial(&image.brokers[&leader].peer_address).admin(request, true)).await;
        let answer = answer
            .map_err(|_| format!("broker {leader} is silent"))
            .and_then(|it| it.map_err(|it| it.to_string())?);
        reports.extend(answer.map_err(unknown)?);
    }
    reports.into_iter().try_for_each(|report| match report.counts {
        Some(counts) if counts.pending == 0 => Ok(()),
        Some(counts) => Err(format!(
            "{name} is the target of the schedule topic {}, which has pending timers ({}); cancel them, wait for them, \
             or delete that topic first",
            report.topic, counts.pending
        )),
        None => Err(unknown(report.obstacle.unwrap_or_default())),
    })
}

/// The records that it has were not written as timers, and would all be delivered.
async fn check_is_empty(image: &Image, topic: &Topic, dial: Dial<'_>) -> Result<(), String> {
    let unknown =
        |why: String| format!("cannot tell now whether {} has records: {why}; try again", topic.name);
    let mut by_leader = BTreeMap::<_, PartitionOffsetsRequest>::new();
    for (id, _) in topic.partitions() {
        let query = PartitionQuery { partition: Some(id.into()), ..PartitionQuery::default() };
        by_leader
            .entry(&leader_of(image, id).map_err(unknown)?.peer_address)
            .or_default()
            .partitions
            .push(query);
    }
    for (address, request) in by_leader {
        let (peer, asked) = (dial(address), request.partitions.len());
        let call =
            peer.call(
                request,
                PATIENCE,
                |mut stub, request| async move { stub.partition_offsets(request).await },
            );
        let logs = call.await.map_err(|error| unknown(error.to_string()))?.partitions;
        if logs.iter().any(|log| log.high_watermark > log.log_start) {
            return Err(format!(
                "{} has records, and so cannot become a schedule topic; create another",
                topic.name
            ));
        } else if logs.len() < asked {
            return Err(unknown("a leader is changing".into()));
        }
    }
    Ok(())
}

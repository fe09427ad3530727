//! Making a topic of logs that were set aside: list them, have their brokers claim them, and commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tailrace_metadata::Command;
use tailrace_rpc::admin::{Claim, SetAside, TakeBack, TakenBack};
use tailrace_types::PartitionId;
use tokio::time::Instant;

use super::plan::{Plan, plan};
use super::{STEP_TIMEOUT, SetAsideService, claim, list};

/// Safe to repeat, wherever an earlier attempt ended.
pub async fn take_back(service: &Arc<SetAsideService>, asked: TakeBack) -> Result<TakenBack, String> {
    let listing = list(service, SetAside { topic: Some(asked.topic.clone()) }, false).await?;
    let Plan { order, report } = plan(&service.broker.env.image(), &listing, &asked)?;
    let Some(order) = order else { return Ok(report) };
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (index, entry) in &report.partitions {
        if let Some((entry, holder)) = entry.as_ref().zip(order.logs.get(index)) {
            let id = PartitionId { topic: order.id, index: *index };
            claims.entry(holder.broker).or_default().push((entry.name.clone(), id, holder.leader_epoch));
        }
    }
    // A controller of 0.5.0 would never answer.
    if service.broker.env.image().available_format() < 5 {
        return Err("a broker runs 0.5.0 or earlier; upgrade it first".into());
    }
    let submit = |command| async {
        let outcome = service.broker.submit_one(command, Instant::now() + STEP_TIMEOUT).await;
        outcome.map(drop).map_err(|refused| refused.message)
    };
    let command = Command::TakeBack(order);
    submit(Command::Validate(Box::new(command.clone()))).await?;
    if !asked.dry_run {
        let claiming = claims.into_iter().map(|(id, logs)| async move {
            let claimed =
                service.broker.ask(id, STEP_TIMEOUT, Claim { logs }, |asked| claim(service, asked)).await;
            claimed.map_err(|why| format!("broker {id} cannot get its logs ready: {why}"))
        });
        join_all(claiming).await.into_iter().collect::<Result<(), _>>()?;
        submit(command).await?;
        tracing::warn!(
            topic = report.topic,
            partitions = report.partitions.len(),
            "took back what was set aside"
        );
    }
    Ok(report)
}

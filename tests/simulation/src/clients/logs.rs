//! Reading all that a topic holds: [`Log`].

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tailrace_client::fetch::Isolation;
use tailrace_client::list_offsets;
use tailrace_rig::batch::{self, Stored};
use tailrace_rig::{EARLIEST, Entry, LATEST, committed_entries, fetch_request};

use super::Stage;

#[derive(Clone, Default)]
pub struct Log {
    pub start: i64,
    pub end: i64,
    /// Below `end` only where a power cut to all has left a transaction hanging. The entries stop here.
    pub stable_end: i64,
    pub batches: Vec<Stored>,
    /// What a `read_committed` consumer gets.
    pub entries: Vec<Entry>,
}

/// By topic, and then by partition.
pub type Logs = BTreeMap<String, Vec<Log>>;

/// Fails while a transaction is open, unless it may be so for good.
pub async fn read_topic(stage: &Stage, topic: &str) -> Result<Vec<Log>> {
    let client = stage.any_client();
    let metadata = client.connect().await?.topic_metadata(topic, false).await?;
    let mut logs = Vec::new();
    for index in 0..metadata.partitions.len() as i32 {
        let mut leader = client.connect_to(metadata.leader_address(index)?).await?;
        let mut offset_at = async |time| -> Result<i64> {
            let request = list_offsets::request(topic, index, time, Isolation::ReadUncommitted);
            Ok(list_offsets::offset(leader.call(7, &request).await?)?)
        };
        let (end, start) = (offset_at(LATEST).await?, offset_at(EARLIEST).await?);
        let (mut log, mut next) = (Log { start, end, stable_end: i64::MAX, ..Log::default() }, start);
        while next < end {
            let is_stable = next < log.stable_end;
            let request = fetch_request(topic, [(index, next)], 1000).with_isolation_level(is_stable.into());
            let reply = leader.call(12, &request).await?;
            let fetched =
                reply.responses.first().and_then(|it| it.partitions.first()).context("no answer")?;
            let from = next;
            if is_stable {
                log.entries.extend(committed_entries(fetched, &mut next)?);
            } else {
                let all = fetched.clone().with_last_stable_offset(i64::MAX);
                committed_entries(&all, &mut next)?;
            }
            if is_stable
                && next == fetched.last_stable_offset
                && next == from
                && !stage.history.lock().blackouts.is_empty()
            {
                log.stable_end = next;
                continue;
            }
            ensure!(next > from, "{topic}-{index} gives nothing from {from}, though it ends at {end}");
            log.batches.extend(batch::split(fetched.records.clone().unwrap_or_default())?);
        }
        logs.push(Log { end: next.max(end), stable_end: log.stable_end.min(next.max(end)), ..log });
    }
    Ok(logs)
}

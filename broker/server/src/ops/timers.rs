//! Counting and listing pending timers.

use std::collections::BTreeSet;
use std::time::Duration;

use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{Describe, Read, Write};
use tailrace_partition::ApiError;
use tailrace_rpc::admin::{MAX_LISTED_TIMERS, ScheduleReport, TimerCounts, Timers};
use tailrace_timers::CANCEL;

use super::changes::{check_count, topic_named};
use super::{Client, NewRecord, Ops, Report, invalid, take_turn};
use crate::services::auth::Principal;

/// For one broker's answer.
const PATIENCE: Duration = Duration::from_secs(10);

impl Ops {
    /// A request that was `forwarded` goes no further.
    pub async fn report_timers(
        &self,
        principal: &Principal,
        asked: Timers,
        forwarded: bool,
    ) -> Result<Report<Vec<ScheduleReport>>, ApiError> {
        let (acls, image) = (self.authorizer(principal), self.broker.metadata().image.clone());
        check_count(asked.topics.len())?;
        acls.need(Describe, Kind::Topic, &asked.topics)?;
        let timers = &self.services.timers;
        // Two brokers that ask each other must not wait for each other's turns.
        let _turn = take_turn(if forwarded { &self.forwarded_reports } else { &self.reports }).await?;
        if forwarded {
            return Ok(Report { answer: timers.report_here(asked).await, _turn });
        }
        let named = BTreeSet::from_iter(asked.topics.iter().map(String::as_str));
        let (mut topics, mut targets) = (BTreeSet::new(), BTreeSet::new());
        for schedule in image.schedules().filter(|topic| acls.sees_topic(&topic.name)) {
            if let Some(target) = schedule.kind().target().filter(|target| named.contains(target)) {
                targets.insert(target);
                topics.insert(schedule.name.to_string());
            }
        }
        // A target need not exist yet.
        for name in
            named.into_iter().filter(|name| !targets.contains(name) || image.topic_named(name).is_some())
        {
            let topic = topic_named(&image, name)?;
            topic
                .kind()
                .check_writable()
                .map_err(|_| invalid(format!("{name} takes no writes, and so has no timers")))?;
            topics.insert(name.into());
        }
        // A listing shows keys.
        if asked.limit > 0 {
            topics.retain(|name| !targets.contains(&**name) || acls.may(Read, Kind::Topic, name));
            acls.need(Read, Kind::Topic, &topics)?;
        }
        let limit = if topics.is_empty() { 0 } else { asked.limit.min(MAX_LISTED_TIMERS / topics.len()) };
        let mut answer =
            timers.report(Timers { topics: Vec::from_iter(topics), limit, ..asked }, PATIENCE).await;
        let is_unused =
            |it: &ScheduleReport| it.topic == it.target && it.counts == Some(TimerCounts::default());
        answer.retain(|report| acls.sees_topic(&report.topic) && !is_unused(report));
        answer
            .iter_mut()
            .filter(|report| !acls.sees_topic(&report.target))
            .for_each(|report| report.target.clear());
        Ok(Report { answer, _turn })
    }

    /// Cancels all that a schedule topic has pending under a key.
    pub async fn cancel_timers(&self, client: Client<'_>, topic: &str, key: Vec<u8>) -> Result<(), ApiError> {
        self.authorizer(client.principal).need(Write, Kind::Topic, [topic])?;
        // Any other topic would keep the cancel as a record.
        if topic_named(&self.broker.brief_metadata().image, topic)?.kind().target().is_none() {
            return Err(invalid(format!(
                "{topic} is not a schedule topic, so its timers are cancelled by their message ids"
            )));
        }
        let headers = vec![(CANCEL.into(), Some(b"true".into()))];
        let cancel = NewRecord { partition: None, key: Some(key), value: None, headers };
        self.write_records(client, topic, vec![cancel])
            .await?
            .into_iter()
            .try_for_each(|placed| placed.map(drop))
    }
}

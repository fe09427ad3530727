//! Counting and listing pending timers.

use std::collections::BTreeSet;
use std::time::Duration;

use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{Describe, Read};
use tailrace_rpc::admin::{MAX_LISTED_TIMERS, ScheduleReport, Timers};
use tailrace_settings::SCHEDULE_TARGET;

use super::changes::{check_count, topic_named};
use super::{Ops, Report, take_turn};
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
    ) -> Result<Report<Vec<ScheduleReport>>, String> {
        let (acls, image) = (self.authorizer(principal), self.broker.metadata().image.clone());
        check_count(asked.topics.len()).map_err(|refused| refused.message)?;
        acls.need(Describe, Kind::Topic, &asked.topics)?;
        let all = image.schedules().filter(|topic| asked.topics.is_empty() && acls.sees_topic(&topic.name));
        let mut topics: BTreeSet<_> = all.map(|topic| topic.name.to_string()).collect();
        for name in &asked.topics {
            let own = image.topic_named(name).filter(|topic| topic.kind().target().is_some());
            let mut found = own
                .into_iter()
                .chain(image.schedules_for(name))
                .filter(|it| acls.sees_topic(&it.name))
                .peekable();
            if found.peek().is_none() {
                topic_named(&image, name).map_err(|refused| refused.message)?;
                return Err(format!(
                    "{name} is neither a schedule topic, with {SCHEDULE_TARGET}, nor the target of one"
                ));
            }
            topics.extend(found.map(|topic| topic.name.to_string()));
        }
        // A listing shows keys.
        if asked.limit > 0 {
            acls.need(Read, Kind::Topic, &topics)?;
        }
        let limit = asked.limit.min(MAX_LISTED_TIMERS / topics.len().max(1));
        let (timers, asked) =
            (&self.services.timers, Timers { topics: Vec::from_iter(topics), limit, ..asked });
        // Two brokers that ask each other must not wait for each other's turns.
        let _turn = take_turn(if forwarded { &self.timer_reports } else { &self.reports }).await?;
        let answer =
            if forwarded { timers.report_here(asked).await } else { timers.report(asked, PATIENCE).await };
        Ok(Report { answer, _turn })
    }
}

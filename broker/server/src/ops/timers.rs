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
        let (named, mut topics) =
            (BTreeSet::from_iter(asked.topics.iter().map(String::as_str)), BTreeSet::new());
        let mut unknown = named.clone();
        for schedule in image.schedules().filter(|topic| acls.sees_topic(&topic.name)) {
            let names = [&*schedule.name, schedule.kind().target().unwrap_or_default()];
            if named.is_empty() || names.iter().any(|name| named.contains(name)) {
                topics.insert(schedule.name.to_string());
                names.iter().for_each(|name| _ = unknown.remove(name));
            }
        }
        if let Some(name) = unknown.first() {
            topic_named(&image, name).map_err(|refused| refused.message)?;
            return Err(format!(
                "{name} is neither a schedule topic, with {SCHEDULE_TARGET}, nor the target of one"
            ));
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

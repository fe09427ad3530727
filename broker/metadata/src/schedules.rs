//! Schedule topics: those whose records go to another topic, their target, when they are due.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_settings::{SCHEDULE_DELAY, SCHEDULE_TARGET};
use tailrace_types::{PartitionId, TopicId};

use crate::RefusalKind::{InvalidConfig, OverLimit};
use crate::{Image, Refusal, Topic, TopicKind, check_topic_name, internal, policy, views};

pub const MAX_SCHEDULES: usize = 1000;

impl Image {
    /// `present` is the topic whose configs these are to become, or `None` for a new one.
    pub fn check_schedule(
        &self,
        name: &str,
        configs: &BTreeMap<String, String>,
        present: Option<&Topic>,
    ) -> Result<(), Refusal> {
        let (target, was) = (configs.get(SCHEDULE_TARGET), present.and_then(|it| it.kind().target()));
        if (target.is_some() || configs.contains_key(views::SOURCE))
            && let Some(other) = self.schedules_for(name).next()
        {
            return InvalidConfig.because(format!(
                "{name} is the target of the schedule topic {}, and so must be a plain topic",
                other.name
            ));
        }
        let Some(target) = target else {
            return match configs.get(SCHEDULE_DELAY).filter(|delay| *delay != "0") {
                _ if was.is_some() => InvalidConfig.because(format!(
                    "{SCHEDULE_TARGET} cannot be removed, or pending timers would be lost; delete the topic instead"
                )),
                Some(_) => InvalidConfig.because(format!("{SCHEDULE_DELAY} needs {SCHEDULE_TARGET}")),
                None => Ok(()),
            };
        };
        if internal::named(name).is_some() {
            return InvalidConfig.because(format!("{name} cannot be a schedule topic"));
        }
        if configs.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
            return InvalidConfig.because("a schedule topic cannot be compacted; its target can");
        }
        self.check_target(name, target)?;
        match present.and_then(|topic| self.views_of(topic).next()) {
            Some(view) => InvalidConfig.because(format!(
                "{name} is the source of the view {}, and so must be a plain topic",
                view.name
            )),
            None if was.is_none() && self.schedules().count() >= MAX_SCHEDULES => {
                OverLimit.because(format!("a cluster holds at most {MAX_SCHEDULES} schedule topics"))
            }
            None => Ok(()),
        }
    }

    /// It need not exist yet, since resources are applied in any order.
    fn check_target(&self, name: &str, target: &str) -> Result<(), Refusal> {
        check_topic_name(target)
            .and(policy::check_name(target))
            .or_else(|why| InvalidConfig.because(format!("{SCHEDULE_TARGET} must name a topic: {why}")))?;
        let none = BTreeMap::new();
        let what = match TopicKind::of(target, self.topic_named(target).map_or(&none, |it| &it.configs)) {
            _ if target == name => "the topic itself".into(),
            TopicKind::Plain => return Ok(()),
            kind => kind.to_string(),
        };
        InvalidConfig
            .because(format!("the target, {target}, is {what}; a target must be another, plain topic"))
    }

    pub fn schedules(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics().filter(|topic| topic.kind().target().is_some())
    }

    pub fn schedules_for<'a>(&'a self, target: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.topics().filter(move |topic| topic.kind().target() == Some(target))
    }

    /// The partition that holds all of a schedule topic's timers. `None` until the cluster's first is written.
    pub fn timer_shard_of(&self, schedule: TopicId) -> Option<PartitionId> {
        let shards = self.topic_named(internal::TIMERS.name)?;
        let index = schedule.0.checked_rem(shards.partitions.len() as u128)? as i32;
        Some(PartitionId { topic: shards.id, index })
    }
}

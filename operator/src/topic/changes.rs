//! The commands that bring a topic to its spec, replica placement included.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::jiff::SignedDuration;
use tailrace_metadata::placement::Placer;
use tailrace_metadata::tenants::Allowance;
use tailrace_metadata::{
    Command, Layout, MAX_PARTITIONS, MetadataDelta, NewTopic, Rack, Refusal, Topic as LiveTopic, TopicKind,
    policy, views,
};
use tailrace_rpc::admin::parse_duration;
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::{BACKPRESSURE_GROUP, SCHEDULE_DELAY, SCHEDULE_TARGET};
use tailrace_types::BrokerId;

use super::plan::{Observed, WAITING_FOR_SOURCE};
use crate::cluster::AVAILABLE;
use crate::conditions::{Condition, Event, find, listed};
use crate::configs::{self, Configs};
use crate::resources::{BackpressureSpec, Cluster, ScheduleSpec, Topic, bytes};
use crate::{bare_keys, ownership};

pub const OVER_LIMIT: &str = "OverLimit";
/// Brokers that start together become live within this time of each other.
const SETTLING: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, PartialEq)]
pub struct Change {
    pub command: Command,
    /// To announce once the controller has accepted the command.
    pub event: Event,
}

/// The spec's configs, spelled as the controller stores them.
pub fn checked_configs(topic: &Topic) -> Result<Configs, Condition> {
    let check = |(name, value): (String, String)| match tailrace_settings::check_topic_config(&name, &value) {
        Ok(value) => Ok((name, value)),
        Err(error) => Err(error.to_string()),
    };
    let checked = |field: &str, configs: Result<Configs, String>| {
        let configs: Result<Configs, _> = configs.and_then(|configs| {
            let checked: Vec<_> = configs.into_iter().map(check).collect();
            let faults: Vec<_> = checked.iter().filter_map(|it| it.clone().err()).collect();
            if faults.is_empty() { checked.into_iter().collect() } else { Err(faults.join("\n")) }
        });
        configs.map_err(|why| Condition::no("InvalidConfig", format!("spec.{field} is not applied: {why}")))
    };
    let bare = listed(bare_keys::config_faults(topic, !managed(topic).is_empty()));
    let mut configs = checked("config", bare.map_or_else(|| topic.spec.config.as_text(), Err))?;
    if let Some(rule) = &topic.spec.backpressure {
        configs.extend(checked("backpressure", backpressure_configs(rule))?);
    }
    if let Some(view) = &topic.spec.view {
        let named = [(views::SOURCE, &view.source), (views::FILTER, &view.filter)];
        configs.extend(checked("view", Ok(named.map(|(name, value)| (name.into(), value.clone())).into()))?);
    }
    if let Some(schedule) = &topic.spec.schedule {
        configs.extend(checked("schedule", schedule_configs(topic, schedule))?);
    }
    Ok(configs)
}

fn schedule_configs(topic: &Topic, schedule: &ScheduleSpec) -> Result<Configs, String> {
    // Without its delay, every record would be delivered at once.
    if bare_keys::of(topic).iter().any(|path| path == "schedule.delay") {
        return Err("delay was applied with no value; give it one, or leave it out".into());
    }
    let delay = schedule.delay.as_deref().map(parse_duration).transpose()?;
    let delay = delay.map(|delay| (SCHEDULE_DELAY.into(), delay.as_millis().to_string()));
    Ok([(SCHEDULE_TARGET.into(), schedule.target.clone())].into_iter().chain(delay).collect())
}

fn backpressure_configs(rule: &BackpressureSpec) -> Result<Configs, String> {
    let max_age =
        rule.max_age.as_deref().map(parse_duration).transpose()?.map(|age| age.as_millis().to_string());
    let floor = rule.min_bytes_per_second.as_ref().map(|rate| match rate {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => bytes(text).map_or(text.clone(), |rate| rate.ceil().to_string()),
    });
    let named =
        [("group", Some(rule.group.clone())), ("max.age.ms", max_age), ("min.bytes.per.second", floor)];
    Ok(named
        .into_iter()
        .filter_map(|(name, value)| Some((format!("tailrace.backpressure.{name}"), value?)))
        .collect())
}

pub fn managed(topic: &Topic) -> &[String] {
    topic.status.as_ref().map_or(&[], |status| &status.managed_config)
}

/// The controller checks these too, but only once the upgrade to format 5 is finalized.
pub fn within<'a>(
    allowance: Option<Allowance<'a>>,
    check: impl FnOnce(Allowance<'a>) -> Result<(), Refusal>,
) -> Result<(), Condition> {
    allowance.map_or(Ok(()), check).map_err(|refusal| Condition::no(OVER_LIMIT, refusal.message))
}

pub fn create(
    topic: &Topic,
    mut configs: Configs,
    cluster: &Cluster,
    allowance: Option<Allowance<'_>>,
    image: &RedactedImage,
    observed: &Observed<'_>,
) -> Result<Change, Condition> {
    if let Some(source) = TopicKind::of(topic.topic_name(), &configs).source() {
        let partitions = image.topic_named(source).map_or(0, |source| source.partitions.len());
        within(allowance, |it| it.check_partitions(partitions))?;
        return create_view(topic, source, &configs, image, observed);
    }
    check_brokers_have_arrived(cluster, image, observed)?;
    let partitions = topic.spec.partitions.unwrap_or(image.default_partitions());
    let replicas = topic.spec.replicas.unwrap_or(image.default_replicas(allowance) as i32);
    within(allowance, |it| it.admit_retention(&mut configs).and(it.check_partitions(partitions as usize)))?;
    let assignments = place(image, None, partitions, replicas, observed)?;
    let name = topic.topic_name();
    let event =
        Event::normal("Created", format!("created {name}: {partitions} partitions, {replicas} replicas"));
    let new = NewTopic {
        id: ownership::signed(topic, observed.unused_id),
        name: name.into(),
        layout: Layout::Assigned(assignments),
        configs,
    };
    Ok(Change { command: Command::CreateTopic(new), event })
}

fn create_view(
    topic: &Topic,
    source: &str,
    configs: &Configs,
    image: &RedactedImage,
    observed: &Observed<'_>,
) -> Result<Change, Condition> {
    if image.topic_named(source).is_none() {
        return Err(Condition::no(WAITING_FOR_SOURCE, format!("there is no topic {source}")));
    }
    let (name, layout) = (topic.topic_name(), Layout::Assigned(Vec::new()));
    let new = NewTopic {
        id: ownership::signed(topic, observed.unused_id),
        name: name.into(),
        layout,
        configs: configs.clone(),
    };
    Ok(Change {
        command: Command::CreateTopic(new),
        event: Event::normal("Created", format!("created {name}, a view of {source}")),
    })
}

pub fn configure(
    topic: &Topic,
    configs: &Configs,
    live: &LiveTopic,
    allowance: Option<Allowance<'_>>,
) -> Result<Option<Change>, Condition> {
    let Some((changes, summary)) = configs::changes(configs, managed(topic), &live.configs) else {
        return Ok(None);
    };
    let after = policy::configs_after(&live.configs, &changes, false);
    within(allowance, |it| it.check_retention(Some(&live.configs), &after))?;
    let command = Command::AlterTopicConfigs { topic: live.id, changes, replace: false };
    Ok(Some(Change { command, event: Event::normal("Configured", summary) }))
}

pub fn drop_backpressure(live: &LiveTopic) -> Change {
    let changes = [(BACKPRESSURE_GROUP.into(), None)].into();
    Change {
        command: Command::AlterTopicConfigs { topic: live.id, changes, replace: false },
        event: Event::warning(
            "Configured",
            format!("removed {BACKPRESSURE_GROUP}, which is not this namespace's"),
        ),
    }
}

pub fn grow(
    topic: &Topic,
    live: &LiveTopic,
    allowance: Option<Allowance<'_>>,
    image: &RedactedImage,
    observed: &Observed<'_>,
) -> Result<Option<Change>, Condition> {
    let present = live.partitions.len() as i32;
    let Some(total) = topic.spec.partitions.filter(|total| *total > present) else { return Ok(None) };
    within(allowance, |it| it.check_growth(live, (total - present) as usize))?;
    let assignments = place(image, Some(live), total - present, live.replication_factor() as i32, observed)?;
    let message =
        format!("grew from {present} to {total} partitions, so most keys now go to another partition");
    Ok(Some(Change {
        command: Command::AddPartitions { topic: live.id, total, assignments: Some(assignments) },
        event: Event::warning("PartitionsAdded", message),
    }))
}

/// A topic placed while a new cluster's brokers are still arriving would crowd onto the first.
fn check_brokers_have_arrived(
    cluster: &Cluster,
    image: &RedactedImage,
    observed: &Observed<'_>,
) -> Result<(), Condition> {
    let is_new = image.topics().next().is_none();
    // Later on, a broker that is being added holds nothing up.
    let expected = if is_new {
        cluster.spec.brokers
    } else {
        cluster.spec.brokers.min(image.expected_brokers() as i32).min(image.policy.founders.into())
    };
    let available = cluster.status.as_ref().and_then(|status| find(&status.conditions, AVAILABLE));
    let has_settled = available.is_some_and(|since| {
        since.status == "True" && observed.now.duration_since(since.last_transition_time.0) > SETTLING
    });
    let has_arrived = |id: &BrokerId| {
        let broker = image.brokers.get(id).filter(|broker| broker.rack != Rack::Awaited);
        broker.is_some_and(|broker| broker.is_live() || !is_new || has_settled)
    };
    match listed((0..expected).map(BrokerId).filter(|id| !has_arrived(id))) {
        Some(ids) => {
            Err(Condition::no("WaitingForBrokers", format!("waiting for these brokers to join: {ids}")))
        }
        None => Ok(()),
    }
}

fn place(
    image: &RedactedImage,
    growing: Option<&LiveTopic>,
    partitions: i32,
    replicas: i32,
    observed: &Observed<'_>,
) -> Result<Vec<Vec<BrokerId>>, Condition> {
    let (Ok(partitions @ 1..=MAX_PARTITIONS), Ok(replicas @ 1..)) =
        (partitions.try_into(), replicas.try_into())
    else {
        let message = format!("a topic has 1 to {MAX_PARTITIONS} partitions and at least 1 replica");
        return Err(Condition::no("CannotPlace", message));
    };
    let mut delta = MetadataDelta::on(image);
    for command in &observed.in_flight {
        // One that is refused, or already in the image, adds nothing.
        let _ = delta.decide(command);
    }
    let soon = delta.into_commit().and_then(|commit| image.after(&commit).ok()?);
    let placed = Placer::new(soon.as_ref().unwrap_or(image), growing).place(partitions, replicas);
    placed.map_err(|error| Condition::no("CannotPlace", error.to_string()))
}

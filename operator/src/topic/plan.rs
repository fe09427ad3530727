//! Every decision about a Topic, without I/O: [`plan`].
//!
//! A plan is one step. Each step changes something that is watched, which brings the next.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tailrace_metadata::owners::{OWNERS_FORMAT, Owned};
use tailrace_metadata::{Command, Refusal, RefusalKind, Topic as LiveTopic, policy, views};
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::remote::STORAGE_ENABLE;
use tailrace_settings::{BACKPRESSURE_GROUP, SCHEDULE_TARGET};
use tailrace_types::TopicId;

use super::changes::{self, Change};
use super::status::{readiness, status};
use crate::admin_client::PollResult;
use crate::cluster::{Declared, Room};
use crate::conditions::{Condition, Event, listed};
use crate::configs::{self, Configs};
use crate::ownership::{self, FoundCluster, check_not_paused, cluster_of, image_of};
use crate::resources::{Cluster, DeletionPolicy, KafkaResource, Key, Topic, TopicStatus};
use crate::tenants;

pub const FINALIZER: &str = "tailrace.dev/delete-topic";

/// For waits that end with time rather than with an event.
const RECHECK: Duration = Duration::from_secs(2);
/// After this a resource goes without its topic, so that no namespace waits for brokers for ever.
const DELETION_PATIENCE: SignedDuration = SignedDuration::from_mins(5);
pub const WAITING_FOR_SOURCE: &str = "WaitingForSource";
/// The deletion of another topic may make room.
const RECHECK_ROOM: Duration = Duration::from_secs(10);
const RECHECK_SLOWED: Duration = Duration::from_secs(5);
/// No event tells when the last timer has gone.
const RETRY_TIMERS: Duration = Duration::from_secs(5);
/// A refusal seldom goes away by itself.
const RETRY_REFUSED: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Observed<'a> {
    pub cluster: FoundCluster<'a>,
    /// `None` while the operator has not tried the brokers.
    pub last_poll: Option<PollResult>,
    /// The operator has only just started.
    pub warming_up: bool,
    /// Whether backpressure holds the producers back, if the leaders were asked and have answered.
    pub slowed: Option<bool>,
    /// The other resources that name the same topic.
    pub rivals: Vec<&'a Topic>,
    /// Other Topics' commands, which the image may not show yet.
    pub in_flight: Vec<Command>,
    pub unused_id: TopicId,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Report { status: TopicStatus, recheck: Option<Duration> },
    AddFinalizer,
    RemoveFinalizer(Option<Event>),
    Submit(Vec<Change>),
}

pub fn plan(topic: &Topic, observed: &Observed<'_>) -> Step {
    let has_finalizer = topic.finalizers().iter().any(|name| name == FINALIZER);
    let earlier = topic.status.clone().unwrap_or_default();
    let outcome = match (topic.metadata.deletion_timestamp.is_some(), has_finalizer) {
        (_, true) if topic.spec.deletion_policy == DeletionPolicy::Retain => Ok(Step::RemoveFinalizer(None)),
        (true, true) => {
            delete(topic, observed).or_else(|condition| match has_waited_enough(topic, observed) {
                true => Ok(retain(topic, &condition.message)),
                false => Err(condition),
            })
        }
        (true, false) => return Step::Report { status: earlier, recheck: None },
        (false, _) => converge(topic, observed, has_finalizer),
    };
    outcome.unwrap_or_else(|condition| {
        let is_current = earlier.observed_generation == topic.metadata.generation && topic.status.is_some();
        if observed.warming_up && observed.last_poll.is_none() && is_current {
            return Step::Report { status: earlier, recheck: Some(RECHECK) };
        }
        let recheck = (condition.reason == "WaitingForBrokers"
            || topic.metadata.deletion_timestamp.is_some())
        .then_some(RECHECK)
        .or((condition.reason == changes::OVER_LIMIT).then_some(RECHECK_ROOM))
        .or(topic.spec.backpressure.as_ref().map(|_| RECHECK_SLOWED));
        Step::Report { status: status(topic, observed, condition), recheck }
    })
}

/// The step after a [`Step::Submit`] that the brokers have refused. It submits nothing.
pub fn after_refusal(topic: &Topic, observed: &Observed<'_>, refusal: Refusal) -> Step {
    if has_waited_enough(topic, observed) {
        return retain(topic, &refusal.message);
    }
    let (name, image) = (topic.topic_name(), image_of(topic, &observed.last_poll).ok());
    let is_held = refusal.kind == RefusalKind::NotSafe && topic.metadata.deletion_timestamp.is_some();
    let schedules =
        image.filter(|_| is_held).and_then(|it| listed(it.schedules_for(name).map(|it| &it.name)));
    let (condition, retry) = match schedules {
        // The refusal counts the timers. Each new count would rewrite the status, and so bring another try.
        Some(schedules) => {
            let message = format!(
                "{name} is deleted once these schedule topics are gone, or have no pending timers: {schedules}; \
                 see `tailrace timers {name}`"
            );
            (Condition::no("HasTimers", message), RETRY_TIMERS)
        }
        None => (Condition::no("Refused", refusal.message), RETRY_REFUSED),
    };
    Step::Report { status: status(topic, observed, condition), recheck: Some(retry) }
}

/// Whether it is being deleted, and is to go without its topic rather than wait any longer.
fn has_waited_enough(topic: &Topic, observed: &Observed<'_>) -> bool {
    let asked = topic.metadata.deletion_timestamp.as_ref().map_or(observed.now, |time| time.0);
    observed.now.duration_since(asked) > DELETION_PATIENCE && !observed.warming_up
}

/// The next step, or else the condition of a Topic for which there is nothing to do.
fn converge(topic: &Topic, observed: &Observed<'_>, has_finalizer: bool) -> Result<Step, Condition> {
    let cluster = cluster_of(topic, &observed.cluster)?;
    let owned = check_ownership(topic, observed);
    if owned.is_err() && has_finalizer {
        return Ok(Step::RemoveFinalizer(None));
    }
    owned?;
    let configs = changes::checked_configs(topic)?;
    if let Some(source) = configs.get(views::SOURCE) {
        ownership::tenant(topic, cluster).check_name(source)?;
    }
    let image = image_of(topic, &observed.last_poll)?;
    if topic.spec.deletion_policy == DeletionPolicy::Delete && !has_finalizer {
        return Ok(Step::AddFinalizer);
    }
    let live = image.topic_named(topic.topic_name());
    if let Err(condition) = check_group(topic, observed) {
        check_not_paused(cluster).map_err(|_| condition.clone())?;
        let foreign =
            live.filter(|live| live.configs.get(BACKPRESSURE_GROUP) == configs.get(BACKPRESSURE_GROUP));
        return foreign.map(|live| Step::Submit(vec![changes::drop_backpressure(live)])).ok_or(condition);
    }
    check_target(topic, observed)?;
    let changes = needed(topic, &configs, cluster, image, observed)?;
    check_not_paused(cluster)?;
    configs::check_noted(&configs, changes::managed(topic))?;
    Ok(Step::Submit(changes))
}

/// What can be changed, or else the condition of the topic as it is.
fn needed(
    topic: &Topic,
    configs: &Configs,
    cluster: &Cluster,
    image: &RedactedImage,
    observed: &Observed<'_>,
) -> Result<Vec<Change>, Condition> {
    let tenants = tenants::of(cluster, image);
    let allowance = tenants.allowance(ownership::tenant(topic, cluster).namespace, image);
    let replicas = changes::within(allowance, |it| {
        topic.spec.replicas.map_or(Ok(()), |count| it.check_replicas(count as usize))
    });
    let Some(live) = image.topic_named(topic.topic_name()) else {
        replicas.and(check_tiering(configs, &Configs::new(), cluster, image))?;
        return Ok(vec![changes::create(topic, configs.clone(), cluster, allowance, image, observed)?]);
    };
    check_same_kind(topic, live)?;
    // What cannot be done must not hold up what can.
    let wanted = [
        check_tiering(configs, &live.configs, cluster, image)
            .and_then(|()| changes::configure(topic, configs, live, allowance)),
        changes::grow(topic, live, allowance, image, observed),
    ];
    let flaw = wanted.iter().find_map(|it| it.as_ref().err().cloned()).or(replicas.err());
    let possible: Vec<_> = wanted.into_iter().flatten().flatten().collect();
    match possible.is_empty() {
        true => Err(flaw.unwrap_or_else(|| readiness(topic, image.backing(live), cluster, image))),
        false => Ok(possible),
    }
}

/// The controller's own refusal would name a setting that a Cluster cannot have.
fn check_tiering(
    wanted: &Configs,
    live: &Configs,
    cluster: &Cluster,
    image: &RedactedImage,
) -> Result<(), Condition> {
    let is_tiered = |configs: &Configs| configs.get(STORAGE_ENABLE).is_some_and(|value| value == "true");
    let needs = format!("{STORAGE_ENABLE} needs the Cluster's spec.objectStorage");
    match cluster.spec.object_storage {
        _ if !is_tiered(wanted) || is_tiered(live) || image.policy.bucket.is_some() => Ok(()),
        Some(_) => Err(Condition::no("WaitingForCluster", format!("{needs}, which is not in force yet"))),
        None => Err(Condition::no("NoObjectStorage", needs)),
    }
}

fn check_ownership(topic: &Topic, observed: &Observed<'_>) -> Result<(), Condition> {
    let cluster = cluster_of(topic, &observed.cluster)?;
    ownership::check_owner(topic, &rivals(observed), cluster).and(check_is_own(topic, observed))
}

/// Its producers would feel how far behind another tenant's group is.
pub(super) fn check_group(topic: &Topic, observed: &Observed<'_>) -> Result<(), Condition> {
    let group = changes::checked_configs(topic).ok().and_then(|mut it| it.remove(BACKPRESSURE_GROUP));
    let Some(group) = group.filter(|group| !group.is_empty()) else { return Ok(()) };
    let allowed = ownership::tenant(topic, cluster_of(topic, &observed.cluster)?).check_name(&group);
    allowed.map_err(|why| Condition::no(why.reason, format!("backpressure group {group}: {}", why.message)))
}

/// Its producers would write to another tenant's topic. A spec that names no target leaves the topic the one it has.
pub(super) fn check_target(topic: &Topic, observed: &Observed<'_>) -> Result<(), Condition> {
    let wanted = changes::checked_configs(topic).ok().and_then(|mut it| it.remove(SCHEDULE_TARGET));
    let present =
        || image_of(topic, &observed.last_poll).ok()?.topic_named(topic.topic_name())?.kind().target();
    let Some(target) = wanted.as_deref().or_else(present) else { return Ok(()) };
    let allowed = ownership::tenant(topic, cluster_of(topic, &observed.cluster)?).check_name(target);
    allowed.map_err(|why| Condition::no(why.reason, format!("schedule target {target}: {}", why.message)))
}

/// Keeps clients from creating the topic by mentioning it, whatever is wrong with the spec.
pub fn reservation(topic: &Topic, observed: &Observed<'_>) -> Option<Command> {
    let image = image_of(topic, &observed.last_poll).ok().filter(|it| it.format() >= OWNERS_FORMAT)?;
    let (name, owner) = (topic.topic_name(), ownership::as_owner(topic));
    let is_due = image.owners(Owned::Topic).get(name).is_none_or(|live| **live != owner);
    let cluster = cluster_of(topic, &observed.cluster).ok()?;
    let is_own =
        is_due && topic.metadata.deletion_timestamp.is_none() && check_ownership(topic, observed).is_ok();
    (is_own && Room::of(image).take(Owned::Topic, name, &owner.namespace, cluster))
        .then(|| Command::SetOwner(Owned::Topic, name.into(), Some(owner)))
}

/// The names that a cluster's Topics have.
pub fn declared(mut topics: Vec<&Topic>, cluster: &Cluster, image: &RedactedImage) -> Declared {
    topics.retain(|topic| check_may_have(topic, cluster, image).is_ok());
    let entry = |topic: &Topic| ((Owned::Topic, topic.topic_name().into()), ownership::as_owner(topic));
    ownership::winners(topics, cluster).into_iter().map(entry).collect()
}

/// Records are deleted only by a resource that may manage the topic and leaves no heir.
fn delete(topic: &Topic, observed: &Observed<'_>) -> Result<Step, Condition> {
    let name = topic.topic_name();
    let keep = |why: &str| Ok(retain(topic, why));
    let is_leaving = |cluster: &&Cluster| cluster.metadata.deletion_timestamp.is_some();
    if observed.cluster.as_ref().is_none_or(|cluster| cluster.as_ref().is_ok_and(is_leaving)) {
        return keep("its Cluster is gone, and the records stay on the volumes");
    }
    let cluster = cluster_of(topic, &observed.cluster)?;
    if let Err(condition) = ownership::check_allowed(topic, cluster) {
        return keep(&condition.message);
    }
    if let Some(heir) = ownership::strongest(&rivals(observed), cluster) {
        return keep(&format!("Topic {} also names it", Key::of(heir)));
    }
    let image = image_of(topic, &observed.last_poll)?;
    let Some(live) = image.topic_named(name) else {
        return Ok(Step::RemoveFinalizer(None));
    };
    if let Err(condition) = check_is_own(topic, observed).and(check_same_kind(topic, live)) {
        return keep(&condition.message);
    }
    image.check_has_no_views(live).map_err(|refusal| Condition::no("HasViews", refusal.message))?;
    let settings = cluster.settings().map_err(|why| {
        Condition::no(
            "WaitingForCluster",
            format!("the Cluster's config must be valid to delete a topic: {why}"),
        )
    })?;
    if policy::check_deletion(&settings).is_err() {
        return keep("the Cluster sets delete.topic.enable=false");
    }
    check_not_paused(cluster)?;
    let event = Event::normal("Deleted", format!("deleted topic {name} and its records"));
    Ok(Step::Submit(vec![Change { command: Command::RetireTopic(live.id), event }]))
}

/// One that cannot have the topic blocks nobody, and is no heir.
fn rivals<'a>(observed: &Observed<'a>) -> Vec<&'a Topic> {
    observed.rivals.iter().copied().filter(|rival| check_is_own(rival, observed).is_ok()).collect()
}

/// Another namespace cannot adopt just any topic that has no resource.
pub(super) fn check_is_own(topic: &Topic, observed: &Observed<'_>) -> Result<(), Condition> {
    let Ok(image) = image_of(topic, &observed.last_poll) else { return Ok(()) };
    check_may_have(topic, cluster_of(topic, &observed.cluster)?, image)
}

fn check_may_have(topic: &Topic, cluster: &Cluster, image: &RedactedImage) -> Result<(), Condition> {
    let live = image.topic_named(topic.topic_name()).filter(|_| !topic.is_owner());
    live.map_or(Ok(()), |live| ownership::check_topic_is_own(topic, live, cluster))
}

/// A client that starts first may have had an ordinary topic created under a view's name.
pub(super) fn check_same_kind(topic: &Topic, live: &LiveTopic) -> Result<(), Condition> {
    match &topic.spec.view {
        Some(view) if live.kind().source() != Some(&view.source) => Err(Condition::no(
            "NameTaken",
            format!("{} exists, and is not a view of {}", live.name, view.source),
        )),
        _ => Ok(()),
    }
}

fn retain(topic: &Topic, why: &str) -> Step {
    let message = format!("topic {} was not deleted: {why}", topic.topic_name());
    Step::RemoveFinalizer(Some(Event::warning("Retained", message)))
}

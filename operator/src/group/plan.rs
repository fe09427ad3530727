//! Every decision about a ConsumerGroup, without I/O: [`plan`].

use k8s_openapi::jiff::Timestamp;
use tailrace_metadata::owners::Owned;
use tailrace_metadata::{Command, Scope, policy};
use tailrace_rpc::admin::{Rewind, parse_duration};
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::{BACKLOG_MAX_AGE, check_group_config};
use tailrace_types::TopicId;

use super::queue;
use super::rewind::{self, REWIND_REFUSED, standing_refusal};
use crate::admin_client::PollResult;
use crate::cluster::Declared;
use crate::conditions::{Condition, Event};
use crate::configs::{self, Configs};
use crate::ownership::{self, FoundCluster};
use crate::resources::{Cluster, ConsumerGroup, KafkaResource};
use crate::tenants;

pub struct Observed<'a> {
    pub cluster: FoundCluster<'a>,
    pub last_poll: Option<PollResult>,
    /// The other resources that name the same group.
    pub rivals: Vec<&'a ConsumerGroup>,
    /// Whether the group exists. It is asked only for a resource that [`is_stranger`].
    pub exists: Option<bool>,
    pub now: Timestamp,
    /// For a dead-letter topic that may have to be created.
    pub unused_id: TopicId,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// In order.
    pub configure: Vec<(Command, Event)>,
    pub rewind: Option<Rewind>,
}

/// What to do, or else why nothing can be done.
pub fn plan(group: &ConsumerGroup, observed: &Observed<'_>) -> Result<Plan, Condition> {
    let cluster = ownership::cluster_of(group, &observed.cluster)?;
    ownership::check_not_restoring(group, &observed.last_poll)?;
    let known = ownership::image_of(group, &observed.last_poll).ok();
    let rivals: Vec<_> =
        observed.rivals.iter().copied().filter(|it| !is_stranger(it, cluster, known)).collect();
    ownership::check_owner(group, &rivals, cluster)?;
    if is_stranger(group, cluster, known) {
        match observed.exists {
            Some(false) => {}
            Some(true) => return Err(ownership::not_own(group, "group", group.kafka_name())),
            None => {
                return Err(Condition::unknown(
                    "NoAnswer",
                    "the brokers do not say whether the group exists",
                ));
            }
        }
    }
    let (wanted, earlier) = (wanted_configs(group)?, group.status.clone().unwrap_or_default());
    let (image, scope) =
        (ownership::image_of(group, &observed.last_poll)?, Scope::Group(group.kafka_name().into()));
    let changes = configs::changes(&wanted, &earlier.managed_config, image.configs(&scope));
    let due = group.spec.rewind.as_ref().filter(|asked| earlier.rewind_id.as_ref() != Some(&asked.id));
    if let Some(why) = standing_refusal(group) {
        return Err(Condition::no(REWIND_REFUSED, why));
    }
    // Its status would then tell how long and how old any topic is.
    let named = due.into_iter().flat_map(|asked| {
        asked.topics.iter().flatten().chain(asked.offsets.iter().flatten().map(|offset| &offset.topic))
    });
    for topic in named {
        let allowed =
            ownership::check_topic_allowed(group, topic, cluster, &tenants::settings(cluster, image));
        allowed.map_err(|why| invalid("rewind", format!("topic {topic}: {}", why.message)))?;
    }
    let alter = changes.map(|(changes, summary)| {
        (Command::AlterConfigs { scope, changes, replace: false }, Event::normal("Configured", summary))
    });
    let plan = Plan {
        configure: queue::prepare_topic(group, cluster, image, observed.unused_id)?
            .into_iter()
            .chain(alter)
            .collect(),
        rewind: due
            .map(|asked| rewind::request(group, asked, observed.now))
            .transpose()
            .map_err(|why| invalid("rewind", why))?,
    };
    if plan != Plan::default() {
        ownership::check_not_paused(cluster)?;
        configs::check_noted(&wanted, &earlier.managed_config)?;
    }
    Ok(plan)
}

/// Whether it may have only a group that nobody uses yet.
pub fn is_stranger(group: &ConsumerGroup, cluster: &Cluster, image: Option<&RedactedImage>) -> bool {
    let tenant = ownership::tenant(group, cluster);
    let recorded = image.and_then(|image| image.owners(Owned::Group).get(group.kafka_name()));
    !group.is_owner()
        && !tenant.owns(group.kafka_name())
        && recorded.is_none_or(|it| it.namespace != tenant.namespace)
}

/// The groups that a cluster's ConsumerGroups have, and the dead-letter topics that they have yet to make.
pub fn declared(mut groups: Vec<&ConsumerGroup>, cluster: &Cluster, image: &RedactedImage) -> Declared {
    groups.retain(|group| !is_stranger(group, cluster, Some(image)));
    let (settings, mut declared) = (tenants::settings(cluster, image), Declared::new());
    for group in ownership::winners(groups, cluster) {
        let letters = group.spec.queue.as_ref().and_then(|queue| queue.dead_letter_topic.as_ref());
        let letters = letters.filter(|name| {
            let is_allowed = ownership::check_topic_allowed(group, name, cluster, &settings).is_ok();
            is_allowed
                && policy::check_dead_letter_name(name, &settings).is_ok()
                && image.topic_named(name).is_none()
        });
        declared.extend(letters.map(|name| ((Owned::Topic, name.clone()), ownership::as_owner(group))));
        declared.insert((Owned::Group, group.kafka_name().into()), ownership::as_owner(group));
    }
    declared
}

pub(super) fn invalid(field: &str, why: String) -> Condition {
    Condition::no("InvalidSpec", format!("spec.{field}: {why}"))
}

pub(super) fn wanted_configs(group: &ConsumerGroup) -> Result<Configs, Condition> {
    let max_age = group.spec.backlog.iter().map(|backlog| {
        let ms = parse_duration(&backlog.max_age)?.as_millis().to_string();
        Ok((
            BACKLOG_MAX_AGE.into(),
            check_group_config(BACKLOG_MAX_AGE, &ms).map_err(|error| error.to_string())?,
        ))
    });
    let mut configs =
        max_age.collect::<Result<Configs, String>>().map_err(|why| invalid("backlog.maxAge", why))?;
    configs.extend(group.spec.queue.as_ref().map(queue::configs).transpose()?.unwrap_or_default());
    Ok(configs)
}

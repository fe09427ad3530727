//! What `spec.queue` comes to: group configs, and a topic for dead letters.

use tailrace_metadata::{Command, Layout, NewTopic, Scope, check_topic_name, policy};
use tailrace_rpc::admin::{GroupReport, parse_duration};
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::{check_group_config, share};
use tailrace_types::TopicId;

use super::plan::invalid;
use crate::conditions::{Condition, Event};
use crate::configs::Configs;
use crate::resources::{Cluster, ConsumerGroup, KafkaResource, Ordering, Position, QueueSpec};
use crate::{ownership, tenants};

pub const QUEUE_UNUSED: &str = "QueueUnused";

pub fn configs(queue: &QueueSpec) -> Result<Configs, Condition> {
    let millis = |text: &String| parse_duration(text).map(|length| length.as_millis().to_string());
    let word = |word: &str| Ok(word.to_owned());
    let pauses =
        |all: &Vec<String>| Ok(all.iter().map(millis).collect::<Result<Vec<_>, String>>()?.join(","));
    let topic =
        |name: &String| check_topic_name(name).map(|()| name.clone()).map_err(|refusal| refusal.message);
    let fields = [
        (
            "startFrom",
            share::START,
            queue.start_from.map(|it| word(if it == Position::Earliest { "earliest" } else { "latest" })),
        ),
        ("maxDeliveries", share::DELIVERY_LIMIT, queue.max_deliveries.map(|count| Ok(count.to_string()))),
        ("backoff", share::BACKOFF, queue.backoff.as_ref().map(pauses)),
        ("deadLetterTopic", share::DEAD_LETTER_TOPIC, queue.dead_letter_topic.as_ref().map(topic)),
        ("deadLetterTopic", share::COPY_DEAD_LETTERS, queue.dead_letter_topic.as_ref().map(|_| word("true"))),
        (
            "ordering",
            share::ORDERING,
            queue.ordering.map(|it| word(if it == Ordering::Key { "key" } else { "none" })),
        ),
        ("lockDuration", share::LOCK_DURATION, queue.lock_duration.as_ref().map(millis)),
        (
            "readCommitted",
            share::ISOLATION,
            queue.read_committed.map(|it| word(if it { "read_committed" } else { "read_uncommitted" })),
        ),
    ];
    let given = fields.into_iter().filter_map(|(field, name, value)| {
        let checked =
            value?.and_then(|value| check_group_config(name, &value).map_err(|error| error.to_string()));
        Some(checked.map(|value| (name.into(), value)).map_err(|why| invalid(&format!("queue.{field}"), why)))
    });
    given.collect()
}

/// Makes the dead-letter topic ready, unless it is. `id` is for a new one.
pub fn prepare_topic(
    group: &ConsumerGroup,
    cluster: &Cluster,
    image: &RedactedImage,
    id: TopicId,
) -> Result<Option<(Command, Event)>, Condition> {
    let Some(name) = group.spec.queue.as_ref().and_then(|queue| queue.dead_letter_topic.as_ref()) else {
        return Ok(None);
    };
    let (unfit, settings) = (|why| invalid("queue.deadLetterTopic", why), tenants::settings(cluster, image));
    policy::check_dead_letter_name(name, &settings).map_err(unfit)?;
    ownership::check_topic_allowed(group, name, cluster, &settings).map_err(|why| {
        let prefix = settings.dead_letter_prefix();
        Condition::no(
            why.reason,
            format!("spec.queue.deadLetterTopic must be {prefix} and then an allowed name: {}", why.message),
        )
    })?;
    let opt_in = || (share::TAKES_DEAD_LETTERS.to_owned(), "true".to_owned());
    let Some(topic) = image.topic_named(name) else {
        let tenants = tenants::of(cluster, image);
        if let Some(allowance) = tenants.allowance(ownership::tenant(group, cluster).namespace, image) {
            let fits = allowance.check_partitions(image.default_partitions() as usize);
            fits.map_err(|why| Condition::no("OverLimit", format!("topic {name} is not created: {why}")))?;
        }
        let (id, layout) =
            (ownership::signed(group, id), Layout::Spread { partitions: None, replicas: None });
        let topic = NewTopic { id, name: name.as_str().into(), layout, configs: [opt_in()].into() };
        return Ok(Some((
            Command::CreateTopic(topic),
            Event::normal("DeadLetterTopicCreated", format!("created topic {name}")),
        )));
    };
    let live = image.configs(&Scope::Group(group.kafka_name().into())).get(share::DEAD_LETTER_TOPIC);
    if live != Some(name)
        && !ownership::tenant(group, cluster).owns(&name[settings.dead_letter_prefix().len()..])
    {
        ownership::check_topic_is_own(group, topic, cluster).map_err(|condition| unfit(condition.message))?;
    }
    match policy::dead_letter_opt_in(topic) {
        _ if !policy::would_keep_dead_letters(topic, &settings) => {
            Err(unfit(format!("{name} is a view, or is compacted")))
        }
        Some(true) => Ok(None),
        Some(false) => Err(unfit(format!("{name} has {}=false", share::TAKES_DEAD_LETTERS))),
        None => {
            let changes = [opt_in()].map(|(name, value)| (name, Some(value))).into();
            let command = Command::AlterTopicConfigs { topic: topic.id, changes, replace: false };
            Ok(Some((command, Event::normal("Configured", format!("topic {name} now takes dead letters")))))
        }
    }
}

/// `report` is `None` for a group that does not exist yet.
pub fn unused(report: Option<&GroupReport>) -> Condition {
    match report {
        Some(report) if report.protocol != "share" => Condition::yes(
            "NotAShareGroup",
            format!(
                "spec.queue has no effect on a {} group; use a share consumer, under a group id of its own",
                report.protocol
            ),
        ),
        Some(_) => Condition::no("ShareGroup", "the group is a share group"),
        None => Condition::no("NoGroupYet", "spec.queue applies once a share consumer joins"),
    }
}

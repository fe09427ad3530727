//! What `spec.rewind` comes to, and what the brokers' answer to it means.

use k8s_openapi::jiff::Timestamp;
use tailrace_rpc::admin::{Rewind, Rewound, Target, parse_duration, parse_time};

use crate::conditions::{Condition, Event};
use crate::resources::{ConsumerGroup, KafkaResource, Position, RewindSpec};

pub const REWIND_REFUSED: &str = "RewindRefused";

pub fn request(group: &ConsumerGroup, asked: &RewindSpec, now: Timestamp) -> Result<Rewind, String> {
    let to = match (&asked.ago, &asked.time, asked.position, &asked.offsets) {
        (Some(ago), None, None, None) => {
            Target::Time(now.checked_sub(parse_duration(ago)?).map_or(0, |then| then.as_millisecond().max(0)))
        }
        (None, Some(time), None, None) => Target::Time(parse_time(time)?),
        (None, None, Some(Position::Earliest), None) => Target::Earliest,
        (None, None, Some(Position::Latest), None) => Target::Latest,
        (None, None, None, Some(all)) => {
            Target::Offsets(all.iter().map(|it| (it.topic.clone(), it.partition, it.offset)).collect())
        }
        _ => return Err("give exactly one of ago, time, position and offsets".into()),
    };
    let topics = asked.topics.clone().unwrap_or_default();
    Ok(Rewind {
        group: group.kafka_name().into(),
        id: Some(asked.id.clone()),
        to,
        topics,
        partition: asked.partition,
        dry_run: false,
    })
}

/// What to announce if the rewind is done, now or earlier.
pub fn outcome(id: &str, answer: Result<Rewound, String>) -> Result<Event, Condition> {
    match answer {
        Ok(Rewound::Done(resets)) => {
            let (mut message, skipped) = (
                format!("rewind {id} moved {} partitions", resets.len()),
                resets.iter().map(|it| it.skipped).sum::<u64>(),
            );
            if skipped > 0 {
                message += &format!(", and gave up {skipped} records");
            }
            let needs_restart = resets.iter().any(|it| it.needs_restart);
            if needs_restart {
                message += "; the consumers assign partitions themselves, and move only when they restart";
            }
            Ok(Event { warning: skipped > 0 || needs_restart, ..Event::normal("Rewound", message) })
        }
        Ok(Rewound::Already) => {
            Ok(Event::normal("AlreadyRewound", format!("the group has had rewind {id}, so it is not moved")))
        }
        Ok(Rewound::NothingToMove) => Err(Condition::no(
            "WaitingForGroup",
            "the group has no offsets or members to rewind; name rewind.topics to do it now",
        )),
        Ok(Rewound::NotNow(why)) => Err(Condition::no("WaitingForRewind", why)),
        Err(why) => {
            Err(Condition::no(REWIND_REFUSED, format!("rewind {id}: {why}; edit the spec to try again")))
        }
    }
}

/// Trying again could move the group much later, as when a log reaches a mistyped offset.
pub fn standing_refusal(group: &ConsumerGroup) -> Option<String> {
    group
        .status
        .as_ref()
        .filter(|it| it.observed_generation == group.metadata.generation)?
        .rewind_refusal
        .clone()
}

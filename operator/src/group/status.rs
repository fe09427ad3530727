//! What a ConsumerGroup's status says, without I/O: [`status`].

use tailrace_metadata::Scope;
use tailrace_rpc::admin::{GroupReports, parse_duration, show_seconds};
use tailrace_rpc::diagnosis::Backlog;

use super::plan::{Observed, is_stranger, wanted_configs};
use super::queue::{self, QUEUE_UNUSED};
use super::rewind::{REWIND_REFUSED, standing_refusal};
use crate::conditions::{Condition, Event, READY, find};
use crate::resources::{ConsumerGroup, ConsumerGroupStatus, KafkaResource};
use crate::{configs, ownership};

pub const BACKLOG_TOO_OLD: &str = "BacklogTooOld";

/// `applied` says whether the plan was carried out, and `told` is the brokers' answer about the group.
pub fn status(
    group: &ConsumerGroup,
    observed: &Observed<'_>,
    applied: Result<(), Condition>,
    told: Option<GroupReports>,
) -> ConsumerGroupStatus {
    let (earlier, generation) = (group.status.clone().unwrap_or_default(), group.metadata.generation);
    let asked_rewind = group.spec.rewind.as_ref().filter(|_| applied.is_ok()).map(|asked| asked.id.clone());
    let ready = applied.err().unwrap_or_else(|| Condition::yes("Applied", "the spec is applied"));
    let for_status = |condition: &Condition, name| {
        condition.for_status(name, &earlier.conditions, generation, observed.now)
    };
    let mut status = ConsumerGroupStatus {
        observed_generation: generation,
        conditions: vec![for_status(&ready, READY)],
        rewind_id: asked_rewind.or(earlier.rewind_id.clone()),
        rewind_refusal: (ready.reason == REWIND_REFUSED)
            .then(|| ready.message.clone())
            .or(standing_refusal(group)),
        ..ConsumerGroupStatus::default()
    };
    let image = ownership::image_of(group, &observed.last_poll).ok();
    let is_unproven = observed.exists != Some(false)
        && ownership::cluster_of(group, &observed.cluster)
            .is_ok_and(|cluster| is_stranger(group, cluster, image));
    if ownership::is_turned_away(&ready) || is_unproven {
        return status;
    }
    let live = image.map(|image| image.configs(&Scope::Group(group.kafka_name().into())));
    status.group_id = live.map(|_| group.kafka_name().into()).or(earlier.group_id.clone());
    status.managed_config =
        configs::managed(earlier.managed_config.clone(), wanted_configs(group).unwrap_or_default(), |name| {
            live.is_none_or(|live| live.contains_key(name))
        });
    let mut age_seconds = None;
    match told.as_ref().map(|told| (told.groups.first(), told.is_complete)) {
        Some((Some(report), _)) => {
            let backlog = Backlog::of(report, &report.positions);
            (status.state, status.members) = (Some(report.state.clone()), Some(report.members.into()));
            (status.lag, status.lag_age) = (backlog.lag, backlog.lag_seconds.map(show_seconds));
            status.cause = backlog.cause.map(|cause| cause.to_string());
            let if_any = |count: u64| i64::try_from(count).ok().filter(|count| *count > 0);
            status.missed = if_any(report.missed.iter().map(|it| report.missed_in(&it.topic)).sum());
            status.waiting_dead_letters =
                if_any(report.positions.iter().filter_map(|it| Some(it.queue?.waiting_letters)).sum());
            age_seconds = backlog.lag_seconds;
        }
        Some((None, true)) => (status.state, age_seconds) = (Some("Absent".into()), Some(0.0)),
        _ => {}
    }
    if let Some((text, limit)) =
        group.spec.backlog.as_ref().and_then(|it| Some((&it.max_age, parse_duration(&it.max_age).ok()?)))
    {
        let condition = match age_seconds {
            Some(age) if age > limit.as_secs_f64() => Condition::yes(
                BACKLOG_TOO_OLD,
                format!("the oldest unread record has waited longer than {text}"),
            ),
            Some(_) => {
                Condition::no("WithinMaxAge", format!("no unread record has waited longer than {text}"))
            }
            None => Condition::unknown(
                "BacklogUnknown",
                "the group has yet to commit, or a broker gives no answer",
            ),
        };
        status.conditions.push(for_status(&condition, BACKLOG_TOO_OLD));
    }
    if group.spec.queue.is_some() {
        let known = told.as_ref().filter(|told| told.is_complete || !told.groups.is_empty());
        let fresh = known.map(|told| for_status(&queue::unused(told.groups.first()), QUEUE_UNUSED));
        status.conditions.extend(fresh.or(find(&earlier.conditions, QUEUE_UNUSED).cloned()));
    }
    status
}

pub fn events(earlier: &ConsumerGroupStatus, current: &ConsumerGroupStatus) -> Vec<Event> {
    let trouble = Event::of_change(&earlier.conditions, &current.conditions).filter(|event| event.warning);
    trouble
        .into_iter()
        .chain(
            [BACKLOG_TOO_OLD, QUEUE_UNUSED]
                .into_iter()
                .filter_map(|it| Event::of_alarm(it, &earlier.conditions, &current.conditions)),
        )
        .collect()
}

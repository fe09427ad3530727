//! The answers behind `tailrace groups dead-letters`.

use std::sync::Arc;

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, GroupIdNotFound, InvalidRequest};
use tailrace_coordinator::queue::{Action, Cause, Chosen};
use tailrace_coordinator::{Letter, Place, ShareGroup, Status, TRACES_FORMAT, Topics};
use tailrace_partition::{ApiError, ShareSource, refuse};
use tailrace_rpc::admin::{
    self, DeadLetterReport, DeadLetters, LetterRun, LetterStatus, MAX_LETTERS, QueueLetters, Settle, Settled,
    Written,
};
use tailrace_types::{Offset, PartitionId};
use tokio::time::timeout_at;

use super::dead_letters::{fault, message_of};
use super::{ShareManager, config_of, maintenance};
use crate::services::relay::Relayed;

/// In one answer, which is put together under its shard's lock.
const MAX_LISTED: usize = 5000;
/// Past this, a queue first makes room for the states that it is about to store.
const MANY_LETTER_BYTES: usize = 1 << 20;

/// As the group's coordinator.
pub async fn list(
    shares: &Arc<ShareManager>,
    DeadLetters { group, from, only }: DeadLetters,
) -> Result<DeadLetterReport, ApiError> {
    let (metadata, deadline) = (shares.broker.metadata(), shares.coordinator.deadline());
    let config = config_of(&metadata, &group).1;
    let (topic, fault) = (config.dead_letter_topic.clone(), fault(&metadata, &config));
    let tag = topic.as_ref().and_then(|name| metadata.image.topic_named(name)).map(|it| Place::tag_of(it.id));
    let read = shares.coordinator.read(&group, deadline, |groups, context| {
        let mut report = DeadLetterReport { topic, fault, ..DeadLetterReport::default() };
        match groups.group(&group).map(|it| (it, it.share())) {
            Some((group, Some(share))) => {
                let marks =
                    group.offsets(context).filter(|(name, ..)| report.topic.as_deref() == Some(&***name));
                report.marks = marks.map(|(_, index, position)| (index, position.offset.0)).collect();
                add_queues(&mut report, share, (from, only.as_deref()), tag, context);
            }
            // Its letters outlast it in their topic.
            _ if report.topic.is_some() => {}
            Some(_) => {
                return refuse(
                    InvalidRequest,
                    format!("group {group:?} is not a share group, and so has no dead letters"),
                );
            }
            None => {
                return refuse(
                    GroupIdNotFound,
                    format!("group {group:?} does not exist; `tailrace groups` lists those that do"),
                );
            }
        }
        Ok(report)
    });
    read.await
        .or_else(|error| refuse(CoordinatorNotAvailable, format!("the coordinator is not ready: {error}")))?
}

type Record = (PartitionId, i64);

fn add_queues(
    report: &mut DeadLetterReport,
    group: &ShareGroup,
    (from, only): (Option<Record>, Option<&[Record]>),
    topic_tag: Option<u16>,
    topics: &impl Topics,
) {
    let mut listed = 0;
    for (&partition, queue) in
        group.queues().iter().filter(|(id, _)| from.is_none_or(|(first, _)| **id >= first))
    {
        let (Some(topic), Some(backlog)) = (topics.name(partition.topic), queue.backlog()) else { continue };
        let start = from.filter(|(first, _)| *first == partition).map_or(0, |(_, offset)| offset.max(0));
        let mut runs = Vec::<LetterRun>::new();
        let mut last = None;
        let named =
            only.into_iter().flatten().filter(|(id, _)| *id == partition).filter_map(|(_, offset)| {
                queue.letters_from(Offset(*offset.max(&0))).next().filter(|(found, _)| found.0 == *offset)
            });
        for (offset, letter) in queue.letters_from(Offset(start)).take_while(|_| only.is_none()).chain(named)
        {
            if listed == MAX_LISTED {
                report.next = Some((partition, offset.0));
                break;
            }
            listed += 1;
            let place = letter.place.map(|place| Place { offset: place.offset.next(), ..place });
            match (runs.last_mut(), last.replace((offset.next(), Letter { place, ..letter }))) {
                (Some(run), Some(expected)) if expected == (offset, letter) => run.count += 1,
                _ => runs.push(LetterRun {
                    first: offset.0,
                    count: 1,
                    status: shown(letter.status),
                    cause: message_of(letter.cause).into(),
                    deliveries: letter.deliveries,
                    at_seconds: letter.at_seconds,
                    written: letter.place.filter(|place| Some(place.topic_tag) == topic_tag).map(|place| {
                        Written {
                            partition: place.partition,
                            offset: place.offset.0,
                            has_copy: place.has_copy,
                            deliveries: letter.deliveries,
                        }
                    }),
                }),
            }
        }
        let replayed_from = backlog.progress.trace.replayed_from.map(|offset| offset.0);
        let awaiting_dead_letter = backlog.tally.dead;
        report.queues.push(QueueLetters {
            topic: topic.into(),
            partition,
            replayed_from,
            awaiting_dead_letter,
            runs,
        });
        if report.next.is_some() {
            return;
        }
    }
}

pub fn shown(status: Status) -> LetterStatus {
    match status {
        Status::Waiting => LetterStatus::Waiting,
        Status::Resent => LetterStatus::Resent,
        Status::Discarded => LetterStatus::Discarded,
        Status::Gone => LetterStatus::Gone,
    }
}

/// As the leader of the records' partition.
pub async fn settle(shares: &Arc<ShareManager>, asked: Settle) -> Result<Settled, String> {
    // What the replicas have acted on, for the queue's rules go by that.
    let image = shares.broker.metadata().image.clone();
    image.require_format(TRACES_FORMAT, "resending or discarding dead letters").map_err(|it| it.message)?;
    let offsets: Vec<_> = asked.letters.iter().map(|(offset, _)| Offset(*offset)).collect();
    let places = asked.letters.iter().filter_map(|(_, written)| Some(written.as_ref()?.offset));
    let is_offset = |offset: i64| (0..i64::MAX / 2).contains(&offset);
    if offsets.len() > MAX_LETTERS
        || !offsets.is_sorted_by(|a, b| a < b)
        || !offsets.iter().map(|it| it.0).chain(places).all(is_offset)
    {
        return Err(format!("name at most {MAX_LETTERS} letters at once, by rising offsets"));
    }
    let topic = image.topic_named(&asked.topic).map(|topic| topic.id);
    let Some(topic) = topic.filter(|id| asked.topic_id.is_none_or(|named| named == *id)) else {
        return Ok(Settled::Done(vec![LetterStatus::Gone; offsets.len()], None));
    };
    let id = PartitionId { topic, index: asked.partition };
    Ok(settle_in(shares, id, &asked, &offsets).await.unwrap_or_else(Settled::NotNow))
}

async fn settle_in(
    shares: &Arc<ShareManager>,
    id: PartitionId,
    asked: &Settle,
    offsets: &[Offset],
) -> Result<Settled, String> {
    let deadline = shares.coordinator.deadline();
    let (group, source) = maintenance::open(shares, &asked.group, id, deadline).await?;
    let (are_in_log, mut news) = (find(&source, offsets).await?, group.news());
    if group
        .step(id, &source, |queue| queue.letter_bytes() > MANY_LETTER_BYTES)
        .is_some_and(|(has_many, _)| has_many)
    {
        let copies = maintenance::Copies::look_up(shares, &asked.group).await;
        group.step(id, &source, |queue| copies.expire(queue));
    }
    // A letter can be read in its topic a moment before its queue has noted it.
    let is_unnoted =
        || group.step(id, &source, |queue| offsets.iter().any(|offset| queue.awaits_letter(*offset)));
    while is_unnoted().is_some_and(|(is, _)| is) && timeout_at(deadline, news.changed()).await.is_ok() {}

    let action = match asked.action {
        admin::Action::Resend => Action::Resend,
        admin::Action::ResendAgain => Action::ResendAgain,
        admin::Action::Discard => Action::Discard,
    };
    let at_seconds = (shares.broker.env.now().0 / 1000).try_into().unwrap_or_default();
    let metadata = shares.broker.metadata();
    let letters =
        group.config(&metadata).dead_letter_topic.as_ref().and_then(|name| metadata.image.topic_named(name));
    let topic_tag = letters.map_or(0, |topic| Place::tag_of(topic.id));
    let letter = |Written { partition, offset, has_copy, deliveries }| {
        let place = Some(Place { topic_tag, partition, offset: Offset(offset), has_copy });
        Letter { status: Status::Waiting, cause: Cause::Rejected, deliveries, at_seconds, place }
    };
    let settled = group.step(id, &source, |queue| {
        queue.touch();
        let mut statuses = Vec::new();
        for (&(offset, written), is_in_log) in asked.letters.iter().zip(are_in_log) {
            match queue
                .settle(Chosen { offset: Offset(offset), is_in_log, written: written.map(letter) }, action)
            {
                Ok(status) => statuses.push(status.map_or(LetterStatus::Gone, shown)),
                Err(error) => return Settled::Done(statuses, Some(error.to_string())),
            }
        }
        Settled::Done(statuses, None)
    });
    let (settled, receipt) = settled.ok_or("the queue has just moved")?;
    group.stored(receipt, shares.coordinator.deadline()).await.map_err(|error| error.to_string())?;
    Ok(settled)
}

/// Whether the log has a record for the group at each of the sorted offsets.
async fn find(source: &ShareSource, offsets: &[Offset]) -> Result<Vec<bool>, String> {
    let (mut found, end) = (Vec::new(), source.replica.with_log(|log| log.end()));
    let within = &offsets[..offsets.partition_point(|offset| *offset < end)];
    while found.len() < within.len() {
        let more =
            source.records_at(&within[found.len()..], |_| ()).await.map_err(|error| error.to_string())?;
        found.extend(Some(more).filter(|more| !more.is_empty()).ok_or("their log cannot be read now")?);
    }
    found.resize(offsets.len(), None);
    Ok(found.iter().map(Option::is_some).collect())
}

impl Relayed for DeadLetters {
    const NAME: &str = "dead-letters";
    type Answer = DeadLetterReport;
}

//! Writing dead letters (KIP-1191): the end at the queue's leader, and the end at their topic's.
//!
//! A record stays in its queue until its letter is committed, so a failure may repeat a letter but loses
//! none. The repeated letter has the same state as the first, since that goes by the record.

use std::sync::{Arc, Weak};
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_coordinator::Place;
use tailrace_coordinator::queue::{Cause, Dead, DeadLetterOutcome};
use tailrace_metadata::{Command, Layout, NewTopic, Topic, policy};
use tailrace_partition::{LocalMetadata, Phase, ShareSource};
use tailrace_rpc::dead_letter;
use tailrace_rpc::peer::{WriteDeadLettersRequest, WriteDeadLettersResponse};
use tailrace_settings::share::{ShareConfig, TAKES_DEAD_LETTERS};
use tailrace_types::{Offset, PartitionId, TopicId};
use tokio::time::{Instant, sleep};

use super::content::Content;
use super::{GroupQueues, ShareManager, dead_letter_copies};
use crate::services::producer::Origin;

const MAX_LETTERS: usize = 500;
/// A batch ends with the letter that takes it past this.
const BATCH_BYTES: usize = 256 << 10;
const COMMIT_WAIT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(6);
const RETRY: Duration = Duration::from_millis(500);

pub(super) fn message_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Rejected => dead_letter::REJECTED,
        Cause::Exhausted => dead_letter::EXHAUSTED,
        Cause::Expired => dead_letter::EXPIRED,
    }
}

/// Goes on until the queue has no more dead records, or is no longer this one.
pub(super) async fn write_all(
    shares: Arc<ShareManager>,
    group: Arc<GroupQueues>,
    id: PartitionId,
    owner: u64,
) {
    while *shares.broker.replicas.phase.borrow() < Phase::Closing {
        let (source, dead) = {
            let mut state = group.state.lock();
            let Some(slot) = state.slots.get_mut(&id).filter(|slot| slot.owner == owner) else { return };
            let dead: Vec<_> = slot.queue().iter().flat_map(|queue| queue.dead()).take(MAX_LETTERS).collect();
            if dead.is_empty() {
                slot.is_writing_letters = false;
                return;
            }
            (slot.source.clone(), dead)
        };
        let config = group.config(&shares.broker.metadata());
        let written = match &config.dead_letter_topic {
            Some(topic) => {
                write(&shares, &group, (id, &source), &dead, topic, config.copies_dead_letters).await
            }
            None => Ok(vec![DeadLetterOutcome::Unwritten; dead.len()]),
        };
        match written {
            Ok(outcomes) => {
                group.step(id, &source, |queue| {
                    dead.iter().zip(outcomes).for_each(|(it, outcome)| queue.dead_letter(it.offset, outcome))
                });
            }
            Err(why) => {
                shares.warning.log("records wait for their dead letters", &group.id, &why);
                sleep(RETRY).await;
            }
        }
    }
}

/// Commits letters for the first few, and says where each of those is.
async fn write(
    shares: &Arc<ShareManager>,
    group: &GroupQueues,
    (id, source): (PartitionId, &ShareSource),
    dead: &[Dead],
    topic: &str,
    has_copies: bool,
) -> Result<Vec<DeadLetterOutcome>, String> {
    let (target, metadata) = (target(shares, topic).await?, shares.broker.metadata());
    let origin = &metadata.image.topic(id.topic).ok_or("their topic is gone")?.name;
    let offsets: Vec<_> = dead.iter().map(|it| it.offset).collect();
    let records = match has_copies {
        true => source.records_at(&offsets, Content::for_letter).await.map_err(|error| error.to_string())?,
        false => offsets.iter().map(|_| Some(Content::default())).collect(),
    };
    let (mut letters, mut are_copies, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (&Dead { offset, deliveries, cause, copy }, record) in dead.iter().zip(records) {
        let earlier = match copy.filter(|_| record.is_none()) {
            Some(place) => dead_letter_copies::read(shares, group, (id, offset), place).await?,
            None => None,
        };
        let mut content = record.or(earlier).unwrap_or_default();
        are_copies.push(!content.is_empty());
        content.sign([
            (dead_letter::TOPIC, origin.to_string()),
            (dead_letter::PARTITION, id.index.to_string()),
            (dead_letter::OFFSET, offset.to_string()),
            (dead_letter::GROUP, group.id.to_string()),
            (dead_letter::DELIVERIES, deliveries.to_string()),
            (dead_letter::MESSAGE, message_of(cause).into()),
            (dead_letter::TOPIC_ID, id.topic.to_string()),
        ]);
        bytes += content.bytes;
        letters.push(content);
        if bytes >= BATCH_BYTES {
            break;
        }
    }
    if letters.is_empty() {
        return Err("their log cannot be read now".into());
    }
    let batch = Content::batch(&letters, shares.broker.env.now()).to_vec().into();

    let partition = PartitionId { topic: target.id, index: id.index % target.partitions.len() as i32 };
    let leader = metadata.image.partition(partition).and_then(|it| metadata.image.brokers.get(&it.leader?));
    let leader = leader.ok_or_else(|| format!("{topic}-{} has no leader", partition.index))?;
    let request = WriteDeadLettersRequest { partition: Some(partition.into()), batch };
    let WriteDeadLettersResponse { why_not, offset } = if leader.id == shares.broker.id {
        answer(shares, request).await
    } else {
        let peer = shares.broker.env.peer(&leader.peer_address);
        let call = peer.call(request, CALL_TIMEOUT, |mut stub, request| async move {
            stub.write_dead_letters(request).await
        });
        call.await.map_err(|error| error.to_string())?
    };
    if !why_not.is_empty() {
        return Err(format!("{topic}: {why_not}"));
    }
    let place = |step, has_copy| {
        Some(Place {
            topic_tag: Place::tag_of(target.id),
            partition: partition.index,
            offset: Offset(offset?) + step,
            has_copy,
        })
    };
    Ok((0..)
        .zip(are_copies)
        .map(|(step, has_copy)| DeadLetterOutcome::Written(place(step, has_copy)))
        .collect())
}

/// Why the group's letters cannot be written, as far as the metadata tells.
pub fn fault(metadata: &LocalMetadata, config: &ShareConfig) -> Option<String> {
    let name = config.dead_letter_topic.as_ref()?;
    let check = || {
        metadata.settings.check_dead_letter_topic(name)?;
        let Some(topic) = metadata.image.topic_named(name) else {
            return if metadata.settings.creates_dead_letter_topics() { Ok(()) } else { Err(missing(name)) };
        };
        policy::check_takes_dead_letters(topic, &metadata.settings)?;
        match topic.partitions().find(|(_, state)| state.leader.is_none() || !state.has_min_isr()) {
            Some((id, _)) => Err(format!("{name}-{} has no leader, or too few replicas in sync", id.index)),
            None => Ok(()),
        }
    };
    check().err()
}

fn missing(name: &str) -> String {
    format!("topic {name} does not exist")
}

/// The topic, which is created if the cluster does that.
async fn target(shares: &ShareManager, name: &str) -> Result<Arc<Topic>, String> {
    let metadata = shares.broker.metadata();
    metadata.settings.check_dead_letter_topic(name)?;
    if metadata.image.topic_named(name).is_none() && metadata.settings.creates_dead_letter_topics() {
        let topic = NewTopic {
            id: TopicId::from_random(shares.broker.env.host.system.random()),
            name: name.into(),
            layout: Layout::Spread { partitions: None, replicas: None },
            configs: [(TAKES_DEAD_LETTERS.into(), "true".into())].into(),
        };
        shares
            .broker
            .submit_one(Command::auto_create(topic, &metadata.image), Instant::now() + COMMIT_WAIT)
            .await
            .map_err(|refused| refused.message)?;
    }
    let metadata = shares.broker.metadata();
    let topic = metadata.image.topic_named(name).ok_or_else(|| missing(name))?;
    policy::check_takes_dead_letters(topic, &metadata.settings).map(|()| topic.clone())
}

/// As the leader of the letters' partition.
pub async fn answer(shares: &ShareManager, request: WriteDeadLettersRequest) -> WriteDeadLettersResponse {
    let write = async {
        let id = request.partition.and_then(|it| it.id()).ok_or("no partition is named")?;
        let producer = shares.producer.get().and_then(Weak::upgrade).ok_or("the broker is stopping")?;
        let written = producer.write(Origin::DeadLetters, id, request.batch, COMMIT_WAIT).await;
        written.map_err(|refused| match refused.error {
            ResponseError::RequestTimedOut => "its followers are slow".into(),
            error => format!("{error} {}", refused.message).trim_end().to_owned(),
        })
    };
    let outcome: Result<Offset, String> = write.await;
    WriteDeadLettersResponse {
        offset: outcome.as_ref().ok().map(|offset| offset.0),
        why_not: outcome.err().unwrap_or_default(),
    }
}

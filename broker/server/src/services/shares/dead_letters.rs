//! Writing dead letters (KIP-1191): the end at the queue's leader, and the end at their topic's.
//!
//! A record stays in its queue until its letter is committed, so a failure may repeat a letter but loses
//! none. The repeated letter has the same state as the first, since that goes by the record.

use std::sync::Arc;
use std::time::Duration;

use tailrace_coordinator::Place;
use tailrace_coordinator::queue::{Burial, Cause, Dead};
use tailrace_log::batch;
use tailrace_metadata::{Command, Layout, NewTopic, Topic};
use tailrace_rpc::letter;
use tailrace_rpc::peer::{WriteDeadLettersRequest, WriteDeadLettersResponse};
use tailrace_settings::share::{ShareConfig, TAKES_DEAD_LETTERS};
use tailrace_types::{Offset, PartitionId, TopicId};
use tailrace_wire::TopicRef;
use tokio::time::{Instant, sleep, timeout};

use super::content::Content;
use super::{Group, copies};
use crate::broker::{Broker, Phase};
use crate::recompression::Recompression;
use crate::replica::{Source, Terms, View};

const MAX_LETTERS: usize = 500;
/// A batch ends with the letter that takes it past this.
const BATCH_BYTES: usize = 256 << 10;
const COMMIT_WAIT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(6);
const RETRY: Duration = Duration::from_millis(500);

pub(super) fn message_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Rejected => letter::REJECTED,
        Cause::Exhausted => letter::EXHAUSTED,
        Cause::Expired => letter::EXPIRED,
    }
}

/// Goes on until the queue has no more dead records, or is no longer this one.
pub(super) async fn bury(broker: Arc<Broker>, group: Arc<Group>, id: PartitionId, owner: u64) {
    while *broker.phase.borrow() < Phase::Closing {
        let (source, dead) = {
            let mut state = group.state.lock();
            let Some(slot) = state.slots.get_mut(&id).filter(|slot| slot.owner == owner) else { return };
            let dead: Vec<_> = slot.queue().iter().flat_map(|queue| queue.dead()).take(MAX_LETTERS).collect();
            if dead.is_empty() {
                slot.is_burying = false;
                return;
            }
            (slot.source.clone(), dead)
        };
        let config = group.config(&broker.view());
        let written = match &config.dead_letter_topic {
            Some(topic) => {
                write(&broker, &group, (id, &source), &dead, topic, config.copies_dead_letters).await
            }
            None => Ok(vec![Burial::Unwritten; dead.len()]),
        };
        match written {
            Ok(burials) => {
                group.step(id, &source, |queue| {
                    dead.iter().zip(burials).for_each(|(it, burial)| queue.bury(it.offset, burial))
                });
            }
            Err(why) => {
                broker.coordinator.warn_now_and_then("records wait for their dead letters", &group.id, &why);
                sleep(RETRY).await;
            }
        }
    }
}

/// Commits letters for the first few, and says where each of those is.
async fn write(
    broker: &Arc<Broker>,
    group: &Group,
    (id, source): (PartitionId, &Source),
    dead: &[Dead],
    topic: &str,
    has_copies: bool,
) -> Result<Vec<Burial>, String> {
    let (target, view) = (target(broker, topic).await?, broker.view());
    let origin = &view.image.topic(id.topic).ok_or("their topic is gone")?.name;
    let offsets: Vec<_> = dead.iter().map(|it| it.offset).collect();
    let records = match has_copies {
        true => source.records_at(&offsets, Content::for_letter).await.map_err(|error| error.to_string())?,
        false => offsets.iter().map(|_| Some(Content::default())).collect(),
    };
    let (mut letters, mut are_copies, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (&Dead { offset, deliveries, cause, copy }, record) in dead.iter().zip(records) {
        let earlier = match copy.filter(|_| record.is_none()) {
            Some(place) => copies::read(broker, group, (id, offset), place).await?,
            None => None,
        };
        let mut content = record.or(earlier).unwrap_or_default();
        are_copies.push(!content.is_empty());
        content.sign([
            (letter::TOPIC, origin.to_string()),
            (letter::PARTITION, id.index.to_string()),
            (letter::OFFSET, offset.to_string()),
            (letter::GROUP, group.id.to_string()),
            (letter::DELIVERIES, deliveries.to_string()),
            (letter::MESSAGE, message_of(cause).into()),
            (letter::TOPIC_ID, id.topic.to_string()),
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
    let batch = Content::batch(&letters, broker.node.now()).to_vec().into();

    let partition = PartitionId { topic: target.id, index: id.index % target.partitions.len() as i32 };
    let leader = view.image.partition(partition).and_then(|it| view.image.brokers.get(&it.leader?));
    let leader = leader.ok_or_else(|| format!("{topic}-{} has no leader", partition.index))?;
    let request = WriteDeadLettersRequest { partition: Some(partition.into()), batch };
    let WriteDeadLettersResponse { why_not, offset } = if leader.id == broker.id {
        answer(broker, request).await
    } else {
        let peer = broker.node.peer(&leader.peer_address);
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
    Ok((0..).zip(are_copies).map(|(step, has_copy)| Burial::Written(place(step, has_copy))).collect())
}

/// Why the group's letters cannot be written, as far as the metadata tells.
pub fn fault(view: &View, config: &ShareConfig) -> Option<String> {
    let name = config.dead_letter_topic.as_ref()?;
    let check = || {
        view.settings.check_dead_letter_topic(name)?;
        let Some(topic) = view.image.topic_named(name) else {
            return if view.settings.creates_dead_letter_topics() { Ok(()) } else { Err(missing(name)) };
        };
        check_target(view, topic)?;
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
async fn target(broker: &Broker, name: &str) -> Result<Arc<Topic>, String> {
    let view = broker.view();
    view.settings.check_dead_letter_topic(name)?;
    if view.image.topic_named(name).is_none() && view.settings.creates_dead_letter_topics() {
        let topic = NewTopic {
            id: TopicId::from_random(broker.node.host.system.random()),
            name: name.into(),
            layout: Layout::Spread { partitions: None, replicas: None },
            configs: [(TAKES_DEAD_LETTERS.into(), "true".into())].into(),
        };
        broker
            .submit_one(Command::auto_create(topic, &view.image), Instant::now() + COMMIT_WAIT)
            .await
            .map_err(|refused| refused.message)?;
    }
    let view = broker.view();
    let topic = view.image.topic_named(name).ok_or_else(|| missing(name))?;
    check_target(&view, topic).map(|()| topic.clone())
}

fn check_target(view: &View, topic: &Topic) -> Result<(), String> {
    if !topic.kind().stores_records()
        || topic.configs.get(TAKES_DEAD_LETTERS).is_none_or(|value| value != "true")
    {
        Err(format!("topic {} does not have {TAKES_DEAD_LETTERS}=true", topic.name))
    } else if view.settings.topic(&topic.configs).compact {
        Err(format!("topic {} is compacted, and so would drop letters", topic.name))
    } else {
        Ok(())
    }
}

pub async fn answer(broker: &Arc<Broker>, request: WriteDeadLettersRequest) -> WriteDeadLettersResponse {
    let commit = async {
        let (view, now) = (broker.view(), broker.node.now());
        let id = request.partition.and_then(|it| it.id()).ok_or("no partition is named")?;
        let led = view.led(&TopicRef::Id(id.topic), id.index).map_err(|error| error.to_string())?;
        check_target(&view, led.topic)?;
        // The record was within its own topic's limits, and must not be stuck on this one's.
        let rules = batch::Rules {
            max_batch_bytes: usize::MAX,
            max_decompressed_bytes: usize::MAX,
            require_keys: false,
            zstd_allowed: false,
            now,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: i64::MAX,
            log_append_time: led.settings.log_append_time,
        };
        let checked = batch::check_one_of_many(request.batch, &rules, &Default::default());
        let (mut batch, packing) = checked.map_err(|error| error.to_string())?;
        if let Some(to) = Recompression::target(packing, led.settings) {
            let recompression = Recompression { batch, packing, to, max_batch_bytes: usize::MAX };
            batch = recompression.run(&broker.node).await.map_err(|error| error.to_string())?;
        }
        let written = led
            .replica
            .append(&batch, Terms::default(), now)
            .map_err(|it| format!("{} {}", it.error, it.message))?;
        if let Some(commit) = written.commit {
            let committed = timeout(COMMIT_WAIT, commit).await.map_err(|_| "its followers are slow")?;
            committed.map_err(|error| error.to_string())?;
        }
        Ok(written.base.0)
    };
    let outcome: Result<_, String> = commit.await;
    WriteDeadLettersResponse { offset: outcome.clone().ok(), why_not: outcome.err().unwrap_or_default() }
}

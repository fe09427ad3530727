//! Both ends of the call that reads a record back from its dead letter, once its own log has lost it.

use std::time::Duration;

use tailrace_coordinator::Place;
use tailrace_log::batch::{Item, for_each_item};
use tailrace_partition::ShareSource;
use tailrace_rpc::dead_letter;
use tailrace_rpc::peer::{ReadDeadLetterRequest, ReadDeadLetterResponse};
use tailrace_types::{Offset, PartitionId};

use super::content::Content;
use super::{GroupQueues, ShareManager};

/// A consumer's fetch waits for it.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// The record at `offset` of the group's queue. `None` if its letter is gone, or holds no copy.
pub(super) async fn read(
    shares: &ShareManager,
    group: &GroupQueues,
    (id, offset): (PartitionId, Offset),
    place: Place,
) -> Result<Option<Content>, String> {
    let metadata = shares.broker.metadata();
    let topic =
        group.config(&metadata).dead_letter_topic.as_ref().and_then(|name| metadata.image.topic_named(name));
    let Some((topic, state)) = topic.and_then(|it| Some((it, it.partition(place.partition)?))) else {
        return Ok(None);
    };
    let leader = state.leader.and_then(|id| metadata.image.brokers.get(&id));
    let leader = leader.ok_or_else(|| format!("{}-{} has no leader", topic.name, place.partition))?;
    let request = ReadDeadLetterRequest {
        partition: Some(PartitionId { topic: topic.id, index: place.partition }.into()),
        offset: place.offset.0,
        group_id: group.id.to_string(),
        origin: Some(id.into()),
        origin_offset: offset.0,
    };
    let ReadDeadLetterResponse { why_not, batch } =
        if leader.id == shares.broker.id {
            answer(shares, request).await
        } else {
            let peer = shares.broker.env.peer(&leader.peer_address);
            peer.call(request, CALL_TIMEOUT, |mut stub, request| async move {
                stub.read_dead_letter(request).await
            })
            .await
            .map_err(|error| error.to_string())?
        };
    if !why_not.is_empty() {
        return Err(why_not);
    }
    let mut found = None;
    let visit = |item: Item<'_>| {
        if let Item::Record(record, _) = item {
            found = Some(Content::of(&record));
        }
    };
    for_each_item(&batch, visit).map_err(|error| error.to_string())?;
    Ok(found)
}

pub async fn answer(shares: &ShareManager, request: ReadDeadLetterRequest) -> ReadDeadLetterResponse {
    let read = async {
        let named = [&request.partition, &request.origin].map(|it| it.as_ref().and_then(|it| it.id()));
        let [Some(id), Some(origin)] = named else { return Err("no partition is named".to_owned()) };
        let source = ShareSource::of(&shares.broker.metadata(), id).map_err(|error| error.to_string())?;
        if Offset(request.offset) >= source.replica.with_log(|log| log.end()) {
            return Ok(None);
        }
        let found = source.records_at(&[Offset(request.offset)], Content::of).await;
        let found = found.map_err(|error| error.to_string())?.pop().ok_or("the letter cannot be read now")?;
        // The topic may have been made anew, or the place named by a client.
        let about = [
            (dead_letter::GROUP, request.group_id),
            (dead_letter::TOPIC_ID, origin.topic.to_string()),
            (dead_letter::PARTITION, origin.index.to_string()),
            (dead_letter::OFFSET, request.origin_offset.to_string()),
        ];
        let found =
            found.filter(|it| about.iter().all(|(name, value)| it.header(name) == Some(value.as_bytes())));
        Ok(found.map(Content::unsigned).filter(|it| !it.is_empty()))
    };
    match read.await {
        Ok(found) => {
            let batch = found.map(|it| Content::batch(std::slice::from_ref(&it), it.timestamp).to_vec());
            ReadDeadLetterResponse { why_not: String::new(), batch: batch.unwrap_or_default().into() }
        }
        Err(why_not) => ReadDeadLetterResponse { why_not, ..Default::default() },
    }
}

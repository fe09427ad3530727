//! What a schedule topic asks of a batch, beyond what every topic does.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{InvalidRecord, MessageTooLarge};
use tailrace_log::batch::{CheckedBatch, Packing};
use tailrace_partition::{ApiError, LocalMetadata};
use tailrace_timers::{MAX_BATCH_BYTES, Refusal, TargetRules};
use tailrace_types::Timestamp;

/// With the index of the first record at fault. A target that is missing is taken to have the default settings.
pub fn check(
    batch: &CheckedBatch,
    packing: Packing,
    target: &str,
    metadata: &LocalMetadata,
    now: Timestamp,
) -> Result<(), (ApiError, Option<i32>)> {
    if batch.size().max(packing.plain_bytes) > MAX_BATCH_BYTES {
        let message =
            format!("a schedule topic takes batches of at most {MAX_BATCH_BYTES} bytes, uncompressed");
        return Err((ApiError { error: MessageTooLarge, message }, None));
    }
    let rules = match metadata.image.topic_named(target).and_then(|topic| metadata.settings_of(topic.id)) {
        Some(settings) => TargetRules::of(settings),
        None => TargetRules::of(&metadata.settings.topic(&BTreeMap::new())),
    };
    let Some((index, refusal)) = tailrace_timers::check(batch, rules, now) else { return Ok(()) };
    let error = if matches!(refusal, Refusal::TooLarge { .. }) { MessageTooLarge } else { InvalidRecord };
    Err((
        ApiError { error, message: format!("record {index} cannot be scheduled for {target}: {refusal}") },
        Some(index),
    ))
}

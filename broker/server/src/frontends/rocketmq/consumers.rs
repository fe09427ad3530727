//! ReceiveMessage, the calls that settle a message, and those that keep a consumer in its group.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tailrace_rocketmq::proto::receive_message_response::Content;
use tailrace_rocketmq::proto::*;
use tailrace_rocketmq::{ReceiptHandle, Refusal, Selector, made_up_id, to_message};
use tailrace_rpc::peer::ReceivedRecord;
use tokio::time::Instant;

use super::call::Call;
use super::service::Replies;
use crate::ops::Receive;
use crate::services::rocketmq::Received;

/// For a consumer that does not say.
const USUAL_POLL: std::time::Duration = std::time::Duration::from_secs(20);

/// A producer has none.
fn group_of(call: &Call, GroupRequest { group }: &GroupRequest) -> Result<Option<String>, Refusal> {
    group.as_ref().filter(|it| !it.name.is_empty()).map(|it| call.group(Some(it))).transpose()
}

pub fn heartbeat(call: &Call, request: GroupRequest) -> Result<(), Refusal> {
    group_of(call, &request)?.map_or(Ok(()), |group| call.ops().hear_consumer(call.client(), &group))
}

pub async fn leave(call: &Call, request: GroupRequest) -> Result<(), Refusal> {
    if let Some(group) = group_of(call, &request)? {
        call.ops().leave_group_of_messages(call.client(), &group).await;
    }
    Ok(())
}

/// A status, the messages, and the time.
pub async fn receive(call: Arc<Call>, request: ReceiveMessageRequest) -> Replies<ReceiveMessageResponse> {
    let reply = |content| Ok(ReceiveMessageResponse { content: Some(content) });
    let polled = poll(&call, request).await;
    let status = call.status(&polled).unwrap_or_default();
    let (group, topic, received) = match polled {
        Ok((group, topic, Some(received))) => (group, topic, received),
        Ok(_) => {
            return stream::iter([reply(Content::Status(
                Code::MessageNotFound.refusal("no new message").into(),
            ))])
            .boxed();
        }
        Err(_) => return stream::iter([reply(Content::Status(status))]).boxed(),
    };
    let (invisible, records) =
        (received.invisible, Vec::from_iter(received.records.iter().cloned().zip(received.handles())));
    let messages = records
        .into_iter()
        .filter_map(move |(record, handle)| message(&group, &topic, record, handle, invisible));
    let last = std::iter::once_with(move || {
        call.held.lock().reply = received.sent();
        Content::DeliveryTimestamp(call.connection.env().now().into())
    });
    stream::iter(
        [Content::Status(status)].into_iter().chain(messages.map(Content::Message)).chain(last).map(reply),
    )
    .boxed()
}

/// With the group's name, and the topic as the client calls it.
async fn poll(
    call: &Call,
    request: ReceiveMessageRequest,
) -> Result<(String, Resource, Option<Received>), Refusal> {
    let ReceiveMessageRequest { group, message_queue, filter_expression, batch_size, .. } = request;
    let (group, resource) = (call.group(group.as_ref())?, message_queue.and_then(|queue| queue.topic));
    let wait = request.long_polling_timeout.map_or(Some(USUAL_POLL), Duration::to_std);
    let wait = wait.ok_or_else(|| Code::IllegalPollingTime.refusal("the time to wait is negative"))?;
    let invisible = request.invisible_duration.and_then(Duration::to_std).unwrap_or_default();
    let topic = &call.topic(resource.as_ref())?;
    let receive = Receive {
        group: &group,
        topic,
        subscribed_at: &|topic| call.subscribed_at(topic),
        filter: Selector::of(filter_expression.as_ref())?.canonical().into(),
        messages: batch_size.try_into().unwrap_or(0),
        invisible: Some(invisible).filter(|_| !request.auto_renew),
        attempt: request.attempt_id.filter(|id| id.len() <= 255),
        until: Instant::now().checked_add(wait).map_or(call.expires, |until| until.min(call.expires)),
    };
    drop(filter_expression);
    call.keep_only(receive.filter.len())?;
    let received = call.ops().receive_messages(call.client(), receive).await?;
    call.check_login()?;
    Ok((group, resource.unwrap_or_default(), received))
}

fn message(
    group: &str,
    topic: &Resource,
    record: ReceivedRecord,
    handle: ReceiptHandle,
    invisible: std::time::Duration,
) -> Option<Message> {
    let (time, id) =
        (tailrace_types::Timestamp(record.timestamp_ms), || made_up_id(handle.partition, handle.offset));
    let mut message = to_message(topic.clone(), &record.content, time, id)?;
    let system = message.system_properties.as_mut()?;
    (system.queue_id, system.queue_offset) = (record.partition, Some(record.offset));
    system.receipt_handle = Some(handle.encode(group));
    system.delivery_attempt = Some(record.delivery as i32);
    system.invisible_duration = Some(invisible.into());
    Some(message)
}

fn names_of(
    call: &Call,
    group: &Option<Resource>,
    topic: &Option<Resource>,
) -> Result<(String, String), Refusal> {
    Ok((call.group(group.as_ref())?, call.topic(topic.as_ref())?))
}

pub async fn acknowledge(call: &Call, request: AckMessageRequest) -> Result<AckMessageResponse, Refusal> {
    let (group, topic) = names_of(call, &request.group, &request.topic)?;
    let handles = Vec::from_iter(request.entries.iter().map(|entry| entry.receipt_handle.as_str()));
    let outcomes =
        call.ops().acknowledge_messages(call.client(), (&group, &topic), &handles, call.deadline).await?;
    let entry = |(AckMessageEntry { message_id, receipt_handle }, outcome)| AckMessageResultEntry {
        message_id,
        receipt_handle,
        status: call.status(&outcome),
    };
    let entries = Vec::from_iter(request.entries.into_iter().zip(outcomes).map(entry));
    Ok(AckMessageResponse { status: Some(Status::of_all(entries.iter().flat_map(|it| &it.status))), entries })
}

pub async fn change_invisibility(
    call: &Call,
    request: &ChangeInvisibleDurationRequest,
) -> Result<String, Refusal> {
    let (group, topic) = names_of(call, &request.group, &request.topic)?;
    let by = request.invisible_duration.unwrap_or_default().to_std();
    let by = by.ok_or_else(|| Code::IllegalInvisibleTime.refusal("the time is negative"))?;
    call.ops()
        .change_invisibility(call.client(), (&group, &topic), &request.receipt_handle, by, call.deadline)
        .await
}

pub async fn give_up(call: &Call, request: ForwardMessageToDeadLetterQueueRequest) -> Result<(), Refusal> {
    let (group, topic) = names_of(call, &request.group, &request.topic)?;
    let deliveries = request.delivery_attempt.clamp(0, u8::MAX.into()) as u8;
    call.ops()
        .give_message_up(call.client(), (&group, &topic), &request.receipt_handle, deliveries, call.deadline)
        .await
}

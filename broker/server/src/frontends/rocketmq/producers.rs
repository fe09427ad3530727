//! SendMessage, EndTransaction and RecallMessage.

use tailrace_rocketmq::proto::*;
use tailrace_rocketmq::{
    Kind, MAX_BODY_BYTES, MAX_ID_BYTES, MAX_SEND_BYTES, Outgoing, Refusal, recall_handle, recalled_id,
};

use super::call::Call;

pub async fn send(
    call: &Call,
    SendMessageRequest { messages }: SendMessageRequest,
) -> Result<SendMessageResponse, Refusal> {
    let Some(first) = messages.first() else {
        return Code::MessageCorrupted.because("the request has no message");
    };
    if messages.iter().any(|message| message.topic != first.topic) {
        return Code::MessageCorrupted.because("the messages of a batch must have one topic");
    }
    let (topic, env) = (call.topic(first.topic.as_ref())?, call.connection.env());
    let (now, mut room) = (env.now(), MAX_BODY_BYTES);
    let is_compressed =
        |it: &Message| it.system_properties.as_ref().is_some_and(|it| it.body_encoding() == Encoding::Gzip);
    let has_to_unpack = messages.iter().any(is_compressed);
    let convert = move || {
        messages.into_iter().map(|it| Outgoing::of(it, now, &mut room)).collect::<Result<Vec<_>, _>>()
    };
    let messages = if has_to_unpack {
        call.reserve(MAX_SEND_BYTES + 2 * MAX_BODY_BYTES).await?;
        env.host.blocking(convert).await?
    } else {
        convert()?
    };
    let outcomes = call.ops().send_messages(call.client(), &topic, &messages, call.deadline).await?;
    let entry = |(Outgoing { id, kind, .. }, outcome): (Outgoing, Result<_, _>)| SendResultEntry {
        status: call.status(&outcome),
        transaction_id: if matches!(kind, Kind::Half { .. }) { id.clone() } else { String::new() },
        recall_handle: if matches!(kind, Kind::Delayed(_)) { recall_handle(&id) } else { String::new() },
        offset: outcome.ok().flatten().map_or(0, |offset: tailrace_types::Offset| offset.0),
        message_id: id,
    };
    let entries = Vec::from_iter(messages.into_iter().zip(outcomes).map(entry));
    Ok(SendMessageResponse {
        status: Some(Status::of_all(entries.iter().flat_map(|it| &it.status))),
        entries,
    })
}

pub async fn end_transaction(call: &Call, request: EndTransactionRequest) -> Result<(), Refusal> {
    let topic = call.topic(request.topic.as_ref())?;
    if !(1..=MAX_ID_BYTES).contains(&request.transaction_id.len()) {
        return Code::InvalidTransactionId
            .because(format!("a transaction's id has 1 to {MAX_ID_BYTES} bytes"));
    }
    let commit = match request.resolution() {
        TransactionResolution::Commit => true,
        TransactionResolution::Rollback => false,
        // The producer does not know yet.
        TransactionResolution::Unspecified => return Ok(()),
    };
    call.ops()
        .decide_half_message(call.client(), &topic, &request.transaction_id, commit, call.deadline)
        .await
}

/// Returns the message's id.
pub async fn recall(call: &Call, request: RecallMessageRequest) -> Result<String, Refusal> {
    let (topic, id) = (call.topic(request.topic.as_ref())?, recalled_id(&request.recall_handle)?);
    call.ops().recall_message(call.client(), &topic, id, call.deadline).await.map(|()| id.into())
}

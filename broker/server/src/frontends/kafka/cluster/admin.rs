//! Our own API, for the `tailrace` command: a document with a question, and one with its answer.

use bytes::Bytes;
use tailrace_wire::WireError;

use crate::api::{Call, Pending, Reply, Sent};
use crate::survey;

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    if call.version != 0 {
        return Err(WireError::UnsupportedVersion(call.version));
    }
    Ok(Pending::in_turn(async move {
        let (answer, id) =
            (survey::consult(call.broker(), call.access(), &body, false).await, call.correlation_id);
        Box::new(move |out: &mut tailrace_wire::Outbox| {
            out.push_encoded(id, &answer).map(|()| Sent::default())
        }) as Reply
    }))
}

//! Our own API, for the `tailrace` command: a document with a question, and one with its answer.

use bytes::Bytes;
use tailrace_wire::WireError;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::pending::{Pending, Reply, Sent};

pub fn start(ctx: RequestContext, body: Bytes) -> Result<Pending, WireError> {
    if ctx.version != 0 {
        return Err(WireError::UnsupportedVersion(ctx.version));
    }
    Ok(Pending::in_turn(async move {
        let (answer, id) = (
            crate::frontends::admin::answer(&ctx.env().host, ctx.ops(), ctx.principal(), &body, false).await,
            ctx.correlation_id,
        );
        Box::new(move |out: &mut tailrace_wire::SendBuffer| {
            out.push_encoded(id, &answer).map(|()| Sent::default())
        }) as Reply
    }))
}

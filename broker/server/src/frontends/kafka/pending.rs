//! What an API gives back to its connection: [`Pending`], and in time its [`Reply`].

use std::io;
use std::time::Duration;

use kafka_protocol::protocol::{Encodable, HeaderVersion};
use tailrace_host::BoxFuture;
use tailrace_wire::SendBuffer;

use super::first_error::FirstError;

/// Writes a reply. An error closes the connection.
pub type Reply = Box<dyn FnOnce(&mut SendBuffer) -> io::Result<Sent> + Send>;

#[derive(Default)]
pub struct Sent {
    /// The first error code in the reply, or 0.
    pub error: i16,
    /// How long the connection must then start nothing.
    pub pause: Duration,
}

/// A request that has been started. Its future is polled only once it is the connection's oldest.
pub struct Pending {
    pub reply: BoxFuture<'static, Reply>,
    /// How many partitions its reply covers, if later requests may start before it ends.
    pub pipelined: Option<usize>,
    /// A pause will follow it, so the connection must take no more memory from now on.
    pub is_slowed: bool,
    /// It has yet to write, and its client need not wait for that before it hangs up.
    pub outlasts_client: bool,
}

impl Pending {
    pub(super) fn in_turn(reply: impl Future<Output = Reply> + Send + 'static) -> Pending {
        Pending { reply: Box::pin(reply), pipelined: None, is_slowed: false, outlasts_client: false }
    }

    pub(super) fn pipelined(
        partitions: usize,
        reply: impl Future<Output = Reply> + Send + 'static,
    ) -> Pending {
        Pending {
            reply: Box::pin(reply),
            pipelined: Some(partitions),
            is_slowed: false,
            outlasts_client: false,
        }
    }
}

pub(super) fn reply(
    correlation_id: i32,
    version: i16,
    response: impl Encodable + HeaderVersion + FirstError + Send + 'static,
) -> Reply {
    Box::new(move |out| {
        out.push_reply(correlation_id, version, &response).map_err(io::Error::other)?;
        Ok(Sent { error: response.first_error().unwrap_or(0), pause: Duration::ZERO })
    })
}

//! SaslAuthenticate (key 36). A session has no lifetime, since it ends when its credential changes.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use tailrace_wire::SendBuffer;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::pending::{Pending, Reply, Sent};
use crate::frontends::kafka::session::Session;
use crate::services::auth::AuthError;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

/// A listener that admits anyone takes large frames, and a login would keep copies of one.
const MAX_TOKEN_BYTES: usize = 4 << 10;

pub async fn handle(ctx: RequestContext, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default();
    match answer(&ctx.session, &request.auth_bytes).await {
        Ok(token) => response.with_auth_bytes(token.into()),
        Err(AuthError { error, message }) => {
            response.with_error_code(error.code()).with_error_message(Some(message.into()))
        }
    }
}

/// A token with a length and no header. Only a closed connection can tell of a failure.
pub fn start_bare(session: Arc<Session>, token: Bytes) -> Pending {
    Pending::in_turn(async move {
        let answer = answer(&session, &token).await;
        Box::new(move |out: &mut SendBuffer| {
            let token = answer.map_err(|error| io::Error::other(error.message))?;
            out.buffer().extend((token.len() as u32).to_be_bytes().into_iter().chain(token));
            Ok(Sent::default())
        }) as Reply
    })
}

async fn answer(session: &Session, token: &[u8]) -> Result<Vec<u8>, AuthError> {
    session.login.answer(if token.len() > MAX_TOKEN_BYTES { &[] } else { token }).await
}

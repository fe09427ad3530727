//! SaslHandshake (key 17). After version 0 the tokens come bare, and after 1 in SaslAuthenticate.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::IllegalSaslState;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(ctx: RequestContext, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    let login = &ctx.session.login;
    let error = login.choose(&request.mechanism, ctx.version == 0).await.err().map(|it| it.error);
    let offered = login.config.mechanisms.iter().filter(|_| error != Some(IllegalSaslState));
    SaslHandshakeResponse::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_mechanisms(offered.map(|name| text(name)).collect())
}

//! SaslHandshake (key 17). After version 0 the tokens come bare, and after 1 in SaslAuthenticate.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::IllegalSaslState;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use crate::api::{Call, text};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(call: Call, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    let login = &call.session.login;
    let error =
        login.choose(call.broker(), &request.mechanism, call.version == 0).await.err().map(|it| it.error);
    let offered = login.door.mechanisms.iter().filter(|_| error != Some(IllegalSaslState));
    SaslHandshakeResponse::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_mechanisms(offered.map(|name| text(name)).collect())
}

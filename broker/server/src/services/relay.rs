//! Having another broker do its part of an operation: [`relay`]. The asking broker has checked the ACLs.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, BrokerNotAvailable, RequestTimedOut, UnknownServerError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_host::{Host, when};
use tailrace_metadata::Image;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::peer::RelayRequest;
use tailrace_types::BrokerId;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::Broker;

/// How often a new leader or coordinator is asked for.
pub const RETRY: Duration = Duration::from_millis(100);

pub trait Relayed: Serialize + DeserializeOwned + Send + 'static {
    /// It is on the wire.
    const NAME: &str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

type OnTheWire<C> = Result<<C as Relayed>::Answer, (i16, String)>;

/// `here` answers if `to` is this broker. With `BrokerNotAvailable` the call was not sent, and with `RequestTimedOut`
/// it may have been carried out.
pub async fn relay<C: Relayed, F: Future<Output = Result<C::Answer, ApiError>>>(
    broker: &Broker,
    to: BrokerId,
    call: C,
    patience: Duration,
    here: impl FnOnce(C) -> F,
) -> Result<C::Answer, ApiError> {
    if to == broker.id {
        let late = |_| refuse(RequestTimedOut, format!("broker {to} has not answered in time"));
        return timeout(patience, here(call)).await.unwrap_or_else(late);
    }
    // Records take too long to encode for a thread that serves sockets.
    let host = &broker.env.host;
    let request =
        RelayRequest { call: C::NAME.into(), request: host.blocking(move || encode(&call)).await.into() };
    let answer = send(broker, to, request, patience).await?;
    match host.blocking(move || decode::<OnTheWire<C>>(&answer)).await {
        Ok(answer) => answer.map_err(|(code, why)| ApiError::coded(code, &why)),
        Err(error) => refuse(UnknownServerError, format!("broker {to}'s answer is not understood: {error}")),
    }
}

/// Tries again for as long as `patience` lasts, and the error is one that `may_pass`.
pub async fn through_failover<T, F: Future<Output = Result<T, ApiError>>>(
    patience: Duration,
    may_pass: fn(&ResponseError) -> bool,
    attempt: impl Fn() -> F,
) -> Result<T, ApiError> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(refused) if may_pass(&refused.error) && Instant::now() < deadline => sleep(RETRY).await,
            outcome => return outcome,
        }
    }
}

async fn send(
    broker: &Broker,
    to: BrokerId,
    request: RelayRequest,
    patience: Duration,
) -> Result<Bytes, ApiError> {
    let address =
        |image: &Image| Some(image.brokers.get(&to).filter(|it| it.is_live())?.peer_address.clone());
    let Some(peer) = address(&broker.env.image()).map(|address| broker.env.bulk_peer(&address)) else {
        return refuse(BrokerNotAvailable, format!("broker {to} is not live"));
    };
    let call = peer.call(request, patience, |mut stub, request| async move { stub.relay(request).await });
    tokio::select! {
        biased;
        response = call => match response {
            Ok(response) => Ok(response.answer),
            Err(error) if error.code == tonic::Code::Unimplemented => {
                refuse(BrokerNotAvailable, format!("broker {to} runs an older release; finish the upgrade"))
            }
            Err(error) => refuse(RequestTimedOut, format!("broker {to} does not answer: {}", error.why)),
        },
        () = when(&broker.env.images, |image| address(image).is_none().then_some(())) => {
            refuse(RequestTimedOut, format!("broker {to} has stopped"))
        }
    }
}

/// The other end of [`relay`].
pub async fn answer<C: Relayed, F: Future<Output = Result<C::Answer, ApiError>>>(
    host: &Host,
    request: Bytes,
    here: impl FnOnce(C) -> F,
) -> Vec<u8> {
    let answer = match host.blocking(move || decode(&request)).await {
        Ok(call) => here(call).await,
        Err(error) => refuse(UnknownServerError, format!("the call is not understood: {error}")),
    };
    let answer: OnTheWire<C> = answer.map_err(|refused| (refused.error.code(), refused.message));
    host.blocking(move || encode(&answer)).await
}

/// For a field of bytes, which JSON would otherwise hold as a list of numbers.
pub mod base64_bytes {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)
    }
}

//! What an endpoint can answer with. A large reply counts against the broker's memory until it is sent.

use std::marker::PhantomData;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Serialize;
use tailrace_wire::Lease;

use super::login::Call;
use super::openapi::Operation;
use super::problem::Problem;
use crate::frontends::limits::Unsent;

pub const JSON: &str = "application/json";
/// A reply this small is part of its connection's own memory.
const FREE_BYTES: usize = 128 << 10;

pub trait Output: IntoResponse {
    fn describe(operation: &mut Operation);
}

pub type Answer<T> = Result<Json<T>, Problem>;

pub struct Json<T>(Bytes, PhantomData<fn() -> T>);
/// False after a dry run.
pub struct Created<T>(pub Json<T>, pub bool);
pub struct Done;

struct Held {
    bytes: Vec<u8>,
    _lease: Lease,
    _unsent: Unsent,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Call {
    /// For what can be asked again.
    pub async fn json<T: Serialize + Send + 'static>(&self, value: T) -> Answer<T> {
        self.json_of(move || Ok(value)).await
    }

    /// `make` runs on a thread that may take its time.
    pub async fn json_of<T: Serialize>(
        &self,
        make: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Answer<T> {
        let bytes = self.connection.env().host.blocking(move || make().map(|it| encode(&it))).await?;
        Ok(Json(self.hold(bytes).await?, PhantomData))
    }

    /// For the outcome of a change, which must be told however short memory is.
    pub fn outcome<T: Serialize>(&self, value: T) -> Json<T> {
        let held =
            Held { bytes: encode(&value), _lease: Lease::default(), _unsent: self.connection.unsent.add() };
        Json(Bytes::from_owner(held), PhantomData)
    }

    pub async fn hold(&self, mut bytes: Vec<u8>) -> Result<Bytes, Problem> {
        bytes.shrink_to_fit();
        let mut _lease = Lease::default();
        if bytes.len() > FREE_BYTES && !_lease.grow(&self.connection.env().replies, bytes.len(), true).await {
            return Err(Problem::not_now(
                "the broker has no memory for so large a reply now; try again, or lower the limit",
            ));
        }
        Ok(Bytes::from_owner(Held { bytes, _lease, _unsent: self.connection.unsent.add() }))
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("its keys are text or numbers");
    line.push(b'\n');
    line
}

impl<T> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, JSON)], self.0).into_response()
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.add_json::<T>(StatusCode::OK, "The answer.");
    }
}

impl<T> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (if self.1 { StatusCode::CREATED } else { StatusCode::OK }, self.0).into_response()
    }
}

impl<T: JsonSchema> Output for Created<T> {
    fn describe(operation: &mut Operation) {
        operation.add_json::<T>(StatusCode::CREATED, "It is created.");
        operation.add_json::<T>(StatusCode::OK, "The dry run has passed.");
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        StatusCode::NO_CONTENT.into_response()
    }
}

impl Output for Done {
    fn describe(operation: &mut Operation) {
        operation.add_response(StatusCode::NO_CONTENT, "It is done.", serde_json::json!({}));
    }
}

//! What an endpoint can take from a request. Each refuses with a [`Problem`] that names the field.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Method, StatusCode, Version};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use tokio::time::timeout;

use super::login::Call;
use super::openapi::Operation;
use super::problem::Problem;
use super::turns::Turn;

pub const BODY_BYTES: usize = 256 << 10;
/// A body this small is part of its connection's own memory.
const FREE_BYTES: u64 = 64 << 10;
/// What a body may cost once it is parsed, for each of its bytes.
const MEMORY_PER_BYTE: usize = 10;
const BODY_TIME: Duration = Duration::from_secs(10);

pub trait Input {
    fn describe(_: &mut Operation) {}
}

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);
/// JSON, and the turn that a large one has taken.
pub struct Body<T, const MAX_BYTES: usize = BODY_BYTES>(pub T, pub Option<Turn>);

impl Input for Call {}
impl Input for Version {}

impl FromRequestParts<()> for Call {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, (): &()) -> Result<Call, Problem> {
        Ok(parts.extensions.get::<Call>().expect("no request is routed without one").clone())
    }
}

impl<T: JsonSchema> Input for Path<T> {
    fn describe(operation: &mut Operation) {
        operation.add_parameters::<T>("path");
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<()> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, (): &()) -> Result<Path<T>, Problem> {
        let found = axum::extract::Path::from_request_parts(parts, &()).await;
        found.map(|it| Path(it.0)).map_err(|refused| Problem::malformed(refused.body_text()))
    }
}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(operation: &mut Operation) {
        operation.add_parameters::<T>("query");
    }
}

impl<T: DeserializeOwned> FromRequestParts<()> for Query<T> {
    type Rejection = Problem;

    /// An empty value counts as none, as a form's blank field does. But it must never widen a deletion.
    async fn from_request_parts(parts: &mut Parts, (): &()) -> Result<Query<T>, Problem> {
        let given = parts.uri.query().unwrap_or_default().split('&').filter(|pair| {
            parts.method == Method::DELETE || pair.split_once('=').is_none_or(|it| !it.1.is_empty())
        });
        let given = Vec::from_iter(given).join("&");
        let parsed = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(
            form_urlencoded::parse(given.as_bytes()),
        ));
        parsed.map(Query).map_err(|error| Problem::malformed(format!("the query is not valid: {error}")))
    }
}

impl<T: JsonSchema, const MAX_BYTES: usize> Input for Body<T, MAX_BYTES> {
    fn describe(operation: &mut Operation) {
        operation.add_body::<T>(MAX_BYTES);
    }
}

impl<T: DeserializeOwned + Send + 'static, const MAX_BYTES: usize> FromRequest<()> for Body<T, MAX_BYTES> {
    type Rejection = Problem;

    async fn from_request(request: Request, (): &()) -> Result<Self, Problem> {
        let (mut parts, body) = request.into_parts();
        let call = Call::from_request_parts(&mut parts, &()).await?;
        let connection = &call.connection;
        // No other site's form can send this type.
        let media_type = parts.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
        if !media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
            return Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send the body with Content-Type: application/json",
            ));
        }
        let too_large = || {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("this body may have at most {MAX_BYTES} bytes"),
            )
        };
        if body.size_hint().lower() > MAX_BYTES as u64 {
            return Err(too_large());
        }
        // Only its parsing takes the memory for requests, so that no slow sender or wait holds up Kafka's clients.
        let turn = body
            .size_hint()
            .upper()
            .is_none_or(|bytes| bytes > FREE_BYTES)
            .then(|| call.take_turn())
            .transpose()?;
        let bytes = match timeout(BODY_TIME, Limited::new(body, MAX_BYTES).collect()).await {
            Ok(Ok(collected)) => collected.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(error)) => return Err(Problem::malformed(format!("the body cannot be read: {error}"))),
            Err(_) => {
                return Err(Problem::new(
                    StatusCode::REQUEST_TIMEOUT,
                    format!("the body took over {BODY_TIME:?} to arrive"),
                ));
            }
        };
        let grant =
            timeout(BODY_TIME, connection.server.context.budget.grant(MEMORY_PER_BYTE * bytes.len())).await;
        let _grant = grant
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| Problem::not_now("the broker has no memory for requests now"))?;
        let parsed = connection.env().host.blocking(move || parse(&bytes)).await;
        parsed
            .map(|it| Body(it, turn))
            .map_err(|why| Problem::malformed(format!("the body is not valid: {why}")))
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    // Some editors begin a file so.
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // Serde would take a list for an object's fields in their order.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err("it must be a JSON object, in UTF-8".into());
    }
    let mut reader = serde_json::Deserializer::from_slice(json);
    let parsed = serde_path_to_error::deserialize(&mut reader).map_err(|error| error.to_string())?;
    reader.end().map(|()| parsed).map_err(|error| error.to_string())
}

/// An integer in a body. Some programs write 7 as 7.0, which JSON Schema takes for the same.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(transparent)]
pub struct Whole<T>(pub T);

impl<'de, T: TryFrom<i128>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Whole<T>, D::Error> {
        let number = serde_json::Number::deserialize(from)?;
        let whole = number.as_i128().or_else(|| {
            number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < i64::MAX as f64).map(|it| it as i128)
        });
        let fitting = whole.and_then(|it| it.try_into().ok());
        fitting
            .map(Whole)
            .ok_or_else(|| D::Error::custom(format!("{number} is no whole number in the field's range")))
    }
}

/// RFC 3339, or milliseconds since 1970.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a time, as text or in milliseconds")]
pub enum Time {
    Text(String),
    Ms(Whole<i64>),
}

impl Time {
    pub fn ms(self, name: &str) -> Result<i64, Problem> {
        match self {
            Time::Text(text) => time(name, &text),
            Time::Ms(Whole(ms)) => Ok(ms.max(0)),
        }
    }
}

/// Milliseconds since 1970, or a time with its zone.
pub fn time(name: &str, text: &str) -> Result<i64, Problem> {
    // A plus that was not escaped arrives as a space.
    let parsed = text.parse::<i64>().map(|ms| ms.max(0)).or_else(|_| {
        tailrace_rpc::admin::parse_time(text)
            .or_else(|why| tailrace_rpc::admin::parse_time(&text.replace(' ', "+")).map_err(|_| why))
    });
    parsed.map_err(|why| Problem::refused(format!("{name}: {why}")))
}

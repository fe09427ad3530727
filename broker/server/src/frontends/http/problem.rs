//! An error as RFC 9457 has it: [`Problem`].

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use kafka_protocol::ResponseError;
use schemars::JsonSchema;
use serde::Serialize;
use tailrace_partition::ApiError;
use tailrace_rocketmq::{Code, Refusal};

use crate::ops::ManagedBy;

pub const MEDIA_TYPE: &str = "application/problem+json";
/// It may quote the request.
const MAX_DETAIL_BYTES: usize = 2000;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Problem {
    /// Always `about:blank`: the status tells the kind.
    r#type: &'static str,
    title: &'static str,
    pub status: u16,
    /// The cause and, where there is one, the remedy.
    pub detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Problem {
        let mut detail = detail.into();
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
        Problem {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail,
        }
    }

    /// The request does not have the shape that its endpoint describes.
    pub fn malformed(detail: impl Into<String>) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, detail)
    }

    /// It has that shape, and cannot be right.
    pub fn refused(detail: impl Into<String>) -> Problem {
        Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn not_now(detail: impl Into<String>) -> Problem {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn is_passing(&self) -> bool {
        [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS].iter().any(|it| *it == self.status)
    }
}

/// The operator would undo the change within moments.
pub fn check_unmanaged(what: &str, owner: Option<ManagedBy>) -> Result<(), Problem> {
    let Some(ManagedBy { kind, namespace, name }) = owner else { return Ok(()) };
    let place = namespace.map_or(String::new(), |namespace| format!("{namespace}/"));
    Err(Problem::new(
        StatusCode::CONFLICT,
        format!("the {kind} resource {place}{name} manages {what}; change that instead"),
    ))
}

impl From<ApiError> for Problem {
    fn from(refused: ApiError) -> Problem {
        use ResponseError::*;
        let status = match refused.error {
            TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
                StatusCode::FORBIDDEN
            }
            UnknownTopicOrPartition
            | UnknownTopicId
            | GroupIdNotFound
            | ResourceNotFound
            | OffsetOutOfRange => StatusCode::NOT_FOUND,
            TopicAlreadyExists
            | NonEmptyGroup
            | GroupSubscribedToTopic
            | ReassignmentInProgress
            | SecurityDisabled
            | TopicDeletionDisabled => StatusCode::CONFLICT,
            MessageTooLarge | RecordListTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            UnknownServerError => StatusCode::INTERNAL_SERVER_ERROR,
            ThrottlingQuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
            CorruptMessage => StatusCode::UNPROCESSABLE_ENTITY,
            error if error.is_retriable() || error == BrokerNotAvailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        match status == StatusCode::FORBIDDEN && refused.message.is_empty() {
            true => Problem::new(status, "not authorized: no ACL allows this"),
            false => Problem::new(status, refused),
        }
    }
}

impl From<Refusal> for Problem {
    fn from(Refusal { code, message }: Refusal) -> Problem {
        let status = match code {
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::TopicNotFound | Code::MessageNotFound => StatusCode::NOT_FOUND,
            Code::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
            Code::HaNotAvailable | Code::InternalServerError => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Problem::new(status, message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it came from one");
        let body = serde_json::to_vec(&self).expect("it is plain data");
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], body).into_response();
        if self.is_passing() {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

//! The calls that are served, and how their requests and replies are framed: [`Method`] and [`Reply`].
//!
//! tonic frames the two streams. The other calls are framed here, since their requests are counted and read before they
//! are decoded, and each refusal must be a reply with RocketMQ's code.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, BoxStream};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use prost::Message;
use tailrace_rocketmq::proto::*;
use tailrace_rocketmq::{Refusal, names};
use tonic::Streaming;
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody};
use tonic_prost::{ProstDecoder, ProstEncoder};

use super::call::{Call, MAX_COMMAND_BYTES, PREFIX_BYTES};
use super::{consumers, producers, routes, telemetry};

macro_rules! methods {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method {
            $($name,)*
            Other,
        }

        impl Method {
            pub fn of(path: &str) -> Method {
                match path.strip_prefix("/apache.rocketmq.v2.MessagingService/") {
                    $(Some(stringify!($name)) => Method::$name,)*
                    _ => Method::Other,
                }
            }
        }
    };
}

methods! {
    QueryRoute Telemetry Heartbeat NotifyClientTermination SendMessage EndTransaction RecallMessage
    QueryAssignment ReceiveMessage AckMessage ChangeInvisibleDuration ForwardMessageToDeadLetterQueue
}

pub type Replies<T> = BoxStream<'static, Result<T, tonic::Status>>;

pub enum Reply {
    One(Bytes),
    Stream(Body),
    Failure(tonic::Status),
}

impl Reply {
    fn one(message: impl Message) -> Reply {
        let length = message.encoded_len();
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
        bytes.put_u8(0);
        bytes.put_u32(length as u32);
        message.encode(&mut bytes).expect("a vector grows");
        Reply::One(bytes.into())
    }

    fn stream<T: Message + 'static>(replies: Replies<T>) -> Reply {
        let encoder = ProstEncoder::new(BufferSettings::default());
        Reply::Stream(Body::new(EncodeBody::new_server(encoder, replies, None, Default::default(), None)))
    }

    /// Every kind of reply begins with its status.
    pub fn refusal(method: Method, refusal: Refusal) -> Reply {
        match method {
            Method::Telemetry => Reply::Failure(telemetry::failure(refusal)),
            _ => Reply::one(StatusResponse { status: Some(refusal.into()) }),
        }
    }

    /// Each of its parts passes through `keep`.
    pub fn into_http(self, keep: impl Fn(Bytes) -> Bytes + Send + 'static) -> http::Response<Body> {
        let mut response = http::Response::new(match self {
            Reply::One(bytes) => {
                let trailers =
                    HeaderMap::from_iter([(tonic::Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
                let frames = [Frame::data(keep(bytes)), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
                Body::new(StreamBody::new(stream::iter(frames)))
            }
            Reply::Stream(body) => Body::new(body.map_frame(move |frame| frame.map_data(&keep))),
            Reply::Failure(status) => return status.into_http(),
        });
        response.headers_mut().insert(CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
        response
    }
}

/// The rarer calls are boxed, so that the others carry no room for them.
pub async fn answer(call: &Arc<Call>, body: Incoming) -> Result<Reply, Refusal> {
    let status = |outcome: Result<(), Refusal>| Reply::one(StatusResponse { status: call.status(&outcome) });
    Ok(match call.method {
        Method::Other => return Code::NotImplemented.because("Tailrace does not serve this call"),
        Method::Telemetry => {
            let decoder = ProstDecoder::new(BufferSettings::default());
            let commands = Streaming::new_request(decoder, body, None, Some(MAX_COMMAND_BYTES));
            Reply::stream(telemetry::open(call.clone(), commands))
        }
        Method::QueryRoute => {
            let message_queues = routes::route(call, call.read(body).await?)?;
            Reply::one(QueryRouteResponse { status: Some(Code::Ok.into()), message_queues })
        }
        Method::Heartbeat => status(consumers::heartbeat(call, call.read(body).await?)),
        Method::NotifyClientTermination => {
            let request = call.read(body).await?;
            status(Box::pin(consumers::leave(call, request)).await)
        }
        Method::SendMessage => {
            let request = call.read(body).await?;
            Reply::one(producers::send(call, request).await?)
        }
        Method::EndTransaction => {
            let request = call.read(body).await?;
            status(producers::end_transaction(call, request).await)
        }
        Method::RecallMessage => {
            let request = call.read(body).await?;
            let message_id = Box::pin(producers::recall(call, request)).await?;
            Reply::one(RecallMessageResponse { status: Some(Code::Ok.into()), message_id })
        }
        Method::QueryAssignment => {
            let assignments = routes::assignments(call, call.read(body).await?)?;
            Reply::one(QueryAssignmentResponse { status: Some(Code::Ok.into()), assignments })
        }
        Method::ReceiveMessage => {
            let request = call.read(body).await?;
            Reply::stream(Box::pin(consumers::receive(call.clone(), request)).await)
        }
        Method::AckMessage => {
            let request = call.read(body).await?;
            Reply::one(consumers::acknowledge(call, request).await?)
        }
        Method::ChangeInvisibleDuration => {
            let request: ChangeInvisibleDurationRequest = call.read(body).await?;
            let handle = Box::pin(consumers::change_invisibility(call, &request)).await;
            // Clients take the handle of a refusal too.
            Reply::one(ChangeInvisibleDurationResponse {
                status: call.status(&handle),
                receipt_handle: handle.unwrap_or(request.receipt_handle),
            })
        }
        Method::ForwardMessageToDeadLetterQueue => {
            let request = call.read(body).await?;
            status(Box::pin(consumers::give_up(call, request)).await)
        }
    })
}

impl Call {
    pub fn topic(&self, resource: Option<&Resource>) -> Result<String, Refusal> {
        names::topic(self.in_namespace(resource).as_deref(), || self.ops().dead_letter_prefix())
    }

    pub fn group(&self, resource: Option<&Resource>) -> Result<String, Refusal> {
        names::group(self.in_namespace(resource).as_deref())
    }

    /// Node's consumers name their namespace only in the call's header.
    fn in_namespace<'a>(&self, resource: Option<&'a Resource>) -> Option<Cow<'a, Resource>> {
        resource.map(|it| match it.namespace.is_empty() && !self.namespace.is_empty() {
            true => Cow::Owned(Resource { namespace: self.namespace.clone(), name: it.name.clone() }),
            false => Cow::Borrowed(it),
        })
    }

    pub fn status<T>(&self, outcome: &Result<T, Refusal>) -> Option<Status> {
        if let Err(refusal) = outcome {
            self.connection.server.metrics.refused(self.method, refusal.code);
        }
        Some(Status::of(outcome))
    }
}

//! The calls that are served, as tonic wants them: [`Methods`].

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::stream::{self, BoxStream};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use tailrace_rocketmq::proto::messaging_service_server::{MessagingService, MessagingServiceServer};
use tailrace_rocketmq::proto::*;
use tailrace_rocketmq::{MAX_SEND_BYTES, Refusal, names};
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::{Request, Response, Streaming};

use super::call::{Call, MAX_COMMAND_BYTES};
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

pub struct Methods {
    streams: MessagingServiceServer<Handlers>,
    /// Their requests have been read, within their own limits.
    others: MessagingServiceServer<Handlers>,
}

impl Default for Methods {
    fn default() -> Methods {
        let taking = |bytes| MessagingServiceServer::new(Handlers).max_decoding_message_size(bytes);
        Methods { streams: taking(MAX_COMMAND_BYTES), others: taking(MAX_SEND_BYTES) }
    }
}

impl Methods {
    /// The request has its [`Call`] as an extension.
    pub async fn call(&self, method: Method, request: http::Request<Body>) -> http::Response<Body> {
        let Ok(response) = if method == Method::Telemetry { &self.streams } else { &self.others }
            .clone()
            .call(request)
            .await;
        response
    }
}

/// For a call that has not been decoded.
pub fn refuse(method: Method, refusal: Refusal) -> http::Response<Body> {
    if method == Method::Telemetry {
        return telemetry::failure(refusal).into_http();
    }
    let (reply, mut bytes) = (StatusResponse { status: Some(refusal.into()) }.encode_to_vec(), vec![0]);
    bytes.put_u32(reply.len() as u32);
    bytes.extend(reply);
    let trailers = HeaderMap::from_iter([(tonic::Status::GRPC_STATUS, HeaderValue::from(0))]);
    let frames = [Frame::data(Bytes::from(bytes)), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
    let mut response = http::Response::new(Body::new(StreamBody::new(stream::iter(frames))));
    response.headers_mut().insert(CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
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

type Answer<T> = Result<Response<T>, tonic::Status>;
pub type Replies<T> = BoxStream<'static, Result<T, tonic::Status>>;

fn parts<T>(request: Request<T>) -> (Arc<Call>, T) {
    let (_, mut extensions, request) = request.into_parts();
    (extensions.remove().expect("every request has been admitted"), request)
}

fn reply<T>(response: T) -> Answer<T> {
    Ok(Response::new(response))
}

struct Handlers;

#[tonic::async_trait]
impl MessagingService for Handlers {
    type TelemetryStream = Replies<TelemetryCommand>;
    type ReceiveMessageStream = Replies<ReceiveMessageResponse>;

    async fn query_route(&self, request: Request<QueryRouteRequest>) -> Answer<QueryRouteResponse> {
        let (call, request) = parts(request);
        let queues = routes::route(&call, request);
        reply(QueryRouteResponse { status: call.status(&queues), message_queues: queues.unwrap_or_default() })
    }

    async fn telemetry(
        &self,
        request: Request<Streaming<TelemetryCommand>>,
    ) -> Answer<Self::TelemetryStream> {
        let (call, commands) = parts(request);
        reply(telemetry::open(call, commands))
    }

    async fn heartbeat(&self, request: Request<GroupRequest>) -> Answer<StatusResponse> {
        let (call, request) = parts(request);
        reply(StatusResponse { status: call.status(&consumers::heartbeat(&call, request)) })
    }

    async fn notify_client_termination(&self, request: Request<GroupRequest>) -> Answer<StatusResponse> {
        let (call, request) = parts(request);
        reply(StatusResponse { status: call.status(&consumers::leave(&call, request).await) })
    }

    async fn send_message(&self, request: Request<SendMessageRequest>) -> Answer<SendMessageResponse> {
        let (call, request) = parts(request);
        let sent = producers::send(&call, request).await;
        reply(sent.unwrap_or_else(|refusal| SendMessageResponse {
            status: call.status(&Err::<(), _>(refusal)),
            entries: Vec::new(),
        }))
    }

    async fn end_transaction(&self, request: Request<EndTransactionRequest>) -> Answer<StatusResponse> {
        let (call, request) = parts(request);
        reply(StatusResponse { status: call.status(&producers::end_transaction(&call, request).await) })
    }

    async fn recall_message(&self, request: Request<RecallMessageRequest>) -> Answer<RecallMessageResponse> {
        let (call, request) = parts(request);
        let id = producers::recall(&call, request).await;
        reply(RecallMessageResponse { status: call.status(&id), message_id: id.unwrap_or_default() })
    }

    async fn query_assignment(
        &self,
        request: Request<QueryAssignmentRequest>,
    ) -> Answer<QueryAssignmentResponse> {
        let (call, request) = parts(request);
        let all = routes::assignments(&call, request);
        reply(QueryAssignmentResponse { status: call.status(&all), assignments: all.unwrap_or_default() })
    }

    async fn receive_message(
        &self,
        request: Request<ReceiveMessageRequest>,
    ) -> Answer<Self::ReceiveMessageStream> {
        let (call, request) = parts(request);
        reply(consumers::receive(call, request).await)
    }

    async fn ack_message(&self, request: Request<AckMessageRequest>) -> Answer<AckMessageResponse> {
        let (call, request) = parts(request);
        let settled = consumers::acknowledge(&call, request).await;
        reply(settled.unwrap_or_else(|refusal| AckMessageResponse {
            status: call.status(&Err::<(), _>(refusal)),
            entries: Vec::new(),
        }))
    }

    async fn change_invisible_duration(
        &self,
        request: Request<ChangeInvisibleDurationRequest>,
    ) -> Answer<ChangeInvisibleDurationResponse> {
        let (call, request) = parts(request);
        let handle = consumers::change_invisibility(&call, &request).await;
        // Clients take the handle of a refusal too.
        reply(ChangeInvisibleDurationResponse {
            status: call.status(&handle),
            receipt_handle: handle.unwrap_or(request.receipt_handle),
        })
    }

    async fn forward_message_to_dead_letter_queue(
        &self,
        request: Request<ForwardMessageToDeadLetterQueueRequest>,
    ) -> Answer<StatusResponse> {
        let (call, request) = parts(request);
        reply(StatusResponse { status: call.status(&consumers::give_up(&call, request).await) })
    }
}

//! A peer port on loopback, for the tests of what the operator sends and receives: [`MockBroker`].

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tailrace_host::os::OsNetwork;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_metadata::{Command, Image};
use tailrace_rpc::peer::{DescribeRequest, DescribeResponse, SubmitRequest, SubmitResponse};
use tailrace_rpc::{Peers, watch};
use tailrace_types::ClusterId;
use tokio::net::TcpListener;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::admin_client::AdminClient;
use crate::fixtures::Brokers;

/// A broker that learns what the controller has done only when it passes a command on.
#[derive(Default)]
pub struct MockBroker {
    pub controller: Brokers,
    pub shown: Image,
    /// It knows neither redaction nor CheckPassword.
    pub is_0_5_0: bool,
    /// The calls of CheckPassword so far.
    pub checks: usize,
    /// The calls of Describe that asked for credentials.
    pub whole_images: usize,
}

impl MockBroker {
    /// Returns once the broker has described the cluster.
    pub async fn connect(self) -> (Arc<Mutex<MockBroker>>, AdminClient) {
        let broker = Arc::new(Mutex::new(self));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, served) = (listener.local_addr().unwrap().to_string(), broker.clone());
        tokio::spawn(async move {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            let service = hyper::service::service_fn(|call| {
                let answer = answer(served.clone(), call);
                async { Ok::<_, Infallible>(answer.await) }
            });
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        });
        let admin =
            AdminClient::open(Peers::new(Arc::new(OsNetwork), None), ClusterId(7 << 64), vec![address], drop);
        admin.first_poll().await.unwrap();
        (broker, admin)
    }

    fn describe(&mut self, request: &DescribeRequest) -> DescribeResponse {
        self.whole_images += usize::from(!request.redacted);
        let image = match self.is_0_5_0 {
            true => {
                let mut json = serde_json::json!(self.shown);
                let is_new = |field: &str| ["removals", "revisions", "owners", "tenants"].contains(&field);
                json.as_object_mut().unwrap().retain(|field, _| !is_new(field));
                DescribeResponse { image: Some(encode(&json).into()), ..DescribeResponse::default() }
            }
            false => watch::describe(&self.shown, request.redacted),
        };
        DescribeResponse { controller_id: Some(0), voter_ids: vec![0, 1, 2], ..image }
    }

    fn submit(&mut self, request: &SubmitRequest) -> SubmitResponse {
        let commands: Vec<Command> = decode(&request.commands).unwrap();
        let results: Vec<_> = commands.iter().map(|command| self.controller.submit(command)).collect();
        self.shown = self.controller.image.clone();
        SubmitResponse { results: encode(&results).into(), version: self.shown.version }
    }
}

async fn answer(
    broker: Arc<Mutex<MockBroker>>,
    call: http::Request<Incoming>,
) -> http::Response<tonic::body::Body> {
    if call.uri().path().ends_with("/Submit") {
        let submit =
            service_fn(|it: Request<_>| ready(Ok(Response::new(broker.lock().submit(it.get_ref())))));
        return Grpc::new(ProstCodec::default()).unary(submit, call).await;
    }
    if call.uri().path().ends_with("/CheckPassword") {
        let check = service_fn(|request: Request<_>| {
            let mut broker = broker.lock();
            broker.checks += 1;
            ready(match broker.is_0_5_0 {
                true => Err(Status::unimplemented("")),
                false => Ok(Response::new(tailrace_rpc::passwords::check_password(
                    &broker.shown,
                    request.get_ref(),
                ))),
            })
        });
        return Grpc::new(ProstCodec::default()).unary(check, call).await;
    }
    let describe = service_fn(|request: Request<DescribeRequest>| {
        let description = broker.lock().describe(request.get_ref());
        // A slow answer, so that the controller's own arrives first.
        async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok(Response::new(description))
        }
    });
    Grpc::new(ProstCodec::default()).unary(describe, call).await
}

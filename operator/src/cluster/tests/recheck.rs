//! Deletions that were planned on a copy of the metadata that has fallen behind.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tailrace_host::os::OsNetwork;
use tailrace_metadata::encoding::{decode, encode};
use tailrace_metadata::{Command, Image};
use tailrace_rpc::Peers;
use tailrace_rpc::peer::{DescribeRequest, DescribeResponse, SubmitRequest, SubmitResponse};
use tokio::net::TcpListener;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use super::*;
use crate::cluster::recheck::Check;
use crate::link::Link;

/// A broker that learns what the controller has done only when it passes a command on.
struct Lagging {
    controller: Brokers,
    shown: Image,
}

impl Lagging {
    fn describe(&self) -> DescribeResponse {
        let image = Some(encode(&self.shown).into());
        DescribeResponse { image, controller_id: Some(0), voter_ids: vec![0, 1, 2] }
    }

    fn submit(&mut self, request: &SubmitRequest) -> SubmitResponse {
        let commands: Vec<Command> = decode(&request.commands).unwrap();
        let results: Vec<_> = commands.iter().map(|command| self.controller.submit(command)).collect();
        self.shown = self.controller.image.clone();
        SubmitResponse { results: encode(&results).into(), version: self.shown.version }
    }
}

async fn answer(
    broker: Arc<Mutex<Lagging>>,
    call: http::Request<Incoming>,
) -> http::Response<tonic::body::Body> {
    if call.uri().path().ends_with("/Submit") {
        let submit = tower::service_fn(|request: tonic::Request<_>| {
            std::future::ready(Ok(tonic::Response::new(broker.lock().submit(request.get_ref()))))
        });
        return Grpc::new(ProstCodec::default()).unary(submit, call).await;
    }
    let describe = tower::service_fn(|_: tonic::Request<DescribeRequest>| {
        let description = broker.lock().describe();
        // A slow answer, so that the controller's own arrives first.
        async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok(tonic::Response::new(description))
        }
    });
    Grpc::new(ProstCodec::default()).unary(describe, call).await
}

/// Whether the check holds for broker 0, if `change` has not reached the operator.
async fn holds_after(check: Check, change: impl FnOnce(&mut Brokers)) -> bool {
    let mut controller = Brokers::racked(3);
    controller.create("orders", 3, 3);
    let shown = controller.image.clone();
    change(&mut controller);
    let broker = Arc::new(Mutex::new(Lagging { controller, shown }));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let stream = TokioIo::new(listener.accept().await.unwrap().0);
        let service = hyper::service::service_fn(|call| {
            let answer = answer(broker.clone(), call);
            async { Ok::<_, Infallible>(answer.await) }
        });
        http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
    });
    let link = Link::open(Peers::new(Arc::new(OsNetwork), None), ID, vec![address], drop);
    link.first_contact().await.unwrap();
    check.holds(BrokerId(0), Some(&link)).await.unwrap()
}

#[tokio::test]
async fn a_volume_stays_for_a_lone_replica_that_the_operator_has_not_heard_of() {
    let add_topic = |replicas| {
        move |brokers: &mut Brokers| {
            brokers.create("new", 3, replicas);
        }
    };
    assert!(holds_after(Check::Wipe(1), add_topic(2)).await);
    assert!(!holds_after(Check::Wipe(1), add_topic(1)).await);
    assert!(!holds_after(Check::Wipe(2), add_topic(2)).await);
    assert!(holds_after(Check::Restart, add_topic(1)).await, "a restart loses nothing");
}

#[tokio::test]
async fn nothing_goes_beside_a_failure_that_the_operator_has_not_heard_of() {
    for check in [Check::Restart, Check::Wipe(1)] {
        assert!(holds_after(check, |_| {}).await);
        assert!(!holds_after(check, |brokers| brokers.fence(1)).await);
    }
}

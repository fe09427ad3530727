//! RocketMQ's consumers, at a broker that does not lead their partition.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper_util::rt::TokioIo;
use tailrace_host::Network;
use tailrace_rig::rocketmq::proto::messaging_service_client::MessagingServiceClient;
use tailrace_rig::rocketmq::proto::{Message, MessageQueue, ReceiveMessageRequest};
use tailrace_rig::rocketmq::{Ask, Caller, MessageExt, resource};
use tonic::transport::{Channel, Endpoint};

use super::{A, B, C, FOR_GOOD, Scene};
use crate::clients::{PLAIN, Stage};
use crate::machine::{ROCKETMQ_PORT, name};

const GROUP: &str = "billing";
const INVISIBLE: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_secs(2);
/// Each is a piece of the reply, and HTTP/2 takes two pieces before it waits for the client.
const MESSAGES: usize = 4;
const BODY_BYTES: usize = 33 << 10;

fn caller(stage: &Stage, broker: usize) -> Caller {
    let address = format!("{}:{ROCKETMQ_PORT}", name(broker));
    Caller::over(Arc::new(stage.network.clone()), &address, &format!("client-{broker}"))
}

/// It takes only the beginning of a reply that nobody reads.
async fn narrow_channel(stage: &Stage, address: &str) -> Result<Channel> {
    let mut stream = Some(stage.network.connect(address).await?);
    let connector =
        tower::service_fn(move |_| std::future::ready(stream.take().map(TokioIo::new).ok_or("closed")));
    Ok(Endpoint::from_static("http://broker")
        .initial_stream_window_size(1024)
        .connect_with_connector(connector)
        .await?)
}

/// Broker `B` is in the middle of a reply for as long as the second value lasts.
fn with_half_a_reply() -> Result<(Scene, Box<dyn Any>)> {
    let mut scene = Scene::new(&[A], &[])?;
    // For every broker to hear of the topic. The group then begins at its end.
    scene.pass(Duration::from_secs(1))?;
    assert_eq!(attempts_within(&mut scene, MOMENT)?, [0; 0]);
    let unread = scene.act(async |stage| {
        let caller = caller(&stage, B);
        let message = |number: usize| Message::new(PLAIN, &number.to_string(), vec![b'x'; BODY_BYTES]);
        caller.send_all((0..MESSAGES).map(message).collect()).await?;
        let request = caller.request(ReceiveMessageRequest {
            group: resource(GROUP),
            message_queue: Some(MessageQueue { topic: resource(PLAIN), ..MessageQueue::default() }),
            batch_size: MESSAGES as i32,
            invisible_duration: Some(INVISIBLE.into()),
            ..ReceiveMessageRequest::default()
        });
        let mut stub = MessagingServiceClient::new(narrow_channel(&stage, &caller.address).await?);
        anyhow::Ok(Box::new(stub.receive_message(request).await?))
    })??;
    assert_eq!(attempts_within(&mut scene, MOMENT)?, [0; 0]);
    Ok((scene, unread))
}

/// The delivery attempts of what one receive at broker `C` gets.
fn attempts_within(scene: &mut Scene, wait: Duration) -> Result<Vec<i32>> {
    let ask = Ask { wait, ..Ask::new(GROUP, PLAIN) };
    let messages = scene.act(async move |stage| caller(&stage, C).receive(&ask).await)??;
    Ok(messages.iter().map(|it| it.system().delivery_attempt()).collect())
}

#[test]
fn the_messages_of_a_cancelled_reply_come_again_at_once_and_lose_no_attempt() -> Result<()> {
    let (mut scene, unread) = with_half_a_reply()?;
    scene.act(async |_| drop(unread))?;
    assert_eq!(attempts_within(&mut scene, MOMENT)?, [1; MESSAGES]);
    Ok(())
}

/// The reply is dropped with the broker's runtime, and then spawns the task that would put its messages back.
#[test]
fn the_messages_of_a_reply_that_ends_with_its_broker_come_again_in_their_time() -> Result<()> {
    for is_clean in [false, true] {
        let (mut scene, _unread) = with_half_a_reply()?;
        match is_clean {
            true => scene.stop(B)?,
            false => scene.kill(B, FOR_GOOD),
        }
        assert_eq!(attempts_within(&mut scene, INVISIBLE)?.len(), MESSAGES);
    }
    Ok(())
}

//! What a client makes of servers that are slow, old or wrong. The black-box tests have the real ones.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, HeartbeatRequest};
use tailrace_host::Stream;
use tailrace_rpc::admin::Brokers;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::time::{Instant, sleep};

use crate::transport::Transport;
use crate::*;

const TIMEOUT: Duration = Duration::from_secs(5);

/// It gives what the server's end writes, and swallows requests.
struct Replies(DuplexStream);

impl Stream for Replies {
    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self)
    }
}

impl AsyncRead for Replies {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, out)
    }
}

impl AsyncWrite for Replies {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

async fn stream(sent: &[u8]) -> (Box<dyn Stream>, DuplexStream) {
    let (near, mut server) = tokio::io::duplex(1 << 20);
    server.write_all(sent).await.unwrap();
    (Box::new(Replies(near)), server)
}

async fn connection(sent: &[u8], decoding: Decoding) -> (Connection, DuplexStream) {
    let config = Config::new("test", Timeouts { request: Some(TIMEOUT), ..Timeouts::default() });
    let (stream, server) = stream(sent).await;
    (Connection::new(stream, "broker:9092".into(), &Config { decoding, ..config }), server)
}

fn reply(correlation_id: i32, body: &[u8]) -> Vec<u8> {
    [&(4 + body.len() as i32).to_be_bytes()[..], &correlation_id.to_be_bytes(), body].concat()
}

/// Version 0's reply is an error code alone.
async fn heartbeat(connection: &mut Connection) -> Result<i16> {
    Ok(connection.call(0, &HeartbeatRequest::default()).await?.error_code)
}

#[tokio::test]
async fn pipelined_replies_come_in_order_and_one_may_be_skipped() -> Result<()> {
    let (mut connection, _server) =
        connection(&[reply(1, &[0, 1]), reply(3, &[0, 3])].concat(), Decoding::Guarded).await;
    for _ in 0..3 {
        connection.send(0, &HeartbeatRequest::default()).await?;
    }
    assert_eq!(connection.receive::<HeartbeatRequest>(0).await?.error_code, 1);
    connection.skip_reply();
    assert_eq!(connection.receive::<HeartbeatRequest>(0).await?.error_code, 3);
    Ok(())
}

#[tokio::test]
async fn a_bad_reply_is_an_error_that_names_its_cause() {
    let cause = async |sent: &[u8], decoding| {
        let (mut connection, _) = connection(sent, decoding).await;
        heartbeat(&mut connection).await.map_err(|error| format!("{:?}", error.root_cause()))
    };
    for (sent, expected) in [
        (b"HTTP/1.1 400".to_vec(), "NotKafka"),
        (vec![0xff; 8], "NotKafka"),
        (Vec::new(), "Closed"),
        (reply(1, &[0, 0])[..9].to_vec(), "Closed"),
        (vec![0; 4], "Malformed"),
        (reply(2, &[0, 0]), "WrongCorrelationId"),
        (reply(1, &[0]), "Decode"),
    ] {
        let found = cause(&sent, Decoding::Guarded).await.unwrap_err();
        assert!(found.starts_with(expected), "{sent:?} gave {found}");
    }
    let padded = reply(1, &[0, 7, 0]);
    assert_eq!(cause(&padded, Decoding::Guarded).await, Ok(7));
    assert!(cause(&padded, Decoding::Exact).await.unwrap_err().contains("1 bytes follow"));
}

#[tokio::test]
async fn memory_follows_what_arrives_and_not_what_is_claimed() {
    let (stream, _) = stream(&[&(200_u32 << 20).to_be_bytes()[..], &[0; 100_000]].concat()).await;
    let mut transport = Transport { stream, timeout: None, buffer: BytesMut::new() };
    assert!(matches!(transport.read_frame().await, Err(Error::Closed)));
    assert!(transport.buffer.capacity() <= 200_000);

    // No error, and two billion APIs.
    let (mut connection, _) = connection(&reply(1, &[0, 0, 0x7f, 0xff, 0xff, 0xff]), Decoding::Guarded).await;
    assert!(matches!(connection.negotiate_versions(None).await, Err(Error::Decode(_))));
}

#[tokio::test(start_paused = true)]
async fn only_a_reply_that_stands_still_times_out() {
    let (mut connection, mut server) = connection(&[], Decoding::Guarded).await;
    let trickle = async {
        for byte in reply(1, &[0, 7]) {
            sleep(TIMEOUT / 2).await;
            server.write_all(&[byte]).await.unwrap();
        }
    };
    assert_eq!(tokio::join!(heartbeat(&mut connection), trickle).0.unwrap(), 7);
    let began = Instant::now();
    assert!(matches!(heartbeat(&mut connection).await.unwrap_err().root_cause(), Error::TimedOut));
    assert_eq!(began.elapsed(), TIMEOUT);
}

#[test]
fn the_newest_version_that_both_ends_know_is_chosen() {
    let key = ApiKey::Fetch as i16;
    let served = [ApiVersion::default().with_api_key(key).with_min_version(4).with_max_version(11)];
    let chosen = [10..=12, 2..=7, 12..=13, 0..=3].map(|own| Versions::from(own).choose(key, Some(&served)));
    assert_eq!(chosen, [Some(11), Some(7), None, None]);
    assert_eq!(Versions::from(5).choose(key + 1, Some(&served)), None);
    assert_eq!(Versions::from(10..=12).choose(key, None), Some(12));
}

#[test]
fn an_error_code_is_found_under_what_was_being_done() {
    let refused = check_explained(ResponseError::NotCoordinator.code(), Some("moved".into())).unwrap_err();
    let error = Error::Partition {
        topic: "t".into(),
        partition: 0,
        source: Error::NoCoordinator(refused.into()).into(),
    };
    assert_eq!(error.code(), Some(ResponseError::NotCoordinator));
    assert!(error.root_cause().to_string().starts_with("moved: "));
}

/// A broker's tasks move between threads, so this must compile.
#[expect(dead_code)]
fn calls_can_be_spawned(client: Client) {
    tokio::spawn(async move {
        client.connect_to_coordinator(CoordinatorKey::Group("g")).await?.admin(Brokers {}).await?;
        let mut leaders = Leaders::find(client, "t", false).await?;
        leaders.admin(0, &Brokers {}, |_| Ok(())).await?;
        leaders.poll(&mut BTreeMap::new(), |_, _| {}).await
    });
}

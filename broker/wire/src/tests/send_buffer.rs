use std::future::poll_fn;
use std::io;

use fastrand::Rng;
use kafka_protocol::messages::FetchResponse;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use super::{Sample, Sink, drained};
use crate::SendBuffer;

#[test]
fn bytes_and_files_keep_their_order_however_the_socket_takes_them() {
    let sample = Sample::new(100_000);
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (mut out, mut sink, mut expected) = (SendBuffer::default(), Sink::default(), Vec::<u8>::new());
        for _ in 0..200 {
            let range =
                sample.range(rng.usize(..50_000), [0, rng.usize(..100), rng.usize(..50_000)][rng.usize(..3)]);
            match rng.u8(..3) {
                0 => _ = sink.flush(&mut out, rng.usize(..60_000)),
                kind => {
                    expected.extend_from_slice(&sample.content(&range));
                    match kind {
                        1 => out.buffer().extend_from_slice(&sample.content(&range)),
                        _ => out.push_file(range).unwrap(),
                    }
                }
            }
            assert_eq!(out.len(), expected.len() - sink.received.len(), "seed {seed}");
        }
        assert!(sink.flush(&mut out, usize::MAX).is_ready() && out.is_empty());
        assert!(sink.received == expected, "seed {seed}");
    }
}

#[test]
fn small_ranges_share_a_write_and_large_ones_go_from_the_file() {
    let sample = Sample::new(100_000);
    let mut out = SendBuffer::default();
    for len in [100, 5000, 50_000, 20_000, 100] {
        out.push_file(sample.range(0, len)).unwrap();
    }
    assert_eq!(drained(&mut out).calls, ["more", "file", "file", "write"]);
}

#[test]
fn memory_follows_what_is_waiting() {
    let (mut out, mut sink) = (SendBuffer::default(), Sink::default());
    out.buffer().push(0);
    for _ in 0..1000 {
        out.buffer().extend_from_slice(&[0; 10_000]);
        assert!(sink.flush(&mut out, 10_000).is_pending());
    }
    assert!(out.capacity() < 200_000, "a send buffer that never runs empty holds {}", out.capacity());

    let sample = Sample::new(10_000);
    (0..1000).for_each(|_| out.push_file(sample.range(0, 10_000)).unwrap());
    assert!(out.capacity() < 3 << 20, "10 MB of small ranges took {}", out.capacity());
    drained(&mut out);
    assert_eq!(out.capacity(), 0);
}

#[test]
fn one_that_has_sent_everything_keeps_at_most_4_kib() {
    let mut out = SendBuffer::default();
    for bytes in [100, 4000, 5000, 16_000, 100, 60_000, 100] {
        out.buffer().resize(bytes, 0);
        drained(&mut out);
        assert!(out.capacity() <= 4096, "after {bytes} bytes it keeps {}", out.capacity());
    }
}

#[test]
fn a_reply_that_cannot_be_encoded_leaves_nothing_behind() {
    let mut out = SendBuffer::default();
    out.buffer().extend(b"before");
    assert!(out.push_reply(1, 4, &FetchResponse::default().with_session_id(9)).is_err());
    assert_eq!(drained(&mut out).received, b"before");
}

#[tokio::test]
async fn a_real_socket_gets_everything_and_a_file_that_shrank_is_an_error() {
    let sample = Sample::new(8 << 20);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut sender = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (mut receiver, _) = listener.accept().await.unwrap();
    let mut out = SendBuffer::default();
    out.buffer().extend(b"head");
    out.push_file(sample.range(0, 8 << 20)).unwrap();
    out.buffer().extend(b"tail");
    let mut received = vec![0; out.len()];
    tokio::try_join!(poll_fn(|cx| out.poll_flush(cx, &mut sender)), receiver.read_exact(&mut received))
        .unwrap();
    assert!(received == [b"head", &sample.bytes[..], b"tail"].concat());

    let shrinking = Sample::new(30_000);
    out.push_file(shrinking.range(0, 30_000)).unwrap();
    shrinking.file.set_size(100).unwrap();
    let error = poll_fn(|cx| out.poll_flush(cx, &mut sender)).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
}

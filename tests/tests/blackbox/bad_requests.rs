//! Bad bytes cost their sender a connection or an error code, and cost nobody else anything.

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, DescribeGroupsRequest};
use kafka_protocol::protocol::Request;
use tailrace_tests::batch::{ATTRIBUTES_AT, COUNT_AT, HEADER_BYTES, LENGTH_AT, MAGIC_AT};
use tailrace_tests::*;

/// A frame with a true length, and a header that has no client id.
fn framed(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let length = 10 + body.len() as i32;
    [&length.to_be_bytes()[..], &key.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff], body]
        .concat()
}

#[test]
fn a_bad_frame_closes_its_connection_and_no_other() -> Result<()> {
    const HUGE: [u8; 4] = i32::MAX.to_be_bytes();
    let (metadata, produce) = (ApiKey::Metadata as i16, ApiKey::Produce as i16);
    let client = shared()?;
    client.create(NewTopic::new("frames", 1))?;
    let mut bystander = client.leader("frames", 0)?;
    let cases = [
        ("a negative length", [&[0xff; 4][..], &[0; 20]].concat()),
        ("an empty frame", [&[0; 4][..], &[0; 20]].concat()),
        ("a frame of one byte", [&[0, 0, 0, 1, 0][..], &[0; 20]].concat()),
        ("a frame of 2 GiB", [&HUGE[..], &[0; 20]].concat()),
        ("a frame just over the limit", [&((100 << 20) + 1_i32).to_be_bytes()[..], &[0; 20]].concat()),
        ("HTTP", b"GET / HTTP/1.1\r\nHost: broker\r\n\r\n".to_vec()),
        ("an unknown API", framed(9_999, 0, &[])),
        ("an unknown version", framed(metadata, 99, &[0; 8])),
        ("a version of Produce from before batches", framed(produce, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0])),
        ("no body", framed(metadata, 1, &[])),
        ("a string that runs past the end", framed(metadata, 1, &[0, 0, 0, 1, 0x7f, 0xff, b'x'])),
        ("two billion topics", framed(metadata, 1, &HUGE)),
        ("two billion topics, compactly", framed(metadata, 12, &[0, 0xff, 0xff, 0xff, 0xff, 0x07])),
        (
            "two billion topics to write to",
            framed(produce, 7, &[&[0xff, 0xff, 0, 1, 0, 0, 0, 0][..], &HUGE].concat()),
        ),
        ("an endless varint", framed(metadata, 12, &[0xff; 16])),
    ];
    for (written, (what, bytes)) in (0..).zip(cases) {
        let mut offender = client.leader("frames", 0)?;
        offender.write(&bytes)?;
        offender.wait_closed().context(what)?;
        assert_eq!(bystander.produce("frames", 0, Acks::All, &Batch::of([what])).context(what)?, written);
    }
    Ok(())
}

#[test]
fn half_a_request_stores_nothing_and_holds_nobody_up() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("halves", 1))?;
    let request = frame(Connection::BY_NAME, &produce_request("halves", 0, Acks::All, &Batch::of(["cut"])))?;
    let mut stalled = Vec::new();
    for length in [2, 6, 20, request.len() - 1] {
        let mut connection = client.leader("halves", 0)?;
        connection.write(&request[..length])?;
        stalled.push(connection);
    }
    client.append("halves", 0, Batch::of(["whole"]))?;
    for mut connection in stalled {
        connection.finish_writing()?;
        connection.wait_closed()?;
    }
    assert_eq!(client.values("halves", 0)?, ["whole"]);
    Ok(())
}

#[test]
fn a_bad_batch_gets_kafkas_code_and_is_not_stored() -> Result<()> {
    use ResponseError::*;
    let client = shared()?;
    client.create(NewTopic::new("batches", 1))?;
    let good = || Batch::of(["one", "two"]);
    let mut flipped = good();
    flipped.0[HEADER_BYTES + 7] ^= 1;
    let tomorrow = batch::now_ms() + 86_400_000;
    let cases = [
        ("a flipped bit", flipped, CorruptMessage),
        ("a length below the header's", good().patched(LENGTH_AT, &5_i32.to_be_bytes()), CorruptMessage),
        ("a length past the end", good().patched(LENGTH_AT, &9_999_i32.to_be_bytes()), InvalidRecord),
        ("no batch", Batch(Vec::new()), InvalidRecord),
        ("two batches", Batch([good().0, good().0].concat()), InvalidRecord),
        ("an old format", good().patched(MAGIC_AT, &[1]), InvalidRecord),
        ("too high a count", good().patched(COUNT_AT, &i32::MAX.to_be_bytes()), InvalidRecord),
        ("too low a count", good().patched(COUNT_AT, &1_i32.to_be_bytes()), InvalidRecord),
        ("a record that runs past the end", good().patched(HEADER_BYTES, &[0x7e]), InvalidRecord),
        ("a control batch", good().patched(ATTRIBUTES_AT, &[0, 0x20]), InvalidRecord),
        ("a timestamp in the future", Batch::timed([(tomorrow, "early")]), InvalidTimestamp),
        ("more than max.message.bytes", Batch::of([vec![0; 1_100_000]]), MessageTooLarge),
    ];
    let mut leader = client.leader("batches", 0)?;
    let (mut answers, mut expected) = (Vec::new(), Vec::new());
    for (what, batch, code) in cases {
        answers.push((what, refusal(leader.produce("batches", 0, Acks::All, &batch).context(what))));
        expected.push((what, code));
    }
    assert_eq!(answers, expected);

    // Kafka's own code for these depends on which library throws, so any refusal will do.
    for codec in 1..=7 {
        refusal(leader.produce("batches", 0, Acks::All, &good().patched(ATTRIBUTES_AT, &[0, codec])));
    }
    assert_eq!(refusal(leader.produce("batches", 1, Acks::All, &good())), UnknownTopicOrPartition);
    leader.send(Connection::BY_NAME, &produce_request("batches", 0, Acks::All, &good()).with_acks(2))?;
    assert_eq!(refusal(leader.receive_produced()), InvalidRequiredAcks);

    assert_eq!(leader.produce("batches", 0, Acks::All, &good())?, 0);
    assert_eq!(client.values("batches", 0)?, ["one", "two"]);
    Ok(())
}

#[test]
fn text_that_is_not_utf8_is_read_as_kafka_reads_it() -> Result<()> {
    let client = shared()?;
    client.create(NewTopic::new("latin", 1))?;
    // The second outgrows a string of the protocol once it is mended.
    for (sent, mended) in [(1, 2), (15_000, 10_922)] {
        let (sent, mended) = ("é".repeat(sent), "\u{fffd}".repeat(mended));
        let mut group = Group::find(&client, &mended, "latin")?;
        let mut commit =
            group.commit_request(&Membership::outsider(), 0, 7).with_group_id(text(&sent).into());
        commit.topics[0].partitions[0].committed_metadata = Some(text("é"));
        let join = group.join_request(30_000)?.with_group_id(text(&sent).into());
        let describe = new!(DescribeGroupsRequest { groups: vec![text(&sent).into()] });
        let connection = &mut group.connection;
        for version in [7, 8] {
            check(call_in_latin1(connection, version, &commit)?.topics[0].partitions[0].error_code)?;
        }
        let joined = call_in_latin1(connection, 3, &join)?;
        check(joined.error_code)?;
        assert_eq!(joined.members[0].metadata, join.protocols[0].metadata);
        let described = call_in_latin1(connection, 4, &describe)?.groups.remove(0);
        assert_eq!((described.group_id.as_str(), described.members.len()), (&*mended, 1));
        assert_eq!(group.offsets()?, [(0, 7)].into());
    }
    let mut leader = client.leader("latin", 0)?;
    let written =
        call_in_latin1(&mut leader, 7, &produce_request("é", 0, Acks::All, &Batch::timed([(0, "a")])))?;
    let code = written.responses[0].partition_responses[0].error_code;
    assert_eq!(refusal(check(code)), ResponseError::UnknownTopicOrPartition);
    Ok(())
}

fn call_in_latin1<R: Request>(connection: &mut Connection, version: i16, request: &R) -> Result<R::Response> {
    connection.send_frame(&mut frame_in_latin1(version, request)?)?;
    connection.receive::<R>(version)
}

//! Batches that are refused as they are produced.

use anyhow::Result;
use kafka_protocol::ResponseError::{self, InvalidRecord, InvalidTopicException, MessageTooLarge};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use tailrace_tests::batch::now_ms;
use tailrace_tests::*;
use tailrace_types::ProducerId;

use super::schedule::TIMERS;
use super::scheduler::DELIVER_AT;
use super::{HOUR_MS, Schedule, Timer};

const DAY_MS: i64 = 24 * HOUR_MS;

/// The record is refused as the third of its batch, and so are those around it.
fn assert_faulty(schedule: &Schedule, timer: Timer, code: ResponseError, reason: &str) -> Result<()> {
    let sound = Timer::new("sound", "");
    let batch = Timer::batch(&[sound.clone(), Timer::cancel("sound"), timer, sound])?;
    let (topic, mut leader) = (&schedule.topic, schedule.client.leader(&schedule.topic, 0)?);
    let end = leader.offset_at(topic, 0, LATEST)?;
    let reply = leader.call(Connection::BY_NAME, &produce_request(topic, 0, Acks::All, &batch))?;
    let answer = &reply.responses[0].partition_responses[0];
    assert_eq!(answer.error_code, code.code(), "{reason}: {answer:?}");
    assert!(answer.error_message.as_ref().is_some_and(|it| it.contains(reason)), "{reason}: {answer:?}");
    // Java fails the records that are named with their own messages, and the others with a general one.
    let named = answer.record_errors.iter().map(|it| {
        (it.batch_index, it.batch_index_error_message.as_ref().is_some_and(|it| it.contains(reason)))
    });
    assert_eq!(Vec::from_iter(named), [(2, true)], "{answer:?}");
    assert_eq!(leader.offset_at(topic, 0, LATEST)?, end);
    Ok(())
}

#[test]
fn a_bad_time_or_a_cancel_without_a_key_is_refused_with_the_reason() -> Result<()> {
    let client = shared()?;
    let (schedule, timer, now) = (Schedule::new(&client, "ill-timed")?, || Timer::new("k", "v"), now_ms());
    let malformed = "give milliseconds since 1970 as decimal text";
    for (timer, reason) in [
        (timer().at("tomorrow"), r#"tailrace-deliver-at is "tomorrow""#),
        (timer().at("2027-01-31T09:30:00"), malformed),
        (timer().at("2027-02-30T09:30:00Z"), malformed),
        (timer().at(-1), malformed),
        (timer().at(format!("{now}.5")), malformed),
        (timer().at(""), malformed),
        (timer().header(DELIVER_AT, None), malformed),
        (timer().at(now / 1000 + 60), "looks like seconds"),
        (timer().at(now + 732 * DAY_MS), "more than 731 days ahead"),
        (timer().at(now * 1000), "days ahead"),
        (timer().at("9".repeat(30)), "days ahead"),
        (timer().at("2999-01-01T00:00:00Z"), "days ahead"),
        (timer().header("Tailrace-Cancel", None), r#""Tailrace-Cancel" is not known"#),
        (Timer::cancel("").keyless(), "tailrace-cancel needs a key"),
    ] {
        assert_faulty(&schedule, timer, InvalidRecord, reason)?;
    }

    // librdkafka gives the record up at once, and goes on with the next.
    let scheduler = schedule.scheduler(&[])?;
    let refused = scheduler.write([timer().at("tomorrow")]).unwrap_err().downcast::<KafkaError>()?;
    assert_eq!(refused.rdkafka_error_code(), Some(RDKafkaErrorCode::InvalidRecord));
    scheduler.write([timer().at(now + 730 * DAY_MS)])?;
    assert_eq!(schedule.counts()?, [1, 0, 0]);
    Ok(())
}

#[test]
fn the_broker_logs_the_reason_since_librdkafka_does_not_show_it() -> Result<()> {
    let cluster = TestCluster::running(1, &[])?;
    let schedule = Schedule::new(&cluster.client(), "orders")?;
    assert!(schedule.scheduler(&[])?.write([Timer::new("k", "v").at("tomorrow")]).is_err());
    wait::until("the warning", || {
        let log = cluster.log_tails();
        anyhow::ensure!(log.lines().any(|it| it.contains("orders") && it.contains("tomorrow")), "{log}");
        Ok(())
    })
}

#[test]
fn a_record_that_the_target_would_refuse_is_refused_with_the_reason() -> Result<()> {
    let client = shared()?;
    let schedule =
        Schedule::without_target(&client, NewTopic::new("unfit", 1).config("max.message.bytes", "30000000"))?;
    let sized = |bytes| Timer::new("k", "x".repeat(bytes));
    // A missing target is taken to have the default settings.
    assert_faulty(&schedule, sized(1_100_000), MessageTooLarge, "at most 1048588")?;
    schedule.create_target(1, &[("cleanup.policy", "compact"), ("max.message.bytes", "1000")])?;
    assert_faulty(
        &schedule,
        Timer::new("", "v").keyless(),
        InvalidRecord,
        "no key, and the target is compacted",
    )?;
    // A batch adds 71 bytes to a value of this size.
    assert_faulty(
        &schedule,
        sized(930),
        MessageTooLarge,
        "takes 1001 bytes, and the target takes at most 1000",
    )?;
    // These arrive together, and cannot leave so.
    client.append(&schedule.topic, 0, Timer::batch(&[sized(929), sized(929), sized(10)])?)?;
    schedule.wait_for_counts([0, 3, 0])?;

    let packing = schedule.scheduler(&[("compression.type", "zstd"), ("message.max.bytes", "30000000")])?;
    let refuses = |bytes| {
        let refused = packing.write([sized(bytes)]).unwrap_err().downcast::<KafkaError>()?;
        assert_eq!(refused.rdkafka_error_code(), Some(RDKafkaErrorCode::MessageSizeTooLarge));
        anyhow::Ok(())
    };
    refuses(2000)?;
    schedule.configure(&schedule.target, "max.message.bytes", "30000000")?;
    refuses(16 << 20)?;
    let huge = Timer::batch(&[sized(8 << 20), sized(8 << 20)])?;
    let written = client.leader(&schedule.topic, 0)?.produce(&schedule.topic, 0, Acks::All, &huge);
    assert_eq!(refusal(written), MessageTooLarge);
    packing.write([sized((16 << 20) - 100)])?;
    schedule.wait_for_counts([0, 4, 0])
}

#[test]
fn a_client_can_neither_pose_as_a_broker_nor_write_among_the_timers() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "posed")?;
    schedule.write([Timer::new("k", "first")])?;
    schedule.wait_for_counts([0, 1, 0])?;
    let delivered = client.batches(&schedule.target, 0)?.remove(0);
    let id = i64::from_be_bytes(delivered.bytes[batch::PRODUCER_AT..][..8].try_into()?);
    assert!(ProducerId(id).is_brokers());
    // Such a batch would make the target take later deliveries for repeats.
    for (topic, id) in [(&schedule.target, id), (&schedule.topic, ProducerId::of_broker(7).0)] {
        let forged = Batch::of(["forged"]).sequenced(Producer { id, epoch: i16::MAX - 1 }, 0);
        assert_eq!(refusal(client.leader(topic, 0)?.produce(topic, 0, Acks::All, &forged)), InvalidRecord);
    }
    let written = client.leader(TIMERS, 0)?.produce(TIMERS, 0, Acks::All, &Batch::of(["forged"]));
    assert_eq!(refusal(written), InvalidTopicException);
    let trimmed = client.leader(TIMERS, 0)?.call(2, &delete_records_request(TIMERS, 0, -1))?;
    assert_ne!(trimmed.topics[0].partitions[0].error_code, 0);
    assert!(client.delete(TIMERS).is_err() && client.grow(TIMERS, 7).is_err());

    // The target stays open to its own producers.
    client.append(&schedule.target, 0, Batch::of(["direct"]))?;
    schedule.write([Timer::new("k", "second")])?;
    schedule.wait_for_counts([0, 2, 0])?;
    assert_eq!(schedule.values()?, ["first", "direct", "second"]);
    Ok(())
}

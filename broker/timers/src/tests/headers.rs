//! What is refused as it is produced.

use tailrace_log::batch;
use tailrace_settings::MAX_SCHEDULE_DELAY_MS;
use tailrace_types::Timestamp;

use super::{cancel, record};
use crate::headers::{Request, request_of};
use crate::{CANCEL, DELIVER_AT, Refusal, TargetRules, check};

/// 2027-01-15T08:00:00Z
const NOW: i64 = 1_800_000_000_000;
const ANY: TargetRules = TargetRules { max_batch_bytes: 1 << 20, needs_keys: false };

fn refusal_of(time: &str) -> Option<Refusal> {
    check(&record(None, "", &[(DELIVER_AT, time)]), ANY, Timestamp(NOW)).map(|(_, refusal)| refusal)
}

#[test]
fn times_are_read_as_people_write_them_and_never_rounded_down() {
    for (text, after_ms) in [
        ("1800000000000", 0),
        (" 1800000000005\n", 5),
        ("2027-01-15T08:00:00Z", 0),
        ("2027-01-15t08:00:00.25z", 250),
        ("2027-01-15 09:00:01+01:00", 1000),
        ("2027-01-15T08:00:00.000001Z", 1),
        ("2027-01-15T09:00+01:00[Europe/Paris]", 0),
    ] {
        let visit = |record: batch::RecordView| {
            assert_eq!(request_of(&record), Ok(Request::At(Timestamp(NOW + after_ms))))
        };
        record(None, "", &[(DELIVER_AT, "the last one counts"), (DELIVER_AT, text)])
            .for_each_record(visit)
            .unwrap();
        assert_eq!(refusal_of(text), None);
    }
}

#[test]
fn a_time_that_is_not_meant_is_refused() {
    for text in [
        "",
        "soon",
        "30m",
        "-5",
        "1.8e12",
        "1800000000000.0",
        "2027-01-15",
        "2027-01-15T08:00:00",
        "\0\0\x01£",
    ] {
        assert_eq!(refusal_of(text), Some(Refusal::Malformed(text.into())));
    }
    for text in [&(NOW + MAX_SCHEDULE_DELAY_MS + 1).to_string(), "9999-01-01T00:00:00Z", &"9".repeat(30)] {
        assert_eq!(refusal_of(text), Some(Refusal::TooDistant(text.into())));
    }
    assert_eq!(refusal_of("1800001800"), Some(Refusal::Seconds(1_800_001_800)));
    for text in ["0", "1", "1000000000", "1969-07-20T20:17:00Z", &(NOW + MAX_SCHEDULE_DELAY_MS).to_string()] {
        assert_eq!(refusal_of(text), None, "{text}");
    }
}

#[test]
fn a_misspelt_header_is_refused_and_others_are_left_alone() {
    let refusal = |name| check(&record(Some("a"), "", &[(CANCEL, ""), (name, "1")]), ANY, Timestamp(NOW));
    for name in
        ["Tailrace-Deliver-At", "tailrace_deliver_at", "tailrace-delay", " tailrace-cancel", "tailrace"]
    {
        assert_eq!(refusal(name), Some((0, Refusal::UnknownHeader(name.into()))));
    }
    for name in ["", "tail", "deliver-at", "via-tailrace", DELIVER_AT] {
        assert_eq!(refusal(name), None, "{name}");
    }
}

#[test]
fn the_first_record_at_fault_is_named_and_a_cancel_is_not_held_to_the_targets_rules() {
    let (now, strict) = (Timestamp(NOW), TargetRules { max_batch_bytes: 0, needs_keys: true });
    assert_eq!(check(&cancel("a"), strict, now), None);
    assert_eq!(check(&record(None, "", &[(CANCEL, "")]), ANY, now), Some((0, Refusal::CancelWithoutKey)));
    let batch = batch::build([(Some(&b"a"[..]), None), (None, None), (None, None)], now);
    assert_eq!(check(&batch, TargetRules { needs_keys: true, ..ANY }, now), Some((1, Refusal::MissingKey)));
}

#[test]
fn a_record_fits_its_target_exactly_if_its_own_batch_does() {
    for length in [0, 50, 60, 70, 8170, 8190, 20_000] {
        let batch = record(Some("a"), &"x".repeat(length), &[("b", "c")]);
        let within = |max_batch_bytes| check(&batch, TargetRules { max_batch_bytes, ..ANY }, Timestamp(NOW));
        let (bytes, limit) = (batch.size(), batch.size() - 1);
        assert_eq!((within(bytes), within(limit)), (None, Some((0, Refusal::TooLarge { bytes, limit }))));
    }
}

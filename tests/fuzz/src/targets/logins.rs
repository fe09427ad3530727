//! The two headers of RocketMQ's login: the authorization, and the date that it signs.

use jiff::tz::Offset;
use ring::hmac;
use tailrace_rocketmq::login::{Signature, sign};
use tailrace_types::Timestamp;

use crate::Target;
use crate::samples::NOW;

pub const TARGET: Target = Target { name: "logins", run, seeds, max_heap_bytes: |input| 4096 + 32 * input };

const SECRET: &str = "secret";
/// It stands for the date's signature, so that mutated dates are read.
const SIGNATURE: &str = "#";
const OFFSETS: [Offset; 3] = [Offset::MIN, Offset::constant(8), Offset::MAX];
const DAY_MS: i64 = 86_400_000;

/// A zero parts the two.
fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (authorization, date) = text.split_once('\0').map_or((&*text, None), |(it, date)| (it, Some(date)));
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, SECRET.as_bytes());
    let mac = hex::encode(hmac::sign(&key, date.unwrap_or_default().as_bytes()));
    let authorization = authorization.replacen(SIGNATURE, &mac, 1);
    let Ok(signature) = Signature::parse(Some(&authorization), date) else { return false };

    assert!(!signature.access_key.is_empty());
    for wrong in [None, Some("another")] {
        assert!(signature.verify(wrong, NOW, &OFFSETS).is_err(), "it needs no secret");
    }
    let is_good_at =
        |days: i64| signature.verify(Some(SECRET), Timestamp(NOW.0 + days * DAY_MS), &OFFSETS).is_ok();
    let is_good = is_good_at(0);
    assert!(!is_good || authorization.to_ascii_lowercase().contains(&mac), "it needs no signature");
    assert!(!is_good || !(is_good_at(-3) || is_good_at(3)), "it is good for days");
    is_good
}

fn seeds() -> Vec<Vec<u8>> {
    let ((date, signed), (local, _)) =
        (sign("KEY", SECRET, NOW), sign("", "", Timestamp(NOW.0 + DAY_MS / 3)));
    let of_go = "MQv2-HMAC-SHA1 Credential=KEY//Rocketmq, SignedHeaders=x-mq-date-time, Signature=#";
    [(&*signed, &*date), (of_go, &date), (of_go, &local), (of_go, "2023-11-14T23:13:20.123456789+01:00")]
        .map(|(authorization, date)| format!("{authorization}\0{date}").into())
        .into()
}

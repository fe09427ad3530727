use jiff::tz::offset;
use tailrace_types::Timestamp;

use super::NOW;
use crate::login::{Signature, sign};

fn check((date, authorization): &(String, String), secret: Option<&str>, hours: &[i8]) -> Result<(), String> {
    let offsets: Vec<_> = hours.iter().copied().map(offset).collect();
    let signature = Signature::parse(Some(authorization), Some(date)).map_err(|it| it.message)?;
    assert_eq!(signature.access_key, "KEY");
    signature.verify(secret, NOW, &offsets).map_err(|it| it.message)
}

#[test]
fn a_signature_is_read_as_each_client_spells_it() {
    // From `openssl dgst -sha1 -hmac secret`.
    const MAC: &str = "abff089103b7c6abf9910df450acd15552f5dff3";
    for (credential, mac) in [("KEY", MAC.to_uppercase()), ("KEY//Rocketmq", MAC.into())] {
        let header =
            format!("MQv2-HMAC-SHA1 Credential={credential}, SignedHeaders=x-mq-date-time, Signature={mac}");
        assert_eq!(check(&("20270131T093000Z".into(), header), Some("secret"), &[]), Ok(()));
    }
}

#[test]
fn a_wrong_secret_and_an_unknown_key_get_the_same_answer() {
    let wrong = check(&sign("KEY", "secret", NOW), Some("other"), &[]).unwrap_err();
    assert_eq!(check(&sign("KEY", "", NOW), None, &[]).unwrap_err(), wrong);
    let unsigned = Signature::parse(Some("MQv2-HMAC-SHA1 Credential=, Signature=00"), Some("x")).unwrap_err();
    assert!(unsigned.message.contains("needs a login"), "{unsigned}");
}

#[test]
fn a_date_may_be_15_minutes_off_in_utc_or_at_a_listed_offset() {
    let off =
        |seconds: i64, hours| check(&sign("KEY", "s", Timestamp(NOW.0 + seconds * 1000)), Some("s"), hours);
    assert_eq!((off(900, &[]), off(-900, &[])), (Ok(()), Ok(())));
    assert!(off(-901, &[]).unwrap_err().contains("15 minutes behind"));
    assert!(off(8 * 3600, &[]).unwrap_err().contains("480 minutes ahead of"));
    assert_eq!((off(8 * 3600, &[8]), off(0, &[8])), (Ok(()), Ok(())));
    assert!(off(8 * 3600 + 901, &[8]).is_err());
}

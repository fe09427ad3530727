//! RocketMQ's login: each call has a date, signed with the secret of an access key.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use ring::hmac;
use tailrace_types::Timestamp;

use crate::{Code, Refusal};

pub const AUTHORIZATION: &str = "authorization";
pub const DATE: &str = "x-mq-date-time";
pub const CLIENT_ID: &str = "x-mq-client-id";
pub const NAMESPACE: &str = "x-mq-namespace";

const ALGORITHM: &str = "MQv2-HMAC-SHA1";
const DATE_FORMAT: &str = "%Y%m%dT%H%M%SZ";
/// Whoever has seen a signature can use it for this long.
const MAX_SKEW_SECONDS: i64 = 15 * 60;

#[derive(Debug, PartialEq)]
pub struct Signature<'a> {
    pub access_key: &'a str,
    date: &'a str,
    mac: [u8; 20],
}

impl<'a> Signature<'a> {
    pub fn parse(authorization: Option<&'a str>, date: Option<&'a str>) -> Result<Signature<'a>, Refusal> {
        let fields = authorization.and_then(|it| it.strip_prefix(ALGORITHM)).unwrap_or_default();
        let field = |name| fields.split(',').find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='));
        // The Go client adds a region and a service.
        let access_key = field("Credential").and_then(|it| it.split('/').next()).filter(|it| !it.is_empty());
        let (Some(access_key), Some(date)) = (access_key, date) else {
            return Code::Unauthorized
                .because("this cluster needs a login; give the client an access key and its secret");
        };
        let mut mac = [0; 20];
        match hex::decode_to_slice(field("Signature").unwrap_or_default(), &mut mac) {
            Ok(()) => Ok(Signature { access_key, date, mac }),
            Err(_) => Code::Unauthorized.because("the signature is not 40 hexadecimal digits"),
        }
    }

    /// `secret` is `None` for a key that does not exist. The date may be in UTC, or at one of `utc_offsets`.
    pub fn verify(
        &self,
        secret: Option<&str>,
        now: Timestamp,
        utc_offsets: &[Offset],
    ) -> Result<(), Refusal> {
        let is_right =
            hmac::verify(&key(secret.unwrap_or_default()), self.date.as_bytes(), &self.mac).is_ok();
        if !is_right || secret.is_none() {
            return Code::Unauthorized.because("the access key is not known, or the secret is wrong");
        }
        let skew = |time: jiff::Timestamp| time.as_second() - now.0 / 1000;
        let skews: Vec<_> = match DateTime::strptime(DATE_FORMAT, self.date) {
            Ok(date) => {
                let offsets = [Offset::UTC].into_iter().chain(utc_offsets.iter().copied());
                offsets.filter_map(|offset| offset.to_timestamp(date).ok()).map(skew).collect()
            }
            // The Rust client's way.
            Err(_) => self.date.parse().map(skew).into_iter().collect(),
        };
        match skews.first() {
            None => Code::Unauthorized.because(format!("{DATE} is not a time such as 20270131T093000Z")),
            Some(_) if skews.iter().any(|skew| skew.abs() <= MAX_SKEW_SECONDS) => Ok(()),
            Some(skew) => Code::Unauthorized.because(format!(
                "the signed date, {}, is {} minutes {} the broker's clock, and may be 15. The Java, Go and Python \
                 clients sign their local time: run the client in UTC, or add its offset from UTC to {}",
                self.date,
                (skew.abs() + 30) / 60,
                if *skew > 0 { "ahead of" } else { "behind" },
                tailrace_settings::rocketmq::UTC_OFFSETS,
            )),
        }
    }
}

fn key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes())
}

/// What a client sends as [`DATE`] and as [`AUTHORIZATION`].
pub fn sign(access_key: &str, secret: &str, at: Timestamp) -> (String, String) {
    let date = jiff::Timestamp::from_millisecond(at.0).unwrap_or_default().strftime(DATE_FORMAT).to_string();
    let mac = hex::encode_upper(hmac::sign(&key(secret), date.as_bytes()));
    (date, format!("{ALGORITHM} Credential={access_key}, SignedHeaders={DATE}, Signature={mac}"))
}

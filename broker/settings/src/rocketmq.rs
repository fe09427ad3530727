//! The settings of the port for RocketMQ's clients, and the configs of the groups that they create.

use std::time::Duration;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;

use crate::broker::Given;
use crate::definition::items;

pub const UTC_OFFSETS: &str = "tailrace.rocketmq.client.utc.offsets";
pub const MAX_CHECKS: i64 = 100;

/// RocketMQ's 16 retries, as its gRPC clients are told them. The last two pauses are for a group with more.
pub const DELIVERIES: &str = "17";
pub const BACKOFF_MS: &str = "1000,5000,10000,30000,60000,120000,180000,240000,300000,360000,420000,480000,540000,600000,1200000,1800000,3600000,7200000";

#[derive(Clone, Debug)]
pub struct RocketMqSettings {
    /// Of a half message.
    pub first_check_after: Duration,
    pub check_interval: Duration,
    pub max_checks: u8,
    /// Beside UTC, where a signed date may be from.
    pub utc_offsets: Vec<Offset>,
}

impl RocketMqSettings {
    pub(crate) fn of(given: &Given) -> RocketMqSettings {
        RocketMqSettings {
            first_check_after: given.millis("tailrace.rocketmq.transaction.timeout.ms"),
            check_interval: given.millis("tailrace.rocketmq.transaction.check.interval.ms"),
            max_checks: given.get("tailrace.rocketmq.transaction.check.max"),
            utc_offsets: utc_offsets(&given.get::<String>(UTC_OFFSETS)).expect("a checked value"),
        }
    }
}

pub(crate) fn utc_offsets(list: &str) -> Option<Vec<Offset>> {
    items(list).map(|item| DateTimeParser::new().parse_time_zone(item).ok()?.to_fixed_offset().ok()).collect()
}

//! The APIs about quotas, and Kafka's names for quotas.

pub mod alter_client_quotas;
pub mod describe_client_quotas;

use tailrace_metadata::quotas::Flow;

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
pub const RATES: [(&str, Flow); 2] =
    [("producer_byte_rate", Flow::Produce), ("consumer_byte_rate", Flow::Fetch)];

//! The headers of a dead letter (KIP-1191). Each holds text.

pub const TOPIC: &str = "__dlq.errors.topic";
pub const PARTITION: &str = "__dlq.errors.partition";
pub const OFFSET: &str = "__dlq.errors.offset";
pub const GROUP: &str = "__dlq.errors.group";
pub const DELIVERIES: &str = "__dlq.errors.delivery.count";
pub const MESSAGE: &str = "__dlq.errors.message";
/// Ours. It tells a topic from a later one of the same name.
pub const TOPIC_ID: &str = "__dlq.errors.topic.id";

pub const HEADERS: [&str; 7] = [TOPIC, PARTITION, OFFSET, GROUP, DELIVERIES, MESSAGE, TOPIC_ID];

/// The messages. The first two are in Kafka's words, which programs may look for.
pub const REJECTED: &str = "Offset rejected by client.";
pub const EXHAUSTED: &str = "Offset delivery count exceeded the threshold.";
pub const EXPIRED: &str = "Offset deleted by retention between deliveries.";

/// Whether the header is one that a letter adds to its record's.
pub fn is_own(name: &[u8]) -> bool {
    HEADERS.iter().any(|own| own.as_bytes() == name)
}

/// One word for a letter's message.
pub fn short_cause(message: &str) -> &str {
    match message {
        REJECTED => "rejected",
        EXHAUSTED => "exhausted",
        EXPIRED => "expired",
        other => other,
    }
}

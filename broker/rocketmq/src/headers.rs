//! The headers that hold a message's system properties, and how user properties keep clear of them.

use std::borrow::Cow;

use tailrace_log::batch::RecordView;
pub use tailrace_timers::{DELIVER_AT, MESSAGE_ID};

pub const TAG: &str = "tag";
/// Joined by spaces.
pub const KEYS: &str = "keys";
/// Only where the group equals the first key, since the record's key then does not show that there is one.
pub const MESSAGE_GROUP: &str = "message-group";
pub const TRACE_CONTEXT: &str = "trace-context";
const SYSTEM: [&str; 6] = [TAG, KEYS, MESSAGE_ID, MESSAGE_GROUP, TRACE_CONTEXT, DELIVER_AT];

/// Goes before a user property that has a system header's name, or would seem to have had one.
const ESCAPE: &str = "property.";

fn needs_escape(name: &str) -> bool {
    SYSTEM.contains(&name.trim_start_matches(ESCAPE))
}

pub fn header_of_property(name: &str) -> Cow<'_, str> {
    if needs_escape(name) { format!("{ESCAPE}{name}").into() } else { name.into() }
}

/// `None` for a system header.
pub fn property_of_header(name: &str) -> Option<&str> {
    if needs_escape(name) { name.strip_prefix(ESCAPE) } else { Some(name) }
}

/// The last of that name, as for Kafka's clients.
pub fn find<'a>(record: &RecordView<'a>, name: &str) -> Option<&'a [u8]> {
    record.headers().filter(|(own, _)| *own == name.as_bytes()).last()?.1
}

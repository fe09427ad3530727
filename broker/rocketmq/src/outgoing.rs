//! A producer's message, checked and turned into a record: [`Outgoing`].

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use tailrace_log::batch;
use tailrace_settings::MAX_SCHEDULE_DELAY_MS;
use tailrace_types::Timestamp;

use crate::headers::{DELIVER_AT, KEYS, MESSAGE_GROUP, MESSAGE_ID, TAG, TRACE_CONTEXT, header_of_property};
use crate::proto::{Encoding, Message, MessageType, SystemProperties};
use crate::refusal::quoted;
use crate::{Code, Refusal};

// RocketMQ's limits.
pub const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_PROPERTIES: usize = 128;
const MAX_PROPERTY_BYTES: usize = 16 << 10;
const MAX_POSTPONEMENT: Duration = Duration::from_secs(3600);
/// It is also the transaction's id.
pub const MAX_ID_BYTES: usize = 128;
/// The names by which filters know the system properties.
const RESERVED: [&str; 3] = ["TAGS", "KEYS", "UNIQ_KEY"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Delayed(Timestamp),
    /// Once committed it is still not delivered before `due`.
    Half {
        due: Option<Timestamp>,
        first_check_after: Option<Duration>,
    },
}

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub id: String,
    pub kind: Kind,
    /// The record's key, value and headers, as a batch holds them.
    pub content: Bytes,
}

impl Outgoing {
    /// `room` is what the request's compressed bodies may still unpack to.
    pub fn of(message: Message, now: Timestamp, room: &mut usize) -> Result<Outgoing, Refusal> {
        let system = message.system_properties.unwrap_or_default();
        check_id(&system.message_id)?;
        check_labels(&system)?;
        check_properties(&system, &Vec::from_iter(&message.user_properties))?;
        let (kind, body) = (kind_of(&system, now)?, plain_body(&system, message.body, room)?);

        let keys: Vec<_> = system.keys.iter().map(String::as_str).filter(|key| !key.is_empty()).collect();
        let (joined, group) = (keys.join(" "), given(&system.message_group));
        let due = system.delivery_timestamp.map(|time| time.to_millis().0.max(0).to_string());
        let own = [
            (TAG, given(&system.tag)),
            (KEYS, Some(&*joined).filter(|_| !keys.is_empty())),
            (MESSAGE_ID, Some(&system.message_id)),
            (MESSAGE_GROUP, group.filter(|group| begins_with_key(joined.as_bytes(), group.as_bytes()))),
            (TRACE_CONTEXT, given(&system.trace_context)),
            (DELIVER_AT, due.as_deref()),
        ];
        let properties: Vec<_> =
            message.user_properties.iter().map(|(name, value)| (header_of_property(name), value)).collect();
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let headers: Vec<_> = own
            .chain(properties.iter().map(|(name, value)| (&**name, value.as_str())))
            .map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())))
            .collect();
        let (key, mut content) = (group.or(keys.first().copied()), Vec::with_capacity(body.len() + 128));
        batch::put_content(&mut content, key.map(str::as_bytes), Some(&body), &headers);
        Ok(Outgoing { id: system.message_id.clone(), kind, content: content.into() })
    }
}

/// Whether `key` may be the first of these joined keys, which can have spaces of their own.
pub(crate) fn begins_with_key(joined: &[u8], key: &[u8]) -> bool {
    joined.strip_prefix(key).is_some_and(|rest| rest.first().is_none_or(|next| *next == b' '))
}

/// Some clients send an empty string for none.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn check_id(id: &str) -> Result<(), Refusal> {
    match (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(()),
        false => Code::IllegalMessageId
            .because(format!("a message id has 1 to {MAX_ID_BYTES} ASCII characters, and no spaces")),
    }
}

fn check_labels(system: &SystemProperties) -> Result<(), Refusal> {
    let tag = given(&system.tag).map(|tag| (Code::IllegalMessageTag, "tag", tag));
    let group = given(&system.message_group).map(|group| (Code::IllegalMessageGroup, "message group", group));
    let keys = system.keys.iter().filter(|key| !key.is_empty());
    for (code, what, text) in keys.map(|key| (Code::IllegalMessageKey, "key", &**key)).chain(tag).chain(group)
    {
        if text.trim().is_empty() || text.contains(char::is_control) {
            return code.because(format!("the {what} {} is blank, or has a control character", quoted(text)));
        }
    }
    match tag.filter(|(_, _, tag)| tag.contains('|')) {
        Some((code, _, tag)) => code.because(format!("the tag {} has a '|', which parts tags", quoted(tag))),
        None => Ok(()),
    }
}

fn check_properties(system: &SystemProperties, properties: &[(&String, &String)]) -> Result<(), Refusal> {
    if properties.len() > MAX_PROPERTIES {
        return Code::MessagePropertiesTooLarge
            .because(format!("a message has at most {MAX_PROPERTIES} user properties"));
    }
    for (name, value) in properties {
        let fault = match RESERVED.contains(&name.as_str()) {
            true => "has the name of a system property",
            false if [name, value].iter().any(|it| it.contains(char::is_control)) => {
                "has a control character"
            }
            false => continue,
        };
        return Code::IllegalMessagePropertyKey.because(format!("the property {} {fault}", quoted(name)));
    }
    let labels = system.keys.iter().chain(&system.tag).chain(&system.message_group).map(String::len);
    let bytes: usize = properties.iter().map(|(name, value)| name.len() + value.len()).chain(labels).sum();
    if bytes > MAX_PROPERTY_BYTES {
        return Code::MessagePropertiesTooLarge.because(format!(
            "the properties, keys, tag and message group have {bytes} bytes, and may have {MAX_PROPERTY_BYTES}"
        ));
    }
    Ok(())
}

/// As in RocketMQ it goes by the properties, for only a half message needs its type.
fn kind_of(system: &SystemProperties, now: Timestamp) -> Result<Kind, Refusal> {
    let kind = MessageType::try_from(system.message_type).ok();
    if kind.is_none() || given(&system.lite_topic).is_some() || system.priority.is_some() {
        return Code::Unsupported.because("lite topics and messages with a priority are not supported");
    }
    let due = system.delivery_timestamp.map(|time| time.to_millis());
    if due.is_some_and(|due| due.0 > now.0.saturating_add(MAX_SCHEDULE_DELAY_MS)) {
        let days = MAX_SCHEDULE_DELAY_MS / 86_400_000;
        return Code::IllegalDeliveryTime
            .because(format!("the delivery time is more than {days} days ahead"));
    }
    match kind {
        Some(MessageType::Transaction) => {
            let postponed = system.orphaned_transaction_recovery_duration.map(|it| it.to_std());
            if postponed.is_some_and(|it| it.is_none_or(|it| it > MAX_POSTPONEMENT)) {
                return Code::BadRequest.because("a half message's first check can wait from 0 s to an hour");
            }
            Ok(Kind::Half { due, first_check_after: postponed.flatten().filter(|it| !it.is_zero()) })
        }
        Some(MessageType::Delay) if due.is_none() => {
            Code::MessagePropertyConflictWithType.because("a delayed message needs a delivery time")
        }
        Some(MessageType::Fifo) if given(&system.message_group).is_none() => {
            Code::MessagePropertyConflictWithType.because("a FIFO message needs a message group")
        }
        _ => Ok(due.map_or(Kind::Plain, Kind::Delayed)),
    }
}

/// Kafka's clients could not tell that a value is compressed.
fn plain_body(system: &SystemProperties, mut body: Bytes, room: &mut usize) -> Result<Bytes, Refusal> {
    match Encoding::try_from(system.body_encoding) {
        Ok(Encoding::Unspecified | Encoding::Identity) => {}
        Ok(Encoding::Gzip) => {
            let mut plain = Vec::new();
            let read =
                flate2::read::MultiGzDecoder::new(&body[..]).take(*room as u64 + 1).read_to_end(&mut plain);
            read.or_else(|error| Code::MessageCorrupted.because(format!("the body is not gzip: {error}")))?;
            *room = room.checked_sub(plain.len()).ok_or_else(|| {
                Code::MessageBodyTooLarge
                    .refusal(format!("a request's compressed bodies may unpack to {MAX_BODY_BYTES} bytes"))
            })?;
            body = plain.into();
        }
        Err(_) => return Code::MessageCorrupted.because("the body's encoding is neither IDENTITY nor GZIP"),
    }
    match body.len() {
        0 => Code::MessageBodyEmpty.because("the body is empty"),
        1..=MAX_BODY_BYTES => Ok(body),
        bytes => Code::MessageBodyTooLarge
            .because(format!("the body has {bytes} bytes, and may have {MAX_BODY_BYTES}")),
    }
}

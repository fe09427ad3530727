mod login;
mod messages;
mod selectors;

use tailrace_types::Timestamp;

use crate::proto::{Message, SystemProperties};
use crate::{MAX_BODY_BYTES, Outgoing, Refusal};

/// 2027-01-31T09:30:00Z.
const NOW: Timestamp = Timestamp(1_801_387_800_000);

fn message(properties: &[(&str, &str)], edit: impl FnOnce(&mut SystemProperties)) -> Message {
    let mut system = SystemProperties { message_id: "01AB".into(), ..SystemProperties::default() };
    edit(&mut system);
    Message {
        topic: None,
        user_properties: properties
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
        system_properties: Some(system),
        body: "body".into(),
    }
}

fn sent(message: Message) -> Result<Outgoing, Refusal> {
    Outgoing::of(message, NOW, &mut { MAX_BODY_BYTES })
}

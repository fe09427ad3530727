//! One record that a group gave up, as the command shows it: [`Letter`].

use serde::Serialize;
use tailrace_rpc::admin::{self, LetterContent, LetterId, LetterStatus};
use tailrace_rpc::dead_letter;
use tailrace_rpc::record::Field;
use tailrace_schema::Decoded;

use crate::common::output::{Row, or_dash};

const SHOWN_CHARACTERS: usize = 40;

#[derive(Serialize)]
pub struct Letter {
    #[serde(skip)]
    pub id: LetterId,
    topic: String,
    partition: i32,
    offset: i64,
    deliveries: Option<u8>,
    cause: String,
    /// When it was given up.
    time: String,
    #[serde(flatten)]
    content: LetterContent,
    pub status: LetterStatus,
    /// Whether the dead-letter topic holds the whole record.
    pub has_copy: bool,
    /// Its topic has been deleted, and its state with it.
    #[serde(skip)]
    pub is_orphan: bool,
}

impl From<admin::Letter> for Letter {
    fn from(letter: admin::Letter) -> Letter {
        let admin::Letter { id, deliveries, cause, content, status, has_copy, is_orphan, .. } = letter;
        let (LetterId { topic, partition, offset, .. }, time) =
            (id.clone(), or_dash(jiff::Timestamp::from_millisecond(letter.given_up_ms).ok()));
        let content = content.unwrap_or_default();
        Letter { id, topic, partition, offset, deliveries, cause, time, content, status, has_copy, is_orphan }
    }
}

impl Row for Letter {
    const COLUMNS: &[&str] =
        &["TOPIC", "PARTITION", "OFFSET", "DELIVERIES", "CAUSE", "TIME", "STATUS", "COPY", "KEY", "VALUE"];

    fn cells(&self) -> Vec<String> {
        let short = |field: &Option<Field>, decoded: &Option<Decoded>| {
            let text = match (decoded.as_ref().and_then(|it| it.value.as_ref()), field) {
                (Some(json), _) => json.get(),
                (None, Some(Field::Text(text))) => text,
                (None, Some(Field::Binary { .. })) => "(binary)",
                (None, None) => "-",
            };
            text.chars().take(SHOWN_CHARACTERS).collect()
        };
        vec![
            self.topic.clone(),
            self.partition.to_string(),
            self.offset.to_string(),
            or_dash(self.deliveries),
            dead_letter::short_cause(&self.cause).into(),
            self.time.clone(),
            format!("{:?}", self.status).to_lowercase(),
            if self.has_copy { "yes" } else { "no" }.into(),
            short(&self.content.key, &self.content.decoded_key),
            short(&self.content.value, &self.content.decoded_value),
        ]
    }
}

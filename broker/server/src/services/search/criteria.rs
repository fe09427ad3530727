//! What a search looks for: [`Criteria`], and their compiled form, a [`Matcher`].

use std::sync::Arc;

use kafka_protocol::ResponseError::InvalidRequest;
use serde::{Deserialize, Serialize};
use tailrace_filter::{Filter, Verdict};
use tailrace_log::batch::RecordView;
use tailrace_partition::{ApiError, refuse};
use tailrace_rocketmq::{KEYS, made_up_offset};
use tailrace_schema::KEY_SCHEMA;
use tailrace_timers::MESSAGE_ID;
use tailrace_types::{Offset, PartitionId};

use super::decoding::Decoding;

/// A record must meet all that are given.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Criteria {
    pub key: Option<Vec<u8>>,
    /// The key may also be one of a RocketMQ message's keys.
    pub is_any_key: bool,
    /// As RocketMQ's consumers see it.
    pub message_id: Option<String>,
    /// A name, and the value of its last header.
    pub header: Option<(String, String)>,
    pub filter: Option<String>,
    /// No offset bounds this, since timestamps need not rise.
    pub before_ms: Option<i64>,
}

#[derive(Clone)]
pub(super) struct Matcher {
    criteria: Arc<Criteria>,
    /// The key, for those that have a schema.
    decoded_key: Option<Arc<Filter>>,
    /// A view's comes first.
    filters: Vec<Arc<Filter>>,
    /// The record that has the message id without a header that says so.
    named: Option<Offset>,
    pub max_shown_bytes: usize,
}

impl Criteria {
    pub fn check(&self) -> Result<(), ApiError> {
        self.parse_filter().map(drop)
    }

    fn parse_filter(&self) -> Result<Option<Filter>, ApiError> {
        let filter = self.filter.as_deref().map(Filter::parse).transpose();
        filter.or_else(|error| refuse(InvalidRequest, format!("the filter is not valid: {error}")))
    }

    pub(super) fn compile(self, max_shown_bytes: usize) -> Result<Matcher, ApiError> {
        let filter = self.parse_filter()?;
        let decoded_key =
            self.key.as_deref().and_then(|key| Filter::of_key(str::from_utf8(key).ok()?)).map(Arc::new);
        Ok(Matcher {
            criteria: Arc::new(self),
            decoded_key,
            filters: Vec::from_iter(filter.map(Arc::new)),
            named: None,
            max_shown_bytes,
        })
    }
}

impl Matcher {
    pub fn within(&self, id: PartitionId, view: Option<&Arc<Filter>>) -> Matcher {
        Matcher {
            criteria: self.criteria.clone(),
            max_shown_bytes: self.max_shown_bytes,
            decoded_key: self.decoded_key.clone(),
            filters: view.into_iter().chain(&self.filters).cloned().collect(),
            named: self.criteria.message_id.as_ref().and_then(|message| made_up_offset(message, id)),
        }
    }

    pub fn judge(&self, record: &RecordView, decoding: &mut Decoding) -> Verdict {
        if !self.is_named(record, decoding) {
            return Verdict::NoMatch;
        }
        let mut verdicts = self.filters.iter().map(|filter| decoding.judge(filter, record));
        verdicts.find(|verdict| *verdict != Verdict::Match).unwrap_or(Verdict::Match)
    }

    fn is_named(&self, record: &RecordView, decoding: &mut Decoding) -> bool {
        let Criteria { key, is_any_key, message_id, header: wanted, before_ms, .. } = &*self.criteria;
        let header = |name: &str| record.header(name);
        let has_key = |key: &Vec<u8>| {
            record.key == Some(key)
                || *is_any_key
                    && header(KEYS).is_some_and(|all| all.split(|it| *it == b' ').any(|it| it == key))
        };
        let has_id =
            |id: &String| self.named == Some(record.offset) || header(MESSAGE_ID) == Some(id.as_bytes());
        let mut decodes_to_key = || {
            let filter = self.decoded_key.as_ref().filter(|_| {
                record.key.is_some_and(|key| key.starts_with(&[0]) || header(KEY_SCHEMA).is_some())
            });
            filter.is_some_and(|filter| decoding.judge(filter, record) == Verdict::Match)
        };
        before_ms.is_none_or(|ms| record.timestamp.0 < ms)
            && (key.as_ref().is_none_or(has_key) || decodes_to_key())
            && message_id.as_ref().is_none_or(has_id)
            && wanted.as_ref().is_none_or(|(name, value)| header(name) == Some(value.as_bytes()))
    }
}

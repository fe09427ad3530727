//! A record on its way into a dead letter, or back: [`Content`].

use tailrace_log::batch::{self, CheckedBatch, RecordView};
use tailrace_rpc::dead_letter;
use tailrace_types::Timestamp;

/// A compressed record can unpack to more than a call between brokers holds.
const MAX_COPIED_BYTES: usize = tailrace_rpc::MAX_MESSAGE_BYTES / 2;

#[derive(Default)]
pub struct Content {
    pub key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub timestamp: Timestamp,
    pub bytes: usize,
}

impl Content {
    pub fn of(record: &RecordView<'_>) -> Content {
        Content {
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers().map(|(name, value)| (name.into(), value.map(Vec::from))).collect(),
            timestamp: record.timestamp,
            bytes: record.size(),
        }
    }

    /// Empty for a record that is too large.
    pub fn for_letter(record: &RecordView<'_>) -> Content {
        if record.size() > MAX_COPIED_BYTES { Content::default() } else { Content::of(record).unsigned() }
    }

    pub fn is_empty(&self) -> bool {
        self.key.is_none() && self.value.is_none() && self.headers.is_empty()
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|(own, _)| own == name.as_bytes())?.1.as_deref()
    }

    /// Without the headers that a letter adds.
    pub fn unsigned(mut self) -> Content {
        self.headers.retain(|(name, _)| !dead_letter::is_own(name));
        self
    }

    pub fn sign(&mut self, own: [(&str, String); dead_letter::HEADERS.len()]) {
        self.bytes += own.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        self.headers.extend(own.map(|(name, value)| (name.into(), Some(value.into_bytes()))));
    }

    /// Shows it as the record that it was.
    pub fn view<T>(&self, look: impl FnOnce(&RecordView<'_>) -> T) -> Option<T> {
        let headers = Vec::from_iter(self.headers.iter().map(|(name, value)| (&name[..], value.as_deref())));
        let mut content = Vec::with_capacity(self.bytes);
        batch::put_content(&mut content, self.key.as_deref(), self.value.as_deref(), &headers);
        let mut record = RecordView::of_content(&content)?;
        record.timestamp = self.timestamp;
        Some(look(&record))
    }

    pub fn batch(all: &[Content], timestamp: Timestamp) -> CheckedBatch {
        let headers: Vec<Vec<_>> = all
            .iter()
            .map(|it| it.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect())
            .collect();
        let records = all
            .iter()
            .zip(&headers)
            .map(|(it, headers)| (it.key.as_deref(), it.value.as_deref(), &headers[..]));
        batch::build_with_headers(records, timestamp)
    }
}

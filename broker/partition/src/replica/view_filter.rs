//! Reading a replica through a view's filter.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_filter::{Filter, Record, Verdict};
use tailrace_log::batch::{Item, Reader, RecordView, for_each_item, select};
use tailrace_log::{FirstRecord, Read, Slice};
use tailrace_types::{Offset, PartitionId};

use super::Replica;

/// The most of a source that one step of a search reads.
const SEARCH_STEP_BYTES: usize = 256 << 10;
const MAX_SEARCHES: usize = 100_000;

pub fn matches(filter: &Filter, record: &RecordView<'_>) -> bool {
    judge(filter, record) == Verdict::Match
}

pub fn judge(filter: &Filter, record: &RecordView<'_>) -> Verdict {
    let header = |name: &str| record.headers().filter(|(own, _)| *own == name.as_bytes()).last()?.1;
    filter.judge(&Record {
        key: record.key,
        value: record.value,
        timestamp_ms: record.timestamp.0,
        header: &header,
    })
}

/// How far the search for the first match after each commit has come, so that the next lag query goes on
/// from there.
#[derive(Default)]
pub struct ViewSearches(Mutex<BTreeMap<(PartitionId, Offset), Search>>);

#[derive(Clone)]
struct Search {
    filter: Weak<Filter>,
    reached: FirstRecord,
}

/// One lag query's search in one partition of a view.
pub struct ViewSearch<'a> {
    pub view: PartitionId,
    pub filter: &'a Arc<Filter>,
    pub searches: &'a ViewSearches,
}

impl Replica {
    /// The slice with only the records that match, and the bytes that were looked at.
    pub async fn filtered(
        &self,
        slice: Slice,
        filter: Arc<Filter>,
        reader: Reader,
    ) -> Result<(Vec<u8>, usize), ResponseError> {
        let (context, id) = (self.context.clone(), self.id);
        let rebuild = move || {
            let (mut stored, mut rebuilt, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
            slice.range.read_into(&mut stored)?;
            let looked_at = select(&stored.into(), &mut rebuilt, reader, |record| {
                let verdict = judge(&filter, record);
                unreadable.extend((verdict == Verdict::Unreadable).then_some(record.offset));
                verdict == Verdict::Match
            })?;
            if !unreadable.is_empty() {
                let news = context.unreadable.note(id, &filter, &unreadable, context.env.now());
                context.env.metrics.unreadable_records.inc_by(news);
            }
            rebuilt.shrink_to_fit();
            Ok((rebuilt, looked_at.max(slice.range.len)))
        };
        let _turn = self.context.filtering.acquire().await;
        self.context.env.host.blocking(rebuild).await.map_err(|error| self.unreadable(&error))
    }

    /// May wait for the disk. When `bytes` runs out, it tells how far there is no match.
    pub(super) fn first_match(
        &self,
        through: &ViewSearch<'_>,
        committed: Offset,
        from: Offset,
        bytes: &mut usize,
    ) -> FirstRecord {
        let (key, filter) = ((through.view, committed), Arc::downgrade(through.filter));
        let earlier =
            through.searches.0.lock().get(&key).filter(|it| it.filter.ptr_eq(&filter)).map(|it| it.reached);
        let mut reached =
            earlier.filter(|it| it.offset >= from).unwrap_or(FirstRecord { offset: from, stamped: None });
        while reached.stamped.is_none()
            && *bytes > 0
            && let Some(further) = self.search_step(through.filter, reached.offset, bytes)
        {
            reached = further;
        }
        let mut searches = through.searches.0.lock();
        if searches.len() >= MAX_SEARCHES {
            searches.clear();
        }
        searches.insert(key, Search { filter, reached });
        reached
    }

    fn search_step(&self, filter: &Filter, from: Offset, bytes: &mut usize) -> Option<FirstRecord> {
        let slice = match self.with_log(|log| log.read(from, log.high_watermark(), SEARCH_STEP_BYTES, true)) {
            Read::Nothing => None,
            Read::Ready(slice) => Some(slice),
            Read::Cold(cold) => cold.run().ok()?,
        }?;
        let (mut batches, mut found) = (Vec::new(), None);
        slice.range.read_into(&mut batches).ok()?;
        let mut looked_at = 0;
        let visit = |item: Item<'_>| match item {
            Item::Record(record, _) if found.is_none() && record.offset >= from => {
                looked_at += record.size();
                found = matches(filter, &record)
                    .then_some(FirstRecord { offset: record.offset, stamped: Some(record.timestamp) });
            }
            _ => {}
        };
        for_each_item(&batches, visit).ok()?;
        *bytes = bytes.saturating_sub(looked_at.max(batches.len()));
        Some(found.unwrap_or(FirstRecord { offset: slice.next, stamped: None }))
    }
}

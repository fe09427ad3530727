//! Reading a replica through a view's filter.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_filter::{Filter, Verdict};
use tailrace_log::batch::{Item, Listed, Listing, Reader, RecordView, for_each_item, list, select_until};
use tailrace_log::{Aborted, Ages, FirstRecord, Read, Slice, Wanted};
use tailrace_schema::SchemaId;
use tailrace_types::{Offset, PartitionId};

use super::fetch::Located;
use super::{FetchWatcher, Replica, ReplicaContext};
use crate::schemas::RecordDecoder;

/// The most of a source that one step of a search reads.
const SEARCH_STEP_BYTES: usize = 256 << 10;
/// Of JSON, for one read.
const MAX_DECODED_BYTES: usize = 32 << 20;
const MAX_SEARCHES: usize = 100_000;

/// Judges the records of one read in their order, up to the first that must wait.
pub(super) struct Judge {
    context: Arc<ReplicaContext>,
    source: PartitionId,
    filter: Arc<Filter>,
    decoder: RecordDecoder,
    ages: Ages,
    /// With the schema that it lacks, unless the read has just decoded enough.
    stop: Option<(Offset, Option<SchemaId>)>,
}

impl Judge {
    /// `None` from the first record on that must wait.
    pub fn verdict(&mut self, record: &RecordView<'_>) -> Option<Verdict> {
        if self.stop.is_none() && self.decoder.spent() > MAX_DECODED_BYTES {
            self.stop = Some((record.offset, None));
        }
        self.stop.is_none().then_some(())?;
        self.try_verdict(record).inspect_err(|lacks| self.stop = Some((record.offset, Some(*lacks)))).ok()
    }

    fn try_verdict(&mut self, record: &RecordView<'_>) -> Result<Verdict, SchemaId> {
        self.decoder.judge_for_good(&self.filter, record, || self.ages.at_least(record.offset))
    }

    pub fn decoded_bytes(&self) -> usize {
        self.decoder.spent()
    }

    /// Has the schema fetched that it lacks. Returns where in these batches it has stopped, if it has.
    pub fn finish(mut self, batches: &[u8]) -> Option<Offset> {
        let (from, lacks) = self.stop?;
        let Some(lacks) = lacks else { return Some(from) };
        self.context.note_stall(self.source, from, &self.filter, lacks);
        let schemas = self.context.env.schemas.clone();
        let foresee = |Listed { record, .. }: Listed<'_>| match record.map(|it| self.try_verdict(&it)) {
            Some(Err(later)) => schemas.foresee(later),
            _ => self.decoder.spent() <= MAX_DECODED_BYTES,
        };
        if schemas.foresee(lacks) {
            // Damage is for the read that gets there.
            list(batches, &Listing { from, aborted: Aborted::default(), needs_records: true }, foresee).ok();
        }
        Some(from)
    }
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
    pub(super) fn judge(&self, filter: &Arc<Filter>) -> Judge {
        let context = self.context.clone();
        let ages = context.decodes_for(filter).then(|| self.with_log(|log| log.ages(context.env.now())));
        Judge {
            decoder: context.env.schemas.decoder(),
            context,
            source: self.id,
            filter: filter.clone(),
            ages: ages.unwrap_or_default(),
            stop: None,
        }
    }

    /// Whether the record at `from` is known to lack its schema. Either way, `watcher` is woken when one comes.
    pub fn awaits_schema(&self, filter: &Arc<Filter>, from: Offset, watcher: &Arc<FetchWatcher>) -> bool {
        self.context.watch_schemas(filter, watcher);
        self.context.stall(self.id, from, filter).is_some()
    }

    /// The slice with only the records from `from` on that match, and the bytes that were looked at. It ends before a
    /// record that lacks its schema, and so may be empty.
    pub async fn filtered(
        &self,
        slice: Slice,
        filter: Arc<Filter>,
        from: Offset,
        reader: Reader,
    ) -> Result<(Vec<u8>, usize), ResponseError> {
        let (context, id, mut judge) = (self.context.clone(), self.id, self.judge(&filter));
        let rebuild = move || {
            let (mut stored, mut rebuilt, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
            slice.range.read_into(&mut stored)?;
            let stored = stored.into();
            let looked_at = select_until(&stored, &mut rebuilt, reader, |record| {
                let verdict = if record.offset < from { Verdict::NoMatch } else { judge.verdict(record)? };
                unreadable.extend((verdict == Verdict::Unreadable).then_some(record.offset));
                Some(verdict == Verdict::Match)
            })?;
            let looked_at = looked_at.max(judge.decoded_bytes());
            judge.finish(&stored);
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
        self: &Arc<Self>,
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

    fn search_step(
        self: &Arc<Self>,
        filter: &Arc<Filter>,
        from: Offset,
        bytes: &mut usize,
    ) -> Option<FirstRecord> {
        self.context.stall(self.id, from, filter).is_none().then_some(())?;
        let located = self.with_log(|log| {
            let wanted = Wanted {
                from,
                until: log.high_watermark(),
                max_bytes: SEARCH_STEP_BYTES,
                at_least_one: true,
            };
            self.locate_in(log, wanted, false)
        });
        let slice = match located {
            Located::Local(Read::Nothing, _) => None,
            Located::Local(Read::Ready(slice), _) => Some(slice),
            Located::Local(Read::Cold(cold), _) => cold.run().ok()?,
            Located::Remote(read) => self.read_cached(*read).ok()?.map(|(slice, _)| slice),
        }?;
        let (mut batches, mut found) = (Vec::new(), None);
        slice.range.read_into(&mut batches).ok()?;
        let (mut looked_at, mut judge) = (0, self.judge(filter));
        let visit = |item: Item<'_>| match item {
            Item::Record(record, _) if found.is_none() && record.offset >= from => {
                looked_at += record.size();
                found = (judge.verdict(&record) == Some(Verdict::Match))
                    .then_some(FirstRecord { offset: record.offset, stamped: Some(record.timestamp) });
            }
            _ => {}
        };
        for_each_item(&batches, visit).ok()?;
        *bytes = bytes.saturating_sub(looked_at.max(batches.len()).max(judge.decoded_bytes()));
        let offset = judge.finish(&batches).unwrap_or(slice.next);
        found.or((offset > from).then_some(FirstRecord { offset, stamped: None }))
    }
}

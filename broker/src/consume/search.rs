//! Which records `consume` shows, and how many it has looked at: [`Search`].

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use tailrace_client::Leaders;
use tailrace_filter::{Filter, Record, Verdict};
use tailrace_log::batch::RecordView;
use tailrace_rpc::admin::parse_time;
use tailrace_schema::{DecodedRecord, SchemaId};

use super::Unread;
use super::schemas::Schemas;
use crate::common::output::counted;
use crate::common::progress::{Progress, percent};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Only records with exactly this key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Option<String>,
    /// Only records that match a filter in the language of views, such as "value.total > 100"
    #[arg(long, value_name = "SQL", value_parser = |text: &str| Filter::parse(text).map(Arc::new))]
    filter: Option<Arc<Filter>>,
    /// Only records stamped before a time such as 2026-01-31T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<i64>,
}

pub struct Search<'a> {
    flags: &'a Flags,
    /// `--key`, for keys that have a schema.
    decoded_key: Option<Filter>,
    schemas: Schemas,
    searched: u64,
    matched: u64,
    /// Since the last warning.
    unreadable: u64,
    pub progress: Progress,
}

struct Lacking {
    id: SchemaId,
    /// To judge the record, and not just to show it.
    is_needed: bool,
}

impl Search<'_> {
    pub fn new(flags: &Flags) -> Search<'_> {
        Search {
            flags,
            decoded_key: flags.key.as_deref().and_then(Filter::of_key),
            schemas: Schemas::new(),
            searched: 0,
            matched: 0,
            unreadable: 0,
            progress: Progress::at_terminal(),
        }
    }

    /// Reads on, and hands `found` the records that match, until it has had `wanted`. Returns how many it got.
    pub async fn poll(
        &mut self,
        leaders: &mut Leaders,
        unread: &mut Unread,
        wanted: u64,
        mut found: impl FnMut(i32, &RecordView<'_>, &DecodedRecord),
    ) -> Result<u64> {
        let before = self.matched;
        let mut offer = |this: &mut Self, partition, record: &RecordView<'_>| {
            if this.matched - before < wanted {
                this.take(record)?.inspect(|decoded| found(partition, record, decoded));
            }
            Ok::<_, Lacking>(())
        };
        // From the first record on that lacks its schema.
        let mut held = Vec::new();
        let visit = |partition, record: RecordView<'_>| {
            if !held.is_empty() || offer(self, partition, &record).is_err() {
                let mut content = Vec::new();
                record.put_content(&mut content);
                held.push((partition, record.offset, record.timestamp, content));
            }
        };
        leaders.poll(unread, visit).await?;
        for (partition, offset, timestamp, content) in held {
            let mut record = RecordView::of_content(&content).expect("it was written just now");
            (record.offset, record.timestamp) = (offset, timestamp);
            while let Err(Lacking { id, is_needed }) = offer(self, partition, &record) {
                self.progress.erase();
                self.schemas.fetch(leaders, partition, id, is_needed).await?;
            }
        }
        Ok(self.matched - before)
    }

    /// `None` if it does not match.
    fn take(&mut self, record: &RecordView<'_>) -> Result<Option<DecodedRecord>, Lacking> {
        let header = &|name: &str| record.header(name);
        let record =
            Record { key: record.key, value: record.value, timestamp_ms: record.timestamp.0, header };
        let verdict = self.judge(&record).map_err(|id| Lacking { id, is_needed: true })?;
        let decoded = (verdict == Verdict::Match).then(|| self.schemas.decode(&record)).transpose();
        let decoded = decoded.map_err(|id| Lacking { id, is_needed: false })?;
        self.searched += 1;
        self.matched += u64::from(verdict == Verdict::Match);
        self.unreadable += u64::from(verdict == Verdict::Unreadable);
        Ok(decoded)
    }

    fn judge(&mut self, record: &Record<'_>) -> Result<Verdict, SchemaId> {
        let Flags { key, filter, until } = self.flags;
        if until.is_some_and(|until| record.timestamp_ms >= until) {
            return Ok(Verdict::NoMatch);
        }
        if key.as_ref().is_some_and(|key| record.key != Some(key.as_bytes())) {
            let decoded = self.decoded_key.as_ref().map(|it| self.schemas.judge(it, record)).transpose()?;
            if decoded != Some(Verdict::Match) {
                return Ok(Verdict::NoMatch);
            }
        }
        filter.as_ref().map_or(Ok(Verdict::Match), |filter| self.schemas.judge(filter, record))
    }

    /// Both count offsets.
    pub fn show_progress(&mut self, left: u64, total: u64) {
        self.progress.show(|| {
            let (searched, share) =
                (counted(self.searched, "record"), percent(total.saturating_sub(left), total));
            format!("searched {searched} ({share}%), and found {}", self.matched)
        });
    }

    pub fn tell_of_unreadable(&mut self) {
        self.progress.erase();
        if self.unreadable > 0 {
            let records = counted(std::mem::take(&mut self.unreadable), "record");
            eprintln!("warning: the filter could not read {records}, which might otherwise have matched");
        }
    }
}

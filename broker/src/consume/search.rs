//! Which records `consume` shows, and how many it has looked at: [`Search`].

use std::sync::Arc;

use clap::Args;
use tailrace_filter::{Filter, Record, Verdict};
use tailrace_log::batch::RecordView;
use tailrace_rpc::admin::parse_time;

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
    searched: u64,
    matched: u64,
    /// Since the last warning.
    unreadable: u64,
    pub progress: Progress,
}

impl Search<'_> {
    pub fn new(flags: &Flags) -> Search<'_> {
        Search { flags, searched: 0, matched: 0, unreadable: 0, progress: Progress::at_terminal() }
    }

    pub fn takes(&mut self, record: &RecordView<'_>) -> bool {
        let verdict = self.judge(record);
        self.searched += 1;
        self.matched += u64::from(verdict == Verdict::Match);
        self.unreadable += u64::from(verdict == Verdict::Unreadable);
        verdict == Verdict::Match
    }

    fn judge(&self, record: &RecordView<'_>) -> Verdict {
        let Flags { key, filter, until } = self.flags;
        if until.is_some_and(|until| record.timestamp.0 >= until)
            || key.as_ref().is_some_and(|key| record.key != Some(key.as_bytes()))
        {
            return Verdict::NoMatch;
        }
        let Some(filter) = filter else { return Verdict::Match };
        let header = &|name: &str| record.headers().filter(|it| it.0 == name.as_bytes()).last()?.1;
        filter.judge(&Record {
            key: record.key,
            value: record.value,
            timestamp_ms: record.timestamp.0,
            header,
        })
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

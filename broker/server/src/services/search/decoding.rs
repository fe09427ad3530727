//! Reading records by their schemas: [`Decoding`]. A step ends at a record that lacks one, and fetches those of the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tailrace_filter::{Filter, Verdict};
use tailrace_log::batch::RecordView;
use tailrace_partition::{RecordDecoder, Schemas};
use tailrace_schema::{DecodedRecord, SchemaId};
use tokio::time::timeout;

use super::{Found, SearchService};

/// Fetched at once.
const MAX_LACKING: usize = 64;
const FETCH_TIME: Duration = Duration::from_secs(1);
/// A small record may decode to megabytes. Past this much JSON in one step, the rest count as unreadable.
const MAX_JUDGED_BYTES: usize = 256 << 20;
/// The same for one page that is shown.
const MAX_SHOWN_BYTES: usize = 16 << 20;
const TOO_MUCH: &str = "this page's records decode to too much; ask for fewer at a time";

pub(super) struct Decoding {
    decoder: RecordDecoder,
    lacking: VecDeque<SchemaId>,
    /// The last records that it sees are wanted first.
    is_backwards: bool,
    has_lacked: bool,
}

impl Decoding {
    pub fn new(schemas: &Arc<Schemas>, is_backwards: bool) -> Decoding {
        Decoding { decoder: schemas.decoder(), lacking: VecDeque::new(), is_backwards, has_lacked: false }
    }

    /// Whether a schema was lacking since the last call, which makes that verdict void.
    pub fn has_lacked(&mut self) -> bool {
        std::mem::take(&mut self.has_lacked)
    }

    pub fn judge(&mut self, filter: &Filter, record: &RecordView) -> Verdict {
        if self.decoder.spent() > MAX_JUDGED_BYTES {
            return Verdict::Unreadable;
        }
        self.decoder.judge(filter, record).unwrap_or_else(|id| {
            self.lack(Some(id));
            Verdict::Unreadable
        })
    }

    fn decode(&mut self, record: &RecordView) -> DecodedRecord {
        if self.decoder.spent() > MAX_SHOWN_BYTES {
            return self.decoder.pass_over(record, TOO_MUCH);
        }
        let (decoded, lacking) = self.decoder.decode(record);
        self.lack(lacking);
        decoded
    }

    fn lack(&mut self, id: Option<SchemaId>) {
        self.has_lacked |= id.is_some();
        self.lacking.extend(id.filter(|id| !self.lacking.contains(id)));
        if self.lacking.len() > MAX_LACKING {
            self.lacking.remove(if self.is_backwards { 0 } else { MAX_LACKING });
        }
    }

    /// True if some were lacking.
    pub async fn fetch_lacking(self, schemas: &Schemas) -> Result<bool, String> {
        let fetch = async |id: &SchemaId| {
            schemas.fetch(*id).await.map_err(|why| format!("schema {id} is lacking: {why}"))
        };
        let fetched = timeout(FETCH_TIME, try_join_all(self.lacking.iter().map(fetch))).await;
        Ok(!fetched.map_err(|_| "the schema registry is slow to answer")??.is_empty())
    }
}

impl SearchService {
    /// Has `show` make something of each record, with its place among them, on a thread that may take its time.
    pub async fn show<T: Send + 'static>(
        &self,
        found: Vec<Found>,
        show: impl Fn(usize, &RecordView, DecodedRecord) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        /// A record's key and its value may each lack a schema, and only one is named at a time.
        const ROUNDS: usize = 3;
        let (env, job) = (&self.broker.env, Arc::new((found, show)));
        let mut round = 0;
        loop {
            round += 1;
            let (job, mut decoding) = (job.clone(), Decoding::new(&env.schemas, false));
            let all = move || {
                let views = job.0.iter().enumerate().filter_map(|(place, it)| Some((place, it.view()?)));
                (Vec::from_iter(views.map(|(place, it)| job.1(place, &it, decoding.decode(&it)))), decoding)
            };
            let (shown, decoding) = env.host.blocking(all).await;
            if round == ROUNDS || decoding.fetch_lacking(&env.schemas).await != Ok(true) {
                return shown;
            }
        }
    }
}

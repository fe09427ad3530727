//! The schemas that a broker has from its registry: [`Schemas`], and reading records by them: [`RecordDecoder`].
//!
//! Nothing here waits for the registry. A schema that is lacking is noted as wanted, and the server's fetcher brings it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_filter::{Filter, Record, Verdict};
use tailrace_log::batch::RecordView;
use tailrace_schema::{Answer, Cache, DecodedRecord, Decoder, Fault, Lookup, Schema, SchemaId};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};

/// Longer than one request to the registry may take.
const FETCH_PATIENCE: Duration = Duration::from_secs(12);

pub struct Schemas {
    is_enabled: bool,
    cache: Mutex<Cache>,
    wanted: Notify,
    /// It changes with each answer, and each failure to get one.
    pub(crate) answers: watch::Sender<()>,
}

/// For one stretch of reading, on any thread.
pub struct RecordDecoder {
    /// `None` without a registry.
    schemas: Option<Arc<Schemas>>,
    decoder: Decoder,
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Schemas {
    pub(crate) fn new(is_enabled: bool, memory_bytes: u64) -> Schemas {
        let cache = Cache::new((memory_bytes / 64).clamp(4 << 20, 64 << 20) as usize);
        Schemas {
            is_enabled,
            cache: Mutex::new(cache),
            wanted: Notify::new(),
            answers: watch::Sender::default(),
        }
    }

    /// Whether the broker has a registry.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub fn decoder(self: &Arc<Self>) -> RecordDecoder {
        RecordDecoder { schemas: self.is_enabled.then(|| self.clone()), decoder: Decoder::default() }
    }

    /// After `Ok`, a [`RecordDecoder`] no longer lacks it. That is `None` if the registry has no such schema.
    /// While the registry is failing, this fails at once.
    pub async fn fetch(&self, id: SchemaId) -> Result<Option<Arc<Schema>>, String> {
        let mut answers = self.answers.subscribe();
        let fetch = async {
            loop {
                let lookup = self.cache.lock().glance(id, now());
                match lookup {
                    Lookup::Found(schema) => return Ok(Some(schema)),
                    Lookup::Lacking if self.is_enabled => self.want(id),
                    _ => return Ok(None),
                }
                self.cache.lock().failure(id).map_or(Ok(()), |why| Err(why.to_owned()))?;
                answers.changed().await.ok();
            }
        };
        timeout(FETCH_PATIENCE, fetch)
            .await
            .unwrap_or_else(|_| Err("the schema registry is slow to answer".into()))
    }

    /// Present while the registry fails to give a schema that a reader has wanted in the last minute.
    pub fn fault(&self) -> Option<Fault> {
        self.cache.lock().fault(now())
    }

    pub fn cached_bytes(&self) -> usize {
        self.cache.lock().bytes()
    }

    /// For the fetcher: the next schema to ask for, unless none is due by `deadline`.
    pub async fn next_wanted(&self, deadline: Instant) -> Option<SchemaId> {
        loop {
            let next = self.cache.lock().next(now()).map(|(id, due)| (id, Instant::from_std(due)));
            match next {
                Some((id, due)) if due <= Instant::now() => return Some(id),
                _ if deadline <= Instant::now() => return None,
                _ => {
                    _ = timeout_at(next.map_or(deadline, |it| it.1.min(deadline)), self.wanted.notified())
                        .await
                }
            }
        }
    }

    pub fn answered(&self, id: SchemaId, answer: Answer, asked_at: Instant) {
        self.cache.lock().answered(id, answer, asked_at.into_std(), now());
        self.answers.send_replace(());
    }

    pub(crate) fn want(&self, id: SchemaId) {
        if self.cache.lock().want(id, now()) {
            self.wanted.notify_one();
        }
    }

    /// False once it has had an answer.
    pub(crate) fn still_want(&self, id: SchemaId) -> bool {
        self.cache.lock().still_want(id, now())
    }

    pub(crate) fn is_failing(&self, id: SchemaId) -> bool {
        self.cache.lock().failure(id).is_some()
    }

    /// Wants it ahead of its reader, and says whether that is worth going on with.
    pub(crate) fn foresee(&self, id: SchemaId) -> bool {
        let may_foresee = self.cache.lock().may_foresee();
        may_foresee.then(|| self.want(id)).is_some()
    }

    /// Whether another answer is about to come.
    pub(crate) fn is_busy(&self) -> bool {
        self.cache.lock().next(now()).is_some_and(|(_, due)| due <= now())
    }
}

impl RecordDecoder {
    /// It fails with a schema that the verdict depends on. [`Schemas::fetch`] brings that.
    pub fn judge(&mut self, filter: &Filter, record: &RecordView<'_>) -> Result<Verdict, SchemaId> {
        self.judge_by(filter, record, |cache, id| cache.glance(id, now()))
    }

    /// For a view, which never comes back to a record that it has passed. `age` is the least time that the record
    /// has been in the log.
    pub(crate) fn judge_for_good(
        &mut self,
        filter: &Filter,
        record: &RecordView<'_>,
        age: impl Fn() -> Duration,
    ) -> Result<Verdict, SchemaId> {
        self.judge_by(filter, record, |cache, id| cache.look_up(id, age(), now()))
    }

    fn judge_by(
        &mut self,
        filter: &Filter,
        record: &RecordView<'_>,
        look_up: impl Fn(&mut Cache, SchemaId) -> Lookup,
    ) -> Result<Verdict, SchemaId> {
        as_seen(record, |record| match &self.schemas {
            Some(schemas) => self.decoder.judge(filter, record, |id| look_up(&mut schemas.cache.lock(), id)),
            None => Ok(filter.judge(record)),
        })
    }

    /// Also names a schema that is lacking, for [`Schemas::fetch`]. Until then the part that needs it has an error.
    pub fn decode(&mut self, record: &RecordView<'_>) -> (DecodedRecord, Option<SchemaId>) {
        let Some(schemas) = &self.schemas else { return Default::default() };
        as_seen(record, |record| self.decoder.decode(record, |id| schemas.cache.lock().glance(id, now())))
    }

    /// Decodes nothing: each part that has a schema gets `why` as its error.
    pub fn pass_over(&self, record: &RecordView<'_>, why: &str) -> DecodedRecord {
        let (mut named, _) = as_seen(record, |record| Decoder::default().decode(record, |_| Lookup::Lacking));
        named
            .decoded_key
            .iter_mut()
            .chain(&mut named.decoded_value)
            .for_each(|it| it.error = Some(why.into()));
        named
    }

    /// The bytes of JSON that it has made. A small record may give many, so they count as work too.
    pub fn spent(&self) -> usize {
        self.decoder.spent()
    }
}

fn as_seen<T>(record: &RecordView<'_>, read: impl FnOnce(&Record<'_>) -> T) -> T {
    let header = |name: &str| record.header(name);
    read(&Record { key: record.key, value: record.value, timestamp_ms: record.timestamp.0, header: &header })
}

//! The schemas of a topic's records, which its brokers get from their registry: [`Schemas`].

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tailrace_client::Leaders;
use tailrace_filter::{Filter, Record, Verdict};
use tailrace_rpc::admin::{self, FoundSchema};
use tailrace_schema::{Answer, Cache, DecodedRecord, Decoder, Schema, SchemaId};
use tokio::time::sleep;

const CACHE_BYTES: usize = 64 << 20;
/// For a schema without which a search cannot go on.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Schemas {
    cache: Cache,
    decoder: Decoder,
    /// Until a broker says that it has none.
    has_registry: bool,
    /// Why the last question got no answer, and when.
    failure: Option<(String, Instant)>,
}

impl Schemas {
    pub fn new() -> Schemas {
        Schemas {
            cache: Cache::new(CACHE_BYTES),
            decoder: Decoder::default(),
            has_registry: true,
            failure: None,
        }
    }

    pub fn judge(&mut self, filter: &Filter, record: &Record<'_>) -> Result<Verdict, SchemaId> {
        match self.has_registry {
            true => self.decoder.judge(filter, record, |id| self.cache.glance(id, Instant::now())),
            false => Ok(filter.judge(record)),
        }
    }

    /// Just after the registry has failed, a schema that is lacking is shown as an error.
    pub fn decode(&mut self, record: &Record<'_>) -> Result<DecodedRecord, SchemaId> {
        if !self.has_registry {
            return Ok(DecodedRecord::default());
        }
        let (decoded, lacking) = self.decoder.decode(record, |id| self.cache.glance(id, Instant::now()));
        let has_failed = || self.failure.as_ref().is_some_and(|(_, at)| at.elapsed() < RETRY_AFTER);
        lacking.filter(|_| !has_failed()).map_or(Ok(decoded), Err)
    }

    /// One that `is_needed` is waited for.
    pub async fn fetch(
        &mut self,
        leaders: &mut Leaders,
        partition: i32,
        id: SchemaId,
        is_needed: bool,
    ) -> Result<()> {
        let (request, began) = (admin::Schema { topic: leaders.topic().name.clone(), id }, Instant::now());
        let answer = loop {
            let answer = match leaders.admin(partition, &request, Ok).await {
                // Apache Kafka closes the connection. Any other cause will stop the next fetch.
                Err(error) if !is_needed => Err(error.to_string()),
                answer => answer?,
            };
            match answer {
                Ok(FoundSchema::Source(source)) => break Answer::Found(Schema::compile(source)),
                Ok(FoundSchema::Unknown) => break Answer::Unknown,
                Ok(FoundSchema::NotNow(why)) => {
                    if self.failure.replace((why.clone(), Instant::now())).is_none() {
                        eprintln!(
                            "warning: schema {id} is lacking: {}",
                            crate::common::output::harmless(&why)
                        );
                    }
                    if !is_needed {
                        return Ok(());
                    } else if began.elapsed() > PATIENCE {
                        bail!("the search cannot go on without schema {id}: {why}");
                    }
                    sleep(RETRY_AFTER).await;
                }
                // Whoever may read the topic is refused only by a release from before schemas.
                Ok(FoundSchema::NoRegistry) | Err(_) => {
                    self.has_registry = false;
                    return Ok(());
                }
            }
        };
        self.cache.answered(id, answer, Instant::now(), Instant::now());
        Ok(())
    }
}

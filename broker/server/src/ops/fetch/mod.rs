//! Reading records, for consumers. Followers have a stream of their own.

mod subscription;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;
use kafka_protocol::ResponseError::{self, OffsetOutOfRange, UnknownTopicId, UnknownTopicOrPartition};
use tailrace_log::batch::{Reader, Skip, count_selected};
use tailrace_log::{Aborted, Slice};
use tailrace_metadata::acls::Operation::Read;
use tailrace_partition::{FetchInfo, FetchParams, LocalMetadata, Replica};
use tailrace_types::BrokerId;
use tailrace_wire::Lease;
use tailrace_wire::fetch::{Outcome, Records};
use tokio::time::Instant;

use super::Ops;
use super::connection::Client;
use super::connection::empty_stretches::{Reading, Stretch};
use crate::services::auth::Port;
use subscription::{Carried, Entry};

pub use subscription::Subscription;

/// Keeps a client from pinning a connection's memory for weeks.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// How often a fetch that waits for more records looks at the files of those that it has.
const FILE_CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct FetchOptions<'a> {
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub read_committed: bool,
    /// The client's rack, and the port through which it would reach a follower there (KIP-392).
    pub rack: Option<(&'a str, Port)>,
    /// How the client is moved past offsets that hold nothing for it.
    pub skip: Skip,
    /// After a reply without records, it asks for the same offset again.
    pub follows_only_records: bool,
}

#[derive(Default)]
pub struct Fetched {
    /// Of the partitions that have news.
    pub outcomes: Vec<Outcome>,
    /// Keep it until the records have been sent.
    pub lease: Lease,
    /// How long the client must then wait, for its quota.
    pub pause: Duration,
}

impl Ops {
    /// Reads until there is enough, something went wrong, or the wait is over.
    pub async fn fetch(
        &self,
        client: Client<'_>,
        mut options: FetchOptions<'_>,
        subscription: &mut Subscription,
    ) -> Fetched {
        let (quota, mut lease) = (self.fetch_quota(client, &mut options.max_bytes), Lease::default());
        let (deadline, near) =
            (Instant::now() + options.max_wait.min(MAX_WAIT), self.brokers_near(options.rack));
        loop {
            let mut pass = Pass {
                ops: self,
                client,
                options: &options,
                near: &near,
                lease: &mut lease,
                metadata: self.broker.brief_metadata(),
                room: options.max_bytes.min(self.broker.env.settings().fetch_max_bytes),
                found: 0,
                final_answer: subscription.is_empty(),
            };
            for _ in 0..subscription.gather_due() {
                let Some(entry) = subscription.next() else { break };
                let (outcome, carried) = pass.read(entry).await;
                subscription.found(outcome, carried);
            }
            let (enough, has_records) =
                (pass.final_answer || pass.found >= options.min_bytes, pass.found > 0);
            drop(pass);
            if enough || !self.has_news(client, subscription, has_records, deadline).await {
                break;
            }
        }
        // A fetch that waits may find the same records many times, so they are counted only here.
        let metadata = self.broker.brief_metadata();
        let outcomes = subscription.take_news(|Carried { replica, records, bytes }| {
            metadata.replica(replica).inspect(|replica| replica.count_sent(records, bytes));
        });
        let pause = self.charge_fetch(quota, outcomes.iter().flat_map(|outcome| &outcome.records));
        Fetched { outcomes, lease, pause }
    }

    /// Waits for a reason to read again. It gives up early rather than keep files open that are wanted back.
    async fn has_news(
        &self,
        client: Client<'_>,
        subscription: &Subscription,
        has_records: bool,
        deadline: Instant,
    ) -> bool {
        loop {
            let now = Instant::now();
            if now >= deadline {
                return false;
            }
            let until = if has_records { deadline.min(now + FILE_CHECK_EVERY) } else { deadline };
            if client.connection.alarm.before(until, subscription.delayed.until_ready()).await.is_some() {
                return true;
            }
            if until == deadline
                || subscription.holds_deleted()
                || self.broker.replicas.context.store.is_short_of_files()
            {
                return false;
            }
        }
    }

    fn brokers_near(&self, rack: Option<(&str, Port)>) -> Vec<BrokerId> {
        let Some((rack, port)) = rack.filter(|_| self.broker.env.settings().rack_aware_reads) else {
            return Vec::new();
        };
        let metadata = self.broker.brief_metadata();
        let near = metadata
            .image
            .live_brokers()
            .filter(|it| it.rack.name() == Some(rack) && port.address_of(it).is_some());
        near.map(|broker| broker.id).collect()
    }
}

/// How a reply carries a slice.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Stored,
    /// In memory, so that no file stays open.
    Copied,
    /// In memory, with only what the client is to get.
    Rebuilt,
}

/// One look at each partition that is due.
struct Pass<'a> {
    ops: &'a Ops,
    client: Client<'a>,
    options: &'a FetchOptions<'a>,
    near: &'a [BrokerId],
    lease: &'a mut Lease,
    metadata: Guard<Arc<LocalMetadata>>,
    room: usize,
    found: usize,
    /// Waiting would not improve the reply.
    final_answer: bool,
}

impl Pass<'_> {
    async fn read(&mut self, asked: &Entry) -> (Outcome, Option<Carried>) {
        let mut outcome = Outcome {
            topic: asked.topic.clone(),
            index: asked.index,
            error: 0,
            high_watermark: -1,
            last_stable: -1,
            log_start: -1,
            diverging: None,
            leader: None,
            aborted: None,
            nearer: None,
            records: None,
        };
        let carried = self.fill(&mut outcome, asked).await;
        if let Err(error) = carried {
            self.final_answer = true;
            outcome.error = error.code();
            if matches!(error, UnknownTopicOrPartition | UnknownTopicId) {
                outcome.aborted = Some(Vec::new());
            }
        }
        (outcome, carried.ok().flatten())
    }

    /// Whether the client might not get through the slice as it is stored. kafka-go panics at two empty
    /// batches in a row, and asks for ever for a compressed one that has lost its last record.
    fn must_rebuild(&self, slice: &Slice) -> bool {
        slice.gap_end.is_some()
            || slice.may_be_spent
            || (slice.has_empty_in_a_row && self.options.skip == Skip::EarlierMarker)
    }

    /// A slice that turns out to need memory is read again if it is more than a reply takes at a time.
    async fn find(
        &self,
        replica: &Arc<Replica>,
        params: &mut FetchParams<'_>,
        asked: &Entry,
        mut form: Form,
    ) -> Result<(FetchInfo, Option<Slice>, Form), ResponseError> {
        let step_bytes = || self.lease.step_bytes(&self.ops.broker.env.replies);
        loop {
            if form != Form::Stored {
                params.max_bytes = params.max_bytes.min(step_bytes());
            }
            let (fetched, slice) = replica.fetch(params, &asked.watcher).await?;
            match slice.as_ref().filter(|slice| self.must_rebuild(slice)) {
                Some(slice) if form == Form::Stored && slice.range.len > step_bytes() => form = Form::Rebuilt,
                Some(_) => return Ok((fetched, slice, Form::Rebuilt)),
                None => return Ok((fetched, slice, form)),
            }
        }
    }

    async fn fill(&mut self, outcome: &mut Outcome, asked: &Entry) -> Result<Option<Carried>, ResponseError> {
        self.ops.authorizer(self.client.principal).on_topic_in(Read, &self.metadata.image, &outcome.topic)?;
        let (replica, filter) = self.metadata.readable(&outcome.topic, asked.index)?;
        let broker = &self.ops.broker;
        let (memory, stretches) = (&broker.env.replies, &self.client.connection.stretches);
        let reading = self.options.follows_only_records.then(|| Reading {
            replica: replica.id,
            epoch: self.metadata.image.partition(replica.id).map(|it| it.leader_epoch),
            filter: filter.map(Arc::downgrade),
            read_committed: self.options.read_committed,
        });
        let passed = reading
            .as_ref()
            .and_then(|reading| stretches.around((&asked.topic, asked.index), asked.from, reading));
        let mut params = FetchParams {
            from: passed.as_ref().map_or(asked.from, |passed| passed.offsets.end),
            epoch: asked.epoch,
            read_committed: self.options.read_committed,
            near: self.near,
            last_fetched_epoch: asked.last_fetched_epoch,
            max_bytes: asked.max_bytes.min(self.room),
            // Otherwise a batch that is larger than the limits would stop the consumer for good.
            at_least_one: self.found == 0,
        };
        let form = match filter {
            Some(_) => Form::Rebuilt,
            None if broker.replicas.context.store.is_short_of_files() => Form::Copied,
            None => Form::Stored,
        };
        let (fetched, mut slice, form) = self.find(replica, &mut params, asked, form).await?;
        // A log cannot say where an epoch ends that it has not reached.
        if fetched.diverging.is_some()
            && asked.last_fetched_epoch > self.metadata.image.partition(replica.id).map(|it| it.leader_epoch)
        {
            return Err(OffsetOutOfRange);
        }
        if filter.is_some_and(|filter| replica.awaits_schema(filter, params.from, &asked.watcher)) {
            slice = None;
        }
        let was_final = self.final_answer;
        let granted = slice.as_ref().filter(|_| form != Form::Stored).map_or(0, |slice| slice.range.len);
        if granted > 0 {
            // To wait for more would be to filter or copy the same records again.
            self.final_answer = true;
            if !self.lease.grow(memory, granted, self.found == 0).await {
                slice = None;
            }
        }
        let mut spans = Vec::new();
        if self.options.read_committed {
            let to = slice.as_ref().map_or(params.from, |slice| slice.next);
            let aborts = replica.find_aborts(fetched.aborts, params.from, to).await?;
            slice = slice.filter(|_| aborts.is_some());
            spans = aborts.unwrap_or_default();
            // Rebuilt batches leave their records out.
            let listed = spans.iter().filter(|_| form != Form::Rebuilt);
            outcome.aborted = Some(listed.map(|span| (span.producer, span.first)).collect());
        }
        (outcome.high_watermark, outcome.last_stable) = (fetched.high_watermark.0, fetched.last_stable.0);
        outcome.nearer = fetched.nearer;
        outcome.log_start = fetched.log_start.0;
        outcome.diverging = fetched.diverging.map(|(epoch, end)| (epoch.0, end.0));
        self.final_answer |= outcome.diverging.is_some() || outcome.nearer.is_some();
        let Some(slice) = slice else {
            // If the wait brings nothing, a caller that does look at markers still learns its position.
            outcome.records = passed.map(|passed| Records::Rebuilt(passed.reply));
            let bytes = outcome.records.as_ref().map(Records::bytes);
            return Ok(bytes.map(|bytes| Carried { replica: replica.id, records: 0, bytes }));
        };
        self.final_answer |= slice.next < fetched.end;
        let (cost, count, records) = if form == Form::Rebuilt {
            let reader = Reader { from: asked.from, aborted: Aborted::of(spans), skip: self.options.skip };
            let (batches, looked_at) = match filter {
                Some(filter) => replica.filtered(slice, filter.clone(), params.from, reader).await?,
                None => replica.without_gaps(slice, reader).await?,
            };
            self.lease.settle(granted, batches.len());
            if batches.is_empty() && filter.is_some() {
                // Its next record lacks its schema, which is worth waiting for.
                self.final_answer = was_final;
                return Ok(None);
            }
            let (count, end) = count_selected(&batches);
            if let (0, Some(end), Some(reading)) = (count, end, reading) {
                let stretch = Stretch { reading, offsets: asked.from..end, reply: batches.clone() };
                stretches.note((&asked.topic, asked.index), stretch, &self.ops.fetch_allowance);
            }
            // What was looked at counts, or a fetch with few matches would read without end.
            (looked_at, count, Records::Rebuilt(batches))
        } else if form == Form::Copied {
            (slice.range.len, slice.records, replica.copied(&slice.range)?)
        } else {
            (slice.range.len, slice.records, Records::Stored(slice.range))
        };
        self.found += cost;
        self.room = self.room.saturating_sub(cost);
        let bytes = outcome.records.insert(records).bytes();
        Ok(Some(Carried { replica: replica.id, records: count, bytes }))
    }
}

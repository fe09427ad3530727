//! Fetch (key 1), for consumers; followers have a stream of their own. Version 7 adds sessions, 9 leader
//! epochs, 11 reads from a follower in the client's rack, 13 names topics by id, and 16 adds leader hints.

pub mod session;
mod skipping;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;
use bytes::Bytes;
use kafka_protocol::ResponseError::{
    self, FencedLeaderEpoch, NotLeaderOrFollower, OffsetOutOfRange, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::FetchRequest;
use session::{Carried, Entry, Subscription};
use skipping::{Reading, Stretch};
use tailrace_log::batch::{Reader, Skip, count_selected};
use tailrace_log::{Aborted, Slice};
use tailrace_metadata::acls::Operation::Read;
use tailrace_types::{BrokerId, PartitionId};
use tailrace_wire::fetch::{self, Outcome, Records};
use tailrace_wire::{Lease, WireError};
use tokio::time::Instant;

use crate::api::{Call, Pending, Reply, Sent, deadline_after};
use crate::replica::{Fetched, Replica, View, Wanted};

pub const VERSIONS: RangeInclusive<i16> = 4..=18;

pub const READ_COMMITTED: i8 = 1;

/// Keeps a client from pinning a connection's memory for weeks.
const MAX_WAIT_MS: i32 = 600_000;
/// How often a fetch that waits for more records looks at the files of those that it has.
const FILE_CHECK_EVERY: Duration = Duration::from_secs(1);

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    let mut request: FetchRequest = tailrace_wire::decode(body, call.version)?;
    let reply = async move {
        let (broker, slot) = (call.broker(), &call.session.fetches);
        let skip = skipping::skip_for(&request, call.version);
        let quota = call.fetch_quota(&mut request.max_bytes);
        let taken =
            slot.take(&request, call.version, &broker.fetch_allowance, || broker.node.host.system.random());
        let mut lease = Lease::default();
        let (error, id, outcomes) = match taken {
            Ok(mut session) => {
                poll(&call, &request, skip, &mut session.subscription, &mut lease).await;
                let answer = (0, session.id(), take_news(&call, &mut session.subscription));
                slot.put_back(session);
                answer
            }
            Err(error) => (error.code(), 0, Vec::new()),
        };
        let pause = call.charge_fetch(quota, outcomes.iter().flat_map(|outcome| &outcome.records));
        let first = outcomes.iter().map(|outcome| outcome.error).find(|code| *code != 0).unwrap_or(error);
        Box::new(move |out: &mut _| {
            fetch::encode(
                out,
                call.correlation_id,
                call.version,
                pause.as_millis() as i32,
                error,
                id,
                outcomes,
            )?;
            out.keep_until_sent(lease);
            Ok(Sent { error: first, pause })
        }) as Reply
    };
    Ok(Pending::in_turn(reply))
}

/// A fetch that waits may find the same records many times, so they are counted only here.
fn take_news(call: &Call, subscription: &mut Subscription) -> Vec<Outcome> {
    let view = call.broker().brief_view();
    subscription.take_news(|Carried { replica, records, bytes }| {
        view.replica(replica).inspect(|replica| replica.count_sent(records, bytes));
    })
}

/// Reads until there is enough, something went wrong, or the wait is over.
async fn poll(
    call: &Call,
    request: &FetchRequest,
    skip: Skip,
    subscription: &mut Subscription,
    lease: &mut Lease,
) {
    let deadline = deadline_after(request.max_wait_ms.min(MAX_WAIT_MS));
    let near = brokers_in_rack(call, &request.rack_id);
    loop {
        let mut pass = Pass {
            call,
            near: &near,
            lease: &mut *lease,
            read_committed: request.isolation_level == READ_COMMITTED,
            skip,
            follows_only_records: skipping::follows_only_records(request),
            view: call.broker().brief_view(),
            room: (request.max_bytes.max(0) as usize).min(call.broker().node.settings().fetch_max_bytes),
            found: 0,
            final_answer: subscription.is_empty(),
        };
        for _ in 0..subscription.gather_due() {
            let Some(entry) = subscription.next() else { break };
            let (outcome, carried) = pass.read(entry).await;
            subscription.found(outcome, carried);
        }
        let enough = pass.final_answer || pass.found >= request.min_bytes.max(0) as usize;
        let has_records = pass.found > 0;
        drop(pass);
        if enough || !is_stirred(call, subscription, has_records, deadline).await {
            return;
        }
    }
}

/// Waits for a reason to read again. It gives up early rather than keep files open that are wanted back.
async fn is_stirred(call: &Call, subscription: &Subscription, has_records: bool, deadline: Instant) -> bool {
    loop {
        let now = Instant::now();
        if now >= deadline {
            return false;
        }
        let until = if has_records { deadline.min(now + FILE_CHECK_EVERY) } else { deadline };
        if call.session.alarm.before(until, subscription.watch.until_stirred()).await.is_some() {
            return true;
        }
        if until == deadline
            || subscription.holds_deleted()
            || call.broker().replicas.store.is_short_of_files()
        {
            return false;
        }
    }
}

fn brokers_in_rack(call: &Call, rack: &str) -> Vec<BrokerId> {
    if rack.is_empty() || !call.broker().node.settings().rack_aware_reads {
        return Vec::new();
    }
    let view = call.broker().brief_view();
    let near =
        view.image.live_brokers().filter(|it| it.rack.name() == Some(rack) && call.address_of(it).is_some());
    near.map(|broker| broker.id).collect()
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
    call: &'a Call,
    near: &'a [BrokerId],
    lease: &'a mut Lease,
    read_committed: bool,
    skip: Skip,
    follows_only_records: bool,
    view: Guard<Arc<View>>,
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
            if matches!(error, NotLeaderOrFollower | FencedLeaderEpoch) && self.call.version >= 16 {
                let image = self.call.broker().node.image();
                let id = View::topic_in(&image, &asked.topic)
                    .map(|topic| PartitionId { topic: topic.id, index: asked.index });
                outcome.leader = id.ok().and_then(|id| self.call.leader_hint(&image, id));
            }
        }
        (outcome, carried.ok().flatten())
    }

    /// Whether the client might not get through the slice as it is stored. kafka-go panics at two empty
    /// batches in a row, and asks for ever for a compressed one that has lost its last record.
    fn must_rebuild(&self, slice: &Slice) -> bool {
        slice.gap_end.is_some()
            || slice.may_be_spent
            || (slice.has_empty_in_a_row && self.skip == Skip::EarlierMarker)
    }

    /// A slice that turns out to need memory is read again if it is more than a reply takes at a time.
    async fn find(
        &self,
        replica: &Replica,
        wanted: &mut Wanted<'_>,
        asked: &Entry,
        mut form: Form,
    ) -> Result<(Fetched, Option<Slice>, Form), ResponseError> {
        let step_bytes = || self.lease.step_bytes(&self.call.broker().node.limits.replies);
        loop {
            if form != Form::Stored {
                wanted.max_bytes = wanted.max_bytes.min(step_bytes());
            }
            let (fetched, slice) = replica.fetch(wanted, &asked.interest).await?;
            match slice.as_ref().filter(|slice| self.must_rebuild(slice)) {
                Some(slice) if form == Form::Stored && slice.range.len > step_bytes() => form = Form::Rebuilt,
                Some(_) => return Ok((fetched, slice, Form::Rebuilt)),
                None => return Ok((fetched, slice, form)),
            }
        }
    }

    async fn fill(&mut self, outcome: &mut Outcome, asked: &Entry) -> Result<Option<Carried>, ResponseError> {
        self.call.on_topic_in(Read, &self.view.image, &outcome.topic)?;
        let (replica, filter) = self.view.readable(&outcome.topic, asked.index)?;
        let broker = self.call.broker();
        let (memory, stretches) = (&broker.node.limits.replies, &self.call.session.fetches.stretches);
        let reading = self.follows_only_records.then(|| Reading {
            replica: replica.id,
            epoch: self.view.image.partition(replica.id).map(|it| it.leader_epoch),
            filter: filter.map(Arc::downgrade),
            read_committed: self.read_committed,
        });
        let passed = reading.as_ref().and_then(|reading| stretches.around(asked, reading));
        let mut wanted = Wanted {
            from: passed.as_ref().map_or(asked.from, |passed| passed.offsets.end),
            epoch: asked.epoch,
            read_committed: self.read_committed,
            near: self.near,
            last_fetched_epoch: asked.last_fetched_epoch,
            max_bytes: asked.max_bytes.min(self.room),
            // Otherwise a batch that is larger than the limits would stop the consumer for good.
            at_least_one: self.found == 0,
        };
        let form = match filter {
            Some(_) => Form::Rebuilt,
            None if broker.replicas.store.is_short_of_files() => Form::Copied,
            None => Form::Stored,
        };
        let (fetched, mut slice, form) = self.find(replica, &mut wanted, asked, form).await?;
        // A log cannot say where an epoch ends that it has not reached.
        if fetched.diverging.is_some()
            && asked.last_fetched_epoch > self.view.image.partition(replica.id).map(|it| it.leader_epoch)
        {
            return Err(OffsetOutOfRange);
        }
        let granted = slice.as_ref().filter(|_| form != Form::Stored).map_or(0, |slice| slice.range.len);
        if granted > 0 {
            // To wait for more would be to filter or copy the same records again.
            self.final_answer = true;
            if !self.lease.grow(memory, granted, self.found == 0).await {
                slice = None;
            }
        }
        let mut spans = Vec::new();
        if self.read_committed {
            let to = slice.as_ref().map_or(wanted.from, |slice| slice.next);
            let aborts = replica.find_aborts(fetched.aborts, wanted.from, to).await?;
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
            let reader = Reader { from: asked.from, aborted: Aborted::of(spans), skip: self.skip };
            let (batches, looked_at) = match filter {
                Some(filter) => replica.filtered(slice, filter.clone(), reader).await?,
                None => replica.without_gaps(slice, reader).await?,
            };
            self.lease.settle(granted, batches.len());
            let (count, end) = count_selected(&batches);
            if let (0, Some(end), Some(reading)) = (count, end, reading) {
                let stretch = Stretch { reading, offsets: asked.from..end, reply: batches.clone() };
                stretches.note(asked, stretch, &broker.fetch_allowance);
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

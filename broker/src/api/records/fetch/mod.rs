//! Fetch (key 1), for consumers; followers have a stream of their own. Version 7 adds sessions, 9 leader
//! epochs, 11 reads from a follower in the client's rack, 13 names topics by id, and 16 adds leader hints.

pub mod session;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;
use bytes::Bytes;
use kafka_protocol::ResponseError::{
    self, FencedLeaderEpoch, NotLeaderOrFollower, OffsetOutOfRange, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::FetchRequest;
use session::{Entry, Subscription};
use tailrace_log::Aborted;
use tailrace_log::batch::Reader;
use tailrace_metadata::acls::Operation::Read;
use tailrace_types::{BrokerId, PartitionId};
use tailrace_wire::fetch::{self, Outcome, Records};
use tailrace_wire::{Lease, WireError};
use tokio::time::Instant;

use crate::api::{Call, Pending, Reply, Sent, deadline_after};
use crate::replica::{View, Wanted};

pub const VERSIONS: RangeInclusive<i16> = 4..=18;
/// kafka-go's `Reader`, which takes a transaction marker for a record, stops short of this version.
const SKIPS_MARKERS: i16 = 11;

pub const READ_COMMITTED: i8 = 1;

/// Keeps a client from pinning a connection's memory for weeks.
const MAX_WAIT_MS: i32 = 600_000;
/// How often a fetch that waits for more records looks at the files of those that it has.
const FILE_CHECK_EVERY: Duration = Duration::from_secs(1);

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    let mut request: FetchRequest = tailrace_wire::decode(body, call.version)?;
    let reply = async move {
        let (broker, slot) = (call.broker(), &call.session.fetches);
        let quota = call.fetch_quota(&mut request.max_bytes);
        let taken =
            slot.take(&request, call.version, &broker.fetch_allowance, || broker.node.host.system.random());
        let mut lease = Lease::default();
        let (error, id, outcomes) = match taken {
            Ok(mut session) => {
                poll(&call, &request, &mut session.subscription, &mut lease).await;
                let answer = (0, session.id(), session.subscription.take_news());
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

/// Reads until there is enough, something went wrong, or the wait is over.
async fn poll(call: &Call, request: &FetchRequest, subscription: &mut Subscription, lease: &mut Lease) {
    let deadline = deadline_after(request.max_wait_ms.min(MAX_WAIT_MS));
    let near = brokers_in_rack(call, &request.rack_id);
    loop {
        let mut pass = Pass {
            call,
            near: &near,
            lease: &mut *lease,
            read_committed: request.isolation_level == READ_COMMITTED,
            view: call.broker().brief_view(),
            room: (request.max_bytes.max(0) as usize).min(call.broker().node.settings().fetch_max_bytes),
            found: 0,
            final_answer: subscription.is_empty(),
        };
        for _ in 0..subscription.gather_due() {
            let Some(entry) = subscription.next() else { break };
            let outcome = pass.read(entry).await;
            subscription.found(outcome);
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

/// One look at each partition that is due.
struct Pass<'a> {
    call: &'a Call,
    near: &'a [BrokerId],
    lease: &'a mut Lease,
    read_committed: bool,
    view: Guard<Arc<View>>,
    room: usize,
    found: usize,
    /// Waiting would not improve the reply.
    final_answer: bool,
}

impl Pass<'_> {
    async fn read(&mut self, asked: &Entry) -> Outcome {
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
        if let Err(error) = self.fill(&mut outcome, asked).await {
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
        outcome
    }

    async fn fill(&mut self, outcome: &mut Outcome, asked: &Entry) -> Result<(), ResponseError> {
        self.call.on_topic_in(Read, &self.view.image, &outcome.topic)?;
        let (replica, filter) = self.view.readable(&outcome.topic, asked.index)?;
        let broker = self.call.broker();
        let is_in_memory = filter.is_some() || broker.replicas.store.is_short_of_files();
        let memory = &broker.node.limits.replies;
        let step_bytes = if is_in_memory { self.lease.step_bytes(memory) } else { usize::MAX };
        let mut wanted = Wanted {
            from: asked.from,
            epoch: asked.epoch,
            read_committed: self.read_committed,
            near: self.near,
            last_fetched_epoch: asked.last_fetched_epoch,
            max_bytes: asked.max_bytes.min(self.room).min(step_bytes),
            // Otherwise a batch that is larger than the limits would stop the consumer for good.
            at_least_one: self.found == 0,
        };
        let (fetched, mut slice) = replica.fetch(&mut wanted, &asked.interest).await?;
        // A log cannot say where an epoch ends that it has not reached.
        if fetched.diverging.is_some()
            && asked.last_fetched_epoch > self.view.image.partition(replica.id).map(|it| it.leader_epoch)
        {
            return Err(OffsetOutOfRange);
        }
        let granted = slice.as_ref().filter(|_| is_in_memory).map_or(0, |slice| slice.range.len);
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
            // A view leaves their records out itself.
            let listed = spans.iter().filter(|_| filter.is_none());
            outcome.aborted = Some(listed.map(|span| (span.producer, span.first)).collect());
        }
        (outcome.high_watermark, outcome.last_stable) = (fetched.high_watermark.0, fetched.last_stable.0);
        outcome.nearer = fetched.nearer;
        outcome.log_start = fetched.log_start.0;
        outcome.diverging = fetched.diverging.map(|(epoch, end)| (epoch.0, end.0));
        self.final_answer |= outcome.diverging.is_some() || outcome.nearer.is_some();
        if let Some(slice) = slice {
            self.final_answer |= slice.next < fetched.end;
            let (cost, records) = match filter {
                None if is_in_memory => (slice.range.len, replica.copied(&slice.range)?),
                None => (slice.range.len, Records::Stored(slice.range)),
                // What a view looks at counts, or a fetch with few matches would read without end.
                Some(filter) => {
                    let reader = Reader {
                        from: wanted.from,
                        aborted: Aborted::of(spans),
                        skips_markers: self.call.version >= SKIPS_MARKERS,
                    };
                    let (batches, looked_at) = replica.filtered(slice, filter.clone(), reader).await?;
                    self.lease.settle(granted, batches.len());
                    (looked_at, Records::Rebuilt(batches))
                }
            };
            self.found += cost;
            self.room = self.room.saturating_sub(cost);
            outcome.records = Some(records);
        }
        Ok(())
    }
}

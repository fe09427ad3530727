//! ShareFetch (key 78): acknowledges, and then locks and sends records. Version 2 adds renewals, and a
//! strict limit on records (KIP-1206). It answers as soon as it has any, whatever `min_bytes` says.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError::{InvalidRequest, UnknownServerError};
use tailrace_metadata::acls::Operation::Read;
use tailrace_types::{Offset, PartitionId};
use tailrace_wire::share::{self, Request, Response};
use tailrace_wire::{Lease, Outbox, TopicRef, WireError};
use tokio::time::Instant;

use super::visit::{Visit, fault, refusal, reply};
use crate::api::{Call, Pending, Reply, deadline_after};
use crate::coordinator;
use crate::queues::{Appetite, CLOSE, Delivery, OPEN, source_of};
use crate::refused::{Refused, refuse};
use crate::replica::{Source, Watch};

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

const MAX_WAIT_MS: i32 = 30_000;

pub fn start(call: Call, body: Bytes) -> Result<Pending, WireError> {
    let mut request = share::decode(&body, call.version, true)?;
    Ok(Pending::in_turn(async move {
        let quota = call.fetch_quota(&mut request.max_bytes);
        let mut lease = Lease::default();
        let response = handle(&call, &request, &mut lease).await.unwrap_or_else(refusal);
        let records = response.outcomes.iter().flat_map(|(_, outcome)| &outcome.records);
        let pause = call.charge_fetch(quota, records);
        let reply = reply(call, response, true, pause);
        Box::new(move |out: &mut Outbox| reply(out).inspect(|_| out.keep_until_sent(lease))) as Reply
    }))
}

async fn handle(call: &Call, request: &Request, lease: &mut Lease) -> Result<Response, Refused> {
    if request.renews
        && [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records] != [0; 4]
    {
        return refuse(
            InvalidRequest,
            "a fetch that renews locks must set its wait, its sizes and its records to 0",
        );
    }
    let mut visit = Visit::begin(call, request, true)?;
    if request.session_epoch == OPEN {
        visit.seat.partitions.iter().for_each(|id| _ = visit.outcomes.entry(*id).or_default());
    }
    let wants_records =
        request.session_epoch != CLOSE && request.max_records > 0 && !visit.seat.partitions.is_empty();
    let deliveries = if wants_records { poll(&mut visit, request, lease).await } else { Vec::new() };
    let deadline = coordinator::deadline(call.broker());
    for (id, source, Delivery { taken, batches, receipt }) in deliveries {
        if visit.group.stored(receipt, deadline).await.is_ok() {
            let outcome = visit.outcomes.entry(id).or_default();
            (outcome.records, outcome.acquired) = (batches, ranges(&taken.records));
            visit.group.note_served(request.member.as_deref().unwrap_or_default());
        } else {
            visit.group.put_back(id, &source, visit.seat.holder, &taken.records);
        }
    }
    Ok(visit.end(deadline).await)
}

/// Looks until there are records, something went wrong, or the wait is over.
async fn poll(
    visit: &mut Visit<'_>,
    request: &Request,
    lease: &mut Lease,
) -> Vec<(PartitionId, Source, Delivery)> {
    let (call, group, holder) = (visit.call, visit.group.clone(), visit.seat.holder);
    let broker = call.broker();
    let mut deadline = deadline_after(request.max_wait_ms.min(MAX_WAIT_MS));
    if group.holding(holder).records > 0 {
        // It fetches ahead, and cannot acknowledge until this is answered, which may be what all wait for.
        deadline = deadline.min(Instant::now() + visit.seat.served_at.elapsed());
    }
    let (watch, mut news) = (Arc::new(Watch::default()), group.news());
    let mut partitions: Vec<_> = visit.seat.partitions.iter().map(|id| (*id, watch.interest(0))).collect();
    let first = (holder.0 as usize).wrapping_add(request.session_epoch as usize) % partitions.len();
    partitions.rotate_left(first);
    loop {
        // An earlier pass has delivered nothing.
        *lease = Lease::default();
        let (view, mut deliveries, mut is_final) = (broker.view(), Vec::new(), false);
        let (config, holding) = (group.config(&view), group.holding(holder));
        let mut appetite = Appetite {
            holder,
            records: if holding.alone > 0 { 0 } else { request.max_records as usize },
            bytes: (request.max_bytes.max(1) as usize).min(broker.node.settings().fetch_max_bytes),
            whole_batches: !request.is_strict,
            is_empty_handed: true,
            holds_others: holding.records > 0,
        };
        for (id, interest) in &partitions {
            if appetite.records == 0
                || appetite.bytes == 0
                || lease.step_bytes(&broker.node.limits.replies) == 0
            {
                break;
            }
            let take = async {
                call.on_topic_in(Read, &view.image, &TopicRef::Id(id.topic))?;
                let source = source_of(&view, &config, *id)?;
                let delivery =
                    group.take(broker, (*id, &source), config.start, appetite, interest, lease).await?;
                Ok::<_, Refused>(delivery.map(|delivery| (source, delivery)))
            };
            match take.await {
                Ok(None) => visit
                    .outcomes
                    .get_mut(id)
                    .into_iter()
                    .for_each(|outcome| outcome.fetch = Default::default()),
                Ok(Some((source, delivery))) => {
                    visit.outcomes.entry(*id).or_default().fetch = Default::default();
                    let count =
                        if delivery.taken.is_alone { usize::MAX } else { delivery.taken.records.len() };
                    let bytes = delivery.batches.iter().map(|piece| piece.bytes()).sum();
                    appetite.records = appetite.records.saturating_sub(count);
                    appetite.bytes = appetite.bytes.saturating_sub(bytes);
                    appetite.is_empty_handed = false;
                    deliveries.push((*id, source, delivery));
                }
                Err(refused) => {
                    // Clients answer this one by asking again at once.
                    is_final |= refused.error != UnknownServerError;
                    visit.outcomes.entry(*id).or_default().fetch = fault(refused);
                }
            }
        }
        drop(view);
        let stirred = async {
            tokio::select! {
                biased;
                _ = news.changed() => {}
                () = watch.until_stirred() => {}
            }
        };
        if is_final
            || !deliveries.is_empty()
            || Instant::now() >= deadline
            || visit.call.session.alarm.before(deadline, stirred).await.is_none()
        {
            return deliveries;
        }
        watch.take_stirred();
    }
}

fn ranges(records: &[(Offset, u8)]) -> Vec<(RangeInclusive<i64>, i16)> {
    let runs = records.chunk_by(|a, b| (a.0.next(), a.1) == *b);
    runs.map(|run| (run[0].0.0..=run[run.len() - 1].0.0, run[0].1.into())).collect()
}

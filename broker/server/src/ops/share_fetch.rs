//! A share group's consumer acknowledges records, and takes more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidRequest, UnknownServerError};
use tailrace_coordinator::queue::Acknowledgement;
use tailrace_metadata::acls::Operation::Read;
use tailrace_partition::{ApiError, DelayedFetch, ShareSource, refuse};
use tailrace_types::{Offset, PartitionId};
use tailrace_wire::fetch::Records;
use tailrace_wire::{Lease, TopicRef};
use tokio::time::Instant;

use super::Ops;
use super::connection::Client;
use crate::services::shares::{
    CLOSE, Delivery, FetchLimits, GroupQueues, OPEN, Receipt, SessionChange, ShareSession, source_of,
};

const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_MEMBER_ID_BYTES: usize = 255;

pub struct ShareRequest<'a> {
    pub group: Option<&'a str>,
    pub member: Option<&'a str>,
    /// 0 opens the member's session, and -1 closes it.
    pub session_epoch: i32,
    /// A fetch adds them to the session.
    pub partitions: Vec<(PartitionId, Result<Vec<Acknowledgement>, ApiError>)>,
    pub forgotten: &'a [PartitionId],
    /// `None` only acknowledges.
    pub fetch: Option<ShareFetch>,
}

#[derive(Clone, Copy)]
pub struct ShareFetch {
    /// It answers as soon as it has any records.
    pub max_wait: Duration,
    pub max_bytes: usize,
    pub max_records: usize,
    /// `max_records` holds even inside a batch (KIP-1206).
    pub is_strict: bool,
}

pub struct ShareResponse {
    /// How long the records are the consumer's.
    pub lock: Duration,
    pub outcomes: BTreeMap<PartitionId, ShareOutcome>,
    /// Keep it until the records have been sent.
    pub lease: Lease,
    /// How long the client must then wait, for its quota.
    pub pause: Duration,
}

#[derive(Default)]
pub struct ShareOutcome {
    pub fetch_error: Option<ApiError>,
    pub acknowledge_error: Option<ApiError>,
    pub records: Vec<Records>,
    /// Offsets, with the number of their delivery.
    pub acquired: Vec<(Offset, u8)>,
}

/// One request, while it is served.
struct InFlight<'a> {
    ops: &'a Ops,
    client: Client<'a>,
    group: Arc<GroupQueues>,
    session: ShareSession,
    outcomes: BTreeMap<PartitionId, ShareOutcome>,
    lease: Lease,
}

impl Ops {
    /// It answers once the acknowledgements and the new locks are committed.
    pub async fn share_fetch(
        &self,
        client: Client<'_>,
        request: ShareRequest<'_>,
    ) -> Result<ShareResponse, ApiError> {
        request.group.iter().try_for_each(|group| self.authorizer(client.principal).on_group(Read, group))?;
        let member = request.member.filter(|id| (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()));
        let (Some(group), Some(member)) = (request.group, member) else {
            return refuse(InvalidRequest, "the request needs a group id, and a member id of 1 to 255 bytes");
        };
        let ShareRequest { session_epoch: epoch, partitions: mut acknowledged, forgotten, mut fetch, .. } =
            request;
        let (named, is_fetch) = (Vec::from_iter(acknowledged.iter().map(|(id, _)| *id)), fetch.is_some());
        acknowledged.retain(|(_, all)| !is_fetch || !all.as_ref().is_ok_and(Vec::is_empty));
        if is_fetch && epoch == OPEN && !acknowledged.is_empty() {
            return refuse(InvalidRequest, "a fetch that opens a session cannot acknowledge");
        }
        let quota = fetch.as_mut().and_then(|fetch| self.fetch_quota(client, &mut fetch.max_bytes));
        let (shares, change) =
            (&self.services.shares, SessionChange { epoch, named: &named, forgotten, is_fetch });
        let group = shares.group(group);
        let session = group.continue_session(shares, &client.connection.shares, member, change)?;
        let mut request = InFlight {
            ops: self,
            client,
            group,
            session,
            outcomes: BTreeMap::new(),
            lease: Lease::default(),
        };
        let receipts = request.acknowledge(acknowledged);
        match epoch {
            CLOSE => request.group.leave(request.session.holder),
            OPEN => request
                .outcomes
                .extend(request.session.partitions.iter().map(|id| (*id, ShareOutcome::default()))),
            _ => {}
        }
        let deliveries = match fetch
            .filter(|it| epoch != CLOSE && it.max_records > 0 && !request.session.partitions.is_empty())
        {
            Some(fetch) => request.poll(fetch, epoch).await,
            None => Vec::new(),
        };
        let (InFlight { group, session, mut outcomes, lease, .. }, deadline) =
            (request, self.coordinator_deadline());
        for (id, source, Delivery { taken, batches, receipt }) in deliveries {
            if group.stored(receipt, deadline).await.is_ok() {
                let outcome = outcomes.entry(id).or_default();
                (outcome.records, outcome.acquired) = (batches, taken.records);
                group.note_served(member);
            } else {
                group.put_back(id, &source, session.holder, &taken.records);
            }
        }
        for (id, receipt) in receipts {
            if let Err(error) = group.stored(receipt, deadline).await {
                outcomes.entry(id).or_default().acknowledge_error = Some(error.into());
            }
        }
        let pause = self.charge_fetch(quota, outcomes.values().flat_map(|outcome| &outcome.records));
        Ok(ShareResponse { lock: group.config(&self.broker.metadata()).lock, outcomes, lease, pause })
    }
}

impl InFlight<'_> {
    fn acknowledge(
        &mut self,
        partitions: Vec<(PartitionId, Result<Vec<Acknowledgement>, ApiError>)>,
    ) -> Vec<(PartitionId, Receipt)> {
        let (acls, metadata) = (self.ops.authorizer(self.client.principal), self.ops.broker.metadata());
        let (config, mut receipts) = (self.group.config(&metadata), Vec::new());
        for (id, all) in partitions {
            let settle = || {
                acls.on_topic_in(Read, &metadata.image, &TopicRef::Id(id.topic))?;
                let (all, source) = (all?, source_of(&metadata, &config, id)?);
                (!all.is_empty())
                    .then(|| self.group.acknowledge(id, &source, self.session.holder, &all))
                    .transpose()
            };
            let (settled, outcome) = (settle(), self.outcomes.entry(id).or_default());
            match settled {
                Ok(receipt) => receipts.extend(receipt.map(|receipt| (id, receipt))),
                Err(refused) => outcome.acknowledge_error = Some(refused),
            }
        }
        receipts
    }

    /// Looks until there are records, something went wrong, or the wait is over.
    async fn poll(&mut self, fetch: ShareFetch, epoch: i32) -> Vec<(PartitionId, ShareSource, Delivery)> {
        let InFlight { ops, client, group, session, outcomes, lease } = self;
        let (acls, broker, holder) = (ops.authorizer(client.principal), &ops.broker, session.holder);
        let mut deadline = Instant::now() + fetch.max_wait.min(MAX_WAIT);
        if group.holding(holder).records > 0 {
            // It fetches ahead, and cannot acknowledge until this is answered, which may be what all wait for.
            deadline = deadline.min(Instant::now() + session.served_at.elapsed());
        }
        let (delayed, mut news) = (Arc::new(DelayedFetch::default()), group.news());
        let mut partitions: Vec<_> = session.partitions.iter().map(|id| (*id, delayed.watcher(0))).collect();
        let first = (holder.0 as usize).wrapping_add(epoch as usize) % partitions.len();
        partitions.rotate_left(first);
        loop {
            // An earlier pass has delivered nothing.
            *lease = Lease::default();
            let (metadata, mut deliveries, mut is_final) = (broker.metadata(), Vec::new(), false);
            let (config, holding) = (group.config(&metadata), group.holding(holder));
            let mut limits = FetchLimits {
                holder,
                records: if holding.alone > 0 { 0 } else { fetch.max_records },
                bytes: fetch.max_bytes.max(1).min(broker.env.settings().fetch_max_bytes),
                whole_batches: !fetch.is_strict,
                is_empty_handed: true,
                holds_others: holding.records > 0,
            };
            for (id, watcher) in &partitions {
                if limits.records == 0 || limits.bytes == 0 || lease.step_bytes(&broker.env.replies) == 0 {
                    break;
                }
                let take = async {
                    acls.on_topic_in(Read, &metadata.image, &TopicRef::Id(id.topic))?;
                    let source = source_of(&metadata, &config, *id)?;
                    let delivery = group
                        .take(&ops.services.shares, (*id, &source), config.start, limits, watcher, lease)
                        .await?;
                    Ok::<_, ApiError>(delivery.map(|delivery| (source, delivery)))
                };
                match take.await {
                    Ok(None) => {
                        outcomes.get_mut(id).into_iter().for_each(|outcome| outcome.fetch_error = None)
                    }
                    Ok(Some((source, delivery))) => {
                        outcomes.entry(*id).or_default().fetch_error = None;
                        let count =
                            if delivery.taken.is_alone { usize::MAX } else { delivery.taken.records.len() };
                        limits.records = limits.records.saturating_sub(count);
                        limits.bytes =
                            limits.bytes.saturating_sub(delivery.batches.iter().map(Records::bytes).sum());
                        limits.is_empty_handed = false;
                        deliveries.push((*id, source, delivery));
                    }
                    Err(refused) => {
                        // Clients answer this one by asking again at once.
                        is_final |= refused.error != UnknownServerError;
                        outcomes.entry(*id).or_default().fetch_error = Some(refused);
                    }
                }
            }
            drop(metadata);
            let ready = async {
                tokio::select! {
                    biased;
                    _ = news.changed() => {}
                    () = delayed.until_ready() => {}
                }
            };
            if is_final
                || !deliveries.is_empty()
                || Instant::now() >= deadline
                || client.connection.alarm.before(deadline, ready).await.is_none()
            {
                return deliveries;
            }
            delayed.take_ready();
        }
    }
}

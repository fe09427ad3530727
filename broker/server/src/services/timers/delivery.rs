//! Writing due records to their target: the shard's end, with one task for each topic, and the target's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError::{self, InvalidProducerEpoch};
use parking_lot::Mutex;
use tailrace_metadata::Image;
use tailrace_partition::{ApiError, LocalMetadata};
use tailrace_rpc::peer::{DeliverOutcome, DeliverPart, DeliverRequest, DeliverResponse};
use tailrace_timers::{Delivery, Round, Target, TargetRules};
use tailrace_types::{BrokerId, PartitionId, TopicId};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::shard::Shard;
use super::{TimerService, leader_of};
use crate::services::Origin;

/// From one round to the next, so that timers share a flight.
const SPACING: Duration = Duration::from_millis(3);
/// A burst leaves other topics room: its flights are further apart, and go to one broker after another. Once it has
/// lasted this long, it goes as fast as it can.
const BURST_SPACING: Duration = Duration::from_millis(7);
const GENTLE_FOR: Duration = Duration::from_secs(10);
/// The longest sleep, since the wall clock may be set forward.
const CLOCK_CHECK: Duration = Duration::from_secs(1);
const COMMIT_WAIT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(5);
const LAST_RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Deliverer {
    /// The schedule has changed.
    pub wake: Notify,
    /// It has new half messages.
    pub wake_checks: Notify,
    /// Why due records wait, for people.
    pub obstacle: Mutex<Option<String>>,
}

/// It ends once the topic has been deleted.
pub(super) async fn run(service: &Arc<TimerService>, shard: &Arc<Shard>, id: TopicId, deliverer: &Deliverer) {
    let mut burst_began = None;
    loop {
        let (began, metadata) = (Instant::now(), service.broker.metadata());
        let Some(name) =
            metadata.image.topic(id).map(|topic| topic.kind().target().unwrap_or(&topic.name).to_owned())
        else {
            // The mere absence of a topic is no order to forget its timers.
            let was_deleted = metadata.image.was_deleted(id);
            drop(metadata);
            if was_deleted
                && shard
                    .with(move |engine, _| {
                        engine.remove(id);
                        Ok(())
                    })
                    .await
                    .is_ok()
            {
                return;
            }
            sleep(CLOCK_CHECK).await;
            continue;
        };
        let target = target_named(&metadata, &name);
        let is_missing = target.is_none();
        drop(metadata);
        let round = shard.with(move |engine, now| engine.next_round(id, target.as_ref(), now)).await;
        let is_behind = round.as_ref().is_ok_and(|round| round.is_full);
        burst_began = burst_began.or(Some(began)).filter(|_| is_behind);
        let is_gentle = burst_began.is_some_and(|since| since.elapsed() < GENTLE_FOR);
        let (next, obstacle) = match round {
            Ok(Round { flight_bytes: Some(bytes), obstacle, .. }) => {
                *deliverer.obstacle.lock() = obstacle.map(|it| it.to_string());
                fly(service, shard, (id, bytes), deliverer, Progress { is_gentle, ..Progress::default() })
                    .await;
                match (is_behind, is_gentle) {
                    (true, true) => sleep_until(began + BURST_SPACING).await,
                    (true, false) => {}
                    (false, _) => sleep_until(began + SPACING).await,
                }
                continue;
            }
            Ok(Round { next, .. }) if is_missing => (None, next.map(|_| missing(&name))),
            Ok(Round { next, obstacle, .. }) => (next, obstacle.map(|it| it.to_string())),
            Err(why) => (None, Some(why)),
        };
        let until_due = next
            .map(|due| Duration::from_millis(due.0.saturating_sub(service.broker.env.now().0).max(0) as u64));
        let pause = until_due
            .map(|it| it.min(CLOCK_CHECK))
            .into_iter()
            .chain(obstacle.as_ref().map(|_| LAST_RETRY))
            .min();
        *deliverer.obstacle.lock() = obstacle;
        match pause {
            Some(pause) => _ = timeout(pause, deliverer.wake.notified()).await,
            None => deliverer.wake.notified().await,
        }
        sleep_until(began + SPACING).await;
    }
}

pub(super) fn missing(target: &str) -> String {
    format!("the target, {target}, does not exist; create it")
}

fn target_named(metadata: &LocalMetadata, name: &str) -> Option<Target> {
    let topic = metadata.image.topic_named(name)?;
    Some(Target {
        id: topic.id,
        is_writable: topic
            .partitions
            .iter()
            .map(|state| state.leader.is_some() && state.has_min_isr())
            .collect(),
        rules: TargetRules::of(metadata.settings_of(topic.id)?),
    })
}

/// Sends the flight's batches until each is settled, or the schedule topic is gone.
async fn fly(
    service: &Arc<TimerService>,
    shard: &Arc<Shard>,
    (id, bytes): (TopicId, usize),
    deliverer: &Deliverer,
    mut flight: Progress,
) {
    let mut pause = FIRST_RETRY;
    while service.broker.brief_metadata().image.topic(id).is_some() {
        let attempt = async {
            shard.committed().await?;
            // A cut that has the records in their target must have the flight too, or a restore would repeat them.
            service.broker.cut_gate.pass().await;
            // Between attempts it holds no memory, so that a target which is down does not stop the others.
            let _memory = service.delivering.take(bytes).await;
            let deliveries = shard.with(move |engine, now| engine.deliveries(id, now)).await?;
            flight.send(service, deliveries).await?;
            let returned = flight.returned.clone();
            shard.with(move |engine, _| engine.land(id, returned)).await
        };
        let Err(why) = attempt.await else { return };
        if pause == LAST_RETRY {
            service.warning.log("due timers wait", &id.to_string(), &why);
        }
        *deliverer.obstacle.lock() = Some(why);
        sleep(pause).await;
        pause = LAST_RETRY.min(pause * 2);
    }
}

/// Of one flight, by the target's partition.
#[derive(Default)]
struct Progress {
    is_gentle: bool,
    settled: BTreeSet<i32>,
    /// Of those, the ones that can never take their batch.
    returned: Vec<i32>,
}

impl Progress {
    /// Fails unless all are settled.
    async fn send(&mut self, service: &Arc<TimerService>, deliveries: Vec<Delivery>) -> Result<(), String> {
        let image = &service.broker.metadata().image.clone();
        let (mut by_leader, mut outcome) = (BTreeMap::<BrokerId, Vec<Delivery>>::new(), Ok(()));
        for delivery in deliveries.into_iter().filter(|it| it.batch.is_some()) {
            let partition = delivery.partition;
            match leader_of(image, partition) {
                _ if self.settled.contains(&partition.index) => {}
                Ok(leader) => by_leader.entry(leader.id).or_default().push(delivery),
                Err(why) if image.topic(partition.topic).is_some() => outcome = Err(why),
                // They wait for another topic of that name.
                Err(_) => self.give_back(partition),
            }
        }
        let calls = by_leader.into_iter().map(|(leader, mut deliveries)| async move {
            let outcomes = call(service, image, leader, &mut deliveries).await;
            (deliveries, outcomes, service.broker.env.now())
        });
        let lateness = service.lateness.local();
        let at_once = if self.is_gentle { 1 } else { usize::MAX };
        for (deliveries, outcomes, now) in
            stream::iter(calls).buffer_unordered(at_once).collect::<Vec<_>>().await
        {
            for (at, Delivery { partition, due, .. }) in deliveries.into_iter().enumerate() {
                match outcomes.as_ref().map(|outcomes| outcomes.get(at)) {
                    Ok(Some(DeliverOutcome { error: 0, .. })) => {
                        self.settled.insert(partition.index);
                        due.iter().for_each(|due| {
                            lateness.observe(now.0.saturating_sub(due.0).max(0) as f64 / 1000.0)
                        });
                    }
                    Ok(Some(refusal)) if refusal.error == i32::from(InvalidProducerEpoch.code()) => {
                        self.give_back(partition)
                    }
                    Ok(Some(refusal)) => outcome = Err(format!("the target refuses: {}", refusal.why)),
                    Ok(None) => outcome = Err("the target's leader has left a partition out".into()),
                    Err(why) => outcome = Err(format!("the target cannot be reached: {why}")),
                }
            }
        }
        outcome
    }

    fn give_back(&mut self, partition: PartitionId) {
        self.settled.insert(partition.index);
        self.returned.push(partition.index);
    }
}

async fn call(
    service: &Arc<TimerService>,
    image: &Image,
    leader: BrokerId,
    deliveries: &mut [Delivery],
) -> Result<Vec<DeliverOutcome>, String> {
    let (broker, partitions) = (&service.broker, Vec::from_iter(deliveries.iter().map(|it| it.partition)));
    let part = |it: &mut Delivery| DeliverPart {
        partition: Some(it.partition.into()),
        batch: it.batch.take().map(|batch| batch.to_vec()).unwrap_or_default().into(),
    };
    let request = DeliverRequest { parts: deliveries.iter_mut().map(part).collect() };
    let call = async {
        if leader == broker.id {
            return Ok(answer(service, request).await);
        }
        let peer = broker.env.bulk_peer(&image.brokers[&leader].peer_address);
        let call =
            peer.call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.deliver(request).await });
        call.await.map_err(|error| error.to_string())
    };
    Ok(service.while_led(image, &partitions, call).await?.outcomes)
}

/// As the leader of the target's partitions.
pub async fn answer(service: &TimerService, request: DeliverRequest) -> DeliverResponse {
    let producer = &service.producer.get().and_then(Weak::upgrade);
    let write = |DeliverPart { partition, batch }| async move {
        let written = async {
            let id = partition.and_then(|it| it.id()).ok_or(ResponseError::InvalidRequest)?;
            let producer = producer.as_ref().ok_or(ResponseError::NotLeaderOrFollower)?;
            producer.write(Origin::Timers, id, batch, COMMIT_WAIT).await
        };
        let refusal = |refused: ApiError| DeliverOutcome {
            error: refused.error.code().into(),
            why: refused.to_string(),
        };
        written.await.map_or_else(refusal, |_| DeliverOutcome::default())
    };
    DeliverResponse { outcomes: join_all(request.parts.into_iter().map(write)).await }
}

//! What a queue needs whether or not anyone fetches: its dead letters written, and retention counted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_coordinator::Place;
use tailrace_coordinator::queue::Queue;
use tailrace_partition::ShareSource;
use tailrace_rpc::peer::{QueueRef, WakeQueuesRequest, WakeQueuesResponse};
use tailrace_types::{BrokerId, Offset, PartitionId};
use tokio::time::{Instant, sleep, timeout_at};

use super::acquire::Wanted;
use super::{GroupQueues, ShareManager, config_of, source_of};
use crate::services::lag::LagScope;

const ROUND_EVERY: Duration = Duration::from_secs(2);
const STORE_WAIT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// In one call.
const MAX_WOKEN: usize = 1000;
/// A letter that is younger may have been written since its topic was looked up.
const SETTLED_IN_SECONDS: u32 = 60;
const MOVED: &str = "the queue has just moved";

/// As a coordinator: wakes the queues whose records await their dead letters, since a leader opens a queue only
/// when it is asked for. As often as retention runs, it also wakes those whose letters may have lost their copies.
/// It sums up what the queues here take, too.
pub async fn watch_stored(shares: Arc<ShareManager>) {
    let mut expired_at = Instant::now();
    loop {
        sleep(ROUND_EVERY).await;
        let expires_letters = expired_at.elapsed() >= shares.broker.env.settings().retention_check_interval;
        if expires_letters {
            expired_at = Instant::now();
        }
        let (mut by_leader, mut backlog_bytes, mut letter_bytes) = (BTreeMap::<_, Vec<_>>::new(), 0, 0);
        let look = shares.coordinator.read_all(Instant::now(), |groups, context| {
            for (group, share) in groups.groups().filter_map(|group| Some((group.id(), group.share()?))) {
                backlog_bytes += share.backlog_bytes();
                letter_bytes += share.letter_bytes();
                let due = share
                    .queues()
                    .iter()
                    .filter(|(_, it)| it.has_dead() || (expires_letters && it.may_have_copies()));
                for (id, _) in due {
                    let queues = by_leader.entry(context.image.shown_partition(*id).and_then(|it| it.leader));
                    queues
                        .or_default()
                        .push(QueueRef { group_id: group.into(), partition: Some((*id).into()) });
                }
            }
        });
        look.await;
        shares.stored_backlog_bytes.store(backlog_bytes, Relaxed);
        shares.stored_letter_bytes.store(letter_bytes, Relaxed);
        join_all(by_leader.into_iter().map(|(id, queues)| wake(&shares, id, queues, expires_letters))).await;
    }
}

async fn wake(
    shares: &Arc<ShareManager>,
    leader: Option<BrokerId>,
    queues: Vec<QueueRef>,
    expires_letters: bool,
) -> Option<()> {
    let image = shares.broker.env.image();
    let leader = image.brokers.get(&leader?)?;
    for some in queues.chunks(MAX_WOKEN) {
        let request = WakeQueuesRequest { queues: some.into(), expires_letters };
        if leader.id == shares.broker.id {
            answer(shares, request).await;
        } else {
            let peer = shares.broker.env.peer(&leader.peer_address);
            peer.call(
                request,
                CALL_TIMEOUT,
                |mut stub, request| async move { stub.wake_queues(request).await },
            )
            .await
            .ok()?;
        }
    }
    Some(())
}

/// What fails is asked for again in a later round.
pub async fn answer(shares: &Arc<ShareManager>, request: WakeQueuesRequest) -> WakeQueuesResponse {
    let deadline = Instant::now() + STORE_WAIT;
    let wake = async |queue: &QueueRef, copies: &Copies| {
        let id = queue.partition.as_ref()?.id()?;
        let (group, source) = open(shares, &queue.group_id, id, deadline).await.ok()?;
        let readable = source.readable(None).ok()?;
        group.follow_start(id, &source, readable.start);
        group.step(id, &source, |queue| {
            if request.expires_letters {
                copies.expire(queue);
            }
            // Shows whether a rewind has taken the queue away.
            queue.touch();
        });
        group.look_ahead(shares, id, &source, Wanted::OnlyKnown, readable.end).await.ok()
    };
    let groups =
        request.queues[..request.queues.len().min(MAX_WOKEN)].chunk_by(|a, b| a.group_id == b.group_id);
    let groups = groups.map(|queues| async {
        let copies = match request.expires_letters {
            true => Copies::look_up(shares, &queues[0].group_id).await,
            false => Copies::default(),
        };
        join_all(queues.iter().map(|queue| wake(queue, &copies))).await
    });
    timeout_at(deadline, join_all(groups)).await.ok();
    WakeQueuesResponse {}
}

/// The group's queue in a partition that this broker leads, once it is open.
pub(super) async fn open(
    shares: &Arc<ShareManager>,
    group: &str,
    id: PartitionId,
    deadline: Instant,
) -> Result<(Arc<GroupQueues>, ShareSource), String> {
    let (metadata, group) = (shares.broker.metadata(), shares.group(group));
    let (config, mut news) = (group.config(&metadata), group.news());
    let source = source_of(&metadata, &config, id).map_err(|error| error.to_string())?;
    while !group.open(shares, id, &source, config.start).await.map_err(|refused| refused.message)? {
        timeout_at(deadline, news.changed())
            .await
            .map_err(|_| "the group's coordinator does not answer")?
            .ok();
    }
    Ok((group, source))
}

/// Has the queue let go of what lies before `start`, while the log can still tell what that is.
pub async fn trim(
    shares: &Arc<ShareManager>,
    group: &str,
    (id, start): (PartitionId, Offset),
    copies: &Copies,
    count_until: Instant,
) -> Result<(), String> {
    let attempt = async || {
        let (group, source) = open(shares, group, id, Instant::now() + STORE_WAIT).await?;
        let (from, _) = group.step(id, &source, |queue| queue.uncounted_from()).ok_or(MOVED)?;
        let unseen = source.count(from..start, count_until).await;
        let trimmed = group.step(id, &source, |queue| {
            // It may have looked further meanwhile. Its records are taken to lie evenly.
            let [left, all] = [queue.uncounted_from(), from].map(|from| (start - from).max(0) as u128);
            queue.trim(start, (u128::from(unseen) * left / all.max(1)) as u64);
            copies.expire(queue);
            queue.touch();
        });
        let (_, receipt) = trimmed.ok_or(MOVED)?;
        group.stored(receipt, Instant::now() + STORE_WAIT).await.map_err(|error| error.to_string())
    };
    // An idle queue learns only by a failed save that it was rewound.
    match attempt().await {
        Err(_) => attempt().await,
        done => done,
    }
}

/// What is left of the topics that a group's letters were written to.
#[derive(Default)]
pub struct Copies {
    /// Of all topics that may hold letters.
    tags: BTreeSet<u16>,
    /// The offsets that the group's present topic has, by its tag and partition.
    offsets: BTreeMap<(u16, i32), Range<i64>>,
}

impl Copies {
    pub async fn look_up(shares: &Arc<ShareManager>, group: &str) -> Copies {
        let metadata = shares.broker.metadata();
        let topic = config_of(&metadata, group)
            .1
            .dead_letter_topic
            .as_ref()
            .and_then(|name| metadata.image.topic_named(name));
        let mut offsets = BTreeMap::new();
        if let Some(topic) = topic {
            let scope = LagScope { topics: Some([topic.id].into()), ..LagScope::groups(Some(Vec::new())) };
            let logs = shares.lag.snapshot(scope).await.logs.into_iter();
            offsets.extend(logs.map(|(id, it)| {
                ((Place::tag_of(id.topic), id.index), it.reported.log_start..it.reported.high_watermark)
            }));
        }
        let prefix = metadata.settings.dead_letter_prefix();
        let topics = metadata.image.topics().filter(|topic| topic.name.starts_with(&prefix));
        Copies { tags: topics.map(|topic| Place::tag_of(topic.id)).collect(), offsets }
    }

    pub(super) fn expire(&self, queue: &mut Queue) {
        queue.expire_letters(|place, age_seconds| {
            let (offsets, offset) = (self.offsets.get(&(place.topic_tag, place.partition)), place.offset.0);
            let is_nowhere =
                !self.tags.contains(&place.topic_tag) || offsets.is_some_and(|it| offset >= it.end);
            offsets.is_some_and(|it| offset < it.start) || (is_nowhere && age_seconds >= SETTLED_IN_SECONDS)
        });
    }
}

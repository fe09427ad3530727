//! A leader's dealings with consumers that take records under receipt handles, and keep no session with it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotLeaderOrFollower};
use tailrace_coordinator::queue::{Holder, Passed, Settlement, Taken};
use tailrace_log::batch::RecordView;
use tailrace_partition::{ApiError, DelayedFetch, FetchWatcher, ShareSource, refuse};
use tailrace_rocketmq::{Selector, Verdict};
use tailrace_rpc::peer::ReceivedRecord;
use tailrace_settings::share::Start;
use tailrace_types::{Offset, PartitionId, Timestamp, TopicId};
use tokio::time::{Instant, timeout_at};

use super::acquire::Wanted;
use super::{GroupQueues, Receipt, ShareManager, maintenance, source_of};

/// Behind a filter, a partition is looked at in rounds of twice as many records each, which bounds one call's work.
const ROUNDS: u32 = 6;
const FIRST_ROUND_RECORDS: usize = 32;
/// A refused consumer asks again sooner.
const CONTESTED_FOR: Duration = Duration::from_secs(30);
const MAX_CONTENDERS: usize = 8;

pub struct Receive {
    pub topic: TopicId,
    pub selector: Arc<Selector>,
    pub records: usize,
    /// The record that passes it is the last.
    pub bytes: usize,
    pub invisible: Duration,
    pub holder: Holder,
    pub subscribed_for: Duration,
}

/// The filter of a consumer that was refused, since the group's members have another.
pub(super) struct Contender {
    topic: TopicId,
    selector: Arc<Selector>,
    at: Instant,
}

/// What becomes of a record that was offered.
enum Judged {
    Taken(Bytes, Timestamp),
    Passed(Passed),
    /// The consumer has enough.
    Spare,
}

type Led = Vec<(PartitionId, ShareSource)>;

impl GroupQueues {
    /// The topic's partitions that this broker leads, once their queues are open. For a new one, the end of its log is
    /// where that was when the consumer subscribed.
    async fn open_topic(
        &self,
        shares: &ShareManager,
        (topic, subscribed_for): (TopicId, Duration),
        deadline: Instant,
    ) -> Result<Led, ApiError> {
        let (mut news, began) = (self.news(), Instant::now());
        loop {
            let metadata = shares.broker.metadata();
            let (config, image) = (self.config(&metadata), &metadata.image);
            let partitions = image.topic(topic).into_iter().flat_map(|it| image.shown_partitions(it));
            let own = partitions.filter(|(_, state)| state.leader == Some(shares.broker.id));
            let led =
                Vec::from_iter(own.filter_map(|(id, _)| Some((id, source_of(&metadata, &config, id).ok()?))));
            drop(metadata);
            self.state.lock().polled_at = Some(Instant::now());
            let (mut open, mut is_opening, mut refusal) = (Vec::new(), false, None);
            for (id, source) in led {
                let start = match config.start {
                    Start::Latest if !subscribed_for.is_zero() => {
                        Start::Ago(subscribed_for + began.elapsed())
                    }
                    start => start,
                };
                match self.open(shares, id, &source, start).await {
                    Ok(true) => open.push((id, source)),
                    Ok(false) => is_opening = true,
                    Err(refused) => refusal = Some(refused),
                }
            }
            if !is_opening && !open.is_empty() {
                return Ok(open);
            } else if !is_opening {
                return Err(refusal.unwrap_or(NotLeaderOrFollower.into()));
            } else if timeout_at(deadline, news.changed()).await.is_err() {
                return refuse(CoordinatorNotAvailable, "the group's coordinator does not answer");
            }
        }
    }

    /// The records are invisible, and that is stored. It must not be dropped before its end.
    pub async fn receive(
        &self,
        shares: &ShareManager,
        mut receive: Receive,
        deadline: Instant,
    ) -> Result<Vec<ReceivedRecord>, ApiError> {
        let mut led = self.open_topic(shares, (receive.topic, receive.subscribed_for), deadline).await?;
        let first = receive.holder.0 as usize % led.len();
        led.rotate_left(first);
        let (mut taken, mut failure) = (Vec::new(), None);
        for (id, source) in &led {
            let (mut records, mut receipt) = (Vec::new(), None);
            for round in 0..ROUNDS {
                if receive.records == 0 || receive.bytes == 0 {
                    break;
                }
                match self.receive_some(shares, (*id, source), &mut receive, round, &mut records).await {
                    Ok(Some(newer)) => receipt = Some(newer),
                    outcome => {
                        failure = outcome.err().or(failure);
                        break;
                    }
                }
            }
            taken.extend(
                receipt.filter(|_| !records.is_empty()).map(|receipt| (*id, source, records, receipt)),
            );
        }
        let mut all = Vec::new();
        for (id, source, records, receipt) in taken {
            if let Err(error) = self.stored(receipt, deadline).await {
                let unsent = records.iter().map(|it| (Offset(it.offset), receive.holder, Settlement::Unsent));
                self.settle_now(id, source, unsent);
                failure = Some(error.into());
                continue;
            }
            source.replica.count_delivered(records.len(), records.iter().map(|it| it.content.len()).sum());
            all.extend(records);
        }
        failure.filter(|_| all.is_empty()).map_or(Ok(all), Err)
    }

    /// `None` if nothing is ready.
    async fn receive_some(
        &self,
        shares: &ShareManager,
        (id, source): (PartitionId, &ShareSource),
        receive: &mut Receive,
        round: u32,
        records: &mut Vec<ReceivedRecord>,
    ) -> Result<Option<Receipt>, ApiError> {
        let (holder, takes_all) = (receive.holder, receive.selector.takes_all());
        let wanted = receive.records.max(if takes_all { 0 } else { FIRST_ROUND_RECORDS << round });
        self.prepare(shares, (id, source), wanted, None).await?;
        let takes_copies = self.takes_copies(id);
        let offered = self
            .step(id, source, |queue| queue.offer(holder, wanted, takes_copies, Instant::now().into_std()));
        let Some((taken, _)) = offered.filter(|(taken, _)| !taken.records.is_empty()) else {
            return Ok(None);
        };
        let judged = self.judge(shares, (id, source), receive, &taken).await;
        let (judged, failure) =
            judged.map_or_else(|failure| (Vec::new(), Some(failure)), |judged| (judged, None));
        let (now, is_stuck, mut judged) = (Instant::now().into_std(), judged.is_empty(), judged.into_iter());
        let settled = self.step(id, source, |queue| {
            for &(offset, delivery) in &taken.records {
                match judged.next().unwrap_or(Judged::Spare) {
                    Judged::Taken(content, time) if queue.hide(holder, offset, receive.invisible, now) => {
                        receive.records -= 1;
                        receive.bytes = receive.bytes.saturating_sub(content.len());
                        let (partition, delivery) = (id.index, delivery.into());
                        records.push(ReceivedRecord {
                            partition,
                            offset: offset.0,
                            delivery,
                            timestamp_ms: time.0,
                            content,
                        });
                    }
                    Judged::Passed(Passed::Gone) if taken.copy.is_some() => queue.lose_copy(holder, offset),
                    Judged::Passed(why) => queue.pass(holder, offset, why),
                    Judged::Taken(..) | Judged::Spare => queue.put_back(holder, [offset]),
                }
            }
        });
        failure.map_or(Ok(settled.filter(|_| !is_stuck).map(|((), receipt)| receipt)), Err)
    }

    /// Has the queue look ahead until so many records are ready.
    async fn prepare(
        &self,
        shares: &ShareManager,
        (id, source): (PartitionId, &ShareSource),
        wanted: usize,
        watcher: Option<&Arc<FetchWatcher>>,
    ) -> Result<(), ApiError> {
        let readable = source.readable(watcher)?;
        self.follow_start(id, source, readable.start);
        self.look_ahead(shares, id, source, Wanted::Ready(wanted), readable.end).await?;
        self.look_at_copies(shares, id, source).await;
        Ok(())
    }

    /// The first few of the records.
    async fn judge(
        &self,
        shares: &ShareManager,
        (id, source): (PartitionId, &ShareSource),
        receive: &Receive,
        taken: &Taken,
    ) -> Result<Vec<Judged>, ApiError> {
        let contenders = self.contenders(id.topic);
        let is_quick = !contenders.iter().chain([&receive.selector]).any(|it| it.is_slow());
        let (selector, mut room) = (receive.selector.clone(), receive.records);
        let mut judge = move |record: &RecordView<'_>| match selector.judge(record) {
            _ if room == 0 => Judged::Spare,
            Verdict::Match => {
                let mut content = Vec::with_capacity(record.content_bytes());
                record.put_content(&mut content);
                room -= 1;
                Judged::Taken(content.into(), record.timestamp)
            }
            Verdict::Unreadable => Judged::Passed(Passed::Unreadable),
            Verdict::NoMatch if contenders.iter().any(|it| it.judge(record) == Verdict::Match) => {
                Judged::Passed(Passed::Contested)
            }
            Verdict::NoMatch => Judged::Passed(Passed::Unwanted),
        };
        let found = match taken.copy {
            Some(place) => Vec::from_iter(
                self.read_copy(shares, (id, taken.records[0].0), place)
                    .await
                    .map(|copy| copy?.view(&mut judge)),
            ),
            None => {
                let offsets = Vec::from_iter(taken.records.iter().map(|(offset, _)| *offset));
                source.read_records(&offsets, receive.bytes, is_quick, judge).await?
            }
        };
        Ok(found.into_iter().map(|it| it.unwrap_or(Judged::Passed(Passed::Gone))).collect())
    }

    /// Returns once a record may be ready, or at `until`.
    pub async fn watch(
        &self,
        shares: &ShareManager,
        (topic, subscribed_for): (TopicId, Duration),
        until: Instant,
        deadline: Instant,
    ) -> Result<(), ApiError> {
        let (mut news, mut updates) = (self.news(), shares.broker.replicas.updates.subscribe());
        let delayed = Arc::new(DelayedFetch::default());
        let mut watchers = Vec::new();
        loop {
            let led = self.open_topic(shares, (topic, subscribed_for), deadline).await?;
            if Instant::now() >= until {
                return Ok(());
            }
            let mut failures = 0;
            for (id, source) in &led {
                watchers.resize_with(watchers.len().max(id.index as usize + 1), || delayed.watcher(0));
                // One partition that cannot be read must not keep the others' records waiting.
                if let Err(failure) =
                    self.prepare(shares, (*id, source), 1, watchers.get(id.index as usize)).await
                {
                    failures += 1;
                    if failures == led.len() {
                        return Err(failure);
                    }
                    continue;
                }
                let takes_copies = self.takes_copies(*id);
                if self
                    .step(*id, source, |queue| queue.has_ready(takes_copies))
                    .is_some_and(|(is_ready, _)| is_ready)
                {
                    return Ok(());
                }
            }
            tokio::select! {
                biased;
                () = delayed.until_ready() => drop(delayed.take_ready()),
                _ = news.changed() => {}
                _ = updates.changed() => {}
                () = tokio::time::sleep_until(until) => return Ok(()),
            }
        }
    }

    /// For a while, the records that this filter takes and the members' does not count as missed.
    pub fn note_contender(&self, topic: TopicId, selector: Selector) {
        let contenders = &mut self.state.lock().contenders;
        contenders
            .retain(|it| (it.topic, &*it.selector) != (topic, &selector) && it.at.elapsed() < CONTESTED_FOR);
        contenders.drain(..contenders.len().saturating_sub(MAX_CONTENDERS - 1));
        contenders.push(Contender { topic, selector: selector.into(), at: Instant::now() });
    }

    fn contenders(&self, topic: TopicId) -> Vec<Arc<Selector>> {
        let state = self.state.lock();
        let current =
            state.contenders.iter().filter(|it| it.topic == topic && it.at.elapsed() < CONTESTED_FOR);
        current.map(|it| it.selector.clone()).collect()
    }

    fn settle_now(
        &self,
        id: PartitionId,
        source: &ShareSource,
        all: impl Iterator<Item = (Offset, Holder, Settlement)>,
    ) -> Option<(Vec<bool>, Receipt)> {
        let now = Instant::now().into_std();
        self.step(id, source, |queue| {
            all.map(|(offset, holder, it)| queue.settle_handle(holder, offset, it, now)).collect()
        })
    }
}

/// Says of each whether its record was out under that handle, once the changes are stored.
pub async fn settle(
    shares: &Arc<ShareManager>,
    group: &str,
    id: PartitionId,
    all: &[(Offset, Holder, Settlement)],
    deadline: Instant,
) -> Result<Vec<bool>, ApiError> {
    let opened = maintenance::open(shares, group, id, deadline).await;
    let (group, source) = opened.or_else(|why| refuse(NotLeaderOrFollower, why))?;
    let (were_held, receipt) =
        group.settle_now(id, &source, all.iter().copied()).ok_or(NotLeaderOrFollower)?;
    group.stored(receipt, deadline).await?;
    Ok(were_held)
}

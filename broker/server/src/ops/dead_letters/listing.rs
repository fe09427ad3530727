//! Puts a page of a group's dead letters together: their states from its coordinator, their records from their own
//! topics, and their copies from the dead-letter topic.
//!
//! First come the letters that the queues know. The dead-letter topic is then read for the others: those that
//! outlasted their queue, that it had no room for, or that are older than the queues' memory of letters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, LeaderNotAvailable};
use tailrace_log::batch::RecordView;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{Describe, Read};
use tailrace_metadata::quotas::Flow;
use tailrace_metadata::{Image, Topic};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::{
    DeadLetterReport, DeadLetters, Letter, LetterChoice, LetterContent, LetterCursor, LetterId, LetterPage,
    LetterRun, LetterStatus, Letters, MAX_LETTERS, QueueLetters, Written,
};
use tailrace_rpc::dead_letter;
use tailrace_rpc::record::{Field, Header};
use tailrace_schema::DecodedRecord;
use tailrace_types::PartitionId;
use tokio::time::Instant;

use super::{FAILOVER, PATIENCE};
use crate::ops::authorizer::Authorizer;
use crate::ops::{Client, Ops, Report};
use crate::services::groups::coordinator_of;
use crate::services::relay::{relay, through_failover};
use crate::services::search::{AtOffset, Criteria, Found, Lane, LookUp, Page, Scan, Scope, leader_of};
use crate::services::shares::{config_of, dead_letter_admin};

/// A page ends after so many bytes of records, or so long.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_TIME: Duration = Duration::from_secs(1);

type Place = (PartitionId, i64);

struct Lister<'a> {
    ops: &'a Ops,
    acls: Authorizer<'a>,
    image: Arc<Image>,
    asked: Letters,
    criteria: Criteria,
    /// The dead-letter topic, if it exists.
    copies: Option<Arc<Topic>>,
    page: LetterPage,
    /// The records of the page's letters, each with its letter's place.
    records: Vec<(usize, Found)>,
    bytes: usize,
    began: Instant,
}

impl Ops {
    pub async fn find_dead_letters(
        &self,
        client: Client<'_>,
        mut asked: Letters,
    ) -> Result<Report<LetterPage>, ApiError> {
        let (acls, metadata) = (self.authorizer(client.principal), self.broker.metadata());
        let copies = config_of(&metadata, &asked.group).1.dead_letter_topic.clone();
        let copies = copies.and_then(|name| metadata.image.topic_named(&name).cloned());
        self.need_letters(acls, Describe, &asked.group)?;
        acls.need(Read, Kind::Topic, copies.iter().map(|topic| &topic.name))?;
        let LetterChoice { key, filter, .. } = asked.choice.clone();
        let criteria = Criteria { key: key.map(String::into_bytes), filter, ..Criteria::default() };
        criteria.check()?;
        asked.limit = asked.limit.clamp(1, MAX_LETTERS);
        let quota = self.wait_for_quota(client, Flow::Fetch, 0).await?;
        let (_own, _turn) = self.searches.take(client.principal).await?;
        let (image, page, began) = (metadata.image.clone(), LetterPage::default(), Instant::now());
        let mut next = Some(
            asked.from.unwrap_or(LetterCursor::Known(PartitionId { topic: Default::default(), index: 0 }, 0)),
        );
        let mut lister = Lister {
            ops: self,
            acls,
            image,
            asked,
            criteria,
            copies,
            page,
            records: Vec::new(),
            bytes: 0,
            began,
        };
        while let Some(cursor) = next.filter(|_| lister.has_room()) {
            next = match cursor {
                LetterCursor::Known(partition, offset) => lister.add_known((partition, offset)).await?,
                LetterCursor::Written(index, offset) => lister.add_written(index, offset).await?,
            };
        }
        quota.inspect(|quota| _ = self.services.quotas.clients.charge(quota, lister.bytes));
        let (places, found): (Vec<_>, _) = lister.records.into_iter().unzip();
        let mut page = LetterPage { next, ..lister.page };
        let shown = self
            .services
            .search
            .show(found, move |at, record, decoded| (places[at], content_of(record, decoded)));
        shown.await.into_iter().for_each(|(place, content)| page.letters[place].content = Some(content));
        Ok(Report { answer: page, _turn })
    }
}

impl Lister<'_> {
    fn has_room(&self) -> bool {
        self.page.letters.len() < self.asked.limit
            && self.bytes < PAGE_BYTES
            && self.began.elapsed() < PAGE_TIME
    }

    /// Each of the two returns where to go on.
    async fn add_known(&mut self, from: Place) -> Result<Option<LetterCursor>, ApiError> {
        let report = self.states(Some(from), None).await?;
        let queues = report.queues.iter().filter(|queue| self.acls.sees_topic(&queue.topic));
        self.page.held_up =
            self.page.held_up.max(queues.clone().map(|queue| queue.awaiting_dead_letter).sum());
        let known = queues.flat_map(|queue| {
            queue
                .runs
                .iter()
                .flat_map(move |run| (0..run.count).map(move |step| known_letter(queue, run, step)))
        });
        let letters = known.filter(|letter| self.is_wanted(letter)).collect();
        let left = self
            .complete(letters)
            .await?
            .and_then(|id| Some((PartitionId { topic: id.topic_id?, index: id.partition }, id.offset)));
        Ok(match left.or(report.next) {
            Some((partition, offset)) => Some(LetterCursor::Known(partition, offset)),
            None => self.copies.as_ref().map(|_| LetterCursor::Written(0, 0)),
        })
    }

    async fn add_written(&mut self, index: i32, from: i64) -> Result<Option<LetterCursor>, ApiError> {
        let Some(copies) = self.copies.clone().filter(|topic| topic.partition(index).is_some()) else {
            return Ok(None);
        };
        let lane = self.scan(PartitionId { topic: copies.id, index }, from).await?;
        self.page.unreadable += lane.found.iter().filter(|it| it.is_too_large()).count() as u64;
        let mut letters: Vec<_> =
            lane.found.iter().filter_map(|it| written_letter(index, &it.view()?)).collect();
        let place =
            |id: &LetterId| Some((PartitionId { topic: id.topic_id?, index: id.partition }, id.offset));
        let mut places: Vec<_> = letters.iter().filter_map(|it| place(&it.id)).collect();
        places.sort_unstable();
        places.dedup();
        let report = self.states(None, Some(places)).await?;
        let queues: BTreeMap<_, _> = report.queues.iter().map(|queue| (queue.partition, queue)).collect();
        letters.retain_mut(|letter| {
            let (offset, queue) = (letter.id.offset, place(&letter.id).and_then(|(id, _)| queues.get(&id)));
            let runs = queue.map_or(&[][..], |queue| &queue.runs);
            let is_known = runs
                .get(runs.partition_point(|run| run.first + run.count <= offset))
                .is_some_and(|run| run.first <= offset);
            if report
                .marks
                .get(&index)
                .zip(letter.id.written)
                .is_some_and(|(mark, written)| written.offset < *mark)
                || queue.and_then(|it| it.replayed_from).is_some_and(|from| from <= offset)
            {
                letter.status = LetterStatus::Resent;
            }
            !(is_known && self.acls.sees_topic(&letter.id.topic)) && self.is_wanted(letter)
        });
        let left = self.complete(letters).await?.and_then(|id| Some(id.written?.offset));
        Ok(match left.or(lane.rest.filter(|rest| !rest.is_empty()).map(|rest| rest.start)) {
            Some(offset) => Some(LetterCursor::Written(index, offset)),
            None => copies.partition(index + 1).map(|_| LetterCursor::Written(index + 1, 0)),
        })
    }

    fn is_wanted(&self, Letter { id, status, .. }: &Letter) -> bool {
        let LetterChoice { all, topic, partition, offset, .. } = &self.asked.choice;
        (*all || matches!(status, LetterStatus::Waiting | LetterStatus::Gone))
            && topic.as_ref().is_none_or(|topic| *topic == id.topic)
            && partition.is_none_or(|partition| partition == id.partition)
            && offset.is_none_or(|offset| offset == id.offset)
    }

    /// Reads the letters' records, and adds those that are chosen. It returns the first that the page had no room for.
    async fn complete(&mut self, letters: Vec<Letter>) -> Result<Option<LetterId>, ApiError> {
        let needs_record = self.criteria.key.is_some() || self.criteria.filter.is_some();
        let mut rest = &letters[..];
        while let Some(first) = rest.first() {
            if rest.len() < letters.len() && !self.has_room() {
                return Ok(Some(first.id.clone()));
            }
            let room = if needs_record { MAX_LETTERS } else { self.asked.limit - self.page.letters.len() };
            let part = &rest[..rest.len().min(room)];
            let (copies, records) =
                (self.look_up(part, Self::copy_of).await?, self.look_up(part, Self::record_of).await?);
            for ((letter, copy), record) in part.iter().zip(copies).zip(records) {
                if self.page.letters.len() == self.asked.limit {
                    break;
                }
                rest = &rest[1..];
                self.add(letter.clone(), copy, record, needs_record);
            }
        }
        Ok(None)
    }

    fn add(
        &mut self,
        mut letter: Letter,
        copy: Option<AtOffset>,
        record: Option<AtOffset>,
        needs_record: bool,
    ) {
        letter.is_orphan = self.topic_of(&letter.id).is_none();
        letter.has_copy = copy.as_ref().is_some_and(|it| !matches!(it, AtOffset::Absent));
        // Or a resend would count on a copy that has been deleted.
        letter.id.written.take_if(|written| written.has_copy && !letter.has_copy);
        if (letter.is_orphan || matches!(record, Some(AtOffset::Absent)))
            && letter.status == LetterStatus::Waiting
        {
            letter.status = LetterStatus::Gone;
        }
        match record.filter(|it| !matches!(it, AtOffset::Absent)).or(copy) {
            Some(AtOffset::Match(found)) => {
                self.bytes += found.bytes();
                self.records.push((self.page.letters.len(), found));
            }
            Some(AtOffset::NoMatch) => return,
            _ if needs_record => return self.page.unreadable += 1,
            _ => {}
        }
        self.page.letters.push(letter);
    }

    fn topic_of(&self, id: &LetterId) -> Option<&Arc<Topic>> {
        self.image.topic_named(&id.topic).filter(|topic| id.topic_id.is_none_or(|own| own == topic.id))
    }

    /// What its letter says is all that a user without `Read` on its topic may know.
    fn record_of(&self, id: &LetterId) -> Option<Place> {
        let topic = self.topic_of(id).filter(|topic| self.acls.may(Read, Kind::Topic, &topic.name))?;
        Some((PartitionId { topic: topic.id, index: id.partition }, id.offset))
    }

    fn copy_of(&self, id: &LetterId) -> Option<Place> {
        let written = id.written.filter(|it| it.has_copy)?;
        Some((PartitionId { topic: self.copies.as_ref()?.id, index: written.partition }, written.offset))
    }

    /// For the first of the letters, and at least one. `None` where a letter has no such place.
    async fn look_up(
        &self,
        letters: &[Letter],
        place_of: fn(&Self, &LetterId) -> Option<Place>,
    ) -> Result<Vec<Option<AtOffset>>, ApiError> {
        let places: Vec<_> = letters.iter().map(|it| place_of(self, &it.id)).collect();
        let (mut known, mut answers, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
        for (at, place) in places.iter().enumerate() {
            if let Some((partition, first)) = place.filter(|place| !known.contains_key(place)) {
                if at > 0 && (bytes >= PAGE_BYTES || self.began.elapsed() >= PAGE_TIME) {
                    break;
                }
                let alike = places[at..].iter().flatten().filter(|it| it.0 == partition && it.1 >= first);
                let mut offsets: Vec<_> = alike.map(|(_, offset)| *offset).collect();
                offsets.sort_unstable();
                offsets.dedup();
                let asked = LookUp { partition, offsets: offsets.clone(), criteria: self.criteria.clone() };
                let found = match self.image.shown_partition(partition) {
                    Some(_) => self.ops.services.search.look_up(asked).await?,
                    None => vec![AtOffset::Absent; offsets.len()],
                };
                bytes += found
                    .iter()
                    .map(|it| if let AtOffset::Match(found) = it { found.bytes() } else { 0 })
                    .sum::<usize>();
                known.extend(offsets.into_iter().map(|offset| (partition, offset)).zip(found));
            }
            answers.push(place.and_then(|place| known.get(&place).cloned()));
        }
        Ok(answers)
    }

    async fn states(
        &mut self,
        from: Option<Place>,
        only: Option<Vec<Place>>,
    ) -> Result<DeadLetterReport, ApiError> {
        let (Ops { broker, services, .. }, asked) =
            (self.ops, DeadLetters { group: self.asked.group.clone(), from, only });
        services.groups.topic(Instant::now() + FAILOVER).await?;
        let report = through_failover(FAILOVER, ResponseError::is_retriable, || async {
            let Some(coordinator) = coordinator_of(&broker.env.image(), &asked.group) else {
                return refuse(CoordinatorNotAvailable, "the group has no coordinator now");
            };
            relay(broker, coordinator, asked.clone(), PATIENCE, |it| {
                dead_letter_admin::list(&services.shares, it)
            })
            .await
        });
        let report = report.await?;
        self.page.fault = report.fault.clone();
        Ok(report)
    }

    /// The group's next letters in a partition of the dead-letter topic.
    async fn scan(&self, id: PartitionId, from: i64) -> Result<Lane, ApiError> {
        through_failover(FAILOVER, ResponseError::is_retriable, || async {
            let header = Some((dead_letter::GROUP.into(), self.asked.group.clone()));
            let scan = Scan {
                topic: id.topic,
                criteria: Criteria { header, ..Criteria::default() },
                scope: Scope { from_offset: Some(from), ..Scope::default() },
                page: Page { limit: MAX_LETTERS, bytes: PAGE_BYTES, newest_first: false },
                read_bytes: usize::MAX,
                lanes: vec![Lane::new(id.index, None)],
            };
            let leader = leader_of(&self.ops.broker.env.image(), id)?;
            let lane = self.ops.services.search.scan_at(leader, scan).await?.lanes.pop().unwrap_or_default();
            match &lane.obstacle {
                None if lane.rest.is_some() => Ok(lane),
                why => refuse(
                    LeaderNotAvailable,
                    format!(
                        "the dead-letter topic cannot be read now: {}",
                        why.as_deref().unwrap_or("its leader is slow")
                    ),
                ),
            }
        })
        .await
    }
}

fn blank(id: LetterId, deliveries: Option<u8>, cause: &str, given_up_ms: i64) -> Letter {
    let (status, content) = (LetterStatus::Waiting, None);
    Letter {
        id,
        deliveries,
        cause: cause.into(),
        given_up_ms,
        status,
        content,
        has_copy: false,
        is_orphan: false,
    }
}

fn known_letter(queue: &QueueLetters, run: &LetterRun, step: i64) -> Letter {
    let id = LetterId {
        topic: queue.topic.clone(),
        topic_id: Some(queue.partition.topic),
        partition: queue.partition.index,
        offset: run.first + step,
        written: run.written.map(|first| Written { offset: first.offset + step, ..first }),
    };
    Letter {
        status: run.status,
        ..blank(id, Some(run.deliveries), &run.cause, i64::from(run.at_seconds) * 1000)
    }
}

/// `None` unless the record, of this partition of the dead-letter topic, names another.
fn written_letter(partition: i32, record: &RecordView) -> Option<Letter> {
    let header = |name: &str| str::from_utf8(record.header(name)?).ok();
    let deliveries = header(dead_letter::DELIVERIES).and_then(|count| count.parse().ok());
    let has_copy =
        record.key.or(record.value).is_some() || record.headers().any(|(name, _)| !dead_letter::is_own(name));
    let id = LetterId {
        topic: header(dead_letter::TOPIC)?.into(),
        topic_id: header(dead_letter::TOPIC_ID).and_then(|id| id.parse().ok()),
        partition: header(dead_letter::PARTITION)?.parse().ok().filter(|it| *it >= 0)?,
        offset: header(dead_letter::OFFSET)?.parse().ok().filter(|it| (0..i64::MAX / 2).contains(it))?,
        written: Some(Written {
            partition,
            offset: record.offset.0,
            has_copy,
            deliveries: deliveries.unwrap_or(0),
        }),
    };
    Some(blank(id, deliveries, header(dead_letter::MESSAGE).unwrap_or_default(), record.timestamp.0))
}

fn content_of(
    record: &RecordView,
    DecodedRecord { decoded_key, decoded_value }: DecodedRecord,
) -> LetterContent {
    let headers = record.headers().filter(|(name, _)| !dead_letter::is_own(name)).map(Header::of).collect();
    LetterContent {
        key: record.key.map(Field::of),
        value: record.value.map(Field::of),
        headers,
        decoded_key,
        decoded_value,
    }
}

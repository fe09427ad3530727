//! Puts a group's dead letters together: their states from its coordinator, their copies from the dead-letter
//! topic, and their records from their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use tailrace_client::list_offsets::{EARLIEST, LATEST};
use tailrace_client::{CoordinatorKey, Error, Leaders};
use tailrace_filter::{Filter, Record, Verdict};
use tailrace_log::batch::RecordView;
use tailrace_rpc::admin::{DeadLetterReport, DeadLetters, LetterStatus, QueueLetters};
use tailrace_types::{PartitionId, TopicId};

use super::letter::Letter;
use crate::common::output::{counted, field};
use crate::common::{Remote, args};

/// So many letters are looked up in their topics at a time.
const AT_ONCE: usize = 2000;

#[derive(Args)]
#[group(skip)]
pub struct Choice {
    /// Include those that have been resent or discarded
    #[arg(long)]
    pub all: bool,
    /// Only those from this topic
    #[arg(long, value_name = "NAME", value_parser = args::topic)]
    topic: Option<String>,
    /// Only those from this partition
    #[arg(long, value_name = "NUMBER", value_parser = args::partition(), allow_negative_numbers = true)]
    partition: Option<i32>,
    /// Only the one at this offset
    #[arg(long, value_name = "OFFSET", value_parser = args::offset(), allow_negative_numbers = true)]
    offset: Option<i64>,
    /// Only those with this key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Option<String>,
    /// Only those that match a filter in the language of views, such as "value.total > 100"
    #[arg(long, value_name = "SQL", value_parser = |text: &str| Filter::parse(text).map(Arc::new))]
    filter: Option<Arc<Filter>>,
    /// Stop after this many
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10_000)]
    pub count: usize,
}

pub struct Listing {
    /// One for each record, in their order.
    pub letters: Vec<Letter>,
    pub has_more: bool,
    pub notes: Vec<String>,
}

struct Lister<'a> {
    remote: &'a Remote,
    choice: &'a Choice,
    is_for_resend: bool,
    /// Those whose records are still to be looked up.
    pending: Vec<Letter>,
    chosen: BTreeMap<(String, Option<TopicId>, i32, i64), Letter>,
    /// Of the chosen: those that can be resent, and the others, which must not crowd those out.
    counts: [usize; 2],
    has_more: bool,
    /// Those that cannot be compared with the key or the filter.
    unknown: u64,
}

pub async fn list(remote: &Remote, group: &str, choice: &Choice, is_for_resend: bool) -> Result<Listing> {
    let (report, queues) = states(remote, group).await?;
    let (pending, chosen, counts, has_more, unknown) = Default::default();
    let mut lister = Lister { remote, choice, is_for_resend, pending, chosen, counts, has_more, unknown };
    let written = match find_topic(remote, report.topic.as_deref()).await? {
        Some(leaders) => lister.add_written(leaders, group, &report.marks, &queues).await?,
        None => BTreeSet::new(),
    };
    for queue in queues.values() {
        let runs = queue.runs.iter().filter(|run| choice.takes_status(run.status));
        for (run, offset) in runs.flat_map(|run| (run.first..run.first + run.count).map(move |it| (run, it)))
        {
            if lister.has_more {
                break;
            }
            if !written.contains(&(queue.partition, offset)) {
                lister.offer(Letter::of(queue, run, offset));
                lister.look_up(AT_ONCE).await?;
            }
        }
    }
    lister.look_up(1).await?;

    let awaiting: u64 = queues.values().map(|queue| queue.awaiting_dead_letter).sum();
    let blocked = report.fault.map(|why| match awaiting {
        0 => format!("no letter can be written: {why}"),
        _ => format!("no letter can be written, which holds up {}: {why}", counted(awaiting, "record")),
    });
    let unknown = Some(lister.unknown).filter(|count| *count > 0);
    let unknown =
        unknown.map(|count| format!("leaving out {} whose record cannot be read", counted(count, "letter")));
    let notes = blocked.into_iter().chain(unknown).collect();
    Ok(Listing { letters: lister.chosen.into_values().collect(), has_more: lister.has_more, notes })
}

/// `None` if none is named, or it does not exist.
async fn find_topic(remote: &Remote, topic: Option<&str>) -> Result<Option<Leaders>, Error> {
    let Some(topic) = topic else { return Ok(None) };
    match remote.bootstrap.leaders(topic).await {
        Err(Error::NoSuchTopic(_)) => Ok(None),
        found => found.map(Some),
    }
}

async fn states(
    remote: &Remote,
    group: &str,
) -> Result<(DeadLetterReport, BTreeMap<PartitionId, QueueLetters>)> {
    let mut coordinator =
        remote.bootstrap.client().connect_to_coordinator(CoordinatorKey::Group(group)).await?;
    let (mut queues, mut from) = (BTreeMap::new(), None);
    loop {
        let mut report = coordinator.admin(DeadLetters { group: group.into(), from }).await?;
        for mut queue in report.queues.drain(..) {
            let runs = std::mem::take(&mut queue.runs);
            queues.entry(queue.partition).or_insert(queue).runs.extend(runs);
        }
        from = report.next;
        if from.is_none() {
            return Ok((report, queues));
        }
    }
}

impl Choice {
    pub fn is_narrow(&self) -> bool {
        let Choice { topic, partition, offset, key, filter, .. } = self;
        topic.is_some() || partition.is_some() || offset.is_some() || key.is_some() || filter.is_some()
    }

    /// Whoever names an offset means one letter.
    pub fn check_is_clear(&self, letters: &[Letter]) -> Result<()> {
        let mut places = letters.iter().filter(|it| !it.is_orphan).map(|it| (&it.topic, it.partition));
        let first = places.next();
        ensure!(
            self.offset.is_none() || places.all(|place| Some(place) == first),
            "several partitions have a letter at that offset; choose one with --topic and --partition"
        );
        Ok(())
    }

    fn takes_status(&self, status: LetterStatus) -> bool {
        self.all || matches!(status, LetterStatus::Waiting | LetterStatus::Gone)
    }

    /// `None` if the filter cannot read it.
    fn takes_record(&self, record: &RecordView<'_>) -> Option<bool> {
        let header = |name: &str| record.headers().filter(|(own, _)| *own == name.as_bytes()).last()?.1;
        let seen = Record {
            key: record.key,
            value: record.value,
            timestamp_ms: record.timestamp.0,
            header: &header,
        };
        if self.key.as_ref().is_some_and(|key| record.key != Some(key.as_bytes())) {
            return Some(false);
        }
        let verdict = self.filter.as_ref().map_or(Verdict::Match, |filter| filter.judge(&seen));
        (verdict != Verdict::Unreadable).then_some(verdict == Verdict::Match)
    }
}

impl Lister<'_> {
    /// Reads the dead-letter topic. Returns the records that have a letter there.
    async fn add_written(
        &mut self,
        mut leaders: Leaders,
        group: &str,
        marks: &BTreeMap<i32, i64>,
        queues: &BTreeMap<PartitionId, QueueLetters>,
    ) -> Result<BTreeSet<(PartitionId, i64)>> {
        let (mut unread, mut written) = (BTreeMap::new(), BTreeSet::new());
        for partition in leaders.partitions(None)? {
            let start = leaders.offset_at(partition, EARLIEST).await?;
            unread.insert(partition, start..leaders.offset_at(partition, LATEST).await?);
        }
        while !unread.is_empty() && !self.has_more {
            leaders
                .poll(&mut unread, |partition, record| {
                    let Some(mut letter) = Letter::open(group, partition, &record) else { return };
                    let id = letter.topic_id.map(|topic| PartitionId { topic, index: letter.partition });
                    let queue = id.and_then(|id| queues.get(&id));
                    let runs = queue.map_or(&[][..], |queue| &queue.runs);
                    let run = runs.get(runs.partition_point(|run| run.first + run.count <= letter.offset));
                    let is_resent = marks.get(&partition).is_some_and(|mark| record.offset.0 < *mark)
                        || queue.and_then(|it| it.replayed_from).is_some_and(|from| from <= letter.offset);
                    letter.status = match run.filter(|run| run.first <= letter.offset) {
                        Some(run) => run.status,
                        None if is_resent => LetterStatus::Resent,
                        None => LetterStatus::Waiting,
                    };
                    letter.is_chosen = letter.has_copy.then(|| self.choice.takes_record(&record)).flatten();
                    written.extend(
                        id.filter(|_| self.choice.takes_status(letter.status)).map(|id| (id, letter.offset)),
                    );
                    self.offer(letter);
                })
                .await?;
            self.look_up(AT_ONCE).await?;
        }
        Ok(written)
    }

    fn offer(&mut self, letter: Letter) {
        let Choice { topic, partition, offset, .. } = self.choice;
        let is_wanted = self.choice.takes_status(letter.status)
            && topic.as_ref().is_none_or(|topic| *topic == letter.topic)
            && partition.is_none_or(|partition| partition == letter.partition)
            && offset.is_none_or(|offset| offset == letter.offset);
        self.pending.extend(is_wanted.then_some(letter));
    }

    /// Looks the pending letters' records up, once they are `at_least` so many, and keeps the chosen ones.
    async fn look_up(&mut self, at_least: usize) -> Result<()> {
        if self.pending.len() < at_least {
            return Ok(());
        }
        let mut letters = std::mem::take(&mut self.pending);
        letters.sort_by_cached_key(Letter::record);
        for letters in letters.chunk_by_mut(Letter::shares_topic) {
            match self.read_records(letters).await {
                // What their letters say is all that this user may know.
                Err(error) if error.code() == Some(TopicAuthorizationFailed) => {}
                read => read?,
            }
        }
        let needs_record = self.choice.key.is_some() || self.choice.filter.is_some();
        for letter in letters {
            self.unknown += u64::from(needs_record && letter.is_chosen.is_none());
            if letter.is_chosen.unwrap_or(!needs_record) {
                self.keep(letter);
            }
        }
        Ok(())
    }

    fn keep(&mut self, letter: Letter) {
        let is_stuck = letter.is_orphan
            || (self.is_for_resend && letter.status == LetterStatus::Gone && !letter.has_copy);
        let count = &mut self.counts[usize::from(is_stuck)];
        // A record that was given up twice has one row, of its later letter.
        if let Some(earlier) = self.chosen.get_mut(&letter.record()) {
            *earlier = letter;
        } else if *count < self.choice.count {
            *count += 1;
            self.chosen.insert(letter.record(), letter);
        } else {
            self.has_more |= !is_stuck;
        }
    }

    /// For sorted letters of one topic.
    async fn read_records(&self, letters: &mut [Letter]) -> Result<(), Error> {
        let (topic, topic_id) = (letters[0].topic.clone(), letters[0].topic_id);
        let name = tailrace_metadata::check_topic_name(&topic).is_ok().then_some(&*topic);
        let found = find_topic(self.remote, name).await?;
        let Some(mut leaders) = found.filter(|it| topic_id.is_none_or(|id| id == it.topic().id)) else {
            for letter in letters {
                letter.is_orphan = true;
                letter.lose_record();
            }
            return Ok(());
        };
        for letters in letters.chunk_by_mut(|a, b| a.partition == b.partition) {
            let (partition, mut records) = (letters[0].partition, BTreeMap::new());
            if leaders.partitions(Some(partition)).is_ok() {
                leaders
                    .read_at(partition, letters.iter().map(|it| it.offset).collect(), |record| {
                        let is_chosen = self.choice.takes_record(&record);
                        let [key, value] = [record.key, record.value]
                            .map(|it| field(it.filter(|_| is_chosen == Some(true))));
                        records.insert(record.offset.0, (key, value, is_chosen));
                    })
                    .await?;
            }
            for letter in letters {
                match records.get(&letter.offset) {
                    Some(found) => (letter.key, letter.value, letter.is_chosen) = found.clone(),
                    None => letter.lose_record(),
                }
            }
        }
        Ok(())
    }
}

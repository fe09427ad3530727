//! One group's progress through one topic: [`TopicLag`].

use tailrace_metadata::Topic;
use tailrace_rpc::peer::{Counted, QueueCounts};
use tailrace_types::PartitionId;

use super::snapshot::{CommittedPosition, GroupPositions, LagSnapshot, LogOffsets};

pub struct TopicLag<'a> {
    pub name: &'a str,
    pub group: &'a GroupPositions,
    pub topic: &'a Topic,
    /// The topic itself, or a view's source.
    pub backing: &'a Topic,
    pub positions: Vec<PartitionLag<'a>>,
    /// Also in partitions that the snapshot has left out.
    pub has_commits: bool,
}

/// A partition that the group has committed to, that a member holds, or that may have had records since the
/// group began to read its topic.
pub struct PartitionLag<'a> {
    pub id: PartitionId,
    pub commit: Option<&'a CommittedPosition>,
    /// `None` if its leader gave no answer.
    pub log: Option<&'a LogOffsets>,
    pub counted: Counted,
    /// It has no commit, and a member holds it.
    pub is_held: bool,
    /// Without a commit: the group commits in other partitions of the topic.
    commits_elsewhere: bool,
    /// It has no commit, and only its silent leader knows whether records have arrived.
    is_in_doubt: bool,
    /// Where the log's lists tell about the commit, or about the records that have arrived.
    place: Option<usize>,
}

impl LagSnapshot {
    /// By group.
    pub fn topic_lags(&self) -> impl Iterator<Item = TopicLag<'_>> {
        self.groups.iter().flat_map(move |(name, group)| {
            group.positions.chunk_by(|a, b| a.0.topic == b.0.topic).filter_map(move |all| {
                let topic = self.image.topic(all[0].0.topic)?;
                let commits = group.topics.get(&topic.id).is_some_and(|it| it.has_commits)
                    || all.iter().any(|it| it.1.is_some());
                let positions =
                    all.iter().map(|(id, commit)| self.position(group, *id, commit.as_ref(), commits));
                let positions: Vec<_> = positions.filter(|it| it.has_backlog() || it.is_held).collect();
                let backing = self.image.backing(topic);
                (!positions.is_empty()).then_some(TopicLag {
                    name,
                    group,
                    topic,
                    backing,
                    positions,
                    has_commits: commits,
                })
            })
        })
    }

    fn position<'a>(
        &'a self,
        group: &GroupPositions,
        id: PartitionId,
        commit: Option<&'a CommittedPosition>,
        commits: bool,
    ) -> PartitionLag<'a> {
        let (log, arrival) = (self.logs.get(&id), group.arrival(id).filter(|_| commit.is_none()));
        let place = log.and_then(|log| match commit {
            Some(commit) => log.committed.binary_search(&commit.offset).ok(),
            None => Some(log.committed.len() + log.arrivals.binary_search(&arrival?).ok()?),
        });
        let mut position = PartitionLag {
            id,
            commit,
            log,
            counted: group
                .topics
                .get(&id.topic)
                .and_then(|it| it.counted.get(&id.index).copied())
                .unwrap_or_default(),
            is_held: group.held.contains(&id),
            commits_elsewhere: commits,
            is_in_doubt: arrival.is_some() && log.is_none(),
            place,
        };
        // With nothing new it is not caught up either, for its consumer may begin with the oldest record.
        if commit.is_none() && position.lag().is_none_or(|lag| lag == 0.0) {
            position.place = None;
        }
        position
    }
}

impl<'a> TopicLag<'a> {
    pub fn committed(&self) -> impl Iterator<Item = &PartitionLag<'a>> {
        self.positions.iter().filter(|position| position.commit.is_some())
    }

    pub fn with_backlog(&self) -> impl Iterator<Item = &PartitionLag<'a>> {
        self.positions.iter().filter(|position| position.has_backlog())
    }

    /// `None` if a partition's part is unknown: a sum that fell silently would scale consumers down.
    pub fn sum(&self, part: fn(&PartitionLag<'a>) -> Option<f64>) -> Option<f64> {
        self.with_backlog().map(part).reduce(|sum, part| Some(sum? + part?))?
    }

    /// Like [`Self::sum`].
    pub fn max(&self, part: fn(&PartitionLag<'a>) -> Option<f64>) -> Option<f64> {
        self.with_backlog().map(part).reduce(|most, part| Some(most?.max(part?)))?
    }

    /// Like [`Self::sum`], for what only a commit has.
    pub fn sum_of_commits(&self, part: fn(&PartitionLag<'a>) -> Option<f64>) -> Option<f64> {
        self.committed().map(part).reduce(|sum, part| Some(sum? + part?))?
    }

    pub fn headroom_seconds(&self) -> Option<f64> {
        let known = self.positions.iter().filter_map(|it| it.reported(|log| &log.reported.headroom_ms));
        Some(known.filter(|ms| *ms >= 0).min()? as f64 / 1000.0)
    }
}

impl PartitionLag<'_> {
    fn reported<T: Copy>(&self, list: fn(&LogOffsets) -> &[T]) -> Option<T> {
        list(self.log?).get(self.place?).copied()
    }

    /// Whether it has a place from which records count as unread, though there may be none.
    fn has_backlog(&self) -> bool {
        self.commit.is_some() || self.place.is_some() || self.is_in_doubt
    }

    /// The commit, a queue's frontier, or else the first record that has arrived.
    pub fn first_unread(&self) -> Option<i64> {
        let arrived = || {
            self.log?.reported.arrived_at.get(self.place?.checked_sub(self.log?.committed.len())?).copied()
        };
        self.queue().map(|queue| queue.frontier).or(self.commit.map(|commit| commit.offset)).or_else(arrived)
    }

    /// Where the first unread record is, and the offsets after it that hold none.
    fn unread(&self) -> Option<(i64, u64)> {
        let (log, from) = (self.log?, self.first_unread()?);
        let place = if self.queue().is_some() { log.committed.binary_search(&from).ok() } else { self.place };
        let reported = |list: &[u64]| place.and_then(|place| list.get(place).copied()).unwrap_or(0);
        Some((
            from.max(log.reported.log_start).saturating_add_unsigned(reported(&log.reported.skipped)),
            reported(&log.reported.gaps),
        ))
    }

    pub fn open_transaction(&self) -> Option<i64> {
        let (log, (first, _)) = (&self.log?.reported, self.unread()?);
        Some(log.last_stable).filter(|stable| (*stable..log.high_watermark).contains(&first))
    }

    pub fn offset(&self) -> Option<f64> {
        Some(self.commit?.offset as f64)
    }

    pub fn queue(&self) -> Option<&QueueCounts> {
        self.commit?.queue.as_deref()
    }

    /// The records that can still be read. A share group's counts its unfinished ones too.
    pub fn lag(&self) -> Option<f64> {
        let (first, gaps) = self.unread()?;
        let unread =
            self.log?.reported.high_watermark.saturating_sub(first).saturating_sub_unsigned(gaps).max(0);
        Some(self.queue().map_or(0, |queue| queue.unfinished) as f64 + unread as f64)
    }

    pub fn lag_seconds(&self) -> Option<f64> {
        Some(self.reported(|log| &log.reported.waited_ms)? as f64 / 1000.0)
    }

    /// How long records have waited while the offset stood still.
    pub fn stalled_seconds(&self) -> Option<f64> {
        let never_moved_ms = if self.is_held && self.commits_elsewhere { u64::MAX } else { 0 };
        Some(self.lag_seconds()?.min(self.commit.map_or(never_moved_ms, |it| it.still_ms) as f64 / 1000.0))
    }

    pub fn expired(&self) -> Option<f64> {
        let (start, counted) = (self.log?.reported.log_start, &self.counted);
        let offsets = start.saturating_sub(self.commit?.offset).max(0) as u64;
        // What the leader counted has no markers in it.
        Some(if counted.expired_to >= start { offsets.min(counted.expired) } else { offsets } as f64)
    }

    pub fn written_per_second(&self) -> f64 {
        self.log.map_or(0.0, |log| log.reported.records_per_second.into())
    }

    pub fn read_per_second(&self) -> f64 {
        self.commit.map_or(0.0, |commit| commit.records_per_second.into())
    }
}

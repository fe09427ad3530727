//! How a leader's log differs from its archive, and cutting it for a backup point: [`PartitionCut`].

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tailrace_log::Cut;
use tailrace_remote::{Archive, Catalog, Edit, Fault};
use tailrace_replication::divergence::misses_deletes;
use tailrace_types::{LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp};

use crate::replica::{Inner, Replica, Role};

/// What a point is to add for one partition.
pub struct PartitionCut {
    pub replica: Arc<Replica>,
    pub epoch: LeaderEpoch,
    pub(super) difference: Difference,
    pub(super) cut: Cut,
    pub(super) committed: Vec<ProducerId>,
}

pub(super) struct Difference {
    pub home: PartitionId,
    /// They come before the new records.
    pub edits: Vec<Edit>,
    pub new: Range<Offset>,
    pub hole: Option<Range<Offset>>,
    /// It only moves where a partition ends whose records are left out, which is not worth a point.
    pub is_minor: bool,
    pub backlog: Backlog,
}

/// What no point has yet.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub records: u64,
    /// When the first of them arrived.
    pub since: Option<Timestamp>,
}

impl PartitionCut {
    pub fn is_minor(&self) -> bool {
        self.difference.is_minor
    }

    pub fn backlog(&self) -> Backlog {
        self.difference.backlog
    }
}

impl Replica {
    /// Whether a point is whole only with this partition.
    pub fn is_backed_up(&self) -> bool {
        self.has_backup && self.inner.lock().settings.is_backed_up
    }

    /// `None` if the catalog has all that this leader has committed.
    pub fn backlog(&self, catalog: Option<&Catalog>) -> Option<Backlog> {
        let inner = self.inner.lock();
        let archive = catalog.and_then(|catalog| catalog.archive(self.id));
        let is_led = self.has_backup && matches!(inner.role, Role::Leader(_));
        let difference = is_led.then(|| self.difference(&inner, archive, inner.log.start(), false))?;
        difference.filter(|it| !it.is_minor).map(|it| it.backlog)
    }

    /// `start` is where the log began before any partition was cut, and `committed` are the producers whose
    /// transactions were decided by then. With `afresh`, nothing that the bucket seems to have is relied on.
    ///
    /// `None` if the archive needs no change. The error says why the log cannot be cut now.
    pub fn cut(
        self: &Arc<Self>,
        catalog: &Catalog,
        start: Offset,
        committed: &BTreeSet<ProducerId>,
        afresh: bool,
    ) -> Result<Option<PartitionCut>, &'static str> {
        let (inner, archive) = (self.inner.lock(), catalog.archive(self.id));
        match &inner.role {
            _ if !self.has_backup => return Ok(None),
            // Its archive is all that it has.
            _ if self.awaits_restored_records(&inner) && archive.is_some() => return Ok(None),
            _ if self.awaits_restored_records(&inner) => return Err("is being restored"),
            Role::Leader(leading) if leading.rules.watermark_is_current() => {}
            Role::Leader(_) => return Err("has a new leader, which waits for its followers"),
            _ => return Err("has no working leader"),
        }
        let (log, now) = (&inner.log, self.context.env.now());
        let difference = self.difference(&inner, archive, start, afresh);
        let ending = archive.filter(|archive| !archive.is_left_out).map(|archive| &archive.ending);
        if difference.is_none() && ending.is_none_or(|it| it.first_open.is_none()) {
            return Ok(None);
        }
        let cut = log.cut(now).ok_or("ends too many transactions at once")?;
        let committed = Vec::from_iter(cut.open().filter(|producer| committed.contains(producer)));
        let difference = match (difference, archive) {
            (Some(difference), _) => difference,
            (None, Some(archive)) if archive.ending.committed != committed => Difference::none(archive),
            (None, _) => return Ok(None),
        };
        Ok(Some(PartitionCut {
            replica: self.clone(),
            epoch: inner.state.leader_epoch,
            difference,
            cut,
            committed,
        }))
    }

    fn difference(
        &self,
        inner: &Inner,
        archive: Option<&Arc<Archive>>,
        start: Offset,
        afresh: bool,
    ) -> Option<Difference> {
        let (log, end) = (&inner.log, inner.log.high_watermark());
        let begin_at = |offset: Offset, is_left_out| {
            let mut archive =
                Archive { is_left_out, ..Archive::at(self.id, offset, log.epoch_at(offset + -1)) };
            archive.cleaner.tombstone_horizon = log.tombstone_horizon();
            let edits = vec![Edit::Put(Box::new(archive.clone()))];
            Difference {
                edits,
                new: offset..if is_left_out { offset } else { end },
                ..Difference::none(&archive)
            }
        };
        if !inner.settings.is_backed_up {
            let is_noted =
                archive.map_or(end == Offset(0), |archive| archive.is_left_out && archive.end == end);
            let is_minor = archive.is_none_or(|archive| archive.is_left_out);
            return (!is_noted).then(|| Difference { is_minor, ..begin_at(end, true) });
        }
        let is_all_local = log.remote_prefix().is_none();
        let mut difference = match archive.filter(|archive| !(archive.is_left_out || afresh && is_all_local))
        {
            None if end == Offset(0) && archive.is_none() => return None,
            None => begin_at(log.start(), false),
            Some(archive) => {
                let agreed = archive.agrees_until(|epoch| log.end_of_epoch(epoch));
                let (own_horizon, has_diverged) = (archive.cleaner.tombstone_horizon, agreed < archive.end);
                // A compaction that the disk could not wait for has dropped what the archive has yet to learn.
                let lacks_deletes = misses_deletes(agreed, own_horizon, log.tombstone_horizon());
                let lacks_an_abort = inner.settings.compact
                    && archive.ending.first_open.is_some()
                    && log.rewritten_until() > agreed;
                if agreed < log.start() || (has_diverged && agreed <= archive.start) {
                    let hole = Some(agreed.max(inner.remote.deleted_until)..log.start());
                    Difference {
                        hole: hole.filter(|it| !it.is_empty() && !self.internal),
                        ..begin_at(log.start(), false)
                    }
                } else if is_all_local && (lacks_deletes || lacks_an_abort) {
                    begin_at(log.start(), false)
                } else {
                    let start = start.min(agreed);
                    let edits = has_diverged.then_some(Edit::Truncate(agreed)).into_iter();
                    let edits =
                        Vec::from_iter(edits.chain((start > archive.start).then_some(Edit::Trim(start))));
                    let is_of_ending = |fault: &Fault| fault.offsets.is_none() && archive.may_need(fault);
                    let is_sound = || !self.storage().faults_of(self.id).iter().any(is_of_ending);
                    if edits.is_empty() && agreed >= end && is_sound() {
                        return None;
                    }
                    Difference { edits, new: agreed..end.max(agreed), ..Difference::none(archive) }
                }
            }
        };
        let since = log.append_time(difference.new.start).filter(|_| !difference.new.is_empty());
        difference.backlog = Backlog { records: (difference.new.end - difference.new.start) as u64, since };
        Some(difference)
    }
}

impl Difference {
    fn none(archive: &Archive) -> Difference {
        let (edits, hole, is_minor, backlog) = Default::default();
        Difference { home: archive.home, edits, new: archive.end..archive.end, hole, is_minor, backlog }
    }
}

//! One partition in the bucket: an [`Archive`], which changes only by [`Edit`]s.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tailrace_log::{CleanerCheckpoint, Retention};
use tailrace_types::{LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp};

use crate::extent::{self, are_sound, overlapping};
use crate::{Extent, Fault, Kind, Place};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    /// The partition whose name its objects bear. A restored copy shares them with that one.
    pub home: PartitionId,
    pub start: Offset,
    pub end: Offset,
    /// Each begins where the one before ends. The first may begin below the start.
    pub extents: Vec<Extent>,
    /// Each leader epoch, and where it begins.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub ending: Ending,
    pub cleaner: CleanerCheckpoint,
    /// The batches below this have left the objects too.
    pub purged_until: Offset,
    /// It only notes where the partition ends, whose records are not backed up.
    pub is_left_out: bool,
}

/// How things stand at an archive's end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub producers: Option<Place>,
    /// Where the earliest open transaction begins.
    pub first_open: Option<Offset>,
    /// The open transactions that were decided to commit.
    pub committed: Vec<ProducerId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Edit {
    /// Takes the place of whatever there was.
    Put(Box<Archive>),
    Remove,
    /// The leader's log has other records from here on.
    Truncate(Offset),
    Append {
        extents: Vec<Extent>,
        epochs: Vec<(LeaderEpoch, Offset)>,
    },
    End(Ending),
    Trim(Offset),
    /// Puts the same offsets in other objects, if the extents that they had are still those of the digest. The first
    /// extent may lose batches below `purged_until`.
    Replace {
        offsets: Range<Offset>,
        digest: u64,
        extents: Vec<Extent>,
        purged_until: Offset,
    },
    MoveProducers {
        from: Place,
        to: Place,
    },
    /// Ends a compaction, if all extents below `until` are in the objects of these nonces.
    Cleaned {
        cleaner: CleanerCheckpoint,
        until: Offset,
        nonces: Vec<u64>,
    },
}

impl Edit {
    /// There must be an old one.
    pub fn replace(old: &[Extent], extents: Vec<Extent>, purged_until: Offset) -> Edit {
        Edit::Replace {
            offsets: old[0].base..old[old.len() - 1].end,
            digest: digest(old),
            extents,
            purged_until,
        }
    }

    pub fn extents(&self) -> &[Extent] {
        match self {
            Edit::Append { extents, .. } | Edit::Replace { extents, .. } => extents,
            Edit::Put(archive) => &archive.extents,
            _ => &[],
        }
    }

    pub(crate) fn producers(&self) -> Option<Place> {
        match self {
            Edit::Put(archive) => archive.ending.producers,
            Edit::End(ending) => ending.producers,
            Edit::MoveProducers { to, .. } => Some(*to),
            _ => None,
        }
    }

    pub(crate) fn places_mut(&mut self) -> Vec<&mut Place> {
        match self {
            Edit::Append { extents, .. } | Edit::Replace { extents, .. } => {
                extents.iter_mut().map(|extent| &mut extent.place).collect()
            }
            Edit::Put(archive) => archive
                .extents
                .iter_mut()
                .map(|it| &mut it.place)
                .chain(&mut archive.ending.producers)
                .collect(),
            Edit::End(ending) => ending.producers.iter_mut().collect(),
            Edit::MoveProducers { to, .. } => vec![to],
            _ => Vec::new(),
        }
    }

    /// `None` if it was meant for another state, and then the archive may be half changed.
    pub fn apply(&self, archive: &mut Option<Archive>) -> Option<()> {
        match self {
            Edit::Put(new) => *archive = Some(Archive::clone(new)),
            Edit::Remove => *archive = None,
            _ => archive.as_mut()?.change(self)?,
        }
        archive.as_ref().is_none_or(Archive::is_sound).then_some(())
    }
}

fn digest(extents: &[Extent]) -> u64 {
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc64Nvme);
    for Extent { place, end, .. } in extents {
        [place.object.nonce, place.position.into(), end.0 as u64]
            .iter()
            .for_each(|it| digest.update(&it.to_be_bytes()));
    }
    digest.finalize()
}

impl Archive {
    /// Without records. `epoch` is that of the record before.
    pub fn at(home: PartitionId, offset: Offset, epoch: Option<LeaderEpoch>) -> Archive {
        Archive {
            home,
            start: offset,
            end: offset,
            extents: Vec::new(),
            epochs: epoch
                .filter(|_| offset > Offset(0))
                .map(|epoch| (epoch, offset + -1))
                .into_iter()
                .collect(),
            ending: Ending::default(),
            cleaner: CleanerCheckpoint::default(),
            purged_until: offset,
            is_left_out: false,
        }
    }

    pub fn holds(&self, offset: Offset) -> bool {
        (self.start..self.end).contains(&offset)
    }

    /// Every transaction that begins below this has its marker in the archive.
    pub fn last_stable(&self) -> Offset {
        self.ending.first_open.unwrap_or(self.end).min(self.end)
    }

    pub fn bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.bytes).sum()
    }

    /// An extent that reaches past the offsets counts by its share of them.
    pub fn bytes_in(&self, offsets: Range<Offset>) -> u64 {
        overlapping(&self.extents, &offsets).iter().map(|extent| share(extent, &offsets)).sum()
    }

    pub fn extent_at(&self, offset: Offset) -> Option<&Extent> {
        self.extents.get(extent::position(&self.extents, offset)).filter(|extent| extent.base <= offset)
    }

    /// Whether it lists the bad object, or a page that may.
    pub fn may_need(&self, fault: &Fault) -> bool {
        let may_be_it = |extent: &Extent| extent.kind == Kind::Page || extent.key(self.home) == fault.key;
        match &fault.offsets {
            Some(offsets) => {
                offsets.end > self.start && overlapping(&self.extents, offsets).iter().any(may_be_it)
            }
            None => self.ending.producers.is_some_and(|place| place.object.key() == fault.key),
        }
    }

    /// Up to where it holds what a log holds, by their leader epochs. `end_of_epoch` is the log's.
    pub fn agrees_until(
        &self,
        end_of_epoch: impl Fn(LeaderEpoch) -> (Option<LeaderEpoch>, Offset),
    ) -> Offset {
        let mut end = self.end;
        for &(epoch, first) in self.epochs.iter().rev() {
            match end_of_epoch(epoch) {
                (Some(found), _) if found < epoch => end = first,
                (_, logs_end) => return end.min(logs_end),
            }
        }
        end
    }

    /// Where retention has a log start whose remote prefix is `prefix`, and which has `local_bytes` after that.
    pub fn expired_until(
        &self,
        prefix: Range<Offset>,
        local_bytes: u64,
        limits: Retention,
        now: Timestamp,
    ) -> Offset {
        let (mut start, mut bytes) = (prefix.start, local_bytes + self.bytes_in(prefix.clone()));
        for extent in overlapping(&self.extents, &prefix) {
            bytes -= share(extent, &prefix);
            let is_old = limits.ms.is_some_and(|ms| extent.time_left_ms(ms, now) < 0);
            if !is_old && limits.bytes.is_none_or(|limit| bytes < limit) {
                break;
            }
            start = extent.end.min(prefix.end);
        }
        start
    }

    fn change(&mut self, edit: &Edit) -> Option<()> {
        match edit {
            Edit::Put(_) | Edit::Remove => return None,
            Edit::Truncate(end) => {
                self.end = Some(*end).filter(|end| *end <= self.end)?;
                extent::truncate(&mut self.extents, *end);
                self.extents.drain(..extent::position(&self.extents, self.start));
                self.epochs.retain(|(_, first)| first < end);
                self.cleaner.truncate(self.extents.last().map_or(*end, |last| last.base), *end);
                // Until the ending is known again, any transaction may be open.
                self.ending = Ending { first_open: Some(self.start), ..Ending::default() };
            }
            Edit::Append { extents, epochs } => {
                // The first batch may begin below the start.
                extents
                    .first()
                    .filter(|it| it.base == self.end || self.extents.is_empty() && it.base < self.end)?;
                self.end = extents.last()?.end;
                self.extents.extend_from_slice(extents);
                for &(epoch, first) in epochs {
                    self.epochs.retain(|(_, known)| *known < first);
                    if self.epochs.last().is_none_or(|(last, _)| *last < epoch) {
                        self.epochs.push((epoch, first));
                    }
                }
            }
            Edit::End(ending) => self.ending = ending.clone(),
            Edit::Trim(start) => {
                self.start = self.start.max(*start);
                self.extents.drain(..extent::position(&self.extents, self.start));
                let first = self.extents.first().map_or(self.start, |extent| extent.base);
                self.epochs
                    .drain(..self.epochs.partition_point(|(_, begins)| *begins < first).saturating_sub(1));
            }
            Edit::Replace { offsets, digest: expected, extents, purged_until } => {
                let (first, old) =
                    (extent::position(&self.extents, offsets.start), overlapping(&self.extents, offsets));
                extents.last().filter(|last| last.end == offsets.end && digest(old) == *expected)?;
                self.extents.splice(first..first + old.len(), extents.iter().cloned());
                self.extents.drain(..extent::position(&self.extents, self.start));
                self.purged_until = self.purged_until.max(*purged_until);
            }
            Edit::MoveProducers { from, to } => {
                *self.ending.producers.as_mut().filter(|it| *it == from)? = *to
            }
            Edit::Cleaned { cleaner, until, nonces } => {
                let is_cleaned = |extent: &Extent| nonces.binary_search(&extent.place.object.nonce).is_ok();
                let all = overlapping(&self.extents, &(self.start..*until)).iter().all(is_cleaned);
                self.cleaner = Some(cleaner).filter(|_| all && *until <= self.end)?.clone();
            }
        }
        Some(())
    }

    pub(crate) fn is_sound(&self) -> bool {
        let covers = match (self.extents.first(), self.extents.last()) {
            (Some(first), Some(last)) => {
                (Offset(0)..=self.start).contains(&first.base) && last.end == self.end
            }
            _ => self.start == self.end,
        };
        covers
            && [Offset(0), self.start, self.end, Offset(i64::MAX / 2)].is_sorted()
            && are_sound(&self.extents)
    }
}

fn share(extent: &Extent, offsets: &Range<Offset>) -> u64 {
    let overlap = extent.end.min(offsets.end) - extent.base.max(offsets.start);
    (u128::from(extent.bytes) * overlap.max(0) as u128 / (extent.end - extent.base) as u128) as u64
}

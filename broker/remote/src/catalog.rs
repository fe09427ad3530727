//! All that the bucket holds as of one point: the [`Catalog`], and the rules by which the next point follows.

use std::sync::Arc;
use std::time::Duration;

use tailrace_types::{ClusterId, PartitionId, Timestamp};

use crate::object::point_key;
use crate::{Archive, Contents, Edit, Error, Header, Moment, Point, Result, Snapshot, SnapshotKind};

/// Bounds what a start has to read.
const POINTS_PER_SNAPSHOT: u64 = 100;
/// Objects go a snapshot at a time, so this many fall into the retention at least.
const SNAPSHOTS_PER_RETENTION: u32 = 8;
const LONGEST_ERA: Duration = Duration::from_secs(3600);
const MAX_DELETED: usize = 10_000;
const MAX_HOLES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub header: Header,
    pub contents: Contents,
}

impl Catalog {
    pub fn archive(&self, id: PartitionId) -> Option<&Arc<Archive>> {
        self.contents.archives.get(&id)
    }

    /// Applies all of the edits, or none.
    pub fn edit(&mut self, id: PartitionId, edits: &[Edit]) -> bool {
        let mut archive = self.archive(id).map(|archive| Archive::clone(archive));
        if edits.iter().any(|edit| edit.apply(&mut archive).is_none()) {
            return false;
        }
        match archive {
            Some(mut archive) => {
                archive.extents.shrink_to_fit();
                self.contents.archives.insert(id, Arc::new(archive))
            }
            None => self.contents.archives.remove(&id),
        };
        true
    }

    /// Takes in the next point, or any that has a snapshot.
    pub fn replay(&mut self, mut point: Point) -> Result<()> {
        let key = point_key(point.header.at.number);
        let fits = match point.contents.take() {
            Some(contents) => {
                self.contents = contents;
                self.header = point.header;
                self.contents.archives.values().all(|archive| archive.is_sound())
            }
            None => {
                let (before, header) = (&self.header, &point.header);
                let follows = (header.at.number, header.snapshot, header.owner)
                    == (before.at.number + 1, before.snapshot, before.owner);
                let fits = follows && point.edits.iter().all(|it| self.edit(it.partition, &it.edits));
                self.note(&point);
                fits
            }
        };
        if fits { Ok(()) } else { Err(Error::damaged(&key, "it does not follow from the points before it")) }
    }

    /// All of a point but its edits.
    fn note(&mut self, point: &Point) {
        let (Contents { snapshots, deleted, holes, .. }, header) = (&mut self.contents, &point.header);
        snapshots.retain(|snapshot| snapshot.at.number >= header.swept);
        deleted.extend_from_slice(&point.deleted);
        deleted.retain(|topic| topic.last.number >= header.horizon.number);
        deleted.drain(..deleted.len().saturating_sub(MAX_DELETED));
        holes.extend_from_slice(&point.holes);
        holes.retain(|hole| hole.time >= header.horizon.time);
        holes.drain(..holes.len().saturating_sub(MAX_HOLES));
        self.header = header.clone();
    }

    /// The next point, as yet without changes.
    pub fn next(&self, now: Timestamp) -> Point {
        let at = Moment { number: self.header.at.number + 1, time: now.max(self.header.at.time) };
        Point { header: Header { at, ..self.header.clone() }, ..Point::default() }
    }

    /// Completes a point whose edits this catalog has taken, and moves on to it.
    pub fn finish(&mut self, point: &mut Point, snapshot: Option<SnapshotKind>) {
        let header = &mut point.header;
        if header.behind_since.is_none() {
            header.oldest_whole.get_or_insert(header.at);
            header.whole = Some(header.at);
        }
        let has_changes = !point.edits.is_empty() || point.has_new_metadata || !self.header.is_whole();
        header.changed_at = header.changed_at.or(has_changes.then_some(header.at.time));
        if let Some(kind) = snapshot {
            (header.snapshot, header.changed_at, header.era) =
                (header.at.number, None, header.era.saturating_add(1));
            let is_whole = header.is_whole();
            self.contents.snapshots.push(Snapshot { at: header.at, era: header.era, kind, is_whole });
        }
        self.note(point);
        point.contents = snapshot.map(|_| self.contents.clone());
    }

    /// The first point of a bucket, which claims it.
    pub fn claim(owner: ClusterId, now: Timestamp) -> (Catalog, Point) {
        let mut catalog = Catalog::default();
        let mut point = catalog.next(now);
        point.header = Header { owner, horizon: point.header.at, behind_since: Some(now), ..point.header };
        catalog.finish(&mut point, Some(SnapshotKind::Plain));
        (catalog, point)
    }

    /// The point after `newest` that makes this catalog the present one, under a new owner.
    pub fn take_over(mut self, newest: &Catalog, owner: ClusterId, now: Timestamp) -> (Catalog, Point) {
        let mut point = newest.next(now);
        let taken_from = Some((newest.header.owner, newest.header.at.number));
        point.header =
            Header { owner, taken_from, behind_since: None, metadata: self.header.metadata, ..point.header };
        self.contents = Contents { archives: self.contents.archives, ..newest.contents.clone() };
        self.finish(&mut point, Some(SnapshotKind::TakesOver));
        (self, point)
    }

    /// Stands in for the point `newest`, whose edits are lost. `last` is the newest header that could be read.
    pub(crate) fn skip_to(mut self, last: Header, newest: u64) -> Catalog {
        let own = self.header;
        let last = if own.at.number > last.at.number { own.clone() } else { last };
        let newest = newest.max(last.at.number);
        self.header = Header {
            at: Moment { number: newest, ..last.at },
            // Each bad point may have been a snapshot.
            era: last.era.saturating_add((newest - last.at.number) as u32),
            behind_since: own.behind_since.or(Some(own.at.time)),
            metadata: own.metadata,
            whole: own.whole,
            ..last
        };
        self
    }

    /// Whether a reader has too many points to go through.
    pub fn is_long(&self) -> bool {
        self.header.at.number - self.header.snapshot >= POINTS_PER_SNAPSHOT
    }

    pub fn is_snapshot_due(&self, retention: Duration, now: Timestamp) -> bool {
        let longest_ms = (retention / SNAPSHOTS_PER_RETENTION).min(LONGEST_ERA).as_millis() as i64;
        self.is_long() || self.header.changed_at.is_some_and(|at| now.0.saturating_sub(at.0) >= longest_ms)
    }

    /// The newest whole snapshot that is older than the retention, if the horizon has yet to get there.
    pub fn due_horizon(&self, retention: Duration, now: Timestamp) -> Option<Moment> {
        let is_old =
            |it: &&Snapshot| now.0.saturating_sub(it.at.time.0) as i128 >= retention.as_millis() as i128;
        let newest = self.contents.snapshots.iter().filter(is_old).rfind(|it| it.is_whole)?;
        (newest.at.number > self.header.horizon.number).then_some(newest.at)
    }
}

//! A cluster's part in a backup, with the history of all that it has written: [`Backup`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_log::batch::{Item, for_each_item};
use tailrace_log::{Chunk, CompactionConfig, Wanted};
use tailrace_memory_disk::MemoryBucket;
use tokio::time::Instant;

use super::history::is_among;
use super::host::Machine;
use super::*;
use crate::compaction::{Output, Rules, due};
use crate::sweep::{Fence, step};
use crate::tidy::{Circumstances, Job, partly_dead_packs, plan};
use crate::verify::{Cursor, Finding, check};

pub struct Backup {
    pub bucket: MemoryBucket,
    pub machine: Arc<Machine>,
    pub repository: Arc<Repository>,
    pub cache: Arc<Cache>,
    pub rng: Rng,
    /// With the edits of the next point.
    pub catalog: Catalog,
    pub next: Point,
    pub logs: BTreeMap<PartitionId, History>,
}

impl Backup {
    pub async fn new(seed: u64) -> Backup {
        let (bucket, mut rng) = (MemoryBucket::default(), Rng::with_seed(seed));
        let machine = Machine::new(rng.fork());
        let (catalog, point) = Catalog::claim(ClusterId(1), Timestamp(machine.now_ms.load(Relaxed)));
        let backup = Backup::over(bucket, machine, catalog, rng);
        assert!(backup.repository.create(&point).await.unwrap());
        backup
    }

    pub fn over(bucket: MemoryBucket, machine: Arc<Machine>, catalog: Catalog, rng: Rng) -> Backup {
        let repository =
            Repository::new(machine.host(), "memory".into(), Arc::new(bucket.clone()), Pace::default());
        let (cache, next) =
            (Cache::new(machine.host(), 16 << 20, Pace::default()), catalog.next(Timestamp(0)));
        Backup { bucket, machine, repository, cache, rng, catalog, next, logs: BTreeMap::new() }
    }

    /// On a copy of the bucket, with an empty cache.
    pub fn fork(&mut self) -> Backup {
        let fork =
            Backup::over(self.bucket.copy(), self.machine.clone(), self.catalog.clone(), self.rng.fork());
        Backup { logs: self.logs.clone(), ..fork }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.machine.now_ms.load(Relaxed))
    }

    pub fn newest(&self) -> u64 {
        self.catalog.header.at.number
    }

    pub fn writer(&self) -> Writer {
        Writer::new(self.repository.clone(), self.catalog.header.era, 1 << 20)
    }

    pub fn reader(&self, id: PartitionId) -> Reader {
        self.reader_of(&self.catalog, id)
    }

    pub fn reader_of(&self, catalog: &Catalog, id: PartitionId) -> Reader {
        let archive = catalog.archive(id).unwrap().clone();
        Reader { repository: self.repository.clone(), cache: self.cache.clone(), archive }
    }

    pub fn extents(&self, id: PartitionId) -> Vec<Extent> {
        self.catalog.archive(id).unwrap().extents.clone()
    }

    pub fn try_edit(&mut self, partition: PartitionId, edits: Vec<Edit>) -> bool {
        let before = self.catalog.archive(partition).map(|it| it.home);
        let fits = self.catalog.edit(partition, &edits);
        let home = self.catalog.archive(partition).map(|it| it.home).or(before).unwrap_or(partition);
        self.next.edits.extend(fits.then_some(Change { partition, home, edits }));
        fits
    }

    #[track_caller]
    pub fn edit(&mut self, id: PartitionId, edits: Vec<Edit>) {
        assert!(self.try_edit(id, edits));
    }

    /// Makes a point, and lets a second pass.
    pub async fn commit(&mut self, is_whole: bool, snapshot: Option<SnapshotKind>) -> Moment {
        let mut point = std::mem::take(&mut self.next);
        (point.header.at.time, point.header.behind_since) = (self.now(), (!is_whole).then(|| self.now()));
        self.catalog.finish(&mut point, snapshot);
        assert!(self.repository.create(&point).await.unwrap());
        self.machine.now_ms.fetch_add(1000, Relaxed);
        self.next = self.catalog.next(self.now());
        point.header.at
    }

    pub async fn append(&mut self, id: PartitionId, pieces: Vec<Vec<Content>>, kind: Kind) {
        self.append_all(vec![(id, pieces, kind)]).await;
    }

    /// Through one writer, so that they share objects.
    pub async fn append_all(&mut self, appends: Vec<(PartitionId, Vec<Vec<Content>>, Kind)>) {
        let (mut writer, now, mut changes) = (self.writer(), self.now(), Vec::new());
        for (id, pieces, kind) in appends {
            if self.catalog.archive(id).is_none() {
                self.edit(id, vec![Edit::Put(Box::new(Archive::at(id, Offset(0), None)))]);
            }
            let (home, log) = (self.catalog.archive(id).unwrap().home, self.logs.entry(id).or_default());
            let (epochs, mut extents) = (vec![(log.epoch, log.end)], Vec::new());
            for contents in pieces {
                extents.push(writer.add_piece(home, &log.write(contents, now, &mut self.rng), kind).await);
            }
            let first_open = log.transactions().0.into_values().min();
            let producers = match first_open {
                Some(first) => Some(writer.add_to_pack(vec![first.to_string().into()]).await),
                None => None,
            };
            let ending = Ending { producers, first_open, committed: Vec::new() };
            changes.push((id, vec![Edit::Append { extents, epochs }, Edit::End(ending)]));
        }
        let written = writer.finish().await;
        for (id, mut edits) in changes {
            assert!(written.complete(&mut edits));
            self.edit(id, edits);
        }
    }

    pub async fn save_metadata(&mut self, encoded: &[u8]) {
        let mut writer = self.writer();
        let mut metadata = writer.add_metadata(encoded).await;
        assert!(writer.finish().await.complete_place(&mut metadata.place));
        (self.next.header.metadata, self.next.has_new_metadata) = (Some(metadata), true);
    }

    pub fn trim(&mut self, id: PartitionId, start: Offset) {
        self.edit(id, vec![Edit::Trim(start)]);
        self.logs.get_mut(&id).unwrap().start = start;
    }

    /// The edits that its jobs come to, with their objects stored.
    pub async fn tidying(&self, id: PartitionId, limits: PieceLimits, stale_before: Timestamp) -> Vec<Edit> {
        let (Reader { repository, archive, .. }, mut writer) = (self.reader(id), self.writer());
        let (partly_dead, mut edits) = (&partly_dead_packs(&self.catalog), Vec::new());
        for job in plan(&archive, &Circumstances { limits, stale_before, partly_dead, faults: &[] }) {
            edits.push(match job {
                Job::Fold(pieces) => Edit::replace(&pieces, vec![writer.add_page(&pieces).await], Offset(0)),
                Job::Unfold(page) => Edit::replace(
                    std::slice::from_ref(&page),
                    repository.page(&page).await.unwrap(),
                    Offset(0),
                ),
                Job::MoveProducers(from) => {
                    let bytes = repository.read(&from.object.key(), &from).await.unwrap();
                    Edit::MoveProducers { from, to: writer.add_to_pack(vec![bytes]).await }
                }
                Job::Rewrite(old, kind) => {
                    let mut chunks = Vec::new();
                    for piece in &old {
                        chunks.push(repository.chunk(archive.home, piece).await.unwrap());
                    }
                    let chunk = Chunk::join(chunks).unwrap().clipped(archive.start..archive.end).unwrap();
                    let extent = writer.add_piece(archive.home, &Piece::replacing(&old, chunk), kind).await;
                    Edit::replace(
                        &old,
                        vec![extent],
                        if old[0].base < archive.start { archive.start } else { Offset(0) },
                    )
                }
            });
        }
        assert!(writer.finish().await.complete(&mut edits));
        edits
    }

    pub async fn tidy(&mut self, id: PartitionId) {
        let edits = self.tidying(id, ROOMY, Timestamp(0)).await;
        self.edit(id, edits);
    }

    /// The edits of a pass, if one is due. Tombstones stay for two seconds.
    pub async fn compaction(
        &self,
        id: PartitionId,
        key_bytes: usize,
        limits: PieceLimits,
    ) -> Result<Vec<Edit>> {
        let config = CompactionConfig {
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            delete_retention_ms: 2000,
            min_dirty_ratio: 0.0,
        };
        let rules = Rules { config, least_bytes: 0, least_age_ms: 0, key_bytes, limits };
        let (reader, mut output) = (self.reader(id), Proposals(self, Vec::new()));
        if let Some(pass) = due(&reader.archive, &rules, self.now()) {
            pass.run(&reader, &rules, &mut output).await?;
        }
        Ok(output.1)
    }

    /// Gives a new partition what one had at an earlier point.
    pub async fn copy(&mut self, of: PartitionId, point: u64, id: PartitionId, history: History) {
        let archive =
            Archive::clone(self.repository.catalog(point, None).await.unwrap().archive(of).unwrap());
        self.edit(id, vec![Edit::Put(Box::new(archive))]);
        self.logs.insert(id, history);
    }

    /// The next point moves the horizon, if a whole snapshot is old enough.
    pub fn age(&mut self, retention: Duration) {
        if let Some(horizon) = self.catalog.due_horizon(retention, self.now()) {
            (self.next.header.horizon, self.next.header.oldest_whole) = (horizon, Some(horizon));
        }
    }

    pub async fn sweep_step(&self) -> Result<u64> {
        step(&self.repository, &self.catalog, &NoNextPoint(self)).await
    }

    /// Expires all but the present, and sweeps up to there.
    pub async fn expire_all(&mut self) -> Result<()> {
        self.commit(true, PLAIN).await;
        self.age(Duration::ZERO);
        self.commit(true, None).await;
        while self.catalog.header.swept < self.catalog.header.horizon.number {
            self.next.header.swept = self.sweep_step().await?;
            self.commit(true, None).await;
        }
        Ok(())
    }

    pub fn data_keys(&self) -> BTreeSet<String> {
        self.bucket.keys().into_iter().filter(|key| key.starts_with("data/")).collect()
    }

    pub async fn needed_by(&self, catalog: &Catalog) -> BTreeSet<String> {
        let mut keys = BTreeSet::from_iter(catalog.header.metadata.map(|it| it.place.object.key()));
        for archive in catalog.contents.archives.values() {
            keys.extend(archive.ending.producers.map(|place| place.object.key()));
            for extent in &archive.extents {
                keys.insert(extent.key(archive.home));
                if extent.kind == Kind::Page {
                    keys.extend(
                        self.repository.page(extent).await.unwrap().iter().map(|it| it.key(archive.home)),
                    );
                }
            }
        }
        keys
    }

    /// With `in_steps`, one object at a time.
    pub async fn verify(&self, in_steps: bool) -> Result<Vec<Finding>> {
        let deadline = Instant::now() + Duration::from_secs(if in_steps { 0 } else { 3600 });
        let (mut cursor, mut findings) = (Some(Cursor::default()), Vec::new());
        while let Some(from) = cursor {
            let checked = check(&self.repository, &self.catalog, from, self.newest(), deadline).await?;
            cursor = checked.next;
            findings.extend(checked.findings);
        }
        Ok(findings)
    }

    pub async fn assert_reads_back(&self) {
        for (id, history) in &self.logs {
            assert_eq!(read_all(&self.reader(*id), 300).await.unwrap(), history.expected());
        }
    }
}

struct Proposals<'a>(&'a Backup, Vec<Edit>);

impl Output for Proposals<'_> {
    fn writer(&self) -> Result<Writer> {
        Ok(self.0.writer())
    }

    fn propose(&mut self, _: Option<u32>, edit: Edit) {
        self.1.push(edit);
    }
}

struct NoNextPoint<'a>(&'a Backup);

impl Fence for NoNextPoint<'_> {
    async fn holds(&self) -> Result<bool> {
        Ok(!self.0.repository.has_point(self.0.newest() + 1).await?)
    }
}

/// As a `read_committed` consumer does.
pub async fn read_all(reader: &Reader, max_bytes: usize) -> Result<Vec<Seen>> {
    let (mut from, until, mut all) = (reader.archive.start, reader.archive.end, Vec::new());
    while from < until {
        let wanted = Wanted { from, until, max_bytes, at_least_one: true };
        let (slice, aborted) = reader.read(wanted, until, true, Access::Waiting).await?.expect("a batch");
        let (aborted, mut bytes) = (aborted.unwrap(), Vec::new());
        slice.range.read_into(&mut bytes).unwrap();
        let visit = |item: Item| {
            let seen = match item {
                Item::Marker(marker, offset) => {
                    Seen { offset, time: marker.decided, record: None, is_aborted: false }
                }
                Item::Record(it, producer) => Seen {
                    offset: it.offset,
                    time: it.timestamp,
                    record: Some((
                        it.key.map_or(0, |key| key.iter().fold(0, |_, last| *last)),
                        it.value.map(<[u8]>::len),
                    )),
                    is_aborted: is_among(&aborted, producer, it.offset),
                },
            };
            all.extend(Some(seen).filter(|it| it.offset >= from));
        };
        for_each_item(&bytes, visit).map_err(|why| Error::Refused(why.to_string()))?;
        assert!(slice.next > from);
        from = slice.next;
    }
    Ok(all)
}

//! Random work on a backup, all of whose whole points must go on reading as they did.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tailrace_log::TimeQuery;

use super::*;

type Logs = BTreeMap<PartitionId, History>;

struct Model {
    backup: Backup,
    /// From the horizon on.
    whole: BTreeMap<u64, (Moment, Logs)>,
    fences: BTreeSet<String>,
    /// They were made on an earlier catalog, and may no longer fit.
    proposals: Vec<(PartitionId, u32, Edit)>,
    next_index: i32,
    /// How often each rare thing has happened.
    tally: BTreeMap<&'static str, u32>,
}

fn is_compacted(id: PartitionId) -> bool {
    id.index % 3 == 2
}

impl Model {
    /// A third of the partitions have transactions only within a piece, and so have exact counts.
    fn random_piece(&mut self, id: PartitionId) -> Vec<Content> {
        let (rng, mut contents) = (&mut self.backup.rng, Vec::new());
        for _ in 0..rng.usize(1..4) {
            let records =
                (0..rng.usize(1..4)).map(|_| (rng.u8(..12), (rng.u8(..4) > 0).then(|| rng.usize(..20))));
            let records = records.collect();
            let (producer, committed) = (rng.i64(0..3), rng.bool());
            contents.extend(match rng.u8(..6) {
                0 | 1 if id.index % 3 == 0 => {
                    vec![Content::Records(records, Some(producer)), Content::Marker { producer, committed }]
                }
                0 => vec![Content::Records(records, Some(producer))],
                1 | 2 => vec![Content::Marker { producer, committed }],
                _ => vec![Content::Records(records, None)],
            });
        }
        contents
    }

    async fn abort_open(&mut self, id: PartitionId) {
        let open = self.backup.logs[&id].transactions().0.into_keys();
        let markers = open.map(|producer| Content::Marker { producer, committed: false });
        self.backup.append(id, vec![markers.chain([Content::put(0)]).collect()], PACKED).await;
    }

    async fn step(&mut self) {
        let backup = &mut self.backup;
        let id = backup.rng.choice(backup.logs.keys().copied().collect::<Vec<_>>()).unwrap();
        let (log, archive, era) =
            (backup.logs[&id].clone(), backup.reader(id).archive, backup.catalog.header.era);
        let mut snapshot = (backup.rng.u8(..5) == 0).then_some(SnapshotKind::Plain);
        let limits = PieceLimits { bytes: [300, 1 << 20][backup.rng.usize(..2)], span_ms: 30_000 };
        match backup.rng.u8(..40) {
            0..8 => {
                let ids = Vec::from_iter(backup.logs.keys().copied());
                let appends = ids.into_iter().map(|id| (id, vec![self.random_piece(id)], PACKED)).collect();
                self.backup.append_all(appends).await;
            }
            8..10 if log.batches.len() < 400 => {
                let pieces = (0..70).map(|_| self.random_piece(id)).collect();
                self.backup.append(id, pieces, Kind::Own).await;
                self.backup.tidy(id).await;
            }
            10..12 => {
                // A log never takes back what has been compacted.
                let floor = if is_compacted(id) { archive.last_stable() } else { Offset(0) }.max(log.start);
                let later = log.batches.iter().rev().map(|it| it.0).take_while(|it| *it >= floor).take(60);
                if let Some(end) = backup.rng.choice(Vec::from_iter(later)) {
                    backup.edit(id, vec![Edit::Truncate(end)]);
                    backup.logs.get_mut(&id).unwrap().truncate(end);
                    self.abort_open(id).await;
                }
            }
            12..15 => {
                let start = Offset(backup.rng.i64(log.start.0..=log.end.0.min(log.start.0 + 150)));
                backup.trim(id, start);
            }
            15..22 if is_compacted(id) => {
                let key_bytes = [400, 1 << 20][backup.rng.usize(..2)];
                let edits = backup.compaction(id, key_bytes, limits).await.unwrap();
                self.proposals.extend(edits.into_iter().map(|edit| (id, era, edit)));
            }
            15..25 => {
                let stale_before = Timestamp(backup.now().0 - backup.rng.i64(0..20_000));
                let edits = backup.tidying(id, limits, stale_before).await;
                self.proposals.extend(edits.into_iter().map(|edit| (id, era, edit)));
            }
            25..27 => backup.save_metadata(backup.newest().to_string().as_bytes()).await,
            27..29 => {
                let (point, (_, logs)) = backup.rng.choice(&self.whole).unwrap();
                let (of, history) = backup.rng.choice(logs).unwrap();
                self.next_index += 3;
                let copy = partition(self.next_index + of.index % 3);
                backup.copy(*of, *point, copy, history.clone()).await;
                snapshot = Some(SnapshotKind::Revives);
                self.abort_open(copy).await;
                self.count("copy");
            }
            29..32 if backup.logs.len() > 3 => {
                backup.edit(id, vec![Edit::Remove]);
                backup.logs.remove(&id);
            }
            32 => return self.take_over().await,
            33..36 => {
                let retention = Duration::from_secs(backup.rng.u64(5..25));
                backup.age(retention);
            }
            _ => self.sweep().await,
        }
        self.take_proposals().await;
        let is_whole = self.backup.rng.u8(..5) > 0;
        self.commit(is_whole, snapshot).await;
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    async fn take_proposals(&mut self) {
        if self.backup.rng.u8(..3) == 0 {
            return;
        }
        for (id, era, edit) in std::mem::take(&mut self.proposals) {
            let what = match &edit {
                Edit::Cleaned { .. } => "compaction",
                Edit::Replace { extents, .. } if extents.len() > 1 && !is_compacted(id) => "unfolding",
                _ => "rewrite",
            };
            let is_lost = era != self.backup.catalog.header.era || self.backup.rng.u8(..10) == 0;
            if is_lost || !self.backup.try_edit(id, vec![edit]) {
                self.count("orphan");
                continue;
            }
            self.count(what);
            if is_compacted(id) {
                let survivors = read_all(&self.backup.reader(id), 1 << 20).await.unwrap();
                self.backup.logs.get_mut(&id).unwrap().note_survivors(&survivors);
            }
        }
    }

    async fn commit(&mut self, is_whole: bool, snapshot: Option<SnapshotKind>) {
        let at = self.backup.commit(is_whole, snapshot).await;
        self.note_point(at).await;
    }

    async fn note_point(&mut self, at: Moment) {
        let Backup { repository, catalog, logs, .. } = &self.backup;
        assert_eq!(repository.newest().await.unwrap(), Some(at.number));
        assert_eq!(repository.catalog(at.number, None).await.unwrap(), *catalog);
        self.whole.extend(catalog.header.is_whole().then(|| (at.number, (at, logs.clone()))));
        self.whole = self.whole.split_off(&catalog.header.horizon.number);
    }

    async fn take_over(&mut self) {
        let old = &mut self.backup;
        let (point, (_, logs)) = old.rng.choice(&self.whole).unwrap();
        let restored = old.repository.catalog(*point, None).await.unwrap();
        let (catalog, point) = restored.take_over(&old.catalog, ClusterId(old.rng.u128(..)), old.now());
        assert!(old.repository.create(&point).await.unwrap());
        let new = Backup::over(old.bucket.clone(), old.machine.clone(), catalog, old.rng.fork());
        let old = std::mem::replace(old, Backup { logs: logs.clone(), ..new });
        self.fences.insert(point_key(point.header.at.number));
        self.proposals.clear();
        self.note_point(point.header.at).await;

        let keys = old.bucket.keys();
        assert!(!old.repository.create(&old.next).await.unwrap());
        if let Err(error) = old.sweep_step().await {
            assert!(matches!(error, Error::Refused(_)), "{error}");
            self.count("fenced sweep");
        }
        assert_eq!(old.bucket.keys(), keys);
        self.count("take-over");
    }

    /// The bucket may fail it half way. Only this deletes, so only after this can a point have changed.
    async fn sweep(&mut self) {
        let backup = &mut self.backup;
        if backup.rng.u8(..3) == 0 {
            backup.bucket.fail_after(backup.rng.u64(..12));
        }
        let (before, reached) = (backup.bucket.keys().len(), backup.sweep_step().await);
        backup.bucket.heal();
        match reached {
            Ok(_) if backup.rng.u8(..5) == 0 => {}
            Ok(reached) => backup.next.header.swept = reached,
            Err(error) => assert!(matches!(error, Error::Unavailable(_)), "{error}"),
        }
        if backup.bucket.keys().len() < before {
            self.count("sweep");
            self.check_objects().await;
        }
    }

    /// Returns those that are needed.
    async fn check_objects(&self) -> BTreeSet<String> {
        let (backup, mut catalog, mut needed) = (&self.backup, Catalog::default(), BTreeSet::new());
        for number in backup.catalog.header.horizon.number..=backup.newest() {
            catalog = backup.repository.catalog(number, Some(&catalog)).await.unwrap();
            needed.extend(backup.needed_by(&catalog).await);
        }
        assert_eq!(needed.difference(&backup.data_keys()).next(), None);
        needed
    }

    async fn check_point(&mut self, number: u64) {
        let (backup, (at, logs)) = (&mut self.backup, &self.whole[&number]);
        let catalog = backup.repository.catalog(number, None).await.unwrap();
        let last = self.whole.values().map(|(it, _)| *it).rfind(|it| it.time <= at.time);
        assert_eq!(backup.repository.whole_point(backup.newest(), Some(at.time)).await.unwrap(), last);
        assert!(catalog.contents.archives.keys().eq(logs.keys()));
        for (id, log) in logs {
            let (reader, rng, expected) = (backup.reader_of(&catalog, *id), &mut backup.rng, log.expected());
            assert_eq!((reader.archive.start, reader.archive.end), (log.start, log.end));
            assert_eq!(read_all(&reader, [200, 1 << 20][rng.usize(..2)]).await.unwrap(), expected);

            let bounds = log.batches.iter().map(|it| it.0).filter(|it| *it >= log.start).chain([log.end]);
            let bounds = Vec::from_iter(bounds);
            let [a, b] = [(); 2].map(|()| *rng.choice(&bounds).unwrap());
            let offsets = a.min(b)..a.max(b);
            let within = Vec::from_iter(expected.iter().filter(|it| offsets.contains(&it.offset)));
            let time = rng.choice(&expected).map_or(Timestamp(0), |it| it.time);
            for (query, expected) in [
                (TimeQuery::AtOrAfter(time), within.iter().find(|it| it.time >= time)),
                (TimeQuery::Greatest, within.iter().rev().max_by_key(|it| it.time)),
            ] {
                let found = reader.search_time(query, offsets.clone()).await.unwrap();
                assert_eq!(
                    found.map(|it| (it.offset, it.timestamp)),
                    expected.map(|it| (it.offset, it.time))
                );
            }

            let gaps = (offsets.end - offsets.start) as u64
                - within.iter().filter(|it| it.is_wanted()).count() as u64;
            let counted = reader.count_gaps(offsets.clone()).await.unwrap();
            assert!(counted == gaps || (counted < gaps && log.has_stale_counts), "{counted} of {gaps} gaps");
        }
    }

    async fn run(seed: u64) -> BTreeMap<&'static str, u32> {
        let (whole, fences, proposals, tally) = Default::default();
        let mut model =
            Model { backup: Backup::new(seed).await, whole, fences, proposals, next_index: 0, tally };
        model.backup.append_all((0..3).map(|index| (partition(index), singles(1), PACKED)).collect()).await;
        model.commit(true, None).await;
        for _ in 0..100 {
            model.step().await;
            let number = *model.backup.rng.choice(model.whole.keys()).unwrap();
            model.check_point(number).await;
        }
        model.backup.cache = Cache::new(model.backup.machine.host(), 16 << 20, Pace::default());
        for number in Vec::from_iter(model.whole.keys().copied()) {
            model.check_point(number).await;
        }
        assert!(model.backup.verify(false).await.unwrap().is_empty());

        model.backup.expire_all().await.unwrap();
        assert_eq!(model.backup.data_keys(), model.check_objects().await);
        let kept = (model.backup.catalog.header.horizon.number..=model.backup.newest()).map(point_key);
        let points = model.backup.bucket.keys().into_iter().filter(|key| key.starts_with("points/"));
        assert_eq!(BTreeSet::from_iter(points), model.fences.into_iter().chain(kept).collect());
        model.backup.assert_reads_back().await;
        model.tally
    }
}

#[tokio::test(start_paused = true)]
async fn every_whole_point_reads_as_it_did_and_a_sweep_leaves_nothing_else() {
    let seeds = std::env::var("TAILRACE_REMOTE_SEEDS").map_or(5, |count| count.parse().unwrap());
    let mut tally = BTreeMap::<_, u32>::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        Model::run(seed).await.into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    }
    assert_eq!(tally.len(), 8, "some kind of work was never tried: {tally:?}");
}

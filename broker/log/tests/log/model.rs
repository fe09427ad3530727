//! Random operations, faults and crashes, checked against a list of batches.
//!
//! `TAILRACE_LOG_SEEDS=5000` runs more seeds than the usual quick set.

use fastrand::Rng;
use tailrace_log::batch::CheckedBatch;
use tailrace_log::{
    AppendError, ColdRead, Log, LogConfig, Maintenance, MaintenanceDone, OpenError, Read, Scrubbed, Store,
    SyncDone, SyncJob, TimeQuery,
};
use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use crate::support::*;

#[derive(Clone)]
struct Batch {
    base: i64,
    end: i64,
    epoch: i32,
    draft: Draft,
    checked: CheckedBatch,
    bytes: Vec<u8>,
}

/// Every batch from offset 0, including those that retention took.
#[derive(Clone, Default)]
struct History(Vec<Batch>);

impl History {
    fn end(&self) -> i64 {
        self.0.last().map_or(0, |batch| batch.end)
    }

    fn below(&self, end: i64) -> Self {
        Self(self.0.iter().filter(|batch| batch.end <= end).cloned().collect())
    }

    fn bytes(&self, from: i64, to: i64) -> Vec<u8> {
        let batches = self.0.iter().filter(|batch| batch.end > from && batch.end <= to);
        batches.map(|batch| &batch.bytes[..]).collect::<Vec<_>>().concat()
    }

    /// Batches of one size line up with stale ones, which is when those could pass for new.
    fn grow(&mut self, rng: &mut Rng, uniform: bool, epoch: i32, now: i64) -> Batch {
        let id = rng.i64(-1..3);
        let last = self.0.iter().rfind(|batch| batch.draft.producer.0 == id);
        let sequence = last.map_or(0, |last| last.draft.producer.2 + (last.end - last.base) as i32);
        let (records, len) = if uniform { (2, 150) } else { (rng.usize(1..5), rng.usize(..200)) };
        let draft = Draft {
            timestamps: (0..records).map(|_| now + rng.i64(-30..30)).collect(),
            value: (0..len).map(|_| rng.u8(..)).collect(),
            codec: if uniform || rng.u8(..8) > 0 { 0 } else { rng.i16(2..5) },
            producer: (id, 0, sequence),
            ..Draft::of(0, 0)
        };
        let (base, checked) = (self.end(), draft.checked());
        let bytes = stored(&checked, base, epoch);
        self.0.push(Batch { base, end: base + records as i64, epoch, draft, checked, bytes });
        self.0[self.0.len() - 1].clone()
    }

    fn is_in(&self, log: &Log) -> bool {
        let (first, end) = (log.readable_start().0, log.end().0);
        let last = self.0.iter().find(|batch| batch.end == end);
        (end == 0 || last.is_some())
            && log.position().last_epoch == last.map(|batch| LeaderEpoch(batch.epoch))
            && read_from(log, Offset(first)) == self.bytes(first, end)
    }
}

enum Job<Begun, Done> {
    Begun(Begun),
    Done(Done),
}

struct World {
    rng: Rng,
    rig: Rig,
    uniform: bool,
    now: i64,
    epoch: i32,
    history: History,
    /// What else a crash may leave a prefix of, after a failed operation, and the least end then.
    others: Vec<(History, i64)>,
    /// The greatest end that the log has called synced.
    durable: i64,
    /// Retention never went further.
    greatest_start: i64,
    /// Producers' batches below this may be forgotten.
    remembered_from: i64,
    faulty: bool,
    maintenance: Option<Job<Maintenance, MaintenanceDone>>,
    sync: Option<Job<SyncJob, SyncDone>>,
    cold: Option<(ColdRead, i64, History)>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = LogConfig {
            segment_bytes: [1200, 4000, 1 << 20][rng.usize(..3)],
            retention_ms: rng.bool().then_some(20_000),
            retention_bytes: rng.bool().then_some(6000),
            index_interval_bytes: [1, 700][rng.usize(..2)],
            producer_expiration_ms: i64::MAX,
            ..LogConfig::default()
        };
        Self {
            rig: Rig::seeded(seed, config),
            uniform: rng.bool(),
            rng,
            now: NOW.0,
            epoch: 0,
            history: History::default(),
            others: Vec::new(),
            durable: 0,
            greatest_start: 0,
            remembered_from: 0,
            faulty: false,
            maintenance: None,
            sync: None,
            cold: None,
        }
    }

    fn step(&mut self) {
        self.now += if self.rng.u8(..60) == 0 { 700_000 } else { self.rng.i64(0..800) };
        self.epoch += i32::from(self.rng.u8(..15) == 0);
        self.faulty = self.rng.u8(..5) == 0;
        if self.faulty {
            let operations = [self.rng.u64(..4), self.rng.u64(..40)][self.rng.usize(..2)];
            match self.rng.u8(..10) {
                0..3 => self.rig.disk.fail_after(operations),
                3..6 => self.rig.disk.fail_once_after(operations),
                6..9 => self.rig.disk.set_capacity(self.rig.disk.used_bytes() + operations * 20),
                _ => self.rig.disk.fail_next_sync(),
            }
        }
        match self.rng.u8(..32) {
            0..10 => self.append(),
            10..14 => self.replicate(),
            14..17 => self.retain(),
            17..23 => self.advance_maintenance(),
            23..27 => self.advance_sync(),
            _ if self.maintenance.is_some() => self.advance_maintenance(),
            27..30 => self.truncate(),
            30 if self.rng.bool() => self.restart(),
            _ => {
                let closed = self.rig.log.close();
                assert!(self.faulty || closed.is_ok(), "{closed:?}");
                assert!(closed.is_err() || self.rig.log.synced_end() == self.rig.log.end());
            }
        }
        self.rig.disk.heal();
        self.greatest_start = self.greatest_start.max(self.rig.log.start().0);
        let failed = self.rig.log.has_failed();
        assert!(self.faulty || !failed);
        if !failed {
            self.durable = self.durable.max(self.rig.log.synced_end().0);
        }
        if failed || self.rng.u8(..if self.faulty { 3 } else { 25 }) == 0 {
            self.crash(failed);
        }
        self.check();
    }

    fn offset(&mut self, from: Offset) -> i64 {
        self.rng.i64(from.0..=self.rig.log.end().0)
    }

    fn append(&mut self) {
        let mut grown = self.history.clone();
        let batch = grown.grow(&mut self.rng, self.uniform, self.epoch, self.now);
        let result = self.rig.log.append(&batch.checked, LeaderEpoch(self.epoch), Timestamp(self.now));
        let result = result.map(|done| assert_eq!((done.base.0, done.end.0), (batch.base, batch.end)));
        self.appended(grown, result);
    }

    fn replicate(&mut self) {
        let mut grown = self.history.clone();
        for _ in 0..if self.rng.u8(..30) == 0 { 140 } else { self.rng.u8(1..5) } {
            grown.grow(&mut self.rng, self.uniform, self.epoch, self.now);
        }
        let bytes = grown.bytes(self.history.end(), grown.end());
        let result =
            self.rig.log.append_replicated(&bytes, &[], LeaderEpoch(self.epoch), Timestamp(self.now));
        self.appended(grown, result);
    }

    fn appended(&mut self, grown: History, result: Result<(), AppendError>) {
        match result {
            Ok(()) => self.history = grown,
            Err(AppendError::Io(_)) if self.faulty => {
                self.others.push((grown, i64::MAX));
                // One leader never sends two different batches for an offset.
                self.epoch += 1;
            }
            Err(error) => panic!("{error}"),
        }
    }

    fn retain(&mut self) {
        let watermark = self.offset(self.rig.log.high_watermark());
        self.rig.log.set_high_watermark(Offset(watermark + self.rng.i64(0..20)));
        if self.rng.u8(..4) == 0 {
            let start = self.offset(self.rig.log.start());
            self.rig.log.advance_start(Offset(start));
        } else {
            self.rig.log.apply_retention(Timestamp(self.now));
        }
    }

    fn advance_maintenance(&mut self) {
        self.maintenance = match self.maintenance.take() {
            None => self.rig.log.begin_maintenance(Timestamp(self.now)).map(Job::Begun),
            Some(Job::Begun(job)) if self.rng.bool() => Some(Job::Done(job.run())),
            Some(Job::Begun(job)) => {
                let result = self.rig.log.finish_maintenance(job.run());
                assert!(self.faulty || result.is_ok(), "{result:?}");
                None
            }
            Some(Job::Done(done)) => self.rig.log.finish_maintenance(done).ok().and(None),
        };
    }

    fn advance_sync(&mut self) {
        self.sync = match self.sync.take() {
            None if self.rng.bool() => self.rig.log.begin_sync().map(Job::Begun),
            None => {
                let result = sync(&mut self.rig.log);
                assert!(self.faulty || result.is_ok(), "{result:?}");
                assert!(result.is_err() || self.rig.log.synced_end() == self.rig.log.end());
                None
            }
            Some(Job::Begun(job)) => Some(Job::Done(job.run())),
            Some(Job::Done(done)) => self.rig.log.finish_sync(done).ok().and(None),
        };
    }

    fn adopt(&mut self, history: History) {
        self.durable = history.end();
        self.remembered_from = self.remembered_from.min(history.end());
        self.history = history;
        self.others.clear();
    }

    fn truncate(&mut self) {
        let end = self.history.end();
        let to =
            if self.rng.u8(..4) == 0 { self.offset(Offset(0)) } else { (end - self.rng.i64(1..15)).max(0) };
        if to == end {
            return;
        }
        let kept = self.history.below(if to < self.rig.log.readable_start().0 { 0 } else { to });
        match self.rig.log.truncate(Offset(to)) {
            Ok(()) => self.adopt(kept),
            Err(error) if !self.faulty => panic!("{error}"),
            Err(_) if self.rig.log.has_failed() => self.others.push((self.history.clone(), kept.end())),
            Err(_) => {}
        }
    }

    fn restart(&mut self) {
        let (mut leader, mut history) = (Rig::new(self.rig.log.config().clone()), History::default());
        for _ in 0..self.rng.u8(1..20) {
            let batch = history.grow(&mut self.rng, self.uniform, self.epoch, self.now);
            leader.log.append(&batch.checked, LeaderEpoch(self.epoch), Timestamp(self.now)).unwrap();
        }
        leader.log.set_high_watermark(NO_LIMIT);
        leader.log.advance_start(Offset(self.rng.i64(0..=history.end())));
        if self.rng.bool() {
            maintenance(&mut leader.log, Timestamp(self.now)).unwrap();
        }
        let (offset, state) = leader.log.start_state().run().unwrap();
        let history = history.below(leader.log.start().0);
        assert_eq!(offset.0, history.end());
        self.greatest_start = self.greatest_start.max(offset.0);
        match self.rig.log.restart_at(offset, &state) {
            Ok(()) => self.adopt(history),
            Err(error) if !self.faulty => panic!("{error}"),
            Err(_) if self.rig.log.has_failed() => self.others.push((history, 0)),
            Err(_) if self.rig.log.end() == Offset(0) => self.adopt(History::default()),
            Err(_) => {}
        }
    }

    fn crash(&mut self, failed: bool) {
        (self.maintenance, self.sync, self.cold) = (None, None, None);
        let mut lossy = failed;
        // Recovery itself is interrupted, up to twice.
        for attempt in self.rng.u8(..4).min(2)..3 {
            let power = self.rng.bool();
            lossy |= power;
            if power {
                self.rig.disk.power_cut()
            } else {
                self.rig.disk.crash()
            }
            if attempt < 2 {
                self.rig.disk.fail_after(self.rng.u64(..30));
            } else if self.rng.bool() {
                self.rig.disk.set_capacity(0);
            }
            let store = Store::new(self.rig.disk.incarnation(), self.rng.usize(1..12));
            match Log::open(store, DIR.into(), self.rig.log.config().clone()) {
                Ok(log) => self.rig.log = log,
                Err(OpenError::Io(_)) if attempt < 2 => {}
                Err(error) => panic!("{error}"),
            }
            self.rig.disk.heal();
        }
        if let Some(interruption) = self.rig.log.interruption() {
            // Only what a failed write left behind can make a torn write look like damage.
            assert!(!self.others.is_empty() || failed, "{:?}", interruption.damage());
            self.rig.log = interruption.cut().unwrap();
        }

        let (log, end) = (&self.rig.log, self.rig.log.end().0);
        let least = if lossy { self.durable } else { self.history.end() };
        let mut candidates = std::iter::once((&self.history, least))
            .chain(self.others.iter().map(|(other, other_least)| (other, least.min(*other_least))));
        let found = candidates.find(|(history, least)| end >= *least && history.is_in(log));
        let (found, _) =
            found.unwrap_or_else(|| panic!("recovered to {:?}, with {least} durable", log.position()));
        self.history = found.below(end);
        assert!(log.start().0 <= self.greatest_start);
        self.durable = self.durable.min(end);
        self.others.retain(|(_, least)| *least == i64::MAX);
        if self.rig.names().iter().any(|name| name.ends_with(".start")) {
            self.remembered_from = self.remembered_from.max(log.readable_start().0);
        }
        if failed {
            // An interrupted truncation or restart may have left any of several ends.
            self.durable = log.synced_end().0;
        }
    }

    fn check(&mut self) {
        let log = &self.rig.log;
        assert_eq!(log.end().0, self.history.end());
        assert!([log.readable_start(), log.start(), log.high_watermark(), log.end()].is_sorted());
        assert!(log.synced_end() <= log.end());
        if self.rng.u8(..10) == 0 {
            self.rig.disk.drop_caches();
        }
        self.check_read();
        self.check_search();
        self.check_producers();
        let from = Offset(self.offset(self.rig.log.start()));
        if let Some(job) = self.rig.log.scrub(from, 1000) {
            assert!(matches!(job.run().unwrap(), Scrubbed { next, damage: None, .. } if next > from));
        }
    }

    fn check_read(&mut self) {
        if let Some((cold, from, then)) = self.cold.take_if(|_| self.rng.u8(..4) == 0)
            && let Some(slice) = cold.run().unwrap()
        {
            assert_eq!(bytes_of(&slice), then.bytes(from, slice.next.0));
        }
        let from = self.offset(self.rig.log.start());
        let until = self.offset(Offset(from)) + self.rng.i64(0..3);
        let (max_bytes, at_least_one) = (self.rng.usize(..3000), self.rng.bool());
        let log = &self.rig.log;
        let read = || log.read(Offset(from), Offset(until), max_bytes, at_least_one);
        if let (None, Read::Cold(cold)) = (&self.cold, read()) {
            self.cold = Some((cold, from, self.history.clone()));
        }
        let slice = resolve(read()).unwrap();
        let (next, len) = slice.as_ref().map_or((from, 0), |slice| (slice.next.0, slice.range.len));
        assert_eq!(slice.as_ref().map(bytes_of).unwrap_or_default(), self.history.bytes(from, next));
        let first = self.history.0.iter().find(|batch| batch.end > from);
        assert_eq!(log.epoch_at(Offset(from)), first.map(|batch| LeaderEpoch(batch.epoch)));
        assert!(next <= until && (len <= max_bytes || (at_least_one && len == first.unwrap().bytes.len())));
        if let Some(left_out) = self.history.0.iter().find(|batch| batch.end > next && batch.end <= until) {
            let too_large = len + left_out.bytes.len() > max_bytes && (len > 0 || !at_least_one);
            let next_segment = len > 0 && self.rig.names().contains(&format!("{next:020}.log"));
            assert!(too_large || next_segment, "the read of {from}..{until} stopped at {next}");
        }
    }

    fn check_search(&mut self) {
        let (start, until) = (self.rig.log.start().0, self.offset(self.rig.log.start()));
        let all = self.history.0.iter().filter(|batch| batch.end > start).flat_map(|batch| {
            (batch.base..).zip(&batch.draft.timestamps).map(|(offset, time)| (offset, *time, batch.epoch))
        });
        let records: Vec<_> = all.filter(|record| (start..until).contains(&record.0)).collect();
        let asked = self.rng.choice(&records).map_or(0, |record| record.1) + self.rng.i64(0..2);
        let greatest = records.iter().map(|record| record.1).max().unwrap_or(0);
        for (query, least) in
            [(TimeQuery::AtOrAfter(Timestamp(asked)), asked), (TimeQuery::Greatest, greatest)]
        {
            let found = self.rig.log.search_time(query, Offset(until)).run();
            let found = found.unwrap().map(|found| (found.offset.0, found.timestamp.0, found.epoch.0));
            assert_eq!(found, records.iter().copied().find(|record| record.1 >= least), "{query:?}");
        }
    }

    fn check_producers(&mut self) {
        let id = self.rng.i64(0..3);
        let latest = self.history.0.iter().rev().filter(|batch| batch.draft.producer.0 == id).take(5);
        for batch in latest.filter(|batch| batch.base >= self.remembered_from) {
            let again =
                self.rig.log.append(&batch.checked, LeaderEpoch(self.epoch), Timestamp(self.now)).unwrap();
            assert_eq!((again.duplicate, again.base.0, again.end.0), (true, batch.base, batch.end));
        }
    }
}

#[test]
fn the_log_matches_its_model_through_faults_and_crashes() {
    let seeds = std::env::var("TAILRACE_LOG_SEEDS").map_or(120, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut world = World::new(seed);
        for step in 0..250 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| world.step()));
            assert!(outcome.is_ok(), "seed {seed}, step {step}, with {:?}", world.rig.names());
        }
        // Until it is finished, the log still lists the segments that maintenance has deleted.
        while world.maintenance.is_some() {
            world.advance_maintenance();
        }
        assert!(world.history.is_in(&world.rig.log), "seed {seed}");
    }
}

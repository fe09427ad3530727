//! Carrying out what keeps the archives of a broker's partitions short and sound: [`Tidying`].
//!
//! It runs after each point, and leaves [`Proposal`]s for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tailrace_log::Chunk;
use tailrace_remote::compaction::{self, Output, Pass};
use tailrace_remote::tidy::{self, Circumstances, Job};
use tailrace_remote::{Catalog, Change, Edit, Error, Extent, PIECE_BYTES, Piece, Reader, Result, Writer};
use tailrace_types::{LeaderEpoch, Offset, PartitionId, Timestamp};
use tokio::time::Instant;

use super::piece_limits;
use crate::remote_storage::{Ownership, Work};
use crate::replica::{Replica, ReplicaManager};

/// Deleted records stay in objects that are still in use for at most this share of the backup's retention.
const LINGER_SHARE: u32 = 7;
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// Dirty records in a bucket wait for less than a segment, since a restore has to read them all.
const LEAST_DIRTY_BYTES: u64 = 8 << 20;
/// Bounds the requests that one point leads to.
const MAX_COMPACTIONS: usize = 4;
const REQUESTS_AT_ONCE: usize = 4;

/// It holds only if the proposer still leads, and its objects are of the present era.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub change: Change,
    pub epoch: LeaderEpoch,
    /// `None` if it has no new object.
    pub era: Option<u32>,
}

pub struct Tidying {
    manager: Arc<ReplicaManager>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    proposals: Vec<Proposal>,
    compacting: BTreeSet<PartitionId>,
    /// Partitions whose work has failed, and when.
    resting: BTreeMap<PartitionId, Instant>,
    /// Partitions whose bad object can be mended only by writing all of the log anew.
    afresh: BTreeSet<PartitionId>,
}

/// A partition that this broker leads.
#[derive(Clone)]
struct Led {
    replica: Arc<Replica>,
    epoch: LeaderEpoch,
    reader: Reader,
}

#[derive(Default)]
struct Plan {
    jobs: Vec<(Led, Job)>,
    compactions: Vec<(Led, Pass, compaction::Rules)>,
}

impl Tidying {
    pub fn new(manager: Arc<ReplicaManager>) -> Arc<Tidying> {
        Arc::new(Tidying { manager, state: Mutex::default() })
    }

    pub fn take_proposals(&self) -> Vec<Proposal> {
        std::mem::take(&mut self.state.lock().proposals)
    }

    pub fn has_proposals(&self) -> bool {
        !self.state.lock().proposals.is_empty()
    }

    pub fn take_afresh(&self) -> BTreeSet<PartitionId> {
        std::mem::take(&mut self.state.lock().afresh)
    }

    /// Whether time alone has made work. It looks at the whole catalog.
    pub fn is_due(&self) -> bool {
        let plan = self.manager.env.remote.catalog().map(|catalog| self.plan(&catalog));
        plan.is_some_and(|plan| !plan.jobs.is_empty() || !plan.compactions.is_empty())
    }

    /// Run it where object storage has its threads, and one at a time.
    pub async fn run(self: Arc<Self>) {
        let remote = &self.manager.env.remote;
        let Some(Plan { jobs, compactions }) = remote.catalog().map(|catalog| self.plan(&catalog)) else {
            return;
        };
        if !compactions.is_empty() {
            self.state.lock().compacting.extend(compactions.iter().map(|(led, ..)| led.replica.id));
            self.manager.env.host.system.spawn_remote(Box::pin(self.clone().compact(compactions)));
        }
        let (mut batch, mut bytes, mut is_sound) = (Vec::new(), 0, true);
        for (led, job) in jobs {
            if bytes >= remote.transfer_bytes as u64 / 2 {
                (is_sound, bytes) = (is_sound & self.run_jobs(std::mem::take(&mut batch)).await, 0);
            }
            bytes += job.pieces().iter().map(|piece| piece.bytes).sum::<u64>();
            batch.push((led, job));
        }
        if is_sound & self.run_jobs(batch).await && self.state.lock().resting.is_empty() {
            remote.note_outcome(Work::Tidy, &Ok::<_, Error>(()));
        }
    }

    fn plan(&self, catalog: &Catalog) -> Plan {
        let (env, mut plan) = (&self.manager.env, Plan::default());
        let rest = RETRY_AFTER.min(6 * env.settings().remote.backup_interval);
        let (busy, may_compact) = {
            let state = &mut *self.state.lock();
            state.resting.retain(|_, since| since.elapsed() < rest);
            let proposed = state.proposals.iter().map(|it| &it.change.partition);
            let busy =
                BTreeSet::from_iter(proposed.chain(&state.compacting).chain(state.resting.keys()).copied());
            (busy, state.compacting.is_empty())
        };
        let (now, partly_dead) = (env.now(), &tidy::partly_dead_packs(catalog));
        let stale_before =
            Timestamp(now.0 - (env.settings().remote.backup_retention / LINGER_SHARE).as_millis() as i64);
        for replica in self.manager.metadata().replicas().filter(|replica| !busy.contains(&replica.id)) {
            let Some((epoch, reader)) = replica.leader_epoch().zip(env.remote.own_reader(replica.id)) else {
                continue;
            };
            let (settings, config) = {
                let inner = replica.inner.lock();
                (inner.settings.clone(), inner.log.config().compaction)
            };
            let (led, limits) = (Led { replica: replica.clone(), epoch, reader }, piece_limits(&settings));
            let faults = &env.remote.faults_of(replica.id);
            let rules = config
                .filter(|_| may_compact && plan.compactions.len() < MAX_COMPACTIONS && faults.is_empty());
            let rules = rules.map(|config| compaction::Rules {
                config,
                least_bytes: settings.segment_bytes.min(LEAST_DIRTY_BYTES),
                least_age_ms: settings.segment_ms,
                key_bytes: env.live_settings.load().cleaner_key_bytes,
                limits,
            });
            match rules.and_then(|rules| Some((compaction::due(&led.reader.archive, &rules, now)?, rules))) {
                Some((pass, rules)) => plan.compactions.push((led, pass, rules)),
                None => {
                    let jobs = tidy::plan(
                        &led.reader.archive,
                        &Circumstances { limits, stale_before, partly_dead, faults },
                    );
                    plan.jobs.extend(jobs.into_iter().map(|job| (led.clone(), job)));
                }
            }
        }
        plan
    }

    fn writer(&self) -> Result<Writer> {
        let remote = &self.manager.env.remote;
        match (&remote.own, remote.catalog()) {
            (Some(own), Some(catalog)) if remote.ownership() == Ownership::Ours => {
                Ok(Writer::new(own.clone(), catalog.header.era, remote.transfer_bytes / 2))
            }
            _ => Err(Error::Refused(remote.refusal().unwrap_or_default())),
        }
    }

    fn propose(&self, led: &Led, era: Option<u32>, edits: Vec<Edit>) {
        let change = Change { partition: led.replica.id, home: led.reader.archive.home, edits };
        self.state.lock().proposals.push(Proposal { change, epoch: led.epoch, era });
    }

    fn note_failure(&self, work: Work, led: &Led, error: Error) {
        let state = &mut *self.state.lock();
        // Where the disk has all of the log, no object of it need stay bad.
        if matches!(error, Error::Object(_)) && led.replica.with_log(|log| log.remote_prefix().is_none()) {
            state.afresh.insert(led.replica.id);
        }
        state.resting.insert(led.replica.id, Instant::now());
        led.replica.note_remote::<()>(work, &Err(error));
    }

    /// Returns whether all succeeded.
    async fn run_jobs(&self, jobs: Vec<(Led, Job)>) -> bool {
        let Ok(mut writer) = self.writer() else { return false };
        let (era, mut chunks, mut done) = (writer.era(), gather(&jobs).await, Vec::new());
        for (number, (led, job)) in jobs.iter().enumerate() {
            done.push(led.carry_out(job, chunks.remove(&number).unwrap_or_default(), &mut writer).await);
        }
        let (written, mut is_sound) = (writer.finish().await, true);
        for ((led, _), edit) in jobs.iter().zip(done) {
            let mut edits = edit.map(|edit| vec![edit]);
            if edits.as_mut().is_ok_and(|edits| !written.complete(edits)) {
                edits = written.failure.clone().map_or(Ok(Vec::new()), Err);
            }
            is_sound &= edits.is_ok();
            edits.map_or_else(
                |error| self.note_failure(Work::Tidy, led, error),
                |edits| self.propose(led, Some(era), edits),
            );
        }
        is_sound
    }

    async fn compact(self: Arc<Self>, compactions: Vec<(Led, Pass, compaction::Rules)>) {
        for (led, pass, rules) in compactions {
            match pass.run(&led.reader, &rules, &mut Proposer(&self, &led)).await {
                Ok(()) => led.replica.note_remote(Work::Compaction, &Ok(())),
                Err(error) => self.note_failure(Work::Compaction, &led, error),
            }
            self.state.lock().compacting.remove(&led.replica.id);
        }
    }
}

struct Proposer<'a>(&'a Tidying, &'a Led);

impl Output for Proposer<'_> {
    fn writer(&self) -> Result<Writer> {
        self.0.writer()
    }

    fn propose(&mut self, era: Option<u32>, edit: Edit) {
        self.0.propose(self.1, era, vec![edit]);
    }
}

/// The batches that each job rewrites, by its number and their offsets. The disk gives them if it has them as they
/// were uploaded, and otherwise each object is asked once.
async fn gather(jobs: &[(Led, Job)]) -> BTreeMap<usize, BTreeMap<Offset, Result<Chunk>>> {
    let (mut chunks, mut by_object) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (number, (led, job)) in jobs.iter().enumerate() {
        match led.read_locally(job.pieces()).await {
            Some(local) => {
                drop(chunks.insert(number, local.into_iter().map(|it| (it.offsets.start, Ok(it))).collect()))
            }
            None => job
                .pieces()
                .iter()
                .for_each(|it| by_object.entry(it.place.object.nonce).or_default().push((number, it))),
        }
    }
    let fetches = Vec::from_iter(by_object.into_values().map(|pieces: Vec<(usize, &Extent)>| async move {
        let (Reader { repository, archive, .. }, extents) =
            (&jobs[pieces[0].0].0.reader, pieces.iter().map(|it| it.1));
        let fetched = repository.chunks(archive.home, &Vec::from_iter(extents)).await;
        Vec::from_iter(pieces.into_iter().zip(fetched))
    }));
    let mut fetches = stream::iter(fetches).buffer_unordered(REQUESTS_AT_ONCE);
    while let Some(fetched) = fetches.next().await {
        for ((number, extent), chunk) in fetched {
            chunks.entry(number).or_default().insert(extent.base, chunk);
        }
    }
    chunks
}

impl Led {
    /// Only the checksums tell whether compaction has changed them, since a replica may be the copy of a compacted one.
    async fn read_locally(&self, pieces: &[Extent]) -> Option<Vec<Chunk>> {
        let mut chunks = Vec::new();
        for extent in pieces {
            let (mut from, mut parts) = (extent.base, Vec::new());
            while from < extent.end {
                self.replica.with_log(|log| log.readable_start() <= from).then_some(())?;
                let (part, _) =
                    self.replica.read_piece(from..extent.end, PIECE_BYTES, self.epoch).await.ok()?;
                from = part.chunk.offsets.end;
                parts.push(part.chunk);
            }
            chunks.push(Chunk::join(parts).ok().filter(|chunk| extent.stores(chunk))?);
        }
        Some(chunks)
    }

    async fn carry_out(
        &self,
        job: &Job,
        chunks: BTreeMap<Offset, Result<Chunk>>,
        writer: &mut Writer,
    ) -> Result<Edit> {
        let Reader { repository, archive, .. } = &self.reader;
        Ok(match job {
            Job::Fold(pieces) => Edit::replace(pieces, vec![writer.add_page(pieces).await], Offset(0)),
            Job::Unfold(page) => {
                Edit::replace(std::slice::from_ref(page), repository.page(page).await?, Offset(0))
            }
            Job::MoveProducers(from) => {
                let bytes = repository.read(&from.object.key(), from).await?;
                Edit::MoveProducers { from: *from, to: writer.add_to_pack(vec![bytes]).await }
            }
            Job::Rewrite(old, kind) => {
                let chunk = Chunk::join(chunks.into_values().collect::<Result<_>>()?);
                let chunk = chunk.and_then(|chunk| chunk.clipped(archive.start..archive.end));
                let piece = Piece::replacing(old, chunk.map_err(|why| Error::Refused(why.to_string()))?);
                let purged_until = if old[0].base < archive.start { archive.start } else { Offset(0) };
                Edit::replace(old, vec![writer.add_piece(archive.home, &piece, *kind).await], purged_until)
            }
        })
    }
}

//! One broker's part in a round: it cuts the logs that it leads, and uploads what is new in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{KafkaStorageError, RequestTimedOut};
use parking_lot::Mutex;
use tailrace_coordinator::transaction::State;
use tailrace_host::when;
use tailrace_metadata::{internal, restore};
use tailrace_partition::{ApiError, LocalMetadata, Ownership, PartitionCut, Proposal, Replica, Work, refuse};
use tailrace_remote::{Catalog, Error, Writer};
use tailrace_settings::remote::URL;
use tailrace_types::{BrokerId, Offset, PartitionId};
use tokio::time::{Instant, timeout};

use super::BackupService;
use super::calls::{Advance, Cut, Held, Hold, Obstacles, Prepare, Prepared, Upload, Uploads, WasCut};

const METADATA_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Part {
    round: Mutex<Option<Round>>,
    /// Each is held while it runs.
    uploading: Arc<tokio::sync::Mutex<()>>,
    tidying: Arc<tokio::sync::Mutex<()>>,
    /// Partitions that are to be uploaded anew, until they have been cut for that.
    afresh: Mutex<BTreeSet<PartitionId>>,
}

struct Round {
    id: u64,
    basis: Arc<Basis>,
    cuts: Vec<PartitionCut>,
}

struct Basis {
    catalog: Arc<Catalog>,
    /// Where the logs began before any was cut. An internal topic's cut may still need what has gone since.
    starts: BTreeMap<PartitionId, Offset>,
    afresh: BTreeSet<PartitionId>,
}

impl BackupService {
    pub(super) async fn prepare(self: &Arc<Self>, call: Prepare) -> Result<Prepared, ApiError> {
        let (remote, me) = (self.remote(), self.broker.id);
        if remote.own.as_ref().is_none_or(|own| own.url != call.url) {
            return refuse(KafkaStorageError, format!("broker {me} does not have {URL}={}", call.url));
        }
        match remote.sync(self.broker.cluster, Some(call.point)).await {
            Err(Error::Object(_)) => return Ok(Prepared { needs_snapshot: true, ..Prepared::default() }),
            Err(why) => {
                return refuse(KafkaStorageError, format!("broker {me} cannot read the catalog: {why}"));
            }
            Ok(()) => {}
        }
        let is_current =
            |it: &Arc<Catalog>| it.header.at.number == call.point && remote.ownership() == Ownership::Ours;
        let Some(catalog) = remote.catalog().filter(is_current) else {
            return refuse(KafkaStorageError, format!("broker {me} sees other points in the bucket"));
        };
        self.await_metadata(call.version).await?;
        let this = self.clone();
        let look = move |metadata: &LocalMetadata| {
            let (mut prepared, mut starts) = (Prepared::default(), BTreeMap::new());
            let mut afresh = this.tidying.take_afresh();
            for replica in metadata.replicas() {
                let (start, has_prefix) =
                    replica.with_log(|log| (log.start(), log.remote_prefix().is_some()));
                prepared.still_read.extend((has_prefix && !replica.is_backed_up()).then_some(replica.id));
                if let Some(backlog) = replica.backlog(Some(&catalog)) {
                    prepared.has_changes = true;
                    prepared.since = prepared.since.into_iter().chain(backlog.since).min();
                    starts.insert(replica.id, start);
                }
                afresh.extend(call.afresh.then_some(replica.id));
            }
            let afresh = {
                let owed = &mut *this.part.afresh.lock();
                owed.append(&mut afresh);
                let can_be = |replica: &Arc<Replica>| {
                    replica.leader_epoch().is_some()
                        && replica.is_backed_up()
                        && replica.with_log(|log| log.remote_prefix().is_none())
                };
                owed.retain(|id| catalog.archive(*id).is_some() && metadata.replica(*id).is_some_and(can_be));
                owed.clone()
            };
            prepared.has_changes |= !afresh.is_empty() || this.tidying.has_proposals();
            prepared.has_chores = !prepared.has_changes && this.tidying.is_due();
            (prepared, Basis { catalog, starts, afresh })
        };
        let (prepared, basis) = self.survey(look).await;
        *self.part.round.lock() = Some(Round { id: call.round, basis: Arc::new(basis), cuts: Vec::new() });
        Ok(prepared)
    }

    pub(super) async fn hold(&self, Hold { round, longest }: Hold) -> Result<Held, ApiError> {
        self.broker.cut_gate.hold(round, longest);
        let image = self.broker.metadata().image.clone();
        let shards =
            image.topic_named(internal::TRANSACTIONS.name).into_iter().flat_map(|it| it.partitions());
        let led = shards.filter(|(_, state)| state.leader == Some(self.broker.id)).count();
        let listed = self.transactions.read_all(Instant::now() + longest / 2, |shard, _| {
            let decided = shard.transactions().values().filter(|it| it.state == State::PrepareCommit);
            Vec::from_iter(decided.map(|transaction| transaction.producer.id))
        });
        match listed.await.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(shards) if shards.len() == led => Ok(Held { committed: shards.concat() }),
            _ => {
                self.broker.cut_gate.release(round);
                let (name, me) = (internal::TRANSACTIONS.name, self.broker.id);
                refuse(
                    RequestTimedOut,
                    format!("a partition of {name} on broker {me} is loading, or cannot commit"),
                )
            }
        }
    }

    pub(super) async fn cut(&self, call: Cut) -> Result<WasCut, ApiError> {
        self.await_metadata(call.version).await?;
        let (me, round) = (self.broker.id, call.round);
        let basis = self.in_round(round, |round| round.basis.clone())?;
        let (cuts, obstacles) = self.survey(move |metadata| cut_all(metadata, me, &basis, call)).await;
        self.in_round(round, |round| round.cuts.extend(cuts))?;
        Ok(WasCut { version: self.broker.env.image().version, obstacles })
    }

    pub(super) async fn upload(self: &Arc<Self>, call: Upload) -> Result<Uploads, ApiError> {
        let (was_held, me) = (self.broker.cut_gate.release(call.round), self.broker.id);
        let (basis, mut cuts) =
            self.in_round(call.round, |round| (round.basis.clone(), std::mem::take(&mut round.cuts)))?;
        let (Some(own), Ok(turn)) = (self.remote().own.clone(), self.part.uploading.clone().try_lock_owned())
        else {
            return refuse(RequestTimedOut, format!("broker {me} is still uploading for an earlier point"));
        };
        // A large backlog must not keep the others from their turn.
        cuts.sort_by_key(|cut| cut.backlog().records);
        let (this, deadline) = (self.clone(), Instant::now() + call.within);
        let upload = async move {
            let (_turn, era) = (turn, basis.catalog.header.era);
            let mut writer = Writer::new(own, era, this.remote().transfer_bytes);
            let (mut uploads, mut done) = (Uploads { was_held, ..Uploads::default() }, Vec::new());
            for cut in cuts {
                let (replica, epoch) = (cut.replica.clone(), cut.epoch);
                done.push((replica, epoch, cut.upload(&mut writer, deadline).await));
            }
            let written = writer.finish().await;
            this.remote().note_outcome(Work::Upload, &written.failure.as_ref().map_or(Ok(()), Err));
            if written.failure.is_some() {
                uploads.obstacles.add(|| format!("broker {me} cannot write to the bucket"));
            }
            for (replica, epoch, mut uploaded) in done {
                if let Some(why) = uploaded.shortfall.filter(|_| written.failure.is_none()) {
                    uploads.obstacles.add(|| format!("{} {why}", replica.name));
                }
                if written.complete(&mut uploaded.change.edits) && !uploaded.change.edits.is_empty() {
                    this.part.afresh.lock().remove(&replica.id);
                    uploads.holes.extend(uploaded.hole.map(|offsets| (replica.id, offsets)));
                    uploads.changes.push(Proposal { change: uploaded.change, epoch, era: Some(era) });
                }
            }
            uploads.ran_out_of_time = written.failure.is_none() && Instant::now() >= deadline;
            Uploads { chores: this.tidying.take_proposals(), ..uploads }
        };
        Ok(self.broker.env.host.remote(upload).await)
    }

    pub(super) async fn advance(
        self: &Arc<Self>,
        Advance { point, faults }: Advance,
    ) -> Result<(), ApiError> {
        self.part.round.lock().take();
        if self.remote().sync(self.broker.cluster, point).await.is_err() {
            return Ok(());
        }
        let metadata = self.broker.metadata();
        for (id, fault) in faults.iter().filter(|(id, _)| metadata.replica(*id).is_some()) {
            self.remote().note_fault(*id, fault);
        }
        if let Ok(turn) = self.part.tidying.clone().try_lock_owned() {
            let tidying = self.tidying.clone();
            self.broker.env.host.system.spawn_remote(Box::pin(async move {
                let _turn = turn;
                tidying.run().await
            }));
        }
        Ok(())
    }

    async fn await_metadata(&self, version: u64) -> Result<(), ApiError> {
        let applied = when(&self.broker.replicas.updates, |it| (it.image.version >= version).then_some(()));
        let late =
            |_| refuse(RequestTimedOut, format!("broker {} is behind with the metadata", self.broker.id));
        timeout(METADATA_WAIT, applied).await.or_else(late)
    }

    fn in_round<T>(&self, id: u64, act: impl FnOnce(&mut Round) -> T) -> Result<T, ApiError> {
        match self.part.round.lock().as_mut().filter(|round| round.id == id) {
            Some(round) => Ok(act(round)),
            None => refuse(
                RequestTimedOut,
                format!("broker {} has restarted, or has another controller", self.broker.id),
            ),
        }
    }
}

fn cut_all(
    metadata: &LocalMetadata,
    me: BrokerId,
    basis: &Basis,
    call: Cut,
) -> (Vec<PartitionCut>, Obstacles) {
    let (committed, mut cuts, mut obstacles) =
        (BTreeSet::from_iter(call.committed), Vec::new(), Obstacles::default());
    let topics = metadata.image.topics().filter(|topic| restore::has_backup(&topic.name));
    for topic in topics.filter(|topic| topic.kind().is_internal() == call.internal) {
        let is_needed = metadata.settings_of(topic.id).is_none_or(|settings| settings.is_backed_up);
        for (id, _) in topic.partitions().filter(|(_, state)| state.leader == Some(me)) {
            let (start, afresh) =
                (basis.starts.get(&id).copied().unwrap_or_default(), basis.afresh.contains(&id));
            let replica = metadata.replica(id).ok_or("cannot be opened on its leader");
            match replica.and_then(|replica| replica.cut(&basis.catalog, start, &committed, afresh)) {
                Ok(cut) => cuts.extend(cut),
                Err(why) if is_needed => obstacles.add(|| format!("{}-{} {why}", topic.name, id.index)),
                Err(_) => {}
            }
        }
    }
    (cuts, obstacles)
}

//! Both ends of a repair: asking the other replicas for a damaged batch, and answering them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_log::{RepairError, damage_near};
use tailrace_rpc::PeerClient;
use tailrace_rpc::peer::{CopyBatchesRequest, CopyBatchesResponse};
use tailrace_types::{BrokerId, LeaderEpoch, Offset};

use super::{Replica, Role};

/// Enough for a run of bad sectors, and little for the control thread to send.
const COPY_BYTES: usize = 256 << 10;
/// A batch travels whole, in a message of at most 64 MiB.
const MAX_COPY_BYTES: usize = 32 << 20;
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Why one replica's copy repaired nothing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NoCopy {
    /// It has nothing that fits, and never will.
    Useless,
    /// This broker's disk did not take it.
    Unwritten,
    Damaged,
    Down,
    /// It did not answer, or cannot tell yet.
    Unknown,
}

pub(super) struct Unrepaired {
    pub why: String,
    /// The replicas that are no use for a repair in place.
    pub useless: Vec<BrokerId>,
    /// Whether every replica has answered, and none has a copy.
    pub is_final: bool,
}

impl Unrepaired {
    pub fn of(answers: &[(BrokerId, NoCopy, String)]) -> Unrepaired {
        let reasons: Vec<_> = answers.iter().map(|(id, _, why)| format!("broker {id}: {why}")).collect();
        let useless =
            answers.iter().filter(|(_, answer, _)| matches!(answer, NoCopy::Useless | NoCopy::Unwritten));
        Unrepaired {
            why: if reasons.is_empty() {
                "the partition has no other replica".into()
            } else {
                reasons.join("; ")
            },
            is_final: answers
                .iter()
                .all(|(_, answer, _)| matches!(answer, NoCopy::Useless | NoCopy::Damaged)),
            useless: useless.map(|(id, ..)| *id).collect(),
        }
    }
}

/// Slow. The intact batches from `offset` on, if the replica has that epoch there.
pub fn copy_batches(replica: Option<&Replica>, offset: Offset, epoch: LeaderEpoch) -> CopyBatchesResponse {
    let refusal = |why: &str| CopyBatchesResponse { why_not: why.into(), ..Default::default() };
    let Some(replica) = replica else {
        return CopyBatchesResponse { ask_again: true, ..refusal("it has no such replica") };
    };
    let (holds, interrupted_at) = replica.with_log(|log| {
        let holds = offset >= log.readable_start() && log.epoch_at(offset) == Some(epoch);
        (holds, log.is_interrupted().then(|| log.end()))
    });
    match interrupted_at.filter(|end| *end <= offset) {
        Some(end) if end == offset => {
            return CopyBatchesResponse { is_damaged: true, ..refusal("its copy is damaged too") };
        }
        Some(_) => {
            return CopyBatchesResponse { ask_again: true, ..refusal("it has earlier damage to mend first") };
        }
        None => {}
    }
    match replica.scrub(offset, COPY_BYTES).filter(|_| holds).map(|scrub| scrub.copy(MAX_COPY_BYTES)) {
        None => refusal("it does not hold that batch"),
        Some(Ok(batches)) if batches.is_empty() => {
            refusal(&format!("it has no batch there within {MAX_COPY_BYTES} bytes"))
        }
        Some(Ok(batches)) => CopyBatchesResponse { batches: batches.into(), ..Default::default() },
        Some(Err(error)) => {
            replica.suspect(offset);
            let is_damaged = damage_near(&error).is_some();
            let refusal = refusal(&format!("its copy cannot be read either: {error}"));
            CopyBatchesResponse { is_damaged, ask_again: !is_damaged, ..refusal }
        }
    }
}

impl Replica {
    /// Returns whose copy repaired which offsets.
    pub(super) async fn repair(
        self: &Arc<Self>,
        offset: Offset,
    ) -> Result<(BrokerId, Range<Offset>), Unrepaired> {
        let Some(epoch) = self.with_log(|log| log.epoch_at(offset)) else {
            return Err(Unrepaired {
                why: "the log has been cut meanwhile".into(),
                useless: Vec::new(),
                is_final: false,
            });
        };
        let mut answers = Vec::new();
        for source in self.others() {
            let repaired = async { self.overwrite(offset, self.ask(source, offset, epoch).await?).await };
            match repaired.await {
                Ok(repaired) => return Ok((source, repaired)),
                Err((answer, why)) => answers.push((source, answer, why)),
            }
        }
        let this = self.clone();
        let marker = self.context.env.host.blocking(move || this.scrub(offset, 0)?.corrected_marker()).await;
        if let Some(marker) = marker
            && let Ok(repaired) = self.overwrite(offset, marker.into()).await
        {
            return Ok((self.context.env.id, repaired));
        }
        Err(Unrepaired::of(&answers))
    }

    pub(super) fn others(&self) -> Vec<BrokerId> {
        let me = self.context.env.id;
        self.inner.lock().state.replicas.iter().copied().filter(|id| *id != me).collect()
    }

    /// `None` if it is down.
    pub(super) fn peer(&self, id: BrokerId) -> Option<PeerClient> {
        let env = &self.context.env;
        Some(env.peer(&env.image().brokers.get(&id).filter(|broker| broker.is_live())?.peer_address))
    }

    pub(super) async fn ask(
        &self,
        source: BrokerId,
        offset: Offset,
        epoch: LeaderEpoch,
    ) -> Result<Bytes, (NoCopy, String)> {
        let peer = self.peer(source).ok_or((NoCopy::Down, "it is down".into()))?;
        let request =
            CopyBatchesRequest { partition: Some(self.id.into()), offset: offset.0, leader_epoch: epoch.0 };
        let call = peer
            .call(request, CALL_TIMEOUT, |mut stub, request| async move { stub.copy_batches(request).await });
        match call.await.map_err(|error| (NoCopy::Unknown, error.why))? {
            CopyBatchesResponse { batches, .. } if !batches.is_empty() => Ok(batches),
            CopyBatchesResponse { ask_again: true, why_not, .. } => Err((NoCopy::Unknown, why_not)),
            CopyBatchesResponse { is_damaged: true, why_not, .. } => Err((NoCopy::Damaged, why_not)),
            CopyBatchesResponse { why_not, .. } => Err((NoCopy::Useless, why_not)),
        }
    }

    async fn overwrite(
        self: &Arc<Self>,
        offset: Offset,
        copy: Bytes,
    ) -> Result<Range<Offset>, (NoCopy, String)> {
        // The job looks for the damage afresh, and nothing cuts or deletes the segment until it is done.
        let _exclusive = self.exclusive.lock().await;
        let job = {
            let inner = self.inner.lock();
            inner.log.repair(offset).filter(|_| !matches!(inner.role, Role::Closed))
        };
        let repaired =
            self.context.env.host.blocking(move || job.map_or(Ok(None), |job| job.run(&copy))).await;
        let repaired = repaired.map_err(|error| self.report_repair_error(error))?;
        repaired.ok_or_else(|| (NoCopy::Unknown, "the log has changed meanwhile".into()))
    }

    pub(super) fn report_repair_error(&self, error: RepairError) -> (NoCopy, String) {
        let why = error.to_string();
        let RepairError::Disk(error) = error else { return (NoCopy::Useless, why) };
        self.report_sync_error(error);
        (NoCopy::Unwritten, why)
    }
}

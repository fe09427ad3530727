//! Forgetting the bad objects that have been put back, or that nothing needs any more.

use std::sync::Arc;
use std::time::Duration;

use tailrace_remote::{Fault, Kind, Reader, Result};
use tokio::time::sleep;

use crate::replica::{Phase, ReplicaManager};

const REVIEW_EVERY: Duration = Duration::from_secs(3);

pub(super) async fn run(manager: Arc<ReplicaManager>) {
    let (env, mut turn) = (&manager.env, 0);
    while *manager.phase.borrow() < Phase::Closing {
        sleep(REVIEW_EVERY).await;
        let mut needed = Vec::new();
        for (id, fault) in env.remote.faults() {
            let start = manager.metadata().replica(id).map(|replica| replica.with_log(|log| log.start()));
            let is_kept = start.is_some_and(|start| fault.offsets.as_ref().is_none_or(|it| it.end > start));
            let mut readers = env.remote.own_reader(id).into_iter().chain(env.remote.source_reader(id));
            match readers.find(|reader| is_kept && reader.archive.may_need(&fault)) {
                Some(reader) => needed.push((id, fault, reader)),
                None => env.remote.forget_fault(id, &fault),
            }
        }
        // One at a time, since each costs a request.
        turn += 1;
        if let Some((id, fault, reader)) = needed.get(turn % needed.len().max(1)).cloned()
            && env.host.remote(read(reader, fault.clone())).await.is_ok()
        {
            env.remote.forget_fault(id, &fault);
        }
    }
}

async fn read(Reader { repository, archive, .. }: Reader, fault: Fault) -> Result<()> {
    let Some(offsets) = fault.offsets else {
        let Some(place) = archive.ending.producers else { return Ok(()) };
        return repository.read(&fault.key, &place).await.map(drop);
    };
    for extent in archive.extents.iter().filter(|it| it.base < offsets.end && offsets.start < it.end) {
        let pieces =
            if extent.kind == Kind::Page { repository.page(extent).await? } else { vec![extent.clone()] };
        for piece in pieces.iter().filter(|piece| piece.key(archive.home) == fault.key) {
            repository.chunk(archive.home, piece).await?;
        }
    }
    Ok(())
}

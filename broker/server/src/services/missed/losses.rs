//! Both ends of the call in which a broker tells coordinators of their groups' losses.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_coordinator::Loss;
use tailrace_rpc::peer::{self, NoteLossesRequest, NoteLossesResponse};
use tokio::time::Instant;

use crate::services::groups::{GroupCoordinator, coordinator_of};

const COMMIT_WAIT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// Keeps a call well within a message, whatever the groups' names.
const MAX_LOSSES: usize = 1000;

/// Says whether all are stored.
pub async fn send(groups: &GroupCoordinator, losses: Vec<(&str, Loss)>) -> bool {
    let (image, mut by_coordinator) = (&groups.broker().env.image(), BTreeMap::<_, Vec<_>>::new());
    for (group, Loss { partition, offsets, records, is_unreadable }) in losses {
        let offsets = Some(peer::Stretch::of(partition, offsets));
        let loss = peer::Loss { group_id: group.into(), offsets, records, is_unreadable };
        by_coordinator.entry(coordinator_of(image, group)).or_default().push(loss);
    }
    let calls = by_coordinator.into_iter().map(|(id, losses)| async move {
        let coordinator = image.brokers.get(&id?)?;
        for some in losses.chunks(MAX_LOSSES) {
            let request = NoteLossesRequest { losses: some.into() };
            let response = if coordinator.id == groups.broker().id {
                answer(groups, request).await
            } else {
                let peer = groups.broker().env.peer(&coordinator.peer_address);
                peer.call(request, CALL_TIMEOUT, |mut stub, request| async move {
                    stub.note_losses(request).await
                })
                .await
                .ok()?
            };
            response.are_stored.then_some(())?;
        }
        Some(())
    });
    join_all(calls).await.iter().all(Option::is_some)
}

pub async fn answer(groups: &GroupCoordinator, request: NoteLossesRequest) -> NoteLossesResponse {
    let (deadline, mut steps, mut are_stored) = (Instant::now() + COMMIT_WAIT, Vec::new(), true);
    for peer::Loss { group_id, offsets, records, is_unreadable } in request.losses {
        let shard = groups.loaded(&group_id, deadline).await;
        let (Ok(shard), Some((partition, offsets))) = (shard, offsets.and_then(|it| it.parts())) else {
            are_stored = false;
            continue;
        };
        let loss = Loss { partition, offsets, records, is_unreadable };
        steps.push(shard.append(|groups, context, effects| {
            groups.note_loss(&group_id, &loss, context, context.now, effects)
        }));
    }
    for step in steps {
        are_stored &= step.committed(deadline).await.is_ok();
    }
    NoteLossesResponse { are_stored }
}

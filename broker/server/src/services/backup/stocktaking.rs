//! Finding out whose the bucket is and whether it is as it was left, and going on if it is not.

use std::time::Duration;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError::KafkaStorageError;
use tailrace_partition::{ApiError, Ownership, refuse};
use tailrace_remote::{Catalog, Error, Fault, Result, SnapshotKind};
use tailrace_types::Offset;

use super::BackupService;
use super::calls::{AskNeeds, Mend, Needs};
use super::lead::{Lead, Next};
use super::points::Draft;
use crate::services::lag::ROUND_TIMEOUT;

const MEND_TIMEOUT: Duration = Duration::from_secs(120);

enum Found {
    AsLeft,
    /// Someone else has written a point.
    Moved,
    NoSnapshot,
    /// As when it was put back from a copy, so objects may be gone too.
    SetBack,
    Emptied,
}

impl Lead {
    /// Reads the newest point, or makes the first. Returns whether the bucket is this cluster's.
    pub(super) async fn take_stock(&self) -> Result<bool> {
        let (service, remote) = (&self.service, self.service.remote());
        let (cluster, before) = (service.broker.cluster, remote.ownership());
        match remote.sync(cluster, None).await {
            Err(Error::Object(fault)) => self.mend(fault).await?,
            synced => synced?,
        }
        if remote.ownership() == Ownership::Unclaimed {
            let (own, (catalog, point)) =
                (self.own.clone(), Catalog::claim(cluster, service.broker.env.now()));
            service.broker.env.host.remote(async move { own.create(&point).await }).await?;
            remote.sync(cluster, Some(catalog.header.at.number)).await?;
            tracing::info!(url = self.own.url, "backing up to a new bucket");
        }
        let is_ours = remote.ownership() == Ownership::Ours;
        if is_ours || before != remote.ownership() {
            self.advance(remote.catalog().filter(|_| is_ours).map(|it| it.header.at.number)).await;
        }
        Ok(is_ours)
    }

    /// The broker that has read the furthest loses the least.
    async fn mend(&self, fault: Fault) -> Result<()> {
        let service = &self.service;
        let (mut best, mut needed) = ((None, service.broker.id), Vec::new());
        for (id, answer) in service.ask_all(&service.live_brokers(), AskNeeds {}, ROUND_TIMEOUT).await {
            let needs = answer.map_err(|why| Error::Unavailable(format!("{fault}, and {why}")))?;
            best = best.max((needs.point, id));
            needed.extend(needs.prefixes);
        }
        let mended = service.ask(best.1, Mend { needed }, MEND_TIMEOUT).await;
        mended.map_err(|why| Error::Unavailable(format!("{fault}, and {why}")))?;
        tracing::error!("{fault}, so the backup's catalog has been written anew");
        service.remote().sync(service.broker.cluster, None).await
    }

    /// Before anything is written, so that a cluster which was taken over leaves nothing there. `None` lets the round
    /// go on.
    pub(super) async fn check_bucket(&self, catalog: &Catalog, has_bad_point: bool) -> Result<Option<Next>> {
        let (url, header) = (&self.own.url, &catalog.header);
        match self.inspect(catalog).await? {
            Found::AsLeft if !has_bad_point || header.snapshot == header.at.number => return Ok(None),
            Found::AsLeft | Found::NoSnapshot => self.notes.lock().needs_snapshot = true,
            Found::Moved => return Ok(Some(Next::OutOfStep)),
            Found::SetBack => {
                tracing::error!(url, "the bucket has lost its newest points, so all is uploaded anew");
                let notes = &mut *self.notes.lock();
                (notes.needs_snapshot, notes.needs_metadata, notes.needs_records) = (true, true, true);
            }
            Found::Emptied => {
                tracing::error!(url, "the bucket has lost the backup, so it is written anew");
                let now = self.service.broker.env.now();
                let mut draft = Draft::after(self.own.clone(), catalog, now, now);
                draft.forget_history();
                self.notes.lock().needs_records = true;
                return self.create(draft, Some(SnapshotKind::Plain)).await.map(Some);
            }
        }
        Ok(Some(Next::AtOnce))
    }

    async fn inspect(&self, catalog: &Catalog) -> Result<Found> {
        let (own, header) = (self.own.clone(), catalog.header.clone());
        let inspect = async move {
            let last = header.at.number;
            let probes = [last + 1, last, header.snapshot].map(|number| own.has_point(number));
            match try_join_all(probes).await?[..] {
                [true, ..] => return Ok(Found::Moved),
                [_, true, true] => return Ok(Found::AsLeft),
                _ => {}
            }
            let Some(newest) = own.newest().await? else { return Ok(Found::Emptied) };
            Ok(match newest <= last && own.readable_header(newest).await?.owner == header.owner {
                true if newest < last => Found::SetBack,
                true => Found::NoSnapshot,
                false => Found::Moved,
            })
        };
        self.service.broker.env.host.remote(inspect).await
    }
}

impl BackupService {
    pub(super) async fn needs(&self, _: AskNeeds) -> std::result::Result<Needs, ApiError> {
        let prefixes = self.survey(|metadata| {
            let of_own_bucket = metadata.replicas().filter(|replica| !replica.needs_source());
            of_own_bucket
                .filter_map(|it| Some((it.id, it.with_log(|log| log.remote_prefix())?.end)))
                .collect()
        });
        Ok(Needs { prefixes: prefixes.await, point: self.remote().catalog().map(|it| it.header.at.number) })
    }

    pub(super) async fn mend(&self, Mend { needed }: Mend) -> std::result::Result<(), ApiError> {
        let (Some(own), known) = (self.remote().own.clone(), self.remote().catalog()) else {
            return refuse(KafkaStorageError, format!("broker {} has no bucket", self.broker.id));
        };
        let (cluster, image, now) = (self.broker.cluster, self.broker.env.image(), self.broker.env.now());
        let mend = async move {
            let Some(newest) = own.newest().await? else { return Ok(()) };
            let catalog = own.salvage(newest, known.as_deref()).await?;
            let listed = |id| catalog.archive(id).map_or(Offset(0), |archive| archive.end);
            if let Some((id, end)) = needed.into_iter().find(|(id, end)| listed(*id) < *end) {
                let name =
                    image.topic(id.topic).map_or_else(|| id.topic.to_string(), |it| it.name.to_string());
                return Err(Error::Refused(format!(
                    "without it offsets {} to {} of {name}-{} cannot be found; put it back, or delete those records",
                    listed(id),
                    end + -1,
                    id.index
                )));
            } else if catalog.header.owner == cluster {
                Draft::after(own, &catalog, now, now).create(Some(SnapshotKind::Revives)).await?;
            }
            Ok(())
        };
        self.broker.env.host.remote(mend).await.or_else(|why| refuse(KafkaStorageError, why.to_string()))
    }
}

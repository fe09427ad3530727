//! What the controller's broker does for the backup, for as long as it is the controller: [`Lead`].
//!
//! It is fenced twice. Only one writer can create each point, and a round counts only if the quorum confirms it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::KafkaStorageError;
use parking_lot::Mutex;
use tailrace_host::when;
use tailrace_metadata::tiering::REMOTE_FORMAT;
use tailrace_metadata::{Image, encoding};
use tailrace_partition::{ApiError, Ownership, Work, refuse};
use tailrace_remote::{Catalog, Error, Fault, Metadata, Repository, Result, SnapshotKind, sweep};
use tailrace_types::{PartitionId, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::calls::{Advance, AskStatus, Mend, Obstacles};
use super::points::{Draft, deleted_archives, missing_copies};
use super::round::{Harvest, Round};
use super::{BackupService, LAST_RETRY, restore};
use crate::services::lag::ROUND_TIMEOUT;

/// A cut takes milliseconds. One that has taken longer gets twice the time, up to the limit.
const SHORTEST_HOLD: Duration = Duration::from_millis(500);
const LONGEST_HOLD: Duration = Duration::from_secs(8);
/// Most obstacles, such as a change of leader, pass at once. This many rounds follow them sooner than usual.
const QUICK_RETRIES: u32 = 4;
const MEND_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Lead {
    service: Arc<BackupService>,
    own: Arc<Repository>,
    pub notes: Mutex<Notes>,
    /// The metadata of one version, as a point would store it.
    encoded: tokio::sync::Mutex<Option<Arc<Encoded>>>,
    /// The next round is not to wait.
    pub hurry: Notify,
    sweep: Notify,
}

#[derive(Default)]
pub struct Notes {
    /// Why the last round gave no whole point.
    pub obstacles: Obstacles,
    /// From then on there may be changes that no whole point has, and that no leader can tell of.
    pub behind_since: Option<Timestamp>,
    /// When the metadata first changed after the last whole point, perhaps in nothing that a backup keeps.
    metadata_changed: Option<Timestamp>,
    /// What a verification has found.
    pub faults: Vec<(PartitionId, Fault)>,
    pub needs_snapshot: bool,
    pub needs_metadata: bool,
    /// The bucket has been emptied, and not every broker has heard.
    needs_records: bool,
    swept: u64,
}

struct Encoded {
    version: u64,
    bytes: Vec<u8>,
    digest: u64,
}

enum Next {
    AtOnce,
    Soon,
    AsUsual,
}

pub(super) async fn run(service: &Arc<BackupService>) {
    let active = &service.broker.controller.active;
    loop {
        let term = when(active, Clone::clone).await;
        let deposed = when(active, |now| now.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &term)).then_some(()));
        tokio::select! {
            biased;
            () = deposed => {}
            () = lead(service) => {}
        }
        service.lead.lock().take();
        for work in [Work::Restore, Work::Point, Work::Sweep] {
            service.remote().forget_trouble(work);
        }
    }
}

async fn lead(service: &Arc<BackupService>) {
    restore::run(service).await;
    let Some(own) = service.remote().own.clone() else { return std::future::pending().await };
    when(&service.broker.env.images, |image| (image.format() >= REMOTE_FORMAT).then_some(())).await;
    let (encoded, hurry, sweep) = Default::default();
    let notes = Mutex::new(Notes { metadata_changed: Some(service.broker.env.now()), ..Notes::default() });
    let lead = Arc::new(Lead { service: service.clone(), own, notes, encoded, hurry, sweep });
    *service.lead.lock() = Some(lead.clone());
    tokio::join!(biased; lead.make_points(), lead.watch_metadata(), lead.sweep_old_points());
}

impl Lead {
    async fn make_points(&self) {
        let (remote, interval) = (self.service.remote(), self.service.settings().backup_interval);
        let (mut hold, mut retries, mut is_in_step) = (SHORTEST_HOLD, 0, false);
        loop {
            let began = Instant::now();
            let next = async {
                is_in_step = is_in_step || self.take_stock().await?;
                let catalog = remote.catalog().filter(|_| is_in_step);
                let Some(catalog) = catalog else { return Ok(Next::AsUsual) };
                let next = self.make_point(catalog, &mut hold).await?;
                is_in_step = next.is_some();
                Ok(next.unwrap_or(Next::Soon))
            };
            let next: Result<Next> = next.await;
            remote.note_outcome(Work::Point, &next);
            let pause = match next {
                Ok(Next::AtOnce) => Duration::ZERO,
                Ok(Next::AsUsual) => {
                    retries = 0;
                    interval
                }
                Ok(Next::Soon) | Err(_) => {
                    retries = QUICK_RETRIES.min(retries + 1);
                    interval.min(Duration::from_secs(10)) / (1 << (QUICK_RETRIES - retries))
                }
            };
            tokio::select! {
                biased;
                () = self.hurry.notified() => {}
                () = sleep_until(began + pause) => {}
            }
        }
    }

    /// Reads the newest point, or makes the first. Returns whether the bucket is this cluster's.
    async fn take_stock(&self) -> Result<bool> {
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
        tracing::error!("{fault}; writing the backup's catalog anew");
        let answers = service.ask_all(&service.live_brokers(), AskStatus {}, ROUND_TIMEOUT).await;
        let best = answers.into_iter().filter_map(|(id, status)| Some((status.ok()?.point, id))).max();
        let mended = service.ask(best.map_or(service.broker.id, |(_, id)| id), Mend {}, MEND_TIMEOUT).await;
        mended.map_err(|refused| Error::Unavailable(refused.to_string()))?;
        service.remote().sync(service.broker.cluster, None).await
    }

    /// `None` if someone else has made one.
    async fn make_point(&self, catalog: Arc<Catalog>, hold: &mut Duration) -> Result<Option<Next>> {
        let (service, env, began) = (&self.service, &self.service.broker.env, self.service.broker.env.now());
        let copies = missing_copies(&catalog, &env.image());
        if !copies.is_empty() || self.notes.lock().needs_snapshot {
            let kind = if copies.is_empty() { SnapshotKind::Plain } else { SnapshotKind::Revives };
            let mut draft = Draft::after(self.own.clone(), &catalog, began, began);
            let create = async move { draft.add_copies(copies).await.map(|()| draft) };
            return Ok(self
                .create(env.host.remote(create).await?, Some(kind))
                .await?
                .then_some(Next::AtOnce));
        }
        if !self.notes.lock().faults.is_empty() {
            self.advance(Some(catalog.header.at.number)).await;
        }
        let afresh = self.notes.lock().needs_records;
        let round = Round::prepare(service, &self.own.url, &catalog, afresh).await;
        let (retention, swept) = (service.settings().backup_retention, self.notes.lock().swept);
        let image = env.image();
        let is_due = round.has_changes
            || !catalog.header.is_whole()
            || self.unsaved_metadata(&image, &catalog).await.is_some()
            || !deleted_archives(&catalog, &image).is_empty();
        let is_aging = catalog.is_snapshot_due(retention, began)
            || catalog.due_horizon(retention, began).is_some()
            || swept > catalog.header.swept;
        {
            let notes = &mut *self.notes.lock();
            notes.needs_records &= !round.obstacles.is_empty();
            if is_due || !round.obstacles.is_empty() {
                notes.behind_since = notes.behind_since.or(Some(round.since.unwrap_or(began).min(began)));
            } else {
                (notes.behind_since, notes.metadata_changed) =
                    (None, notes.metadata_changed.filter(|at| *at > began));
            }
            if !round.obstacles.is_empty() || !is_due {
                notes.obstacles = round.obstacles.clone();
            }
        }
        let is_blocked = !round.obstacles.is_empty() && !round.has_changes;
        if (is_blocked || !(is_due || is_aging)) && !round.has_chores && !round.needs_snapshot {
            return Ok(Some(if is_blocked { Next::Soon } else { Next::AsUsual }));
        }
        match self.inspect_bucket(&catalog).await? {
            Found::Moved => return Ok(None),
            Found::Emptied => {
                tracing::error!(url = self.own.url, "the bucket has lost the backup, so it is written anew");
                let mut draft = Draft::after(self.own.clone(), &catalog, began, began);
                draft.forget_history();
                self.notes.lock().needs_records = true;
                return Ok(self.create(draft, Some(SnapshotKind::Plain)).await?.then_some(Next::AtOnce));
            }
            found
                if found == Found::NoSnapshot
                    || round.needs_snapshot && catalog.header.snapshot < catalog.header.at.number =>
            {
                self.notes.lock().needs_snapshot = true;
                return Ok(Some(Next::AtOnce));
            }
            _ if !round.needs_snapshot && (is_blocked || !(is_due || is_aging)) => {
                self.advance(Some(catalog.header.at.number)).await;
                return Ok(Some(Next::AsUsual));
            }
            _ => {}
        }
        let harvest =
            round.harvest(&catalog, *hold).await.map_err(|it| Error::Unavailable(it.to_string()))?;
        *hold = if harvest.outlasted_hold {
            LONGEST_HOLD.min(*hold * 2)
        } else {
            SHORTEST_HOLD.max(*hold * 7 / 8)
        };
        self.conclude(catalog, harvest).await
    }

    /// Before anything is written, so that a cluster which was taken over leaves nothing there.
    async fn inspect_bucket(&self, catalog: &Catalog) -> Result<Found> {
        let (own, header) = (self.own.clone(), catalog.header.clone());
        let inspect = async move {
            let (is_moved, has_snapshot) = tokio::try_join!(biased; own.has_point(header.at.number + 1), own.has_point(header.snapshot))?;
            if is_moved || has_snapshot {
                return Ok(if is_moved { Found::Moved } else { Found::AsLeft });
            }
            let Some(newest) = own.newest().await? else { return Ok(Found::Emptied) };
            let is_ours =
                newest <= header.at.number && own.readable_header(newest).await?.owner == header.owner;
            Ok(if is_ours { Found::NoSnapshot } else { Found::Moved })
        };
        self.service.broker.env.host.remote(inspect).await
    }

    async fn conclude(&self, catalog: Arc<Catalog>, harvest: Harvest) -> Result<Option<Next>> {
        let Harvest { time, image, latest, chores, changes, holes, mut obstacles, ran_out_of_time, .. } =
            harvest;
        let (env, retention) = (&self.service.broker.env, self.service.settings().backup_retention);
        let saved = self.unsaved_metadata(&image, &catalog).await;
        let (since, swept) = {
            let notes = self.notes.lock();
            (notes.behind_since.unwrap_or(time), notes.swept)
        };
        // A topic that is being restored needs its point, however old that has grown.
        let may_age = missing_copies(&catalog, &env.image()).is_empty();
        let own = self.own.clone();
        let build = async move {
            let mut draft = Draft::after(own, &catalog, time, since);
            chores.into_iter().for_each(|chore| _ = draft.take(&latest, chore));
            for change in changes {
                let id = change.change.partition;
                if !draft.take(&latest, change)
                    && let Some(topic) = latest.topic(id.topic)
                {
                    obstacles.add(|| format!("{}-{} has changed under its upload", topic.name, id.index));
                }
            }
            draft.point.holes = holes;
            if obstacles.is_empty() {
                draft.declare_whole(&image, saved.as_ref().map(|it| &it.bytes[..])).await?;
            }
            let has_aged = may_age && draft.age(retention, swept);
            Ok((draft, obstacles, has_aged))
        };
        let (draft, obstacles, has_aged) = env.host.remote(build).await?;
        let (is_whole, has_edits) = (obstacles.is_empty(), !draft.point.edits.is_empty());
        // Objects go only from a whole snapshot on.
        let is_due = draft.catalog.is_snapshot_due(retention, time) && (is_whole || draft.catalog.is_long());
        let (has_metadata, holes) = (draft.point.has_new_metadata, draft.point.holes.clone());
        self.notes.lock().obstacles = obstacles;
        if (is_whole || has_edits || has_aged)
            && !self.create(draft, is_due.then_some(SnapshotKind::Plain)).await?
        {
            return Ok(None);
        }
        for hole in holes {
            let topic = env.image().topic(hole.partition.topic).map(|topic| topic.name.clone());
            tracing::warn!(topic = topic.as_deref(), partition = hole.partition.index, offsets = ?hole.offsets, "these records went before they were backed up");
        }
        let notes = &mut *self.notes.lock();
        notes.needs_metadata &= !has_metadata;
        if is_whole {
            (notes.behind_since, notes.metadata_changed) =
                (None, notes.metadata_changed.map(|at| at.max(time)));
        }
        Ok(Some(match is_whole {
            true => Next::AsUsual,
            false if ran_out_of_time && has_edits => Next::AtOnce,
            false => Next::Soon,
        }))
    }

    /// Returns false if someone else has made the point.
    async fn create(&self, draft: Draft, snapshot: Option<SnapshotKind>) -> Result<bool> {
        let Some(catalog) = self.service.broker.env.host.remote(draft.create(snapshot)).await? else {
            return Ok(false);
        };
        let number = catalog.header.at.number;
        tracing::debug!(number, is_whole = catalog.header.is_whole(), "made a backup point");
        self.notes.lock().needs_snapshot &= snapshot.is_none();
        self.service.remote().adopt(catalog).await;
        self.advance(Some(number)).await;
        Ok(true)
    }

    /// A broker that misses it catches up in the next round.
    async fn advance(&self, point: Option<u64>) {
        let faults = std::mem::take(&mut self.notes.lock().faults);
        self.service.ask_all(&self.service.live_brokers(), Advance { point, faults }, ROUND_TIMEOUT).await;
        self.sweep.notify_one();
    }

    async fn unsaved_metadata(&self, image: &Arc<Image>, catalog: &Catalog) -> Option<Arc<Encoded>> {
        let mut known = self.encoded.lock().await;
        if known.as_ref().is_none_or(|known| known.version != image.version) {
            let image = image.clone();
            let encode = move || {
                let bytes = encoding::encode_as(image.format(), &image.saved());
                Arc::new(Encoded { version: image.version, digest: Metadata::digest_of(&bytes), bytes })
            };
            *known = Some(self.service.broker.env.host.blocking(encode).await);
        }
        let stored = catalog.header.metadata.filter(|_| !self.notes.lock().needs_metadata);
        known.clone().filter(|known| stored.is_none_or(|stored| stored.digest != known.digest))
    }

    /// When the oldest change was made that no whole point has, as far as only this broker knows.
    pub async fn unsaved_since(&self, catalog: &Catalog) -> Option<Timestamp> {
        let has_changed = self.unsaved_metadata(&self.service.broker.env.image(), catalog).await.is_some();
        let notes = self.notes.lock();
        notes.metadata_changed.filter(|_| has_changed).into_iter().chain(notes.behind_since).min()
    }

    async fn watch_metadata(&self) {
        let mut images = self.service.broker.env.images.subscribe();
        while images.changed().await.is_ok() {
            self.notes.lock().metadata_changed.get_or_insert(self.service.broker.env.now());
            let image = images.borrow_and_update().clone();
            if self.service.remote().catalog().is_some_and(|it| !missing_copies(&it, &image).is_empty()) {
                self.hurry.notify_one();
            }
        }
    }

    async fn sweep_old_points(&self) {
        let remote = self.service.remote();
        loop {
            let swept = self.notes.lock().swept;
            // A step goes on from what a point has noted.
            let is_due = |it: &Arc<Catalog>| (swept..it.header.horizon.number).contains(&it.header.swept);
            let Some(catalog) =
                remote.catalog().filter(is_due).filter(|_| remote.ownership() == Ownership::Ours)
            else {
                self.sweep.notified().await;
                continue;
            };
            let fence = Owner(self.service.clone());
            let own = self.own.clone();
            let step = async move { sweep::step(&own, &catalog, &fence).await };
            let reached = self.service.broker.env.host.remote(step).await;
            remote.note_outcome(Work::Sweep, &reached);
            match reached {
                Ok(reached) => self.notes.lock().swept = reached,
                Err(_) => sleep(LAST_RETRY.max(self.service.settings().backup_interval)).await,
            }
        }
    }
}

#[derive(PartialEq)]
enum Found {
    AsLeft,
    /// Someone else has written a point.
    Moved,
    NoSnapshot,
    Emptied,
}

struct Owner(Arc<BackupService>);

impl sweep::Fence for Owner {
    async fn holds(&self) -> Result<bool> {
        let remote = self.0.remote();
        let (Some(own), Some(catalog), Ownership::Ours) = (&remote.own, remote.catalog(), remote.ownership())
        else {
            return Ok(false);
        };
        // The point that takes a bucket over follows the last of its old owner, and is never deleted.
        let mut number = catalog.header.at.number;
        loop {
            number += 1;
            match own.point(number).await {
                Err(error) if error.is_missing() => return Ok(true),
                Ok(point) if point.header.owner == self.0.broker.cluster => {}
                other => return other.map(|_| false),
            }
        }
    }
}

impl BackupService {
    pub(super) async fn mend(self: &Arc<Self>, _: Mend) -> std::result::Result<(), ApiError> {
        let (Some(own), known) = (self.remote().own.clone(), self.remote().catalog()) else {
            return refuse(KafkaStorageError, format!("broker {} has no bucket", self.broker.id));
        };
        let (cluster, now) = (self.broker.cluster, self.broker.env.now());
        let mend = async move {
            let Some(newest) = own.newest().await? else { return Ok(()) };
            let catalog = own.salvage(newest, known.as_deref()).await?;
            if catalog.header.owner == cluster {
                Draft::after(own, &catalog, now, now).create(Some(SnapshotKind::Revives)).await?;
            }
            Ok(())
        };
        self.broker
            .env
            .host
            .remote(mend)
            .await
            .or_else(|why: Error| refuse(KafkaStorageError, why.to_string()))
    }
}

//! What the controller's broker does for the backup, for as long as it is the controller: [`Lead`].
//!
//! It is fenced twice. Only one writer can create each point, and a round counts only if the quorum confirms it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::when;
use tailrace_metadata::tiering::REMOTE_FORMAT;
use tailrace_metadata::{Image, encoding};
use tailrace_partition::Work;
use tailrace_remote::{Catalog, Error, Fault, Metadata, Repository, Result, SnapshotKind};
use tailrace_types::{PartitionId, Timestamp};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::calls::{Advance, Obstacles};
use super::points::{Draft, deleted_archives, missing_copies};
use super::round::{Harvest, Round};
use super::{BackupService, restore};
use crate::services::lag::ROUND_TIMEOUT;

/// A cut takes milliseconds. One that has taken longer gets twice the time, up to the limit.
const SHORTEST_HOLD: Duration = Duration::from_millis(500);
const LONGEST_HOLD: Duration = Duration::from_secs(8);
/// Most obstacles, such as a change of leader, pass at once. This many rounds follow them sooner than usual.
const QUICK_RETRIES: u32 = 4;

pub struct Lead {
    pub(super) service: Arc<BackupService>,
    pub(super) own: Arc<Repository>,
    pub notes: Mutex<Notes>,
    /// The metadata of one version, as a point would store it.
    encoded: tokio::sync::Mutex<Option<Arc<Encoded>>>,
    /// The next round is not to wait.
    pub hurry: Notify,
    pub(super) sweep: Notify,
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
    /// The bucket has lost objects, and not every broker has heard.
    pub(super) needs_records: bool,
    pub(super) swept: u64,
}

struct Encoded {
    version: u64,
    bytes: Vec<u8>,
    digest: u64,
}

/// When the next round begins.
pub(super) enum Next {
    AtOnce,
    Soon,
    AsUsual,
    /// Soon, and with another look at the bucket, since someone else has made a point.
    OutOfStep,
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
                match remote.catalog().filter(|_| is_in_step) {
                    Some(catalog) => self.make_point(catalog, &mut hold).await,
                    None => Ok(Next::AsUsual),
                }
            };
            let next = next.await;
            is_in_step &= !matches!(next, Ok(Next::OutOfStep));
            remote.note_outcome(Work::Point, &next);
            let pause = match next {
                Ok(Next::AtOnce) => Duration::ZERO,
                Ok(Next::AsUsual) => {
                    retries = 0;
                    interval
                }
                Ok(Next::Soon | Next::OutOfStep) | Err(_) => {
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

    async fn make_point(&self, catalog: Arc<Catalog>, hold: &mut Duration) -> Result<Next> {
        let (service, env, began) = (&self.service, &self.service.broker.env, self.service.broker.env.now());
        let copies = missing_copies(&catalog, &env.image());
        if !copies.is_empty() || self.notes.lock().needs_snapshot {
            let kind = if copies.is_empty() { SnapshotKind::Plain } else { SnapshotKind::Revives };
            let mut draft = Draft::after(self.own.clone(), &catalog, began, began);
            let create = async move { draft.add_copies(copies).await.map(|()| draft) };
            return self.create(env.host.remote(create).await?, Some(kind)).await;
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
        let (is_wanted, next) = match is_blocked {
            true => (round.needs_snapshot, Next::Soon),
            false => (round.needs_snapshot || is_due || is_aging, Next::AsUsual),
        };
        if !is_wanted && !round.has_chores {
            return Ok(next);
        } else if let Some(next) = self.check_bucket(&catalog, round.needs_snapshot).await? {
            return Ok(next);
        } else if !is_wanted {
            self.advance(Some(catalog.header.at.number)).await;
            return Ok(next);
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

    async fn conclude(&self, catalog: Arc<Catalog>, harvest: Harvest) -> Result<Next> {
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
        let is_due = is_due || draft.point.header.horizon == draft.point.header.at;
        let (has_metadata, holes) = (draft.point.has_new_metadata, draft.point.holes.clone());
        self.notes.lock().obstacles = obstacles;
        if (is_whole || has_edits || has_aged)
            && let Next::OutOfStep = self.create(draft, is_due.then_some(SnapshotKind::Plain)).await?
        {
            return Ok(Next::OutOfStep);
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
        Ok(match is_whole {
            true => Next::AsUsual,
            false if ran_out_of_time && has_edits => Next::AtOnce,
            false => Next::Soon,
        })
    }

    pub(super) async fn create(&self, draft: Draft, snapshot: Option<SnapshotKind>) -> Result<Next> {
        let Some(catalog) = self.service.broker.env.host.remote(draft.create(snapshot)).await? else {
            return Ok(Next::OutOfStep);
        };
        let number = catalog.header.at.number;
        tracing::debug!(number, is_whole = catalog.header.is_whole(), "made a backup point");
        self.notes.lock().needs_snapshot &= snapshot.is_none();
        self.service.remote().adopt(catalog).await;
        self.advance(Some(number)).await;
        Ok(Next::AtOnce)
    }

    /// A broker that misses it catches up in the next round.
    pub(super) async fn advance(&self, point: Option<u64>) {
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
}

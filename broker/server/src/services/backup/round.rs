//! The leading broker's end of a round, which cuts the whole cluster: [`Round`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_metadata::{Command, Image, restore};
use tailrace_partition::{ApiError, Proposal};
use tailrace_remote::{Catalog, Edit, Hole};
use tailrace_types::{BrokerId, PartitionId, Timestamp};
use tokio::time::{Instant, timeout};

use super::BackupService;
use super::calls::{Call, Cut, Hold, Obstacles, Prepare, Upload};

/// It includes reading the catalog.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(15);
/// For a cut that no gate waits for.
const CUT_TIMEOUT: Duration = Duration::from_secs(5);
/// What is left then goes into the next point, so that tiering gets on during a long upload.
const UPLOAD_TIME: Duration = Duration::from_secs(30);
/// For the requests that are under way by then.
const UPLOAD_GRACE: Duration = Duration::from_secs(60);

pub struct Round {
    service: Arc<BackupService>,
    id: u64,
    /// As the round began.
    image: Arc<Image>,
    /// Those that still take part.
    brokers: Vec<BrokerId>,
    is_unanimous: bool,
    still_read: BTreeSet<PartitionId>,
    pub obstacles: Obstacles,
    pub needs_snapshot: bool,
    pub has_changes: bool,
    pub has_chores: bool,
    /// When the oldest record arrived that the bucket lacks.
    pub since: Option<Timestamp>,
}

/// What a round has for a point. That is whole if there are no obstacles.
pub struct Harvest {
    pub time: Timestamp,
    /// The metadata that belongs to the cut, and the newest.
    pub image: Arc<Image>,
    pub latest: Arc<Image>,
    pub chores: Vec<Proposal>,
    pub changes: Vec<Proposal>,
    pub holes: Vec<Hole>,
    pub obstacles: Obstacles,
    pub ran_out_of_time: bool,
    /// Whether the cut took longer than the gates were held.
    pub outlasted_hold: bool,
}

impl Round {
    pub async fn prepare(service: &Arc<BackupService>, url: &str, catalog: &Catalog, afresh: bool) -> Round {
        let (env, image) = (&service.broker.env, service.broker.env.image());
        let (still_read, obstacles, needs_snapshot, has_changes, has_chores, since) = Default::default();
        let mut round = Round {
            service: service.clone(),
            id: env.host.system.random() as u64,
            brokers: image.live_brokers().map(|broker| broker.id).collect(),
            is_unanimous: image.brokers.values().all(|broker| broker.is_live()),
            image,
            still_read,
            obstacles,
            needs_snapshot,
            has_changes,
            has_chores,
            since,
        };
        let (point, version) = (catalog.header.at.number, round.image.version);
        let call = Prepare { round: round.id, url: url.into(), point, version, afresh };
        for prepared in round.ask(call, PREPARE_TIMEOUT).await {
            round.needs_snapshot |= prepared.needs_snapshot;
            round.has_changes |= prepared.has_changes;
            round.has_chores |= prepared.has_chores;
            round.since = round.since.into_iter().chain(prepared.since).min();
            round.still_read.extend(prepared.still_read);
        }
        let image = round.image.clone();
        round.check_leaders(&image, &image, &image);
        round
    }

    /// The gates are held for at most `hold`. The error says that this broker may no longer be the controller.
    pub async fn harvest(mut self, catalog: &Catalog, hold: Duration) -> Result<Harvest, ApiError> {
        let (service, round, began) = (self.service.clone(), self.id, Instant::now());
        let mut committed = Vec::new();
        // Nothing need wait for a point that cannot be whole.
        let is_holding = self.obstacles.is_empty();
        if is_holding {
            let brokers = self.brokers.clone();
            committed.extend(
                self.ask(Hold { round, longest: hold }, hold).await.into_iter().flat_map(|it| it.committed),
            );
            self.brokers = brokers;
        }
        let (mut version, mut image) = (self.image.version, self.image.clone());
        for internal in [true, false] {
            // It has every topic that the internal topics' cuts refer to.
            let known = when(&service.broker.env.images, |it| (it.version >= version).then(|| it.clone()));
            image = timeout(CUT_TIMEOUT, known).await.map_err(|_| deposed())?;
            let call = Cut { round, version: image.version, internal, committed: committed.clone() };
            for cut in self.ask(call, CUT_TIMEOUT).await {
                version = version.max(cut.version);
                self.obstacles.merge(cut.obstacles);
            }
        }
        let (time, outlasted_hold) = (service.broker.env.now(), is_holding && began.elapsed() >= hold / 2);
        let latest = async {
            let barrier = service.broker.submit_one(Command::barrier(), Instant::now() + CUT_TIMEOUT);
            barrier.await.map(|_| service.broker.env.image())
        };
        let paced = service
            .settings()
            .copy_bytes_per_second
            .map(|rate| service.remote().transfer_bytes as u64 / rate);
        let patience = UPLOAD_TIME + UPLOAD_GRACE + Duration::from_secs(paced.unwrap_or(0));
        let (uploads, latest) =
            tokio::join!(biased; self.ask(Upload { round, within: UPLOAD_TIME }, patience), latest);
        let latest = latest.map_err(|_| deposed())?;
        let first = self.image.clone();
        if self.obstacles.is_empty() {
            self.check_leaders(&first, &image, &latest);
        }
        let (chores, changes, holes, obstacles) = Default::default();
        let mut harvest = Harvest {
            time,
            image,
            latest,
            chores,
            changes,
            holes,
            obstacles,
            ran_out_of_time: false,
            outlasted_hold,
        };
        for uploads in uploads {
            if self.obstacles.is_empty() && !uploads.was_held {
                self.obstacles.add(|| "the cut took too long".into());
            }
            self.obstacles.merge(uploads.obstacles);
            harvest.ran_out_of_time |= uploads.ran_out_of_time;
            harvest.chores.extend(uploads.chores);
            harvest
                .changes
                .extend(uploads.changes.into_iter().filter(|it| !self.strands_a_reader(catalog, it)));
            harvest.holes.extend(uploads.holes.into_iter().map(|(partition, offsets)| Hole {
                partition,
                offsets,
                time,
            }));
        }
        Ok(Harvest { obstacles: self.obstacles, ..harvest })
    }

    /// A broker that fails takes no further part.
    async fn ask<C: Call + Clone>(&mut self, call: C, patience: Duration) -> Vec<C::Answer> {
        let mut answers = Vec::new();
        for (id, answer) in self.service.ask_all(&self.brokers, call, patience).await {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(refused) => {
                    self.brokers.retain(|broker| *broker != id);
                    self.is_unanimous = false;
                    self.obstacles.add(|| refused.to_string());
                }
            }
        }
        answers
    }

    /// Each partition of the `cut` must have had one leader from the round's start, or its own, to the cut's end.
    fn check_leaders(&mut self, first: &Image, cut: &Image, last: &Image) {
        let metadata = self.service.broker.metadata();
        for topic in cut.topics() {
            let is_left_out = metadata.settings_of(topic.id).is_some_and(|settings| !settings.is_backed_up);
            for (id, state) in
                topic.partitions().filter(|_| !is_left_out || !restore::has_backup(&topic.name))
            {
                let epoch = |image: &Image| image.partition(id).map(|state| state.leader_epoch);
                let before = epoch(first).or((!topic.kind().is_internal()).then_some(state.leader_epoch));
                let why = match state.leader {
                    None => "has no leader",
                    Some(_) if before != epoch(last) => {
                        "has just changed its leader, or been created or deleted"
                    }
                    Some(leader) if !first.is_live(leader) => "is led by a broker that has just started",
                    Some(_) => continue,
                };
                self.obstacles.add(|| format!("{}-{} {why}", topic.name, id.index));
            }
        }
    }

    /// Whether it drops the records of a topic that has left the backup, while a replica may have them only there.
    fn strands_a_reader(&self, catalog: &Catalog, Proposal { change, .. }: &Proposal) -> bool {
        matches!(&change.edits[..], [Edit::Put(archive)] if archive.is_left_out)
            && catalog.archive(change.partition).is_some_and(|archive| !archive.is_left_out)
            && (!self.is_unanimous || self.still_read.contains(&change.partition))
    }
}

fn deposed() -> ApiError {
    let message = "the controller has lost touch with its quorum".into();
    ApiError { error: kafka_protocol::ResponseError::NotController, message }
}

//! How the backup stands, from what each broker knows: [`BrokerStatus`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_metadata::Image;
use tailrace_metadata::restore::Source;
use tailrace_metadata::tiering::REMOTE_FORMAT;
use tailrace_partition::{ApiError, LocalMetadata, Ownership};
use tailrace_remote::{Catalog, Fault};
use tailrace_rpc::admin::{
    BackupHole, BackupReport, BackupState, BadObject, DeletedTopicReport, HeldRecords, RestoreReport,
};
use tailrace_settings::remote::URL;
use tailrace_types::{Offset, PartitionId, Timestamp};

use super::BackupService;
use super::calls::AskStatus;
use crate::services::lag::ROUND_TIMEOUT;

/// A round takes a moment even where the interval is short.
const LEEWAY: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
pub struct BrokerStatus {
    /// Of the metadata that its replicas have acted on.
    pub version: u64,
    /// Restored partitions that it is to lead, and does not yet.
    pub waiting: u64,
    bytes_to_copy: u64,
    pending_records: u64,
    /// When the oldest change was made that no whole point has.
    since: Option<Timestamp>,
    leads: bool,
    problems: Vec<String>,
    faults: Vec<(PartitionId, Fault)>,
}

impl BackupService {
    /// It asks no other broker in a cluster that has nothing to do with a bucket.
    pub async fn status(self: &Arc<Self>) -> BackupReport {
        let (env, remote, settings) = (&self.broker.env, self.remote(), self.settings());
        let image = env.image();
        let restore = image.policy.restore.as_ref().map(|order| RestoreReport {
            url: order.url.clone(),
            point_ms: image.restore().map(|restore| restore.as_of.0),
            takes_over: image.restore().map_or(settings.is_own(&order.url), |restore| restore.takes_over),
        });
        let mut report = BackupReport {
            url: remote.own.as_ref().map(|own| own.url.clone()),
            interval_ms: settings.backup_interval.as_millis() as u64,
            retention_ms: settings.backup_retention.as_millis() as u64,
            restore,
            ..BackupReport::default()
        };
        if report.url.is_none() && report.restore.is_none() {
            return report;
        }
        let (mut since, mut is_led, mut faults) = (None, false, Vec::new());
        let mut problems = BTreeMap::<String, Vec<String>>::new();
        for (id, answer) in self.ask_all(&self.live_brokers(), AskStatus {}, ROUND_TIMEOUT).await {
            let status = answer
                .unwrap_or_else(|why| BrokerStatus { problems: vec![why.to_string()], ..Default::default() });
            report.pending_records += status.pending_records;
            report.waiting_partitions += status.waiting;
            report.bytes_to_copy += status.bytes_to_copy;
            (since, is_led) = (since.into_iter().chain(status.since).min(), is_led || status.leads);
            faults.extend(status.faults);
            status.problems.into_iter().for_each(|why| problems.entry(why).or_default().push(id.to_string()));
        }
        report.problems.extend(
            problems.into_iter().map(|(why, brokers)| format!("{why} (broker {})", brokers.join(", "))),
        );
        let catalog = remote.catalog().filter(|_| remote.ownership() == Ownership::Ours).unwrap_or_default();
        describe_catalog(&mut report, &self.broker.metadata(), &catalog, faults);
        if image.is_restoring() || report.url.is_none() {
            let state = if image.is_restoring() { BackupState::Restoring } else { BackupState::Off };
            return BackupReport { state, ..report };
        }

        let is_troubled = !remote.troubles().is_empty() || !is_led;
        if let Some(why) = remote.refusal() {
            report.problems.insert(0, why);
        } else if image.format() < REMOTE_FORMAT {
            report.problems.insert(
                0,
                "backups begin once the upgrade is finalized; run `tailrace cluster finalize`".into(),
            );
        } else if !is_led {
            report.problems.insert(0, format!("no point can be made without a controller that has {URL}"));
        }
        // All that was committed before a whole point is in it, whatever the clocks say.
        let floor = catalog.header.whole.map(|whole| whole.time);
        let since = since.into_iter().chain(catalog.header.behind_since).min();
        let since =
            since.or(floor.is_none().then_some(self.started)).map(|since| since.max(floor.unwrap_or(since)));
        let age =
            Duration::from_millis(since.map_or(0, |since| env.now().0.saturating_sub(since.0).max(1)) as u64);
        report.state = match remote.ownership() {
            Ownership::Other { .. } => BackupState::Refused,
            _ if floor.is_none() && !is_troubled => BackupState::Starting,
            _ if age > 3 * settings.backup_interval + LEEWAY => BackupState::Behind,
            _ if floor.is_none() => BackupState::Starting,
            _ => BackupState::Current,
        };
        BackupReport { age_seconds: age.as_secs_f64(), ..report }
    }

    pub(super) async fn status_here(self: &Arc<Self>, _: AskStatus) -> Result<BrokerStatus, ApiError> {
        let (remote, lead) = (self.remote(), self.lead.lock().clone());
        let (ownership, catalog, started) = (remote.ownership(), remote.catalog(), self.started);
        let own = catalog.clone().filter(|_| ownership == Ownership::Ours);
        let (has_bucket, now) = (remote.own.is_some(), self.broker.env.now());
        let look = move |metadata: &LocalMetadata| {
            // Until it has heard that the restore is over, it may not know of all its partitions.
            let (version, waiting) = (metadata.image.version, metadata.image.is_restoring().into());
            let mut status = BrokerStatus { version, waiting, ..BrokerStatus::default() };
            for replica in metadata.replicas() {
                status.waiting += u64::from(replica.is_being_restored());
                status.bytes_to_copy += replica.bytes_to_backfill().map_or(0, |bytes| bytes.max(1));
                match replica.backlog(catalog.as_deref()).filter(|_| has_bucket) {
                    // The bucket may well have them.
                    Some(_) if ownership == Ownership::Unknown => status.since = Some(started),
                    Some(backlog) => {
                        status.pending_records += backlog.records;
                        status.since = status.since.into_iter().chain([backlog.since.unwrap_or(now)]).min();
                    }
                    None => {}
                }
            }
            status
        };
        let mut status = self.survey(look).await;
        (status.problems, status.faults) = (remote.troubles(), remote.faults());
        status.leads = lead.is_some();
        if let Some((lead, catalog)) = lead.zip(own) {
            status.since = status.since.into_iter().chain(lead.unsaved_since(&catalog).await).min();
            let obstacles = &lead.notes.lock().obstacles;
            status
                .problems
                .extend((!obstacles.is_empty()).then(|| format!("the next point waits: {obstacles}")));
        }
        Ok(status)
    }
}

fn describe_catalog(
    report: &mut BackupReport,
    metadata: &LocalMetadata,
    catalog: &Catalog,
    faults: Vec<(PartitionId, Fault)>,
) {
    let (image, contents) = (&metadata.image, &catalog.contents);
    report.oldest_point_ms = catalog.header.oldest_whole.map(|point| point.time.0);
    report.newest_point_ms = catalog.header.whole.map(|point| point.time.0);
    report.bytes = contents.archives.values().map(|archive| archive.bytes()).sum();
    let holes = contents.holes.iter().map(|hole| BackupHole {
        records: held(image, catalog, hole.partition, hole.offsets.clone()),
        time_ms: hole.time.0,
    });
    report.holes = holes.collect();
    let deleted = contents.deleted.iter().rev();
    report.deleted_topics = deleted
        .map(|topic| DeletedTopicReport { name: topic.name.clone(), last_point_ms: topic.last.time.0 })
        .collect();
    let left_out = image.topics().filter(|topic| {
        topic.kind().stores_records() && metadata.settings_of(topic.id).is_some_and(|it| !it.is_backed_up)
    });
    report.left_out = left_out.filter(|_| report.url.is_some()).map(|topic| topic.name.to_string()).collect();

    let mut by_key = BTreeMap::<String, (Fault, BTreeSet<_>)>::new();
    for (id, fault) in faults {
        let offsets = fault.offsets.clone().map(|offsets| (id, offsets.start, offsets.end));
        by_key.entry(fault.key.clone()).or_insert((fault, BTreeSet::new())).1.extend(offsets);
    }
    // Others share the object, and may not have come upon it yet.
    for (id, archive) in contents.archives.iter().filter(|_| !by_key.is_empty()).collect::<Vec<_>>() {
        for extent in &archive.extents {
            by_key
                .entry(extent.key(archive.home))
                .and_modify(|(_, held)| _ = held.insert((*id, extent.base, extent.end)));
        }
    }
    report.bad_objects.extend(by_key.into_values().map(|(fault, held)| {
        bad_object(image, catalog, fault, held.into_iter().map(|(id, start, end)| (id, start..end)).collect())
    }));
    for (&topic, origin) in image.origins().iter().filter(|(_, it)| matches!(it.source, Source::Copy { .. }))
    {
        let is_lost = |index: &&i32| {
            catalog.archive(PartitionId { topic, index: **index }).is_some_and(|it| it.end == Offset(0))
        };
        if let Some((topic, index)) = image.topic(topic).zip(origin.partitions.iter().find(is_lost)) {
            let why = "since its point has expired or is damaged; delete the topic, and try another time";
            report.problems.push(format!("{}-{index} cannot be restored, {why}", topic.name));
        }
    }
}

pub(super) fn bad_object(
    image: &Image,
    catalog: &Catalog,
    fault: Fault,
    all: Vec<(PartitionId, Range<Offset>)>,
) -> BadObject {
    let held = all.into_iter().map(|(id, offsets)| held(image, catalog, id, offsets)).collect();
    BadObject { key: fault.key, damage: fault.damage, held }
}

fn held(image: &Image, catalog: &Catalog, id: PartitionId, offsets: Range<Offset>) -> HeldRecords {
    let deleted = || catalog.contents.deleted.iter().find(|it| it.id == id.topic).map(|it| it.name.clone());
    let name = image.topic(id.topic).map(|topic| topic.name.to_string()).or_else(deleted);
    HeldRecords {
        topic: name.unwrap_or_else(|| id.topic.to_string()),
        partition: id.index,
        first_offset: offsets.start.0,
        last_offset: offsets.end.0 - 1,
    }
}

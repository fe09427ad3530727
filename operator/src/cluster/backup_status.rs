//! What a Cluster's status says of its [`backup`] and its [`restore`].

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Time};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tailrace_metadata::restore::RestoreOrder;
use tailrace_rpc::admin::{BackupReport, BackupState, parse_time, show_seconds};
use tailrace_rpc::watch::RedactedImage;

use super::buckets::{founded_from, is_same_url, tiered_topics};
use super::observe::Observed;
use super::plan::Plan;
use super::quorum_bootstrap::Order;
use crate::conditions::{Condition, find, listed};
use crate::resources::{BackupSummary, Cluster, ClusterStatus, RestoreProgress};

pub const BACKED_UP: &str = "BackedUp";
pub const RESTORED: &str = "Restored";
pub const RESTORE_FAILED: &str = "RestoreFailed";
/// Some partition, or the whole cluster, does not serve yet.
pub const WAITING_FOR_RESTORE: &str = "WaitingForRestore";
const WAITING_FOR_COPY: &str = "WaitingForCopy";
const NOT_RESTORED: &str = "NotRestored";

/// Each look finds new numbers, and each write of the status brings another look.
const BACKUP_PAUSE: SignedDuration = SignedDuration::from_mins(1);
const RESTORE_PAUSE: SignedDuration = SignedDuration::from_secs(10);

/// It stays so: later copies from a bucket are those of new replicas and of single topics.
pub fn is_restored(cluster: &Cluster) -> bool {
    earlier(cluster, RESTORED).is_some_and(|restored| restored.status == "True")
}

pub fn needs_report(cluster: &Cluster, image: &RedactedImage) -> bool {
    has_bucket(cluster, Some(image)) || image.policy.restore.is_some() && !is_restored(cluster)
}

/// No watch tells how a backup or a restore gets on.
pub fn recheck_after(status: &ClusterStatus) -> Option<Duration> {
    let mut conditions = [BACKED_UP, RESTORED].into_iter().filter_map(|it| find(&status.conditions, it));
    conditions.any(|it| it.status != "True" && it.reason != NOT_RESTORED).then_some(Duration::from_secs(5))
}

/// `None` for a cluster without a bucket.
pub fn backup(
    cluster: &Cluster,
    observed: &Observed,
    plan: &Plan,
    now: Timestamp,
) -> Option<(BackupSummary, Condition)> {
    if !has_bucket(cluster, observed.metadata().map(|metadata| &*metadata.image)) {
        return None;
    }
    let before = cluster.status.as_ref().and_then(|status| status.backup.clone()).unwrap_or_default();
    let Some(report) = &observed.backup else {
        let unknown = || Condition::unknown("NoAnswer", "no broker tells how the backup is doing");
        return Some((before, plan.bucket_obstacle.clone().unwrap_or_else(unknown)));
    };
    // A broker that has just started, or cannot reach the bucket, knows of no points. Another cluster's are none of ours.
    let is_known = report.newest_point_ms.is_some();
    let summary = match report.state {
        BackupState::Refused => BackupSummary { url: report.url.clone(), ..BackupSummary::default() },
        _ if !is_known && report.url == before.url => before.clone(),
        _ => BackupSummary {
            url: report.url.clone(),
            oldest_point: report.oldest_point_ms.and_then(show_time),
            newest_point: report.newest_point_ms.and_then(show_time),
            bytes: is_known.then_some(report.bytes as i64),
            updated: None,
        },
    };
    let pace = Pace { said: earlier(cluster, BACKED_UP), cluster, pause: BACKUP_PAUSE, now };
    Some(pace.steady((summary, backed_up(report, plan)), before, |it| &mut it.updated))
}

fn has_bucket(cluster: &Cluster, image: Option<&RedactedImage>) -> bool {
    let had_one = || cluster.status.as_ref().is_some_and(|status| status.backup.is_some());
    cluster.spec.object_storage.is_some() || image.map_or_else(had_one, |it| it.policy.bucket.is_some())
}

fn backed_up(report: &BackupReport, plan: &Plan) -> Condition {
    let why = problems(report);
    match report.state {
        BackupState::Off => plan.bucket_obstacle.clone().unwrap_or_else(|| {
            Condition::no("WaitingForRestart", "the backup begins once the brokers have restarted")
        }),
        BackupState::Restoring => Condition::no(WAITING_FOR_RESTORE, "the backup begins after the restore"),
        BackupState::Starting => {
            Condition::no("WaitingForFirstPoint", format!("the first backup point is on its way{why}"))
        }
        BackupState::Behind => Condition::no(
            "BackupBehind",
            format!("changes have waited {} for the bucket{why}", show_seconds(report.age_seconds)),
        ),
        BackupState::Refused => Condition::no(
            "BucketRefused",
            format!(
                "the bucket is another cluster's, so nothing is backed up; give this one a prefix of its own, or \
                 found it anew with spec.restore{why}"
            ),
        ),
        BackupState::Current if !report.bad_objects.is_empty() => Condition::no(
            "BadObjects",
            format!("the backup is not whole: {}", listed(&report.bad_objects).unwrap_or_default()),
        ),
        BackupState::Current => {
            let interval = show_seconds((report.interval_ms as f64 / 1000.0).max(1.0));
            let holes = listed(report.holes.iter().map(|hole| &hole.records));
            let holes =
                holes.map(|it| format!("; it lacks {it}, which a full disk lost first")).unwrap_or_default();
            Condition::yes("Current", format!("changes are backed up every {interval}{holes}"))
        }
    }
}

/// `None` for a cluster that has nothing to do with a restore. `failure` is what went wrong in applying the plan.
pub fn restore(
    cluster: &Cluster,
    observed: &Observed,
    plan: &Plan,
    failure: Option<&str>,
    now: Timestamp,
) -> Option<(RestoreProgress, Condition)> {
    let before = cluster.status.as_ref().and_then(|status| status.restore.clone()).unwrap_or_default();
    let (asked, said) = (cluster.spec.restore.as_ref(), earlier(cluster, RESTORED));
    let fresh = match founded_from(observed) {
        Some(Some(order)) => progress(cluster, observed, order, &before),
        Some(None) => {
            let message = "this cluster was founded empty, and spec.restore acts only at a founding; to restore, \
                           delete this Cluster and its volume claims and apply it again";
            asked.map(|_| (RestoreProgress::default(), Condition::no(NOT_RESTORED, message)))?
        }
        None if plan.quorum_bootstrap.cluster.is_none() => {
            asked.map(|_| (RestoreProgress::default(), unfounded(plan, failure)))?
        }
        None => match said.filter(|_| is_restored(cluster)) {
            Some(said) => (before.clone(), Condition::yes(RESTORED, &said.message)),
            None if said.is_none() && asked.is_none() => return None,
            None => (before.clone(), no_answer()),
        },
    };
    Some(Pace { said, cluster, pause: RESTORE_PAUSE, now }.steady(fresh, before, |it| &mut it.updated))
}

fn unfounded(plan: &Plan, failure: Option<&str>) -> Condition {
    let only_founds =
        plan.steps.is_empty() && matches!(plan.quorum_bootstrap.orders[..], [Order::Bootstrap(_)]);
    match (failure.filter(|_| only_founds), &plan.bucket_obstacle) {
        (Some(why), _) => Condition::no(
            RESTORE_FAILED,
            format!("nothing is founded, so spec.restore can be corrected; {why}"),
        ),
        (None, Some(obstacle)) => obstacle.clone(),
        (None, None) => Condition::no("WaitingForFounding", "the restore begins once all brokers answer"),
    }
}

fn progress(
    cluster: &Cluster,
    observed: &Observed,
    order: &RestoreOrder,
    before: &RestoreProgress,
) -> (RestoreProgress, Condition) {
    let (url, image) = (&order.url, observed.metadata().map(|metadata| &*metadata.image));
    let chosen = image.and_then(|image| image.restore());
    let mut progress = RestoreProgress {
        point: chosen.and_then(|it| show_time(it.as_of.0)).or(before.point.clone()),
        takes_over: chosen.map(|it| it.takes_over).or(before.takes_over),
        ..RestoreProgress::default()
    };
    let point = progress.point.as_ref().map(|point| format!(" as of {point}")).unwrap_or_default();
    let done = || {
        let advice = match &cluster.spec.restore {
            None => "",
            Some(asked) => {
                let time = asked.time.as_deref().and_then(|time| parse_time(time).ok());
                match is_same_url(&asked.url, url) && time == order.time.map(|time| time.0) {
                    true => "; spec.restore can be removed",
                    false => "; spec.restore now says otherwise, but acts only at a founding",
                }
            }
        };
        Condition::yes(RESTORED, format!("restored from {url}{point}{advice}"))
    };
    let why = observed.backup.as_ref().map(problems).unwrap_or_default();
    let condition = match (image, &observed.backup) {
        _ if is_restored(cluster) => done(),
        (Some(image), _) if chosen.is_none() || image.is_restoring() => {
            Condition::no(WAITING_FOR_RESTORE, format!("topics and users are being restored from {url}{why}"))
        }
        (Some(image), Some(report)) => {
            progress.waiting_partitions = Some(report.waiting_partitions as i64).filter(|count| *count > 0);
            progress.bytes_to_copy = Some(report.bytes_to_copy as i64).filter(|bytes| *bytes > 0);
            let copying = |what: String| {
                Condition::no(
                    WAITING_FOR_COPY,
                    format!("the cluster serves, and needs {url} until {what}{why}"),
                )
            };
            match report.waiting_partitions {
                0 => left_to_copy(image, report).map_or_else(done, copying),
                count => {
                    Condition::no(WAITING_FOR_RESTORE, format!("{count} partitions wait for {url}{why}"))
                }
            }
        }
        _ => return (before.clone(), no_answer()),
    };
    (progress, condition)
}

fn left_to_copy(image: &RedactedImage, report: &BackupReport) -> Option<String> {
    // A replica that is down, or has not begun, reports nothing to copy.
    let are_all_heard = image.staying_brokers().all(|broker| broker.is_live())
        && image.partitions().all(|(_, partition)| !partition.is_under_replicated());
    let is_copy = image.restore().is_some_and(|restore| !restore.takes_over);
    if report.bytes_to_copy > 0 {
        Some(format!("{} MiB more are on the volumes", report.bytes_to_copy.div_ceil(1 << 20)))
    } else if !are_all_heard {
        Some("every replica is in sync".into())
    } else {
        let topics = tiered_topics(image).filter(|_| is_copy && report.state != BackupState::Current)?;
        Some(format!("the bucket in spec.objectStorage has these tiered topics: {topics}"))
    }
}

fn no_answer() -> Condition {
    Condition::unknown("NoAnswer", "no broker tells how far the restore has come")
}

/// To end a message with.
fn problems(report: &BackupReport) -> String {
    let all = report.problems.iter().cloned().chain(report.bad_objects.iter().map(ToString::to_string));
    listed(all).map(|all| format!(": {all}")).unwrap_or_default()
}

/// With its milliseconds, so that as `spec.restore.time` it names this very point.
fn show_time(ms: i64) -> Option<String> {
    Some(Timestamp::from_millisecond(ms).ok()?.to_string())
}

fn earlier<'a>(cluster: &'a Cluster, type_: &str) -> Option<&'a meta::Condition> {
    find(&cluster.status.as_ref()?.conditions, type_)
}

struct Pace<'a> {
    cluster: &'a Cluster,
    said: Option<&'a meta::Condition>,
    pause: SignedDuration,
    now: Timestamp,
}

impl Pace<'_> {
    /// A new reason shows at once. New numbers and a new message wait until the last ones have stood for the pause.
    fn steady<T: PartialEq>(
        self,
        (mut fields, condition): (T, Condition),
        mut before: T,
        updated: fn(&mut T) -> &mut Option<Time>,
    ) -> (T, Condition) {
        let since = updated(&mut before).clone();
        let is_recent = since.as_ref().is_some_and(|since| self.now.duration_since(since.0) < self.pause);
        *updated(&mut fields) = since;
        let same = self.said.filter(|said| {
            said.reason == condition.reason && said.observed_generation == self.cluster.metadata.generation
        });
        match same.filter(|said| is_recent || (&fields, &condition.message) == (&before, &said.message)) {
            Some(said) => (before, Condition { message: said.message.clone(), ..condition }),
            None => {
                *updated(&mut fields) = Some(Time(self.now));
                (fields, condition)
            }
        }
    }
}

//! What is wrong with the backup or with a restore, as the overview's problems.

use tailrace_rpc::admin::{BackupHole, BackupReport, BackupState, BadObject, show_seconds};
use tailrace_types::Timestamp;

use super::problems::Severity::{Critical, Notice, Warning};
use super::problems::{About, Issues, counted, sentence};

/// Of the causes, and of the ranges that one object held. `GET /backup` has them all.
const MAX_NAMED: usize = 3;
/// A hole stays for days, and nothing can fill it.
const FRESH_HOLE_MS: i64 = 3_600_000;
const MEND: &str =
    "It goes on once the cause is gone: mostly the store, its keys, a bad object or a broker that is down.";

impl Issues {
    pub fn of_backup(&mut self, mut report: BackupReport, now: Timestamp, sees_topic: impl Fn(&str) -> bool) {
        self.of_progress(&report);
        for mut object in report.bad_objects {
            object.held.retain(|held| sees_topic(&held.topic));
            self.of_bad_object(object);
        }
        report.holes.retain(|hole| sees_topic(&hole.records.topic));
        self.of_holes(&report.holes, now);
    }

    fn of_progress(&mut self, report: &BackupReport) {
        let is_restoring = report.waiting_partitions > 0 || report.bytes_to_copy > 0;
        let bad = report.bad_objects.iter().filter(|_| is_restoring);
        let bad = bad.map(|object| BadObject { held: Vec::new(), ..object.clone() }.to_string());
        let causes = report.problems.iter().cloned().chain(bad).take(MAX_NAMED);
        let causes = Vec::from_iter(causes.map(|why| sentence(&why)));
        let cause = (!causes.is_empty()).then(|| causes.join(" "));
        let mut add =
            |kind, title: &str, why, remedy| self.add(kind, About::Cluster, title.into(), why, remedy);
        let waiting =
            format!("Reads and writes wait for {}.", counted(report.waiting_partitions, "partition"));
        match (&cause, report.waiting_partitions) {
            (Some(cause), 1..) => {
                add((Critical, "restore-stuck"), "A restore is stuck", format!("{cause} {waiting}"), MEND)
            }
            (Some(cause), 0) if is_restoring => {
                let why = format!("{cause} Some restored records are not on the disks yet.");
                add((Warning, "restore-stuck"), "A restore is stuck", why, MEND)
            }
            (None, 1..) => {
                let remedy = "If this does not pass, see which broker is down.";
                add((Notice, "restore-waiting"), "A restore is under way", waiting, remedy)
            }
            _ => {}
        }
        match (report.state, cause) {
            (BackupState::Refused, cause) => {
                let remedy = "If a restored cluster has taken it over, move the clients there. Otherwise give this one a prefix of its own.";
                add(
                    (Critical, "backup-refused"),
                    "The cluster has no backup",
                    cause.unwrap_or_default(),
                    remedy,
                )
            }
            (BackupState::Behind, cause) => {
                let remedy = match cause {
                    Some(_) => {
                        "Remove the cause, and it catches up. Until then records stay on the disks past their retention."
                    }
                    None => {
                        "If the records that wait get fewer, it is catching up. Otherwise raise `remote.log.manager.copy.max.bytes.per.second`, or see to the store."
                    }
                };
                let cause = cause.unwrap_or("The uploads have not kept up.".into());
                let why = format!("{cause} The bucket lacks {}.", counted(report.pending_records, "record"));
                let title = format!("The backup is {} behind", show_seconds(report.age_seconds));
                add((Warning, "backup-behind"), &title, why, remedy)
            }
            // Tiered records may be unreadable while no change waits.
            (BackupState::Starting | BackupState::Current, Some(cause)) if !is_restoring => {
                add((Warning, "backup-trouble"), "The backup reports a problem", cause, MEND)
            }
            _ => {}
        }
    }

    fn of_bad_object(&mut self, mut object: BadObject) {
        let more = object.held.len().saturating_sub(MAX_NAMED);
        object.held.truncate(MAX_NAMED);
        let why = if more > 0 { format!("{object}, and {more} more") } else { object.to_string() };
        self.add(
            (Critical, "backup-bad-object"),
            About::Cluster,
            format!("The backup has a {} object", if object.damage.is_some() { "damaged" } else { "missing" }),
            sentence(&why),
            "Put it back from the store's versions, and run `tailrace backup verify`. Only the brokers may delete under the prefix.",
        );
    }

    fn of_holes(&mut self, holes: &[BackupHole], now: Timestamp) {
        let Some(latest) = holes.iter().max_by_key(|hole| hole.time_ms) else { return };
        self.add(
            (if now.0.saturating_sub(latest.time_ms) < FRESH_HOLE_MS { Warning } else { Notice }, "backup-holes"),
            About::Cluster,
            format!("The backup has {}", counted(holes.len() as u64, "hole")),
            format!("A disk was nearly full, so retention took records that the bucket never got, last of all {}.", latest.records),
            "No restore has them. Grow the volumes, so that they outlast the bucket's next outage.",
        );
    }
}

#[cfg(test)]
mod tests {
    use tailrace_rpc::admin::HeldRecords;

    use super::super::problems::Issue;
    use super::*;

    fn held(topic: &str, partition: i32) -> HeldRecords {
        HeldRecords { topic: topic.into(), partition, first_offset: 5, last_offset: 9 }
    }

    fn shown(report: &BackupReport, now_ms: i64) -> Vec<String> {
        let mut issues = Issues::default();
        issues.of_backup(report.clone(), Timestamp(now_ms), |topic| topic != "secret");
        let line = |it: Issue| format!("{:?} {}: {}", it.severity, it.kind, it.why);
        issues.into_sorted().into_iter().map(line).collect()
    }

    #[test]
    fn a_restore_is_stuck_only_with_a_cause() {
        let mut report = BackupReport { bytes_to_copy: 1, ..BackupReport::default() };
        assert_eq!(shown(&report, 0), [""; 0]);
        report.problems.push("no keys".into());
        assert_eq!(
            shown(&report, 0),
            ["Warning restore-stuck: No keys. Some restored records are not on the disks yet."]
        );
        report.waiting_partitions = 2;
        assert_eq!(
            shown(&report, 0),
            ["Critical restore-stuck: No keys. Reads and writes wait for 2 partitions."]
        );
        report.problems.clear();
        assert_eq!(shown(&report, 0), ["Notice restore-waiting: Reads and writes wait for 2 partitions."]);
    }

    #[test]
    fn holes_and_bad_objects_name_a_few_offsets_of_the_topics_in_sight() {
        let ranges = [held("secret", 0)].into_iter().chain((0..5).map(|index| held("a", index))).collect();
        let report = BackupReport {
            bad_objects: vec![BadObject { key: "k".into(), damage: None, held: ranges }],
            holes: [("a", 0), ("secret", 1)]
                .map(|(it, time_ms)| BackupHole { records: held(it, 0), time_ms })
                .into(),
            ..BackupReport::default()
        };
        let [object, hole] = &shown(&report, 1)[..] else { panic!("{:?}", shown(&report, 1)) };
        assert!(
            object.contains("held offsets 5 to 9 of a-0") && object.ends_with("a-2, and 2 more."),
            "{object}"
        );
        assert!(hole.starts_with("Warning backup-holes") && hole.ends_with("5 to 9 of a-0."), "{hole}");
        assert!(shown(&report, FRESH_HOLE_MS)[1].starts_with("Notice backup-holes"));
    }
}

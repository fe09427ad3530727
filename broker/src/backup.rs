//! `tailrace backup`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde::Serialize;
use tailrace_client::Connection;
use tailrace_rpc::admin::{
    BackupReport, BackupState, BackupStatus, BadObject, VerifyBackup, show_seconds, show_time,
};
use tailrace_settings::remote::URL;

use crate::common::Family;
use crate::common::output::{counted, harmless, or_dash};
use crate::common::progress::{Progress, percent};

/// Of each list. JSON has them all.
const MAX_LINES: usize = 20;

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show how far back and how recent the backup is, and what holds it up (the default)
    Status,
    /// Read every object that a restore could need, and check it
    Verify,
}

#[derive(Default, Serialize)]
struct Verification {
    objects: u64,
    bytes: u64,
    bad_objects: Vec<BadObject>,
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    match command.unwrap_or(Command::Status) {
        Command::Status => {
            let report = broker.admin(BackupStatus {}).await?;
            remote.output.print_one(&report, || show(&report))
        }
        Command::Verify => {
            let all = verify(broker).await?;
            let summary = format!("checked {} of {} bytes\n", counted(all.objects, "object"), all.bytes);
            let lines = all.bad_objects.iter().map(|object| harmless(&object.to_string()) + "\n");
            remote.output.print_one(&all, || lines.chain([summary]).collect())?;
            ensure!(
                all.bad_objects.is_empty(),
                "the backup has {}. The brokers upload again what their disks still have, for the points from now on",
                counted(all.bad_objects.len() as u64, "bad object")
            );
            Ok(())
        }
    }
}

async fn verify(broker: &mut Connection) -> Result<Verification> {
    let (mut all, mut from, mut progress) = (Verification::default(), None, Progress::at_terminal());
    loop {
        let part = broker.admin(VerifyBackup { from }).await?;
        (all.objects, all.bytes, from) = (all.objects + part.objects, all.bytes + part.bytes, part.next);
        for object in part.bad_objects {
            if all.bad_objects.iter().all(|known| known.key != object.key) {
                all.bad_objects.push(object);
            }
        }
        let Some(at) = from else { return Ok(all) };
        let done = percent(at.point.saturating_sub(at.first_point), at.last_point + 1 - at.first_point);
        progress.show(|| format!("{done}% of the points; {} checked", counted(all.objects, "object")));
    }
}

fn show(report: &BackupReport) -> String {
    let mut lines = Vec::new();
    let mut add = |name: &str, values: Vec<String>| {
        let more = values.len().saturating_sub(MAX_LINES);
        let more = (more > 0).then(|| format!("and {more} more, which -o json lists"));
        for value in values.into_iter().take(MAX_LINES).chain(more) {
            lines.push(format!("{:<15}{}\n", format!("{name}:"), harmless(&value)));
        }
    };
    let hint =
        if report.state == BackupState::Off { format!("; set {URL} to turn it on") } else { String::new() };
    add("State", vec![format!("{}{hint}", report.state.name())]);
    if let Some(url) = &report.url {
        let (kept, every) = (report.retention_ms as f64 / 1000.0, report.interval_ms as f64 / 1000.0);
        add("Bucket", vec![url.clone()]);
        add(
            "Oldest point",
            vec![format!(
                "{} (kept for {})",
                or_dash(report.oldest_point_ms.map(show_time)),
                show_seconds(kept)
            )],
        );
        add(
            "Newest point",
            vec![format!(
                "{} (every {every}s, if anything has changed)",
                or_dash(report.newest_point_ms.map(show_time))
            )],
        );
        let waiting = format!(
            "{}; {} not in the bucket",
            show_seconds(report.age_seconds),
            counted(report.pending_records, "record")
        );
        add(
            "Age",
            vec![if report.age_seconds > 0.0 { waiting } else { "0s; every change is backed up".into() }],
        );
        add("Size", vec![format!("{} bytes", report.bytes)]);
    }
    let restored = report.restore.iter().map(|restore| {
        let how = if restore.takes_over { "by taking over" } else { "as a copy of" };
        format!("{how} {}, as of {}", restore.url, or_dash(restore.point_ms.map(show_time)))
    });
    add("Restored", restored.collect());
    let waiting = format!("{} not serving yet", counted(report.waiting_partitions, "partition"));
    let copying = format!("{} bytes to copy to the disks", report.bytes_to_copy);
    let restoring = [(report.waiting_partitions, waiting), (report.bytes_to_copy, copying)];
    add("Restoring", restoring.into_iter().filter(|(count, _)| *count > 0).map(|(_, words)| words).collect());
    add("Left out", report.left_out.clone());
    let deleted = report.deleted_topics.iter();
    add(
        "Deleted topic",
        deleted.map(|it| format!("{}, as of {}", it.name, show_time(it.last_point_ms))).collect(),
    );
    add(
        "Hole",
        report.holes.iter().map(|it| format!("{}, at {}", it.records, show_time(it.time_ms))).collect(),
    );
    add("Bad object", report.bad_objects.iter().map(ToString::to_string).collect());
    add("Problem", report.problems.clone());
    lines.concat()
}

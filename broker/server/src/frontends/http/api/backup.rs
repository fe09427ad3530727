//! The backup, and restoring a topic from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_rpc::admin::{BackupReport, BadObject, RestoreTopic, RestoredTopic, Verified, VerifyBackup};

use super::OfTopic;
use crate::frontends::http::input::{Body, Path, Query, Time};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Created};
use crate::frontends::http::paging::{opened, sealed};
use crate::frontends::http::problem::Problem;
use crate::frontends::http::routes::Routes;

pub fn add(routes: &mut Routes) {
    routes.add("GET /backup", get_backup, "How far back and how recent the backup is, and what holds it up");
    routes.add("POST /backup/verify", verify_backup, "Read a part of the backup, and check it");
    routes.add(
        "POST /topics/{topic}/restore",
        restore_topic,
        "Create a topic with the records that this one, which may be deleted, had at a backup point",
    );
}

#[derive(Deserialize, JsonSchema)]
struct Step {
    /// The `next` of the step before.
    cursor: Option<String>,
}

/// What one step has checked.
#[derive(Serialize, JsonSchema)]
struct VerifiedPart {
    objects: u64,
    bytes: u64,
    /// A later step may name one of them again.
    bad_objects: Vec<BadObject>,
    /// The share of the backup points that all steps have checked so far, from 0 to 1.
    progress: f64,
    /// The cursor of the next step. Null after the last.
    next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    /// The new topic's. A deleted topic can take its old one.
    name: String,
    /// With none, the last point that has the topic.
    time: Option<Time>,
    /// Only tell what it would restore.
    #[serde(default)]
    dry_run: bool,
}

async fn get_backup(call: Call) -> Answer<BackupReport> {
    call.json(call.ops().backup_status(call.principal()).await?).await
}

async fn verify_backup(call: Call, Query(Step { cursor }): Query<Step>) -> Answer<VerifiedPart> {
    let unknown = || Problem::refused("the cursor is not one that a verification has given");
    let from = cursor.map(|text| opened(&text).ok_or_else(unknown)).transpose()?;
    let Verified { next, objects, bytes, bad_objects } =
        call.ops().verify_backup(call.principal(), VerifyBackup { from }).await?;
    let progress = next.map_or(1.0, |at| {
        let since_first = |point: u64| point.saturating_sub(at.first_point) as f64;
        (since_first(at.point) / (since_first(at.last_point) + 1.0)).min(1.0)
    });
    call.json(VerifiedPart { objects, bytes, bad_objects, progress, next: next.as_ref().map(sealed) }).await
}

async fn restore_topic(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(Order { name, time, dry_run }, _turn): Body<Order>,
) -> Result<Created<RestoredTopic>, Problem> {
    let time_ms = time.map(|time| time.ms("time")).transpose()?;
    let asked = RestoreTopic { topic, new_name: name, time_ms, validate_only: dry_run };
    Ok(Created(call.outcome(call.ops().restore_topic(call.principal(), asked).await?), !dry_run))
}

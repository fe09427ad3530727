//! The questions behind `tailrace backup` and `tailrace topics restore`. Times are in milliseconds since 1970.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupStatus {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackupReport {
    pub state: BackupState,
    /// The cluster's own bucket.
    pub url: Option<String>,
    /// Of the oldest change that is in no backup point; 0 if there is none.
    pub age_seconds: f64,
    /// Committed records that the bucket lacks.
    pub pending_records: u64,
    /// The times of the oldest and the newest point that can be restored.
    pub oldest_point_ms: Option<i64>,
    pub newest_point_ms: Option<i64>,
    pub interval_ms: u64,
    pub retention_ms: u64,
    /// Of the records that the bucket holds for the present topics.
    pub bytes: u64,
    /// What holds the backup or a restore up, for people.
    pub problems: Vec<String>,
    /// Those that a broker needs, and has found missing or damaged.
    pub bad_objects: Vec<BadObject>,
    pub holes: Vec<BackupHole>,
    /// Those that can still be restored, the latest first.
    pub deleted_topics: Vec<DeletedTopicReport>,
    /// The topics whose records are not backed up.
    pub left_out: Vec<String>,
    /// Where the cluster came from, if it was restored.
    pub restore: Option<RestoreReport>,
    /// Restored partitions that do not serve yet.
    pub waiting_partitions: u64,
    /// What replicas have yet to copy to their disks. They serve it from the bucket meanwhile.
    pub bytes_to_copy: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BackupState {
    /// The brokers have no bucket.
    #[default]
    Off,
    /// The cluster is being restored, and serves no client yet.
    Restoring,
    /// The first point is on its way.
    Starting,
    Current,
    /// Changes have waited for more than three intervals, or no point can be made.
    Behind,
    /// The bucket is another cluster's, and this one leaves it alone.
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BadObject {
    /// Under the bucket's URL.
    pub key: String,
    /// `None` if it is missing.
    pub damage: Option<String>,
    /// Empty for an object without records.
    pub held: Vec<HeldRecords>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldRecords {
    /// Its id, if its name is no longer known.
    pub topic: String,
    pub partition: i32,
    pub first_offset: i64,
    pub last_offset: i64,
}

/// Records that retention took from a nearly full disk before any point had them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackupHole {
    pub records: HeldRecords,
    pub time_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletedTopicReport {
    pub name: String,
    /// The time of the last point that has it.
    pub last_point_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreReport {
    pub url: String,
    /// The time of its point, once that has been chosen.
    pub point_ms: Option<i64>,
    /// Otherwise the cluster is a copy, which only reads that bucket.
    pub takes_over: bool,
}

/// Checks a part of the bucket, for some seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VerifyBackup {
    /// `None` begins with the oldest point.
    pub from: Option<VerifyCursor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VerifyCursor {
    pub first_point: u64,
    pub last_point: u64,
    /// How far it has come.
    pub point: u64,
    pub objects: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    /// `None` once all has been checked.
    pub next: Option<VerifyCursor>,
    /// Of this part.
    pub objects: u64,
    pub bytes: u64,
    pub bad_objects: Vec<BadObject>,
}

/// Creates a topic with the records that another had at a backup point.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreTopic {
    pub topic: String,
    pub new_name: String,
    /// `None` for the last point that has the topic.
    pub time_ms: Option<i64>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RestoredTopic {
    pub name: String,
    pub point_ms: i64,
    pub partitions: i32,
    /// Offsets from each partition's start to its end, in all.
    pub records: u64,
    pub bytes: u64,
    /// Whether all of its partitions serve already.
    pub is_serving: bool,
}

impl BackupState {
    pub fn name(self) -> &'static str {
        match self {
            BackupState::Off => "off",
            BackupState::Restoring => "restoring",
            BackupState::Starting => "starting",
            BackupState::Current => "current",
            BackupState::Behind => "behind",
            BackupState::Refused => "refused",
        }
    }
}

impl std::fmt::Display for HeldRecords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "offsets {} to {} of {}-{}",
            self.first_offset, self.last_offset, self.topic, self.partition
        )
    }
}

impl std::fmt::Display for BadObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.damage {
            Some(why) => write!(f, "the object {} is damaged: {why}", self.key),
            None => write!(f, "the object {} is missing", self.key),
        }?;
        let mut before = "; it held ";
        self.held.iter().try_for_each(|held| write!(f, "{}{held}", std::mem::replace(&mut before, ", ")))
    }
}

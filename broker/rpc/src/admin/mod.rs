//! What the `tailrace` command and the operator ask of any one broker, and its answers.
//!
//! One broker answers for all, so a single forwarded port is enough.

mod backup;
mod damage;
mod dead_letters;
mod moves;
mod schemas;
mod set_aside;
mod subjects;
mod timers;
mod times;
mod transactions;

use std::collections::BTreeMap;
use std::time::Duration;

pub use backup::{
    BackupHole, BackupReport, BackupState, BackupStatus, BadObject, DeletedTopicReport, HeldRecords,
    RestoreReport, RestoreTopic, RestoredTopic, Verified, VerifyBackup, VerifyCursor,
};
pub use damage::{Damage, DamageReport, DamagedPlace, DropDamage, Dropped};
pub use dead_letters::{
    Action, DeadLetterReport, DeadLetters, Letter, LetterChoice, LetterContent, LetterCursor, LetterId,
    LetterPage, LetterRun, LetterStatus, Letters, MAX_LETTERS, QueueLetters, Settle, SettleLetters, Settled,
    SettledLetters, Written,
};
pub use moves::{
    MoveReport, MoveStep, MoveTopic, Moves, Rebalance, Removal, RemovalAction, RemovalState, RemoveBroker,
    SetReplicas,
};
use schemars::JsonSchema;
pub use schemas::{FoundSchema, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use set_aside::{Claim, Content, Discard, Entry, Listing, SetAside, TakeBack, TakenBack};
pub use subjects::{ConfigReport, ConfigsOf, DeleteGroup, OwnerOf};
use tailrace_metadata::owners::Owner;
pub use timers::{Decide, MAX_LISTED_TIMERS, PendingTimer, ScheduleReport, TimerCounts, TimerState, Timers};
pub use times::{parse_duration, parse_time, show_seconds, show_time};
pub use transactions::{AbortTransaction, OpenInLog, OpenTransaction, TransactionReports, Transactions};

/// Longer than a broker takes to give up.
pub const TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminRequest {
    Brokers(Brokers),
    Partitions(Partitions),
    Groups(Groups),
    Rewind(Rewind),
    Settle(Settle),
    Letters(Letters),
    SettleLetters(SettleLetters),
    SetAside(SetAside),
    TakeBack(TakeBack),
    Claim(Claim),
    Discard(Discard),
    Damage(Damage),
    DropDamage(DropDamage),
    Timers(Timers),
    Decide(Decide),
    Moves(Moves),
    SetReplicas(SetReplicas),
    MoveTopic(MoveTopic),
    Rebalance(Rebalance),
    RemoveBroker(RemoveBroker),
    ConfigsOf(ConfigsOf),
    OwnerOf(OwnerOf),
    DeleteGroup(DeleteGroup),
    Transactions(Transactions),
    AbortTransaction(AbortTransaction),
    Schema(Schema),
    BackupStatus(BackupStatus),
    VerifyBackup(VerifyBackup),
    RestoreTopic(RestoreTopic),
}

pub trait AdminCall {
    type Answer: Serialize + DeserializeOwned;

    fn into_request(self) -> AdminRequest;
}

macro_rules! calls {
    ($($request:ident -> $answer:ty,)*) => {$(
        impl AdminCall for $request {
            type Answer = $answer;

            fn into_request(self) -> AdminRequest {
                AdminRequest::$request(self)
            }
        }
    )*};
}

calls! {
    Brokers -> Vec<BrokerReport>,
    Partitions -> Vec<PartitionReport>,
    Groups -> GroupReports,
    Rewind -> Rewound,
    Settle -> Settled,
    Letters -> LetterPage,
    SettleLetters -> SettledLetters,
    SetAside -> Listing,
    TakeBack -> TakenBack,
    Claim -> (),
    Discard -> (),
    Damage -> DamageReport,
    DropDamage -> Dropped,
    Timers -> Vec<ScheduleReport>,
    Schema -> FoundSchema,
    Decide -> Vec<Result<(), String>>,
    Moves -> Vec<MoveReport>,
    SetReplicas -> Vec<MoveReport>,
    MoveTopic -> Vec<MoveReport>,
    Rebalance -> MoveStep,
    RemoveBroker -> Removal,
    ConfigsOf -> Vec<ConfigReport>,
    OwnerOf -> Option<Owner>,
    DeleteGroup -> (),
    Transactions -> TransactionReports,
    AbortTransaction -> (),
    BackupStatus -> BackupReport,
    VerifyBackup -> Verified,
    RestoreTopic -> RestoredTopic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brokers {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BrokerReport {
    pub id: i32,
    pub address: String,
    pub rack: Option<String>,
    /// `live`, `fenced` or `stopped`.
    pub state: String,
    /// `draining` or `released`, while it is being removed.
    pub leaving: Option<String>,
    pub controller: bool,
    pub voter: bool,
    pub leaders: usize,
    pub replicas: usize,
    pub out_of_sync: usize,
}

/// Of these topics, which must exist, or with none of all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partitions {
    pub topics: Vec<String>,
}

/// What only the leader knows is `None` without its answer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PartitionReport {
    pub topic: String,
    pub view_of: Option<String>,
    /// Of a schedule topic.
    pub target: Option<String>,
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
    pub out_of_sync: Vec<i32>,
    pub log_start: Option<i64>,
    pub high_watermark: Option<i64>,
    pub log_ends: BTreeMap<i32, i64>,
    /// On the leader's disk.
    pub bytes: Option<u64>,
    /// Of the older records that only the bucket has, since they are tiered or were just restored.
    pub remote_bytes: Option<u64>,
    pub slowed: Option<bool>,
}

impl PartitionReport {
    /// Leaves out a source or a target that the user may not know of.
    pub fn hide_others(&mut self, sees: impl Fn(&str) -> bool) {
        [&mut self.view_of, &mut self.target]
            .into_iter()
            .for_each(|name| _ = name.take_if(|name| !sees(name)));
    }
}

/// Those of these that exist, or with none all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Groups {
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupReports {
    pub groups: Vec<GroupReport>,
    /// False if a coordinator gave no answer, or had too much to tell.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupReport {
    pub group: String,
    pub state: String,
    /// `classic`, `consumer` or `share`.
    pub protocol: String,
    /// 0 if it has never had members.
    pub generation: i32,
    pub members: u32,
    pub idle_members: u32,
    /// In the last two minutes.
    pub recent_rebalances: u32,
    /// Its consumers assign partitions themselves, and have not committed since a rewind.
    #[serde(default)]
    pub awaits_restart: bool,
    /// By topic, and then by partition.
    pub positions: Vec<PositionReport>,
    /// By topic, where there are any.
    #[serde(default)]
    pub missed: Vec<MissedReport>,
    pub dead_letter_topic: Option<String>,
    /// Why no letter can be written there.
    pub dead_letter_fault: Option<String>,
}

/// The records of a topic that a group will never get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MissedReport {
    pub topic: String,
    pub expired: u64,
    pub skipped: u64,
    pub given_up: u64,
    pub unreadable: u64,
}

impl GroupReports {
    /// A warning, if deleting the topic would take waiting dead letters or their copies with it.
    pub fn letters_at_stake(&self, topic: &str) -> Option<String> {
        const NAMED_GROUPS: usize = 5;
        let counts = self.groups.iter().map(|it| (&it.group, it.letters_at_stake(topic)));
        let (groups, counts): (Vec<_>, Vec<u64>) = counts.filter(|(_, count)| *count > 0).unzip();
        let more = if groups.len() > NAMED_GROUPS { ", and more" } else { "" };
        let named: Vec<_> = groups.iter().take(NAMED_GROUPS).map(|name| format!("{name:?}")).collect();
        (!named.is_empty()).then(|| {
            let (letters, named) = (counts.into_iter().fold(0, u64::saturating_add), named.join(", "));
            format!("topic {topic} holds the records or the copies of {letters} waiting dead letters, of group {named}{more}")
        })
    }
}

impl GroupReport {
    pub fn missed_in(&self, topic: &str) -> u64 {
        let own = self.missed.iter().filter(|it| it.topic == topic);
        own.flat_map(|it| [it.expired, it.skipped, it.given_up, it.unreadable]).fold(0, u64::saturating_add)
    }

    /// The waiting dead letters that are about this topic, or lie in it.
    fn letters_at_stake(&self, topic: &str) -> u64 {
        let holds_them = self.dead_letter_topic.as_deref() == Some(topic);
        let queues =
            self.positions.iter().filter(|it| holds_them || it.topic == topic).filter_map(|it| it.queue);
        queues.map(|queue| queue.waiting_letters).fold(0, u64::saturating_add)
    }
}

/// A partition that the group has committed to, that a member holds, or that has had records since the group
/// began to read its topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PositionReport {
    pub topic: String,
    pub partition: i32,
    pub committed: Option<i64>,
    pub high_watermark: Option<i64>,
    pub lag: Option<i64>,
    pub lag_seconds: Option<f64>,
    /// How long records have waited while the committed offset stood still.
    pub stalled_seconds: f64,
    /// Where an open transaction begins, if the group has read up to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_transaction: Option<i64>,
    pub written_per_second: f64,
    pub read_per_second: f64,
    /// Only for a group that was named.
    pub member: Option<MemberReport>,
    /// Only in a share group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueReport {
    pub in_flight: u64,
    /// For their next delivery.
    pub waiting: u64,
    pub awaiting_dead_letter: u64,
    /// Since the queue began.
    pub retried: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    /// Dead letters that can still be resent.
    #[serde(default)]
    pub waiting_letters: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberReport {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rewind {
    pub group: String,
    /// A group takes each only once.
    pub id: Option<String>,
    pub to: Target,
    /// With none, all that the group has offsets in or subscribes to.
    pub topics: Vec<String>,
    pub partition: Option<i32>,
    pub dry_run: bool,
}

impl Rewind {
    pub fn named_topics(&self) -> impl Iterator<Item = &String> {
        let listed = if let Target::Offsets(listed) = &self.to { &listed[..] } else { &[] };
        self.topics.iter().chain(listed.iter().map(|(topic, ..)| topic))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Earliest,
    Latest,
    /// Milliseconds since 1970, by the records' timestamps.
    Time(i64),
    /// The same in every partition.
    Offset(i64),
    /// Topic, partition and offset. They alone are moved.
    Offsets(Vec<(String, i32, i64)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rewound {
    Done(Vec<OffsetReset>),
    /// The group has had a rewind with this id.
    Already,
    /// It has neither offsets nor subscriptions, and no topic was named.
    NothingToMove,
    /// It may work later, for this reason.
    NotNow(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OffsetReset {
    pub topic: String,
    pub partition: i32,
    pub from: Option<i64>,
    pub to: i64,
    /// The records that the group now never gets.
    #[serde(default)]
    pub skipped: u64,
    /// A queue's unfinished records before the target, which it still gets.
    #[serde(default)]
    pub kept: u64,
    /// The group's consumers assign partitions themselves, and so move only when they restart.
    #[serde(default)]
    pub needs_restart: bool,
}

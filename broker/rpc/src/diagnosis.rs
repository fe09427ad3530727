//! How far behind a group is, and the likely cause: [`Backlog`].

use std::fmt;

use serde::Serialize;

use crate::admin::{GroupReport, PositionReport};

/// Clients commit every five seconds, so a healthy group seems that far behind.
const HEALTHY_SECONDS: f64 = 10.0;
const STUCK_SECONDS: f64 = 15.0;
const RESTLESS_REBALANCES: u32 = 5;
/// A hot partition takes this many times the average of the others.
const HOT: f64 = 3.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Backlog {
    /// Like the age, `None` while a leader gives no answer, or while the group has neither a commit nor new records.
    pub lag: Option<i64>,
    pub lag_seconds: Option<f64>,
    pub written_per_second: f64,
    pub read_per_second: f64,
    /// `None` if it never will at these rates.
    pub catch_up_seconds: Option<f64>,
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    DeadLettersBlocked { why: String },
    OpenTransaction { topic: String, partition: i32, offset: i64 },
    AwaitsRestart,
    NoMembers,
    Rebalancing { in_two_minutes: u32 },
    NeverCommitted { partitions: usize },
    StuckPartition { topic: String, partition: i32 },
    Stalled { partitions: usize },
    HotPartition { topic: String, partition: i32 },
    MoreConsumersThanPartitions { idle: u32 },
    TooSlow,
}

impl Backlog {
    /// Over some or all of the group's positions.
    pub fn of(group: &GroupReport, positions: &[PositionReport]) -> Backlog {
        // A partition without a commit has a lag once records arrive, which only its leader knows.
        let counts =
            |it: &&PositionReport| it.committed.is_some() || it.lag.is_some() || it.high_watermark.is_none();
        let counted = || positions.iter().filter(counts);
        let is_known = counted().next().is_some() || positions.iter().all(|it| it.high_watermark == Some(0));
        let lag = counted().map(|it| it.lag).sum::<Option<i64>>().filter(|_| is_known);
        let written_per_second = positions.iter().fold(0.0, |sum, it| sum + it.written_per_second);
        let read_per_second = positions.iter().fold(0.0, |sum, it| sum + it.read_per_second);
        let gain = if is_read(group, positions) { read_per_second - written_per_second } else { 0.0 };
        let mut backlog = Backlog {
            lag,
            lag_seconds: counted()
                .try_fold(0.0, |oldest: f64, it| Some(oldest.max(it.lag_seconds?)))
                .filter(|_| is_known),
            written_per_second,
            read_per_second,
            catch_up_seconds: lag
                .and_then(|lag| if lag == 0 { Some(0.0) } else { (gain > 0.0).then(|| lag as f64 / gain) }),
            cause: None,
        };
        backlog.cause = backlog.diagnose(group, positions);
        backlog
    }

    fn diagnose(&self, group: &GroupReport, positions: &[PositionReport]) -> Option<Cause> {
        let is_behind = self.lag.is_some_and(|lag| lag > 0);
        let is_late = self.lag_seconds.is_some_and(|seconds| seconds > HEALTHY_SECONDS);
        let uncommitted =
            positions.iter().filter(|it| it.committed.is_none() && it.high_watermark > Some(0)).count();
        let stuck: Vec<_> = positions.iter().filter(|it| it.stalled_seconds >= STUCK_SECONDS).collect();
        let hottest = positions.iter().max_by(|a, b| a.written_per_second.total_cmp(&b.written_per_second));
        let hot = hottest.filter(|it| {
            let others =
                (self.written_per_second - it.written_per_second) / (positions.len() - 1).max(1) as f64;
            let has_most = it.lag.zip(self.lag).is_some_and(|(own, all)| own > all / 2);
            is_late && positions.len() > 1 && it.written_per_second > HOT * others && has_most
        });
        let awaits_letters = positions.iter().filter_map(|it| it.queue).any(|it| it.awaiting_dead_letter > 0);
        if let Some(why) = group.dead_letter_fault.clone().filter(|_| awaits_letters) {
            return Some(Cause::DeadLettersBlocked { why });
        }
        let held_back = stuck.iter().find_map(|it| {
            let (topic, partition) = (it.topic.clone(), it.partition);
            Some(Cause::OpenTransaction { topic, partition, offset: it.open_transaction? })
        });
        Some(match (&stuck[..], hot) {
            _ if group.recent_rebalances >= RESTLESS_REBALANCES && (is_behind || uncommitted > 0) => {
                Cause::Rebalancing { in_two_minutes: group.recent_rebalances }
            }
            _ if group.awaits_restart && is_behind => Cause::AwaitsRestart,
            _ if !is_read(group, positions) && is_behind => Cause::NoMembers,
            _ if held_back.is_some() => return held_back,
            ([one], _) => Cause::StuckPartition { topic: one.topic.clone(), partition: one.partition },
            ([_, ..], _) => Cause::Stalled { partitions: stuck.len() },
            (_, Some(hot)) => Cause::HotPartition { topic: hot.topic.clone(), partition: hot.partition },
            _ if group.idle_members > 0 && is_behind => {
                Cause::MoreConsumersThanPartitions { idle: group.idle_members }
            }
            _ if uncommitted > 0 => Cause::NeverCommitted { partitions: uncommitted },
            _ if is_late && self.catch_up_seconds.is_none() => Cause::TooSlow,
            _ => Cause::DeadLettersBlocked { why: group.dead_letter_fault.clone()? },
        })
    }
}

impl Cause {
    /// As in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Cause::DeadLettersBlocked { .. } => "dead-letters-blocked",
            Cause::OpenTransaction { .. } => "open-transaction",
            Cause::AwaitsRestart => "awaits-restart",
            Cause::NoMembers => "no-members",
            Cause::Rebalancing { .. } => "rebalancing",
            Cause::NeverCommitted { .. } => "never-committed",
            Cause::StuckPartition { .. } => "stuck-partition",
            Cause::Stalled { .. } => "stalled",
            Cause::HotPartition { .. } => "hot-partition",
            Cause::MoreConsumersThanPartitions { .. } => "more-consumers-than-partitions",
            Cause::TooSlow => "too-slow",
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Cause::DeadLettersBlocked { .. } => {
                "Create the dead-letter topic, or correct the group's configs."
            }
            Cause::OpenTransaction { .. } => {
                "Find its producer with `tailrace transactions`. It is aborted after its transaction.timeout.ms."
            }
            Cause::AwaitsRestart => {
                "Restart the consumers. They assign partitions themselves, and so have not moved."
            }
            Cause::NoMembers => "Start the consumers, or delete the group if it is no longer used.",
            Cause::Rebalancing { .. } => {
                "Look for consumers that crash, or that take longer than max.poll.interval.ms for a batch."
            }
            Cause::NeverCommitted { .. } => {
                "See that the consumers commit. Until then the lag counts only new records."
            }
            Cause::StuckPartition { .. } => {
                "Read its consumer's log, and look at the record at its offset. Skip that record if you must."
            }
            Cause::Stalled { .. } => "Look at what the consumers depend on.",
            Cause::HotPartition { .. } => {
                "More consumers will not help. Spread the key, or slow the producers."
            }
            Cause::MoreConsumersThanPartitions { .. } => {
                "Add partitions, which moves keys, or stop the idle consumers."
            }
            Cause::TooSlow => "Add consumers.",
        }
    }
}

/// Consumers that assign partitions to themselves are no members, and show only by their commits.
fn is_read(group: &GroupReport, positions: &[PositionReport]) -> bool {
    let advances = |it: &PositionReport| it.read_per_second > 0.0 && it.stalled_seconds < HEALTHY_SECONDS;
    group.members > 0 || (group.generation == 0 && positions.iter().any(advances))
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cause::DeadLettersBlocked { why } => write!(f, "dead letters cannot be written: {why}"),
            Cause::OpenTransaction { topic, partition, offset } => {
                write!(f, "open transaction: it holds back {topic}-{partition} from offset {offset}")
            }
            Cause::AwaitsRestart => write!(f, "rewound: restart its consumers"),
            Cause::NoMembers => write!(f, "no members: start a consumer"),
            Cause::Rebalancing { in_two_minutes } => {
                write!(f, "constant rebalancing: {in_two_minutes} times in two minutes")
            }
            Cause::NeverCommitted { partitions } => {
                write!(f, "no commit yet in {partitions} of its partitions")
            }
            Cause::StuckPartition { topic, partition } => {
                write!(f, "stuck partition: {topic}-{partition} does not advance")
            }
            Cause::Stalled { partitions } => write!(f, "stalled: {partitions} partitions do not advance"),
            Cause::HotPartition { topic, partition } => {
                write!(f, "hot partition: {topic}-{partition} takes far more than the others")
            }
            Cause::MoreConsumersThanPartitions { idle } => {
                write!(f, "more consumers than partitions: {idle} idle")
            }
            Cause::TooSlow => write!(f, "the consumers read no faster than the producers write"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three members read three partitions, a minute behind and gaining.
    fn backlog(change: impl FnOnce(&mut GroupReport)) -> Backlog {
        let position = |partition| PositionReport {
            topic: "t".into(),
            partition,
            committed: Some(0),
            high_watermark: Some(600),
            lag: Some(600),
            lag_seconds: Some(60.0),
            written_per_second: 10.0,
            read_per_second: 30.0,
            ..PositionReport::default()
        };
        let mut group = GroupReport {
            members: 3,
            generation: 1,
            positions: (0..3).map(position).collect(),
            ..GroupReport::default()
        };
        change(&mut group);
        Backlog::of(&group, &group.positions)
    }

    #[test]
    fn a_group_that_gains_has_a_time_to_catch_up_and_no_cause() {
        let found = backlog(|_| {});
        assert_eq!((found.lag, found.catch_up_seconds, found.cause), (Some(1800), Some(30.0), None));
    }

    #[test]
    fn a_silent_leader_makes_the_sums_unknown_rather_than_small() {
        let found = backlog(|it| (it.positions[1].lag, it.positions[1].lag_seconds) = (None, None));
        assert_eq!((found.lag, found.lag_seconds, found.catch_up_seconds), (None, None, None));
    }

    #[test]
    fn a_group_without_a_commit_is_not_caught_up() {
        let found =
            backlog(|it| it.positions.iter_mut().for_each(|it| (it.committed, it.lag) = (None, None)));
        assert_eq!((found.lag, found.lag_seconds, found.catch_up_seconds), (None, None, None));
    }

    #[test]
    fn what_arrives_in_a_partition_without_a_commit_counts() {
        assert_eq!(backlog(|it| it.positions[0].committed = None).lag, Some(1800));
        assert_eq!(backlog(|it| it.positions[0] = PositionReport::default()).lag, None);
    }

    #[test]
    fn consumers_that_never_join_count_while_their_commits_advance() {
        let found = backlog(|it| (it.members, it.generation) = (0, 0));
        assert_eq!((found.catch_up_seconds, found.cause), (Some(30.0), None));
    }

    #[test]
    fn each_cause_is_named() {
        let named = |change: fn(&mut GroupReport)| backlog(change).cause.unwrap().to_string();
        assert!(named(|it| it.members = 0).starts_with("no members"));
        assert!(
            named(|it| (it.members, it.recent_rebalances) = (0, 9)).starts_with("constant rebalancing: 9")
        );
        assert!(named(|it| it.positions[2].stalled_seconds = 60.0).starts_with("stuck partition: t-2"));
        assert!(
            named(|it| it.positions.iter_mut().for_each(|it| it.stalled_seconds = 60.0))
                .starts_with("stalled: 3")
        );
        assert!(
            named(|it| (it.positions[1].written_per_second, it.positions[1].lag) = (90.0, Some(5400)))
                .starts_with("hot partition: t-1")
        );
        assert!(
            named(|it| (it.positions[2].stalled_seconds, it.positions[2].open_transaction) = (60.0, Some(7)))
                .ends_with("holds back t-2 from offset 7")
        );
        assert!(named(|it| it.dead_letter_fault = Some("why".into())).ends_with("cannot be written: why"));
        assert!(named(|it| it.idle_members = 2).ends_with("2 idle"));
        assert!(named(|it| it.positions[0].committed = None).starts_with("no commit yet in 1"));
        assert!(
            named(|it| it.positions.iter_mut().for_each(|it| it.read_per_second = 9.0)).contains("no faster")
        );
    }
}

//! Finding where two logs part, by leader epoch and never by high watermark (KIP-101, KIP-279).

use tailrace_types::{LeaderEpoch, LogPosition, Offset};

/// The greatest epoch with records that is not above the one asked for, and where it ends.
pub type EpochEnd = (Option<LeaderEpoch>, Offset);

/// A leader's answer to a follower that states where its log ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The follower's log is a prefix of the leader's.
    Agreed,
    /// The follower must cut its log at [`cut`] and ask again.
    Diverged(LeaderEpoch, Offset),
    /// The logs have nothing in common that the leader still holds.
    Restart,
}

/// `first` is the lowest offset that the leader can still send.
pub fn judge(
    follower: LogPosition,
    first: Offset,
    end_of_epoch: impl Fn(LeaderEpoch) -> EpochEnd,
) -> Verdict {
    if follower.end < first {
        return Verdict::Restart;
    }
    let Some(last_epoch) = follower.last_epoch else {
        return if follower.end == Offset(0) { Verdict::Agreed } else { Verdict::Restart };
    };
    match end_of_epoch(last_epoch) {
        (Some(epoch), end) if epoch == last_epoch && follower.end <= end => Verdict::Agreed,
        (Some(epoch), end) => Verdict::Diverged(epoch, end),
        (None, _) => Verdict::Restart,
    }
}

/// Where a follower cuts its log after [`Verdict::Diverged`].
pub fn cut(
    epoch: LeaderEpoch,
    leaders_end: Offset,
    end_of_epoch: impl Fn(LeaderEpoch) -> EpochEnd,
) -> Offset {
    leaders_end.min(end_of_epoch(epoch).1)
}

/// Whether a follower whose log ends at `end` may hold records whose tombstone or marker the leader
/// has compacted away. A log has dropped those up to its tombstone horizon. One that is being
/// refilled has its horizon past its end, and can go on only from a log with the same horizon.
pub fn misses_deletes(end: Offset, own_horizon: Offset, leaders_horizon: Offset) -> bool {
    own_horizon != leaders_horizon && end < own_horizon.max(leaders_horizon)
}

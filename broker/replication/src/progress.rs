//! What a leader knows of one follower: [`Progress`].

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tailrace_types::{BrokerEpoch, BrokerId, Offset};

/// Appends this close together count as one, which is how exactly lag is known.
const RESOLUTION: Duration = Duration::from_millis(200);
/// Past this many, an append is counted with the one before it, and so seems older than it is.
const MAX_UNACKED: usize = 512;

pub(crate) struct Progress {
    pub id: BrokerId,
    pub link: Link,
    /// What the follower holds, as far as it has said so under this leader epoch.
    pub acked: Option<Offset>,
    /// Since when it has been in the ISR under this leader.
    pub in_sync_since: Option<Instant>,
    /// Whether it has acknowledged anything since the last review.
    pub heard: bool,
    pub lacks_room: bool,
    /// The log end after each append that an in-sync follower has yet to acknowledge, and when.
    unacked: VecDeque<(Offset, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    Absent,
    /// This run of the broker follows, and its log agrees with the leader's.
    Following(BrokerEpoch),
    /// It is reachable, but has said that it cannot take records.
    Declined,
}

impl Progress {
    pub fn new(id: BrokerId) -> Progress {
        Progress {
            id,
            link: Link::Absent,
            acked: None,
            in_sync_since: None,
            heard: false,
            lacks_room: false,
            unacked: VecDeque::new(),
        }
    }

    pub fn set_in_sync(&mut self, in_sync: bool, log_end: Offset, now: Instant) {
        if in_sync != self.in_sync_since.is_some() {
            self.in_sync_since = in_sync.then_some(now);
            self.unacked = VecDeque::new();
            if self.acked < Some(log_end) {
                self.expect(log_end, now);
            }
        }
    }

    /// The follower should come to acknowledge `end`.
    pub fn expect(&mut self, end: Offset, now: Instant) {
        if self.in_sync_since.is_none() {
            return;
        }
        let full = self.unacked.len() == MAX_UNACKED;
        match self.unacked.back_mut() {
            Some((last, since)) if full || now.duration_since(*since) < RESOLUTION => *last = end,
            _ => self.unacked.push_back((end, now)),
        }
    }

    pub fn acknowledge(&mut self, end: Offset) {
        self.acked = self.acked.max(Some(end));
        self.heard = true;
        while self.unacked.pop_front_if(|(expected, _)| *expected <= end).is_some() {}
    }

    /// How long its oldest unacknowledged append has waited.
    pub fn lag(&self, now: Instant) -> Duration {
        self.unacked.front().map_or(Duration::ZERO, |(_, since)| now.duration_since(*since))
    }
}

//! One-time secrets by which a plain stream proves the identity that gRPC's TLS has checked.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::System;
use tailrace_types::{BrokerEpoch, BrokerId};
use tokio::time::Instant;

use crate::replica::Lane;

const VALID_FOR: Duration = Duration::from_secs(10);

/// Holds one ticket for each registered follower and lane.
#[derive(Default)]
pub struct Tickets(Mutex<BTreeMap<(BrokerId, Lane), Ticket>>);

#[derive(Clone, Copy)]
pub struct Ticket {
    pub follower: BrokerId,
    pub run: BrokerEpoch,
    pub lane: Lane,
    pub follower_secret: u128,
    pub leader_secret: u128,
    issued: Instant,
}

impl Tickets {
    pub fn issue(&self, system: &dyn System, follower: BrokerId, run: BrokerEpoch, lane: Lane) -> Ticket {
        let (follower_secret, leader_secret) = (system.random(), system.random());
        let ticket = Ticket { follower, run, lane, follower_secret, leader_secret, issued: Instant::now() };
        self.0.lock().insert((follower, lane), ticket);
        ticket
    }

    pub fn redeem(&self, secret: u128) -> Option<Ticket> {
        let mut tickets = self.0.lock();
        let (_, ticket) = tickets.extract_if(.., |_, ticket| ticket.follower_secret == secret).next()?;
        (ticket.issued.elapsed() < VALID_FOR).then_some(ticket)
    }
}

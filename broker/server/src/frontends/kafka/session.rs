//! What one client's connection keeps between its requests: [`Session`].

use std::net::SocketAddr;
use std::sync::Arc;

use super::alarm::Alarm;
use super::groups::outsider::Outsider;
use super::records::fetch::session::Slot;
use super::records::produce::turned_away::TurnedAway;
use crate::access::Login;
use crate::broker::Broker;
use crate::queues;

pub struct Session {
    pub broker: Arc<Broker>,
    pub peer: SocketAddr,
    pub login: Login,
    pub(super) turned_away: TurnedAway,
    pub(super) fetches: Slot,
    pub(super) shares: queues::Connection,
    pub(super) outsider: Outsider,
    pub(super) alarm: Alarm,
}

impl Session {
    pub fn new(broker: Arc<Broker>, peer: SocketAddr, login: Login) -> Arc<Session> {
        Arc::new(Session {
            broker,
            peer,
            login,
            turned_away: Default::default(),
            fetches: Default::default(),
            shares: Default::default(),
            outsider: Default::default(),
            alarm: Default::default(),
        })
    }
}

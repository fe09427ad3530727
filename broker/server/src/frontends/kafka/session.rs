//! What one client's connection keeps between its requests: [`Session`].

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use tailrace_partition::Environment;

use super::fetch_session::SessionSlot;
use crate::ops::{Connection, Ops};
use crate::services::auth::Login;

pub struct Session {
    pub ops: Arc<Ops>,
    /// For translating: this broker's id, topics' ids, leaders' addresses and the like.
    pub env: Arc<Environment>,
    pub peer: SocketAddr,
    pub login: Login,
    /// The APIs and their versions.
    pub served: &'static [(ApiKey, RangeInclusive<i16>)],
    pub connection: Connection,
    pub fetches: SessionSlot,
}

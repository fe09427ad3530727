//! Kafka's APIs: a folder for each subject, and in it a file for each API.
//!
//! [`start`] takes a request through the `table`, which ApiVersions also shows. Its API gets a [`Call`] on
//! the connection's [`Session`], asks the `checks`, and gives back a [`Pending`] reply. Those that change
//! the metadata go through `admin`.

mod acls;
mod cluster;
mod configs;
mod groups;
mod logins;
mod quotas;
mod records;
mod shares;
mod topics;
mod transactions;

mod admin;
mod alarm;
mod call;
mod checks;
mod first_error;
mod pending;
mod session;
mod table;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use call::Call;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
pub use pending::{Pending, Sent};
use pending::{Reply, reply};
pub use records::fetch::session::Allowance as FetchAllowance;
pub use session::Session;
use tailrace_metadata::Image;
use tailrace_types::PartitionId;
use tailrace_wire::{ADMIN_KEY, Header, WireError};
use tokio::time::Instant;

use crate::metrics::Refusal;

/// Also tells the request's API key.
pub fn start(session: &Arc<Session>, mut frame: Bytes) -> Result<(i16, Pending), WireError> {
    if session.login.awaits_bare_token() {
        let pending = logins::sasl_authenticate::start_bare(session.clone(), frame);
        return Ok((ApiKey::SaslAuthenticate as i16, pending));
    }
    let Header { api_key, version, correlation_id, client_id } = tailrace_wire::read_header(&mut frame)?;
    let is_prelude = api_key == ApiKey::ApiVersions as i16 || is_login(api_key);
    if !(if is_prelude { session.login.tolerate() } else { session.login.admit() }) {
        session.broker.node.metrics.guards.refused(Refusal::NoLogin);
        return Err(WireError::NoLogin);
    }
    let call = Call { session: session.clone(), version, correlation_id, client_id };
    let pending = match ApiKey::try_from(api_key) {
        Ok(key) => table::route(key, call, frame),
        Err(()) if api_key == ADMIN_KEY => cluster::consult::start(call, frame),
        Err(()) => Err(WireError::UnknownApi(api_key)),
    };
    Ok((api_key, pending?))
}

pub fn is_login(api_key: i16) -> bool {
    [ApiKey::SaslHandshake as i16, ApiKey::SaslAuthenticate as i16].contains(&api_key)
}

/// Finds a partition that a request names.
fn partition_named(image: &Image, topic: &str, index: i32) -> Result<PartitionId, ResponseError> {
    let topic = image.topic_named(topic).filter(|topic| image.backing(topic).partition(index).is_some());
    Ok(PartitionId { topic: topic.ok_or(ResponseError::UnknownTopicOrPartition)?.id, index })
}

/// The moment that a request's own timeout names.
fn deadline_after(timeout_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(timeout_ms.max(0) as u64)
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

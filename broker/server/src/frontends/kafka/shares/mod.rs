//! Share groups (KIP-932): their members, their records and their offsets.

pub mod alter_share_group_offsets;
pub mod delete_share_group_offsets;
pub mod describe_share_group_offsets;
pub mod share_acknowledge;
pub mod share_fetch;
pub mod share_group_describe;
pub mod share_group_heartbeat;
mod visit;

use kafka_protocol::ResponseError;
use tailrace_coordinator::{ShareGroup, Topics};
use tailrace_metadata::acls::Operation::Describe;
use tailrace_types::TopicId;

use super::Call;
use super::checks::Checked;
use crate::broker::Broker;
use crate::coordinator::{self, Context};
use crate::queues;
use crate::refused::Refused;

/// An earlier release could not load a shard that holds a share group.
fn check_format(broker: &Broker) -> Result<(), Refused> {
    broker.require_format(queues::FORMAT, "a share group")
}

/// Looks at a share group, as its coordinator.
async fn read_group<T>(
    call: &Call,
    id: &str,
    look: impl FnOnce(&ShareGroup, &Context) -> T,
) -> Result<T, Refused> {
    call.on_group(Describe, id)?;
    if id.is_empty() {
        return Err(ResponseError::InvalidGroupId.into());
    }
    let broker = call.broker();
    let seen =
        broker.coordinator.groups.read(broker, id, coordinator::deadline(broker), |groups, context| {
            groups.share_group(id).map(|group| look(group, context))
        });
    seen.await?.map_err(|error| coordinator::refused(broker, id, &error))
}

/// A topic that is unknown or denied gets the id that no topic has.
fn ids_of<'a>(
    names: impl Iterator<Item = &'a str>,
    checks: &[Checked],
    topics: &impl Topics,
) -> Vec<TopicId> {
    let found = names.zip(checks).map(|(name, checked)| topics.find(name).filter(|_| checked.is_ok()));
    found.map(|found| found.unwrap_or_default().0).collect()
}

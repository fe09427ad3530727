//! `tailrace quotas`: how fast users and clients may produce and consume, on each broker.

use anyhow::{Result, ensure};
use clap::builder::{NonEmptyStringValueParser, TypedValueParser};
use clap::{ArgGroup, Args, Subcommand};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use serde::Serialize;
use tailrace_client::{Connection, check_explained};
use tailrace_metadata::acls::user_named;
use tailrace_metadata::owners::Owned;
use tailrace_metadata::quotas::Flow;

use crate::common::output::{Row, or_dash};
use crate::common::{Family, managed};

// Kafka's names.
const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";
const DEFAULT: &str = "<default>";

pub type Flags = Family<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show every quota, in bytes a second (the default)
    List,
    /// Limit a user, a client id, or the two together
    #[command(group = ArgGroup::new("rate").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        entity: Entity,
        /// Bytes a second on each broker, such as 1048576, 500k or 50Mi
        #[arg(long, group = "rate", value_name = "RATE", value_parser = rate)]
        produce: Option<u64>,
        /// Likewise
        #[arg(long, group = "rate", value_name = "RATE", value_parser = rate)]
        consume: Option<u64>,
    },
    /// Lift both limits, or one of them
    Remove {
        #[command(flatten)]
        entity: Entity,
        /// Only that on producing
        #[arg(long)]
        produce: bool,
        /// Only that on consuming
        #[arg(long)]
        consume: bool,
    },
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Entity {
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new().map(|name| user_named(&name).to_owned()))]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
}

#[derive(Serialize)]
struct Quota {
    user: Option<String>,
    client_id: Option<String>,
    producer_byte_rate: Option<u64>,
    consumer_byte_rate: Option<u64>,
}

pub async fn run(Flags { remote, command }: Flags) -> Result<()> {
    let broker = &mut remote.bootstrap.connect().await?;
    let (entity, changes) = match command.unwrap_or(Command::List) {
        Command::List => return remote.output.print(&list(broker).await?),
        Command::Set { entity, produce, consume } => (entity, [produce.map(Some), consume.map(Some)]),
        Command::Remove { entity, produce, consume } => {
            let exists = list(broker).await?.iter().any(|quota| entity.has(quota));
            ensure!(exists, "there is no such quota; `tailrace quotas` lists those that there are");
            (entity, [produce || !consume, consume || !produce].map(|is_meant| is_meant.then_some(None)))
        }
    };
    let changes = [(Flow::Produce, PRODUCE), (Flow::Fetch, CONSUME)].into_iter().zip(changes);
    let changes = Vec::from_iter(changes.filter_map(|((flow, key), change)| Some((flow, key, change?))));
    if let (Some(user), [_, None]) = (&entity.user, entity.names()) {
        let manages = |flows: &[Flow]| changes.iter().any(|(flow, ..)| flows.contains(flow));
        managed::warn_if(broker, Owned::User, user, |owner| manages(&owner.quotas)).await?;
    }
    let ops = changes.into_iter().map(|(_, key, rate): (_, _, Option<u64>)| {
        OpData::default()
            .with_key(key.into())
            .with_value(rate.unwrap_or(0) as f64)
            .with_remove(rate.is_none())
    });
    let entry = EntryData::default().with_entity(entity.on_the_wire()).with_ops(ops.collect());
    for result in
        broker.call(0..=1, &AlterClientQuotasRequest::default().with_entries(vec![entry])).await?.entries
    {
        check_explained(result.error_code, result.error_message)?;
    }
    remote.output.print(&Vec::from_iter(list(broker).await?.into_iter().filter(|quota| entity.has(quota))))
}

async fn list(broker: &mut Connection) -> Result<Vec<Quota>> {
    let reply = broker.call(0..=1, &DescribeClientQuotasRequest::default()).await?;
    check_explained(reply.error_code, reply.error_message)?;
    let quotas = reply.entries.into_iter().flatten().map(|entry| {
        let [user, client_id] = [USER, CLIENT_ID].map(|kind| {
            let part = entry.entity.iter().find(|part| *part.entity_type == *kind)?;
            Some(part.entity_name.as_deref().unwrap_or(DEFAULT).to_owned())
        });
        let [producer_byte_rate, consumer_byte_rate] = [PRODUCE, CONSUME]
            .map(|key| entry.values.iter().find(|it| *it.key == *key).map(|it| it.value as u64));
        Quota { user, client_id, producer_byte_rate, consumer_byte_rate }
    });
    Ok(quotas.collect())
}

impl Entity {
    /// Its user and its client id, as the list shows them.
    fn names(&self) -> [Option<&str>; 2] {
        [(&self.user, self.default_user), (&self.client_id, self.default_client_id)]
            .map(|(name, is_default)| name.as_deref().or(is_default.then_some(DEFAULT)))
    }

    fn has(&self, quota: &Quota) -> bool {
        self.names() == [quota.user.as_deref(), quota.client_id.as_deref()]
    }

    fn on_the_wire(&self) -> Vec<EntityData> {
        let parts = [USER, CLIENT_ID].into_iter().zip(self.names()).filter_map(|(kind, name)| {
            let name = Some(name?).filter(|name| *name != DEFAULT).map(|name| name.to_owned().into());
            Some(EntityData::default().with_entity_type(kind.into()).with_entity_name(name))
        });
        parts.collect()
    }
}

/// With the suffixes of Kubernetes' quantities, as a User's quotas have them.
fn rate(text: &str) -> Result<u64, &'static str> {
    let (digits, suffix) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let units = [
        ("", 1),
        ("k", 1000),
        ("M", 1_000_000),
        ("G", 1_000_000_000),
        ("Ki", 1 << 10),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
    ];
    let unit = units.into_iter().find(|(name, _)| *name == suffix).map(|(_, bytes)| bytes);
    let bytes = digits.parse::<u64>().ok().zip(unit).and_then(|(count, unit)| count.checked_mul(unit));
    bytes
        .filter(|bytes| *bytes > 0)
        .ok_or("expected a whole number above 0, perhaps with k, M, G, Ki, Mi or Gi")
}

impl Row for Quota {
    const COLUMNS: &[&str] = &["USER", "CLIENT-ID", "PRODUCE", "CONSUME"];

    fn cells(&self) -> Vec<String> {
        let [user, client_id] = [&self.user, &self.client_id].map(|name| or_dash(name.as_ref()));
        vec![user, client_id, or_dash(self.producer_byte_rate), or_dash(self.consumer_byte_rate)]
    }
}

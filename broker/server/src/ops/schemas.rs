//! Handing a topic's readers the schemas of its records.

use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Read;
use tailrace_rpc::admin::{FoundSchema, Schema};

use super::Ops;
use super::changes::topic_named;
use crate::services::auth::Principal;

impl Ops {
    pub async fn find_schema(&self, principal: &Principal, asked: Schema) -> Result<FoundSchema, String> {
        self.authorizer(principal).need(Read, Kind::Topic, [&asked.topic])?;
        topic_named(&self.broker.metadata().image, &asked.topic).map_err(|refused| refused.message)?;
        let schemas = &self.broker.env.schemas;
        Ok(match schemas.fetch(asked.id).await {
            Ok(Some(schema)) => FoundSchema::Source(schema.source().clone()),
            Ok(None) if schemas.is_enabled() => FoundSchema::Unknown,
            Ok(None) => FoundSchema::NoRegistry,
            Err(why) => FoundSchema::NotNow(why),
        })
    }
}

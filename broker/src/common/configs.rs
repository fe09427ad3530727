//! Reading the configs of a topic, a group or a broker: [`Resource`].

use anyhow::{Context, Result};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use tailrace_client::{Connection, check_explained};

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
}

impl Resource<'_> {
    /// Kafka's code for its kind, and its name.
    fn on_the_wire(self) -> (i8, String) {
        match self {
            Resource::Topic(name) => (2, name.into()),
        }
    }

    pub async fn describe(self, broker: &mut Connection) -> Result<Vec<DescribeConfigsResourceResult>> {
        let (kind, name) = self.on_the_wire();
        let asked =
            DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![asked.with_configuration_keys(None)])
            .with_include_synonyms(true);
        let result =
            broker.call(1..=4, &request).await?.results.pop().context("the broker's answer is empty")?;
        check_explained(result.error_code, result.error_message)?;
        Ok(result.configs)
    }
}

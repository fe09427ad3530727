//! Creating, changing and deleting topics: [`NewTopic`].

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::calls::first;
use crate::client::partitions;
use crate::{Client, Partition, check, text, topic_name};

const TIMEOUT_MS: i32 = 25_000;
const TOPIC_RESOURCE: i8 = 2;

#[derive(Clone, Debug)]
pub struct NewTopic(pub CreatableTopic);

impl NewTopic {
    /// With the cluster's default number of replicas.
    pub fn new(name: &str, partitions: i32) -> NewTopic {
        let topic = CreatableTopic::default().with_name(topic_name(name));
        NewTopic(topic.with_num_partitions(partitions).with_replication_factor(-1))
    }

    /// One partition on these brokers, of which the first is its preferred leader.
    pub fn on(name: &str, brokers: &[i32]) -> NewTopic {
        let ids = brokers.iter().map(|&id| id.into()).collect();
        let assignment = CreatableReplicaAssignment::default().with_broker_ids(ids);
        NewTopic(NewTopic::new(name, -1).0.with_assignments(vec![assignment]))
    }

    pub fn view(name: &str, source: &str, filter: &str) -> NewTopic {
        NewTopic::new(name, -1).config("tailrace.view.source", source).config("tailrace.view.filter", filter)
    }

    pub fn replicas(self, count: i16) -> NewTopic {
        NewTopic(self.0.with_replication_factor(count))
    }

    pub fn config(mut self, name: &str, value: &str) -> NewTopic {
        self.0
            .configs
            .push(CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        self
    }
}

impl Client {
    /// Creates a topic, and waits until every broker knows that all its replicas are in sync.
    pub fn create(&self, topic: NewTopic) -> Result<Vec<Partition>> {
        let name = topic.0.name.to_string();
        let request = CreateTopicsRequest::default().with_topics(vec![topic.0]).with_timeout_ms(TIMEOUT_MS);
        let reply = self.connect()?.call(7, &request)?;
        let result = first(&reply.topics)?;
        explained(result.error_code, &result.error_message)?;
        self.wait_for(&name, "leaders and full in-sync sets", Partition::is_whole)
    }

    pub fn grow(&self, topic: &str, count: i32) -> Result<()> {
        let grown = CreatePartitionsTopic::default().with_name(topic_name(topic)).with_count(count);
        let request = CreatePartitionsRequest::default().with_topics(vec![grown.with_assignments(None)]);
        let reply = self.connect()?.call(3, &request.with_timeout_ms(TIMEOUT_MS))?;
        let result = first(&reply.results)?;
        explained(result.error_code, &result.error_message)?;
        self.wait_for_metadata("the new partitions", &[topic], |metadata| {
            ensure!(partitions(metadata)?.len() == count as usize, "they are not listed");
            Ok(())
        })
    }

    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) -> Result<()> {
        let request = delete_records_request(topic, partition, before);
        self.on_leader(topic, partition, |mut leader| {
            check(leader.call(2, &request)?.topics[0].partitions[0].error_code)
        })
    }

    pub fn delete(&self, topic: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![topic_name(topic)]);
        let reply = self.connect()?.call(5, &request.with_timeout_ms(TIMEOUT_MS))?;
        let result = first(&reply.responses)?;
        explained(result.error_code, &result.error_message)?;
        self.wait_for_metadata("the topic to go", &[topic], |metadata| {
            let code = first(&metadata.topics)?.error_code;
            ensure!(code == ResponseError::UnknownTopicOrPartition.code(), "its error code is {code}");
            Ok(())
        })
    }

    /// Sets a topic config, or with `None` returns it to its default.
    pub fn set_config(&self, topic: &str, name: &str, value: Option<&str>) -> Result<()> {
        self.alter(TOPIC_RESOURCE, topic, name, value)
    }

    /// The same for a resource of any kind, by Kafka's number for it.
    pub fn alter(&self, kind: i8, resource: &str, name: &str, value: Option<&str>) -> Result<()> {
        let reply = self.connect()?.call(1, &alter_request(kind, resource, [(name, value)]))?;
        let result = first(&reply.responses)?;
        explained(result.error_code, &result.error_message)
    }

    pub fn config(&self, topic: &str, name: &str) -> Result<String> {
        self.config_of(TOPIC_RESOURCE, topic, name)
    }

    pub fn config_of(&self, kind: i8, resource: &str, name: &str) -> Result<String> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(resource))
            .with_configuration_keys(None);
        let reply =
            self.connect()?.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource]))?;
        let result = first(&reply.results)?;
        explained(result.error_code, &result.error_message)?;
        let config = result.configs.iter().find(|config| config.name.as_str() == name);
        Ok(config.and_then(|config| config.value.as_ref()).context("it is not described")?.to_string())
    }
}

pub fn alter_request<'a>(
    kind: i8,
    resource: &str,
    changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> IncrementalAlterConfigsRequest {
    let change = |(name, value): (&str, Option<&str>)| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(value.is_none().into())
            .with_value(value.map(text))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(resource))
        .with_configs(changes.into_iter().map(change).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn explained(code: i16, message: &Option<StrBytes>) -> Result<()> {
    check(code).with_context(|| message.clone().unwrap_or_default().to_string())
}

pub fn delete_records_request(
    topic: &str,
    partition: i32,
    before: i64,
) -> kafka_protocol::messages::DeleteRecordsRequest {
    use kafka_protocol::messages::delete_records_request::*;
    let partition = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(before);
    let topic = DeleteRecordsTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(20_000)
}

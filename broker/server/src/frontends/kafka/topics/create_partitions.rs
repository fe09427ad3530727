//! CreatePartitions (key 37), which grows topics.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use tailrace_metadata::acls::Operation::Alter;
use tailrace_metadata::{Command, Image};
use tailrace_types::BrokerId;

use crate::api::Call;
use crate::api::admin::{self, topic_named};
use crate::refused::{Refused, code_and_message};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(call: Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let deadline = admin::deadline(request.timeout_ms);
    let answers = admin::decide(
        &call,
        &request.topics,
        |topic| &topic.name,
        |image, topic| plan(&call, image, topic),
        request.validate_only,
        deadline,
    );
    let results = answers.await.into_iter().map(|(topic, answer)| {
        let mut result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        (result.error_code, result.error_message) = code_and_message(&answer);
        result
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn plan(call: &Call, image: &Image, asked: &CreatePartitionsTopic) -> Result<Command, Refused> {
    call.on_topic(Alter, &asked.name)?;
    let brokers = |assignment: &CreatePartitionsAssignment| {
        assignment.broker_ids.iter().map(|id| BrokerId(id.0)).collect()
    };
    Ok(Command::AddPartitions {
        topic: topic_named(image, &asked.name)?.id,
        total: asked.count,
        assignments: asked.assignments.as_ref().map(|assignments| assignments.iter().map(brokers).collect()),
    })
}

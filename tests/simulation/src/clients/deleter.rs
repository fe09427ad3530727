//! An administrator who makes topics, writes to them and deletes them, whoever is away.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteTopicsRequest;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use tailrace_rig::{Acks, Batch, NewTopic, check, produce_request};
use tailrace_types::TopicId;
use tokio::time::Instant;

use super::{Stage, admin};
use crate::machine::wall_clock_ms;
use crate::run::FAULTS_FOR;

pub async fn run(stage: Arc<Stage>) {
    let end = Instant::now() + FAULTS_FOR;
    for name in (0..).map(|number| format!("scratch-{number}")) {
        if Instant::now() >= end || stage.is_stopping() {
            return;
        }
        admin::create(&stage, [NewTopic::new(&name, 1).replicas(3)]).await;
        let write = async || {
            let client = stage.any_client();
            let topic = client.connect().await?.topic_metadata(&name, false).await?;
            let request =
                produce_request(&name, 0, Acks::Leader, &Batch::timed([(wall_clock_ms(), "brief")]));
            client.connect_to(topic.leader_address(0)?).await?.call(12, &request).await?;
            Ok(topic.id)
        };
        let id = stage.insist(write).await;
        stage.pause(4000).await;
        delete(&stage, id).await;
    }
}

pub async fn delete(stage: &Stage, id: TopicId) {
    stage.orders.lock().deleted.insert(id);
    let topic = DeleteTopicState::default().with_name(None).with_topic_id(tailrace_wire::uuid(id));
    let request = DeleteTopicsRequest::default().with_timeout_ms(2000).with_topics(vec![topic]);
    let delete = async || {
        let reply = stage.any_broker().await?.call(6, &request).await?;
        match reply.responses[0].error_code {
            code if code == ResponseError::UnknownTopicId.code() => Ok(()),
            code => check(code),
        }
    };
    stage.insist(delete).await;
}

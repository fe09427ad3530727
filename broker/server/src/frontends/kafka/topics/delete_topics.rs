//! DeleteTopics (key 20). Version 5 adds error messages, and 6 may name topics by id.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidRequest, TopicDeletionDisabled, UnknownTopicId};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use parking_lot::Mutex;
use tailrace_metadata::acls::Operation::Delete;
use tailrace_metadata::{Command, Image, Topic};
use tailrace_wire::{topic_id, uuid};

use crate::api::admin::{self, topic_named};
use crate::api::{Call, text};
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 1..=6;

pub async fn handle(call: Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name =
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<_> = by_name.chain(request.topics).collect();
    // The reply gives both the name and the id of a topic that is gone by then.
    let found = Mutex::new(BTreeMap::new());
    let answers = admin::decide(
        &call,
        &topics,
        |asked| (&asked.name, asked.topic_id),
        |image, asked| {
            let topic = find(&call, image, asked)?;
            let checked = call.on_topic_or_cluster(Delete, &topic.name);
            if checked.is_ok() || (asked.name.is_none() && call.sees_topic(&topic.name)) {
                found.lock().insert((&asked.name, asked.topic_id), (topic.name.clone(), topic.id));
            }
            checked?;
            Ok(Command::DeleteTopic(topic.id))
        },
        false,
        admin::deadline(request.timeout_ms),
    );
    let results = answers.await.into_iter().map(|(asked, answer)| {
        let mut result =
            DeletableTopicResult::default().with_name(asked.name.clone()).with_topic_id(asked.topic_id);
        if let Some((name, id)) = found.lock().get(&(&asked.name, asked.topic_id)) {
            (result.name, result.topic_id) = (Some(text(name).into()), uuid(*id));
        }
        (result.error_code, result.error_message) = code_and_message(&answer);
        result
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn find<'a>(call: &Call, image: &'a Image, asked: &DeleteTopicState) -> Result<&'a Topic, Refused> {
    if !call.broker().node.settings().delete_topic_enable {
        let error = if call.version < 3 { InvalidRequest } else { TopicDeletionDisabled };
        return refuse(error, "topics cannot be deleted, because delete.topic.enable is false");
    }
    let id = topic_id(asked.topic_id);
    match (&asked.name, asked.topic_id.is_nil()) {
        (Some(name), true) => {
            // Only one who may know of a topic learns that it does not exist.
            if !call.sees_topic(name) {
                call.on_topic_or_cluster(Delete, name)?;
            }
            Ok(topic_named(image, name)?)
        }
        (None, false) => match image.topic(id) {
            Some(topic) => Ok(topic),
            None => refuse(UnknownTopicId, format!("no topic has the id {id}")),
        },
        _ => refuse(InvalidRequest, "give either a topic's name or its id"),
    }
}

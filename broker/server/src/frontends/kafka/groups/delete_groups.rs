//! DeleteGroups (key 42), for groups without members. Version 3 adds words to a refusal.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use tailrace_metadata::acls::Operation::Delete;

use crate::api::Call;
use crate::coordinator::{self, Answer, refused};
use crate::refused::{Refused, code_and_message};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(call: Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let (broker, deadline) = (call.broker(), coordinator::deadline(call.broker()));
    let (mut answers, mut response) = (Vec::new(), DeleteGroupsResponse::default());
    for id in request.groups_names.into_iter().collect::<BTreeSet<_>>() {
        let shard = async {
            call.on_group(Delete, &id)?;
            broker.coordinator.groups.loaded(broker, &id, deadline).await
        };
        let answer = shard.await.map_or_else(Answer::refused, |shard| {
            shard.append(broker, |groups, _, effects| {
                groups.delete_group(&id, effects).map_err(|error| refused(broker, &id, &error))
            })
        });
        answers.push((id, answer));
    }
    for (id, answer) in answers {
        let outcome = answer.committed(deadline).await.map_err(Refused::from).flatten();
        let mut result = DeletableGroupResult::default().with_group_id(id);
        (result.error_code, result.error_message) = code_and_message(&outcome);
        response.results.push(result);
    }
    response
}

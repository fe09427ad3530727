//! AlterConfigs (key 33), which replaces all of a resource's own configs.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use tailrace_metadata::acls::Operation::AlterConfigs;
use tailrace_metadata::{Command, Image};

use super::Resource;
use super::shown::Echoes;
use crate::api::{Call, admin, configs};
use crate::refused::{Refused, code_and_message};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(call: Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let answers = admin::decide(
        &call,
        &request.resources,
        |resource| (resource.resource_type, &resource.resource_name),
        |image, resource| plan(&call, image, resource),
        request.validate_only,
        admin::deadline(admin::DEFAULT_TIMEOUT_MS),
    );
    let results = answers.await.into_iter().map(|(resource, answer)| {
        let mut result = AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        (result.error_code, result.error_message) = code_and_message(&answer);
        result
    });
    AlterConfigsResponse::default().with_responses(results.collect())
}

fn plan(call: &Call, image: &Image, resource: &AlterConfigsResource) -> Result<Command, Refused> {
    configs::check(call, AlterConfigs, resource.resource_type, &resource.resource_name)?;
    let found = Resource::find(image, resource.resource_type, &resource.resource_name)?;
    let echoes = Echoes::of(call, image, &found);
    let asked = resource.configs.iter().filter(|config| !echoes.has(&config.name, config.value.as_deref()));
    let changes = asked.map(|config| {
        Ok((
            config.name.to_string(),
            Some(configs::required(&config.name, config.value.as_ref(), InvalidRequest)?),
        ))
    });
    found.alter(call, image, configs::distinct(changes)?, true)
}

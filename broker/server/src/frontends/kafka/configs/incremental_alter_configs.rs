//! IncrementalAlterConfigs (key 44), which changes some of a resource's configs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use tailrace_metadata::acls::Operation::AlterConfigs;
use tailrace_metadata::{Command, Image};
use tailrace_settings::any_definition;

use super::Resource;
use super::shown::Echoes;
use crate::api::{Call, admin, configs};
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(call: Call, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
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
    IncrementalAlterConfigsResponse::default().with_responses(results.collect())
}

fn plan(call: &Call, image: &Image, resource: &AlterConfigsResource) -> Result<Command, Refused> {
    configs::check(call, AlterConfigs, resource.resource_type, &resource.resource_name)?;
    let found = Resource::find(image, resource.resource_type, &resource.resource_name)?;
    let echoes = Echoes::of(call, image, &found);
    let changes = resource
        .configs
        .iter()
        .filter(|config| config.config_operation != SET || !echoes.has(&config.name, config.value.as_deref()))
        .map(|config| Ok((config.name.to_string(), new_value(found.own(image), config)?)));
    let changes = configs::distinct(changes)?;
    found.alter(call, image, changes, false)
}

fn new_value(own: &BTreeMap<String, String>, config: &AlterableConfig) -> Result<Option<String>, Refused> {
    let given = || configs::required(&config.name, config.value.as_ref(), InvalidRequest);
    match config.config_operation {
        SET => given().map(Some),
        DELETE => Ok(None),
        operation @ (APPEND | SUBTRACT) => {
            let definition = any_definition(&config.name).map_err(configs::invalid)?;
            if !definition.is_list() {
                return refuse(
                    InvalidConfig,
                    format!("{} is not a list, so it can only be set", definition.name),
                );
            }
            let current = own.get(definition.name).map(String::as_str).or(definition.default);
            Ok(Some(edit_list(current.unwrap_or_default(), &given()?, operation == APPEND)))
        }
        other => refuse(InvalidRequest, format!("config operation {other} is unknown")),
    }
}

fn edit_list(current: &str, given: &str, append: bool) -> String {
    fn items(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
    let (added, mut left_out) = if append { (given, BTreeSet::new()) } else { ("", items(given).collect()) };
    items(current).chain(items(added)).filter(|item| left_out.insert(item)).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::edit_list;

    #[test]
    fn lists_keep_their_order_and_hold_each_item_once() {
        assert_eq!(edit_list("1:2,0:1", "0:1, 3:3,3:3", true), "1:2,0:1,3:3");
        assert_eq!(edit_list("", "delete", true), "delete");
        assert_eq!(edit_list("1:2,0:1", "1:2,9:9", false), "0:1");
        assert_eq!(edit_list("delete", "delete", false), "");
    }
}

//! DescribeConfigs (key 32), for topics, brokers and groups. Version 3 adds types and documentation.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use tailrace_settings::{Described, Kind, Source};

use super::{BROKER, resource, source_code};
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::distinct;
use crate::frontends::kafka::errors::code_and_message;
use crate::ops::{Configs, check_count};

pub const VERSIONS: RangeInclusive<i16> = 1..=4;

pub async fn handle(ctx: RequestContext, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut results = Vec::new();
    for asked in distinct(&request.resources, |it| (it.resource_type, &it.resource_name)) {
        let named = resource(asked.resource_type, &asked.resource_name);
        let described = check_count(request.resources.len())
            .and_then(|()| ctx.ops().describe_configs(ctx.principal(), named));
        let mut result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        (result.error_code, result.error_message) = code_and_message(&described);
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let is_wanted = |name: &str| keys.is_empty() || keys.iter().any(|key| key == name);
        let Configs { known, foreign } = described.unwrap_or_default();
        let known = known.into_iter().filter(|it| is_wanted(it.definition.name));
        result.configs.extend(known.map(|config| entry(&request, config, asked.resource_type == BROKER)));
        result.configs.extend(foreign.into_iter().filter(|(name, _)| is_wanted(name)).map(foreign_entry));
        results.push(result);
        // Tools describe every topic at once, and this thread serves producers too.
        tokio::task::coop::consume_budget().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn foreign_entry((name, (value, source)): (String, (String, Source))) -> DescribeConfigsResourceResult {
    DescribeConfigsResourceResult::default()
        .with_name(name.into())
        .with_value(Some(value.into()))
        .with_config_source(source_code(source))
        .with_config_type(type_code(Kind::Text))
        .with_documentation(None)
}

fn entry(
    request: &DescribeConfigsRequest,
    config: Described,
    is_brokers: bool,
) -> DescribeConfigsResourceResult {
    let synonyms = config.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value(Some(synonym.value.into()))
            .with_source(source_code(synonym.source))
    });
    DescribeConfigsResourceResult::default()
        .with_name(config.definition.name.into())
        .with_value(config.value.map(Into::into))
        .with_read_only(is_brokers && !config.definition.is_dynamic())
        .with_config_source(source_code(config.source))
        .with_synonyms(synonyms.collect())
        .with_config_type(type_code(config.definition.kind))
        .with_documentation(request.include_documentation.then(|| config.definition.doc.into()))
}

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Boolean => 1,
        Kind::AddressCounts | Kind::OneOf(_) | Kind::Pauses | Kind::Start | Kind::Text => 2,
        Kind::Int(..) => 3,
        Kind::Short(..) => 4,
        Kind::Long(..) => 5,
        Kind::Ratio => 6,
        Kind::ListOf(_) | Kind::Replicas | Kind::UtcOffsets => 7,
    }
}

//! DescribeConfigs (key 32), for topics, brokers and groups. Version 3 adds types and documentation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use tailrace_metadata::acls::Operation::DescribeConfigs;
use tailrace_metadata::{Image, Scope, check_topic_name};
use tailrace_settings::{Described, Kind, Source, is_foreign};

use super::{BROKER, Resource, TOPIC, shown, source_code};
use crate::api::admin::{MAX_ITEMS, too_many};
use crate::api::{Call, configs, text};
use crate::refused::{Refused, code_and_message, refuse};
use crate::replica::View;

pub const VERSIONS: RangeInclusive<i16> = 1..=4;

pub async fn handle(call: Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let view = call.broker().view();
    let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
    for resource in &request.resources {
        // A few bytes of request buy kilobytes of reply, so a repeat is answered once.
        if !seen.insert((resource.resource_type, &resource.resource_name)) {
            continue;
        }
        let described =
            if request.resources.len() > MAX_ITEMS { too_many() } else { describe(&call, &view, resource) };
        let mut result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        (result.error_code, result.error_message) = code_and_message(&described);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let is_wanted = |name: &str| keys.is_empty() || keys.iter().any(|key| key == name);
        let is_brokers = resource.resource_type == BROKER;
        let wanted = described.unwrap_or_default().into_iter().filter(|it| is_wanted(it.definition.name));
        result.configs = wanted.map(|config| entry(&request, config, is_brokers)).collect();
        if is_brokers && result.error_code == 0 {
            result
                .configs
                .extend(foreign(&call, &view.image, resource).into_iter().filter(|it| is_wanted(&it.name)));
        }
        results.push(result);
        // Tools describe every topic at once, and this thread serves producers too.
        tokio::task::coop::consume_budget().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn describe(call: &Call, view: &View, resource: &DescribeConfigsResource) -> Result<Vec<Described>, Refused> {
    let (me, View { image, settings, .. }) = (call.broker().id, view);
    configs::check(call, DescribeConfigs, resource.resource_type, &resource.resource_name)?;
    if resource.resource_type == TOPIC {
        check_topic_name(&resource.resource_name)?;
    }
    let found = Resource::find(image, resource.resource_type, &resource.resource_name)?;
    match &found {
        Resource::Topic(topic) => {
            Ok(shown::of_topic(settings, &topic.configs, image.backing(topic).replication_factor()))
        }
        Resource::Other(Scope::Group(_)) => Ok(shown::of_group(settings, found.own(image))),
        Resource::Other(Scope::AllBrokers) => {
            let mut configs = settings.with_dynamic(Default::default(), found.own(image).clone()).describe();
            configs.retain(|config| config.source == Source::DynamicDefault);
            Ok(configs)
        }
        Resource::Other(Scope::Broker(id)) if *id == me => Ok(shown::of_broker(call, settings, image, me)),
        Resource::Other(Scope::Broker(_)) => {
            refuse(InvalidRequest, format!("this is broker {me}; ask each broker for its own settings"))
        }
    }
}

/// Kafka's settings that have no effect here still show once they are set, so that a tool finds what it set.
fn foreign(
    call: &Call,
    image: &Image,
    resource: &DescribeConfigsResource,
) -> Vec<DescribeConfigsResourceResult> {
    let mut scopes = vec![(Scope::AllBrokers, Source::DynamicDefault)];
    if !resource.resource_name.is_empty() {
        scopes.push((Scope::Broker(call.broker().id), Source::DynamicBroker));
    }
    let set = scopes.iter().flat_map(|(scope, source)| {
        image.configs(scope).iter().map(move |(name, value)| (name, (value, *source)))
    });
    let strongest: BTreeMap<_, _> = set.filter(|(name, _)| is_foreign(name)).collect();
    let entries = strongest.into_iter().map(|(name, (value, source))| {
        DescribeConfigsResourceResult::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
            .with_config_source(source_code(source))
            .with_config_type(type_code(Kind::Text))
            .with_documentation(None)
    });
    entries.collect()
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
        Kind::ListOf(_) | Kind::Replicas => 7,
    }
}

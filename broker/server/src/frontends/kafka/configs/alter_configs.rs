//! AlterConfigs (key 33), which replaces all of a resource's own configs, and IncrementalAlterConfigs (key 44), which
//! changes some.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};

use super::resource;
use crate::frontends::kafka::change_options;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::ops::{AlterConfigs, ConfigEdit, EditKind};

/// The two have the same fields, in types of their own.
macro_rules! handler {
    ($request:ty, $response:ty, $results:ident, replace: $replace:literal, $kind:expr) => {
        pub async fn handle(ctx: RequestContext, request: $request) -> $response {
            let asked = request.resources.iter().map(|it| {
                let edits = it.configs.iter().map(|config| ConfigEdit {
                    name: &config.name,
                    kind: $kind(config),
                    value: config.value.as_deref(),
                });
                let resource = resource(it.resource_type, &it.resource_name);
                AlterConfigs { resource, edits: edits.collect(), replace: $replace }
            });
            let (asked, options) = (Vec::from_iter(asked), change_options(request.validate_only, 0));
            let answers = ctx.ops().alter_configs(ctx.principal(), &asked, options).await;
            let results = answers.into_iter().map(|(place, answer)| {
                let mut result = $results::AlterConfigsResourceResponse::default()
                    .with_resource_type(request.resources[place].resource_type)
                    .with_resource_name(request.resources[place].resource_name.clone());
                (result.error_code, result.error_message) = code_and_message(&answer);
                result
            });
            <$response>::default().with_responses(results.collect())
        }
    };
}

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

handler!(AlterConfigsRequest, AlterConfigsResponse, alter_configs_response, replace: true, |_| EditKind::Set);

pub mod incremental {
    use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;

    use super::*;

    pub const VERSIONS: RangeInclusive<i16> = 0..=1;

    handler!(
        IncrementalAlterConfigsRequest,
        IncrementalAlterConfigsResponse,
        incremental_alter_configs_response,
        replace: false,
        kind_of
    );

    fn kind_of(config: &AlterableConfig) -> EditKind {
        match config.config_operation {
            0 => EditKind::Set,
            1 => EditKind::Delete,
            2 => EditKind::Append,
            3 => EditKind::Subtract,
            other => EditKind::Unknown(other),
        }
    }
}

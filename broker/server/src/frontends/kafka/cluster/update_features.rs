//! UpdateFeatures (key 57). It finalizes our format. Kafka's features have one level each.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use tailrace_metadata::encoding::FORMAT_FEATURE;
use tailrace_partition::{ApiError, refuse};

use super::features::LEVELS;
use crate::frontends::kafka::change_options;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(ctx: RequestContext, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let mut response = UpdateFeaturesResponse::default();
    let options = change_options(request.validate_only, request.timeout_ms);
    let finalized = ctx.ops().finalize_format(ctx.principal(), format_in(&request), options).await;
    (response.error_code, response.error_message) = code_and_message(&finalized);
    if response.error_code == 0 && ctx.version < 2 {
        let done = |update: FeatureUpdateKey| {
            UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
        };
        response.results = request.feature_updates.into_iter().map(done).collect();
    }
    response
}

fn format_in(request: &UpdateFeaturesRequest) -> Result<Option<u16>, ApiError> {
    let (own, kafkas): (Vec<_>, Vec<_>) =
        request.feature_updates.iter().partition(|it| *it.feature == *FORMAT_FEATURE);
    kafkas.into_iter().try_for_each(check)?;
    Ok(own.last().map(|update| update.max_version_level.max(0) as u16))
}

fn check(update: &FeatureUpdateKey) -> Result<(), ApiError> {
    match LEVELS.into_iter().find(|(name, _)| *update.feature == **name) {
        Some((_, level)) if level == update.max_version_level => Ok(()),
        Some((name, level)) => {
            refuse(ResponseError::InvalidUpdateVersion, format!("{name} is always {level} in Tailrace"))
        }
        None => refuse(ResponseError::InvalidUpdateVersion, "Tailrace has no such feature"),
    }
}

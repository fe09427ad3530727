//! UpdateFeatures (key 57). It finalizes our format. Kafka's features have one level each.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use tailrace_metadata::Command;
use tailrace_metadata::acls::Operation::Alter;
use tailrace_metadata::encoding::FORMAT_FEATURE;

use super::features::LEVELS;
use crate::api::Call;
use crate::api::admin::deadline;
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(call: Call, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let mut response = UpdateFeaturesResponse::default();
    (response.error_code, response.error_message) = code_and_message(&update(&call, &request).await);
    if response.error_code == 0 && call.version < 2 {
        let done = |update: FeatureUpdateKey| {
            UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
        };
        response.results = request.feature_updates.into_iter().map(done).collect();
    }
    response
}

async fn update(call: &Call, request: &UpdateFeaturesRequest) -> Result<(), Refused> {
    call.on_cluster(Alter)?;
    let (own, kafkas): (Vec<_>, Vec<_>) =
        request.feature_updates.iter().partition(|it| *it.feature == *FORMAT_FEATURE);
    kafkas.into_iter().try_for_each(check)?;
    let Some(update) = own.last() else { return Ok(()) };
    let (format, image) = (update.max_version_level.max(0) as u16, call.broker().node.image());
    // A controller of format 1 does not know the command, and so would never answer.
    if image.available_format() == 1 && format > 1 {
        return refuse(ResponseError::InvalidUpdateVersion, "a broker reads only format 1; upgrade it first");
    }
    let mut command = Command::Finalize(format);
    if request.validate_only {
        command = Command::Validate(command.into());
    }
    match call.broker().submit_one(command, deadline(request.timeout_ms)).await {
        Err(Refused { error: ResponseError::InvalidRequest, message }) => {
            refuse(ResponseError::InvalidUpdateVersion, message)
        }
        other => other.map(drop),
    }
}

fn check(update: &FeatureUpdateKey) -> Result<(), Refused> {
    match LEVELS.into_iter().find(|(name, _)| *update.feature == **name) {
        Some((_, level)) if level == update.max_version_level => Ok(()),
        Some((name, level)) => {
            refuse(ResponseError::InvalidUpdateVersion, format!("{name} is always {level} in Tailrace"))
        }
        None => refuse(ResponseError::InvalidUpdateVersion, "Tailrace has no such feature"),
    }
}

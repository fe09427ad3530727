//! `tailrace cluster finalize`.

use anyhow::{Context, Result};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{ApiVersionsRequest, UpdateFeaturesRequest};
use serde::Serialize;
use tailrace_client::{Connection, check_explained};
use tailrace_metadata::encoding::FORMAT_FEATURE;

use crate::common::bootstrap::REQUEST_TIMEOUT_MS;
use crate::common::output::{self, Row};

#[derive(Serialize)]
struct Formats {
    before: i16,
    now: i16,
}

impl Row for Formats {
    const COLUMNS: &[&str] = &["BEFORE", "NOW"];

    fn cells(&self) -> Vec<String> {
        vec![self.before.to_string(), self.now.to_string()]
    }
}

/// Asks for the newest format that the broker which answers reads.
pub async fn run(broker: &mut Connection, output: &output::Flags) -> Result<()> {
    let ask = ApiVersionsRequest::default().with_client_software_name("tailrace".into());
    let features =
        broker.call(3..=4, &ask.with_client_software_version(env!("CARGO_PKG_VERSION").into())).await?;
    let finalized = features.finalized_features.iter().find(|it| *it.name == *FORMAT_FEATURE);
    let supported = features.supported_features.iter().find(|it| *it.name == *FORMAT_FEATURE);
    let (finalized, supported) = finalized.zip(supported).context("that broker has no format to finalize")?;
    let update = FeatureUpdateKey::default().with_feature(FORMAT_FEATURE.into());
    let request = UpdateFeaturesRequest::default()
        .with_feature_updates(vec![update.with_max_version_level(supported.max_version)]);
    let reply = broker.call(2, &request.with_timeout_ms(REQUEST_TIMEOUT_MS)).await?;
    check_explained(reply.error_code, reply.error_message)?;
    output.print(&[Formats { before: finalized.max_version_level, now: supported.max_version }])
}

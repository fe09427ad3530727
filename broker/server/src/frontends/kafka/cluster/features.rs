//! Kafka's feature levels that our behaviour matches (KIP-584), and the one of our own that can change.

use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::messages::api_versions_response::{FinalizedFeatureKey, SupportedFeatureKey};
use tailrace_metadata::encoding::{FIRST_FORMAT, FORMAT, FORMAT_FEATURE};

/// Clients turn KIP-890 on by `transaction.version`, and tools take `metadata.version` 27 for Kafka 4.1.
pub const LEVELS: [(&str, i16); 5] = [
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    ("metadata.version", 27),
    ("share.version", 2),
    ("transaction.version", 2),
];

/// `format` is the cluster's finalized one.
pub fn add_to(mut response: ApiVersionsResponse, format: u16) -> ApiVersionsResponse {
    let fixed = LEVELS.map(|(name, level)| (name, level..=level, level));
    let own = (FORMAT_FEATURE, FIRST_FORMAT as i16..=FORMAT as i16, format as i16);
    for (name, range, level) in fixed.into_iter().chain([own]) {
        let supported = SupportedFeatureKey::default().with_name(name.into());
        response
            .supported_features
            .push(supported.with_min_version(*range.start()).with_max_version(*range.end()));
        let finalized = FinalizedFeatureKey::default().with_name(name.into());
        response
            .finalized_features
            .push(finalized.with_min_version_level(level).with_max_version_level(level));
    }
    response.with_finalized_features_epoch(format.into())
}

//! ApiVersions: tells a client which requests it may send.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::Context;
use crate::transactions::PROTOCOL_LEVEL;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=4;
const TRANSACTION_FEATURE: &str = "transaction.version";
/// Clients keep the features of the highest epoch that they have seen. Ours never change.
const FEATURES_EPOCH: i64 = 1;

pub(super) async fn handle(cx: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if cx.version >= 3 && !(is_label(&request.client_software_name) && is_label(&request.client_software_version)) {
        return ApiVersionsResponse::default().with_error_code(ResponseError::InvalidRequest.code());
    }
    let mut apis: Vec<_> = super::apis().map(describe).collect();
    apis.sort_by_key(|api| api.api_key);
    let supported = SupportedFeatureKey::default().with_min_version(PROTOCOL_LEVEL).with_max_version(PROTOCOL_LEVEL);
    let finalized =
        FinalizedFeatureKey::default().with_min_version_level(PROTOCOL_LEVEL).with_max_version_level(PROTOCOL_LEVEL);
    ApiVersionsResponse::default()
        .with_api_keys(apis)
        .with_supported_features(vec![supported.with_name(TRANSACTION_FEATURE.into())])
        .with_finalized_features_epoch(FEATURES_EPOCH)
        .with_finalized_features(vec![finalized.with_name(TRANSACTION_FEATURE.into())])
}

/// Sent as version 0, from which the client learns which version to try instead.
pub(super) fn unsupported_version() -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![describe((ApiKey::ApiVersions, VERSIONS))])
}

fn describe((key, versions): (ApiKey, RangeInclusive<i16>)) -> ApiVersion {
    // librdkafka before 2.11.1 compresses only if Produce 0 is on offer, so Kafka 4 lists it too and refuses it.
    let min = if key == ApiKey::Produce { 0 } else { *versions.start() };
    ApiVersion::default().with_api_key(key as i16).with_min_version(min).with_max_version(*versions.end())
}

/// Letters and digits, with dots and dashes between them (KIP-511).
fn is_label(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || c == '.' || c == '-')
}

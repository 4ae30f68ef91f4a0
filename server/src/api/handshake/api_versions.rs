//! ApiVersions: tells a client which requests it may send.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use spool_coordinators::transactions::PROTOCOL_LEVEL;
use spool_metadata::FeatureLevel;
use spool_protocol::codes::LEVEL_FEATURE;

use crate::api::authorization::{Access, Verdict};
use crate::api::dispatch::{apis, is_spools_own};
use crate::api::{Api, Context};

pub struct ApiVersions;

impl Api for ApiVersions {
    type Request = ApiVersionsRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=4;

    /// Always allowed, since clients send this request before they authenticate.
    fn authorize(_: &Access, _: &mut ApiVersionsRequest) -> Verdict<ApiVersionsResponse> {
        Verdict::Pass
    }

    async fn handle(cx: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
        if cx.version >= 3 && !(is_label(&request.client_software_name) && is_label(&request.client_software_version)) {
            return ApiVersionsResponse::default().with_error_code(ResponseError::InvalidRequest.code());
        }
        let mut apis: Vec<_> = apis().filter(|(key, _)| !is_spools_own(*key)).map(describe).collect();
        apis.sort_by_key(|api| api.api_key);
        let level = cx.replicas().with_image(|image| image.feature_level);
        let features = features(level);
        let supported = features.iter().map(|(name, levels, _)| {
            let feature = SupportedFeatureKey::default().with_name((*name).into());
            feature.with_min_version(*levels.start()).with_max_version(*levels.end())
        });
        let finalized = features.iter().filter_map(|&(name, _, level)| {
            let feature = FinalizedFeatureKey::default().with_name(name.into());
            Some(feature.with_min_version_level(level?).with_max_version_level(level?))
        });
        ApiVersionsResponse::default()
            .with_api_keys(apis)
            .with_supported_features(supported.collect())
            // Clients keep the features of the highest epoch that they have seen, and all follow from the level.
            .with_finalized_features_epoch(level.0.into())
            .with_finalized_features(finalized.collect())
    }
}

/// Each feature's name, the levels that this broker supports, and the one in force.
fn features(level: FeatureLevel) -> [(&'static str, RangeInclusive<i16>, Option<i16>); 4] {
    [
        ("transaction.version", PROTOCOL_LEVEL..=PROTOCOL_LEVEL, Some(PROTOCOL_LEVEL)),
        ("group.version", 1..=1, Some(1)),
        ("share.version", 1..=1, (level >= FeatureLevel::V2).then_some(1)),
        (LEVEL_FEATURE, FeatureLevel::V1.0 as i16..=FeatureLevel::SUPPORTED.0 as i16, Some(level.0 as i16)),
    ]
}

/// Sent as version 0, from which the client learns which version to try instead.
pub fn unsupported_version() -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![describe((ApiKey::ApiVersions, ApiVersions::VERSIONS))])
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
